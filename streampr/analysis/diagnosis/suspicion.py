"""Which slice ranks worse since a given start, judged by ROC AUC within each period.

On real traffic, AP differs so much between days that a broken slice may not stand out for weeks. A
positive's *placement* is the share of its own period's negatives that score lower. Its mean is the
period's ROC AUC, which neither the prevalence nor a shift of all the period's scores moves.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streampr.analysis.diagnosis.coded import CodedRows, Passes, Strata
from streampr.analysis.diagnosis.search import FALSE_FINDINGS, PER_COLUMN
from streampr.analysis.diagnosis.shifts import sides, spread_of
from streampr.analysis.diagnosis.sums import Moments, PeriodSums, in_shares, mass_of_slice
from streampr.curves.units import as_normal
from streampr.inputs.arrays import Floats, Indices

_FEWEST_POSITIVES = 10
"""On each side of a start. Placements are bounded, so a mean of so few is close to normal."""
_LEAST_SPREAD = 1e-6


class _Falls(NamedTuple):
    """The fall in mean placement, by slice."""

    size: Floats
    z: Floats
    """As a normal deviate. It is zero where a side of the start has too few positives."""


def suspect_since(
    start: int, passes: Passes, strata: Strata, searched: Indices, memory: float
) -> int | None:
    """Return the number of the slice that has fallen most clearly since a period, if any has."""
    placements = placements_among(mass_of_slice(passes, strata, ())[:, 0, 1])
    bar = -NormalDist().inv_cdf(FALSE_FINDINGS / len(searched))
    suspect, greatest_strength = None, 0.0
    for share in in_shares(searched, PeriodSums.room(strata, memory, full=False)):
        sums = passes.run(_PlacementSums(strata, share, placements))
        positives = sums.moments.at((slice(None), 0))
        falls = _falls(positives, start)
        is_clear = falls.z >= bar
        if is_clear[0]:
            # All rows have fallen, so a slice is named only if its rest has fallen much less.
            rests = _falls(positives.at(slice(1)).less(positives), start)
            is_clear[1:] &= rests.size[1:] < falls.size[1:] / 2
        strengths = falls.z * is_clear * PER_COLUMN ** strata.slices.depths(sums.numbers)
        if strengths.max() > greatest_strength:
            suspect, greatest_strength = int(sums.numbers[strengths.argmax()]), strengths.max()
    return suspect


def _falls(positives: Moments, start: int) -> _Falls:
    """Compare the placements from a period on with those before it.

    A period's mean varies by sampling error and by the scatter between periods, which is measured
    before `start` (as by DerSimonian and Laird). So a period with many positives is not decisive.
    """
    has_rows = positives.w > 0
    means = np.where(has_rows, positives.wx / positives.w, 0)
    spread = np.maximum(spread_of(positives), _LEAST_SPREAD)
    precisions = np.where(has_rows, positives.w**2 / positives.ww / spread, 0)

    earlier = precisions[:, :start]
    total = earlier.sum(axis=1, keepdims=True)
    gaps = means[:, :start] - (earlier * means[:, :start]).sum(axis=1, keepdims=True) / total
    degrees_of_freedom = has_rows[:, :start].sum(axis=1, keepdims=True) - 1
    excess = (earlier * gaps**2).sum(axis=1, keepdims=True) - degrees_of_freedom
    scatter = np.maximum(excess / (total - (earlier**2).sum(axis=1, keepdims=True) / total), 0)

    weights = precisions / (1 + precisions * scatter)
    totals = sides(weights)[..., start - 1]
    before, after = sides(weights * means)[..., start - 1] / totals
    t = (before - after) / np.sqrt((1 / totals).sum(axis=0))
    z = np.sign(t) * as_normal(t, degrees_of_freedom[:, 0])
    counts = sides(precisions * spread)[..., start - 1]
    has_enough = (counts >= _FEWEST_POSITIVES).all(axis=0)
    return _Falls(size=before - after, z=np.where(has_enough, np.nan_to_num(z), 0))


def placements_among(negatives: Floats) -> Floats:
    """Return the share of negatives below each cell, on the last axis. Ties count as half."""
    # The cells begin with the highest scores.
    below = negatives[..., ::-1].cumsum(axis=-1)[..., ::-1] - negatives / 2
    placements: Floats = np.nan_to_num(below / negatives.sum(axis=-1, keepdims=True), nan=0.5)
    return placements


def roc_auc(mass: Floats) -> float:
    """Return the ROC AUC of mass by class and cell."""
    positives, negatives = mass
    return float(positives @ placements_among(negatives) / positives.sum())


class _PlacementSums(PeriodSums):
    """Sums by period of the rows' placements, in place of their parts in AP."""

    def __init__(self, strata: Strata, numbers: Indices, placements: Floats) -> None:
        super().__init__(strata, numbers, corrections=[], full=False)
        self._placements = placements

    def add(self, rows: CodedRows) -> None:
        self._add_moments(rows, self._placements[rows.periods, rows.cells], rows.weights)
