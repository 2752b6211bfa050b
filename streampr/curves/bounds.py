"""The bins of a histogram as a curve sees them, and the least and most that each can add to AP.

A *span* is a bin that holds more than one score. All its rows are counted at its lowest score, so
their order is lost. The bounds hold for any order, ties and weights of the rows inside each span.
They cover binning alone, not sampling error. docs/reference/histograms.md gives the formulas.

Stored pickles name `Spans` by this module.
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
"""Bounds are widened by this, as they and the exact figure are sums that round differently."""
NO_SPAN = -1
"""Stands in place of a span's number for a threshold that lies inside no span."""
_LEAST_GROWTH = 1e-300
_MOST_GROWTH = 1e300
"""At these two, log1p(x) / x has reached its limits of 1 and 0. At 0 and infinity it is NaN."""


class Spans(NamedTuple):
    """One curve's spans. They ascend and do not overlap, and each includes both its ends."""

    low: Floats
    high: Floats

    def move_to_lowest(self, tally: Tally) -> Tally:
        """Return the rows with each score that lies in a span moved to the span's lowest score."""
        if not len(self.low):
            return tally
        scores = SpanTable.from_spans([self]).counted_scores(
            tally.scores, Segments.single(len(tally))
        )
        return replace(tally, scores=scores, mass=tally.masses())

    def plus(self, other: "Spans") -> "Spans":
        """Return the spans of both, with any that overlap joined."""
        if not len(self.low):
            return other
        if not len(other.low):
            return self
        return _join_overlapping(np.append(self.low, other.low), np.append(self.high, other.high))


NO_SPANS = Spans(low=np.empty(0), high=np.empty(0))


def _join_overlapping(low: Floats, high: Floats) -> Spans:
    """Return spans that came in any order, sorted and with any that overlap joined."""
    order = low.argsort()
    low = low[order]
    high = high[order]
    # A joined span starts wherever all the spans before have ended.
    is_start = np.ones(len(low), bool)
    is_start[1:] = np.maximum.accumulate(high[:-1]) < low[1:]
    starts = np.flatnonzero(is_start)
    return Spans(low=low[starts], high=np.maximum.reduceat(high, starts))


class SpanTable(NamedTuple):
    """The spans of each of many curves.

    The methods that take scores or edges take their `segments` too: a segment for each curve,
    ascending within it.
    """

    low: Floats
    high: Floats
    segments: Segments

    @staticmethod
    def from_spans(curves: Sequence[Spans]) -> "SpanTable":
        """Return a table of the spans of some curves."""
        if len(curves) == 1:
            [spans] = curves
            return SpanTable(spans.low, spans.high, Segments.single(len(spans.low)))
        return SpanTable(
            low=np.concatenate([NO_SPANS.low, *(spans.low for spans in curves)]),
            high=np.concatenate([NO_SPANS.high, *(spans.high for spans in curves)]),
            segments=Segments.from_sizes([len(spans.low) for spans in curves]),
        )

    @staticmethod
    def empty(curves: int) -> "SpanTable":
        """Return a table of so many curves, without any spans."""
        return SpanTable(NO_SPANS.low, NO_SPANS.high, Segments.equal(curves, 0))

    @staticmethod
    def concatenated(tables: Sequence["SpanTable"]) -> "SpanTable":
        """Return the curves of several tables, one table after another."""
        return SpanTable(
            low=np.concatenate([table.low for table in tables]),
            high=np.concatenate([table.high for table in tables]),
            segments=Segments.concatenated([table.segments for table in tables]),
        )

    def between(self, first: int, end: int) -> "SpanTable":
        """Return a table of the curves in `range(first, end)`."""
        part, segments = self.segments.between(first, end)
        return SpanTable(self.low[part], self.high[part], segments)

    def spans_of(self, curve: int) -> Spans:
        """Return a view of one curve's spans."""
        part = self.segments.slice_of(curve)
        return Spans(self.low[part], self.high[part])

    def pooled(self, mask: Bools) -> "SpanTable":
        """Return a table of one curve, with the spans of all the curves where `mask` is true."""
        is_kept = self.segments.repeat(mask)
        return SpanTable.from_spans([_join_overlapping(self.low[is_kept], self.high[is_kept])])

    def counted_scores(self, scores: Array, segments: Segments) -> Floats:
        """Return the score that each score is counted at: the lowest of its span, or itself.

        The table must have at least one span.
        """
        # The last span that starts at or below each score. It may belong to an earlier curve.
        spans = self.segments.search(self.low, scores, segments, "right") - 1
        is_inside = spans >= segments.repeat(self.segments.starts)
        is_inside &= scores <= self.high[spans]
        return np.where(is_inside, self.low[spans], scores)

    def move_to_lowest(self, rows: RunsTable) -> RunsTable:
        """Return the rows with each score that lies in a span moved to the span's lowest score."""
        if not len(self.low):
            return rows
        tally = rows.whole.tally
        segments = rows.whole.segments
        lowered = replace(tally, scores=self.counted_scores(tally.scores, segments))
        return RunsTable((Tallies(lowered, segments),))

    def highest_scores(self, scores: Array, segments: Segments) -> Floats:
        """Return the highest score that each counted score may stand for.

        That is the top of the span which starts at the score, or else the score itself.
        """
        if not len(self.low):
            return scores.astype(np.float64)
        # The first span that starts at or above each score. It may belong to a later curve.
        spans = self.segments.search(self.low, scores, segments, "left")
        starts_a_span = spans < segments.repeat(self.segments.ends)
        starts_a_span &= self.low.take(spans, mode="clip") == scores
        return np.where(starts_a_span, self.high.take(spans, mode="clip"), scores)

    def cut_by(self, edges: Floats, segments: Segments) -> Indices:
        """Return the span that each edge cuts, so that `low < edge <= high`, or else `NO_SPAN`."""
        if not len(self.low):
            return np.full(len(edges), NO_SPAN)
        lows_below = self.segments.search(self.low, edges, segments, "left")
        highs_below = self.segments.search(self.high, edges, segments, "left")
        return np.where(lows_below > highs_below, highs_below, NO_SPAN)


