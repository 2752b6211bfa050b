"""How many positives each early label stands for (after Horvitz and Thompson).

A known positive is weighed by the inverse of the share of labels that has come at its own age and
score, so that young rows count as much as old ones. The youngest rows have too few labels for that,
and are pooled within each *stratum* of scores. A pool's labels come mostly from its older rows, and
leave the rest *unheard*.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampr.curves.curve import Curve
from streampr.inputs.arrays import Array, Floats, Indices
from streampr.stats.delays import Completeness

POOLED_LABELS = 30
"""The youngest rows are pooled until so many labels are expected of them."""
_POOLED_DELAYS = 3
"""And until their share of labels rests on so many settled delays."""
_STRATA = 16


def strata_of(settled: Curve, thresholds: Sequence[float]) -> Floats:
    """Return the ascending scores that part the strata: thresholds, and quantiles of positives."""
    positives, cuts = settled.steps.positives, np.multiply(settled.sign, thresholds[:_STRATA])
    totals = positives.masses().cumsum()
    at = totals.searchsorted(np.arange(1, _STRATA) / _STRATA * totals[-1]) if len(totals) else []
    return np.union1d(positives.scores[at], cuts).astype(float)


class AgeTable(NamedTuple):
    """The mass of some rows, by age and by stratum of scores."""

    edges: Floats
    """The lowest score of each stratum but the first, ascending."""
    mass: Floats
    """It has a row for each of the ages that the estimator was fitted for."""

    def shares(self, weight: float) -> Floats:
        """Return the share of each stratum that has each age, for the ages that occur.

        Each stratum is given one more row of this weight, which is spread over those ages.
        """
        mass = self.mass[self.ages]
        mass = mass + weight * mass.sum(axis=1, keepdims=True) / mass.sum()
        shares: Floats = mass / mass.sum(axis=0)
        return shares

    @property
    def ages(self) -> Indices:
        return np.flatnonzero(self.mass.any(axis=1))


class EarlyPositives(NamedTuple):
    """The positives that are known among some young rows."""

    scores: Array
    ages: Indices
    """Places among the ages that the estimator was fitted for."""
    mass: Floats

    @staticmethod
    def joined(parts: "list[EarlyPositives]") -> "EarlyPositives":
        none = EarlyPositives(np.empty(0), np.empty(0, np.intp), np.empty(0))
        return EarlyPositives(*map(np.concatenate, zip(*parts or [none], strict=True)))

    def thinned(self, size: int) -> "EarlyPositives":
        """Return fewer, with the same mass. The youngest, which stand for the most, all stay.

        The others give way to a systematic sample.
        """
        young, old = np.split(np.lexsort([self.scores, self.ages]), [half := size // 2])
        totals = self.mass[old].cumsum()
        kept = np.append(
            young, old[totals.searchsorted((np.arange(half) + 0.5) / half * totals[-1])]
        )
        mass = np.append(self.mass[young], np.full(half, totals[-1] / half))
        return EarlyPositives(self.scores[kept], self.ages[kept], mass)


class Weighting(NamedTuple):
    """The last axis of each array is the strata."""

    weights: Floats
    """How many positives a known one stands for, at each age."""
    unheard: Floats
    """The share of the rows that no label speaks for."""
    errors: Floats
    """The relative standard error of the number of positives, due to the sample of delays."""

    @staticmethod
    def of(completeness: Completeness, rows: Floats, least: float) -> "Weighting":
        """Take the share of each stratum's rows at each age. Some labels must be due in each.

        Rows are pooled until the labels due from them are the share `least` of all positives.

        >>> shares, rows = np.array([[0], [0.25], [1]]), np.array([[0.25], [0.25], [0.5]])
        >>> found = Weighting.of(Completeness(np.empty(0), shares, np.array([99])), rows, 0.05)
        >>> found.weights.ravel().tolist(), found.unheard.tolist()
        ([8.0, 8.0, 1.0], [0.25])
        """
        # By share and not by age, as a feed that paused leaves old rows without labels too.
        order, strata = completeness.shares.argsort(axis=0, kind="stable"), np.arange(rows.shape[1])
        shares, rows = completeness.shares[order, strata], rows[order, strata]
        due = (rows * shares).cumsum(axis=0)
        means = due / rows.cumsum(axis=0)
        is_enough = (due >= least) & (means * completeness.sizes >= _POOLED_DELAYS)
        last = np.minimum(np.count_nonzero(~is_enough, axis=0), len(rows) - 1)
        pooled = means[last, strata]
        own = 1 / np.where(np.arange(len(rows))[:, None] <= last, pooled, shares)
        weights = np.empty_like(own)
        weights[order, strata] = own
        unheard = np.sum(rows * np.maximum(1 - shares / pooled, 0), axis=0)
        # The shares are points of one empirical distribution, with covariances min(s, t) - s t.
        onward = (rows * own)[::-1].cumsum(axis=0)[::-1]
        spread = np.sum(np.diff(shares, axis=0, prepend=0) * onward**2, axis=0) - 1
        return Weighting(weights, unheard, np.sqrt(np.maximum(spread, 0) / completeness.sizes))
