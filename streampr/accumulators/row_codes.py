"""What an accumulator of one class keeps of the other classes of its positive rows.

Each row has a small whole number, its *code*, which `inputs/classes.py` defines. The accumulator
keeps the mass of its positives that has each code.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampr.accumulators.keyed_rows import KeyedBatch, SegmentedRows
from streampr.curves.bounds import Spans
from streampr.curves.segments import Segments, weighted_counts
from streampr.inputs.arrays import Array, Floats, Indices
from streampr.inputs.batch import Batch
from streampr.inputs.classes import MAX_CLASSES, NEVER_SCORED, ROW_CODE
from streampr.state.node import Node, require

_MOST_PARTS = 64
_MOST_UNSUMMED_ROWS = 256
"""More parts, or a part of more rows, are summed by code at once, so that a summary stays small."""


class _CodeEntries(NamedTuple):
    """Rows, or sums of rows, in any order."""

    codes: Array
    mass: Floats | None
    """None if each entry is one row without a weight."""

    def masses(self) -> Floats:
        return np.ones(len(self.codes)) if self.mass is None else self.mass

    def sum_by_code(self) -> "_CodeEntries":
        """Return one entry for each code that has mass."""
        offsets = self.codes.astype(np.intp) - NEVER_SCORED  # That is the lowest code.
        mass_by_offset = weighted_counts(offsets, self.masses(), 0)
        used_offsets = np.flatnonzero(mass_by_offset)
        codes = (used_offsets + NEVER_SCORED).astype(np.int32)
        return _CodeEntries(codes, mass_by_offset[used_offsets])


class RowCodes(NamedTuple):
    """The summary of the row codes. See `extras.Summary` for its methods.

    It lacks the rows of a state that was saved without codes.
    """

    parts: tuple[_CodeEntries, ...] = ()

    @staticmethod
    def is_needed_for(batch: Batch) -> bool:
        return ROW_CODE in batch.extras

    @classmethod
    def from_batches(cls, batches: Sequence[Batch]) -> "RowCodes":
        parts = []
        for batch in filter(RowCodes.is_needed_for, batches):
            codes = batch.extras[ROW_CODE].compress(batch.positive)
            mass = None if batch.weights is None else batch.weights[batch.positive]
            entries = _CodeEntries(codes, mass)
            if len(codes) > _MOST_UNSUMMED_ROWS:
                entries = entries.sum_by_code()
            parts.append(entries)
        return RowCodes(tuple(parts))

    @staticmethod
    def for_each_key(batch: KeyedBatch) -> list["RowCodes"]:
        """Return the summary of each key's rows, as views of the same arrays."""
        codes = batch.positives.columns[ROW_CODE]
        weights = batch.positives.weights
        summaries = []
        for segment in batch.positives.segments.slices():
            mass = None if weights is None else weights[segment]
            entries = _CodeEntries(codes[segment], mass)
            summaries.append(RowCodes(parts=(entries,)))
        return summaries

    def plus(self, other: "RowCodes") -> "RowCodes":
        total = RowCodes(self.parts + other.parts)
        if len(total.parts) > _MOST_PARTS:
            return RowCodes(parts=(total.sum_by_code(),))
        return total

    def sum_by_code(self) -> _CodeEntries:
        """Return one entry for each code that has mass in any part."""
        # The empty arrays give the types where there are no parts.
        codes = [np.empty(0, np.int32), *(part.codes for part in self.parts)]
        masses = [np.empty(0), *(part.masses() for part in self.parts)]
        return _CodeEntries(np.concatenate(codes), np.concatenate(masses)).sum_by_code()

    @property
    def bytes(self) -> int:
        return 0

    def in_bins_if_large(self, spans: Spans, bins: int, cuts: Floats) -> "RowCodes":
        return self

    def in_bins(self, spans: Spans, cuts: Floats) -> "RowCodes":
        return self

    def store(self, node: Node) -> None:
        entries = self.sum_by_code()
        node.arrays.update(row_codes=entries.codes, row_code_mass=entries.masses())

    @classmethod
    def from_node(cls, node: Node) -> "RowCodes":
        codes = node.arrays["row_codes"]
        is_in_range = np.all((codes >= NEVER_SCORED) & (codes <= MAX_CLASSES))
        require(codes.dtype == np.int32 and is_in_range, "its row codes are not valid")
        entries = _CodeEntries(codes, node.masses("row_code_mass", len(codes)))
        return RowCodes(parts=(entries,))


class RowCodeTable(NamedTuple):
    """The codes of the positives of many curves. Each curve has a segment, in any order."""

    segments: Segments
    codes: Array
    mass: Floats

    @staticmethod
    def from_summaries(summaries: Sequence[RowCodes | None]) -> "RowCodeTable | None":
        """Return the table of a summary for each curve, or None if no curve has a summary."""
        if all(summary is None for summary in summaries):
            return None
        entries_by_curve = [(summary or RowCodes()).sum_by_code() for summary in summaries]
        return RowCodeTable(
            segments=Segments.from_sizes([len(entries.codes) for entries in entries_by_curve]),
            codes=np.concatenate([entries.codes for entries in entries_by_curve]),
            mass=np.concatenate([entries.masses() for entries in entries_by_curve]),
        )

    @staticmethod
    def from_rows(positives: SegmentedRows) -> "RowCodeTable | None":
        """Return the table of each key's positives, or None if they have no codes."""
        if ROW_CODE not in positives.columns:
            return None
        codes = positives.columns[ROW_CODE]
        return RowCodeTable(positives.segments, codes, positives.weights_or_ones())

    @staticmethod
    def concatenate(
        tables: Sequence["RowCodeTable | None"], curve_counts: Sequence[int]
    ) -> "RowCodeTable | None":
        """Return one table of the curves of all tables. None stands for curves without codes."""
        if all(table is None for table in tables):
            return None
        parts = [
            table or RowCodeTable(Segments.equal(curves, 0), np.empty(0, np.int32), np.empty(0))
            for table, curves in zip(tables, curve_counts, strict=True)
        ]
        return RowCodeTable(
            segments=Segments.concatenated([part.segments for part in parts]),
            codes=np.concatenate([part.codes for part in parts]),
            mass=np.concatenate([part.mass for part in parts]),
        )

    def take(self, curves: Indices) -> "RowCodeTable":
        """Return the table of the curves at these indices."""
        entries, segments = self.segments.take(curves)
        return RowCodeTable(segments, self.codes[entries], self.mass[entries])
