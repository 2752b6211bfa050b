"""A monitor's snapshot for a terminal, and as a page."""

import math
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from streampr.accumulators.keyed_curves import ALL_ROWS
from streampr.analysis.evaluated import Evaluation
from streampr.curves.intervals import UNDEFINED
from streampr.inputs.keys import Grouping, Key
from streampr.monitoring.alarms import LABELS_STOPPED, Alarm
from streampr.monitoring.snapshot import GroupViews, Snapshot
from streampr.options import as_flags
from streampr.render import columns, estimation, trends, wording
from streampr.render.charts import Chart, over_time
from streampr.render.evaluation import EvaluationView
from streampr.render.figures import mass, ratio
from streampr.render.labelling import reweighting_facts
from streampr.render.report.page import Page
from streampr.render.tables import TextTable, keyed_table
from streampr.render.terminal import text_of
from streampr.render.wording import Facts
from streampr.stats.estimates import EstimatedColumns


def as_text(snapshot: Snapshot) -> str:
    tables = [*_groups_table(snapshot), *_live_tables(snapshot), *_settled_table(snapshot)]
    return text_of(_facts(snapshot), tables)


def as_page(snapshot: Snapshot) -> str:
    """Return the report of the settled window, with the trend, the recent rows and the alarms."""
    warnings = [f"ALARM: {_alarm(alarm)}" for alarm in snapshot.alarms]
    page, settled = Page("streampr monitor", _facts(snapshot), warnings), snapshot.measured()
    if settled.positives and not snapshot.unmeasurable:
        EvaluationView(_with_groups(snapshot)).fill(page)  # It has the settled points.
        if steps := snapshot.trend():
            page.add_charts([_trend_chart(steps)], wide=True)
    for table in [*_groups_table(snapshot), *_live_tables(snapshot)]:
        page.add_table(table)
    return page.written(None)


def _with_groups(snapshot: Snapshot) -> Evaluation:
    """Return the evaluation of the settled rows, with that of each group if there are any."""
    if not snapshot.measured_groups:
        return snapshot.measured()
    grouping = Grouping((",".join(snapshot.by) or "Group",))
    return replace(snapshot.measured(), groups=snapshot.measured_groups, grouping=grouping)


def _trend_chart(steps: Mapping[datetime, Evaluation]) -> Chart:
    values = [step.average_precision for step in steps.values()]
    intervals = [step.average_precision_interval or UNDEFINED for step in steps.values()]
    series = over_time("All rows", list(steps), values, intervals)
    return trends.average_precision_chart("The settled rows over time", [series])


def _facts(snapshot: Snapshot) -> Facts:
    settled = snapshot.measured()
    _, recent, estimated = snapshot.views[""]
    names = [name for name in snapshot.views if name]
    disagrees = np.array([snapshot.views[name].estimated.agree is False for name in names], bool)
    dropped = [f"{count:,} {reason}" for reason, count in snapshot.dropped.items() if count]
    lines, bad = (snapshot.lines.get(name, 0) for name in ("lines", "bad_lines"))
    measured = wording.average_precision_facts("  AP", settled)
    rows = snapshot.views[""].settled.rows
    counted = f"{rows:,} rows"
    if not snapshot.settled_rows.why_incomplete:
        counted += f", {mass(settled.positives)} positive"
    if snapshot.unmeasurable:
        measured = [("  AP", f"none. {as_flags(snapshot.unmeasurable)}")]
    return [
        ("Event time", "none yet" if math.isnan(snapshot.now) else _moment(snapshot.now)),
        ("Lines", f"{lines:,} ({bad:,} bad)" if bad else f"{lines:,}"),
        ("Waiting", f"{snapshot.waiting:,} ids"),
        ("Dropped", ", ".join(dropped) or "none"),
        ("Recent", f"{recent.predictions:,} predictions, {recent.pending:,} pending"),
        ("  coverage", ratio(recent.coverage)),
        *estimation.estimate_facts(estimated, snapshot.confidence, "none until rows settle"),
        *estimation.agreement_facts(estimated, estimated.agree, names, disagrees),
        ("Settled", counted),
        *(() if snapshot.unmeasurable else reweighting_facts(settled.curve)),
        *(measured if rows or snapshot.unmeasurable else [("  AP", "none until rows mature")]),
        *_alarm_facts(snapshot),
    ]


