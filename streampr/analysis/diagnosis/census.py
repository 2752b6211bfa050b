"""The first pass of a diagnosis: the overall curve, the periods, and a sample of the columns."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Self

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.analysis.diagnosis.slices import Feature, Sample, Slices
from streampr.columns.keys import keys_in
from streampr.columns.rows import RowReader
from streampr.columns.values import numbers
from streampr.engine.reducers import AccumulatingReducer
from streampr.inputs.arrays import Array
from streampr.inputs.batch import Checked
from streampr.inputs.errors import InputError, shown
from streampr.inputs.keys import Grouping, period_of
from streampr.inputs.roles import GROUP
from streampr.sources.raw_batches import RawBatch

MOST_PERIODS = 2000
_SAMPLE_ROWS = 20_000
_MOST_PARTS = 32
_BYTES_PER_SLICE = 10
"""To find its rows and count them, which is all that most slices of a large search ever need."""
_NUMERAL = re.compile(r"[-+]?(\.?\d|inf$)")


class Census(AccumulatingReducer):
    def __init__(
        self, reader: RowReader, empty: Accumulator, grouping: Grouping, depth: int, memory: float
    ) -> None:
        super().__init__(reader, empty)
        self.periods: set[datetime] = set()
        self._grouping = grouping
        self._depth = depth
        self._memory = memory
        self._reservoirs = [_Reservoir(len(grouping.by)), _Reservoir(len(grouping.by))]
        self._random = np.random.default_rng(0)
        self._raw_batches = 0

    @property
    def samples(self) -> list[Sample]:
        """Of the positives, and of the negatives."""
        return [reservoir.sample() for reservoir in self._reservoirs]

    def slices(self) -> Slices:
        """Return the slices of the rows so far, or refuse if they are too many even to count."""
        samples = self.samples
        columns = []
        for index, name in enumerate(self._grouping.by):
            if ranges := self._grouping.ranges_of(name):
                columns.append(Feature.in_ranges(name, ranges))
            else:
                columns.append(Feature.of(name, index, samples))
        slices = Slices(columns, self._depth)
        if len(self.periods) > MOST_PERIODS:
            cause = f"There are more periods than the {MOST_PERIODS:,} that can be searched."
            raise InputError(cause, "Give a longer period with `every=`.")
        if _BYTES_PER_SLICE * slices.count > self._memory and columns:
            widest = max(columns, key=lambda column: len(column.levels))
            raise InputError(
                f"The search would have {slices.count:,} slices or more, too many for its memory.",
                f"Drop the column {shown(widest.name)}, which has {len(widest.levels):,} values or "
                "ranges. Or give a lower `depth=` or more `memory=`.",
            )
        return slices

    def read(self, raw_batch: RawBatch) -> Checked:
        rows = super().read(raw_batch)
        [batch] = rows.batches
        places = np.arange(raw_batch.rows) if batch.kept is None else batch.kept
        if rows.keys is not None:
            used = np.flatnonzero(np.bincount(rows.keys.codes[places]))
            self.periods.update(period_of(rows.keys.values[code]) for code in used)
        with raw_batch.locating():
            for reservoir, own in zip(
                self._reservoirs, (batch.positive, ~batch.positive), strict=True
            ):
                reservoir.offer(raw_batch, places[own], self._random)
        self._raw_batches += 1
        # So that a search that is too large ends soon.
        if self._raw_batches in (32, 512) or len(self.periods) > MOST_PERIODS:
            self.slices()
        return rows

    def merge(self, other: Self) -> None:
        self.reader.merge(other.reader)
        self.pr._merge_unchecked(other.pr)
        self.periods |= other.periods
        for ours, theirs in zip(self._reservoirs, other._reservoirs, strict=True):
            ours.merge(theirs)


class _Reservoir:
    """The rows with the lowest random draws."""

    def __init__(self, columns: int) -> None:
        self._rows = 0
        self._parts = [(np.empty(0), np.empty((columns, 0), object), np.empty((columns, 0)))]
        """Draws, with the keys and the numbers of their rows. Some may be too high to stay."""

    def sample(self) -> Sample:
        self._trim()
        [(draws, keys, values)] = self._parts
        return Sample(keys, values, max(self._rows, 1) / max(len(draws), 1))

    def offer(self, raw_batch: RawBatch, rows: Array, random: np.random.Generator) -> None:
        self._rows += len(rows)
        draws = random.random(len(rows))
        # No higher draw will be among the lowest: the margin is 14 standard deviations.
        is_low = draws < 1.1 * _SAMPLE_ROWS / max(self._rows, 1)
        chosen = raw_batch.take(rows[is_low])
        keys = np.empty((len(self._parts[0][1]), chosen.rows), object)
        values = np.full(keys.shape, np.nan)
        for index in range(len(keys) if chosen.rows else 0):
            role = GROUP.at(index)
            with chosen.locating():
                distinct, codes = keys_in(chosen, role)
            keys[index] = np.array(distinct, object).take(codes)
            if all(key is None or _NUMERAL.match(str(key)) for key in distinct):
                with suppress(InputError):  # Such as versions, or dates.
                    values[index] = numbers(chosen, role)
        self._parts.append((draws[is_low], keys, values))
        if len(self._parts) > _MOST_PARTS:
            self._trim()

    def merge(self, other: "_Reservoir") -> None:
        self._rows += other._rows
        self._parts += other._parts
        self._trim()

    def _trim(self) -> None:
        if len(self._parts) > 1:
            draws, keys, values = map(np.hstack, zip(*self._parts, strict=True))
            kept = np.argsort(draws, kind="stable")[:_SAMPLE_ROWS]
            self._parts = [(draws[kept], keys.take(kept, axis=1), values.take(kept, axis=1))]
