"""The points at which recall rises: all that AP, a choice of threshold or a plot needs.

A *step* is the point whose threshold is the score of a positive. With few positives among many
rows, a curve has far fewer steps than points. `CurveTable` computes most figures as a mean over the
positives of some value at their steps. AP, for one, is the mean precision.

A long curve is summed in *blocks* of steps. Its AP can also be computed one block at a time, so
that its steps are never all in memory. Both ways use the same blocks, and so give the same bits.
"""

import math
from collections.abc import Iterable
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from streampr import threads
from streampr.curves.runs import Runs
from streampr.curves.segments import Segments
from streampr.curves.tallies import RunsTable
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Floats, Indices

BLOCK = 1 << 16
"""The steps or the positives in a block. So many products stay in the cache."""
_MANY_POSITIVES = 1 << 20
"""With more, AP is computed block by block, as arrays of all steps spend their time on new memory.

With fewer, the steps are cheap, and are kept for the other figures.
"""
_MOST_BLOCKS = 1 << 20
"""A histogram may count so many positives that they make more blocks. It is then cut by steps."""
_POINTS_PER_COLUMN = 4
"""What a column of pixels can show of a line: its first, last, lowest and highest point."""


class Steps(NamedTuple):
    """A point for each distinct score of a positive. Each curve's points ascend by score."""

    positives: Tally
    """The score of each step, and the positive mass that has exactly that score."""
    tp: Floats
    """The positive mass at or above each step."""
    fp: Floats
    """The negative mass at or above each step. It is infinite at positives that have no score."""
    segments: Segments
    totals: Floats
    """The positive mass of each curve."""

    @staticmethod
    def from_rows(positives: RunsTable, negatives: RunsTable) -> "Steps":
        """Rank the positives among the negatives, in O(p log n)."""
        distinct, tp = positives.distinct()
        segments = distinct.segments
        fp = negatives.mass_above(distinct.tally.scores, segments, inclusive=True)
        totals = segments.first(tp)  # A curve's lowest step flags all its positives.
        return Steps(positives=distinct.tally, tp=tp, fp=fp, segments=segments, totals=totals)

    def precision(self) -> Floats:
        """Return the precision at each step."""
        flagged = self.tp + self.fp
        return np.divide(self.tp, flagged, out=flagged)  # In place, to save an array.

    def recall(self) -> Floats:
        """Return the recall at each step."""
        return self.tp / self.segments.repeat(self.totals)

    def tp_above(self) -> Floats:
        """Return the positive mass that is strictly above each step."""
        return self.segments.following(self.tp)

    def mean(self, values: Floats) -> Floats:
        """Return each curve's Σ mass · value / Σ mass over its steps, or NaN if it has none.

        A curve gets the same bits in any table as it does alone.
        """
        mass = self.positives.masses()
        is_weighted = self.positives.is_weighted
        if is_weighted:
            # Each curve's total is scaled to about 1, which stops underflow. Scaling by a power of
            # two is exact.
            _, exponents = np.frexp(self.totals)
            mass = np.ldexp(mass, self.segments.repeat(-exponents))
        if len(self.segments) == 1:
            return np.array([_mean_of_one_curve(values, mass, self.tp, is_weighted)])

        totals = self.segments.sum(mass) if is_weighted else self.totals
        means = self.segments.sum(mass * values) / np.where(totals > 0, totals, np.nan)
        has_blocks = (self.segments.sizes > BLOCK) | (totals > _MANY_POSITIVES)
        for curve in np.flatnonzero(has_blocks).tolist():
            part = self.segments.slice_of(curve)
            means[curve] = _mean_of_one_curve(values[part], mass[part], self.tp[part], is_weighted)
        return means

    def outline(self, columns: int) -> tuple[Floats, Floats]:
        """Return the recalls and the precisions that draw a single curve, from recall 0 up.

        Each precision holds from the recall before it, and the area under that staircase is AP.
        Steps are thinned to those that can be seen in so many `columns` of pixels.
        """
        recall = self.recall()[::-1]
        precision = self.precision()[::-1]
        if len(recall) > _POINTS_PER_COLUMN * columns:
            column_starts = recall.searchsorted(np.arange(columns) / columns)
            visible = _visible_points(precision, column_starts)
            recall = recall[visible]
            precision = precision[visible]
        # The staircase starts at recall 0, level with its first step, if it has one.
        return np.append(recall[:1] * 0, recall), np.append(precision[:1], precision)


