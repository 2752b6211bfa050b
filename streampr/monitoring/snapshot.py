"""A monitor's figures at one moment."""

import math
from collections import defaultdict
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from streampr.accumulators.base import Accumulator
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.windowed import WindowedPR
from streampr.curves.intervals import UNDEFINED
from streampr.curves.units import UnitSums
from streampr.monitoring.alarms import Alarm
from streampr.monitoring.ledger import pooled
from streampr.monitoring.recent import Recent
from streampr.monitoring.settled import SettledRows
from streampr.options import as_flags
from streampr.stats.estimates import Estimated

if TYPE_CHECKING:
    from streampr.analysis.evaluation import Evaluation


class GroupViews(NamedTuple):
    settled: Accumulator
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
    lines: dict[str, int]
    """The numbers of `lines` and `bad_lines`, if `run_monitor` has fed the monitor."""
    by: list[str]
    """The fields that `run_monitor` groups by."""
    unmeasurable: str | None
    """Why the settled rows have no AP and no precision, if they have none."""
    unit_sums: UnitSums | None = field(repr=False, compare=False)
    windows: list[WindowedPR] = field(repr=False, compare=False)
    settled_rows: SettledRows = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return what `streampr monitor --json` prints."""
        from streampr.analysis.result import as_json  # Here, as it loads pyarrow.

        return cast(dict[str, Any], as_json(self._keys()))

    def to_html(self) -> str:
        """Return the page that `streampr monitor --listen` serves at `/`."""
        from streampr.render.monitor import as_page  # Only what is shown needs to be drawn.

        return as_page(self)

    def _keys(self) -> dict[str, Any]:
        views = {
            name: {
                "settled": self._settled_keys(name),
                "recent": asdict(recent),
                "estimated": asdict(estimated),
            }
            for name, (_, recent, estimated) in self.views.items()
        }
        return {
            **{key: getattr(self, key) for key in ("now", "waiting", "dropped", "confidence")},
            "alarms": list(map(asdict, self.alarms)),
            "watched": [{"signal": name, "threshold": at} for name, at in self.watched],
            **views.pop(""),
            "groups": [{"group": name} | own for name, own in views.items()],
            **self.lines,
        }

    def _settled_keys(self, group: str) -> dict[str, Any]:
        keys = self.measured(group).curve_keys()
        if self.unmeasurable is None:
            return keys
        for own in (keys, *keys.get("points", ())):
            for name in (name for name in own if "precision" in name or name == "f1"):
                own[name] = UNDEFINED if isinstance(own[name], tuple) else math.nan
        return keys | {"reason": as_flags(self.unmeasurable)}

    def measured(self, group: str = "") -> "Evaluation":
        """Return the figures of the settled rows.

        Args:
            group: The name of a group; by default all rows.
        """
        return self._evaluated(self.views[group].settled)

    def trend(self) -> "dict[datetime, Evaluation]":
        """Return the figures of all the settled rows in each step of the window, by its start."""
        panes: defaultdict[float, list[Buffered]] = defaultdict(list)
        for window in self.windows:
            for pane, own in window.items():
                panes[pane * window.settings["step"]].append(own.copy())
        trend = {}
        for start, parts in sorted(panes.items()):
            rows = self.settled_rows.treated(pooled(parts, self.windows[0]))
            trend[datetime.fromtimestamp(start, UTC)] = self._evaluated(rows)
        return trend

    def _evaluated(self, pr: Accumulator) -> "Evaluation":
        from streampr.analysis.evaluation import Evaluation  # Here, as it loads pyarrow.

        curve = replace(pr.curve(), unit_sums=self.unit_sums)
        rows: Any = SimpleNamespace(curve=lambda: curve, rows=pr.rows, skipped=pr.skipped)
        thresholds = [point.threshold for point in self.views[""].recent.points]
        return Evaluation.of(rows, self.confidence, thresholds)
