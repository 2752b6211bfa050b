"""Ids as fingerprints of 96 bits, and tables of them that stay within a limit of memory.

The joins of this folder compare fingerprints and never the ids themselves, so an id of any length
takes 12 bytes. If the ids do not fit in memory, a join goes through them one *shard* at a time.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from streampr.columns.ids import string_buffers
from streampr.inputs.arrays import Array, Bools, Indices
from streampr.inputs.errors import InputError
from streampr.kernels import id_loops
from streampr.kernels.plain_ids import mixed

MOST_SHARDS = 1 << 10
"""The most shards that ids are split into. Each costs a pass, so beyond it memory is exceeded."""
_MOST_IDS = 1 << 31
"""The most ids in one table, whose places have to fit in an int32."""
_SLOTS_IN_CACHE = 1 << 20
"""Up to so many slots (4 MiB), a table is kept sparse. More would cost memory and cache misses."""
_WORDS_IN_CACHE = 1 << 15
"""Scrambling takes many steps over the same words, which is quicker in blocks of 256 KiB."""
_MOST_ROWS_OF_FAST_GROWTH = 1 << 25
"""Up to so many rows a column grows eightfold, which saves copies. Beyond, it only doubles."""


class Fingerprints(NamedTuple):
    """The fingerprints of some ids, each in two words.

    Equal ids have equal fingerprints, in every process. Two whole numbers never share a
    fingerprint, and two other ids do with a chance of about 2^-96.
    """

    high: Array
    """The high words, as uint64."""
    low: Array
    """The low words, as uint32."""

    @staticmethod
    def from_ids(ids: pa.Array) -> "Fingerprints":
        """Return the fingerprints of unsigned integers or of strings, without nulls.

        A string that spells a whole number gets the fingerprint of that number.
        """
        low = np.zeros(len(ids), np.uint32)
        if pa.types.is_integer(ids.type):
            high = mixed(ids.to_numpy().astype(np.uint64), lane=0)
        else:
            high = np.empty(len(ids), np.uint64)
            id_loops.hash_ids(*string_buffers(ids), high, low)
        return Fingerprints(high=high, low=low)

    def followed_by(self, other: "Fingerprints") -> "Fingerprints":
        """Return the fingerprints of ids of two columns, given each column's fingerprints.

        The first column's words are scrambled in two ways, called lanes, and the second column's
        words are then mixed in. So the order of the columns matters. States keep samples of high
        words, so these steps must not change.
        """
        combined = Fingerprints(high=np.empty_like(self.high), low=np.empty_like(self.low))
        for start in range(0, len(self.high), _WORDS_IN_CACHE):
            block = slice(start, start + _WORDS_IN_CACHE)
            high = _folded(self.high[block], self.low[block], lane=0)
            combined.high[block] = mixed(high + other.high[block], lane=0)
            low = _folded(self.high[block], self.low[block], lane=1)
            low = mixed(low ^ other.high[block], lane=1)
            combined.low[block] = mixed(low + other.low[block], lane=1)  # Its lowest 32 bits.
        return combined

    def take(self, rows: Array) -> "Fingerprints":
        """Return the fingerprints of some rows, given as places or as a mask."""
        return Fingerprints(high=self.high[rows], low=self.low[rows])


def _folded(high: Array, low: Array, lane: int) -> Array:
    """Scramble the two words of each fingerprint into one new uint64."""
    scrambled_high = mixed(high + np.uint64(lane), lane)
    return mixed(scrambled_high + low, lane)


class IdShard(NamedTuple):
    """The ids whose high word leaves this `remainder` when divided by `parts`, a power of two.

    The default is the shard of all ids.
    """

    remainder: int = 0
    parts: int = 1

    def holds(self, high: Array) -> Bools:
        """Return which of some high words are those of ids in this shard."""
        remainders = high & np.uint64(self.parts - 1)
        return np.asarray(remainders == self.remainder)

    def rest(self, part: "IdShard") -> list["IdShard"]:
        """Return what is left of this shard without `part`, in shards of the size of `part`.

        `part` must have this shard's remainder, as the shard that a `ShardCollector` ends with has.

        >>> [shard.remainder for shard in IdShard(1, parts=2).rest(IdShard(1, parts=8))]
        [3, 5, 7]
        """
        remainders = range(self.remainder + self.parts, part.parts, self.parts)
        return [IdShard(remainder, part.parts) for remainder in remainders]


class ShardCollector:
    """Collects columns about the ids of a shard, within a limit of bytes.

    Whenever the columns pass the limit, the shard is halved and the other half's rows are dropped.
    So the caller has to read `shard` afterwards, and collect the rest in later passes.
    """

    def __init__(self, shard: IdShard, limit: float) -> None:
        self.shard = shard
        """The shard whose rows are all kept."""
        self._byte_limit = limit
        self._columns: list[Array] = []
        """Each has room to spare, which takes no memory until it is written. A list of small arrays
        would have to be joined, and the allocator would not give their memory back."""
        self._row_count = 0

    def __getstate__(self) -> dict[str, object]:
        """Leave the spare room out of a pickle, as when a cluster's worker sends its rows back."""
        return vars(self) | {"_columns": self._filled_columns()}

    def add(self, *columns: Array) -> None:
        """Add the rows whose ids are in the shard. The first column has the ids' high words."""
        high_words = columns[0]
        in_shard = self.shard.holds(high_words) if self.shard.parts > 1 else slice(None)
        if not self._columns:
            self._columns = [np.empty(0, column.dtype) for column in columns]
        for place, column in enumerate(columns):
            values = column[in_shard]
            self._columns[place] = _written_into(self._columns[place], self._row_count, values)
        self._row_count += len(values)  # Every column has got as many.

        bytes_per_row = sum(column.itemsize for column in self._columns)
        is_over_limit = self._row_count * bytes_per_row > self._byte_limit
        if is_over_limit and self.shard.parts < MOST_SHARDS:
            self._narrow_to(parts=2 * self.shard.parts)

    def merge(self, other: "ShardCollector") -> None:
        """Add the rows of a collector that began with the same shard. The smaller shard is kept."""
        self._narrow_to(parts=other.shard.parts)
        if other._columns:
            self.add(*other._filled_columns())

    def pop(self, dtype: DTypeLike, *last: float) -> Array:
        """Remove the first remaining column, and return it with any `last` values appended.

        `dtype` is the type of those values, and of the column if no rows were ever added.
        """
        column = self._columns.pop(0) if self._columns else np.empty(0, dtype)
        column = _written_into(column, self._row_count, np.array(last, dtype))
        return column[: self._row_count + len(last)]

    def _filled_columns(self) -> list[Array]:
        """Return views of the columns without their spare room."""
        return [column[: self._row_count] for column in self._columns]

    def _narrow_to(self, parts: int) -> None:
        """Keep only the rows of a shard of so many parts, unless the shard is already as small."""
        if parts <= self.shard.parts:
            return
        self.shard = self.shard._replace(parts=parts)
        columns = self._filled_columns()
        if columns:
            self._columns = []
            self._row_count = 0
            self.add(*columns)  # This narrows again if the rows still pass the limit.


