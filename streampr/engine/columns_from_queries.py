"""In rankings, lets a document that was not retrieved take columns from its search query.

Such a column, as a query's locale is, has one value for all the query's predictions. A log of
relevance labels seldom has it, and neither does the run of a second ranker. So `join.py` and
`other_logs.py` collect each query's values from the predictions, and add them to those rows. In
this file, a *query* is a search query, and not a `Query`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.columns.ids import id_texts
from streampr.columns.values import as_mask
from streampr.inputs.arrays import Bools, first
from streampr.inputs.errors import InputError, RowError, listed
from streampr.inputs.roles import ColumnKind, Role, Roles
from streampr.sources.raw_batches import RawBatch

_QUERY = "query"
"""The name of the search queries' column in a table of values. No role has this name."""


class Borrower(NamedTuple):
    """A kind of row that takes columns from its query, and what to do if the query cannot tell."""

    noun: str
    """What an error calls such a row."""
    remedy: str
    may_be_null: tuple[ColumnKind, ...] = ()
    """The columns that are left null for a query without any prediction. Others are an error."""


MISSED_POSITIVE = Borrower(
    noun="positive",
    remedy='Add that column to the log of labels, or give `unmatched="skip"`.',
    may_be_null=(ColumnKind.GROUP, ColumnKind.UNIT),
)
"""A query without any prediction goes to the group of missing values. A filter cannot judge it."""
ROW_OF_ANOTHER_RUN = Borrower(
    noun="row", remedy="Add that column to this log, as the first log cannot tell its value."
)
"""A document that a later model of a comparison retrieved, and the first model did not."""


class QueryValueCollector:
    """The reducer that collects the distinct values that each query has in some columns."""

    def __init__(
        self, query_role: Role, query_column: str | None, borrowed: Roles, borrower: Borrower
    ) -> None:
        """Start without rows. `borrowed` are the columns whose values are collected."""
        self.columns = {query_role: query_column, **borrowed}
        self._query_role = query_role
        self._borrowed = borrowed
        self._borrower = borrower
        self._tables: list[pa.Table] = []
        """The distinct rows of each batch."""

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        for raw_batch in raw_batches:
            columns = {str(role): raw_batch.columns[role] for role in self._borrowed}
            columns[_QUERY] = id_texts(raw_batch.columns[self._query_role])
            self._tables.append(self._distinct_rows([pa.table(columns)]))

    def merge(self, other: Self) -> None:
        self._tables += other._tables

    def result(self) -> "ColumnsFromQueries":
        table = self._distinct_rows(self._tables).combine_chunks() if self._tables else None
        return ColumnsFromQueries(
            query_role=self._query_role,
            borrowed=self._borrowed,
            borrower=self._borrower,
            table=table,
        )

    def _distinct_rows(self, tables: list[pa.Table]) -> pa.Table:
        """Return the distinct rows of some tables, or raise if their types cannot be unified."""
        try:
            table = pa.concat_tables(tables, promote_options="permissive")
            return table.group_by(table.column_names, use_threads=False).aggregate([])
        except pa.ArrowException:
            cause = "A column that another log lacks has several types among the predictions."
            raise InputError(cause, self._borrower.remedy) from None


@dataclass(frozen=True)
class ColumnsFromQueries:
    """Each query's values in some columns of the predictions, ready to be added to other rows."""

    query_role: Role
    borrowed: Roles
    borrower: Borrower
    table: pa.Table | None
    """The distinct combinations of a query and those values, in one chunk. The columns are named
    `_QUERY` and for their roles. None if there are no predictions."""

    def add_to(self, raw_batch: RawBatch) -> RawBatch:
        """Return some rows of another log with the borrowed columns of their queries.

        Raise if a row's query has several values. Without any predictions, no row is returned.
        """
        if self.table is None:
            return raw_batch.take(np.empty(0, np.intp))
        known_queries = self.table[_QUERY].chunk(0)
        queries = id_texts(raw_batch.columns[self.query_role])

        counts = pc.value_counts(known_queries)
        ambiguous_queries = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        is_ambiguous = as_mask(pc.is_in(queries, ambiguous_queries))
        self._refuse_any(raw_batch, is_ambiguous, "has predictions that differ in")

        table_rows = pc.index_in(queries, known_queries)
        if any(role.kind not in self.borrower.may_be_null for role in self.borrowed):
            is_unknown = as_mask(table_rows.is_null())
            self._refuse_any(raw_batch, is_unknown, "has no prediction to tell its")

        columns = {role: self.table[str(role)].chunk(0).take(table_rows) for role in self.borrowed}
        names = {role: name or str(role) for role, name in self.borrowed.items()}
        return replace(
            raw_batch, columns=raw_batch.columns | columns, names=raw_batch.names | names
        )

    def _refuse_any(self, raw_batch: RawBatch, is_refused: Bools, fault: str) -> None:
        """Raise at any first refused row. `fault` goes between its query and the columns."""
        if not is_refused.any():
            return
        row = first(is_refused)
        query = raw_batch.columns[self.query_role][row].as_py()
        column_names = listed(dict.fromkeys(self.borrowed.values()))
        fault = f"{fault} {column_names}, which this {self.borrower.noun} needs"
        raise raw_batch.located(RowError(self.query_role, row, query, fault, self.borrower.remedy))
