"""Estimating the unlabelled rows of a log that has groups, so that the groups add up to the whole.

`accumulators/grouped.py` and `monitoring/settled.py` call this.

Each group's unlabelled rows are split into positives and negatives by the group's own labels. The
estimate for any set of groups is then the sum of theirs, which is stratified sampling. A *small*
group has too few labels for bands of its own. All small groups together are the *pool*.
"""

from typing import NamedTuple

import numpy as np

from streampr.curves.band_edges import even_bands
from streampr.curves.bands import BandCounts, Bands, PartlyLabelled, RowsByClass
from streampr.curves.bounds import SpanTable
from streampr.curves.fairness import effective_labels_and_rows
from streampr.curves.segments import Segments
from streampr.curves.table import CurveTable
from streampr.curves.tallies import RunsTable, Tallies, distinct_scores
from streampr.curves.tally import Tally
from streampr.curves.unlabelled import Imputed
from streampr.inputs.arrays import TINY, Bools, Floats, Indices

_FEWEST_FOR_OWN_BANDS = 100
"""In labels. A band needs eight, and under a dozen bands would flatten the group's curve."""


class _GroupBands(NamedTuple):
    """The bands in which each group has rows: its own bands or, if it is small, the pool's."""

    bands: Bands
    origins: Indices
    """Where each band is among all groups' own bands, which are followed by the pool's bands."""

    @staticmethod
    def from_bands(
        groups: PartlyLabelled, is_small: Bools, of_groups: Bands, of_pool: Bands
    ) -> "_GroupBands":
        scores, segments = distinct_scores([*groups.labelled, groups.unlabelled])
        band_in_group = of_groups.containing(scores, segments)
        band_in_pool = len(of_groups.lows) + of_pool.lows.searchsorted(scores, "right") - 1
        band_of_score = np.where(segments.repeat(is_small), band_in_pool, band_in_group)
        first_scores = segments.starts_of_ties(band_of_score)
        origins = band_of_score[first_scores]
        lows = np.append(of_groups.lows, of_pool.lows)[origins]
        return _GroupBands(bands=Bands(lows, segments.kept(first_scores)), origins=origins)

    def pick(self, of_groups: Floats, of_pool: Floats) -> Floats:
        """Return a value for each band, given values for the groups' own bands and the pool's."""
        return np.append(of_groups, of_pool)[self.origins]


class _ScoreRanges(NamedTuple):
    """Ranges of scores for each group, which may overlap. Each excludes its end."""

    starts: RunsTable
    ends: RunsTable


def imputed_by_group(groups: CurveTable, whole: CurveTable) -> Imputed[RunsTable]:
    """Return the estimate for each group, given the groups' counts and the counts of all rows.

    In a band where a small group happens to have no label, it takes the pool's share of positives.
    """
    rows = PartlyLabelled.from_counts(groups)
    is_small = effective_labels_and_rows(groups).labels < _FEWEST_FOR_OWN_BANDS
    by_group, unknown_in_group = _count_in_even_bands(rows)
    pool, unknown_in_pool = _count_in_even_bands(_pooled(rows, is_small))
    _, unknown_in_log = _count_in_even_bands(PartlyLabelled.from_counts(whole))

    chosen = _GroupBands.from_bands(rows, is_small, of_groups=by_group.bands, of_pool=pool.bands)
    bands = chosen.bands
    counts = BandCounts(bands, rows)
    has_labels = counts.labels > 0
    shares = np.where(has_labels, counts.shares, chosen.pick(by_group.shares, pool.shares))
    weights = np.maximum(counts.row_weights, chosen.pick(by_group.row_weights, pool.row_weights))
    rows_per_label = chosen.pick(by_group.rows, pool.rows)
    rows_per_label /= np.maximum(chosen.pick(by_group.labels, pool.labels), TINY)
    # In a group that lacks no label, each label speaks only for itself.
    is_fully_labelled = bands.segments.repeat(rows.unlabelled.totals == 0)
    rows_per_label[~has_labels | is_fully_labelled] = 1

    def stood_for_by(labelled: RunsTable) -> RunsTable:
        # Counted t times, a weight w adds a mass of w (t - 1), and squares of w² (t² - 1).
        return bands.scale_rows(
            labelled, factors=rows_per_label - 1, row_weights=weights * (rows_per_label + 1)
        )

    # What is unknown in the pool is unknown in each small group, and likewise for the whole log.
    unknown_spans = [
        unknown_in_group,
        _repeated(unknown_in_pool, is_small),
        _repeated(unknown_in_log, np.ones(len(groups), bool)),
    ]
    unknown = _unknown_ranges(unknown_spans, rows.unlabelled)
    # The imputed rows are as uncertain as the labels that speak for them.
    imputed_weights = weights * rows_per_label
    return Imputed(
        positives=bands.scale_rows(rows.unlabelled, shares, imputed_weights),
        negatives=bands.scale_rows(rows.unlabelled, 1 - shares, imputed_weights),
        stood_for_by_positives=stood_for_by(groups.positive_rows),
        stood_for_by_negatives=stood_for_by(groups.negative_rows),
        amounts=stood_for_by(groups.amounts or RunsTable.empty(len(groups))),
        unknown_starts=unknown.starts,
        unknown_ends=unknown.ends,
    )


