"""The rows that a container keeps for the keys which have no accumulator of their own."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streampr import threads
from streampr.accumulators.buffered import MOST_SORTS, tally_by_class
from streampr.accumulators.extras import summaries_of_key, summarise, with_imputed
from streampr.accumulators.keyed_rows import KeyedBatch, KeyedRows, SegmentedRows
from streampr.accumulators.prepared import Reduced
from streampr.curves.runs import LONG_RUN
from streampr.curves.tallies import RunsTable
from streampr.curves.tally import Tally
from streampr.curves.unlabelled import Imputed, total_imputed
from streampr.inputs.arrays import Indices
from streampr.inputs.batch import Batch, Totals
from streampr.inputs.classes import ROW_CODE
from streampr.inputs.days import DAYS
from streampr.inputs.keys import Key, continues, numbered

MANY_KEYS = 32
"""Fewer keys are as fast with an accumulator each."""
MOST_ROWS = 1 << 26
"""Sorting the shared rows holds them twice. This limit bounds the memory that it takes."""
_MOST_PARTS = 1 << 14
"""More parts are gathered into one, since each part takes memory for all its keys."""


class KeyCounts(NamedTuple):
    """The keys of all parts of some shared rows."""

    keys: list[Key]
    """Each key once."""
    indices_by_part: list[Indices]
    """For each part, the index in `keys` of each of the part's own keys."""
    sizes: Indices
    """The number of rows that each key was given."""


@dataclass(frozen=True, eq=False)
class SharedRows:
    """Immutable rows of many keys. Adding only keeps one more part, and reading gathers them."""

    parts: tuple[KeyedRows, ...] = ()
    rows: int = 0
    most_keys: int = 0
    """An upper bound on the number of distinct keys."""
    rows_when_counted: int = 0
    """The number of rows when they were last counted by key."""
    is_gathered: bool = False
    """Whether there is one part, in which each key comes once and has rows."""
    is_sorted: bool = False
    """Whether the rows are gathered, and each key's scores ascend."""

    def plus(self, part: KeyedRows) -> "SharedRows":
        """Return the rows with one more part."""
        new_keys = len(part.keys)
        last_keys = self.parts[-1].keys if self.parts else []
        if continues(part.keys, last_keys):
            new_keys -= len(last_keys)
        return SharedRows(
            parts=(*self.parts, part),
            rows=self.rows + int(part.sizes.sum()),
            most_keys=self.most_keys + new_keys,
            rows_when_counted=self.rows_when_counted,
        )

    @property
    def is_due_for_counting(self) -> bool:
        """Whether to count the rows by key again. Doing so when they have doubled costs little."""
        return self.rows > min(2 * self.rows_when_counted, MOST_ROWS) or self.has_many_parts

    @property
    def has_many_parts(self) -> bool:
        return len(self.parts) >= _MOST_PARTS

    @cached_property
    def key_counts(self) -> KeyCounts:
        if not self.parts:
            return KeyCounts(keys=[], indices_by_part=[], sizes=np.empty(0, np.intp))
        if self.is_gathered:
            [part] = self.parts
            return KeyCounts(part.keys, [np.arange(len(part.keys))], part.sizes)
        keys, indices_by_part = numbered([part.keys for part in self.parts])
        all_sizes = np.concatenate([part.sizes for part in self.parts])
        sizes = np.bincount(np.concatenate(indices_by_part), all_sizes, len(keys))
        return KeyCounts(keys, indices_by_part, sizes.astype(np.intp))

    def counted(self) -> "SharedRows":
        """Return the same rows, with the exact number of their keys in `most_keys`."""
        return replace(self, most_keys=len(self.key_counts.keys), rows_when_counted=self.rows)

    def gathered(self, without: Collection[Key] = ()) -> "SharedRows":
        """Return the rows in one part, less the rows of the keys in `without`."""
        keys, targets, sizes = self.key_counts
        is_kept = sizes > 0
        if without:
            is_kept &= np.array([key not in without for key in keys], bool)
        if not is_kept.any():
            return SharedRows()
        if is_kept.all() and self.is_gathered:
            return self

        if not is_kept.all():
            keys = [keys[index] for index in np.flatnonzero(is_kept).tolist()]
            dropped = len(keys)
            new_indices = np.where(is_kept, is_kept.cumsum() - 1, dropped)
            targets = [new_indices[old_indices] for old_indices in targets]
        rows = int(sizes[is_kept].sum())
        return SharedRows(
            parts=(KeyedRows.gather(self.parts, targets, keys),),
            rows=rows,
            most_keys=len(keys),
            rows_when_counted=rows,
            is_gathered=True,
            is_sorted=self.is_sorted,
        )

    def sorted(self, without: Collection[Key] = ()) -> "SharedRows":
        """Return the rows as `gathered` does, with each key's scores ascending."""
        if self.is_sorted:
            return self.gathered(without)
        # Sorting is done in place, so it needs a copy that no other container can be reading.
        # Gathering makes one, unless the rows are marked as gathered already.
        source = replace(self, is_gathered=False) if self.is_gathered else self
        private = source.gathered(without)
        sorted_parts = []
        for part in private.parts:
            batches = [batch.sorted() for batch in part.batches]
            sorted_parts.append(replace(part, batches=batches))
        return replace(private, parts=tuple(sorted_parts), is_sorted=True)

    def _batches(self) -> Iterator[KeyedBatch]:
        for part in self.parts:
            yield from part.batches

    @property
    def has_summed_columns(self) -> bool:
        """Whether the rows have weights, or any extra column besides their days and row codes."""
        return any(batch.positives.columns.keys() - {DAYS, ROW_CODE} for batch in self._batches())

    @property
    def has_labelling(self) -> bool:
        return any(batch.has_labelling for batch in self._batches())

    @property
    def has_probabilities(self) -> bool:
        return any(batch.has_probabilities for batch in self._batches())

    def without_labelling(self) -> "SharedRows":
        return replace(self, parts=tuple(part.without_labelling() for part in self.parts))

    def with_imputed(self, column: int, imputed: Imputed[RunsTable]) -> "SharedRows":
        """Return gathered rows with an estimate for each key's unlabelled rows of one model."""
        [part] = self.parts
        batches = list(part.batches)
        batches[column] = batches[column]._replace(imputed=imputed)
        return replace(self, parts=(replace(part, batches=batches),))

    @property
    def bytes(self) -> int:
        """The memory that the rows take while they are sorted, which holds them twice."""
        return 2 * sum(part.bytes for part in self.parts)

    @cached_property
    def pooled_runs(self) -> list[list[Reduced]]:
        """The rows of all keys together, in sorted runs. Each item has a run for each class."""
        pooled_runs = []
        for part in self.parts:
            run_count = 1 + int(part.sizes.sum()) // LONG_RUN
            runs_by_class = [_pool_keys(batch, run_count) for batch in part.batches]
            pooled_runs += [list(runs) for runs in zip(*runs_by_class, strict=True)]
        return pooled_runs


