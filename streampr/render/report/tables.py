"""A table as HTML, which tables.js lets the reader sort, filter and open."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from streampr.render.names import told_apart
from streampr.render.report.markup import escaped, tags
from streampr.render.wording import TextTable

_LONGEST_WORD = 24
"""On paper, a longer name may be broken."""


class Row(NamedTuple):
    cells: Sequence[str]
    view: int | None = None
    """What choosing the row shows."""
    periods: Sequence["Row"] = ()
    """Shown when the row is opened. Each has one name, however many the row has."""


def worst_first(table: TextTable, worst: str, rows: Sequence[Row]) -> tuple[TextTable, list[Row]]:
    """Put a figure and the interval that follows it next to the names, and rank the rows by them.

    The figure is most clearly low where the top of its interval is lowest.
    """
    names = table.text_columns
    at = table.header.index(worst, names)

    def moved(cells: Sequence[str]) -> list[str]:
        return [*cells[:names], *cells[at : at + 2], *cells[names:at], *cells[at + 2 :]]

    def rank(row: Row) -> list[float]:
        return [_last_number(cell) for cell in reversed(row.cells[at : at + 2])]

    ranked = [row._replace(cells=moved(row.cells)) for row in sorted(rows, key=rank)]
    return table._replace(header=moved(table.header)), ranked


def table_html(table: TextTable, rows: Sequence[Row]) -> str:
    """Return a section in which each row, with its periods, has a `tbody` of its own."""
    names = table.text_columns
    texts = [name for cells in (table.header, *(r.cells for r in rows)) for name in cells[:names]]
    short = dict(zip(texts, told_apart(texts), strict=True))

    def line(tag: str, row: Row) -> str:
        named = (
            tags(tag, [short[name]], f' class=text title="{escaped(name)}"')
            for name in row.cells[:names]
        )
        return f"<tr{_view(row)}>{''.join(named)}{tags(tag, row.cells[names:])}</tr>"

    def period(row: Row) -> str:  # There may be many thousands, so end tags are left out.
        span = f" colspan={names}" * (names > 1)
        return f"<tr{_view(row)}><td{span}>" + "<td>".join(map(escaped, row.cells))

    bodies = "".join(f"<tbody>{line('td', r)}{''.join(map(period, r.periods))}\n" for r in rows)
    hint = "Choose a row to see its own curve" * any(row.view for row in rows)
    hint += " and its periods" * any(row.view and row.periods for row in rows)
    return (
        f'<section class="wide table"><h2>{escaped(table.title)}</h2>'
        '<input type=search placeholder=Filter aria-label="Filter the rows" autocomplete=off>'
        f"{tags('span', [hint + '.'] * bool(hint), ' class=hint')}"
        f'<div class=scroll style="--names: {names}; --ems: {_ems(table.header, rows):.0f}"><table>'
        f"<thead>{line('th', Row(table.header))}</thead>{bodies}</table></div>"
        f"<p role=status></p>{tags('p', table.notes)}</section>"
    )


def _ems(header: Sequence[str], rows: Sequence[Row]) -> float:
    """Return about how wide a table is if it wraps at every space, to fit it to paper."""
    columns = zip(header, *(row.cells for row in rows), strict=True)
    words = (max(map(len, " ".join(cells).split()), default=0) for cells in columns)
    return sum(0.65 * min(longest, _LONGEST_WORD) + 1 for longest in words)


def _view(row: Row) -> str:
    return f" data-view={row.view}" * bool(row.view)


def _last_number(cell: str) -> float:
    found = re.search(r"(-?[\d.]+(e[-+]\d+)?)\]?$", cell.replace(",", ""))
    return float(found[1]) if found else math.inf
