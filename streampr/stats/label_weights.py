"""How many positives each early label stands for (after Horvitz and Thompson).

`from_early_labels.py` calls this. A label is *due* if, by the settled delays, it should have come.

A known positive is weighed by the inverse of the share of labels that is due at its own age and
score, so that young rows count as much as old rows. The youngest rows have too few labels for that,
and are pooled within each stratum of scores. A pool's labels come mostly from its older rows, and
leave the rest *unrepresented*.
"""

from typing import NamedTuple

import numpy as np

from streampr.curves.segments import Segments, weighted_counts
from streampr.inputs.arrays import Floats, Indices
from streampr.stats.cohorts import AgeTable
from streampr.stats.delays import Completeness
from streampr.stats.label_model import STAGE_ENDS, STAGES

_POOLED_DELAYS = 3
"""Rows are pooled at least until their share of labels rests on this many settled delays.

The weight is the inverse of that share, so with fewer delays it could be wrong many times over.
"""


class ScoreStrata(NamedTuple):
    """Ranges of scores, each of one cohort.

    Each lies within one band of delays, and within one stratum of the cohorts' `AgeTable`.
    """

    cohorts: Indices
    lows: Floats
    """The lowest score that the cohort has in the range."""


class LabelWeights(NamedTuple):
    """The first field has a value for each cell of an `AgeMix`, and the others for each stratum."""

    weights: Floats
    """How many positives a known positive stands for, itself included."""
    mean_weight: Floats
    """The mean of the weights over the rows."""
    unrepresented: Floats
    """The share of the rows that no label stands for."""
    relative_error: Floats
    """The relative standard error of the number of positives, due to the sample of delays."""


class StageMix(NamedTuple):
    """The rows of an `AgeMix` by the stages of `label_model.py`, on the axes (stratum, stage)."""

    rows: Floats
    """The share of the stratum's rows that is in the stage."""
    due: Floats
    """That share, times the share of the stage's labels that is due by now."""


