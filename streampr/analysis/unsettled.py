"""The reducer behind an estimate: the young rows of a log, and the delays of the settled ones."""

import zlib
from collections import defaultdict
from dataclasses import replace
from typing import Any, Self

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.columns.ids import id_texts
from streampr.columns.labels import UNLABELLED, label_column
from streampr.columns.rows import RowReader
from streampr.columns.times import instants
from streampr.columns.values import coded
from streampr.engine.query import Query
from streampr.engine.reducers import AccumulatingReducer
from streampr.inputs.arrays import Floats
from streampr.inputs.batch import PROBABILITY, Checked
from streampr.inputs.keys import Key
from streampr.sources.pieces import Piece
from streampr.stats.delays import AGES, NO_POSITIVES, Delays, LateLabels, Positives, nearest_ages

_MOST_YOUNG = 200_000


class Unsettled(AccumulatingReducer):
    """Counts the rows younger than `span`, with those that are not known positives as negatives."""

    def __init__(
        self, reader: RowReader, empty: Accumulator, query: Query, as_of: float, span: float
    ) -> None:
        super().__init__(reader, empty)
        self.ages: defaultdict[Key, Any] = defaultdict(float)
        """For each group, the mass of its young rows at each of `AGES`."""
        self.delays, self.late = Delays(), LateLabels()
        self.young = NO_POSITIVES
        """The known positives that are not settled, which show when labels came of late."""
        self._zone, self._as_of, self._span = query.zone, as_of, span
        self.maturity = query.waiting or span
        self._skips = not query.unlabelled_are_negative

    def read(self, piece: Piece) -> Checked:
        piece.columns.pop(PROBABILITY, None)  # Young rows count whether or not they were drawn.
        if "label" not in self.columns:
            none = label_column(np.zeros(piece.rows, np.int32), [])
            piece = replace(piece, columns=piece.columns | {"label": none})
        ages = self._as_of - instants(piece, "time", self._zone) if self._as_of < np.inf else None
        ages = np.full(piece.rows, np.inf if self._span == 0 else 0.0) if ages is None else ages
        if "arrival" in piece.columns:
            self._learn(piece.take(np.flatnonzero(ages >= self.maturity)))
            self._note_young(self._positives(piece.take(np.flatnonzero(ages < self.maturity))))
        (young,) = np.nonzero(ages < self._span)
        rows = super().read(piece.take(young))
        if "arrival" in piece.columns:
            self._note_ages(rows, ages[young])
        return rows

    def merge(self, other: Self) -> None:
        self.pr.absorb(other.pr)
        self.delays.merge(other.delays)
        self.late.merge(other.late)
        self._note_young(other.young)
        for key, mass in other.ages.items():
            self.ages[key] += mass

    def _positives(self, piece: Piece) -> Positives:
        [batch] = super().read(piece).batches
        rows = np.flatnonzero(batch.positive) if batch.kept is None else batch.kept[batch.positive]
        if not len(rows):
            return NO_POSITIVES
        own, units = piece.take(rows), np.zeros(len(rows))
        times = instants(own, "time", self._zone)
        delays = np.maximum(own.columns["arrival"].to_numpy(zero_copy_only=False) - times, 0)
        if "unit" in own.columns:
            texts = id_texts(own.columns["unit"]).fill_null("").to_pylist()
            units[:] = [zlib.crc32(text.encode()) for text in texts]
        return Positives(times, batch.scores[batch.positive], delays, units)

    def _note_young(self, new: Positives) -> None:
        self.young = young = self.young.plus(new.at(~np.isnan(new.delays)))
        if len(young.times) > _MOST_YOUNG:  # The latest among close scores are enough.
            ranks = young.scores.argsort().argsort() * (_MOST_YOUNG // 2) // len(young.times)
            order = np.lexsort([young.arrivals, ranks])
            kept = young.at(order[np.diff(ranks[order], append=-1) != 0])
            self.young = kept._replace(units=np.zeros(len(kept.times)))

    def _learn(self, settled: Piece) -> None:
        self.delays.add(positives := self._positives(settled))
        self.late.add(positives.delays, self._as_of - positives.times)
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
