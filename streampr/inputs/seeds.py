"""Random draws that are the same on every run, because the rows themselves are the seed."""

import zlib

import numpy as np

from streampr.inputs.arrays import Array

_SEED_ROWS = 1000
"""The number of a batch's first values that are hashed for its seed. Hashing all would be slow."""


def rng_seeded_by(values: Array) -> "np.random.Generator":
    """Return a random generator whose draws depend only on the first of these values."""
    return np.random.default_rng(zlib.crc32(values[:_SEED_ROWS].tobytes()))
