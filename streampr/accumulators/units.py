"""What an accumulator keeps of its rows' units: a small histogram for each bucket of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from streampr.accumulators import bin_rule
from streampr.accumulators.keyed_rows import SegmentedRows
from streampr.curves.bounds import Spans
from streampr.curves.buckets import BucketTable
from streampr.curves.curve import Curve
from streampr.curves.tallies import RunsTable, Tallies, distinct_scores
from streampr.curves.tally import Tally
from streampr.curves.units import UnitSums, UnitTable
from streampr.inputs.arrays import Array, Floats
from streampr.inputs.batch import Batch
from streampr.inputs.errors import shown
from streampr.inputs.labels import Categorical
from streampr.inputs.numbers import as_count
from streampr.inputs.units import BUCKETS, HASH, NO_UNIT, buckets_of, spread
from streampr.state.node import Node, require

Table = TypeVar("Table", bound=BucketTable)
_RESOLUTION = 32
"""Coarse, as it serves only for a ratio of two variances."""
_MOST_WAITING_ROWS = 1 << 14
_MOST_WAITING_PARTS = 256


class Units(NamedTuple):
    """Immutable. All buckets share their bins, which follow the histogram's rule."""

    lows: Floats = np.empty(0)
    mass: Floats = np.empty((2 * BUCKETS, 0))
    whole_level: int = 0
    waiting: tuple[tuple[Array, Array, Floats], ...] = ()
    """Scores, their rows of `mass`, and their weights."""

    @staticmethod
    def column(units: Array | Categorical[object], batch: Batch) -> Array:
        """Return each row's bucket. A row without a unit is independent, and goes by its score."""
        buckets = buckets_of(units)[slice(None) if batch.kept is None else batch.kept]
        (alone,) = np.nonzero(buckets == NO_UNIT)
        buckets[alone] = spread(batch.scores[alone].astype(np.float64).view(np.uint64))
        return buckets

    @classmethod
    def of(cls, batches: Sequence[Batch]) -> "Units":
        parts = []
        for batch in batches:
            weights = batch.weights_or_ones()
            places = BUCKETS * ~batch.positive + batch.extras["units"]
            columns = np.add(batch.scores, 0.0, dtype=float), places, weights
            scores, rows, weights = (column[weights > 0] for column in columns)
            parts.append((scores, rows, weights))
        return Units(waiting=tuple(parts))._tidied()

    def plus(self, other: "Units") -> "Units":
        if len(other.lows):
            return self._folded(other)
        return self._replace(waiting=self.waiting + other.waiting)._tidied()

    @property
    def bytes(self) -> int:
        return 0

    def bounded(self, spans: Spans, bins: int, cuts: Floats) -> "Units":
        return self

    def binned(self, spans: Spans, cuts: Floats) -> "Units":
        return self

    def applied(self, curve: Curve) -> Curve:
        lows, mass, *_ = self._folded()
        sums = UnitSums(lows, mass.reshape(2, BUCKETS, -1)) if len(lows) else None
        return replace(curve, unit_sums=sums)

    def store(self, node: Node) -> None:
        lows, mass, level, _ = self._folded()
        node.arrays.update(unit_lows=lows, unit_mass=mass.reshape(-1))
        node.counters["units"] = {"hash": HASH, "whole_level": level}

    @classmethod
    def stored(cls, node: Node) -> "Units":
        facts = node.counters["units"]
        require(facts["hash"] == HASH, f"its units have the unknown hash {shown(facts['hash'])}")
        lows = node.arrays["unit_lows"]
        require(lows.dtype == float and np.all(lows[:-1] < lows[1:]), "its bins are out of order")
        mass = node.masses("unit_mass", 2 * BUCKETS * len(lows))
        level = as_count(facts["whole_level"], "level", 0, bin_rule.LEVELS)
        return Units(lows, np.asarray(mass).reshape(2 * BUCKETS, len(lows)), level)

    def _tidied(self) -> "Units":
        rows = sum(len(part[0]) for part in self.waiting)
        is_full = rows > _MOST_WAITING_ROWS or len(self.waiting) > _MOST_WAITING_PARTS
        return self._folded() if is_full else self

    def _folded(self, *others: "Units") -> "Units":
        tables = [each for each in (self, *others) if len(each.lows)]
        waiting = [part for each in (self, *others) for part in each.waiting]
        scores = np.unique(
            np.concatenate([self.lows, *(o.lows for o in others), *(part[0] for part in waiting)])
        )
        if not len(scores):
            return Units()
        level = max(each.whole_level for each in (self, *others))
        parted, level = bin_rule.parted_by_cells(scores, _RESOLUTION, level)
        lows = scores[np.append(True, parted)]
        mass = np.zeros((2 * BUCKETS, len(lows)))
        for table in tables:
            bins, starts = np.unique(lows.searchsorted(table.lows, "right") - 1, return_index=True)
            mass[:, bins] += np.add.reduceat(table.mass, starts, axis=1)
        if waiting:
            scores, rows, weights = map(np.concatenate, zip(*waiting, strict=True))
            cells = rows * len(lows) + lows.searchsorted(scores, "right") - 1
            mass += np.bincount(cells, weights, mass.size).reshape(mass.shape)
        return Units(lows, mass, level)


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
    """Sum sorted rows by the buckets in one of their columns, in bins by the histogram's rule."""
    classes = [rows.where(rows.weights_or_ones() > 0) for rows in (positives, negatives)]
    tables = [RunsTable((Tallies(Tally(rows.scores), rows.segments),)) for rows in classes]
    scores, segments = distinct_scores(tables)
    scores = scores.astype(np.float64)
    is_low = np.ones(len(scores), bool)
    for key in np.flatnonzero(segments.sizes > bin_rule.unbinned_scores(resolution)).tolist():
        part = segments.slice_of(key)
        is_low[part][1:], _ = bin_rule.parted_by_cells(scores[part], resolution, 0)
    lows = scores[is_low]
    bins = segments.kept(np.flatnonzero(is_low))

    cells = []
    masses = []
    for number, rows in enumerate(classes):
        bin_of_row = bins.search(lows, rows.scores, rows.segments, "right") - 1
        cells.append((bin_of_row * 2 + number) * kind.WIDTH + rows.columns[column])
        masses.append(rows.weights_or_ones())
    return kind(lows, bins, np.concatenate(cells), np.concatenate(masses))
