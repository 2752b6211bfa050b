"""The bucket of each row's unit, such as its user. It is the same in every process and format."""

import zlib

import numpy as np

from streampr.inputs.arrays import Array, is_null
from streampr.inputs.ids import parse_id
from streampr.inputs.labels import Categorical

BUCKETS = 32
"""Enough to estimate a variance from their scatter, and few enough for a histogram of each."""
HASH = "crc32-splitmix-32"
"""The name that a state records. States whose units were hashed otherwise must not merge."""
NO_UNIT = 255
"""The bucket of a row without a unit. It is the highest value of the column's type."""


def buckets_of(units: Array | Categorical[object]) -> Array:
    """Return each unit's bucket, or `NO_UNIT` where it is missing. 7, 7.0 and "7" are one unit."""
    if not isinstance(units, Categorical):
        if units.dtype.kind in "iu" and units.min(initial=0) >= 0:
            return hash_to_buckets(units)
        units = Categorical.of(units, "units")
    texts = ["" if is_null(value) else parse_id(str(value)) for value in units.values]
    numbers = np.array([_as_whole_number(text) for text in texts], np.uint64)
    buckets = hash_to_buckets(numbers)
    buckets[[not text for text in texts]] = NO_UNIT
    return buckets.take(units.codes)


def hash_to_buckets(numbers: Array) -> Array:
    """Return a bucket for each whole number, by SplitMix64's mixing."""
    words = numbers.astype(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(factor)
    # The highest bits are the best mixed, so they choose the bucket.
    buckets: Array = (words // np.uint64(2**64 // BUCKETS)).astype(np.uint8)
    return buckets


def _as_whole_number(text: str) -> int:
    """Return the number that an id spells, so that "7" is the unit 7, or else its CRC-32."""
    if text.isascii() and text.isdigit() and len(text) < 20 and text == str(int(text)):
        return int(text)
    return zlib.crc32(text.encode(errors="backslashreplace"))
