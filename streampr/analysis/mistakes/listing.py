"""The base of the two passes that list a log's worst rows: `Survey` and `ConfusionListing`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Self

import pyarrow as pa

from streampr.analysis.log_rows import columns_of, with_numbers
from streampr.analysis.mistakes.lowest import KeptRows, LowestRows
from streampr.columns.rows import RowReader
from streampr.columns.values import has_dictionary
from streampr.inputs.arrays import Indices
from streampr.inputs.batch import Batch, Totals
from streampr.inputs.roles import EVERY_COLUMN, LABEL, ColumnKind, Roles, of_kind
from streampr.sources.raw_batches import RawBatch

ALL_COLUMNS: Roles = {EVERY_COLUMN: "*"}
"""Asks a scan for every column of the log, as it stands."""


class WorstRows(ABC):
    """A reducer that keeps the worst rows of each of some groups, with all their columns."""

    def __init__(self, reader: RowReader, group_count: int, rows_per_group: int) -> None:
        self.reader = deepcopy(reader)
        self.columns: Roles = {**reader.columns, **ALL_COLUMNS}
        self.worst = LowestRows(group_count, rows_per_group)
        """The worse a row is, the lower is its key."""
        self.totals = Totals()
        """The totals of all rows so far, with those of the batch that `take` is given."""
        self.has_unlabelled = False
        self._is_text_file = False
        self._joined_label_columns: set[str] = set()
        """The columns of labels that came from another log, and may hold numbers as text."""

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        for raw_batch in raw_batches:
            batches = self.reader.read(raw_batch).batches
            first_batch = batches[0]  # All the batches have the same rows.
            self.totals = self.totals.plus(first_batch.totals)
            self.has_unlabelled |= first_batch.unlabelled is not None
            self._is_text_file |= raw_batch.context.unit == "line"
            self.take(raw_batch, batches)

    @abstractmethod
    def take(self, raw_batch: RawBatch, batches: Sequence[Batch]) -> None:
        """Offer the mistakes among some rows to `worst`. Each model or class has a batch."""

    def merge(self, other: Self) -> None:
        self.reader.merge(other.reader)
        self.worst.merge(other.worst)
        self.totals = self.totals.plus(other.totals)
        self.has_unlabelled |= other.has_unlabelled
        self._is_text_file |= other._is_text_file
        self._joined_label_columns |= other._joined_label_columns

    def table_at(self, raw_batch: RawBatch, rows: Indices) -> pa.Table:
        """Return some rows with the log's columns, and with any label that was joined to them."""
        taken = raw_batch.take(rows)
        columns = columns_of(taken)
        labels = taken.columns[LABEL]
        is_joined = has_dictionary(labels) and raw_batch.label_places
        if is_joined:
            name = raw_batch.names[LABEL]
            columns[name] = labels.dictionary_decode()
            self._joined_label_columns.add(name)
        return pa.table(columns)

    def listed_rows(self) -> KeptRows:
        """Return each group's rows, the worst first, with numbers for text that spells them."""
        rows = self.worst.in_key_order()
        table = rows.table
        names = table.column_names if self._is_text_file else sorted(self._joined_label_columns)
        score_columns = of_kind(self.columns, ColumnKind.SCORE).values()
        converted = with_numbers(table.select(names), score_columns)
        for name in names:
            table = table.set_column(table.column_names.index(name), name, converted[name])
        return rows._replace(table=table)
