"""Searching rows that are younger than the maturity, without taking late labels for a change.

This serves `include_immature=True`. A positive whose label has yet to come may count as a negative.
So young rows seem to have few positives, and many negatives with high scores. The missing positives
are taken to be as many as the prevalence of the earlier rows implies, and to score as the known
positives do.
"""

from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from streampr.analysis.diagnosis.coded import Passes
from streampr.analysis.diagnosis.slices import WHOLE_LOG
from streampr.analysis.diagnosis.space import INSIDE, NEGATIVES, POSITIVES, SearchSpace
from streampr.analysis.diagnosis.sums import Correction, logged_mass
from streampr.inputs.arrays import Floats


def first_immature(periods: list[datetime], maturity: float) -> datetime | None:
    """Return the period that holds the time `maturity` seconds before the last period begins.

    That is the first period if the log is shorter, and None without a maturity or without periods.
    """
    if not (maturity and periods):
        return None
    mature_until = periods[-1] - timedelta(seconds=maturity)
    return max((start for start in periods if start <= mature_until), default=periods[0])


class LateLabels(NamedTuple):
    """What the labels that are still to come do to the rows of each period."""

    correction: Correction
    """It restores the usual prevalence, by giving young negatives less weight, and takes the
    missing positives' influence out of the negatives."""
    missing_shares: Floats
    """The share of each period's negatives that are in truth positives."""

    @staticmethod
    def from_rows(passes: Passes, space: SearchSpace, first_young: int) -> "LateLabels":
        """Measure the late labels in one pass, given the first immature period.

        If a young period has the odds r of a positive where u are usual, its negatives get the
        weight r / u, and the share (u - r) / (1 + u) of them are missing positives.
        """
        mass = logged_mass(passes, space, WHOLE_LOG)[:, INSIDE]  # By (period, class, cell).
        young_mass = mass[first_young:]
        # Where no row is mature, the oldest period has had the most time.
        mature_mass = mass[: max(first_young, 1)]

        usual_positives, usual_negatives = mature_mass.sum(axis=0)
        usual_odds = usual_positives.sum() / usual_negatives.sum()
        young_positives, young_negatives = young_mass.sum(axis=2).T
        # Late labels can only lower the odds.
        young_odds = np.fmin(young_positives / young_negatives, usual_odds)
        factors = np.ones((2, space.period_count))
        factors[NEGATIVES, first_young:] = np.nan_to_num(young_odds / usual_odds, nan=1)

        shifts = np.zeros((2, space.period_count))
        missing_shares = np.zeros(space.period_count)
        if space.has_false_negatives:
            missing_odds = usual_odds - young_odds
            missing_shares[first_young:] = np.nan_to_num(missing_odds / (1 + usual_odds))
            # A missing positive has the influence of a negative that scores as positives do.
            known_positives = young_mass[:, POSITIVES].sum(axis=0)
            excess_by_cell = _shares(known_positives) - _shares(usual_negatives)
            excess_influence = excess_by_cell @ space.influences[NEGATIVES]
            shifts[NEGATIVES] = np.nan_to_num(excess_influence) * missing_shares

        correction = Correction(WHOLE_LOG, weight_factors=factors, influence_shifts=shifts)
        return LateLabels(correction=correction, missing_shares=missing_shares)

    def rises_in_missing_share(self, negatives: Floats, edges: list[int]) -> Floats:
        """Return, for each change of a finding, how far the missing share rises across it.

        `negatives` is the mass of the slice's negatives by period, and `edges` is `Finding.edges`.
        """
        missing_by_stretch = np.add.reduceat(negatives * self.missing_shares, edges[:-1])
        negatives_by_stretch = np.add.reduceat(negatives, edges[:-1])
        rises: Floats = np.diff(missing_by_stretch / negatives_by_stretch)
        return rises


def with_missing_positives(negatives: Floats, positives: Floats, share: float) -> Floats:
    """Return the mass of negatives by cell, were a share of them to score as the positives do."""
    if not (positives.any() and share > 0):
        return negatives
    mixed: Floats = (1 - share) * negatives + share * negatives.sum() * _shares(positives)
    return mixed


def _shares(mass: Floats) -> Floats:
    shares: Floats = mass / mass.sum()
    return shares
