"""What an accumulator keeps of its rows' amounts: the worth of the positives, by score."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampr.accumulators.bins import sum_in_bins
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

_LARGEST_AMOUNT = 1e150
"""The square of a larger amount, summed over many rows, could overflow a float."""
_SPARE_ENTRIES = 1 << 14
"""A binned accumulator sums its amounts into bins once they have this many entries beyond twice its
bins. Waiting for so many spreads the cost of the sum over many rows."""


class Amounts(NamedTuple):
    """The summary of the amounts. See `extras.Summary` for its methods."""

    runs: Runs = Runs()
    """The positives' scores. The mass of each is its amount times its weight."""

    @staticmethod
    def check_column(amounts: Array, batch: Batch) -> Array:
        """Return the amounts of the rows that a batch kept, with 0 for each negative."""
        values = as_floats(amounts, AMOUNT).astype(np.float64, copy=False)
        if batch.kept is not None:
            values = values[batch.kept]
        values = np.where(batch.positive, values, 0)

        is_valid = (values >= 0) & (values < _LARGEST_AMOUNT)
        if not is_valid.all():
            row = first(~is_valid)
            fault = MISSING if np.isnan(values[row]) else "is negative, or too large"
            remedy = "Give every positive an amount of 0 or more, or leave such rows out."
            row_as_given = row if batch.kept is None else int(batch.kept[row])
            raise RowError(AMOUNT, row_as_given, values[row], fault, remedy)
        return values

    @classmethod
    def from_batches(cls, batches: Sequence[Batch]) -> "Amounts":
        runs = Runs()
        for batch in batches:
            if batch.positive.any():
                weights = 1.0 if batch.weights is None else batch.weights
                worth = batch.extras["amounts"] * weights
                tally = Tally.from_rows(batch.scores[batch.positive], worth[batch.positive])
                runs = runs.plus(Runs.from_tally(tally))
        return Amounts(runs)

    @property
    def bytes(self) -> int:
        return sum(tally.bytes for tally in self.runs.tallies)

    def plus(self, other: "Amounts") -> "Amounts":
        if not other.runs.tallies:
            return self
        return Amounts(self.runs.plus(other.runs))

    def in_bins_if_large(self, spans: Spans, bins: int, cuts: Floats) -> "Amounts":
        entries = sum(map(len, self.runs.tallies))
        if entries > 2 * bins + _SPARE_ENTRIES:
            return self.in_bins(spans, cuts)
        return self

    def in_bins(self, spans: Spans, cuts: Floats) -> "Amounts":
        return Amounts(sum_in_bins(self.runs, spans))

    def attach_to(self, curve: Curve) -> Curve:
        return replace(curve, amounts=self.runs)

    def store(self, node: Node) -> None:
        tally = self.runs.whole().distinct()
        node.arrays.update(amount_scores=tally.scores, amount_mass=tally.masses())

    @classmethod
    def from_node(cls, node: Node) -> "Amounts":
        scores = node.arrays["amount_scores"]
        is_sorted = np.all(scores[:-1] < scores[1:]) and not np.isnan(scores).any()
        require(scores.dtype.kind == "f" and is_sorted, "its amounts are out of order")
        mass = node.masses("amount_mass", len(scores))
        require(mass is not None, "it lacks its amounts")
        # The squares are never read. A tally without them would take its masses for counts.
        return Amounts(Runs.from_tally(Tally(scores, mass, squares=mass)))
