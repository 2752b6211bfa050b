"""A `Monitor`'s figures as Prometheus metrics. docs/reference/monitor.md lists them.

`streampr.prometheus` exports the collector, and `server.py` serves it. A monitor has three *views*
of each group: its settled rows, its recent rows, and estimates. A figure of a view becomes a gauge
such as `streampr_recent_pending`, with a sample for each group. Here a *label* is Prometheus's: a
name and a value that tell a metric's samples apart.
"""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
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
from streampr.monitoring.daemon.latest import LatestValue
from streampr.monitoring.events import name_parts
from streampr.monitoring.monitor import Monitor
from streampr.monitoring.recent import Recent
from streampr.monitoring.snapshot import Snapshot
from streampr.stats.estimates import Estimate

_VIEW_HELP = {
    "settled": "In the window that ended one maturity ago",
    "recent": "In the window that ends now",
    "estimated": "An estimate for the window that ends now",
}
"""How the help text of each view's gauges begins."""
_FIGURE_HELP = {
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
"""The figures of a whole view that are exported, if the view has them, and their help texts."""
_POINT_FIGURE_HELP = {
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
"""The same for the figures at a threshold."""
_POINT_GAUGE_NAMES = {"pending": "flagged_pending"}
"""Other names for the figures at a threshold whose own name a figure of the whole view has."""
_NOT_EXPORTED = {"estimated": {"positives", "tp", "fp", "fn", "tn"}}
"""The figures that a view has, but that get no gauge."""
_LINE_COUNT_HELP = {"lines": "Lines read.", "bad_lines": "Lines left out."}
_RESERVED_LABELS = frozenset(
    ["group", "threshold", "source", "signal", "job", "instance", "le", "quantile"]
)
"""The first four are these metrics' own labels, and the others mean something to Prometheus."""
_SIGNALS_WITHOUT_LIMIT = LABELS_STOPPED, LABELS_SLOW
"""The alarms that are always watched, and only for all rows together."""
_ALL_ROWS = ""
"""The name of the group that stands for all rows."""

_SampleLabels = dict[str, str]
_LabelsByGroup = dict[str, _SampleLabels]
_GaugeSample = tuple[_SampleLabels, object]
"""Labels and a value, which is a number, a bool, or the two ends of an interval."""


class _LabelledFigures(NamedTuple):
    """The figures of a view, or of one of its points, by their names."""

    labels: _SampleLabels
    figures: Mapping[str, object]


class _GroupView(NamedTuple):
    """One view of one group, such as its recent rows."""

    labels: _SampleLabels
    figures: Mapping[str, object]
    points: Sequence[Mapping[str, object]]
    """The figures at each live threshold."""


class _AlarmKey(NamedTuple):
    """What tells one alarm from another."""

    group: str
    signal: str
    threshold: float | None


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
        z_score(confidence)  # A bad level is refused now, and not at the first scrape.
        self._monitor = monitor
        self._namespace = namespace
        self._confidence = confidence
        self._metrics = LatestValue(lambda: list(self._read_metrics()), patience)

    def collect(self) -> Iterator[Metric]:
        """Return the metrics for one scrape. Prometheus's client calls this."""
        return iter(self._metrics.get())

    def _read_metrics(self) -> Iterator[Metric]:
        read_at = time.time()
        snapshot = self._monitor.snapshot(confidence=self._confidence)
        namespace = self._namespace
        yield from _stream_metrics(namespace, snapshot, read_at)

        groups = {name: _group_labels(name, snapshot.by) for name in snapshot.views}
        yield from _view_gauges(namespace, "settled", _settled_views(snapshot, groups))
        yield from _view_gauges(namespace, "recent", _recent_views(snapshot, groups))
        yield from _agreement_gauge(namespace, snapshot, groups)
        yield from _view_gauges(namespace, "estimated", _estimated_views(snapshot, groups))
        yield from _alarm_gauges(namespace, snapshot, groups)


def _stream_metrics(namespace: str, snapshot: Snapshot, read_at: float) -> Iterator[Metric]:
    """Yield the metrics that belong to no group."""
    for name, count in snapshot.lines.items():
        yield CounterMetricFamily(f"{namespace}_{name}", _LINE_COUNT_HELP[name], count)
    yield GaugeMetricFamily(f"{namespace}_read_time_seconds", "When these were read.", read_at)
    yield GaugeMetricFamily(
        f"{namespace}_event_time_seconds", "The time that the stream has reached.", snapshot.now
    )
    yield GaugeMetricFamily(f"{namespace}_waiting_rows", "Ids in the join table.", snapshot.waiting)
    dropped = CounterMetricFamily(f"{namespace}_dropped", "Rows left out.", labels=["reason"])
    for reason, count in snapshot.dropped.items():
        dropped.add_metric([reason], count)
    yield dropped


def _group_labels(group: str, fields: list[str]) -> _SampleLabels:
    """Return the labels of a group: its name, and its value in each of the fields to group by.

    >>> _group_labels("v2,DE", ["model.version", "source"])
    {'group': 'v2,DE', 'model_version': 'v2', 'by_source': 'DE'}
    """
    labels = {"group": _escaped(group)}
    values = name_parts(group) if len(fields) > 1 else [group]
    for position, field in enumerate(fields):
        name = re.sub(r"\W+", "_", field, flags=re.ASCII).strip("_")
        while name in _RESERVED_LABELS or name in labels or not name[:1].isalpha():
            name = f"by_{name}"
        # The name of all rows has one empty part, however many fields there are.
        labels[name] = _escaped(values[position]) if position < len(values) else ""
    return labels


def _escaped(value: str) -> str:
    """Return a label's value as text that is safe to encode and to show.

    Backslashes are doubled first, so that different values stay different.
    """
    return printable(value.replace("\\", "\\\\"))


def _settled_views(snapshot: Snapshot, groups: _LabelsByGroup) -> list[_GroupView]:
    views = []
    for group, labels in groups.items():
        figures, points = snapshot._settled_figures(group)
        views.append(_GroupView(labels=labels, figures=figures, points=points))
    return views


def _recent_views(snapshot: Snapshot, groups: _LabelsByGroup) -> list[_GroupView]:
    return [_view_of(snapshot.views[group].recent, labels) for group, labels in groups.items()]


def _estimated_views(snapshot: Snapshot, groups: _LabelsByGroup) -> list[_GroupView]:
    """Return up to two views for each group, which the label `source` tells apart."""
    views = []
    for group, labels in groups.items():
        estimated = snapshot.views[group].estimated
        sources = {"scores": estimated.from_scores, "early_labels": estimated.from_early_labels}
        for source, estimate in sources.items():
            if estimate is not None:
                views.append(_view_of(estimate, labels | {"source": source}))
    return views


def _view_of(figures: Recent | Estimate, labels: _SampleLabels) -> _GroupView:
    points = [vars(point) for point in figures.points]
    return _GroupView(labels=labels, figures=vars(figures), points=points)


def _view_gauges(namespace: str, view_name: str, views: list[_GroupView]) -> Iterator[Metric]:
    """Yield the gauges of one view: first its overall figures, and then those at thresholds."""
    prefix = f"{namespace}_{view_name}"
    view_help = _VIEW_HELP[view_name]
    not_exported = _NOT_EXPORTED.get(view_name, set())

    overall = [_LabelledFigures(view.labels, view.figures) for view in views]
    for figure, figure_help in _FIGURE_HELP.items():
        if figure not in not_exported:
            help_text = f"{view_help}: {figure_help}."
            yield from _gauges(f"{prefix}_{figure}", help_text, _samples_of(figure, overall))

    points = []
    for view in views:
        for point in view.points:
            labels = view.labels | {"threshold": repr(point["threshold"])}
            points.append(_LabelledFigures(labels, point))
    for figure, figure_help in _POINT_FIGURE_HELP.items():
        if figure not in not_exported:
            name = _POINT_GAUGE_NAMES.get(figure, figure)
            help_text = f"{view_help}, at a threshold: {figure_help}."
            yield from _gauges(f"{prefix}_{name}", help_text, _samples_of(figure, points))


def _samples_of(figure: str, sources: list[_LabelledFigures]) -> list[_GaugeSample]:
    """Return a sample from each view or point that has the figure."""
    return [(labels, figures[figure]) for labels, figures in sources if figure in figures]


def _agreement_gauge(
    namespace: str, snapshot: Snapshot, groups: _LabelsByGroup
) -> Iterator[Metric]:
    """Yield the gauge of whether each group's two estimates agree, if that is known for any."""
    samples: list[_GaugeSample] = []
    for group, labels in groups.items():
        agree = snapshot.views[group].estimated.agree
        if agree is not None:
            samples.append((labels, agree))
    yield from _gauges(f"{namespace}_estimated_agree", "1 if the two estimates agree.", samples)


def _alarm_gauges(namespace: str, snapshot: Snapshot, groups: _LabelsByGroup) -> Iterator[Metric]:
    """Yield whether each possible alarm is raised, and since when for those that are."""
    raised_since = {
        _AlarmKey(alarm.group or _ALL_ROWS, alarm.signal, alarm.threshold): alarm.since
        for alarm in snapshot.alarms
    }
    possible_alarms = [
        _AlarmKey(group, signal, threshold)
        for group in groups
        for signal, threshold in snapshot.watched
    ]
    possible_alarms += [_AlarmKey(_ALL_ROWS, signal, None) for signal in _SIGNALS_WITHOUT_LIMIT]

    is_raised: list[_GaugeSample] = []
    since: list[_GaugeSample] = []
    for alarm in possible_alarms:
        threshold = "" if alarm.threshold is None else repr(alarm.threshold)
        labels = groups[alarm.group] | {"signal": alarm.signal, "threshold": threshold}
        is_raised.append((labels, alarm in raised_since))
        if alarm in raised_since:
            since.append((labels, raised_since[alarm]))
    yield from _gauges(f"{namespace}_alarm", "1 while an alarm is raised.", is_raised)
    yield from _gauges(f"{namespace}_alarm_since_seconds", "When its cause began.", since)


def _gauges(name: str, help_text: str, samples: Sequence[_GaugeSample]) -> Iterator[Metric]:
    """Yield one gauge of numbers, or the gauges `_low` and `_high` of intervals, or else nothing.

    All samples must have the same names of labels, in the same order.
    """
    if not samples:
        return
    label_sets = [labels for labels, _ in samples]
    label_names = list(label_sets[0])
    # The axes are (sample,) for numbers, and (sample, end) for intervals.
    values = np.array([value for _, value in samples], np.float64)
    if values.ndim == 1:
        column_by_name = {name: values}
    else:
        lows, highs = values.T
        column_by_name = {f"{name}_low": lows, f"{name}_high": highs}
    for gauge_name, column in column_by_name.items():
        gauge = GaugeMetricFamily(gauge_name, help_text, labels=label_names)
        for labels, value in zip(label_sets, column.tolist(), strict=True):
            gauge.add_metric(list(labels.values()), value)
        yield gauge
