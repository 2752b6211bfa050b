"""Rows in which each value has a type of its own, as in SQLite and Excel, as Arrow's columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from types import NoneType

import pyarrow as pa

from streampr.inputs.roles import Role
from streampr.sources.fields import plain
from streampr.sources.raw_batches import RawBatch, ReadContext

RAW_BATCH_VALUES = 1 << 17
"""Until they are converted, values are Python's objects, and so many take about 10 MB."""
_TYPES = {
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
    frozenset({str}): pa.string(),
    frozenset({bytes}): pa.binary(),
}
"""The type of a column, by the types of its values. Any other mixture becomes text."""


def raw_batches_of_rows(
    rows: Iterable[tuple[int, Sequence[object]]],
    positions: Mapping[Role, int],
    context: ReadContext,
) -> Iterator[RawBatch]:
    """Yield the values at some positions of rows, each of which comes with its number."""
    # Numbers that are written out beside text must not be read by a mark that the text suggests.
    mark = context.log.format.decimal or "."
    context.notation.mark = mark
    rows = iter(rows)
    for first_row in rows:  # Each turn takes a whole batch from `rows`.
        _, first_cells = first_row
        width = len(first_cells)
        further_rows = islice(rows, RAW_BATCH_VALUES // (width + 1))
        numbers = []
        cells: list[object] = []  # One flat list, as kept rows would busy the garbage collector.
        for number, row in chain([first_row], further_rows):
            numbers.append(number)
            cells += row
        columns = {
            role: _column(cells[position::width], mark) for role, position in positions.items()
        }
        yield context.raw_batch(columns, numbers)


def _column(values: list[object], mark: str) -> pa.Array:
    """Return values in the one type that holds them all exactly, which may be text."""
    value_types = frozenset(map(type, values)) - {NoneType}
    if value_types in _TYPES:
        with suppress(pa.ArrowInvalid):  # An integer among floats may be too large for one.
            return plain(pa.array(values, _TYPES[value_types]))
    texts = [None if value is None else text_of(value, mark) for value in values]
    return pa.array(texts, pa.string())


def text_of(value: object, mark: str = ".") -> str:
    """Return a value as a text file with this decimal mark would have it."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float):
        return repr(value).replace(".", mark)
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)
