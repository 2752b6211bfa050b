"""What curves will be once their labels have come, estimated in two ways that fail differently.

Both ways give each row some positive mass, and `outcomes.py` reads the curve of that. Logs and
monitors share this estimator, and one cohort is a table of one.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streampr.curves.curve import Curve
from streampr.curves.intervals import for_each_distinct, z_score
from streampr.curves.segments import weighted_counts
from streampr.curves.sorting import changes
from streampr.curves.table import CurveTable
from streampr.inputs.arrays import Floats, Indices
from streampr.stats.blending import blended
from streampr.stats.cohorts import Cohorts
from streampr.stats.day_scatter import CohortDays, DayNoise, DayScatter
from streampr.stats.delays import Completeness
from streampr.stats.estimates import AGREE, DISAGREE, UNCLEAR, EstimateColumns, EstimatedColumns
from streampr.stats.from_early_labels import POOLED_LABELS, EarlyLabels, with_enough_labels
from streampr.stats.from_scores import CalibrationMaps, expected_outcome
from streampr.stats.outcomes import OutcomeFigure, OutcomeReader

OWN_CALIBRATION = 200
"""A group with so many settled positives is calibrated on its own rows."""
DISAGREEMENT = 0.01
"""The chance that two sound estimates are said to disagree."""
_TELLING_CHANGE = 1 / 2
"""Early labels bear out the scores only if they rule out a change by this share of the AP's lead
over the prevalence. Labels that cannot tell a model from one half as good have checked nothing."""
_BLOCK = 1 << 19
"""Cohorts are estimated in blocks of about so many values, which bounds the memory."""


class SettledGroups(NamedTuple):
    """The settled rows of the groups that some cohorts belong to."""

    table: CurveTable
    places: Indices
    """The place of each cohort's group in the table. Cohorts may share a group."""


@dataclass(frozen=True)
class Estimator:
    reader: OutcomeReader
    settled: CurveTable
    """All settled rows, as one curve."""
    calibration: CalibrationMaps | None
    """That of all settled rows. None if they lack positives or negatives."""
    completeness: Completeness | None
    """The share of the positives that has a label at each age. None if the delays are unknown."""

    @staticmethod
    def fit(
        reader: OutcomeReader,
        settled: Curve,
        completeness: Completeness | None,
        labelled_share: float,
    ) -> "Estimator":
        """Learn what a score means. Only `labelled_share` of the rows get a label in the end."""
        has_both_classes = settled.positives > 0 and settled.negatives > 0
        calibration = CalibrationMaps.of(settled.table) if has_both_classes else None
        if completeness is not None:
            shares = np.minimum(completeness.shares * labelled_share, 1)
            completeness = completeness._replace(shares=shares)
        return Estimator(reader, settled.table, calibration, completeness)

    def estimate(
        self,
        cohorts: Cohorts,
        groups: SettledGroups | None = None,
        comparisons: Indices | int = 1,
        days: CohortDays | None = None,
    ) -> EstimatedColumns:
        """Estimate each cohort in both ways, and say whether the two agree.

        `comparisons` is the number of cohorts with which each shares the chance of a false
        disagreement, itself included. Given the cohorts' `days`, intervals from scores allow for
        the scatter between the settled days.
        """
        calibrations, curves = self._calibrations(len(cohorts), groups)
        noise = None if days is None else self._day_noise(cohorts, groups, curves, days)
        comparisons = np.full(len(cohorts), comparisons)
        parts = [
            self._estimate_block(
                cohorts=cohorts.take(block),
                calibrations=calibrations,
                curves=curves[block],
                comparisons=comparisons[block],
                day_noise=None if noise is None else noise.take(block),
            )
            for block in _blocks(cohorts)
        ]
        return EstimatedColumns.concatenated(parts)

    def _calibrations(
        self, cohort_count: int, groups: SettledGroups | None
    ) -> tuple[CalibrationMaps | None, Indices]:
        """Return calibrations, of which the first is that of all rows, and each cohort's place."""
        all_first = np.zeros(cohort_count, np.intp)
        if self.calibration is None or groups is None:
            return self.calibration, all_first
        table = groups.table
        has_enough = table.positives >= OWN_CALIBRATION * table.row_weights.positive
        if not has_enough.any():
            return self.calibration, all_first
        calibrations = self.calibration.plus(CalibrationMaps.of(table))
        return calibrations, np.where(has_enough[groups.places], 1 + groups.places, 0)

    def _day_noise(
        self, cohorts: Cohorts, groups: SettledGroups | None, curves: Indices, days: CohortDays
    ) -> DayNoise | None:
        """Each cohort goes by the days of the curve that calibrates it."""
        confidence = self.reader.confidence
        burst_size = self.reader.burst_size
        scatter = DayScatter.of(self.settled, np.zeros(1, np.intp), confidence, burst_size)
        used = np.union1d(0, curves)
        if groups is not None:
            scatter = scatter.plus(
                DayScatter.of(groups.table, used[1:] - 1, confidence, burst_size)
            )
        if not scatter.has_days.any():
            return None

        places = used.searchsorted(curves)
        cohort_mass = cohorts.segments.sum(cohorts.mass)
        young_mass = weighted_counts(places, cohort_mass, len(used))
        young_mass[0] = cohort_mass.sum()
        return scatter.of_cohorts(places, days.effective, young_mass[places] / days.spanned)

    def _estimate_block(
        self,
        cohorts: Cohorts,
        calibrations: CalibrationMaps | None,
        curves: Indices,
        comparisons: Indices,
        day_noise: DayNoise | None,
    ) -> EstimatedColumns:
        from_scores = None
        settled_chances = None
        if calibrations is not None:
            outcome = expected_outcome(cohorts, calibrations, curves, day_noise)
            from_scores = self.reader.estimates(cohorts, outcome)
            settled_chances = outcome.per_row
        verdicts = np.full(len(cohorts), UNCLEAR)
        allows_for_days = np.zeros(len(cohorts), bool) if day_noise is None else day_noise.has_days
        if self.completeness is None:
            return EstimatedColumns(cohorts.rows, from_scores, None, verdicts, allows_for_days)

        from_early_labels = self.reader.unknown(cohorts)
        places = with_enough_labels(cohorts, self.completeness)
        if len(places):
            if settled_chances is not None:
                scores, _ = cohorts.segments.take(places)
                settled_chances = settled_chances[scores]
            labelled = cohorts.take(places)
            early, pooled = self._from_early_labels(labelled, self.completeness, settled_chances)
            from_early_labels.put(places, early)
            if from_scores is not None:
                scored = from_scores.take(places)
                prevalence = self.reader.prevalence(labelled, scored.positives)
                verdicts[places] = agreement(scored, early, pooled, prevalence, comparisons[places])
        return EstimatedColumns(
            cohorts.rows, from_scores, from_early_labels, verdicts, allows_for_days
        )

    def _from_early_labels(
        self, cohorts: Cohorts, completeness: Completeness, settled_chances: Floats | None
    ) -> tuple[EstimateColumns, OutcomeFigure]:
        """Return the estimates, and the AP that the labels give with all ages pooled."""
        labels = EarlyLabels(cohorts, completeness, self.reader.burst_size)
        by_age = labels.extrapolated(POOLED_LABELS)
        estimates = self.reader.estimates(cohorts, by_age.expected, by_age.extremes())
        if settled_chances is not None:
            modelled = labels.modelled(settled_chances)
            estimates = blended(self.reader, cohorts, modelled, by_age.expected, estimates)
        pooled = self.reader.average_precision(cohorts, labels.extrapolated(math.inf).expected)
        return estimates, pooled._replace(value=pooled.value.clip(0, 1))


