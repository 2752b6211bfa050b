"""Tables and streams that are in this process's memory."""

import pickle
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from streampr.inputs.errors import InputError
from streampr.sources.arrow import pieces_of
from streampr.sources.fields import paths_in
from streampr.sources.log import Log
from streampr.sources.pieces import Demand, Piece, Request
from streampr.sources.schema import ColumnError


@dataclass(frozen=True)
class Frames:
    """Objects with `__arrow_c_stream__`, each read by its own schema. Rows count from 0."""

    name: str
    frames: Iterable[Any]
    log: Log
    can_be_read_again: bool
    size = None

    def read(self, demand: Demand) -> Iterator[Piece]:
        request, row = Request(self.name, demand, self.log, partition=self), 0
        try:
            for frame in self.frames:
                reader = _reader(frame, request)
                columns = request.resolve(list(paths_in(reader.schema)))
                for piece in pieces_of(reader, columns, request, row):
                    row += piece.rows
                    yield piece
        except pa.ArrowException as error:
            raise InputError(f"{self.name} cannot be read as an Arrow table: {error}") from None

    def spooled(self, path: Path) -> "Frames":
        with path.open("wb") as file:
            for frame in self.frames:
                for part in [frame] if is_table(frame) else pa.RecordBatchReader.from_stream(frame):
                    pickle.dump(part, file)
        return replace(self, frames=_Spool(path), can_be_read_again=True)


@dataclass(frozen=True)
class _Spool:
    """Frames in a temporary file that this process wrote."""

    path: Path

    def __iter__(self) -> Iterator[Any]:
        with self.path.open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)


def is_table(frame: object) -> bool:
    """Say whether a frame holds its rows, and is no reader that gives them only once."""
    return hasattr(type(frame), "shape")


def _reader(source: Any, request: Request) -> pa.RecordBatchReader:
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(source, pandas.DataFrame):
        return pa.RecordBatchReader.from_stream(source)
    # A pandas frame's own export would convert every column, and fail on any of mixed types.
    frame = source.reset_index([n for n in source.index.names if n and n not in source])
    unresolved = None
    try:
        columns = request.resolve([(str(name),) for name in frame.columns])
        frame = frame.iloc[:, sorted({column.position for column in columns.values()})]
    except ColumnError as error:  # They may yet be nested.
        unresolved = error
    try:
        return pa.Table.from_pandas(frame.rename(columns=str), preserve_index=False).to_reader()
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise unresolved or InputError(f"{request.source} cannot be converted: {error}") from None
