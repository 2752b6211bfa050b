"""Leaving each day out of the curves of a table in turn, and the variance that this shows.

This is the delete-one-group jackknife, for `days.py`. Here a *day* is a bucket of days. Figures are
taken on the logit scale, and their variance is compared with that of independent rows.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampr.curves.buckets import BucketTable, ClassMasses
from streampr.curves.segments import Segments, weighted_counts
from streampr.inputs.arrays import Floats, Indices
from streampr.inputs.days import DAY_BUCKETS

HALF_ROW = 0.5
"""Added to the hits and to the misses, it keeps their log odds finite (Haldane and Anscombe)."""
_CELLS_AT_ONCE = 1 << 21
"""It bounds the memory that the curves take while days are left out: 16 MiB for each array."""

_Figures = Callable[[Floats, Floats], Floats]
"""Takes `tp` and `fp` with the axes (..., slot), and returns an array of (..., figure)."""
_HitsAndMisses = Callable[[Floats, Floats], tuple[Floats, Floats]]
"""Takes the same, and returns the hits and the misses of some ratios, counted in rows."""


def jackknife_variance(sums: Floats, squares: Floats, days: Indices) -> Floats:
    """Return (n - 1) / n · Σ (change - mean change)², over the n days of each figure.

    A *change* is how far a figure moves when a day is left out. `sums` is the sum of each figure's
    changes, and `squares` is the sum of their squares.
    """
    days = np.maximum(days, 1)
    squared_deviations = np.maximum(squares - sums * sums / days, 0)
    variance: Floats = squared_deviations * (days - 1) / days
    return variance


def log_odds(hits: Floats, misses: Floats) -> Floats:
    """Return ln(hits / misses), with half a row more on each side. Both are counted in rows."""
    return np.log((np.maximum(hits, 0) + HALF_ROW) / (np.maximum(misses, 0) + HALF_ROW))


def variance_ratio(between_days: Floats, independent: Floats) -> Floats:
    """Return the ratio of two variances, or 1 for a figure that cannot vary, such as an AP of 1."""
    return np.where(independent > 0, between_days / independent, 1.0)


@dataclass(frozen=True, eq=False)
class Jackknife:
    """What the curves flag from some chosen bins up, with each day left out in turn.

    Each chosen bin has a *slot*, which also holds the mass of the bins up to the next chosen bin.
    Figures are computed from `tp` and `fp` at each slot. Those two arrays end with one more slot,
    the *empty slot*, at which nothing is flagged.
    """

    segments: Segments
    """The slots of each curve that has any bins, ascending by score."""
    slot_of_bin: Indices
    """The slot of each bin of the table. One more item, for no bin, has the empty slot."""
    cells: Indices
    """Each is `(day * 2 + class) * slot_count + slot`, where the positives are class 0."""
    mass: Floats
    """The mass of each of the `cells`."""

    @staticmethod
    def from_table(table: BucketTable, chosen_bins: Indices) -> "Jackknife":
        """Give a slot to each chosen bin, and to each curve's lowest bin.

        The chosen bins may repeat, and may include `len(table.lows)`, which stands for no bin.
        """
        is_chosen = np.zeros(len(table.lows) + 1, bool)
        is_chosen[chosen_bins] = True
        is_chosen[table.bins.edges] = True  # The last edge is the place for no bin.
        slot_of_bin = is_chosen.cumsum() - 1
        slot_count = slot_of_bin[-1]

        # The table's columns are `class * DAY_BUCKETS + day`, but here the day has to come first.
        classes, days = np.divmod(np.arange(2 * DAY_BUCKETS), DAY_BUCKETS)
        first_cell_of_column = (days * 2 + classes) * slot_count
        bins, columns = table.bins_and_columns
        return Jackknife(
            segments=Segments(np.unique(slot_of_bin[table.bins.edges])),
            slot_of_bin=slot_of_bin,
            cells=first_cell_of_column[columns] + slot_of_bin[bins],
            mass=table.mass,
        )

    @property
    def slot_count(self) -> int:
        """The number of slots before the empty slot, and so the empty slot's place."""
        return int(self.segments.edges[-1])

    @cached_property
    def next_slots(self) -> Indices:
        """The slot above each slot, which at the top of a curve is the empty slot."""
        slots = np.arange(1, self.slot_count + 1)
        slots[self.segments.ends - 1] = self.slot_count
        return slots

    def variance(self, figures: _Figures, days: Indices) -> Floats:
        """Return the jackknife variance of some figures, given how many days each one's curve has.

        A day without rows changes no figure, and so adds nothing to the sums.
        """
        with_all_days = figures(*self._flagged(self._mass_of_all_days))
        sums = np.zeros(len(days))
        squares = np.zeros(len(days))
        for mass_by_day in self._blocks_of_days():
            without_each_day = (self._mass_of_all_days - mass_by_day).clip(0)
            changes = figures(*self._flagged(without_each_day)) - with_all_days
            sums += changes.sum(axis=0)
            squares += np.square(changes).sum(axis=0)
        return jackknife_variance(sums, squares, days)

    @np.errstate(all="ignore")
    def variance_ratios(self, hits_and_misses: _HitsAndMisses, days: Indices) -> Floats:
        """Return the variance of some log odds between days, over that with independent rows.

        With independent rows, it is 1 / (hits + ½) + 1 / (misses + ½). A precision or a recall of 0
        or 1 shows no scatter between days. So the half row on each side is taken to scatter as the
        number of rows does, as if all of a day's rows went wrong together.
        """

        def logits(tp: Floats, fp: Floats) -> Floats:
            return log_odds(*hits_and_misses(tp, fp))

        def rows(tp: Floats, fp: Floats) -> Floats:
            return np.add(*hits_and_misses(tp, fp))

        hits, misses = hits_and_misses(*self._flagged(self._mass_of_all_days))
        smoothed_hits = hits + HALF_ROW
        smoothed_misses = misses + HALF_ROW
        dispersion = self.variance(rows, days) / np.maximum(hits + misses, 1)
        # A half row has the variance `dispersion * HALF_ROW`, and the slope of ln x is 1 / x.
        half_rows_variance = HALF_ROW / smoothed_hits**2 + HALF_ROW / smoothed_misses**2
        return variance_ratio(
            between_days=self.variance(logits, days) + dispersion * half_rows_variance,
            independent=1 / smoothed_hits + 1 / smoothed_misses,
        )

    def _blocks_of_days(self) -> Iterator[Floats]:
        """Yield the mass by (day, class, slot), for as many days at once as the memory allows."""
        cells_per_day = 2 * self.slot_count
        days_per_block = max(_CELLS_AT_ONCE // cells_per_day, 1)
        if days_per_block >= DAY_BUCKETS:
            yield self._mass_by_day
            return
        cells_per_block = days_per_block * cells_per_day
        for start in range(0, DAY_BUCKETS * cells_per_day, cells_per_block):
            places = np.flatnonzero((self.cells >= start) & (self.cells < start + cells_per_block))
            mass = weighted_counts(self.cells[places] - start, self.mass[places], cells_per_block)
            yield mass.reshape(days_per_block, 2, self.slot_count)

    @cached_property
    def _mass_by_day(self) -> Floats:
        """The mass by (day, class, slot), for a table that fits in one block."""
        mass = weighted_counts(self.cells, self.mass, DAY_BUCKETS * 2 * self.slot_count)
        return mass.reshape(DAY_BUCKETS, 2, self.slot_count)

    @cached_property
    def _mass_of_all_days(self) -> Floats:
        """The mass by (class, slot)."""
        sums_of_blocks = [mass_by_day.sum(axis=0) for mass_by_day in self._blocks_of_days()]
        mass: Floats = np.sum(sums_of_blocks, axis=0)
        return mass

    def _flagged(self, mass: Floats) -> ClassMasses:
        """Turn the mass by (..., class, slot) into `tp` and `fp`, with the empty slot added."""
        leading_shape = mass.shape[:-1]
        segments = Segments.from_sizes(np.tile(self.segments.sizes, math.prod(leading_shape)))
        flagged = np.zeros((*leading_shape, self.slot_count + 1))
        flagged[..., :-1] = segments.suffix_sums(mass.ravel()).reshape(mass.shape)
        return ClassMasses(positives=flagged[..., 0, :], negatives=flagged[..., 1, :])
