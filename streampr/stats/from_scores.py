"""The positives that are expected if a score means what it did in the settled rows."""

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
    lows: Floats
    """The lowest score of each step. A curve's steps ascend from minus infinity."""
    chances: Floats
    rows: Floats
    """The effective number of rows that each chance is based on."""

    @staticmethod
    def of(table: CurveTable) -> "CalibrationMaps":
        """Fit each curve by isotonic regression. A curve without positives gets no steps."""
        fits = IsotonicFits.of(table)
        segments = fits.segments
        ascending = segments.each_reversed()
        lows = fits.lows[ascending]
        squares_above = table.positive_rows.squared.mass_above(lows, segments, inclusive=True)
        squares_above += table.negative_rows.squared.mass_above(lows, segments, inclusive=True)
        squares = squares_above - segments.following(squares_above)
        rows = fits.mass[ascending] ** 2 / squares
        return CalibrationMaps(segments, lows, fits.chances[ascending], rows)

    def plus(self, other: "CalibrationMaps") -> "CalibrationMaps":
        """Return these calibrations, followed by the others."""
        return CalibrationMaps(
            segments=Segments.concatenated([self.segments, other.segments]),
            lows=np.append(self.lows, other.lows),
            chances=np.append(self.chances, other.chances),
            rows=np.append(self.rows, other.rows),
        )

    def steps_of(self, scores: Floats, curves: Indices) -> Indices:
        """Return the step that each score lies in, given the curve that is to calibrate it."""
        if len(self.segments) == 1:
            return self.lows.searchsorted(scores, "right") - 1
        return self._step_keys.searchsorted(self._sort_keys(scores, curves), "right") - 1

    def _sort_keys(self, scores: Floats, curves: Indices) -> Indices:
        """Return integers that sort by curve and then by score, so that one search serves all."""
        ranks = self._distinct_lows.searchsorted(scores, "right")
        return curves * (len(self._distinct_lows) + 1) + ranks

    @cached_property
    def _distinct_lows(self) -> Floats:
        return np.unique(self.lows)

    @cached_property
    def _step_keys(self) -> Indices:
        return self._sort_keys(self.lows, self.segments.owners)


def expected_outcome(
    cohorts: Cohorts, calibrations: CalibrationMaps, curves: Indices, days: DayNoise | None
) -> Outcome:
    """Count each row as its chance of being positive, by the curve that calibrates its cohort."""
    segments = cohorts.segments
    steps = calibrations.steps_of(cohorts.scores, segments.repeat(curves))
    chances = calibrations.chances[steps]
    settled_rows = calibrations.rows[steps]

    # Half a row of each class, so that a step whose rows were all alike is not held certain.
    smoothed = (chances * settled_rows + 0.5) / (settled_rows + 1)
    label_variance = smoothed * (1 - smoothed)
    mass_variance = cohorts.mass * label_variance
    # The error of a step's chance is shared by all of a cohort's scores in that step.
    by_step, steps_of_cohorts = segments.ties(steps)
    chance_variance = label_variance[by_step.starts] / settled_rows[by_step.starts]
    day_variance = None if days is None else days.variance_at(cohorts.scores, segments.owners)

    def variance(slopes: Floats) -> Floats:
        from_labels = cohorts.row_weight * segments.sum(mass_variance * slopes**2)
        slopes_in_chances = np.add.reduceat(cohorts.mass * slopes, by_step.starts)
        from_calibration = steps_of_cohorts.sum(chance_variance * slopes_in_chances**2)
        if day_variance is None:
            return from_labels + from_calibration
        from_days = day_variance(cohorts.mass * chances * (1 - chances) * slopes)
        return from_labels + from_calibration + from_days

    return Outcome(positives=cohorts.mass * chances, per_row=chances, variance=variance)
