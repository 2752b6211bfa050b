"""Curves as Matplotlib pictures."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from streampr.curves.curve import Curve, steps_of
from streampr.inputs.errors import printable
from streampr.render.figures import ratio
from streampr.storage import Name, replacing, suffix_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_CURVES = 9
"""Beside that of all rows. Matplotlib has ten colours."""
_COLUMNS = 4000  # More than there are pixels across a plot.
_CHANCE = "Chance level"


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
    ax.plot(
        *steps_of(curve).outline(_COLUMNS), **{"drawstyle": "steps-pre", "label": label, **style}
    )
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


def write_plot(curves: Sequence[tuple[str, Curve]], path: Name) -> None:
    """Write named curves as PNG or SVG."""
    with writing_figure(path, 6.4 if len(curves) < 4 else 9, 4.8) as figure:
        draw_named(curves, figure.subplots())


def draw_named(curves: Sequence[tuple[str, Curve]], ax: "Axes | None") -> "Axes":
    """Draw curves, of which the first is that of all rows and gives the chance level."""
    for index, (name, curve) in enumerate(curves):
        label = f"{plain_label(name)}: AP = {ratio(curve.average_precision)}" if name else None
        pooled = {"color": "black", "lw": 2, "zorder": 3} if name and not index else {}
        ax = draw(curve, ax, label, index == 0, index == 0, pooled)
    assert ax is not None
    if len(curves) >= 4:
        ax.legend(loc="upper left", bbox_to_anchor=(1.01, 1))
    return ax


def plain_label(name: str) -> str:
    """Return text for a legend, where a leading "_" would hide it and "$" would start a formula."""
    return " " * name.startswith("_") + printable(name).replace("$", r"\$")


@contextmanager
def writing_figure(path: Name, width: float, height: float) -> Iterator["Figure"]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), dpi=150, layout="constrained")
    yield figure
    with replacing(path) as file:
        figure.savefig(file, format=suffix_of(path)[1:])
