"""The slices that a diagnosis searches: each level of a column, and each combination of a few.

There can be millions, so the search knows a slice by its number. A *table* is a choice of columns,
and has a slice for each combination of their levels, as a contingency table has a cell.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, combinations
from typing import NamedTuple

import numpy as np

from streampr.analysis.diagnosis.features import Feature
from streampr.inputs.arrays import Array, Bools, Indices
from streampr.inputs.keys import Key

Table = tuple[int, ...]
"""The indices of some columns, ascending."""
Slice = tuple[tuple[int, int], ...]
"""A (column index, level) for each column that the slice names."""

WHOLE_LOG: Slice = ()
"""The slice that names no column, and so has all rows."""
WHOLE_LOG_NUMBER = 0
"""The number of that slice. It is also the slice's index in all sums by slice."""


class TableSlices(NamedTuple):
    """The slices, among some ascending slice numbers, that belong to one table."""

    table: Table
    places: slice
    """Where they stand among those numbers."""
    levels: tuple[Indices, ...]
    """For each column of the table, the level of each slice."""


class Slices:
    """All slices that name at most `depth` columns.

    They are numbered table by table, from the tables with the fewest columns. Within a table, the
    level of the last column changes fastest.
    """

    def __init__(self, columns: list[Feature], depth: int) -> None:
        self.columns = columns
        self.depth = depth
        self._tables: list[Table] = []
        for column_count in range(depth + 1):
            self._tables += combinations(range(len(columns)), column_count)
        slice_counts = [math.prod(self._level_counts(table)) for table in self._tables]
        self._first_numbers = [0, *accumulate(slice_counts)]
        """The number of each table's first slice, and last the number of all slices."""
        self.count = self._first_numbers[-1]

    def __getitem__(self, number: int) -> Slice:
        [in_table] = self.by_table(np.array([number]))
        levels = [column_levels.item() for column_levels in in_table.levels]
        return tuple(zip(in_table.table, levels, strict=True))

    def by_table(self, numbers: Indices) -> Iterator[TableSlices]:
        """Split ascending slice numbers by table, and pass over the tables that have none."""
        bounds = numbers.searchsorted(self._first_numbers)
        for index in np.flatnonzero(np.diff(bounds)):
            table = self._tables[index]
            places = slice(bounds[index], bounds[index + 1])
            numbers_in_table = numbers[places] - self._first_numbers[index]
            levels = np.unravel_index(numbers_in_table, self._level_counts(table)) if table else ()
            yield TableSlices(table=table, places=places, levels=levels)

    def depths(self, numbers: Indices) -> Indices:
        """Return how many columns each slice names."""
        table_of_slice = np.searchsorted(self._first_numbers, numbers, "right") - 1
        table_depths = list(map(len, self._tables))
        return np.take(table_depths, table_of_slice)

    def where(self, slice_: Slice) -> dict[str, Key]:
        """Return a slice as the user sees it, such as {"country": "DE"}."""
        where = {}
        for index, level in slice_:
            column = self.columns[index]
            where[column.name] = column.levels[level]
        return where

    def rows_inside(self, slice_: Slice, codes: Sequence[Array], row_count: int) -> Bools:
        """Say which rows are in a slice, given the rows' codes in every column."""
        is_inside = np.ones(row_count, bool)
        for index, level in slice_:
            is_inside &= self.columns[index].codes_in(level).take(codes[index])
        return is_inside

    def _level_counts(self, table: Table) -> list[int]:
        return [len(self.columns[index].levels) for index in table]
