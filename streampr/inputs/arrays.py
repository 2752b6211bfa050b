"""Any container as a NumPy array, with no value changed on the way."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from streampr.inputs.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

EXACT_INTEGERS = 2**53
"""float64 holds every integer up to this one."""
TINY = 1e-300
"""It stands in for a divisor of zero, where the quotient is then zero or is not used."""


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
    if type(values).__module__.startswith("pyarrow"):
        values = _from_arrow(values)
    elif isinstance(values, list | tuple) and values and _is_foreign(values[0]):
        values = [as_array(value, name).tolist() for value in values]
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"The {name} do not form an array: {error}") from None
    # Python's objects keep what NumPy may have changed.
    if isinstance(values, list | tuple):
        is_text = array.dtype.kind in "US"  # NumPy turns a NaN among text into "nan".
        return np.array(values, object) if is_text or _may_be_rounded(array) else array
    may_be_integers = array.ndim == 1 and _may_be_rounded(array) and np.isnan(array).any()
    if may_be_integers and isinstance(values, Iterable):
        return np.array(list(values), object)  # Their nulls have made floats of them.
    return array


def _is_foreign(value: object) -> bool:
    """Say whether a value is Arrow's or torch's, which NumPy does not convert inside a list."""
    return type(value).__module__.startswith(("pyarrow", "torch"))


def _from_arrow(values: "pa.Array | pa.Scalar | pa.Table") -> object:
    """Unwrap what Arrow's own conversion gets wrong: scalars, and nulls among codes or integers."""
    if hasattr(values, "as_py"):
        return values.as_py()
    if hasattr(values, "columns"):
        return list(zip(*(column.to_pylist() for column in values.columns), strict=True))
    nested = hasattr(values.type, "value_field")
    return values.to_pylist() if values.null_count or nested else values


def _may_be_rounded(array: Array) -> bool:
    """Say whether NumPy may have rounded an integer to get these floats."""
    large = np.float64(EXACT_INTEGERS)
    return array.dtype.kind == "f" and bool(np.count_nonzero(np.abs(array) >= large))


def is_null(value: object) -> bool:
    """Say whether one Python value is None, NaN, NaT or pandas' NA."""
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA has no truth value.
        return True


def first(mask: Bools) -> int:
    """Return the index of the first True."""
    return int(mask.argmax())
