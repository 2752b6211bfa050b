"""Isotonic regression of labels on scores, read from a curve's running totals."""

import numpy as np

from streampr.inputs.arrays import Floats, Indices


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
