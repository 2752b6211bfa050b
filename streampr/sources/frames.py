"""Reads the tables, streams and lazy queries of other libraries: pandas, Polars, Dask and so on.

None of those libraries is imported here. Only the wanted columns are computed and converted.
"""

import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyarrow as pa

from streampr.inputs.arrays import is_null
from streampr.inputs.errors import InputError, shown
from streampr.inputs.roles import ColumnKind, Role, without_kind
from streampr.sources.arrow import raw_batches_of
from streampr.sources.fields import paths_in
from streampr.sources.log import Log
from streampr.sources.python_rows import PythonColumns
from streampr.sources.raw_batches import RawBatch, ReadContext, ReadRequest
from streampr.sources.schema import Column, ColumnError

if TYPE_CHECKING:
    import pandas
    import pyspark.sql

Frame: TypeAlias = Any
"""Whatever passes `is_frame`. Its classes belong to libraries that need not be installed."""
SOURCES = (
    "Give a path, a URI, a folder, a glob, a Log, a data frame, a dict of columns, a pyarrow "
    "Dataset or Scanner, an Arrow stream, a database cursor, or an iterable of frames or of dicts."
)
"""The remedy for a source that cannot be read."""
_MAY_BE_TEXT = ColumnKind.COLUMN, ColumnKind.FEATURE, ColumnKind.VALUE
"""A column that is only shown or compared may hold any objects, which then become text."""
_CONVERSION_ERRORS = pa.ArrowException, TypeError, ValueError, OverflowError


@dataclass(frozen=True)
class Frames:
    """A `Partition` of frames, each read by its own schema. Rows count from 0."""

    name: str
    frames: Iterable[Frame]
    log: Log
    can_be_read_again: bool
    size = None

    @property
    def is_on_spark(self) -> bool:
        return isinstance(self.frames, list) and all(map(is_spark, self.frames))

    def read(self, request: ReadRequest) -> Iterator[RawBatch]:
        context = ReadContext(self.name, request, self.log, partition=self)
        readers = chain.from_iterable(_arrow_readers(frame, context) for frame in self.frames)
        row = 0
        try:
            for reader in readers:
                columns = context.resolve(list(paths_in(reader.schema)))
                for raw_batch in raw_batches_of(reader, columns, context, first_row=row):
                    row += raw_batch.rows
                    yield raw_batch
        except pa.ArrowException as error:
            raise InputError(f"{self.name} cannot be read as an Arrow table: {error}") from None

    def spooled(self, path: Path) -> "Frames":
        with path.open("wb") as file:
            for frame in self.frames:
                if hasattr(frame, "__arrow_c_stream__") and not holds_its_rows(frame):
                    for batch in pa.RecordBatchReader.from_stream(frame):
                        pickle.dump(batch, file)
                else:
                    pickle.dump(frame, file)
        return replace(self, frames=_FrameSpool(path), can_be_read_again=True)


@dataclass(frozen=True)
class _FrameSpool:
    """Frames in a temporary file that this process wrote."""

    path: Path

    def __iter__(self) -> Iterator[Frame]:
        with self.path.open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)


def is_instance_of(value: object, module: str, name: str) -> bool:
    """Say whether a value is of another library's class, without importing that library."""
    # If the library has not been imported, the class is an empty tuple, of which nothing is one.
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_frame(value: object) -> bool:
    """Say whether a value is a table or a stream of Arrow's kind, a dict of columns, or lazy."""
    return hasattr(value, "__arrow_c_stream__") or isinstance(value, Mapping) or _is_lazy(value)


def holds_its_rows(frame: object) -> bool:
    """Say whether a frame can be read again, and is no reader that gives its rows only once."""
    return hasattr(type(frame), "shape") or isinstance(frame, Mapping) or _is_lazy(frame)


def is_spark(frame: object) -> bool:
    return type(frame).__module__.startswith("pyspark.sql") and hasattr(frame, "mapInArrow")


def spark_columns(frame: "pyspark.sql.DataFrame", context: ReadContext) -> "pyspark.sql.DataFrame":
    """Return a Spark DataFrame with the wanted columns alone."""
    names = _wanted_top_level_names(frame.limit(0).toArrow().schema, context)
    quoted_names = ["`" + name.replace("`", "``") + "`" for name in names]
    return frame.select(*quoted_names)


def _is_lazy(frame: object) -> bool:
    """Say whether a frame is a query, whose rows are computed each time that they are read."""
    return (
        is_spark(frame)
        or is_instance_of(frame, "polars", "LazyFrame")
        or is_instance_of(frame, "pyarrow.dataset", "Dataset")
        or is_instance_of(frame, "pyarrow.dataset", "Scanner")
        or is_instance_of(frame, "dask.dataframe", "DataFrame")
    )


def _wanted_top_level_names(schema: pa.Schema, context: ReadContext) -> list[str]:
    columns = context.resolve(list(paths_in(schema)))
    return list(dict.fromkeys(str(column.path[0]) for column in columns.values()))


