"""Summaries of curves other than average precision. Each gives a figure for each curve.

`fp_above` is the negative mass that is strictly above each step.
"""

import numpy as np

from streampr.curves.steps import Steps
from streampr.inputs.arrays import Array, Floats


def roc_auc(steps: Steps, fp_above: Floats, negatives: Floats) -> Floats:
    """Return the chance that a positive outranks a negative, a tie counting half."""
    negatives = _at_each_step(steps, negatives)
    fp = np.minimum(steps.fp, negatives)  # A positive that was never scored outranks none.
    return steps.mean(1 - (fp / 2 + fp_above / 2) / negatives)


def partial_roc_auc(steps: Steps, fp_above: Floats, negatives: Floats, max_fpr: float) -> Floats:
    """Return the area up to a false positive rate, scaled so that chance is 1/2 (McClish, 1989)."""
    negatives = _at_each_step(steps, negatives)
    start = fp_above / negatives
    end = steps.fp / negatives
    # Recall rises in a straight line from start to end, and is level from there on.
    rising = np.maximum(np.minimum(end, max_fpr) - start, 0)
    height = np.divide(rising, end - start, out=np.zeros(len(end)), where=end > start)
    area = steps.mean(rising * height / 2 + np.maximum(max_fpr - end, 0))
    chance = max_fpr**2 / 2
    return (1 + (area - chance) / (max_fpr - chance)) / 2


def recall_at_k(steps: Steps, fp_above: Floats, k: float) -> Floats:
    """Return the share of the positives that is among the k highest scores."""
    return steps.mean(_chance_in_top(k, steps.tp_above() + fp_above, steps.tp + steps.fp))


def average_precision_at_k(steps: Steps, fp_above: Floats, k: float) -> Floats:
    """Return the AP in which every positive below the k highest scores counts as missed."""
    in_top = _chance_in_top(k, steps.tp_above() + fp_above, steps.tp + steps.fp)
    return steps.mean(in_top * steps.precision())


def trapezoid_area(steps: Steps, fp_above: Floats) -> Floats:
    """Return the area under straight lines between the points, level before the first."""
    precision = steps.precision()
    tp_above = steps.tp_above()
    flagged = tp_above + fp_above
    before = np.divide(tp_above, flagged, out=precision.copy(), where=flagged > 0)
    return steps.mean(np.where(steps.fp < np.inf, before + precision, 0) / 2)


def _chance_in_top(k: float, ahead: Array, through: Array) -> Floats:
    """Return the chance that a row is among the top k, if ties are broken at random.

    `ahead` rows have a higher score than it, and `through` rows one at least as high.
    """
    tied = through - ahead  # A weight may be too small to show beside those ahead of it.
    share: Floats = np.divide(k - ahead, tied, out=1.0 * (through <= k), where=tied > 0)
    return share.clip(0, 1)


def _at_each_step(steps: Steps, negatives: Floats) -> Floats:
    """A curve without negatives has no rate of false positives, which NaN stands for."""
    return steps.segments.repeat(np.where(negatives > 0, negatives, np.nan))
