"""Sorting and searching, the two steps that exact results spend their time in."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np

from streampr.inputs.arrays import Array, Bools, Indices

Side = Literal["left", "right"]

_WORTH_A_THREAD = 1 << 21
_ROWS_IN_CACHE = 1 << 15
_NEARLY_ALL = 0.97
_KEYS_PER_WINDOW = 1 << 10


def select(values: Array, mask: Bools) -> Array:
    """Return a copy of `values[mask]`, some three times as fast when the mask is irregular."""
    if len(values) <= _ROWS_IN_CACHE:
        return values.compress(mask)
    count = np.count_nonzero(mask)
    if count > _NEARLY_ALL * len(values):
        whole: Array = values[mask]  # It copies each stretch at once.
        return whole
    selected = np.empty(count, values.dtype)
    filled = 0
    for start in range(0, len(values), _ROWS_IN_CACHE):
        block = slice(start, start + _ROWS_IN_CACHE)
        (rows,) = mask[block].nonzero()
        values[block].take(rows, out=selected[filled : filled + len(rows)], mode="clip")
        filled += len(rows)
    return selected


def sort(values: Array, threads: int = min(os.cpu_count() or 1, 8)) -> None:
    """Sort in place. A large array is parted at its median, and the halves sorted side by side."""
    if threads < 2 or len(values) < _WORTH_A_THREAD:
        values.sort()
        return
    middle = len(values) // 2
    values.partition(middle)
    with ThreadPoolExecutor(1) as pool:
        lower = pool.submit(sort, values[:middle], threads // 2)
        sort(values[middle:], threads // 2)
        lower.result()


def search(scores: Array, keys: Array, side: Side) -> Indices:
    """Return `searchsorted` for ascending `keys`, compared in float64 without widening `scores`."""
    if scores.dtype.itemsize < keys.dtype.itemsize:
        keys = _as_float32(keys, side)
    if len(keys) <= _KEYS_PER_WINDOW:
        return scores.searchsorted(keys, side)
    # Each block of keys searches only the window that it spans, which stays in the cache.
    edges = [*scores.searchsorted(keys[::_KEYS_PER_WINDOW], side).tolist(), len(scores)]
    found = np.empty(len(keys), np.intp)
    for window, start in enumerate(range(0, len(keys), _KEYS_PER_WINDOW)):
        block, low, high = slice(start, start + _KEYS_PER_WINDOW), edges[window], edges[window + 1]
        np.add(scores[low:high].searchsorted(keys[block], side), low, out=found[block])
    return found


def _as_float32(keys: Array, side: Side) -> Array:
    """Round each key in the direction that keeps its place among float32 values."""
    with np.errstate(over="ignore", under="ignore"):
        rounded = keys.astype(np.float32)
        if side == "left":
            return np.where(rounded < keys, np.nextafter(rounded, np.float32(np.inf)), rounded)
        return np.where(rounded > keys, np.nextafter(rounded, np.float32(-np.inf)), rounded)


def changes(values: Array) -> Bools:
    """Return where a value differs from the one before it; the first always does."""
    changed = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=changed[1:])
    return changed