def _arrow_readers(frame: Frame, context: ReadContext) -> Iterator[pa.RecordBatchReader]:
    """Yield readers of a frame's rows. A lazy frame computes the wanted columns alone."""
    if is_instance_of(frame, "pandas", "DataFrame"):
        yield _from_pandas(frame, context)
    elif is_instance_of(frame, "dask.dataframe", "DataFrame"):
        with suppress(ColumnError):  # The columns may yet be nested, or in the index.
            columns = _resolve_by_name(frame.columns, context)
            frame = frame.iloc[:, _positions_of(columns)]
        for partition in frame.to_delayed():
            yield _from_pandas(partition.compute(), context)
    elif is_instance_of(frame, "polars", "DataFrame"):
        yield pa.RecordBatchReader.from_stream(_polars_columns(frame, context))
    elif is_instance_of(frame, "polars", "LazyFrame"):
        batches = _polars_columns(frame, context).collect_batches()
        yield from map(pa.RecordBatchReader.from_stream, batches)
    elif is_instance_of(frame, "pyarrow.dataset", "Dataset"):
        yield frame.scanner(columns=_wanted_top_level_names(frame.schema, context)).to_reader()
    elif is_instance_of(frame, "pyarrow.dataset", "Scanner"):
        yield frame.to_reader()
    elif is_spark(frame):
        yield spark_columns(frame, context).toArrow().to_reader()
    elif hasattr(frame, "__arrow_c_stream__"):
        yield pa.RecordBatchReader.from_stream(frame)
    elif isinstance(frame, Mapping):
        names = [str(name) for name in frame]
        yield _from_python(PythonColumns(names, list(frame.values())), context)
    elif isinstance(frame, PythonColumns):
        yield _from_python(frame, context)
    else:
        raise InputError(f"Cannot read a log from {shown(frame)}.", SOURCES)


def _resolve_by_name(names: Iterable[object], context: ReadContext) -> dict[Role, Column]:
    """Return the wanted columns, as far as the names of a frame's own columns can say."""
    return context.resolve([(str(name),) for name in names])


def _positions_of(columns: Mapping[Role, Column]) -> list[int]:
    return sorted({column.position for column in columns.values()})


def _convert_wanted_columns(
    names: Sequence[object], values_at: Callable[[int], Any], context: ReadContext
) -> pa.RecordBatchReader:
    """Convert only the wanted columns, as any other may hold what Arrow has no type for."""
    column_error = None
    try:
        wanted = _resolve_by_name(names, context)
        positions = _positions_of(wanted)
        strict_positions = _positions_of(without_kind(wanted, *_MAY_BE_TEXT))
    except ColumnError as error:
        # The wanted columns may be nested in others, which shows only once all are converted.
        column_error = error
        positions = list(range(len(names)))
        strict_positions = positions

    try:
        columns = [
            _as_arrow_column(values_at(position), may_be_text=position not in strict_positions)
            for position in positions
        ]
        column_names = [str(names[position]) for position in positions]
        return pa.table(columns, names=column_names).to_reader()
    except _CONVERSION_ERRORS as error:
        raise column_error or InputError(f"{context.source} cannot be converted: {error}") from None


def _from_pandas(source: "pandas.DataFrame", context: ReadContext) -> pa.RecordBatchReader:
    """Convert a frame of pandas, in which each named level of the index counts as a column."""
    index_levels = [name for name in source.index.names if name and name not in source]
    frame = source.reset_index(index_levels)
    return _convert_wanted_columns(frame.columns, lambda position: frame.iloc[:, position], context)


def _from_python(frame: PythonColumns, context: ReadContext) -> pa.RecordBatchReader:
    return _convert_wanted_columns(frame.names, frame.columns.__getitem__, context)


def _as_arrow_column(values: Any, *, may_be_text: bool) -> pa.Array | pa.ChunkedArray:
    """Convert a column. With `may_be_text`, values that Arrow has no type for become text.

    A matrix, such as that of `predict_proba`, is a column with a list in each row.
    """
    if isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1]:
        return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    try:
        # Rows that come from pandas have NaN for missing text. An array of floats needs no mask.
        is_plain = isinstance(values, np.ndarray) and values.dtype != object
        return pa.array(values, from_pandas=not is_plain)
    except _CONVERSION_ERRORS:
        if not may_be_text:
            raise
        return pa.array([None if _is_missing(cell) else str(cell) for cell in values], pa.string())


def _is_missing(cell: object) -> bool:
    return not isinstance(cell, Sized) and is_null(cell)


def _polars_columns(frame: Frame, context: ReadContext) -> Frame:
    """Return the wanted columns of a Polars frame, lazy or not.

    Arrow has no integers of 128 bits. Those become text, and lists or structs of them are left out.
    """
    polars = sys.modules["polars"]
    fields = []
    expressions = {}
    for name, dtype in frame.collect_schema().items():
        column = polars.selectors.by_name(name)
        try:
            empty_column = pa.table(polars.DataFrame(schema={name: dtype}))
            fields.append(empty_column.schema.field(0))
            expressions[name] = column
        except pa.ArrowInvalid:
            if dtype.is_integer():
                fields.append(pa.field(name, pa.string()))
                expressions[name] = column.cast(polars.String)
    names = _wanted_top_level_names(pa.schema(fields), context)
    return frame.select(expressions[name] for name in names)
