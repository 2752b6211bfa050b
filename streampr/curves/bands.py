"""Bands of scores for each curve of a table, and the labelled and unlabelled rows in them.

Every row's score is known, so only the share of positives in each band has to be estimated. That
assumes that, at a given score, getting a label does not depend on the truth. The method is in
docs/reference/missing-labels.md. `band_edges.py` chooses the bands, and `design.py` puts them to
use.

The *squares* of some rows are the sum of their squared weights, from which variances follow.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streampr.curves.bounds import SpanTable
from streampr.curves.gathering import Gathering, sort_segments
from streampr.curves.point import share_of
from streampr.curves.segments import Segments
from streampr.curves.table import CurveTable
from streampr.curves.tallies import RunsTable, Tallies
from streampr.curves.tally import Tally
from streampr.curves.unlabelled import UnlabelledTable
from streampr.inputs.arrays import TINY, Array, Bools, Floats, Indices

MASS_ROUNDING = 1e-9
"""Two sums of the same rows' mass may differ by rounding, but by less than this share."""


class RowsByClass(NamedTuple):
    """The labelled rows of each curve of a table."""

    positives: RunsTable
    negatives: RunsTable

    def of_curve(self, curve: int) -> "RowsByClass":
        """Return the rows of one curve, as a table of one."""
        return RowsByClass(self.positives.of_curve(curve), self.negatives.of_curve(curve))


class PartlyLabelled(NamedTuple):
    """The rows of each curve, of which only some have labels."""

    labelled: RowsByClass
    weighted: RowsByClass
    """The same rows, each weighted by how many rows it speaks for, where that is known."""
    unlabelled: RunsTable
    labelled_spans: SpanTable
    """The bins of the labelled rows, if they are binned."""
    unlabelled_spans: SpanTable
    """The bins of the unlabelled rows, which may be others."""

    @staticmethod
    def from_counts(counts: CurveTable) -> "PartlyLabelled":
        """Return a table's rows. A labelled row with a probability p is weighted by 1 / p."""
        unlabelled = counts.unlabelled or UnlabelledTable.empty(len(counts))
        return PartlyLabelled(
            labelled=RowsByClass(positives=counts.positive_rows, negatives=counts.negative_rows),
            weighted=RowsByClass(
                positives=counts.positive_rows.plus(unlabelled.counts.positives),
                negatives=counts.negative_rows.plus(unlabelled.counts.negatives),
            ),
            unlabelled=unlabelled.counts.unlabelled,
            labelled_spans=counts.spans,
            unlabelled_spans=unlabelled.spans,
        )

    def of_curve(self, curve: int) -> "PartlyLabelled":
        """Return the rows of one curve, as a table of one."""
        return PartlyLabelled(
            labelled=self.labelled.of_curve(curve),
            weighted=self.weighted.of_curve(curve),
            unlabelled=self.unlabelled.of_curve(curve),
            labelled_spans=self.labelled_spans.between(curve, curve + 1),
            unlabelled_spans=self.unlabelled_spans.between(curve, curve + 1),
        )


class WeightSums(NamedTuple):
    """The sum of some rows' weights, and the sum of their squared weights."""

    mass: Floats
    squares: Floats


def weight_sums(*tables: RunsTable) -> WeightSums:
    """Return the sums over each curve's rows in all of some tables."""
    return WeightSums(
        mass=np.sum([rows.totals for rows in tables], axis=0),
        squares=np.sum([rows.squared.totals for rows in tables], axis=0),
    )


