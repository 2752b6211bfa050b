"""Reducers: the objects that `Scan.run` feeds a log's rows to, and that hold the result.

A reducer knows nothing of files, filters, joins or where it runs. Most questions subclass
`RowReducer`, which checks the rows and shares the work among threads. A *chunk* is the list of
consecutive checked batches that one thread works on at a time.
"""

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
"""The default size of a chunk. Larger chunks take more memory, and smaller chunks more calls."""
_FULL_CHUNK = 0.9
"""The share of its size at which a chunk is full, so that it need not overshoot by a batch."""


class Reducer(Protocol):
    """What a scan hands its rows to.

    A reducer starts empty and can be pickled. On a cluster each task fills a copy, and the copies
    are then merged.
    """

    @property
    def columns(self) -> Roles:
        """The columns that the scan is to read."""

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        """Consume the batches of a pass, or of one task's part of a pass."""

    def merge(self, other: Self) -> None:
        """Add the rows of another copy, which is not used again."""


AnyReducer = TypeVar("AnyReducer", bound=Reducer)
Work = TypeVar("Work")
"""What `RowReducer.prepare` makes of a chunk, for `RowReducer.take` to add to the result."""


class RowReducer(ABC, Generic[Work]):
    """A reducer of checked rows, which does its heavy work on several threads.

    Each row goes through three steps:

    1. `read` checks the batches in order, on one thread.
    2. `prepare` works on chunks of the checked batches, on the pool of threads.
    3. `take` adds what was prepared to the result, in order again.

    So errors, notes and results are the same for any number of threads.
    """

    def __init__(self, reader: RowReader, chunk_scores: float | None = None) -> None:
        """Start without rows. `chunk_scores` is about how many scores a chunk is to have."""
        self.reader = deepcopy(reader)
        """A copy, since a reader remembers what it has seen, and the caller may use it again."""
        self._chunk_scores = chunk_scores or CHUNK_SCORES

    @property
    def columns(self) -> Roles:
        return self.reader.columns

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        for prepared in threads.ahead(self.prepare, self._checked_chunks(raw_batches), MOST_SORTS):
            self.take(prepared)

    def read(self, raw_batch: RawBatch) -> Checked:
        """Check a batch, and return its labels, scores and keys as arrays."""
        return self.reader.read(raw_batch)

    @abstractmethod
    def prepare(self, chunk: list[Checked]) -> Work:
        """Do the heavy work on a chunk. This runs on any thread, and must change nothing."""

    @abstractmethod
    def take(self, prepared: Work) -> None:
        """Add what `prepare` made of a chunk to the result."""

    def _checked_chunks(self, raw_batches: Iterable[RawBatch]) -> Iterator[list[Checked]]:
        """Check each batch, and yield the checked batches in chunks."""
        chunk: list[Checked] = []
        score_count = 0
        for rows in map(self.read, raw_batches):
            chunk.append(rows)
            # The 1 keeps batches without any scores from piling up without end.
            score_count += sum(len(batch.scores) for batch in rows.batches) + 1
            if score_count >= _FULL_CHUNK * self._chunk_scores:
                yield chunk
                chunk = []
                score_count = 0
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


class CheckingReducer(RowReducer[None]):
    """A reducer that only checks the rows, for a caller that wants what the `reader` records."""

    def prepare(self, chunk: list[Checked]) -> None:
        return None

    def take(self, prepared: None) -> None:
        return None

    def merge(self, other: Self) -> None:
        self.reader.merge(other.reader)
