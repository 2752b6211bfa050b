"""Ids as fingerprints of 96 bits, and tables of them that stay within a limit of memory."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from streampr.columns.ids import string_buffers
from streampr.inputs.arrays import Array, Bools, Indices
from streampr.inputs.errors import InputError
from streampr.kernels import id_loops
from streampr.kernels.plain_ids import mixed

MOST_SHARES = 1 << 10
_MOST_IDS = 1 << 31
_SLOTS_IN_CACHE = 1 << 20
_WORDS_IN_CACHE = 1 << 15
"""Scrambling takes many steps over the same words, which is quicker a block at a time."""


class Fingerprints(NamedTuple):
    """Equal for equal ids, in every process. Whole numbers never share one, and two other ids with
    a chance of about 2^-96."""

    high: Array
    """Of uint64."""
    low: Array
    """Of uint32."""

    @staticmethod
    def of(ids: pa.Array) -> "Fingerprints":
        """Take unsigned integers, or strings in which such a number means the same. No nulls."""
        low = np.zeros(len(ids), np.uint32)
        if pa.types.is_integer(ids.type):
            return Fingerprints(mixed(ids.to_numpy().astype(np.uint64), 0), low)
        prints = Fingerprints(np.empty(len(ids), np.uint64), low)
        id_loops.hash_ids(*string_buffers(ids), *prints)
        return prints

    def followed_by(self, other: "Fingerprints") -> "Fingerprints":
        """Return the fingerprints of ids of two parts."""
        both = Fingerprints(np.empty_like(self.high), np.empty_like(self.low))
        for start in range(0, len(self.high), _WORDS_IN_CACHE):
            block = slice(start, start + _WORDS_IN_CACHE)
            high, low = (
                mixed(mixed(self.high[block] + np.uint64(lane), lane) + self.low[block], lane)
                for lane in (0, 1)
            )
            both.low[block] = mixed(mixed(low ^ other.high[block], 1) + other.low[block], 1)
            both.high[block] = mixed(high + other.high[block], 0)
        return both

    def take(self, rows: Array) -> "Fingerprints":
        return Fingerprints(self.high[rows], self.low[rows])


class IdShard(NamedTuple):
    """The ids whose high word leaves this `remainder` when divided by `parts`, a power of two."""

    remainder: int = 0
    parts: int = 1

    def holds(self, high: Array) -> Bools:
        return np.asarray(high & np.uint64(self.parts - 1) == self.remainder)

    def rest(self, part: "IdShard") -> list["IdShard"]:
        """Return what is left of this share without a part of it, in shares of that size."""
        others = range(self.remainder + self.parts, part.parts, self.parts)
        return [IdShard(remainder, part.parts) for remainder in others]


class Collector:
    """Columns about the ids of a share. When they pass the limit, half of the share is let go."""

    def __init__(self, share: IdShard, limit: float) -> None:
        self.share = share
        self._limit = limit
        self._columns: list[Array] = []
        """Each has room to spare, which takes no memory until it is written. A list of small arrays
        would have to be joined, and the allocator would not give their memory back."""
        self._rows = 0

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_columns": self._filled()}

    def add(self, *columns: Array) -> None:
        """Take rows, of which the first column is their high words."""
        kept = self.share.holds(columns[0]) if self.share.parts > 1 else slice(None)
        self._columns = self._columns or [np.empty(0, column.dtype) for column in columns]
        start = self._rows
        for at, column in enumerate(columns):
            self._columns[at] = _extended(self._columns[at], start, added := column[kept])
        self._rows += len(added)
        too_many = self._rows * sum(column.itemsize for column in self._columns) > self._limit
        if too_many and self.share.parts < MOST_SHARES:
            self._narrow(2 * self.share.parts)

    def merge(self, other: "Collector") -> None:
        self._narrow(max(self.share.parts, other.share.parts))
        if other._columns:
            self.add(*other._filled())

    def pop(self, dtype: DTypeLike, *last: float) -> Array:
        """Return the next column, with any `last` value after it, and let it go."""
        column = self._columns.pop(0) if self._columns else np.empty(0, dtype)
        return _extended(column, self._rows, np.array(last, dtype))[: self._rows + len(last)]

    def _filled(self) -> list[Array]:
        return [column[: self._rows] for column in self._columns]

    def _narrow(self, parts: int) -> None:
        if parts > self.share.parts:
            self.share = self.share._replace(parts=parts)
            if earlier := self._filled():
                self._columns, self._rows = [], 0
                self.add(*earlier)


def _extended(column: Array, start: int, values: Array) -> Array:
    """Put values in a column from `start` on, or in a copy if it is too short or too narrow."""
    end, dtype = start + len(values), np.result_type(column, values)
    if end > len(column) or dtype != column.dtype:
        held, column = column[:start], np.empty(max(2 * end, min(8 * end, 1 << 25)), dtype)
        column[:start] = held
    column[start:end] = values
    return column


class IdTable:
    """Finds the place of a fingerprint among some others in O(1), for 6 more bytes each."""

    def __init__(self, prints: Fingerprints) -> None:
        self.prints, count = prints, len(prints.high)
        if count > _MOST_IDS:
            cause = f"A join cannot hold {count:,} ids at once."
            raise InputError(cause, "Give a lower `memory=`, so that it takes them in shares.")
        # Where room is cheap, a search for an id that is absent ends at its first slot.
        size = max(count * 3 // 2, min(count * 8, _SLOTS_IN_CACHE)) + 1
        self._slots, is_repeat = np.empty(size, np.uint32), np.empty(count, bool)
        id_loops.index_ids(self._slots, *prints, is_repeat)
        self.repeats = np.flatnonzero(is_repeat).astype(np.int32)
        """The places whose fingerprint also has an earlier one."""

    def __len__(self) -> int:
        return len(self.prints.high)

    def find(self, prints: Fingerprints) -> Indices:
        """Return the first place of each fingerprint, or -1."""
        places = np.empty(len(prints.high), np.intp)
        id_loops.find_ids(self._slots, *self.prints, *prints, places)
        return places
