"""A monitor's snapshot for a terminal, and as a page."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

import numpy as np

from streampr.accumulators.keyed_curves import ALL_ROWS
from streampr.analysis.evaluated import Evaluation
from streampr.curves.intervals import UNDEFINED
from streampr.inputs.keys import Grouping, Key
from streampr.monitoring.recent import RecentPoint
from streampr.monitoring.snapshot import GroupViews, Snapshot
from streampr.options import as_flags
from streampr.render import alarms, columns, estimation, sentences, trends, wording
from streampr.render.charts import Chart, time_series
from streampr.render.evaluation import EvaluationView
from streampr.render.figures import mass, ratio
from streampr.render.labelling import reweighting_facts
from streampr.render.markdown import markdown_of
from streampr.render.monitor_inputs import input_facts, input_warnings
from streampr.render.next_command import next_command
from streampr.render.report.page import Page
from streampr.render.tables import TextTable, keyed_table
from streampr.render.terminal import text_of
from streampr.render.wording import Facts
from streampr.stats.estimates import EstimatedColumns

_REFRESH_SECONDS = 60
"""The page tells its reader that it reloads every minute."""
_MOST_PAST_IN_TEXT = 10
"""More past alarms would push the present figures off the screen."""
_ALL_ROWS = ""
"""The name of all rows among a snapshot's `views`."""


def summary(snapshot: Snapshot) -> str:
    """Say whether an alarm stands, and how good the model is on the settled rows."""
    answer = "No alarm stands." if snapshot.watched else "No limit is set, so no alarm can stand."
    if snapshot.alarms:
        verb = "stands" if len(snapshot.alarms) == 1 else "stand"
        answer = f"{sentences.quantity(len(snapshot.alarms), 'alarm')} {verb}."
    settled = snapshot.measured()
    if not settled.rows and not snapshot.unmeasurable:
        return f"{answer} There are no settled rows to measure the model on."
    figure = settled.average_precision
    if snapshot.unmeasurable or math.isnan(figure):
        return f"{answer} The model cannot be measured on the settled rows."
    return (
        f"{answer} The settled rows have an average precision of {sentences.short_figure(figure)}."
    )


def as_text(snapshot: Snapshot) -> str:
    facts, tables = _facts_and_tables(snapshot)
    return text_of(summary(snapshot), facts, tables)


def as_markdown(snapshot: Snapshot) -> str:
    facts, tables = _facts_and_tables(snapshot)
    return markdown_of(summary(snapshot), [], facts, tables)


def _facts_and_tables(snapshot: Snapshot) -> tuple[Facts, list[TextTable]]:
    facts = [*input_facts(snapshot), *_facts(snapshot), *_alarm_facts(snapshot)]
    facts += [("Warning", warning) for warning in input_warnings(snapshot)]
    tables = [*_groups_table(snapshot), *_live_tables(snapshot), *_settled_table(snapshot)]
    return facts, tables


def as_page(snapshot: Snapshot) -> str:
    """Return the alarms and the recent rows, and then the report of the settled window."""
    warnings = [f"ALARM: {alarms.sentence(alarm)}" for alarm in snapshot.alarms]
    as_of = f"{alarms.moment(snapshot.taken_at)}. This page reloads every minute."
    facts = [*input_facts(snapshot), ("As of", as_of), *_facts(snapshot)]
    if snapshot.watched and not snapshot.alarms:
        facts.insert(0, ("Alarms", "none"))
    page = Page("streampr monitor", summary(snapshot), facts, warnings + input_warnings(snapshot))
    page.refresh_every(_REFRESH_SECONDS)

    command = next_command(snapshot)
    has_model_alarm = any(map(alarms.is_about_the_model, snapshot.alarms))
    if command and has_model_alarm:
        page.lead_with_command(command.purpose, command.line)
    if snapshot.past_alarms:
        latest_first = [alarms.sentence(alarm) for alarm in reversed(snapshot.past_alarms)]
        page.add_list("Past alarms", latest_first)
    if command and not has_model_alarm:
        page.add_command(command.purpose, [command.line])

    for table in _groups_table(snapshot):
        has_alarm = np.arange(table.rows) < len(_alarms_by_group(snapshot))  # Those come first.
        page.add_marked_table(table, has_alarm)
    for table in [*_live_tables(snapshot), *_all_rows_table(snapshot)]:
        page.add_table(table)
    page.end_overview()
    if snapshot.measured().positives and not snapshot.unmeasurable:
        EvaluationView(_with_groups(snapshot)).fill_page(page)  # It has the other settled points.
        if steps := snapshot.trend():
            page.add_charts([_trend_chart(steps)], wide=True)
    return page.to_html(None)


