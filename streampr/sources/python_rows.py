"""Turns rows of Python's values, from a list of dicts or a database cursor, into columns."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import chain, islice
from operator import itemgetter, methodcaller
from typing import Any, TypeGuard

from streampr.inputs.errors import InputError

_BATCH_ROWS = 1 << 16
"""Enough to spread the cost of a call of Arrow, and only some megabytes of Python's objects."""


@dataclass(frozen=True)
class PythonColumns:
    """Named columns that have yet to be converted. As in a query's result, names may repeat."""

    names: Sequence[str]
    columns: Sequence[object]


def is_row(value: object) -> bool:
    """Say whether a value is one row as a mapping. In a mapping of columns, no value is single."""
    if not isinstance(value, Mapping):
        return False
    return any(isinstance(cell, str | bytes) or not _has_items(cell) for cell in value.values())


def _has_items(cell: object) -> bool:
    is_scalar_array = getattr(cell, "ndim", 1) == 0
    return isinstance(cell, Sized | Iterable) and not is_scalar_array


def is_list_of_rows(value: object) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, list | tuple) and len(value) > 0 and is_row(value[0])


@dataclass(frozen=True)
class DictRows:
    """Yields mappings as batches of columns. A key that a row lacks is a missing value."""

    rows: Iterable[Any]

    def __iter__(self) -> Iterator[PythonColumns]:
        # The first rows of a list may lack a key, as they do while their labels have yet to come.
        all_keys = _keys_of(self.rows) if isinstance(self.rows, Sequence) else None
        keys: dict[object, None] = {}  # An ordered set, of the keys so far.
        remaining = iter(self.rows)
        while batch := list(islice(remaining, _BATCH_ROWS)):
            keys |= all_keys or _keys_of(batch)
            columns = [_LazyColumn(batch, methodcaller("get", key)) for key in keys]
            yield PythonColumns(list(map(str, keys)), columns)


def _keys_of(rows: Sequence[Any]) -> dict[object, None]:
    """Return the keys that any of the rows has, in the order of their first use."""
    row_types = set(map(type, rows))
    if not all(issubclass(row_type, Mapping) for row_type in row_types):
        raise InputError("Some of the rows are dicts, and others are not.")
    return dict.fromkeys(chain.from_iterable(rows))


@dataclass(frozen=True)
class _LazyColumn:
    """One column of some rows. It costs nothing unless it is wanted."""

    rows: Sequence[Any]
    cell_of: Callable[[Any], object]

    def __iter__(self) -> Iterator[object]:
        return map(self.cell_of, self.rows)


def is_cursor(value: object) -> bool:
    """Say whether a value is a cursor of Python's database API, or a result of SQLAlchemy."""
    return hasattr(value, "fetchmany") and not hasattr(value, "__arrow_c_stream__")


def batches_of_cursor(cursor: Any) -> Iterator[PythonColumns]:
    """Yield the rows that a cursor has yet to give. Some know their columns only after a fetch."""
    while rows := cursor.fetchmany(_BATCH_ROWS):
        if isinstance(rows[0], Mapping):
            yield from DictRows(rows)
            continue
        if hasattr(cursor, "description"):
            names = [column[0] for column in cursor.description]
        else:  # It is a result of SQLAlchemy.
            names = list(cursor.keys())
        columns = [_LazyColumn(rows, itemgetter(position)) for position in range(len(names))]
        yield PythonColumns(names, columns)
