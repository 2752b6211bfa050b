"""A file of one NumPy array, which is the scores or the labels, whichever is wanted of it.

Its rows are read a batch at a time, and nothing is unpickled.
"""

import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from streampr.inputs.arrays import Array, first
from streampr.inputs.errors import InputError, reason_of, shown
from streampr.inputs.roles import SCORE, ColumnKind, of_kind
from streampr.sources.arrow import raw_batches_of
from streampr.sources.raw_batches import RawBatch, ReadContext
from streampr.sources.schema import ANY_INDEX, FieldPath, path_of
from streampr.sources.streams import Readable, Stream

_BATCH_BYTES = 1 << 23
_SUM_TOLERANCE = 1e-2
"""How far from 1 two probabilities may add up, if they were rounded or kept in half floats."""


class Header(NamedTuple):
    shape: tuple[int, ...]
    is_by_column: bool
    dtype: np.dtype[Any]

    @staticmethod
    def of(file: Readable) -> "Header":
        npy = np.lib.format
        is_first_version = npy.read_magic(file) == (1, 0)
        read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        return Header(*read(file))


def read_npy(stream: Stream, context: ReadContext) -> Iterator[RawBatch]:
    header = _checked_header(stream, context.source)
    name = _name_of_array(context)
    no_rows = np.empty((0, *header.shape[1:]), header.dtype)
    arrays = _by_name(no_rows, name, context)
    paths = [path_to(key, array.shape) for key, array in arrays.items()]
    is_unnamed = SCORE in context.wanted and context.wanted[SCORE] is None
    is_pair = is_unnamed and paths == [(name, ANY_INDEX)] and header.shape[1] == 2
    if is_pair and context.request.names_a_class:
        raise InputError(
            f"{context.source} has two columns, and does not say which is the positive class's.",
            'Give `score="score[0]"` if that class sorts first, and `score="score[1]"` if last.',
        )
    columns = context.resolve([(name,)] if is_pair else paths)
    tops = {str(column.path[0]) for column in columns.values()}
    row = 0
    for rows in _batches(stream, header):
        arrays = _by_name(_second_class(rows, row, context) if is_pair else rows, name, context)
        batch = pa.record_batch({key: column_of(arrays[key]) for key in tops or arrays})
        yield from raw_batches_of([batch], columns, context, row)
        row += len(rows)
    if not stream.at_end():
        cause = f"{context.source} holds several arrays, one after another."
        raise InputError(cause, "Save each in a file of its own, or all with numpy.savez.")


def path_to(name: str, shape: tuple[int, ...]) -> FieldPath:
    """Return the path to a value of an array. One with two axes is a column of lists."""
    return (name, ANY_INDEX) if len(shape) == 2 and shape[1] > 1 else (name,)


def column_of(array: Array) -> pa.Array:
    values = pa.array(array.reshape(-1).astype(array.dtype.newbyteorder("="), copy=False))
    wide = array.ndim == 2 and array.shape[1] > 1
    return pa.FixedSizeListArray.from_arrays(values, array.shape[1]) if wide else values


def _checked_header(stream: Stream, source: str) -> Header:
    try:
        header = Header.of(stream)
    except Exception as error:  # NumPy lets through whatever Python's parser raises.
        raise InputError(f"{source} cannot be read as a .npy file: {reason_of(error)}.") from None
    if header.dtype.hasobject:
        cause = f"{source} holds Python objects as a pickle, which is not safe to open."
        raise InputError(cause, "Save it as numbers or as text, as with array.astype(str).")
    shapes = [(*header.shape, *header.dtype[key].shape) for key in header.dtype.names or ()]
    for shape in shapes or [header.shape]:
        if len(shape) not in (1, 2) or shape[0] < 0 or min(shape[1:], default=1) < 1:
            cause = f"{source} has an array of shape {shape}."
            raise InputError(cause, "It must have a value, or a list, for every row.")
    return header


def _name_of_array(context: ReadContext) -> str:
    """Return the name under which the scores are wanted, or else the labels."""
    scores = of_kind(context.wanted, ColumnKind.SCORE)
    labels = of_kind(context.wanted, ColumnKind.LABEL)
    given = next(iter((scores or labels).values()), None)
    steps = path_of(given or "")
    if steps and isinstance(steps[0], str):
        return steps[0]
    return "label" if labels and not scores else "score"


def _by_name(rows: Array, name: str, context: ReadContext) -> dict[str, Array]:
    """Return the fields of a structured array, its columns by position, or else itself."""
    if rows.dtype.names:
        return {field: rows[field] for field in rows.dtype.names}
    if not context.has_header:
        columns = rows.T if rows.ndim == 2 else [rows]
        return {str(position): column for position, column in enumerate(columns, 1)}
    if of_kind(context.wanted, ColumnKind.SCORE) and of_kind(context.wanted, ColumnKind.LABEL):
        raise InputError(
            f"{context.source} is a single NumPy array, and both scores and labels are needed.",
            "Give the file of the labels with `labels=` and `by_position=True`. If they are among "
            "its columns, give `header=False` and name columns by position, from 1.",
        )
    return {name: rows}


def _second_class(rows: Array, start: int, context: ReadContext) -> Array:
    """Return the second column of `predict_proba`. Two other columns have no such order."""
    sums = rows.sum(axis=1, dtype=float) if rows.dtype.kind in "fiub" else np.zeros(len(rows))
    if (is_other := np.abs(sums - 1) > _SUM_TOLERANCE).any():
        row = first(is_other)
        raise InputError(
            f"{context.source}, row {start + row}: {shown(rows[row].tolist())} are not the "
            "probabilities of two classes.",
            'Name the column of the positive class, from 0, as in `score="score[1]"`.',
        )
    context.notes["two columns"] = (
        f"The scores are the second column of {context.source}, which predict_proba gives to the "
        'class that sorts last. The first column is named "score[0]".'
    )
    return rows[:, 1]


def _batches(stream: Stream, header: Header) -> Iterator[Array]:
    """Yield the rows. An array that is stored column by column has to be loaded whole."""
    total, *width = header.shape
    row_bytes = header.dtype.itemsize * math.prod(width)
    step = max(total if header.is_by_column else _BATCH_BYTES // max(row_bytes, 1), 1)
    order: Literal["C", "F"] = "F" if header.is_by_column else "C"
    for start in range(0, total, step):
        rows = min(step, total - start)
        data = _read_exactly(stream, rows * row_bytes)
        yield np.ndarray((rows, *width), header.dtype, data, order=order)


def _read_exactly(stream: Stream, size: int) -> bytearray:
    """Read in parts, so that a damaged header cannot ask for more memory than the file has."""
    data = bytearray()
    while len(data) < size:
        if not (part := stream.read(min(size - len(data), _BATCH_BYTES))):
            raise EOFError("the array has fewer rows than its header says")
        data += part
    return data
