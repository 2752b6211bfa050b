"""Reading AP, precision and recall, with their intervals, off the positives that are expected.

`from_scores.py` and `from_early_labels.py` each give an `Outcome`, and `estimator.py` hands it to
an `OutcomeReader`. Nothing here knows where the expectation came from.

An interval is for the figure that these very rows will show, and comes from the delta method. The
reader works out a figure's *slopes*, which are its derivatives in the positive mass at each score.
The outcome then turns those slopes into a variance.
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
from streampr.stats.estimates import EstimateColumns, clipped_intervals

_FEWEST_POSITIVES = 3
"""Rows that are expected to hold fewer may well hold none, and then have no AP and no recall."""


class Outcome(NamedTuple):
    """One way in which the labels of some cohorts may turn out."""

    positives: Floats
    """The positive mass that is expected at each of the cohorts' scores."""
    row_contribution: Floats
    """How much of that mass one row brings, as a multiple of the row's weight.

    It is the row's chance of being positive or, for a label that stands for several positives,
    their number. Where the rows at a score differ, it is their mean, weighted by what each brings.
    """
    variance: Callable[[Floats], Floats]
    """Returns each cohort's variance of a figure, given the figure's slope at each score."""


class OutcomeFigure(NamedTuple):
    """A figure of each cohort, or a figure on the axes (cohort, threshold)."""

    value: Floats
    standard_error: Floats

    @staticmethod
    def unknown(shape: tuple[int, ...]) -> "OutcomeFigure":
        """Return a figure that is NaN throughout."""
        return OutcomeFigure(value=np.full(shape, np.nan), standard_error=np.full(shape, np.nan))


class OutcomeFigures(NamedTuple):
    """What one outcome comes to."""

    average_precision: OutcomeFigure
    precision: OutcomeFigure
    recall: OutcomeFigure


