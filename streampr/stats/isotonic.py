"""Isotonic regression of labels on scores, read from a curve's running totals."""

from typing import NamedTuple

import numpy as np

from streampr.curves.curve import Curve
from streampr.inputs.arrays import Array, Floats, Indices


def isotonic_fit(flagged: Floats, tp: Floats) -> tuple[Indices, Floats]:
    """Return the points at which the fit's steps end, and the share of positives in each step.

    `flagged` and `tp` are the mass of rows and of positives at falling thresholds, from nothing
    flagged to everything. The fit is their upper convex hull: step `i` holds the rows between
    points `ends[i]` and `ends[i + 1]`, and the shares fall strictly.
    """
    ends = np.flatnonzero(np.append(np.diff(flagged) > 1e-12 * flagged[-1], True))
    while True:
        shares = np.diff(tp[ends]) / np.diff(flagged[ends])
        if (falls := shares[:-1] > shares[1:]).all():
            return ends, shares
        ends = ends[np.concatenate([[True], falls, [True]])]


class IsotonicFit(NamedTuple):
    """The chance that a row is positive, as a rising step function of its score."""

    lows: Array
    """The lowest score of each step but the last, descending."""
    chances: Floats
    rows: Floats
    """The effective number of rows that each chance is based on."""

    @staticmethod
    def of(curve: Curve) -> "IsotonicFit":
        """Fit it by isotonic regression."""
        steps, total = curve.steps, curve.positives + curve.negatives
        scores = np.concatenate([[np.inf], steps.positives.scores[::-1], [-np.inf]])
        tp = np.concatenate([[0], steps.tp[::-1], [curve.positives]])
        flagged = np.concatenate([[0], (steps.tp + steps.fp)[::-1], [total]])
        kept, chances = isotonic_fit(flagged, tp)
        lows = np.append(scores[kept[1:-1]], -np.inf)[::-1].copy()
        squares = sum(runs.squared.mass_above(lows, inclusive=True) for runs in curve.runs)
        rows = np.diff(flagged[kept]) ** 2 / np.diff(np.flip(squares), prepend=0)
        return IsotonicFit(scores[kept[1:-1]], chances, rows)

    def steps_of(self, scores: Array) -> Indices:
        return np.searchsorted(-self.lows, -scores)
