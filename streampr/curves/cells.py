"""AP from counts in fixed cells of scores, for many curves at once.

Cells run from the top down, along the last axis.
"""

from typing import NamedTuple

import numpy as np

from streampr.curves.runs import Runs
from streampr.inputs.arrays import Array, Floats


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
        cells: Array = 2 * (len(self.edges) - below) - (
            np.append(self.edges, np.nan)[below] == scores
        )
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
        total, tp, fp = positives.sum(-1, keepdims=True), *map(self.reached, (positives, negatives))
        flagged = np.maximum(tp + fp, 1e-300)
        precision, shares = tp / flagged, positives / flagged
        gains, losses = (
            self.reached((shares * each)[..., ::-1])[..., ::-1]
            for each in (1 - precision, precision)
        )
        odds = negatives.sum(-1, keepdims=True) / total
        value = (positives * precision).sum(-1) / total[..., 0]
        return value, np.stack([precision + gains, -odds * losses])

    def reached(self, counts: Floats) -> Floats:
        """Return what is flagged with a typical row of each cell: all of a tie, half of a range."""
        is_range = np.arange(counts.shape[-1]) % 2 == 0
        reached: Floats = counts.cumsum(axis=-1) - is_range * counts / 2
        return reached

    def among_negatives(self, positives: Floats, negatives: Floats) -> tuple[Floats, Floats]:
        """Return AP, and the variance of one positive's part in it."""
        tp, fp = self.reached(positives), self.reached(negatives)
        flagged = np.maximum(tp + fp, 1e-300)
        return _summed(positives, tp / flagged, fp / flagged / flagged, 1.0)

    def among_rows(self, known: Floats, weights: Floats, rows: Floats) -> tuple[Floats, Floats]:
        """Return AP and its variance, where a known positive stands for `weights` of the rows."""
        positives, flagged = known * weights, np.maximum(self.reached(rows), 1e-300)
        own = self.reached(np.ones_like(rows)) - np.arange(rows.shape[-1])
        precision = (self.reached(positives) - own * (weights - 1)) / flagged
        value, variance = _summed(positives, precision, 1 / flagged, weights, centred=False)
        return value, variance / positives.sum(axis=-1)


def _summed(
    positives: Floats,
    precision: Floats,
    gains: Floats,
    weights: Floats | float,
    centred: bool = True,
) -> tuple[Floats, Floats]:
    shares = positives / positives.sum(axis=-1, keepdims=True)
    precision, gains = (np.where(positives > 0, each, 0) for each in (precision, gains))
    value = (shares * precision).sum(axis=-1, keepdims=True)
    parts = precision - value + (positives * gains)[..., ::-1].cumsum(axis=-1)[..., ::-1]
    if centred:
        parts -= (shares * parts).sum(axis=-1, keepdims=True)
    return value[..., 0], (shares * weights * parts**2).sum(axis=-1)
