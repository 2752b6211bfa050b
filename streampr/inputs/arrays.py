"""Any container as a NumPy array, with no value changed on the way."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampr.inputs.errors import InputError

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

EXACT_INTEGERS = 2**53
"""float64 holds every integer up to this one."""


def as_array(values: object, name: str) -> Array:
    """Return `values` as an array that may share their memory. Nulls become NaN or None."""
    if type(values) is np.ndarray:
        return values
    torch = sys.modules.get("torch")  # A tensor can only come from a program that imported it.
    if torch is not None and isinstance(values, torch.Tensor):
        if values.is_floating_point() and values.element_size() < 4:
            values = values.detach().float()  # NumPy lacks bfloat16; float32 holds all of it.
        return np.asarray(values.numpy(force=True))
    if isinstance(values, np.ma.MaskedArray):
        masked = np.ma.getmaskarray(values)
        return np.where(masked, np.array(None), values.data) if masked.any() else values.data
    if getattr(values, "null_count", 0) and hasattr(values, "to_pylist"):
        values = values.to_pylist()  # Arrow's own conversion loses a dictionary column's nulls.
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"The {name} do not form an array: {error}") from None
    if isinstance(values, list | tuple) and _may_be_coerced(array):
        return np.array(values, dtype=object)
    return array


def _may_be_coerced(array: Array) -> bool:
    """Say whether NumPy may have turned a list's NaN into "nan", or rounded a large integer."""
    if array.dtype.kind == "f":
        return bool(np.count_nonzero(np.abs(array) >= np.float64(EXACT_INTEGERS)))
    return array.dtype.kind in "US"


def is_null(value: Any) -> bool:
    """Say whether one Python value is None, NaN, NaT or pandas' NA."""
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA has no truth value.
        return True


def first(mask: Bools) -> int:
    """Return the index of the first True."""
    return int(mask.argmax())
