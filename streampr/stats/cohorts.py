"""The young rows that are to be estimated, in the form that `estimator.py` takes.

A *cohort* is the rows that one estimate is for, such as a group's rows of the last two weeks. Logs
(`analysis/estimation.py`) and monitors (`monitoring/views.py`) build all their cohorts as one
`Cohorts`, in whose arrays each cohort has a segment.

Rows are counted twice: by score, and by age within coarser ranges of scores, the *strata*. An *age*
here is no time, but a place on the age axis of a `Completeness`.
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

_QUANTILE_STRATA = 16
"""The strata that quantiles make. More would follow the ages more closely, and take more memory."""
_MOST_THRESHOLDS = 16
"""Only the first thresholds part the strata further, which bounds the number of strata."""
_MOST_CELLS_PER_ENTRY = 4
"""With fewer possible cells than this for each entry, counting them is faster than sorting."""


def stratum_edges(settled: Curve, thresholds: Sequence[float]) -> Floats:
    """Return the ascending scores that part the strata: thresholds, and quantiles of positives."""
    cuts = np.multiply(settled.sign, thresholds[:_MOST_THRESHOLDS], dtype=np.float64)
    positives = settled.steps.positives
    if not len(positives):
        return np.unique(cuts)
    running_mass = positives.masses().cumsum()
    levels = np.arange(1, _QUANTILE_STRATA) / _QUANTILE_STRATA
    quantiles = positives.scores[running_mass.searchsorted(levels * running_mass[-1])]
    return np.union1d(quantiles, cuts)


class AgedRows(NamedTuple):
    """Rows of any cohorts, in any order. An entry may stand for several rows."""

    cohorts: Indices
    """The number of each entry's cohort."""
    ages: Indices
    """Places among the ages for which the share of labels that has come is known."""
    scores: Array
    mass: Floats

    @staticmethod
    def concatenated(parts: Sequence["AgedRows"]) -> "AgedRows":
        """Return the entries of some parts, one part after another. There may be no parts."""
        no_places = np.empty(0, np.intp)
        no_rows = AgedRows(cohorts=no_places, ages=no_places, scores=np.empty(0), mass=np.empty(0))
        by_column = zip(no_rows, *parts, strict=True)
        return AgedRows._make(map(np.concatenate, by_column))

    def take(self, rows: Indices | Bools) -> "AgedRows":
        """Return some of the entries, given their places or a mask."""
        return AgedRows._make(column[rows] for column in self)

    def by_stratum(self, edges: Floats) -> "AgedRows":
        """Return one entry for each cohort, age and stratum that has mass, in that order.

        `edges` has the lowest score of each stratum but the first. The score of an entry in the
        result is the lowest of its stratum.
        """
        lows = np.append(-np.inf, edges)
        stratum_count = len(lows)
        age_count = int(self.ages.max(initial=0)) + 1
        strata_of_entries = edges.searchsorted(self.scores, "right")
        # A cell is a flat place in an array with the axes (cohort, age, stratum).
        cells = (self.cohorts * age_count + self.ages) * stratum_count + strata_of_entries

        filled_cells, mass = _summed_by_cell(cells, self.mass)
        cohort_and_age, strata = np.divmod(filled_cells, stratum_count)
        cohorts, ages = np.divmod(cohort_and_age, age_count)
        return AgedRows(cohorts=cohorts, ages=ages, scores=lows[strata], mass=mass)


