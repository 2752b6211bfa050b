"""Finding the header and the delimiter of a text table.

The header is the first line that, under some delimiter, holds the wanted columns. That passes
over titles and comments, and never needs to guess from the look of the data.
"""

import re
from collections import Counter
from operator import itemgetter
from typing import NamedTuple

from streampr.inputs.errors import InputError
from streampr.logs.columns import Column, ColumnError, FieldPath
from streampr.logs.pieces import Request
from streampr.logs.records import records
from streampr.logs.text import is_comment

HEADER_LINES = 1000
"""The header must start within this many lines."""
_DELIMITERS = "\t;|,"  # The comma comes last, as it may also be a decimal mark.
_LINES_IN_A_HEADER = 20
_NUMERIC = re.compile(r"\s*[+-]?[.,]?\d[\d.,]*(e[+-]?\d+)?\s*", re.IGNORECASE)


class Layout(NamedTuple):
    delimiter: str
    names: list[str]
    columns: dict[str, Column]
    first_row: int
    """The index of the first line that may hold data."""


class _Candidate(NamedTuple):
    delimiter: str
    names: list[str]
    start: int
    end: int

    @property
    def paths(self) -> list[FieldPath]:
        return [(name,) for name in self.names]


def find_layout(lines: list[str], request: Request) -> Layout:
    """Return the layout of a table that starts with `lines`, of which some are not blank."""
    header = _header(lines, request) if request.log.header else _positions(lines, request)
    try:
        columns = request.resolve(header.paths)
    except ColumnError as error:
        raise _explained(error, header, request) from None
    _refuse_rows_above(lines, header, columns, request)
    return Layout(header.delimiter, header.names, columns, header.end)


def _splits(lines: list[str], start: int, request: Request) -> list[_Candidate]:
    """Return the record that starts at a line, under each delimiter."""
    # NumPy and others write the header as a comment.
    record = [lines[start].removeprefix("#"), *lines[start + 1 : start + _LINES_IN_A_HEADER]]
    splits = []
    for delimiter in request.log.delimiter or _DELIMITERS:
        _, length, names = next(records(record, delimiter))
        splits.append(_Candidate(delimiter, names, start, start + min(length, len(record))))
    return splits


def _filled(lines: list[str]) -> list[int]:
    return [index for index, line in enumerate(lines[:HEADER_LINES]) if line.strip()] or [0]


def _header(lines: list[str], request: Request) -> _Candidate:
    """Return the line that holds the wanted columns, or else the one most like a header."""
    ranked, in_comment = [], None
    for start in _filled(lines):
        commented = is_comment(lines[start])
        splits = [(_likeness(split, request), split) for split in _splits(lines, start, request)]
        (found, *look), best = max(splits, key=itemgetter(0))
        if found == len(request.wanted):
            if not commented:
                return best
            in_comment = best  # Unless a header follows, which the comment only described.
        elif in_comment and not commented:
            break
        ranked.append(((found, not commented, *look), best))
    return in_comment or max(ranked, key=itemgetter(0))[1]


def _likeness(split: _Candidate, request: Request) -> tuple[int, bool, int]:
    """Rank a header by the wanted columns in it, by whether it is split, and by its words."""
    schema = request.schema(split.paths)
    found = sum(bool(schema.candidates(role, name)) for role, name in request.wanted.items())
    words = sum(bool(name.strip()) and not _NUMERIC.fullmatch(name) for name in split.names)
    return found, len(split.names) > 1, words


def _positions(lines: list[str], request: Request) -> _Candidate:
    """Return numbered columns, under the first delimiter that splits most rows alike."""
    starts = [start for start in _filled(lines) if not is_comment(lines[start])][:20] or [0]
    shapes = []
    for splits in zip(*(_splits(lines, start, request) for start in starts), strict=True):
        [(width, rows)] = Counter(len(split.names) for split in splits).most_common(1)
        shapes.append(((width > 1, 2 * rows > len(starts)), splits[0].delimiter, width))
    _, delimiter, width = max(shapes, key=itemgetter(0))
    return _Candidate(delimiter, [str(n + 1) for n in range(width)], starts[0], starts[0])


def _explained(error: ColumnError, header: _Candidate, request: Request) -> InputError:
    if any(mark in name for name in header.names for mark in "\0\ufffd"):
        return InputError(
            f"{request.source} is not Parquet, Arrow, CSV or JSON Lines, or it is corrupt.",
            "If it is text in an unusual encoding, name that with `encoding=`.",
        )
    remedy = error.remedy
    if len(header.names) == 1:
        remedy = "If its delimiter is not a comma, semicolon, tab or pipe, give `delimiter=`."
    elif request.log.header and any(map(_NUMERIC.fullmatch, header.names)):
        remedy += " If it has no header, give `header=False` and name columns by position, from 1."
    return InputError(error.cause, remedy.strip())


def _refuse_rows_above(
    lines: list[str], header: _Candidate, columns: dict[str, Column], request: Request
) -> None:
    """Refuse to pass over data, as when a file without a header was joined to one with it."""
    for start, _, fields in records(lines[: header.start], header.delimiter):
        if len(fields) == len(header.names) and not is_comment(lines[start]):
            cells = {role: fields[column.position] for role, column in columns.items()}
            numbers = [cell for role, cell in cells.items() if role.startswith("score")]
            if all(map(str.strip, cells.values())) and all(map(_NUMERIC.fullmatch, numbers)):
                cause = (
                    f"this looks like a row of data, above the header on line {header.start + 1}."
                )
                raise request.fault(start + 1, cause, "Move it below, or start it with a #.")
