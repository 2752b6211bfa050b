"""A `Monitor`'s figures as Prometheus metrics. docs/monitor-rules.md lists them."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, product, repeat
from typing import NamedTuple

import numpy as np

try:
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
    from prometheus_client.registry import Collector
except ModuleNotFoundError as error:
    error.add_note('It is in the extra "prometheus": pip install prometheus-client')
    raise

from streampr.curves.intervals import z_score
from streampr.inputs.errors import printable
from streampr.monitoring.alarms import LABELS_SLOW, LABELS_STOPPED
from streampr.monitoring.daemon.latest import Latest
from streampr.monitoring.events import name_parts
from streampr.monitoring.monitor import Monitor
from streampr.monitoring.recent import Recent
from streampr.monitoring.snapshot import Snapshot
from streampr.stats.estimates import Estimate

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
_OF_LABELS = LABELS_STOPPED, LABELS_SLOW
"""The signals that need no limit."""
_Labels = dict[str, str]


class _GroupView(NamedTuple):
    """One view of one group, such as its recent rows."""

    labels: _Labels
    figures: Mapping[str, object]
    points: Sequence[Mapping[str, object]]
    """The figures at each live threshold."""


class MonitorCollector(Collector):
    """A Prometheus collector that reads a monitor at each scrape. Events do not wait for it.

    Args:
        monitor: The monitor to read.
        namespace: The start of each metric's name. Give each of several monitors its own.
        confidence: The level of the intervals.
        patience: If it is given and the figures take more seconds to work out, a scrape gets the
            figures that the scrape before asked for. By default each scrape gets fresh figures.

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
        patience: float | None = None,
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
        yield GaugeMetricFamily(f"{prefix}_read_time_seconds", "When these were read.", began)
        yield GaugeMetricFamily(
            f"{prefix}_event_time_seconds", "The time that the stream has reached.", snapshot.now
        )
        yield GaugeMetricFamily(
            f"{prefix}_waiting_rows", "Ids in the join table.", snapshot.waiting
        )
        dropped = CounterMetricFamily(f"{prefix}_dropped", "Rows left out.", labels=["reason"])
        for reason, count in snapshot.dropped.items():
            dropped.add_metric([reason], count)
        yield dropped

        groups = {name: _labels(name, snapshot.by) for name in snapshot.views}
        yield from _settled(prefix, snapshot, groups)
        yield from _recent(prefix, snapshot, groups)
        yield from _estimated(prefix, snapshot, groups)
        yield from _alarms(prefix, snapshot, groups)


def _labels(group: str, fields: list[str]) -> _Labels:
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


def _settled(prefix: str, snapshot: Snapshot, groups: dict[str, _Labels]) -> Iterator[Metric]:
    views = [
        _GroupView(labels, *snapshot._settled_figures(name)) for name, labels in groups.items()
    ]
    return _figures(prefix, "settled", views)


def _recent(prefix: str, snapshot: Snapshot, groups: dict[str, _Labels]) -> Iterator[Metric]:
    views = [_view_of(snapshot.views[name].recent, labels) for name, labels in groups.items()]
    return _figures(prefix, "recent", views)


def _estimated(prefix: str, snapshot: Snapshot, groups: dict[str, _Labels]) -> Iterator[Metric]:
    verdicts = []
    views = []
    for name, labels in groups.items():
        estimated = snapshot.views[name].estimated
        if estimated.agree is not None:
            verdicts.append((labels, estimated.agree))
        sources = {"scores": estimated.from_scores, "early_labels": estimated.from_early_labels}
        for source, estimate in sources.items():
            if estimate is not None:
                views.append(_view_of(estimate, labels | {"source": source}))
    yield from _gauges(f"{prefix}_estimated_agree", "1 if the two estimates agree.", verdicts)
    yield from _figures(prefix, "estimated", views)


def _view_of(figures: Recent | Estimate, labels: _Labels) -> _GroupView:
    return _GroupView(labels, vars(figures), [vars(point) for point in figures.points])


def _figures(prefix: str, kind: str, views: list[_GroupView]) -> Iterator[Metric]:
    """Yield a gauge for each figure that this kind of view has, with a sample for each group."""
    curves = [(view.labels, view.figures) for view in views]
    points = [
        (view.labels | {"threshold": repr(point["threshold"])}, point)
        for view in views
        for point in view.points
    ]
    for texts, parts, where in ((_OF_VIEWS, curves, ""), (_OF_POINTS, points, ", at a threshold")):
        for key, text in texts.items():
            if key in _LEFT_OUT.get(kind, ()):
                continue
            name = "flagged_pending" if where and key == "pending" else key
            samples = [(labels, figures[key]) for labels, figures in parts if key in figures]
            yield from _gauges(
                f"{prefix}_{kind}_{name}", f"{_VIEWS[kind]}{where}: {text}.", samples
            )


def _alarms(prefix: str, snapshot: Snapshot, groups: dict[str, _Labels]) -> Iterator[Metric]:
    since = {
        (alarm.group or "", alarm.signal, alarm.threshold): alarm.since for alarm in snapshot.alarms
    }
    watched = [(group, *signal) for group, signal in product(groups, snapshot.watched)]
    raised = []
    starts = []
    for key in [*watched, *(("", signal, None) for signal in _OF_LABELS)]:
        group, signal, threshold = key
        labels = groups[group] | {"signal": signal}
        labels["threshold"] = "" if threshold is None else repr(threshold)
        raised.append((labels, key in since))
        if key in since:
            starts.append((labels, since[key]))
    yield from _gauges(f"{prefix}_alarm", "1 while an alarm is raised.", raised)
    yield from _gauges(f"{prefix}_alarm_since_seconds", "When its cause began.", starts)


def _label(name: str) -> str:
    """Return text that is safe to encode and to show, and differs wherever the names do."""
    return printable(name.replace("\\", "\\\\"))


def _gauges(name: str, text: str, samples: Sequence[tuple[_Labels, object]]) -> Iterator[Metric]:
    """Yield one gauge if the samples are numbers, and two if they are intervals."""
    if not samples:
        return
    label_sets = [labels for labels, _ in samples]
    values = np.array([figure for _, figure in samples], np.float64)
    columns = {"": values} if values.ndim == 1 else {"_low": values[:, 0], "_high": values[:, 1]}
    for suffix, column in columns.items():
        gauge = GaugeMetricFamily(name + suffix, text, labels=list(label_sets[0]))
        for labels, value in zip(label_sets, column.tolist(), strict=True):
            gauge.add_metric(list(labels.values()), value)
        yield gauge
