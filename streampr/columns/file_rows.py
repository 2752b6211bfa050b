"""Noting, as pieces are read, what a state has to remember of each file's rows."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import tzinfo

import numpy as np

from streampr.accumulators.counted import MOST_LINES, FileRows
from streampr.columns.times import instants
from streampr.inputs.arrays import Indices
from streampr.inputs.batch import Batch
from streampr.inputs.roles import TIME
from streampr.inputs.times import DAY
from streampr.kernels.plain_ids import mixed
from streampr.sources.raw_batches import RawBatch


@dataclass
class RowsByFile:
    zone: tzinfo
    notes_labels: bool
    """Whether a later log of labels could change the rows."""
    notes_lines: bool
    """Whether a condition chooses among the rows."""
    files: dict[str, FileRows] = field(default_factory=dict)
    """By the name of the partition."""

    def add(self, raw_batch: RawBatch, batches: Sequence[Batch]) -> None:
        if not raw_batch.rows:
            return
        first, last = self._times(raw_batch)
        rows = FileRows(
            total=raw_batch.rows,
            first=first,
            last=last,
            labelled=len(batches[0].scores),
            positives=batches[0].totals.positive_rows,
            checksum=_checksum(raw_batch, batches) if self.notes_labels else None,
            lines=_roundest(_line_numbers(raw_batch)) if self.notes_lines else (),
        )
        self._count(raw_batch.context.source, rows)

    def merge(self, other: "RowsByFile") -> None:
        for name, rows in other.files.items():
            self._count(name, rows)

    def _count(self, name: str, rows: FileRows) -> None:
        self.files[name] = self.files[name].plus(rows) if name in self.files else rows

    def _times(self, raw_batch: RawBatch) -> tuple[float, float]:
        if TIME not in raw_batch.columns:
            return -math.inf, math.inf
        times = instants(raw_batch, TIME, self.zone)
        first, last = float(np.fmin.reduce(times)), float(np.fmax.reduce(times))
        return (-math.inf, math.inf) if math.isnan(first) else (first, last)


def rows_by_day(files: Sequence[FileRows]) -> Counter[int]:
    """Return about how many rows each day has, if a file's rows are spread evenly over its days."""
    days: Counter[int] = Counter()
    for rows in files:
        if rows.has_times:
            span = range(int(rows.first // DAY), int(rows.last // DAY) + 1)
            days.update(dict.fromkeys(span, math.ceil(rows.total / len(span))))
    return days


def _line_numbers(raw_batch: RawBatch) -> Indices:
    numbers = raw_batch.numbers
    return np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers


def _checksum(raw_batch: RawBatch, batches: Sequence[Batch]) -> int:
    """Return a sum over the positives of each class, which is the same in any order."""
    lines, total = _line_numbers(raw_batch), 0
    for index, batch in enumerate(batches):
        counted = lines if batch.kept is None else lines[batch.kept]
        cells = counted[batch.positive] * len(batches) + index
        total += int(mixed(cells.astype(np.uint64), 0).sum())
    return total % 2**64


def _roundest(lines: Indices) -> tuple[int, ...]:
    if len(lines) > MOST_LINES:
        lowest_bits = lines & -lines
        lines = lines[lowest_bits.argpartition(-MOST_LINES)[-MOST_LINES:]]
    return tuple(lines.tolist())
