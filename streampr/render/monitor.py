"""A monitor's summary for a terminal."""

import math
from datetime import UTC, datetime

from rich.text import Text

from streampr.analysis.summary import Summary
from streampr.render import estimates, terminal
from streampr.render.figures import mass, ratio, span
from streampr.render.wording import Facts, TextTable, binning, level, summary_average_precision


def as_text(summary: Summary) -> Text:
    parts = [terminal.facts_text(_facts(summary))]
    parts += [terminal.table_text(table) for table in _tables(summary) if table.rows]
    return Text("\n\n", no_wrap=True).join(parts)


def print_summary(summary: Summary) -> None:
    terminal.print_text(as_text(summary))


def _facts(summary: Summary) -> Facts:
    now, settled, recent = summary["now"], summary["settled"], summary["recent"]
    dropped = [f"{count:,} {reason}" for reason, count in summary["dropped"].items() if count]
    bad = summary["bad_lines"]
    moment = "none yet" if math.isnan(now) else _moment(now)
    precision = summary_average_precision(settled, summary["confidence"])
    return [
        ("Event time", moment),
        ("Lines", f"{summary['lines']:,}" + f" ({bad:,} bad)" * bool(bad)),
        ("Waiting", f"{summary['waiting']:,} ids"),
        ("Dropped", ", ".join(dropped) or "none"),
        ("Recent", f"{recent['predictions']:,} predictions, {recent['pending']:,} pending"),
        ("  coverage", ratio(recent["coverage"])),
        *estimates.estimate_facts(
            summary["estimated"], summary["confidence"], "none until rows settle"
        ),
        ("Settled", f"{settled['rows']:,} rows, {mass(settled['positives'])} positive"),
        ("  AP", precision if settled["rows"] else "none until rows mature"),
        *binning(settled["average_precision_bounds"]),
        *(("ALARM", _alarm(alarm)) for alarm in summary["alarms"]),
        *[("Alarms", "none")] * bool(summary["watched"] and not summary["alarms"]),
    ]


def _alarm(alarm: Summary) -> str:
    where = "all rows" if alarm["group"] is None else alarm["group"]
    at = "" if alarm["threshold"] is None else f" at {alarm['threshold']!r}"
    return f"--{alarm['signal'].replace('_', '-')}{at}, in {where}, since {_moment(alarm['since'])}"


def _moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%F %T} UTC"


def _tables(summary: Summary) -> list[TextTable]:
    confidence, groups = summary["confidence"], summary["groups"]
    interval = level(confidence)
    named = [(["(all)"] * bool(groups), summary), *(([group["group"]], group) for group in groups)]
    lead = ["Group"] * bool(groups)
    overview = [
        [
            group["group"],
            f"{group['recent']['predictions']:,}",
            ratio(group["recent"]["coverage"]),
            f"{group['settled']['rows']:,}",
            ratio(group["settled"]["average_precision"]),
            span(*group["settled"]["average_precision_interval"]),
            *estimates.estimate_cells(group["estimated"]),
        ]
        for group in groups
    ]
    recent = [
        [
            *name,
            repr(point["threshold"]),
            ratio(point["flag_rate"]),
            *(f"{point[key]:,}" for key in ("tp", "fp", "pending")),
            span(*point["precision_range"]),
            ratio(point["precision_upper_limit"]),
        ]
        for name, part in named
        for point in part["recent"]["points"]
    ]
    settled = [
        [
            *name,
            repr(point["threshold"]),
            *(ratio(point["precision"]), span(*point["precision_interval"])),
            *(ratio(point["recall"]), span(*point["recall_interval"])),
        ]
        for name, part in named
        for point in part["settled"].get("points", [])
    ]
    of_groups = ["Recent", "Coverage", "Settled", "AP", interval]
    ahead = ["Flag rate", "TP", "FP", "Pending", "Precision will be", "Upper limit"]
    behind = ["Precision", interval, "Recall", interval]
    estimated = [(name, part["estimated"]) for name, part in named]
    return [
        TextTable([*lead, *of_groups, *estimates.estimate_header(confidence)], overview, 1),
        TextTable([*lead, "Recent, score >=", *ahead], recent, len(lead)),
        estimates.points_table(lead, estimated, confidence),
        TextTable([*lead, "Settled, score >=", *behind], settled, len(lead)),
    ]
