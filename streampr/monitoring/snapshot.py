"""A monitor's figures at one moment."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from streampr.accumulators.base import Accumulator
from streampr.monitoring.alarms import Alarm
from streampr.monitoring.recent import Recent
from streampr.stats.estimates import Estimated

if TYPE_CHECKING:
    from streampr.analysis.measurement import Measurement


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
        from streampr.analysis.result import as_json  # Here, as it loads pyarrow.

        return cast(dict[str, Any], as_json(self._keys()))

    def _keys(self) -> dict[str, Any]:
        views = {
            name: {
                "settled": self.measured(name).curve_keys(),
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

    def measured(self, group: str = "") -> "Measurement":
        """Return the figures of the settled rows.

        Args:
            group: The name of a group; by default all rows.
        """
        from streampr.analysis.measurement import Measurement  # Here, as it loads pyarrow.

        settled, recent, _ = self.views[group]
        return Measurement.of(settled, self.confidence, [each.threshold for each in recent.points])
