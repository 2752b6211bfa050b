"""The rows of many keys, side by side in shared arrays.

An accumulator for each key would cost tens of microseconds for each batch and each figure. With
thousands of groups, classes or queries, that would be most of the time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from streampr.curves.gathering import Gathering, order_within, sort_each
from streampr.curves.segments import Segments
from streampr.curves.sorting import flat
from streampr.curves.tallies import RunsTable, Tallies
from streampr.curves.tally import Tally
from streampr.curves.unlabelled import Imputed, gathered_imputed
from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.inputs.batch import PROBABILITY, SCORED, Batch, Checked, Totals
from streampr.inputs.classes import ROW_CODE
from streampr.inputs.days import DAYS, NO_DAY
from streampr.inputs.keys import Key, with_one_list
from streampr.kernels import loops

_WEIGHTS = "weights"
_DRAWN_WITH = "drawn with"
"""The probability of an unlabelled row. Unlike a labelled row's, it is 0 where none was given."""
_DEFAULTS = {_DRAWN_WITH: 0, DAYS: NO_DAY}
"""Any other column is 1 where it lacks: a row weighs 1, was scored, and was sure of its label."""
_OF_POSITIVES = "amounts", ROW_CODE, SCORED
"""The negatives do not keep these columns, and so are sorted much faster."""


class SegmentedRows(NamedTuple):
    """Rows of one kind, such as the positives. Each key has a segment of them."""

    segments: Segments
    scores: Array
    columns: Mapping[str, Array] = {}
    """Their weights and their extra columns, by name."""

    @staticmethod
    def empty(keys: int) -> "SegmentedRows":
        return SegmentedRows(Segments.equal(keys, 0), np.empty(0, np.float32))

    @property
    def weights(self) -> Floats | None:
        return self.columns.get(_WEIGHTS)

    @property
    def probabilities(self) -> Floats | None:
        return self.columns.get(PROBABILITY, self.columns.get(_DRAWN_WITH))

    def weights_or_ones(self) -> Floats:
        return np.ones(len(self.scores)) if self.weights is None else self.weights

    @property
    def bytes(self) -> int:
        arrays = self.scores, self.segments.edges, *self.columns.values()
        return sum(array.nbytes for array in arrays)

    def between(self, first: int, end: int) -> "SegmentedRows":
        """Return a view of the rows of some consecutive keys."""
        part, segments = self.segments.between(first, end)
        columns = {name: column[part] for name, column in self.columns.items()}
        return SegmentedRows(segments, self.scores[part], columns)

    def sorted(self) -> "SegmentedRows":
        """Return the rows with each key's scores ascending. It may reuse their arrays."""
        if not self.columns:
            sort_each(self.scores, self.segments)
            return self
        order = order_within(self.scores, self.segments)
        columns = {name: column.take(order) for name, column in self.columns.items()}
        scores = self.scores.take(order)
        scores += 0  # -0.0 becomes 0.0.
        return SegmentedRows(self.segments, scores, columns)

    def tallies(self, mass: Floats | None) -> Tallies:
        """Return sorted rows with these masses, if any. A row without mass is left out."""
        tally = Tally(self.scores, mass, are_rows=mass is not None)
        return Tallies(tally, self.segments).with_mass()

    def where(self, mask: Bools) -> "SegmentedRows":
        if mask.all():
            return self
        kept = np.flatnonzero(mask)
        columns = {name: column[kept] for name, column in self.columns.items()}
        return SegmentedRows(self.segments.kept(kept), self.scores[kept], columns)

    def without(self, unwanted: str) -> "SegmentedRows":
        columns = {name: column for name, column in self.columns.items() if name != unwanted}
        return self._replace(columns=columns)

    def as_batch(self, part: slice, *, positive: bool) -> Batch:
        """Return a view of some of the rows. It has no totals."""
        scores = self.scores[part]
        extras = {name: column[part] for name, column in self.columns.items()}
        weights = extras.pop(_WEIGHTS, None)
        if _DRAWN_WITH in extras:
            extras[PROBABILITY] = extras.pop(_DRAWN_WITH)
        return Batch(np.full(len(scores), positive), scores, weights, Totals(), None, extras)

    @staticmethod
    def gathered(
        parts: Sequence["SegmentedRows"], targets: Sequence[Indices], count: int
    ) -> "SegmentedRows":
        """Take the new number of each key of each part. One from `count` up is left out."""
        gathering = Gathering.of([part.segments for part in parts], targets, count + 1)
        names = sorted({name for part in parts for name in part.columns})
        columns = {name: gathering.gathered(_columns_or_defaults(parts, name)) for name in names}
        scores = gathering.gathered([part.scores for part in parts])
        return SegmentedRows(gathering.segments, scores, columns).between(0, count)


