"""The settled window of a monitor, with its rows that never got a label treated as a log's are.

A log is refused if its labelled rows are no fair sample and the user has not said what to do. A
monitor cannot stop to ask, so its figures are then unknown, and `why_unmeasurable` has the reason.
`Views` makes a new `SettledRows` each time that the monitor is read.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TypeVar

from streampr.accumulators import unlabelled
from streampr.accumulators.base import Accumulator
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.unlabelled import GroupCounts
from streampr.curves.conversion import table_of
from streampr.curves.design import Treatment
from streampr.curves.imputation import imputed_by_group
from streampr.curves.unlabelled import imputed_of_curve, total_imputed
from streampr.monitoring.events import ALL_ROWS
from streampr.monitoring.groups import GroupCodes

AnyAccumulator = TypeVar("AnyAccumulator", bound=Accumulator)
_POSITIVES_ONLY = (
    "Only positives have been labelled, so AP and precision cannot be measured. "
    'If a row without a label is a negative, give `unlabelled="negative"`.'
)


class SettledRows:
    """The settled window of all rows and of each group. Snapshots pickle these attributes."""

    def __init__(
        self,
        groups: GroupCodes,
        declared: str | None,
        may_lack_labels: bool,
        why_incomplete: str | None,
    ) -> None:
        """Decide how the window's unlabelled rows are treated, if it has any.

        Args:
            groups: The groups, with their settled windows.
            declared: The monitor's argument `unlabelled`.
            may_lack_labels: False if no row has ever lacked a label or had a sampling probability.
                The groups' windows then need not be merged to find that out.
            why_incomplete: Why positives are known to be missing from the window, or None.
        """
        self.why_incomplete = why_incomplete
        self._groups = groups
        self._declared = declared
        self._rows: dict[str, Buffered] = {}
        """The rows that have been read, by the name of their group or under `ALL_ROWS`."""
        self._why_unfair: str | None = None
        """Why the labelled rows are no fair sample, if a test has shown that."""
        self._has_probabilities = False
        self.lacks_negatives = False
        """Whether some rows have no label, only positives have a label, and nothing is declared."""
        if may_lack_labels and self.rows_of(ALL_ROWS)._has_labelling:
            self._decide_treatment()

    def rows_of(self, name: str) -> Buffered:
        """Return the settled rows of one group, or of `ALL_ROWS`."""
        if name not in self._rows:
            self._rows[name] = self._groups.settled_rows(name)
        return self._rows[name]

    @property
    def is_selected(self) -> bool:
        """Whether the rows that get labels are no fair sample of all rows."""
        return self._has_probabilities or self._why_unfair is not None

    @property
    def is_fair_sample(self) -> bool:
        """Whether the labelled rows can speak for the rows that matured without a label."""
        return not (self.lacks_negatives or self.is_selected)

    @property
    def why_unmeasurable(self) -> str | None:
        """Why the window has no AP and no precision, in words for the user, or None."""
        if self.why_incomplete:
            return self.why_incomplete
        if self.lacks_negatives:
            return _POSITIVES_ONLY
        if self._why_unfair and self._treatment is Treatment.UNKNOWN:
            return str(unlabelled.unfair(self._why_unfair))
        return None

    def treat_like_window(self, rows: AnyAccumulator) -> AnyAccumulator:
        """Give other rows of this monitor, such as one pane's, the window's treatment, in place."""
        if self._declared == "skip":
            rows._drop_unlabelled()
        else:
            rows._decide_design(self._treatment)
        return rows

    @cached_property
    def _treatment(self) -> Treatment:
        """The treatment that the declaration and the test of fairness call for."""
        if self._declared == "estimate":
            return Treatment.ESTIMATE
        is_unknown = self._why_unfair is not None and self._declared != "skip"
        return Treatment.UNKNOWN if is_unknown else Treatment.FAIR_SAMPLE

    def _decide_treatment(self) -> None:
        """Test whether the labels are a fair sample, and treat all rows and the groups alike."""
        whole = self.rows_of(ALL_ROWS)
        rows_by_name = self._groups.settled_rows_by_name()
        # A single group has the same rows as the whole, and needs no treatment of its own.
        separate_groups = rows_by_name if len(rows_by_name) > 1 else {}

        self._has_probabilities = whole._has_probabilities
        if not self._has_probabilities:
            self._why_unfair = _why_unfair(whole, separate_groups)
        if self._declared is None and whole.skipped:
            totals = whole._totals
            self.lacks_negatives = totals.positive_rows > 0 and totals.negative_rows == 0

        if self._declared == "skip":
            for rows in (whole, *separate_groups.values()):
                rows._drop_unlabelled()
        else:
            _treat_together(whole, list(separate_groups.values()), self._treatment)
        self._rows = {name: separate_groups.get(name, whole) for name in rows_by_name}
        self._rows[ALL_ROWS] = whole


def _why_unfair(whole: Buffered, groups: dict[str, Buffered]) -> str | None:
    """Return why the labelled rows are no fair sample, by score or by group, or None."""
    group_counts = None
    if groups:
        counts = table_of([rows._counted_curve() for rows in groups.values()])
        group_counts = GroupCounts(key_names=["group"], keys=list(groups), counts=counts)
    return unlabelled.why_unfair([whole._counted_curve()], group_counts)


def _treat_together(whole: Buffered, groups: Sequence[Buffered], wanted: Treatment) -> None:
    """Set the sampling design of all rows and of their groups, as a `GroupedPR` of them would."""
    whole._decide_design(wanted)
    treatment = whole._design.treatment
    for group in groups:
        group._treat_unlabelled(treatment)
    if treatment is Treatment.ESTIMATE and groups:
        counts = table_of([group._counted_curve() for group in groups])
        imputed = imputed_by_group(counts, whole._counted_curve().table)
        for place, group in enumerate(groups):
            group._impute(imputed_of_curve(imputed, place))
        whole._impute(total_imputed(imputed))