class AgeMix:
    """How old the rows of some strata are. A stratum has a *cell* for each age in its cohort.

    Some labels must be due in each stratum. Here a quarter of the rows is too young for any label:

    >>> by_age = AgeTable(
    ...     edges=np.empty(0),
    ...     segments=Segments.single(3),
    ...     ages=np.arange(3),
    ...     strata=np.zeros(3, np.intp),
    ...     mass=np.array([1.0, 1.0, 2.0]),
    ... )
    >>> shares = np.array([[0], [0.25], [1]])
    >>> completeness = Completeness(edges=np.empty(0), shares=shares, delay_counts=np.array([99]))
    >>> strata = ScoreStrata(cohorts=np.array([0]), lows=np.array([0.5]))
    >>> mix = AgeMix(by_age, completeness, strata, row_weight=np.ones(1))
    >>> pooled = mix.label_weights(least_due=np.array([0.05]))
    >>> pooled.weights.tolist(), pooled.unrepresented.tolist()
    ([8.0, 8.0, 1.0], [0.25])
    """

    def __init__(
        self, by_age: AgeTable, completeness: Completeness, strata: ScoreStrata, row_weight: Floats
    ) -> None:
        """Lay out the cells of the strata. `row_weight` has each cohort's typical weight."""
        self._cohort_of_stratum = strata.cohorts
        self._age_count = len(completeness.shares)
        entries_of_ages, self._ages_of_cohorts = by_age.segments.ties(by_age.ages)
        self._ages = by_age.ages[entries_of_ages.starts]
        """The distinct ages of each cohort, in the segments `_ages_of_cohorts`."""
        # The age of a cell is a place in `_ages`.
        age_of_cell, cells = self._ages_of_cohorts.take(strata.cohorts)
        self._cells_of_strata = cells

        mass = _smoothed_mass(by_age, entries_of_ages, self._ages_of_cohorts, row_weight)
        counted_strata = by_age.edges.searchsorted(strata.lows, "right")
        cell_mass = mass[age_of_cell, cells.repeat(counted_strata)]
        row_shares = cell_mass / cells.repeat(self._sum_by_stratum(cell_mass))

        bands = completeness.bands_of(strata.lows)
        label_shares = completeness.shares[self._ages[age_of_cell], cells.repeat(bands)]
        self._delay_counts = completeness.delay_counts[bands]
        """The number of settled delays behind each stratum's shares."""

        # The places of ages may run either way, so the youngest are those with the fewest labels.
        stage_of_age = _stages(
            mass=entries_of_ages.sum(by_age.mass),
            label_shares=completeness.shares.mean(axis=1)[self._ages],
            cohorts=self._ages_of_cohorts,
        )
        self.stages = stage_of_age[age_of_cell]
        """The stage of each cell."""

        # By share and not by age, as a feed that paused leaves old rows without labels too.
        self._order = _order_within(label_shares, cells)
        """It sorts each stratum's cells by their share of labels. The arrays below are sorted."""
        self._row_shares = row_shares[self._order]
        """The share of its stratum's rows that each cell has."""
        self._label_shares = label_shares[self._order]
        """The share of each cell's labels that is due."""
        self._label_share_rises = np.diff(self._label_shares, prepend=0)
        """How far that share exceeds the share of the cell before it in the stratum."""
        self._label_share_rises[cells.starts] = self._label_shares[cells.starts]
        self._due_in_pool = cells.prefix_sums(self._row_shares * self._label_shares)
        """For a pool that ends with each cell, its due labels as a share of the stratum's."""
        self._pool_label_shares = self._due_in_pool / cells.prefix_sums(self._row_shares)
        """For the same pool, the share of its own labels that is due."""

    @property
    def share_due(self) -> Floats:
        """The share of each stratum's labels that is due by now."""
        return self._due_in_pool[self._cells_of_strata.ends - 1]

    def by_stage(self) -> StageMix:
        """Return each stratum's rows and due labels, summed by stage."""
        cells = self._cells_of_strata
        stratum_and_stage = cells.segment_of_value * STAGES + self.stages[self._order]
        size = len(cells) * STAGES
        rows = weighted_counts(stratum_and_stage, self._row_shares, size)
        due = weighted_counts(stratum_and_stage, self._row_shares * self._label_shares, size)
        return StageMix(rows=rows.reshape(-1, STAGES), due=due.reshape(-1, STAGES))

    def cells_of(self, strata: Indices, ages: Indices) -> Indices:
        """Return the cell of each of some rows, given its stratum and its age.

        An age that the row's cohort lacks counts as the cohort's next age, or else as its last.
        """
        cohorts = self._cohort_of_stratum[strata]
        ages_of_cohorts = self._ages_of_cohorts
        # These keys sort by cohort and then by age, so that one search serves all cohorts.
        keys_of_ages = ages_of_cohorts.segment_of_value * self._age_count + self._ages
        places = keys_of_ages.searchsorted(cohorts * self._age_count + ages)
        places = np.minimum(places, ages_of_cohorts.ends[cohorts] - 1)
        places_within_cohort = places - ages_of_cohorts.starts[cohorts]
        return self._cells_of_strata.starts[strata] + places_within_cohort

    def label_weights(self, least_due: Floats) -> LabelWeights:
        """Pool the youngest rows of each stratum, and weigh the labels.

        A pool grows until its labels that are due make up a share of the stratum's positives.
        `least_due` has that share for each cohort.
        """
        cells = self._cells_of_strata
        last_pooled = self._last_pooled_cells(least_due)
        is_pooled = np.arange(len(self._label_shares)) <= cells.repeat(last_pooled)
        pool_shares = cells.repeat(self._pool_label_shares[last_pooled])
        sorted_weights = 1 / np.where(is_pooled, pool_shares, self._label_shares)
        weights = np.empty_like(sorted_weights)
        weights[self._order] = sorted_weights

        # Weighted, a pooled cell's labels stand for `label share / pool share` of its rows.
        unrepresented = self._row_shares * np.maximum(1 - self._label_shares / pool_shares, 0)
        weight_from_cell = cells.suffix_sums(self._row_shares * sorted_weights)
        return LabelWeights(
            weights=weights,
            mean_weight=weight_from_cell[cells.starts],
            unrepresented=self._sum_by_stratum(unrepresented),
            relative_error=self._error_from_delays(weight_from_cell),
        )

    def _last_pooled_cells(self, least_due: Floats) -> Indices:
        """Return the first sorted cell of each stratum that makes a large enough pool.

        If no pool is large enough, it is the stratum's last cell.
        """
        cells = self._cells_of_strata
        is_enough = self._due_in_pool >= cells.repeat(least_due[self._cohort_of_stratum])
        is_enough &= self._pool_label_shares * cells.repeat(self._delay_counts) >= _POOLED_DELAYS
        # A pool that is enough stays so as it grows, so the pools that are too small come first.
        too_small_count = np.add.reduceat(~is_enough, cells.starts, dtype=np.intp)
        return np.minimum(cells.starts + too_small_count, cells.ends - 1)

    def _error_from_delays(self, weight_from_cell: Floats) -> Floats:
        """Return the relative error of each stratum's positives that the sample of delays causes.

        One settled delay counts for the weight of all the rows that are old enough for it, which is
        1 on average. The error is the standard error of that mean. `weight_from_cell` has that
        weight for the delays that each sorted cell is the first to be old enough for.
        """
        variance = self._sum_by_stratum(self._label_share_rises * (weight_from_cell - 1) ** 2)
        # A delay that no row is old enough for counts for 0, and so deviates by 1.
        variance += 1 - self._label_shares[self._cells_of_strata.ends - 1]
        return np.sqrt(variance / self._delay_counts)

    def _sum_by_stratum(self, values: Floats) -> Floats:
        """Return the sum over each stratum's cells."""
        # No stratum is without cells, which allows a faster sum than that of `Segments`.
        return np.add.reduceat(values, self._cells_of_strata.starts)


