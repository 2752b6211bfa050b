"""What an accumulator keeps of its rows' days: a small histogram for each bucket of days.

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
_MOST_WAITING_ENTRIES = 1 << 15
_MOST_PARTS = 256
_WORTH_BINNING = 512
"""Fewer entries are stored as they are, since thousands of small groups would each take time."""
_SAMPLED_ROWS = 1 << 14
"""The bins of so many rows hold all but about 2% of the others."""


class _DayEntries(NamedTuple):
    """Rows, or sums of rows, in any order."""

    scores: Array
    columns: Array
    """The day's bucket, plus `DAY_BUCKETS` for a negative. It is `NO_DAY` without a day."""
    mass: Floats | None

    @staticmethod
    def of(
        scores: Array, days: Array, positive: Bools | bool, mass: Floats | None
    ) -> "_DayEntries":
        offsets = np.logical_not(positive).astype(np.uint8) * np.uint8(DAY_BUCKETS)
        return _DayEntries(scores, days | offsets, mass)

    @staticmethod
    def joined(parts: Sequence["_DayEntries"]) -> "_DayEntries":
        """Return the entries that have a day and some mass."""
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

    def take(self, places: Array | slice) -> "_DayEntries":
        mass = None if self.mass is None else self.mass[places]
        return _DayEntries(self.scores[places], self.columns[places], mass)

    def summed(self, lows: Floats, bins: Array) -> "_DayEntries":
        """Return one entry for each bin and column. An entry whose bin is past the last is lost."""
        sums = np.bincount(bins * _COLUMNS + self.columns, self.mass)[: len(lows) * _COLUMNS]
        cells = np.flatnonzero(sums)
        columns = (cells % _COLUMNS).astype(np.uint8)
        return _DayEntries(lows[cells // _COLUMNS], columns, sums[cells].astype(np.float64))


class Days(NamedTuple):
    """Immutable. Rows without a time are left out, and the others' design effect serves for all."""

    parts: tuple[_DayEntries, ...]
    whole_level: int = 0

    @staticmethod
    def is_in(batch: Batch) -> bool:
        return DAYS in batch.extras

    @classmethod
    def of(cls, batches: Sequence[Batch]) -> "Days":
        parts = []
        for batch in filter(Days.is_in, batches):
            mass = None if batch.weights is None else batch.weights.copy()
            parts.append(_DayEntries.of(batch.scores + 0, batch.extras[DAYS], batch.positive, mass))
        return Days(tuple(parts))._tidied()

    @staticmethod
    def of_each_key(batch: KeyedBatch) -> list["Days"]:
        by_class = []
        for rows, positive in ((batch.positives, True), (batch.negatives, False)):
            entries = _DayEntries.of(rows.scores, rows.columns[DAYS], positive, rows.weights)
            by_class.append(map(entries.take, rows.segments.slices()))
        return list(map(Days, zip(*by_class, strict=True)))

    def plus(self, other: "Days") -> "Days":
        return Days(self.parts + other.parts, max(self.whole_level, other.whole_level))._tidied()

    @property
    def bytes(self) -> int:
        return 0

    def bounded(self, spans: Spans, bins: int, cuts: Floats) -> "Days":
        return self

    def binned(self, spans: Spans, cuts: Floats) -> "Days":
        return self

    def applied(self, curve: Curve) -> Curve:
        positives = curve.positive_runs.total / (curve.positive_runs.typical_weight or 1)
        if not positives >= FEW_POSITIVES:
            return curve
        entries = _DayEntries.joined(self.parts)
        rows_by_day = weighted_counts(entries.columns % DAY_BUCKETS, entries.masses(), DAY_BUCKETS)
        if not can_show_scatter(rows_by_day[None], np.array([positives])).item():
            return curve
        [sums] = Days((entries,), self.whole_level)._folded().parts
        lows, bins = np.unique(sums.scores, return_inverse=True)
        table = DayTable(
            lows, Segments.single(len(lows)), bins * _COLUMNS + sums.columns, sums.masses()
        )
        return replace(curve, day_sums=table)

    def store(self, node: Node) -> None:
        days = self._folded() if self._size > _WORTH_BINNING else self
        entries = _DayEntries.joined(days.parts)
        node.arrays.update(day_scores=entries.scores, day_columns=entries.columns.view(np.int8))
        if entries.mass is not None:
            node.arrays["day_mass"] = entries.mass
        node.counters["days"] = {"whole_level": days.whole_level}

    @classmethod
    def stored(cls, node: Node) -> "Days":
        scores, columns = node.arrays["day_scores"], node.arrays["day_columns"]
        require(scores.dtype.kind == "f" and not np.isnan(scores).any(), "its days' scores are bad")
        are_valid = columns.dtype == np.int8 and np.all(columns >= 0)
        require(are_valid and len(columns) == len(scores), "its days are not valid")
        entries = _DayEntries(scores, columns.view(np.uint8), node.masses("day_mass", len(scores)))
        level = as_count(node.counters["days"]["whole_level"], "level", 0, bin_rule.LEVELS)
        return Days((entries,), level)

    @property
    def lowest_bucket(self) -> int:
        buckets = _DayEntries.joined(self.parts).columns % DAY_BUCKETS
        return int(buckets.min(initial=NO_DAY))

    @property
    def _size(self) -> int:
        return sum(len(part.scores) for part in self.parts)

    def _tidied(self) -> "Days":
        waiting = self._size - (len(self.parts[0].scores) if self.whole_level else 0)
        is_full = waiting > _MOST_WAITING_ENTRIES or len(self.parts) > _MOST_PARTS
        return self._folded() if is_full else self

    def _folded(self) -> "Days":
        """Return the same rows in one part, with one entry for each bin and column."""
        entries = _DayEntries.joined(self.parts)
        level = self.whole_level
        if len(entries.scores) > 4 * _SAMPLED_ROWS:
            entries, level = _mostly_summed(entries, level)
        lows, _, level = _bins_of(entries.scores, level)
        bins = lows.searchsorted(entries.scores, "right") - 1
        return Days((entries.summed(lows, bins),), level)


def _bins_of(scores: Array, whole_level: int) -> tuple[Floats, Floats, int]:
    """Return the lowest and the highest score of each bin, and the new whole level."""
    distinct = np.unique(scores).astype(np.float64) + 0.0
    if not len(distinct):
        return distinct, distinct, whole_level
    parted, whole_level = bin_rule.parted_by_cells(distinct, _RESOLUTION, whole_level)
    return distinct[np.append(True, parted)], distinct[np.append(parted, True)], whole_level


def _mostly_summed(entries: _DayEntries, whole_level: int) -> tuple[_DayEntries, int]:
    """Sum the entries that lie within the bins of a sample, which spares sorting them."""
    sample = entries.scores[:: len(entries.scores) // _SAMPLED_ROWS]
    lows, highs, whole_level = _bins_of(sample, whole_level)
    # A score's first bits say which bin it most likely lies in, and that bin is then checked.
    likely_bins = np.zeros(1 << 16, np.intp)
    likely_bins[_first_bits(sample)] = lows.searchsorted(sample, "right") - 1
    bins = likely_bins.take(_first_bits(entries.scores))
    lowest, highest = (ends.astype(sample.dtype).take(bins) for ends in (lows, highs))
    outside = np.flatnonzero((entries.scores < lowest) | (entries.scores > highest))
    bins[outside] = len(lows)
    return _DayEntries.joined([entries.summed(lows, bins), entries.take(outside)]), whole_level


def _first_bits(scores: Array) -> Array:
    with np.errstate(over="ignore", under="ignore"):
        bits: Array = scores.astype(np.float32, copy=False).view(np.uint32) >> 16
    return bits


def day_table(positives: SegmentedRows, negatives: SegmentedRows) -> DayTable | None:
    """Return the sums that `Days` would give each key, given rows that are sorted by key."""
    weights = positives.weights_or_ones()
    with np.errstate(all="ignore"):
        squares = np.maximum(positives.segments.sum(weights**2), TINY)
        counts = positives.segments.sum(weights) ** 2 / squares
    keys = np.flatnonzero(counts >= FEW_POSITIVES)
    if not len(keys):
        return None
    is_kept = np.zeros(len(counts), bool)
    is_kept[keys] = True
    classes = [
        rows.where(rows.segments.repeat(is_kept) & (rows.columns[DAYS] != NO_DAY))
        for rows in (positives, negatives)
    ]

    rows_by_day = np.zeros(len(keys) * DAY_BUCKETS)
    for rows in classes:
        cells = rows.segments.repeat(is_kept.cumsum() - 1) * DAY_BUCKETS + rows.columns[DAYS]
        rows_by_day += np.bincount(cells, rows.weights, len(rows_by_day))
    is_kept[keys] = can_show_scatter(rows_by_day.reshape(-1, DAY_BUCKETS), counts[keys])
    if not is_kept.any():
        return None
    positives, negatives = (rows.where(rows.segments.repeat(is_kept)) for rows in classes)
    return bucket_table(DayTable, positives, negatives, column=DAYS, resolution=_RESOLUTION)
