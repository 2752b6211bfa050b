"""A monitor's snapshot for a terminal."""

import math
from datetime import UTC, datetime

from rich.text import Text

from streampr.monitoring.alarms import Alarm
from streampr.monitoring.snapshot import Snapshot
from streampr.render import estimation, wording
from streampr.render.figures import mass, ratio, span
from streampr.render.terminal import text_of
from streampr.render.wording import Facts, TextTable


def as_text(snapshot: Snapshot) -> Text:
    return text_of(_facts(snapshot), [table for table in _tables(snapshot) if table.rows])


def _facts(snapshot: Snapshot) -> Facts:
    settled, (_, recent, estimated) = snapshot.measured(), snapshot.views[""]
    dropped = [f"{count:,} {reason}" for reason, count in snapshot.dropped.items() if count]
    lines, bad = (snapshot.lines.get(name, 0) for name in ("lines", "bad_lines"))
    measured = wording.average_precision_facts("  AP", settled)
    return [
        ("Event time", "none yet" if math.isnan(snapshot.now) else _moment(snapshot.now)),
        ("Lines", f"{lines:,}" + f" ({bad:,} bad)" * bool(bad)),
        ("Waiting", f"{snapshot.waiting:,} ids"),
        ("Dropped", ", ".join(dropped) or "none"),
        ("Recent", f"{recent.predictions:,} predictions, {recent.pending:,} pending"),
        ("  coverage", ratio(recent.coverage)),
        *estimation.estimate_facts(estimated, snapshot.confidence, "none until rows settle"),
        ("Settled", f"{settled.rows:,} rows, {mass(settled.positives)} positive"),
        *(measured if settled.rows else [("  AP", "none until rows mature")]),
        *(("ALARM", _alarm(alarm)) for alarm in snapshot.alarms),
        *[("Alarms", "none")] * bool(snapshot.watched and not snapshot.alarms),
    ]


def _alarm(alarm: Alarm) -> str:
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
            measured = wording.average_precision_cells(settled)
            overview.append((key, [*counts, *measured, *estimation.estimate_cells(estimated)]))
        for point in recent.points:
            counts = [f"{count:,}" for count in (point.tp, point.fp, point.pending)]
            limits = span(*point.precision_range), ratio(point.precision_upper_limit)
            ahead.append((key, [repr(point.threshold), ratio(point.flag_rate), *counts, *limits]))
        behind += [
            (key, [repr(own.threshold), *wording.ratio_cells(own)]) for own in settled.points
        ]
    level, lead = snapshot.confidence, ["Group"] * bool(overview)
    of_groups = ["Recent", "Coverage", "Settled", "AP", wording.level(level)]
    of_recent = ["Flag rate", "TP", "FP", "Pending", "Precision will be", "Upper limit"]
    return [
        wording.keyed_table("", lead, [*of_groups, *estimation.estimate_header(level)], overview),
        wording.keyed_table("", lead, ["Recent, score >=", *of_recent], ahead),
        estimation.points_table(lead, estimates, level),
        wording.keyed_table("", lead, ["Settled, score >=", *wording.ratio_header(level)], behind),
    ]
