"""Thresholds as they are typed."""

import math
from decimal import Decimal
from fractions import Fraction

from streampr.inputs.errors import InputError, shown
from streampr.inputs.numbers import as_thresholds

MAX_POINTS = 100_000
"""More thresholds are most likely a slip in a range's step."""
_FORMS = "Give a range such as 0:0.9:0.1 (start, end, step), or a list such as 0.3,0.5."


def as_threshold_list(given: object) -> list[float]:
    """Return numbers, or a typed list or range with each as the float nearest its decimal value.

    >>> as_threshold_list("0:0.3:0.1"), as_threshold_list("0.5, 1e-3")
    ([0.0, 0.1, 0.2, 0.3], [0.5, 0.001])
    """
    if not isinstance(given, str):
        return [] if given is None else list(as_thresholds(given, "threshold").tolist())
    values: list[float] = []
    for item in given.strip().strip(",").split(","):
        numbers = [_number(part) for part in item.split(":")]
        if len(numbers) == 1:
            values += numbers
        elif len(numbers) == 3 and all(map(math.isfinite, numbers)):
            # As exact fractions, three steps of 0.1 reach 0.3. As floats, they would pass it.
            start, end, step = (Fraction(Decimal(repr(number))) for number in numbers)
            values += _range(item, start, end, step)
        else:
            raise InputError(f"The thresholds cannot include {shown(item)}.", _FORMS)
        _refuse_too_many(len(values))
    return values


def _range(text: str, start: Fraction, end: Fraction, step: Fraction) -> list[float]:
    if not step or (end - start) / step < 0:
        raise InputError(
            f"The step of the thresholds {shown(text)} does not lead to its end.", _FORMS
        )
    count = (end - start) // step + 1
    _refuse_too_many(count)
    return [float(start + index * step) for index in range(count)]


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if math.isnan(number):
        raise InputError(f"{shown(text)} among the thresholds is not a number.", _FORMS)
    return number


def _refuse_too_many(count: int) -> None:
    if count > MAX_POINTS:
        raise InputError(
            f"The thresholds are more than the limit of {MAX_POINTS:,} points.",
            "Take a larger step, or write every point of the curve with `curve=`.",
        )
