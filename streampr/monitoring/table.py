"""The join table, which holds each id's row until the row settles.

A *slot* is a place in the table's columns. `join.py` writes the rows, and the monitor's views read
them by their slots. `index.py` finds an id's slot, and `owners.py` explains the *further* slots of
groups that share an id.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from enum import IntEnum

import numpy as np

from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.inputs.labels import Verdict
from streampr.monitoring.events import respell_ids
from streampr.monitoring.index import IDS_AT_ONCE, SALTS, IdIndex, fingerprints_of
from streampr.monitoring.owners import NO_OWNER
from streampr.state.legacy import FormerSalts
from streampr.state.node import Node, require
from streampr.stats.delays import Positives


class LabelStatus(IntEnum):
    """What is known of a row's label. Checkpoints store these numbers."""

    PENDING = 0
    NEGATIVE = 1
    POSITIVE = 2
    IGNORED = 3
    NEVER_LABELLED = 4
    """The row has matured without a label."""


_STATUS_BY_VERDICT = {
    Verdict.POSITIVE: LabelStatus.POSITIVE,
    Verdict.NEGATIVE: LabelStatus.NEGATIVE,
    Verdict.ZERO: LabelStatus.NEGATIVE,
    Verdict.MINUS_ONE: LabelStatus.NEGATIVE,
    Verdict.IGNORED: LabelStatus.IGNORED,
    Verdict.MISSING: LabelStatus.PENDING,
    Verdict.UNKNOWN: LabelStatus.PENDING,
}
STATUS_OF_VERDICT = [_STATUS_BY_VERDICT[verdict] for verdict in Verdict]
"""A row's status for each `Verdict` on its label, as a list that a verdict indexes."""

NO_SLOT = -1
"""Stands for the slot of a new id for which the table has no room."""
_BLOCK_SIZE = 4096
"""The table notes the earliest time in each block of so many slots. With larger blocks, finding the
mature rows would scan more slots, and with smaller blocks it would scan more of those times."""
_GROWTH_DIVISOR = 4
"""A full table grows by a quarter at least. More would waste memory, and less would copy more."""
_BLANK_ROW: dict[str, np.generic] = {
    "time": np.float64(math.inf),
    "score": np.float64(math.nan),
    "status": np.int8(LabelStatus.PENDING),
    "group": np.int32(0),
    "labelled": np.float64(math.nan),
    "unit": np.int32(0),
    "probability": np.float32(0),
    "owner": np.int64(NO_OWNER),
}
"""Each column's type, and its value in a slot without a row. The names are those of `JoinTable`'s
attributes, and of the arrays in a checkpoint."""
_OWNER_SALTS = SALTS[:2] | np.uint64(1)
"""They are odd, so that different owners give different products."""


