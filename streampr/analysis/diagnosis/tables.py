"""Summing the values of rows by slice, with few sweeps over the rows and few empty cells.

A *table* is a choice of columns, as in `slices.py`. In this file a *cell* is one combination of
their codes. One count by four columns gives the tables of six pairs as its margins. So tables are
gathered under *covers*, which are sets of columns with fewer cells than there are rows. A table
with more cells than that is counted alone, and only in the cells that are asked for.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from streampr import threads
from streampr.analysis.diagnosis.slices import Slices, Table
from streampr.inputs.arrays import Array, Floats, Indices


def add_by_slice(
    totals: Floats,
    slices: Slices,
    numbers: Indices,
    codes: Sequence[Array],
    bins: Array,
    values: Sequence[Floats | None],
) -> None:
    """Add the values of some rows to the totals of every slice that has those rows.

    Args:
        totals: The sums to add to, with the axes (value, slice, ...).
        slices: All slices.
        numbers: The numbers of the slices that `totals` has, ascending.
        codes: The rows' codes in each column.
        bins: Each row's index on the further axes of `totals`, flattened.
        values: An array of the rows' values for each sum. None counts the rows.
    """
    adder = _TableAdder(totals, slices, numbers, codes, bins, values)
    covers = _gather_covers(adder.wanted, adder.code_counts, adder.most_cells, slices.depth)
    for _ in threads.ahead(adder.add_cover, covers):
        pass  # No two covers have the same table, so the threads add to different slices.


class _Cover(NamedTuple):
    """Columns to count the rows by, and the tables that are margins of that count."""

    columns: Table
    tables: list[Table]


class _TableAdder:
    """Adds the rows of one call of `add_by_slice` to its totals, a cover at a time."""

    def __init__(
        self,
        totals: Floats,
        slices: Slices,
        numbers: Indices,
        codes: Sequence[Array],
        bins: Array,
        values: Sequence[Floats | None],
    ) -> None:
        self._totals = totals
        self._codes = codes
        self._bins = bins
        self._bin_count = math.prod(totals.shape[2:])
        self._values = values
        self._memberships = [column.membership for column in slices.columns]
        """None for a *plain* column, whose levels are its codes. The other columns are *ranged*."""

        self.wanted = {in_table.table: in_table for in_table in slices.by_table(numbers)}
        """The slices that the totals have, by table."""
        self.code_counts = [int(column.max(initial=0)) + 1 for column in codes]
        """The codes up to the highest that occurs. Often no row has a column's last code."""
        self.most_cells = len(bins) / self._bin_count
        """A count with more cells than this would have more sums than there are rows."""

    def add_cover(self, cover: _Cover) -> None:
        """Sweep the rows by a cover's columns, and add to the slices of its tables."""
        plain_cells = math.prod(self._shape_of(self._plain_columns(cover.columns)))
        if plain_cells > max(self.most_cells, 1):
            # So large a cover has only the table of all its columns.
            self._add_sparse_table(cover.columns)
        else:
            self._add_margins(cover)

    def _add_margins(self, cover: _Cover) -> None:
        """Count every cell of a cover, and get each table by summing over the other columns."""
        codes = [self._codes[column] for column in cover.columns]
        sums_of_values = list(self._count_cells(codes, self._shape_of(cover.columns)))
        for table in cover.tables:
            places, levels = self._slices_that_may_have_rows(table)
            other_columns = sorted(set(cover.columns) - set(table))
            for total, sums in zip(self._totals, sums_of_values, strict=True):
                for column in other_columns:
                    # Of the columns before this one, only those of the table still have an axis.
                    sums = sums.sum(axis=bisect_left(table, column))
                total[places] += self._pick_slices(sums, table, list(levels.values()))

    def _add_sparse_table(self, table: Table) -> None:
        """Count only the wanted cells of a table's plain columns, by all codes of the others."""
        places, levels = self._slices_that_may_have_rows(table)
        plain = self._plain_columns(table)
        ranged = tuple(column for column in table if column not in plain)
        plain_shape = self._shape_of(plain)

        # Each wanted cell gets a slot, and one more slot takes the rows of all other cells.
        cell_of_slice = _flat_indices([levels[column] for column in plain], plain_shape)
        wanted_cells, slot_of_slice = np.unique(cell_of_slice, return_inverse=True)
        spare_slot = len(wanted_cells)
        slot_of_cell = np.full(math.prod(plain_shape), spare_slot, np.uint32)
        slot_of_cell[wanted_cells] = np.arange(len(wanted_cells))
        plain_codes = [self._codes[column] for column in plain]
        slot_of_row = slot_of_cell.take(_flat_indices(plain_codes, plain_shape))

        sums_of_values = self._count_cells(
            codes=[slot_of_row, *(self._codes[column] for column in ranged)],
            shape=[spare_slot + 1, *self._shape_of(ranged)],
        )
        indices = [slot_of_slice, *(levels[column] for column in ranged)]
        for total, sums in zip(self._totals, sums_of_values, strict=True):
            total[places] += self._pick_slices(sums, ranged, indices)

    def _count_cells(self, codes: Sequence[Array], shape: Sequence[int]) -> Iterator[Array]:
        """Yield each value's sums, with an axis for each array of codes and one for the bins."""
        full_shape = [*shape, self._bin_count]
        indices = _flat_indices([*codes, self._bins], full_shape)
        for value in self._values:
            sums = np.bincount(indices, weights=value, minlength=math.prod(full_shape))
            yield sums.reshape(full_shape)

    def _pick_slices(self, sums: Floats, columns: Table, indices: Sequence[Indices]) -> Floats:
        """Return the sums of some slices, with the axes that the totals of one value have.

        `sums` has the axes (..., a code for each of `columns`, bin). `indices` has the slices'
        index on each axis but the last, which for a column is their level.
        """
        first_axis = sums.ndim - 1 - len(columns)
        for axis, column in enumerate(columns, first_axis):
            membership = self._memberships[column]
            if membership is not None:  # Add up the codes of each range.
                sums = np.tensordot(membership[:, : self.code_counts[column]], sums, (1, axis))
                sums = np.moveaxis(sums, 0, axis)
        return sums[tuple(indices)].reshape(-1, *self._totals.shape[2:])

    def _slices_that_may_have_rows(self, table: Table) -> tuple[Indices, dict[int, Indices]]:
        """Return the places in the totals of a table's wanted slices, and their levels by column.

        A slice is left out if it asks for a higher code than any of these rows has.
        """
        wanted = self.wanted[table]
        all_levels = dict(zip(table, wanted.levels, strict=True))
        may_have_rows = np.ones(wanted.places.stop - wanted.places.start, bool)
        for column in self._plain_columns(table):
            may_have_rows &= all_levels[column] < self.code_counts[column]
        places = wanted.places.start + np.flatnonzero(may_have_rows)
        return places, {column: levels[may_have_rows] for column, levels in all_levels.items()}

    def _plain_columns(self, table: Table) -> Table:
        return tuple(column for column in table if self._memberships[column] is None)

    def _shape_of(self, table: Table) -> list[int]:
        return [self.code_counts[column] for column in table]


