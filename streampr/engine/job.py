"""One pass over some partitions: the part of a scan that can run in any process.

`Scan` decides what a pass does, and puts that in a `RowPipeline`. It either runs the pipeline
itself, or hands an `Executor` a *job*: the pickle of an empty reducer and the pipeline. A *task* is
a job that is run on some of the partitions.
"""

import math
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
from streampr.engine.columns_from_labels import ColumnsFromLabels
from streampr.engine.filters import Filter
from streampr.engine.inline_labels import InlineLabels
from streampr.engine.lookup import JoinCounts, Lookup
from streampr.engine.reducers import Reducer
from streampr.inputs.labels import Verdict
from streampr.inputs.roles import LABEL, Roles
from streampr.sources.raw_batches import Partition, RawBatch, ReadContext, ReadRequest
from streampr.sources.reading import Progress, read_raw_batches


@dataclass
class Findings:
    """What a pass has seen on the way to its reducer, for `Scan` to check and report afterwards."""

    partitions_with_rows: set[str] = field(default_factory=set)
    """The names of the partitions that have rows, be they read or pruned."""
    pruned_partitions: set[str] = field(default_factory=set)
    """The names of the partitions in which the filter ruled out some rows unread."""
    passed_rows: int = 0
    """The rows that passed the filter. It stays 0 without a filter."""
    immature_rows: int = 0
    earliest_deferred: dict[str, float] = field(default_factory=dict)
    """By partition, the earliest time of a row that is too late or too young, or infinity."""
    currencies: dict[str, str] = field(default_factory=dict)
    """By role, the currency sign that the column is written with."""
    warnings: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    """The readers' first warning and first note on each subject."""
    odd_times: dict[str, Counter[str]] = field(default_factory=dict)
    """The sum of each partition's `ReadContext.odd_times`."""
    join: JoinCounts = field(default_factory=JoinCounts)
    predicted: PredictedSeen = field(default_factory=PredictedSeen)

    def merge(self, other: "Findings") -> None:
        """Add the findings of a later task."""
        self.partitions_with_rows |= other.partitions_with_rows
        self.pruned_partitions |= other.pruned_partitions
        self.passed_rows += other.passed_rows
        self.immature_rows += other.immature_rows
        for partition_name, time in other.earliest_deferred.items():
            self.record_deferred(partition_name, time)
        self.currencies = in_one_currency(self.currencies, other.currencies)
        self._add_remarks(other.warnings, other.notes, other.odd_times)
        self.join.merge(other.join)
        self.predicted.merge(other.predicted)

    def record_deferred(self, partition_name: str, time: float) -> None:
        """Record that a partition has a row at this time that is too late or too young."""
        earliest = self.earliest_deferred.get(partition_name, math.inf)
        self.earliest_deferred[partition_name] = min(time, earliest)

    def collect_remarks(self, context: ReadContext) -> None:
        """Take the warnings, notes and odd times that a partition's reader has recorded so far."""
        self._add_remarks(context.remarks, context.notes, context.odd_times)

    def _add_remarks(
        self, warnings: dict[str, str], notes: dict[str, str], odd_times: dict[str, Counter[str]]
    ) -> None:
        """Add remarks on new subjects. `odd_times` is emptied, so that it counts only once."""
        self.warnings = warnings | self.warnings
        self.notes = notes | self.notes
        while odd_times:
            column, evidence = odd_times.popitem()
            self.odd_times.setdefault(column, Counter()).update(evidence)


