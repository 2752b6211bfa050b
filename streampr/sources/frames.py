"""Tables, streams and lazy queries of other libraries in this process."""

import pickle
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyarrow as pa

from streampr.inputs.errors import InputError, shown
from streampr.inputs.roles import ColumnKind, Role, without_kind
from streampr.sources.arrow import pieces_of
from streampr.sources.fields import paths_in
from streampr.sources.log import Log
from streampr.sources.pieces import Cursor, Piece, Request
from streampr.sources.schema import Column, ColumnError

if TYPE_CHECKING:
    import pandas
    import pyspark.sql

Frame: TypeAlias = Any
"""Whatever passes `is_frame`. Its classes belong to libraries that need not be installed."""
SOURCES = (
    "Give a path, a URI, a folder, a glob, a Log, a data frame, a dict of columns, a pyarrow "
    "Dataset or Scanner, an Arrow stream, or an iterable of frames."
)
_MAY_BE_TEXT = ColumnKind.COLUMN, ColumnKind.FEATURE, ColumnKind.VALUE


@dataclass(frozen=True)
class Frames:
    """A `Partition` of frames, each read by its own schema. Rows count from 0."""

    name: str
    frames: Iterable[Frame]
    log: Log
    can_be_read_again: bool
    size = None

    def read(self, request: Request) -> Iterator[Piece]:
        cursor, row = Cursor(self.name, request, self.log, partition=self), 0
        try:
            for reader in (reader for frame in self.frames for reader in _readers(frame, cursor)):
                columns = cursor.resolve(list(paths_in(reader.schema)))
                for piece in pieces_of(reader, columns, cursor, row):
                    row += piece.rows
                    yield piece
        except pa.ArrowException as error:
            raise InputError(f"{self.name} cannot be read as an Arrow table: {error}") from None

    def spooled(self, path: Path) -> "Frames":
        with path.open("wb") as file:
            for frame in self.frames:
                is_stream = hasattr(frame, "__arrow_c_stream__") and not holds_its_rows(frame)
                for part in pa.RecordBatchReader.from_stream(frame) if is_stream else [frame]:
                    pickle.dump(part, file)
        return replace(self, frames=_Spool(path), can_be_read_again=True)


@dataclass(frozen=True)
class _Spool:
    """Frames in a temporary file that this process wrote."""

    path: Path

    def __iter__(self) -> Iterator[Frame]:
        with self.path.open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)


def is_a(value: object, module: str, name: str) -> bool:
    """Say whether a value is of another library's class, without importing that library."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_frame(value: object) -> bool:
    return hasattr(value, "__arrow_c_stream__") or isinstance(value, Mapping) or _is_lazy(value)


def holds_its_rows(frame: object) -> bool:
    """Say whether a frame can be read again, and is no reader that gives its rows only once."""
    return hasattr(type(frame), "shape") or isinstance(frame, Mapping) or _is_lazy(frame)


def is_spark(frame: object) -> bool:
    return type(frame).__module__.startswith("pyspark.sql") and hasattr(frame, "mapInArrow")


def spark_columns(frame: "pyspark.sql.DataFrame", cursor: Cursor) -> "pyspark.sql.DataFrame":
    """Return a Spark DataFrame with the wanted columns alone."""
    names = _top_names(frame.limit(0).toArrow().schema, cursor)
    return frame.select(*("`{}`".format(name.replace("`", "``")) for name in names))


def _is_lazy(frame: object) -> bool:
    kinds = (
        ("polars", "LazyFrame"),
        ("pyarrow.dataset", "Dataset"),
        ("pyarrow.dataset", "Scanner"),
        ("dask.dataframe", "DataFrame"),
    )
    return is_spark(frame) or any(is_a(frame, *kind) for kind in kinds)


def _top_names(schema: pa.Schema, cursor: Cursor) -> list[str]:
    columns = cursor.resolve(list(paths_in(schema)))
    return list(dict.fromkeys(str(column.path[0]) for column in columns.values()))


def _readers(frame: Frame, cursor: Cursor) -> Iterator[pa.RecordBatchReader]:
    """Yield a frame's rows. One that is lazy computes the wanted columns alone."""
    if is_a(frame, "pandas", "DataFrame"):
        yield _from_pandas(frame, cursor)
    elif is_a(frame, "dask.dataframe", "DataFrame"):
        with suppress(ColumnError):  # They may yet be nested, or in the index.
            columns = cursor.resolve([(str(name),) for name in frame.columns])
            frame = frame.iloc[:, sorted({column.position for column in columns.values()})]
        yield from (_from_pandas(part.compute(), cursor) for part in frame.to_delayed())
    elif is_a(frame, "polars", "LazyFrame"):
        empty = sys.modules["polars"].DataFrame(schema=frame.collect_schema())
        names = _top_names(pa.table(empty).schema, cursor)
        yield from map(pa.RecordBatchReader.from_stream, frame.select(names).collect_batches())
    elif is_a(frame, "pyarrow.dataset", "Dataset"):
        yield frame.scanner(columns=_top_names(frame.schema, cursor)).to_reader()
    elif is_a(frame, "pyarrow.dataset", "Scanner"):
        yield frame.to_reader()
    elif is_spark(frame):
        yield spark_columns(frame, cursor).toArrow().to_reader()
    elif hasattr(frame, "__arrow_c_stream__"):
        yield pa.RecordBatchReader.from_stream(frame)
    elif isinstance(frame, Mapping):
        try:
            table = pa.table({str(name): _as_column(values) for name, values in frame.items()})
            yield table.to_reader()
        except (pa.ArrowException, TypeError, OverflowError) as error:
            raise InputError(f"{cursor.source} cannot be converted: {error}") from None
    else:
        raise InputError(f"Cannot read a log from {shown(frame)}.", SOURCES)


def _as_column(values: object) -> object:
    """A matrix, such as that of `predict_proba`, is a column with a list in each row."""
    if isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1]:
        return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    return values


def _with_mixed_cells_as_text(
    frame: "pandas.DataFrame", columns: Mapping[Role, Column]
) -> "pandas.DataFrame":
    """Return a frame in which a column that is only shown or compared may hold any objects."""
    counted = {column.position for column in without_kind(columns, *_MAY_BE_TEXT).values()}
    for position in {column.position for column in columns.values()} - counted:
        cells = frame.iloc[:, position]
        try:
            if cells.dtype == object:
                pa.array(cells, from_pandas=True)
        except (pa.ArrowException, TypeError, ValueError, OverflowError):
            frame = frame.copy(deep=False)
            frame.isetitem(position, cells.map(str, na_action="ignore"))
    return frame


def _from_pandas(source: "pandas.DataFrame", cursor: Cursor) -> pa.RecordBatchReader:
    # A pandas frame's own export would convert every column, and fail on any of mixed types.
    frame = source.reset_index([n for n in source.index.names if n and n not in source])
    unresolved = None
    try:
        columns = cursor.resolve([(str(name),) for name in frame.columns])
        frame = _with_mixed_cells_as_text(frame, columns)
        frame = frame.iloc[:, sorted({column.position for column in columns.values()})]
    except ColumnError as error:  # They may yet be nested.
        unresolved = error
    try:
        return pa.Table.from_pandas(frame.rename(columns=str), preserve_index=False).to_reader()
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise unresolved or InputError(f"{cursor.source} cannot be converted: {error}") from None
