"""Arrow's many types, nested or encoded, reduced to a few plain ones."""

from collections.abc import Callable, Iterable, Iterator
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.sources.schema import ANY_INDEX, FieldPath

_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


def paths_in(fields: Iterable[pa.Field]) -> Iterator[FieldPath]:
    """Yield the path to each single value in a schema or a struct."""
    for field in fields:
        yield from _paths_below(field.type, (field.name,))


def _paths_below(kind: pa.DataType, path: FieldPath) -> Iterator[FieldPath]:
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_struct(kind):
        yield from (path + below for below in paths_in(kind))
    elif isinstance(kind, _LISTS) and not pa.types.is_map(kind):
        yield from _paths_below(kind.value_type, (*path, ANY_INDEX))
    else:
        yield path


def pick(batch: pa.RecordBatch, path: FieldPath) -> pa.Array:
    """Return the plain values at `path`; null where a parent is null or a list is too short."""
    array = _plain(batch.column(path[0]))
    for step in path[1:]:
        if isinstance(step, str):
            array = _plain(pc.struct_field(array, [step]))
        else:
            lengths = pc.list_value_length(array).fill_null(0).to_numpy()
            wanted = pa.array(np.cumsum(lengths) - lengths + step, mask=lengths <= step)
            array = _plain(array.flatten()).take(wanted)
    return array


def is_text(array: pa.Array) -> bool:
    return bool(pa.types.is_string(array.type) or pa.types.is_large_string(array.type))


def _plain(array: pa.Array) -> pa.Array:
    kind, types = array.type, pa.types
    if isinstance(array, pa.ExtensionArray):
        return _plain(array.storage)
    if types.is_dictionary(kind):
        return _plain(array.dictionary).take(array.indices)
    if types.is_run_end_encoded(kind):
        return _plain(pc.run_end_decode(array))
    if types.is_float16(kind) or types.is_null(kind):
        return array.cast(pa.float32())
    if types.is_decimal(kind):
        # Arrow's direct cast to float64 is often a unit off in the last place.
        return array.cast(pa.string()).cast(pa.float64()) if kind.scale else array.cast(pa.string())
    if kind == pa.binary(16):
        return _written(array, lambda value: str(UUID(bytes=value)))
    if kind in (pa.string_view(), pa.binary_view(), pa.binary(), pa.large_binary()):
        try:
            return array.cast(pa.large_string())
        except pa.ArrowInvalid:
            return _written(array, lambda value: value.decode(errors="backslashreplace"))
    return _written(array, bytes.hex) if types.is_fixed_size_binary(kind) else array


def _written(array: pa.Array, write: Callable[[bytes], str]) -> pa.Array:
    return pa.array(
        [value if value is None else write(value) for value in array.to_pylist()], pa.string()
    )
