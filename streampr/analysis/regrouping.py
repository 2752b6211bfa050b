"""An evaluation's rows measured again: in coarser groups, or with the rows that have no label."""

from collections.abc import Mapping
from typing import Any

from streampr.analysis.evaluation import Evaluation
from streampr.analysis.prevalence import shift_to
from streampr.inputs.keys import Key


class Regrouping:
    """Measures the accumulator that a result was read from, at the result's prevalence.

    `with_unlabelled` counts the rows as a review budget does, even if the labels are a fair sample.
    """

    def __init__(self, result: Evaluation, *, with_unlabelled: bool = False) -> None:
        self._result, self._with_unlabelled = result, with_unlabelled
        self._pr: Any = result._accumulator
        self._shift = shift_to(None, result.curve)
        if result.observed_prevalence:
            self._shift = shift_to(result.prevalence, self._curve_of(self._pr))

    @staticmethod
    def for_budgets(result: Evaluation) -> "Regrouping | None":
        """Return None if a budget would count the same rows as the result and all its parts do."""
        parts = result, *(own for _, own in result.parts()[1])
        is_whole = all(own.reweighted or not own.skipped for own in parts)
        if is_whole or result._accumulator is None:
            return None
        has_unlabelled = result._accumulator.curve_of_all_rows().is_reweighted
        return Regrouping(result, with_unlabelled=True) if has_unlabelled else None

    def whole(self) -> Evaluation:
        if not self._with_unlabelled:
            return self._result
        groups = self._result.groups and {k: self._measured(own) for k, own in self._pr.items()}
        return self._measured(self._pr, groups=groups)

    def merged(self, keys: Mapping[Key, Key]) -> dict[Key, Evaluation]:
        """Return the groups that have a new key, merged under those keys.

        There are none if each group has a grid of its own, as merging would join nearly all bins.
        """
        if any(own.recipe != self._pr.template.recipe for _, own in self._pr.items()):
            return {}
        merged = self._pr.regrouped(self._pr.traits.grouping, keys)
        return {key: self._measured(own) for key, own in merged.items()}

    def _measured(self, pr: Any, **fields: Any) -> Evaluation:
        if pr.traits.classes:
            total = pr.total() if pr.traits.grouping else pr
            fields["classes"] = {label: self._measured(own) for label, own in total.items()}
        curve = self._shift(self._curve_of(pr))
        return Evaluation.of(pr, self._result.confidence, curve=curve, **fields)

    def _curve_of(self, pr: Any) -> Any:
        return pr.curve_of_all_rows() if self._with_unlabelled else pr.curve()
