"""Bands of scores for each curve of a table, and the labelled and unlabelled rows in them.

Every row's score is known, so only the share of positives in each band has to be estimated. That
assumes that, at a given score, getting a label does not depend on the truth. The method is in
docs/selected-labels.md, and `band_edges.py` chooses the bands.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streampr.curves.bounds import SpanTable
from streampr.curves.gathering import Gathering, sort_each
from streampr.curves.point import share_of
from streampr.curves.segments import Segments
from streampr.curves.table import CurveTable
from streampr.curves.tallies import RunsTable, Tallies
from streampr.curves.tally import Tally
from streampr.curves.unlabelled import UnlabelledTable
from streampr.inputs.arrays import TINY, Array, Bools, Floats, Indices


class PartlyLabelled(NamedTuple):
    """The rows of each curve, of which only some have labels."""

    labelled: tuple[RunsTable, RunsTable]
    """The positives and the negatives."""
    weighted: tuple[RunsTable, RunsTable]
    """The same rows, each weighted by how many rows it speaks for, where that is known."""
    unlabelled: RunsTable
    labelled_spans: SpanTable
    unlabelled_spans: SpanTable

    @staticmethod
    def of(counts: CurveTable) -> "PartlyLabelled":
        """A labelled row that has a probability is weighted by one over it."""
        unlabelled = counts.unlabelled or UnlabelledTable.empty(len(counts))
        return PartlyLabelled(
            labelled=(counts.positive_rows, counts.negative_rows),
            weighted=(
                counts.positive_rows.plus(unlabelled.counts.positives),
                counts.negative_rows.plus(unlabelled.counts.negatives),
            ),
            unlabelled=unlabelled.counts.unlabelled,
            labelled_spans=counts.spans,
            unlabelled_spans=unlabelled.spans,
        )

    def of_curve(self, curve: int) -> "PartlyLabelled":
        """Return a table of one."""
        return PartlyLabelled(
            labelled=(self.labelled[0].of_curve(curve), self.labelled[1].of_curve(curve)),
            weighted=(self.weighted[0].of_curve(curve), self.weighted[1].of_curve(curve)),
            unlabelled=self.unlabelled.of_curve(curve),
            labelled_spans=self.labelled_spans.between(curve, curve + 1),
            unlabelled_spans=self.unlabelled_spans.between(curve, curve + 1),
        )


def mass_and_squares(*tables: RunsTable) -> Floats:
    """Return each curve's mass in some tables together, and below that its squared weights."""
    sums: Floats = np.sum([(rows.totals, rows.squared.totals) for rows in tables], axis=0)
    return sums


