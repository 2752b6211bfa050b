"""Charts as plain data, which the views build and `plot.py` and a report's script both draw.

A report writes the fields of `Chart` and `Series` as JSON under their own names, so
`report/charts.js` has to change with any field here.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from streampr.curves.curve import Curve
from streampr.curves.intervals import UNDEFINED
from streampr.render.figures import ratio

MOST_MEMBER_CURVES = 9
"""How many groups or classes a chart draws. Matplotlib has ten colours, and one more series shows
all rows or the chosen points."""
_GAP_IN_PERIODS = 1.5
"""Two starts that are more periods apart than this have a missing period between them.

It is above 1 because long months, and days on which clocks go back, outlast the shortest period.
"""


class Series(NamedTuple):
    """One line, or one set of dots, of a chart."""

    name: str
    x: Sequence[float] | Sequence[datetime]
    """Numbers, times, or indices into the chart's `categories`."""
    y: Sequence[float]
    """A height for each x. NaN breaks the line."""
    intervals: Sequence[tuple[float, float]] = ()
    """The low and the high end for each x, or nothing."""
    style: str = "dots"
    """"dots" joined by lines, a bare "line", or "steps" whose heights hold from the x before."""
    is_muted: bool = False
    """Whether the series is grey, as a reference for the others is."""
    is_bold: bool = False
    """Whether the series stands out from the others, as that of all rows does."""
    is_faint: bool = False
    """Whether the series is one of many in the background, which share an entry in the legend."""
    figure: str = ""
    """Text such as "AP = 0.5000", which follows the name in a legend and is never shortened."""
    colour_number: int | None = None
    """An index into the palette, to give related series one colour. None takes the next colour."""

    @property
    def numbers(self) -> list[float]:
        """The values of `x` as numbers. The list is empty for a series over time."""
        return [x for x in self.x if not isinstance(x, datetime)]

    @property
    def label(self) -> str:
        """The series' entry in a legend."""
        return ": ".join(part for part in (self.name, self.figure) if part)


class Chart(NamedTuple):
    """One pair of axes, and all that is drawn on them."""

    title: str
    across: str
    """The title of the horizontal axis."""
    up: str
    """The title of the vertical axis."""
    series: Sequence[Series]
    heights: tuple[float, float] | None = None
    """The range of the vertical axis. None fits the axis to the data."""
    level: tuple[str, float] | None = None
    """The name and the height of a horizontal line, such as the chance level."""
    start: datetime | None = None
    """The time of a vertical line, such as the start of a change."""
    immature: tuple[datetime, datetime] | None = None
    """The stretch of time that is shaded, because its rows are too young to count."""
    categories: Sequence[str] = ()
    """The names of the positions 0, 1, 2 ... on the horizontal axis, if it is not numeric."""
    note: str = ""
    """A sentence that is shown with the title."""
    has_iso_f1: bool = False
    """Whether lines of equal F1 are drawn behind the series."""
    is_logarithmic: bool = False
    """Whether both axes are logarithmic, over the same range. Only positive values are drawn."""

    @property
    def has_curves(self) -> bool:
        """Whether the chart shows precision against recall."""
        return self.across == "Recall" and self.up == "Precision"


def within_decades(chart: Chart) -> Chart:
    """Prepare a chart for logarithmic axes: settle their range, and drop what they cannot show.

    The range is the chart's `heights` if those are positive, or else whole powers of ten.
    """
    heights = chart.heights
    if not (heights and heights[0] > 0):
        heights = _enclosing_powers_of_ten(chart.series)
    drawable = [_keep_positive_points(series, axis_bottom=heights[0]) for series in chart.series]
    return chart._replace(series=drawable, heights=heights)


def _enclosing_powers_of_ten(all_series: Sequence[Series]) -> tuple[float, float]:
    """Return two different powers of ten between which all positive points lie, in x and in y."""
    exponents = []
    for series in all_series:
        for x, y in zip(series.numbers, series.y, strict=True):
            if x > 0 and y > 0:
                exponents += [math.log10(x), math.log10(y)]
    highest = math.ceil(max(exponents, default=0))
    lowest = math.floor(min(exponents, default=0))
    lowest = min(lowest, highest - 1)
    return 10.0**lowest, 10.0**highest