def agreement(
    from_scores: EstimateColumns,
    early: EstimateColumns,
    pooled: OutcomeFigure,
    prevalence: Floats,
    comparisons: Indices,
) -> Indices:
    """Return each cohort's verdict on whether its two estimates of AP are within noise.

    The AP from the early labels of all ages `pooled` has less noise, and shows a fault sooner. But
    it leans to the old rows, so it counts only if the `early` estimate lies the same way.
    To find no difference is not yet to agree: that takes a test of equivalence too, in which the
    early interval must lie within a margin of the estimate from scores.
    """

    def gap_in_errors(figure: OutcomeFigure) -> Floats:
        noise = np.hypot(from_scores.standard_error, figure.standard_error)
        noise[noise == 0] = math.ulp(1)
        return (figure.value - from_scores.average_precision) / noise

    gap = gap_in_errors(OutcomeFigure(early.average_precision, early.standard_error))
    limit = for_each_distinct(z_score, 1 - DISAGREEMENT / comparisons)
    disagree = (np.abs(gap) > limit) | (np.copysign(1, gap) * gap_in_errors(pooled) > limit)

    # Among many groups some intervals part by chance. That shows no fault, and is no agreement.
    scored_low, scored_high = from_scores.average_precision_interval.T
    early_low, early_high = early.average_precision_interval.T
    overlap = (scored_low <= early_high) & (early_low <= scored_high)

    expected = from_scores.average_precision
    margin = _TELLING_CHANGE * (expected - prevalence)
    is_telling = (expected - margin <= early_low) & (early_high <= expected + margin)
    conditions = [np.isnan(gap), disagree, overlap & is_telling]
    return np.select(conditions, [UNCLEAR, DISAGREE, AGREE], UNCLEAR)


def _blocks(cohorts: Cohorts) -> list[Indices]:
    """Return the places of the cohorts in one or more blocks."""
    # Weighing early labels takes a value for each of a cohort's ages in each stratum.
    by_age = cohorts.by_age
    most_ages = np.minimum(by_age.segments.sizes, by_age.ages.max(initial=0) + 1)
    values = cohorts.segments.sizes + most_ages * (len(by_age.edges) + 1)
    starts = np.flatnonzero(changes(values.cumsum() // _BLOCK))
    return np.split(np.arange(len(cohorts)), starts[1:])
