"""What an accumulator keeps of its rows' days: a small histogram for each bucket of days.

`curves/days.py` reads from it how much the days differ, and so how much wider intervals must be.
The bins follow the histogram's rule, so the sums do not depend on the order of the rows.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampr.accumulators import bin_rule
from streampr.accumulators.keyed_rows import KeyedBatch, SegmentedRows
from streampr.accumulators.units import bucket_table
from streampr.curves.bounds import Spans
from streampr.curves.curve import Curve
from streampr.curves.days import DayTable, can_show_scatter
from streampr.curves.intervals import FEW_POSITIVES
from streampr.curves.segments import Segments, weighted_counts
from streampr.inputs.arrays import TINY, Array, Bools, Floats
from streampr.inputs.batch import Batch
from streampr.inputs.days import DAY_BUCKETS, DAYS, NO_DAY
from streampr.inputs.numbers import as_count
from streampr.state.node import Node, require

_RESOLUTION = 8
"""It gives 100 to 200 bins, which is enough for a ratio of two variances."""
_COLUMNS = 2 * DAY_BUCKETS
"""The table of sums has a column for the positives of each bucket, and then for the negatives."""
_MOST_WAITING_ENTRIES = 1 << 15
_MOST_PARTS = 256
"""Rows wait unsummed until there are this many entries or parts. That bounds their memory, and
spreads the cost of a sum over many small batches."""
_WORTH_BINNING = 512
"""Fewer entries are stored as they are, since thousands of small groups would each take time."""
_SAMPLED_ROWS = 1 << 14
"""The bins of so many rows hold all but about 2% of the others."""
_WORTH_SAMPLING = 4 * _SAMPLED_ROWS
"""Fewer entries are sorted as quickly as they are sampled and looked up."""
_LEADING_BITS = 16
"""Of a float32: its sign, its exponent and seven more. A table of that size stays in the cache."""


class _DayEntries(NamedTuple):
    """Rows, or sums of rows, in any order."""

    scores: Array
    columns: Array
    """The day's bucket, plus `DAY_BUCKETS` for a negative. It is `NO_DAY` without a day."""
    mass: Floats | None
    """None if each entry is one row without a weight."""

    @staticmethod
    def from_rows(
        scores: Array, days: Array, positive: Bools | bool, mass: Floats | None
    ) -> "_DayEntries":
        offsets = np.logical_not(positive).astype(np.uint8) * np.uint8(DAY_BUCKETS)
        # For a bucket, `|` adds the offset. `NO_DAY` has every bit set, and so stays as it is.
        return _DayEntries(scores=scores, columns=days | offsets, mass=mass)

    @staticmethod
    def concatenate(parts: Sequence["_DayEntries"]) -> "_DayEntries":
        """Return those entries of the parts that have a day and some mass."""
        entries = parts[0]
        if len(parts) > 1:
            is_weighted = any(part.mass is not None for part in parts)
            entries = _DayEntries(
                scores=np.concatenate([part.scores for part in parts]),
                columns=np.concatenate([part.columns for part in parts]),
                mass=np.concatenate([part.masses() for part in parts]) if is_weighted else None,
            )
        is_kept = entries.columns != NO_DAY
        if entries.mass is not None:
            is_kept &= entries.mass > 0
        return entries if is_kept.all() else entries.take(is_kept)

    def masses(self) -> Floats:
        return np.ones(len(self.scores)) if self.mass is None else self.mass

    def take(self, selection: Array | slice) -> "_DayEntries":
        mass = None if self.mass is None else self.mass[selection]
        return _DayEntries(self.scores[selection], self.columns[selection], mass)

    def sum_by_bin(self, lows: Floats, bins: Array) -> "_DayEntries":
        """Return one entry for each bin and column that has mass, at the bin's lowest score.

        `bins` has each entry's index in `lows`. An entry whose index is `len(lows)` is left out.
        """
        sums = np.bincount(bins * _COLUMNS + self.columns, self.mass)
        used_cells = np.flatnonzero(sums[: len(lows) * _COLUMNS])
        return _DayEntries(
            scores=lows[used_cells // _COLUMNS],
            columns=(used_cells % _COLUMNS).astype(np.uint8),
            mass=sums[used_cells].astype(np.float64),
        )


class Days(NamedTuple):
    """The summary of the days. See `extras.Summary` for its methods.

    Rows without a time are left out, and the other rows' design effect serves for all.
    """

    parts: tuple[_DayEntries, ...]
    """The first part may be summed in bins. The others wait to be added to it."""
    whole_level: int = 0
    """The level that the bin rule needs carried along."""

    @staticmethod
    def is_needed_for(batch: Batch) -> bool:
        return DAYS in batch.extras

    @classmethod
    def from_batches(cls, batches: Sequence[Batch]) -> "Days":
        parts = []
        for batch in filter(Days.is_needed_for, batches):
            scores = batch.scores + 0  # A copy, in which -0.0 has become 0.0.
            mass = None if batch.weights is None else batch.weights.copy()
            parts.append(_DayEntries.from_rows(scores, batch.extras[DAYS], batch.positive, mass))
        return Days(tuple(parts))._summed_if_large()

    @staticmethod
    def for_each_key(batch: KeyedBatch) -> list["Days"]:
        """Return the summary of each key's rows, as views of the same arrays."""
        positives = _entries_by_key(batch.positives, positive=True)
        negatives = _entries_by_key(batch.negatives, positive=False)
        return [Days(parts) for parts in zip(positives, negatives, strict=True)]

    def plus(self, other: "Days") -> "Days":
        whole_level = max(self.whole_level, other.whole_level)
        return Days(self.parts + other.parts, whole_level)._summed_if_large()

    @property
    def bytes(self) -> int:
        return 0

    def in_bins_if_large(self, spans: Spans, bins: int, cuts: Floats) -> "Days":
        return self

    def in_bins(self, spans: Spans, cuts: Floats) -> "Days":
        return self

    def attach_to(self, curve: Curve) -> Curve:
        """Return the curve with its sums by day, if it has enough positives and days for them."""
        positives = curve.positive_runs.total / (curve.positive_runs.typical_weight or 1)
        if not positives >= FEW_POSITIVES:
            return curve
        entries = _DayEntries.concatenate(self.parts)
        buckets = entries.columns % DAY_BUCKETS
        rows_by_day = weighted_counts(buckets, entries.masses(), DAY_BUCKETS)
        if not can_show_scatter(rows_by_day[np.newaxis], np.array([positives])).item():
            return curve

        [sums] = Days((entries,), self.whole_level)._summed().parts
        lows, bins = np.unique(sums.scores, return_inverse=True)
        cells = bins * _COLUMNS + sums.columns
        table = DayTable(lows, Segments.single(len(lows)), cells, sums.masses())
        return replace(curve, day_sums=table)

    def store(self, node: Node) -> None:
        days = self._summed() if self._entry_count > _WORTH_BINNING else self
        entries = _DayEntries.concatenate(days.parts)
        node.arrays.update(day_scores=entries.scores, day_columns=entries.columns.view(np.int8))
        if entries.mass is not None:
            node.arrays["day_mass"] = entries.mass
        node.counters["days"] = {"whole_level": days.whole_level}

    @classmethod
    def from_node(cls, node: Node) -> "Days":
        scores = node.arrays["day_scores"]
        require(scores.dtype.kind == "f" and not np.isnan(scores).any(), "its days' scores are bad")
        columns = node.arrays["day_columns"]
        are_valid = columns.dtype == np.int8 and np.all(columns >= 0)
        require(are_valid and len(columns) == len(scores), "its days are not valid")
        mass = node.masses("day_mass", len(scores))
        entries = _DayEntries(scores, columns.view(np.uint8), mass)
        whole_level = as_count(node.counters["days"]["whole_level"], "level", 0, bin_rule.LEVELS)
        return Days((entries,), whole_level)

    @property
    def lowest_bucket(self) -> int:
        """The lowest bucket that has a row, or `NO_DAY`."""
        buckets = _DayEntries.concatenate(self.parts).columns % DAY_BUCKETS
        return int(buckets.min(initial=NO_DAY))

    @property
    def _entry_count(self) -> int:
        return sum(len(part.scores) for part in self.parts)

    def _summed_if_large(self) -> "Days":
        waiting_entries = self._entry_count
        if self.whole_level:  # Then the first part is in bins already.
            waiting_entries -= len(self.parts[0].scores)
        if waiting_entries > _MOST_WAITING_ENTRIES or len(self.parts) > _MOST_PARTS:
            return self._summed()
        return self

    def _summed(self) -> "Days":
        """Return the same rows in one part, with one entry for each bin and column."""
        entries = _DayEntries.concatenate(self.parts)
        whole_level = self.whole_level
        if len(entries.scores) > _WORTH_SAMPLING:
            entries, whole_level = _sum_in_bins_of_sample(entries, whole_level)
        lows, _, whole_level = _find_bins(entries.scores, whole_level)
        bins = lows.searchsorted(entries.scores, "right") - 1
        return Days((entries.sum_by_bin(lows, bins),), whole_level)


def _entries_by_key(rows: SegmentedRows, *, positive: bool) -> list[_DayEntries]:
    entries = _DayEntries.from_rows(rows.scores, rows.columns[DAYS], positive, rows.weights)
    return [entries.take(segment) for segment in rows.segments.slices()]


def _find_bins(scores: Array, whole_level: int) -> tuple[Floats, Floats, int]:
    """Return the lowest and the highest score of each bin, and the new whole level."""
    distinct = np.unique(scores).astype(np.float64) + 0.0  # -0.0 becomes 0.0.
    if not len(distinct):
        return distinct, distinct, whole_level
    is_boundary, whole_level = bin_rule.parted_by_cells(distinct, _RESOLUTION, whole_level)
    lows = distinct[np.append(True, is_boundary)]
    highs = distinct[np.append(is_boundary, True)]
    return lows, highs, whole_level


def _sum_in_bins_of_sample(entries: _DayEntries, whole_level: int) -> tuple[_DayEntries, int]:
    """Sum the entries that lie within the bins of a sample, which spares sorting them.

    Return those sums followed by the other entries, and the new whole level.
    """
    sample = entries.scores[:: len(entries.scores) // _SAMPLED_ROWS]
    lows, highs, whole_level = _find_bins(sample, whole_level)

    # A score's leading bits say which bin it most likely lies in, and that bin is then checked.
    bin_by_leading_bits = np.zeros(1 << _LEADING_BITS, np.intp)
    bin_by_leading_bits[_leading_bits(sample)] = lows.searchsorted(sample, "right") - 1
    bins = bin_by_leading_bits.take(_leading_bits(entries.scores))
    is_below = entries.scores < lows.astype(sample.dtype).take(bins)
    is_above = entries.scores > highs.astype(sample.dtype).take(bins)
    outside = np.flatnonzero(is_below | is_above)

    bins[outside] = len(lows)
    parts = [entries.sum_by_bin(lows, bins), entries.take(outside)]
    return _DayEntries.concatenate(parts), whole_level


def _leading_bits(scores: Array) -> Array:
    with np.errstate(over="ignore", under="ignore"):
        bits = scores.astype(np.float32, copy=False).view(np.uint32)
    leading: Array = bits >> (32 - _LEADING_BITS)
    return leading


def day_table(positives: SegmentedRows, negatives: SegmentedRows) -> DayTable | None:
    """Return the sums that `Days` would give each key, given rows that are sorted by key.

    A key with too few positives or days gets no sums. If that is every key, return None.
    """
    # Kish's effective sample size: the square of the weights' sum, over the sum of their squares.
    weights = positives.weights_or_ones()
    with np.errstate(all="ignore"):
        squares = np.maximum(positives.segments.sum(weights**2), TINY)
        effective_positives = positives.segments.sum(weights) ** 2 / squares
    is_kept = effective_positives >= FEW_POSITIVES
    candidates = np.flatnonzero(is_kept)
    if not len(candidates):
        return None
    positives = _dated_rows(positives, is_kept)
    negatives = _dated_rows(negatives, is_kept)

    index_among_candidates = is_kept.cumsum() - 1
    rows_by_cell = np.zeros(len(candidates) * DAY_BUCKETS)
    for rows in (positives, negatives):
        cells = rows.segments.repeat(index_among_candidates) * DAY_BUCKETS + rows.columns[DAYS]
        rows_by_cell += np.bincount(cells, rows.weights, len(rows_by_cell))
    rows_by_day = rows_by_cell.reshape(len(candidates), DAY_BUCKETS)
    is_kept[candidates] = can_show_scatter(rows_by_day, effective_positives[candidates])
    if not is_kept.any():
        return None

    positives = positives.where(positives.segments.repeat(is_kept))
    negatives = negatives.where(negatives.segments.repeat(is_kept))
    return bucket_table(DayTable, positives, negatives, column=DAYS, resolution=_RESOLUTION)


def _dated_rows(rows: SegmentedRows, is_kept_key: Bools) -> SegmentedRows:
    """Return the rows that have a day, and whose key is kept."""
    has_day = rows.columns[DAYS] != NO_DAY
    return rows.where(rows.segments.repeat(is_kept_key) & has_day)
