"""The join table: a slot in a few columns for each id that waits."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from enum import IntEnum

import numpy as np

from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.monitoring.events import respelt
from streampr.monitoring.index import SALTS, IdIndex, fingerprints
from streampr.state.legacy import FormerSalts
from streampr.state.node import Node, require
from streampr.stats.delays import Positives

_BLOCK = 4096
_AT_ONCE = 1 << 16
_BLANK: dict[str, np.generic] = {
    "time": np.float64(math.inf),
    "score": np.float64(math.nan),
    "status": np.int8(0),
    "group": np.int32(0),
    "labelled": np.float64(math.nan),
    "unit": np.int32(0),
    "probability": np.float32(0),
    "owner": np.int64(0),
}
_OWNER_SALTS = SALTS[:2] | np.uint64(1)


class LabelStatus(IntEnum):
    """What is known of a row's label."""

    PENDING = 0
    NEGATIVE = 1
    POSITIVE = 2
    IGNORED = 3
    NEVER_LABELLED = 4


STATUS_OF = [LabelStatus(code) for code in (2, 1, 1, 1, 3, 0, 0)]
"""A row's status for each `Verdict` on its label."""


class JoinTable:
    """A row without a score is a label that came first, and its time is when it came.

    That is NaN until the clock has started. A slot that is not in use has the time infinity.
    """

    time: Floats
    score: Floats
    status: Array
    group: Array
    unit: Array
    probability: Array
    """Its chance of getting a label, or 0 if none was given."""
    labelled: Floats
    """When its label came."""
    owner: Array
    """The group that its events name, as in `owners.py`. It is negated in a further slot."""

    def __init__(self) -> None:
        self._index = IdIndex()
        self._free = np.empty(0, np.int32)
        """From the table's length on, a stack of the free slots."""
        self._length = 0
        self._earliest = np.empty(0)
        """At most the earliest time in each block, so that finding what is due scans few."""
        self._former = FormerSalts()
        self.has_further_slots = False
        """Whether two groups have ever shared an id."""
        self._journals: dict[int, list[Indices]] = {}
        """For each copy that is under way, the slots that have changed since it began."""
        for name, blank in _BLANK.items():
            setattr(self, name, np.full(0, blank))

    def __len__(self) -> int:
        return self._length

    def slots(self, ids: Array, most: int) -> Indices:
        """Return each id's slot, giving a blank one to a new id; or -1, once `most` are in use."""
        prints, (rows, spellings) = fingerprints(ids), respelt(ids)
        prints[rows] = fingerprints(spellings)
        for salts in self._former.salts:
            former = fingerprints(ids, salts)
            held = self._index.holds(former)
            prints[held] = former[held]
        return self._slots(prints, most)

    def further_slots(self, slots: Indices, owners: Array, most: int) -> Indices:
        """Return the slot of each of these slots' ids for another owner, as `slots` does."""
        self.has_further_slots = True
        return self._slots(self._further_prints(slots, owners), most)

    def holds_further(self, slots: Indices, owners: Array) -> Bools:
        """Return which of these slots' ids have a further slot for these owners."""
        return self._index.holds(self._further_prints(slots, owners))

    def _further_prints(self, slots: Indices, owners: Array) -> Array:
        prints: Array = self._index.prints[slots] ^ owners.astype(np.uint64)[:, None] * _OWNER_SALTS
        return prints

    def _slots(self, prints: Array, most: int) -> Indices:
        before, offered = len(self), self._take(len(prints))
        slots = self._index.find(prints, offered)
        self._give_back(offered[slots != offered])
        if len(self) > most:
            surplus = offered[slots == offered][max(most - before, 0) :]
            self.remove(surplus)
            slots[np.isin(slots, surplus)] = -1
        self._note(slots[slots >= 0])
        return slots

    def set_times(self, slots: Indices, times: Floats | float) -> None:
        self._note(slots)
        self.time[slots] = times
        np.fmin.at(self._earliest, slots // _BLOCK, times)

    def due(self, cutoff: float) -> Indices:
        """Return the slots whose time is no later than `cutoff`. They must then be removed."""
        self._former.expire(cutoff)
        blocks = np.flatnonzero(self._earliest <= cutoff)
        times = self.time.reshape(-1, _BLOCK)[blocks]
        self._earliest[blocks] = times.min(axis=1, initial=math.inf, where=times > cutoff)
        block, offset = np.nonzero(times <= cutoff)
        return blocks[block] * _BLOCK + offset

    def blank(self, slots: Indices) -> None:
        self._note(slots)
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

    def predictions(self, status: LabelStatus | None = None) -> Indices:
        """Return the slots that hold a prediction, or those whose label is also of one status."""
        slots = (
            self._index.in_use() if status is None else np.flatnonzero(self.status == status.value)
        )
        return slots[~np.isnan(self.score[slots])]

    def has_pending_rows(self) -> bool:
        """Say whether any prediction waits for its label."""
        return bool(np.any((self.status == LabelStatus.PENDING.value) & ~np.isnan(self.score)))

    def positives(self, slots: Indices) -> Positives:
        delays = np.maximum(self.labelled[slots] - self.time[slots], 0)
        return Positives(
            self.time[slots], self.score[slots], delays, self.unit[slots].astype(float)
        )

    @contextmanager
    def copied(
        self, held: Callable[[], AbstractContextManager[object]], node: Node
    ) -> Iterator[None]:
        """Put the rows in `node` as they are at one moment, for which the block is `held` too.

        The columns are copied without the lock. The slots that change meanwhile are copied again.
        """
        journal: list[Indices] = [np.empty(0, np.intp)]
        try:
            with held():
                self._journals[id(journal)] = journal
            columns = {name: column.copy() for name, column in self._columns().items()}
            with held():
                yield
                size, changed = len(self.time), np.concatenate(journal)
                patches = {name: column[changed] for name, column in self._columns().items()}
                self._former.store(node, SALTS)
        finally:
            with held():
                self._journals.pop(id(journal), None)
        for name, column in columns.items():
            more = np.full(
                (size - len(column), *column.shape[1:]), _BLANK.get(name, 0), column.dtype
            )
            columns[name] = np.concatenate([column, more]) if len(more) else column
            columns[name][changed] = patches[name]
        (slots,) = np.nonzero(columns["time"] != math.inf)
        for name in list(columns):
            node.arrays[name] = columns.pop(name).take(slots, axis=0).reshape(-1)

    def add(self, node: Node, codes: Callable[[Array], Array] = np.asarray) -> Indices:
        """Take a saved table's rows, with their groups' new `codes`, and return their slots."""
        ids = node.arrays["ids"].reshape(-1, 2)
        parts = np.array_split(ids, len(ids) // _AT_ONCE + 1)
        before = len(self)
        slots = np.concatenate([self._slots(part, before + len(ids)) for part in parts])
        require(len(self) == before + len(ids), "an id occurs twice")
        for name, blank in _BLANK.items():
            column = node.arrays[name]
            require((column.dtype, len(column)) == (blank.dtype, len(ids)), f"its {name} is bad")
            getattr(self, name)[slots] = codes(column) if name == "group" else column
        require(np.isin(self.status, list(LabelStatus)).all(), "a row's status is unknown")
        self.set_times(slots, node.arrays["time"])
        require(node.arrays["salts"].dtype == ids.dtype == np.uint64, "its ids are no fingerprints")
        self._former.restore(node, SALTS)
        self.has_further_slots |= bool((node.arrays["owner"] < 0).any())
        return slots

    def overlaps(self, node: Node) -> bool:
        return bool(self._index.holds(node.arrays["ids"].reshape(-1, 2)).any())

    def _columns(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in _BLANK} | {"ids": self._index.prints}

    def _note(self, slots: Indices) -> None:
        for journal in self._journals.values():
            journal.append(slots)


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
