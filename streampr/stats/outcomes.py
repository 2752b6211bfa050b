"""Reading AP, precision and recall, with their intervals, off the positives that are expected.

Nothing here knows where the expectation came from. An interval is for the figure that these very
rows will show, and comes from the figure's slope in each score's positive mass.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streampr.curves.edges import Edges
from streampr.curves.intervals import z_score
from streampr.curves.segments import Segments
from streampr.curves.tallies import RunsTable, Tallies
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Floats
from streampr.stats.cohorts import Cohorts
from streampr.stats.estimates import EstimateColumns

FEWEST_POSITIVES = 3
"""Rows that are expected to hold fewer may well hold none, and then have no AP and no recall."""


class Outcome(NamedTuple):
    """One way in which the labels of some cohorts may turn out."""

    positives: Floats
    """The positive mass at each score."""
    per_row: Floats
    """How much of that mass one row brings, as a multiple of the row's weight."""
    variance: Callable[[Floats], Floats]
    """Returns each cohort's variance of a figure, given its slope in each score's positive mass."""


class OutcomeFigure(NamedTuple):
    """A figure of each cohort, or of each cohort at each threshold."""

    value: Floats
    standard_error: Floats


class _Cuts:
    """Where thresholds cut the scores of cohorts. Its arrays have a column for each threshold."""

    def __init__(self, cohorts: Cohorts, thresholds: Sequence[float]) -> None:
        self._cohorts = cohorts
        self.thresholds = np.tile(np.array(thresholds, np.float64), (len(cohorts), 1))
        self._edges = Edges.of(
            cohorts.sign * self.thresholds.ravel(),
            np.ones(self.thresholds.size, bool),
            Segments.equal(len(cohorts), len(thresholds)),
            has_float32=cohorts.has_float32,
            has_missed=np.zeros(len(cohorts), bool),
        )
        self.lowest_flagged = self._edges.values.reshape(self.thresholds.shape)
        self.mass_above, self.mass_below = self.split(cohorts.mass)

    def split(self, mass: Floats) -> tuple[Floats, Floats]:
        """Return how much of a mass at each score is flagged, and how much is not."""
        shape = self.thresholds.shape
        if not self.thresholds.size:
            return np.empty(shape), np.empty(shape)
        tallies = Tallies(Tally(self._cohorts.scores, mass), self._cohorts.segments)
        above, below = self._edges.split(RunsTable((tallies,)))
        return above.reshape(shape), below.reshape(shape)


class OutcomeFigures(NamedTuple):
    """What one outcome comes to."""

    average_precision: OutcomeFigure
    precision: OutcomeFigure
    recall: OutcomeFigure


