"""The one pass over all of a log's columns: it counts the mistakes, lists them and samples rows.

The sample has the same room for each of four *outcomes*: other negatives, false alarms, other
positives and misses, which are numbered in that order. So rare mistakes are all in it, and the
search for patterns takes the same time for a log of any size.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.analysis.mistakes.listing import WorstRows
from streampr.analysis.mistakes.lowest import LowestRows
from streampr.analysis.mistakes.outcomes import MistakeCounts, MistakeKind, Outcomes
from streampr.columns.ids import id_texts
from streampr.columns.rows import RowReader
from streampr.columns.values import has_dictionary
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.inputs.batch import Batch
from streampr.inputs.roles import FEATURE, ColumnKind, Role, Roles, of_kind
from streampr.sources.fields import plain
from streampr.sources.raw_batches import RawBatch

RAW_UNITS = FEATURE
"""The role of the column of units. The role `UNIT` would hash them to buckets, and the search needs
the units themselves. The columns of `by=` have the roles `FEATURE.at(index)`."""
SAMPLE_ROWS = 1 << 15
"""Of each outcome. They show a slice with a hundredth of the rows and 1.5 times the mistakes."""

_OUTCOME_COUNT = 4
_FEWEST_SAMPLE_ROWS = 1 << 10
"""However wide the rows are. With fewer, only the plainest patterns would show."""
_COPIES = _OUTCOME_COUNT * 2 * 2
"""Each outcome's sample grows to twice its size, and is copied when it is cut down."""
_GOLDEN_STEP = np.uint32(0x9E3779B9)
"""2**32 over the golden ratio. Its multiples spread evenly over any stretch or cycle of rows."""
_UNSEARCHED_KINDS = (
    ColumnKind.LABEL,
    ColumnKind.SCORE,
    ColumnKind.WEIGHT,
    ColumnKind.PROBABILITY,
    ColumnKind.LABEL_TIME,
    ColumnKind.ID,
)
"""These columns would only give the answer away."""
_SEARCHED_PREFIX = "column "
"""Sets a column of the log apart from the sample's own "score", "weight" and "unit"."""


class RowSample(NamedTuple):
    """The sampled rows of all outcomes. Each array has an entry for each row."""

    columns: dict[str, pa.Array]
    """The columns that may be searched."""
    positive: Bools
    is_mistake: Bools
    scores: Floats
    weights: Floats | None
    stands_for: Floats
    """The mass of the log that each row stands for."""
    units: Indices | None
    """The number of each row's unit."""
    decimal_mark: str | None
    """The mark that the log's numbers have, if they are text and have shown it."""


