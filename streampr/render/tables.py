"""Tables for people, which the views build and any medium lays out.

Most tables have a row for each *key*. A key names a group, a period, a class, or a combination
such as ("JFK", a date). Each *part* of the key gets a column at the left of the figures.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, time
from functools import partial
from itertools import chain
from typing import NamedTuple

from streampr.accumulators.keyed_curves import ALL_ROWS, KeyedCurves
from streampr.curves.curve import Curve
from streampr.inputs.arrays import Indices
from streampr.inputs.errors import printable
from streampr.inputs.keys import Key, key_text, parts_of
from streampr.render import columns
from streampr.render.columns import DisplayColumn

_MIDNIGHT = time()


class TextTable(NamedTuple):
    """A table to show. It has at least one column, and all its columns have the same length."""

    title: str
    """The heading in Markdown and on a page. A terminal and a notebook leave it out."""
    columns: Sequence[DisplayColumn]
    text_columns: int = 0
    """How many columns, from the left, hold text. The others hold numbers and align right."""
    notes: Sequence[str] = ()
    """The lines below the table."""

    @property
    def rows(self) -> int:
        """The number of rows."""
        return len(self.columns[0])

    @property
    def header(self) -> list[str]:
        return [column.title for column in self.columns]

    def take(self, rows: Indices | slice) -> "TextTable":
        """Return a table of the given rows, in the given order."""
        return self._replace(columns=columns.take(self.columns, rows))

    def first_rows(self, count: int) -> list[tuple[str, ...]]:
        """Write the cells of at most `count` rows, and return them row by row."""
        cells_by_column = [column.cells() for column in self.take(slice(count)).columns]
        return list(zip(*cells_by_column, strict=True))


Block = TextTable | Curve | str
"""What may follow a result's facts: a table, a curve to sketch, or a paragraph."""


def keyed_table(
    title: str,
    names: Sequence[str],
    keys: Sequence[Key],
    figures: Sequence[DisplayColumn],
    notes: Sequence[str] = (),
) -> TextTable:
    """Return a table with a row for each key: first the key's parts, and then the `figures`.

    `names` are the titles of the parts. A part beyond the last name gets the title "key".
    """
    key_parts = list(map(parts_of, keys))
    width = max(map(len, key_parts), default=0) or len(names)
    key_parts = [parts if len(parts) == width else _pad_key(parts, width) for parts in key_parts]
    write_part = _part_writer(key_parts)
    key_columns = []
    for position in range(width):
        name = names[position] if position < len(names) else "key"
        cells = [write_part(parts[position]) for parts in key_parts]
        key_columns.append(columns.texts(name, cells))
    return TextTable(title, [*key_columns, *figures], text_columns=width, notes=notes)


def curves_table(
    title: str,
    names: Sequence[str],
    curves: KeyedCurves,
    figures: Sequence[DisplayColumn],
    notes: Sequence[str] = (),
) -> TextTable:
    """Return a `keyed_table` with a row for each curve, sorted by `curves.order`.

    The `figures` are given unsorted, in the order of `curves.keys`.
    """
    sorted_figures = columns.take(figures, curves.order)
    return keyed_table(title, names, curves.keys_in_order, sorted_figures, notes)


def groups_table(
    names: Sequence[str],
    curves: KeyedCurves,
    figures: Sequence[DisplayColumn],
    notes: Sequence[str] = (),
) -> TextTable:
    """Return a row for each group: its key, its number of rows, and its figures."""
    rows = columns.counts("Rows", curves.rows)
    return curves_table("Groups", names, curves, [rows, *figures], notes)


def key_names(keys: Iterable[Key]) -> list[str]:
    """Write each key as one text, with commas between its parts.

    >>> key_names([("JFK", datetime(2013, 1, 7)), ("LGA", datetime(2013, 1, 14))])
    ['JFK, 2013-01-07', 'LGA, 2013-01-14']
    """
    key_parts = list(map(parts_of, keys))
    write_part = _part_writer(key_parts)
    return [", ".join(map(write_part, parts)) for parts in key_parts]


def all_printable(texts: Sequence[str]) -> Sequence[str]:
    """Return the texts with their control characters escaped."""
    if "".join(texts).isprintable():  # The usual case, which needs no call for each text.
        return texts
    return [printable(text) for text in texts]


def _pad_key(parts: tuple[Key, ...], width: int) -> tuple[Key, ...]:
    """Lengthen a key to `width` parts. The key of all rows reads "(all)" in every column."""
    filler = ALL_ROWS if parts == ALL_ROWS else None
    return parts + (filler,) * (width - len(parts))


def _part_writer(keys: Sequence[tuple[Key, ...]]) -> Callable[[Key], str]:
    """Return the function that writes any one part of these keys.

    If every time in the keys is a midnight, the times are written as dates.
    """
    parts = list(chain.from_iterable(keys))
    if set(map(type, parts)) <= {int, str}:
        return str  # The usual case, and the quickest.
    times_as_dates = all(part.time() == _MIDNIGHT for part in parts if isinstance(part, datetime))
    return partial(_write_part, times_as_dates)


def _write_part(times_as_dates: bool, part: Key) -> str:
    if part == ALL_ROWS:
        return "(all)"
    if times_as_dates and isinstance(part, datetime):
        return key_text(part.date())
    return key_text(part)