def _alarm_facts(snapshot: Snapshot) -> Facts:
    if snapshot.watched and not snapshot.alarms:
        return [("Alarms", "none")]
    return [("ALARM", _alarm(alarm)) for alarm in snapshot.alarms]


def _alarm(alarm: Alarm) -> str:
    if alarm.signal == LABELS_STOPPED:
        return f"labels have stopped; the last came at {_moment(alarm.since)}"
    where = "all rows" if alarm.group is None else alarm.group
    at = "" if alarm.threshold is None else f" at {alarm.threshold!r}"
    return f"--{alarm.signal.replace('_', '-')}{at}, in {where}, since {_moment(alarm.since)}"


def _moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%F %T} UTC"


def _groups_table(snapshot: Snapshot) -> list[TextTable]:
    if (settled := _with_groups(snapshot).group_columns) is None:
        return []
    names = settled.curves.keys
    views = [snapshot.views[str(name)] for name in names]
    measured = wording.average_precision_columns(settled)
    if snapshot.unmeasurable:
        measured = [column.only_where(np.zeros(len(names), bool), "n/a") for column in measured]
    estimates = EstimatedColumns.of_rows([view.estimated for view in views])
    figures = [
        columns.counts("Recent", [view.recent.predictions for view in views]),
        columns.ratios("Coverage", [view.recent.coverage for view in views]),
        columns.counts("Settled", [view.settled.rows for view in views]),
        *measured,
        *estimation.estimate_columns(estimates, snapshot.confidence),
    ]
    return [keyed_table("Groups now", ["Group"], names, figures)]


def _live_tables(snapshot: Snapshot) -> list[TextTable]:
    """Return what is known so far at each threshold, and what is estimated there."""
    views: dict[Key, GroupViews] = {ALL_ROWS: snapshot.views[""]}
    views |= {name: view for name, view in snapshot.views.items() if name}
    keys = [key for key, view in views.items() for _ in view.recent.points]
    points = [point for view in views.values() for point in view.recent.points]
    is_counted = np.array([point.tp is not None for point in points], bool)
    figures = [
        columns.numbers("Recent, score >=", [point.threshold for point in points], repr),
        columns.ratios("Flag rate", [point.flag_rate for point in points]),
        columns.counts("TP", [point.tp or 0 for point in points]).only_where(is_counted, "n/a"),
        columns.counts("FP", [point.fp or 0 for point in points]).only_where(is_counted, "n/a"),
        columns.counts("Pending", [point.pending for point in points]),
        columns.intervals("Precision will be", [point.precision_range for point in points]),
        columns.ratios("Upper limit", [point.precision_upper_limit for point in points]),
    ]
    names = _key_names(snapshot)
    recent = keyed_table("Recent rows", names, keys, figures)
    estimates = EstimatedColumns.of_rows([view.estimated for view in views.values()])
    estimated = estimation.points_table(names, list(views), estimates, snapshot.confidence)
    tables = [recent, *(table._replace(title="Estimates") for table in estimated)]
    return [table for table in tables if table.rows]


def _settled_table(snapshot: Snapshot) -> list[TextTable]:
    settled = _with_groups(snapshot)
    if snapshot.unmeasurable or not settled.points:
        return []
    keys: list[Key] = []
    parts = []
    for measured in filter(None, [settled.own_columns, settled.group_columns]):
        assert measured.points is not None
        keys += [key for key in measured.curves.keys for _ in settled.points]
        thresholds = columns.numbers("Settled, score >=", measured.points.points.threshold, repr)
        parts.append([thresholds, *wording.ratio_columns(measured.points)])
    return [keyed_table("", _key_names(snapshot), keys, columns.stacked(parts))]


def _key_names(snapshot: Snapshot) -> list[str]:
    return ["Group"] if len(snapshot.views) > 1 else []
