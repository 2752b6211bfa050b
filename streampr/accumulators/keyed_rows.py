"""The rows of many keys, side by side in shared arrays.

An accumulator for each key would cost tens of microseconds for each batch and each figure. With
thousands of groups, classes or queries, that would be most of the time.

`KeyedRows` has a `KeyedBatch` for each class, and that has `SegmentedRows` for its positives, its
negatives and its unlabelled rows. Each of the three can `gather` several parts into one. For that,
`targets` has an array for each part, with the new index of each of the part's keys. A key whose new
index equals the new number of keys is dropped.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from streampr.curves.gathering import Gathering, order_within, sort_segments
from streampr.curves.segments import Segments
from streampr.curves.sorting import as_kernel_array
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
"""The value of a row that came without a column. For any other column it is 1: a row weighs 1, was
scored, and was sure to get its label."""
_COLUMNS_OF_POSITIVES = "amounts", ROW_CODE, SCORED
"""The negatives do not keep these columns, and so are sorted much faster."""


class SegmentedRows(NamedTuple):
    """Rows of one kind, such as the positives. Each key has a segment of them."""

    segments: Segments
    scores: Array
    columns: Mapping[str, Array] = {}
    """The rows' weights and their extra columns, by name."""

    @staticmethod
    def empty(key_count: int) -> "SegmentedRows":
        return SegmentedRows(Segments.equal(key_count, 0), np.empty(0, np.float32))

    @staticmethod
    def gather(
        parts: Sequence["SegmentedRows"], targets: Sequence[Indices], key_count: int
    ) -> "SegmentedRows":
        """Copy the rows of several parts into one. See the module's docstring for `targets`."""
        # The dropped rows go to one more segment at the end, which is then cut off.
        gathering = Gathering.from_targets(
            [part.segments for part in parts], targets, key_count + 1
        )
        columns = {
            name: gathering.gather(_column_of_each_part(parts, name))
            for name in _column_names(parts)
        }
        scores = gathering.gather([part.scores for part in parts])
        return SegmentedRows(gathering.segments, scores, columns).between(0, key_count)

    @property
    def weights(self) -> Floats | None:
        return self.columns.get(_WEIGHTS)

    @property
    def probabilities(self) -> Floats | None:
        """Each row's probability of being drawn for a label, if those were given."""
        return self.columns.get(PROBABILITY, self.columns.get(_DRAWN_WITH))

    def weights_or_ones(self) -> Floats:
        return np.ones(len(self.scores)) if self.weights is None else self.weights

    @property
    def bytes(self) -> int:
        arrays = self.scores, self.segments.edges, *self.columns.values()
        return sum(array.nbytes for array in arrays)

    def between(self, first_key: int, end_key: int) -> "SegmentedRows":
        """Return a view of the rows of the keys from `first_key` up to, and without, `end_key`."""
        part, segments = self.segments.between(first_key, end_key)
        columns = {name: column[part] for name, column in self.columns.items()}
        return SegmentedRows(segments, self.scores[part], columns)

    def rows_and_mass(self, first_key: int, end_key: int) -> tuple[int, float]:
        """Return the number and the mass of the rows that `between` would give."""
        start = self.segments.edges.item(first_key)
        stop = self.segments.edges.item(end_key)
        if self.weights is None:
            return stop - start, float(stop - start)
        return stop - start, float(self.weights[start:stop].sum())

    def sorted(self) -> "SegmentedRows":
        """Return the rows with each key's scores ascending. Bare scores are sorted in place."""
        if not self.columns:
            sort_segments(self.scores, self.segments)
            return self
        order = order_within(self.scores, self.segments)
        columns = {name: column.take(order) for name, column in self.columns.items()}
        scores = self.scores.take(order)
        scores += 0  # -0.0 becomes 0.0.
        return SegmentedRows(self.segments, scores, columns)

    def tallies(self, mass: Floats | None) -> Tallies:
        """Return sorted rows with these masses, if any. A row whose mass is 0 is left out."""
        tally = Tally(self.scores, mass, are_rows=mass is not None)
        return Tallies(tally, self.segments).without_empty_entries()

    def where(self, mask: Bools) -> "SegmentedRows":
        """Return the rows for which the mask is true."""
        if mask.all():
            return self
        kept = np.flatnonzero(mask)
        columns = {name: column[kept] for name, column in self.columns.items()}
        return SegmentedRows(self.segments.kept(kept), self.scores[kept], columns)

    def without_columns(self, *names: str) -> "SegmentedRows":
        columns = {name: column for name, column in self.columns.items() if name not in names}
        return self._replace(columns=columns)

    def as_batch(self, part: slice, *, positive: bool) -> Batch:
        """Return a view of some of the rows, as a batch whose totals are all zero."""
        scores = self.scores[part]
        extras = {name: column[part] for name, column in self.columns.items()}
        weights = extras.pop(_WEIGHTS, None)
        if _DRAWN_WITH in extras:
            extras[PROBABILITY] = extras.pop(_DRAWN_WITH)
        return Batch(
            positive=np.full(len(scores), positive),
            scores=scores,
            weights=weights,
            totals=Totals(),
            kept=None,
            extras=extras,
        )


