"""A chosen threshold is a score. People get the shortest number that flags the same rows."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from streampr.curves.point import Points
from streampr.curves.table import CurveTable
from streampr.inputs.arrays import Floats

_MOST_DIGITS = 17
"""So many significant digits tell any two floats apart."""


def short_thresholds(table: CurveTable, points: Points) -> Floats:
    """Return each point's threshold, rounded towards the rows that it leaves as far as it can be.

    Rounding that way is right in float32 and in float64 alike. An estimated curve does not know
    all its rows' scores, so its threshold keeps every digit.
    """
    rounding = ROUND_FLOOR if table.sign > 0 else ROUND_CEILING
    shortest = points.threshold.astype(np.float64)
    is_open = points.inclusive & np.isfinite(shortest) & ~points.segments.repeat(table.is_estimated)
    for digits in range(1, _MOST_DIGITS):
        if not is_open.any():
            break
        context = Context(prec=digits, rounding=rounding)
        exact = shortest[is_open].tolist()
        trials = shortest.copy()
        trials[is_open] = [float(context.create_decimal(repr(value))) for value in exact]
        tried = table.points(trials, points.inclusive, points.segments)
        flags_the_same = tried.exact & (tried.tp == points.tp) & (tried.fp == points.fp)
        shortest[is_open & flags_the_same] = trials[is_open & flags_the_same]
        is_open &= ~flags_the_same
    return shortest
