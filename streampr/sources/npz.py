"""NumPy's archives of arrays. Each array is a column, of lists if it has two axes."""

import zipfile
import zlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from streampr.inputs.errors import InputError, shown
from streampr.sources.arrow import raw_batches_of
from streampr.sources.npy import Header, column_of, path_to
from streampr.sources.raw_batches import RawBatch, ReadContext
from streampr.sources.streams import Seekable


def read_npz(source: Seekable, context: ReadContext) -> Iterator[RawBatch]:
    """Yield the rows, having loaded the wanted arrays whole. Nothing is unpickled."""
    try:
        with zipfile.ZipFile(source) as archive:
            members = {name.removesuffix(".npy"): name for name in archive.namelist()}
            headers = {name: Header.of(archive.open(member)) for name, member in members.items()}
            columns = context.resolve([path_to(name, head.shape) for name, head in headers.items()])
            names = {str(column.path[0]) for column in columns.values()}
            arrays = {name: np.lib.format.read_array(archive.open(members[name])) for name in names}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, NotImplementedError) as error:
        raise InputError(f"{context.source} cannot be read as a .npz file: {error}.") from None
    for name, array in arrays.items():
        if array.ndim not in (1, 2) or len(array) != max(
            map(len, map(np.atleast_1d, arrays.values()))
        ):
            cause = f"{context.source}: the array {shown(name)} has shape {array.shape}."
            raise InputError(cause, "Each array must have a value, or a list, for every row.")
    batch = pa.record_batch({name: column_of(array) for name, array in arrays.items()})
    yield from raw_batches_of([batch], columns, context, 0)
