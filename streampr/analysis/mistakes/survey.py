"""The one pass over all of a log's columns: it counts the mistakes, lists them and samples rows.

The sample has the same room for false alarms, other negatives, misses and other positives. So rare
mistakes are all in it, and the search for patterns takes the same time for a log of any size.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.analysis.mistakes.listing import WorstRows
from streampr.analysis.mistakes.lowest import LowestRows
from streampr.analysis.mistakes.outcomes import Outcomes, Sums
from streampr.columns.ids import id_texts
from streampr.columns.rows import RowReader
from streampr.columns.values import has_dictionary
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.inputs.batch import Batch
from streampr.inputs.roles import FEATURE, ColumnKind, Role, Roles, of_kind
from streampr.sources.fields import plain
from streampr.sources.raw_batches import RawBatch

UNITS = FEATURE
"""The column of units is read as it stands, since the search needs more than their buckets."""
SAMPLE_ROWS = 1 << 15
"""Of each outcome. They show a slice with a hundredth of the rows and 1.5 times the mistakes."""
_FEWEST_SAMPLE_ROWS = 1 << 10
"""However wide the rows are. With fewer, only the plainest patterns would show."""
_COPIES = 16
"""The sample has four outcomes, grows to twice its size, and is copied when it is cut down."""
_GOLDEN = np.uint32(0x9E3779B9)
"""2**32 over the golden ratio. Its multiples spread evenly over any stretch or cycle of rows."""
_TELL_THE_ANSWER = (
    ColumnKind.LABEL,
    ColumnKind.SCORE,
    ColumnKind.WEIGHT,
    ColumnKind.PROBABILITY,
    ColumnKind.LABEL_TIME,
    ColumnKind.ID,
)
_SEARCHED = "column "
"""Sets a column of the log apart from the sample's own, whatever its name."""


class RowSample(NamedTuple):
    columns: dict[str, pa.Array]
    """Those that may be searched."""
    positive: Bools
    is_mistake: Bools
    scores: Floats
    weights: Floats | None
    stands_for: Floats
    """The mass of the log that each row stands for."""
    units: Indices | None
    decimal_mark: str | None


