"""An evaluation's rows measured again: in coarser groups, or with the rows that have no label.

A report uses this to show the groups apart from the periods, and to say what a budget would flag.
"""

from collections.abc import Mapping
from dataclasses import replace

from streampr.accumulators.grouped import GroupedPR
from streampr.analysis.evaluated import Evaluation, EvaluationRequest, Evaluations
from streampr.analysis.groups import GroupResults
from streampr.analysis.measurement import CurveFigures, Measurement
from streampr.analysis.prevalence import NO_SHIFT, Shift
from streampr.inputs.keys import Key


class Regrouping:
    """Measures the accumulator that an evaluation was read from, at the evaluation's prevalence."""

    def __init__(self, result: Evaluation, *, with_unlabelled: bool = False) -> None:
        """Prepare to measure a result's rows again.

        `with_unlabelled` counts the rows without a label too, as a review budget does, even if the
        labels are a fair sample.
        """
        pr = result._accumulator
        shift = NO_SHIFT
        if result.observed_prevalence and pr is not None:
            observed = pr._curve_of_all_rows() if with_unlabelled else pr.curve()
            shift = Shift.to(result.prevalence, observed)
        self._result = result
        self._pr = pr
        self._request = EvaluationRequest(
            confidence=result.confidence, shift=shift, with_unlabelled=with_unlabelled
        )

    @staticmethod
    def for_budgets(result: Evaluation) -> "Regrouping | None":
        """Return a regrouping that counts unlabelled rows, as a review budget does.

        Return None if the result and all its groups and classes already count the same rows as a
        budget would, or if the result has no accumulator.
        """
        _, parts = result.finest_breakdown()
        if _counts_every_row(result.pooled_columns) and (parts is None or _counts_every_row(parts)):
            return None
        pr = result._accumulator
        if pr is None or not pr._curve_of_all_rows().is_reweighted:
            return None
        return Regrouping(result, with_unlabelled=True)

    def whole(self) -> Evaluation:
        """Return the result with its original groups, measured again if unlabelled rows count."""
        if self._pr is None or not self._request.with_unlabelled:
            return self._result
        result = self._request.measure_all_rows(self._pr).row(0)
        if not isinstance(self._pr, GroupedPR):
            return result
        return replace(result, groups=GroupResults(self._request.measure_groups(self._pr)))

    def merged(self, keys: Mapping[Key, Key]) -> Evaluations | None:
        """Merge the groups that get the same new key, and return the merged groups' figures.

        `keys` maps a group's key to its new key, and a group that it lacks is left out. The result
        is None without a grouped accumulator. It is also None if each group has its own grid of
        bins, as merging would then join nearly all bins.
        """
        pr = self._pr
        if not isinstance(pr, GroupedPR) or pr._has_own_grids:
            return None
        return self._request.measure_groups(pr._regrouped(pr._grouping, keys))


def _counts_every_row(figures: CurveFigures[Measurement]) -> bool:
    """Say whether every curve either has skipped no rows, or is an estimate for all its rows."""
    return bool((figures.table.is_estimated | (figures.curves.skipped == 0)).all())
