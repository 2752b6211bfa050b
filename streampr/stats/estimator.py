"""What young rows will show once their labels have come, estimated in two ways.

The two ways, `from_scores.py` and `from_early_labels.py`, fail differently. Each expects some
positive mass at each score, and `outcomes.py` reads the figures off that. `agreement` then says
whether the two estimates are within noise.

Logs (`analysis/estimation.py`) and monitors (`monitoring/views.py`) share this estimator. It always
works on a table of cohorts, even if there is only one.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streampr.curves.curve import Curve
from streampr.curves.intervals import for_each_distinct, z_score
from streampr.curves.segments import weighted_counts
from streampr.curves.sorting import differs_from_previous
from streampr.curves.table import CurveTable
from streampr.inputs.arrays import Floats, Indices
from streampr.stats.blending import blend_estimates
from streampr.stats.cohorts import Cohorts
from streampr.stats.day_scatter import CohortDays, DayNoise, DayScatter
from streampr.stats.delays import Completeness
from streampr.stats.estimates import (
    AGREE,
    DISAGREE,
    UNCLEAR,
    EstimateColumns,
    EstimatedColumns,
    interval_ends,
)
from streampr.stats.from_early_labels import POOLED_LABELS, EarlyLabels, cohorts_with_enough_labels
from streampr.stats.from_scores import CalibrationMaps, expected_outcome
from streampr.stats.outcomes import OutcomeFigure, OutcomeReader

_FEWEST_TO_CALIBRATE = 200
"""A group with this many settled positives is calibrated on its own rows, and not on all rows.

A smaller number would give noisier calibrations, and a larger one would hide how groups differ.
"""
_FALSE_DISAGREEMENT = 0.01
"""The level of the test of two estimates. A lower level would show a fault later."""
_EQUIVALENCE_MARGIN = 1 / 2
"""Early labels bear out the scores only if they rule out a change by this share of the AP's lead
over the prevalence. Labels that cannot tell a model from one half as good have checked nothing."""
_BLOCK = 1 << 19
"""Cohorts are estimated in blocks of about this many values, which bounds the memory."""
_ALL_ROWS = 0
"""The number of the settled curve of all rows."""
_FIRST_GROUP = 1
"""The groups' settled curves are numbered from here, in the order of their table."""


class SettledGroups(NamedTuple):
    """The settled rows of the groups that some cohorts belong to."""

    table: CurveTable
    places: Indices
    """The place of each cohort's group in the table. Cohorts may share a group."""