@dataclass(frozen=True)
class RowPipeline:
    """The steps that batches take between their partition and a reducer. See `raw_batches`."""

    filter: Filter
    labels: Lookup | InlineLabels | None = None
    """What gives the rows their labels, or None if the reducer gets any labels as they are read."""
    unlabelled_verdict: Verdict | None = None
    """What `labels` makes of a row whose label is not known, or None to leave the row out."""
    probability_column: Roles = field(default_factory=dict)
    """The column of sampling probabilities, if it is to be read."""
    positive_tag: object = None
    """If the labels are lists of tags and there is one column of scores, the positive tag."""
    predicted: Predicted | None = None
    """The column of predicted classes, if the scores are, or might be, confidences in those."""
    columns_from_labels: ColumnsFromLabels | None = None

    # These three are passed on in the `ReadRequest`, which describes them.
    ends_suffice: bool = False
    has_sparse_labels: bool = False
    names_a_class: bool = False

    def columns_to_read(self, columns: Roles) -> Roles:
        """Return the columns to read from the partitions, for a reducer that needs `columns`."""
        needed = self._columns_before_filter(columns)
        if self.columns_from_labels is None:
            return needed
        return self.columns_from_labels.columns_to_read(needed)

    def _columns_before_filter(self, columns: Roles) -> Roles:
        """Return the columns that batches must have by the time that they reach the filter."""
        needed: Roles = {**columns, **self.probability_column}
        if self.predicted:
            needed = {**needed, **self.predicted.columns}
        if self.labels:
            needed = self.labels.columns_to_read(needed)
        return {**needed, **self.filter.columns}

    def raw_batches(
        self,
        partitions: Sequence[Partition],
        columns: Roles,
        findings: Findings,
        progress: Progress | None = None,
    ) -> Iterator[RawBatch]:
        """Read the partitions, and yield their filtered and labelled rows with these columns.

        `findings` is filled on the way, and is complete once the last batch has been consumed.
        """
        raw_batches = self._read(partitions, columns, findings, progress)
        if self.predicted:  # Before the filter, so that it sees the classes of all rows.
            raw_batches = map(partial(self.predicted.watched, seen=findings.predicted), raw_batches)
        if self.filter:
            raw_batches = self._apply_filter(raw_batches, findings)
        if self.predicted:
            to_scores = partial(self.predicted.converted, seen=findings.predicted)
            raw_batches = map(to_scores, raw_batches)
        if self.positive_tag is not None and LABEL in columns:
            raw_batches = map(self._tags_to_labels, raw_batches)
        raw_batches = self._add_labels(raw_batches, columns, findings.join)

        for raw_batch in raw_batches:
            yield raw_batch
            # Only after the yield, since the reducer's parsing adds to the batch's context.
            findings.collect_remarks(raw_batch.context)
            for role, sign in raw_batch.context.notation.currencies.items():
                findings.currencies[str(role)] = sign

    def _read(
        self,
        partitions: Sequence[Partition],
        columns: Roles,
        findings: Findings,
        progress: Progress | None,
    ) -> Iterator[RawBatch]:
        """Return the unfiltered batches, with any columns from the labels and any positions."""
        from_labels = self.columns_from_labels
        joins_by_position = isinstance(self.labels, Lookup) and not self.labels.id_columns
        borrows_by_position = from_labels is not None and not from_labels.id_columns
        # Positions would shift if the reader passed over the rows that the filter rules out.
        may_prune = self.filter and not joins_by_position and not borrows_by_position
        request = ReadRequest(
            self.columns_to_read(columns),
            may_match=self.filter.may_match if may_prune else None,
            ends_suffice=self.ends_suffice,
            has_sparse_labels=self.has_sparse_labels,
            has_tags=self.positive_tag is not None,
            names_a_class=self.names_a_class,
        )
        raw_batches = read_raw_batches(
            partitions, request, findings.partitions_with_rows, progress, findings.pruned_partitions
        )
        needed = self._columns_before_filter(columns)
        if from_labels is not None and from_labels.borrowed(needed):
            raw_batches = from_labels.add_to(raw_batches, needed)
        if joins_by_position:
            raw_batches = findings.join.number_and_count(raw_batches)
        return raw_batches

    def _apply_filter(
        self, raw_batches: Iterable[RawBatch], findings: Findings
    ) -> Iterator[RawBatch]:
        """Yield what passes of each batch, if that has any rows or skipped rows to report."""
        for filtered in map(self.filter.apply, raw_batches):
            raw_batch = filtered.raw_batch
            findings.collect_remarks(raw_batch.context)
            findings.passed_rows += raw_batch.rows
            findings.immature_rows += filtered.immature
            findings.record_deferred(raw_batch.context.source, filtered.earliest_deferred)
            if raw_batch.rows or raw_batch.skipped:
                yield raw_batch

    def _tags_to_labels(self, raw_batch: RawBatch) -> RawBatch:
        """Replace each row's list of tags with one label: the positive tag, or else a negative."""
        with raw_batch.locating():
            return with_one_tag(raw_batch, self.positive_tag)

    def _add_labels(
        self, raw_batches: Iterator[RawBatch], columns: Roles, counts: JoinCounts
    ) -> Iterator[RawBatch]:
        """Return the batches with their labels, followed by any missed positives."""
        labels = self.labels
        if labels is None:
            return raw_batches
        if isinstance(labels, InlineLabels):
            label_rows = partial(labels.label_rows, unlabelled_verdict=self.unlabelled_verdict)
            return map(label_rows, raw_batches)
        joined = labels.join(raw_batches, self.unlabelled_verdict, counts)
        if labels.missed is None:
            return joined
        return chain(joined, labels.missed.raw_batches(columns, self.filter, counts.matched_labels))


class Executor(Protocol):
    """A cluster, with the partitions that it is to read."""

    def sample(self) -> Sequence[Partition]:
        """Return partitions from which this process can read the log's first rows."""

    def run(self, job: bytes, wanted: Roles, progress: Progress | None) -> bytes:
        """Call `run_task` on parts of the log, and return `merge_tasks` of the results.

        `wanted` are the columns that the job reads, for a cluster that has to select them first.
        """


def run_task(job: bytes, partitions: Sequence[Partition]) -> bytes:
    """Run a job on some partitions, and return the pickle of its reducer and its `Findings`."""
    reducer, pipeline = pickle.loads(job)
    findings = Findings()
    with threads.using(1):  # The worker's other threads run other tasks.
        reducer.add(pipeline.raw_batches(partitions, reducer.columns, findings))
        return pickle.dumps((reducer, findings))


def merge_tasks(results: Iterable[bytes]) -> bytes:
    """Merge one or more results of `run_task`, or of this function, into one such result."""
    loaded: Iterator[tuple[Reducer, Findings]] = map(pickle.loads, results)
    reducer, findings = next(loaded)
    with threads.using(1):
        for other_reducer, other_findings in loaded:
            reducer.merge(other_reducer)
            findings.merge(other_findings)
        return pickle.dumps((reducer, findings))