def _summed_by_cell(cells: Indices, mass: Floats) -> tuple[Indices, Floats]:
    """Return the cells that have mass, ascending, and the mass of each."""
    if cells.max(initial=0) < _MOST_CELLS_PER_ENTRY * len(cells):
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
    """The cells of each cohort. The arrays below have a value for each cell."""
    ages: Indices
    strata: Indices
    mass: Floats

    @staticmethod
    def from_rows(rows: AgedRows, edges: Floats, cohort_count: int) -> "AgeTable":
        """Count rows in the strata that `edges` part."""
        cells = rows.by_stratum(edges)
        return AgeTable(
            edges=edges,
            segments=Segments.from_sizes(np.bincount(cells.cohorts, minlength=cohort_count)),
            ages=cells.ages,
            strata=edges.searchsorted(cells.scores, "right"),
            mass=cells.mass,
        )

    @property
    def stratum_count(self) -> int:
        return len(self.edges) + 1

    def take(self, cohorts: Indices) -> "AgeTable":
        """Return the table of some of the cohorts."""
        cells, segments = self.segments.take(cohorts)
        return AgeTable(
            edges=self.edges,
            segments=segments,
            ages=self.ages[cells],
            strata=self.strata[cells],
            mass=self.mass[cells],
        )


class EarlyPositives(NamedTuple):
    """The positives that are known so far, with their ages. Scores ascend within each cohort."""

    segments: Segments
    ages: Indices
    scores: Floats
    mass: Floats

    @staticmethod
    def from_rows(rows: AgedRows, cohort_count: int) -> "EarlyPositives":
        """Sort known positives by cohort and score."""
        order, segments = order_by_curve(rows.scores, rows.cohorts, cohort_count)
        return EarlyPositives(
            segments=segments,
            ages=rows.ages[order],
            scores=rows.scores[order],
            mass=rows.mass[order],
        )

    def take(self, cohorts: Indices) -> "EarlyPositives":
        """Return the positives of some of the cohorts."""
        rows, segments = self.segments.take(cohorts)
        return EarlyPositives(
            segments=segments, ages=self.ages[rows], scores=self.scores[rows], mass=self.mass[rows]
        )

    def places_among(self, lows: Floats, segments: Segments) -> Indices:
        """Return the bin of each positive, given the lowest score of each cohort's bins.

        A positive that lies below its cohort's first bin is put in that bin.
        """
        bins = segments.search(lows, self.scores, self.segments, "right") - 1
        return np.maximum(bins, self.segments.repeat(segments.starts))


@dataclass(frozen=True, eq=False)
class Cohorts:
    """Rows whose labels are not all there. Each cohort has an entry for each score, or each bin."""

    segments: Segments
    """The entries of each cohort. The next three arrays have a value for each entry."""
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
    """Which cohorts have scores that came as float32, which decides how thresholds cut them."""
    sign: float
    """It is -1 if a lower score means a likelier positive, and otherwise 1."""
    by_age: AgeTable
    """The same rows once more, by age and stratum."""
    early_positives: EarlyPositives
    """The known positives once more, with their ages. They may be a sample."""

    @staticmethod
    def from_table(
        table: CurveTable, rows: Indices, by_age: AgeTable, early_positives: EarlyPositives
    ) -> "Cohorts":
        """Build cohorts from curves that count every row but the known positives as a negative."""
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
    def from_unweighted_rows(
        rows: RunsTable, by_age: AgeTable, early_positives: EarlyPositives
    ) -> "Cohorts":
        """Build cohorts from unweighted rows, which may be binned, and the positives among them."""
        distinct, _ = rows.distinct()
        segments = distinct.segments
        scores = distinct.tally.scores.astype(np.float64)
        places = early_positives.places_among(scores, segments)
        cohort_has_rows = early_positives.segments.repeat(segments.sizes > 0)
        known_positives = weighted_counts(
            places[cohort_has_rows], early_positives.mass[cohort_has_rows], len(scores)
        )
        return Cohorts(
            segments=segments,
            scores=scores,
            mass=distinct.tally.masses(),
            known_positives=known_positives,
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
        """The mass of each entry, and of its cohort's entries with higher scores."""
        return self.segments.suffix_sums(self.mass)

    def take(self, cohorts: Indices) -> "Cohorts":
        """Return the cohorts at some places, which ascend and do not repeat."""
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
    # Differences of running sums would lose a light row below heavy rows.
    distinct, _ = rows.distinct()
    places = segments.search(scores, distinct.tally.scores, distinct.segments, "left")
    return weighted_counts(places, distinct.tally.masses(), len(scores))
