"""The reducer behind an estimate: the young rows of a log, and the delays of the settled ones."""

import math
import zlib
from collections import defaultdict
from typing import Self

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.columns.ids import id_texts
from streampr.columns.labels import labels_in, with_labels
from streampr.columns.rows import RowReader
from streampr.columns.times import instants
from streampr.engine.query import Query
from streampr.engine.reducers import AccumulatingReducer
from streampr.inputs.arrays import Floats, Indices
from streampr.inputs.batch import Checked
from streampr.inputs.keys import Key
from streampr.inputs.labels import Verdict
from streampr.inputs.roles import ARRIVAL, LABEL, SAMPLING_PROBABILITY, TIME, UNIT
from streampr.sources.pieces import Piece
from streampr.stats.delays import AGES, NO_POSITIVES, Delays, Positives, nearest_ages
from streampr.stats.early import AgeTable, EarlyPositives
from streampr.stats.maturity import LateLabels

_MOST_YOUNG = 200_000
_MOST_PARTS = 32


class Ages:
    """How old some young rows are, and the known positives among them."""

    def __init__(self) -> None:
        self._cells: list[tuple[Indices, Floats]] = []
        """Places in a flat `AgeTable`, and their mass. Most of a small group's table is empty."""
        self._known: list[EarlyPositives] = []

    def table(self, edges: Floats) -> AgeTable:
        mass = np.zeros((len(AGES), len(edges) + 1))
        for cells, own in self._cells:
            mass.reshape(-1)[cells] += own
        return AgeTable(edges, mass)

    @property
    def positives(self) -> EarlyPositives:
        return EarlyPositives.joined(self._known)

    def add(self, cells: Indices, mass: Floats, positives: EarlyPositives) -> None:
        self._cells.append((cells, mass))
        self._known.append(positives)
        if len(self._cells) > _MOST_PARTS or len(positives.mass) > 2 * _MOST_YOUNG:
            self._cells = [_summed(*map(np.concatenate, zip(*self._cells, strict=True)))]
            known = self.positives
            self._known = [
                known.thinned(_MOST_YOUNG) if len(known.mass) > 2 * _MOST_YOUNG else known
            ]

    def merge(self, other: "Ages") -> None:
        for cells, positives in zip(other._cells, other._known, strict=True):
            self.add(*cells, positives)


def _summed(cells: Indices, weights: Floats | None) -> tuple[Indices, Floats]:
    """Return the distinct cells, ascending, and the mass in each."""
    if weights is None:
        distinct, counts = np.unique(cells, return_counts=True)
        return distinct, counts.astype(float)
    distinct, places = np.unique(cells, return_inverse=True)
    return distinct, np.bincount(places, weights).astype(float)


class Unsettled(AccumulatingReducer):
    """Counts the rows younger than `span`, with those that are not known positives as negatives."""

    def __init__(
        self,
        reader: RowReader,
        empty: Accumulator,
        query: Query,
        as_of: float,
        span: float,
        strata: Floats,
    ) -> None:
        super().__init__(reader, empty)
        self.strata = strata
        """The scores that part the strata in which ages are counted."""
        self.ages: defaultdict[Key, Ages] = defaultdict(Ages)
        """By group."""
        self.maturity = query.waiting or span
        self.delays, self.late = Delays(), LateLabels(self.maturity, as_of)
        self.young = NO_POSITIVES
        """The known positives that are not settled, which show when labels came of late."""
        self.first_time, self.last_time = math.inf, -math.inf
        """Of the rows that are counted, if they have times."""
        self._zone, self._as_of, self._span = query.zone, as_of, span
        self._skips = not query.unlabelled_are_negative

    def read(self, piece: Piece) -> Checked:
        piece.columns.pop(
            SAMPLING_PROBABILITY, None
        )  # Young rows count whether or not they were drawn.
        if LABEL not in self.columns:
            piece = with_labels(piece, np.zeros(piece.rows, np.int32), [Verdict.NEGATIVE])
        times = instants(piece, TIME, self._zone) if TIME in piece.columns else None
        ages = np.full(piece.rows, np.inf if self._span == 0 else 0.0)
        if times is not None and self._as_of < np.inf:
            ages = self._as_of - times
        if ARRIVAL in piece.columns:
            self._learn(piece.take(np.flatnonzero(ages >= self.maturity)))
            self._note_young(self._positives(piece.take(np.flatnonzero(ages < self.maturity))))
        (young,) = np.nonzero(ages < self._span)
        rows = super().read(piece.take(young))
        if times is not None:
            self.first_time = float(np.fmin.reduce(times[young], initial=self.first_time))
            self.last_time = float(np.fmax.reduce(times[young], initial=self.last_time))
        if ARRIVAL in piece.columns:
            self._note_ages(rows, ages[young])
        return rows

    def merge(self, other: Self) -> None:
        self.pr.absorb(other.pr)
        self.delays.merge(other.delays)
        self.late.merge(other.late)
        self._note_young(other.young)
        self.first_time = min(self.first_time, other.first_time)
        self.last_time = max(self.last_time, other.last_time)
        for key, ages in other.ages.items():
            self.ages[key].merge(ages)

    def _positives(self, piece: Piece) -> Positives:
        [batch] = super().read(piece).batches
        rows = np.flatnonzero(batch.positive) if batch.kept is None else batch.kept[batch.positive]
        if not len(rows):
            return NO_POSITIVES
        own, units = piece.take(rows), np.zeros(len(rows))
        times = instants(own, TIME, self._zone)
        delays = np.maximum(own.columns[ARRIVAL].to_numpy(zero_copy_only=False) - times, 0)
        if UNIT in own.columns:
            texts = id_texts(own.columns[UNIT]).fill_null("").to_pylist()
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
        self.late.add_rows(instants(settled, TIME, self._zone))
        self.late.add_positives(positives.times, positives.delays)
        self.delays.matured += settled.rows
        if self._skips:
            labels, codes = labels_in(settled)
            is_unlabelled = np.array([label is Verdict.NEGATIVE for label in labels], bool)
            self.delays.unlabelled += int(np.count_nonzero(is_unlabelled.take(codes)))

    def _note_ages(self, rows: Checked, ages: Floats) -> None:
        [batch], (keys, codes) = rows.batches, rows.keys or ([None], np.zeros(len(ages), np.intp))
        kept = slice(None) if batch.kept is None else batch.kept
        codes, places = codes[kept].astype(np.int64), nearest_ages(ages[kept])
        width, strata = len(self.strata) + 1, self.strata.searchsorted(batch.scores, "right")
        cells, mass = _summed((codes * len(AGES) + places) * width + strata, batch.weights)
        groups, cells = np.divmod(cells, len(AGES) * width)
        (known,) = np.nonzero(batch.positive)
        known = known[codes[known].argsort(kind="stable")]
        ends, known_ends = (
            own.searchsorted(range(len(keys) + 1)) for own in (groups, codes[known])
        )
        for code in np.flatnonzero(np.diff(ends)):
            part, own = slice(*ends[code : code + 2]), known[slice(*known_ends[code : code + 2])]
            weights = np.ones(len(own)) if batch.weights is None else batch.weights[own]
            positives = EarlyPositives(batch.scores[own], places[own], weights)
            self.ages[keys[code]].add(cells[part], mass[part], positives)
