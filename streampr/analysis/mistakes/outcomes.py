"""Whether each row of a log is a false alarm, a miss, or right."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.inputs.batch import Batch
from streampr.inputs.numbers import among_float32


class Kind(IntEnum):
    """A kind of mistake. Its value is the label of the class in which it happens."""

    FALSE_ALARM = 0
    MISS = 1


class Outcomes(NamedTuple):
    """The rows of one batch that are counted."""

    positive: Bools
    is_mistake: Bools
    scores: Array
    """Those of the model that is judged. The higher, the more positive."""
    weights: Floats | None
    kept: Indices | None
    """Where these rows stand in the batch, unless they are all its rows."""

    @staticmethod
    def of(batches: Sequence[Batch], edges: Sequence[float]) -> "Outcomes":
        """Judge the last model. A row that an earlier model gets wrong too is no new mistake.

        `edges` are the models' thresholds, multiplied by the sign of their scores.
        """
        *earlier, is_mistake = map(_is_wrong, batches, edges)
        for was_wrong in earlier:
            is_mistake &= ~was_wrong
        batch = batches[-1]
        return Outcomes(batch.positive, is_mistake, batch.scores, batch.weights, batch.kept)

    def in_raw_batch(self, rows: Indices) -> Indices:
        return rows if self.kept is None else self.kept[rows]

    def sums(self, inside: Bools | None = None) -> "Sums":
        """Count all the rows, or some of them."""
        rows = len(self.positive)
        positive, is_mistake = self.positive, self.is_mistake
        if inside is not None:
            rows = int(np.count_nonzero(inside))
            positive, is_mistake = positive & inside, is_mistake & inside
        is_miss = is_mistake & positive
        positives, misses = np.count_nonzero(positive), np.count_nonzero(is_miss)
        mistake_rows = np.array([np.count_nonzero(is_mistake) - misses, misses])
        if self.weights is None:
            return Sums(mistake_rows, 1.0 * mistake_rows, np.array([rows - positives, positives]))
        negative = ~self.positive if inside is None else inside & ~self.positive
        masks = is_mistake & negative, is_miss, negative, positive
        masses = np.array([(self.weights * mask).sum() for mask in masks])
        return Sums(mistake_rows, masses[:2], masses[2:])


class Sums(NamedTuple):
    """Each field has an entry for each `Kind`."""

    mistake_rows: Array = np.zeros(2, np.int64)
    mistake_mass: Array = np.zeros(2)
    class_mass: Array = np.zeros(2)

    def plus(self, other: "Sums") -> "Sums":
        return Sums(*map(np.add, self, other))


def _is_wrong(batch: Batch, edge: float) -> Bools:
    if batch.totals.has_float32:
        edge = among_float32(edge, inclusive=True)
    # NumPy would round a Python float to the type of the scores.
    is_flagged = batch.scores >= np.float64(edge)
    return np.asarray(is_flagged != batch.positive)
