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
_MOST_UNSUMMED = 256
"""A part of more rows is summed by code at once, so that a summary stays small."""


class _CodeEntries(NamedTuple):
    """Rows, or sums of rows, in any order."""

    codes: Array
    mass: Floats | None

    def masses(self) -> Floats:
        return np.ones(len(self.codes)) if self.mass is None else self.mass

    def summed(self) -> "_CodeEntries":
        """Return one entry for each code that has mass."""
        mass = weighted_counts(self.codes.astype(np.intp) - NEVER_SCORED, self.masses(), 0)
        places = np.flatnonzero(mass)
        return _CodeEntries((places + NEVER_SCORED).astype(np.int32), mass[places])


class RowCodes(NamedTuple):
    """Immutable. Rows that were counted before codes were kept are not in it."""

    parts: tuple[_CodeEntries, ...] = ()

    @staticmethod
    def is_in(batch: Batch) -> bool:
        return ROW_CODE in batch.extras

    @classmethod
    def of(cls, batches: Sequence[Batch]) -> "RowCodes":
        parts = []
        for batch in filter(RowCodes.is_in, batches):
            mass = None if batch.weights is None else batch.weights[batch.positive]
            entries = _CodeEntries(batch.extras[ROW_CODE].compress(batch.positive), mass)
            parts.append(entries.summed() if len(entries.codes) > _MOST_UNSUMMED else entries)
        return RowCodes(tuple(parts))

    @staticmethod
    def of_each_key(batch: KeyedBatch) -> list["RowCodes"]:
        codes = batch.positives.columns[ROW_CODE]
        weights = batch.positives.weights
        return [
            RowCodes((_CodeEntries(codes[rows], None if weights is None else weights[rows]),))
            for rows in batch.positives.segments.slices()
        ]

    def plus(self, other: "RowCodes") -> "RowCodes":
        both = RowCodes(self.parts + other.parts)
        return both if len(both.parts) <= _MOST_PARTS else RowCodes((both.summed(),))

    def summed(self) -> _CodeEntries:
        codes = [np.empty(0, np.int32), *(part.codes for part in self.parts)]
        masses = [np.empty(0), *(part.masses() for part in self.parts)]
        return _CodeEntries(np.concatenate(codes), np.concatenate(masses)).summed()

    @property
    def bytes(self) -> int:
        return 0

    def bounded(self, spans: Spans, bins: int, cuts: Floats) -> "RowCodes":
        return self

    def binned(self, spans: Spans, cuts: Floats) -> "RowCodes":
        return self

    def store(self, node: Node) -> None:
        entries = self.summed()
        node.arrays.update(row_codes=entries.codes, row_code_mass=entries.masses())

    @classmethod
    def stored(cls, node: Node) -> "RowCodes":
        codes = node.arrays["row_codes"]
        is_in_range = np.all((codes >= NEVER_SCORED) & (codes <= MAX_CLASSES))
        require(codes.dtype == np.int32 and is_in_range, "its row codes are not valid")
        return RowCodes((_CodeEntries(codes, node.masses("row_code_mass", len(codes))),))


class RowCodeTable(NamedTuple):
    """The codes of the positives of many curves. Each curve has a segment, in any order."""

    segments: Segments
    codes: Array
    mass: Floats

    @staticmethod
    def of(summaries: Sequence[RowCodes | None]) -> "RowCodeTable | None":
        if all(summary is None for summary in summaries):
            return None
        entries = [(summary or RowCodes()).summed() for summary in summaries]
        return RowCodeTable(
            segments=Segments.of_sizes([len(of_curve.codes) for of_curve in entries]),
            codes=np.concatenate([of_curve.codes for of_curve in entries]),
            mass=np.concatenate([of_curve.masses() for of_curve in entries]),
        )

    @staticmethod
    def of_rows(positives: SegmentedRows) -> "RowCodeTable | None":
        if ROW_CODE not in positives.columns:
            return None
        codes = positives.columns[ROW_CODE]
        return RowCodeTable(positives.segments, codes, positives.weights_or_ones())

    @staticmethod
    def concatenated(
        tables: Sequence["RowCodeTable | None"], sizes: Sequence[int]
    ) -> "RowCodeTable | None":
        """Take the tables of consecutive curves, each with its number of curves."""
        if all(table is None for table in tables):
            return None
        filled = [
            table or RowCodeTable(Segments.equal(size, 0), np.empty(0, np.int32), np.empty(0))
            for table, size in zip(tables, sizes, strict=True)
        ]
        return RowCodeTable(
            segments=Segments.concatenated([table.segments for table in filled]),
            codes=np.concatenate([table.codes for table in filled]),
            mass=np.concatenate([table.mass for table in filled]),
        )

    def take(self, curves: Indices) -> "RowCodeTable":
        entries, segments = self.segments.take(curves)
        return RowCodeTable(segments, self.codes[entries], self.mass[entries])