def _with_groups(snapshot: Snapshot) -> Evaluation:
    """Return the evaluation of the settled rows, with that of each group if there are any."""
    if not snapshot.measured_groups:
        return snapshot.measured()
    grouping = Grouping((",".join(snapshot.by) or "Group",))
    return replace(snapshot.measured(), groups=snapshot.measured_groups, grouping=grouping)


def _trend_chart(steps: Mapping[datetime, Evaluation]) -> Chart:
    values = [step.average_precision for step in steps.values()]
    intervals = [step.average_precision_interval or UNDEFINED for step in steps.values()]
    series = time_series("All rows", list(steps), values, intervals)
    return trends.average_precision_chart("The settled rows over time", [series])


def _facts(snapshot: Snapshot) -> Facts:
    event_time = "none yet" if math.isnan(snapshot.now) else alarms.moment(snapshot.now)
    lines = f"{snapshot.lines.get('lines', 0):,}"
    bad_lines = snapshot.lines.get("bad_lines", 0)
    if bad_lines:
        lines += f" ({bad_lines:,} bad)"
    dropped = [f"{count:,} {reason}" for reason, count in snapshot.dropped.items() if count]
    return [
        ("Event time", event_time),
        ("Lines", lines),
        *_waiting_facts(snapshot),
        ("Dropped", ", ".join(dropped) or "none"),
        *_recent_facts(snapshot),
        *_settled_facts(snapshot),
    ]


def _recent_facts(snapshot: Snapshot) -> Facts:
    """Give the counts and the estimates of the rows that may still get a label."""
    recent = snapshot.views[_ALL_ROWS].recent
    estimated = snapshot.views[_ALL_ROWS].estimated
    predictions = f"{recent.predictions:,} predictions, {recent.pending:,} pending"
    why_no_estimate = "none until rows settle"
    if snapshot.settled_rows.why_incomplete:
        why_no_estimate = "none while positives are missing"
    groups = [name for name in snapshot.views if name != _ALL_ROWS]
    disagrees = np.array([snapshot.views[name].estimated.agree is False for name in groups], bool)
    return [
        ("Recent", predictions + _stretch(snapshot, snapshot.now)),
        ("  coverage", ratio(recent.coverage)),
        *estimation.estimate_facts(estimated, snapshot.confidence, why_no_estimate),
        *estimation.agreement_facts(estimated, estimated.agree, groups, disagrees),
    ]


def _settled_facts(snapshot: Snapshot) -> Facts:
    """Give the counts and the AP of the rows whose labels are final."""
    settled = snapshot.measured()
    rows = snapshot.views[_ALL_ROWS].settled.rows
    counts = f"{rows:,} rows"
    if not snapshot.settled_rows.why_incomplete:
        counts += f", {mass(settled.positives)} positive"
    facts = [("Settled", counts + _stretch(snapshot, snapshot.now - snapshot.settings.maturity))]

    if snapshot.unmeasurable:
        facts.append(("  AP", f"none. {as_flags(snapshot.unmeasurable)}"))
    else:
        facts += reweighting_facts(settled.curve)
        if rows:
            facts += wording.average_precision_facts("  AP", settled)
        else:
            facts.append(("  AP", "none until rows mature"))
    if settled.allows_for_days:
        facts.append(wording.ALLOWS_FOR_DAYS)
    return facts


def _waiting_facts(snapshot: Snapshot) -> Facts:
    facts = [("Waiting", f"{snapshot.waiting:,} ids")]
    if snapshot.settled_until < snapshot.now - snapshot.settings.maturity:
        since = alarms.moment(snapshot.settled_until)
        facts.append(("", f"The rows since {since} wait for labels that had stopped."))
    return facts