@dataclass(frozen=True)
class Estimator:
    """What the settled rows say of scores and of delays, ready to be applied to cohorts."""

    reader: OutcomeReader
    settled: CurveTable
    """All settled rows, as one curve."""
    calibration: CalibrationMaps | None
    """The calibration of all settled rows. None if they lack positives or negatives."""
    completeness: Completeness | None
    """The share of the positives that has a label at each age. None if the delays are unknown."""

    @staticmethod
    def fit(
        reader: OutcomeReader,
        settled: Curve,
        completeness: Completeness | None,
        labelled_share: float,
    ) -> "Estimator":
        """Learn what a score means from the settled rows.

        Only `labelled_share` of the rows get a label in the end, so it scales the `completeness`.
        """
        calibration = None
        if settled.positives > 0 and settled.negatives > 0:
            calibration = CalibrationMaps.from_table(settled.table)
        if completeness is not None:
            completeness = completeness._replace(shares=completeness.shares * labelled_share)
        return Estimator(
            reader=reader, settled=settled.table, calibration=calibration, completeness=completeness
        )

    def estimate(
        self,
        cohorts: Cohorts,
        groups: SettledGroups | None = None,
        comparisons: Indices | int = 1,
        days: CohortDays | None = None,
    ) -> EstimatedColumns:
        """Estimate each cohort in both ways, and say whether the two agree.

        Args:
            cohorts: The young rows.
            groups: The settled rows of the cohorts' groups. Without them, the calibration of all
                rows serves for every cohort.
            comparisons: The number of cohorts with which each cohort shares the chance of a false
                disagreement, itself included.
            days: The days of the cohorts. With them, the intervals from scores allow for the
                scatter between the settled days.
        """
        calibrations, curves = self._choose_calibrations(len(cohorts), groups)
        day_noise = None if days is None else self._day_noise(cohorts, groups, curves, days)
        comparisons = np.full(len(cohorts), comparisons)
        parts = [
            self._estimate_block(
                cohorts=cohorts.take(block),
                calibrations=calibrations,
                curves=curves[block],
                comparisons=comparisons[block],
                day_noise=None if day_noise is None else day_noise.take(block),
            )
            for block in _split_into_blocks(cohorts)
        ]
        return EstimatedColumns.concatenated(parts)

    def _choose_calibrations(
        self, cohort_count: int, groups: SettledGroups | None
    ) -> tuple[CalibrationMaps | None, Indices]:
        """Return the settled curves' calibrations, and the number of the curve for each cohort."""
        by_all_rows = np.full(cohort_count, _ALL_ROWS, np.intp)
        if self.calibration is None or groups is None:
            return self.calibration, by_all_rows
        table = groups.table
        has_enough = table.positives >= _FEWEST_TO_CALIBRATE * table.row_weights.positive
        if not has_enough.any():
            return self.calibration, by_all_rows
        calibrations = self.calibration.plus(CalibrationMaps.from_table(table))
        curves = np.where(has_enough[groups.places], _FIRST_GROUP + groups.places, _ALL_ROWS)
        return calibrations, curves

    def _day_noise(
        self, cohorts: Cohorts, groups: SettledGroups | None, curves: Indices, days: CohortDays
    ) -> DayNoise | None:
        """Return each cohort's noise by the days of the settled curve that calibrates it.

        The result is None if none of those curves has enough days, nor that of all rows.
        """
        confidence = self.reader.confidence
        burst_size = self.reader.burst_size
        # Only the curves in use are measured. The curve of all rows is always the first of them.
        used_curves = np.union1d(_ALL_ROWS, curves)
        scatter = DayScatter.from_table(self.settled, np.zeros(1, np.intp), confidence, burst_size)
        if groups is not None:
            used_groups = used_curves[1:] - _FIRST_GROUP
            of_groups = DayScatter.from_table(groups.table, used_groups, confidence, burst_size)
            scatter = scatter.plus(of_groups)
        if not scatter.has_days.any():
            return None

        places = used_curves.searchsorted(curves)
        cohort_mass = cohorts.segments.sum(cohorts.mass)
        young_mass = weighted_counts(places, cohort_mass, len(used_curves))
        # The traffic of all rows includes the groups that have calibrations of their own.
        young_mass[_ALL_ROWS] = cohort_mass.sum()
        return scatter.noise_for_cohorts(
            places, young_days=days.effective, daily_mass=young_mass[places] / days.spanned
        )

    def _estimate_block(
        self,
        cohorts: Cohorts,
        calibrations: CalibrationMaps | None,
        curves: Indices,
        comparisons: Indices,
        day_noise: DayNoise | None,
    ) -> EstimatedColumns:
        """Do the work of `estimate` for some cohorts, given the settled curve of each."""
        from_scores = None
        settled_chances = None
        if calibrations is not None:
            outcome = expected_outcome(cohorts, calibrations, curves, day_noise)
            from_scores = self.reader.estimates(cohorts, outcome)
            settled_chances = outcome.row_contribution  # From scores, a row brings its chance.

        # Only the cohorts that have enough labels get figures from them, and a verdict.
        from_early_labels = None
        verdicts = np.full(len(cohorts), UNCLEAR)
        places = np.empty(0, np.intp)
        if self.completeness is not None:
            from_early_labels = self.reader.unknown_estimates(cohorts)
            places = cohorts_with_enough_labels(cohorts, self.completeness)
        if from_early_labels is not None and len(places):
            labelled = cohorts.take(places)
            if settled_chances is not None:
                entries, _ = cohorts.segments.take(places)
                settled_chances = settled_chances[entries]
            early, pooled = self._from_early_labels(labelled, settled_chances)
            from_early_labels.put(places, early)
            if from_scores is not None:
                scored = from_scores.take(places)
                prevalence = self.reader.prevalence(labelled, scored.positives)
                verdicts[places] = agreement(scored, early, pooled, prevalence, comparisons[places])

        allows_for_days = np.zeros(len(cohorts), bool) if day_noise is None else day_noise.has_days
        return EstimatedColumns(
            rows=cohorts.rows,
            from_scores=from_scores,
            from_early_labels=from_early_labels,
            verdicts=verdicts,
            allows_for_days=allows_for_days,
        )

    def _from_early_labels(
        self, cohorts: Cohorts, settled_chances: Floats | None
    ) -> tuple[EstimateColumns, OutcomeFigure]:
        """Return the estimates from early labels, and the AP that they give with all ages pooled.

        The smooth model starts from the `settled_chances`, so without them there is no blend.
        """
        assert self.completeness is not None
        labels = EarlyLabels(cohorts, self.completeness, self.reader.burst_size)
        extrapolation = labels.extrapolated(pooled_labels=POOLED_LABELS)
        estimates = self.reader.estimates(cohorts, extrapolation.expected, extrapolation.extremes())
        if settled_chances is not None:
            estimates = blend_estimates(
                self.reader,
                cohorts,
                modelled=labels.modelled(settled_chances),
                extrapolated=extrapolation.expected,
                extrapolated_estimates=estimates,
            )
        all_ages_pooled = labels.extrapolated(pooled_labels=math.inf)
        pooled = self.reader.average_precision(cohorts, all_ages_pooled.expected)
        return estimates, pooled._replace(value=pooled.value.clip(0, 1))


