"""A monitor's figures at one moment."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from streampr.accumulators.base import Accumulator
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.accumulators.windowed import WindowedPR
from streampr.curves.design import Treatment
from streampr.curves.intervals import UNDEFINED
from streampr.curves.runs import Runs
from streampr.curves.units import UnitSums
from streampr.curves.unlabelled import Imputed
from streampr.inputs.keys import Key, period_of
from streampr.monitoring.alarms import Alarm
from streampr.monitoring.daemon.source import Source
from streampr.monitoring.ledger import pooled
from streampr.monitoring.recent import Recent
from streampr.monitoring.settings import MonitorSettings
from streampr.monitoring.settled import SettledRows
from streampr.options import as_flags
from streampr.state.node import Json
from streampr.stats.estimates import Estimated

if TYPE_CHECKING:
    from streampr.analysis.evaluated import Evaluation
    from streampr.analysis.groups import GroupResults


_LABEL_COUNTS = frozenset(["positives", "negatives", "tp", "fp", "fn", "tn"])


class _Decided(NamedTuple):
    """What a monitor has decided of some settled rows that have no label."""

    treatment: Treatment
    imputed: Imputed[Runs] | None

    @staticmethod
    def of(rows: Buffered) -> "_Decided":
        unlabelled = rows._counted_curve().unlabelled
        return _Decided(rows._design.treatment, None if unlabelled is None else unlabelled.imputed)


_Pickled = tuple[dict[str, object], dict[str, _Decided]]
"""A snapshot's attributes, and what was decided for each group."""


class GroupViews(NamedTuple):
    settled: Buffered
    recent: Recent
    estimated: Estimated


