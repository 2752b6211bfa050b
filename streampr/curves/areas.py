"""Summaries of a curve other than average precision."""

import math

import numpy as np

from streampr.curves.steps import Steps
from streampr.inputs.arrays import Array, Floats


def roc_auc(steps: Steps, fp_above: Floats, negatives: float) -> float:
    """Return the chance that a positive outranks a negative, a tie counting half."""
    fp = np.minimum(steps.fp, negatives)  # A positive that was never scored outranks none.
    return steps.mean(1 - (fp / 2 + fp_above / 2) / (negatives or math.nan))


def partial_roc_auc(steps: Steps, fp_above: Floats, negatives: float, max_fpr: float) -> float:
    """Return the area up to a false positive rate, scaled so that chance is 1/2 (McClish, 1989)."""
    start, end = (fp / (negatives or math.nan) for fp in (fp_above, steps.fp))
    # Recall rises in a straight line from start to end, and is level from there on.
    rising = np.maximum(np.minimum(end, max_fpr) - start, 0)
    height = np.divide(rising, end - start, out=np.zeros(len(end)), where=end > start)
    area, chance = steps.mean(rising * height / 2 + np.maximum(max_fpr - end, 0)), max_fpr**2 / 2
    return (1 + (area - chance) / (max_fpr - chance)) / 2


def chance_in_top(k: float, ahead: Array, through: Array) -> Floats:
    """Return the chance that a row is among the top k, if ties are broken at random.

    `ahead` rows have a higher score than it, and `through` rows one at least as high.
    """
    tied = through - ahead  # A weight may be too small to show beside those ahead of it.
    share: Floats = np.divide(k - ahead, tied, out=1.0 * (through <= k), where=tied > 0)
    return share.clip(0, 1)


def trapezoid_area(steps: Steps, fp_above: Floats) -> float:
    """Return the area under straight lines between the points, level before the first."""
    precision = steps.precision()
    tp_above = np.append(steps.tp[1:], 0.0)[: len(precision)]
    flagged = tp_above + fp_above
    before = np.divide(tp_above, flagged, out=precision.copy(), where=flagged > 0)
    return steps.mean(np.where(steps.fp < np.inf, before + precision, 0) / 2)
