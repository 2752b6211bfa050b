"""Scores, weights and thresholds as floats that equal what was given."""

import math
from decimal import Decimal
from numbers import Integral, Real

import numpy as np

from streampr.inputs.arrays import EXACT_INTEGERS, Array, Floats, as_array, first, is_null
from streampr.inputs.errors import InputError, RowError, shown
from streampr.inputs.roles import SCORE, Role

USUAL_CONFIDENCE = 0.95
"""The level of an interval that is needed although no `confidence` was given."""
_TOO_PRECISE = (
    "cannot be held exactly in float64, so it could tie with its neighbours",
    "Subtract an offset, or convert the values to float64 yourself to accept the rounding.",
)


def as_floats(values: Array, role: Role) -> Array:
    """Return flat `values` as float32 where their type fits in it, else float64. Nulls are NaN."""
    dtype = values.dtype
    if dtype == np.float32 or dtype == np.float64:
        return values
    if np.can_cast(dtype, np.float32):
        return values.astype(np.float32)
    if dtype.kind in "iuf":
        with np.errstate(over="ignore", invalid="ignore"):
            floats = values.astype(np.float64)
        _refuse_rounding(values, floats, role)
        return floats
    if dtype.kind in "OUST" or not len(values):
        numbers = [_as_float(value, role, row) for row, value in enumerate(values.tolist())]
        return np.array(numbers, float)
    raise RowError(role, 0, values[0], f"is a {dtype.name}, not a real number")


def _refuse_rounding(values: Array, floats: Floats, role: Role) -> None:
    """Raise at the first value that its float64 does not equal."""
    if values.dtype.kind == "f":
        rounded = (floats != values) & ~np.isnan(floats)
    elif np.count_nonzero(np.abs(floats) >= EXACT_INTEGERS):
        rounded = floats.astype(object) != values.astype(object)  # Python compares these exactly.
    else:
        return
    if rounded.any():
        row = first(rounded)
        raise RowError(role, row, values[row], *_TOO_PRECISE)


def _as_float(value: object, role: Role, row: int) -> float:
    """Return one of Python's values as a float. A whole number must fit exactly."""
    if isinstance(value, np.ndarray) or not isinstance(value, Real | Decimal | np.bool_):
        if getattr(value, "ndim", 0) == 0 and is_null(value):
            return math.nan
        raise RowError(role, row, value, "is not a number")
    try:
        number = float(value)
    except OverflowError:
        raise RowError(role, row, value, *_TOO_PRECISE) from None
    is_fraction = isinstance(value, Decimal) and value.as_tuple().exponent != 0
    if isinstance(value, Integral | Decimal) and not is_fraction and number != int(value):
        raise RowError(role, row, value, *_TOO_PRECISE)
    return number


def as_thresholds(values: object, name: str) -> Floats:
    """Return a number, or any container of numbers, as a flat float64 array without NaN."""
    if isinstance(values, set | frozenset):
        values = list(values)
    try:
        floats = as_floats(as_array(values, name).reshape(-1), SCORE)
    except RowError as error:
        raise InputError(f"{shown(error.value)} {error.fault}: it cannot be a {name}.") from None
    if np.count_nonzero(np.isnan(floats)):
        raise InputError(f"NaN cannot be a {name}.")
    return floats.astype(np.float64) + 0.0  # Adding zero turns -0.0 into 0.0.


def as_threshold(value: object) -> float:
    """Return one threshold as the float64 that scores are compared with."""
    if type(value) is float and not math.isnan(value):
        return value
    floats = as_thresholds(value, "threshold")
    if len(floats) != 1:
        raise InputError(f"Expected one threshold, not {len(floats)}.")
    return float(floats[0])


def nearest_float32(thresholds: float | Array) -> Floats:
    """Return thresholds as float32 scores of those values are. One out of its range is kept."""
    with np.errstate(over="ignore", under="ignore"):
        rounded = np.asarray(thresholds).astype(np.float32)
    return np.where(np.isfinite(rounded), rounded.astype(np.float64) + 0.0, thresholds)


def among_float32(threshold: float, inclusive: bool) -> float:
    """Return what to compare float32 scores with, so that their 0.7 equals the threshold 0.7.

    Any float64 scores of 0.7 among them equal it as well. A threshold with more digits than a
    float32 is written with stays as it is.

    >>> among_float32(0.7, inclusive=True), among_float32(0.7, inclusive=False)
    (0.699999988079071, 0.7)
    >>> among_float32(1e300, inclusive=True)
    1e+300
    """
    rounded = float(nearest_float32(threshold))
    if rounded == threshold:  # It is a float32 already, or is out of their range.
        return threshold
    as_written = float(str(np.float32(rounded)))
    if as_written != threshold:
        return threshold
    # Both spellings must fall on the same side: flagged if inclusive, and otherwise not.
    return min(threshold, rounded) if inclusive else max(threshold, rounded)


def with_float32(cuts: Floats) -> Floats:
    """Return cuts, ascending, that keep their thresholds exact for float32 scores too."""
    return np.union1d(cuts, nearest_float32(cuts))


def as_count(value: object, name: str, least: int, most: int) -> int:
    """Return a setting that must be a whole number between two limits."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        raise InputError(
            f"The {name} must be a whole number from {least:,} to {most:,}, not {shown(value)}."
        )
    return int(value)


def as_number(value: object, name: str, least: float, most: float, ends: str = "[]") -> float:
    """Return a setting that must lie in a range, whose `ends` are included as in "(]"."""
    number = float(value) if isinstance(value, Real | Decimal) else math.nan
    includes_least = ends[0] == "["
    includes_most = ends[1] == "]"
    is_high_enough = number >= least if includes_least else number > least
    is_low_enough = number <= most if includes_most else number < most
    if is_high_enough and is_low_enough:
        return number

    limits = f"at least {least}" if includes_least else f"above {least}"
    if most < math.inf:
        limits += f" and at most {most}" if includes_most else f" and below {most}"
    raise InputError(f"The {name} must be a finite number {limits}, not {shown(value)}.")


def share_of_percentage(text: str) -> float:
    """Return the share that a percentage stands for, or NaN if the text is no percentage.

    >>> share_of_percentage("0.7%"), share_of_percentage("0.7")
    (0.007, nan)
    """
    text = text.strip()
    if not text.endswith("%"):
        return math.nan
    try:
        return float(Decimal(text[:-1]) / 100)  # In floats, 0.7 / 100 is under 0.007.
    except ArithmeticError:
        return math.nan


def as_k(k: object) -> float:
    """Return the k of a figure in the top k."""
    return as_number(k, "number of top rows", 0, math.inf, "()")
