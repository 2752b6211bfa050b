"""NumPy's archives of arrays. Each array is a column, of lists if it has two axes."""

import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from streampr.inputs.arrays import Array
from streampr.inputs.errors import InputError, shown
from streampr.sources.arrow import pieces_of
from streampr.sources.pieces import Cursor, Piece
from streampr.sources.schema import ANY_INDEX, FieldPath
from streampr.sources.streams import Seekable


def read_npz(source: Seekable, cursor: Cursor) -> Iterator[Piece]:
    """Yield the rows, having loaded the wanted arrays whole. Nothing is unpickled."""
    source.seek(0)
    if b".npy" not in source.read(1 << 10):  # The name of the first member.
        raise InputError(
            f"{cursor.source} is a zip archive or an Excel workbook, and not a log.",
            "Unpack it, or save it as CSV, JSON Lines, Parquet or Arrow.",
        )
    try:
        with zipfile.ZipFile(source) as archive:
            members = {name.removesuffix(".npy"): name for name in archive.namelist()}
            paths = [_path(name, archive.open(member)) for name, member in members.items()]
            columns = cursor.resolve(paths)
            names = {str(column.path[0]) for column in columns.values()}
            arrays = {name: np.lib.format.read_array(archive.open(members[name])) for name in names}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, NotImplementedError) as error:
        raise InputError(f"{cursor.source} cannot be read as a .npz file: {error}.") from None
    for name, array in arrays.items():
        if array.ndim not in (1, 2) or len(array) != max(
            map(len, map(np.atleast_1d, arrays.values()))
        ):
            cause = f"{cursor.source}: the array {shown(name)} has shape {array.shape}."
            raise InputError(cause, "Each array must have a value, or a list, for every row.")
    batch = pa.record_batch({name: _column(array) for name, array in arrays.items()})
    yield from pieces_of([batch], columns, cursor, 0)


def _path(name: str, file: IO[bytes]) -> FieldPath:
    npy = np.lib.format
    read = (
        npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    )
    shape, _, _ = read(file)
    return (name, ANY_INDEX) if len(shape) == 2 and shape[1] > 1 else (name,)


def _column(array: Array) -> pa.Array:
    values = pa.array(array.reshape(-1).astype(array.dtype.newbyteorder("="), copy=False))
    wide = array.ndim == 2 and array.shape[1] > 1
    return pa.FixedSizeListArray.from_arrays(values, array.shape[1]) if wide else values
