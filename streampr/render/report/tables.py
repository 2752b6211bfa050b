"""A table as HTML, which tables.js lets the reader sort, filter and open.

`page.py` calls this. A *view* is what the page's charts show when a row is chosen, such as a
group's own curve. The row names its view by a number.
"""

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
"""In place of the number of a view, for a row that cannot be chosen. View 0 is that of all rows."""
_LONGEST_WORD = 24
"""The characters of a name that get room on paper. A longer name may be broken."""
_EMS_PER_CHARACTER = 0.65
_EMS_OF_PADDING = 1
_EMS_PER_MATRIX_COLUMN = 4
"""These three are rough widths. If they are too high a table prints small, and if too low, wide."""
_LAST_NUMBER = re.compile(r"(?P<number>-?[\d.]+(e[-+]\d+)?)\]?$")
"""The number that a cell ends in, such as the 0.7 of "0.7" and of "[0.5, 0.7]"."""


class PeriodRows(NamedTuple):
    """The rows that are shown when a row of a table is opened. Each row has a segment of them."""

    columns: Sequence[DisplayColumn]
    """The first has the periods' names, however many names the table's own rows have."""
    views: Indices
    """The number of each period's view."""
    segments: Segments


class _HtmlCells(NamedTuple):
    """The cells of a table as HTML, without the tags of their rows."""

    header: str
    rows: list[str]
    width_in_ems: float


def worst_first(table: TextTable, figure_title: str) -> tuple[TextTable, Indices]:
    """Put a figure and the interval that follows it next to the names, and rank the rows by them.

    The figure is most clearly low where the top of its interval is lowest, and the figure itself
    breaks ties. The ranked table comes with the place that each of its rows had.
    """
    name_count = table.text_columns
    names = table.columns[:name_count]
    place = table.header.index(figure_title, name_count)
    figure = table.columns[place]
    interval = table.columns[place + 1]
    other_figures = [*table.columns[name_count:place], *table.columns[place + 2 :]]
    rearranged = table._replace(columns=[*names, figure, interval, *other_figures])
    order = np.lexsort([_last_numbers(figure), _last_numbers(interval)])
    return rearranged.take(order), order


def table_html(
    table: TextTable,
    views: Indices,
    *,
    periods: PeriodRows | None = None,
    is_marked: Bools | None = None,
) -> str:
    """Return a section with a table that the reader can sort and filter.

    Args:
        table: Its title, its cells and its notes.
        views: For each row, the view that choosing it shows, or `NO_VIEW`.
        periods: The rows that each row opens to. They share its `tbody`, and so move with it.
        is_marked: Which rows stand out.
    """
    cells = _cells_of(table)
    if periods is None:
        periods_by_row = [""] * len(cells.rows)
    else:
        periods_by_row = _periods_html(periods, name_count=table.text_columns)
    attributes_by_row = _view_attributes(views)
    if is_marked is not None:
        for place in np.flatnonzero(is_marked).tolist():
            attributes_by_row[place] += " class=marked"
    by_row = zip(attributes_by_row, cells.rows, periods_by_row, strict=True)
    bodies = "".join(
        f"<tbody><tr{attributes}>{row}</tr>{period_rows}\n"
        for attributes, row, period_rows in by_row
    )
    return (
        f'<section class="wide table"><h2>{escaped(table.title)}</h2>'
        '<input type=search placeholder=Filter aria-label="Filter the rows" autocomplete=off>'
        f"{_hint_html(views, has_periods=periods is not None)}"
        f"{_boxed_table(cells.header, bodies, table.text_columns, cells.width_in_ems)}"
        f"<p role=status></p>{tags('p', table.notes)}</section>"
    )


def short_table_html(table: TextTable) -> str:
    """Return the title, the rows and the notes of a table that needs no sorting and no filter."""
    cells = _cells_of(table)
    rows = "".join(f"<tr>{row}</tr>" for row in cells.rows)
    body = f"<tbody>{rows}</tbody>"
    boxed = _boxed_table(cells.header, body, table.text_columns, cells.width_in_ems)
    return f"<h2>{escaped(table.title)}</h2>{boxed}{tags('p', table.notes)}"


