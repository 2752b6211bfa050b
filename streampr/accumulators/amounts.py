"""What an accumulator keeps of its rows' amounts: the worth of the positives, by score."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampr.curves.bounds import Spans
from streampr.curves.runs import Runs
from streampr.curves.tally import Tally
from streampr.inputs.batch import Batch
from streampr.state.node import Node, require

_SLACK = 1 << 14
"""Entries beyond twice the bins, at which a binned accumulator's amounts are summed again."""


class Amounts(NamedTuple):
    """Immutable. The mass of each entry is amount times weight."""

    runs: Runs = Runs()

    @staticmethod
    def of(batches: Sequence[Batch]) -> "Amounts":
        runs = Runs()
        for batch in batches:
            if batch.amounts is not None and batch.positive.any():
                worth = batch.amounts * (1.0 if batch.weights is None else batch.weights)
                tally = Tally.of(batch.scores[batch.positive], worth[batch.positive])
                runs = runs.plus(Runs.of(tally))
        return Amounts(runs)

    @property
    def entries(self) -> int:
        return sum(map(len, self.runs.tallies))

    def plus(self, other: "Amounts") -> "Amounts":
        return Amounts(self.runs.plus(other.runs)) if other.runs.tallies else self

    def outgrows(self, bins: int) -> bool:
        return self.entries > 2 * bins + _SLACK

    def in_bins(self, spans: Spans) -> "Amounts":
        """Move each score that lies in a bin to the bin's lowest, where its row is counted."""
        tally = self.runs.whole()
        if len(spans.low):
            bins = np.maximum(spans.low.searchsorted(tally.scores, "right") - 1, 0)
            inside = (spans.low[bins] <= tally.scores) & (tally.scores <= spans.high[bins])
            tally = replace(tally, scores=np.where(inside, spans.low[bins], tally.scores))
        return Amounts(Runs.of(tally.distinct()))

    def store(self, node: Node, spans: Spans) -> None:
        tally = self.in_bins(spans).runs.whole()
        node.arrays.update(amount_scores=tally.scores, amount_mass=tally.masses())

    @staticmethod
    def stored(node: Node) -> "Amounts":
        if "amount_scores" not in node.arrays:
            return Amounts()
        scores = node.arrays["amount_scores"]
        is_sorted = np.all(scores[:-1] < scores[1:]) and not np.isnan(scores).any()
        require(scores.dtype.kind == "f" and is_sorted, "its amounts are out of order")
        mass = node.masses("amount_mass", len(scores))
        require(mass is not None, "it lacks its amounts")
        return Amounts(Runs.of(Tally(scores, mass, mass)))  # With squares, a mass is no count.
