"""Choosing the slices that the model ranks worse than the rest, over the whole log.

`gaps.py` measures each slice's *gap* to its rest. `diagnose` lists the clearest gap first, and a
further slice only for the part of its gap that the slices before it do not explain.
"""

from dataclasses import dataclass

import numpy as np

from streampr.analysis.diagnosis.coded import Passes
from streampr.analysis.diagnosis.features import ClassSample
from streampr.analysis.diagnosis.gaps import FullGaps, RoughGaps, full_gaps
from streampr.analysis.diagnosis.search import critical_z_among
from streampr.analysis.diagnosis.slices import Slice, Slices
from streampr.analysis.diagnosis.space import SearchSpace
from streampr.analysis.diagnosis.tables import add_by_slice
from streampr.curves.units import normal_quantile_of_t
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.inputs.keys import Key

_MOST_WEAK_SLICES = 10
"""A longer list would not be read."""
_MOST_OVERLAP = 0.5
"""A slice that has more than this share of its positives in those already listed is left out."""
_NEARLY_SIGNIFICANT = 0.6
"""A slice is worked out in full once its rough z reaches this share of the critical z. A higher
share would save time, and miss slices whose gap the first order understates."""
_LEAST_GAP = 1e-12
"""A smaller gap is only rounding, even if `min_change` is 0."""
_TIED = 1e-9
"""Two z-scores that differ by less than this share are tied."""


@dataclass(frozen=True)
class WeakSlice:
    """Rows that the model ranks worse than the others."""

    where: dict[str, Key]
    """The slice, as columns and their values."""
    rows: int
    average_precision: float
    adjusted_average_precision: float
    """What the slice's AP would be at the prevalence of all rows."""
    rest_average_precision: float
    """The AP of all other rows, adjusted in the same way."""


def find_weak_slices(
    passes: Passes,
    space: SearchSpace,
    searched: Indices,
    rough: RoughGaps,
    positives: ClassSample,
    *,
    min_change: float,
    memory: float,
) -> list[WeakSlice]:
    """Return the weak slices, clearest first, without those that are weak only by overlap.

    The test is one-sided, with Bonferroni's correction for the slices that are searched.

    Args:
        passes: The log's rows.
        space: The slices and the cells.
        searched: The numbers of the slices to search, ascending.
        rough: Their gaps to first order, which say which slices to work out in full.
        positives: A sample of the positives, which shows how slices overlap.
        min_change: The least gap that is reported.
        memory: The bytes that the search may use.
    """
    critical_z = critical_z_among(len(searched))
    overlaps = _Overlaps(space.slices, searched, positives)
    # A slice's figures are NaN until it has been worked out in full.
    gaps = FullGaps(*np.full((len(FullGaps._fields), len(searched)), np.nan))
    weak: list[WeakSlice] = []
    while len(weak) < _MOST_WEAK_SLICES:
        # A listed slice lowers the AP of other slices' rests, so more may come near in each round.
        is_near = rough.size - overlaps.explained >= _NEARLY_SIGNIFICANT * critical_z * rough.error
        is_eligible = overlaps.shares_in_listed <= _MOST_OVERLAP
        is_needed = is_eligible & is_near & np.isnan(gaps.rows)
        if is_needed.any():
            new_gaps = full_gaps(passes, space, searched[is_needed], memory)
            for figures, new_figures in zip(gaps, new_gaps, strict=True):
                figures[is_needed] = new_figures

        unexplained = gaps.size - overlaps.explained
        is_eligible &= (gaps.size >= min_change) & (unexplained >= max(min_change, _LEAST_GAP))
        z = normal_quantile_of_t(unexplained / np.sqrt(gaps.variance), gaps.degrees_of_freedom)
        z = np.where(is_eligible, np.nan_to_num(z), 0)
        if z.max() < critical_z:
            break

        # Of tied slices the first is taken, which names the fewest columns.
        best = int(np.argmax(z >= z.max() * (1 - _TIED)))
        slice_ = space.slices[searched[best]]
        weak_slice = WeakSlice(
            where=space.slices.where(slice_),
            rows=int(gaps.rows[best]),
            average_precision=float(gaps.average_precision[best]),
            adjusted_average_precision=float(gaps.adjusted_average_precision[best]),
            rest_average_precision=float(gaps.rest_average_precision[best]),
        )
        weak.append(weak_slice)
        overlaps.add_listed(best, slice_, unexplained[best])
    return weak


class _Overlaps:
    """How each searched slice overlaps the weak slices listed so far, in a sample of positives."""

    def __init__(self, slices: Slices, searched: Indices, positives: ClassSample) -> None:
        self._slices = slices
        self._searched = searched
        self._codes = []
        for index, column in enumerate(slices.columns):
            if column.cuts is None:
                self._codes.append(column.codes_of_keys(positives.keys[index].tolist()))
            else:
                self._codes.append(column.codes_of_numbers(positives.numbers[index]))
        _, self._sample_size = positives.keys.shape
        self._slice_sizes = self._count_by_slice(np.ones(self._sample_size, bool))

        self.explained = np.zeros(len(searched))
        """The part of each slice's gap that is due to the listed slices. It can be negative."""
        self.shares_in_listed = np.zeros(len(searched))
        """The share of each slice's positives that a listed slice has, summed over the listed."""

    def add_listed(self, place: int, slice_: Slice, gap: float) -> None:
        """Allow for one more weak slice, given its place among the searched slices and its gap.

        Another slice's gap gains gap * (the share of its own positives that are in the weak slice -
        that share of its rest's positives).
        """
        is_inside = self._slices.rows_inside(slice_, self._codes, self._sample_size)
        shared = self._count_by_slice(is_inside)
        share_of_slices = shared / self._slice_sizes
        share_of_rests = (is_inside.sum() - shared) / (self._sample_size - self._slice_sizes)
        self.explained += gap * np.nan_to_num(share_of_slices - share_of_rests)
        self.shares_in_listed += np.nan_to_num(share_of_slices)
        self.shares_in_listed[place] = np.inf  # Even if none of its positives were sampled.

    def _count_by_slice(self, is_counted: Bools) -> Floats:
        """Return how many of some sampled positives each searched slice has."""
        counts = np.zeros((1, len(self._searched), 1))  # One value, and one bin.
        codes = [column[is_counted] for column in self._codes]
        bins = np.zeros(is_counted.sum(), np.uint8)
        add_by_slice(counts, self._slices, self._searched, codes, bins, values=[None])
        return counts.ravel()
