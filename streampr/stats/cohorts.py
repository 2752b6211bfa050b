"""The rows that are to be estimated. Each cohort has a segment of every array here.

Rows are counted twice: by score, and by age within coarser *strata* of scores.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streampr.curves.curve import Curve
from streampr.curves.gathering import order_by_curve
from streampr.curves.segments import Segments, weighted_counts
from streampr.curves.table import CurveTable
from streampr.curves.tallies import RunsTable, distinct_scores
from streampr.inputs.arrays import Array, Bools, Floats, Indices

_STRATA = 16


def strata_of(settled: Curve, thresholds: Sequence[float]) -> Floats:
    """Return the ascending scores that part the strata: thresholds, and quantiles of positives."""
    cuts = np.multiply(settled.sign, thresholds[:_STRATA], dtype=np.float64)
    positives = settled.steps.positives
    if not len(positives):
        return np.unique(cuts)
    running_mass = positives.masses().cumsum()
    levels = np.arange(1, _STRATA) / _STRATA
    quantiles = positives.scores[running_mass.searchsorted(levels * running_mass[-1])]
    return np.union1d(quantiles, cuts)


class AgedRows(NamedTuple):
    """Rows of any cohorts, in any order. An entry may stand for several rows."""

    cohorts: Indices
    ages: Indices
    """Places among the ages for which the share of labels that has come is known."""
    scores: Array
    mass: Floats

    @staticmethod
    def concatenated(parts: Sequence["AgedRows"]) -> "AgedRows":
        no_places = np.empty(0, np.intp)
        no_rows = AgedRows(no_places, no_places, np.empty(0), np.empty(0))
        return AgedRows._make(map(np.concatenate, zip(no_rows, *parts, strict=True)))

    def take(self, rows: Indices | Bools) -> "AgedRows":
        return AgedRows._make(column[rows] for column in self)

    def by_stratum(self, edges: Floats) -> "AgedRows":
        """Return one entry for each cohort, age and stratum that has mass, in that order.

        The score of an entry is the lowest of its stratum.
        """
        lows = np.append(-np.inf, edges)
        age_count = int(self.ages.max(initial=0)) + 1
        strata = edges.searchsorted(self.scores, "right")
        cells = (self.cohorts * age_count + self.ages) * len(lows) + strata
        cells, mass = _summed_by_cell(cells, self.mass)
        cohort_ages, strata = np.divmod(cells, len(lows))
        cohorts, ages = np.divmod(cohort_ages, age_count)
        return AgedRows(cohorts, ages, lows[strata], mass)


def _summed_by_cell(cells: Indices, mass: Floats) -> tuple[Indices, Floats]:
    """Return the cells that have mass, ascending, and the mass of each."""
    if cells.max(initial=0) < 4 * len(cells):  # Counting is then faster than sorting.
        sums = weighted_counts(cells, mass, 0)
        distinct = np.arange(len(sums))
    else:
        distinct, places = np.unique(cells, return_inverse=True)
        sums = weighted_counts(places, mass, 0)
    has_mass = sums > 0
    return distinct[has_mass], sums[has_mass]


class AgeTable(NamedTuple):
    """The mass of each cohort by age, and within an age by stratum. Empty cells are left out."""

    edges: Floats
    """The lowest score of each stratum but the first, ascending."""
    segments: Segments
    ages: Indices
    strata: Indices
    mass: Floats

    @staticmethod
    def of(rows: AgedRows, edges: Floats, cohort_count: int) -> "AgeTable":
        cells = rows.by_stratum(edges)
        segments = Segments.of_sizes(np.bincount(cells.cohorts, minlength=cohort_count))
        strata = edges.searchsorted(cells.scores, "right")
        return AgeTable(edges, segments, cells.ages, strata, cells.mass)

    def take(self, cohorts: Indices) -> "AgeTable":
        cells, segments = self.segments.take(cohorts)
        return AgeTable(
            self.edges, segments, self.ages[cells], self.strata[cells], self.mass[cells]
        )


class EarlyPositives(NamedTuple):
    """The positives that are known so far, with their ages. Scores ascend within each cohort."""

    segments: Segments
    ages: Indices
    scores: Floats
    mass: Floats

    @staticmethod
    def of(rows: AgedRows, cohort_count: int) -> "EarlyPositives":
        order, segments = order_by_curve(rows.scores, rows.cohorts, cohort_count)
        return EarlyPositives(segments, rows.ages[order], rows.scores[order], rows.mass[order])

    def take(self, cohorts: Indices) -> "EarlyPositives":
        rows, segments = self.segments.take(cohorts)
        return EarlyPositives(segments, self.ages[rows], self.scores[rows], self.mass[rows])

    def places_among(self, lows: Floats, segments: Segments) -> Indices:
        """Return the bin of each positive, given the lowest score of each cohort's bins."""
        above = segments.search(lows, self.scores, self.segments, "right")
        return np.maximum(above - 1, self.segments.repeat(segments.starts))


