"""Charts as plain data, which Matplotlib and a report's script both draw."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import pairwise
from typing import Any, NamedTuple

from streampr.curves.curve import Curve
from streampr.render.figures import ratio

_COLUMNS = 500
_GAP = 1.5
"""Periods. Months, and the days on which clocks change, are a little longer than the shortest."""


class Series(NamedTuple):
    name: str
    x: Sequence[Any]
    """Numbers, times, or places among the chart's `categories`."""
    y: Sequence[float]
    """NaN breaks the line."""
    intervals: Sequence[tuple[float, float]] = ()
    style: str = "dots"
    """"dots" joined by lines, a "line", or "steps" whose heights hold from the point before."""
    is_muted: bool = False


class Chart(NamedTuple):
    title: str
    across: str
    up: str
    series: Sequence[Series]
    heights: tuple[float, float] | None = None
    """The range of the vertical axis; by default that of the data."""
    level: tuple[str, float] | None = None
    """A named horizontal line."""
    start: datetime | None = None
    """A vertical line."""
    immature: tuple[datetime, datetime] | None = None
    """A stretch of time to shade."""
    categories: Sequence[str] = ()
    note: str = ""


def curves_chart(title: str, curves: Sequence[tuple[str, Curve]]) -> Chart:
    """Return precision against recall, with the chance level of the first curve."""
    series = []
    for name, curve in curves:
        recall, precision = curve.steps.outline(_COLUMNS)
        label = f"{name}: AP = {ratio(curve.average_precision)}"
        series.append(
            Series(label, recall.round(5).tolist(), precision.round(5).tolist(), style="steps")
        )
    first = curves[0][1]
    chance = first.positives / (first.positives + first.negatives or math.nan)
    return Chart(title, "Recall", "Precision", series, (0, 1), ("Chance level", chance))


def over_time(
    name: str,
    starts: Sequence[datetime],
    values: Sequence[float],
    intervals: Sequence[tuple[float, float]] = (),
    period: float | None = None,
) -> Series:
    """Return a figure for each period, with a break wherever periods have no rows."""
    times, at = zip(*with_breaks(starts, period), strict=True) if starts else ((), ())
    ends = [(math.nan, math.nan) if i is None else intervals[i] for i in at] if intervals else ()
    return Series(name, times, [math.nan if i is None else values[i] for i in at], ends)


def with_breaks(
    starts: Sequence[datetime], period: float | None
) -> Iterator[tuple[datetime, int | None]]:
    """Yield each start on the wall clock with its place, and None for a place before each gap."""
    longest = _GAP * (period or shortest_period(starts))
    for at, start in enumerate(starts):
        if at and start.timestamp() - starts[at - 1].timestamp() > longest:
            yield wall_clock(start), None
        yield wall_clock(start), at


def shortest_period(starts: Sequence[datetime]) -> float:
    seconds = sorted({start.timestamp() for start in starts})
    return min((later - earlier for earlier, later in pairwise(seconds)), default=math.inf)


def wall_clock(time: datetime) -> datetime:
    """Return a time without its zone, so that a chart reads the same wherever it is opened."""
    return time.replace(tzinfo=None)
