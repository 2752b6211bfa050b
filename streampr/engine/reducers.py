"""What a scan feeds. A reducer knows nothing of files, filters, joins or where it runs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Generic, Protocol, Self, TypeVar

from streampr import threads
from streampr.accumulators.base import Accumulator
from streampr.accumulators.buffered import MOST_SORTS
from streampr.accumulators.prepared import Prepared
from streampr.columns.rows import RowReader
from streampr.inputs.batch import Checked
from streampr.inputs.roles import Roles
from streampr.sources.raw_batches import RawBatch

CHUNK_SCORES = 1 << 20


class Reducer(Protocol):
    """It starts empty and can be pickled. On a cluster each task fills a copy, and those merge."""

    @property
    def columns(self) -> Roles: ...

    def add(self, raw_batches: Iterable[RawBatch]) -> None: ...

    def merge(self, other: Self) -> None:
        """Add the rows of another, which is not used again."""


AnyReducer = TypeVar("AnyReducer", bound=Reducer)
Work = TypeVar("Work")
"""What a reducer has made of a chunk of rows, and has yet to take."""


class RowReducer(ABC, Generic[Work]):
    """A reducer of checked rows.

    Rows are checked in order on one thread, worked on in chunks by the others, and taken in order
    again. So errors, notes and results are the same for any number of threads.
    """

    def __init__(self, reader: RowReader, chunk_scores: float | None = None) -> None:
        self.reader = deepcopy(reader)
        self._chunk_scores = chunk_scores or CHUNK_SCORES

    @property
    def columns(self) -> Roles:
        return self.reader.columns

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        for prepared in threads.ahead(self.prepare, self._chunks(raw_batches), MOST_SORTS):
            self.take(prepared)

    def read(self, raw_batch: RawBatch) -> Checked:
        return self.reader.read(raw_batch)

    @abstractmethod
    def prepare(self, chunk: list[Checked]) -> Work:
        """Do the heavy work on some rows. This runs on any thread, and must change nothing."""

    @abstractmethod
    def take(self, prepared: Work) -> None: ...

    def _chunks(self, raw_batches: Iterable[RawBatch]) -> Iterator[list[Checked]]:
        chunk, scores = [], 0
        for rows in map(self.read, raw_batches):
            chunk.append(rows)
            scores += sum(len(batch.scores) for batch in rows.batches) + 1
            if scores >= 0.9 * self._chunk_scores:
                yield chunk
                chunk, scores = [], 0
        if chunk:
            yield chunk


class AccumulatingReducer(RowReducer[Prepared]):
    """A reducer that counts its rows in `pr`, a copy of an empty accumulator."""

    def __init__(
        self, reader: RowReader, empty: Accumulator, chunk_scores: float | None = None
    ) -> None:
        super().__init__(reader, chunk_scores)
        self.pr = empty.copy()

    def prepare(self, chunk: list[Checked]) -> Prepared:
        return self.pr._prepare(chunk)

    def take(self, prepared: Prepared) -> None:
        self.pr._add_without_rollback(prepared)


class ReadingOnly(RowReducer[None]):
    """A reducer that counts nothing, for the sake of what its reader notes."""

    def prepare(self, chunk: list[Checked]) -> None:
        return None

    def take(self, prepared: None) -> None:
        return None

    def merge(self, other: Self) -> None:
        self.reader.merge(other.reader)
