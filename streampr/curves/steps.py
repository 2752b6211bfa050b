"""The points at which recall rises: all that AP, a choice of threshold or a plot needs."""

import math
from collections.abc import Iterable
from itertools import chain, pairwise, starmap
from typing import NamedTuple

import numpy as np

from streampr import threads
from streampr.curves.runs import Runs
from streampr.curves.segments import Segments
from streampr.curves.tallies import RunsTable
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Floats, Indices

BLOCK = 1 << 16
"""So many products stay in the cache."""
_MANY = 1 << 20


class Steps(NamedTuple):
    """A point for each distinct score of a positive. Each curve's points ascend by score."""

    positives: Tally
    tp: Floats
    fp: Floats
    segments: Segments
    totals: Floats
    """The positive mass of each curve."""

    @staticmethod
    def of(positive: RunsTable, negative: RunsTable) -> "Steps":
        """Rank the positives among the negatives, in O(p log n)."""
        rises, tp = positive.distinct()
        fp = negative.mass_above(rises.tally.scores, rises.segments, inclusive=True)
        return Steps(rises.tally, tp, fp, rises.segments, rises.segments.first(tp))

    def precision(self) -> Floats:
        flagged = self.tp + self.fp
        return np.divide(self.tp, flagged, out=flagged)

    def recall(self) -> Floats:
        return self.tp / self.segments.repeat(self.totals)

    def tp_above(self) -> Floats:
        """Return the positive mass that is strictly above each step."""
        return self.segments.following(self.tp)

    def mean(self, values: Floats) -> Floats:
        """Return each curve's mean over its positives of a value at each step; NaN with none."""
        mass = self.positives.masses()
        is_weighted = self.positives.is_weighted
        if is_weighted:  # Scaling by a power of two is exact, and stops underflow.
            mass = np.ldexp(mass, self.segments.repeat(-np.frexp(self.totals)[1]))
        if len(self.segments) == 1:
            return np.array([_mean_of_one_curve(values, mass, self.tp, is_weighted)])

        totals = self.segments.sum(mass) if is_weighted else self.totals
        means = self.segments.sum(mass * values) / np.where(totals > 0, totals, np.nan)
        has_blocks = (self.segments.sizes > BLOCK) | (totals > _MANY)
        for curve in np.flatnonzero(has_blocks).tolist():
            part = self.segments.slice_of(curve)
            means[curve] = _mean_of_one_curve(values[part], mass[part], self.tp[part], is_weighted)
        return means

    def outline(self, columns: int) -> tuple[Floats, Floats]:
        """Return one curve's (recall, precision). Each precision holds from the recall before it.

        That staircase's area is AP. Steps narrower than 1/`columns` of recall are thinned to
        those that can be seen.
        """
        recall, precision = self.recall()[::-1], self.precision()[::-1]
        if len(recall) > 4 * columns:
            kept = extremes(precision, recall.searchsorted(np.arange(columns) / columns))
            recall, precision = recall[kept], precision[kept]
        return np.append(recall[:1] * 0, recall), np.append(precision[:1], precision)


def _mean_of_one_curve(values: Floats, mass: Floats, tp: Floats, is_weighted: bool) -> float:
    """A long curve is summed in blocks. One that fits in a block rounds as `Segments.sum` does."""
    if not len(values) or not tp[0]:
        return math.nan
    if len(values) <= BLOCK and tp[0] <= _MANY and not is_weighted:
        return float((mass * values).sum() / tp[0])
    blocks = [slice(*ends) for ends in pairwise([*_block_starts(tp, is_weighted), len(mass)])]
    total = math.fsum(mass[block].sum() for block in blocks)
    return math.fsum((mass[block] * values[block]).sum() for block in blocks) / total


def _block_starts(tp: Floats, is_weighted: bool) -> Iterable[int]:
    """Without weights they are those of `average_precision`, so that both round alike."""
    if is_weighted or not _MANY < tp[0] < _MANY * BLOCK:
        return range(0, len(tp), BLOCK)
    above = tp[0] - np.arange(0, tp[0], BLOCK)
    starts: list[int] = np.unique(len(tp) - 1 - tp[::-1].searchsorted(above)).tolist()
    return starts


def are_worth_blocks(positives: RunsTable, negatives: RunsTable) -> bool:
    """Say whether all curves are so long that AP is best summed without keeping their steps."""
    if not len(positives.totals) or positives.totals[0] <= _MANY:
        return False
    for curve in range(len(positives.totals)):
        tallies = positives.runs_of(curve).tallies + negatives.runs_of(curve).tallies
        if positives.totals[curve] <= _MANY or any(tally.mass is not None for tally in tallies):
            return False
    return True


def average_precision(positive: Runs, negative: Runs) -> float:
    """Return the AP of many unweighted rows, from blocks of steps that never leave the cache."""
    scores = positive.whole().scores
    edges = [*np.unique(scores.searchsorted(scores[::BLOCK])).tolist(), len(scores)]
    negatives = RunsTable.of([negative])

    def summed(start: int, end: int) -> float:
        steps = Steps.of(RunsTable.of([Runs.of(Tally(scores[start:end]))]), negatives)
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
