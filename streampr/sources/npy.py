"""Reads a .npy file, which holds one NumPy array.

A plain array has no column names, so it is offered under the name by which the scores are wanted,
or in a log of labels the labels. The rows are read a batch at a time, and nothing is unpickled.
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
"""How much of an array is read at a time. More spreads the cost of a batch, and takes memory."""
_SUM_TOLERANCE = 1e-2
"""How far from 1 two probabilities may add up, if they were rounded or kept in half floats."""


class ArrayHeader(NamedTuple):
    """What the header of a .npy file says about its array."""

    shape: tuple[int, ...]
    is_fortran_order: bool
    """Whether the array is stored column by column."""
    dtype: np.dtype[Any]


def read_array_header(file: Readable) -> ArrayHeader:
    """Read the header of a .npy file, and leave the file at the first byte of the array."""
    version = np.lib.format.read_magic(file)
    if version == (1, 0):
        shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, is_fortran_order, dtype = np.lib.format.read_array_header_2_0(file)
    return ArrayHeader(shape=shape, is_fortran_order=is_fortran_order, dtype=dtype)


def read_npy(stream: Stream, context: ReadContext) -> Iterator[RawBatch]:
    """Yield the rows of a .npy file, numbered from 0.

    If the array has two columns and the user has not named a score, it is taken for the result of
    `predict_proba`, and its second column is the score.
    """
    header = _read_checked_header(stream, context.source)
    array_name = _name_for_array(context)
    no_rows = np.empty((0, *header.shape[1:]), header.dtype)
    empty_columns = _split_into_columns(no_rows, array_name, context)
    paths = [path_of_array(name, array.shape) for name, array in empty_columns.items()]

    must_guess_score = SCORE in context.wanted and context.wanted[SCORE] is None
    is_matrix = paths == [(array_name, ANY_INDEX)]
    is_predict_proba = must_guess_score and is_matrix and header.shape[1] == 2
    if is_predict_proba and context.request.names_a_class:
        raise InputError(
            f"{context.source} has two columns, and does not say which is the positive class's.",
            'Give `score="score[0]"` if that class sorts first, and `score="score[1]"` if last.',
        )
    columns = context.resolve([(array_name,)] if is_predict_proba else paths)
    top_names = {str(column.path[0]) for column in columns.values()}

    first_row = 0
    for rows in _read_rows(stream, header):
        if is_predict_proba:
            rows = _second_probability(rows, first_row, context)
        arrays = _split_into_columns(rows, array_name, context)
        # If only constants are wanted, the batch still needs columns to have a length.
        names = top_names or arrays.keys()
        batch = pa.record_batch({name: as_arrow_column(arrays[name]) for name in names})
        yield from raw_batches_of([batch], columns, context, first_row)
        first_row += len(rows)
    if not stream.at_end():
        cause = f"{context.source} holds several arrays, one after another."
        raise InputError(cause, "Save each in a file of its own, or all with numpy.savez.")


def path_of_array(name: str, shape: tuple[int, ...]) -> FieldPath:
    """Return the path that a schema has for an array: that of a list if it has several columns."""
    return (name, ANY_INDEX) if _has_several_columns(shape) else (name,)


def as_arrow_column(array: Array) -> pa.Array:
    """Return an array as an Arrow column, with a list in each row if it has several columns."""
    native_dtype = array.dtype.newbyteorder("=")  # Arrow takes no other byte order.
    values = pa.array(array.reshape(-1).astype(native_dtype, copy=False))
    if _has_several_columns(array.shape):
        return pa.FixedSizeListArray.from_arrays(values, array.shape[1])
    return values


def _has_several_columns(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 and shape[1] > 1


def _read_checked_header(stream: Stream, source: str) -> ArrayHeader:
    """Read the header, and refuse an array that is pickled or whose shape is not a column's."""
    try:
        header = read_array_header(stream)
    except Exception as error:  # NumPy lets through whatever Python's parser raises.
        raise InputError(f"{source} cannot be read as a .npy file: {reason_of(error)}.") from None
    if header.dtype.hasobject:
        cause = f"{source} holds Python objects as a pickle, which is not safe to open."
        raise InputError(cause, "Save it as numbers or as text, as with array.astype(str).")

    shapes = [header.shape]
    if header.dtype.names:  # Each field of a structured array is a column, and may add axes.
        shapes = [(*header.shape, *header.dtype[name].shape) for name in header.dtype.names]
    for shape in shapes:
        is_vector_or_matrix = len(shape) == 1 or (len(shape) == 2 and shape[1] >= 1)
        if not is_vector_or_matrix or shape[0] < 0:
            cause = f"{source} has an array of shape {shape}."
            raise InputError(cause, "It must have a value, or a list, for every row.")
    return header


