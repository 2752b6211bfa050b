"""How many positives each early label stands for (after Horvitz and Thompson).

A known positive is weighed by the inverse of the share of labels that has come at its own age and
score, so that young rows count as much as old ones. The youngest rows have too few labels for that,
and are pooled within each stratum of scores. A pool's labels come mostly from its older rows, and
leave the rest *unheard*.
"""

from typing import NamedTuple

import numpy as np

from streampr.curves.segments import Segments, weighted_counts
from streampr.inputs.arrays import Floats, Indices
from streampr.stats.cohorts import AgeTable
from streampr.stats.delays import Completeness
from streampr.stats.label_model import STAGE_ENDS, STAGES

_POOLED_DELAYS = 3
"""Rows are pooled at least until their share of labels rests on so many settled delays."""


class ScoreStrata(NamedTuple):
    """Ranges of scores, each of one cohort. Each lies within one band of delays."""

    cohorts: Indices
    lows: Floats
    """The lowest score that the cohort has in the range."""


class LabelWeights(NamedTuple):
    """The first column has a value for each cell of an `AgeMix`, the others for each stratum."""

    weights: Floats
    """How many positives a known positive stands for."""
    mean_weight: Floats
    """The mean of the weights over the rows."""
    unheard: Floats
    """The share of the rows that no label speaks for."""
    relative_error: Floats
    """The relative standard error of the number of positives, due to the sample of delays."""


class StageMix(NamedTuple):
    """Both columns have a row for each stratum, and in that a value for each stage of age."""

    rows: Floats
    """The share of the stratum's rows that is in the stage."""
    due: Floats
    """That share, times the share of the stage's labels that is due by now."""


