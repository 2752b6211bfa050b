"""The last pass, which counts all the rows of each pattern. It reads only the patterns' columns.

A value is counted by the very condition that is printed, so `where=` selects the same rows.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from datetime import tzinfo
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr import threads
from streampr.analysis.diagnosis.features import numbers_or_times_in
from streampr.analysis.mistakes.outcomes import MistakeCounts, Outcomes
from streampr.analysis.mistakes.search import CandidatePattern
from streampr.columns.rows import RowReader
from streampr.engine.conditions import Condition
from streampr.inputs.arrays import Array, Bools
from streampr.inputs.batch import Batch
from streampr.inputs.errors import InputError
from streampr.inputs.roles import FEATURE, Role
from streampr.sources.fields import plain
from streampr.sources.raw_batches import RawBatch


class PatternCounts:
    """The reducer that counts the rows and the mistakes in the slice of each candidate."""

    def __init__(
        self,
        reader: RowReader,
        signed_thresholds: Sequence[float],
        candidates: Sequence[CandidatePattern],
        zone: tzinfo,
        text_columns: Collection[str],
    ) -> None:
        """Make a reducer that has no rows yet. See `Outcomes.from_batches` for the thresholds."""
        self._reader = deepcopy(reader)
        self._signed_thresholds = signed_thresholds
        self.counts = [MistakeCounts()] * len(candidates)
        """The counts inside each candidate's slice, in the order of the candidates."""
        self.unreadable: set[str] = set()
        """The columns with a value that the sample lacked, and that a filter would refuse."""

        candidates_by_column: defaultdict[str, dict[int, CandidatePattern]] = defaultdict(dict)
        for index, candidate in enumerate(candidates):
            candidates_by_column[candidate.column][index] = candidate
        self._searched = [
            _ColumnSlices(FEATURE.at(place), name, of_column, zone)
            for place, (name, of_column) in enumerate(candidates_by_column.items())
        ]
        self.columns = {**reader.columns, **{column.role: column.name for column in self._searched}}

        # How text spells its numbers, times and nulls is settled by the first rows that show it.
        must_read_in_order = any(
            candidate.coded.feature.cuts is not None or candidate.is_missing_value
            for candidate in candidates
            if candidate.column in text_columns
        )
        self._most_threads = 1 if must_read_in_order else threads.MAX_THREADS

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        checked = (
            _CheckedRows(raw_batch, self._reader.read(raw_batch).batches)
            for raw_batch in raw_batches
        )
        for counts, unreadable in threads.ahead(self._count_rows, checked, self._most_threads):
            self._add_counts(counts, unreadable)

    def merge(self, other: Self) -> None:
        self._add_counts(other.counts, other.unreadable)

    def _add_counts(self, counts: Sequence[MistakeCounts], unreadable: set[str]) -> None:
        self.counts = list(map(MistakeCounts.plus, self.counts, counts))
        self.unreadable |= unreadable

    def _count_rows(self, rows: "_CheckedRows") -> tuple[list[MistakeCounts], set[str]]:
        """Return what some rows add to `counts` and to `unreadable`. This runs on any thread."""
        outcomes = Outcomes.from_batches(rows.batches, self._signed_thresholds)
        raw_batch = rows.raw_batch
        if outcomes.kept is not None:
            raw_batch = raw_batch.take(outcomes.kept)

        counts = [MistakeCounts()] * len(self.counts)
        unreadable: set[str] = set()
        if not raw_batch.rows:
            return counts, unreadable
        for column in self._searched:
            try:
                for index, is_inside in column.rows_inside(raw_batch):
                    counts[index] = outcomes.counts(is_inside)
            except InputError:
                unreadable.add(column.name)
        return counts, unreadable


class _CheckedRows(NamedTuple):
    """Some rows as they were read, and their labels and scores in a batch for each model."""

    raw_batch: RawBatch
    batches: list[Batch]


class _NumberRange(NamedTuple):
    """The numbers with `low <= x < high`. None is an open end."""

    low: float | None
    high: float | None


class _ColumnSlices:
    """The slices of the candidates in one column. Each is known by its candidate's index."""

    def __init__(
        self, role: Role, name: str, candidates: dict[int, CandidatePattern], zone: tzinfo
    ) -> None:
        from streampr.engine.where import parse_where  # Here, as sqlglot is slow to import.

        self.role = role
        self.name = name
        self._conditions: dict[int, Condition] = {}
        """The slices of one value, or of a missing value."""
        self._ranges: dict[int, _NumberRange] = {}
        self._zone_of_ranges: tzinfo | None = None
        """None if the ranges are of numbers, and not of times."""
        for index, candidate in candidates.items():
            feature = candidate.coded.feature
            if feature.cuts is None or candidate.is_missing_value:
                parsed = parse_where([candidate.condition()], zone, {name: role})
                self._conditions[index] = parsed.condition
            else:
                self._ranges[index] = _NumberRange(*feature.limits(candidate.level))
                self._zone_of_ranges = feature.zone

    def rows_inside(self, raw_batch: RawBatch) -> Iterator[tuple[int, Bools]]:
        """Yield each candidate's index, and which rows are in its slice."""
        if self._ranges:
            yield from self._rows_in_ranges(raw_batch)
        if self._conditions:
            yield from self._rows_meeting_conditions(raw_batch)

    def _rows_in_ranges(self, raw_batch: RawBatch) -> Iterator[tuple[int, Bools]]:
        decoded = replace(raw_batch, columns={self.role: plain(raw_batch.columns[self.role])})
        values = numbers_or_times_in(decoded, self.role, self._zone_of_ranges)
        for index, (low, high) in self._ranges.items():
            is_inside = values >= (-np.inf if low is None else low)  # False for a missing value.
            if high is not None:
                is_inside &= values < high
            yield index, is_inside

    def _rows_meeting_conditions(self, raw_batch: RawBatch) -> Iterator[tuple[int, Bools]]:
        column = raw_batch.columns[self.role]
        if pa.types.is_primitive(column.type):
            for index, condition in self._conditions.items():
                yield index, condition.holds(raw_batch, np.ones(len(column), bool))
            return

        # Text is slow to compare, so each distinct text is compared only once.
        texts, text_of_row = _distinct_values(column)
        batch_of_texts = replace(raw_batch, columns={self.role: texts}, numbers=range(len(texts)))
        for index, condition in self._conditions.items():
            text_passes = condition.holds(batch_of_texts, np.ones(len(texts), bool))
            passing_texts = np.flatnonzero(text_passes)
            if len(passing_texts) == 1:  # The usual case needs no look-up for each row.
                yield index, text_of_row == passing_texts.item()
            else:
                yield index, text_passes.take(text_of_row)


def _distinct_values(column: pa.Array) -> tuple[pa.Array, Array]:
    """Return a column's distinct values, with any null last, and each row's index among them."""
    encoded = pc.dictionary_encode(column)
    values = encoded.dictionary
    indices = encoded.indices
    if indices.null_count:
        indices = indices.cast(pa.int64()).fill_null(len(values))
        values = pa.concat_arrays([values, pa.nulls(1, values.type)])
    return values, indices.to_numpy()
