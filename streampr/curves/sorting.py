"""Sorting and searching, the two steps that exact results spend their time in."""

import time
from collections.abc import Sequence
from functools import cache
from typing import Literal

import numpy as np

from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.kernels import loops, plain

SearchSide = Literal["left", "right"]

_FEW = 1 << 10
"""Up to so many, NumPy is as fast as a kernel."""


def by_class(columns: Sequence[Array], masks: Sequence[Bools]) -> tuple[Array, Array]:
    """Return new arrays of the values where the masks are true, and of the others."""
    dtype = np.result_type(*{column.dtype for column in columns})
    ends = np.cumsum([(0, 0), *((n := np.count_nonzero(m), len(m) - n) for m in masks)], axis=0)
    ones, zeros = (np.empty(size, dtype) for size in ends[-1])
    for values, mask, (a, b), (c, d) in zip(columns, masks, ends, ends[1:], strict=False):
        loops.split(flat(mask, mask.dtype), flat(values, dtype), ones[a:c], zeros[b:d])
    return ones, zeros


def sort(scores: Array, weights: Floats | None = None) -> None:
    """Sort in place, as `plain.sort` does."""
    if weights is not None:
        (loops if len(scores) > _FEW // 4 else plain).sort(scores, weights)
    elif len(scores) <= _FEW or _numpy_is_faster(scores.dtype):
        plain.sort(scores)
    else:
        loops.sort(scores)


@cache
def _numpy_is_faster(dtype: np.dtype) -> bool:
    """Time both sorts once. NumPy's is the faster on some CPUs, and six times slower on others."""
    sample, times = np.sin(np.arange(1 << 14), dtype=dtype), []
    for module in (plain, loops) * 2:
        scores, start = sample.copy(), time.perf_counter()
        module.sort(scores)
        times.append(time.perf_counter() - start)
    return min(times[::2]) <= min(times[1::2])


def merged(arrays: Sequence[Array]) -> Array:
    """Return ascending arrays as one. It is new, if there are several."""
    if len(arrays) == 1:
        return arrays[0]
    first, second = merged(arrays[: len(arrays) // 2]), merged(arrays[len(arrays) // 2 :])
    out = np.empty(len(first) + len(second), np.result_type(first, second))
    loops.merge(flat(first, out.dtype), flat(second, out.dtype), out)
    return out


def scatter_by_code(values: Array, codes: Array, starts: Indices) -> Array:
    """Return values in stable order of their uint32 codes, given where each code's will start."""
    out = np.empty(len(values), values.dtype)
    loops.deal(codes, starts.copy(), flat(values, values.dtype), out)
    return out


def sums_from_top(mass: Floats, entries: Indices) -> Floats:
    """Return the sum of `mass[entry:]` for each of some ascending entries."""
    out = np.empty(len(entries))
    loops.sum_from_top(flat(mass, out.dtype), entries, out)
    return out


def search(scores: Array, keys: Array, side: SearchSide) -> Indices:
    """Return `searchsorted` for ascending `keys`, compared in float64 without widening `scores`."""
    if scores.dtype.itemsize < keys.dtype.itemsize:
        keys = as_float32(keys, side)
    if len(keys) <= _FEW:
        return scores.searchsorted(keys, side)
    dtype, found = np.result_type(scores, keys), np.empty(len(keys), np.intp)
    loops.rank(flat(scores, dtype), flat(keys, dtype), side == "right", found)
    return found


def counted_in_bins(
    low: Floats, high: Floats, positive: Bools, scores: Array, counts: Floats
) -> Indices:
    """Add rows to `counts`, as `plain.count_in_bins` does, and return those that are in no bin."""
    if scores.dtype.itemsize < low.dtype.itemsize:
        low, high = as_float32(low, "left"), as_float32(high, "right")
    rest, columns = np.empty(len(scores), np.intp), (low, high, positive, scores)
    low, high, positive, scores = (flat(column, column.dtype) for column in columns)
    return rest[: loops.count_in_bins(low, high, positive, scores, counts, rest)]


def flat(values: Array, dtype: np.dtype) -> Array:
    """Return an array as a kernel takes it: contiguous and aligned."""
    if values.dtype == dtype and values.flags.c_contiguous and values.flags.aligned:
        return values
    return values.astype(dtype, order="C")


def as_float32(keys: Array, side: SearchSide) -> Array:
    """Round each key in the direction that keeps its place among float32 values."""
    with np.errstate(over="ignore", under="ignore"):
        rounded = keys.astype(np.float32)
        wrong, way = (rounded < keys, np.inf) if side == "left" else (rounded > keys, -np.inf)
        rounded[wrong] = np.nextafter(rounded[wrong], np.float32(way))
    return rounded


def changes(values: Array) -> Bools:
    """Return where a value differs from the one before it; the first always does."""
    changed = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=changed[1:])
    return changed
