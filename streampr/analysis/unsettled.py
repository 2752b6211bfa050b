"""The reducer behind an estimate: the young rows of a log, and the delays of the settled ones."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, Self

import numpy as np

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
from streampr.stats.delays import AGES, Delays, LateLabels, nearest_ages


class Unsettled(AccumulatingReducer):
    """Counts the rows younger than `span`, with those that are not known positives as negatives."""

    def __init__(
        self, reader: RowReader, empty: Accumulator, query: Query, as_of: float, span: float
    ) -> None:
        super().__init__(reader, empty)
        self.ages: defaultdict[Key, Any] = defaultdict(float)
        """For each group, the mass of its young rows at each of `AGES`."""
        self.delays, self.late = Delays(), LateLabels()
        self._zone, self._as_of, self._span = query.zone, as_of, span
        self.maturity = query.waiting or span
        self._skips = not query.unlabelled_are_negative

    def read(self, piece: Piece) -> Checked:
        if "label" not in self.columns:
            none = label_column(np.zeros(piece.rows, np.int32), [])
            piece = replace(piece, columns=piece.columns | {"label": none})
        ages = self._as_of - instants(piece, "time", self._zone) if self._as_of < np.inf else None
        ages = np.full(piece.rows, np.inf if self._span == 0 else 0.0) if ages is None else ages
        if "arrival" in piece.columns:
            self._learn(piece.take(np.flatnonzero(ages >= self.maturity)))
        (young,) = np.nonzero(ages < self._span)
        rows = super().read(piece.take(young))
        if "arrival" in piece.columns:
            self._note_ages(rows, ages[young])
        return rows

    def merge(self, other: Self) -> None:
        self.pr.absorb(other.pr)
        self.delays.merge(other.delays)
        self.late.merge(other.late)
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
            self.late.add(arrivals - times, self._as_of - times)
        labels, codes = coded(settled.columns["label"], "label")
        self.delays.matured += settled.rows
        if self._skips and UNLABELLED in labels:
            self.delays.unlabelled += int(np.count_nonzero(codes == labels.index(UNLABELLED)))

    def _note_ages(self, rows: Checked, ages: Floats) -> None:
        [batch], (keys, codes) = rows.batches, rows.keys or ([None], np.zeros(len(ages), np.intp))
        kept = slice(None) if batch.kept is None else batch.kept
        cells = codes[kept].astype(np.int64) * len(AGES) + nearest_ages(ages[kept])
        mass = np.bincount(cells, batch.weights, len(keys) * len(AGES)).reshape(-1, len(AGES))
        for key, own in zip(keys, mass, strict=True):
            self.ages[key] += own
