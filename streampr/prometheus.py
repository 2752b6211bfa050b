"""A `Monitor`'s figures as Prometheus metrics. docs/monitoring.md lists them."""

from collections.abc import Iterator
from typing import Any

try:
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
    from prometheus_client.registry import Collector
except ModuleNotFoundError as error:
    error.add_note('It is in the extra "prometheus": pip install prometheus-client')
    raise

from streampr.curves.intervals import z_score
from streampr.inputs.errors import printable
from streampr.monitoring.monitor import Monitor
from streampr.monitoring.summary import summarise

__all__ = ["MonitorCollector"]

_VIEWS = {
    "settled": "In the window that ended one maturity ago",
    "recent": "In the window that ends now",
}
# A key of a view, or of one of its points. A pair of values is two metrics, _low and _high.
_OF_VIEWS = {
    "settled": {
        "rows": "rows",
        "positives": "positive rows",
        "average_precision": "average precision",
        "average_precision_bounds": "a certain bound on AP, for binning",
        "average_precision_interval": "a confidence limit of AP",
    },
    "recent": {
        "predictions": "predictions",
        "labelled": "predictions that have a label",
        "pending": "predictions whose label is still to come",
        "coverage": "the share of predictions that have a label",
    },
}
_COUNTS = {
    "tp": "true positives",
    "fp": "false positives",
    "fn": "false negatives",
    "tn": "true negatives",
}
_OF_POINTS = {
    "settled": {
        **_COUNTS,
        "precision": "precision",
        "precision_interval": "a confidence limit of precision",
        "recall": "recall",
        "recall_interval": "a confidence limit of recall",
    },
    "recent": {
        **_COUNTS,
        "pending": "flagged predictions whose label is still to come",
        "precision_range": "an end of the range in which precision must end up",
        "precision_upper_limit": "the upper confidence limit of precision, at its best",
    },
}


class MonitorCollector(Collector):
    """Reads a monitor at each scrape. Give each of several monitors a `namespace` of its own.

    >>> from prometheus_client import CollectorRegistry
    >>> registry = CollectorRegistry()
    >>> registry.register(MonitorCollector(Monitor()))
    >>> registry.get_sample_value("streampr_waiting_rows")
    0
    """

    def __init__(
        self, monitor: Monitor, *, namespace: str = "streampr", confidence: float = 0.95
    ) -> None:
        z_score(confidence)
        self._monitor = monitor
        self._namespace = namespace
        self._confidence = confidence

    def collect(self) -> Iterator[Metric]:
        summary, prefix = summarise(self._monitor, self._confidence), self._namespace
        yield GaugeMetricFamily(
            f"{prefix}_event_time_seconds", "The time that the stream has reached.", summary["now"]
        )
        yield GaugeMetricFamily(
            f"{prefix}_waiting_rows", "Ids in the join table.", summary["waiting"]
        )
        dropped = CounterMetricFamily(f"{prefix}_dropped", "Rows left out.", labels=["reason"])
        for reason, count in summary["dropped"].items():
            dropped.add_metric([reason], count)
        yield dropped

        groups: list[dict[str, Any]] = [{"group": ""} | summary, *summary["groups"]]
        for view, where in _VIEWS.items():
            parts = [({"group": _label(group["group"])}, group[view]) for group in groups]
            points = [
                (labels | {"threshold": repr(point["threshold"])}, point)
                for labels, part in parts
                for point in part.get("points", [])
            ]
            for key, what in _OF_VIEWS[view].items():
                yield from _gauges(f"{prefix}_{view}_{key}", f"{where}: {what}.", key, parts)
            for key, what in _OF_POINTS[view].items():
                name = f"{prefix}_{view}_{'flagged_pending' if key == 'pending' else key}"
                yield from _gauges(name, f"{where}, at a threshold: {what}.", key, points)


def _label(name: str) -> str:
    """Return text that is safe to encode and to show, and differs wherever the names do."""
    return printable(name.replace("\\", "\\\\"))


def _gauges(
    name: str, text: str, key: str, parts: list[tuple[dict[str, str], Any]]
) -> Iterator[Metric]:
    if not parts:
        return
    paired = isinstance(parts[0][1][key], tuple)
    for end, suffix in enumerate(("_low", "_high") if paired else ("",)):
        gauge = GaugeMetricFamily(name + suffix, text, labels=list(parts[0][0]))
        for labels, part in parts:
            gauge.add_metric(list(labels.values()), part[key][end] if paired else part[key])
        yield gauge
