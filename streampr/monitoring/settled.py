"""The settled window of a monitor, with its rows that never got a label treated as a log's are."""

from collections.abc import Sequence
from functools import cached_property
from typing import TypeVar

from streampr.accumulators import unlabelled
from streampr.accumulators.base import Accumulator
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.unlabelled import GroupCounts
from streampr.curves.design import Treatment
from streampr.curves.imputation import imputed_by_group
from streampr.curves.unlabelled import imputed_of, total_imputed
from streampr.curves.views import table_of
from streampr.monitoring.groups import GroupCodes

Rows = TypeVar("Rows", bound=Accumulator)
_POSITIVES_ONLY = (
    "Only positives have been labelled, so AP and precision cannot be measured. "
    'If a row without a label is a negative, give `unlabelled="negative"`.'
)


class SettledRows:
    """One reading of the window. A monitor cannot stop to ask, so where a log would be refused, the
    figures are unknown, and `why_unmeasurable` has the reason."""

    def __init__(
        self,
        groups: GroupCodes,
        declared: str | None,
        may_lack_labels: bool,
        why_incomplete: str | None,
    ) -> None:
        self.why_incomplete = why_incomplete
        """Why positives are known to be missing from these rows, if they are."""
        self._groups = groups
        self._declared = declared
        self._rows: dict[str, Buffered] = {}
        """By the name of the group, and under "" all rows."""
        self._why_unfair: str | None = None
        self._has_probabilities = False
        self.lacks_negatives = False
        """Whether some rows have no label, only positives have one, and nothing is declared."""
        if may_lack_labels and self.rows_of("")._has_labelling:
            self._decide()

    def rows_of(self, name: str) -> Buffered:
        if name not in self._rows:
            self._rows[name] = self._groups.settled(name)
        return self._rows[name]

    @property
    def is_selected(self) -> bool:
        """Whether the rows that get labels are no fair sample of all."""
        return self._has_probabilities or self._why_unfair is not None

    @property
    def is_fair_sample(self) -> bool:
        """Whether the labelled rows can speak for those that matured without a label."""
        return not (self.lacks_negatives or self.is_selected)

    @property
    def why_unmeasurable(self) -> str | None:
        if self.why_incomplete:
            return self.why_incomplete
        if self.lacks_negatives:
            return _POSITIVES_ONLY
        if self._why_unfair and self._treatment is Treatment.UNKNOWN:
            return str(unlabelled.unfair(self._why_unfair))
        return None

    def treated(self, rows: Rows) -> Rows:
        """Return other rows of this monitor, such as one step's, treated as the window is."""
        if self._declared == "skip":
            rows._drop_unlabelled()
        else:
            rows._decide_design(self._treatment)
        return rows

    @cached_property
    def _treatment(self) -> Treatment:
        if self._declared == "estimate":
            return Treatment.ESTIMATE
        is_unknown = self._why_unfair is not None and self._declared != "skip"
        return Treatment.UNKNOWN if is_unknown else Treatment.FAIR_SAMPLE

    def _decide(self) -> None:
        whole, groups = self.rows_of(""), self._groups.settled_by_name()
        parts = list(groups.values()) if len(groups) > 1 else []
        self._has_probabilities = whole._has_probabilities
        if not self._has_probabilities:
            by_group = None
            if parts:
                counts = table_of([part._counted_curve() for part in parts])
                by_group = GroupCounts(["group"], list(groups), counts)
            self._why_unfair = unlabelled.why_unfair([whole._counted_curve()], by_group)
        if self._declared is None and whole.skipped:
            totals = whole._totals
            self.lacks_negatives = totals.positive_rows > 0 and totals.negative_rows == 0
        if self._declared == "skip":
            for rows in (whole, *parts):
                rows._drop_unlabelled()
        else:
            _decide_together(whole, parts, self._treatment)
        self._rows = groups | {"": whole} if parts else dict.fromkeys([*groups, ""], whole)


def _decide_together(whole: Buffered, groups: Sequence[Buffered], declared: Treatment) -> None:
    """Decide on the design of all rows and of their groups, as a `GroupedPR` of them would."""
    whole._decide_design(declared)
    treatment = whole._design.treatment
    for group in groups:
        group._treat_unlabelled(treatment)
    if treatment is Treatment.ESTIMATE and groups:
        counts = table_of([group._counted_curve() for group in groups])
        imputed = imputed_by_group(counts, whole._counted_curve().table)
        for place, group in enumerate(groups):
            group._impute(imputed_of(imputed, place))
        whole._impute(total_imputed(imputed))
