"""A table as HTML, which tables.js lets the reader sort, filter and open."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampr.curves.segments import Segments
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.render.columns import DisplayColumn
from streampr.render.names import told_apart
from streampr.render.report.markup import all_escaped, escaped, tags
from streampr.render.tables import TextTable

NO_VIEW = 0
"""In place of the number of a view, for a row that cannot be chosen."""
_LONGEST_WORD = 24
"""On paper, a longer name may be broken."""
_LAST_NUMBER = re.compile(r"(-?[\d.]+(e[-+]\d+)?)\]?$")


class PeriodRows(NamedTuple):
    """The rows that are shown when a row of a table is opened. Each row has a segment of them."""

    columns: Sequence[DisplayColumn]
    """The first has the periods' names, however many names the table's own rows have."""
    views: Indices
    segments: Segments


def worst_first(table: TextTable, worst: str) -> tuple[TextTable, Indices]:
    """Put a figure and the interval that follows it next to the names, and rank the rows by them.

    The figure is most clearly low where the top of its interval is lowest. The ranked table comes
    with the place that each of its rows had.
    """
    others = list(table.columns)
    at = table.header.index(worst, table.text_columns)
    figure = others.pop(at)
    interval = others.pop(at)
    others[table.text_columns : table.text_columns] = figure, interval
    order = np.lexsort([_last_numbers(figure), _last_numbers(interval)])
    return table._replace(columns=others).take(order), order


def table_html(
    table: TextTable, views: Indices, periods: PeriodRows | None, is_marked: Bools | None = None
) -> str:
    """Return a section in which each row, with its periods, has a `tbody` of its own.

    `views` has what choosing each row shows.
    """
    header, rows, box = _laid_out(table)
    opened = [""] * len(rows) if periods is None else _periods_html(periods, table.text_columns)
    attributes = _view_attributes(views)
    for marked in [] if is_marked is None else np.flatnonzero(is_marked).tolist():
        attributes[marked] += " class=marked"
    bodies = "".join(
        f"<tbody><tr{attribute}>{row}</tr>{of_periods}\n"
        for attribute, row, of_periods in zip(attributes, rows, opened, strict=True)
    )
    return (
        f'<section class="wide table"><h2>{escaped(table.title)}</h2>'
        '<input type=search placeholder=Filter aria-label="Filter the rows" autocomplete=off>'
        f"{tags('span', _hints(views, periods), ' class=hint')}"
        f"{box}<table><thead><tr>{header}</tr></thead>{bodies}</table></div>"
        f"<p role=status></p>{tags('p', table.notes)}</section>"
    )


def short_table_html(table: TextTable) -> str:
    """Return the title, the rows and the notes of a table that needs no sorting and no filter."""
    header, rows, box = _laid_out(table)
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return (
        f"<h2>{escaped(table.title)}</h2>"
        f"{box}<table><thead><tr>{header}</tr></thead><tbody>{body}</tbody></table></div>"
        f"{tags('p', table.notes)}"
    )


def matrix_html(table: TextTable, shares: Floats) -> str:
    """Return a section with a matrix, whose columns have the same names as its rows."""
    names, *counts = table.columns
    [[corner, *row_names]] = _name_cells([[names.title, *names.cells()]])
    header = corner + tags("th", told_apart(names.cells(), _LONGEST_WORD), " scope=col")
    by_row = zip(*(all_escaped(column.cells()) for column in counts), strict=True)
    rows = []
    for name, cells, of_row in zip(row_names, by_row, shares.tolist(), strict=True):
        shaded = (
            f'<td style="--share: {share:.2f}" title="{share:.1%}">{cell}</td>'
            for cell, share in zip(cells, of_row, strict=True)
        )
        rows.append(f"<tr>{name}{''.join(shaded)}</tr>\n")
    return (
        f'<section class="wide confusion"><h2>{escaped(table.title)}</h2>'
        f'<div class=scroll style="--names: 1; --ems: {4 * len(table.columns)}"><table>'
        f"<thead><tr>{header}</tr></thead><tbody>{''.join(rows)}</tbody></table></div>"
        f"{tags('p', table.notes)}</section>"
    )


def _laid_out(table: TextTable) -> tuple[str, list[str], str]:
    """Return the cells of the header, those of each row, and the tag that opens the table's box."""
    names = table.text_columns
    texts = [[column.title, *column.cells()] for column in table.columns]
    cells = _name_cells(texts[:names]) + [_figure_cells(column) for column in texts[names:]]
    header, *rows = map("".join, zip(*cells, strict=True))
    return header, rows, f'<div class=scroll style="--names: {names}; --ems: {_ems(texts):.0f}">'


def _name_cells(columns: Sequence[Sequence[str]]) -> list[list[str]]:
    """Return columns of names as HTML, the title first. A long name is whole in its tooltip."""
    names = [name for column in columns for name in column]
    short_names = dict(zip(names, all_escaped(told_apart(names)), strict=True))
    cells = []
    for column in columns:
        kinds = ["th", *["td"] * (len(column) - 1)]
        cells.append(
            [
                f'<{kind} class=text title="{whole}">{short_names[name]}</{kind}>'
                for kind, name, whole in zip(kinds, column, all_escaped(column), strict=True)
            ]
        )
    return cells


def _figure_cells(column: Sequence[str]) -> list[str]:
    title, *cells = all_escaped(column)
    return [f"<th>{title}</th>", *[f"<td>{cell}</td>" for cell in cells]]


def _periods_html(periods: PeriodRows, names: int) -> list[str]:
    """Return each row's periods. There may be many thousands, so end tags are left out."""
    span = f" colspan={names}" if names > 1 else ""
    cells = [all_escaped(column.cells()) for column in periods.columns]
    lines = map("<td>".join, zip(*cells, strict=True))
    rows = [
        f"<tr{view}><td{span}>{line}"
        for view, line in zip(_view_attributes(periods.views), lines, strict=True)
    ]
    return ["".join(rows[of_row]) for of_row in periods.segments.slices()]


def _hints(views: Indices, periods: PeriodRows | None) -> list[str]:
    if (views == NO_VIEW).all():
        return []
    if periods is None:
        return ["Choose a row to see its own curve."]
    return ["Choose a row to see its own curve and its periods."]


def _ems(columns: Sequence[Sequence[str]]) -> float:
    """Return about how wide a table is if it wraps at every space, to fit it to paper."""
    words = (max(map(len, " ".join(cells).split()), default=0) for cells in columns)
    return sum(0.65 * min(longest, _LONGEST_WORD) + 1 for longest in words)


def _view_attributes(views: Indices) -> list[str]:
    return ["" if view == NO_VIEW else f" data-view={view}" for view in views.tolist()]


def _last_numbers(column: DisplayColumn) -> list[float]:
    matches = (_LAST_NUMBER.search(cell.replace(",", "")) for cell in column.cells())
    return [float(match[1]) if match else math.inf for match in matches]
