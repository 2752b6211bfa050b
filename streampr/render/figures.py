"""How numbers are written for people."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal


def mass(value: float) -> str:
    """Write a count or a total weight.

    >>> mass(1200.0), mass(1234.5678), mass(0.00123456789)
    ('1,200', '1,234.57', '0.00123457')
    """
    if math.isnan(value):
        return "n/a"
    whole = float(value).is_integer() or value >= 1e5
    return f"{value:,.0f}" if whole and value < 1e15 else f"{value:,.6g}"


def ratio(value: float) -> str:
    """Write a precision or the like, never rounding it to 0 or 1 when it is not.

    >>> ratio(0.5), ratio(0.999996), ratio(0.00002), ratio(math.nan)
    ('0.5000', '0.999996', '2e-05', 'n/a')
    """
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
    if math.isnan(low) or math.isnan(high):
        return "n/a"
    places = min(_places((high - low) / 2), 8)
    unit = Decimal(10) ** -places
    ends = ((low, ROUND_FLOOR), (high, ROUND_CEILING))
    return "[{:f}, {:f}]".format(*(Decimal(repr(end)).quantize(unit, way) for end, way in ends))


def rule(threshold: float, inclusive: bool, lower_is_positive: bool) -> str:
    """Write a threshold with all the digits needed to flag the same rows."""
    return f"score {comparator(inclusive, lower_is_positive)} {threshold!r}"


def comparator(inclusive: bool, lower_is_positive: bool) -> str:
    return ("<" if lower_is_positive else ">") + "=" * inclusive


def _places(gap: float) -> int:
    """Return the decimal places, four or more, that show a gap of this size."""
    return max(4, math.ceil(-math.log10(gap) - 1e-6)) if gap > 0 else 4
