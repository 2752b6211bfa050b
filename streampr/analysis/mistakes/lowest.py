"""Keeping, of each group of a stream's rows, those with the lowest keys.

With scores for keys they are the worst mistakes, and with random keys a sample. Of rows with equal
keys the earlier ones stay, so the result does not depend on how the stream was cut into batches.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streampr.analysis.log_rows import concatenated
from streampr.inputs.arrays import Array, Indices

_MOST_PARTS = 64
"""Each part is a table, which takes memory and time however few rows it has."""


class KeptRows(NamedTuple):
    groups: Array
    keys: Array
    table: pa.Table

    def take(self, rows: Indices) -> "KeptRows":
        table = self.table.take(rows) if len(rows) < len(self.keys) else self.table
        return KeptRows(self.groups[rows], self.keys[rows], table)


class LowestRows:
    """Holds at most about twice its `capacity` for each of its groups."""

    def __init__(self, groups: int, capacity: int) -> None:
        self.capacity = capacity
        self._limits = np.full(groups, np.inf)
        """A row with a higher key than its group's limit would not stay."""
        self._parts: list[KeptRows] = []
        self._held_after_trim = 0

    def offer(self, groups: Array, keys: Array, table_at: Callable[[Indices], pa.Table]) -> None:
        """Take some rows. `table_at` gives the columns of the few that may stay."""
        # Most rows are in the group with the lowest limit, and are ruled out without a look-up.
        fullest = int(self._limits.argmin()) if len(self._limits) else 0
        rows = np.flatnonzero((groups != fullest) | (keys <= self._limits.min(initial=np.inf)))
        rows = rows[keys[rows] <= self._limits.take(groups[rows])]
        rows = rows[self._lowest(groups[rows], keys[rows])]
        if len(rows) or not self._parts:  # Even a table without rows has the log's columns.
            self._parts.append(KeptRows(groups[rows], keys[rows], table_at(rows)))
        held = sum(len(part.keys) for part in self._parts)
        if held > 2 * max(self._held_after_trim, self.capacity) or len(self._parts) > _MOST_PARTS:
            self.kept()

    def merge(self, other: "LowestRows") -> None:
        self._parts += other._parts
        self.kept()

    def kept(self) -> KeptRows:
        """Return the rows in the order in which they came."""
        if not self._parts:
            return KeptRows(np.empty(0, np.intp), np.empty(0), pa.table({}))
        groups, keys, tables = zip(*self._parts, strict=True)
        rows = KeptRows(np.concatenate(groups), np.concatenate(keys), concatenated(tables))
        rows = rows.take(self._lowest(rows.groups, rows.keys))
        self._parts, self._held_after_trim = [rows], len(rows.keys)
        return rows

    def in_order(self) -> KeptRows:
        """Return the rows group by group, each from its lowest key."""
        groups, keys, table = self.kept()
        order = np.lexsort([keys, groups])
        return KeptRows(groups[order], keys[order], table.take(order) if len(order) else table)

    def _lowest(self, groups: Array, keys: Array) -> Indices:
        """Return the rows that their groups have room for, and lower the limits of full groups."""
        stays = np.ones(len(keys), bool)
        for group in np.flatnonzero(np.bincount(groups) > self.capacity).tolist():
            members = np.flatnonzero(groups == group)
            member_keys = keys[members]
            limit = np.partition(member_keys, self.capacity - 1)[self.capacity - 1]
            is_low = member_keys < limit
            room = self.capacity - np.count_nonzero(is_low)
            is_low[np.flatnonzero(member_keys == limit)[:room]] = True
            stays[members] = is_low
            self._limits[group] = min(self._limits[group], limit)
        return np.flatnonzero(stays)
