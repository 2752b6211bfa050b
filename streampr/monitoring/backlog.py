"""Rows that are held back, so that a group's accumulators take many rows at a time.

Handing rows to an accumulator costs as much as a thousand rows do. With hundreds of groups, a
batch has only a few rows for each group. So `GroupCodes` and `Ledger` collect rows in a `Backlog`,
and hand them on when it is full or before anything is read.
"""

from collections.abc import Iterator

import numpy as np

from streampr.inputs.arrays import Array, Indices

_ROWS_PER_GROUP = 4096
"""With so many rows for a group, handing them over is a small part of their cost."""
_MOST_ROWS = 1 << 20
"""This bounds a backlog to some 25 MB."""


class Backlog:
    """Columns of rows. The first column has the code of each row's group.

    Snapshots pickle these attributes.
    """

    def __init__(self) -> None:
        self._parts: list[tuple[Array, ...]] = []
        """The columns of each batch that was added."""
        self._rows = 0
        self._highest_code = 0
        """Codes count up from 1, so this stands for the number of groups."""

    def __len__(self) -> int:
        return self._rows

    @property
    def is_full(self) -> bool:
        """Whether it is time to hand the rows on."""
        return self._rows >= min(_ROWS_PER_GROUP * self._highest_code, _MOST_ROWS)

    def add(self, codes: Array, *columns: Array) -> None:
        """Hold some rows. Every call must give the same columns, in the same order."""
        if len(codes):
            self._parts.append((codes, *columns))
            self._rows += len(codes)
            self._highest_code = max(self._highest_code, int(codes.max()))

    def pop_all(self) -> list[Array]:
        """Return the columns of all the rows, in the order of `add`, and empty the backlog."""
        columns = [np.concatenate(parts) for parts in zip(*self._parts, strict=True)]
        self._parts = []
        self._rows = 0
        return columns


def rows_by_code(codes: Array, rows: Indices) -> Iterator[tuple[int, Indices]]:
    """Split some places in `codes` by their code. Yield each code with its places, in order."""
    if not len(rows):
        return
    rows = rows[codes[rows].argsort(kind="stable")]
    first_rows = np.flatnonzero(np.diff(codes[rows])) + 1
    for group_rows in np.split(rows, first_rows):
        yield int(codes[group_rows[0]]), group_rows
