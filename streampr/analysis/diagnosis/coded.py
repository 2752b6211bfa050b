"""A log's rows as a few small numbers each, which is all that the passes after the first need.

A diagnosis passes over its rows many times. Each pass fills a *sink*, such as the sums of
`sums.py`. `passes_over` codes the log once, and replays the coded rows for every pass.
"""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from typing import IO, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from streampr.analysis.diagnosis.space import SearchSpace
from streampr.columns.rows import RowReader
from streampr.engine.reducers import RowReducer
from streampr.engine.scan import Scan
from streampr.inputs.arrays import Array, Floats
from streampr.inputs.batch import Batch, Checked
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Key
from streampr.inputs.roles import GROUP
from streampr.sources.raw_batches import RawBatch

_MEMORY_SHARE = 1 / 8
_MOST_BYTES_IN_MEMORY = 128 << 20
"""Coded rows beyond that share of `memory=`, or beyond these bytes, go to a temporary file. The
rest of the memory is left for the sums."""
_UNKNOWN_PERIOD = -1
"""Stands for a period in which the first pass counted no row."""


class CodedRows(NamedTuple):
    """Some rows of the log. Each array has an entry for each row."""

    codes: list[Array]
    """The rows' codes in each column that is searched."""
    periods: Array
    """Indices into `SearchSpace.periods`."""
    classes: Array
    """`POSITIVES` or `NEGATIVES`."""
    cells: Array
    weights: Floats | None
    """They include `SearchSpace.weight_scales`. None if every row weighs 1."""
    buckets: Array | None
    """The bucket that each row's unit is hashed to. None without units."""


class Sink(Protocol):
    """What a pass fills. On a cluster each task fills a copy, and the copies are merged."""

    def add(self, rows: CodedRows) -> None: ...

    def merge(self, other: Self) -> None: ...


AnySink = TypeVar("AnySink", bound=Sink)


class Passes(Protocol):
    """Passes over the coded rows of one log, as often as it is asked to."""

    def run(self, sink: AnySink) -> AnySink:
        """Return the sink, or a copy of it, with all the rows."""


@contextmanager
def passes_over(scan: Scan, reader: RowReader, space: SearchSpace) -> Iterator[Passes]:
    """Read the log once more and keep its coded rows. A cluster reads the log for every pass."""
    from_log = _PassesOverLog(scan, reader, space)
    if scan.is_distributed:
        yield from_log
        return
    most_bytes = int(min(scan.query.memory_limit * _MEMORY_SHARE, _MOST_BYTES_IN_MEMORY))
    with SpooledTemporaryFile(most_bytes) as file:
        yield from_log.run(_CodedRowSpool(file))


class _PassesOverLog(NamedTuple):
    """The `Passes` that read and code the log itself each time."""

    scan: Scan
    reader: RowReader
    space: SearchSpace

    def run(self, sink: AnySink) -> AnySink:
        return self.scan.run(_Coder(self.reader, self.space, sink)).sink


class _CodedRowSpool:
    """A `Sink` that keeps the coded rows in a file, and then the `Passes` that replay them."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._chunk_count = 0

    def add(self, rows: CodedRows) -> None:
        pickle.dump(rows, self._file, pickle.HIGHEST_PROTOCOL)
        self._chunk_count += 1

    def merge(self, other: Self) -> None:
        other.run(self)

    def run(self, sink: AnySink) -> AnySink:
        self._file.seek(0)
        for _ in range(self._chunk_count):
            sink.add(pickle.load(self._file))
        return sink


class _Coder(RowReducer[CodedRows], Generic[AnySink]):
    """The reducer that codes a log's rows, and hands them to a sink."""

    def __init__(self, reader: RowReader, space: SearchSpace, sink: AnySink) -> None:
        super().__init__(reader)
        self.sink = sink
        self._space = space
        self._period_of_key: dict[Key, int] = {
            start: period for period, start in enumerate(space.periods)
        }

    def read(self, raw_batch: RawBatch) -> Checked:
        """Check some rows, and put in `values` their codes in each column and last their period."""
        rows = super().read(raw_batch)
        values = []
        with raw_batch.locating():
            for index, column in enumerate(self._space.slices.columns):
                values.append(column.read_codes(raw_batch, GROUP.at(index)))
        values.append(self._periods_of(rows, raw_batch.rows))

        [batch] = rows.batches
        if batch.kept is not None:
            values = [column[batch.kept] for column in values]
        return rows._replace(values=values)

    def prepare(self, chunk: list[Checked]) -> CodedRows:
        batch = Batch.joined([rows.batches[0] for rows in chunk])
        pieces_by_column = zip(*(rows.values for rows in chunk), strict=True)
        *codes, periods = map(np.concatenate, pieces_by_column)
        if periods.min(initial=0) == _UNKNOWN_PERIOD:
            raise InputError(
                "The log gained a period between two passes over it.",
                "Diagnose a log that is no longer being written, or give `until=`.",
            )

        classes = (~batch.positive).view(np.uint8)  # `NEGATIVES` is 1.
        weights = None
        if self._space.weight_scales is not None:
            weights = self._space.weight_scales.take(classes)
            if batch.weights is not None:
                weights = weights * batch.weights
        return CodedRows(
            codes=codes,
            periods=periods,
            classes=classes,
            cells=self._space.cells.cell_of(batch.scores).astype(np.uint16),
            weights=weights,
            buckets=batch.extras.get("units"),
        )

    def take(self, prepared: CodedRows) -> None:
        if len(prepared.periods):
            self.sink.add(prepared)

    def merge(self, other: Self) -> None:
        self.sink.merge(other.sink)

    def _periods_of(self, rows: Checked, row_count: int) -> Array:
        """Return the period of each row that was read, whether or not it was kept."""
        if rows.keys is None or not rows.keys.values:
            return np.zeros(row_count, np.int16)
        periods = [self._period_of_key.get(key, _UNKNOWN_PERIOD) for key in rows.keys.values]
        return np.array(periods, np.int16).take(rows.keys.codes)