class Bands(NamedTuple):
    """A band holds the scores from its low up to the next low. Each curve's lows ascend.

    No row of a curve lies below its first band.
    """

    lows: Floats
    segments: Segments

    def of_curve(self, curve: int) -> "Bands":
        part, segments = self.segments.between(curve, curve + 1)
        return Bands(self.lows[part], segments)

    def where(self, is_kept: Bools) -> "Bands":
        """Return the bands with each that is not kept joined to the band below it."""
        kept = np.flatnonzero(is_kept)
        return Bands(self.lows[kept], self.segments.kept(kept))

    def cut_at(self, edges: Array, segments: Segments) -> "Bands":
        """Return the bands with more lows, given a segment of those for each curve."""
        curves = np.arange(len(segments))
        gathering = Gathering.of([self.segments, segments], [curves, curves], len(curves))
        lows = gathering.gathered([self.lows, edges])
        sort_each(lows, gathering.segments)
        distinct = gathering.segments.starts_of_ties(lows)
        return Bands(lows[distinct], gathering.segments.kept(distinct))

    def containing(self, scores: Array, segments: Segments) -> Indices:
        """Return the band of each score, given a segment of ascending scores for each curve."""
        return self.segments.search(self.lows, scores, segments, "right") - 1

    def mass_of(self, rows: RunsTable) -> Floats:
        """Return the mass that some rows have in each band."""
        from_each_low = rows.mass_above(self.lows, self.segments, inclusive=True)
        return (from_each_low - self.segments.following(from_each_low)).clip(0)

    def spread_over(self, rows: Tallies) -> Segments:
        """Return the entries of the rows that lie in each band."""
        starts = rows.segments.search(rows.tally.scores, self.lows, self.segments, "left")
        return Segments(np.append(starts, len(rows.tally)))

    def scaled(self, rows: RunsTable, factors: Floats, weights: Floats) -> RunsTable:
        """Return rows with each band's mass multiplied, as if made of rows of these weights."""
        tally = rows.whole.tally
        in_bands = self.spread_over(rows.whole)
        mass = tally.masses() * in_bands.repeat(factors)
        squares = mass * in_bands.repeat(np.maximum(weights, TINY))
        scaled = Tallies(Tally(tally.scores, mass, squares), rows.whole.segments)
        return RunsTable((scaled.with_mass(),))

    def spans_where(self, mask: Bools) -> SpanTable:
        """Return the runs of some bands, each from its low up to the low that follows it."""
        is_top = np.zeros(len(mask), bool)
        is_top[self.segments.ends - 1] = True
        joins_next = mask & np.roll(mask, -1) & ~is_top
        firsts = np.flatnonzero(mask & ~np.roll(joins_next, 1))
        lasts = np.flatnonzero(mask & ~joins_next)
        highs = np.where(is_top, np.inf, np.roll(self.lows, -1))
        return SpanTable(self.lows[firsts], highs[lasts], self.segments.kept(firsts))


@dataclass(frozen=True, eq=False)
class BandCounts:
    """The rows in each band. A column is summed when it is first read."""

    bands: Bands
    source: PartlyLabelled

    @cached_property
    def labels(self) -> Floats:
        """The mass of the labelled rows."""
        positives, negatives = map(self.bands.mass_of, self.source.labelled)
        return positives + negatives

    @cached_property
    def unlabelled(self) -> Floats:
        return self.bands.mass_of(self.source.unlabelled)

    @cached_property
    def rows(self) -> Floats:
        """The mass of all rows."""
        return self.labels + self.unlabelled

    @cached_property
    def mass(self) -> Floats:
        """That of the weighted positives, and below it that of the weighted negatives."""
        return np.array([self.bands.mass_of(rows) for rows in self.source.weighted])

    @cached_property
    def squares(self) -> Floats:
        """The squared weights of the same rows."""
        return np.array([self.bands.mass_of(rows.squared) for rows in self.source.weighted])

    @cached_property
    def weighted_labels(self) -> Floats:
        total: Floats = self.mass.sum(axis=0)
        return total

    @property
    def shares(self) -> Floats:
        """The share of positives, which is 0 in a band without labels."""
        shares: Floats = self.mass[0] / np.maximum(self.weighted_labels, TINY)
        return shares

    @property
    def labelled_shares(self) -> Floats:
        """The share of the rows that have a label, which is 0 in a band without rows."""
        return np.nan_to_num(share_of(self.labels, self.rows))

    @property
    def row_weights(self) -> Floats:
        """The typical weight of a labelled row."""
        weights: Floats = self.squares.sum(axis=0) / np.maximum(self.weighted_labels, TINY)
        return weights

    @property
    def evidence(self) -> Floats:
        """How well each curve's bands say which rows have labels, as a log likelihood."""
        return self.bands.segments.sum(log_likelihood(self.labels, self.rows))


def log_likelihood(labels: Array, rows: Array) -> Floats:
    """Return the binomial log likelihood of so many labels, at the share that fits best."""
    unlabelled = np.maximum(rows - labels, 0)
    return _x_log_x(labels) + _x_log_x(unlabelled) - _x_log_x(rows)


def _x_log_x(values: Array) -> Floats:
    products: Floats = values * np.log(np.maximum(values, TINY))
    return products
