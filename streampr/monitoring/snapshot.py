"""A monitor's figures at one moment."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from streampr.accumulators.base import Accumulator
from streampr.analysis.summary import Summariser
from streampr.monitoring.alarms import Alarm
from streampr.monitoring.recent import Recent
from streampr.stats.estimates import Estimated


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

    def to_dict(self) -> dict[str, Any]:
        """Return what `streampr monitor --json` prints."""
        live = [point.threshold for point in self.views[""].recent.points]
        summariser = Summariser(self.confidence, thresholds=live)
        views = {
            name: {
                "settled": summariser.of_curve(pr.curve(), pr.rows, pr.skipped),
                "recent": asdict(recent),
                "estimated": asdict(estimated),
            }
            for name, (pr, recent, estimated) in self.views.items()
        }
        return {
            **{key: getattr(self, key) for key in ("now", "waiting", "dropped", "confidence")},
            "alarms": list(map(asdict, self.alarms)),
            "watched": [{"signal": name, "threshold": at} for name, at in self.watched],
            **views.pop(""),
            "groups": [{"group": name} | own for name, own in views.items()],
            **self.lines,
        }
