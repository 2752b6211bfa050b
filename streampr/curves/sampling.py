"""How the rows that were counted stand for all rows. Only here do counts become estimates.

Rows may be absent from a curve in two ways: negatives that were down-sampled, and rows that have no
label. An accumulator keeps a `SamplingDesign`, and applies it to its counts when a curve is read.
"""

from dataclasses import replace
from typing import NamedTuple

from streampr.curves.conversion import curve_of
from streampr.curves.curve import Curve
from streampr.curves.design import LabelDesign, Treatment
from streampr.curves.reweighted import reweighted_table
from streampr.curves.table import CurveTable


class SamplingDesign(NamedTuple):
    """What is to be done about down-sampled negatives, and about rows without a label.

    It is decided once for a whole log, and kept beside the counts. A state does not store it. After
    a load, it is decided again from the state's origin.
    """

    negative_rate: float | None = None
    """The share of the negatives that was kept, if they were down-sampled."""
    treatment: Treatment = Treatment.FAIR_SAMPLE
    """What becomes of the rows without a label, if there are any."""

    @property
    def is_down_sampled(self) -> bool:
        """Whether each negative that was counted stands for others that were dropped."""
        return self.negative_rate is not None and self.negative_rate < 1

    def apply(self, counts: CurveTable, *, even_if_fair: bool = False) -> CurveTable:
        """Return the curves of all rows, given the counts of the rows that were kept.

        Where the labelled rows are a fair sample they speak for themselves, unless the others are
        to be counted `even_if_fair`.
        """
        table = self._with_unlabelled_rows(counts, even_if_fair=even_if_fair)
        if self.negative_rate is not None:
            table = table.corrected(self.negative_rate)
        return table

    def apply_to_curve(self, counts: Curve, *, even_if_fair: bool = False) -> Curve:
        """Return the curve of all rows, as `apply` does for a table."""
        if counts.unlabelled is None and self.negative_rate is None:
            return counts
        return curve_of(self.apply(counts.table, even_if_fair=even_if_fair), 0)

    def _with_unlabelled_rows(self, counts: CurveTable, *, even_if_fair: bool) -> CurveTable:
        """Return the curves with their unlabelled rows either estimated or dropped."""
        unlabelled = counts.unlabelled
        if unlabelled is None:
            return counts
        has_probabilities = unlabelled.has_probabilities.any() or unlabelled.stood_for.any()
        is_fair = self.treatment is Treatment.FAIR_SAMPLE and not has_probabilities
        design = None
        if even_if_fair or not is_fair:
            design = LabelDesign.from_counts(counts, self.treatment)
        if design is None:
            return replace(counts, unlabelled=None)
        return reweighted_table(counts, design)