def _visible_points(values: Floats, column_starts: Indices) -> Indices:
    """Return the places of each column's first, last, lowest and highest value, ascending.

    A line through these points covers the same pixels as a line through all points.
    """
    edges = np.unique(np.concatenate([[0], column_starts, [len(values)]])).tolist()
    places = []
    for start, end in pairwise(edges):
        column = values[start:end]
        places += [start, end - 1, start + column.argmin(), start + column.argmax()]
    return np.unique(np.array(places, np.intp))


def _mean_of_one_curve(values: Floats, mass: Floats, tp: Floats, is_weighted: bool) -> float:
    """Return Σ mass · value / Σ mass over one curve's steps, or NaN if it has no positives.

    A long curve is summed in blocks. A curve that fits in one block rounds as `Segments.sum` does.
    """
    positives = tp[0] if len(values) else 0
    if not positives:
        return math.nan
    if len(values) <= BLOCK and positives <= _MANY_POSITIVES and not is_weighted:
        return float((mass * values).sum() / positives)
    edges = [*_block_starts(tp, is_weighted), len(mass)]
    blocks = [slice(start, end) for start, end in pairwise(edges)]
    total = math.fsum(mass[block].sum() for block in blocks)
    return math.fsum((mass[block] * values[block]).sum() for block in blocks) / total


def _block_starts(tp: Floats, is_weighted: bool) -> Iterable[int]:
    """Return the first step of each block of one curve.

    Where `average_precision_in_blocks` could have been given the same rows, these are its blocks,
    so that both round alike: a block starts at the step of every `BLOCK`-th positive.
    """
    positives = tp[0]
    if is_weighted or not _MANY_POSITIVES < positives < _MOST_BLOCKS * BLOCK:
        return range(0, len(tp), BLOCK)
    ranks_from_top = positives - np.arange(0, positives, BLOCK)
    steps_from_top = tp[::-1].searchsorted(ranks_from_top)
    starts: list[int] = np.unique(len(tp) - 1 - steps_from_top).tolist()
    return starts


def are_worth_blocks(positives: RunsTable, negatives: RunsTable) -> bool:
    """Say whether every curve suits `average_precision_in_blocks`.

    A curve does if it has many positives, and each of its entries is one unweighted row.
    """
    if not len(positives.totals):
        return False
    for curve in range(len(positives.totals)):
        if positives.totals[curve] <= _MANY_POSITIVES:
            return False
        tallies = positives.runs_of(curve).tallies + negatives.runs_of(curve).tallies
        if any(tally.mass is not None for tally in tallies):
            return False
    return True


def average_precision_in_blocks(positives: Runs, negatives: Runs) -> float:
    """Return the AP of many unweighted rows, from blocks of steps that never leave the cache."""
    scores = positives.whole().scores
    # A block starts at the first row of a tie, so that no step lies in two blocks.
    starts = np.unique(scores.searchsorted(scores[::BLOCK])).tolist()
    blocks = list(pairwise([*starts, len(scores)]))
    negative_table = RunsTable.from_runs([negatives])
    thread_count = threads.allowed()

    def precision_sum(start: int, end: int) -> float:
        """Return the sum of the precisions of the positives in `scores[start:end]`."""
        block = RunsTable.from_runs([Runs.from_tally(Tally(scores[start:end]))])
        steps = Steps.from_rows(block, negative_table)
        positives_above_block = len(scores) - end
        np.add(steps.tp, positives_above_block, out=steps.tp)
        return float((steps.positives.masses() * steps.precision()).sum())

    def sums_of_thread(thread: int) -> list[float]:
        return [precision_sum(start, end) for start, end in blocks[thread::thread_count]]

    # `fsum` is exact, so the result does not depend on which thread had which block.
    sums_by_thread = threads.ahead(sums_of_thread, range(thread_count))
    return math.fsum(chain.from_iterable(sums_by_thread)) / len(scores)
