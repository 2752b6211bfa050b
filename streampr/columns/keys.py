"""The key of each row of a log, the same whichever way the log stored its parts."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.accumulators import grouped
from streampr.accumulators.traffic import Traffic
from streampr.columns.periods import Periods, as_zone
from streampr.columns.times import is_missing, period_numbers, periods_of, unreadable_time
from streampr.columns.values import as_categorical, as_numpy, has_dictionary, numbers
from streampr.inputs.arrays import Bools, first
from streampr.inputs.batch import MISSING, Batch
from streampr.inputs.errors import RowError
from streampr.inputs.keys import Grouping, Key, combined, parse_key, parts_of
from streampr.inputs.labels import Categorical, Value
from streampr.inputs.numbers import as_floats
from streampr.inputs.ranges import Ranges
from streampr.inputs.roles import GROUP, TIME, Role
from streampr.sources.raw_batches import RawBatch

_FEW_KEYS = 10_000
"""Python parses this many keys in a few milliseconds, so they need none of the shortcuts here."""
_SAMPLED_TIMES = 256
"""So many of a batch's times show roughly how long a stretch it covers."""
_ROWS_PER_OWN_CODE = 100
"""Whole numbers serve as their own codes if there are so many rows for each number in their range.
The keys that are made for unused numbers then cost little."""


class KeyReader:
    """Reads keys: the values of some columns, followed by the period of a time column."""

    def __init__(self, grouping: Grouping) -> None:
        self._columns: list[_KeyColumn | _RangeColumn] = []
        self.roles_of_values: list[Role] = []
        """The columns in which each value is a group, so that they may have too many."""
        for index, name in enumerate(grouping.by):
            role = GROUP.at(index)
            if ranges := grouping.ranges_of(name):
                self._columns.append(_RangeColumn(role, ranges))
            else:
                self._columns.append(_KeyColumn(role))
                self.roles_of_values.append(role)
        self._query = GROUP.at(len(grouping.by) - 1) if grouping.has_queries else None
        self.periods: Periods | None = None
        if grouping.every:
            self.periods = Periods.of(grouping.every, as_zone(grouping.timezone))
        self.traffic = Traffic()
        """How the rows so far are spread within their periods. A scan puts it in the origin."""

    def read(self, raw_batch: RawBatch, batch: Batch) -> Categorical[Key]:
        """Return every row's key. Raise if a row that `batch` counts lacks its query or time.

        This also adds the rows to `traffic`, so it is called once for each batch.
        """
        parts = [column.read(raw_batch) for column in self._columns]
        if self._query is not None:
            row = _first_without_key(parts[-1], batch)
            if row is not None:
                raise RowError(self._query, row, None, MISSING)
        if self.periods:
            starts, traffic = periods_of(raw_batch, TIME, self.periods)
            self.traffic = self.traffic.plus(traffic)
            row = _first_without_key(starts, batch)
            if row is not None:
                raise unreadable_time(raw_batch, TIME, row)
            parts.append(Categorical([*starts.values], starts.codes))
        return combined(parts) if len(parts) > 1 else parts[0]

    def gaps(self, raw_batch: RawBatch) -> Bools | None:
        """Return which rows lack their time or their query, if a key needs either."""
        gaps = is_missing(raw_batch.columns[TIME]) if self.periods else None
        if self._query is None:
            return gaps
        queries = keys_in(raw_batch, self._query)
        lacks_query = np.array([key is None for key in queries.values], bool).take(queries.codes)
        return lacks_query if gaps is None else gaps | lacks_query

    def without_timeless(self, batch: Batch, keys: Categorical[Key]) -> Batch:
        """Return a batch without those of its unlabelled rows that are in no period."""
        unlabelled = batch.unlabelled
        if unlabelled is None or unlabelled.kept is None or not self.periods:
            return batch
        key_lacks_period = [parts_of(key)[-1] is None for key in keys.values]
        if not any(key_lacks_period):
            return batch
        row_lacks_period = np.take(key_lacks_period, keys.codes[unlabelled.kept])
        return batch._replace(unlabelled=unlabelled.take(np.flatnonzero(~row_lacks_period)))


def _first_without_key(keys: Categorical[Value], batch: Batch) -> int | None:
    """Return the first row that is counted and has None for a key, if there is one."""
    if None not in keys.values:
        return None
    rows = np.arange(len(keys.codes)) if batch.kept is None else batch.kept
    lacks_key = np.array([key is None for key in keys.values]).take(keys.codes[rows])
    return int(rows[first(lacks_key)]) if lacks_key.any() else None


class _RangeColumn:
    """Reads a column of numbers as the ranges that they lie in."""

    def __init__(self, role: Role, ranges: Ranges) -> None:
        self._role = role
        self._ranges = ranges
        self._keys: list[Key] = [*ranges.keys]

    def read(self, raw_batch: RawBatch) -> Categorical[Key]:
        values = as_floats(numbers(raw_batch, self._role), self._role)
        return Categorical(self._keys, self._ranges.places_of(values).astype(np.uint32))


