"""Summing the values of rows by slice, with few sweeps over the rows and few empty cells.

One count by four columns gives the tables of six pairs as its margins. So tables are gathered under
*covers*, which are sets of columns with fewer cells than there are rows. A table with more cells
than that is counted alone, and only in the cells that are asked for.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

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
    """Add each value, or 1 for None, to totals that are by value and slice of `numbers`.

    A row's bin is its place in the other axes of the totals, flattened.
    """
    count = math.prod(totals.shape[2:])
    room = len(bins) / count
    wanted = {table: (places, levels) for table, places, levels in slices.by_table(numbers)}
    ranges = [column.ranges for column in slices.columns]
    # The last code is for values that are rare or missing, and often no row has it.
    sizes = [int(each.max(initial=0)) + 1 for each in codes]

    def counted(columns: Sequence[Array], shape: Sequence[int]) -> Iterator[Array]:
        places = _places([*columns, bins], [*shape, count])
        for each in values:
            yield np.bincount(places, each, math.prod(shape) * count).reshape(*shape, count)

    def picked(sums: Floats, table: Table, levels: Sequence[Indices]) -> Floats:
        """Return the sums of some levels, from sums whose last axes are a table's codes."""
        for axis, index in enumerate(table, sums.ndim - 1 - len(table)):
            if (matrix := ranges[index]) is not None:
                sums = np.tensordot(matrix[:, : sizes[index]], sums, (1, axis))
                sums = np.moveaxis(sums, 0, axis)
        return sums[tuple(levels)].reshape(-1, *totals.shape[2:])

    def asked(table: Table) -> tuple[Indices, dict[int, Indices]]:
        """Return the places in the totals, and the levels, of slices that may have rows here."""
        places, levels = wanted[table]
        present = np.ones(places.stop - places.start, bool)
        for index, own in zip(table, levels, strict=True):
            if ranges[index] is None:
                present &= own < sizes[index]
        by_column = {index: own[present] for index, own in zip(table, levels, strict=True)}
        return places.start + np.flatnonzero(present), by_column

    def add_margins(cover: Table, tables: list[Table]) -> None:
        wholes = list(counted([codes[at] for at in cover], [sizes[at] for at in cover]))
        for table in tables:
            places, levels = asked(table)
            for total, sums in zip(totals, wholes, strict=True):
                for index in sorted(set(cover) - set(table)):
                    sums = sums.sum(axis=sum(other < index for other in table))
                total[places] += picked(sums, table, list(levels.values()))

    def add_sparse(table: Table) -> None:
        places, levels = asked(table)
        plain = [index for index in table if ranges[index] is None]
        ranged, shape = tuple(sorted(set(table) - set(plain))), [sizes[at] for at in plain]
        cells, own = np.unique(_places([levels[at] for at in plain], shape), return_inverse=True)
        slots = np.full(math.prod(shape), len(cells), np.uint32)  # The last takes all other rows.
        slots[cells] = np.arange(len(cells))
        columns = [slots.take(_places([codes[at] for at in plain], shape))]
        columns += [codes[at] for at in ranged]
        wholes = counted(columns, [len(cells) + 1, *(sizes[at] for at in ranged)])
        for total, sums in zip(totals, wholes, strict=True):
            total[places] += picked(sums, ranged, [own, *(levels[at] for at in ranged)])

    def add(gathered: tuple[Table, list[Table]]) -> None:
        cover, tables = gathered
        if math.prod(sizes[index] for index in cover if ranges[index] is None) > max(room, 1):
            add_sparse(cover)
        else:
            add_margins(cover, tables)

    for _ in threads.ahead(add, _covers(wanted, sizes, room, slices.depth)):
        pass  # Each cover adds to slices of its own.


def _places(columns: Sequence[Array], shape: Sequence[int]) -> Indices:
    """Return what `np.ravel_multi_index` does, several times as fast, by working in small types."""
    places = columns[0].astype(np.min_scalar_type(math.prod(shape)))
    for column, size in zip(columns[1:], shape[1:], strict=True):
        places *= size
        np.add(places, column, out=places, casting="unsafe")
    return places.astype(np.intp)


def _covers(
    tables: Iterable[Table], sizes: Sequence[int], room: float, depth: int
) -> Iterator[tuple[Table, list[Table]]]:
    """Yield covers with their tables. Each grows by the column that brings it the most tables."""
    left = dict.fromkeys(tables)

    while left:
        cover, _ = left.popitem()
        own, cells = [cover], math.prod(sizes[index] for index in cover)
        if cells <= room:
            own += left.keys() & {
                p for size in range(len(cover)) for p in combinations(cover, size)
            }
        while True:
            for table in own:
                left.pop(table, None)
            # Taking all the margins is to cost no more than another sweep would.
            most = room / cells / max(math.comb(len(cover) + 1, 2), 1)
            fitting = (at for at, size in enumerate(sizes) if size <= most and at not in cover)
            parts = [part for size in range(depth) for part in combinations(cover, size)]
            offers = {at: left.keys() & {tuple(sorted((*p, at))) for p in parts} for at in fitting}
            if not any(offers.values()):
                break
            best = max(offers, key=lambda at: len(offers[at]))
            cover, cells = tuple(sorted((*cover, best))), cells * sizes[best]
            own += offers[best]
        yield cover, own
