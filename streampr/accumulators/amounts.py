"""What an accumulator keeps of its rows' amounts: the worth of the positives, by score."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampr.curves.bounds import Spans
from streampr.curves.curve import Curve
from streampr.curves.runs import Runs
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array, Floats, first
from streampr.inputs.batch import MISSING, Batch
from streampr.inputs.errors import RowError
from streampr.inputs.numbers import as_floats
from streampr.inputs.roles import AMOUNT
from streampr.state.node import Node, require

_LARGEST = 1e150
_SLACK = 1 << 14
"""Entries beyond twice the bins, at which a binned accumulator's amounts are summed again."""


class Amounts(NamedTuple):
    """Immutable. The mass of each entry is amount times weight."""

    runs: Runs = Runs()

    @staticmethod
    def column(amounts: Array, batch: Batch) -> Array:
        """Only a positive's amount counts."""
        values = as_floats(amounts, AMOUNT).astype(np.float64, copy=False)
        values = np.where(batch.positive, values if batch.kept is None else values[batch.kept], 0)
        if (bad := ~((values >= 0) & (values < _LARGEST))).any():
            row = first(bad)
            fault = MISSING if np.isnan(values[row]) else "is negative, or too large"
            remedy = "Give every positive an amount of 0 or more, or leave such rows out."
            place = row if batch.kept is None else int(batch.kept[row])
            raise RowError(AMOUNT, place, values[row], fault, remedy)
        return values

    @classmethod
    def of(cls, batches: Sequence[Batch]) -> "Amounts":
        runs = Runs()
        for batch in batches:
            if batch.positive.any():
                worth = batch.extras["amounts"] * (1.0 if batch.weights is None else batch.weights)
                tally = Tally.of(batch.scores[batch.positive], worth[batch.positive])
                runs = runs.plus(Runs.of(tally))
        return Amounts(runs)

    @property
    def bytes(self) -> int:
        return sum(tally.bytes for tally in self.runs.tallies)

    def plus(self, other: "Amounts") -> "Amounts":
        return Amounts(self.runs.plus(other.runs)) if other.runs.tallies else self

    def bounded(self, spans: Spans, bins: int, cuts: Floats) -> "Amounts":
        is_long = sum(map(len, self.runs.tallies)) > 2 * bins + _SLACK
        return self.binned(spans, cuts) if is_long else self

    def binned(self, spans: Spans, cuts: Floats) -> "Amounts":
        return Amounts(Runs.of(spans.lowered(self.runs.whole()).distinct()))

    def applied(self, curve: Curve) -> Curve:
        return replace(curve, amounts=self.runs)

    def store(self, node: Node) -> None:
        tally = self.runs.whole().distinct()
        node.arrays.update(amount_scores=tally.scores, amount_mass=tally.masses())

    @classmethod
    def stored(cls, node: Node) -> "Amounts":
        scores = node.arrays["amount_scores"]
        is_sorted = np.all(scores[:-1] < scores[1:]) and not np.isnan(scores).any()
        require(scores.dtype.kind == "f" and is_sorted, "its amounts are out of order")
        mass = node.masses("amount_mass", len(scores))
        require(mass is not None, "it lacks its amounts")
        return Amounts(Runs.of(Tally(scores, mass, mass)))  # With squares, a mass is no count.
