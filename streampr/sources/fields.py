"""Arrow's many types, nested or encoded, reduced to a few plain ones."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.inputs.errors import InputError
from streampr.sources.schema import ANY_INDEX, FieldPath

Steps = tuple[Any, ...]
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


def steps_in(fields: Iterable[pa.Field]) -> Iterator[Steps]:
    """Yield the same paths, with each field in place of its name."""
    for field in fields:
        if pandas_type(field).get("closed") and not pa.types.is_dictionary(field.type):
            yield (field,)  # An interval is a value, and has two fields as well.
        yield from _steps_below(field.type, (field,))


def _steps_below(kind: pa.DataType, steps: Steps) -> Iterator[Steps]:
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_struct(kind):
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
    array = plain(array)
    for step in path[1:]:
        if isinstance(step, str):
            array = plain(pc.struct_field(array, [step]))
        else:
            lengths = pc.list_value_length(array).fill_null(0).to_numpy()
            wanted = pa.array(np.cumsum(lengths) - lengths + step, mask=lengths <= step)
            array = plain(array.flatten().take(wanted))
    return array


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


def _written(array: pa.Array, write: Callable[[Any], str]) -> pa.Array:
    return pa.array(
        [value if value is None else write(value) for value in array.to_pylist()], pa.string()
    )
