"""Charts as plain data, which Matplotlib and a report's script both draw."""

import math
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from streampr.curves.curve import Curve
from streampr.render.figures import ratio

_MOST_CURVES = 9
"""Beside that of all rows. Matplotlib has ten colours."""
_GAP = 1.5
"""Periods. Months, and the days on which clocks change, are a little longer than the shortest."""


class Series(NamedTuple):
    name: str
    x: Sequence[float] | Sequence[datetime]
    """Numbers, times, or places among the chart's `categories`."""
    y: Sequence[float]
    """NaN breaks the line."""
    intervals: Sequence[tuple[float, float]] = ()
    style: str = "dots"
    """"dots" joined by lines, a "line", or "steps" whose heights hold from the point before."""
    is_muted: bool = False
    is_bold: bool = False
    is_faint: bool = False
    """One of many lines in the background, which share an entry in the legend."""
    figure: str = ""
    """What follows the name in a legend, and is never shortened."""
    colour_number: int | None = None
    """A place in the palette, for what has one colour in several series. By default, the next."""

    @property
    def numbers(self) -> list[float]:
        """The values of `x`, in a series that does not run over time."""
        return [x for x in self.x if not isinstance(x, datetime)]

    @property
    def label(self) -> str:
        return ": ".join(filter(None, (self.name, self.figure)))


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
    has_iso_f1: bool = False
    is_logarithmic: bool = False
    """Both axes are logarithmic, over the same range. Only positive values are drawn."""

    @property
    def has_curves(self) -> bool:
        return (self.across, self.up) == ("Recall", "Precision")


def within_decades(chart: Chart) -> Chart:
    """Return a logarithmic chart with its `heights`, and with only what those can show.

    The heights are by default the powers of ten around the points. Intervals are cut off there.
    """
    points = [
        (x, y) for s in chart.series for x, y in zip(s.numbers, s.y, strict=True) if x > 0 and y > 0
    ]
    powers = [math.log10(value) for point in points for value in point] or [0]
    last = math.ceil(max(powers))
    first = min(math.floor(min(powers)), last - 1)
    heights = chart.heights if chart.heights and chart.heights[0] > 0 else (10.0**first, 10.0**last)

    def positive(series: Series) -> Series:
        numbers = series.numbers
        at = [n for n, x in enumerate(numbers) if x > 0]
        ends = [series.intervals[n] for n in at] if series.intervals else []
        return series._replace(
            x=[numbers[n] for n in at],
            y=[series.y[n] if series.y[n] > 0 else math.nan for n in at],
            intervals=[(max(low, heights[0]), max(top, heights[0])) for low, top in ends],
        )

    return chart._replace(series=list(map(positive, chart.series)), heights=heights)


def curves_chart(
    curves: Sequence[tuple[str, Curve]], title: str = "Precision against recall", columns: int = 500
) -> Chart:
    """Return the curves, each thinned for so many columns, and the chance level of the first."""
    series = []
    for name, curve in curves:
        recall, precision = (axis.tolist() for axis in curve.steps.outline(columns))
        if curve.unknown_scores:  # It has no recall.
            recall, precision = [], []
        figure = f"AP = {ratio(curve.average_precision)}"
        series.append(Series(name, recall, precision, style="steps", figure=figure))
    first = curves[0][1]
    chance = first.positives / (first.positives + first.negatives or math.nan)
    return Chart(title, "Recall", "Precision", series, (0, 1), ("Chance level", chance))


def members_chart(
    whole: Curve,
    names: Sequence[str],
    curve_of: Callable[[int], Curve],
    name: str = "",
    most: int | None = None,
) -> Chart:
    """Return the curve of all rows, beside those of its first few groups or classes.

    Only the members that are drawn are asked for their curves, by their places among the `names`.
    """
    first_names = names[: most or _MOST_CURVES]
    drawn = [(member, curve_of(place)) for place, member in enumerate(first_names)]
    if names and not name:
        name = f"All {len(names):,}, pooled"
    if len(drawn) < len(names):
        name += f" ({len(names) - len(drawn):,} more not drawn)"
    chart = curves_chart([(name, whole), *drawn])
    first, *others = chart.series
    return chart._replace(series=[first._replace(is_bold=bool(others)), *others], has_iso_f1=True)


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
