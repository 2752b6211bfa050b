"""A monitor's figures at one moment, under the keys that `--json` prints."""

from dataclasses import asdict

from streampr.analysis.summary import Summariser, Summary
from streampr.monitoring.monitor import Monitor


def summarise(monitor: Monitor, confidence: float) -> Summary:
    """Return both views, for all rows and for each group. It takes no time for waiting rows."""
    summariser = Summariser(confidence, thresholds=monitor._thresholds.tolist())
    with monitor._lock:
        names = ["", *monitor.groups]
        views = list(
            zip(map(monitor._settled, names), monitor._recent_views(names, confidence), strict=True)
        )
        summary = {"now": monitor.now, "waiting": monitor.waiting, "dropped": monitor.dropped}
    whole, *groups = (
        {"settled": summariser.of_curve(pr.curve(), pr.rows, pr.skipped), "recent": asdict(recent)}
        for pr, recent in views
    )
    named = [{"group": name} | group for name, group in zip(names[1:], groups, strict=True)]
    return summary | {"confidence": confidence} | whole | {"groups": named}