class AgeMix:
    """How old the rows of some strata are. A stratum has a *cell* for each age in its cohort.

    Some labels must be due in each stratum. Here a quarter of the rows is too young for any label:

    >>> cells = Segments.single(3), np.arange(3), np.zeros(3, np.intp), np.array([1.0, 1.0, 2.0])
    >>> by_age = AgeTable(np.empty(0), *cells)
    >>> completeness = Completeness(np.empty(0), np.array([[0], [0.25], [1]]), np.array([99]))
    >>> strata = ScoreStrata(np.array([0]), np.array([0.5]))
    >>> mix = AgeMix(by_age, completeness, strata, np.ones(1))
    >>> pooled = mix.label_weights(least_due=np.array([0.05]))
    >>> pooled.weights.tolist(), pooled.unheard.tolist()
    ([8.0, 8.0, 1.0], [0.25])
    """

    def __init__(
        self, by_age: AgeTable, completeness: Completeness, strata: ScoreStrata, row_weight: Floats
    ) -> None:
        self._cohorts = strata.cohorts
        by_single_age, self._ages_of_cohorts = by_age.segments.ties(by_age.ages)
        self._ages = by_age.ages[by_single_age.starts]
        self._age_count = len(completeness.shares)
        age_places, self._cells = self._ages_of_cohorts.take(strata.cohorts)
        cells = self._cells

        mass = np.zeros((len(self._ages), len(by_age.edges) + 1))
        mass[by_single_age.owners, by_age.strata] = by_age.mass
        # Each stratum is given one more row, which is spread over the ages as all rows are.
        cohort_mass = by_age.segments.sum(by_age.mass)
        extra_row = mass.sum(axis=1) * self._ages_of_cohorts.repeat(row_weight / cohort_mass)
        mass += extra_row[:, None]
        columns = by_age.edges.searchsorted(strata.lows, "right")
        cell_mass = mass[age_places, cells.repeat(columns)]
        row_shares = cell_mass / cells.repeat(self._sum(cell_mass))

        bands = completeness.bands_of(strata.lows)
        label_shares = completeness.shares[self._ages[age_places], cells.repeat(bands)]
        self._delay_counts = completeness.sizes[bands]

        # The places of ages may run either way, so the youngest are those with the fewest labels.
        mean_shares = completeness.shares.mean(axis=1)[self._ages]
        stages = _stages(by_single_age.sum(by_age.mass), mean_shares, self._ages_of_cohorts)
        self.stages = stages[age_places]
        """The stage of each cell."""

        # By share and not by age, as a feed that paused leaves old rows without labels too.
        self._order = _order_within(label_shares, cells)
        self._row_shares = row_shares[self._order]
        self._label_shares = label_shares[self._order]
        self._running_due = cells.prefix_sums(self._row_shares * self._label_shares)
        self._running_means = self._running_due / cells.prefix_sums(self._row_shares)
        self._label_share_rises = np.diff(self._label_shares, prepend=0)
        self._label_share_rises[cells.starts] = self._label_shares[cells.starts]

    @property
    def label_share(self) -> Floats:
        """The share of each stratum's labels that is due by now."""
        return self._running_due[self._cells.ends - 1]

    def by_stage(self) -> StageMix:
        places = self._cells.owners * STAGES + self.stages[self._order]
        size = len(self._cells) * STAGES
        rows = weighted_counts(places, self._row_shares, size)
        due = weighted_counts(places, self._row_shares * self._label_shares, size)
        return StageMix(rows=rows.reshape(-1, STAGES), due=due.reshape(-1, STAGES))

    def cells_of(self, strata: Indices, ages: Indices) -> Indices:
        """Return the cells of some rows. An age that a cohort lacks counts as its neighbour."""
        cohorts = self._cohorts[strata]
        ages_of_cohorts = self._ages_of_cohorts
        known_keys = ages_of_cohorts.owners * self._age_count + self._ages
        places = known_keys.searchsorted(cohorts * self._age_count + ages)
        places = np.minimum(places, ages_of_cohorts.ends[cohorts] - 1)
        return self._cells.starts[strata] + places - ages_of_cohorts.starts[cohorts]

    def label_weights(self, least_due: Floats) -> LabelWeights:
        """Pool the youngest rows of each stratum, and weigh the labels.

        A pool grows until its labels that are due make up a share of the stratum's positives.
        `least_due` has that share for each cohort.
        """
        cells = self._cells
        is_enough = self._running_due >= cells.repeat(least_due[self._cohorts])
        is_enough &= self._running_means * cells.repeat(self._delay_counts) >= _POOLED_DELAYS
        too_few = np.add.reduceat(~is_enough, cells.starts, dtype=np.intp)
        last_pooled = np.minimum(cells.starts + too_few, cells.ends - 1)
        is_pooled = np.arange(len(is_enough)) <= cells.repeat(last_pooled)
        pool_shares = cells.repeat(self._running_means[last_pooled])
        sorted_weights = 1 / np.where(is_pooled, pool_shares, self._label_shares)
        weights = np.empty_like(sorted_weights)
        weights[self._order] = sorted_weights

        unheard = self._row_shares * np.maximum(1 - self._label_shares / pool_shares, 0)
        # One settled delay counts for the weight of all the rows that are old enough for it, which
        # is 1 on average. A delay that no row is old enough for counts for nothing.
        weight_from_cell = cells.suffix_sums(self._row_shares * sorted_weights)
        variance = self._sum(self._label_share_rises * (weight_from_cell - 1) ** 2)
        variance += 1 - self._label_shares[cells.ends - 1]
        return LabelWeights(
            weights=weights,
            mean_weight=weight_from_cell[cells.starts],
            unheard=self._sum(unheard),
            relative_error=np.sqrt(variance / self._delay_counts),
        )

    def _sum(self, values: Floats) -> Floats:
        """No stratum is without cells, which allows a faster sum than that of `Segments`."""
        return np.add.reduceat(values, self._cells.starts)


def _stages(mass: Floats, label_shares: Floats, cohorts: Segments) -> Indices:
    """Return the stage of each of the cohorts' ages, which is that of its middle row."""
    order = _order_within(label_shares, cohorts)
    younger_mass = np.empty_like(mass)
    younger_mass[order] = cohorts.prefix_sums(mass[order]) - mass[order] / 2
    return STAGE_ENDS.searchsorted(younger_mass / cohorts.repeat(cohorts.sum(mass)), "right")


def _order_within(values: Floats, segments: Segments) -> Indices | slice:
    """Return what sorts each segment, with ties left in their order. No segment is empty."""
    falls = values[1:] < values[:-1]
    falls[segments.starts[1:] - 1] = False
    return np.lexsort([values, segments.owners]) if falls.any() else slice(None)
