"""A monitor's summary for a terminal."""

import math
from datetime import UTC, datetime

from rich.text import Text

from streampr.analysis.summary import Summary
from streampr.render import terminal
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
    moment = "none yet" if math.isnan(now) else f"{datetime.fromtimestamp(now, UTC):%F %T} UTC"
    precision = summary_average_precision(settled, summary["confidence"])
    return [
        ("Event time", moment),
        (
            "Lines",
            f"{summary['lines']:,}"
            + f" ({summary['bad_lines']:,} bad)" * bool(summary["bad_lines"]),
        ),
        ("Waiting", f"{summary['waiting']:,} ids"),
        ("Dropped", ", ".join(dropped) or "none"),
        ("Recent", f"{recent['predictions']:,} predictions, {recent['pending']:,} pending"),
        ("  coverage", ratio(recent["coverage"])),
        ("Settled", f"{settled['rows']:,} rows, {mass(settled['positives'])} positive"),
        ("  AP", precision if settled["rows"] else "none until rows mature"),
        *binning(settled["average_precision_bounds"]),
    ]


def _tables(summary: Summary) -> list[TextTable]:
    interval, groups = level(summary["confidence"]), summary["groups"]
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
        ]
        for group in groups
    ]
    recent = [
        [
            *name,
            repr(point["threshold"]),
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
    ahead = ["Recent, score >=", "TP", "FP", "Pending", "Precision will be", "Upper limit"]
    behind = ["Settled, score >=", "Precision", interval, "Recall", interval]
    return [
        TextTable([*lead, "Recent", "Coverage", "Settled", "AP", interval], overview, 1),
        TextTable([*lead, *ahead], recent, len(lead)),
        TextTable([*lead, *behind], settled, len(lead)),
    ]