class KeyedBatch(NamedTuple):
    """What a `Batch` is for one curve: the rows of one class or model, for each key."""

    positives: SegmentedRows
    negatives: SegmentedRows
    unlabelled: SegmentedRows
    skipped: Indices
    """For each key. It includes the unlabelled rows."""
    kinds: Totals
    """How the rows came: their extra columns, their type and the label of their negatives."""
    imputed: Imputed[RunsTable] | None = None
    """The estimate for each key's unlabelled rows, if it has been made group by group."""

    @staticmethod
    def of(batches: Sequence[Batch], codes: Sequence[Array], count: int) -> "KeyedBatch":
        """Copy batches, given the code of each row's key, including the rows that were skipped."""
        skipped = np.zeros(count, np.intp)
        for batch, of_rows in zip(batches, codes, strict=True):
            if batch.kept is not None:
                skipped += np.bincount(np.delete(of_rows, batch.kept), minlength=count)
        positives, negatives = _dealt(batches, codes, count)
        negatives = reduce(SegmentedRows.without, _OF_POSITIVES, negatives)

        unlabelled = SegmentedRows.empty(count)
        if places := [place for place, batch in enumerate(batches) if batch.unlabelled]:
            lacking = [_as_drawn(batch.unlabelled) for batch in batches if batch.unlabelled]
            _, unlabelled = _dealt(lacking, [codes[place] for place in places], count)
        kinds = reduce(Totals.plus, (batch.totals for batch in batches))
        return KeyedBatch(positives, negatives, unlabelled, skipped, kinds)

    @staticmethod
    def gathered(
        parts: Sequence["KeyedBatch"], targets: Sequence[Indices], count: int
    ) -> "KeyedBatch":
        all_skipped = np.concatenate([part.skipped for part in parts])
        skipped = np.bincount(np.concatenate(targets), all_skipped, count + 1)[:count]
        return KeyedBatch(
            positives=SegmentedRows.gathered([part.positives for part in parts], targets, count),
            negatives=SegmentedRows.gathered([part.negatives for part in parts], targets, count),
            unlabelled=SegmentedRows.gathered([part.unlabelled for part in parts], targets, count),
            skipped=skipped.astype(np.intp),
            kinds=reduce(Totals.plus, (part.kinds for part in parts)),
            imputed=_gathered_imputed(parts, targets, count),
        )

    @property
    def rows(self) -> Indices:
        """The rows that each key has counted."""
        return self.positives.segments.sizes + self.negatives.segments.sizes

    @property
    def bytes(self) -> int:
        return self.positives.bytes + self.negatives.bytes + self.unlabelled.bytes

    def sorted(self) -> "KeyedBatch":
        return self._replace(
            positives=self.positives.sorted(),
            negatives=self.negatives.sorted(),
            unlabelled=self.unlabelled.sorted(),
        )

    @property
    def has_probabilities(self) -> bool:
        return PROBABILITY in self.positives.columns

    @property
    def has_labelling(self) -> bool:
        return self.has_probabilities or len(self.unlabelled.scores) > 0

    def without_labelling(self) -> "KeyedBatch":
        return self._replace(
            positives=self.positives.without(PROBABILITY),
            negatives=self.negatives.without(PROBABILITY),
            unlabelled=SegmentedRows.empty(len(self.skipped)),
            imputed=None,
        )

    def totals_of(self, first: int, end: int) -> Totals:
        """Return the totals of some consecutive keys."""
        counts = []
        mass = 0.0
        for rows in (self.positives, self.negatives):
            start, stop = rows.segments.edges.item(first), rows.segments.edges.item(end)
            counts.append(stop - start)
            mass += stop - start if rows.weights is None else float(rows.weights[start:stop].sum())
        positives, negatives = counts
        return Totals(
            positive_rows=positives,
            negative_rows=negatives,
            skipped=sum(self.skipped[first:end].tolist()),
            mass=mass,
            negative_label=self.kinds.negative_label if negatives else None,
            extras=self.kinds.extras if positives or negatives else frozenset(),
            has_float32=self.kinds.has_float32 and positives + negatives > 0,
        )

    def has_extras(self) -> Bools:
        """Say which keys may have more than labels, scores, weights, days and row codes."""
        has_columns = bool(self.positives.columns.keys() - {_WEIGHTS, DAYS, ROW_CODE})
        return (self.unlabelled.segments.sizes > 0) | has_columns

    def first_days(self) -> Indices:
        """Return the lowest bucket of days among each key's rows, or `NO_DAY`."""
        days = np.full(len(self.skipped), NO_DAY, np.intp)
        for rows in (self.positives, self.negatives):
            if DAYS in rows.columns:
                has_rows = rows.segments.sizes > 0
                lowest = np.minimum.reduceat(rows.columns[DAYS], rows.segments.starts[has_rows])
                days[has_rows] = np.minimum(days[has_rows], lowest)
        return days

    def batch_of(self, key: int) -> Batch:
        """Return the rows of the key that has this number."""
        positives = self.positives.as_batch(self.positives.segments.slice_of(key), positive=True)
        negatives = self.negatives.as_batch(self.negatives.segments.slice_of(key), positive=False)
        unlabelled = None
        if (part := self.unlabelled.segments.slice_of(key)).stop > part.start:
            unlabelled = self.unlabelled.as_batch(part, positive=False)
        batch = Batch.joined([positives, negatives])
        return batch._replace(totals=self.totals_of(key, key + 1), unlabelled=unlabelled)


