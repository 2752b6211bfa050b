"""Noting, as batches are read, what a state has to remember of each file's rows."""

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
    """The counts, the times and a fingerprint of the rows that each file has given so far."""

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
        first, last = self._first_and_last_time(raw_batch)
        rows = FileRows(
            total=raw_batch.rows,
            first=first,
            last=last,
            labelled=len(batches[0].scores),
            positives=batches[0].totals.positive_rows,
            checksum=_checksum(raw_batch, batches) if self.notes_labels else None,
            lines=_sample_of_lines(_line_numbers(raw_batch)) if self.notes_lines else (),
        )
        self._count(raw_batch.context.source, rows)

    def merge(self, other: "RowsByFile") -> None:
        for name, rows in other.files.items():
            self._count(name, rows)

    def _count(self, name: str, rows: FileRows) -> None:
        self.files[name] = self.files[name].plus(rows) if name in self.files else rows

    def _first_and_last_time(self, raw_batch: RawBatch) -> tuple[float, float]:
        """Return the range of the rows' times. Rows without times may be of any time."""
        if TIME not in raw_batch.columns:
            return -math.inf, math.inf
        times = instants(raw_batch, TIME, self.zone)
        first = float(np.fmin.reduce(times))
        last = float(np.fmax.reduce(times))
        if math.isnan(first):
            return -math.inf, math.inf
        return first, last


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
    """Return the sum of a hash of each positive's line and class. It is the same in any order."""
    lines = _line_numbers(raw_batch)
    total = 0
    for class_index, batch in enumerate(batches):
        counted_lines = lines if batch.kept is None else lines[batch.kept]
        cells = counted_lines[batch.positive] * len(batches) + class_index
        hashes = mixed(cells.astype(np.uint64), 0)
        total += int(hashes.sum())
    return total % 2**64


def _sample_of_lines(lines: Indices) -> tuple[int, ...]:
    """Return the line numbers that end in the most zeros in binary. See `FileRows.lines`."""
    if len(lines) > MOST_LINES:
        lowest_set_bits = lines & -lines
        roundest = lowest_set_bits.argpartition(-MOST_LINES)[-MOST_LINES:]
        lines = lines[roundest]
    return tuple(lines.tolist())