class JoinTable:
    """The rows that wait, as columns with an entry for each slot.

    A row without a score is a label that came before its prediction. A *blank* slot has no row.
    """

    time: Floats
    """The time of the prediction, or infinity in a blank slot. Write it only with `set_times`.

    For a row without a score it is when the label came, which is NaN until the clock has started.
    """
    score: Floats
    status: Array
    """The row's `LabelStatus`."""
    group: Array
    """The code of the prediction's group, from `GroupCodes`."""
    unit: Array
    """The code of the prediction's unit, or 0 if it has none."""
    probability: Array
    """The row's chance of getting a label, or 0 if no chance was given."""
    labelled: Floats
    """When the row's label came, or NaN."""
    owner: Array
    """The group that the row's events name, as in `owners.py`. It is negated in a further slot."""

    def __init__(self) -> None:
        self._index = IdIndex()
        self._used_count = 0
        self._free_slots = np.empty(0, np.int32)
        """A stack of the free slots, whose top is at the place `_used_count`."""
        self._earliest_times = np.empty(0)
        """For each block of slots, a time that is no later than any time in the block."""
        self._former_salts = FormerSalts()
        self.has_further_slots = False
        """Whether two groups have ever shared an id."""
        self._journals: dict[int, list[Indices]] = {}
        """For each save that is under way, the slots that have changed since the save began."""
        for name, blank in _BLANK_ROW.items():
            setattr(self, name, np.full(0, blank))

    def __len__(self) -> int:
        return self._used_count

    # Finding slots. The slots that these methods return may be written until the lock is released.

    def find_slots(self, ids: Array, most_rows: int) -> Indices:
        """Return each id's main slot. A new id gets a blank slot, which is then in use.

        Once `most_rows` slots are in use, a new id gets `NO_SLOT`.
        """
        fingerprints = fingerprints_of(ids)
        respelt_rows, spellings = respell_ids(ids)
        fingerprints[respelt_rows] = fingerprints_of(spellings)
        # An id that has waited since a checkpoint of the first release has the former salts.
        for salts in self._former_salts.salts:
            former_fingerprints = fingerprints_of(ids, salts)
            is_held = self._index.contains(former_fingerprints)
            fingerprints[is_held] = former_fingerprints[is_held]
        return self._find_or_insert(fingerprints, most_rows)

    def find_further_slots(self, main_slots: Indices, owners: Array, most_rows: int) -> Indices:
        """Return each owner's further slot for the id in a main slot, as `find_slots` would."""
        self.has_further_slots = True
        return self._find_or_insert(self._further_fingerprints(main_slots, owners), most_rows)

    def holds_further_slots(self, main_slots: Indices, owners: Array) -> Bools:
        """Return which owners already have a further slot for the id in their main slot."""
        return self._index.contains(self._further_fingerprints(main_slots, owners))

    def _further_fingerprints(self, main_slots: Indices, owners: Array) -> Array:
        """Return the fingerprint of each main slot's id, combined with an owner."""
        owner_hashes = owners.astype(np.uint64)[:, None] * _OWNER_SALTS
        fingerprints: Array = self._index.fingerprints[main_slots] ^ owner_hashes
        return fingerprints

    def _find_or_insert(self, fingerprints: Array, most_rows: int) -> Indices:
        """Return each fingerprint's slot, or `NO_SLOT` for a new fingerprint beyond `most_rows`."""
        room = max(most_rows - len(self), 0)
        offered = self._pop_free_slots(len(fingerprints))
        slots = self._index.find_or_insert(fingerprints, offered)
        self._push_free_slots(offered[slots != offered])
        if len(self) > most_rows:
            new_slots = offered[slots == offered]
            surplus = new_slots[room:]
            self.remove(surplus)
            slots[np.isin(slots, surplus)] = NO_SLOT
        self._note_change(slots[slots != NO_SLOT])
        return slots

    # Changing rows.

    def set_times(self, slots: Indices, times: Floats | float) -> None:
        """Write the times of some rows, so that `find_due_slots` will find them."""
        self._note_change(slots)
        self.time[slots] = times
        np.fmin.at(self._earliest_times, slots // _BLOCK_SIZE, times)

    def find_due_slots(self, cutoff: float) -> Indices:
        """Return the slots whose time is no later than `cutoff`. The caller must remove them."""
        self._former_salts.expire(cutoff)
        blocks = np.flatnonzero(self._earliest_times <= cutoff)
        times = self.time.reshape(-1, _BLOCK_SIZE)[blocks]  # The axes are (block, slot in block).
        self._earliest_times[blocks] = times.min(axis=1, initial=math.inf, where=times > cutoff)
        block_places, offsets = np.nonzero(times <= cutoff)
        return blocks[block_places] * _BLOCK_SIZE + offsets

    def make_blank(self, slots: Indices) -> None:
        """Erase the rows in these slots, but keep the slots for their ids."""
        self._note_change(slots)
        for name, blank in _BLANK_ROW.items():
            getattr(self, name)[slots] = blank

    def remove(self, slots: Indices) -> None:
        """Erase the rows in these distinct slots, forget their ids, and free the slots."""
        self._index.remove(slots)
        self.make_blank(slots)
        self._push_free_slots(slots)

    def _push_free_slots(self, slots: Indices) -> None:
        """Put slots back on the stack of free slots."""
        self._used_count -= len(slots)
        self._free_slots[self._used_count : self._used_count + len(slots)] = slots

    def _pop_free_slots(self, count: int) -> Indices:
        """Take so many slots off the stack of free slots, growing the table if it has too few."""
        start = self._used_count
        self._used_count += count
        if self._used_count > len(self.time):
            self._grow(lacking=self._used_count - len(self.time))
        return self._free_slots[start : self._used_count].astype(np.intp)

    def _grow(self, lacking: int) -> None:
        """Add whole blocks of blank slots, more than `lacking` slots in all."""
        capacity = len(self.time)
        block_count = max(lacking, capacity // _GROWTH_DIVISOR) // _BLOCK_SIZE + 1
        slot_count = block_count * _BLOCK_SIZE
        for name, blank in _BLANK_ROW.items():
            setattr(self, name, np.append(getattr(self, name), np.full(slot_count, blank)))
        self._earliest_times = np.append(self._earliest_times, np.full(block_count, math.inf))
        new_slots = np.arange(capacity, capacity + slot_count, dtype=np.int32)
        self._free_slots = np.append(self._free_slots, new_slots)
        self._index.add_slots(slot_count)

    # Reading rows.

    def prediction_slots(self) -> Indices:
        """Return the slots that hold a prediction, with or without a label."""
        slots = self._index.slots_in_use()
        return slots[~np.isnan(self.score[slots])]

    def positive_label_slots(self) -> Indices:
        """Return the slots that hold a positive label, with or without a prediction."""
        return np.flatnonzero(self.status == LabelStatus.POSITIVE.value)

    def has_pending_rows(self) -> bool:
        """Say whether any prediction waits for its label."""
        return bool(np.any((self.status == LabelStatus.PENDING.value) & ~np.isnan(self.score)))

    def positives_in(self, slots: Indices) -> Positives:
        """Return the rows in these slots, which must hold predictions with positive labels."""
        # A label that came before its prediction had no delay.
        delays = np.maximum(self.labelled[slots] - self.time[slots], 0)
        return Positives(
            times=self.time[slots],
            scores=self.score[slots],
            delays=delays,
            units=self.unit[slots].astype(float),
        )

    # Saving and loading.

    @contextmanager
    def storing(
        self, node: Node, locked: Callable[[], AbstractContextManager[object]]
    ) -> Iterator[None]:
        """Write the rows into `node`, as they are while the caller's `with` block runs.

        `locked()` holds the monitor's lock. The block runs under that lock, so whatever it copies
        is of the same moment as the rows. The large columns are copied earlier, without the lock,
        and the slots that change in between are copied again. `node` has the rows after the block.
        """
        journal: list[Indices] = [np.empty(0, np.intp)]
        try:
            with locked():
                self._journals[id(journal)] = journal
            columns = {name: column.copy() for name, column in self._columns().items()}
            with locked():
                yield
                capacity = len(self.time)
                changed = np.concatenate(journal)
                patches = {name: column[changed] for name, column in self._columns().items()}
                self._former_salts.store(node, SALTS)
        finally:
            with locked():
                self._journals.pop(id(journal), None)

        for name in columns:
            # The table may have grown meanwhile. The ids of blank slots are never read.
            columns[name] = _padded(columns[name], capacity, blank=_BLANK_ROW.get(name, 0))
            columns[name][changed] = patches[name]
        used_slots = np.flatnonzero(columns["time"] != math.inf)
        for name in list(columns):
            # Each full column is let go as soon as it has been read, to lower the peak of memory.
            node.arrays[name] = columns.pop(name).take(used_slots, axis=0).reshape(-1)

    def add_stored_rows(self, node: Node, new_code_by_old: Array | None = None) -> Indices:
        """Add the rows that `storing` wrote, and return their slots.

        In a merge, `new_code_by_old` has the code here for each stored code of a group.
        """
        fingerprints = node.arrays["ids"].reshape(-1, 2)
        row_count = len(fingerprints)
        total_rows = len(self) + row_count
        batches = np.array_split(fingerprints, row_count // IDS_AT_ONCE + 1)
        slots = np.concatenate([self._find_or_insert(batch, total_rows) for batch in batches])
        require(len(self) == total_rows, "an id occurs twice")

        for name, blank in _BLANK_ROW.items():
            column = node.arrays[name]
            require(column.dtype == blank.dtype and len(column) == row_count, f"its {name} is bad")
            if name == "group" and new_code_by_old is not None:
                column = new_code_by_old.take(column)
            getattr(self, name)[slots] = column
        require(np.isin(self.status, list(LabelStatus)).all(), "a row's status is unknown")
        self.set_times(slots, node.arrays["time"])

        are_words = node.arrays["salts"].dtype == fingerprints.dtype == np.uint64
        require(are_words, "its ids are no fingerprints")
        self._former_salts.restore(node, SALTS)
        self.has_further_slots |= bool((node.arrays["owner"] < 0).any())
        return slots

    def shares_ids_with(self, node: Node) -> bool:
        """Say whether any id of a stored table waits in this table too."""
        return bool(self._index.contains(node.arrays["ids"].reshape(-1, 2)).any())

    def _columns(self) -> dict[str, Array]:
        """Return the arrays that a checkpoint stores, by their stored names."""
        columns = {name: getattr(self, name) for name in _BLANK_ROW}
        columns["ids"] = self._index.fingerprints
        return columns

    def _note_change(self, slots: Indices) -> None:
        """Tell each save that is under way that these slots must be copied again."""
        for journal in self._journals.values():
            journal.append(slots)


def _padded(column: Array, length: int, blank: np.generic | int) -> Array:
    """Return a column with `blank` appended up to `length` slots, or the column if it has them."""
    if len(column) == length:
        return column
    padding = np.full((length - len(column), *column.shape[1:]), blank, column.dtype)
    return np.concatenate([column, padding])
