"""What an accumulator keeps of its rows' units: a small histogram for each bucket of units.

A hash deals the units into a fixed number of buckets. `curves/units.py` reads from the buckets'
scatter how much wider intervals must be, because the rows of a unit are alike.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from streampr.accumulators import bin_rule
from streampr.accumulators.keyed_rows import SegmentedRows
from streampr.curves.bounds import Spans
from streampr.curves.buckets import BucketTable
from streampr.curves.curve import Curve
from streampr.curves.segments import Segments
from streampr.curves.tallies import RunsTable, Tallies, distinct_scores
from streampr.curves.tally import Tally
from streampr.curves.units import UnitSums, UnitTable
from streampr.inputs.arrays import Array, Floats
from streampr.inputs.batch import Batch
from streampr.inputs.errors import shown
from streampr.inputs.labels import Categorical
from streampr.inputs.numbers import as_count
from streampr.inputs.units import BUCKETS, HASH, NO_UNIT, buckets_of, hash_to_buckets
from streampr.state.node import Node, require

Table = TypeVar("Table", bound=BucketTable)
_RESOLUTION = 32
"""The bins can be coarse, as they serve only for a ratio of two variances."""
_MOST_WAITING_ROWS = 1 << 14
_MOST_WAITING_PARTS = 256
"""Rows wait unsummed until there are this many rows or parts. That bounds their memory, and spreads
the cost of a sum over many small batches."""
_HISTOGRAMS = 2 * BUCKETS
"""There is a histogram for the positives of each bucket, and then for the negatives of each."""


class _WaitingRows(NamedTuple):
    """Rows with some weight that have not been added to the histograms yet."""

    scores: Floats
    histograms: Array
    """For each row, the index of the histogram that it belongs in."""
    weights: Floats


class Units(NamedTuple):
    """The summary of the units. See `extras.Summary` for its methods.

    All histograms share their bins, which follow the rule of `bin_rule.py`.
    """

    lows: Floats = np.empty(0)
    """The lowest score of each bin."""
    mass: Floats = np.empty((_HISTOGRAMS, 0))
    """A row for each histogram, and a column for each bin."""
    whole_level: int = 0
    """The level that the bin rule needs carried along."""
    waiting: tuple[_WaitingRows, ...] = ()

    @staticmethod
    def check_column(units: Array | Categorical[object], batch: Batch) -> Array:
        """Return the bucket of each row that a batch kept.

        A row without a unit is independent of all others, so a hash of its score picks its bucket.
        """
        buckets = buckets_of(units)
        if batch.kept is not None:
            buckets = buckets[batch.kept]
        without_unit = np.flatnonzero(buckets == NO_UNIT)
        score_bits = batch.scores[without_unit].astype(np.float64).view(np.uint64)
        buckets[without_unit] = hash_to_buckets(score_bits)
        return buckets

    @classmethod
    def from_batches(cls, batches: Sequence[Batch]) -> "Units":
        parts = []
        for batch in batches:
            scores = np.add(batch.scores, 0.0, dtype=float)  # -0.0 becomes 0.0.
            histograms = np.where(batch.positive, 0, BUCKETS) + batch.extras["units"]
            weights = batch.weights_or_ones()
            has_mass = weights > 0
            parts.append(_WaitingRows(scores[has_mass], histograms[has_mass], weights[has_mass]))
        return Units(waiting=tuple(parts))._summed_if_large()

    def plus(self, other: "Units") -> "Units":
        if len(other.lows):
            return _sum_together([self, other])
        return self._replace(waiting=self.waiting + other.waiting)._summed_if_large()

    @property
    def bytes(self) -> int:
        return 0

    def in_bins_if_large(self, spans: Spans, bins: int, cuts: Floats) -> "Units":
        return self

    def in_bins(self, spans: Spans, cuts: Floats) -> "Units":
        return self

    def attach_to(self, curve: Curve) -> Curve:
        summed = _sum_together([self])
        if not len(summed.lows):
            return replace(curve, unit_sums=None)
        mass_by_class_and_bucket = summed.mass.reshape(2, BUCKETS, -1)
        return replace(curve, unit_sums=UnitSums(summed.lows, mass_by_class_and_bucket))

    def store(self, node: Node) -> None:
        summed = _sum_together([self])
        node.arrays.update(unit_lows=summed.lows, unit_mass=summed.mass.reshape(-1))
        node.counters["units"] = {"hash": HASH, "whole_level": summed.whole_level}

    @classmethod
    def from_node(cls, node: Node) -> "Units":
        facts = node.counters["units"]
        require(facts["hash"] == HASH, f"its units have the unknown hash {shown(facts['hash'])}")
        lows = node.arrays["unit_lows"]
        require(lows.dtype == float and np.all(lows[:-1] < lows[1:]), "its bins are out of order")
        flat_mass = node.masses("unit_mass", _HISTOGRAMS * len(lows))
        whole_level = as_count(facts["whole_level"], "level", 0, bin_rule.LEVELS)
        mass = np.asarray(flat_mass).reshape(_HISTOGRAMS, len(lows))
        return Units(lows, mass, whole_level)

    def _summed_if_large(self) -> "Units":
        waiting_rows = sum(len(part.scores) for part in self.waiting)
        if waiting_rows > _MOST_WAITING_ROWS or len(self.waiting) > _MOST_WAITING_PARTS:
            return _sum_together([self])
        return self


def _sum_together(summaries: Sequence[Units]) -> Units:
    """Return one summary of all the summaries' rows, in which no row waits."""
    waiting = [part for summary in summaries for part in summary.waiting]
    all_scores = [summary.lows for summary in summaries] + [part.scores for part in waiting]
    distinct = np.unique(np.concatenate(all_scores))
    if not len(distinct):
        return Units()
    whole_level = max(summary.whole_level for summary in summaries)
    is_boundary, whole_level = bin_rule.parted_by_cells(distinct, _RESOLUTION, whole_level)
    lows = distinct[np.append(True, is_boundary)]

    mass = np.zeros((_HISTOGRAMS, len(lows)))
    for summary in summaries:
        if len(summary.lows):
            # Consecutive old bins may fall into one new bin.
            new_bins = lows.searchsorted(summary.lows, "right") - 1
            used_bins, starts = np.unique(new_bins, return_index=True)
            mass[:, used_bins] += np.add.reduceat(summary.mass, starts, axis=1)
    if waiting:
        scores = np.concatenate([part.scores for part in waiting])
        histograms = np.concatenate([part.histograms for part in waiting])
        weights = np.concatenate([part.weights for part in waiting])
        bins = lows.searchsorted(scores, "right") - 1
        cells = histograms * len(lows) + bins
        mass += np.bincount(cells, weights, mass.size).reshape(mass.shape)
    return Units(lows, mass, whole_level)


