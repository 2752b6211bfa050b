"""Rows that are held back, so that a group's accumulators take many rows at a time.

Handing rows to an accumulator costs as much as a thousand rows do. With hundreds of groups, a
batch has only a few rows for each.
"""

from collections.abc import Iterator

import numpy as np

from streampr.inputs.arrays import Array, Indices

_ROWS_FOR_A_GROUP = 4096
_MOST_ROWS = 1 << 20
"""It bounds a backlog to some 25 MB."""


class Backlog:
    """Columns of rows, of which the first has the code of each row's group."""

    def __init__(self) -> None:
        self._parts: list[tuple[Array, ...]] = []
        self._rows = 0
        self._highest_code = 0

    def __len__(self) -> int:
        return self._rows

    @property
    def is_full(self) -> bool:
        return self._rows >= min(_ROWS_FOR_A_GROUP * self._highest_code, _MOST_ROWS)

    def add(self, codes: Array, *columns: Array) -> None:
        if len(codes):
            self._parts.append((codes, *columns))
            self._rows += len(codes)
            self._highest_code = max(self._highest_code, int(codes.max()))

    def taken(self) -> list[Array]:
        """Return the columns of all the rows, and hold none."""
        columns = [np.concatenate(parts) for parts in zip(*self._parts, strict=True)]
        self._parts, self._rows = [], 0
        return columns


def rows_by_code(codes: Array, rows: Indices) -> Iterator[tuple[int, Indices]]:
    """Yield each code that some rows have, with the rows that have it, in their order."""
    if len(rows):
        rows = rows[codes[rows].argsort(kind="stable")]
        for of_code in np.split(rows, np.flatnonzero(np.diff(codes[rows])) + 1):
            yield int(codes[of_code[0]]), of_code
