"""Writes numbers for the facts and the tables of every view.

There is a function for each kind of number: a *mass* (a count of rows, or their total weight), a
*ratio* (such as precision or AP), a *span* (an interval or a pair of bounds) and a *rule* (a
threshold with its comparison). A mass, a ratio or a span that is NaN is written as "n/a".
"""

import math

import numpy as np

from streampr.inputs.arrays import Floats, Indices

_USUAL_PLACES = 4
"""The decimal places of a ratio or a span, unless it needs more to be told from a near value."""
_MOST_PLACES_OF_A_SPAN = 8
"""This keeps a very narrow span short. The span still holds its range, as it rounds outwards."""
_LOG_TOLERANCE = 1e-6
"""What is taken off -log10(gap) before it is rounded up to a number of decimal places.

Without it, a gap such as 1 - 0.9999, which in floats is just under 1e-4, would get five places.
"""
_SMALLEST_WHOLE_MASS = 1e5
"""From here on, a mass has its six significant digits before the point."""
_SMALLEST_MASS_WITH_EXPONENT = 1e15
"""From about here on, a float does not hold every digit of a whole number."""


def mass(value: float) -> str:
    """Write a count in full, or a total weight with at least six significant digits.

    >>> mass(1200.0), mass(1234.5678), mass(0.00123456789)
    ('1,200', '1,234.57', '0.00123457')
    """
    if math.isnan(value):
        return "n/a"
    needs_no_decimals = float(value).is_integer() or value >= _SMALLEST_WHOLE_MASS
    if needs_no_decimals and value < _SMALLEST_MASS_WITH_EXPONENT:
        return f"{value:,.0f}"
    return f"{value:,.6g}"


def rough_mass(value: float) -> str:
    """Write an estimate with three digits, so that it cannot be taken for a count.

    >>> rough_mass(1234.5678), rough_mass(math.nan)
    ('about 1,230', 'n/a')
    """
    if math.isnan(value):
        return "n/a"
    rounded = float(f"{value:.3g}")
    return f"about {rounded:,.10g}"  # The wider format avoids an exponent, as in 1.23e+03.


def ratio(value: float) -> str:
    """Write a figure such as precision. A value that is not 0 or 1 is never rounded to 0 or 1.

    >>> ratio(0.5), ratio(0.999996), ratio(0.00002), ratio(math.nan)
    ('0.5000', '0.999996', '2e-05', 'n/a')
    """
    if 0.001 <= value <= 0.999:  # The usual case comes first, as a large table has many ratios.
        return f"{value:.4f}"
    if math.isnan(value):
        return "n/a"
    if 0 < abs(value) < 0.001:
        return f"{value:.2g}"
    places = _places_to_show(gap=1 - value)
    return f"{value:.{places}f}"


def span(low: float, high: float) -> str:
    """Write a range, rounded outwards so that the written range contains the true range.

    >>> span(0.81234, 0.81236)
    '[0.81234, 0.81236]'
    """
    return spans(np.array([low]), np.array([high]))[0]


def spans(lows: Floats, highs: Floats) -> list[str]:
    """Write many ranges as `span` does. Each gets the decimal places that show half its width."""
    is_known = ~(np.isnan(lows) | np.isnan(highs))
    lows = lows[is_known]
    highs = highs[is_known]

    # A range without width has no logarithm. Taking 1 for it gives it the usual places.
    half_widths = np.where(highs > lows, (highs - lows) / 2, 1.0)
    places = np.ceil(-np.log10(half_widths) - _LOG_TOLERANCE).astype(int)
    places = places.clip(_USUAL_PLACES, _MOST_PLACES_OF_A_SPAN)
    lows = _round_down(lows, places)
    highs = -_round_down(-highs, places)

    # Each "%.*f" takes a number of places and then a value, with no format to build for each row.
    template = "[%.*f, %.*f]"
    rows = zip(places.tolist(), lows.tolist(), places.tolist(), highs.tolist(), strict=True)
    texts = np.full(len(is_known), "n/a", object)
    texts[is_known] = [template % row for row in rows]
    return list(texts.tolist())


def rule(threshold: float, inclusive: bool, lower_is_positive: bool) -> str:
    """Write which scores are flagged, as in "score >= 0.25", with every digit of the threshold."""
    return f"score {comparator(inclusive, lower_is_positive)} {threshold!r}"


def comparator(inclusive: bool, lower_is_positive: bool) -> str:
    """Return the sign between a flagged score and its threshold: >, >=, < or <=."""
    sign = "<" if lower_is_positive else ">"
    return f"{sign}=" if inclusive else sign


def _places_to_show(gap: float) -> int:
    """Return the decimal places, four or more, that show a difference of this size."""
    if gap <= 0:
        return _USUAL_PLACES
    return max(_USUAL_PLACES, math.ceil(-math.log10(gap) - _LOG_TOLERANCE))


def _round_down(values: Floats, places: Indices) -> Floats:
    """Round each value down to its number of decimal places.

    `floor` would turn 0.29 into 0.28, because 0.29 * 100 is just under 29 in floats. So this rounds
    to the nearest decimal, and steps down only where that decimal is above the value.
    """
    scales = 10**places
    units = np.rint(values * scales)
    is_too_high = units / scales > values
    units[is_too_high] -= 1
    rounded: Floats = np.copysign(units / scales, values)
    return rounded