def unit_table(positives: SegmentedRows, negatives: SegmentedRows) -> UnitTable:
    """Return the sums that `Units` would keep for each key, given rows that are sorted by key."""
    return bucket_table(UnitTable, positives, negatives, column="units", resolution=_RESOLUTION)


def bucket_table(
    kind: type[Table],
    positives: SegmentedRows,
    negatives: SegmentedRows,
    *,
    column: str,
    resolution: int,
) -> Table:
    """Return each key's mass by bin, class and bucket. `column` has each sorted row's bucket."""
    classes = [rows.where(rows.weights_or_ones() > 0) for rows in (positives, negatives)]
    lows, bin_segments = _bins_by_key(classes, resolution)

    cells = []
    masses = []
    for class_index, rows in enumerate(classes):
        bins = bin_segments.search(lows, rows.scores, rows.segments, "right") - 1
        # The flat index into an array of the shape (bins, 2 classes, buckets).
        cells.append((bins * 2 + class_index) * kind.BUCKET_COUNT + rows.columns[column])
        masses.append(rows.weights_or_ones())
    return kind(lows, bin_segments, np.concatenate(cells), np.concatenate(masses))


def _bins_by_key(classes: Sequence[SegmentedRows], resolution: int) -> tuple[Floats, Segments]:
    """Apply the bin rule to each key. Return the bins' lowest scores, and each key's segment."""
    tables = [RunsTable((Tallies(Tally(rows.scores), rows.segments),)) for rows in classes]
    scores, segments = distinct_scores(tables)
    scores = scores.astype(np.float64)

    starts_a_bin = np.ones(len(scores), bool)
    needs_binning = segments.sizes > bin_rule.unbinned_scores(resolution)
    for key_index in np.flatnonzero(needs_binning).tolist():
        segment = segments.slice_of(key_index)
        is_boundary, _ = bin_rule.parted_by_cells(scores[segment], resolution, whole_level=0)
        starts_a_bin[segment.start + 1 : segment.stop] = is_boundary
    return scores[starts_a_bin], segments.kept(np.flatnonzero(starts_a_bin))
