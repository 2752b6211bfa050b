"""A monitor's snapshot for a terminal, and as a page."""

import math
from dataclasses import replace
from datetime import UTC, datetime

from streampr.inputs.keys import Grouping, Key
from streampr.monitoring.alarms import LABELS_STOPPED, Alarm
from streampr.monitoring.snapshot import Snapshot
from streampr.options import as_flags
from streampr.render import estimation, trends, wording
from streampr.render.evaluation import EvaluationView
from streampr.render.figures import mass, ratio, span
from streampr.render.labelling import reweighting_facts
from streampr.render.report.page import Page
from streampr.render.terminal import text_of
from streampr.render.wording import Facts, TextTable
from streampr.stats.estimates import Estimated


def as_text(snapshot: Snapshot) -> str:
    return text_of(_facts(snapshot), [table for table in _tables(snapshot) if table.rows])


def as_page(snapshot: Snapshot) -> str:
    """Return the report of the settled window, with the trend, the recent rows and the alarms."""
    warnings = [f"ALARM: {_alarm(alarm)}" for alarm in snapshot.alarms]
    page, settled = Page("streampr monitor", _facts(snapshot), warnings), snapshot.measured()
    if settled.positives and not snapshot.unmeasurable:
        groups = snapshot.measured_groups
        grouping = Grouping((",".join(snapshot.by) or "Group",))
        result = replace(settled, groups=groups, grouping=grouping) if groups else settled
        EvaluationView(result).fill(page)
        if chart := trends.trend_chart(snapshot.trend(), None, None):
            page.add_charts([chart._replace(title="The settled rows over time")], wide=True)
    for table in _tables(snapshot)[:-1]:  # The evaluation has the settled points.
        if table.rows:
            page.add_table(table)
    return page.written(None)


def _facts(snapshot: Snapshot) -> Facts:
    settled, (_, recent, estimated) = snapshot.measured(), snapshot.views[""]
    groups: dict[Key, Estimated] = {
        name: own.estimated for name, own in snapshot.views.items() if name
    }
    dropped = [f"{count:,} {reason}" for reason, count in snapshot.dropped.items() if count]
    lines, bad = (snapshot.lines.get(name, 0) for name in ("lines", "bad_lines"))
    measured = wording.average_precision_facts("  AP", settled)
    if snapshot.unmeasurable:
        measured = [("  AP", f"none. {as_flags(snapshot.unmeasurable)}")]
    return [
        ("Event time", "none yet" if math.isnan(snapshot.now) else _moment(snapshot.now)),
        ("Lines", f"{lines:,}" + f" ({bad:,} bad)" * bool(bad)),
        ("Waiting", f"{snapshot.waiting:,} ids"),
        ("Dropped", ", ".join(dropped) or "none"),
        ("Recent", f"{recent.predictions:,} predictions, {recent.pending:,} pending"),
        ("  coverage", ratio(recent.coverage)),
        *estimation.estimate_facts(estimated, snapshot.confidence, "none until rows settle"),
        *estimation.agreement_facts(estimated, estimated.agree, groups),
        ("Settled", f"{settled.rows:,} rows, {mass(settled.positives)} positive"),
        *(() if snapshot.unmeasurable else reweighting_facts(settled.curve)),
        *(measured if settled.rows else [("  AP", "none until rows mature")]),
        *(("ALARM", _alarm(alarm)) for alarm in snapshot.alarms),
        *[("Alarms", "none")] * bool(snapshot.watched and not snapshot.alarms),
    ]


def _alarm(alarm: Alarm) -> str:
    if alarm.signal == LABELS_STOPPED:
        return f"labels have stopped; the last came at {_moment(alarm.since)}"
    where = "all rows" if alarm.group is None else alarm.group
    at = "" if alarm.threshold is None else f" at {alarm.threshold!r}"
    return f"--{alarm.signal.replace('_', '-')}{at}, in {where}, since {_moment(alarm.since)}"


def _moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%F %T} UTC"


def _tables(snapshot: Snapshot) -> list[TextTable]:
    overview, ahead, behind, estimates = [], [], [], {}
    for name, (_, recent, estimated) in sorted(snapshot.views.items(), key=lambda v: v[0] != ""):
        key, settled = name or (), snapshot.measured(name)
        estimates[key] = estimated
        if name:
            counts = [f"{recent.predictions:,}", ratio(recent.coverage), f"{settled.rows:,}"]
            measured = (
                ["n/a"] * 2 if snapshot.unmeasurable else wording.average_precision_cells(settled)
            )
            overview.append((key, [*counts, *measured, *estimation.estimate_cells(estimated)]))
        for point in recent.points:
            counts = [f"{count:,}" for count in (point.tp, point.fp, point.pending)]
            limits = span(*point.precision_range), ratio(point.precision_upper_limit)
            ahead.append((key, [repr(point.threshold), ratio(point.flag_rate), *counts, *limits]))
        for own in () if snapshot.unmeasurable else settled.points:
            behind.append((key, [repr(own.threshold), *wording.ratio_cells(own)]))
    level, lead = snapshot.confidence, ["Group"] * bool(overview)
    of_groups = ["Recent", "Coverage", "Settled", "AP", wording.level(level)]
    of_recent = ["Flag rate", "TP", "FP", "Pending", "Precision will be", "Upper limit"]
    return [
        wording.keyed_table(
            "Groups now", lead, [*of_groups, *estimation.estimate_header(level)], overview
        ),
        wording.keyed_table("Recent rows", lead, ["Recent, score >=", *of_recent], ahead),
        estimation.points_table(lead, estimates, level)._replace(title="Estimates"),
        wording.keyed_table("", lead, ["Settled, score >=", *wording.ratio_header(level)], behind),
    ]
