"""Estimating the unlabelled rows of a log that has groups, so that the groups add up to the whole.

Each group's unlabelled rows are split into positives and negatives by the group's own labels. The
estimate for any set of groups is then the sum of theirs, which is stratified sampling.
"""

from typing import NamedTuple

import numpy as np

from streampr.curves.band_edges import even_bands
from streampr.curves.bands import BandCounts, Bands, PartlyLabelled
from streampr.curves.bounds import SpanTable
from streampr.curves.fairness import effective_labels_and_rows
from streampr.curves.segments import Segments
from streampr.curves.table import CurveTable
from streampr.curves.tallies import RunsTable, Tallies, distinct_scores
from streampr.curves.tally import Tally
from streampr.curves.unlabelled import Imputed
from streampr.inputs.arrays import TINY, Bools, Floats, Indices

_FEWEST_FOR_OWN_BANDS = 100
"""Labels. A band needs eight, and under a dozen bands would flatten the group's curve."""


class _GroupBands(NamedTuple):
    """The bands of each group. A small group has those of the pool in which it has rows."""

    bands: Bands
    sources: Indices
    """Where each band is among the groups' own bands, which are followed by those of the pool."""

    @staticmethod
    def of(groups: PartlyLabelled, is_small: Bools, own: Bands, pool: Bands) -> "_GroupBands":
        scores, segments = distinct_scores([*groups.labelled, groups.unlabelled])
        in_pool = len(own.lows) + pool.lows.searchsorted(scores, "right") - 1
        sources = np.where(segments.repeat(is_small), in_pool, own.containing(scores, segments))
        firsts = segments.starts_of_ties(sources)
        lows = np.append(own.lows, pool.lows)[sources[firsts]]
        return _GroupBands(Bands(lows, segments.kept(firsts)), sources[firsts])

    def column(self, of_own: Floats, of_pool: Floats) -> Floats:
        return np.append(of_own, of_pool)[self.sources]


def imputed_by_group(groups: CurveTable, whole: CurveTable) -> Imputed[RunsTable]:
    """Return the estimate for each group, given their counts and those of all rows.

    Groups with few labels share the bands of their pool. In a band where one of them happens to
    have no label, it takes the share of positives that they have together.
    """
    rows = PartlyLabelled.of(groups)
    labels, _ = effective_labels_and_rows(groups)
    is_small = labels < _FEWEST_FOR_OWN_BANDS
    own, unknown_in_group = _counted(rows)
    pool, unknown_in_pool = _counted(_pooled(rows, is_small))
    _, unknown_in_log = _counted(PartlyLabelled.of(whole))

    chosen = _GroupBands.of(rows, is_small, own.bands, pool.bands)
    bands = chosen.bands
    counts = BandCounts(bands, rows)
    has_labels = counts.labels > 0
    shares = np.where(has_labels, counts.shares, chosen.column(own.shares, pool.shares))
    weights = np.maximum(counts.row_weights, chosen.column(own.row_weights, pool.row_weights))
    # How many rows each label speaks for. In a group that lacks no label, it speaks for itself.
    times = chosen.column(own.rows, pool.rows)
    times /= np.maximum(chosen.column(own.labels, pool.labels), TINY)
    times[~has_labels | bands.segments.repeat(rows.unlabelled.totals == 0)] = 1

    def stood_for(labelled: RunsTable) -> RunsTable:
        # Counted t times, a weight w adds a mass of w (t - 1), and squares of w² (t² - 1).
        return bands.scaled(labelled, times - 1, weights * (times + 1))

    starts = ends = RunsTable.empty(len(groups))
    for spans in (
        unknown_in_group,
        _repeated(unknown_in_pool, is_small),
        _repeated(unknown_in_log, np.ones(len(groups), bool)),
    ):
        more_starts, more_ends = _holding_rows(spans, rows.unlabelled.whole)
        starts = starts.plus(more_starts)
        ends = ends.plus(more_ends)
    return Imputed(
        positives=bands.scaled(rows.unlabelled, shares, weights * times),
        negatives=bands.scaled(rows.unlabelled, 1 - shares, weights * times),
        stood_for_by_positives=stood_for(groups.positive_rows),
        stood_for_by_negatives=stood_for(groups.negative_rows),
        amounts=stood_for(groups.amounts or RunsTable.empty(len(groups))),
        unknown_starts=starts,
        unknown_ends=ends,
    )


def _counted(rows: PartlyLabelled) -> tuple[BandCounts, SpanTable]:
    """Return the rows in their own bands, and the scores that have no labels by design."""
    bands, unknown = even_bands(rows)
    return BandCounts(bands, rows), bands.spans_where(unknown)


def _pooled(rows: PartlyLabelled, mask: Bools) -> PartlyLabelled:
    positives, negatives = (labelled.pooled(mask) for labelled in rows.labelled)
    return PartlyLabelled(
        labelled=(positives, negatives),
        weighted=(positives, negatives),
        unlabelled=rows.unlabelled.pooled(mask),
        labelled_spans=rows.labelled_spans.pooled(mask),
        unlabelled_spans=rows.unlabelled_spans.pooled(mask),
    )


def _repeated(spans: SpanTable, mask: Bools) -> SpanTable:
    """Return the spans of one curve for each of some curves of a table."""
    count = np.count_nonzero(mask)
    segments = Segments.of_sizes(np.where(mask, len(spans.low), 0))
    return SpanTable(np.tile(spans.low, count), np.tile(spans.high, count), segments)


def _holding_rows(spans: SpanTable, rows: Tallies) -> tuple[RunsTable, RunsTable]:
    """Return the starts and ends of the spans that hold rows, cut off just above the highest."""
    scores = rows.tally.scores
    firsts = rows.segments.search(scores, spans.low, spans.segments, "left")
    stops = rows.segments.search(scores, spans.high, spans.segments, "left")
    stops = np.where(spans.high == np.inf, spans.segments.repeat(rows.segments.ends), stops)
    kept = np.flatnonzero(firsts < stops)
    segments = spans.segments.kept(kept)
    highest = scores[stops[kept] - 1].astype(np.float64)
    starts = Tallies(Tally(spans.low[kept]), segments)
    ends = Tallies(Tally(np.nextafter(highest, np.inf)), segments)
    return RunsTable((starts,)), RunsTable((ends,))
