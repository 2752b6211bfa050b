"""The positives that are expected if the early labels follow the model of `label_model.py`.

`from_early_labels.py` calls this, which lays the cohorts out as the model needs them. A cohort's
scores are cut into *slices*, within which all rows of one stage of age are taken to have one
chance. A known positive counts in full, and any other row by its chance of being a positive whose
label is still to come. The *rank* of a score is the logit of the share of rows below it.
"""

from typing import NamedTuple

import numpy as np

from streampr.curves.segments import Segments, weighted_counts
from streampr.inputs.arrays import TINY, Floats, Indices
from streampr.stats.cohorts import Cohorts
from streampr.stats.label_model import STAGES, modelled_chances
from streampr.stats.label_weights import StageMix

_SLICE_WIDTH = 0.5
"""In logits of rank. Slices of half this width moved no estimate of AP by over 0.002."""
_LOWEST_RANK = -3
"""The lowest 5% of the rows are ranked alike, as their order hardly matters to any figure."""
_BLIND_SHARE = 0.05
"""This share of the positives is expected at any score, as if the model had failed on them.

Without it, scores that never had a settled positive could not get any by a smooth offset.
"""
_LARGEST_CHANCE = 0.999
"""Likewise, scores that never had a settled negative must be able to get some."""
_SMALLEST_CHANCE = 1e-6
"""It keeps the logit finite in a cohort none of whose scores had a settled positive."""
_CHANCE_OF_PADDING = 0.5
"""A slice that only pads a cohort has no rows, so any chance with a finite logit would do."""


class StagedLabels(NamedTuple):
    """Where the scores and the known positives of some cohorts lie among strata and stages."""

    stratum_of_score: Indices
    """The strata of all cohorts are numbered in one series."""
    mix: StageMix
    score_of_positive: Indices
    """The score of each known positive, as its place among the cohorts' scores."""
    stage_of_positive: Indices