class BinErrors(NamedTuple):
    """The spans whose lost order may change AP, and by how much each may."""

    spans: SpanTable
    below: Floats
    """For each span, how far below the counted AP it could put the exact AP."""
    above: Floats
    """For each span, how far above the counted AP it could put the exact AP."""


def bin_errors(spans: SpanTable, steps: Steps, fp_above: Floats) -> BinErrors:
    """Return how far each span may move AP, given the negative mass strictly above each step."""
    scores = steps.positives.scores
    highest = spans.highest_scores(scores, steps.segments)
    # With no negative in or above a span, its precision is 1 whatever the order inside it.
    in_doubt = np.flatnonzero((highest > scores) & (steps.fp > 0))
    segments = steps.segments.kept(in_doubt)

    mass = steps.positives.masses()[in_doubt]
    tp_above = steps.tp_above()[in_doubt]
    fp = steps.fp[in_doubt]
    least, most = _precision_range(mass, tp_above, fp_above[in_doubt], fp)
    counted_precision = (tp_above + mass) / (tp_above + mass + fp)
    share_of_recall = mass / segments.repeat(steps.totals)
    return BinErrors(
        spans=SpanTable(scores[in_doubt].astype(np.float64), highest[in_doubt], segments),
        below=share_of_recall * (counted_precision - least),
        above=share_of_recall * (most - counted_precision),
    )


def _precision_range(
    mass: Floats, tp_above: Floats, fp_above: Floats, fp: Floats
) -> tuple[Floats, Floats]:
    """Return the least and the most mean precision of each span's positives.

    A span holds the positive `mass` p, and lies below the masses `tp_above` T and `fp_above` F.
    `fp` is F + n, which includes the span's negatives n.

    Precision is highest when the positives tie above those n negatives: (T + p) / (T + p + F). It
    is lowest when they lie below them in ever smaller steps, where the mean becomes an integral:
    1 - (F + n) / p · ln(1 + p / (T + F + n)).
    """
    tp = tp_above + mass
    mass_ahead = tp_above + fp
    with np.errstate(all="ignore"):
        growth = np.clip(mass / mass_ahead, _LEAST_GROWTH, _MOST_GROWTH)
        least = 1 - fp / mass_ahead * (np.log1p(growth) / growth)
    most = tp / (tp + fp_above)
    return np.where(fp > 0, least, 1.0), most
