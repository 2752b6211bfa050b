"""The positives that are expected if labels take as long to come as they did.

Each known positive stands for others of its score and age, whose labels have yet to come. Of the
rows that no label speaks for nothing is assumed, and two extreme outcomes bound what they may hold.
That *extrapolation* is unbiased but noisy, and gives the intervals. The figures come from a smooth
model of the same labels, as far as the extrapolation bears it out.
"""

from typing import NamedTuple

import numpy as np

from streampr.curves.segments import weighted_counts
from streampr.inputs.arrays import TINY, Floats, Indices
from streampr.stats.cohorts import Cohorts
from streampr.stats.delays import Completeness
from streampr.stats.label_weights import AgeMix, ScoreStrata
from streampr.stats.modelled_labels import StagedLabels, chances_to_come
from streampr.stats.outcomes import Outcome

FEWEST_EARLY_POSITIVES = 10
POOLED_LABELS = 30
"""The youngest rows are pooled until so many labels are expected of them."""


def with_enough_labels(cohorts: Cohorts, completeness: Completeness) -> Indices:
    """Return the cohorts that have enough known positives, and labels due in every band."""
    known_positives = cohorts.segments.sum(cohorts.known_positives)
    candidates = np.flatnonzero(known_positives >= FEWEST_EARLY_POSITIVES * cohorts.row_weight)
    by_age = cohorts.by_age.take(candidates)
    are_due = np.ones(len(candidates), bool)
    for is_due_at_age in completeness.shares.T > 0:
        are_due &= by_age.segments.count(is_due_at_age[by_age.ages]) > 0
    return candidates[are_due]


class Extrapolation(NamedTuple):
    """What the early labels of some cohorts stand for."""

    cohorts: Cohorts
    expected: Outcome
    unheard: Floats
    """At each score, the share of the rows that no label speaks for."""

    def extremes(self) -> list[Outcome]:
        """Return the outcomes if unheard positives score like any other row, and if highest."""
        cohorts = self.cohorts
        segments = cohorts.segments
        total = segments.sum(self.expected.positives)
        prevalence = segments.repeat(total / segments.sum(cohorts.mass))
        mass_above = cohorts.mass_at_or_above - cohorts.mass
        filled_from_top = ((segments.repeat(total) - mass_above) / cohorts.mass).clip(0, 1)
        return [self._if_unheard_have(prevalence), self._if_unheard_have(filled_from_top)]

    def _if_unheard_have(self, chances: Floats) -> Outcome:
        heard = 1 - self.unheard
        return Outcome(
            positives=heard * self.expected.positives + self.unheard * chances * self.cohorts.mass,
            per_row=heard * self.expected.per_row + self.unheard * chances,
            variance=lambda slopes: self.expected.variance(heard * slopes),
        )


class EarlyLabels:
    """The known positives of cohorts that are all `with_enough_labels`."""

    def __init__(self, cohorts: Cohorts, completeness: Completeness, burst_size: float) -> None:
        self._cohorts = cohorts
        self._burst_size = burst_size
        self._burst_mass = cohorts.row_weight * burst_size
        segments = cohorts.segments
        bands = completeness.bands_of(cohorts.scores)
        self._by_band, self._bands_of_cohorts = segments.ties(bands)

        # Strata are cut again where bands part. Both rise with the score, and so does their sum.
        counted_strata = cohorts.by_age.edges.searchsorted(cohorts.scores, "right")
        self._by_stratum, strata_of_cohorts = segments.ties(counted_strata + bands)
        strata = ScoreStrata(strata_of_cohorts.owners, cohorts.scores[self._by_stratum.starts])
        self._age_mix = AgeMix(cohorts.by_age, completeness, strata, cohorts.row_weight)

        early = cohorts.early_positives
        self._score_places = early.places_among(cohorts.scores, segments)
        strata_of_positives = self._by_stratum.owners[self._score_places]
        self._cells = self._age_mix.cells_of(strata_of_positives, early.ages)

        label_share = self._by_stratum.repeat(self._age_mix.label_share)
        self._rough_positives = cohorts.known_positives / label_share
        # A band may hide many positives and show none, so half a burst more is allowed for in each.
        band_mass = self._by_band.repeat(self._by_band.sum(cohorts.mass))
        half_burst = segments.repeat(self._burst_mass / 2) * cohorts.mass / band_mass
        self._hidden_positives = np.minimum(half_burst / label_share, cohorts.mass)

    def extrapolated(self, pooled_labels: float) -> Extrapolation:
        """Weigh the labels, with the youngest rows pooled until so many labels are due of them."""
        cohorts = self._cohorts
        segments = cohorts.segments
        at_scores = self._by_stratum.repeat
        least_due = pooled_labels * self._burst_mass / segments.sum(self._rough_positives)
        label_weights = self._age_mix.label_weights(least_due)

        weights = label_weights.weights[self._cells]
        to_come = cohorts.early_positives.mass * (weights - 1)
        positives = cohorts.known_positives + self._summed_by_score(to_come)
        seen_variance = self._summed_by_score(to_come * weights)
        per_row = np.zeros(len(positives))
        np.divide(positives + seen_variance, positives, out=per_row, where=positives > 0)

        # The few labels of young rows may happen to miss the scores that matter, so the noise is
        # also read from all labels.
        excess_weight = at_scores(np.maximum(label_weights.mean_weight - 1, 0))
        usual_variance = (self._rough_positives + self._hidden_positives) * excess_weight
        # The error of a band's delays is shared by all of a cohort's scores in that band.
        delay_errors = positives * at_scores(label_weights.relative_error)

        def variance(slopes: Floats) -> Floats:
            squares = slopes**2
            seen = segments.sum(seen_variance * squares)
            usual = segments.sum(usual_variance * squares)
            from_arrivals = cohorts.row_weight * np.maximum(seen, usual)
            band_errors = np.add.reduceat(delay_errors * slopes, self._by_band.starts)
            from_delays = self._bands_of_cohorts.sum(band_errors**2)
            return from_arrivals + from_delays

        expected = Outcome(positives=positives, per_row=per_row, variance=variance)
        return Extrapolation(cohorts, expected, at_scores(label_weights.unheard))

    def modelled(self, settled_chances: Floats) -> Outcome:
        """Return the outcome by the smooth model. It has no variance of its own."""
        cohorts = self._cohorts
        staged = StagedLabels(
            strata=self._by_stratum.owners,
            mix=self._age_mix.by_stage(),
            score_places=self._score_places,
            stages=self._age_mix.stages[self._cells],
        )
        chances = chances_to_come(cohorts, staged, settled_chances, self._burst_size)
        to_come = np.maximum(cohorts.mass - cohorts.known_positives, 0) * chances
        positives = cohorts.known_positives + to_come
        per_row = (cohorts.known_positives + to_come * chances) / np.maximum(positives, TINY)
        return Outcome(positives, per_row, variance=lambda _: np.zeros(len(cohorts)))

    def _summed_by_score(self, of_positives: Floats) -> Floats:
        return weighted_counts(self._score_places, of_positives, len(self._cohorts.scores))