class _CohortSlices(NamedTuple):
    """The slices of all cohorts, in one series."""

    scores: Segments
    """The scores of each slice."""
    of_cohorts: Segments
    """The slices of each cohort."""
    mass: Floats
    ranks: Floats
    """The mean rank of each slice's rows."""
    known_positives: Floats
    mass_by_stage: Floats
    """It has the axes (slice, stage), as do the two arrays below."""
    exposure: Floats
    """The labels that would have come if every row were positive."""
    labels: Floats
    """The mass of the known positives."""

    @staticmethod
    def from_cohorts(cohorts: Cohorts, staged: StagedLabels) -> "_CohortSlices":
        """Cut the scores wherever the stratum changes, and at even steps of rank."""
        ranks = _ranks(cohorts)
        # Strata and ranks both rise with the score, so their sum changes wherever either does.
        scores, of_cohorts = cohorts.segments.ties(staged.stratum_of_score + ranks // _SLICE_WIDTH)
        mass = scores.sum(cohorts.mass)
        known_positives = scores.sum(cohorts.known_positives)
        strata = staged.stratum_of_score[scores.starts]
        return _CohortSlices(
            scores=scores,
            of_cohorts=of_cohorts,
            mass=mass,
            ranks=scores.sum(cohorts.mass * ranks) / mass,
            known_positives=known_positives,
            mass_by_stage=mass[:, None] * staged.mix.rows[strata],
            exposure=mass[:, None] * staged.mix.due[strata],
            # The positives whose ages are kept may be a sample, but each slice's total is exact.
            labels=_stage_shares_of_labels(cohorts, staged, scores) * known_positives[:, None],
        )


def chances_to_come(
    cohorts: Cohorts, staged: StagedLabels, settled_chances: Floats, burst_size: float
) -> Floats:
    """Return, at each score, the chance that a row which is not a known positive will be one.

    Say that a row has the chance p of being positive, and that a share s of the labels is due. If
    its label has not come, Bayes' rule leaves it the chance p (1 - s) / (1 - p s).
    """
    slices = _CohortSlices.from_cohorts(cohorts, staged)
    chances = _fit_chances(cohorts, slices, settled_chances, burst_size)
    shares_due = np.minimum(slices.exposure / np.maximum(slices.mass_by_stage, TINY), 1)
    chances_without_label = chances * (1 - shares_due) / (1 - chances * shares_due)
    to_come = ((slices.mass_by_stage - slices.labels) * chances_without_label).sum(axis=1)

    mass_without_label = slices.mass - slices.known_positives
    to_come = to_come.clip(0, mass_without_label.clip(0))
    return slices.scores.repeat(to_come / np.maximum(mass_without_label, TINY))


def _fit_chances(
    cohorts: Cohorts, slices: _CohortSlices, settled_chances: Floats, burst_size: float
) -> Floats:
    """Return the model's chance of a positive, on the axes (slice, stage)."""
    settled_positives = slices.scores.sum(cohorts.mass * settled_chances)
    base = _base_chances(settled_positives, slices.mass, slices.of_cohorts)
    # The model counts independent pieces of evidence, and a burst is one piece.
    burst_mass = burst_size * _positive_weight(cohorts)[:, None, None]
    matrix = _CohortMatrix(slices.of_cohorts)
    # The matrix gives the axes (cohort, slice, stage), and the model has (cohort, stage, slice).
    chances = modelled_chances(
        labels=matrix.padded(slices.labels).swapaxes(1, 2) / burst_mass,
        exposure=matrix.padded(slices.exposure).swapaxes(1, 2) / burst_mass,
        base_chances=matrix.padded(base, fill=_CHANCE_OF_PADDING),
        ranks=matrix.padded(slices.ranks),
    )
    return matrix.flat(chances.swapaxes(1, 2))


def _stage_shares_of_labels(
    cohorts: Cohorts, staged: StagedLabels, scores_of_slices: Segments
) -> Floats:
    """Return the share of a slice's known positives in each stage, on the axes (slice, stage)."""
    slice_of_positive = scores_of_slices.segment_of_value[staged.score_of_positive]
    cells = slice_of_positive * STAGES + staged.stage_of_positive
    labels = weighted_counts(cells, cohorts.early_positives.mass, len(scores_of_slices) * STAGES)
    labels = labels.reshape(-1, STAGES)
    shares: Floats = labels / np.maximum(labels.sum(axis=1, keepdims=True), TINY)
    return shares


def _ranks(cohorts: Cohorts) -> Floats:
    """Return the logit of the share of its cohort's rows that lie below each score.

    The rows at the score count half on either side, and half a row is added to each side.
    """
    segments = cohorts.segments
    half_row = segments.repeat(cohorts.row_weight / 2)
    above = cohorts.mass_at_or_above - cohorts.mass / 2
    below = segments.prefix_sums(cohorts.mass) - cohorts.mass / 2
    return np.maximum(np.log((below + half_row) / (above + half_row)), _LOWEST_RANK)


def _base_chances(positives: Floats, mass: Floats, cohorts: Segments) -> Floats:
    """Return each slice's chance, held away from 0 and 1, given its `positives` from scores."""
    prevalence = cohorts.repeat(cohorts.sum(positives) / cohorts.sum(mass))
    chances = positives / mass
    chances += _BLIND_SHARE * prevalence * (1 - chances)
    return chances.clip(_SMALLEST_CHANCE, _LARGEST_CHANCE)


def _positive_weight(cohorts: Cohorts) -> Floats:
    """Return the weight of each cohort's typical known positive: Σ weight² / Σ weight.

    It is less than the weight of a typical row where the negatives were sampled.
    """
    early = cohorts.early_positives
    typical = early.segments.sum(early.mass**2) / early.segments.sum(early.mass)
    # An entry may stand for several positives, so its mass is only an upper bound.
    return np.fmin(typical, cohorts.row_weight)


class _CohortMatrix:
    """Lays the slices of cohorts out as a row for each cohort, which matrix products need."""

    def __init__(self, slices_of_cohorts: Segments) -> None:
        self._rows = slices_of_cohorts.segment_of_value
        self._columns = slices_of_cohorts.places_within()
        self._shape = (len(slices_of_cohorts), int(slices_of_cohorts.sizes.max()))

    def padded(self, values: Floats, fill: float = 0.0) -> Floats:
        """Turn the axes (slice, ...) into (cohort, slice, ...), and pad the shorter cohorts."""
        padded = np.full(self._shape + values.shape[1:], fill)
        padded[self._rows, self._columns] = values
        return padded

    def flat(self, padded: Floats) -> Floats:
        """Turn the axes (cohort, slice, ...) back into (slice, ...), without the padding."""
        return padded[self._rows, self._columns]
