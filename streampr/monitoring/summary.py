"""A monitor's figures at one moment, under the keys that `--json` prints."""

from dataclasses import asdict

from streampr.analysis.summary import Summariser, Summary
from streampr.monitoring.monitor import Monitor


def summarise(monitor: Monitor, confidence: float) -> Summary:
    """Return every view, for all rows and for each group, and the alarms."""
    summariser = Summariser(confidence, thresholds=monitor._thresholds.tolist())
    with monitor._held() as join:
        names = ["", *monitor.groups]
        settled = list(map(join.views.groups.settled, names))
        views = zip(
            settled,
            monitor._recent(names, confidence),
            monitor._estimated(names, confidence),
            strict=True,
        )
        summary = {"now": monitor.now, "waiting": monitor.waiting, "dropped": monitor.dropped}
        alarms = list(map(asdict, monitor.alarms()))
    whole, *groups = (
        {
            "settled": summariser.of_curve(pr.curve(), pr.rows, pr.skipped),
            "recent": asdict(recent),
            "estimated": asdict(estimated),
        }
        for pr, recent, estimated in views
    )
    named = [{"group": name} | group for name, group in zip(names[1:], groups, strict=True)]
    watched = [
        {"signal": name, "threshold": at}
        for name, at in monitor._limits.signals(monitor._thresholds)
    ]
    return (
        summary
        | {"confidence": confidence, "alarms": alarms, "watched": watched}
        | whole
        | {"groups": named}
    )
