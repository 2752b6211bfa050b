"""The positives that are expected if a score means what it did in the settled rows.

`estimator.py` calls this. The settled rows give a *calibration*, which is the chance of a positive
at each score. Each young row then counts as that much of a positive.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampr.curves.segments import Segments
from streampr.curves.table import CurveTable
from streampr.inputs.arrays import Floats, Indices
from streampr.stats.cohorts import Cohorts
from streampr.stats.day_scatter import DayNoise
from streampr.stats.isotonic import IsotonicFits
from streampr.stats.outcomes import Outcome


@dataclass(frozen=True, eq=False)
class CalibrationMaps:
    """For each of some curves, the chance of a positive as a rising step function of the score."""

    segments: Segments
    """The steps of each curve."""
    lows: Floats
    """The lowest score of each step. A curve's steps ascend from minus infinity."""
    chances: Floats
    effective_rows: Floats
    """The rows that each chance is based on, by Kish's formula: (Σ weight)² / Σ weight²."""

    @staticmethod
    def from_table(table: CurveTable) -> "CalibrationMaps":
        """Fit each curve by isotonic regression. A curve without positives gets no steps."""
        fits = IsotonicFits.from_table(table)
        segments = fits.segments
        ascending = segments.reversing_order()
        lows = fits.lows[ascending]
        squares_above = table.positive_rows.squared.mass_above(lows, segments, inclusive=True)
        squares_above += table.negative_rows.squared.mass_above(lows, segments, inclusive=True)
        squares = squares_above - segments.following(squares_above)
        return CalibrationMaps(
            segments=segments,
            lows=lows,
            chances=fits.chances[ascending],
            effective_rows=fits.mass[ascending] ** 2 / squares,
        )

    def plus(self, other: "CalibrationMaps") -> "CalibrationMaps":
        """Return these calibrations, followed by the other calibrations."""
        return CalibrationMaps(
            segments=Segments.concatenated([self.segments, other.segments]),
            lows=np.append(self.lows, other.lows),
            chances=np.append(self.chances, other.chances),
            effective_rows=np.append(self.effective_rows, other.effective_rows),
        )

    def steps_of(self, scores: Floats, curves: Indices) -> Indices:
        """Return the step that each score lies in, given the curve that is to calibrate it."""
        if len(self.segments) == 1:
            return self.lows.searchsorted(scores, "right") - 1
        return self._step_keys.searchsorted(self._sort_keys(scores, curves), "right") - 1

    def _sort_keys(self, scores: Floats, curves: Indices) -> Indices:
        """Return integers that sort by curve and then by score, so that one search serves all."""
        ranks = self._distinct_lows.searchsorted(scores, "right")
        rank_count = len(self._distinct_lows) + 1
        return curves * rank_count + ranks

    @cached_property
    def _distinct_lows(self) -> Floats:
        """The lows of all curves together, ascending."""
        return np.unique(self.lows)

    @cached_property
    def _step_keys(self) -> Indices:
        """The sort key of each step's low. They ascend."""
        return self._sort_keys(self.lows, self.segments.segment_of_value)


def expected_outcome(
    cohorts: Cohorts, calibrations: CalibrationMaps, curves: Indices, days: DayNoise | None
) -> Outcome:
    """Count each row as its chance of being positive. `curves` has each cohort's calibration.

    The outcome's variance has up to three parts. Each young row's label has the variance p (1 - p).
    Each step's chance was learnt from n rows, and has the variance p (1 - p) / n. And with `days`,
    the chances may shift from day to day.
    """
    segments = cohorts.segments
    steps = calibrations.steps_of(cohorts.scores, segments.repeat(curves))
    chances = calibrations.chances[steps]
    settled_rows = calibrations.effective_rows[steps]

    # Half a row of each class is added, so that a step whose rows were all alike is not certain.
    smoothed_chances = (chances * settled_rows + 0.5) / (settled_rows + 1)
    label_variance = smoothed_chances * (1 - smoothed_chances)
    mass_variance = cohorts.mass * label_variance

    # The error of a step's chance is shared by all of a cohort's scores in that step.
    scores_of_steps, steps_of_cohorts = segments.ties(steps)
    step_starts = scores_of_steps.starts
    chance_variance = label_variance[step_starts] / settled_rows[step_starts]

    day_variance = (
        None if days is None else days.variance_function(cohorts.scores, segments.segment_of_value)
    )

    def variance(slopes: Floats) -> Floats:
        from_labels = cohorts.row_weight * segments.sum(mass_variance * slopes**2)
        slopes_in_chances = np.add.reduceat(cohorts.mass * slopes, step_starts)
        from_calibration = steps_of_cohorts.sum(chance_variance * slopes_in_chances**2)
        if day_variance is None:
            return from_labels + from_calibration
        # A shift of 1 on the logit scale moves a chance p by p (1 - p).
        slopes_in_shifts = cohorts.mass * chances * (1 - chances) * slopes
        return from_labels + from_calibration + day_variance(slopes_in_shifts)

    return Outcome(positives=cohorts.mass * chances, row_contribution=chances, variance=variance)