@dataclass(frozen=True)
class Snapshot:
    """All that a monitor reports, as of one moment. The fields are as in `Monitor`."""

    now: float
    waiting: int
    dropped: dict[str, int]
    confidence: float
    alarms: list[Alarm]
    watched: list[tuple[str, float | None]]
    """Each signal that has a limit, with its threshold if it has one."""
    views: dict[str, GroupViews]
    """The `settled`, `recent` and `estimated` rows of each group, and under "" of all rows."""
    past_alarms: list[Alarm]
    lines: dict[str, int]
    """The numbers of `lines` and `bad_lines`, if `run_monitor` has fed the monitor."""
    by: list[str]
    """The fields that `run_monitor` groups by."""
    unmeasurable: str | None
    """Why the settled rows have no AP and no precision, if they have none."""
    unit_sums: UnitSums | None = field(repr=False, compare=False)
    windows: list[WindowedPR] = field(repr=False, compare=False)
    settled_rows: SettledRows = field(repr=False, compare=False)
    settings: MonitorSettings = field(repr=False, compare=False)
    source: Source | None = field(repr=False, compare=False)
    """What `run_monitor` reads, if it feeds the monitor."""
    taken_at: float = field(repr=False, compare=False)
    """When the snapshot was taken, in epoch seconds by this machine's clock."""
    last_label: float = field(repr=False, compare=False)
    """The event time at which the latest label came, or minus infinity."""
    settled_until: float = field(repr=False, compare=False)
    """The time up to which rows have settled. It falls behind while labels have stopped."""

    def to_dict(self) -> dict[str, Json]:
        """Return what `streampr monitor --json` prints."""
        from streampr.analysis.json_form import as_json_object  # Here, as it loads pyarrow.
        from streampr.render.monitor import summary

        return as_json_object({"summary": summary(self), **self._keys()})

    def to_html(self) -> str:
        """Return the page that `streampr monitor --listen` serves at `/`."""
        from streampr.render.monitor import as_page  # Only what is shown needs to be drawn.

        return as_page(self)

    def __getstate__(self) -> _Pickled:
        # An accumulator's pickle has only its counts, and not what the monitor has decided of them.
        return vars(self), {name: _Decided.of(views.settled) for name, views in self.views.items()}

    def __setstate__(self, state: _Pickled) -> None:
        attributes, decisions = state
        vars(self).update({"past_alarms": []} | attributes)  # An earlier release kept none.
        for name, decided in decisions.items():
            self.views[name].settled._treat_unlabelled(decided.treatment)
            self.views[name].settled._impute(decided.imputed)

    def _keys(self) -> dict[str, object]:
        return {
            "now": self.now,
            "waiting": self.waiting,
            "dropped": self.dropped,
            "confidence": self.confidence,
            "alarms": list(map(asdict, self.alarms)),
            "past_alarms": list(map(asdict, self.past_alarms)),
            "watched": [{"signal": name, "threshold": at} for name, at in self.watched],
            **self._view_keys(""),
            "groups": [{"group": name, **self._view_keys(name)} for name in self.views if name],
            **self.lines,
        }

    def _view_keys(self, group: str) -> dict[str, object]:
        settled, points = self._settled_figures(group)
        if points:
            settled["points"] = points
        if self.unmeasurable is not None:
            settled["reason"] = as_flags(self.unmeasurable)
        views = self.views[group]
        return {
            "settled": settled,
            "recent": asdict(views.recent),
            "estimated": asdict(views.estimated),
        }

    def _settled_figures(self, group: str) -> tuple[dict[str, object], list[dict[str, object]]]:
        """Return the figures of a group's settled curve, and those at each live threshold."""
        figures = dict(self._settled_fields[group])
        points = figures.pop("points", [])
        assert isinstance(points, list)
        if self.unmeasurable is None:
            return figures, points
        if self.settled_rows.why_incomplete:
            figures["rows"] = self.views[group].settled.rows
            return _without_counts(figures), list(map(_without_counts, points))
        return _without_precision(figures), list(map(_without_precision, points))

    def measured(self, group: str = "") -> "Evaluation":
        """Return the figures of the settled rows.

        Args:
            group: The name of a group; by default all rows.
        """
        return self.measured_groups[group] if group else self._measured_whole[""]

    def trend(self) -> "dict[datetime, Evaluation]":
        """Return the figures of all the settled rows in each step of the window, by its start."""
        panes: defaultdict[float, list[Buffered]] = defaultdict(list)
        for window in self.windows:
            for pane, own in window._sorted_panes():
                panes[pane * window._settings["step"]].append(own.copy())
        steps: dict[Key, Accumulator] = {}
        for start, parts in sorted(panes.items()):
            rows = self.settled_rows.treated(pooled(parts, self.windows[0]))
            steps[datetime.fromtimestamp(start, UTC)] = rows
        return {period_of(key): step for key, step in self._evaluated(steps).items()}

    @cached_property
    def measured_groups(self) -> "GroupResults[Evaluation]":
        return self._evaluated({name: views.settled for name, views in self.views.items() if name})

    @cached_property
    def _measured_whole(self) -> "GroupResults[Evaluation]":
        return self._evaluated({"": self.views[""].settled})

    @cached_property
    def _settled_fields(self) -> dict[Key, dict[str, object]]:
        whole = self._measured_whole.answers.fields_by_key()
        return whole | self.measured_groups.answers.fields_by_key()

    def _evaluated(self, rows: Mapping[Key, Accumulator]) -> "GroupResults[Evaluation]":
        # Here, as these load pyarrow.
        from streampr.analysis.evaluated import EvaluationRequest, Evaluations
        from streampr.analysis.groups import GroupResults

        if self.settled_rows.why_incomplete:
            rows = {key: pr._empty_copy() for key, pr in rows.items()}
        curves = [replace(pr.curve(), unit_sums=self.unit_sums) for pr in rows.values()]
        keyed = KeyedCurves.from_accumulators(list(rows), list(rows.values()), curves)
        thresholds = [point.threshold for point in self.views[""].recent.points]
        request = EvaluationRequest(self.confidence, thresholds)
        return GroupResults(Evaluations(replace(keyed, listed=keyed.keys), request))


def _without_counts(figures: Mapping[str, object]) -> dict[str, object]:
    """Return the figures of no rows, with NaN for the counts that rest on labels."""
    return {name: math.nan if name in _LABEL_COUNTS else figure for name, figure in figures.items()}


def _without_precision(figures: Mapping[str, object]) -> dict[str, object]:
    """Return the figures with NaN for all that rests on precision."""
    blanked = dict(figures)
    for name, figure in figures.items():
        if "precision" in name or name == "f1":
            blanked[name] = UNDEFINED if isinstance(figure, list) else math.nan
    return blanked