def _keep_positive_points(series: Series, axis_bottom: float) -> Series:
    """Return the part of a series that logarithmic axes can show.

    A point is dropped unless its x is positive, and breaks the line unless its y is positive.
    Intervals are cut off at `axis_bottom`.
    """
    xs = []
    ys = []
    intervals = []
    for index, x in enumerate(series.numbers):
        if x > 0:
            xs.append(x)
            y = series.y[index]
            ys.append(y if y > 0 else math.nan)
            if series.intervals:
                low, high = series.intervals[index]
                intervals.append((max(low, axis_bottom), max(high, axis_bottom)))
    return series._replace(x=xs, y=ys, intervals=intervals)


def curves_chart(
    curves: Sequence[tuple[str, Curve]],
    title: str = "Precision against recall",
    pixel_columns: int = 500,
) -> Chart:
    """Return a chart of named precision-recall curves, with the chance level of the first curve.

    Each curve is thinned to the points that would show in a picture `pixel_columns` wide.
    """
    series = []
    for name, curve in curves:
        figure = f"AP = {ratio(curve.average_precision)}"
        if curve.unknown_scores:  # Its recall is unknown, so it appears only in the legend.
            series.append(Series(name, x=[], y=[], style="steps", figure=figure))
            continue
        recall, precision = curve.steps.outline(pixel_columns)
        series.append(
            Series(name, x=recall.tolist(), y=precision.tolist(), style="steps", figure=figure)
        )

    _, first_curve = curves[0]
    total = first_curve.positives + first_curve.negatives
    chance = first_curve.positives / total if total else math.nan
    return Chart(
        title,
        across="Recall",
        up="Precision",
        series=series,
        heights=(0, 1),
        level=("Chance level", chance),
    )


def members_chart(
    whole: Curve,
    names: Sequence[str],
    curve_of: Callable[[int], Curve],
    whole_name: str = "",
    most_drawn: int | None = None,
) -> Chart:
    """Return a chart of the curve of all rows, and the curves of the first few groups or classes.

    `names` names every group or class. `curve_of` takes an index into `names`, and is called only
    for the curves that are drawn.
    """
    drawn_names = names[: most_drawn or MOST_MEMBER_CURVES]
    members = [(name, curve_of(index)) for index, name in enumerate(drawn_names)]
    if names and not whole_name:
        whole_name = f"All {len(names):,}, pooled"
    left_out = len(names) - len(members)
    if left_out:
        whole_name += f" ({left_out:,} more not drawn)"

    chart = curves_chart([(whole_name, whole), *members])
    whole_series, *member_series = chart.series
    whole_series = whole_series._replace(is_bold=bool(member_series))
    return chart._replace(series=[whole_series, *member_series], has_iso_f1=True)


def unjoined_dots(name: str, xs: Sequence[float], ys: Sequence[float]) -> Series:
    """Return a series of dots with no line between them: each dot is followed by a NaN."""
    doubled_xs = []
    broken_ys = []
    for x, y in zip(xs, ys, strict=True):
        doubled_xs += [x, x]
        broken_ys += [y, math.nan]
    return Series(name, x=doubled_xs, y=broken_ys)


def time_series(
    name: str,
    starts: Sequence[datetime],
    values: Sequence[float],
    intervals: Sequence[tuple[float, float]] = (),
    period_seconds: float | None = None,
) -> Series:
    """Return a line through the value of each period, with a break wherever periods are missing."""
    times = []
    heights = []
    ends = []
    for time, index in starts_with_breaks(starts, period_seconds):
        times.append(time)
        heights.append(math.nan if index is None else values[index])
        if intervals:
            ends.append(UNDEFINED if index is None else intervals[index])
    return Series(name, x=times, y=heights, intervals=ends)


def starts_with_breaks(
    starts: Sequence[datetime], period_seconds: float | None
) -> Iterator[tuple[datetime, int | None]]:
    """Yield the wall-clock time and the index of each of the ascending `starts` of periods.

    A start that follows missing periods is first yielded with None for its index, as a break in
    the line. Without `period_seconds`, a period is as long as the two closest starts are apart.
    """
    longest_step = _GAP_IN_PERIODS * (period_seconds or shortest_period(starts))
    for index, start in enumerate(starts):
        if index > 0:
            step = start.timestamp() - starts[index - 1].timestamp()
            if step > longest_step:
                yield wall_clock(start), None
        yield wall_clock(start), index


def shortest_period(starts: Sequence[datetime]) -> float:
    """Return the fewest seconds between two different starts, or infinity if none differ."""
    seconds = sorted({start.timestamp() for start in starts})
    return min((later - earlier for earlier, later in pairwise(seconds)), default=math.inf)


def wall_clock(time: datetime) -> datetime:
    """Return a time without its zone, so that a chart reads the same wherever it is opened."""
    return time.replace(tzinfo=None)
