"""Joining the pieces of small files, since checking a piece costs as much as 5,000 rows do."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from streampr.inputs.errors import InputError
from streampr.inputs.roles import ColumnKind, Role
from streampr.sources.pieces import Piece, Place

_SMALL_ROWS = 4096
_MOST_PIECES = 64


@dataclass(frozen=True)
class _JoinedPiece(Piece):
    """The rows of several pieces, numbered from 0. An error still names a row's own file."""

    parts: tuple[Piece, ...] = ()

    def place(self, role: Role, row: int) -> Place:
        row = int(self.numbers[row])
        for part in self.parts:
            if row < part.rows:
                break
            row -= part.rows
        return part.place(role, row)


def with_small_pieces_joined(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """Yield the same rows in the same order, for a reducer that need not know their files."""
    held: list[Piece] = []
    try:
        for piece in pieces:
            can_join = _can_join(piece)
            if held and not (can_join and len(held) < _MOST_PIECES and _are_alike(held[0], piece)):
                yield _joined(held)
                held = []
            if can_join:
                held.append(piece)
            else:
                yield piece
    except InputError:
        if held:  # A fault in these rows comes before that of the later file.
            yield _joined(held)
        raise
    if held:
        yield _joined(held)


def _can_join(piece: Piece) -> bool:
    """Say whether a piece is small, and nothing in it depends on its file's notation."""
    if not 0 < piece.rows <= _SMALL_ROWS or piece.skipped or piece.label_places:
        return False
    return all(_is_self_contained(role, column.type) for role, column in piece.columns.items())


def _is_self_contained(role: Role, kind: pa.DataType) -> bool:
    if role.kind in (ColumnKind.SCORE, ColumnKind.WEIGHT):
        return bool(kind == pa.float64())
    is_key = role.kind is ColumnKind.GROUP or role == Role(ColumnKind.LABEL)
    return is_key and kind == pa.string()


def _are_alike(first: Piece, piece: Piece) -> bool:
    return (
        first.names == piece.names
        and first.columns.keys() == piece.columns.keys()
        and first.cursor.log is piece.cursor.log
    )


def _joined(pieces: list[Piece]) -> Piece:
    first = pieces[0]
    columns = {
        role: pa.concat_arrays([piece.columns[role] for piece in pieces]) for role in first.columns
    }
    numbers = range(sum(piece.rows for piece in pieces))
    return _JoinedPiece(first.cursor, columns, first.names, numbers, parts=tuple(pieces))
