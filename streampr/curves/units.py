"""How much wider intervals must be when rows come in units, such as users, that hang together.

Units are hashed into buckets, which are independent if the units are. The variance between the
buckets, over that of independent rows, is the *design effect*. Intervals count each row as that
much less, so they keep their care for small counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from streampr.curves.buckets import BucketTable
from streampr.curves.intervals import RowWeights
from streampr.curves.segments import Segments, weighted_counts
from streampr.inputs.arrays import TINY, Array, Floats, Indices
from streampr.inputs.units import BUCKETS

FEW_BUCKETS = 20
"""With positives in fewer, which takes some 30 units, a design effect is poorly known."""


def as_normal(t: Floats, freedom: Floats | float) -> Floats:
    """The inverse of `buckets.student`."""
    z: Floats = (8 * freedom + 1) / (8 * freedom + 3) * np.sqrt(freedom * np.log1p(t**2 / freedom))
    return z


def between_buckets(sums: Floats, buckets: Indices | int) -> Floats:
    """Return the variance of a total, from its parts on the last axis, which add up to nothing."""
    variance: Floats = np.square(sums).sum(axis=-1) * buckets / np.maximum(buckets - 1, 1)
    return variance


class UnitSums(NamedTuple):
    """The mass in coarse bins of scores, by class (positives first) and by bucket."""

    lows: Array
    """The lowest score of each bin, ascending."""
    mass: Floats

    @property
    def buckets(self) -> int:
        """The number of those that have a positive."""
        return int(np.count_nonzero(self.mass[0].any(axis=-1)))


@dataclass(frozen=True, eq=False)
class UnitTable(BucketTable):
    """The unit sums of each of many curves."""

    WIDTH: ClassVar[int] = BUCKETS

    @staticmethod
    def of(curves: Sequence[UnitSums | None]) -> "UnitTable":
        none = UnitSums(np.empty(0), np.empty((2, BUCKETS, 0)))
        sums = [curve or none for curve in curves]
        bins = Segments.of_sizes([len(curve.lows) for curve in sums])
        cells = []
        masses = []
        for curve, first_bin in zip(sums, bins.starts.tolist(), strict=True):
            by_bin = curve.mass.transpose(2, 0, 1).ravel()
            used = np.flatnonzero(by_bin)
            cells.append(used + first_bin * 2 * BUCKETS)
            masses.append(by_bin[used])
        lows = np.concatenate([curve.lows for curve in sums])
        return UnitTable(lows, bins, np.concatenate(cells), np.concatenate(masses))

    def sums_of(self, curve: int) -> UnitSums | None:
        table = self.of_curve(curve)
        if table is None:
            return None
        mass = weighted_counts(table.cells, table.mass, len(table.lows) * 2 * BUCKETS)
        return UnitSums(table.lows, mass.reshape(-1, 2, BUCKETS).transpose(1, 2, 0))

    @cached_property
    def buckets(self) -> Indices:
        """The number of each curve's buckets that have a positive."""
        buckets: Indices = np.count_nonzero(self._positives_by_bucket, axis=1)
        return buckets

    @property
    def commonest_buckets(self) -> Indices:
        """For each curve, the bucket that has most of its rows."""
        buckets: Indices = self._by_bucket(self.mass).argmax(axis=1)
        return buckets

    @np.errstate(all="ignore")
    def of_average_precision(self, weights: RowWeights) -> Floats:
        """Return the design effect of each curve's AP."""
        influence = self._influence
        totals = influence.steps.totals
        independent = self._variance_if_independent(weights)
        by_class = np.column_stack([influence.of_positive, influence.of_negative]).ravel()
        by_bucket = self._by_bucket(self.mass * by_class[self.cells // BUCKETS])
        # The influence is scaled back to rows, as half a row is the unit of the prior.
        effect = _design_effect(
            between=between_buckets(by_bucket * totals[:, None], self.buckets),
            independent=independent * totals**2,
            positives=self._positives_by_bucket,
            weight=weights.positive,
        )
        return np.where(self.bins.sizes > 0, effect, 1.0)

    def of_ratios(
        self, thresholds: Array, segments: Segments, weights: RowWeights
    ) -> tuple[Floats, Floats]:
        """Return the design effects of precision and of recall, at each curve's thresholds."""
        precision_effects = np.ones(len(thresholds))
        recall_effects = np.ones(len(thresholds))
        bins = self.bins.search(self.lows, thresholds, segments, "right") - 1
        bins = np.maximum(bins, segments.repeat(self.bins.starts))
        has_units = segments.repeat(self.bins.sizes > 0)
        bins, places = np.unique(bins[has_units], return_inverse=True)
        curves = self.bins.owners[bins]
        tp, fp = self._flagged_by_bucket(bins)

        def effects(misses: Floats, weight_of_a_miss: Floats) -> Floats:
            hit = tp.sum(axis=1)
            missed = misses.sum(axis=1)
            ratio = hit / np.maximum(hit + missed, TINY)
            by_bucket = tp - ratio[:, None] * (tp + misses)
            independent = weights.positive[curves] * hit * (1 - ratio) ** 2
            independent += weight_of_a_miss[curves] * missed * ratio**2
            between = between_buckets(by_bucket, self.buckets[curves])
            return _design_effect(between, independent, tp, weights.positive[curves])[places]

        precision_effects[has_units] = effects(fp, weights.negative)
        fn = self._positives_by_bucket[curves] - tp
        recall_effects[has_units] = effects(fn, weights.positive)
        return precision_effects, recall_effects

    def _flagged_by_bucket(self, bins: Indices) -> tuple[Floats, Floats]:
        """Return the positives and the negatives of each bucket, from some ascending bins up."""
        # Each cell counts for the highest of those bins that it reaches. The rest go to one more.
        stretches = self.bins.kept(bins)
        is_asked = np.zeros(len(self.lows), bool)
        is_asked[bins] = True
        reached = is_asked.cumsum() - 1
        reached[reached < self.bins.repeat(stretches.starts)] = len(bins)
        bin_of_cell, class_and_bucket = self.bins_and_columns
        size = len(bins) + 1
        mass = weighted_counts(
            class_and_bucket * size + reached[bin_of_cell], self.mass, 2 * BUCKETS * size
        )
        all_stretches = Segments.of_sizes(np.tile(np.append(stretches.sizes, 1), 2 * BUCKETS))
        flagged = all_stretches.suffix_sums(mass).reshape(2, BUCKETS, size)[:, :, :-1]
        return flagged[0].T, flagged[1].T


@dataclass(frozen=True, eq=False)
class CommonUnits:
    """One set of unit sums that stands for those of every curve, as all rows' do in a monitor.

    It answers as a `UnitTable` does, for rows that have no weights.
    """

    sums: UnitSums
    curves: int

    def sums_of(self, curve: int) -> UnitSums:
        return self.sums

    def scaled(self, positives: float, negatives: float) -> UnitTable:
        return UnitTable.of([self.sums] * self.curves).scaled(positives, negatives)

    @property
    def buckets(self) -> Indices:
        return self._table.buckets.repeat(self.curves)

    @property
    def commonest_buckets(self) -> Indices:
        return self._table.commonest_buckets.repeat(self.curves)

    def widening(self, z: Floats | float, curves: Indices | slice = slice(None)) -> Floats:
        return self._table.widening(z, np.zeros(self.curves, np.intp)[curves])

    def of_average_precision(self, weights: RowWeights) -> Floats:
        return self._table.of_average_precision(_UNWEIGHTED).repeat(self.curves)

    def of_ratios(
        self, thresholds: Array, segments: Segments, weights: RowWeights
    ) -> tuple[Floats, Floats]:
        distinct, places = np.unique(thresholds, return_inverse=True)
        precision, recall = self._table.of_ratios(
            distinct, Segments.single(len(distinct)), _UNWEIGHTED
        )
        return precision[places], recall[places]

    @cached_property
    def _table(self) -> UnitTable:
        return UnitTable.of([self.sums])


_UNWEIGHTED = RowWeights(np.ones(1), np.ones(1))


def _design_effect(
    between: Floats, independent: Floats, positives: Floats, weight: Floats
) -> Floats:
    """Take the two variances, the positives in each bucket, and a positive's typical weight."""
    # Where no row is wrong, both variances are zero. Half a row then stands in, whose design
    # effect is what it would be if all of a unit's positives went wrong together.
    together = positives.var(axis=-1) / np.maximum(positives.mean(axis=-1) * weight, TINY)
    prior = weight**2 / 2
    effect: Floats = np.maximum((between + prior * together) / (independent + prior), 1)
    return effect
