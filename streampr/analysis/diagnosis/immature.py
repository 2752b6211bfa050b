"""Searching rows that are younger than the maturity, without taking late labels for a change.

A positive whose label has yet to come counts as a negative. So young rows seem to have few
positives, and many negatives with high scores. The missing positives are taken to be as many as the
prevalence of the earlier rows implies, and to score as the known positives do.
"""

from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from streampr.analysis.diagnosis.coded import Passes, Strata
from streampr.analysis.diagnosis.sums import Correction, mass_of_slice
from streampr.inputs.arrays import Floats


def first_immature(periods: list[datetime], maturity: float) -> datetime | None:
    """Return the period that holds the time one maturity before the start of the last period."""
    if not (maturity and periods):
        return None
    mature_until = periods[-1] - timedelta(seconds=maturity)
    return max((start for start in periods if start <= mature_until), default=periods[0])


class LateLabels(NamedTuple):
    """What the labels that are still to come do to the rows of each period."""

    correction: Correction
    """It restores the usual prevalence, by giving young negatives less weight, and takes the
    missing positives' part in AP out of the negatives."""
    missing_shares: Floats
    """The share of each period's negatives that are positives."""

    @staticmethod
    def of(passes: Passes, strata: Strata, first: int) -> "LateLabels":
        """Measure them, given the first immature period."""
        factors, shifts = np.ones((2, strata.count)), np.zeros((2, strata.count))
        mass = mass_of_slice(passes, strata, ())[:, 0]

        # Where no row is mature, the oldest period has had the most time.
        usual_positives, usual_negatives = mass[: max(first, 1)].sum(axis=0)
        usual_odds = usual_positives.sum() / usual_negatives.sum()
        positives, negatives = mass[first:].sum(axis=2).T
        odds = np.fmin(positives / negatives, usual_odds)
        factors[1, first:] = np.nan_to_num(odds / usual_odds, nan=1)

        missing_shares = np.zeros(strata.count)
        if strata.has_false_negatives:
            missing_shares[first:] = np.nan_to_num((usual_odds - odds) / (1 + usual_odds))
            known_positives = mass[first:, 0].sum(axis=0)
            gap = (_shares(known_positives) - _shares(usual_negatives)) @ strata.parts[1]
            shifts[1] = np.nan_to_num(gap) * missing_shares
        return LateLabels(Correction(part=(), factors=factors, shifts=shifts), missing_shares)

    def gained_shares(self, negatives: Floats, edges: list[int]) -> Floats:
        """Return by how much the missing share grows at each edge, given negatives by period."""
        missing = np.add.reduceat(negatives * self.missing_shares, edges[:-1])
        gained: Floats = np.diff(missing / np.add.reduceat(negatives, edges[:-1]))
        return gained


def with_missing_positives(negatives: Floats, positives: Floats, share: float) -> Floats:
    """Return the mass of negatives by cell, were a share of them to score as some positives do."""
    if not (positives.any() and share > 0):
        return negatives
    mixed: Floats = (1 - share) * negatives + share * negatives.sum() * _shares(positives)
    return mixed


def _shares(mass: Floats) -> Floats:
    shares: Floats = mass / mass.sum()
    return shares
