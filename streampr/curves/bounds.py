"""The least and the most that a bin can add to average precision.

The bounds hold for any order, ties and weights of the rows inside each bin. They cover binning
alone, not sampling error.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampr.curves.segments import Segments
from streampr.curves.steps import Steps
from streampr.curves.tallies import RunsTable, Tallies
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array, Bools, Floats, Indices

ROUNDING_MARGIN = 1e-12


class Spans(NamedTuple):
    """The bins that hold more than one score. Their mass is counted at their lowest score."""

    low: Floats
    high: Floats

    def lowered(self, tally: Tally) -> Tally:
        """Return rows with each score that lies in a bin moved to the bin's lowest."""
        if not len(self.low):
            return tally
        scores = SpanTable.of([self]).lowest(tally.scores, Segments.single(len(tally)))
        return replace(tally, scores=scores, mass=tally.masses())

    def plus(self, other: "Spans") -> "Spans":
        """Return the bins of both, with those that overlap joined."""
        if not (len(self.low) and len(other.low)):
            return self if len(self.low) else other
        return _joined(np.append(self.low, other.low), np.append(self.high, other.high))


def _joined(low: Floats, high: Floats) -> Spans:
    """Return bins that came in any order, with those that overlap joined."""
    order = low.argsort()
    low = low[order]
    high = high[order]
    is_start = np.ones(len(low), bool)
    is_start[1:] = np.maximum.accumulate(high[:-1]) < low[1:]
    starts = np.flatnonzero(is_start)
    return Spans(low[starts], np.maximum.reduceat(high, starts))


NO_SPANS = Spans(np.empty(0), np.empty(0))


class SpanTable(NamedTuple):
    """The spans of each of many curves."""

    low: Floats
    high: Floats
    segments: Segments

    @staticmethod
    def of(curves: Sequence[Spans]) -> "SpanTable":
        if len(curves) == 1:
            return SpanTable(*curves[0], Segments.single(len(curves[0].low)))
        return SpanTable(
            low=np.concatenate([NO_SPANS.low, *(spans.low for spans in curves)]),
            high=np.concatenate([NO_SPANS.high, *(spans.high for spans in curves)]),
            segments=Segments.of_sizes([len(spans.low) for spans in curves]),
        )

    @staticmethod
    def empty(curves: int) -> "SpanTable":
        return SpanTable(*NO_SPANS, Segments.equal(curves, 0))

    @staticmethod
    def concatenated(tables: Sequence["SpanTable"]) -> "SpanTable":
        return SpanTable(
            low=np.concatenate([table.low for table in tables]),
            high=np.concatenate([table.high for table in tables]),
            segments=Segments.concatenated([table.segments for table in tables]),
        )

    def between(self, first: int, end: int) -> "SpanTable":
        """Return the spans of some consecutive curves."""
        part, segments = self.segments.between(first, end)
        return SpanTable(self.low[part], self.high[part], segments)

    def spans_of(self, curve: int) -> Spans:
        part = self.segments.slice_of(curve)
        return Spans(self.low[part], self.high[part])

    def pooled(self, mask: Bools) -> "SpanTable":
        """Return the spans of some of the curves as a table of one."""
        is_kept = self.segments.repeat(mask)
        return SpanTable.of([_joined(self.low[is_kept], self.high[is_kept])])

    def lowest(self, scores: Array, segments: Segments) -> Floats:
        """Return the score that each score is counted at, which is the lowest of its bin."""
        spans = self.segments.search(self.low, scores, segments, "right") - 1
        is_inside = spans >= segments.repeat(self.segments.starts)
        is_inside &= scores <= self.high[spans]
        return np.where(is_inside, self.low[spans], scores)

    def lowered(self, rows: RunsTable) -> RunsTable:
        """Return rows with each score that lies in a bin moved to the bin's lowest."""
        if not len(self.low):
            return rows
        tally, segments = rows.whole.tally, rows.whole.segments
        lowered = replace(tally, scores=self.lowest(tally.scores, segments))
        return RunsTable((Tallies(lowered, segments),))

    def highest(self, scores: Array, segments: Segments) -> Floats:
        """Return the highest score that each counted score may stand for."""
        if not len(self.low):
            return scores.astype(np.float64)
        spans = self.segments.search(self.low, scores, segments, "left")
        is_low = spans < segments.repeat(self.segments.ends)
        is_low &= self.low.take(spans, mode="clip") == scores
        return np.where(is_low, self.high.take(spans, mode="clip"), scores)

    def cut_by(self, edges: Floats, segments: Segments) -> Indices:
        """Return the span whose top each edge reaches and whose bottom it does not, or -1."""
        if not len(self.low):
            return np.full(len(edges), -1)
        lows_below = self.segments.search(self.low, edges, segments, "left")
        highs_below = self.segments.search(self.high, edges, segments, "left")
        return np.where(lows_below > highs_below, highs_below, -1)


class BinErrors(NamedTuple):
    """The bins that may have cost some AP, and how far below and above each could put it."""

    spans: SpanTable
    below: Floats
    above: Floats


def bin_errors(spans: SpanTable, steps: Steps, fp_above: Floats) -> BinErrors:
    """Return what some bins may have cost, given the negatives strictly above each step."""
    scores = steps.positives.scores
    highest = spans.highest(scores, steps.segments)
    # With no negative at or above a bin, its precision is 1 whatever the order inside it.
    entries = np.flatnonzero((highest > scores) & (steps.fp > 0))
    segments = steps.segments.kept(entries)
    mass = steps.positives.masses()[entries]
    tp_above = steps.tp_above()[entries]
    fp = steps.fp[entries]
    least, most = precision_range(mass, tp_above, fp_above[entries], fp)
    counted = (tp_above + mass) / (tp_above + mass + fp)
    share = mass / segments.repeat(steps.totals)
    doubtful = SpanTable(scores[entries].astype(np.float64), highest[entries], segments)
    return BinErrors(doubtful, share * (counted - least), share * (most - counted))


def precision_range(
    mass: Floats, tp_above: Floats, fp_above: Floats, fp_through: Floats
) -> tuple[Floats, Floats]:
    """Return the least and the most mean precision of each bin's positives.

    A bin holds positive `mass`, and lies below `tp_above` and `fp_above`. `fp_through` includes
    its own negatives. Precision is highest when its positives tie above all of those, and lowest
    when they lie below them in ever smaller steps, where the mean becomes a logarithm.
    """
    tp = tp_above + mass
    ahead = tp_above + fp_through
    with np.errstate(all="ignore"):
        # Clipped so that log1p(x) / x reaches its limits of 1 and 0 at extreme weights.
        growth = np.clip(mass / ahead, 1e-300, 1e300)
        least = 1 - fp_through / ahead * (np.log1p(growth) / growth)
    return np.where(fp_through > 0, least, 1.0), tp / (tp + fp_above)
