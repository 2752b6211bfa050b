"""The columns of a table for people. Each kind of figure is written in one way in every table.

A column keeps its numbers until its cells are asked for, so only the rows that are shown cost time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streampr.curves.intervals import Interval, Intervals
from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.render import figures

Numbers = Array | Sequence[float]
_WORTH_SORTING = 100
"""Rows. A shorter column is written sooner than its distinct numbers are found."""


@dataclass(frozen=True, eq=False)
class DisplayColumn:
    """A title and a value for each row.

    >>> recall = ratios("Recall", [0.5, 0.25, 1.0]).only_where(np.array([True, False, True]))
    >>> recall.take(np.array([1, 0])).cells()
    ['', '0.5000']
    """

    title: str
    values: Array
    write: Callable[[Array], list[str]]
    applies: Bools | None = None
    otherwise: str = ""
    """The cell of a row to which the column does not apply."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_blank(self) -> bool:
        """Whether the column applies to no row."""
        return self.applies is not None and not self.applies.any()

    def take(self, rows: Indices | slice) -> "DisplayColumn":
        applies = None if self.applies is None else self.applies[rows]
        return replace(self, values=self.values[rows], applies=applies)

    def only_where(self, applies: Bools, otherwise: str = "") -> "DisplayColumn":
        return replace(self, applies=applies, otherwise=otherwise)

    def cells(self) -> list[str]:
        if self.applies is None:
            return self.write(self.values)
        cells = np.full(len(self), self.otherwise, object)
        cells[self.applies] = self.write(self.values[self.applies])
        return list(cells)


def texts(title: str, cells: Array | Sequence[str]) -> DisplayColumn:
    return DisplayColumn(title, np.array(cells, object), np.ndarray.tolist)


def named(title: str, codes: Array, names: Sequence[str]) -> DisplayColumn:
    """Return a column of a few names, given the place of each row's name among them."""
    return texts(title, np.array(names, object)[codes])


def numbers(title: str, values: Numbers, write: Callable[[float], str]) -> DisplayColumn:
    return DisplayColumn(title, np.asarray(values, np.float64), partial(_write_distinct, write))


def counts(title: str, values: Numbers) -> DisplayColumn:
    return numbers(title, values, "{:,.0f}".format)


def masses(title: str, values: Numbers) -> DisplayColumn:
    return numbers(title, values, figures.mass)


def masses_or_estimates(title: str, values: Floats, is_estimate: Bools) -> DisplayColumn:
    if not is_estimate.any():
        return masses(title, values)
    return DisplayColumn(title, np.column_stack([values, is_estimate]), _write_masses_or_estimates)


def ratios(title: str, values: Numbers) -> DisplayColumn:
    return numbers(title, values, figures.ratio)


def intervals(title: str, ends: Intervals | Sequence[Interval]) -> DisplayColumn:
    pairs = np.column_stack(ends) if isinstance(ends, Intervals) else np.reshape(ends, (-1, 2))
    return DisplayColumn(title, pairs, _write_intervals)


def rules(
    title: str, thresholds: Floats, inclusive: Bools, lower_is_positive: bool
) -> DisplayColumn:
    pairs = np.column_stack([thresholds, inclusive])
    return DisplayColumn(title, pairs, partial(_write_rules, lower_is_positive))


def starred(column: DisplayColumn, is_starred: Bools) -> DisplayColumn:
    """Return a column in which some cells end with the mark of a footnote."""
    if not is_starred.any():
        return column
    cells = np.array(column.cells(), object)
    cells[is_starred] += "*"
    return texts(column.title, cells)


def take(table: Sequence[DisplayColumn], rows: Indices | slice) -> list[DisplayColumn]:
    return [column.take(rows) for column in table]


def stacked(tables: Sequence[Sequence[DisplayColumn]]) -> list[DisplayColumn]:
    """Return the rows of tables that have the same titles, one table after another."""
    return [
        texts(parts[0].title, [cell for part in parts for cell in part.cells()])
        for parts in zip(*tables, strict=True)
    ]


def _write_distinct(write: Callable[[float], str], values: Floats) -> list[str]:
    """Write each distinct number once. They are told apart by their bits, so all NaNs are one."""
    if len(values) < _WORTH_SORTING:
        return list(map(write, values.tolist()))
    distinct, places = np.unique(values.view(np.int64), return_inverse=True)
    cells = np.array(list(map(write, distinct.view(np.float64).tolist())), object)
    return list(cells[places].tolist())


def _write_masses_or_estimates(pairs: Floats) -> list[str]:
    return [
        figures.rough_mass(value) if is_estimate else figures.mass(value)
        for value, is_estimate in pairs.tolist()
    ]


def _write_intervals(pairs: Floats) -> list[str]:
    return figures.spans(pairs[:, 0], pairs[:, 1])


def _write_rules(lower_is_positive: bool, pairs: Floats) -> list[str]:
    rows = zip(pairs[:, 0].tolist(), pairs[:, 1].astype(bool).tolist(), strict=True)
    return [figures.rule(threshold, inclusive, lower_is_positive) for threshold, inclusive in rows]
