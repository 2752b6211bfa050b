"""AP from counts in fixed cells of scores, for many sets of counts at once.

A diagnosis counts each slice of a log in these cells, and a monitor counts each period. Some scores
are chosen as *edges*. Each edge is a cell by itself, so that a tie there stays a tie, and so is
each *range* of scores between, above or below the edges. Cells run from the top down, along the
last axis. So the even cells are ranges, and the odd cells are edges.

The order of the rows in a range is not known, so a row there ranks below half of its cell. On the
exact steps of a curve a row ranks below all its ties, and `intervals.Influence` is for those.
"""

from typing import NamedTuple

import numpy as np

from streampr.curves.runs import Runs
from streampr.inputs.arrays import TINY, Array, Floats


class Cells(NamedTuple):
    """The 2n + 1 cells that n edges make.

    >>> Cells(np.array([0.2, 0.6])).cell_of(np.array([0.9, 0.6, 0.4, 0.2, 0.1])).tolist()
    [0, 1, 2, 3, 4]
    """

    edges: Floats
    """Distinct scores, ascending."""

    @property
    def lows(self) -> Floats:
        """The lower end of each cell. A range has the edge under it, which it does not include."""
        return np.append(self.edges[::-1].repeat(2), -np.inf)

    def cell_of(self, scores: Array) -> Array:
        """Return the cell of each score."""
        edges_below = self.edges.searchsorted(scores, "left")
        padded_edges = np.append(self.edges, np.nan)  # For the scores above all edges.
        is_on_edge = padded_edges[edges_below] == scores
        # This is the range under the lowest edge that is at or above the score.
        cells: Array = 2 * (len(self.edges) - edges_below)
        cells -= is_on_edge  # That edge's cell comes just before the range.
        return cells

    def mass_by_cell(self, runs: Runs) -> Floats:
        """Return the mass of some rows in each cell."""
        counts = np.zeros(len(self.lows))
        for tally in runs.tallies:
            counts += np.bincount(self.cell_of(tally.scores), tally.masses(), len(counts))
        return counts

    def ap_and_influences(self, positives: Floats, negatives: Floats) -> tuple[Floats, Floats]:
        """Return AP, and what a positive and a negative in each cell contribute to it.

        Both arguments have the axes (..., cell). AP has the axes (...), and the contributions have
        (class, ..., cell), with the positives first.

        The contributions are AP's derivatives by the mass in each cell, scaled by the class's mass
        and, for positives, up to a constant. So to first order, and at a fixed prevalence, AP
        changes by as much as the positives' mean contribution does, plus the negatives'.
        """
        total_positives = positives.sum(axis=-1, keepdims=True)
        tp = _mass_through_typical_row(positives)
        # Where nothing is flagged, dividing by `TINY` gives a precision of 0.
        flagged = np.maximum(tp + _mass_through_typical_row(negatives), TINY)
        precision = tp / flagged
        average_precision = (positives * precision).sum(axis=-1) / total_positives[..., 0]

        # A row also changes the precision of each positive that ranks below it: a positive by
        # (1 - precision) / flagged, and a negative by -precision / flagged.
        positives_per_flagged = positives / flagged
        gains_below = _sum_from_bottom(positives_per_flagged * (1 - precision))
        losses_below = _sum_from_bottom(positives_per_flagged * precision)
        negatives_per_positive = negatives.sum(axis=-1, keepdims=True) / total_positives
        of_positive = precision + gains_below
        of_negative = -negatives_per_positive * losses_below
        return average_precision, np.stack([of_positive, of_negative])


def _mass_through_typical_row(mass: Floats) -> Floats:
    """Return the mass of all earlier cells, plus all of an edge's cell or half of a range's."""
    is_range = np.arange(mass.shape[-1]) % 2 == 0
    sums: Floats = mass.cumsum(axis=-1) - is_range * mass / 2
    return sums


def _sum_from_bottom(values: Floats) -> Floats:
    """Return the sum over all lower cells, plus all of an edge's value or half of a range's."""
    # The number of cells is odd, so the ranges are the even cells from either end.
    return _mass_through_typical_row(values[..., ::-1])[..., ::-1]
