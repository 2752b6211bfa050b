"""Interpolated precision, which trec_eval calls `iprec_at_recall`.

`analysis/queries.py` calls this with a curve for each query, and averages the result.
"""

import numpy as np

from streampr.curves.steps import Steps
from streampr.inputs.arrays import Floats

_TENTHS = 10
STANDARD_RECALLS = np.arange(_TENTHS + 1) / _TENTHS
"""The eleven recalls from 0 to 1 at which trec_eval reports a precision."""


def interpolated_precision(steps: Steps) -> Floats:
    """Return the best precision at any recall of at least r, for each r of `STANDARD_RECALLS`.

    The axes are (curve, recall). The precision is 0 at a recall that the ranking never reaches.
    """
    # Each step goes to the highest standard recall that it reaches. Counts are divided as whole
    # numbers, so that rounding cannot put a recall of exactly 3 in 10 under 0.3.
    tenths = (steps.tp * _TENTHS // steps.segments.repeat(steps.totals)).astype(np.intp)
    best = np.zeros((len(steps.segments), len(STANDARD_RECALLS)))
    cells = steps.segments.segment_of_value * len(STANDARD_RECALLS) + tenths
    np.maximum.at(best.reshape(-1), cells, steps.precision())
    # A step also counts for every lower recall.
    return np.maximum.accumulate(best[:, ::-1], axis=1)[:, ::-1]