def matrix_html(table: TextTable, shares: Floats) -> str:
    """Return a section with a matrix, whose columns have the same names as its rows.

    The table's first column has the names. `shares` has the axes (row, column), and says how
    strongly each of the other cells is shaded.
    """
    name_column, *count_columns = table.columns
    names = name_column.cells()
    [name_cells] = _name_cells([[name_column.title, *names]])
    corner, *row_names = name_cells
    header = corner + tags("th", told_apart(names, _LONGEST_WORD), " scope=col")

    counts_by_column = [all_escaped(column.cells()) for column in count_columns]
    counts_by_row = zip(*counts_by_column, strict=True)
    rows = []
    for name, counts, row_shares in zip(row_names, counts_by_row, shares.tolist(), strict=True):
        shaded_cells = "".join(
            f'<td style="--share: {share:.2f}" title="{share:.1%}">{count}</td>'
            for count, share in zip(counts, row_shares, strict=True)
        )
        rows.append(f"<tr>{name}{shaded_cells}</tr>\n")
    body = f"<tbody>{''.join(rows)}</tbody>"
    width = _EMS_PER_MATRIX_COLUMN * len(table.columns)
    return (
        f'<section class="wide confusion"><h2>{escaped(table.title)}</h2>'
        f"{_boxed_table(header, body, name_count=1, width_in_ems=width)}"
        f"{tags('p', table.notes)}</section>"
    )


def _boxed_table(header: str, bodies: str, name_count: int, width_in_ems: float) -> str:
    """Return a table in a box that scrolls. page.css fits it to phones and paper."""
    return (
        f'<div class=scroll style="--names: {name_count}; --ems: {width_in_ems:.0f}">'
        f"<table><thead><tr>{header}</tr></thead>{bodies}</table></div>"
    )


def _cells_of(table: TextTable) -> _HtmlCells:
    """Return a table's cells as HTML. Its first columns are names, and the others are figures."""
    name_count = table.text_columns
    texts_by_column = [[column.title, *column.cells()] for column in table.columns]
    cells_by_column = _name_cells(texts_by_column[:name_count])
    cells_by_column += [_figure_cells(texts) for texts in texts_by_column[name_count:]]
    header, *rows = map("".join, zip(*cells_by_column, strict=True))
    return _HtmlCells(header=header, rows=rows, width_in_ems=_width_in_ems(texts_by_column))


def _name_cells(columns: Sequence[Sequence[str]]) -> list[list[str]]:
    """Return the HTML cells of columns of names, each of which starts with its title.

    A long name is shortened, and is whole in its tooltip.
    """
    all_names = [name for column in columns for name in column]
    short_names = dict(zip(all_names, all_escaped(told_apart(all_names)), strict=True))
    cells_by_column = []
    for column in columns:
        cell_tags = ["th"] + ["td"] * (len(column) - 1)
        cells = [
            f'<{tag} class=text title="{whole_name}">{short_names[name]}</{tag}>'
            for tag, name, whole_name in zip(cell_tags, column, all_escaped(column), strict=True)
        ]
        cells_by_column.append(cells)
    return cells_by_column


def _figure_cells(column: Sequence[str]) -> list[str]:
    """Return the HTML cells of a column of figures, which starts with its title."""
    title, *figures = all_escaped(column)
    return [f"<th>{title}</th>"] + [f"<td>{figure}</td>" for figure in figures]


def _periods_html(periods: PeriodRows, name_count: int) -> list[str]:
    """Return each row's periods. There may be many thousands, so end tags are left out."""
    # A period's name takes the width of all the table's columns of names.
    colspan = f" colspan={name_count}" if name_count > 1 else ""
    texts_by_column = [all_escaped(column.cells()) for column in periods.columns]
    cells_by_period = map("<td>".join, zip(*texts_by_column, strict=True))
    rows = [
        f"<tr{attributes}><td{colspan}>{cells}"
        for attributes, cells in zip(_view_attributes(periods.views), cells_by_period, strict=True)
    ]
    return ["".join(rows[segment]) for segment in periods.segments.slices()]


def _hint_html(views: Indices, *, has_periods: bool) -> str:
    """Return a hint that rows can be chosen, or nothing if no row can."""
    if (views == NO_VIEW).all():
        return ""
    hint = "Choose a row to see its own curve."
    if has_periods:
        hint = "Choose a row to see its own curve and its periods."
    return tags("span", [hint], " class=hint")


def _width_in_ems(columns: Sequence[Sequence[str]]) -> float:
    """Return about how wide a table is if it wraps at every space, to fit it to paper."""
    widths = []
    for texts in columns:
        words = " ".join(texts).split()
        longest_word = max(map(len, words), default=0)
        widths.append(_EMS_PER_CHARACTER * min(longest_word, _LONGEST_WORD) + _EMS_OF_PADDING)
    return sum(widths)


def _view_attributes(views: Indices) -> list[str]:
    """Return the attribute by which each row names its view, or nothing for a row without one."""
    return ["" if view == NO_VIEW else f" data-view={view}" for view in views.tolist()]


def _last_numbers(column: DisplayColumn) -> list[float]:
    """Return the number that each cell ends in. A cell without one gets infinity, to sort last."""
    numbers = []
    for cell in column.cells():
        match = _LAST_NUMBER.search(cell.replace(",", ""))
        numbers.append(float(match["number"]) if match else math.inf)
    return numbers
