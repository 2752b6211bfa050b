"""Charts as Matplotlib pictures."""

import textwrap
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np

from streampr.curves.curve import Curve
from streampr.inputs.errors import printable
from streampr.options import Destination
from streampr.render.charts import Chart, curves_chart, within_decades
from streampr.render.names import told_apart
from streampr.storage import replacing, suffix_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLUMNS = 4000  # More than there are pixels across a plot.
_LONGEST_NAME = 36
_BESIDE: dict[str, object] = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "fontsize": "small"}
_STYLES: dict[str, dict[str, object]] = {
    "dots": {"marker": "."},
    "line": {},
    "steps": {"drawstyle": "steps-pre"},
}


def draw_curve(
    curve: Curve,
    ax: "Axes | None",
    label: str | None,
    chance: bool,
    iso_f1: bool,
    style: dict[str, object],
) -> "Axes":
    chart = curves_chart([("", curve)], "", _COLUMNS)
    chart = chart._replace(level=chart.level if chance else None, has_iso_f1=iso_f1)
    return draw(chart, ax, **({} if label is None else {"label": label}), **style)


def draw(chart: Chart, axes: "Axes | None", **style: object) -> "Axes":
    """Draw a chart on some axes, or on the current ones. The `style` is for `Axes.plot`."""
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.gca()
    _draw(chart, axes, style)
    return axes


def _draw(chart: Chart, ax: Any, style: dict[str, object]) -> None:
    """The axes have no type, as Matplotlib's hints allow neither times nor a dict of styles."""
    from matplotlib import dates

    chart = within_decades(chart) if chart.is_logarithmic else chart
    names = told_apart([series.name for series in chart.series], _LONGEST_NAME)
    others = iter([f"{sum(series.is_faint for series in chart.series):,} others"])
    for series, name in zip(chart.series, names, strict=True):
        look = _STYLES[series.style] | {"label": _plain(series._replace(name=name).label)}
        look |= {} if series.colour_number is None else {"color": f"C{series.colour_number}"}
        look |= {"color": "0.55"} if series.is_muted else {}
        look |= {"color": "black", "lw": 2, "zorder": 3} if series.is_bold else {}
        if series.is_faint:
            look |= {"color": "0.8", "lw": 0.8, "ms": 2, "zorder": 1, "label": next(others, "_")}
        [line] = ax.plot(series.x, series.y, **look | style)
        if series.intervals:
            shade = ax.vlines if series.style == "dots" else ax.fill_between
            shade(series.x, *np.transpose(series.intervals), color=line.get_color(), alpha=0.25)
    if chart.level and chart.level[1] == chart.level[1]:
        name, height = chart.level
        again = any(line.get_label() == name for line in ax.get_lines())
        ax.axhline(height, color="0.5", ls="--", lw=1, label=f"_{name}" if again else name)
    if chart.has_iso_f1:
        _draw_iso_f1(ax)
    if chart.start:
        ax.axvline(chart.start, color="black", ls="--", lw=1)
    if chart.immature:
        ax.axvspan(*chart.immature, color="0.92", zorder=0, label="Immature")
    if title := f"{chart.title}. {chart.note}".strip(". "):
        ax.set_title(textwrap.fill(_plain(title), 90), loc="left", size="medium")
    ax.set(xlabel=chart.across, ylabel=chart.up)
    if chart.is_logarithmic:
        ax.set(xscale="log", yscale="log", xlim=chart.heights, ylim=chart.heights)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
    elif chart.heights:
        ax.set_ylim(chart.heights[0] - 0.01, chart.heights[1] + 0.02)
    if chart.has_curves:
        ax.set_xlim(-0.01, 1.01)
    if chart.categories:
        ax.set_xticks(range(len(chart.categories)), chart.categories)
    if any(isinstance(x, datetime) for series in chart.series[:1] for x in series.x[:1]):
        ax.tick_params(axis="x", labelsize="small")
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    if ax.get_legend_handles_labels()[0]:
        ax.legend(**_BESIDE if _is_crowded(chart) else {})


def draw_figure(figure: "Figure", title: str, charts: Sequence[Chart]) -> "Figure":
    heights = [4.6 if chart.has_curves or chart.is_logarithmic else 2.8 for chart in charts]
    figure.set_size_inches(9 if any(map(_is_crowded, charts)) else 6.4, 0.4 + sum(heights))
    figure.set_layout_engine("constrained")
    figure.suptitle(textwrap.fill(_plain(title), 90), size="small", color="0.3")
    axes = figure.subplots(len(heights), height_ratios=heights, squeeze=False)
    for chart, ax in zip(charts, axes.flat, strict=True):
        draw(chart, ax)
    return figure


def write_plot(path: Destination, title: str, charts: Sequence[Chart]) -> None:
    from matplotlib.figure import Figure

    figure = draw_figure(Figure(dpi=150), title, charts)
    with replacing(path) as file:
        figure.savefig(file, format=suffix_of(path)[1:])


def _is_crowded(chart: Chart) -> bool:
    """Say whether a legend would hide some of a chart."""
    return len(chart.series) > 3 or not chart.has_curves


def _draw_iso_f1(ax: "Axes") -> None:
    for f1 in (0.2, 0.4, 0.6, 0.8):
        recall = np.geomspace(f1 / (2 - f1), 1, 100)
        precision = f1 * recall / (2 * recall - f1)
        ax.plot(recall, precision, color="0.85", lw=0.8, zorder=0)
        ax.text(0.995, precision[-1] - 0.035, f"F1 {f1}", color="0.5", size="x-small", ha="right")


def _plain(name: str) -> str:
    """Return text for a legend, where a leading "_" would hide it and "$" would start a formula."""
    text = printable(name).replace("$", r"\$")
    return f" {text}" if name.startswith("_") else text
