"""Which slice ranks worse since a given start, judged by ROC AUC within each period.

This serves `suspected_since=`. On real traffic, AP differs so much between days that a broken slice
may not stand out for weeks. A positive's *placement* is the share of its own period's negatives
that score lower. Its mean is the period's ROC AUC, which neither the prevalence nor a shift of all
the period's scores moves.
"""

from typing import NamedTuple

import numpy as np

from streampr.analysis.diagnosis.coded import CodedRows, Passes
from streampr.analysis.diagnosis.moments import Moments, split_at_starts
from streampr.analysis.diagnosis.search import DISCOUNT_PER_COLUMN, critical_z_among
from streampr.analysis.diagnosis.slices import WHOLE_LOG, WHOLE_LOG_NUMBER
from streampr.analysis.diagnosis.space import INSIDE, NEGATIVES, POSITIVES, SearchSpace
from streampr.analysis.diagnosis.sums import PeriodSums, in_chunks, logged_mass
from streampr.curves.units import normal_quantile_of_t
from streampr.inputs.arrays import Array, Floats, Indices

_FEWEST_POSITIVES = 10
"""On each side of a start. Placements are bounded, so a mean of so few is close to normal."""
_LEAST_VARIANCE = 1e-6
"""Keeps a slice whose positives all have the same placement from dividing by zero."""


class _Falls(NamedTuple):
    """The fall in mean placement, by slice."""

    size: Floats
    """The mean before the start, less the mean from the start on."""
    z: Floats
    """The size as a normal deviate. It is 0 where a side of the start has too few positives."""


def slice_with_clearest_fall(
    start: int, passes: Passes, space: SearchSpace, searched: Indices, memory: float
) -> int | None:
    """Return the number of the slice that has fallen most clearly from a period on, if any has.

    The test is one-sided, with Bonferroni's correction for the slices that are searched.
    """
    negatives = logged_mass(passes, space, WHOLE_LOG)[:, INSIDE, NEGATIVES]
    placements = _placements_among(negatives)
    critical_z = critical_z_among(len(searched))

    clearest = None
    greatest_strength = 0.0
    for chunk in in_chunks(searched, PeriodSums.chunk_size(space, memory, detailed=False)):
        sums = passes.run(_PlacementSums(space, chunk, placements))
        positives = sums.moments.of_class(POSITIVES)
        falls = _test_falls(positives, start)
        is_clear = falls.z >= critical_z
        if is_clear[WHOLE_LOG_NUMBER]:
            # All rows have fallen, so a slice is named only if its rest has fallen much less.
            rest_falls = _test_falls(positives.of_whole_log().minus(positives), start)
            is_clear &= rest_falls.size < falls.size / 2
            is_clear[WHOLE_LOG_NUMBER] = True
        strengths = falls.z * is_clear * DISCOUNT_PER_COLUMN ** space.slices.depths(sums.numbers)
        if strengths.max() > greatest_strength:
            clearest = int(sums.numbers[strengths.argmax()])
            greatest_strength = strengths.max()
    return clearest


def roc_auc(mass: Floats) -> float:
    """Return the ROC AUC of mass with the axes (class, cell), which is the mean placement."""
    positives, negatives = mass
    return float(positives @ _placements_among(negatives) / positives.sum())


def _test_falls(positives: Moments, start: int) -> _Falls:
    """Compare the placements from a period on with those before it, given (slice, period) moments.

    This is a t-test in a random-effects model. A period's mean has the weight 1 / (its sampling
    variance + the variance between periods), so a period with many positives is not decisive. The
    variance between periods is measured before `start`.
    """
    has_rows = positives.w > 0
    means = np.where(has_rows, positives.wx / positives.w, 0)
    row_variance = np.maximum(positives.row_variance(), _LEAST_VARIANCE)
    inverse_variances = np.where(has_rows, positives.w**2 / positives.ww / row_variance, 0)

    degrees_of_freedom = has_rows[:, :start].sum(axis=1) - 1
    between_periods = _variance_between_periods(
        means[:, :start], inverse_variances[:, :start], degrees_of_freedom
    )
    weights = inverse_variances / (1 + inverse_variances * between_periods[:, None])

    total_weights = _split_at(weights, start)
    mean_before, mean_after = _split_at(weights * means, start) / total_weights
    size = mean_before - mean_after
    t = size / np.sqrt((1 / total_weights).sum(axis=0))
    z = np.sign(t) * normal_quantile_of_t(t, degrees_of_freedom)

    effective_positives = _split_at(inverse_variances * row_variance, start)
    has_enough = (effective_positives >= _FEWEST_POSITIVES).all(axis=0)
    return _Falls(size=size, z=np.where(has_enough, np.nan_to_num(z), 0))


def _variance_between_periods(means: Floats, weights: Floats, degrees_of_freedom: Array) -> Floats:
    """Return DerSimonian and Laird's estimate of the variance of the periods' true means, by slice.

    It is max(0, (Q - degrees of freedom) / (Σw - Σw² / Σw)), with Q = Σ w (mean - overall mean)².
    `weights` has the w, which is 1 / sampling variance. Like `means`, it is by (slice, period).
    """
    total = weights.sum(axis=1)
    overall_mean = (weights * means).sum(axis=1) / total
    cochran_q = (weights * (means - overall_mean[:, None]) ** 2).sum(axis=1)
    scale = total - (weights**2).sum(axis=1) / total
    variance: Floats = np.maximum((cochran_q - degrees_of_freedom) / scale, 0)
    return variance


def _split_at(by_period: Floats, start: int) -> Floats:
    """Turn values by (slice, period) into their sums by (before or after the start, slice)."""
    return split_at_starts(by_period)[..., start - 1]


def _placements_among(negatives: Floats) -> Floats:
    """Return the share of negatives below each cell, given their mass by (..., cell).

    The negatives in the cell itself count as half. Without any negatives, every share is 0.5.
    """
    # The cells begin with the highest scores.
    at_or_below = negatives[..., ::-1].cumsum(axis=-1)[..., ::-1]
    below = at_or_below - negatives / 2
    placements: Floats = np.nan_to_num(below / negatives.sum(axis=-1, keepdims=True), nan=0.5)
    return placements


class _PlacementSums(PeriodSums):
    """Sums by period of the rows' placements, in place of their influences."""

    def __init__(self, space: SearchSpace, numbers: Indices, placements: Floats) -> None:
        """`placements` has the axes (period, cell)."""
        super().__init__(space, numbers, corrections=[], detailed=False)
        self._placements = placements

    def add(self, rows: CodedRows) -> None:
        self._add_moments(rows, self._placements[rows.periods, rows.cells], rows.weights)
