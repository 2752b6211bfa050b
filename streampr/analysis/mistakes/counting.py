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
from streampr.analysis.diagnosis.slices import figures_in
from streampr.analysis.mistakes.outcomes import Outcomes, Sums
from streampr.analysis.mistakes.search import CandidatePattern
from streampr.columns.rows import RowReader
from streampr.engine.conditions import Condition
from streampr.inputs.arrays import Bools
from streampr.inputs.batch import Batch
from streampr.inputs.errors import InputError
from streampr.inputs.roles import FEATURE, Role
from streampr.sources.fields import plain
from streampr.sources.raw_batches import RawBatch


class _Range(NamedTuple):
    low: float | None
    high: float | None


class _ColumnSlices:
    """The slices of one column, by the number of their findings."""

    def __init__(self, role: Role, name: str) -> None:
        self.role, self.name = role, name
        self._values: dict[int, Condition] = {}
        self._ranges: dict[int, _Range] = {}
        self._zone: tzinfo | None = None

    def add(self, number: int, finding: CandidatePattern, zone: tzinfo) -> None:
        from streampr.engine.where import parse_where  # Here, as sqlglot is slow to import.

        feature = finding.coded.feature
        if feature.cuts is None or feature.levels[finding.level] is None:
            text = finding.coded.condition(finding.level)
            self._values[number] = parse_where([text], zone, {self.name: self.role}).condition
        else:
            self._ranges[number] = _Range(*feature.limits(finding.level))
            self._zone = feature.zone

    def members(self, raw_batch: RawBatch) -> Iterator[tuple[int, Bools]]:
        if self._ranges:
            spelt_out = replace(raw_batch, columns={self.role: plain(raw_batch.columns[self.role])})
            figures = figures_in(spelt_out, self.role, self._zone)
            for number, (low, high) in self._ranges.items():
                inside = figures >= (-np.inf if low is None else low)
                yield number, inside if high is None else inside & (figures < high)
        if self._values:
            yield from self._members_by_value(raw_batch)

    def _members_by_value(self, raw_batch: RawBatch) -> Iterator[tuple[int, Bools]]:
        """Text is slow to compare, so each distinct text is compared only once."""
        column, codes = raw_batch.columns[self.role], None
        if not pa.types.is_primitive(column.type):
            encoded = pc.dictionary_encode(column)
            distinct, indices = encoded.dictionary, encoded.indices
            if indices.null_count:
                indices = indices.cast(pa.int64()).fill_null(len(distinct))
                distinct = pa.concat_arrays([distinct, pa.nulls(1, distinct.type)])
            column, codes = distinct, indices.to_numpy()
            raw_batch = replace(raw_batch, columns={self.role: column}, numbers=range(len(column)))
        for number, condition in self._values.items():
            holds = condition.holds(raw_batch, np.ones(len(column), bool))
            if codes is not None:
                passing = np.flatnonzero(holds)
                holds = codes == passing.item() if len(passing) == 1 else holds.take(codes)
            yield number, holds


class PatternCounts:
    """The reducer. Its `sums` are in the order of the findings."""

    def __init__(
        self,
        reader: RowReader,
        edges: Sequence[float],
        findings: Sequence[CandidatePattern],
        zone: tzinfo,
        texts: Collection[str],
    ) -> None:
        """`texts` are the columns that hold text."""
        self._reader = deepcopy(reader)
        self._edges = edges
        self.sums = [Sums()] * len(findings)
        self.unreadable: set[str] = set()
        """The columns with a value that the sample lacked, and that a filter would refuse."""
        numbers = defaultdict(list)
        for number, finding in enumerate(findings):
            numbers[finding.coded.feature.name].append(number)
        self._columns = [_ColumnSlices(FEATURE.at(at), name) for at, name in enumerate(numbers)]
        for column in self._columns:
            for number in numbers[column.name]:
                column.add(number, findings[number], zone)
        self.columns = {**reader.columns, **{column.role: column.name for column in self._columns}}
        # How text spells its numbers, times and nulls is settled by the first rows that show it.
        is_in_order = any(
            coded.feature.name in texts
            and (coded.feature.cuts is not None or coded.feature.levels[level] is None)
            for _, coded, level in findings
        )
        self._most_threads = 1 if is_in_order else threads.MAX_THREADS

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        judged = ((raw_batch, self._reader.read(raw_batch).batches) for raw_batch in raw_batches)
        for sums, unreadable in threads.ahead(self._counted, judged, self._most_threads):
            self._add(sums, unreadable)

    def merge(self, other: Self) -> None:
        self._add(other.sums, other.unreadable)

    def _add(self, sums: Sequence[Sums], unreadable: set[str]) -> None:
        self.sums = list(map(Sums.plus, self.sums, sums))
        self.unreadable |= unreadable

    def _counted(self, rows: tuple[RawBatch, list[Batch]]) -> tuple[list[Sums], set[str]]:
        raw_batch, batches = rows
        outcomes = Outcomes.of(batches, self._edges)
        if outcomes.kept is not None:
            raw_batch = raw_batch.take(outcomes.kept)
        sums, unreadable = [Sums()] * len(self.sums), set()
        for column in self._columns if raw_batch.rows else ():
            try:
                for number, inside in column.members(raw_batch):
                    sums[number] = outcomes.sums(inside)
            except InputError:
                unreadable.add(column.name)
        return sums, unreadable