class _Cuts:
    """Where thresholds cut the scores of cohorts. Its arrays have the axes (cohort, threshold)."""

    def __init__(self, cohorts: Cohorts, thresholds: Sequence[float]) -> None:
        self._cohorts = cohorts
        self.thresholds = np.tile(np.array(thresholds, np.float64), (len(cohorts), 1))
        is_inclusive = np.ones(self.thresholds.size, bool)
        self._edges = Edges.from_thresholds(
            cohorts.sign * self.thresholds.ravel(),
            is_inclusive,
            Segments.equal(len(cohorts), len(thresholds)),
            has_float32=cohorts.has_float32,
            has_missed=np.zeros(len(cohorts), bool),  # Young rows are predictions, with scores.
        )
        self.lowest_flagged = self._edges.values.reshape(self.thresholds.shape)
        """The lowest score that is flagged, on the scale of `Cohorts.scores`."""
        self.mass_above, self.mass_below = self.split(cohorts.mass)

    def split(self, mass: Floats) -> tuple[Floats, Floats]:
        """Return how much of a mass at each score is flagged, and how much is not."""
        shape = self.thresholds.shape
        if not self.thresholds.size:
            return np.empty(shape), np.empty(shape)
        tallies = Tallies(Tally(self._cohorts.scores, mass), self._cohorts.segments)
        above, below = self._edges.split(RunsTable((tallies,)))
        return above.reshape(shape), below.reshape(shape)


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

    def unknown_estimates(self, cohorts: Cohorts) -> EstimateColumns:
        """Return estimates that are NaN, but for what is known without expecting any positives."""
        cuts = _Cuts(cohorts, self.thresholds)
        figures = OutcomeFigures(
            average_precision=OutcomeFigure.unknown((len(cohorts),)),
            precision=OutcomeFigure.unknown(cuts.thresholds.shape),
            recall=OutcomeFigure.unknown(cuts.thresholds.shape),
        )
        positives = np.full(len(cohorts.scores), np.nan)
        return self._columns(cohorts, cuts, positives, figures, at_extremes=[])

    def figures(self, cohorts: Cohorts, outcome: Outcome) -> OutcomeFigures:
        """Read an outcome without intervals. Its figures are not cut off at 0 and 1."""
        return self._figures(cohorts, _Cuts(cohorts, self.thresholds), outcome)

    def prevalence(self, cohorts: Cohorts, positives: Floats) -> Floats:
        """Return the share of each cohort's traffic that its total of `positives` makes up."""
        return positives / self._traffic(cohorts.segments.sum(cohorts.mass), positives)

    def average_precision(self, cohorts: Cohorts, outcome: Outcome) -> OutcomeFigure:
        """Return each cohort's AP: Σ positives * precision / Σ positives, over its scores.

        The slope at a score is (precision - AP + gain) / Σ positives. A further positive adds its
        own precision to the mean, and the gain is what it adds to the precision of the positives at
        or below its score.
        """
        segments = cohorts.segments
        positives = outcome.positives
        total = _total_if_enough(cohorts, positives)
        mass_above = cohorts.mass_at_or_above
        tp = segments.suffix_sums(positives)

        # The row whose precision is taken is positive for certain, and so counts exactly once.
        tp_with_row = tp + segments.repeat(cohorts.row_weight) * (1 - outcome.row_contribution)
        flagged = self._traffic(mass_above, tp_with_row)
        precision = tp_with_row / flagged
        value = segments.sum(np.where(positives > 0, positives * precision, 0.0)) / total

        # One heavy label may stand for more positives than there are rows. The truth has no such
        # place, and slopes that were read there would overstate the noise.
        possible_tp = np.minimum(tp, mass_above)
        possible_positives = possible_tp - segments.following(possible_tp)
        # Precision has the slope mass / (negative rate * flagged²) in tp.
        gains = possible_positives / self.negative_rate * mass_above / flagged**2
        slopes = np.minimum(precision, 1) - segments.repeat(value) + segments.prefix_sums(gains)
        slopes /= segments.repeat(total)
        return self._with_error(value, outcome.variance(slopes))

    def _figures(self, cohorts: Cohorts, cuts: _Cuts, outcome: Outcome) -> OutcomeFigures:
        """Return an outcome's AP, and its precision and recall at each of the cuts."""
        segments = cohorts.segments
        total = _total_if_enough(cohorts, outcome.positives)
        tp, fn = cuts.split(outcome.positives)
        flagged = self._traffic(cuts.mass_above, tp)
        flagged[flagged == 0] = np.nan
        precision = tp / flagged
        # Unlike the total, tp + fn gives a recall of exactly 1 where no positive is missed.
        has_too_few = np.isnan(total)
        recall = tp / np.where(has_too_few[:, None], np.nan, tp + fn)

        # A further positive raises precision only if it is flagged. It raises recall if it is
        # flagged, and lowers recall if it is not.
        slope_if_flagged = cuts.mass_above / self.negative_rate / flagged**2
        precision_variance = np.empty_like(precision)
        recall_variance = np.empty_like(recall)
        for cut in range(len(self.thresholds)):
            is_flagged = cohorts.scores >= segments.repeat(cuts.lowest_flagged[:, cut])
            slopes = np.where(is_flagged, segments.repeat(slope_if_flagged[:, cut]), 0.0)
            precision_variance[:, cut] = outcome.variance(slopes)
            slopes = (is_flagged - segments.repeat(recall[:, cut])) / segments.repeat(total)
            recall_variance[:, cut] = outcome.variance(slopes)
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
        """Return the figures with their counts and intervals, all within their possible range."""
        positives_above, fn = cuts.split(positives)
        flagged = self._traffic(cuts.mass_above, positives_above)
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
        """Return the expected figure's normal interval, widened to hold each extreme figure."""
        margin = z_score(self.confidence) * expected.standard_error
        low = expected.value - margin
        high = expected.value + margin
        for extreme in extremes:
            # An extreme can be passed on one side only, so its z is one-sided (Imbens and Manski).
            margin = NormalDist().inv_cdf(self.confidence) * extreme.standard_error
            low = np.minimum(low, extreme.value - margin)
            high = np.maximum(high, extreme.value + margin)
        return clipped_intervals(low, high)

    def _with_error(self, value: Floats, variance: Floats) -> OutcomeFigure:
        """Return a figure with its standard error, given its variance for independent rows."""
        standard_error = np.sqrt(self.burst_size * variance)
        standard_error = np.where(np.isnan(value), np.nan, standard_error)
        return OutcomeFigure(value=value, standard_error=standard_error)

    def _traffic(self, mass: Floats, positives: Floats) -> Floats:
        """Return the mass of some rows with the negatives that down-sampling left out of them.

        `positives` is the part of `mass` that is positive. Where it is NaN, nothing is added.
        """
        negatives = np.fmax(mass - positives, 0)
        return mass + (1 / self.negative_rate - 1) * negatives


def _total_if_enough(cohorts: Cohorts, positives: Floats) -> Floats:
    """Return each cohort's positive mass, or NaN where that is too little for an AP or a recall."""
    total = cohorts.segments.sum(positives)
    return np.where(total >= _FEWEST_POSITIVES * cohorts.row_weight, total, np.nan)