def _stretch(snapshot: Snapshot, end: float) -> str:
    """Give the start and the end of the window that ends at a time, if there is a time yet."""
    if math.isnan(end):
        return ""
    step = snapshot.settings.step
    end_of_last_step = (end // step + 1) * step
    start = end_of_last_step - snapshot.settings.window
    return f", from {alarms.moment(start)} to {alarms.moment(end)}"


def _alarm_facts(snapshot: Snapshot) -> Facts:
    facts = [("ALARM", alarms.sentence(alarm)) for alarm in snapshot.alarms]
    if snapshot.watched and not snapshot.alarms:
        facts = [("Alarms", "none")]
    latest_first = snapshot.past_alarms[::-1]
    facts += [("Past alarm", alarms.sentence(alarm)) for alarm in latest_first[:_MOST_PAST_IN_TEXT]]
    earlier = latest_first[_MOST_PAST_IN_TEXT:]
    if earlier:
        facts.append(("", f"--json also lists the {len(earlier):,} before those."))
    if command := next_command(snapshot):
        facts += [("Next", command.purpose), ("", command.line)]
    return facts


def _alarms_by_group(snapshot: Snapshot) -> dict[str, str]:
    """Return the signals of the alarms that stand, for each listed group that has any."""
    signals: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for alarm in snapshot.alarms:
        if alarm.group and alarm.group in snapshot.views:
            signals[alarm.group][alarm.signal] = None
    return {group: ", ".join(names) for group, names in signals.items()}


def _groups_table(snapshot: Snapshot) -> list[TextTable]:
    """Return a row for each group. Those that have an alarm come first."""
    settled = _with_groups(snapshot).group_columns
    if settled is None:
        return []
    names = settled.curves.keys
    views = [snapshot.views[str(name)] for name in names]
    measured = wording.average_precision_columns(settled)
    if snapshot.unmeasurable:
        measured = [column.only_where(np.zeros(len(names), bool), "n/a") for column in measured]
    estimates = EstimatedColumns.from_cohorts([view.estimated for view in views])
    figures = [
        columns.counts("Recent", [view.recent.predictions for view in views]),
        columns.ratios("Coverage", [view.recent.coverage for view in views]),
        columns.counts("Settled", [view.settled.rows for view in views]),
        *measured,
        *estimation.estimate_columns(estimates, snapshot.confidence),
    ]
    signals = _alarms_by_group(snapshot)
    if not signals:
        return [keyed_table("Groups now", ["Group"], names, figures)]
    marks = columns.texts("ALARM", [signals.get(str(name), "") for name in names])
    table = keyed_table("Groups now", ["Group"], names, [marks, *figures])
    has_no_alarm = marks.values == ""
    return [table.take(np.argsort(has_no_alarm, kind="stable"))]


def _live_tables(snapshot: Snapshot) -> list[TextTable]:
    """Return what is known so far at each threshold, and what is estimated there."""
    views: dict[Key, GroupViews] = {ALL_ROWS: snapshot.views[_ALL_ROWS]}
    views |= {name: view for name, view in snapshot.views.items() if name != _ALL_ROWS}
    keys = [key for key, view in views.items() for _ in view.recent.points]
    points = [point for view in views.values() for point in view.recent.points]
    is_counted = np.array([point.tp is not None for point in points], bool)
    is_known = np.array(list(map(_has_precision, points)), bool)
    precision_columns = [
        columns.intervals("Precision will be", [point.precision_range for point in points]),
        columns.ratios("Upper limit", [point.precision_upper_limit for point in points]),
    ]
    figures = [
        columns.numbers("Recent, score >=", [point.threshold for point in points], repr),
        columns.ratios("Flag rate", [point.flag_rate for point in points]),
        columns.counts("TP", [point.tp or 0 for point in points]).only_where(is_counted, "n/a"),
        columns.counts("FP", [point.fp or 0 for point in points]).only_where(is_known, "n/a"),
        columns.counts("Pending", [point.pending for point in points]),
        *(column.only_where(is_known, "n/a") for column in precision_columns),
    ]
    notes = []
    if (is_counted & ~is_known).any():
        notes.append("Precision cannot be known where flagged rows have matured without a label.")
    if not is_counted.all():
        notes.append("A threshold that a restart added has no counts until they fill the window.")
    names = _key_names(snapshot)
    recent = keyed_table("Recent rows", names, keys, figures, notes)
    estimates = EstimatedColumns.from_cohorts([view.estimated for view in views.values()])
    estimated = estimation.points_table(names, list(views), estimates, snapshot.confidence)
    tables = [recent, *(table._replace(title="Estimates") for table in estimated)]
    return [table for table in tables if table.rows]


def _has_precision(point: RecentPoint) -> bool:
    """Say whether a point has its range of precision, or has no flagged rows to need one."""
    flags_nothing = point.tp is not None and not point.flag_rate > 0
    return flags_nothing or not math.isnan(point.precision_range[0])


def _settled_table(snapshot: Snapshot) -> list[TextTable]:
    """Return the settled precision and recall at each threshold, for all rows and each group."""
    settled = _with_groups(snapshot)
    if snapshot.unmeasurable or not settled.points:
        return []
    keys: list[Key] = []
    parts = []
    for measured in filter(None, [settled.pooled_columns, settled.group_columns]):
        assert measured.points is not None
        keys += [key for key in measured.curves.keys for _ in settled.points]
        thresholds = columns.numbers("Settled, score >=", measured.points.points.threshold, repr)
        parts.append([thresholds, *wording.precision_recall_columns(measured.points)])
    return [keyed_table("", _key_names(snapshot), keys, columns.concatenate(parts))]


def _all_rows_table(snapshot: Snapshot) -> list[TextTable]:
    """Return the settled points of all rows, where the report would have only the groups'."""
    if not snapshot.measured_groups:
        return []
    of_all_rows = slice(len(snapshot.settings.thresholds))
    title = "All settled rows at the live thresholds"
    return [table.take(of_all_rows)._replace(title=title) for table in _settled_table(snapshot)]


def _key_names(snapshot: Snapshot) -> list[str]:
    return ["Group"] if len(snapshot.views) > 1 else []
