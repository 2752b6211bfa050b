"""The rows that a container keeps for the keys which have no accumulator of their own."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streampr import threads
from streampr.accumulators.buffered import MOST_SORTS, tallies_of
from streampr.accumulators.extras import summaries_of_key, summarised, with_imputed
from streampr.accumulators.keyed_rows import KeyedBatch, KeyedRows
from streampr.accumulators.prepared import Reduced
from streampr.curves.runs import LONG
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
"""Sorting shared rows holds them twice, and this bounds that."""
_MOST_PARTS = 1 << 14


class KeyCounts(NamedTuple):
    keys: list[Key]
    """Each key once."""
    places: list[Indices]
    """Where the keys of each part are among those."""
    sizes: Indices
    """The rows that each key was given."""


@dataclass(frozen=True, eq=False)
class SharedRows:
    """Immutable. Adding to it only keeps one more part, and reading it gathers the parts."""

    parts: tuple[KeyedRows, ...] = ()
    rows: int = 0
    most_keys: int = 0
    """At least the number of distinct keys."""
    rows_when_counted: int = 0
    """The rows that it had when they were last counted by key."""
    is_gathered: bool = False
    """Whether it has one part, in which each key comes once and has rows."""
    is_sorted: bool = False

    def plus(self, part: KeyedRows) -> "SharedRows":
        last = self.parts[-1].keys if self.parts else []
        new_keys = len(part.keys) - (len(last) if continues(part.keys, last) else 0)
        return SharedRows(
            parts=(*self.parts, part),
            rows=self.rows + int(part.sizes.sum()),
            most_keys=self.most_keys + new_keys,
            rows_when_counted=self.rows_when_counted,
        )

    @property
    def is_due_for_a_census(self) -> bool:
        """A census each time that the rows have doubled costs little for each row."""
        return self.rows > min(2 * self.rows_when_counted, MOST_ROWS) or self.has_many_parts

    @property
    def has_many_parts(self) -> bool:
        return len(self.parts) >= _MOST_PARTS

    @cached_property
    def census(self) -> KeyCounts:
        if not self.parts:
            return KeyCounts([], [], np.empty(0, np.intp))
        if self.is_gathered:
            [part] = self.parts
            return KeyCounts(part.keys, [np.arange(len(part.keys))], part.sizes)
        keys, places = numbered([part.keys for part in self.parts])
        all_sizes = np.concatenate([part.sizes for part in self.parts])
        sizes = np.bincount(np.concatenate(places), all_sizes, len(keys))
        return KeyCounts(keys, places, sizes.astype(np.intp))

    def counted(self) -> "SharedRows":
        """Return the rows with what their census has found."""
        return replace(self, most_keys=len(self.census.keys), rows_when_counted=self.rows)

    def gathered(self, without: Collection[Key] = ()) -> "SharedRows":
        """Return the rows in one part, less those of some keys."""
        keys, places, sizes = self.census
        is_kept = sizes > 0
        if without:
            is_kept &= np.array([key not in without for key in keys], bool)
        if not is_kept.any():
            return SharedRows()
        if is_kept.all() and self.is_gathered:
            return self
        if not is_kept.all():
            keys = [keys[place] for place in np.flatnonzero(is_kept).tolist()]
            new_places = np.where(is_kept, is_kept.cumsum() - 1, len(keys))
            places = [new_places[of_part] for of_part in places]
        rows = int(sizes[is_kept].sum())
        return SharedRows(
            parts=(KeyedRows.gathered(self.parts, places, keys),),
            rows=rows,
            most_keys=len(keys),
            rows_when_counted=rows,
            is_gathered=True,
            is_sorted=self.is_sorted,
        )

    def sorted(self, without: Collection[Key] = ()) -> "SharedRows":
        """Return the rows gathered, with each key's scores ascending."""
        if self.is_sorted:
            return self.gathered(without)
        # Sorting is done in place, so it needs a copy that no other container can be reading.
        source = replace(self, is_gathered=False) if self.is_gathered else self
        copy = source.gathered(without)
        parts = tuple(
            replace(part, batches=[batch.sorted() for batch in part.batches]) for part in copy.parts
        )
        return replace(copy, parts=parts, is_sorted=True)

    @property
    def has_columns(self) -> bool:
        """Whether the rows have weights, or any extra column besides their days and codes."""
        batches = (batch for part in self.parts for batch in part.batches)
        return any(batch.positives.columns.keys() - {DAYS, ROW_CODE} for batch in batches)

    @property
    def has_labelling(self) -> bool:
        return any(batch.has_labelling for part in self.parts for batch in part.batches)

    @property
    def has_probabilities(self) -> bool:
        return any(batch.has_probabilities for part in self.parts for batch in part.batches)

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
        """What the rows take while they are sorted, which holds them twice."""
        return 2 * sum(part.bytes for part in self.parts)

    @cached_property
    def pooled(self) -> list[list[Reduced]]:
        """The rows of all keys in sorted runs. Each item has a run for each class."""
        pooled = []
        for part in self.parts:
            count = 1 + int(part.sizes.sum()) // LONG
            by_class = [_pooled(batch, count) for batch in part.batches]
            pooled += [list(runs) for runs in zip(*by_class, strict=True)]
        return pooled


def rows_of_key(rows: KeyedRows, key: int) -> list[Batch | Reduced]:
    """Return the rows of the key that has this number, as its accumulator takes them."""

    def of_class(batch: KeyedBatch) -> Batch | Reduced:
        of_key = batch.batch_of(key)
        if batch.imputed is None:
            return of_key
        positives, negatives = tallies_of([(of_key.positive, of_key.scores, of_key.weights)])
        return Reduced(positives, negatives, of_key.totals, summaries_of_key(batch, key))

    return list(map(of_class, rows.batches))


def _pooled(batch: KeyedBatch, count: int) -> list[Reduced]:
    """Return a batch's rows in so many runs, of which the first has the totals."""

    def run(index: int) -> Reduced:
        positives = batch.positives.as_batch(_share(batch.positives.scores, index), positive=True)
        negatives = batch.negatives.as_batch(_share(batch.negatives.scores, index), positive=False)
        if index == 0 and len(batch.unlabelled.scores):
            unlabelled = batch.unlabelled.as_batch(slice(None), positive=False)
            negatives = negatives._replace(unlabelled=unlabelled)
        totals = batch.totals_of(0, len(batch.skipped)) if index == 0 else Totals()
        summaries = summarised([positives, negatives])
        if batch.imputed is not None and index == 0:
            summaries = with_imputed(summaries, total_imputed(batch.imputed))
        return Reduced(_tally(positives), _tally(negatives), totals, summaries)

    def _share(scores: Collection[float], index: int) -> slice:
        return slice(len(scores) * index // count, len(scores) * (index + 1) // count)

    return list(threads.ahead(run, range(count), min(count, MOST_SORTS)))


def _tally(batch: Batch) -> Tally:
    weights = None if batch.weights is None else batch.weights.copy()
    return Tally.of(batch.scores.copy(), weights).compacted()
