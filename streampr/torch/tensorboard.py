"""A curve on TensorBoard's PR Curves tab."""

import math
from typing import TYPE_CHECKING, Literal

import numpy as np

from streampr.curves.curve import Curve
from streampr.inputs.arrays import Floats
from streampr.inputs.errors import InputError, shown
from streampr.torch.thresholds import leaves_unit_interval

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

_POINTS = np.arange(101) / 100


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
        spacing = (
            "recall" if curve.lower_is_positive or leaves_unit_interval(curve) else "threshold"
        )
    if spacing not in ("threshold", "recall"):
        raise InputError(f'spacing must be "threshold" or "recall", not {shown(spacing)}.')
    thresholds = _POINTS
    if spacing == "recall":
        steps = curve.steps
        reaching = np.searchsorted(-steps.recall(), _POINTS - 1 + 1e-12, "right") - 1
        thresholds = curve.sign * np.append(steps.positives.scores, -math.inf)[reaching]
    points = [curve.point_at(threshold) for threshold in thresholds]

    def column(name: str) -> Floats:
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
