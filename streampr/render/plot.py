"""Draws the charts of `charts.py` with Matplotlib, for `--plot` and the `plot` methods.

Matplotlib is optional, so it is imported only inside the functions that need it. Where axes have
the type `Any`, that is because Matplotlib's hints allow neither times nor a dict of styles.
"""

import math
import textwrap
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np

from streampr.curves.curve import Curve
from streampr.inputs.errors import printable
from streampr.options import Destination
from streampr.render.charts import Chart, Series, curves_chart, within_decades
from streampr.render.names import told_apart
from streampr.storage import replacing, suffix_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PIXEL_COLUMNS = 4000
"""The width that `Curve.plot` thins a curve for. It is more than the pixels across a plot."""

# Lengths of text in characters, chosen so that the text leaves room for the chart.
_LONGEST_NAME_IN_LEGEND = 36
_TITLE_WIDTH = 90

# Sizes in inches. The plain width is Matplotlib's default, and a curve gets nearly square axes.
_PLAIN_WIDTH = 6.4
_WIDTH_WITH_LEGEND_BESIDE = 9
_HEIGHT_OF_CURVES = 4.6
_HEIGHT_OF_OTHER_CHARTS = 2.8
_HEIGHT_OF_HEADING = 0.4

_MOST_SERIES_IN_INNER_LEGEND = 3
"""A longer legend would not fit in the corner that precision-recall curves leave empty."""
_LEGEND_BESIDE: dict[str, object] = {
    "loc": "upper left",
    "bbox_to_anchor": (1.01, 1),
    "fontsize": "small",
}
_HIDDEN_LABEL = "_"
"""Matplotlib leaves a line out of the legend if its label starts with this."""
_LINE_STYLES: dict[str, dict[str, object]] = {
    "dots": {"marker": "."},
    "line": {},
    "steps": {"drawstyle": "steps-pre"},
}
"""The arguments of `Axes.plot` for each `Series.style`."""


def draw_curve(
    curve: Curve,
    ax: "Axes | None",
    label: str | None,
    chance: bool,
    iso_f1: bool,
    style: dict[str, object],
) -> "Axes":
    """Draw one curve for `Curve.plot`, which describes the arguments."""
    chart = curves_chart([("", curve)], title="", pixel_columns=_PIXEL_COLUMNS)
    chart = chart._replace(has_iso_f1=iso_f1)
    if not chance:
        chart = chart._replace(level=None)
    if label is not None:
        style = {"label": label, **style}
    return draw(chart, ax, **style)


def draw(chart: Chart, axes: "Axes | None", **style: object) -> "Axes":
    """Draw a chart on the axes, or on pyplot's current axes. `style` is passed to `Axes.plot`."""
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.gca()
    if chart.is_logarithmic:
        chart = within_decades(chart)
    _draw_series(chart, axes, style)
    _draw_guides(chart, axes)
    _set_up_axes(chart, axes)
    _add_legend(chart, axes)
    return axes


def draw_figure(figure: "Figure", title: str, charts: Sequence[Chart]) -> "Figure":
    """Size an empty figure for the charts, and draw them one below another under a title."""
    heights = [_height_of(chart) for chart in charts]
    width = _PLAIN_WIDTH
    if any(_has_legend_beside(chart) for chart in charts):
        width = _WIDTH_WITH_LEGEND_BESIDE
    figure.set_size_inches(width, _HEIGHT_OF_HEADING + sum(heights))
    figure.set_layout_engine("constrained")
    figure.suptitle(_wrap_title(title), size="small", color="0.3")
    axes = figure.subplots(len(heights), height_ratios=heights, squeeze=False)
    for chart, ax in zip(charts, axes.flat, strict=True):
        draw(chart, ax)
    return figure


def write_plot(path: Destination, title: str, charts: Sequence[Chart]) -> None:
    """Write the charts as a picture, in the format that the path's suffix names."""
    from matplotlib.figure import Figure  # Unlike pyplot, it needs no display.

    figure = draw_figure(Figure(dpi=150), title, charts)
    with replacing(path) as file:
        figure.savefig(file, format=suffix_of(path).removeprefix("."))


def _draw_series(chart: Chart, ax: Any, style: dict[str, object]) -> None:
    """Draw each series with its intervals. `style` overrides the series' own looks."""
    for series, label in zip(chart.series, _legend_labels(chart), strict=True):
        arguments = _line_arguments(series) | {"label": label} | style
        [line] = ax.plot(series.x, series.y, **arguments)
        if series.intervals:
            lows, highs = np.transpose(series.intervals)
            shade = ax.vlines if series.style == "dots" else ax.fill_between
            shade(series.x, lows, highs, color=line.get_color(), alpha=0.25)


