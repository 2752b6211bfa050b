"""A monitor's figures at one moment, as `Monitor.snapshot` returns them.

The command's text, its JSON, the page and the Prometheus metrics are all made from a `Snapshot`.
Users may pickle a snapshot, so the names of the classes that it holds, and of their attributes,
must stay.
"""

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
from streampr.monitoring.daemon.source import SourceStatus
from streampr.monitoring.events import ALL_ROWS
from streampr.monitoring.ledger import merge_all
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
"""The keys of the figures that count labels."""


class _Decided(NamedTuple):
    """How a monitor has decided to treat the unlabelled rows of one settled window."""

    treatment: Treatment
    imputed: Imputed[Runs] | None
    """The labels that were estimated for those rows, if any."""

    @staticmethod
    def from_rows(rows: Buffered) -> "_Decided":
        """Return the decision that has been applied to an accumulator."""
        unlabelled = rows._counted_curve().unlabelled
        imputed = None if unlabelled is None else unlabelled.imputed
        return _Decided(treatment=rows._design.treatment, imputed=imputed)


_Pickled = tuple[dict[str, object], dict[str, _Decided]]
"""A snapshot's attributes, and what was decided for each group."""


class GroupViews(NamedTuple):
    """The three views of one group, or of all rows."""

    settled: Buffered
    """The rows of the window that ended one maturity ago."""
    recent: Recent
    """What is known so far of the window that ends now."""
    estimated: Estimated
    """What the window that ends now is expected to show once its labels have come."""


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
    """What the intervals need to allow for units, if the rows have units."""
    windows: list[WindowedPR] = field(repr=False, compare=False)
    """Each group's settled window, with its panes."""
    settled_rows: SettledRows = field(repr=False, compare=False)
    """How the settled rows without a label are treated."""
    settings: MonitorSettings = field(repr=False, compare=False)
    source: SourceStatus | None = field(repr=False, compare=False)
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

        return as_json_object({"summary": summary(self), **self._json_fields()})

    def to_html(self) -> str:
        """Return the page that `streampr monitor --listen` serves at `/`."""
        from streampr.render.monitor import as_page  # Only what is shown needs to be drawn.

        return as_page(self)

    def measured(self, group: str = "") -> "Evaluation":
        """Return the figures of the settled rows.

        Args:
            group: The name of a group; by default all rows.
        """
        return self.measured_groups[group] if group else self._measured_whole[ALL_ROWS]

    @cached_property
    def measured_groups(self) -> "GroupResults[Evaluation]":
        """The figures of each group's settled rows, by the group's name."""
        groups: dict[Key, Accumulator] = {
            name: views.settled for name, views in self.views.items() if name != ALL_ROWS
        }
        return self._evaluate(groups)

    def trend(self) -> "dict[datetime, Evaluation]":
        """Return the figures of all the settled rows in each step of the window, by its start."""
        panes_by_start: defaultdict[float, list[Buffered]] = defaultdict(list)
        for window in self.windows:
            step = window._settings["step"]
            for pane, rows in window._sorted_panes():
                panes_by_start[pane * step].append(rows.copy())
        rows_by_start: dict[Key, Accumulator] = {}
        for start, panes in sorted(panes_by_start.items()):
            rows = self.settled_rows.treat_like_window(merge_all(panes, self.windows[0]))
            rows_by_start[datetime.fromtimestamp(start, UTC)] = rows
        evaluations = self._evaluate(rows_by_start)
        return {period_of(start): evaluation for start, evaluation in evaluations.items()}

    def __getstate__(self) -> _Pickled:
        # An accumulator's pickle has only its counts, and not what the monitor has decided of them.
        decisions = {name: _Decided.from_rows(views.settled) for name, views in self.views.items()}
        return vars(self), decisions

    def __setstate__(self, state: _Pickled) -> None:
        attributes, decisions = state
        vars(self).update({"past_alarms": []} | attributes)  # An earlier release kept none.
        for name, decided in decisions.items():
            self.views[name].settled._treat_unlabelled(decided.treatment)
            self.views[name].settled._impute(decided.imputed)

    def _json_fields(self) -> dict[str, object]:
        """Return the fields of `to_dict`, apart from the summary."""
        watched = [{"signal": signal, "threshold": threshold} for signal, threshold in self.watched]
        group_names = [name for name in self.views if name != ALL_ROWS]
        return {
            "now": self.now,
            "waiting": self.waiting,
            "dropped": self.dropped,
            "confidence": self.confidence,
            "alarms": list(map(asdict, self.alarms)),
            "past_alarms": list(map(asdict, self.past_alarms)),
            "watched": watched,
            **self._json_views(ALL_ROWS),
            "groups": [{"group": name, **self._json_views(name)} for name in group_names],
            **self.lines,
        }

    def _json_views(self, group: str) -> dict[str, object]:
        """Return the three views of a group, or of `ALL_ROWS`, as `to_dict` has them."""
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
        """Return the figures of a group's settled curve, and its figures at each live threshold.

        A figure that cannot be measured is NaN.
        """
        figures = dict(self._settled_fields_by_group[group])
        points = figures.pop("points", [])
        assert isinstance(points, list)
        if self.unmeasurable is None:
            return figures, points
        if self.settled_rows.why_incomplete:
            # These are the figures of an empty curve, but the number of rows is known.
            figures["rows"] = self.views[group].settled.rows
            return _without_label_counts(figures), list(map(_without_label_counts, points))
        return _without_precision(figures), list(map(_without_precision, points))

    @cached_property
    def _measured_whole(self) -> "GroupResults[Evaluation]":
        """The figures of all the settled rows, under the one key `ALL_ROWS`."""
        return self._evaluate({ALL_ROWS: self.views[ALL_ROWS].settled})

    @cached_property
    def _settled_fields_by_group(self) -> dict[Key, dict[str, object]]:
        """The settled figures of `ALL_ROWS` and of each group, by their keys in JSON."""
        whole = self._measured_whole.answers.fields_by_key()
        return whole | self.measured_groups.answers.fields_by_key()

    def _evaluate(self, rows_by_key: Mapping[Key, Accumulator]) -> "GroupResults[Evaluation]":
        """Evaluate settled rows at the live thresholds, or no rows if positives are missing."""
        # Here, as these load pyarrow.
        from streampr.analysis.evaluated import EvaluationRequest, Evaluations
        from streampr.analysis.groups import GroupResults

        accumulators = list(rows_by_key.values())
        if self.settled_rows.why_incomplete:
            accumulators = [pr._empty_copy() for pr in accumulators]
        curves = [replace(pr.curve(), unit_sums=self.unit_sums) for pr in accumulators]
        keyed = KeyedCurves.from_accumulators(list(rows_by_key), accumulators, curves)
        thresholds = [point.threshold for point in self.views[ALL_ROWS].recent.points]
        request = EvaluationRequest(self.confidence, thresholds)
        # Every key is listed, even if it has no settled rows.
        return GroupResults(Evaluations(replace(keyed, listed=keyed.keys), request))


def _without_label_counts(figures: Mapping[str, object]) -> dict[str, object]:
    """Return the figures with NaN for the counts that rest on labels."""
    return {name: math.nan if name in _LABEL_COUNTS else figure for name, figure in figures.items()}


def _without_precision(figures: Mapping[str, object]) -> dict[str, object]:
    """Return the figures with NaN for all that rests on precision, which includes AP."""
    blanked = dict(figures)
    for name, figure in figures.items():
        if "precision" in name or name == "f1":
            is_interval = isinstance(figure, list)
            blanked[name] = UNDEFINED if is_interval else math.nan
    return blanked
