"""The settled window of a monitor, with its rows that never got a label treated as a log's are."""

from functools import cached_property
from typing import TypeVar

from streampr.accumulators import unlabelled
from streampr.accumulators.base import Accumulator
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.unlabelled import ScoreColumn
from streampr.curves.design import Treatment
from streampr.inputs.keys import Key
from streampr.monitoring.groups import Groups

Rows = TypeVar("Rows", bound=Accumulator)
_POSITIVES_ONLY = (
    "Only positives have been labelled, so AP and precision cannot be measured. "
    'If a row without a label is a negative, give `unlabelled="negative"`.'
)


class SettledRows:
    """One reading of the window. A monitor cannot stop to ask, so where a log would be refused, the
    figures are unknown, and `why_unmeasurable` has the reason."""

    def __init__(self, groups: Groups, declared: str | None, may_lack_labels: bool) -> None:
        self._groups = groups
        self._declared = declared
        self._rows: dict[str, Buffered] = {}
        """By the name of the group, and under "" all rows."""
        self._why_unfair: str | None = None
        self._has_probabilities = False
        self.lacks_negatives = False
        """Whether some rows have no label, only positives have one, and nothing is declared."""
        if may_lack_labels and self.of("").has_labelling:
            self._decide()

    def of(self, name: str) -> Buffered:
        if name not in self._rows:
            self._rows[name] = self._groups.settled(name)
        return self._rows[name]

    @property
    def is_selected(self) -> bool:
        """Whether the rows that get labels are no fair sample of all."""
        return self._has_probabilities or self._why_unfair is not None

    @property
    def why_unmeasurable(self) -> str | None:
        if self.lacks_negatives:
            return _POSITIVES_ONLY
        if self._why_unfair and self._treatment is Treatment.UNKNOWN:
            return str(unlabelled.unfair(self._why_unfair))
        return None

    def treated(self, rows: Rows) -> Rows:
        """Return other rows of this monitor, such as one step's, treated as the window is."""
        for column in rows.score_columns():
            self._treat(column)
        return rows

    @cached_property
    def _treatment(self) -> Treatment:
        if self._declared == "estimate":
            return Treatment.ESTIMATE
        is_unknown = self._why_unfair is not None and self._declared != "skip"
        return Treatment.UNKNOWN if is_unknown else Treatment.FAIR_SAMPLE

    def _decide(self) -> None:
        whole, groups = self.of(""), self._groups.settled_by_name()
        by_key: dict[Key, Buffered] = {}
        if len(groups) > 1:
            by_key.update(groups.items())
        column = ScoreColumn(whole, by_key)
        self._has_probabilities = column.has_probabilities
        if not self._has_probabilities:
            self._why_unfair = unlabelled.why_unfair([column], ["group"])
        if self._declared is None and whole.skipped:
            totals = whole.totals
            self.lacks_negatives = totals.positive_rows > 0 and totals.negative_rows == 0
        self._treat(column)
        if len(groups) > 1:
            self._rows = groups | {"": whole}
        else:
            self._rows = dict.fromkeys([*groups, ""], whole)

    def _treat(self, column: ScoreColumn) -> None:
        if self._declared != "skip":
            unlabelled.decide(column, self._treatment)
            return
        for curve in (column.whole, *column.groups.values()):
            curve.drop_unlabelled()
