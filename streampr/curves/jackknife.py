"""Leaving each day out of the curves of a table in turn, and the variance that this shows."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampr.curves.buckets import BucketTable
from streampr.curves.segments import Segments, weighted_counts
from streampr.inputs.arrays import Floats, Indices
from streampr.inputs.days import DAY_BUCKETS

_CELLS_AT_ONCE = 1 << 21
"""It bounds the memory that the curves take while days are left out of them."""
_Figure = Callable[[Floats, Floats], Floats]
"""Takes the positives and the negatives from each bin up, along the last axis."""


def jackknife_variance(sums: Floats, squares: Floats, days: Indices) -> Floats:
    """Take the sum of how much a figure changes without each day, and that of the squares."""
    days = np.maximum(days, 1)
    variance: Floats = np.maximum(squares - sums * sums / days, 0) * (days - 1) / days
    return variance


@dataclass(frozen=True, eq=False)
class LeftOut:
    """What the curves flag from some of their bins up, with each day left out in turn."""

    segments: Segments
    """The chosen bins of each curve that has any."""
    places: Indices
    """Where each chosen bin of the table is among these. What stands for no bin is the last."""
    cells: Indices
    """Each is `(day * 2 + class) * bins + bin`."""
    mass: Floats

    @staticmethod
    def of(table: BucketTable, chosen: Indices) -> "LeftOut":
        """Each curve's lowest bin is chosen too."""
        is_chosen = np.zeros(len(table.lows) + 1, bool)
        is_chosen[chosen] = True
        is_chosen[table.bins.edges] = True
        places = is_chosen.cumsum() - 1
        segments = Segments(np.unique(places[table.bins.edges]))
        columns = np.arange(2 * DAY_BUCKETS)
        offsets = (columns % DAY_BUCKETS * 2 + columns // DAY_BUCKETS) * places[-1]
        bins, columns = table.bins_and_columns
        return LeftOut(segments, places, offsets[columns] + places[bins], table.mass)

    @property
    def size(self) -> int:
        return int(self.segments.edges[-1])

    @cached_property
    def next_bins(self) -> Indices:
        """The bin above each bin, or at the top of a curve the place that stands for none."""
        bins = np.arange(1, self.size + 1)
        bins[self.segments.ends - 1] = self.size
        return bins

    @np.errstate(all="ignore")
    def of_shares(
        self, hits_and_misses: Callable[[Floats, Floats], tuple[Floats, Floats]], days: Indices
    ) -> Floats:
        """Return the ratio of variances of some shares, given their hits and misses in rows.

        A share of 0 or 1 shows no scatter. So each side has half a row more, which is taken to
        scatter as the number of rows does, as if all of a day's rows went wrong together.
        """
        hits, misses = hits_and_misses(*self._from_each_bin_up(self._totals))
        between_days = self.variance(lambda tp, fp: log_odds(*hits_and_misses(tp, fp)), days)
        rows_variance = self.variance(lambda tp, fp: np.add(*hits_and_misses(tp, fp)), days)
        dispersion = rows_variance / np.maximum(hits + misses, 1)
        between_days += dispersion * (0.5 / (hits + 0.5) ** 2 + 0.5 / (misses + 0.5) ** 2)
        return variance_ratio(between_days, 1 / (hits + 0.5) + 1 / (misses + 0.5))

    def variance(self, figure: _Figure, days: Indices) -> Floats:
        """Return the jackknife variance of some figures, given the days of each one's curve."""
        of_all_days = figure(*self._from_each_bin_up(self._totals))
        sums = np.zeros(len(days))
        squares = np.zeros(len(days))
        for by_day in self._blocks_of_days():
            left = (self._totals - by_day).clip(0)
            changes = figure(*self._from_each_bin_up(left)) - of_all_days
            sums += changes.sum(axis=0)
            squares += np.square(changes).sum(axis=0)
        return jackknife_variance(sums, squares, days)

    def _blocks_of_days(self) -> Iterator[Floats]:
        """Yield the mass by day, class and bin, for as many days at once as fit in the memory."""
        per_day = 2 * self.size
        days = max(_CELLS_AT_ONCE // per_day, 1)
        if days >= DAY_BUCKETS:
            yield self._by_day
            return
        for start in range(0, DAY_BUCKETS * per_day, days * per_day):
            used = np.flatnonzero((self.cells >= start) & (self.cells < start + days * per_day))
            mass = weighted_counts(self.cells[used] - start, self.mass[used], days * per_day)
            yield mass.reshape(days, 2, self.size)

    @cached_property
    def _by_day(self) -> Floats:
        mass = weighted_counts(self.cells, self.mass, DAY_BUCKETS * 2 * self.size)
        return mass.reshape(DAY_BUCKETS, 2, self.size)

    @cached_property
    def _totals(self) -> Floats:
        totals: Floats = np.sum([by_day.sum(axis=0) for by_day in self._blocks_of_days()], axis=0)
        return totals

    def _from_each_bin_up(self, mass: Floats) -> tuple[Floats, Floats]:
        """Sum each curve's bins from the top, for each class, and end that axis with a zero."""
        copies = math.prod(mass.shape[:-1])
        segments = Segments.of_sizes(np.tile(self.segments.sizes, copies))
        sums = np.zeros((*mass.shape[:-1], self.size + 1))
        sums[..., :-1] = segments.suffix_sums(mass.ravel()).reshape(mass.shape)
        return sums[..., 0, :], sums[..., 1, :]


def log_odds(hits: Floats, misses: Floats) -> Floats:
    """Half a row on each side keeps it finite (Haldane and Anscombe)."""
    return np.log((np.maximum(hits, 0) + 0.5) / (np.maximum(misses, 0) + 0.5))


def variance_ratio(between_days: Floats, independent: Floats) -> Floats:
    """A figure that cannot vary, such as an AP of 1, has no design effect."""
    return np.where(independent > 0, between_days / independent, 1.0)
