"""Lines and columns that several results share, for a terminal and a report alike."""

import math

from streampr.analysis.measurement import CurveFigures, Measurement
from streampr.analysis.points import MeasuredPoint, MeasuredPoints
from streampr.analysis.queries import QueryMean
from streampr.curves.curve import Curve
from streampr.curves.intervals import UNDEFINED, Interval
from streampr.curves.point import Points
from streampr.render import columns
from streampr.render.columns import DisplayColumn
from streampr.render.figures import mass, ratio, rule, span
from streampr.render.short_thresholds import short_thresholds

Facts = list[tuple[str, str]]
ALLOWS_FOR_DAYS: Facts = [
    ("Intervals", "They allow for the scatter between days, and hold for other days like these.")
]


def indented(facts: Facts) -> Facts:
    """Return facts as the details of the fact before them."""
    return [(f"  {name.lower()}", value) for name, value in facts]


def missed_facts(curve: Curve) -> Facts:
    if not curve.has_missed:
        return []
    positives = "positive, which counts" if curve.missed == 1 else "positives, which count"
    return [("Never scored", f"{mass(curve.missed)} {positives} as missed")]


def average_precision_facts(name: str, measured: Measurement) -> Facts:
    if measured.curve.unknown_scores:
        return [(name, "unknown")]
    if not measured.positives:
        return [(name, "undefined, as there are no positives")]
    figure = measured.average_precision, measured.average_precision_interval
    bounds = binning(measured.average_precision_bounds)
    return [(name, with_interval(*figure, measured.confidence)), *bounds]


def average_precision_name(measured: CurveFigures[Measurement]) -> str:
    if isinstance(measured.mean, QueryMean):
        return "Mean AP"
    return "AP" if measured.mean is None else "Macro AP"


def average_precision_in_words(measured: CurveFigures[Measurement]) -> str:
    if isinstance(measured.mean, QueryMean):
        return "mean average precision"
    return "average precision" if measured.mean is None else "macro average precision"


def average_precision_columns(measured: CurveFigures[Measurement]) -> list[DisplayColumn]:
    return [
        columns.ratios(average_precision_name(measured), measured.average_precision),
        columns.intervals(level(measured.confidence), measured.average_precision_interval),
    ]


def point_rule(point: MeasuredPoint, curve: Curve) -> str:
    return rule(short_threshold(point, curve), point.inclusive, point.lower_is_positive)


def short_threshold(point: MeasuredPoint, curve: Curve) -> float:
    return short_thresholds(curve.table, Points.of(point)).item()


def ratio_facts(point: MeasuredPoint, confidence: float) -> Facts:
    return [
        ("Precision", with_interval(point.precision, point.precision_interval, confidence)),
        ("Recall", with_interval(point.recall, point.recall_interval, confidence)),
    ]


def ratio_columns(measured: MeasuredPoints) -> list[DisplayColumn]:
    return [
        columns.ratios("Precision", measured.points.precision),
        columns.intervals(level(measured.confidence), measured.precision_interval),
        columns.ratios("Recall", measured.points.recall),
        columns.intervals(level(measured.confidence), measured.recall_interval),
    ]


def with_interval(value: float, interval: Interval | None, confidence: float) -> str:
    """Write a figure, and its interval unless that has no width and so says nothing."""
    if interval is None or interval[0] == interval[1]:
        return ratio(value)
    return f"{ratio(value)}  {level(confidence)} {span(*interval)}"


def gain(value: float, interval: Interval | None, measure: str, confidence: float) -> str:
    """Write a lead in what a goal achieves."""
    if is_total(measure):
        figure, ends = total_gain(value, interval)
    else:
        figure, ends = ratio(value), span(*interval or UNDEFINED)
    words = f"{figure} in {measure}"
    if interval is None or interval[0] == interval[1]:
        return words
    return f"{words}  {level(confidence)} {ends}"


def is_total(measure: str) -> bool:
    """Say whether what a goal achieves is a total, and not a ratio."""
    return measure.endswith(("caught", "saved"))


def total_gain(value: float, interval: Interval | None) -> tuple[str, str]:
    """Write a lead in a total and its interval, with the same decimal places."""
    places = 0 if max(map(abs, interval or [value])) >= 10 else 2
    figure = "n/a" if math.isnan(value) else f"{value:+z,.{places}f}"
    if interval is None:
        return figure, "n/a"
    low, high = interval
    return figure, f"[{low:z,.{places}f}, {high:z,.{places}f}]"


def assumed_prevalence(assumed: float, observed: float) -> tuple[str, str]:
    return (
        "Prevalence",
        f"{ratio(assumed)} is assumed in every figure; the log's is {ratio(observed)}",
    )


def binning(bounds: Interval) -> Facts:
    low, high = bounds
    return [("", f"binned; the exact value is in {span(low, high)}")] if low < high else []


def level(confidence: float) -> str:
    return f"{100 * confidence:g}% interval"