@dataclass(frozen=True, eq=False)
class Cohorts:
    """Rows whose labels are not all there. Each cohort has an entry for each score, or each bin."""

    segments: Segments
    scores: Floats
    """They ascend within each cohort, and are already multiplied by `sign`."""
    mass: Floats
    known_positives: Floats
    """The part of that mass that is known to be positive."""
    rows: Indices
    """The number of rows in each cohort."""
    row_weight: Floats
    """The weight of a typical row of each cohort."""
    has_float32: Bools
    sign: float
    by_age: AgeTable
    early_positives: EarlyPositives
    """The known positives once more, with their ages. They may be a sample."""

    @staticmethod
    def of_table(
        table: CurveTable, rows: Indices, by_age: AgeTable, early_positives: EarlyPositives
    ) -> "Cohorts":
        """Take curves whose positives are the known ones, and whose negatives are all the rest."""
        scores, segments = distinct_scores([table.positive_rows, table.negative_rows])
        known_positives = _mass_at(scores, segments, table.positive_rows)
        other_rows = _mass_at(scores, segments, table.negative_rows)
        return Cohorts(
            segments=segments,
            scores=scores.astype(np.float64),
            mass=known_positives + other_rows,
            known_positives=known_positives,
            rows=rows,
            row_weight=table.row_weights.negative,
            has_float32=table.has_float32,
            sign=table.sign,
            by_age=by_age,
            early_positives=early_positives,
        )

    @staticmethod
    def of_all_rows(
        rows: RunsTable, by_age: AgeTable, early_positives: EarlyPositives
    ) -> "Cohorts":
        """Take unweighted rows, which may be binned, and the known positives among them."""
        distinct, _ = rows.distinct()
        segments = distinct.segments
        scores = distinct.tally.scores.astype(np.float64)
        places = early_positives.places_among(scores, segments)
        has_rows = early_positives.segments.repeat(segments.sizes > 0)
        known_mass = early_positives.mass[has_rows]
        return Cohorts(
            segments=segments,
            scores=scores,
            mass=distinct.tally.masses(),
            known_positives=weighted_counts(places[has_rows], known_mass, len(scores)),
            rows=by_age.segments.sum(by_age.mass).astype(np.intp),
            row_weight=np.ones(len(segments)),
            has_float32=np.zeros(len(segments), bool),
            sign=1.0,
            by_age=by_age,
            early_positives=early_positives,
        )

    def __len__(self) -> int:
        return len(self.segments)

    @cached_property
    def mass_at_or_above(self) -> Floats:
        return self.segments.suffix_sums(self.mass)

    def take(self, cohorts: Indices) -> "Cohorts":
        """Return the cohorts at some ascending places."""
        if len(cohorts) == len(self):
            return self
        entries, segments = self.segments.take(cohorts)
        return Cohorts(
            segments=segments,
            scores=self.scores[entries],
            mass=self.mass[entries],
            known_positives=self.known_positives[entries],
            rows=self.rows[cohorts],
            row_weight=self.row_weight[cohorts],
            has_float32=self.has_float32[cohorts],
            sign=self.sign,
            by_age=self.by_age.take(cohorts),
            early_positives=self.early_positives.take(cohorts),
        )


def _mass_at(scores: Array, segments: Segments, rows: RunsTable) -> Floats:
    """Return the mass at each of the scores, which include all the scores of the rows."""
    # Differences of running sums would lose a light row below heavy ones.
    distinct, _ = rows.distinct()
    places = segments.search(scores, distinct.tally.scores, distinct.segments, "left")
    return weighted_counts(places, distinct.tally.masses(), len(scores))
