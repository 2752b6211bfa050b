"""AP from counts in fixed cells of scores, for many curves at once.

Cells run from the top down, along the last axis. The order of the rows in a range of scores is not
known, so a row there ranks below half of its cell. `Influence` in `intervals.py` is for the exact
steps of a curve, where a row ranks below all its ties.
"""

from typing import NamedTuple

import numpy as np

from streampr.curves.runs import Runs
from streampr.inputs.arrays import TINY, Array, Bools, Floats

"""Where nothing is flagged, dividing by this gives a precision of 0."""


class Cells(NamedTuple):
    """Every other cell is one score, so ties stay ties."""

    edges: Floats
    """Those single scores, ascending."""

    @property
    def lows(self) -> Floats:
        return np.append(self.edges[::-1].repeat(2), -np.inf)

    def of(self, scores: Array) -> Array:
        """Return the cell of each score."""
        below = self.edges.searchsorted(scores, "left")
        is_edge = np.append(self.edges, np.nan)[below] == scores
        cells: Array = 2 * (len(self.edges) - below) - is_edge
        return cells

    def counted(self, runs: Runs) -> Floats:
        """Return the mass in each cell."""
        counts = np.zeros(len(self.lows))
        for tally in runs.tallies:
            counts += np.bincount(self.of(tally.scores), tally.masses(), len(counts))
        return counts

    def parts(self, positives: Floats, negatives: Floats) -> tuple[Floats, Floats]:
        """Return AP, and the part in it of a positive and of a negative in each cell.

        To first order, and at a fixed prevalence, AP changes by as much as the mean part of the
        positives does, plus as much as that of the negatives.
        """
        total = positives.sum(axis=-1, keepdims=True)
        tp = _ranks(positives)
        flagged = np.maximum(tp + _ranks(negatives), TINY)
        precision = tp / flagged
        value = (positives * precision).sum(axis=-1) / total[..., 0]

        # A row also changes the precision of the positives that rank below it.
        shares = positives / flagged
        gains = _ranks_from_bottom(shares * (1 - precision))
        losses = _ranks_from_bottom(shares * precision)
        odds = negatives.sum(axis=-1, keepdims=True) / total
        return value, np.stack([precision + gains, -odds * losses])


def _is_range(counts: Floats) -> Bools:
    is_range: Bools = np.arange(counts.shape[-1]) % 2 == 0
    return is_range


def _ranks(counts: Floats) -> Floats:
    """Return what is flagged with a typical row of each cell: all of a tie, and half of a range."""
    ranks: Floats = counts.cumsum(axis=-1) - _is_range(counts) * counts / 2
    return ranks


def _ranks_from_bottom(counts: Floats) -> Floats:
    return _ranks(counts[..., ::-1])[..., ::-1]