class Survey(WorstRows):
    def __init__(
        self,
        reader: RowReader,
        edges: Sequence[float],
        rows: int,
        named: Roles,
        unsearched: Collection[str],
        memory: float,
    ) -> None:
        """`named` has the columns to search, if not all are to be, and any column of `UNITS`."""
        super().__init__(reader, 2, rows)
        self.columns = {**self.columns, **named}
        self.sums = Sums()
        self.partial_columns: set[str] = set()
        """Those that some of the log's files lack."""
        self._edges = edges
        self._by = [role for role in named if role != UNITS]
        self._unsearched = unsearched
        self._memory = memory
        self._sampled = LowestRows(4, SAMPLE_ROWS)
        self._searchable: set[str] | None = None
        self._decimal_mark: str | None = None

    def take(self, raw_batch: RawBatch, batches: Sequence[Batch]) -> None:
        outcomes = Outcomes.of(batches, self._edges)
        self.sums = self.sums.plus(outcomes.sums())

        mistakes = np.flatnonzero(outcomes.is_mistake)
        kinds, scores = outcomes.positive[mistakes], outcomes.scores[mistakes]
        places = outcomes.in_raw_batch(mistakes)
        keys = np.where(kinds, scores, -scores)
        self.worst.offer(
            kinds.view(np.uint8), keys, lambda rows: self.table_at(raw_batch, places[rows])
        )

        columns = self._columns_to_search(raw_batch)
        self._note_columns(set(columns))
        self._decimal_mark = raw_batch.context.notation.mark or self._decimal_mark
        if columns and len(outcomes.scores):
            self._sample(raw_batch, columns, outcomes)

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.sums = self.sums.plus(other.sums)
        self._sampled.capacity = min(self._sampled.capacity, other._sampled.capacity)
        self._sampled.merge(other._sampled)
        self.partial_columns |= other.partial_columns
        if other._searchable is not None:
            self._note_columns(other._searchable)
        self._decimal_mark = self._decimal_mark or other._decimal_mark

    def sample(self) -> RowSample | None:
        """Return the sample, unless there is no column to search or no mistake."""
        groups, _, table = self._sampled.kept()
        if not len(groups) or not self.sums.mistake_rows.any():
            return None
        columns = {
            name.removeprefix(_SEARCHED): table[name].combine_chunks()
            for name in table.column_names
            if name.startswith(_SEARCHED)
        }
        weights = table["weight"].to_numpy() if "weight" in table.column_names else None
        right_mass = self.sums.class_mass - self.sums.mistake_mass
        masses = np.column_stack([right_mass, self.sums.mistake_mass]).ravel()
        sampled_masses = np.bincount(groups, weights, len(masses))
        scales = masses / np.where(sampled_masses > 0, sampled_masses, np.inf)
        return RowSample(
            columns={name: c for name, c in columns.items() if name not in self.partial_columns},
            positive=groups >= 2,
            is_mistake=groups % 2 == 1,
            scores=table["score"].to_numpy(),
            weights=weights,
            stands_for=scales.take(groups) * (1 if weights is None else weights),
            units=_unit_numbers(table["unit"]) if "unit" in table.column_names else None,
            decimal_mark=self._decimal_mark,
        )

    def _columns_to_search(self, raw_batch: RawBatch) -> dict[str, Role]:
        if self._by:
            return {raw_batch.names[role]: role for role in self._by}
        used = {*of_kind(raw_batch.names, *_TELL_THE_ANSWER).values(), *self._unsearched}
        used.add(raw_batch.names.get(UNITS, ""))
        return {
            raw_batch.names[role]: role
            for role, column in of_kind(raw_batch.columns, ColumnKind.COLUMN).items()
            if raw_batch.names[role] not in used and not pa.types.is_nested(column.type)
        }

    def _note_columns(self, names: set[str]) -> None:
        if self._searchable is not None:
            self.partial_columns |= names ^ self._searchable
        self._searchable = names

    def _sample(self, raw_batch: RawBatch, columns: Mapping[str, Role], outcomes: Outcomes) -> None:
        row_bytes = sum(_cell_bytes(raw_batch.columns[role]) for role in columns.values())
        room = self._memory / _COPIES / max(row_bytes, 1)
        self._sampled.capacity = int(min(self._sampled.capacity, max(room, _FEWEST_SAMPLE_ROWS)))

        rows = len(outcomes.scores)
        tickets = np.arange(rows, dtype=np.uint32)
        tickets += np.uint32((self.totals.rows - rows) % 2**32)
        tickets *= _GOLDEN
        groups = 2 * outcomes.positive.view(np.uint8) + outcomes.is_mistake.view(np.uint8)
        self._sampled.offer(groups, tickets, partial(_sampled_table, raw_batch, columns, outcomes))


def _cell_bytes(column: pa.Array) -> float:
    cells = column.dictionary if has_dictionary(column) else column
    return float(cells.nbytes / max(len(cells), 1))


def _sampled_table(
    raw_batch: RawBatch, columns: Mapping[str, Role], outcomes: Outcomes, rows: Indices
) -> pa.Table:
    places = pa.array(outcomes.in_raw_batch(rows))
    table = {
        _SEARCHED + name: plain(raw_batch.columns[role].take(places))
        for name, role in columns.items()
    }
    table["score"] = outcomes.scores[rows].astype(np.float64)
    if outcomes.weights is not None:
        table["weight"] = outcomes.weights[rows]
    if UNITS in raw_batch.columns:
        table["unit"] = plain(raw_batch.columns[UNITS].take(places))
    return pa.table(table)


def _unit_numbers(units: pa.ChunkedArray) -> Indices:
    """Number the units. A row without one is a unit of its own."""
    encoded = pc.dictionary_encode(id_texts(units.combine_chunks()))
    numbers = encoded.indices.fill_null(-1).to_numpy().astype(np.intp)
    is_alone = numbers < 0
    numbers[is_alone] = len(encoded.dictionary) + np.arange(np.count_nonzero(is_alone))
    return np.asarray(numbers)
