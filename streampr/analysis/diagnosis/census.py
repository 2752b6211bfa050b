"""The first pass of a diagnosis: the overall curve, the periods, and a sample of the columns.

The sample decides which values and ranges of each column become slices.
"""

import re
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple, Self

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.analysis.diagnosis.features import ClassSample, Feature
from streampr.analysis.diagnosis.slices import Slices
from streampr.columns.keys import keys_in
from streampr.columns.rows import RowReader
from streampr.columns.values import numbers
from streampr.engine.reducers import AccumulatingReducer
from streampr.inputs.arrays import Array, Floats, Indices
from streampr.inputs.batch import Checked
from streampr.inputs.errors import InputError, shown
from streampr.inputs.keys import Grouping, period_of
from streampr.inputs.roles import GROUP
from streampr.sources.raw_batches import RawBatch

_MOST_PERIODS = 2000
"""That is over five years of days. A search's time and memory grow with the periods."""
_BYTES_PER_SLICE = 10
"""The memory to find a slice's rows and count them, which is all that most slices ever need."""
_EARLY_CHECKS = (32, 512)
"""After so many batches the size of the search is checked, so that one too large ends soon."""

_SAMPLE_ROWS = 20_000
"""The sampled rows of each class. More would place the cuts better, and slow the first pass."""
_DRAW_MARGIN = 1.1
"""Of n uniform draws, those under 1.1 * `_SAMPLE_ROWS` / n are 22,000 on average, which is 14
standard deviations more than the sample needs. So no higher draw will be among the lowest."""
_MOST_PARTS = 32
"""A reservoir is trimmed when it has more parts. Trimming sorts and copies all its rows."""
_NUMERAL = re.compile(r"[-+]?(\.?\d|inf$)")
"""Matches the start of any text that may be a number."""


class Census(AccumulatingReducer):
    """The reducer that counts all rows in `pr`, notes their periods, and samples each class."""

    def __init__(
        self, reader: RowReader, empty: Accumulator, grouping: Grouping, depth: int, memory: float
    ) -> None:
        """Make a census that has no rows yet.

        Args:
            reader: Reads the rows, with their periods for keys.
            empty: The accumulator to count the rows in a copy of.
            grouping: The columns to search, and any ranges that the user has cut them into.
            depth: The most columns that one slice may name.
            memory: The bytes that the search may use.
        """
        super().__init__(reader, empty)
        self.periods: set[datetime] = set()
        self.positives = _Reservoir(len(grouping.by))
        self.negatives = _Reservoir(len(grouping.by))
        self._grouping = grouping
        self._depth = depth
        self._memory = memory
        self._rng = np.random.default_rng(0)  # Seeded, so that every run has the same slices.
        self._batch_count = 0

    def slices(self) -> Slices:
        """Return the slices of the rows so far, or raise if the search would be too large."""
        positives = self.positives.sample()
        negatives = self.negatives.sample()
        columns = []
        for index, name in enumerate(self._grouping.by):
            ranges = self._grouping.ranges_of(name)
            if ranges:
                columns.append(Feature.from_ranges(name, ranges))
            else:
                columns.append(Feature.from_samples(name, index, positives, negatives))
        slices = Slices(columns, self._depth)
        self._require_room(slices)
        return slices

    def read(self, raw_batch: RawBatch) -> Checked:
        rows = super().read(raw_batch)
        [batch] = rows.batches
        kept_rows = np.arange(raw_batch.rows) if batch.kept is None else batch.kept
        if rows.keys is not None:
            used_codes = np.flatnonzero(np.bincount(rows.keys.codes[kept_rows]))
            self.periods.update(period_of(rows.keys.values[code]) for code in used_codes)
        with raw_batch.locating():
            self.positives.offer(raw_batch, kept_rows[batch.positive], self._rng)
            self.negatives.offer(raw_batch, kept_rows[~batch.positive], self._rng)

        self._batch_count += 1
        if self._batch_count in _EARLY_CHECKS or len(self.periods) > _MOST_PERIODS:
            self.slices()  # It raises if the search is already too large.
        return rows

    def merge(self, other: Self) -> None:
        self.reader.merge(other.reader)
        self.pr._merge_unchecked(other.pr)
        self.periods |= other.periods
        self.positives.merge(other.positives)
        self.negatives.merge(other.negatives)

    def _require_room(self, slices: Slices) -> None:
        """Raise if there are too many periods to search, or too many slices even to count."""
        if len(self.periods) > _MOST_PERIODS:
            cause = f"There are more periods than the {_MOST_PERIODS:,} that can be searched."
            raise InputError(cause, "Give a longer period with `every=`.")
        if _BYTES_PER_SLICE * slices.count > self._memory and slices.columns:
            widest = max(slices.columns, key=lambda column: len(column.levels))
            raise InputError(
                f"The search would have {slices.count:,} slices or more, too many for its memory.",
                f"Drop the column {shown(widest.name)}, which has {len(widest.levels):,} values or "
                "ranges. Or give a lower `depth=` or more `memory=`.",
            )


