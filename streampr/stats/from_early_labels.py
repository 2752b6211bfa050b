"""The positives that are expected if labels take as long to come as they did.

`estimator.py` calls this, and gets two readings of the same labels.

In the *extrapolation*, each known positive stands for others of its score and age, whose labels
have yet to come (`label_weights.py`). Some rows are too young for any label to stand for them.
Nothing is assumed of those *unrepresented* rows, and two extreme outcomes bound what they may hold.
The extrapolation is unbiased but noisy, and gives the intervals.

The figures come from a smooth *model* of the labels (`modelled_labels.py`), as far as the
extrapolation bears it out (`blending.py`).
"""

from typing import NamedTuple

import numpy as np

from streampr.curves.segments import weighted_counts
from streampr.inputs.arrays import TINY, Floats, Indices
from streampr.stats.cohorts import Cohorts
from streampr.stats.delays import Completeness
from streampr.stats.label_weights import AgeMix, LabelWeights, ScoreStrata
from streampr.stats.modelled_labels import StagedLabels, chances_to_come
from streampr.stats.outcomes import Outcome

_FEWEST_EARLY_POSITIVES = 10
"""With fewer known positives a cohort gets no estimate from them, as it would be mostly noise."""
POOLED_LABELS = 30
"""The youngest rows are pooled until this many labels are expected of them.

A smaller pool would give a few labels large weights. A larger one leaves more rows unrepresented.
"""


def cohorts_with_enough_labels(cohorts: Cohorts, completeness: Completeness) -> Indices:
    """Return the cohorts that have enough known positives, and labels due in every band."""
    known_positives = cohorts.segments.sum(cohorts.known_positives)
    candidates = np.flatnonzero(known_positives >= _FEWEST_EARLY_POSITIVES * cohorts.row_weight)
    by_age = cohorts.by_age.take(candidates)
    is_due_in_all_bands = np.ones(len(candidates), bool)
    for shares_in_band in completeness.shares.T:
        is_due_at_age = shares_in_band > 0
        is_due_in_all_bands &= by_age.segments.count(is_due_at_age[by_age.ages]) > 0
    return candidates[is_due_in_all_bands]


class Extrapolation(NamedTuple):
    """What the early labels of some cohorts stand for."""

    cohorts: Cohorts
    expected: Outcome
    """The outcome if the unrepresented rows are like the older rows of their scores."""
    unrepresented: Floats
    """At each score, the share of the rows that no label stands for."""

    def extremes(self) -> list[Outcome]:
        """Return the outcomes if the unrepresented rows are scored at random, and perfectly."""
        cohorts = self.cohorts
        segments = cohorts.segments
        total = segments.sum(self.expected.positives)
        # Under random scores, the chance of a positive is the prevalence everywhere.
        random_chances = segments.repeat(total / segments.sum(cohorts.mass))
        # Under perfect scores, the positives fill the rows from the top down.
        mass_above = cohorts.mass_at_or_above - cohorts.mass
        perfect_chances = ((segments.repeat(total) - mass_above) / cohorts.mass).clip(0, 1)
        return [self._outcome_with(random_chances), self._outcome_with(perfect_chances)]

    def _outcome_with(self, chances: Floats) -> Outcome:
        """Return the outcome if the unrepresented rows have these chances of being positive."""
        expected = self.expected
        unrepresented = self.unrepresented
        represented = 1 - unrepresented
        assumed_positives = unrepresented * chances * self.cohorts.mass
        return Outcome(
            positives=represented * expected.positives + assumed_positives,
            row_contribution=represented * expected.row_contribution + unrepresented * chances,
            variance=lambda slopes: expected.variance(represented * slopes),
        )


