"""An evaluation's rows measured again: in coarser groups, or with the rows that have no label."""

from collections.abc import Mapping
from dataclasses import replace

from streampr.accumulators.grouped import GroupedPR
from streampr.analysis.evaluated import Evaluation, EvaluationRequest, Evaluations
from streampr.analysis.groups import GroupResults
from streampr.analysis.prevalence import Shift
from streampr.inputs.keys import Key


class Regrouping:
    """Measures the accumulator that a result was read from, at the result's prevalence.

    `with_unlabelled` counts the rows as a review budget does, even if the labels are a fair sample.
    """

    def __init__(self, result: Evaluation, *, with_unlabelled: bool = False) -> None:
        self._result = result
        self._pr = pr = result._accumulator
        self._request = EvaluationRequest(result.confidence, with_unlabelled=with_unlabelled)
        if result.observed_prevalence and pr is not None:
            observed = pr._curve_of_all_rows() if with_unlabelled else pr.curve()
            self._request = self._request._replace(shift=Shift.to(result.prevalence, observed))

    @staticmethod
    def for_budgets(result: Evaluation) -> "Regrouping | None":
        """Return None if a budget would count the same rows as the result and all its parts do."""
        measured = filter(None, [result.own_columns, result.parts()[1]])
        is_whole = all(
            (part.table.is_estimated | (part.curves.skipped == 0)).all() for part in measured
        )
        if is_whole or result._accumulator is None:
            return None
        has_unlabelled = result._accumulator._curve_of_all_rows().is_reweighted
        return Regrouping(result, with_unlabelled=True) if has_unlabelled else None

    def whole(self) -> Evaluation:
        if self._pr is None or not self._request.with_unlabelled:
            return self._result
        whole = self._request.of_all_rows(self._pr).row(0)
        if not isinstance(self._pr, GroupedPR):
            return whole
        return replace(whole, groups=GroupResults(self._request.of_groups(self._pr)))

    def merged(self, keys: Mapping[Key, Key]) -> Evaluations | None:
        """Return the groups that have a new key, merged under those keys.

        There are none if each group has a grid of its own, as merging would join nearly all bins.
        """
        pr = self._pr
        if not isinstance(pr, GroupedPR) or pr._has_own_grids:
            return None
        return self._request.of_groups(pr._regrouped(pr._grouping, keys))