def _written_into(column: Array, start: int, values: Array) -> Array:
    """Write values into a column from `start` on, and return the column.

    The result is a new array if the column is too short, or if its type cannot hold the values.
    """
    end = start + len(values)
    dtype = np.result_type(column, values)
    if end > len(column) or dtype != column.dtype:
        capacity = max(2 * end, min(8 * end, _MOST_ROWS_OF_FAST_GROWTH))
        grown = np.empty(capacity, dtype)
        grown[:start] = column[:start]
        column = grown
    column[start:end] = values
    return column


class IdTable:
    """A hash table that finds the place of a fingerprint among some fingerprints, in O(1).

    A large table takes 6 bytes for each id, beside the fingerprints: 1.5 slots of 4 bytes.
    """

    def __init__(self, prints: Fingerprints) -> None:
        count = len(prints.high)
        if count > _MOST_IDS:
            cause = f"A join cannot hold {count:,} ids at once."
            raise InputError(cause, "Give a lower `memory=`, so that it joins them in parts.")
        self.fingerprints = prints

        fewest_slots = count * 3 // 2
        # In a sparse table, a search for an id that is absent mostly ends at its first slot.
        sparse_slots = min(count * 8, _SLOTS_IN_CACHE)
        slot_count = max(fewest_slots, sparse_slots) + 1  # A search needs an empty slot to end at.
        self._slots = np.empty(slot_count, np.uint32)
        is_repeat = np.empty(count, bool)
        id_loops.index_ids(self._slots, prints.high, prints.low, is_repeat)
        self.repeats = np.flatnonzero(is_repeat).astype(np.int32)
        """The places of the fingerprints that are also at an earlier place."""

    def __len__(self) -> int:
        return len(self.fingerprints.high)

    def find(self, prints: Fingerprints) -> Indices:
        """Return the first place of each fingerprint in the table, or -1 if it is absent."""
        held = self.fingerprints
        places = np.empty(len(prints.high), np.intp)
        id_loops.find_ids(self._slots, held.high, held.low, prints.high, prints.low, places)
        return places
