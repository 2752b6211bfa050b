"""The columns of a table for people. Each kind of figure is written in one way in every table.

The views build columns with the functions here, as in `columns.ratios("Recall", values)`. A column
keeps its numbers until its cells are asked for, so only the rows that are shown cost time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streampr.curves.intervals import Interval, Intervals
from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.render import figures

Numbers = Array | Sequence[float]

_FEWEST_ROWS_TO_DEDUPLICATE = 100
"""With fewer rows, writing every number is quicker than finding the distinct numbers first."""


@dataclass(frozen=True, eq=False)
class DisplayColumn:
    """A title, a value for each row, and the function that writes the values as text.

    >>> recall = ratios("Recall", [0.5, 0.25, 1.0]).only_where(np.array([True, False, True]))
    >>> recall.take(np.array([1, 0])).cells()
    ['', '0.5000']
    """

    title: str
    values: Array
    """Of shape (rows,), or (rows, 2) if a cell is made of two numbers, as an interval is."""
    write: Callable[[Array], list[str]]
    """Turns any selection of the rows of `values` into their cells."""
    applies: Bools | None = None
    """Which rows show their value. None means that all rows do."""
    otherwise: str = ""
    """The cell of a row to which the column does not apply."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_blank(self) -> bool:
        """Whether the column applies to no row."""
        return self.applies is not None and not self.applies.any()

    def take(self, rows: Indices | slice) -> "DisplayColumn":
        """Return a column of the given rows, in the given order."""
        applies = None if self.applies is None else self.applies[rows]
        return replace(self, values=self.values[rows], applies=applies)

    def only_where(self, applies: Bools, otherwise: str = "") -> "DisplayColumn":
        """Return a column that shows `otherwise` in the rows where `applies` is false.

        The new mask replaces any mask that the column had.
        """
        return replace(self, applies=applies, otherwise=otherwise)

    def cells(self) -> list[str]:
        """Write the text of each row."""
        if self.applies is None:
            return self.write(self.values)
        cells = np.full(len(self), self.otherwise, object)
        cells[self.applies] = self.write(self.values[self.applies])
        return list(cells)


def texts(title: str, cells: Array | Sequence[str]) -> DisplayColumn:
    """Return a column whose cells are already written."""
    return DisplayColumn(title, np.array(cells, object), write=np.ndarray.tolist)


def categories(title: str, codes: Array, names: Sequence[str]) -> DisplayColumn:
    """Return a column in which row i shows `names[codes[i]]`."""
    return texts(title, np.array(names, object)[codes])


def numbers(title: str, values: Numbers, write: Callable[[float], str]) -> DisplayColumn:
    """Return a column of floats, given the function that writes one float."""
    floats = np.asarray(values, np.float64)
    return DisplayColumn(title, floats, write=partial(_write_numbers, write))


def counts(title: str, values: Numbers) -> DisplayColumn:
    """Return a column of whole numbers, with commas between the thousands."""
    return numbers(title, values, "{:,.0f}".format)


def masses(title: str, values: Numbers) -> DisplayColumn:
    """Return a column of counts or of total weights, which need not be whole."""
    return numbers(title, values, figures.mass)


def masses_or_estimates(title: str, values: Floats, is_estimate: Bools) -> DisplayColumn:
    """Return a column of masses, in which an estimate is written roughly, as "about 1,230"."""
    if not is_estimate.any():
        return masses(title, values)
    pairs = np.column_stack([values, is_estimate])
    return DisplayColumn(title, pairs, write=_write_masses_or_estimates)


def ratios(title: str, values: Numbers) -> DisplayColumn:
    """Return a column of figures such as precision, which usually get four decimal places."""
    return numbers(title, values, figures.ratio)


def intervals(title: str, ends: Intervals | Sequence[Interval]) -> DisplayColumn:
    """Return a column of ranges, written as "[low, high]"."""
    pairs = np.column_stack(ends) if isinstance(ends, Intervals) else np.reshape(ends, (-1, 2))
    return DisplayColumn(title, pairs, write=_write_intervals)


def rules(
    title: str, thresholds: Floats, inclusive: Bools, lower_is_positive: bool
) -> DisplayColumn:
    """Return a column of rules for flagging, such as "score >= 0.5"."""
    pairs = np.column_stack([thresholds, inclusive])
    return DisplayColumn(title, pairs, write=partial(_write_rules, lower_is_positive))


def with_asterisks(column: DisplayColumn, is_marked: Bools) -> DisplayColumn:
    """Return a column whose marked cells end with "*", to refer to a note under the table."""
    if not is_marked.any():
        return column
    cells = np.array(column.cells(), object)
    cells[is_marked] += "*"
    return texts(column.title, cells)


def take(table: Sequence[DisplayColumn], rows: Indices | slice) -> list[DisplayColumn]:
    """Return the given rows of every column."""
    return [column.take(rows) for column in table]


def concatenate(tables: Sequence[Sequence[DisplayColumn]]) -> list[DisplayColumn]:
    """Put tables that have the same titles one below another. This writes all their cells."""
    joined = []
    for parts_of_column in zip(*tables, strict=True):
        cells = [cell for part in parts_of_column for cell in part.cells()]
        joined.append(texts(parts_of_column[0].title, cells))
    return joined


def _write_numbers(write: Callable[[float], str], values: Floats) -> list[str]:
    """Return `write` of each value. In a long column, a repeated value is written only once."""
    if len(values) < _FEWEST_ROWS_TO_DEDUPLICATE:
        return list(map(write, values.tolist()))
    # The values are compared by their bits, so that a NaN equals a NaN.
    distinct_bits, codes = np.unique(values.view(np.int64), return_inverse=True)
    distinct_values = distinct_bits.view(np.float64).tolist()
    distinct_cells = np.array(list(map(write, distinct_values)), object)
    return list(distinct_cells[codes].tolist())


def _write_masses_or_estimates(pairs: Floats) -> list[str]:
    return [
        figures.rough_mass(value) if is_estimate else figures.mass(value)
        for value, is_estimate in pairs.tolist()
    ]


def _write_intervals(pairs: Floats) -> list[str]:
    return figures.spans(lows=pairs[:, 0], highs=pairs[:, 1])


def _write_rules(lower_is_positive: bool, pairs: Floats) -> list[str]:
    thresholds = pairs[:, 0].tolist()
    are_inclusive = pairs[:, 1].astype(bool).tolist()
    return [
        figures.rule(threshold, inclusive, lower_is_positive)
        for threshold, inclusive in zip(thresholds, are_inclusive, strict=True)
    ]
