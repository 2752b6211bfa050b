"""The positives that are expected if the early labels follow the model of `label_model.py`.

A cohort's scores are cut into *slices*, within which all rows are taken to have one chance. A known
positive counts in full, and any other row by its chance of being a positive whose label is to come.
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


class StagedLabels(NamedTuple):
    """Where the scores and the known positives of some cohorts lie among strata and stages."""

    strata: Indices
    """The stratum of each score. The strata of all cohorts are numbered in one series."""
    mix: StageMix
    score_places: Indices
    """The score of each known positive, as its place among the cohorts' scores."""
    stages: Indices
    """The stage of each known positive."""


def chances_to_come(
    cohorts: Cohorts, staged: StagedLabels, settled_chances: Floats, burst_size: float
) -> Floats:
    """Return, at each score, the chance that a row which is not a known positive will be one."""
    ranks = _ranks(cohorts)
    # Strata and ranks both rise with the score, so their sum changes wherever either does.
    slices, slices_of_cohorts = cohorts.segments.ties(staged.strata + ranks // _SLICE_WIDTH)
    grid = _CohortMatrix(slices_of_cohorts)
    mass = slices.sum(cohorts.mass)
    strata = staged.strata[slices.starts]
    rows = mass[:, None] * staged.mix.rows[strata]
    exposure = mass[:, None] * staged.mix.due[strata]
    labels = _labels_by_stage(cohorts, staged, slices)

    base = _base_chances(slices.sum(cohorts.mass * settled_chances), mass, slices_of_cohorts)
    evidence_mass = burst_size * _positive_weight(cohorts)[:, None, None]
    modelled = modelled_chances(
        labels=grid.padded(labels).swapaxes(1, 2) / evidence_mass,
        exposure=grid.padded(exposure).swapaxes(1, 2) / evidence_mass,
        base=grid.padded(base, fill=0.5),
        ranks=grid.padded(slices.sum(cohorts.mass * ranks) / mass),
    )
    chances = grid.flat(modelled.swapaxes(1, 2))

    # Bayes' rule, for a row of which no positive label has come.
    label_shares = np.minimum(exposure / np.maximum(rows, TINY), 1)
    chances_if_silent = chances * (1 - label_shares) / (1 - chances * label_shares)
    to_come = ((rows - labels) * chances_if_silent).sum(axis=1)
    silent_mass = mass - slices.sum(cohorts.known_positives)
    return slices.repeat(to_come.clip(0, silent_mass.clip(0)) / np.maximum(silent_mass, TINY))


def _labels_by_stage(cohorts: Cohorts, staged: StagedLabels, slices: Segments) -> Floats:
    """Return the known positive mass of each slice in each stage."""
    cells = slices.owners[staged.score_places] * STAGES + staged.stages
    labels = weighted_counts(cells, cohorts.early_positives.mass, len(slices) * STAGES)
    labels = labels.reshape(-1, STAGES)
    # The positives whose ages are kept may be a sample, but each slice's total is exact.
    shares: Floats = labels / np.maximum(labels.sum(axis=1, keepdims=True), TINY)
    return shares * slices.sum(cohorts.known_positives)[:, None]


def _ranks(cohorts: Cohorts) -> Floats:
    """Return the logit of the share of its cohort's rows that lie below each score."""
    segments = cohorts.segments
    half_row = segments.repeat(cohorts.row_weight / 2)
    above = cohorts.mass_at_or_above - cohorts.mass / 2
    below = segments.prefix_sums(cohorts.mass) - cohorts.mass / 2
    return np.maximum(np.log((below + half_row) / (above + half_row)), _LOWEST_RANK)


def _base_chances(positives: Floats, mass: Floats, cohorts: Segments) -> Floats:
    """Return each slice's chance by the settled rows, held away from 0 and 1."""
    prevalence = cohorts.repeat(cohorts.sum(positives) / cohorts.sum(mass))
    chances = positives / mass
    chances += _BLIND_SHARE * prevalence * (1 - chances)
    return chances.clip(_SMALLEST_CHANCE, _LARGEST_CHANCE)


def _positive_weight(cohorts: Cohorts) -> Floats:
    """Return the weight of a typical known positive, which is less where negatives were sampled."""
    early = cohorts.early_positives
    typical = early.segments.sum(early.mass**2) / early.segments.sum(early.mass)
    # An entry may stand for several positives, so its mass is only an upper bound.
    return np.fmin(typical, cohorts.row_weight)


class _CohortMatrix:
    """Lays the slices of cohorts out as a row for each cohort, which matrix products need."""

    def __init__(self, slices_of_cohorts: Segments) -> None:
        self._places = slices_of_cohorts.owners, slices_of_cohorts.places_within()
        self._shape = len(slices_of_cohorts), int(slices_of_cohorts.sizes.max())

    def padded(self, of_slices: Floats, fill: float = 0.0) -> Floats:
        values = np.full(self._shape + of_slices.shape[1:], fill)
        values[self._places] = of_slices
        return values

    def flat(self, padded: Floats) -> Floats:
        return padded[self._places]
