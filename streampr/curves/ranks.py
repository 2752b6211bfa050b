"""Figures of the top of each ranking, as trec_eval defines them. Each curve is one query."""

import numpy as np

from streampr.curves.steps import Steps
from streampr.inputs.arrays import Floats

_TENTHS = 10
STANDARD_RECALLS = np.arange(_TENTHS + 1) / _TENTHS


def interpolated_precision(steps: Steps) -> Floats:
    """Return the best precision at each of the `STANDARD_RECALLS` or more, in a row for each curve.

    It is 0 at a recall that the ranking never reaches.
    """
    # Counts are divided as whole numbers, since 0.3 * 10 is not quite 3.
    tenths = (steps.tp * _TENTHS // steps.segments.repeat(steps.totals)).astype(np.intp)
    best = np.zeros((len(steps.segments), len(STANDARD_RECALLS)))
    cells = steps.segments.owners * len(STANDARD_RECALLS) + tenths
    np.maximum.at(best.reshape(-1), cells, steps.precision())
    return np.maximum.accumulate(best[:, ::-1], axis=1)[:, ::-1]
