"""A chosen threshold is a score. People get the shortest number that flags the same rows."""

from dataclasses import replace

import numpy as np

from streampr.curves.point import Points
from streampr.curves.table import CurveTable
from streampr.inputs.arrays import Floats
from streampr.inputs.numbers import nearest_float32

_MOST_DIGITS = 15
"""A float holds any number of so many digits. A threshold that needs more keeps all it has."""
_LARGEST_EXACT_POWER = 22
"""Of ten, in a float. Only with such a power does one division give the float of a decimal."""
_MOST_PLACES = 300
"""Ten to a much higher power is no float."""


def short_thresholds(table: CurveTable, points: Points) -> Floats:
    """Return each point's threshold, rounded towards the rows that it leaves as far as it can be.

    Rounding that way is right in float32 and in float64 alike.
    """
    places = fewest_places(table, points)
    can_be_cut = ~np.isnan(places)
    shortest = points.threshold.astype(np.float64)
    shortest[can_be_cut] = _round_towards_flagging(
        shortest[can_be_cut], places[can_be_cut], table.sign
    )
    return shortest


def fewest_places(table: CurveTable, points: Points) -> Floats:
    """Return the decimal places that each threshold needs, or NaN if it keeps every digit.

    An estimated curve holds its unlabelled rows too, so no shorter threshold passes one of them.
    """
    thresholds = points.threshold.astype(np.float64)
    with np.errstate(divide="ignore"):
        # The decimal places that give each threshold one significant digit.
        first_places = -np.floor(np.log10(np.abs(thresholds)))
    can_be_cut = points.inclusive & (np.abs(first_places) + _MOST_DIGITS <= _MOST_PLACES)

    # A table rounds thresholds for float32 scores one by one. Here they are rounded all at once.
    has_float32 = points.segments.repeat(table.has_float32)
    table_without_rounding = replace(table, has_float32=np.zeros(len(table), bool))

    fewest = np.full(len(thresholds), np.nan)
    unsettled = np.flatnonzero(can_be_cut)
    for more_digits in range(_MOST_DIGITS):
        if not len(unsettled):
            break
        places = first_places[unsettled] + more_digits
        trials = _round_towards_flagging(thresholds[unsettled], places, table.sign)
        in_float32 = np.where(has_float32[unsettled], nearest_float32(trials), trials)
        float32_flags_more = table.sign * in_float32 < table.sign * trials
        trials = np.where(float32_flags_more, in_float32, trials)
        segments = points.segments.kept(unsettled)
        tried = table_without_rounding.points(trials, points.inclusive[unsettled], segments)
        # Cells that are unknown equal nothing, so such a threshold keeps every digit.
        flags_the_same = (tried.tp == points.tp[unsettled]) & (tried.fp == points.fp[unsettled])
        flags_the_same &= tried.exact & ~table_without_rounding.is_inside_unlabelled_bin(tried)
        fewest[unsettled[flags_the_same]] = places[flags_the_same]
        unsettled = unsettled[~flags_the_same]
    return fewest


def _round_towards_flagging(thresholds: Floats, places: Floats, sign: float) -> Floats:
    """Round thresholds to so many decimal places, the way in which they flag no fewer rows.

    >>> thresholds = np.array([0.3, 0.96, 1234.0, 2.7e-30])
    >>> _round_towards_flagging(thresholds, np.array([1, 1, -2, 30]), sign=1).tolist()
    [0.3, 0.9, 1200.0, 2e-30]
    """
    signed = sign * thresholds
    digits = np.rint(signed * 10.0**places)
    was_rounded_up = _decimals_as_floats(digits, places) > signed
    digits[was_rounded_up] -= 1
    return sign * _decimals_as_floats(digits, places) + 0.0  # Adding zero turns -0.0 into 0.0.


def _decimals_as_floats(digits: Floats, places: Floats) -> Floats:
    """Return the floats that are read from whole numbers with so many decimal places."""
    powers = 10.0 ** np.abs(places)
    values = digits / powers
    np.multiply(digits, powers, out=values, where=places < 0)
    for far in np.flatnonzero(np.abs(places) > _LARGEST_EXACT_POWER).tolist():
        values[far] = float(f"{digits[far]:.0f}e{-places[far]:.0f}")
    return values
