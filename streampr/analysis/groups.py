"""The figures of many curves as columns, and the results of single groups that are made of them.

A question computes each figure for all curves of a table at once, and keeps these columns in a
subclass of `Answers`. What a user gets for one curve is an `AnswerRow`, such as an `Evaluation`.
`GroupResults` makes a group's row only when the user asks for it, so that thousands of groups run
no Python for each group.

Throughout this folder, a method called `alone` returns the same kind of table with a single curve.
It serves pickling, where one group's result must not carry the rows of all other groups.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, Self, TypeVar

import numpy as np
import pyarrow as pa

from streampr.accumulators.keyed_curves import ALL_ROWS, KeyedCurves
from streampr.analysis.json_form import python_rows
from streampr.analysis.result_tables import Columns, Fields, KeyedTable, table_of
from streampr.curves.intervals import Intervals
from streampr.inputs.keys import Key

Row = TypeVar("Row", covariant=True)


class Answers(ABC, Generic[Row]):
    """A question's figures for each curve of a table. Every figure is a column.

    An `index` is the number of a curve in `curves`, and so of its value in every column.
    """

    @property
    @abstractmethod
    def curves(self) -> KeyedCurves:
        """The curves that the figures are of."""

    @abstractmethod
    def columns(self) -> Columns:
        """Return the figures under the names that `--json` gives them."""

    @abstractmethod
    def row(self, index: int) -> Row:
        """Return the figures of one curve as the object that a user is given."""

    @abstractmethod
    def alone(self, index: int) -> Self:
        """Return the answers for one curve, which becomes curve 0, without the other curves."""

    def fields(self, index: int) -> Fields:
        """Return the figures of one curve as Python values, named as in `columns`."""
        [fields] = python_rows(self._table.slice(index, 1))
        return fields

    def fields_by_key(self) -> dict[Key, Fields]:
        """Return the `fields` of every curve, by the curve's key."""
        return dict(zip(self.curves.keys, python_rows(self._table), strict=True))

    def table_of_one_curve(self, index: int) -> KeyedTable:
        """Return the figures of one curve as a table of one row, without any column for a key."""
        return KeyedTable([], [ALL_ROWS], self._table.slice(index, 1))

    def keyed_table(self, key_names: Sequence[str]) -> KeyedTable:
        """Return a table with a row for each curve, in the order in which results list them."""
        rows_in_order = self._table.take(self.curves.order)
        return KeyedTable(key_names, self.curves.keys_in_order, rows_in_order)

    @cached_property
    def _table(self) -> pa.Table:
        return table_of(self.columns())


Table = TypeVar("Table", bound=Answers[object], covariant=True)


@dataclass(frozen=True, kw_only=True)
class AnswerRow(Generic[Table]):
    """The figures of one curve, as a user is given them. They are a row of some `Answers`."""

    _answers: Table = field(repr=False, compare=False)
    _index: int = field(repr=False, compare=False)

    @property
    def answers_and_index(self) -> tuple[Table, int]:
        """The `Answers` that this is a row of, and the index of that row."""
        return self._answers, self._index

    def __getstate__(self) -> dict[str, object]:
        """Leave the other curves out of a pickle."""
        if len(self._answers.curves) == 1:
            return vars(self)
        return vars(self) | {"_answers": self._answers.alone(self._index), "_index": 0}


def curve_alone(curves: KeyedCurves, index: int) -> KeyedCurves:
    """Return a table that has only one of the curves, under the same key."""
    return curves.take(np.array([index]), [curves.keys[index]])


def interval_alone(intervals: Intervals, index: int) -> Intervals:
    """Return one of the intervals, as columns of length 1."""
    return Intervals(intervals.low[[index]], intervals.high[[index]])


class GroupResults(Mapping[Key, Row]):
    """Results in the order of their keys. Each is made only when it is asked for."""

    def __init__(self, answers: Answers[Row]) -> None:
        self.answers = answers
        self._result_by_index: dict[int, Row] = {}

    def __len__(self) -> int:
        return len(self.answers.curves)

    def __iter__(self) -> Iterator[Key]:
        return iter(self.answers.curves.keys_in_order)

    def __getitem__(self, key: Key) -> Row:
        index = self.answers.curves.index_by_key[key]
        if index not in self._result_by_index:
            self._result_by_index[index] = self.answers.row(index)
        return self._result_by_index[index]

    def __repr__(self) -> str:
        return f"<{len(self):,} groups>"
