"""One pass over some partitions: the part of a scan that an executor may run anywhere."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from streampr import threads
from streampr.engine.join import JoinCounts, Lookup
from streampr.sources.partitions import Progress, read_pieces
from streampr.sources.pieces import Partition, Piece, Request, Wanted


@dataclass
class Findings:
    """What a pass saw on the way to its reducer."""

    filled: set[str] = field(default_factory=set)
    """The names of the partitions that have rows."""
    remarks: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    join: JoinCounts = field(default_factory=JoinCounts)

    def merge(self, other: "Findings") -> None:
        self.filled |= other.filled
        self.take_remarks(other)
        self.join.merge(other.join)

    def take_remarks(self, other: "Findings | Request") -> None:
        self.remarks, self.notes = other.remarks | self.remarks, other.notes | self.notes


@dataclass(frozen=True)
class Selection:
    """What happens to pieces between their partition and a reducer."""

    lookup: Lookup | None = None

    def pieces(
        self,
        partitions: Sequence[Partition],
        columns: Wanted,
        findings: Findings,
        progress: Progress | None = None,
    ) -> Iterator[Piece]:
        wanted = self.lookup.wanted(columns) if self.lookup else columns
        pieces = read_pieces(partitions, wanted, findings.filled, progress)
        for piece in self.lookup.joined(pieces, findings.join) if self.lookup else pieces:
            yield piece
            findings.take_remarks(piece.request)


class Executor(Protocol):
    """A cluster. It is handed bytes, so that only its workers need to know streampr."""

    def run(self, job: bytes, partitions: Sequence[Partition], progress: Progress | None) -> bytes:
        """Call `run_task` on shares of the partitions, and `merge_tasks` on the results."""


def run_task(job: bytes, partitions: Sequence[Partition]) -> bytes:
    """Return the pickle of a reducer and its findings, from that of a reducer and a selection."""
    (reducer, selection), findings = pickle.loads(job), Findings()
    with threads.using(1):  # The worker's own threads run other tasks.
        reducer.add(selection.pieces(partitions, reducer.columns, findings))
        return pickle.dumps((reducer, findings))


def merge_tasks(results: Iterable[bytes]) -> bytes:
    loaded: Iterator[Any] = map(pickle.loads, results)
    reducer, findings = next(loaded)
    with threads.using(1):
        for other, more in loaded:
            reducer.merge(other)
            findings.merge(more)
        return pickle.dumps((reducer, findings))