def _count_in_even_bands(rows: PartlyLabelled) -> tuple[BandCounts, SpanTable]:
    """Return the rows in their own bands, and the scores that have no labels by design."""
    bands, unknown = even_bands(rows)
    return BandCounts(bands, rows), bands.spans_where(unknown)


def _pooled(rows: PartlyLabelled, mask: Bools) -> PartlyLabelled:
    """Return the rows of some groups together as a table of one, without any probabilities."""
    labelled = RowsByClass(
        positives=rows.labelled.positives.pooled(mask),
        negatives=rows.labelled.negatives.pooled(mask),
    )
    return PartlyLabelled(
        labelled=labelled,
        weighted=labelled,
        unlabelled=rows.unlabelled.pooled(mask),
        labelled_spans=rows.labelled_spans.pooled(mask),
        unlabelled_spans=rows.unlabelled_spans.pooled(mask),
    )


def _repeated(spans: SpanTable, mask: Bools) -> SpanTable:
    """Return a table in which each group in `mask` has the spans of a table of one."""
    count = np.count_nonzero(mask)
    segments = Segments.from_sizes(np.where(mask, len(spans.low), 0))
    return SpanTable(np.tile(spans.low, count), np.tile(spans.high, count), segments)


def _unknown_ranges(span_tables: list[SpanTable], unlabelled: RunsTable) -> _ScoreRanges:
    """Return each group's spans in any of some tables, as far as they hold its unlabelled rows."""
    starts = RunsTable.empty(len(unlabelled))
    ends = RunsTable.empty(len(unlabelled))
    for spans in span_tables:
        ranges = _trimmed_to_rows(spans, unlabelled.whole)
        starts = starts.plus(ranges.starts)
        ends = ends.plus(ranges.ends)
    return _ScoreRanges(starts=starts, ends=ends)


def _trimmed_to_rows(spans: SpanTable, rows: Tallies) -> _ScoreRanges:
    """Return the spans that hold any of some rows, each cut off just above its highest row."""
    scores = rows.tally.scores
    # The entries of a span lie from its first up to its stop, which is excluded.
    firsts = rows.segments.search(scores, spans.low, spans.segments, "left")
    stops = rows.segments.search(scores, spans.high, spans.segments, "left")
    # A span without an upper end also holds the rows that score infinity.
    stops = np.where(spans.high == np.inf, spans.segments.repeat(rows.segments.ends), stops)
    kept = np.flatnonzero(firsts < stops)
    segments = spans.segments.kept(kept)
    highest_scores = scores[stops[kept] - 1].astype(np.float64)
    starts = Tallies(Tally(spans.low[kept]), segments)
    ends = Tallies(Tally(np.nextafter(highest_scores, np.inf)), segments)
    return _ScoreRanges(starts=RunsTable((starts,)), ends=RunsTable((ends,)))
