"""Columns of numbers as short text for a page. `unpackColumn` in points.js is the inverse."""

import base64
import zlib

import numpy as np

from streampr.inputs.arrays import Array

_WHOLE_NUMBER_LIMIT = 2**30
"""Whole numbers are below this in size, so that the difference of any two fits in an int32."""


def encode_column(values: Array) -> dict[str, object]:
    """Return a column as deflated bytes in base 64. Nothing is lost but the sign of a zero.

    If all its numbers are whole, it is stored as the int32 differences between neighbours, which
    are mostly small. Any other column is stored as float64.
    """
    values = values.astype(float)
    is_whole = bool(np.all((np.abs(values) < _WHOLE_NUMBER_LIMIT) & (values == np.rint(values))))
    stored = np.diff(values, prepend=0).astype("<i4") if is_whole else values.astype("<f8")
    # The numbers' first bytes, then their second ones and so on, compress far better than they do.
    bytes_by_number = stored.view(np.uint8).reshape(-1, stored.itemsize)  # Axes: (number, byte).
    planes = bytes_by_number.T.tobytes()
    # What repeats there is mostly runs of one byte, and those are the quickest to look for.
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    deflated = compressor.compress(planes) + compressor.flush()
    return {"is_whole": is_whole, "bytes": base64.b64encode(deflated).decode()}