def _smoothed_mass(
    by_age: AgeTable, entries_of_ages: Segments, ages_of_cohorts: Segments, row_weight: Floats
) -> Floats:
    """Return the mass of an `AgeTable` on the axes (age of a cohort, stratum of the table).

    Each stratum is given one more row, which is spread over the ages as all its cohort's rows are.
    So no cell is empty.
    """
    mass = np.zeros((len(entries_of_ages), by_age.stratum_count))
    mass[entries_of_ages.segment_of_value, by_age.strata] = by_age.mass
    cohort_mass = by_age.segments.sum(by_age.mass)
    extra_row = mass.sum(axis=1) * ages_of_cohorts.repeat(row_weight / cohort_mass)
    mass += extra_row[:, None]
    return mass


def _stages(mass: Floats, label_shares: Floats, cohorts: Segments) -> Indices:
    """Return the stage of each of the cohorts' ages, which is the stage of the age's middle row."""
    order = _order_within(label_shares, cohorts)
    younger_mass = np.empty_like(mass)
    younger_mass[order] = cohorts.prefix_sums(mass[order]) - mass[order] / 2
    younger_share = younger_mass / cohorts.repeat(cohorts.sum(mass))
    return STAGE_ENDS.searchsorted(younger_share, "right")


def _order_within(values: Floats, segments: Segments) -> Indices | slice:
    """Return the index that sorts each segment, with ties left in their order.

    No segment may be empty. If all are sorted already, the index is a slice, which copies nothing.
    """
    falls = values[1:] < values[:-1]
    falls[segments.starts[1:] - 1] = False  # A fall from one segment to the next does not count.
    if not falls.any():
        return slice(None)
    return np.lexsort([values, segments.segment_of_value])
