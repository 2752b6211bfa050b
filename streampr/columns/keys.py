"""The key of each row of a log, the same whichever way the log stored its parts."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from streampr.accumulators import grouped
from streampr.accumulators.origin import Traffic
from streampr.columns.periods import Periods, as_zone
from streampr.columns.times import periods_of, unreadable_time
from streampr.columns.values import as_numpy, coded
from streampr.inputs.arrays import first
from streampr.inputs.batch import Batch
from streampr.inputs.keys import Grouping, combined, parse_key, parts_of
from streampr.inputs.labels import Coded
from streampr.sources.pieces import Piece

_FEW_KEYS = 10_000


class KeyReader:
    """Reads keys: the values of some columns, followed by the period of a time column."""

    def __init__(self, grouping: Grouping) -> None:
        self._roles = [f"group[{index}]" for index in range(len(grouping.by))]
        self.periods = grouping.every and Periods.of(grouping.every, as_zone(grouping.timezone))
        self.traffic = Traffic()

    def read(self, piece: Piece, batch: Batch) -> Coded:
        parts = [keys_in(piece, role) for role in self._roles]
        if self.periods:
            starts, traffic = periods_of(piece, "time", self.periods)
            self.traffic = self.traffic.plus(traffic)
            if None in starts.values:
                rows = np.arange(piece.rows) if batch.kept is None else batch.kept
                if (timeless := starts.codes[rows] == starts.values.index(None)).any():
                    raise unreadable_time(piece, "time", int(rows[first(timeless)]))
            parts.append(starts)
        return combined(parts) if len(parts) > 1 else parts[0]

    def without_timeless(self, batch: Batch, keys: Coded) -> Batch:
        """Return a batch without those of its unlabelled rows that are in no period."""
        rest = batch.unlabelled
        timeless = [bool(self.periods) and parts_of(key)[-1] is None for key in keys.values]
        if rest is None or rest.kept is None or not any(timeless):
            return batch
        (rows,) = np.nonzero(~np.take(timeless, keys.codes[rest.kept]))
        return batch._replace(unlabelled=rest.take(rows))


def refusing_ids(pieces: Iterable[Piece], roles: Sequence[str]) -> Iterator[Piece]:
    """Yield the pieces, or refuse at once if their keys are so many that they must be ids.

    Pieces are held back while over a quarter of their rows have a key of their own, and only Arrow
    looks at those: making a million groups in Python, just to refuse them, would take 20 seconds.
    """
    held: list[Piece] = []
    pieces, rows, due = iter(pieces), 0, 0
    for piece in pieces:
        held.append(piece)
        rows += piece.rows
        if rows > due:
            distinct = _distinct(held, roles)
            grouped.require_room(distinct)
            if distinct < max(rows // 4, _FEW_KEYS):
                break
            due = rows + grouped.MAX_GROUPS - distinct
    while held:
        yield held.pop(0)
    yield from pieces


def _distinct(pieces: Sequence[Piece], roles: Sequence[str]) -> int:
    tables = (pa.table({role: piece.columns[role] for role in roles}) for piece in pieces)
    try:
        table = pa.concat_tables(tables)
        if len(roles) == 1:  # Several times as fast.
            return len(table.column(0).unique())
        return len(table.group_by(list(roles), use_threads=False).aggregate([]))
    except pa.ArrowException:  # The files' types differ, or a key is no single value.
        return 0


def keys_in(piece: Piece, role: str) -> Coded:
    column = piece.columns[role]
    if pa.types.is_signed_integer(column.type) and len(column) and not column.null_count:
        numbers = as_numpy(column)
        low, high = int(numbers.min()), int(numbers.max())
        if high - low < len(numbers) // 100:  # Few small numbers are their own codes.
            return Coded(list(range(low, high + 1)), np.subtract(numbers, low, dtype=np.intp))
    values, codes = coded(column, role)
    return Coded(list(map(parse_key, values)), codes)
