"""The bucket of each row's unit, such as its user. It is the same in every process and format."""

import zlib

import numpy as np

from streampr.inputs.arrays import Array, is_null
from streampr.inputs.ids import parse_id
from streampr.inputs.labels import Categorical

BUCKETS = 32
HASH = "crc32-splitmix-32"
"""The name that a state records. States whose units were hashed otherwise must not merge."""
NO_UNIT = 255


def buckets_of(units: Array | Categorical[object]) -> Array:
    """Return each unit's bucket, or `NO_UNIT` where it is missing. 7, 7.0 and "7" are one unit."""
    if not isinstance(units, Categorical):
        if units.dtype.kind in "iu" and units.min(initial=0) >= 0:
            return spread(units)
        units = Categorical.of(units, "units")
    texts = ["" if is_null(value) else parse_id(str(value)) for value in units.values]
    buckets = spread(np.array(list(map(_number, texts)), np.uint64))
    buckets[[not text for text in texts]] = NO_UNIT
    return buckets.take(units.codes)


def spread(numbers: Array) -> Array:
    """Return a bucket for each whole number, by SplitMix64's mixing."""
    words = numbers.astype(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(factor)
    buckets: Array = (words // np.uint64(2**64 // BUCKETS)).astype(np.uint8)
    return buckets


def _number(text: str) -> int:
    if text.isascii() and text.isdigit() and len(text) < 20 and text == str(int(text)):
        return int(text)
    return zlib.crc32(text.encode(errors="backslashreplace"))