def _name_for_array(context: ReadContext) -> str:
    """Return the column name to give a plain array: that of the wanted scores, or else labels.

    For `score="proba[1]"` that is "proba". If the user gave no name, it is "score" or "label".
    """
    scores = of_kind(context.wanted, ColumnKind.SCORE)
    labels = of_kind(context.wanted, ColumnKind.LABEL)
    wanted_names = list((scores or labels).values())
    if wanted_names and wanted_names[0]:
        path = path_of(wanted_names[0])
        if path and isinstance(path[0], str):
            return path[0]
    return "label" if labels and not scores else "score"


def _split_into_columns(rows: Array, array_name: str, context: ReadContext) -> dict[str, Array]:
    """Return some rows of the array as named columns.

    A structured array has its fields. With `header=False`, the columns are named "1", "2" and so
    on. Any other array is a single column called `array_name`.
    """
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
    return {array_name: rows}


def _second_probability(rows: Array, first_row: int, context: ReadContext) -> Array:
    """Return the second of two columns, after a check that each row adds up to 1.

    Only the columns of `predict_proba` are known to have the positive class second. `first_row` is
    the number of the first row in the file.
    """
    is_numeric = rows.dtype.kind in "fiub"
    sums = rows.sum(axis=1, dtype=float) if is_numeric else np.zeros(len(rows))
    has_wrong_sum = np.abs(sums - 1) > _SUM_TOLERANCE
    if has_wrong_sum.any():
        row = first(has_wrong_sum)
        raise InputError(
            f"{context.source}, row {first_row + row}: {shown(rows[row].tolist())} are not the "
            "probabilities of two classes.",
            'Name the column of the positive class, from 0, as in `score="score[1]"`.',
        )
    context.notes["two columns"] = (
        f"The scores are the second column of {context.source}, which predict_proba gives to the "
        'class that sorts last. The first column is named "score[0]".'
    )
    return rows[:, 1]


def _read_rows(stream: Stream, header: ArrayHeader) -> Iterator[Array]:
    """Yield the array's rows in batches. An array in Fortran's order has to be loaded whole."""
    total_rows, *row_shape = header.shape
    row_bytes = header.dtype.itemsize * math.prod(row_shape)
    order: Literal["C", "F"]
    if header.is_fortran_order:
        order = "F"
        batch_rows = total_rows
    else:
        order = "C"
        batch_rows = _BATCH_BYTES // max(row_bytes, 1)
    batch_rows = max(batch_rows, 1)
    for start in range(0, total_rows, batch_rows):
        row_count = min(batch_rows, total_rows - start)
        data = _read_exactly(stream, row_count * row_bytes)
        yield np.ndarray((row_count, *row_shape), header.dtype, data, order=order)


def _read_exactly(stream: Stream, size: int) -> bytearray:
    """Return the next `size` bytes, or raise an `EOFError` if the stream has fewer.

    They are read in chunks, so that a damaged header cannot ask for more memory than the file has.
    """
    data = bytearray()
    while len(data) < size:
        chunk = stream.read(min(size - len(data), _BATCH_BYTES))
        if not chunk:
            raise EOFError("the array has fewer rows than its header says")
        data += chunk
    return data
