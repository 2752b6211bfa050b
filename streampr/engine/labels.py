"""A log of labels as a table by id."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from streampr.columns.ids import NO_ID, ids_in
from streampr.columns.labels import LETTERS, is_no_label, meaning
from streampr.columns.values import coded, mask
from streampr.engine.fingerprints import Collector, Fingerprints, Share, Table
from streampr.inputs.arrays import Array, first
from streampr.inputs.errors import RowError, shown
from streampr.sources.partitions import read_pieces, remark_on_blanks
from streampr.sources.pieces import Demand, Partition, Piece, Place, Wanted

_LOCATED_LABELS = 30


def identified(piece: Piece) -> tuple[Piece, Fingerprints]:
    """Return the rows that have an id, and their fingerprints. The others must be skippable."""
    ids = ids_in(piece.columns["id"])
    if ids.null_count:
        if piece.request.log.missing != "skip":
            row = pc.index(ids.is_null(), True).as_py()
            value, remedy = (
                piece.columns["id"][row].as_py(),
                'Leave such rows out with `missing="skip"`.',
            )
            raise piece.located(RowError("id", row, value, NO_ID, remedy))
        piece, ids = piece.take(np.flatnonzero(mask(ids.is_valid()))), ids.drop_null()
    return piece, Fingerprints.of(ids)


class Labels(NamedTuple):
    """The label of each id in a share."""

    share: Share
    table: Table
    codes: Array
    """For each place in the table, an index into `LabelLog.texts`."""
    repeated: int


class LabelLog:
    """Reads the labels once for each share of the ids, on this machine."""

    def __init__(self, partitions: Sequence[Partition], columns: Wanted) -> None:
        self.columns = columns
        self.texts: list[str] = []
        """Each distinct label, as first spelt."""
        self.places: dict[str, Place] = {}
        """Where the first few of those first stand."""
        self.example: object = None
        """An id that has a label."""
        self._partitions = partitions
        self._codes: dict[object, int] = {}

    def load(self, share: Share, limit: float) -> Labels:
        """Return the labels of a share, or of as much of it as fits in so many bytes."""
        collector = Collector(share, limit)
        for _, prints, codes in self._rows():
            collector.add(*prints, codes)
        high, low, codes = collector.pop(np.uint64, np.uint64, np.int32)
        order = high.argsort()
        if np.any((np.diff(high[order]) == 0) & (np.diff(low[order]) != 0)):
            order = np.lexsort((low, high))
        prints, codes = Fingerprints(high[order], low[order]), codes[order]
        again = np.append(False, (np.diff(prints.high) == 0) & (np.diff(prints.low) == 0))
        again = again[: len(codes)]
        if np.any(conflicts := again & (codes != np.roll(codes, 1))):
            self._refuse(prints.take(conflicts))
        return Labels(collector.share, Table(prints.take(~again)), codes[~again], int(again.sum()))

    def _rows(self) -> Iterator[tuple[Piece, Fingerprints, Array]]:
        """Yield the rows that have an id and a label."""
        is_first, filled = self.example is None, set[str]()
        for piece, prints in map(
            identified, read_pieces(self._partitions, Demand(self.columns), filled)
        ):
            self.columns = {role: piece.names[role] for role in self.columns}
            with piece.locating():
                values, indices = coded(piece.columns["label"], "label")
            known = [self._code(piece, value, indices, at) for at, value in enumerate(values)]
            codes = np.array(known, np.int32).take(indices)
            (rows,) = np.nonzero(codes >= 0)
            if len(rows) and self.example is None:
                self.example = piece.columns["id"][rows[0]].as_py()
            yield piece.take(rows), prints.take(rows), codes[rows]
        if is_first:
            remark_on_blanks(self._partitions, filled)

    def _code(self, piece: Piece, value: object, indices: Array, index: int) -> int:
        if is_no_label(value, piece.request.log):
            return -1
        meant = meaning(value)
        code = self._codes.setdefault(LETTERS.get(meant, meant), len(self.texts))
        if code == len(self.texts):
            self.texts.append(str(value))
            if code < _LOCATED_LABELS:
                self.places[str(value)] = piece.place("label", first(indices == index))
        return code

    def _refuse(self, conflicts: Fingerprints) -> None:
        """Raise about the first row that gives one of these ids another label."""
        table, earlier = Table(conflicts), dict[int, int]()
        for piece, prints, codes in self._rows():
            for row, place in zip(*(each.tolist() for each in table.find(prints)), strict=True):
                if (code := earlier.setdefault(place, codes[row])) != codes[row]:
                    id, label = (piece.columns[role][row].as_py() for role in ("id", "label"))
                    fault = f"conflicts with the label {shown(self.texts[code])} of id {shown(id)}"
                    raise piece.located(
                        RowError("label", row, label, fault, "Keep one for each id.")
                    )