class _SampleCandidates(NamedTuple):
    """Rows that may stay in a sample. `keys` and `numbers` are as in `ClassSample`."""

    draws: Floats
    keys: Array
    numbers: Floats


class _Reservoir:
    """A uniform sample of a stream's rows: each gets a random draw, and the lowest draws stay."""

    def __init__(self, column_count: int) -> None:
        self._column_count = column_count
        self._offered_rows = 0
        no_rows = _SampleCandidates(
            draws=np.empty(0),
            keys=np.empty((column_count, 0), object),
            numbers=np.empty((column_count, 0)),
        )
        self._parts = [no_rows]
        """The sample at the last trim, and then the candidates of each batch since."""

    def sample(self) -> ClassSample:
        """Return the sample of all rows so far."""
        self._trim()
        [kept] = self._parts
        stands_for = max(self._offered_rows, 1) / max(len(kept.draws), 1)
        return ClassSample(keys=kept.keys, numbers=kept.numbers, stands_for=stands_for)

    def offer(self, raw_batch: RawBatch, rows: Indices, rng: np.random.Generator) -> None:
        """Give some rows of a batch their draws, and read the columns of those that may stay."""
        self._offered_rows += len(rows)
        draws = rng.random(len(rows))
        may_stay = draws < _DRAW_MARGIN * _SAMPLE_ROWS / max(self._offered_rows, 1)
        self._parts.append(self._read(raw_batch.take(rows[may_stay]), draws[may_stay]))
        if len(self._parts) > _MOST_PARTS:
            self._trim()

    def merge(self, other: "_Reservoir") -> None:
        self._offered_rows += other._offered_rows
        self._parts += other._parts
        self._trim()

    def _read(self, raw_batch: RawBatch, draws: Floats) -> _SampleCandidates:
        """Read every column as keys, and also as numbers if all its values are numbers."""
        shape = (self._column_count, raw_batch.rows)
        candidates = _SampleCandidates(draws, np.empty(shape, object), np.full(shape, np.nan))
        if not raw_batch.rows:
            return candidates
        for column in range(self._column_count):
            role = GROUP.at(column)
            with raw_batch.locating():
                distinct_keys, key_of_row = keys_in(raw_batch, role)
            candidates.keys[column] = np.array(distinct_keys, object).take(key_of_row)
            if all(key is None or _NUMERAL.match(str(key)) for key in distinct_keys):
                with suppress(InputError):  # Versions and dates only start like numbers.
                    candidates.numbers[column] = numbers(raw_batch, role)
        return candidates

    def _trim(self) -> None:
        """Join the parts, and keep the rows with the lowest draws."""
        if len(self._parts) == 1:
            return
        draws = np.hstack([part.draws for part in self._parts])
        lowest = np.argsort(draws, kind="stable")[:_SAMPLE_ROWS]
        kept = _SampleCandidates(
            draws=draws[lowest],
            keys=np.hstack([part.keys for part in self._parts]).take(lowest, axis=1),
            numbers=np.hstack([part.numbers for part in self._parts]).take(lowest, axis=1),
        )
        self._parts = [kept]
