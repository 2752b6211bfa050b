"""Keeping, of each group of a stream's rows, those with the lowest keys.

A *group* is a small number, such as a kind of mistake, and a *key* is any number to sort by. With
scores for keys the kept rows are the worst mistakes, and with random keys they are a sample. Of
rows with equal keys the earlier ones stay, so the result does not depend on how the stream was cut
into batches.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streampr.analysis.log_rows import concatenated
from streampr.inputs.arrays import Array, Indices

_MOST_PARTS = 64
"""More parts are joined, as each is a table that takes memory and time however few rows it has."""


class KeptRows(NamedTuple):
    """Some rows: the group and the key of each, and their columns."""

    groups: Array
    keys: Array
    table: pa.Table

    def subset(self, rows: Indices) -> "KeptRows":
        """Return some of the rows. They must be ascending, so that all rows need no copy."""
        table = self.table.take(rows) if len(rows) < len(self.keys) else self.table
        return KeptRows(groups=self.groups[rows], keys=self.keys[rows], table=table)


class LowestRows:
    """Keeps `capacity` rows of each group, and between trims holds about twice as many."""

    def __init__(self, group_count: int, capacity: int) -> None:
        self.capacity = capacity
        """It may be lowered at any time, but not raised."""
        self._limits = np.full(group_count, np.inf)
        """A row with a higher key than its group's limit would not stay."""
        self._parts: list[KeptRows] = []
        self._held_after_trim = 0

    def offer(self, groups: Array, keys: Array, table_at: Callable[[Indices], pa.Table]) -> None:
        """Take some rows. `table_at` is asked for the columns of only the few that may stay."""
        # Most rows are in the group with the lowest limit, and are ruled out without a look-up.
        fullest_group = int(self._limits.argmin()) if len(self._limits) else 0
        lowest_limit = self._limits.min(initial=np.inf)
        rows = np.flatnonzero((groups != fullest_group) | (keys <= lowest_limit))
        rows = rows[keys[rows] <= self._limits.take(groups[rows])]
        rows = rows[self._select_lowest(groups[rows], keys[rows])]
        if len(rows) or not self._parts:  # Even a table without rows has the log's columns.
            self._parts.append(KeptRows(groups=groups[rows], keys=keys[rows], table=table_at(rows)))

        held = sum(len(part.keys) for part in self._parts)
        if held > 2 * max(self._held_after_trim, self.capacity) or len(self._parts) > _MOST_PARTS:
            self._trim()

    def merge(self, other: "LowestRows") -> None:
        """Take the rows of another, which count as having come later."""
        self._parts += other._parts
        self._trim()

    def in_stream_order(self) -> KeptRows:
        """Return the kept rows in the order in which they came."""
        if not self._parts:
            return KeptRows(groups=np.empty(0, np.intp), keys=np.empty(0), table=pa.table({}))
        self._trim()
        [rows] = self._parts
        return rows

    def in_key_order(self) -> KeptRows:
        """Return the kept rows group by group, and within a group from the lowest key."""
        rows = self.in_stream_order()
        if not len(rows.keys):
            return rows
        order = np.lexsort([rows.keys, rows.groups])
        return KeptRows(rows.groups[order], rows.keys[order], rows.table.take(order))

    def _trim(self) -> None:
        """Join the parts into one, without the rows that their groups have no room for."""
        if not self._parts:
            return
        rows = KeptRows(
            groups=np.concatenate([part.groups for part in self._parts]),
            keys=np.concatenate([part.keys for part in self._parts]),
            table=concatenated([part.table for part in self._parts]),
        )
        rows = rows.subset(self._select_lowest(rows.groups, rows.keys))
        self._parts = [rows]
        self._held_after_trim = len(rows.keys)

    def _select_lowest(self, groups: Array, keys: Array) -> Indices:
        """Return the rows that their groups have room for, and lower the limits of full groups."""
        stays = np.ones(len(keys), bool)
        overfull_groups = np.flatnonzero(np.bincount(groups) > self.capacity)
        for group in overfull_groups.tolist():
            members = np.flatnonzero(groups == group)
            member_keys = keys[members]
            limit = np.partition(member_keys, self.capacity - 1)[self.capacity - 1]
            member_stays = member_keys < limit
            # The earliest of the rows that tie at the limit fill the room that is left.
            room = self.capacity - np.count_nonzero(member_stays)
            member_stays[np.flatnonzero(member_keys == limit)[:room]] = True
            stays[members] = member_stays
            self._limits[group] = min(self._limits[group], limit)
        return np.flatnonzero(stays)