class KeyedBatch(NamedTuple):
    """The rows of one class or model for many keys, as a `Batch` has them for one curve."""

    positives: SegmentedRows
    negatives: SegmentedRows
    unlabelled: SegmentedRows
    skipped: Indices
    """The number of rows that each key has skipped, which includes its unlabelled rows."""
    source_totals: Totals
    """The totals of the batches that the rows came from. Their counts are not kept up to date, and
    they serve for the extra columns, the type of the scores and the label of the negatives."""
    imputed: Imputed[RunsTable] | None = None
    """The estimate for each key's unlabelled rows, if it has been made group by group."""

    @staticmethod
    def from_batches(
        batches: Sequence[Batch], key_codes: Sequence[Array], key_count: int
    ) -> "KeyedBatch":
        """Copy batches. `key_codes` has the key index of each batch's rows, the skipped too."""
        skipped = np.zeros(key_count, np.intp)
        unlabelled_batches = []
        unlabelled_codes = []
        for batch, codes in zip(batches, key_codes, strict=True):
            if batch.kept is not None:
                skipped += np.bincount(np.delete(codes, batch.kept), minlength=key_count)
            if batch.unlabelled is not None:
                unlabelled_batches.append(_with_drawn_with_column(batch.unlabelled))
                unlabelled_codes.append(codes)

        positives, negatives = _scatter_by_key(batches, key_codes, key_count)
        if unlabelled_batches:
            # None of these rows is positive, so they all come back as negatives.
            _, unlabelled = _scatter_by_key(unlabelled_batches, unlabelled_codes, key_count)
        else:
            unlabelled = SegmentedRows.empty(key_count)
        return KeyedBatch(
            positives=positives,
            negatives=negatives.without_columns(*_COLUMNS_OF_POSITIVES),
            unlabelled=unlabelled,
            skipped=skipped,
            source_totals=reduce(Totals.plus, (batch.totals for batch in batches)),
        )

    @staticmethod
    def gather(
        parts: Sequence["KeyedBatch"], targets: Sequence[Indices], key_count: int
    ) -> "KeyedBatch":
        """Copy the rows of several parts into one. See the module's docstring for `targets`."""
        skipped_by_old_key = np.concatenate([part.skipped for part in parts])
        skipped = np.bincount(np.concatenate(targets), skipped_by_old_key, key_count + 1)
        return KeyedBatch(
            positives=SegmentedRows.gather([part.positives for part in parts], targets, key_count),
            negatives=SegmentedRows.gather([part.negatives for part in parts], targets, key_count),
            unlabelled=SegmentedRows.gather(
                [part.unlabelled for part in parts], targets, key_count
            ),
            skipped=skipped[:key_count].astype(np.intp),
            source_totals=reduce(Totals.plus, (part.source_totals for part in parts)),
            imputed=_gather_imputed(parts, targets, key_count),
        )

    @property
    def key_count(self) -> int:
        return len(self.skipped)

    @property
    def rows(self) -> Indices:
        """The number of rows that each key has counted."""
        return self.positives.segments.sizes + self.negatives.segments.sizes

    @property
    def bytes(self) -> int:
        return self.positives.bytes + self.negatives.bytes + self.unlabelled.bytes

    def sorted(self) -> "KeyedBatch":
        """Return the rows with each key's scores ascending. Bare scores are sorted in place."""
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
        """Whether there are rows without a label, or sampling probabilities."""
        return self.has_probabilities or len(self.unlabelled.scores) > 0

    def without_labelling(self) -> "KeyedBatch":
        """Return the labelled rows alone, without their sampling probabilities."""
        return self._replace(
            positives=self.positives.without_columns(PROBABILITY),
            negatives=self.negatives.without_columns(PROBABILITY),
            unlabelled=SegmentedRows.empty(self.key_count),
            imputed=None,
        )

    def totals_of(self, first_key: int, end_key: int) -> Totals:
        """Return the totals of the keys from `first_key` up to, and without, `end_key`."""
        positives, positive_mass = self.positives.rows_and_mass(first_key, end_key)
        negatives, negative_mass = self.negatives.rows_and_mass(first_key, end_key)
        has_rows = positives + negatives > 0
        return Totals(
            positive_rows=positives,
            negative_rows=negatives,
            skipped=sum(self.skipped[first_key:end_key].tolist()),
            mass=positive_mass + negative_mass,
            negative_label=self.source_totals.negative_label if negatives else None,
            extras=self.source_totals.extras if has_rows else frozenset(),
            has_float32=self.source_totals.has_float32 and has_rows,
        )

    def keys_with_extras(self) -> Bools:
        """Return which keys may have more than labels, scores, weights, days and row codes."""
        has_other_columns = bool(self.positives.columns.keys() - {_WEIGHTS, DAYS, ROW_CODE})
        has_unlabelled_rows = self.unlabelled.segments.sizes > 0
        return has_unlabelled_rows | has_other_columns

    def first_days(self) -> Indices:
        """Return the lowest bucket of days among each key's rows, or `NO_DAY`."""
        days = np.full(self.key_count, NO_DAY, np.intp)
        for rows in (self.positives, self.negatives):
            if DAYS in rows.columns:
                has_rows = rows.segments.sizes > 0
                lowest = np.minimum.reduceat(rows.columns[DAYS], rows.segments.starts[has_rows])
                days[has_rows] = np.minimum(days[has_rows], lowest)
        return days

    def batch_of(self, key_index: int) -> Batch:
        """Return the rows of one key."""
        positive_part = self.positives.segments.slice_of(key_index)
        negative_part = self.negatives.segments.slice_of(key_index)
        positives = self.positives.as_batch(positive_part, positive=True)
        negatives = self.negatives.as_batch(negative_part, positive=False)

        unlabelled = None
        unlabelled_part = self.unlabelled.segments.slice_of(key_index)
        if unlabelled_part.stop > unlabelled_part.start:
            unlabelled = self.unlabelled.as_batch(unlabelled_part, positive=False)

        totals = self.totals_of(key_index, key_index + 1)
        return Batch.joined([positives, negatives])._replace(totals=totals, unlabelled=unlabelled)