def _flat_indices(indices: Sequence[Array], shape: Sequence[int]) -> Indices:
    """Return what `np.ravel_multi_index` does, several times as fast, by working in small types."""
    flat = indices[0].astype(np.min_scalar_type(math.prod(shape)))
    for index, size in zip(indices[1:], shape[1:], strict=True):
        flat *= size
        np.add(flat, index, out=flat, casting="unsafe")
    return flat.astype(np.intp)


def _gather_covers(
    tables: Iterable[Table], code_counts: Sequence[int], most_cells: float, depth: int
) -> Iterator[_Cover]:
    """Yield covers that together have each of the tables once. This is a greedy set cover.

    A cover starts as the last table that is left, which has the most columns. While it has room, it
    grows by the column that brings it the most tables. No table has over `depth` columns.
    """
    uncovered = dict.fromkeys(tables)  # A set that keeps its order.
    while uncovered:
        columns, _ = uncovered.popitem()
        cells = math.prod(code_counts[column] for column in columns)
        covered = [columns]
        if cells <= most_cells:
            covered += uncovered.keys() & _subsets(columns, fewer_than=len(columns))

        while True:
            for table in covered:
                uncovered.pop(table, None)
            # Taking all the margins is to cost no more than another sweep would.
            pair_count = max(math.comb(len(columns) + 1, 2), 1)
            most_codes = most_cells / cells / pair_count
            subsets = _subsets(columns, fewer_than=depth)
            tables_gained_by = {}
            for column, code_count in enumerate(code_counts):
                if code_count <= most_codes and column not in columns:
                    with_column = {tuple(sorted((*subset, column))) for subset in subsets}
                    tables_gained_by[column] = uncovered.keys() & with_column
            if not any(tables_gained_by.values()):
                break
            best = max(tables_gained_by, key=lambda column: len(tables_gained_by[column]))
            columns = tuple(sorted((*columns, best)))
            cells *= code_counts[best]
            covered += tables_gained_by[best]
        yield _Cover(columns=columns, tables=covered)


def _subsets(columns: Table, *, fewer_than: int) -> set[Table]:
    """Return every choice of fewer than so many of the columns."""
    return {subset for size in range(fewer_than) for subset in combinations(columns, size)}
