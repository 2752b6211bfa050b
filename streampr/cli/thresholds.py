"""Thresholds as they are typed."""

import math
from decimal import Decimal
from fractions import Fraction

from streampr.inputs.errors import InputError, shown

MAX_POINTS = 100_000
_FORMS = "Give a range such as 0:0.9:0.1 (start, end, step), or a list such as 0.3,0.5."


def parse_thresholds(text: str) -> list[float]:
    """Return the thresholds of a comma list or a range, each the float nearest its decimal value.

    >>> parse_thresholds("0:0.3:0.1"), parse_thresholds("0.5, 1e-3")
    ([0.0, 0.1, 0.2, 0.3], [0.5, 0.001])
    """
    values: list[float] = []
    for item in text.strip().strip(",").split(","):
        numbers = [_number(part) for part in item.split(":")]
        if len(numbers) == 1:
            values += numbers
        elif len(numbers) == 3 and all(map(math.isfinite, numbers)):
            values += _range(item, *(Fraction(Decimal(repr(number))) for number in numbers))
        else:
            raise InputError(f"--thresholds cannot read {shown(item)}.", _FORMS)
        _refuse_too_many(len(values))
    return values


def _range(text: str, start: Fraction, end: Fraction, step: Fraction) -> list[float]:
    if not step or (end - start) / step < 0:
        raise InputError(
            f"The step of --thresholds {shown(text)} does not lead to its end.", _FORMS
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
        raise InputError(f"{shown(text)} in --thresholds is not a number.", _FORMS)
    return number


def _refuse_too_many(count: int) -> None:
    if count > MAX_POINTS:
        raise InputError(
            f"--thresholds has more than the limit of {MAX_POINTS:,} points.",
            "Take a larger step, or write every point of the curve with --curve.",
        )
