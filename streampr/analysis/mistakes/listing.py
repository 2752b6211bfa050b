"""What the passes share that list a log's rows."""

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


class WorstRows(ABC):
    """A reducer that keeps the worst rows of each of some groups, with all their columns."""

    def __init__(self, reader: RowReader, groups: int, rows: int) -> None:
        self.reader = deepcopy(reader)
        self.columns: Roles = {**reader.columns, **ALL_COLUMNS}
        self.worst = LowestRows(groups, rows)
        self.totals = Totals()
        self.has_unlabelled = False
        self._is_text = False
        self._joined_labels: set[str] = set()

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        for raw_batch in raw_batches:
            batches = self.reader.read(raw_batch).batches
            self.totals = self.totals.plus(batches[0].totals)
            self.has_unlabelled |= batches[0].unlabelled is not None
            self._is_text |= raw_batch.context.unit == "line"
            self.take(raw_batch, batches)

    @abstractmethod
    def take(self, raw_batch: RawBatch, batches: Sequence[Batch]) -> None: ...

    def merge(self, other: Self) -> None:
        self.reader.merge(other.reader)
        self.worst.merge(other.worst)
        self.totals = self.totals.plus(other.totals)
        self.has_unlabelled |= other.has_unlabelled
        self._is_text |= other._is_text
        self._joined_labels |= other._joined_labels

    def table_at(self, raw_batch: RawBatch, rows: Indices) -> pa.Table:
        """Return some rows with the log's columns, and with any label that was joined to them."""
        taken = raw_batch.take(rows)
        columns = columns_of(taken)
        labels = taken.columns[LABEL]
        if has_dictionary(labels) and raw_batch.label_places:
            columns[raw_batch.names[LABEL]] = labels.dictionary_decode()
            self._joined_labels.add(raw_batch.names[LABEL])
        return pa.table(columns)

    def listed(self) -> KeptRows:
        """Return each group's rows, the worst first, with numbers for text that spells them."""
        groups, keys, table = self.worst.in_order()
        texts = table.column_names if self._is_text else sorted(self._joined_labels)
        scores = of_kind(self.columns, ColumnKind.SCORE).values()
        typed = with_numbers(table.select(texts), scores)
        for name in texts:
            table = table.set_column(table.column_names.index(name), name, typed[name])
        return KeptRows(groups, keys, table)
