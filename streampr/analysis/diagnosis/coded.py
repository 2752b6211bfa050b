"""A log's rows as a few small numbers each, which is all that the passes after the first need."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from tempfile import SpooledTemporaryFile
from typing import IO, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from streampr.analysis.diagnosis.slices import Slices
from streampr.columns.rows import RowReader
from streampr.curves.cells import Cells
from streampr.engine.reducers import RowReducer
from streampr.engine.scan import Scan
from streampr.inputs.arrays import Array, Floats
from streampr.inputs.batch import Batch, Checked
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Key
from streampr.inputs.roles import GROUP
from streampr.sources.raw_batches import RawBatch

_MOST_IN_MEMORY = 1 << 27
"""Bytes of coded rows. More go to a temporary file."""


@dataclass(frozen=True)
class Strata:
    """Every axis of classes has the positives first."""

    slices: Slices
    periods: list[datetime]
    """Empty if the rows have no times. They are then all in one period."""
    cells: Cells
    parts: Floats
    """A row's part in AP, by class and cell."""
    weights: Floats | None
    """What each class's weights are multiplied by: a positive is to weigh about 1, and negatives
    are to stand for those that were not sampled. None if every row weighs 1."""
    has_units: bool
    first_immature: int | None = None
    """The first period that may still gain labels, if such rows are searched."""
    has_false_negatives: bool = False
    """Whether positives count as negatives in those periods until their labels come."""

    def is_immature(self, period: int) -> bool:
        return self.first_immature is not None and period >= self.first_immature

    @property
    def count(self) -> int:
        return max(len(self.periods), 1)


class CodedRows(NamedTuple):
    codes: list[Array]
    """In each column that is searched."""
    periods: Array
    classes: Array
    cells: Array
    weights: Floats | None
    buckets: Array | None


class Sink(Protocol):
    def add(self, rows: CodedRows) -> None: ...

    def merge(self, other: Self) -> None: ...


AnySink = TypeVar("AnySink", bound=Sink)


class Passes(Protocol):
    def run(self, sink: AnySink) -> AnySink:
        """Return the sink, or a copy of it, with all the rows."""


@contextmanager
def passes_over(scan: Scan, reader: RowReader, strata: Strata) -> Iterator[Passes]:
    """Read the log once more and keep its coded rows. A cluster keeps its own, and reads again."""
    if scan.is_distributed:
        yield _Scans(scan, reader, strata)
        return
    with SpooledTemporaryFile(int(min(scan.query.bytes / 8, _MOST_IN_MEMORY))) as file:
        yield _Scans(scan, reader, strata).run(_CodeSpool(file))


class _Scans(NamedTuple):
    scan: Scan
    reader: RowReader
    strata: Strata

    def run(self, sink: AnySink) -> AnySink:
        return self.scan.run(_Coder(self.reader, self.strata, sink)).sink


class _CodeSpool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._chunks = file, 0

    def add(self, rows: CodedRows) -> None:
        pickle.dump(rows, self._file, pickle.HIGHEST_PROTOCOL)
        self._chunks += 1

    def merge(self, other: Self) -> None:
        other.run(self)

    def run(self, sink: AnySink) -> AnySink:
        self._file.seek(0)
        for _ in range(self._chunks):
            sink.add(pickle.load(self._file))
        return sink


class _Coder(RowReducer[CodedRows], Generic[AnySink]):
    def __init__(self, reader: RowReader, strata: Strata, sink: AnySink) -> None:
        super().__init__(reader)
        self._strata, self.sink = strata, sink
        self._numbers: dict[Key, int] = {
            start: number for number, start in enumerate(strata.periods)
        }

    def read(self, raw_batch: RawBatch) -> Checked:
        rows, columns = super().read(raw_batch), self._strata.slices.columns
        with raw_batch.locating():
            codes = [column.read(raw_batch, GROUP.at(at)) for at, column in enumerate(columns)]
        starts, periods = rows.keys or ([], np.zeros(raw_batch.rows, np.intp))
        numbers = np.array([self._numbers.get(start, -1) for start in starts] or [0], np.int16)
        codes.append(numbers.take(periods))
        kept = rows.batches[0].kept
        return rows._replace(values=[each if kept is None else each[kept] for each in codes])

    def prepare(self, chunk: list[Checked]) -> CodedRows:
        batch, strata = Batch.joined([rows.batches[0] for rows in chunk]), self._strata
        *codes, periods = map(np.concatenate, zip(*(rows.values for rows in chunk), strict=True))
        if periods.min(initial=0) < 0:
            raise InputError("The log gained a period between two passes over it.")
        classes, weights = (~batch.positive).view(np.uint8), None
        cells = strata.cells.of(batch.scores).astype(np.uint16)
        if strata.weights is not None:
            weights = strata.weights.take(classes) * (1 if batch.weights is None else batch.weights)
        buckets = batch.extras.get("units")
        return CodedRows(codes, periods, classes, cells, weights, buckets)

    def take(self, prepared: CodedRows) -> None:
        if len(prepared.periods):
            self.sink.add(prepared)

    def merge(self, other: Self) -> None:
        self.sink.merge(other.sink)