class Survey(WorstRows):
    """The reducer of that pass. Its groups in `worst` are the two `MistakeKind`."""

    def __init__(
        self,
        reader: RowReader,
        signed_thresholds: Sequence[float],
        *,
        rows_per_kind: int,
        named_columns: Roles,
        unsearched: Collection[str],
        memory: float,
    ) -> None:
        """Make a survey that has no rows yet.

        Args:
            reader: Reads the labels, and the scores of one model or two.
            signed_thresholds: See `Outcomes.from_batches`.
            rows_per_kind: How many of the worst rows to keep.
            named_columns: The columns to search, if not all are to be, and any `RAW_UNITS`.
            unsearched: Further columns to pass over if all are searched.
            memory: The bytes that the sample may take.
        """
        super().__init__(reader, len(MistakeKind), rows_per_kind)
        self.columns = {**self.columns, **named_columns}
        self.counts = MistakeCounts()
        self.partial_columns: set[str] = set()
        """The columns that some of the log's files lack."""
        self._signed_thresholds = signed_thresholds
        self._roles_to_search = [role for role in named_columns if role != RAW_UNITS]
        self._unsearched = unsearched
        self._memory = memory
        self._sampled = LowestRows(_OUTCOME_COUNT, SAMPLE_ROWS)
        self._latest_columns: set[str] | None = None
        """The searchable columns of the latest batch."""
        self._decimal_mark: str | None = None

    def take(self, raw_batch: RawBatch, batches: Sequence[Batch]) -> None:
        outcomes = Outcomes.from_batches(batches, self._signed_thresholds)
        self.counts = self.counts.plus(outcomes.counts())
        self._offer_to_worst(raw_batch, outcomes)

        columns = self._columns_to_search(raw_batch)
        self._note_columns(set(columns))
        self._decimal_mark = raw_batch.context.notation.mark or self._decimal_mark
        if columns and len(outcomes.scores):
            self._offer_to_sample(raw_batch, columns, outcomes)

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.counts = self.counts.plus(other.counts)
        self._sampled.capacity = min(self._sampled.capacity, other._sampled.capacity)
        self._sampled.merge(other._sampled)
        self.partial_columns |= other.partial_columns
        if other._latest_columns is not None:
            self._note_columns(other._latest_columns)
        self._decimal_mark = self._decimal_mark or other._decimal_mark

    def sample(self) -> RowSample | None:
        """Return the sample, unless there is no column to search or no mistake."""
        sampled = self._sampled.in_stream_order()
        outcome_of_row = sampled.groups
        table = sampled.table
        if not len(outcome_of_row) or not self.counts.mistake_rows.any():
            return None

        columns = {}
        for stored_name in table.column_names:
            name = stored_name.removeprefix(_SEARCHED_PREFIX)
            if stored_name.startswith(_SEARCHED_PREFIX) and name not in self.partial_columns:
                columns[name] = table[stored_name].combine_chunks()
        weights = table["weight"].to_numpy() if "weight" in table.column_names else None
        units = _number_units(table["unit"]) if "unit" in table.column_names else None
        labels, mistake_flags = divmod(outcome_of_row, 2)
        return RowSample(
            columns=columns,
            positive=labels == 1,
            is_mistake=mistake_flags == 1,
            scores=table["score"].to_numpy(),
            weights=weights,
            stands_for=self._mass_stood_for(outcome_of_row, weights),
            units=units,
            decimal_mark=self._decimal_mark,
        )

    def _mass_stood_for(self, outcome_of_row: Indices, weights: Floats | None) -> Floats:
        """Scale the sampled rows' weights so that each outcome has the mass it has in the log."""
        right_mass = self.counts.class_mass - self.counts.mistake_mass
        log_masses = np.column_stack([right_mass, self.counts.mistake_mass]).ravel()  # By outcome.
        sampled_masses = np.bincount(outcome_of_row, weights, minlength=_OUTCOME_COUNT)
        scales = log_masses / np.where(sampled_masses > 0, sampled_masses, np.inf)
        row_scales: Floats = scales.take(outcome_of_row)
        return row_scales if weights is None else row_scales * weights

    def _offer_to_worst(self, raw_batch: RawBatch, outcomes: Outcomes) -> None:
        """Offer the mistakes. The worst misses score lowest, and the worst false alarms highest."""
        mistakes = np.flatnonzero(outcomes.is_mistake)
        is_miss = outcomes.positive[mistakes]
        scores = outcomes.scores[mistakes]
        places = outcomes.in_raw_batch(mistakes)
        self.worst.offer(
            groups=is_miss.view(np.uint8),  # `MistakeKind.MISS` is 1.
            keys=np.where(is_miss, scores, -scores),
            table_at=lambda rows: self.table_at(raw_batch, places[rows]),
        )

    def _columns_to_search(self, raw_batch: RawBatch) -> dict[str, Role]:
        """Return the columns that the user named, or else all that may hold a pattern."""
        if self._roles_to_search:
            return {raw_batch.names[role]: role for role in self._roles_to_search}
        passed_over = {*of_kind(raw_batch.names, *_UNSEARCHED_KINDS).values(), *self._unsearched}
        passed_over.add(raw_batch.names.get(RAW_UNITS, ""))
        return {
            raw_batch.names[role]: role
            for role, column in of_kind(raw_batch.columns, ColumnKind.COLUMN).items()
            if raw_batch.names[role] not in passed_over and not pa.types.is_nested(column.type)
        }

    def _note_columns(self, names: set[str]) -> None:
        """Take the searchable columns of more rows, and note any that have come or gone."""
        if self._latest_columns is not None:
            self.partial_columns |= names ^ self._latest_columns
        self._latest_columns = names

    def _offer_to_sample(
        self, raw_batch: RawBatch, columns: Mapping[str, Role], outcomes: Outcomes
    ) -> None:
        """Offer all rows, having made the sample smaller if they are too wide for its memory."""
        row_bytes = sum(_bytes_per_cell(raw_batch.columns[role]) for role in columns.values())
        rows_that_fit = self._memory / _COPIES / max(row_bytes, 1)
        capacity = min(self._sampled.capacity, max(rows_that_fit, _FEWEST_SAMPLE_ROWS))
        self._sampled.capacity = int(capacity)

        # A row's key is a hash of its number in the log (Fibonacci hashing, modulo 2**32). So the
        # sample does not depend on how the log is cut into batches.
        row_count = len(outcomes.scores)
        rows_before = self.totals.rows - row_count
        keys = np.arange(row_count, dtype=np.uint32)
        keys += np.uint32(rows_before % 2**32)
        keys *= _GOLDEN_STEP
        outcome_of_row = 2 * outcomes.positive.view(np.uint8) + outcomes.is_mistake.view(np.uint8)
        table_at = partial(_sampled_table, raw_batch, columns, outcomes)
        self._sampled.offer(outcome_of_row, keys, table_at)


def _bytes_per_cell(column: pa.Array) -> float:
    """Return the mean size of a column's values, once they are decoded from any dictionary."""
    cells = column.dictionary if has_dictionary(column) else column
    return float(cells.nbytes / max(len(cells), 1))


def _sampled_table(
    raw_batch: RawBatch, columns: Mapping[str, Role], outcomes: Outcomes, rows: Indices
) -> pa.Table:
    """Return what the sample keeps of some rows of `outcomes`. `Survey.sample` reads it back."""
    places = pa.array(outcomes.in_raw_batch(rows))
    table = {
        _SEARCHED_PREFIX + name: plain(raw_batch.columns[role].take(places))
        for name, role in columns.items()
    }
    table["score"] = outcomes.scores[rows].astype(np.float64)
    if outcomes.weights is not None:
        table["weight"] = outcomes.weights[rows]
    if RAW_UNITS in raw_batch.columns:
        table["unit"] = plain(raw_batch.columns[RAW_UNITS].take(places))
    return pa.table(table)


def _number_units(units: pa.ChunkedArray) -> Indices:
    """Return a number for each row's unit. A row without a unit gets a number of its own."""
    encoded = pc.dictionary_encode(id_texts(units.combine_chunks()))
    numbers = encoded.indices.fill_null(-1).to_numpy().astype(np.intp)
    has_no_unit = numbers < 0
    numbers[has_no_unit] = len(encoded.dictionary) + np.arange(np.count_nonzero(has_no_unit))
    return np.asarray(numbers)
