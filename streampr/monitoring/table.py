"""The join table: a slot in a few columns for each id that waits."""

import math
from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from streampr.inputs.arrays import Array, Floats, Indices
from streampr.monitoring.events import respelt
from streampr.monitoring.index import Index
from streampr.state.node import Node, require

_BLOCK = 4096
_AT_ONCE = 1 << 16
_BLANK: dict[str, np.generic] = {
    "time": np.float64(math.inf),
    "score": np.float64(math.nan),
    "status": np.int8(0),
    "group": np.int32(0),
}


class Status(IntEnum):
    """What is known of a row's label."""

    PENDING = 0
    NEGATIVE = 1
    POSITIVE = 2
    IGNORED = 3
    NEVER_LABELLED = 4


class JoinTable:
    """A row without a score is a label that came first, and its time is when it came.

    That is NaN until the clock has started. A slot that is not in use has the time infinity.
    """

    time: Floats
    score: Floats
    status: Array
    group: Array

    def __init__(self) -> None:
        self._index = Index()
        self._free = np.empty(0, np.int32)
        """From the table's length on, a stack of the free slots."""
        self._length = 0
        self._earliest = np.empty(0)
        """At most the earliest time in each block, so that finding what is due scans few."""
        for name, blank in _BLANK.items():
            setattr(self, name, np.full(0, blank))

    def __len__(self) -> int:
        return self._length

    def slots(self, ids: Array, most: int) -> Indices:
        """Return each id's slot, giving a blank one to a new id; or -1, once `most` are in use."""
        prints, (rows, spellings) = self._index.fingerprints(ids), respelt(ids)
        if len(rows):  # A state of release 0.1 may hold an id as it was given.
            new = ~self._index.holds(prints[rows])
            prints[rows[new]] = self._index.fingerprints(spellings[new])
        return self._slots(prints, most)

    def _slots(self, prints: Array, most: int) -> Indices:
        before, offered = len(self), self._take(len(prints))
        slots = self._index.find(prints, offered)
        self._give_back(offered[slots != offered])
        if len(self) > most:
            surplus = offered[slots == offered][max(most - before, 0) :]
            self.remove(surplus)
            slots[np.isin(slots, surplus)] = -1
        return slots

    def set_times(self, slots: Indices, times: Floats | float) -> None:
        self.time[slots] = times
        np.fmin.at(self._earliest, slots // _BLOCK, times)

    def due(self, cutoff: float) -> Indices:
        """Return the slots whose time is no later than `cutoff`. They must then be removed."""
        blocks = np.flatnonzero(self._earliest <= cutoff)
        times = self.time.reshape(-1, _BLOCK)[blocks]
        self._earliest[blocks] = times.min(axis=1, initial=math.inf, where=times > cutoff)
        block, offset = np.nonzero(times <= cutoff)
        return blocks[block] * _BLOCK + offset

    def blank(self, slots: Indices) -> None:
        for name, blank in _BLANK.items():
            getattr(self, name)[slots] = blank

    def remove(self, slots: Indices) -> None:
        self._index.remove(slots)
        self.blank(slots)
        self._give_back(slots)

    def _give_back(self, slots: Indices) -> None:
        self._length -= len(slots)
        self._free[self._length :][: len(slots)] = slots

    def _take(self, count: int) -> Indices:
        start, size = self._length, len(self.time)
        self._length += count
        if self._length > size:
            more = (max(self._length - size, size // 4) // _BLOCK + 1) * _BLOCK
            for name, blank in _BLANK.items():
                setattr(self, name, np.append(getattr(self, name), np.full(more, blank)))
            self._earliest = np.append(self._earliest, np.full(more // _BLOCK, math.inf))
            self._free = np.append(self._free, np.arange(size, size + more, dtype=np.int32))
            self._index.grow(more)
        return self._free[start : self._length].astype(np.intp)

    def store(self, node: Node) -> None:
        slots = self._index.in_use()
        node.arrays.update({name: getattr(self, name)[slots] for name in _BLANK})
        self._index.store(node, slots)

    def restore(self, node: Node) -> None:
        ids = self._index.restore(node)
        parts = np.array_split(ids, len(ids) // _AT_ONCE + 1)
        slots = np.concatenate([self._slots(part, len(ids)) for part in parts])
        require(len(self) == len(ids), "an id occurs twice")
        for name, blank in _BLANK.items():
            column = node.arrays[name]
            require((column.dtype, len(column)) == (blank.dtype, len(ids)), f"its {name} is bad")
            getattr(self, name)[slots] = column
        require(np.isin(self.status, list(Status)).all(), "a row's status is unknown")
        self.set_times(slots, node.arrays["time"])


def rounds(slots: Indices) -> Iterator[Indices | slice]:
    """Yield the places of each slot's first event, then those of its second, and so on."""
    ascending = np.sort(slots)
    repeats = ascending[1:] == ascending[:-1]
    if not repeats.any():
        yield slice(None)
        return
    places, follows = slots.argsort(kind="stable"), np.append(repeats, False)
    current = np.flatnonzero(np.append(True, ~repeats))
    while len(current):
        yield places[current]
        current = current[follows[current]] + 1
