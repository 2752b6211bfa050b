"""Intervals for the difference between two models, from sums over the rows that both have scored.

Each class here says what to sum over two models' batches of the same rows, for each curve of a
table, and reads its answer from the totals. `PairedSums` gathers all the sums in one pass.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np

from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.band import BucketSums
from streampr.columns.rows import RowReader
from streampr.curves.intervals import Influence, Intervals, z_score
from streampr.curves.segments import weighted_counts
from streampr.curves.table import CurveTable
from streampr.curves.units import between_buckets
from streampr.engine.reducers import RowReducer
from streampr.inputs.arrays import TINY, Floats, Indices
from streampr.inputs.batch import PROBABILITY, Batch, Checked, joined_kept_rows
from streampr.inputs.days import DAY_BUCKETS, DAYS
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Key, concatenated
from streampr.inputs.units import BUCKETS

Sums = dict[int, Floats]
"""Arrays that are added to those of other rows which have the same number."""
_CAUGHT_BY_FIRST, _CAUGHT_BY_BOTH, _SPREAD, _BY_DAY = range(4)


def add_sums(total: Sums, more: Sums) -> None:
    for number, values in more.items():
        total[number] = total.get(number, 0) + values


def places_of_rows(
    chunk: list[Checked], places: Mapping[Key, int], rows: Indices | None
) -> Indices:
    """Return the place of each row's group, given the rows' numbers among all those of a chunk."""
    keys, codes = concatenated([part.keys for part in chunk if part.keys is not None])
    of_keys = np.array([places.get(key, -1) for key in keys], np.intp)
    groups: Indices = of_keys[codes if rows is None else codes[rows]]
    if groups.min(initial=0) < 0:
        raise InputError("The log gained a group between the two passes over it.")
    return groups


class PairedRows(NamedTuple):
    """The same rows, as the incumbent and as another model have scored them."""

    first: Batch
    second: Batch
    curves: Indices | None
    """The curve of each row, unless there is only one."""
    curve_count: int

    @property
    def weights(self) -> Floats:
        return self.first.weights_or_ones()

    def by_curve(self, values: Floats) -> Floats:
        if self.curves is None:
            return np.array([values.sum()])
        return weighted_counts(self.curves, values, self.curve_count)

    def spread(self, moves: Floats) -> Floats:
        """Return a row for each curve: the sum of the squares, and then that in each bucket."""
        squares = self.by_curve(moves * moves)[:, None]
        if (buckets := self.first.extras.get("units")) is None:
            return squares
        cells = buckets if self.curves is None else self.curves * BUCKETS + buckets
        by_bucket = np.bincount(cells, moves, self.curve_count * BUCKETS).reshape(-1, BUCKETS)
        return np.hstack([squares, by_bucket])

    def by_day(self, values: Floats) -> Floats:
        """Return the sums in each bucket of days, in a row for each curve."""
        # The rows without a day go to one more bucket, which is dropped.
        days = np.minimum(self.first.extras[DAYS], DAY_BUCKETS)
        cells = days if self.curves is None else self.curves * (DAY_BUCKETS + 1) + days
        sums = weighted_counts(cells, values, self.curve_count * (DAY_BUCKETS + 1))
        return sums.reshape(self.curve_count, -1)[:, :-1]


class Summand(Protocol):
    def of(self, rows: PairedRows) -> Sums: ...


class PairedRequest(NamedTuple):
    """What to sum, over the rows of which curves, and for which model beside the first."""

    summand: Summand
    curves: KeyedCurves
    model: int


class PairedSums(RowReducer[tuple[list[Sums], list[Floats]]]):
    def __init__(
        self, reader: RowReader, requests: Sequence[PairedRequest], buckets: BucketSums | None
    ) -> None:
        super().__init__(reader)
        self._summands = [(request.summand, request.model) for request in requests]
        self._is_by_group = [not request.curves.is_all_rows for request in requests]
        self._places = next(
            (request.curves.index_by_key for request in requests if not request.curves.is_all_rows),
            {},
        )
        self.buckets = buckets
        self.sums: list[Sums] = [{} for _ in requests]

    def prepare(self, chunk: list[Checked]) -> tuple[list[Sums], list[Floats]]:
        sums: list[Sums] = [{} for _ in self._summands]
        by_model = zip(*(rows.batches for rows in chunk), strict=True)
        batches = [Batch.joined(of_model) for of_model in by_model]
        groups = None
        if self._places:
            given = [len(rows.keys.codes) for rows in chunk if rows.keys is not None]
            kept = joined_kept_rows([rows.batches[0] for rows in chunk], given)
            groups = places_of_rows(chunk, self._places, kept)
        for index, (summand, model) in enumerate(self._summands):
            rows = PairedRows(batches[0], batches[model], None, 1)
            if self._is_by_group[index]:
                rows = rows._replace(curves=groups, curve_count=len(self._places))
            sums[index] = summand.of(rows)
        return sums, self.buckets.sum_chunk(chunk) if self.buckets else []

    def take(self, prepared: tuple[list[Sums], list[Floats]]) -> None:
        new_sums, of_buckets = prepared
        for sums, new in zip(self.sums, new_sums, strict=True):
            add_sums(sums, new)
        if self.buckets:
            self.buckets.add(of_buckets)

    def merge(self, other: Self) -> None:
        self.take((other.sums, other.buckets.sums if other.buckets else []))


class Influences:
    """The difference in AP, by how much each row moves it."""

    def __init__(self, first: CurveTable, second: CurveTable, *, needs_days: bool = False) -> None:
        with np.errstate(all="ignore"):
            self._first = Influence.of(first.steps)
            self._second = Influence.of(second.steps)
        self._needs_days = needs_days or first.days is not None

    def of(self, rows: PairedRows) -> Sums:
        return self.sums_of(rows, self.moves(rows))

    def moves(self, rows: PairedRows) -> Floats:
        """Return how much each row adds to the second model's lead."""
        moves = self._second.of_rows(rows.second.positive, rows.second.scores, rows.curves)
        moves -= self._first.of_rows(rows.first.positive, rows.first.scores, rows.curves)
        moves *= rows.weights
        return moves

    def sums_of(self, rows: PairedRows, moves: Floats) -> Sums:
        sums = {_SPREAD: rows.spread(moves)}
        if self._needs_days:
            sums[_BY_DAY] = rows.by_day(moves)
        return sums

    @staticmethod
    def margins(sums: Sums, table: CurveTable, confidence: float) -> Intervals:
        """Return how far below and above its estimate each curve's difference may lie."""
        z = z_score(confidence)
        variance = sums[_SPREAD][:, 0]
        if table.units is not None:
            between = between_buckets(sums[_SPREAD][:, 1:], table.units.buckets)
            variance = np.maximum(variance, between) * table.units.widening(z)
        margin = z * np.sqrt(variance)
        if table.days is None:
            return Intervals(-margin, margin)
        changes = table.days.changes_without_each_day(sums[_BY_DAY])
        effects = table.day_effects(confidence)
        return table.days.margins_of_difference(changes, Intervals(-margin, margin), effects, z)