class EarlyLabels:
    """The known positives of some cohorts, all of which are `cohorts_with_enough_labels`."""

    def __init__(self, cohorts: Cohorts, completeness: Completeness, burst_size: float) -> None:
        self._cohorts = cohorts
        self._burst_size = burst_size
        self._burst_mass = cohorts.row_weight * burst_size
        """The mass of one piece of evidence in each cohort."""

        # Each cohort's scores are cut into the bands of delays. They are also cut into the strata
        # of `by_age`, which are cut again where bands part. The numbers of bands and of strata both
        # rise with the score, so their sum changes wherever either does.
        segments = cohorts.segments
        bands = completeness.bands_of(cohorts.scores)
        self._scores_of_bands, self._bands_of_cohorts = segments.ties(bands)
        counted_strata = cohorts.by_age.edges.searchsorted(cohorts.scores, "right")
        self._scores_of_strata, strata_of_cohorts = segments.ties(counted_strata + bands)
        strata = ScoreStrata(
            cohorts=strata_of_cohorts.segment_of_value,
            lows=cohorts.scores[self._scores_of_strata.starts],
        )
        self._age_mix = AgeMix(cohorts.by_age, completeness, strata, cohorts.row_weight)

        early = cohorts.early_positives
        self._score_of_positive = early.places_among(cohorts.scores, segments)
        """The score of each known positive, as its place among the cohorts' scores."""
        stratum_of_positive = self._scores_of_strata.segment_of_value[self._score_of_positive]
        self._cell_of_positive = self._age_mix.cells_of(stratum_of_positive, early.ages)

        share_due = self._scores_of_strata.repeat(self._age_mix.share_due)
        self._rough_positives = cohorts.known_positives / share_due
        """The positive mass at each score, if all ages of a stratum are alike."""
        # A band may hide many positives and show none, so half a burst more is allowed for in each.
        band_mass = self._scores_of_bands.repeat(self._scores_of_bands.sum(cohorts.mass))
        half_burst = segments.repeat(self._burst_mass / 2) * cohorts.mass / band_mass
        self._hidden_positives = np.minimum(half_burst / share_due, cohorts.mass)
        """What that half burst stands for at each score. It only enters the variance."""

    def extrapolated(self, pooled_labels: float) -> Extrapolation:
        """Weigh the labels, with the youngest rows pooled until `pooled_labels` are due of them."""
        cohorts = self._cohorts
        total_positives = cohorts.segments.sum(self._rough_positives)
        least_due = pooled_labels * self._burst_mass / total_positives
        label_weights = self._age_mix.label_weights(least_due)
        return Extrapolation(
            cohorts=cohorts,
            expected=self._weighted_outcome(label_weights),
            unrepresented=self._scores_of_strata.repeat(label_weights.unrepresented),
        )

    def _weighted_outcome(self, label_weights: LabelWeights) -> Outcome:
        """Return the outcome by the estimator of Horvitz and Thompson.

        A known positive of weight w stands for w - 1 positives to come, and adds w (w - 1) to the
        variance. The weights have an error too, since they were learnt from a sample of delays.
        """
        cohorts = self._cohorts
        segments = cohorts.segments
        weights = label_weights.weights[self._cell_of_positive]
        to_come = cohorts.early_positives.mass * (weights - 1)
        positives = cohorts.known_positives + self._summed_by_score(to_come)
        seen_variance = self._summed_by_score(to_come * weights)
        # This is Σ w² / Σ w, since w² = w + w (w - 1).
        row_contribution = np.zeros(len(positives))
        np.divide(positives + seen_variance, positives, out=row_contribution, where=positives > 0)

        # The few labels of young rows may happen to miss the scores that matter. So the variance is
        # also worked out as if the positives were spread over the ages like the rows.
        excess_weight = self._scores_of_strata.repeat(np.maximum(label_weights.mean_weight - 1, 0))
        usual_variance = (self._rough_positives + self._hidden_positives) * excess_weight
        delay_errors = positives * self._scores_of_strata.repeat(label_weights.relative_error)

        def variance(slopes: Floats) -> Floats:
            squared_slopes = slopes**2
            seen = segments.sum(seen_variance * squared_slopes)
            usual = segments.sum(usual_variance * squared_slopes)
            from_arrivals = cohorts.row_weight * np.maximum(seen, usual)
            # The error of a band's delays is shared by all of a cohort's scores in that band.
            band_errors = np.add.reduceat(delay_errors * slopes, self._scores_of_bands.starts)
            from_delays = self._bands_of_cohorts.sum(band_errors**2)
            return from_arrivals + from_delays

        return Outcome(positives=positives, row_contribution=row_contribution, variance=variance)

    def modelled(self, settled_chances: Floats) -> Outcome:
        """Return the outcome by the smooth model, given the settled chance at each score.

        Its variance is zero, since the intervals come from the extrapolation.
        """
        cohorts = self._cohorts
        staged = StagedLabels(
            stratum_of_score=self._scores_of_strata.segment_of_value,
            mix=self._age_mix.by_stage(),
            score_of_positive=self._score_of_positive,
            stage_of_positive=self._age_mix.stages[self._cell_of_positive],
        )
        chances = chances_to_come(cohorts, staged, settled_chances, self._burst_size)
        to_come = np.maximum(cohorts.mass - cohorts.known_positives, 0) * chances
        positives = cohorts.known_positives + to_come
        # A known positive brings 1, and any other row brings its chance.
        weighted_contributions = cohorts.known_positives + to_come * chances
        return Outcome(
            positives=positives,
            row_contribution=weighted_contributions / np.maximum(positives, TINY),
            variance=lambda _: np.zeros(len(cohorts)),
        )

    def _summed_by_score(self, values: Floats) -> Floats:
        """Return the sum at each of the cohorts' scores, given a value for each known positive."""
        return weighted_counts(self._score_of_positive, values, len(self._cohorts.scores))
