"""How numbers are written for people."""

import math

import numpy as np

from streampr.inputs.arrays import Floats, Indices

_FEWEST_PLACES, _MOST_PLACES_OF_A_SPAN = 4, 8
_SLACK = 1e-6
"""In the logarithm of a gap, so that rounding never adds a place to a power of ten."""


def mass(value: float) -> str:
    """Write a count or a total weight.

    >>> mass(1200.0), mass(1234.5678), mass(0.00123456789)
    ('1,200', '1,234.57', '0.00123457')
    """
    if math.isnan(value):
        return "n/a"
    whole = float(value).is_integer() or value >= 1e5
    return f"{value:,.0f}" if whole and value < 1e15 else f"{value:,.6g}"


def rough_mass(value: float) -> str:
    """Write an estimate with three digits, so that it cannot be taken for a count.

    >>> rough_mass(1234.5678), rough_mass(math.nan)
    ('about 1,230', 'n/a')
    """
    if math.isnan(value):
        return "n/a"
    rounded = float(f"{value:.3g}")
    return f"about {rounded:,.10g}"


def ratio(value: float) -> str:
    """Write a precision or the like, never rounding it to 0 or 1 when it is not.

    >>> ratio(0.5), ratio(0.999996), ratio(0.00002), ratio(math.nan)
    ('0.5000', '0.999996', '2e-05', 'n/a')
    """
    if 0.001 <= value <= 0.999:
        return f"{value:.4f}"
    if math.isnan(value):
        return "n/a"
    if 0 < abs(value) < 0.001:
        return f"{value:.2g}"
    return f"{value:.{_places(1 - value)}f}"


def span(low: float, high: float) -> str:
    """Write a range, rounded outwards so that it still holds what it held.

    >>> span(0.81234, 0.81236)
    '[0.81234, 0.81236]'
    """
    return spans(np.array([low]), np.array([high]))[0]


def spans(lows: Floats, highs: Floats) -> list[str]:
    """Write many ranges, each with the decimal places that show half its width."""
    is_known = ~(np.isnan(lows) | np.isnan(highs))
    lows, highs = lows[is_known], highs[is_known]
    gaps = np.where(highs > lows, (highs - lows) / 2, 1.0)
    places = np.ceil(-np.log10(gaps) - _SLACK).astype(int)
    places = places.clip(_FEWEST_PLACES, _MOST_PLACES_OF_A_SPAN)
    lows = _rounded_down(lows, places)
    highs = -_rounded_down(-highs, places)
    rows = zip(places.tolist(), lows.tolist(), places.tolist(), highs.tolist(), strict=True)
    texts = np.full(len(is_known), "n/a", object)
    texts[is_known] = list(map("[%.*f, %.*f]".__mod__, rows))
    return list(texts.tolist())


def rule(threshold: float, inclusive: bool, lower_is_positive: bool) -> str:
    """Write a threshold with all the digits needed to flag the same rows."""
    return f"score {comparator(inclusive, lower_is_positive)} {threshold!r}"


def comparator(inclusive: bool, lower_is_positive: bool) -> str:
    sign = "<" if lower_is_positive else ">"
    return f"{sign}=" if inclusive else sign


def _places(gap: float) -> int:
    """Return the decimal places, four or more, that show a gap of this size."""
    if gap <= 0:
        return _FEWEST_PLACES
    return max(_FEWEST_PLACES, math.ceil(-math.log10(gap) - _SLACK))


def _rounded_down(values: Floats, places: Indices) -> Floats:
    """Round down the decimals that Python writes for some floats, so that 0.3 stays 0.3."""
    scales = 10**places
    units = np.rint(values * scales)
    units -= units / scales > values
    rounded: Floats = np.copysign(units / scales, values)
    return rounded
