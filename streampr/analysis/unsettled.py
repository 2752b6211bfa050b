"""The reducer behind an estimate: the young rows of a log, and the delays of the settled ones."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, Self

import numpy as np

from streampr.accumulators import protocol
from streampr.accumulators.base import Accumulator
from streampr.columns.labels import UNLABELLED, label_column
from streampr.columns.rows import RowReader
from streampr.columns.times import instants
from streampr.columns.values import coded
from streampr.engine.query import Query
from streampr.engine.reducers import AccumulatingReducer
from streampr.inputs.arrays import Floats
from streampr.inputs.batch import Checked
from streampr.inputs.keys import Key
from streampr.sources.pieces import Piece
from streampr.stats.delays import Delays

AGES = np.geomspace(1e-2, 1e10, 1024)
"""Seconds. A row's age is taken as the nearest of these, which is within 1.4%."""
_BETWEEN_AGES = np.sqrt(AGES[:-1] * AGES[1:])


class Unsettled(AccumulatingReducer):
    """Counts the rows younger than `span`, with those that are not known positives as negatives."""

    def __init__(
        self, reader: RowReader, empty: Accumulator, query: Query, as_of: float, span: float
    ) -> None:
        super().__init__(reader, empty)
        self.ages: defaultdict[Key, Any] = defaultdict(float)
        """For each group, the mass of its young rows at each of `AGES`."""
        self.delays = Delays()
        self._zone, self._as_of, self._span = query.zone, as_of, span
        self._maturity = query.waiting or span
        self._skips = not query.unlabelled_are_negative
        self._settled = np.zeros(2)
        """How many settled rows there are, and how many of them never got a label."""

    @property
    def labelled_share(self) -> float:
        """The share of rows that get a label in the end, where the others are skipped."""
        rows, unlabelled = self._settled
        return float(1 - unlabelled / rows) if rows else 1.0

    def read(self, piece: Piece) -> Checked:
        if "label" not in self.columns:
            none = label_column(np.zeros(piece.rows, np.int32), [])
            piece = replace(piece, columns=piece.columns | {"label": none})
        ages = self._as_of - instants(piece, "time", self._zone) if self._as_of < np.inf else None
        ages = np.full(piece.rows, np.inf if self._span == 0 else 0.0) if ages is None else ages
        if "arrival" in piece.columns:
            self._learn(piece.take(np.flatnonzero(ages >= self._maturity)))
        (young,) = np.nonzero(ages < self._span)
        rows = super().read(piece.take(young))
        if "arrival" in piece.columns:
            self._note_ages(rows, ages[young])
        return rows

    def merge(self, other: Self) -> None:
        protocol.absorb(self.pr, other.pr)
        self.delays.add(*other.delays.columns)
        self._settled += other._settled
        for key, mass in other.ages.items():
            self.ages[key] += mass

    def _learn(self, settled: Piece) -> None:
        [batch] = super().read(settled).batches
        rows = np.flatnonzero(batch.positive) if batch.kept is None else batch.kept[batch.positive]
        if len(rows):
            positives = settled.take(rows)
            times = instants(positives, "time", self._zone)
            arrivals = positives.columns["arrival"].to_numpy(zero_copy_only=False)
            self.delays.add(times, batch.scores[batch.positive], arrivals - times)
        labels, codes = coded(settled.columns["label"], "label")
        if self._skips:
            absent = (
                np.count_nonzero(codes == labels.index(UNLABELLED)) if UNLABELLED in labels else 0
            )
            self._settled += np.array([settled.rows, absent])

    def _note_ages(self, rows: Checked, ages: Floats) -> None:
        [batch], (keys, codes) = rows.batches, rows.keys or ([None], np.zeros(len(ages), np.intp))
        kept = slice(None) if batch.kept is None else batch.kept
        cells = codes[kept].astype(np.int64) * len(AGES) + _BETWEEN_AGES.searchsorted(ages[kept])
        mass = np.bincount(cells, batch.weights, len(keys) * len(AGES)).reshape(-1, len(AGES))
        for key, own in zip(keys, mass, strict=True):
            self.ages[key] += own
