"""Summaries of curves other than average precision, for `CurveTable`. Each gives a column.

Each summary is a mean over the positives of some value at their step. The functions share these
arguments:

- `fp_above` is the negative mass that is strictly above each step. So `steps.fp - fp_above` is the
  negative mass that ties with the step.
- `negatives` is the negative mass of each curve.
"""

import numpy as np

from streampr.curves.steps import Steps
from streampr.inputs.arrays import Floats


def roc_auc(steps: Steps, fp_above: Floats, negatives: Floats) -> Floats:
    """Return the chance that a positive outranks a negative, a tie counting half.

    This is the Mann-Whitney statistic: the mean of 1 - (fp + fp_above) / (2 · negatives).
    """
    negatives_at_steps = _negatives_at_steps(steps, negatives)
    # A positive that was never scored has an infinite `fp`, and outranks no negative.
    fp = np.minimum(steps.fp, negatives_at_steps)
    return steps.mean(1 - (fp / 2 + fp_above / 2) / negatives_at_steps)


def partial_roc_auc(steps: Steps, fp_above: Floats, negatives: Floats, max_fpr: float) -> Floats:
    """Return the ROC area up to `max_fpr`, scaled so that chance is 1/2 (McClish, 1989)."""
    negatives_at_steps = _negatives_at_steps(steps, negatives)
    # Each step's share of recall rises in a straight line between these two rates, over the
    # negatives that tie with it, and is level from there on.
    start_fpr = fp_above / negatives_at_steps
    end_fpr = steps.fp / negatives_at_steps
    rise_width = np.maximum(np.minimum(end_fpr, max_fpr) - start_fpr, 0)
    rise_height = np.zeros(len(end_fpr))
    np.divide(rise_width, end_fpr - start_fpr, out=rise_height, where=end_fpr > start_fpr)
    level_width = np.maximum(max_fpr - end_fpr, 0)
    area = steps.mean(rise_width * rise_height / 2 + level_width)

    area_by_chance = max_fpr**2 / 2
    area_if_perfect = max_fpr
    return (1 + (area - area_by_chance) / (area_if_perfect - area_by_chance)) / 2


def recall_at_k(steps: Steps, fp_above: Floats, k: float) -> Floats:
    """Return the share of the positives that is among the k highest scores."""
    return steps.mean(_chance_in_top(steps, fp_above, k))


def average_precision_at_k(steps: Steps, fp_above: Floats, k: float) -> Floats:
    """Return the AP in which every positive below the k highest scores has a precision of 0."""
    return steps.mean(_chance_in_top(steps, fp_above, k) * steps.precision())


def trapezoid_area(steps: Steps, fp_above: Floats) -> Floats:
    """Return the area under straight lines between the points, level before the first point.

    Each step adds its rise in recall, times the mean of its precision and that of the point before.
    """
    precision = steps.precision()
    tp_above = steps.tp_above()
    flagged_above = tp_above + fp_above
    precision_before = precision.copy()
    np.divide(tp_above, flagged_above, out=precision_before, where=flagged_above > 0)
    was_scored = steps.fp < np.inf
    return steps.mean(np.where(was_scored, precision_before + precision, 0) / 2)


def _chance_in_top(steps: Steps, fp_above: Floats, k: float) -> Floats:
    """Return the chance that a row at each step is among the top k, if ties break at random.

    It is (k - the mass above the step) / the mass that ties at the step, kept within [0, 1].
    """
    flagged_above = steps.tp_above() + fp_above
    flagged = steps.tp + steps.fp
    tied = flagged - flagged_above
    # A weight may be too small to show beside the mass above it. Its step is then wholly in or out.
    chance = (flagged <= k).astype(np.float64)
    np.divide(k - flagged_above, tied, out=chance, where=tied > 0)
    return chance.clip(0, 1)


def _negatives_at_steps(steps: Steps, negatives: Floats) -> Floats:
    """Return the negatives of each step's curve, or NaN where no false-positive rate exists."""
    return steps.segments.repeat(np.where(negatives > 0, negatives, np.nan))
