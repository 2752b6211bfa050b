"""How much wider intervals must be when rows come in units, such as users, that hang together.

Units are hashed into buckets, which are independent if the units are. The variance between the
buckets, over that of independent rows, is the *design effect*. Intervals count each row as that
much less, so they keep their care for small counts.
"""

import math
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Array, Floats

FEW_BUCKETS = 20
"""With positives in fewer, which takes some 30 units, a design effect is poorly known."""


def student(z: float, freedom: float) -> float:
    """Return Student's t for a normal z, by Wallace's approximation, which errs on the wide side.

    >>> round(student(1.96, 5), 2), round(student(1.96, 30), 2)
    (2.58, 2.04)
    """
    scaled = z * (8 * freedom + 3) / (8 * freedom + 1)
    return math.sqrt(freedom * math.expm1(min(scaled**2 / freedom, 200)))


def as_normal(t: Floats, freedom: Floats | float) -> Floats:
    """The inverse of `student`."""
    z: Floats = (8 * freedom + 1) / (8 * freedom + 3) * np.sqrt(freedom * np.log1p(t**2 / freedom))
    return z


def between_buckets(sums: Floats, buckets: int) -> Floats:
    """Return the variance of a total, from its parts on the last axis, which add up to nothing."""
    variance: Floats = np.square(sums).sum(axis=-1) * buckets / max(buckets - 1, 1)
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

    def scaled(self, positives: float, negatives: float) -> "UnitSums":
        return self._replace(mass=self.mass * np.array([positives, negatives])[:, None, None])

    def widening(self, z: float) -> float:
        """Return what a variance is multiplied by, for having been estimated from the buckets."""
        return (student(z, max(self.buckets - 1, 1)) / z) ** 2

    def of_average_precision(self, weights: tuple[float, float]) -> float:
        """Return the design effect of AP, given the typical weight of a row of each class."""
        pooled = self.mass.sum(axis=1)
        positives = pooled[0]
        tp, fp = _from_each(pooled)
        precision, share = tp / (tp + fp), positives / (tp + fp)
        gain = precision - positives @ precision / tp[0] + np.cumsum(share * (1 - precision))
        influence = np.array([gain, -np.cumsum(share * precision)])
        by_bucket = np.einsum("cbs,cs->b", self.mass, influence)
        independent = np.dot(weights, (pooled * influence**2).sum(axis=1))
        return float(self._effect(by_bucket, independent, self.mass[0].sum(axis=-1), weights[0]))

    def of_ratios(self, thresholds: Array, weights: tuple[float, float]) -> tuple[Floats, Floats]:
        """Return the design effects of precision and of recall, at each threshold."""
        tp, fp = np.swapaxes(_from_each(self.mass), 1, 2)
        at = np.maximum(self.lows.searchsorted(thresholds, "right") - 1, 0)
        effects = []
        for misses, weight in ((fp, weights[1]), (tp[0] - tp, weights[0])):
            hit, missed = tp.sum(axis=1), misses.sum(axis=1)
            ratio = hit / np.maximum(hit + missed, 1e-300)
            by_bucket = tp - ratio[:, None] * (tp + misses)
            independent = weights[0] * hit * (1 - ratio) ** 2 + weight * missed * ratio**2
            effects.append(self._effect(by_bucket, independent, tp, weights[0])[at])
        return effects[0], effects[1]

    def _effect(
        self, by_bucket: Floats, independent: Floats, positives: Floats, weight: float
    ) -> Floats:
        # Where no row is wrong, both variances are zero. Half a row then stands in, whose design
        # effect is what it would be if all of a unit's positives went wrong together.
        together = positives.var(axis=-1) / np.maximum(positives.mean(axis=-1) * weight, 1e-300)
        prior = weight**2 / 2
        between = between_buckets(by_bucket, self.buckets)
        effect: Floats = np.maximum((between + prior * together) / (independent + prior), 1)
        return effect


def _from_each(mass: Floats) -> Floats:
    sums: Floats = mass[..., ::-1].cumsum(axis=-1)[..., ::-1]
    return sums
