"""Lines and tables of plain text that several results share, for a terminal and a report alike."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, time
from typing import NamedTuple, TypeVar

from streampr.analysis.measurement import Measurement
from streampr.analysis.points import MeasuredPoint
from streampr.curves.intervals import UNDEFINED, Interval
from streampr.inputs.keys import Key, key_text, parts_of
from streampr.render.figures import ratio, rule, span
from streampr.stats.estimates import EstimatedPoint

Facts = list[tuple[str, str]]
Part = TypeVar("Part")


class TextTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 0
    """How many columns, at the left, are text and not numbers."""
    notes: Sequence[str] = ()


def keyed_table(
    title: str,
    names: Sequence[str],
    header: Sequence[str],
    rows: Sequence[tuple[Key, Sequence[str]]],
    notes: Sequence[str] = (),
) -> TextTable:
    """Return rows of cells behind the parts of their keys. The key `()` stands for all rows."""
    keys = key_cells(key for key, _ in rows)
    width = max(map(len, keys), default=0) or len(names)
    body = [
        [*[*key, *["(missing)" if key else "(all)"] * width][:width], *cells]
        for key, (_, cells) in zip(keys, rows, strict=True)
    ]
    return TextTable(title, [*[*names, *["key"] * width][:width], *header], body, width, notes)


def groups_table(
    names: Sequence[str],
    groups: Mapping[Key, Part],
    header: Sequence[str],
    cells: Callable[[Part], list[str]],
    notes: Sequence[str] = (),
) -> TextTable:
    """Return a row for each group: its key, its number of rows, and the `cells` that it gives."""
    rows = [(key, [f"{own.rows:,}", *cells(own)]) for key, own in groups.items()]  # type: ignore[attr-defined]
    return keyed_table("Groups", names, ["Rows", *header], rows, notes)


def key_cells(keys: Iterable[Key]) -> list[list[str]]:
    """Return the parts of keys as text. Periods that all start at midnight are dates."""
    every = list(map(parts_of, keys))
    daily = all(v.time() == time() for key in every for v in key if isinstance(v, datetime))
    return [
        [key_text(v.date() if daily and isinstance(v, datetime) else v) for v in key]
        for key in every
    ]


def key_names(keys: Iterable[Key]) -> list[str]:
    return list(map(", ".join, key_cells(keys)))


def average_precision_facts(name: str, measured: Measurement) -> Facts:
    if measured.curve.unknown_scores:
        return [(name, "unknown")]
    if not measured.positives:
        return [(name, "undefined, as there are no positives")]
    figure = measured.average_precision, measured.average_precision_interval
    bounds = binning(measured.average_precision_bounds)
    return [(name, with_interval(*figure, measured.confidence)), *bounds]


def average_precision_cells(measured: Measurement) -> list[str]:
    interval = measured.average_precision_interval or UNDEFINED
    return [ratio(measured.average_precision), span(*interval)]


def point_rule(point: MeasuredPoint) -> str:
    return rule(point.threshold, point.inclusive, point.lower_is_positive)


def ratio_facts(point: MeasuredPoint, confidence: float) -> Facts:
    return [
        ("Precision", with_interval(point.precision, point.precision_interval, confidence)),
        ("Recall", with_interval(point.recall, point.recall_interval, confidence)),
    ]


def ratio_header(confidence: float) -> list[str]:
    return ["Precision", level(confidence), "Recall", level(confidence)]


def ratio_cells(point: MeasuredPoint | EstimatedPoint) -> list[str]:
    precision = [ratio(point.precision), span(*point.precision_interval)]
    return [*precision, ratio(point.recall), span(*point.recall_interval)]


def with_interval(value: float, interval: Interval | None, confidence: float) -> str:
    return ratio(value) + (f"  {level(confidence)} {span(*interval)}" if interval else "")


def gain(value: float, interval: Interval | None, measure: str, confidence: float) -> str:
    figure, ends = gain_cells(value, interval, measure)
    return f"{figure} in {measure}" + f"  {level(confidence)} {ends}" * bool(interval)


def gain_cells(value: float, interval: Interval | None, measure: str) -> list[str]:
    """Write a lead in what a goal achieves, which is a total unless it is a ratio."""
    if not measure.endswith(("caught", "saved")):
        return [ratio(value), span(*interval) if interval else "n/a"]
    places = 0 if max(map(abs, interval or [value])) >= 10 else 2
    ends = "[{:z,.{n}f}, {:z,.{n}f}]".format(*interval, n=places) if interval else "n/a"
    return ["n/a" if math.isnan(value) else f"{value:+z,.{places}f}", ends]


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