@dataclass(frozen=True, eq=False)
class Disagreement:
    """The rows that one model's threshold flags and the other's does not."""

    first_edges: Floats
    second_edges: Floats

    def of(self, rows: PairedRows) -> Sums:
        curves = 0 if rows.curves is None else rows.curves
        by_first = rows.first.scores >= self.first_edges[curves]
        by_second = rows.second.scores >= self.second_edges[curves]
        weights = rows.weights / rows.first.extras.get(PROBABILITY, 1.0)
        positives = weights * rows.first.positive
        sums = {
            _CAUGHT_BY_FIRST: rows.by_curve(positives * by_first),
            _CAUGHT_BY_BOTH: rows.by_curve(positives * (by_first & by_second)),
        }
        if "units" in rows.first.extras:
            change = by_second - 1.0 * by_first
            worth = rows.first.extras.get("amounts", 1.0)
            of_classes = [positives * worth * change, weights * ~rows.first.positive * change]
            sums[_SPREAD] = np.array([rows.spread(moves) for moves in of_classes])
        return sums

    @staticmethod
    def caught_by_both(sums: Sums, first_caught: Floats, second_caught: Floats) -> Floats:
        """Where the counts are estimates, the labelled rows give only the share."""
        if not sums:
            return np.zeros(len(first_caught))
        labelled = sums[_CAUGHT_BY_FIRST]
        both = sums[_CAUGHT_BY_BOTH] * (first_caught / np.where(labelled > 0, labelled, 1))
        return np.minimum(both, second_caught)

    @staticmethod
    def design_effects(sums: Sums, table: CurveTable, confidence: float) -> Floats:
        """Return how many of each curve's rows count as one, where they come in units."""
        if table.units is None:
            return np.ones(len(table))
        squares = sums[_SPREAD][..., 0]
        by_bucket = sums[_SPREAD][..., 1:]
        between = between_buckets(by_bucket - by_bucket.mean(axis=-1, keepdims=True), BUCKETS)
        effects: Floats = np.max(between / np.maximum(squares, TINY), axis=0)
        return np.maximum(effects, 1.0) * table.units.widening(z_score(confidence))