@dataclass(frozen=True, eq=False)
class KeyedRows:
    """What `Checked` rows are for one key. A key may have no rows, or come twice."""

    keys: list[Key]
    batches: Sequence[KeyedBatch]
    """One for each class, or for each model."""

    @staticmethod
    def of(chunk: Sequence[Checked]) -> "KeyedRows":
        keys, codes = with_one_list([rows.keys for rows in chunk if rows.keys is not None])
        by_class = zip(*(rows.batches for rows in chunk), strict=True)
        return KeyedRows(keys, [KeyedBatch.of(batches, codes, len(keys)) for batches in by_class])

    @staticmethod
    def gathered(
        parts: Sequence["KeyedRows"], targets: Sequence[Indices], keys: list[Key]
    ) -> "KeyedRows":
        """Copy rows, given where each part's keys are among new ones. One past those is dropped."""
        by_class = zip(*(part.batches for part in parts), strict=True)
        batches = [KeyedBatch.gathered(of_class, targets, len(keys)) for of_class in by_class]
        return KeyedRows(keys, batches)

    @cached_property
    def places(self) -> dict[Key, int]:
        return {key: place for place, key in enumerate(self.keys)}

    @cached_property
    def sizes(self) -> Indices:
        """The rows that each key was given, whether or not they were skipped."""
        first = self.batches[0]
        return first.rows + first.skipped

    @cached_property
    def bytes(self) -> int:
        return sum(batch.bytes for batch in self.batches)

    @property
    def totals(self) -> Totals:
        return reduce(Totals.plus, (batch.totals_of(0, len(self.keys)) for batch in self.batches))

    def regrouped(self, new_keys: Mapping[Key, Key]) -> "KeyedRows":
        """Return the rows of the keys that have a new key, under those."""
        keys = list(dict.fromkeys(new_keys[key] for key in self.keys if key in new_keys))
        places = {key: place for place, key in enumerate(keys)}
        targets = [places[new_keys[key]] if key in new_keys else len(keys) for key in self.keys]
        return KeyedRows.gathered([self], [np.array(targets, np.intp)], keys)

    def without_labelling(self) -> "KeyedRows":
        return replace(self, batches=[batch.without_labelling() for batch in self.batches])


def _as_drawn(unlabelled: Batch) -> Batch:
    extras = {_DRAWN_WITH: unlabelled.extras[PROBABILITY]} if unlabelled.extras else {}
    return unlabelled._replace(extras=extras)


def _gathered_imputed(
    parts: Sequence[KeyedBatch], targets: Sequence[Indices], count: int
) -> Imputed[RunsTable] | None:
    """Add up the parts' estimates, if every part that has unlabelled rows has one."""
    estimates = []
    their_targets = []
    for part, of_part in zip(parts, targets, strict=True):
        if part.imputed is not None:
            estimates.append(part.imputed)
            their_targets.append(of_part)
        elif part.has_labelling:
            return None
    return gathered_imputed(estimates, their_targets, count) if estimates else None


def _dealt(
    batches: Sequence[Batch], codes: Sequence[Array], count: int
) -> tuple[SegmentedRows, SegmentedRows]:
    """Return the positives and the negatives of batches, by key."""
    sizes = np.zeros(2 * count, np.intp)
    cells = []
    for batch, of_rows in zip(batches, codes, strict=True):
        kept_codes = of_rows if batch.kept is None else of_rows[batch.kept]
        cells.append(np.empty(len(batch.scores), np.uint32))
        positive = flat(batch.positive, batch.positive.dtype)
        loops.count_cells(flat(kept_codes, cells[-1].dtype), positive, cells[-1], sizes)
    segments = Segments.of_sizes(sizes)

    def in_cells(arrays: Sequence[Array]) -> Array:
        result = np.empty(segments.edges[-1], np.result_type(*{array.dtype for array in arrays}))
        places = segments.starts.copy()
        for of_rows, values in zip(cells, arrays, strict=True):
            loops.deal(of_rows, places, flat(values, result.dtype), result)
        return result

    parts = [SegmentedRows(segments, batch.scores, _columns_of(batch)) for batch in batches]
    names = sorted({name for part in parts for name in part.columns})
    columns = {name: in_cells(_columns_or_defaults(parts, name)) for name in names}
    rows = SegmentedRows(segments, in_cells([batch.scores for batch in batches]), columns)
    return rows.between(0, count), rows.between(count, 2 * count)


def _columns_of(batch: Batch) -> Mapping[str, Array]:
    return batch.extras if batch.weights is None else {**batch.extras, _WEIGHTS: batch.weights}


def _columns_or_defaults(parts: Sequence[SegmentedRows], name: str) -> list[Array]:
    """Fill in a column for the parts that lack it."""
    dtype = next(part.columns[name].dtype for part in parts if name in part.columns)
    default = _DEFAULTS.get(name, 1)
    return [
        part.columns[name] if name in part.columns else np.full(len(part.scores), default, dtype)
        for part in parts
    ]
