"""Columns whose values lie stratum by stratum, and what is computed for all strata at once."""

import numpy as np

from streampr.curves.sorting import flat
from streampr.inputs.arrays import Array, Floats, Indices
from streampr.kernels import loops


def starts_of(sizes: Indices) -> Indices:
    """Return where each stratum starts, given how many values each has."""
    starts: Indices = sizes.cumsum() - sizes
    return starts


def places_within(sizes: Indices) -> Indices:
    """Return each value's place in its stratum, from 0.

    >>> places_within(np.array([2, 0, 3])).tolist()
    [0, 1, 0, 1, 2]
    """
    return np.arange(sizes.sum()) - starts_of(sizes).repeat(sizes)


def by_stratum(values: Array, strata: Array, sizes: Indices) -> Array:
    """Return the values stratum by stratum, and otherwise in their order, in O(n)."""
    arranged = np.empty(len(values), values.dtype)
    codes = flat(strata, np.dtype(np.uint32))
    loops.deal(codes, starts_of(sizes), flat(values, values.dtype), arranged)
    return arranged


def order_within(values: Floats, strata: Array) -> Indices:
    """Return the order that sorts by stratum and then by value. Ties come in any order."""
    by_value = values.argsort()
    return by_stratum(by_value, strata.take(by_value), np.bincount(strata))
