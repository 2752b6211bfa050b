"""Columns such as a query's locale, which a document that was not retrieved takes from its query.

A log of relevance labels seldom has them, and neither does the run of a second ranker.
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


class Borrower(NamedTuple):
    """A kind of row that takes columns from its query, and what to do if the query cannot tell."""

    noun: str
    remedy: str
    may_be_null: tuple[ColumnKind, ...] = ()
    """The columns that are left empty for a query without any prediction."""


MISSED_POSITIVE = Borrower(
    noun="positive",
    remedy='Add that column to the log of labels, or give `unmatched="skip"`.',
    may_be_null=(ColumnKind.GROUP, ColumnKind.UNIT),
)
"""A query without any prediction goes to the group of missing values. A filter cannot judge it."""
ROW_OF_ANOTHER_RUN = Borrower(
    noun="row", remedy="Add that column to this log, as the first log cannot tell its value."
)


class QueryValues:
    """The reducer that collects the distinct values that each query has in some columns."""

    def __init__(
        self, query: Role, query_column: str | None, borrowed: Roles, borrower: Borrower
    ) -> None:
        self.columns = {query: query_column, **borrowed}
        self._query = query
        self._borrowed = borrowed
        self._borrower = borrower
        self._tables: list[pa.Table] = []

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        for raw_batch in raw_batches:
            columns = {str(role): raw_batch.columns[role] for role in self._borrowed}
            columns[_QUERY] = id_texts(raw_batch.columns[self._query])
            self._tables.append(self._distinct([pa.table(columns)]))

    def merge(self, other: Self) -> None:
        self._tables += other._tables

    def result(self) -> "QueryColumns":
        table = self._distinct(self._tables).combine_chunks() if self._tables else None
        return QueryColumns(self._query, self._borrowed, self._borrower, table)

    def _distinct(self, tables: list[pa.Table]) -> pa.Table:
        try:
            table = pa.concat_tables(tables, promote_options="permissive")
            return table.group_by(table.column_names, use_threads=False).aggregate([])
        except pa.ArrowException:
            cause = "A column that another log lacks has several types among the predictions."
            raise InputError(cause, self._borrower.remedy) from None


@dataclass(frozen=True)
class QueryColumns:
    query: Role
    borrowed: Roles
    borrower: Borrower
    table: pa.Table | None
    """The distinct rows of the predictions' queries and those columns, if there are any."""

    def added_to(self, raw_batch: RawBatch) -> RawBatch:
        """Return some rows of another log with the columns of their queries."""
        if self.table is None:
            return raw_batch.take(np.empty(0, np.intp))
        known = self.table[_QUERY].chunk(0)
        queries = id_texts(raw_batch.columns[self.query])
        counts = pc.value_counts(known)
        with_several = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        self._refuse(
            raw_batch, as_mask(pc.is_in(queries, with_several)), "has predictions that differ in"
        )
        places = pc.index_in(queries, known)
        if any(role.kind not in self.borrower.may_be_null for role in self.borrowed):
            self._refuse(raw_batch, as_mask(places.is_null()), "has no prediction to tell its")
        columns = {role: self.table[str(role)].chunk(0).take(places) for role in self.borrowed}
        names = {role: name or str(role) for role, name in self.borrowed.items()}
        return replace(
            raw_batch, columns=raw_batch.columns | columns, names=raw_batch.names | names
        )

    def _refuse(self, raw_batch: RawBatch, is_in_doubt: Bools, fault: str) -> None:
        if is_in_doubt.any():
            row = first(is_in_doubt)
            query = raw_batch.columns[self.query][row].as_py()
            columns = listed(dict.fromkeys(self.borrowed.values()))
            fault += f" {columns}, which this {self.borrower.noun} needs"
            raise raw_batch.located(RowError(self.query, row, query, fault, self.borrower.remedy))