class Bands(NamedTuple):
    """A band holds the scores from its low up to the next low. Each curve's lows ascend.

    No row of a curve lies below its first band.
    """

    lows: Floats
    segments: Segments
    """The bands of each curve."""

    def of_curve(self, curve: int) -> "Bands":
        """Return the bands of one curve, as a table of one."""
        part, segments = self.segments.between(curve, curve + 1)
        return Bands(self.lows[part], segments)

    def where(self, is_kept: Bools) -> "Bands":
        """Return the bands that are kept. Any other band is joined to the band below it."""
        kept = np.flatnonzero(is_kept)
        return Bands(self.lows[kept], self.segments.kept(kept))

    def cut_at(self, edges: Array, segments: Segments) -> "Bands":
        """Return the bands cut at more lows, given a segment of `edges` for each curve."""
        curves = np.arange(len(segments))
        gathering = Gathering.from_targets([self.segments, segments], [curves, curves], len(curves))
        lows = gathering.gather([self.lows, edges])
        sort_segments(lows, gathering.segments)
        distinct = gathering.segments.starts_of_ties(lows)
        return Bands(lows[distinct], gathering.segments.kept(distinct))

    def containing(self, scores: Array, segments: Segments) -> Indices:
        """Return the band of each score, given a segment of ascending scores for each curve."""
        return self.segments.search(self.lows, scores, segments, "right") - 1

    def mass_of(self, rows: RunsTable) -> Floats:
        """Return the mass that some rows have in each band."""
        from_low_up = rows.mass_above(self.lows, self.segments, inclusive=True)
        # Rounding may take the difference of two sums below zero.
        return (from_low_up - self.segments.following(from_low_up)).clip(0)

    def entries_by_band(self, rows: Tallies) -> Segments:
        """Return the entries of some rows, cut into a segment for each band."""
        starts = rows.segments.search(rows.tally.scores, self.lows, self.segments, "left")
        return Segments(np.append(starts, len(rows.tally)))

    def scale_rows(self, rows: RunsTable, factors: Floats, row_weights: Floats) -> RunsTable:
        """Return rows whose mass is multiplied by their band's factor.

        They get the squares that this mass would have if it were made of rows of their band's
        weight in `row_weights`. Entries that are left without mass are dropped.
        """
        tally = rows.whole.tally
        entries = self.entries_by_band(rows.whole)
        mass = tally.masses() * entries.repeat(factors)
        squares = mass * entries.repeat(np.maximum(row_weights, TINY))
        scaled = Tallies(Tally(tally.scores, mass, squares), rows.whole.segments)
        return RunsTable((scaled.without_empty_entries(),))

    def spans_where(self, mask: Bools) -> SpanTable:
        """Return the scores that some bands cover, with a span for each run of such bands.

        A span ends at the low of the band that follows it, or at infinity.
        """
        is_top = np.zeros(len(mask), bool)
        is_top[self.segments.ends - 1] = True
        joins_next = mask & np.roll(mask, -1) & ~is_top
        joins_previous = np.roll(joins_next, 1)
        firsts = np.flatnonzero(mask & ~joins_previous)
        lasts = np.flatnonzero(mask & ~joins_next)
        highs = np.where(is_top, np.inf, np.roll(self.lows, -1))
        return SpanTable(self.lows[firsts], highs[lasts], self.segments.kept(firsts))


@dataclass(frozen=True, eq=False)
class BandCounts:
    """The rows in each band. A column is summed when it is first read."""

    bands: Bands
    source: PartlyLabelled
    """The rows that are counted."""

    @cached_property
    def labels(self) -> Floats:
        """The mass of the labelled rows."""
        labelled = self.source.labelled
        return self.bands.mass_of(labelled.positives) + self.bands.mass_of(labelled.negatives)

    @cached_property
    def unlabelled(self) -> Floats:
        """The mass of the unlabelled rows."""
        return self.bands.mass_of(self.source.unlabelled)

    @cached_property
    def rows(self) -> Floats:
        """The mass of all rows."""
        return self.labels + self.unlabelled

    @cached_property
    def mass(self) -> Floats:
        """The mass of `source.weighted`, on the axes (class, band). The positives come first."""
        return np.array([self.bands.mass_of(rows) for rows in self.source.weighted])

    @cached_property
    def squares(self) -> Floats:
        """The squares of the same rows, on the same axes."""
        return np.array([self.bands.mass_of(rows.squared) for rows in self.source.weighted])

    @property
    def weighted_positives(self) -> Floats:
        """The mass of the weighted positives."""
        positives: Floats = self.mass[0]
        return positives

    @cached_property
    def weighted_labels(self) -> Floats:
        """The mass of the weighted rows of both classes."""
        total: Floats = self.mass.sum(axis=0)
        return total

    @property
    def shares(self) -> Floats:
        """The share of positives among the weighted rows, which is 0 in a band without labels."""
        return self.weighted_positives / np.maximum(self.weighted_labels, TINY)

    @property
    def labelled_shares(self) -> Floats:
        """The share of the rows that have a label, which is 0 in a band without rows."""
        return np.nan_to_num(share_of(self.labels, self.rows))

    @property
    def row_weights(self) -> Floats:
        """The typical weight of a weighted row: Σ weight² / Σ weight."""
        weights: Floats = self.squares.sum(axis=0) / np.maximum(self.weighted_labels, TINY)
        return weights

    @property
    def evidence(self) -> Floats:
        """How well each curve's bands say which rows have labels, as a log likelihood."""
        return self.bands.segments.sum(log_likelihood(self.labels, self.rows))


def log_likelihood(labels: Array, rows: Array) -> Floats:
    """Return the binomial log likelihood that k of n rows have labels, at the share k / n.

    It is k log k + (n - k) log (n - k) - n log n.
    """
    unlabelled = np.maximum(rows - labels, 0)
    return _x_log_x(labels) + _x_log_x(unlabelled) - _x_log_x(rows)


def _x_log_x(values: Array) -> Floats:
    """Return x log x, which is 0 at 0."""
    products: Floats = values * np.log(np.maximum(values, TINY))
    return products
