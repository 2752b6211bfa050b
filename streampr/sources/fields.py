"""Arrow's many types, nested or encoded, reduced to a few plain ones."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.inputs.arrays import Array, Indices
from streampr.inputs.errors import InputError, RowError, shown
from streampr.inputs.roles import Role
from streampr.sources.cells import text_at
from streampr.sources.schema import ANY_INDEX, CLASS_FIELD, FieldPath, OfClass, Step

_VECTOR_FIELDS = "type", "size", "indices", "values"
Route: TypeAlias = tuple[pa.Field | int, ...]
"""The Arrow fields, and the `ANY_INDEX` of each list, that lead to a value."""
_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


def paths_in(fields: Iterable[pa.Field]) -> Iterator[FieldPath]:
    """Yield the path to each single value in a schema or a struct."""
    for steps in steps_in(fields):
        yield tuple(step if isinstance(step, int) else step.name for step in steps)


def nested_paths_in(fields: Iterable[pa.Field]) -> list[FieldPath]:
    """Return those of the paths that lead to a field of a struct."""
    return [path for path in paths_in(fields) if any(isinstance(step, str) for step in path[1:])]


def steps_in(fields: Iterable[pa.Field]) -> Iterator[Route]:
    """Yield the same paths, with each field in place of its name."""
    for field in fields:
        if pandas_type(field).get("closed") and not pa.types.is_dictionary(field.type):
            yield (field,)  # An interval is a value, and has two fields as well.
        yield from _steps_below(field.type, (field,))


def _steps_below(kind: pa.DataType, steps: Route) -> Iterator[Route]:
    kind = getattr(kind, "storage_type", kind)
    if _is_vector(kind):
        yield (*steps, ANY_INDEX)
    elif pa.types.is_struct(kind):
        yield from (steps + below for below in steps_in(kind))
    elif isinstance(kind, _LISTS) and not pa.types.is_map(kind):
        yield from _steps_below(kind.value_type, (*steps, ANY_INDEX))
    else:
        yield steps


def pick(batch: pa.RecordBatch, path: FieldPath, is_time: bool = False) -> pa.Array:
    """Return the plain values at `path`; null where a parent is null or a list is too short."""
    array = batch.column(path[0])
    if len(path) == 1 and (settings := pandas_type(batch.schema.field(path[0]))):
        return _from_pandas(array, settings, is_time)
    for step in path[1:]:
        array = _below(plain(array), step)
    array = plain(array)
    return _dense(array) if _is_vector(array.type) else array


def inside(array: pa.Array, path: FieldPath, role: Role) -> pa.Array:
    """Return the plain values at a path into maps, or into lists and objects written as text."""
    for at, step in enumerate(path):
        if is_text(array):
            return _inside_cells(array, path[at:], role)
        if array.null_count == len(array):
            return array
        try:
            array = plain(_below(array, step))
        except (pa.ArrowException, OverflowError):
            row = pc.index(array.is_valid(), True).as_py()
            raise RowError(role, row, array[row].as_py(), f"has no {shown(step)} in it") from None
    if pa.types.is_nested(array.type) and len(array):
        raise RowError(role, 0, array[0].as_py(), "is not a single value")
    return array


def _inside_cells(cells: pa.Array, path: FieldPath, role: Role) -> pa.Array:
    texts = []
    for row, cell in enumerate(cells.to_pylist()):
        try:
            text = text_at(cell, path)
        except ValueError as error:
            raise RowError(role, row, cell, str(error)) from None
        texts.append(text and text.encode(errors="backslashreplace"))
    return pa.array(texts, pa.string())


def _below(array: pa.Array, step: Step) -> pa.Array:
    if isinstance(step, OfClass):
        return _elements_of_class(array, step.name)
    if pa.types.is_map(array.type):
        return pc.map_lookup(array, pa.scalar(str(step)).cast(array.type.key_type), "last")
    if isinstance(step, str):
        return pc.struct_field(array, [step])
    if _is_vector(array.type):
        sizes, rows, places, values = _entries(array)
        chosen = np.zeros(len(array))
        chosen[rows[places == step]] = values[places == step]
        return pa.array(chosen, mask=sizes <= step)
    lengths = _lengths(array)
    return array.flatten().take(pa.array(np.cumsum(lengths) - lengths + step, mask=lengths <= step))


def _elements_of_class(lists: pa.Array, name: str) -> pa.Array:
    """Return each list's element of a class, or null if it has none."""
    elements = lists.flatten()
    classes = plain(pc.struct_field(elements, [CLASS_FIELD])).cast(pa.string())
    matches = pc.indices_nonzero(pc.equal(pc.utf8_lower(classes), name.lower())).to_numpy()
    owners = np.repeat(np.arange(len(lists)), _lengths(lists))[matches]
    places = np.full(len(lists), -1)
    places[owners] = matches
    return elements.take(pa.array(places, mask=places < 0))


