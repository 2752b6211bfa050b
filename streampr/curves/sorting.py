"""Sorting and searching, the two steps that exact results spend their time in."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from streampr import threads
from streampr.inputs.arrays import Array, Bools, Indices

Side = Literal["left", "right"]

_WORTH_A_THREAD = 1 << 21
_ROWS_IN_CACHE = 1 << 17
_NEARLY_ALL = 0.97
_KEYS_PER_WINDOW = 1 << 10


def select(columns: Sequence[Array], masks: Sequence[Bools]) -> Array:
    """Return `values[mask]` of each, end to end, three times as fast where masks are irregular."""
    if len(columns) == 1 and len(columns[0]) <= _ROWS_IN_CACHE:
        return columns[0].compress(masks[0])
    counts = [np.count_nonzero(mask) for mask in masks]
    selected, filled = np.empty(sum(counts), np.result_type(*{c.dtype for c in columns})), 0
    for values, mask, count in zip(columns, masks, counts, strict=True):
        regular = count > _NEARLY_ALL * len(values)  # NumPy then copies each stretch at once.
        for start in range(0, len(values), _ROWS_IN_CACHE):
            block, wanted = (a[start : start + _ROWS_IN_CACHE] for a in (values, mask))
            block = block[wanted] if regular else block.take(wanted.nonzero()[0], mode="clip")
            selected[filled : filled + len(block)] = block
            filled += len(block)
    return selected


def sort(values: Array) -> None:
    """Sort in place. A large array is parted at medians, and the parts sorted side by side."""
    if len(values) < _WORTH_A_THREAD:
        values.sort()
        return
    parts = [values]
    while len(parts[0]) >= _WORTH_A_THREAD and 2 * len(parts) <= min(threads.allowed(), 8):
        parts = [half for halves in threads.ahead(_halves, parts, len(parts)) for half in halves]
    list(threads.ahead(np.ndarray.sort, parts, len(parts)))


def _halves(values: Array) -> list[Array]:
    values.partition(len(values) // 2)
    return np.split(values, [len(values) // 2])


def order_of_codes(codes: Array, count: int) -> Indices:
    """Return a stable `argsort` of numbers below `count`, by sorting each with its place."""
    bits = max(len(codes) - 1, 0).bit_length()
    dtype = np.uint32 if count << bits <= 1 << 32 else np.uint64
    packed: Array = codes.astype(dtype)
    packed <<= bits
    packed |= np.arange(len(codes), dtype=dtype)
    sort(packed)
    packed &= (1 << bits) - 1
    return packed.view(np.intp) if dtype is np.uint64 else packed.astype(np.intp)


def order_of(scores: Array) -> Indices:
    """Return `argsort`, which for float32 is twice as fast by way of the scores' bits."""
    if scores.itemsize > 4 or not _ROWS_IN_CACHE < len(scores) <= 1 << 32:
        return scores.argsort()
    bits = scores.view(np.int32)
    return order_of_codes((bits ^ (bits >> 31 | -(1 << 31))).view(np.uint32), 1 << 32)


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
