"""A table for people: columns under titles, behind the keys of its rows. Any medium lays it out."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, time
from functools import partial
from itertools import chain
from typing import NamedTuple

from streampr.accumulators.keyed_curves import ALL_ROWS, KeyedCurves
from streampr.inputs.arrays import Indices
from streampr.inputs.errors import printable
from streampr.inputs.keys import Key, key_text, parts_of
from streampr.render import columns
from streampr.render.columns import DisplayColumn

_MIDNIGHT = time()


class TextTable(NamedTuple):
    title: str
    columns: Sequence[DisplayColumn]
    text_columns: int = 0
    """How many columns, at the left, are text and not numbers."""
    notes: Sequence[str] = ()

    @property
    def rows(self) -> int:
        return len(self.columns[0])

    @property
    def header(self) -> list[str]:
        return [column.title for column in self.columns]

    def take(self, rows: Indices | slice) -> "TextTable":
        return self._replace(columns=columns.take(self.columns, rows))


def keyed_table(
    title: str,
    names: Sequence[str],
    keys: Sequence[Key],
    figures: Sequence[DisplayColumn],
    notes: Sequence[str] = (),
) -> TextTable:
    """Return columns of figures behind the parts of the rows' keys, which have these names."""
    parts = list(map(parts_of, keys))
    width = max(map(len, parts), default=0) or len(names)
    parts = [key if len(key) == width else _padded(key, width) for key in parts]
    write = _writer_of(parts)
    leading = []
    for place in range(width):
        name = names[place] if place < len(names) else "key"
        leading.append(columns.texts(name, [write(key[place]) for key in parts]))
    return TextTable(title, [*leading, *figures], width, notes)


def curves_table(
    title: str,
    names: Sequence[str],
    curves: KeyedCurves,
    figures: Sequence[DisplayColumn],
    notes: Sequence[str] = (),
) -> TextTable:
    """Return a row for each curve, in the order of a list. The figures are in the table's order."""
    listed = columns.take(figures, curves.order)
    return keyed_table(title, names, curves.keys_in_order, listed, notes)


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
    parts = list(map(parts_of, keys))
    write = _writer_of(parts)
    return [", ".join(map(write, key)) for key in parts]


def all_printable(texts: Sequence[str]) -> Sequence[str]:
    """Return `printable` of each text. One look at them all usually shows that none changes."""
    return texts if "".join(texts).isprintable() else list(map(printable, texts))


def _padded(key: tuple[Key, ...], width: int) -> tuple[Key, ...]:
    filler = ALL_ROWS if key == ALL_ROWS else None
    return key + (filler,) * (width - len(key))


def _writer_of(keys: Sequence[tuple[Key, ...]]) -> Callable[[Key], str]:
    """Return what writes a part of these keys. Periods that all start at midnight are dates."""
    parts = list(chain.from_iterable(keys))
    if set(map(type, parts)) <= {int, str}:
        return str
    is_daily = all(part.time() == _MIDNIGHT for part in parts if isinstance(part, datetime))
    return partial(_part_text, is_daily)


def _part_text(is_daily: bool, part: Key) -> str:
    if part == ALL_ROWS:
        return "(all)"
    return key_text(part.date() if is_daily and isinstance(part, datetime) else part)