def agreement(
    from_scores: EstimateColumns,
    early: EstimateColumns,
    pooled: OutcomeFigure,
    prevalence: Floats,
    comparisons: Indices,
) -> Indices:
    """Return each cohort's verdict on whether its two estimates of AP are within noise.

    They disagree if a z-test says so, with Bonferroni's correction for the `comparisons`. The AP
    from the early labels of all ages `pooled` has less noise, and shows a fault sooner. But it
    leans to the old rows, so it counts only if the `early` estimate lies the same way.

    To find no difference is not yet to agree. That takes a test of equivalence too, in which the
    early interval must lie within a margin of the estimate from scores.
    """
    early_figure = OutcomeFigure(early.average_precision, early.standard_error)
    early_z = _z_against_scores(early_figure, from_scores)
    pooled_z = _z_against_scores(pooled, from_scores)
    critical_z = for_each_distinct(z_score, 1 - _FALSE_DISAGREEMENT / comparisons)
    direction = np.copysign(1, early_z)
    disagree = (np.abs(early_z) > critical_z) | (direction * pooled_z > critical_z)

    # Among many groups some intervals part by chance. That shows no fault, and is no agreement.
    scored_low, scored_high = interval_ends(from_scores.average_precision_interval)
    early_low, early_high = interval_ends(early.average_precision_interval)
    overlap = (scored_low <= early_high) & (early_low <= scored_high)

    expected = from_scores.average_precision
    margin = _EQUIVALENCE_MARGIN * (expected - prevalence)
    is_equivalent = (expected - margin <= early_low) & (early_high <= expected + margin)

    # Each line overrules the lines before it.
    verdicts = np.where(overlap & is_equivalent, AGREE, UNCLEAR)
    verdicts[disagree] = DISAGREE
    verdicts[np.isnan(early_z)] = UNCLEAR
    return verdicts


def _z_against_scores(figure: OutcomeFigure, from_scores: EstimateColumns) -> Floats:
    """Return how far an AP lies above the AP from scores, in standard errors of the difference."""
    standard_error = np.hypot(from_scores.standard_error, figure.standard_error)
    standard_error[standard_error == 0] = math.ulp(1)  # Equal figures then get 0, and not NaN.
    return (figure.value - from_scores.average_precision) / standard_error


def _split_into_blocks(cohorts: Cohorts) -> list[Indices]:
    """Return the places of the cohorts, in one or more blocks of about `_BLOCK` values."""
    # A cohort takes a value for each score, and for each of its ages in each stratum. It has no
    # more ages than it has cells by age.
    by_age = cohorts.by_age
    most_ages = np.minimum(by_age.segments.sizes, by_age.ages.max(initial=0) + 1)
    value_counts = cohorts.segments.sizes + most_ages * by_age.stratum_count
    block_of_cohort = value_counts.cumsum() // _BLOCK
    starts = np.flatnonzero(differs_from_previous(block_of_cohort))
    return np.split(np.arange(len(cohorts)), starts[1:])
