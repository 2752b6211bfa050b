"""Finds the values in Arrow's nested types, and reduces Arrow's many types to a few plain ones.

The readers call `paths_in` to list the columns of an Arrow schema, and `pick` to get the values at
one of those paths. Both understand Spark ML's vectors and pandas' periods and intervals. The values
are *plain* (see `plain`), so that later code need not know every type that Arrow has.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.inputs.arrays import Array, Indices
from streampr.inputs.errors import InputError, RowError, shown
from streampr.inputs.roles import Role
from streampr.sources.cells import DENSE_VECTOR, SPARSE_VECTOR, text_at
from streampr.sources.schema import ANY_INDEX, CLASS_FIELD, FieldPath, OfClass, Step

Route: TypeAlias = tuple[pa.Field | int, ...]
"""A `FieldPath` that has each Arrow field, with its metadata, in place of the field's name."""

_VECTOR_FIELDS = "type", "size", "indices", "values"
"""The fields of the struct in which Spark ML stores a vector."""
_UUID_BYTES = 16
"""Binary values of this fixed size are taken to be UUIDs, which Parquet stores that way."""
_LIST_TYPES = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


def paths_in(fields: Iterable[pa.Field]) -> Iterator[FieldPath]:
    """Yield the path to each single value in a schema or a struct.

    >>> list(paths_in(pa.schema({"id": pa.int64(), "proba": pa.list_(pa.float64())})))
    [('id',), ('proba', -1)]
    """
    for route in routes_in(fields):
        yield tuple(step if isinstance(step, int) else step.name for step in route)


def nested_paths_in(fields: Iterable[pa.Field]) -> list[FieldPath]:
    """Return the paths in a schema that lead through a struct."""
    paths = []
    for path in paths_in(fields):
        if any(isinstance(step, str) for step in path[1:]):
            paths.append(path)
    return paths


def routes_in(fields: Iterable[pa.Field]) -> Iterator[Route]:
    """Yield the route to each single value in a schema or a struct, in the order of `paths_in`."""
    for field in fields:
        is_interval = bool(pandas_settings(field).get("closed"))
        if is_interval and not pa.types.is_dictionary(field.type):
            yield (field,)  # An interval is a value, besides being a struct of its two ends.
        yield from _routes_below(field.type, (field,))


def _routes_below(data_type: pa.DataType, route: Route) -> Iterator[Route]:
    """Yield `route`, which leads to a value of `data_type`, extended to each single value in it."""
    data_type = getattr(data_type, "storage_type", data_type)  # Look through an extension type.
    if _is_spark_vector(data_type):
        yield (*route, ANY_INDEX)
    elif pa.types.is_struct(data_type):
        for route_in_struct in routes_in(data_type):
            yield route + route_in_struct
    elif isinstance(data_type, _LIST_TYPES) and not pa.types.is_map(data_type):
        yield from _routes_below(data_type.value_type, (*route, ANY_INDEX))
    else:
        yield route


def pick(batch: pa.RecordBatch, path: FieldPath, is_time: bool = False) -> pa.Array:
    """Return the plain values at `path`, with null where a parent is null or a list is too short.

    With `is_time`, a period of pandas becomes the time of its start, and otherwise its name.
    """
    array = batch.column(path[0])
    if len(path) == 1:
        settings = pandas_settings(batch.schema.field(path[0]))
        if settings:
            return _pandas_values_as_text(array, settings, is_time)
    for step in path[1:]:
        array = _follow_step(plain(array), step)
    array = plain(array)
    return _vectors_as_lists(array) if _is_spark_vector(array.type) else array


def pick_inside(array: pa.Array, path: FieldPath, role: Role) -> pa.Array:
    """Return the plain values at a path into maps, or into lists and objects written as text.

    No schema has vouched for this path, so raise a `RowError` about `role` if it cannot be
    followed, or if it does not end at single values.
    """
    for depth, step in enumerate(path):
        if is_text(array):
            return _pick_inside_cells(array, path[depth:], role)
        if array.null_count == len(array):
            return array
        try:
            array = plain(_follow_step(array, step))
        except (pa.ArrowException, OverflowError):
            row = pc.index(array.is_valid(), True).as_py()
            raise RowError(role, row, array[row].as_py(), f"has no {shown(step)} in it") from None
    if pa.types.is_nested(array.type) and len(array):
        raise RowError(role, 0, array[0].as_py(), "is not a single value")
    return array


def _pick_inside_cells(cells: pa.Array, path: FieldPath, role: Role) -> pa.Array:
    """Parse each cell of text as a list or an object, and return the values at `path` as text."""
    texts = []
    for row, cell in enumerate(cells.to_pylist()):
        try:
            text = text_at(cell, path)
        except ValueError as error:
            raise RowError(role, row, cell, str(error)) from None
        # JSON can spell a lone surrogate, which UTF-8 cannot hold.
        texts.append(None if text is None else text.encode(errors="backslashreplace"))
    return pa.array(texts, pa.string())