@dataclass(frozen=True, eq=False)
class KeyedRows:
    """The rows of all classes or models for many keys. A key may have no rows, or come twice."""

    keys: list[Key]
    batches: Sequence[KeyedBatch]
    """One for each class, or for each model."""

    @staticmethod
    def from_chunk(chunk: Sequence[Checked]) -> "KeyedRows":
        """Copy checked rows, each of which has a key."""
        keys, key_codes = with_one_list([rows.keys for rows in chunk if rows.keys is not None])
        batches_by_class = zip(*(rows.batches for rows in chunk), strict=True)
        keyed_batches = [
            KeyedBatch.from_batches(batches, key_codes, len(keys)) for batches in batches_by_class
        ]
        return KeyedRows(keys, keyed_batches)

    @staticmethod
    def gather(
        parts: Sequence["KeyedRows"], targets: Sequence[Indices], keys: list[Key]
    ) -> "KeyedRows":
        """Copy the rows of several parts into one. See the module's docstring for `targets`."""
        batches_by_class = zip(*(part.batches for part in parts), strict=True)
        gathered = [KeyedBatch.gather(batches, targets, len(keys)) for batches in batches_by_class]
        return KeyedRows(keys, gathered)

    @cached_property
    def index_by_key(self) -> dict[Key, int]:
        return {key: index for index, key in enumerate(self.keys)}

    @cached_property
    def sizes(self) -> Indices:
        """The number of rows that each key was given, whether or not they were skipped."""
        first_class = self.batches[0]
        return first_class.rows + first_class.skipped

    @cached_property
    def bytes(self) -> int:
        return sum(batch.bytes for batch in self.batches)

    @property
    def totals(self) -> Totals:
        """The totals of all keys and classes."""
        totals_by_class = [batch.totals_of(0, len(self.keys)) for batch in self.batches]
        return reduce(Totals.plus, totals_by_class)

    def regrouped(self, new_keys: Mapping[Key, Key]) -> "KeyedRows":
        """Return the rows under the keys that `new_keys` maps theirs to. Other rows are dropped."""
        keys = list(dict.fromkeys(new_keys[key] for key in self.keys if key in new_keys))
        new_index = {key: index for index, key in enumerate(keys)}
        dropped = len(keys)
        targets = [new_index[new_keys[key]] if key in new_keys else dropped for key in self.keys]
        return KeyedRows.gather([self], [np.array(targets, np.intp)], keys)

    def without_labelling(self) -> "KeyedRows":
        return replace(self, batches=[batch.without_labelling() for batch in self.batches])