@dataclass(frozen=True)
class OutcomeReader:
    """Which figures are read off an outcome, and how the rows stand for the traffic."""

    thresholds: Sequence[float]
    confidence: float
    negative_rate: float = 1.0
    """The share of the negatives that the cohorts have kept."""
    burst_size: float = 1.0
    """How many positives come together, and are taken to be found or missed together."""

    def estimates(
        self, cohorts: Cohorts, expected: Outcome, extremes: Sequence[Outcome] = ()
    ) -> EstimateColumns:
        """Read the expected outcome, with intervals that hold the extreme outcomes too.

        It costs O(n) for each outcome and each threshold, where the cohorts have n scores in all.
        """
        cuts = _Cuts(cohorts, self.thresholds)
        figures = self._figures(cohorts, cuts, expected)
        at_extremes = [self._figures(cohorts, cuts, outcome) for outcome in extremes]
        return self._columns(cohorts, cuts, expected.positives, figures, at_extremes)

    def unknown(self, cohorts: Cohorts) -> EstimateColumns:
        """Return estimates that have only what is known without any expectation of positives."""
        cuts = _Cuts(cohorts, self.thresholds)
        of_curves = OutcomeFigure(*np.full((2, len(cohorts)), np.nan))
        of_points = OutcomeFigure(*np.full((2, *cuts.thresholds.shape), np.nan))
        figures = OutcomeFigures(average_precision=of_curves, precision=of_points, recall=of_points)
        return self._columns(cohorts, cuts, np.full(len(cohorts.scores), np.nan), figures, [])

    def figures(self, cohorts: Cohorts, outcome: Outcome) -> OutcomeFigures:
        """Read an outcome without intervals. Its figures are not cut off at 0 and 1."""
        return self._figures(cohorts, _Cuts(cohorts, self.thresholds), outcome)

    def prevalence(self, cohorts: Cohorts, positives: Floats) -> Floats:
        """Return the share of each cohort's traffic that so much positive mass makes up."""
        return positives / self._flagged(positives, cohorts.segments.sum(cohorts.mass))

    def average_precision(self, cohorts: Cohorts, outcome: Outcome) -> OutcomeFigure:
        segments = cohorts.segments
        positives = outcome.positives
        total = _total_if_enough(cohorts, positives)
        mass = cohorts.mass_at_or_above
        tp = segments.suffix_sums(positives)

        # The row whose precision is taken is positive for certain, and so counts once.
        tp_with_row = tp + segments.repeat(cohorts.row_weight) * (1 - outcome.per_row)
        flagged = self._flagged(tp_with_row, mass)
        precision = tp_with_row / flagged
        value = segments.sum(np.where(positives > 0, positives * precision, 0.0)) / total

        # One heavy label may stand for more positives than there are rows. The truth has no such
        # place, and slopes that were read there would overstate the noise.
        possible_tp = np.minimum(tp, mass)
        possible_positives = possible_tp - segments.following(possible_tp)
        # A further positive also raises the precision of all the positives at or below its score.
        gains = segments.prefix_sums(possible_positives / self.negative_rate * mass / flagged**2)
        slopes = np.minimum(precision, 1) - segments.repeat(value) + gains
        slopes /= segments.repeat(total)
        return self._with_error(value, outcome.variance(slopes))

    def _figures(self, cohorts: Cohorts, cuts: _Cuts, outcome: Outcome) -> OutcomeFigures:
        repeat = cohorts.segments.repeat
        total = _total_if_enough(cohorts, outcome.positives)
        tp, fn = cuts.split(outcome.positives)
        flagged = self._flagged(tp, cuts.mass_above)
        flagged[flagged == 0] = np.nan
        precision = tp / flagged
        # Unlike the total, this sum gives a recall of exactly 1 where no positive is missed.
        recall = tp / np.where(np.isnan(total)[:, None], np.nan, tp + fn)

        precision_slopes = cuts.mass_above / self.negative_rate / flagged**2
        precision_variance = np.empty_like(precision)
        recall_variance = np.empty_like(recall)
        for place in range(len(self.thresholds)):
            is_flagged = cohorts.scores >= repeat(cuts.lowest_flagged[:, place])
            slopes = np.where(is_flagged, repeat(precision_slopes[:, place]), 0.0)
            precision_variance[:, place] = outcome.variance(slopes)
            slopes = (is_flagged - repeat(recall[:, place])) / repeat(total)
            recall_variance[:, place] = outcome.variance(slopes)
        return OutcomeFigures(
            average_precision=self.average_precision(cohorts, outcome),
            precision=self._with_error(precision, precision_variance),
            recall=self._with_error(recall, recall_variance),
        )

    def _columns(
        self,
        cohorts: Cohorts,
        cuts: _Cuts,
        positives: Floats,
        figures: OutcomeFigures,
        at_extremes: Sequence[OutcomeFigures],
    ) -> EstimateColumns:
        positives_above, fn = cuts.split(positives)
        flagged = self._flagged(positives_above, cuts.mass_above)
        tp = np.minimum(positives_above, flagged)
        return EstimateColumns(
            positives=cohorts.segments.sum(positives),
            average_precision=figures.average_precision.value.clip(0, 1),
            average_precision_interval=self._interval(
                figures.average_precision, [extreme.average_precision for extreme in at_extremes]
            ),
            standard_error=figures.average_precision.standard_error,
            threshold=cuts.thresholds,
            flagged=flagged,
            tp=tp,
            fp=flagged - tp,
            fn=fn,
            tn=np.maximum(cuts.mass_below - fn, 0) / self.negative_rate,
            precision=figures.precision.value.clip(0, 1),
            precision_interval=self._interval(
                figures.precision, [extreme.precision for extreme in at_extremes]
            ),
            recall=figures.recall.value.clip(0, 1),
            recall_interval=self._interval(
                figures.recall, [extreme.recall for extreme in at_extremes]
            ),
        )

    def _interval(self, expected: OutcomeFigure, extremes: Sequence[OutcomeFigure]) -> Floats:
        margin = z_score(self.confidence) * expected.standard_error
        low = expected.value - margin
        high = expected.value + margin
        for extreme in extremes:
            # An extreme can be passed on one side only (Imbens and Manski).
            margin = NormalDist().inv_cdf(self.confidence) * extreme.standard_error
            low = np.minimum(low, extreme.value - margin)
            high = np.maximum(high, extreme.value + margin)
        ends: Floats = np.stack([low, high], axis=-1).clip(0, 1)
        return ends

    def _with_error(self, value: Floats, variance: Floats) -> OutcomeFigure:
        standard_error = np.sqrt(self.burst_size * variance)
        return OutcomeFigure(value, np.where(np.isnan(value), np.nan, standard_error))

    def _flagged(self, tp: Floats, mass: Floats) -> Floats:
        """Return the mass that is flagged, with the negatives that sampling left out."""
        return mass + (1 / self.negative_rate - 1) * np.fmax(mass - tp, 0)


def _total_if_enough(cohorts: Cohorts, positives: Floats) -> Floats:
    """Return each cohort's positive mass, or NaN where that is too little for an AP or a recall."""
    total = cohorts.segments.sum(positives)
    return np.where(total >= FEWEST_POSITIVES * cohorts.row_weight, total, np.nan)
