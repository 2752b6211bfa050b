"""Curves as Matplotlib pictures."""

import textwrap
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np

from streampr.curves.curve import Curve
from streampr.inputs.errors import printable
from streampr.render.charts import Chart
from streampr.render.figures import ratio
from streampr.render.names import told_apart
from streampr.storage import Name, replacing, suffix_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_CURVES = 9
"""Beside that of all rows. Matplotlib has ten colours."""
_COLUMNS = 4000  # More than there are pixels across a plot.
_LONGEST_NAME = 36
_BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "fontsize": "small"}
_CHANCE = "Chance level"
_STYLES: dict[str, dict[str, Any]] = {
    "dots": {"marker": "."},
    "line": {},
    "steps": {"drawstyle": "steps-pre"},
}


def draw(
    curve: Curve,
    ax: "Axes | None",
    label: str | None,
    chance: bool,
    iso_f1: bool,
    style: dict[str, Any],
) -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.gca()
    label = f"AP = {ratio(curve.average_precision)}" if label is None else label
    ax.plot(*curve.steps.outline(_COLUMNS), **{"drawstyle": "steps-pre", "label": label, **style})
    if chance and curve.positives:
        prevalence = curve.positives / (curve.positives + curve.negatives)
        again = any(line.get_label() == _CHANCE for line in ax.get_lines())
        ax.axhline(prevalence, color="0.5", ls="--", lw=1, label="_chance" if again else _CHANCE)
    if iso_f1:
        _draw_iso_f1(ax)
    ax.set(xlabel="Recall", ylabel="Precision", xlim=(-0.01, 1.01), ylim=(-0.01, 1.02))
    if ax.get_legend_handles_labels()[0]:
        ax.legend()
    return ax


def _draw_iso_f1(ax: "Axes") -> None:
    for f1 in (0.2, 0.4, 0.6, 0.8):
        recall = np.geomspace(f1 / (2 - f1), 1, 100)
        precision = f1 * recall / (2 * recall - f1)
        ax.plot(recall, precision, color="0.85", lw=0.8, zorder=0)
        ax.text(0.995, precision[-1] - 0.035, f"F1 {f1}", color="0.5", size="x-small", ha="right")


def write_plot(
    path: Name, title: str, curves: Sequence[tuple[str, Curve]], charts: Sequence[Chart]
) -> None:
    """Write a panel of named curves, if there are any, and one for each chart, as PNG or SVG."""
    from matplotlib.figure import Figure

    heights = [4.6] * bool(curves) + [2.8] * len(charts)
    figure = Figure(
        figsize=(9 if charts or len(curves) > 3 else 6.4, 0.4 + sum(heights)),
        dpi=150,
        layout="constrained",
    )
    figure.suptitle(textwrap.fill(plain_label(title), 90), size="small", color="0.3")
    axes = list(figure.subplots(len(heights), height_ratios=heights, squeeze=False).flat)
    if curves:
        draw_named(curves, axes.pop(0))
    for chart, ax in zip(charts, axes, strict=True):
        _draw_chart(chart, ax)
    with replacing(path) as file:
        figure.savefig(file, format=suffix_of(path)[1:])


def _draw_chart(chart: Chart, ax: Any) -> None:
    from matplotlib.dates import ConciseDateFormatter

    names = told_apart([series.name for series in chart.series], _LONGEST_NAME)
    for series, name in zip(chart.series, names, strict=True):
        style = _STYLES[series.style] | ({"color": "0.55"} if series.is_muted else {})
        [line] = ax.plot(series.x, series.y, label=plain_label(name), **style)
        if series.intervals:
            shade = ax.vlines if series.style == "dots" else ax.fill_between
            shade(series.x, *np.transpose(series.intervals), color=line.get_color(), alpha=0.25)
    if chart.level:
        ax.axhline(chart.level[1], color="0.5", ls="--", lw=1, label=chart.level[0])
    if chart.start:
        ax.axvline(chart.start, color="black", ls="--", lw=1)
    if chart.immature:
        ax.axvspan(*chart.immature, color="0.92", zorder=0, label="Immature")
    ax.set_title(
        textwrap.fill(plain_label(f"{chart.title}. {chart.note}".strip(". ")), 90),
        loc="left",
        size="medium",
    )
    ax.set(xlabel=chart.across, ylabel=chart.up, ylim=chart.heights)
    ax.tick_params(axis="x", labelsize="small")
    if chart.series:
        if isinstance(next(iter(chart.series[0].x), None), datetime):
            dates = ConciseDateFormatter(ax.xaxis.get_major_locator())  # type: ignore[no-untyped-call]
            ax.xaxis.set_major_formatter(dates)
        ax.legend(**_BESIDE)
    else:
        ax.set_axis_off()


def draw_named(curves: Sequence[tuple[str, Curve]], ax: "Axes | None") -> "Axes":
    """Draw curves, of which the first is that of all rows and gives the chance level."""
    names = told_apart([name for name, _ in curves], _LONGEST_NAME)
    for index, (name, (_, curve)) in enumerate(zip(names, curves, strict=True)):
        label = f"{plain_label(name)}: AP = {ratio(curve.average_precision)}" if name else None
        pooled = {"color": "black", "lw": 2, "zorder": 3} if name and not index else {}
        ax = draw(curve, ax, label, index == 0, index == 0, pooled)
    assert ax is not None
    if len(curves) >= 4:
        ax.legend(**_BESIDE)
    return ax


def plain_label(name: str) -> str:
    """Return text for a legend, where a leading "_" would hide it and "$" would start a formula."""
    return " " * name.startswith("_") + printable(name).replace("$", r"\$")