def _follow_step(array: pa.Array, step: Step) -> pa.Array:
    """Return the field, element or map value that `step` names in each row, or else null."""
    if isinstance(step, OfClass):
        return _elements_of_class(array, step.name)
    if pa.types.is_map(array.type):
        key = pa.scalar(str(step)).cast(array.type.key_type)
        return pc.map_lookup(array, key, "last")
    if isinstance(step, str):
        return pc.struct_field(array, [step])
    if _is_spark_vector(array.type):
        return _vector_elements(array, step)
    lengths = _list_lengths(array)
    starts = np.cumsum(lengths) - lengths
    return array.flatten().take(pa.array(starts + step, mask=lengths <= step))


def _elements_of_class(lists: pa.Array, name: str) -> pa.Array:
    """Return the struct in each list whose `CLASS_FIELD` is `name` in any case, or else null."""
    elements = lists.flatten()
    classes = plain(pc.struct_field(elements, [CLASS_FIELD])).cast(pa.string())
    is_match = pc.equal(pc.utf8_lower(classes), name.lower())
    matches = pc.indices_nonzero(is_match).to_numpy()
    row_of_match = rows_of_items(lists)[matches]
    element_of_row = np.full(len(lists), -1)
    element_of_row[row_of_match] = matches
    return elements.take(pa.array(element_of_row, mask=element_of_row < 0))


def rows_of_items(lists: pa.Array) -> Indices:
    """Return the row that each item of the flattened lists comes from."""
    return np.repeat(np.arange(len(lists)), _list_lengths(lists))


def _list_lengths(lists: pa.Array) -> Array:
    """Return the length of each list, with 0 for a null."""
    return np.asarray(pc.list_value_length(lists).fill_null(0).to_numpy())


def _is_spark_vector(data_type: pa.DataType) -> bool:
    if not pa.types.is_struct(data_type):
        return False
    return sorted(field.name for field in data_type) == sorted(_VECTOR_FIELDS)


class _VectorEntries(NamedTuple):
    """A column of Spark ML's vectors as a sparse matrix in coordinate form, one vector to a row."""

    sizes: Array
    """The length of each vector, including the zeros that a sparse vector leaves out."""
    rows: Indices
    """For each stored value, the vector that it belongs to."""
    indices: Indices
    """For each stored value, its index in its vector."""
    values: Array


def _vector_entries(vectors: pa.Array) -> _VectorEntries:
    """Unpack a column of Spark ML's vectors, each of which may be dense or sparse."""
    vector_types = pc.struct_field(vectors, "type").fill_null(DENSE_VECTOR)
    is_sparse = vector_types.to_numpy() == SPARSE_VECTOR
    values = pc.struct_field(vectors, "values")
    lengths = _list_lengths(values)
    rows = np.repeat(np.arange(len(vectors)), lengths)

    # A dense vector stores its values in order. A sparse vector stores their indices too.
    starts = np.cumsum(lengths) - lengths
    indices = np.arange(len(rows)) - starts[rows]
    sparse_indices = pc.struct_field(vectors, "indices").filter(pa.array(is_sparse))
    indices[is_sparse[rows]] = sparse_indices.flatten().to_numpy()

    sparse_sizes = pc.struct_field(vectors, "size").fill_null(0).to_numpy()
    return _VectorEntries(
        sizes=np.where(is_sparse, sparse_sizes, lengths),
        rows=rows,
        indices=indices,
        values=values.flatten().to_numpy(zero_copy_only=False),
    )


def _vector_elements(vectors: pa.Array, index: int) -> pa.Array:
    """Return the element at `index` of each Spark ML vector, or null if the vector is shorter."""
    entries = _vector_entries(vectors)
    is_wanted = entries.indices == index
    elements = np.zeros(len(vectors))
    elements[entries.rows[is_wanted]] = entries.values[is_wanted]
    return pa.array(elements, mask=entries.sizes <= index)


def _vectors_as_lists(vectors: pa.Array) -> pa.Array:
    """Return Spark ML's vectors as lists of floats, with the zeros of sparse vectors filled in."""
    entries = _vector_entries(vectors)
    offsets = np.concatenate([[0], np.cumsum(entries.sizes)])
    elements = np.zeros(offsets[-1])
    elements[offsets[entries.rows] + entries.indices] = entries.values
    return pa.LargeListArray.from_arrays(offsets, elements, mask=vectors.is_null())