def _with_drawn_with_column(unlabelled: Batch) -> Batch:
    """Return unlabelled rows with their probabilities, if any, under the name `_DRAWN_WITH`."""
    extras = {_DRAWN_WITH: unlabelled.extras[PROBABILITY]} if unlabelled.extras else {}
    return unlabelled._replace(extras=extras)


def _gather_imputed(
    parts: Sequence[KeyedBatch], targets: Sequence[Indices], key_count: int
) -> Imputed[RunsTable] | None:
    """Add up the parts' estimates, or return None if a part that needs an estimate has none."""
    estimates = []
    estimate_targets = []
    for part, part_targets in zip(parts, targets, strict=True):
        if part.imputed is not None:
            estimates.append(part.imputed)
            estimate_targets.append(part_targets)
        elif part.has_labelling:
            return None
    if not estimates:
        return None
    return gathered_imputed(estimates, estimate_targets, key_count)


def _scatter_by_key(
    batches: Sequence[Batch], key_codes: Sequence[Array], key_count: int
) -> tuple[SegmentedRows, SegmentedRows]:
    """Return the positives and the negatives of batches, each with a segment for every key.

    This is a counting sort. A row's *cell* is its key's index, plus `key_count` for a negative.
    """
    cell_sizes = np.zeros(2 * key_count, np.intp)
    cells_by_batch = []
    for batch, codes in zip(batches, key_codes, strict=True):
        if batch.kept is not None:
            codes = codes[batch.kept]
        cells = np.empty(len(batch.scores), np.uint32)
        positive = as_kernel_array(batch.positive, batch.positive.dtype)
        loops.count_cells(as_kernel_array(codes, cells.dtype), positive, cells, cell_sizes)
        cells_by_batch.append(cells)
    segments = Segments.from_sizes(cell_sizes)

    def scatter(values_by_batch: Sequence[Array]) -> Array:
        dtype = np.result_type(*{values.dtype for values in values_by_batch})
        scattered = np.empty(segments.edges[-1], dtype)
        next_free = segments.starts.copy()
        for cells, values in zip(cells_by_batch, values_by_batch, strict=True):
            loops.deal(cells, next_free, as_kernel_array(values, dtype), scattered)
        return scattered

    # Only the scores and columns of these parts are read. They are not in segments yet.
    parts = [SegmentedRows(segments, batch.scores, _weights_and_extras(batch)) for batch in batches]
    columns = {name: scatter(_column_of_each_part(parts, name)) for name in _column_names(parts)}
    scores = scatter([batch.scores for batch in batches])
    rows = SegmentedRows(segments, scores, columns)
    return rows.between(0, key_count), rows.between(key_count, 2 * key_count)


def _weights_and_extras(batch: Batch) -> Mapping[str, Array]:
    if batch.weights is None:
        return batch.extras
    return {**batch.extras, _WEIGHTS: batch.weights}


def _column_names(parts: Sequence[SegmentedRows]) -> list[str]:
    return sorted({name for part in parts for name in part.columns})


def _column_of_each_part(parts: Sequence[SegmentedRows], name: str) -> list[Array]:
    """Return each part's column of this name, with default values for a part that lacks it."""
    dtype = next(part.columns[name].dtype for part in parts if name in part.columns)
    default = _DEFAULTS.get(name, 1)
    return [
        part.columns[name] if name in part.columns else np.full(len(part.scores), default, dtype)
        for part in parts
    ]
