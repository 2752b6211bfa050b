"""Writing a curve to TensorBoard's PR Curves tab. `add_pr_curve` is public."""

import math
from typing import TYPE_CHECKING, Literal

import numpy as np

from streampr.curves.curve import Curve
from streampr.inputs.arrays import Floats
from streampr.inputs.errors import InputError, shown
from streampr.torch.thresholds import leaves_unit_interval

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

_SLIDER_VALUES = np.arange(101) / 100
"""The labels that TensorBoard gives 101 points, whatever their thresholds: 0, 0.01 and so on."""
_RECALL_TOLERANCE = 1e-12
"""A recall that is below a step by no more than rounding still reaches that step."""


def add_pr_curve(
    writer: "SummaryWriter",
    tag: str,
    curve: Curve,
    global_step: int | None = None,
    *,
    spacing: Literal["threshold", "recall"] | None = None,
) -> None:
    """Write 101 points of a curve to TensorBoard, which labels them as thresholds from 0 to 1.

    Args:
        writer: A `SummaryWriter`.
        tag: The name of the chart.
        curve: The curve, such as `metric.curve()`.
        global_step: The step of training.
        spacing: With "threshold", the default for scores from 0 to 1, the points lie at the
            thresholds that they are labelled with. With "recall", the default for other scores,
            they lie at even steps of recall, and the label is one minus the recall.
    """
    if spacing is None:
        fits_slider = not (curve.lower_is_positive or leaves_unit_interval(curve))
        spacing = "threshold" if fits_slider else "recall"
    if spacing not in ("threshold", "recall"):
        raise InputError(f'spacing must be "threshold" or "recall", not {shown(spacing)}.')
    thresholds = _thresholds_at_even_recall(curve) if spacing == "recall" else _SLIDER_VALUES
    points = [curve.point_at(threshold) for threshold in thresholds]

    def column(name: str) -> Floats:
        """Return a figure of every point, with 0 where it is undefined."""
        return np.nan_to_num([getattr(point, name) for point in points])

    writer.add_pr_curve_raw(
        tag,
        column("tp"),
        column("fp"),
        column("tn"),
        column("fn"),
        column("precision"),
        column("recall"),
        global_step=global_step,
        num_thresholds=len(points),
    )


def _thresholds_at_even_recall(curve: Curve) -> Floats:
    """Return, for each value of the slider, the strictest threshold whose recall is 1 - value.

    The recall may be higher. Where no threshold reaches it, the threshold flags every row.
    """
    steps = curve.steps
    # The steps ascend by score, so recall descends. It is negated for the search.
    negated_targets = _SLIDER_VALUES - 1 + _RECALL_TOLERANCE
    steps_that_reach = np.searchsorted(-steps.recall(), negated_targets, "right")
    # If no step reaches a target, the index -1 takes the -inf at the end.
    scores = np.append(steps.positives.scores, -math.inf)
    thresholds: Floats = curve.sign * scores[steps_that_reach - 1]
    return thresholds
