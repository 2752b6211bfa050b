"""A diagnosis as sentences, a table and a picture."""

import math
from collections.abc import Mapping

from streampr.analysis.summary import Summary
from streampr.inputs.keys import Key, key_text
from streampr.render.charts import Chart, over_time, wall_clock
from streampr.render.figures import ratio
from streampr.render.wording import (
    Facts,
    TextTable,
    binning,
    count_facts,
    key_cells,
    summary_average_precision,
)

FIGURES = {
    "ranking": "AP at overall prevalence",
    "prevalence": "Prevalence",
    "mix": "Share of the rows",
}


def slice_name(where: Mapping[str, Key]) -> str:
    return " and ".join(f"{name}={key_text(value)}" for name, value in where.items()) or "all rows"


def diagnosis_facts(summary: Summary) -> Facts:
    value = summary_average_precision(summary, summary["confidence"])
    bounds = summary["average_precision_bounds"]
    return [*count_facts(summary), ("Average precision", value), *binning(bounds)]


def sentences(summary: Summary) -> list[str]:
    """Return a paragraph for each change, or one that says that there is none."""
    periods = summary["periods"]
    names = dict(zip(periods, key_cells([[start] for start in periods]), strict=True))
    if summary["changes"]:
        return [_sentence(change, names[change["start"]][0]) for change in summary["changes"]]
    if not periods:
        return ["No change was looked for, as that takes the rows' times."]
    if math.isnan(summary["detectable"]):
        return ["There are too few periods, or too few positives in them, to look for a change."]
    place = f" in {summary['slices']:,} slices" * (summary["slices"] > 1)
    return [
        f"No change was found{place} over {len(periods):,} periods. A change in AP of about "
        f"{summary['detectable']:.2g}, spread over all rows, would probably have been seen."
    ]


def _sentence(change: Summary, start: str) -> str:
    effect, kind, name = change["effect"], change["kind"], slice_name(change["where"])
    low, high = sorted(math.copysign(1, effect) * end for end in change["effect_interval"])
    places = 3 if abs(effect) >= 0.002 else 5
    opening = (
        f"Since {start}, AP is {abs(effect):.{places}f} {'lower' if effect < 0 else 'higher'} "
        f"({low:.{places}f} to {high:.{places}f})"
    )
    size = f" That slice is {change['share']:.1%} of the rows." * bool(change["where"])
    if kind == "ranking":
        way = "lower" if (effect < 0) == (change["moved"] == "positives") else "higher"
        cause = f"because of {name}, where" if change["where"] else "everywhere, because"
        own = f"went from {change['before']:.3f} to {change['after']:.3f}"
        size += f" Its own AP, at the prevalence of all rows, {own}." * bool(change["where"])
        return f"{opening} {cause} {change['moved']} score {way} than before.{size}"
    before, after = (f"{100 * change[key]:.3g}%" for key in ("before", "after"))
    same = " That does not mean that the model ranks differently."
    if kind == "mix":
        shift = f"{name} went from {before} of the rows to {after}"
        return f"{opening} because of the mix of traffic: {shift}.{same}"
    place = f"in {name}" if change["where"] else "everywhere"
    return f"{opening} because prevalence went from {before} to {after} {place}.{size}{same}"


def weak_table(summary: Summary) -> TextTable:
    keys = "average_precision", "adjusted_average_precision", "rest_average_precision"
    rows = [
        [slice_name(each["where"]), f"{each['rows']:,}", *(ratio(each[key]) for key in keys)]
        for each in summary["weak"]
    ]
    note = "* At the prevalence of all rows, so that slices can be compared."
    return TextTable(["Weak slice", "Rows", "AP", "Adjusted AP*", "The rest*"], rows, 1, [note])


def change_charts(summary: Summary, period: float | None) -> list[Chart]:
    """Return each change's slice against the rest, over time."""
    charts, periods = [], summary["periods"]
    for change in summary["changes"]:
        series = [over_time(slice_name(change["where"]), periods, change["inside"], period=period)]
        if change["where"]:
            rest = over_time("the rest", periods, change["outside"], period=period)
            series.append(rest._replace(is_muted=True))
        title = f"{change['kind'].title()}: an effect of {change['effect']:+.3f} on overall AP"
        chart = Chart(title, "Start of the period", FIGURES[change["kind"]], series)
        charts.append(chart._replace(start=wall_clock(change["start"])))
    return charts
