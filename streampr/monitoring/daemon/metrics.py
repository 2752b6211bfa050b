"""A `Monitor`'s figures as Prometheus metrics. docs/monitor-rules.md lists them."""

import re
import time
from collections.abc import Iterator
from itertools import chain, product, repeat
from typing import Any

try:
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
    from prometheus_client.registry import Collector
except ModuleNotFoundError as error:
    error.add_note('It is in the extra "prometheus": pip install prometheus-client')
    raise

from streampr.curves.intervals import z_score
from streampr.inputs.errors import printable
from streampr.monitoring.alarms import LABELS_STOPPED
from streampr.monitoring.daemon.latest import PATIENCE, Latest
from streampr.monitoring.events import name_parts
from streampr.monitoring.monitor import Monitor

_VIEWS = {
    "settled": "In the window that ended one maturity ago",
    "recent": "In the window that ends now",
    "estimated": "An estimate for the window that ends now",
}
# A key of a view, or of one of its points. A pair of values is two metrics, _low and _high.
_OF_VIEWS = {
    "rows": "rows",
    "positives": "positive rows",
    "average_precision": "average precision",
    "average_precision_bounds": "a certain bound on AP, for binning",
    "average_precision_interval": "a confidence limit of AP",
    "predictions": "predictions",
    "labelled": "predictions that have a label",
    "pending": "predictions whose label is still to come",
    "coverage": "the share of predictions that have a label",
}
_OF_POINTS = {
    "tp": "true positives",
    "fp": "false positives",
    "fn": "false negatives",
    "tn": "true negatives",
    "precision": "precision",
    "precision_interval": "a confidence limit of precision",
    "recall": "recall",
    "recall_interval": "a confidence limit of recall",
    "pending": "flagged predictions whose label is still to come",
    "precision_range": "an end of the range in which precision must end up",
    "flag_rate": "the share of predictions that are flagged",
    "precision_upper_limit": "the upper confidence limit of precision, at its best",
}
_LEFT_OUT = {"estimated": {"positives", "tp", "fp", "fn", "tn"}}
_LINES = {"lines": "Lines read.", "bad_lines": "Lines left out."}
_TAKEN = frozenset(["group", "threshold", "source", "signal", "job", "instance", "le", "quantile"])
_Parts = list[tuple[dict[str, str], Any]]
"""Sets of figures, each with its labels."""


class MonitorCollector(Collector):
    """A Prometheus collector that reads a monitor at each scrape. Events do not wait for it.

    Args:
        monitor: The monitor to read.
        namespace: The start of each metric's name. Give each of several monitors its own.
        confidence: The level of the intervals.
        patience: If the figures take more seconds to work out, as with hundreds of groups, a scrape
            gets those that the scrape before asked for. None always waits.

    >>> from prometheus_client import CollectorRegistry
    >>> registry = CollectorRegistry()
    >>> registry.register(MonitorCollector(Monitor()))
    >>> registry.get_sample_value("streampr_waiting_rows")
    0
    """

    def __init__(
        self,
        monitor: Monitor,
        *,
        namespace: str = "streampr",
        confidence: float = 0.95,
        patience: float | None = PATIENCE,
    ) -> None:
        z_score(confidence)
        self._monitor = monitor
        self._namespace = namespace
        self._confidence = confidence
        self._latest = Latest(lambda: list(self._read()), patience)

    def collect(self) -> Iterator[Metric]:
        return iter(self._latest.get())

    def _read(self) -> Iterator[Metric]:
        began = time.time()
        snapshot, prefix = self._monitor.snapshot(confidence=self._confidence), self._namespace
        for key, count in snapshot.lines.items():
            yield CounterMetricFamily(f"{prefix}_{key}", _LINES[key], count)
        summary = snapshot._keys()
        yield GaugeMetricFamily(f"{prefix}_read_time_seconds", "When these were read.", began)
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
        labels = {name: _labels(name, snapshot.by) for name in snapshot.views}
        for view in _VIEWS:
            parts = [(labels[group["group"]], group[view]) for group in groups]
            yield from _figures(f"{prefix}_{view}", view, parts)
        yield from _alarms(f"{prefix}_alarm", summary, labels)


def _labels(group: str, fields: list[str]) -> dict[str, str]:
    """Return the labels of a group: its name, and its value in each field.

    >>> _labels("v2,DE", ["model.version", "source"])
    {'group': 'v2,DE', 'model_version': 'v2', 'by_source': 'DE'}
    """
    labels, values = {"group": _label(group)}, name_parts(group) if fields[1:] else [group]
    for field, value in zip(fields, chain(values, repeat("")), strict=False):
        name = re.sub(r"\W+", "_", field, flags=re.ASCII).strip("_")
        while name in _TAKEN or name in labels or not name[:1].isalpha():
            name = f"by_{name}"
        labels[name] = _label(value)
    return labels


def _figures(prefix: str, view: str, parts: _Parts) -> Iterator[Metric]:
    if view == "estimated":
        judged = [part for part in parts if part[1]["agree"] is not None]
        yield from _gauges(f"{prefix}_agree", "1 if the two estimates agree.", "agree", judged)
        parts = [
            (labels | {"source": way}, both[f"from_{way}"])
            for (labels, both), way in product(parts, ("scores", "early_labels"))
            if both[f"from_{way}"]
        ]
    points = [
        (labels | {"threshold": repr(point["threshold"])}, point)
        for labels, part in parts
        for point in part.get("points", [])
    ]
    for texts, own, at in ((_OF_VIEWS, parts, ""), (_OF_POINTS, points, ", at a threshold")):
        for key, text in texts.items():
            if own and key in own[0][1] and key not in _LEFT_OUT.get(view, ()):
                name = "flagged_pending" if at and key == "pending" else key
                yield from _gauges(f"{prefix}_{name}", f"{_VIEWS[view]}{at}: {text}.", key, own)


def _alarms(
    name: str, summary: dict[str, Any], groups: dict[str, dict[str, str]]
) -> Iterator[Metric]:
    since = {(a["group"] or "", a["signal"], a["threshold"]): a["since"] for a in summary["alarms"]}
    keys = [
        (group, w["signal"], w["threshold"]) for group, w in product(groups, summary["watched"])
    ]
    parts = []
    for key in [*keys, ("", LABELS_STOPPED, None)]:
        labels = {"signal": key[1], "threshold": "" if key[2] is None else repr(key[2])}
        parts.append((groups[key[0]] | labels, {"raised": key in since, "since": since.get(key)}))
    yield from _gauges(name, "1 while an alarm is raised.", "raised", parts)
    raised = [part for part in parts if part[1]["raised"]]
    yield from _gauges(f"{name}_since_seconds", "When its cause began.", "since", raised)


def _label(name: str) -> str:
    """Return text that is safe to encode and to show, and differs wherever the names do."""
    return printable(name.replace("\\", "\\\\"))


def _gauges(name: str, text: str, key: str, parts: _Parts) -> Iterator[Metric]:
    if not parts:
        return
    paired = isinstance(parts[0][1][key], tuple)
    for end, suffix in enumerate(("_low", "_high") if paired else ("",)):
        gauge = GaugeMetricFamily(name + suffix, text, labels=list(parts[0][0]))
        for labels, part in parts:
            gauge.add_metric(list(labels.values()), part[key][end] if paired else part[key])
        yield gauge
