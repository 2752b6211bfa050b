"""Summaries of a curve other than average precision."""

import math

import numpy as np

from streampr.curves.steps import Steps
from streampr.inputs.arrays import Floats


def roc_auc(steps: Steps, fp_above: Floats, negatives: float) -> float:
    """Return the chance that a positive outranks a negative, a tie counting half."""
    return steps.mean(1 - (steps.fp / 2 + fp_above / 2) / (negatives or math.nan))


def trapezoid_area(steps: Steps, fp_above: Floats) -> float:
    """Return the area under straight lines between the points, level before the first."""
    precision = steps.precision()
    tp_above = np.append(steps.tp[1:], 0.0)[: len(precision)]
    flagged = tp_above + fp_above
    before = np.divide(tp_above, flagged, out=precision.copy(), where=flagged > 0)
    return steps.mean((before + precision) / 2)
