"""How much wider intervals must be when rows come in units, such as users, that hang together.

Units are hashed into buckets, which are independent if the units are. A figure's variance between
the buckets is that of a cluster sample: each row's influence on the figure is summed by bucket, and
the sums are squared. That variance, over the variance with independent rows, is the *design
effect*. Intervals count each row as that much less, so they keep their care for small counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from streampr.curves.buckets import BucketTable, ClassMasses
from streampr.curves.intervals import RowWeights
from streampr.curves.segments import Segments, weighted_counts
from streampr.inputs.arrays import TINY, Array, Floats, Indices
from streampr.inputs.units import BUCKETS

FEW_BUCKETS = 20
"""With positives in fewer, which takes some 30 units, a design effect is poorly known."""
_UNWEIGHTED = RowWeights(positive=np.ones(1), negative=np.ones(1))
"""The weights of one curve whose rows have none."""


def normal_quantile_of_t(t: Floats, degrees_of_freedom: Floats | float) -> Floats:
    """Return the normal z that has the same tail as Student's t. It is never negative.

    This is Wallace's approximation, and the inverse of `buckets.student_t`. With n degrees of
    freedom, z = (8n + 1) / (8n + 3) · √(n ln(1 + t² / n)).
    """
    correction = (8 * degrees_of_freedom + 1) / (8 * degrees_of_freedom + 3)
    z: Floats = correction * np.sqrt(degrees_of_freedom * np.log1p(t**2 / degrees_of_freedom))
    return z


def variance_between_buckets(sums: Floats, buckets: Indices | int) -> Floats:
    """Return the variance of a total of independent buckets: Σ sums² · buckets / (buckets - 1).

    `sums` has the buckets on its last axis. They must be centred, so that they add up to zero.
    """
    variance: Floats = np.square(sums).sum(axis=-1) * buckets / np.maximum(buckets - 1, 1)
    return variance


class UnitSums(NamedTuple):
    """One curve's mass in coarse bins of scores, for each bucket of units."""

    lows: Array
    """The lowest score of each bin, ascending."""
    mass: Floats
    """The axes are (class, bucket, bin), with the positives first."""

    @property
    def used_bucket_count(self) -> int:
        """The number of buckets that have a positive."""
        positives, _ = self.mass
        return int(np.count_nonzero(positives.any(axis=-1)))


class RatioEffects(NamedTuple):
    """The design effects of precision and of recall, at each of some thresholds."""

    precision: Floats
    recall: Floats


