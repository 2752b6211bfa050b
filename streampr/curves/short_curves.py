"""Many small exact curves in shared arrays, whose figures cost no Python for each curve."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streampr import threads
from streampr.curves import areas
from streampr.curves.intervals import average_precision_limits
from streampr.curves.sorting import changes, flat, sort
from streampr.curves.steps import BLOCK, Steps
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.kernels import loops

_LONG = 1 << 10
"""Segments of this mean length are worth sorting on several threads."""


class Side(NamedTuple):
    """One class's scores. Those of curve i are `scores[edges[i] : edges[i + 1]]`."""

    scores: Array
    edges: Indices

    @staticmethod
    def dealt(
        positive: Sequence[Bools], scores: Sequence[Array], codes: Sequence[Array], count: int
    ) -> "tuple[Side, Side]":
        """Return the positives and the negatives of batches, whose codes give each row's curve."""
        sizes, cells = np.zeros(2 * count, np.intp), [np.empty(len(s), np.uint32) for s in scores]
        for labels, own, out in zip(positive, codes, cells, strict=True):
            loops.count_cells(flat(own, out.dtype), flat(labels, labels.dtype), out, sizes)
        edges = _edges_of(sizes)
        dealt, places = np.empty(edges[-1], np.result_type(*scores)), edges[:-1].copy()
        for own, values in zip(cells, scores, strict=True):
            loops.deal(own, places, flat(values, dealt.dtype), dealt)
        ones, zeros = np.split(dealt, [edges[count]])
        return Side(ones, edges[: count + 1]), Side(zeros, edges[count:] - len(ones))

    @staticmethod
    def in_order(sides: "Sequence[Side]", curves: Sequence[Indices], count: int) -> "Side":
        """Return sides as one whose segments ascend, given the distinct curves that each has."""
        sizes, starts = np.zeros(count, np.intp), []
        for own, numbers in zip(sides, curves, strict=True):
            starts.append(sizes[numbers])
            sizes[numbers] += own.sizes
        edges, dtype = _edges_of(sizes), np.result_type(*{own.scores.dtype for own in sides})
        whole = Side(np.empty(edges[-1], dtype), edges)

        def gather(at: int) -> None:
            places, values = edges[curves[at]] + starts[at], flat(sides[at].scores, dtype)
            loops.deal_runs(sides[at].edges, places, values, whole.scores)

        are_long = edges[-1] >= _LONG * count
        deque(threads.ahead(gather, range(len(sides)), len(sides) * are_long), 0)
        if are_long:
            parts, shares = whole.parts(), range(threads.allowed())
            deque(threads.ahead(lambda at: list(map(sort, parts[at :: len(shares)])), shares), 0)
        else:
            whole.scores[:] += 0  # -0.0 becomes 0.0.
            deque(map(np.ndarray.sort, whole.parts()), 0)
        return whole

    def part(self, at: int) -> Array:
        return self.scores[self.edges[at] : self.edges[at + 1]]

    def parts(self) -> list[Array]:
        return [self.scores[start:end] for start, end in pairwise(self.edges.tolist())]

    @property
    def sizes(self) -> Indices:
        return np.diff(self.edges)

    def of_curves(self, kept: Bools) -> "Side":
        """Return the side without some curves, which have no rows."""
        return Side(self.scores, _edges_of(self.sizes[kept]))


@dataclass(frozen=True, eq=False)
class Segments:
    """Unweighted curves, numbered from 0. Each figure is an array, with the very bits of `Curve`'s.

    Figures are sums over the *steps*, which are each curve's distinct scores of positives.
    """

    positives: Side
    negatives: Side

    def average_precision(self) -> Floats:
        return self._mean(self._tp / (self._tp + self._fp))

    def average_precision_interval(self, z: float) -> tuple[Floats, Floats]:
        cautious = self._fp + self._tp / self._of_steps(self.positives.sizes)
        return average_precision_limits(self._with_error(self._fp), self._with_error(cautious), z)

    def roc_auc(self) -> Floats:
        negatives, fp_above = self._of_steps(self.negatives.sizes), self._above(inclusive=False)
        return self._mean(1 - (self._fp + fp_above) / np.where(negatives, 2 * negatives, np.nan))

    def recall_at_k(self, k: float) -> Floats:
        ahead = self._tp - self._rises + self._above(inclusive=False)
        return self._mean(areas.chance_in_top(k, ahead, self._tp + self._fp))

    def _with_error(self, fp: Floats) -> tuple[Floats, Floats]:
        """Return AP and its standard error, from the influence of each row."""
        edges, flagged = self._steps.edges, self._tp + fp
        precision, share = self._tp / flagged, self._rises / flagged
        gained, lost = share * (1 - precision), share * precision
        for values in (gained, lost):
            loops.sum_in_segments(values, edges)
        value, totals = self._mean(precision), self._of_steps(self.positives.sizes)
        above = np.append(fp[1:], 0.0)[: len(fp)]
        above[edges[1:][edges[1:] > 0] - 1] = 0
        variance = self._sum(
            self._rises * ((precision - self._of_steps(value) + gained) / totals) ** 2
        )
        return value, np.sqrt(variance + self._sum((fp - above) * (lost / totals) ** 2))

    @cached_property
    def _starts(self) -> Indices:
        """Where each step's positives begin."""
        scores, edges = self.positives
        is_first = changes(scores)
        is_first[edges[edges < len(scores)]] = True
        return np.flatnonzero(is_first)

    @cached_property
    def _steps(self) -> Side:
        scores, edges = self.positives
        return Side(scores[self._starts], self._starts.searchsorted(edges))

    @cached_property
    def _rises(self) -> Indices:
        return np.diff(self._starts, append=len(self.positives.scores))

    @cached_property
    def _tp(self) -> Floats:
        return np.subtract(self._of_steps(self.positives.edges[1:]), self._starts, dtype=np.float64)

    @cached_property
    def _fp(self) -> Floats:
        return self._above(inclusive=True)

    def _above(self, *, inclusive: bool) -> Floats:
        """Count the negatives above, or also at, each step."""
        below = np.empty(len(self._starts), np.intp)
        loops.rank_in_segments(*self.negatives, *self._steps, not inclusive, below)
        return np.subtract(self._of_steps(self.negatives.sizes), below, dtype=np.float64)

    def _of_steps(self, of_curves: Array) -> Array:
        return of_curves.repeat(self._steps.sizes)

    def _mean(self, values: Floats) -> Floats:
        """Return each curve's mean over its positives, or NaN if it has none."""
        sizes = self.positives.sizes
        means = self._sum(self._rises * values) / np.where(sizes, sizes, np.nan)
        for curve in np.flatnonzero(sizes > BLOCK):
            own = slice(*self._steps.edges[curve : curve + 2])
            rises = Tally(self._steps.scores[own], self._rises[own].astype(np.float64))
            means[curve] = Steps(rises, self._tp[own], self._fp[own]).mean(values[own])
        return means

    def _sum(self, values: Floats) -> Floats:
        """Return each curve's sum. After a leading zero, `reduceat` rounds as `sum` does."""
        starts = self._steps.edges[:-1]
        return np.add.reduceat(np.insert(values, starts, 0), starts + np.arange(len(starts)))


def _edges_of(sizes: Indices) -> Indices:
    return np.append(0, sizes.cumsum())
