"""Sorting and searching, the two steps that exact results spend their time in.

These functions stand between the rest of the package and the kernels. They allocate the output,
bring the arrays into the form that a kernel takes, and use NumPy where it is as fast. `loops` is
the compiled kernels if there are any, and `plain` is their specification in NumPy.
"""

import math
import time
from collections.abc import Sequence
from functools import cache
from typing import Literal

import numpy as np

from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.kernels import loops, plain

SearchSide = Literal["left", "right"]
"""As in `np.searchsorted`: whether a key goes before the scores that equal it, or after them."""

_FEW_VALUES = 1 << 10
"""Up to so many values, NumPy is as fast as a kernel."""
_TIMED_SCORES = 1 << 14
"""The size of the trial sorts. A larger trial would be steadier, but delay the first real sort."""
_TIMED_ROUNDS = 2
"""Each sort is timed so often and its best time counts, so that one slow run does not decide."""


def split_by_class(columns: Sequence[Array], masks: Sequence[Bools]) -> tuple[Array, Array]:
    """Return new arrays of the positives' values and of the negatives' values, in their order.

    Each batch has an array in `columns`, and in `masks` an array that is true for its positives.
    """
    dtype = np.result_type(*{column.dtype for column in columns})
    positive_counts = [np.count_nonzero(mask) for mask in masks]
    positive_total = sum(positive_counts)
    positives = np.empty(positive_total, dtype)
    negatives = np.empty(sum(map(len, masks)) - positive_total, dtype)

    positive_start = 0
    negative_start = 0
    for values, mask, positive_count in zip(columns, masks, positive_counts, strict=True):
        positive_end = positive_start + int(positive_count)
        negative_end = negative_start + len(mask) - int(positive_count)
        loops.split(
            as_kernel_array(mask, mask.dtype),
            as_kernel_array(values, dtype),
            positives[positive_start:positive_end],
            negatives[negative_start:negative_end],
        )
        positive_start = positive_end
        negative_start = negative_end
    return positives, negatives


def sort(scores: Array, weights: Floats | None = None) -> None:
    """Sort in place, with -0.0 made 0.0. Weights follow their scores, in any order within a tie."""
    if weights is not None:
        # With weights NumPy needs an `argsort` and two gathers, so the kernel pays sooner.
        kernels = loops if len(scores) > _FEW_VALUES // 4 else plain
        kernels.sort(scores, weights)
    elif len(scores) <= _FEW_VALUES or _numpy_is_faster(scores.dtype):
        plain.sort(scores)
    else:
        loops.sort(scores)


@cache
def _numpy_is_faster(dtype: np.dtype) -> bool:
    """Say whether NumPy sorts this type faster than the kernel, by a trial on first use.

    NumPy's sort is the faster on some CPUs, and six times slower on others.
    """
    sample = np.sin(np.arange(_TIMED_SCORES), dtype=dtype)  # Out of order, without a generator.
    best_seconds = {plain: math.inf, loops: math.inf}
    for _ in range(_TIMED_ROUNDS):
        for kernels in (plain, loops):
            scores = sample.copy()
            start = time.perf_counter()
            kernels.sort(scores)
            best_seconds[kernels] = min(best_seconds[kernels], time.perf_counter() - start)
    return best_seconds[plain] <= best_seconds[loops]


def merge_ascending(arrays: Sequence[Array]) -> Array:
    """Merge one or more ascending arrays, two at a time. A single array is not copied."""
    if len(arrays) == 1:
        return arrays[0]
    middle = len(arrays) // 2
    first = merge_ascending(arrays[:middle])
    second = merge_ascending(arrays[middle:])
    merged = np.empty(len(first) + len(second), np.result_type(first, second))
    loops.merge(as_kernel_array(first, merged.dtype), as_kernel_array(second, merged.dtype), merged)
    return merged


def scatter_by_code(values: Array, codes: Array, starts: Indices) -> Array:
    """Return the values in the stable order of their uint32 codes, as a counting sort does.

    `starts` has, for each code, the place in the result of the first value with that code.
    """
    scattered = np.empty(len(values), values.dtype)
    next_free_places = starts.copy()  # The kernel moves these on.
    loops.deal(codes, next_free_places, as_kernel_array(values, values.dtype), scattered)
    return scattered


def sums_from_top(mass: Floats, entries: Indices) -> Floats:
    """Return the sum of `mass[entry:]` for each of some ascending entries."""
    sums = np.empty(len(entries))
    loops.sum_from_top(as_kernel_array(mass, sums.dtype), entries, sums)
    return sums


def search(scores: Array, keys: Array, side: SearchSide) -> Indices:
    """Return `scores.searchsorted(keys, side)`, for keys that ascend too.

    With float64 keys among float32 scores, the result is that of comparing them in float64, but
    the scores are not copied.
    """
    if scores.dtype.itemsize < keys.dtype.itemsize:
        keys = as_float32(keys, side)
    if len(keys) <= _FEW_VALUES:
        return scores.searchsorted(keys, side)
    dtype = np.result_type(scores, keys)
    places = np.empty(len(keys), np.intp)
    loops.rank(
        as_kernel_array(scores, dtype), as_kernel_array(keys, dtype), side == "right", places
    )
    return places


def count_in_bins(
    low: Floats, high: Floats, positive: Bools, scores: Array, counts: Floats
) -> Indices:
    """Add rows to `counts` in place, and return the places of the rows that are in no bin.

    Bin i holds the scores from `low[i]` to `high[i]`, both included, and the bins ascend. `counts`
    has the axes (class, bin), with the positives first.
    """
    if scores.dtype.itemsize < low.dtype.itemsize:
        low = as_float32(low, "left")
        high = as_float32(high, "right")
    outside = np.empty(len(scores), np.intp)
    outside_count = loops.count_in_bins(
        as_kernel_array(low, low.dtype),
        as_kernel_array(high, high.dtype),
        as_kernel_array(positive, positive.dtype),
        as_kernel_array(scores, scores.dtype),
        counts,
        outside,
    )
    return outside[:outside_count]


def as_kernel_array(values: Array, dtype: np.dtype) -> Array:
    """Return an array as a kernel takes it: of this type, contiguous and aligned."""
    if values.dtype == dtype and values.flags.c_contiguous and values.flags.aligned:
        return values
    return values.astype(dtype, order="C")


def as_float32(keys: Array, side: SearchSide) -> Array:
    """Round each key to float32, so that a search from `side` gives it the same place as before.

    A search from the left counts the scores under a key, so the key is rounded up. A search from
    the right counts the scores up to and at a key, so the key is rounded down.
    """
    with np.errstate(over="ignore", under="ignore"):
        rounded = keys.astype(np.float32)
        if side == "left":
            went_wrong_way = rounded < keys
            direction = np.float32(np.inf)
        else:
            went_wrong_way = rounded > keys
            direction = np.float32(-np.inf)
        rounded[went_wrong_way] = np.nextafter(rounded[went_wrong_way], direction)
    return rounded


def differs_from_previous(values: Array) -> Bools:
    """Say which values differ from the value before. The first value always does."""
    differs = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=differs[1:])
    return differs
