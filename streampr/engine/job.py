"""One pass over some partitions: the part of a scan that an executor may run anywhere."""

import pickle
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Protocol

from streampr import threads
from streampr.accumulators.origin import in_one_currency
from streampr.columns.lists import with_one_tag
from streampr.columns.predicted import Predicted, PredictedSeen
from streampr.engine.filters import Filter
from streampr.engine.join import JoinCounts, Lookup
from streampr.engine.label_columns import LabelColumns
from streampr.engine.labels import OwnLabels
from streampr.engine.reducers import Reducer
from streampr.inputs.labels import Verdict
from streampr.inputs.roles import LABEL, Roles
from streampr.sources.raw_batches import Partition, RawBatch, ReadContext, ReadRequest
from streampr.sources.reading import Progress, read_raw_batches


@dataclass
class Findings:
    """What a pass saw on the way to its reducer."""

    filled: set[str] = field(default_factory=set)
    """The names of the partitions that have rows."""
    passed: int = 0
    """The rows that passed a filter."""
    immature: int = 0
    later: dict[str, float] = field(default_factory=dict)
    """By partition, the earliest time of its rows that are too late or too young to be counted."""
    pruned: set[str] = field(default_factory=set)
    """The names of the partitions of which a part was passed over unread."""
    currencies: dict[str, str] = field(default_factory=dict)
    remarks: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    odd_times: dict[str, Counter[str]] = field(default_factory=dict)
    join: JoinCounts = field(default_factory=JoinCounts)
    predicted: PredictedSeen = field(default_factory=PredictedSeen)

    def merge(self, other: "Findings") -> None:
        self.filled |= other.filled
        self.pruned |= other.pruned
        for name, time in other.later.items():
            self.note_later(name, time)
        self.currencies = in_one_currency(self.currencies, other.currencies)
        self.passed += other.passed
        self.immature += other.immature
        self.take_remarks(other)
        self.join.merge(other.join)
        self.predicted.merge(other.predicted)

    def note_later(self, name: str, time: float) -> None:
        self.later[name] = min(time, self.later.get(name, time))

    def take_remarks(self, other: "Findings | ReadContext") -> None:
        self.remarks, self.notes = other.remarks | self.remarks, other.notes | self.notes
        while other.odd_times:
            column, evidence = other.odd_times.popitem()
            self.odd_times.setdefault(column, Counter()).update(evidence)


@dataclass(frozen=True)
class RowPipeline:
    """What happens to batches between their partition and a reducer."""

    filter: Filter
    labels: Lookup | OwnLabels | None = None
    absent: Verdict | None = None
    """What a row counts as if its label is not known, or None to leave the row out."""
    ends_suffice: bool = False
    """As in a `ReadRequest`."""
    probability: Roles = field(default_factory=dict)
    has_sparse_labels: bool = False
    """As in a `ReadRequest`."""
    tag: object = None
    """If the labels are lists of tags and there is one column of scores, the positive tag."""
    predicted: Predicted | None = None
    label_columns: LabelColumns | None = None
    names_a_class: bool = False
    """As in a `ReadRequest`."""

    def wanted(self, columns: Roles) -> Roles:
        """Return the columns to read for a reducer that needs these."""
        needed = self._needed(columns)
        return needed if self.label_columns is None else self.label_columns.wanted(needed)

    def _needed(self, columns: Roles) -> Roles:
        """Return those that the batches have before they are filtered and joined."""
        predicted = self.predicted.columns if self.predicted else {}
        columns = {**columns, **self.probability, **predicted}
        return {**(self.labels.wanted(columns) if self.labels else columns), **self.filter.columns}

    def raw_batches(
        self,
        partitions: Sequence[Partition],
        columns: Roles,
        findings: Findings,
        progress: Progress | None = None,
    ) -> Iterator[RawBatch]:
        by_position = isinstance(self.labels, Lookup) and not self.labels.id
        needs_all_rows = by_position or (self.label_columns and not self.label_columns.ids)
        may_match = self.filter.may_match if self.filter and not needs_all_rows else None
        request = ReadRequest(
            self.wanted(columns),
            may_match=may_match,
            ends_suffice=self.ends_suffice,
            has_sparse_labels=self.has_sparse_labels,
            has_tags=self.tag is not None,
            names_a_class=self.names_a_class,
        )
        raw_batches = read_raw_batches(
            partitions, request, findings.filled, progress, findings.pruned
        )
        if self.label_columns and self.label_columns.borrowed(self._needed(columns)):
            raw_batches = self.label_columns.added_to(raw_batches, self._needed(columns))
        if by_position:
            raw_batches = findings.join.numbered(raw_batches)
        if self.predicted:
            raw_batches = map(partial(self.predicted.watched, seen=findings.predicted), raw_batches)
        if self.filter:
            raw_batches = self._filtered(raw_batches, findings)
        if self.predicted:
            raw_batches = map(
                partial(self.predicted.converted, seen=findings.predicted), raw_batches
            )
        if self.tag is not None and LABEL in columns:
            raw_batches = map(self._with_one_tag, raw_batches)
        if isinstance(labels := self.labels, Lookup):
            raw_batches = labels.joined(raw_batches, self.absent, findings.join)
            if labels.missed:
                raw_batches = chain(
                    raw_batches, labels.missed.raw_batches(columns, self.filter, findings.join.met)
                )
        elif labels:
            raw_batches = map(partial(labels.labelled, absent=self.absent), raw_batches)
        for raw_batch in raw_batches:
            yield raw_batch
            findings.take_remarks(raw_batch.context)
            for role, sign in raw_batch.context.notation.currencies.items():
                findings.currencies[str(role)] = sign

    def _with_one_tag(self, raw_batch: RawBatch) -> RawBatch:
        with raw_batch.locating():
            return with_one_tag(raw_batch, self.tag)

    def _filtered(self, raw_batches: Iterable[RawBatch], findings: Findings) -> Iterator[RawBatch]:
        for raw_batch, immature, later in map(self.filter.apply, raw_batches):
            findings.take_remarks(raw_batch.context)
            findings.passed += raw_batch.rows
            findings.immature += immature
            findings.note_later(raw_batch.context.source, later)
            if raw_batch.rows or raw_batch.skipped:
                yield raw_batch


class Executor(Protocol):
    """A cluster, with the partitions that it is to read."""

    def sample(self) -> Sequence[Partition]:
        """Return partitions that this process can read the first rows of."""

    def run(self, job: bytes, wanted: Roles, progress: Progress | None) -> bytes:
        """Call `run_task` on shares of the partitions, and `merge_tasks` on the results."""


def run_task(job: bytes, partitions: Sequence[Partition]) -> bytes:
    """Return the pickle of a reducer and its findings, from that of a reducer and a selection."""
    (reducer, selection), findings = pickle.loads(job), Findings()
    with threads.using(1):  # The worker's own threads run other tasks.
        reducer.add(selection.raw_batches(partitions, reducer.columns, findings))
        return pickle.dumps((reducer, findings))


def merge_tasks(results: Iterable[bytes]) -> bytes:
    loaded: Iterator[tuple[Reducer, Findings]] = map(pickle.loads, results)
    reducer, findings = next(loaded)
    with threads.using(1):
        for other, more in loaded:
            reducer.merge(other)
            findings.merge(more)
        return pickle.dumps((reducer, findings))
