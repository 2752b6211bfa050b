"""Estimates as text and as charts. None of them may be taken for a measurement."""

import math

from streampr.analysis.summary import Summary
from streampr.render.charts import Chart, Series, over_time
from streampr.render.figures import mass, ratio, span
from streampr.render.trends import Line, lines_of
from streampr.render.wording import (
    RATIOS,
    Facts,
    TextTable,
    groups_table,
    key_cells,
    keyed_groups,
    level,
    summary_average_precision,
    with_interval,
)

_MOST_TRENDS = 200
_WAYS = {"from_scores": "scores", "from_early_labels": "early labels"}
_ASSUMPTIONS = {
    "from_scores": "It assumes that a score means what it did, so it cannot see a broken model.",
    "from_early_labels": "It assumes that labels take as long to come as they did.",
}
_VERDICTS = {
    True: ["The two estimates agree, within noise."],
    False: [
        "The two estimates disagree: the scores no longer mean what they did.",
        "Go by the early labels, unless labels have begun to come sooner or later than before.",
    ],
    None: [],
}


def summary_facts(summary: Summary, confidence: float) -> Facts:
    settled = summary["settled"]
    return [
        ("Settled", f"{settled['rows']:,} rows, {mass(settled['positives'])} positive"),
        ("  measured AP", summary_average_precision(settled, confidence)),
        ("To estimate", f"{summary['rows']:,} rows"),
        *estimate_facts(summary, confidence, "none, as that takes the times of settled labels"),
    ]


def estimate_facts(both: Summary, confidence: float, without_labels: str) -> Facts:
    facts = []
    for key, way in _WAYS.items():
        name, found = f"  AP estimated from {way}", both[key]
        if found is None:
            facts += [(name, without_labels)]
        elif math.isnan(found["average_precision"]):
            facts += [(name, "none, as there is too little to go by")]
        else:
            figure = found["average_precision"], found["average_precision_interval"]
            facts += [(name, with_interval(*figure, confidence)), ("", _ASSUMPTIONS[key])]
    return [*facts, *(("", line) for line in _VERDICTS[both["agree"]])]


def estimate_cells(both: Summary) -> list[str]:
    """Return the cells under `estimate_header`."""
    cells: list[str] = []
    for found in (both[key] for key in _WAYS):
        figures = found and (
            ratio(found["average_precision"]),
            span(*found["average_precision_interval"]),
        )
        cells += figures or ["n/a", "n/a"]
    return [*cells, {True: "yes", False: "NO", None: ""}[both["agree"]]]


def estimate_header(confidence: float) -> list[str]:
    ways = (f"Est. from {way}" for way in _WAYS.values())
    return [*(cell for way in ways for cell in (way, level(confidence))), "Agree"]


def estimates_table(summary: Summary, confidence: float) -> TextTable:
    def cells(group: Summary) -> list[str]:
        return [ratio(group["settled"]["average_precision"]), *estimate_cells(group)]

    return groups_table(summary, ["Settled AP", *estimate_header(confidence)], cells)


def estimated_points_table(summary: Summary, confidence: float) -> TextTable:
    names, keys, groups = keyed_groups(summary)
    parts = [(["(all)"] * len(names), summary), *zip(key_cells(keys), groups, strict=True)]
    return points_table(names, parts, confidence)


def points_table(
    names: list[str], parts: list[tuple[list[str], Summary]], confidence: float
) -> TextTable:
    rows = [
        [
            *(*key, way, repr(point["threshold"]), mass(point["flagged"])),
            *(ratio(point["precision"]), span(*point["precision_interval"])),
            *(ratio(point["recall"]), span(*point["recall_interval"])),
        ]
        for key, both in parts
        for name, way in _WAYS.items()
        for point in (both[name] or {}).get("points", ())
    ]
    header = ["Estimated from", "Threshold", "Flagged", "Precision", level(confidence), "Recall"]
    return TextTable([*names, *header, level(confidence)], rows, len(names) + 1)


def estimate_chart(summary: Summary) -> Chart:
    """Return the AP that was measured on the settled rows, beside the estimates."""
    found = {"Settled": summary["settled"]} | {f"From {w}": summary[k] for k, w in _WAYS.items()}
    names = [name for name, each in found.items() if each]
    series = [
        Series(
            f"{name}: {ratio(found[name]['average_precision'])}",
            [at],
            [found[name]["average_precision"]],
            [found[name]["average_precision_interval"]],
            is_muted=at == 0,
        )
        for at, name in enumerate(names)
    ]
    return Chart("Measured, and estimated", "", "Average precision", series, categories=names)


def estimate_trends(summary: Summary, period: float | None) -> list[Chart]:
    """Return each group's estimates over time: of AP, and of the figures at each threshold."""
    _, keys, groups = keyed_groups(summary)

    def lowest(line: Line) -> float:
        last = groups[line.parts[-1]]
        values = [last[way]["average_precision"] for way in _WAYS if last[way]]
        return min((value for value in values if not math.isnan(value)), default=math.inf)

    figures: list[tuple[str, int | None, str]] = [("AP", None, "average_precision")]
    for at, point in enumerate(summary["from_scores"]["points"]):
        figures += [(f"{name.title()} at {point['threshold']!r}", at, name) for name in RATIOS]
    charts = []
    for line in sorted(lines_of(keys, period), key=lowest)[:_MOST_TRENDS]:
        periods = [groups[at] for at in line.parts]
        for label, point, name in figures:
            series = [_trend(line, periods, way, point, name) for way in _WAYS if periods[0][way]]
            title = f"{line.name}: " * bool(line.name) + f"{label}, estimated"
            settled = ("Settled rows", periods[0]["settled"][name]) if point is None else None
            charts.append(Chart(title, "Start of the period", label, series, (0, 1), settled))
    return charts


def _trend(line: Line, periods: list[Summary], way: str, point: int | None, name: str) -> Series:
    missing = {name: math.nan, f"{name}_interval": (math.nan, math.nan)}
    found = [period[way] for period in periods]
    if point is not None:
        found = [each["points"][point] if each["points"] else missing for each in found]
    values, intervals = ([each[key] for each in found] for key in missing)
    return over_time(f"From {_WAYS[way]}", line.starts, values, intervals, line.period)