def pandas_settings(field: pa.Field) -> dict[str, str]:
    """Return the settings of a field of pandas' periods or intervals, or {} for any other field.

    A period has the setting "freq", and an interval has "closed". Arrow gives the field an
    extension type if pandas has registered that type, and otherwise keeps the settings as metadata.
    """
    data_type = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if isinstance(data_type, pa.ExtensionType):
        extension_name = data_type.extension_name.encode()
        serialized = data_type.__arrow_ext_serialize__()
    else:
        metadata = field.metadata or {}
        extension_name = metadata.get(b"ARROW:extension:name")
        serialized = metadata.get(b"ARROW:extension:metadata")
    if extension_name not in (b"pandas.period", b"pandas.interval"):
        return {}
    settings: dict[str, str] = json.loads(serialized or "{}")
    return settings


def _pandas_values_as_text(array: pa.Array, settings: dict[str, str], is_time: bool) -> pa.Array:
    """Return periods or intervals as pandas prints them, given their `pandas_settings`."""
    if pa.types.is_dictionary(array.type):
        return _pandas_values_as_text(array.dictionary, settings, is_time).take(array.indices)
    if settings.get("closed"):
        return _intervals_as_text(plain(array), settings["closed"])
    return _periods_as_text(plain(array), settings["freq"], is_time)


def _intervals_as_text(intervals: pa.Array, closed: str) -> pa.Array:
    """Return intervals as text such as "(0, 5]". `closed` is left, right, both or neither."""
    opening = "[" if closed in ("left", "both") else "("
    closing = "]" if closed in ("right", "both") else ")"
    return _as_text(intervals, lambda ends: f"{opening}{ends['left']}, {ends['right']}{closing}")


def _periods_as_text(ordinals: pa.Array, frequency: str, is_time: bool) -> pa.Array:
    """Return the name of each period, such as "2026Q1", or with `is_time` the time of its start."""
    try:
        from pandas import Period
    except ModuleNotFoundError:
        remedy = "Install it: pip install pandas"
        raise InputError("A column holds periods that only pandas can read.", remedy) from None
    encoded = ordinals.dictionary_encode()  # Each distinct period is converted once.
    texts = []
    for ordinal in encoded.dictionary.to_pylist():
        period = Period(ordinal=ordinal, freq=frequency)
        texts.append(period.start_time.isoformat() if is_time else str(period))
    return pa.array(texts, pa.string()).take(encoded.indices)


def is_list(array: pa.Array) -> bool:
    return isinstance(array.type, _LIST_TYPES)


def is_text(array: pa.Array) -> bool:
    return bool(pa.types.is_string(array.type) or pa.types.is_large_string(array.type))


def is_dictionary_of_text(array: pa.Array) -> bool:
    return pa.types.is_dictionary(array.type) and is_text(array.dictionary)


def plain(array: pa.Array) -> pa.Array:
    """Return the values in one of the common types that the rest of streampr handles.

    Extension types, dictionaries and run-end encoding are unwrapped. Half floats, and a column of
    the type null, become float32. Decimals become float64, or text if their scale is 0, so that
    long ids keep every digit. Bytes become text. Any other array is returned as it is.
    """
    data_type = array.type
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    if pa.types.is_dictionary(data_type):
        return plain(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(data_type):
        return plain(pc.run_end_decode(array))
    if pa.types.is_float16(data_type) or pa.types.is_null(data_type):
        return array.cast(pa.float32())
    if pa.types.is_decimal(data_type):
        # Arrow's direct cast to float64 is often a unit off in the last place.
        digits = array.cast(pa.string())
        return digits.cast(pa.float64()) if data_type.scale else digits
    if data_type == pa.binary(_UUID_BYTES):
        return _as_text(array, lambda value: str(UUID(bytes=value)))
    if data_type in (pa.string_view(), pa.binary_view(), pa.binary(), pa.large_binary()):
        try:
            return array.cast(pa.large_string())
        except pa.ArrowInvalid:  # Some bytes are not UTF-8.
            return _as_text(array, lambda value: value.decode(errors="backslashreplace"))
    if pa.types.is_fixed_size_binary(data_type):
        return _as_text(array, bytes.hex)
    return array


def python_values(array: pa.Array) -> list[object]:
    """Return the values as Python's objects, or as text if they are times that Python cannot hold.

    Python's `datetime` has no nanoseconds.
    """
    try:
        return list(array.to_pylist())
    except ValueError:
        return list(array.cast(pa.string()).to_pylist())


def _as_text(array: pa.Array, format_value: Callable[[Any], str]) -> pa.Array:
    """Return a column of text, made by calling `format_value` on each value that is not null."""
    texts = [None if value is None else format_value(value) for value in array.to_pylist()]
    return pa.array(texts, pa.string())
