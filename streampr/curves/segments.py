"""Many small exact curves in shared arrays, whose figures cost no Python for each curve."""

from collections import deque
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streampr import threads
from streampr.curves import areas
from streampr.curves.sorting import by_class, dealt, sort
from streampr.inputs.arrays import Array, Bools, Floats, Indices

_LONG = 1 << 10
"""Segments of this mean length are worth sorting on several threads."""


class Side(NamedTuple):
    """One class's scores. Those of curve i are `scores[edges[i] : edges[i + 1]]`, ascending."""

    scores: Array
    edges: Indices

    @staticmethod
    def of(scores: Array, codes: Array, count: int) -> "Side":
        edges = np.append(0, np.cumsum(np.bincount(codes, minlength=count)))
        side = Side(dealt(scores, codes, edges[:-1]), edges)
        if len(scores) < _LONG * count:
            side.scores[:] += 0  # -0.0 becomes 0.0.
            deque(map(np.ndarray.sort, side.parts()), 0)
        else:
            parts, shares = side.parts(), range(threads.allowed())
            deque(threads.ahead(lambda at: list(map(sort, parts[at :: len(shares)])), shares), 0)
        return side

    def parts(self) -> list[Array]:
        return [self.scores[start:end] for start, end in pairwise(self.edges.tolist())]

    @property
    def sizes(self) -> Indices:
        return np.diff(self.edges)

    def above(self, keys: Array, curves: Indices, *, inclusive: bool) -> Indices:
        """Count the scores above, or also at, each key in its own curve, by binary search."""
        low, ends = self.edges[curves], self.edges[curves + 1]
        for bit in reversed(range(int(self.sizes.max(initial=0)).bit_length())):
            probe = low + (1 << bit)
            found = self.scores.take(probe - 1, mode="clip")
            low += ((probe <= ends) & (found < keys if inclusive else found <= keys)) << bit
        return ends - low


@dataclass(frozen=True, eq=False)
class Segments:
    """Unweighted curves, numbered from 0. Each figure is an array, as `Curve` would give them."""

    positives: Side
    negatives: Side

    @staticmethod
    def of(
        positive: list[Bools], scores: list[Array], codes: list[Array], count: int
    ) -> "Segments":
        """Sort batches of rows, whose uint32 `codes` say which curve each row is of."""
        sides = zip(by_class(scores, positive), by_class(codes, positive), strict=True)
        return Segments(*(Side.of(*side, count) for side in sides))

    def average_precision(self) -> Floats:
        tp, fp = self._above(inclusive=True)
        return self._mean(tp / (tp + fp))

    def roc_auc(self) -> Floats:
        fp, fp_above = (self._above(inclusive=each)[1] for each in (True, False))
        negatives = self.negatives.sizes[self._curves]
        return self._mean(1 - (fp + fp_above) / np.where(negatives, 2 * negatives, np.nan))

    def recall_at_k(self, k: float) -> Floats:
        through, ahead = (np.add(*self._above(inclusive=each)) for each in (True, False))
        return self._mean(areas.chance_in_top(k, ahead, through))

    @cached_property
    def _curves(self) -> Indices:
        """The curve of each positive."""
        return np.repeat(np.arange(len(self.positives.sizes)), self.positives.sizes)

    def _above(self, *, inclusive: bool) -> tuple[Indices, Indices]:
        """Count the positives and the negatives that outrank each positive."""
        keys = self.positives.scores, self._curves
        return (
            self.positives.above(*keys, inclusive=inclusive),
            self.negatives.above(*keys, inclusive=inclusive),
        )

    def _mean(self, values: Floats) -> Floats:
        sizes = self.positives.sizes
        return np.bincount(self._curves, values, len(sizes)) / np.where(sizes, sizes, np.nan)
