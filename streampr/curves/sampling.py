"""How the rows that were counted stand for all rows. Only here do counts become estimates."""

from typing import NamedTuple, overload

from streampr.curves.curve import Curve
from streampr.curves.design import LabelDesign, Treatment, UnlabelledRows
from streampr.curves.imputation import Imputed
from streampr.curves.reweighted import reweighted
from streampr.curves.table import CurveTable


class SamplingDesign(NamedTuple):
    """It is decided once for a whole log, and kept beside the counts.

    A state does not store it. After a load, it is decided again from the state's origin.
    """

    negative_rate: float | None = None
    """The share of the negatives that was kept, if they were down-sampled."""
    treatment: Treatment = Treatment.FAIR_SAMPLE
    """What becomes of the rows without a label, if there are any."""
    imputed: Imputed | None = None
    """Where a log is estimated group by group, the estimate for the groups that these rows are."""

    @property
    def is_down_sampled(self) -> bool:
        """Whether each negative that was counted stands for others that were dropped."""
        return self.negative_rate is not None and self.negative_rate < 1

    def with_labels_as_in(self, other: "SamplingDesign") -> "SamplingDesign":
        """Return the other design with this negative rate, which is a setting of an accumulator."""
        return other._replace(negative_rate=self.negative_rate)

    def plus(self, other: "SamplingDesign") -> "SamplingDesign":
        """Return the design of two sets of rows together.

        The estimates for groups of one log add up. Any other sum is left without an estimate by
        group, until the design is decided again for the whole log.
        """
        if self.imputed is None or other.imputed is None:
            return self._replace(imputed=None)
        return self._replace(imputed=self.imputed.plus(other.imputed))

    @overload
    def applied(self, counts: CurveTable) -> CurveTable: ...

    @overload
    def applied(
        self, counts: Curve, unlabelled: UnlabelledRows | None, *, even_if_fair: bool
    ) -> Curve: ...

    def applied(
        self,
        counts: Curve | CurveTable,
        unlabelled: UnlabelledRows | None = None,
        *,
        even_if_fair: bool = False,
    ) -> Curve | CurveTable:
        """Return the curves of all rows, given the counts of the labelled rows that were kept.

        Unlabelled rows are estimated for one curve at a time. Where the labelled rows are a fair
        sample they speak for themselves, unless the others are to be counted `even_if_fair`.
        """
        if unlabelled is not None and (even_if_fair or not unlabelled.are_fair(self.treatment)):
            assert isinstance(counts, Curve)
            labels = LabelDesign.of(
                counts.runs, counts.spans, unlabelled, self.treatment, self.imputed
            )
            if labels is not None:
                counts = reweighted(counts, labels, unlabelled, self.imputed)
        if self.negative_rate is not None:
            counts = counts.corrected(self.negative_rate)
        return counts
