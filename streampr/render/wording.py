"""The facts and the columns that several views share, so that a figure reads alike in all."""

import math
from typing import NamedTuple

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

Fact = tuple[str, str]
"""One line of a result: a name and a value, such as ("Rows", "1,200").

A fact with an empty name continues the fact above it. A name that starts with two spaces is a
detail of the fact above it.
"""
Facts = list[Fact]

ALLOWS_FOR_DAYS: Fact = (
    "Intervals",
    "They allow for the scatter between days, and hold for other days like these.",
)
_SMALLEST_WHOLE_TOTAL = 10
"""A total of this size has two digits before the point, and so needs no decimal places."""


class GainTexts(NamedTuple):
    """A gain and its interval, written out."""

    value: str
    interval: str


def as_details(facts: Facts) -> Facts:
    """Indent facts, to show that they are details of the fact above them."""
    return [(f"  {name.lower()}", value) for name, value in facts]


def missed_facts(curve: Curve) -> Facts:
    """Say how many positives the model never scored, if there are any."""
    if not curve.has_missed:
        return []
    positives = "positive, which counts" if curve.missed == 1 else "positives, which count"
    return [("Never scored", f"{mass(curve.missed)} {positives} as missed")]


def average_precision_facts(name: str, measured: Measurement) -> Facts:
    """Give the AP with its interval under `name`, or say that there is no AP."""
    if measured.curve.unknown_scores:
        return [(name, "unknown")]
    if not measured.positives:
        return [(name, "undefined, as there are no positives")]
    figure = with_interval(
        measured.average_precision, measured.average_precision_interval, measured.confidence
    )
    return [(name, figure), *binning_facts(measured.average_precision_bounds)]


def average_precision_name(measured: CurveFigures[Measurement]) -> str:
    """Return the title of the AP, which says whether it is a mean over queries or classes."""
    if isinstance(measured.mean, QueryMean):
        return "Mean AP"
    return "AP" if measured.mean is None else "Macro AP"


def average_precision_in_words(measured: CurveFigures[Measurement]) -> str:
    """Return `average_precision_name` spelled out, for use in a sentence."""
    if isinstance(measured.mean, QueryMean):
        return "mean average precision"
    return "average precision" if measured.mean is None else "macro average precision"


def average_precision_columns(measured: CurveFigures[Measurement]) -> list[DisplayColumn]:
    """Return the columns of each curve's AP and of its interval."""
    return [
        columns.ratios(average_precision_name(measured), measured.average_precision),
        columns.intervals(interval_title(measured.confidence), measured.average_precision_interval),
    ]


def point_rule(point: MeasuredPoint, curve: Curve) -> str:
    """Write the rule of a point on a curve, such as "score >= 0.25"."""
    return rule(short_threshold(point, curve), point.inclusive, point.lower_is_positive)


def short_threshold(point: MeasuredPoint, curve: Curve) -> float:
    """Return the threshold with the fewest digits that flags the same rows as the point."""
    return short_thresholds(curve.table, Points.from_point(point)).item()


def precision_recall_facts(point: MeasuredPoint, confidence: float) -> Facts:
    return [
        ("Precision", with_interval(point.precision, point.precision_interval, confidence)),
        ("Recall", with_interval(point.recall, point.recall_interval, confidence)),
    ]


def precision_recall_columns(measured: MeasuredPoints) -> list[DisplayColumn]:
    """Return the columns of precision and recall, each with its interval.

    A report finds a title's definition by its text, so a new title needs one in `glossary.py`.
    """
    return [
        columns.ratios("Precision", measured.points.precision),
        columns.intervals(interval_title(measured.confidence), measured.precision_interval),
        columns.ratios("Recall", measured.points.recall),
        columns.intervals(interval_title(measured.confidence), measured.recall_interval),
    ]


def with_interval(value: float, interval: Interval | None, confidence: float) -> str:
    """Write a figure and its interval. An interval without width says nothing, and is left out.

    >>> with_interval(0.5, (0.4, 0.6), 0.95)
    '0.5000  95% interval [0.4000, 0.6000]'
    """
    if interval is None or interval[0] == interval[1]:
        return ratio(value)
    return f"{ratio(value)}  {interval_title(confidence)} {span(*interval)}"


def gain_text(gain: float, interval: Interval | None, measure: str, confidence: float) -> str:
    """Write by how much one model or policy beats another. `measure` names what is gained.

    >>> gain_text(12, (3, 21), "positives caught", 0.95)
    '+12 in positives caught  95% interval [3, 21]'
    """
    if is_total(measure):
        texts = total_gain_texts(gain, interval)
    else:
        low, high = interval or UNDEFINED
        texts = GainTexts(value=ratio(gain), interval=span(low, high))
    phrase = f"{texts.value} in {measure}"
    if interval is None or interval[0] == interval[1]:
        return phrase
    return f"{phrase}  {interval_title(confidence)} {texts.interval}"


def is_total(measure: str) -> bool:
    """Say whether a goal's measure is a total, such as "cost saved", rather than a ratio."""
    return measure.endswith(("caught", "saved"))


def total_gain_texts(gain: float, interval: Interval | None) -> GainTexts:
    """Write a gain in a total, and its interval, with the same number of decimal places."""
    size = max(abs(number) for number in interval or [gain])
    places = 0 if size >= _SMALLEST_WHOLE_TOTAL else 2
    # The "z" in a format writes -0 as 0.
    value = "n/a" if math.isnan(gain) else f"{gain:+z,.{places}f}"
    if interval is None:
        return GainTexts(value=value, interval="n/a")
    low, high = interval
    return GainTexts(value=value, interval=f"[{low:z,.{places}f}, {high:z,.{places}f}]")


def assumed_prevalence_fact(assumed: float, observed: float) -> Fact:
    text = f"{ratio(assumed)} is assumed in every figure; the log's is {ratio(observed)}"
    return "Prevalence", text


def binning_facts(bounds: Interval) -> Facts:
    """Give the bounds on the exact value of the figure above, if binning has left it inexact."""
    low, high = bounds
    if low < high:
        return [("", f"binned; the exact value is in {span(low, high)}")]
    return []


def interval_title(confidence: float) -> str:
    """Name an interval by its confidence level, as in "95% interval"."""
    return f"{100 * confidence:g}% interval"