def _lengths(lists: pa.Array) -> Array:
    return np.asarray(pc.list_value_length(lists).fill_null(0).to_numpy())


def _is_vector(kind: pa.DataType) -> bool:
    """Say whether a type is Spark ML's vector. A sparse one has `indices` for its `values`."""
    names = [field.name for field in kind] if pa.types.is_struct(kind) else []
    return sorted(names) == sorted(_VECTOR_FIELDS)


def _entries(vectors: pa.Array) -> tuple[Array, Indices, Indices, Array]:
    """Return the size of each vector, and the row, the place and the value of each entry."""
    kinds, sizes, indices, values = (pc.struct_field(vectors, name) for name in _VECTOR_FIELDS)
    lengths, is_sparse = _lengths(values), kinds.fill_null(1).to_numpy() == 0
    rows = np.repeat(np.arange(len(vectors)), lengths)
    places = np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
    places[is_sparse[rows]] = indices.filter(pa.array(is_sparse)).flatten().to_numpy()
    sizes = np.where(is_sparse, sizes.fill_null(0).to_numpy(), lengths)
    return sizes, rows, places, values.flatten().to_numpy(zero_copy_only=False)


def _dense(vectors: pa.Array) -> pa.Array:
    sizes, rows, places, values = _entries(vectors)
    starts = np.concatenate([[0], np.cumsum(sizes)])
    flat = np.zeros(starts[-1])
    flat[starts[rows] + places] = values
    return pa.LargeListArray.from_arrays(starts, flat, mask=vectors.is_null())


def pandas_type(field: pa.Field) -> dict[str, str]:
    """Return the settings of a period or an interval, whether or not pandas has been imported."""
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    metadata = field.metadata or {}
    name, settings = (metadata.get(b"ARROW:extension:" + key) for key in (b"name", b"metadata"))
    if isinstance(kind, pa.ExtensionType):
        name, settings = kind.extension_name.encode(), kind.__arrow_ext_serialize__()
    return json.loads(settings or "{}") if name in (b"pandas.period", b"pandas.interval") else {}


def _from_pandas(array: pa.Array, settings: dict[str, str], is_time: bool) -> pa.Array:
    """Return periods or intervals as pandas writes them. As a time, a period is its start."""
    if pa.types.is_dictionary(array.type):
        return _from_pandas(array.dictionary, settings, is_time).take(array.indices)
    array = plain(array)
    if closed := settings.get("closed"):
        left, right = "(["[closed in ("left", "both")], ")]"[closed in ("right", "both")]
        return _written(array, lambda ends: f"{left}{ends['left']}, {ends['right']}{right}")
    try:
        from pandas import Period
    except ModuleNotFoundError:
        remedy = "Install it: pip install pandas"
        raise InputError("A column holds periods that only pandas can read.", remedy) from None
    encoded = array.dictionary_encode()
    periods = [Period(ordinal=n, freq=settings["freq"]) for n in encoded.dictionary.to_pylist()]
    texts = [period.start_time.isoformat() if is_time else str(period) for period in periods]
    return pa.array(texts, pa.string()).take(encoded.indices)


def is_list(array: pa.Array) -> bool:
    return isinstance(array.type, _LISTS)


def is_text(array: pa.Array) -> bool:
    return bool(pa.types.is_string(array.type) or pa.types.is_large_string(array.type))


def is_coded_text(array: pa.Array) -> bool:
    return pa.types.is_dictionary(array.type) and is_text(array.dictionary)


def plain(array: pa.Array) -> pa.Array:
    kind, types = array.type, pa.types
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    if types.is_dictionary(kind):
        return plain(array.dictionary).take(array.indices)
    if types.is_run_end_encoded(kind):
        return plain(pc.run_end_decode(array))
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


def python_values(array: pa.Array) -> list[object]:
    """Return the values, with times as text if they have nanoseconds, which Python's lack."""
    try:
        return list(array.to_pylist())
    except ValueError:
        return list(array.cast(pa.string()).to_pylist())


def _written(array: pa.Array, write: Callable[[Any], str]) -> pa.Array:
    return pa.array(
        [value if value is None else write(value) for value in array.to_pylist()], pa.string()
    )
