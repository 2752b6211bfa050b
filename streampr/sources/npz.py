"""Reads a .npz file, which is a zip archive of named NumPy arrays.

Each array is a column, and an array with several columns is a column of lists. The wanted arrays
are loaded whole, and nothing is unpickled.
"""

import zipfile
import zlib
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from streampr.inputs.arrays import Array
from streampr.inputs.errors import InputError, shown
from streampr.sources.arrow import raw_batches_of
from streampr.sources.npy import as_arrow_column, path_of_array, read_array_header
from streampr.sources.raw_batches import RawBatch, ReadContext
from streampr.sources.streams import Seekable


def read_npz(source: Seekable, context: ReadContext) -> Iterator[RawBatch]:
    """Yield the rows of a .npz file, numbered from 0."""
    try:
        with zipfile.ZipFile(source) as archive:
            entries = {
                entry.removesuffix(".npy"): entry
                for entry in archive.namelist()
                if entry.endswith(".npy")
            }
            paths = []
            for name, entry in entries.items():
                header = read_array_header(archive.open(entry))
                paths.append(path_of_array(name, header.shape))
            columns = context.resolve(paths)
            names = {str(column.path[0]) for column in columns.values()}
            arrays = {name: np.lib.format.read_array(archive.open(entries[name])) for name in names}
    except InputError:  # It is a ValueError too, and must keep its own message.
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, NotImplementedError) as error:
        raise InputError(f"{context.source} cannot be read as a .npz file: {error}.") from None
    _check_shapes(arrays, context.source)
    batch = pa.record_batch({name: as_arrow_column(array) for name, array in arrays.items()})
    yield from raw_batches_of([batch], columns, context, first_row=0)


def _check_shapes(arrays: Mapping[str, Array], source: str) -> None:
    """Raise unless every array has one or two axes, and as many rows as the longest array."""
    lengths = [len(np.atleast_1d(array)) for array in arrays.values()]
    for name, array in arrays.items():
        if array.ndim not in (1, 2) or len(array) != max(lengths):
            cause = f"{source}: the array {shown(name)} has shape {array.shape}."
            raise InputError(cause, "Each array must have a value, or a list, for every row.")