@dataclass(frozen=True, eq=False)
class UnitTable(BucketTable):
    """The unit sums of each of many curves.

    The design effects that it returns are still to be multiplied by `widening`.
    """

    BUCKET_COUNT: ClassVar[int] = BUCKETS

    @staticmethod
    def from_sums(curves: Sequence[UnitSums | None]) -> "UnitTable":
        """Return a table of one or more curves. A curve without units is given as None."""
        no_sums = UnitSums(lows=np.empty(0), mass=np.empty((2, BUCKETS, 0)))
        all_sums = [no_sums if sums is None else sums for sums in curves]
        bins = Segments.from_sizes([len(sums.lows) for sums in all_sums])
        cells = []
        masses = []
        for sums, first_bin in zip(all_sums, bins.starts.tolist(), strict=True):
            mass_by_cell = sums.mass.transpose(2, 0, 1).ravel()  # As (bin, class, bucket).
            occupied = np.flatnonzero(mass_by_cell)
            cells.append(occupied + first_bin * 2 * BUCKETS)
            masses.append(mass_by_cell[occupied])
        return UnitTable(
            lows=np.concatenate([sums.lows for sums in all_sums]),
            bins=bins,
            cells=np.concatenate(cells),
            mass=np.concatenate(masses),
        )

    def sums_of(self, curve: int) -> UnitSums | None:
        """Return one curve's sums as a dense array, or None if it has none."""
        table = self.of_curve(curve)
        if table is None:
            return None
        mass_by_cell = weighted_counts(table.cells, table.mass, len(table.lows) * 2 * BUCKETS)
        mass = mass_by_cell.reshape(-1, 2, BUCKETS).transpose(1, 2, 0)  # As (class, bucket, bin).
        return UnitSums(table.lows, mass)

    @cached_property
    def used_bucket_counts(self) -> Indices:
        """The number of each curve's buckets that have a positive."""
        buckets: Indices = np.count_nonzero(self._positives_by_bucket, axis=1)
        return buckets

    @property
    def commonest_buckets(self) -> Indices:
        """For each curve, the bucket that has the most of its mass."""
        buckets: Indices = self._sum_by_bucket(self.mass).argmax(axis=1)
        return buckets

    @np.errstate(all="ignore")
    def average_precision_effects(self, weights: RowWeights) -> Floats:
        """Return the design effect of each curve's AP. It is 1 for a curve without sums."""
        influence = self._influence
        by_bin_and_class = np.column_stack([influence.of_positive, influence.of_negative]).ravel()
        by_bucket = self._sum_by_bucket(self.mass * by_bin_and_class[self.cells // BUCKETS])
        # AP times the positives is a mass, which is the scale that `_design_effect` needs.
        positives = influence.steps.totals
        effects = _design_effect(
            bucket_variance=variance_between_buckets(
                by_bucket * positives[:, None], self.used_bucket_counts
            ),
            row_variance=self._variance_if_independent(weights) * positives**2,
            positives_by_bucket=self._positives_by_bucket,
            positive_weight=weights.positive,
        )
        return np.where(self.bins.sizes > 0, effects, 1.0)

    def ratio_effects(
        self, thresholds: Array, segments: Segments, weights: RowWeights
    ) -> RatioEffects:
        """Return the design effects at each curve's segment of ascending thresholds.

        A threshold takes the effects at the lowest score of its bin. Without sums, they are 1.
        """
        bin_of_threshold = self.bins.search(self.lows, thresholds, segments, "right") - 1
        bin_of_threshold = np.maximum(bin_of_threshold, segments.repeat(self.bins.starts))
        has_sums = segments.repeat(self.bins.sizes > 0)
        # There may be far more thresholds than bins, so each bin is worked out once.
        bins, places = np.unique(bin_of_threshold[has_sums], return_inverse=True)
        curves = self.bins.segment_of_value[bins]
        tp, fp = self._flagged_by_bucket(bins)
        fn = self._positives_by_bucket[curves] - tp

        positive_weight = weights.positive[curves]
        buckets = self.used_bucket_counts[curves]
        of_precision = _effect_on_ratio(tp, fp, positive_weight, weights.negative[curves], buckets)
        of_recall = _effect_on_ratio(tp, fn, positive_weight, positive_weight, buckets)
        effects = RatioEffects(precision=np.ones(len(thresholds)), recall=np.ones(len(thresholds)))
        effects.precision[has_sums] = of_precision[places]
        effects.recall[has_sums] = of_recall[places]
        return effects

    def _flagged_by_bucket(self, chosen_bins: Indices) -> ClassMasses:
        """Return the mass from each of some ascending bins up, by (chosen bin, bucket)."""
        # Each bin's mass goes to the slot of the highest chosen bin at or below it. A bin under all
        # the chosen bins of its curve is never flagged, and goes to a spare slot at the end.
        chosen_by_curve = self.bins.kept(chosen_bins)
        spare_slot = len(chosen_bins)
        slot_count = spare_slot + 1
        is_chosen = np.zeros(len(self.lows), bool)
        is_chosen[chosen_bins] = True
        slot_of_bin = is_chosen.cumsum() - 1
        slot_of_bin[slot_of_bin < self.bins.repeat(chosen_by_curve.starts)] = spare_slot

        # This flat array has the axes (class, bucket, slot). Each curve's slots are summed apart.
        bins, columns = self.bins_and_columns
        column_count = 2 * BUCKETS
        codes = columns * slot_count + slot_of_bin[bins]
        mass = weighted_counts(codes, self.mass, column_count * slot_count)
        sizes_in_column = np.append(chosen_by_curve.sizes, 1)
        flagged = Segments.from_sizes(np.tile(sizes_in_column, column_count)).suffix_sums(mass)
        tp, fp = flagged.reshape(2, BUCKETS, slot_count)[:, :, :spare_slot]
        return ClassMasses(positives=tp.T, negatives=fp.T)


@dataclass(frozen=True, eq=False)
class CommonUnits:
    """One set of unit sums that stands for those of every curve, as all rows' do in a monitor.

    It has the methods of a `UnitTable`, and computes each answer once for all curves. It takes the
    rows to have no weights, and so ignores the `weights` that it is given.
    """

    sums: UnitSums
    curves: int
    """The number of curves."""

    def sums_of(self, curve: int) -> UnitSums:
        return self.sums

    def as_table(self) -> UnitTable:
        """Return a table in which every curve has a copy of the sums."""
        return UnitTable.from_sums([self.sums] * self.curves)

    def scaled(self, positives: float, negatives: float) -> UnitTable:
        return self.as_table().scaled(positives, negatives)

    @property
    def used_bucket_counts(self) -> Indices:
        return self._one_curve.used_bucket_counts.repeat(self.curves)

    @property
    def commonest_buckets(self) -> Indices:
        return self._one_curve.commonest_buckets.repeat(self.curves)

    def widening(self, z: Floats | float, curves: Indices | slice = slice(None)) -> Floats:
        always_the_one_curve = np.zeros(self.curves, np.intp)[curves]
        return self._one_curve.widening(z, always_the_one_curve)

    def average_precision_effects(self, weights: RowWeights) -> Floats:
        return self._one_curve.average_precision_effects(_UNWEIGHTED).repeat(self.curves)

    def ratio_effects(
        self, thresholds: Array, segments: Segments, weights: RowWeights
    ) -> RatioEffects:
        distinct, places = np.unique(thresholds, return_inverse=True)
        one_segment = Segments.single(len(distinct))
        effects = self._one_curve.ratio_effects(distinct, one_segment, _UNWEIGHTED)
        return RatioEffects(precision=effects.precision[places], recall=effects.recall[places])

    @cached_property
    def _one_curve(self) -> UnitTable:
        return UnitTable.from_sums([self.sums])


def _effect_on_ratio(
    hits: Floats, misses: Floats, hit_weight: Floats, miss_weight: Floats, buckets: Indices
) -> Floats:
    """Return the design effect of r = hits / (hits + misses), at each of some thresholds.

    `hits` and `misses` have the axes (threshold, bucket), and the hits are positives. The ratio is
    linearised: up to a common factor, a hit has the influence 1 - r, and a miss has -r.
    """
    all_hits = hits.sum(axis=1)
    all_misses = misses.sum(axis=1)
    ratio = all_hits / np.maximum(all_hits + all_misses, TINY)
    influence_by_bucket = hits - ratio[:, None] * (hits + misses)
    return _design_effect(
        bucket_variance=variance_between_buckets(influence_by_bucket, buckets),
        row_variance=hit_weight * all_hits * (1 - ratio) ** 2 + miss_weight * all_misses * ratio**2,
        positives_by_bucket=hits,
        positive_weight=hit_weight,
    )


def _design_effect(
    bucket_variance: Floats,
    row_variance: Floats,
    positives_by_bucket: Floats,
    positive_weight: Floats,
) -> Floats:
    """Return the variance between buckets over that with independent rows, and at least 1.

    Both are variances of a mass. Where no row is wrong, both are zero. So each gets half a row
    more, whose design effect is what it would be if all of a unit's positives went wrong together.
    That is the positives' index of dispersion: their variance over their mean, counted in rows.
    """
    poisson_variance = positives_by_bucket.mean(axis=-1) * positive_weight
    dispersion = positives_by_bucket.var(axis=-1) / np.maximum(poisson_variance, TINY)
    half_row = positive_weight**2 / 2
    effect = (bucket_variance + half_row * dispersion) / (row_variance + half_row)
    at_least_one: Floats = np.maximum(effect, 1)
    return at_least_one