def rows_of_key(rows: KeyedRows, key_index: int) -> list[Batch | Reduced]:
    """Return one key's rows for each class, in the form that its accumulator takes."""
    rows_by_class: list[Batch | Reduced] = []
    for keyed_batch in rows.batches:
        batch = keyed_batch.batch_of(key_index)
        if keyed_batch.imputed is None:
            rows_by_class.append(batch)
        else:  # Only reduced rows can bring the estimate along, in their summaries.
            positives, negatives = tally_by_class([(batch.positive, batch.scores, batch.weights)])
            summaries = summaries_of_key(keyed_batch, key_index)
            rows_by_class.append(Reduced(positives, negatives, batch.totals, summaries))
    return rows_by_class


def _pool_keys(batch: KeyedBatch, run_count: int) -> list[Reduced]:
    """Return the rows of all keys in runs of equal length, which are sorted in parallel.

    The first run also has the totals and the unlabelled rows.
    """

    def slice_of_run(rows: SegmentedRows, run_index: int) -> slice:
        length = len(rows.scores)
        return slice(length * run_index // run_count, length * (run_index + 1) // run_count)

    def sort_run(run_index: int) -> Reduced:
        positive_part = slice_of_run(batch.positives, run_index)
        negative_part = slice_of_run(batch.negatives, run_index)
        positives = batch.positives.as_batch(positive_part, positive=True)
        negatives = batch.negatives.as_batch(negative_part, positive=False)

        is_first = run_index == 0
        if is_first and len(batch.unlabelled.scores):
            unlabelled = batch.unlabelled.as_batch(slice(None), positive=False)
            negatives = negatives._replace(unlabelled=unlabelled)
        totals = batch.totals_of(0, batch.key_count) if is_first else Totals()
        summaries = summarise([positives, negatives])
        if is_first and batch.imputed is not None:
            summaries = with_imputed(summaries, total_imputed(batch.imputed))
        return Reduced(_tally_of_copy(positives), _tally_of_copy(negatives), totals, summaries)

    return list(threads.ahead(sort_run, range(run_count), min(run_count, MOST_SORTS)))


def _tally_of_copy(batch: Batch) -> Tally:
    """Sort a copy of a batch's rows, which leaves the shared arrays as they are."""
    weights = None if batch.weights is None else batch.weights.copy()
    return Tally.from_rows(batch.scores.copy(), weights).compacted()
