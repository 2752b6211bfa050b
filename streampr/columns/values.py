"""A batch's columns as numbers, or as their distinct values."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.inputs.arrays import Array, Bools
from streampr.inputs.errors import RowError
from streampr.inputs.labels import Categorical
from streampr.inputs.roles import Role
from streampr.sources.fields import is_text, python_values
from streampr.sources.raw_batches import RawBatch


def numbers(raw_batch: RawBatch, role: Role) -> Array:
    """Return a column of numbers, with NaN or None where one is missing."""
    column = raw_batch.columns[role]
    if is_text(column):
        return raw_batch.context.notation.read(column, role)
    require_plain(column, role)
    if column.null_count and pa.types.is_integer(column.type) and column.type.bit_width == 64:
        return raw_batch.context.notation.read(column.cast(pa.string()), role)  # NumPy would round.
    return as_numpy(column)


def as_numpy(column: pa.Array) -> Array:
    """Return numbers or bools. `to_numpy` imports pandas, which takes longer than most logs do."""
    if column.null_count or not len(column):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    if pa.types.is_boolean(column.type):
        return np.from_dlpack(column.cast(pa.uint8())).view(bool)
    return np.from_dlpack(column)


def as_categorical(column: pa.Array, role: Role) -> Categorical[object]:
    """Return a column as its distinct values, and each row's index among those."""
    if pa.types.is_nested(column.type):
        raise RowError(role, 0, column[0], f"is a {column.type}, not a single value")
    if not has_dictionary(column):
        column = pc.dictionary_encode(column, null_encoding="encode")
    return Categorical(python_values(column.dictionary), column.indices.to_numpy())


def has_dictionary(column: pa.Array) -> bool:
    """Say whether a column has a dictionary. Joined labels, and text to pass on, keep theirs."""
    return bool(pa.types.is_dictionary(column.type))


def as_mask(flags: pa.Array) -> Bools:
    """Return Arrow's bools as NumPy's, with false for null."""
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))


def require_plain(column: pa.Array, role: Role) -> None:
    """Raise unless a column holds numbers or bools."""
    kind = column.type
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        [value] = python_values(column[:1])
        raise RowError(role, 0, value, f"is a {kind}, not a number or text")