class _KeyColumn:
    """Reads one column. Once it has many keys, Python sees each of their spellings only once."""

    def __init__(self, role: Role) -> None:
        self._role = role
        self._spellings = pa.nulls(0)
        """The distinct values so far, as the log has them. It stays empty while they are few."""
        self._keys: list[Key] = []
        """The key of each of those spellings."""

    def read(self, raw_batch: RawBatch) -> Categorical[Key]:
        column = raw_batch.columns[self._role]
        if not self._keys or column.type != self._spellings.type:
            keys = keys_in(raw_batch, self._role)
            if len(keys.values) <= _FEW_KEYS or has_dictionary(column):
                return keys
            self._spellings = column[:0]
            self._keys = []

        # With the known spellings put first, they keep their codes, and new ones follow them.
        known_count = len(self._keys)
        known_and_new = pa.concat_arrays([self._spellings, column])
        encoded = pc.dictionary_encode(known_and_new, null_encoding="encode")
        new_spellings = encoded.dictionary[known_count:]
        if len(new_spellings):
            try:
                new_values = as_categorical(new_spellings, self._role).values
                new_keys = [parse_key(value) for value in new_values]
            except RowError:
                return keys_in(raw_batch, self._role)  # The same error, with its row.
            self._keys = self._keys + new_keys  # A new list, as earlier batches hold the old one.
            self._spellings = encoded.dictionary
        codes = encoded.indices.to_numpy()[known_count:]
        return Categorical(self._keys, codes.view(np.uint32))


def refusing_ids(
    raw_batches: Iterable[RawBatch], roles: Sequence[Role], periods: Periods | None = None
) -> Iterator[RawBatch]:
    """Yield the batches, or refuse at once if they have so many keys that those must be ids.

    Batches are held back while over a quarter of their rows have a key of their own, and only Arrow
    and NumPy look at those: making a million groups in Python, just to refuse them, would take 20
    seconds.
    """
    raw_batches = iter(raw_batches)
    held_back: list[RawBatch] = []
    key_tables: list[pa.Table] = []
    rows = 0
    rows_at_next_count = 0
    for raw_batch in raw_batches:
        if periods and not held_back and _has_few_periods(raw_batch, periods):
            periods = None
        held_back.append(raw_batch)
        if not roles and not periods:
            break
        key_tables.append(_key_columns(raw_batch, roles, periods))
        rows += raw_batch.rows
        if rows > rows_at_next_count:
            distinct = _count_distinct(key_tables)
            grouped.require_room(distinct)
            if distinct < max(rows // 4, _FEW_KEYS):
                break
            # The limit cannot be passed sooner, even if every further row has a new key.
            rows_at_next_count = rows + grouped.MAX_GROUPS - distinct

    # Nothing is kept for longer than it is needed, as this generator lives for the whole scan.
    key_tables.clear()
    while held_back:
        yield held_back.pop(0)
    yield from raw_batches


def _has_few_periods(raw_batch: RawBatch, periods: Periods) -> bool:
    """Say whether a few of a batch's times span so few periods that the rest need no look."""
    step = raw_batch.rows // _SAMPLED_TIMES + 1
    sample = raw_batch.take(np.arange(0, raw_batch.rows, step))
    numbers = period_numbers(sample, TIME, periods)
    numbers = numbers[~np.isnan(numbers)]
    return len(numbers) > 0 and float(np.ptp(numbers)) + 1 < _FEW_KEYS


def _key_columns(raw_batch: RawBatch, roles: Sequence[Role], periods: Periods | None) -> pa.Table:
    """Return a column for each part of the rows' keys, without the rows of an unknown period."""
    columns = {str(role): raw_batch.columns[role] for role in roles}
    if periods is None:
        return pa.table(columns)
    numbers = period_numbers(raw_batch, TIME, periods)
    return pa.table(columns | {str(TIME): numbers}).filter(~np.isnan(numbers))


def _count_distinct(keys: Sequence[pa.Table]) -> int:
    try:
        table = pa.concat_tables(keys)
        if table.num_columns == 1:  # Several times as fast.
            return len(table.column(0).unique())
        return len(table.group_by(table.column_names, use_threads=False).aggregate([]))
    except pa.ArrowException:  # The files' types differ, or a key is no single value.
        return 0


def keys_in(raw_batch: RawBatch, role: Role) -> Categorical[Key]:
    """Return the keys in one column. Some of the distinct keys may belong to no row."""
    column = raw_batch.columns[role]
    if pa.types.is_signed_integer(column.type) and len(column) and not column.null_count:
        numbers = as_numpy(column)
        low = int(numbers.min())
        high = int(numbers.max())
        if high - low < len(numbers) // _ROWS_PER_OWN_CODE:
            codes = np.subtract(numbers, np.int64(low), dtype=np.uint32, casting="unsafe")
            return Categorical(list(range(low, high + 1)), codes)
    values, codes = as_categorical(column, role)
    return Categorical(list(map(parse_key, values)), codes)