def _legend_labels(chart: Chart) -> list[str]:
    """Return a label for each series. The first faint series stands for all faint series."""
    names = told_apart([series.name for series in chart.series], _LONGEST_NAME_IN_LEGEND)
    faint = [index for index, series in enumerate(chart.series) if series.is_faint]
    labels = []
    for index, series in enumerate(chart.series):
        if not series.is_faint:
            labels.append(_escape(series._replace(name=names[index]).label))
        elif index == faint[0]:
            labels.append(f"{len(faint):,} others")
        else:
            labels.append(_HIDDEN_LABEL)
    return labels


def _line_arguments(series: Series) -> dict[str, object]:
    """Return the arguments of `Axes.plot` that give a series its look. "0.8" is a light grey."""
    arguments = dict(_LINE_STYLES[series.style])
    if series.colour_number is not None:
        arguments.update(color=f"C{series.colour_number}")
    if series.is_muted:
        arguments.update(color="0.55")
    if series.is_bold:
        arguments.update(color="black", lw=2, zorder=3)
    if series.is_faint:
        arguments.update(color="0.8", lw=0.8, ms=2, zorder=1)
    return arguments


def _draw_guides(chart: Chart, ax: Any) -> None:
    """Draw what the series are read against: a level, lines of equal F1, and marked times."""
    if chart.level is not None:
        name, height = chart.level
        if not math.isnan(height):
            # A user may draw several curves on the same axes. The legend names the level once.
            is_in_legend = any(line.get_label() == name for line in ax.get_lines())
            label = _HIDDEN_LABEL + name if is_in_legend else name
            ax.axhline(height, color="0.5", ls="--", lw=1, label=label)
    if chart.has_iso_f1:
        _draw_iso_f1(ax)
    if chart.start:
        ax.axvline(chart.start, color="black", ls="--", lw=1)
    if chart.immature:
        ax.axvspan(*chart.immature, color="0.92", zorder=0, label="Immature")


def _draw_iso_f1(ax: "Axes") -> None:
    """Draw lines of equal F1. Solving F1 = 2PR / (P + R) for P gives P = F1 R / (2R - F1)."""
    for f1 in (0.2, 0.4, 0.6, 0.8):
        recall_at_full_precision = f1 / (2 - f1)
        recall = np.geomspace(recall_at_full_precision, 1, 100)
        precision = f1 * recall / (2 * recall - f1)
        ax.plot(recall, precision, color="0.85", lw=0.8, zorder=0)
        # The label goes just under the right end of the line.
        ax.text(0.995, precision[-1] - 0.035, f"F1 {f1}", color="0.5", size="x-small", ha="right")


def _set_up_axes(chart: Chart, ax: Any) -> None:
    """Set the chart's title, and the titles, ranges and ticks of its two axes."""
    from matplotlib import dates

    title = f"{chart.title}. {chart.note}".strip(". ")
    if title:
        ax.set_title(_wrap_title(title), loc="left", size="medium")
    ax.set(xlabel=chart.across, ylabel=chart.up)

    # Linear ranges get a small margin, so that the frame does not hide a line at 0 or 1.
    if chart.is_logarithmic:
        ax.set(xscale="log", yscale="log", xlim=chart.heights, ylim=chart.heights)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
    elif chart.heights:
        bottom, top = chart.heights
        ax.set_ylim(bottom - 0.01, top + 0.02)
    if chart.has_curves:
        ax.set_xlim(-0.01, 1.01)

    if chart.categories:
        ax.set_xticks(range(len(chart.categories)), chart.categories)
    if _runs_over_time(chart):
        ax.tick_params(axis="x", labelsize="small")
        locator = ax.xaxis.get_major_locator()
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def _add_legend(chart: Chart, ax: Any) -> None:
    """Add a legend, unless nothing on the axes has a label."""
    labelled_lines, _ = ax.get_legend_handles_labels()
    if not labelled_lines:
        return
    if _has_legend_beside(chart):
        ax.legend(**_LEGEND_BESIDE)
    else:
        ax.legend()


def _runs_over_time(chart: Chart) -> bool:
    """Say whether the horizontal axis holds times, going by the first point of the first series."""
    if not chart.series or not chart.series[0].x:
        return False
    return isinstance(chart.series[0].x[0], datetime)


def _height_of(chart: Chart) -> float:
    """Return the inches that a chart gets. It gets more if its two axes have the same range."""
    if chart.has_curves or chart.is_logarithmic:
        return _HEIGHT_OF_CURVES
    return _HEIGHT_OF_OTHER_CHARTS


def _has_legend_beside(chart: Chart) -> bool:
    """Say whether the legend stands outside the axes, because inside it would hide some data."""
    return len(chart.series) > _MOST_SERIES_IN_INNER_LEGEND or not chart.has_curves


def _wrap_title(title: str) -> str:
    return textwrap.fill(_escape(title), _TITLE_WIDTH)


def _escape(text: str) -> str:
    """Return text that Matplotlib shows as it is.

    A "$" would start a formula, and a leading "_" would hide a label from the legend.
    """
    escaped = printable(text).replace("$", r"\$")
    return f" {escaped}" if text.startswith(_HIDDEN_LABEL) else escaped
