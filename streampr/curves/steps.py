"""The points at which recall rises: all that AP, a choice of threshold or a plot needs."""

import math
from collections.abc import Iterable
from itertools import chain, pairwise, starmap
from typing import NamedTuple

import numpy as np

from streampr import threads
from streampr.curves.runs import Runs
from streampr.curves.sorting import changes
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Floats, Indices

BLOCK = 1 << 16
"""So many products stay in the cache."""
_MANY = 1 << 20


class Steps(NamedTuple):
    """A point for each distinct score of a positive, in ascending order of score."""

    positives: Tally
    tp: Floats
    fp: Floats

    @staticmethod
    def of(positive: Runs, negative: Runs) -> "Steps":
        """Rank the positives among the negatives, in O(p log n)."""
        rows = positive.whole()
        starts = np.flatnonzero(changes(rows.scores))
        rises = rows.grouped(starts)
        tp = rows.mass_from(starts) if rows.mass is None else rises.mass_from_each()
        return Steps(rises, tp, negative.mass_above(rises.scores, inclusive=True))

    def precision(self) -> Floats:
        flagged = self.tp + self.fp
        return np.divide(self.tp, flagged, out=flagged)

    def recall(self) -> Floats:
        return self.tp / self.positives.total

    def fn(self) -> Floats:
        return np.cumsum(np.append(0.0, self.positives.masses()))[:-1]

    def mean(self, values: Floats) -> float:
        """Return the mean over the positives of a value at each step; NaN if there are none."""
        if not len(values):
            return math.nan
        mass = self.positives.masses()
        if self.positives.is_weighted:  # Scaling by a power of two is exact, and stops underflow.
            mass = np.ldexp(mass, -math.frexp(self.positives.total)[1])
        blocks = [slice(*ends) for ends in pairwise([*self._block_starts(), len(mass)])]
        total = math.fsum(mass[block].sum() for block in blocks)
        return math.fsum((mass[block] * values[block]).sum() for block in blocks) / total

    def _block_starts(self) -> Iterable[int]:
        """Without weights they are those of `average_precision`, so that both round alike."""
        if self.positives.is_weighted or not _MANY < self.tp[0] < _MANY * BLOCK:
            return range(0, len(self.tp), BLOCK)
        above = self.tp[0] - np.arange(0, self.tp[0], BLOCK)
        starts: list[int] = np.unique(len(self.tp) - 1 - self.tp[::-1].searchsorted(above)).tolist()
        return starts

    def outline(self, columns: int) -> tuple[Floats, Floats]:
        """Return (recall, precision), where each precision holds from the recall before its own.

        That staircase's area is AP. Steps narrower than 1/`columns` of recall are thinned to
        those that can be seen.
        """
        recall, precision = self.recall()[::-1], self.precision()[::-1]
        if len(recall) > 4 * columns:
            kept = extremes(precision, recall.searchsorted(np.arange(columns) / columns))
            recall, precision = recall[kept], precision[kept]
        return np.append(recall[:1] * 0, recall), np.append(precision[:1], precision)


def is_worth_blocks(positive: Runs, negative: Runs) -> bool:
    tallies = positive.tallies + negative.tallies
    return positive.total > _MANY and all(tally.mass is None for tally in tallies)


def average_precision(positive: Runs, negative: Runs) -> float:
    """Return the AP of many unweighted rows, from blocks of steps that never leave the cache."""
    scores = positive.whole().scores
    edges = [*np.unique(scores.searchsorted(scores[::BLOCK])).tolist(), len(scores)]

    def summed(start: int, end: int) -> float:
        steps = Steps.of(Runs.of(Tally(scores[start:end])), negative)
        np.add(steps.tp, len(scores) - end, out=steps.tp)
        return float((steps.positives.masses() * steps.precision()).sum())

    blocks, shares = list(pairwise(edges)), range(threads.allowed())
    sums = threads.ahead(lambda at: list(starmap(summed, blocks[at :: len(shares)])), shares)
    return math.fsum(chain(*sums)) / len(scores)


def extremes(values: Floats, starts: Indices) -> Indices:
    """Return the first, last, lowest and highest of each stretch, which draw as all of it does."""
    edges = np.unique(np.concatenate([[0], starts, [len(values)]])).tolist()
    kept = [
        (start, end - 1, start + values[start:end].argmin(), start + values[start:end].argmax())
        for start, end in pairwise(edges)
    ]
    return np.unique(np.array(kept, np.intp))
