"""Finding the header and the delimiter of a text table.

The header is the first line that, under some delimiter, holds the wanted columns. That passes
over titles and comments, and never needs to guess from the look of the data.
"""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from streampr.inputs.errors import InputError
from streampr.inputs.roles import ColumnKind, Role
from streampr.sources.raw_batches import ReadContext
from streampr.sources.schema import ColumnError, FieldPath
from streampr.sources.text.blocks import is_comment
from streampr.sources.text.records import Dialect
from streampr.sources.undecoded import UNDECODED

HEADER_LINES = 1000
_HEADER_CHARACTERS = 1 << 18
"""The header must start within this many lines and characters."""
_DELIMITERS = "\t;|,"  # The comma comes last, as it may also be a decimal mark.
_SPACES = re.compile(r'((?<![^ \t\n])"[^"\n]*")|[ \t]+')
_SAMPLE_LINES = 20
_REMEMBERED_SPLITS = 16
"""The files of a log mostly start with the same line, which is then split only once."""
_NUMERIC = re.compile(r"\s*[+-]?[.,]?\d[\d.,]*(e[+-]?\d+)?\s*", re.IGNORECASE)
_SPACED_NUMBER = re.compile(r"[+-]?(\d{1,3}(\s\d{3})+([.,]\d+)?|[\d.,]+)(\s?[^\w\s])?")
"""A number with spaces between its thousands, or before its percent or currency sign."""


class Layout(NamedTuple):
    dialect: Dialect
    names: tuple[str, ...]
    positions: dict[Role, int]
    """The place of each role's column."""
    first_row: int
    """The index of the first line that may hold data."""
    is_aligned: bool = False
    """Whether runs of spaces and tabs separate the columns, so that lines must be `squeezed`."""

    def looks_like_a_row(self, fields: list[str]) -> bool:
        """Say whether fields are as many as the columns, with a label and numbers for scores."""
        return len(fields) == len(self.names) and all(
            _NUMERIC.fullmatch(fields[at]) if role.kind is ColumnKind.SCORE else fields[at].strip()
            for role, at in self.positions.items()
            if role.kind in (ColumnKind.SCORE, ColumnKind.LABEL, ColumnKind.LABEL_TIME)
        )


class _Candidate(NamedTuple):
    dialect: Dialect
    names: tuple[str, ...]
    start: int
    end: int

    @property
    def paths(self) -> list[FieldPath]:
        return [(name,) for name in self.names]


def find_layout(lines: list[str], context: ReadContext) -> Layout:
    """Return the layout of a table that starts with `lines`."""
    header, lines, is_aligned = _first_that_fits(lines, context)
    if context.has_header and _has_row_names(header, lines):
        header = header._replace(names=("", *header.names))
    try:
        columns = context.resolve(header.paths)
    except ColumnError as error:
        raise _explained(error, header, context) from None
    positions = {role: column.position for role, column in columns.items()}
    layout = Layout(header.dialect, header.names, positions, header.end, is_aligned)

    # What looks like a row is never passed over, even if it starts as a comment does.
    above_header = layout.dialect.records(lines[: header.start]) if header.start else ()
    for start, _, fields in above_header:
        if layout.looks_like_a_row(fields):
            if not context.has_header:
                return layout._replace(first_row=start)
            cause = f"this looks like a row of data, above the header on line {header.start + 1}."
            raise context.fault(start + 1, cause, "Move it below the header, or remove it.")
    return layout


def squeezed(text: str) -> str:
    """Return lines with one space between their values, and none at their ends."""
    if '"' in text:
        text = _SPACES.sub(lambda match: match[1] or " ", text)
    elif "  " in text or "\t" in text:
        text = re.sub(r"[ \t]{2,}|\t", " ", text)
    return text.replace(" \n", "\n").replace("\n ", "\n").removeprefix(" ")


def _first_that_fits(lines: list[str], context: ReadContext) -> tuple[_Candidate, list[str], bool]:
    """Return the header, the lines as it splits them, and whether they are aligned by spaces.

    A delimiter that was given comes first, but it may have been meant for another log. Spaces come
    last, as any title has them.
    """
    find, tried = _header if context.has_header else _numbered, []
    for delimiters in filter(None, [context.log.format.delimiter, _DELIMITERS]):
        tried.append(header := find(lines, context, delimiters))
        if _count_wanted(header, context) < len(context.wanted):
            continue
        is_unsplit = delimiters == _DELIMITERS and len(header.names) == 1
        if not (is_unsplit and not context.has_header and _are_numbers_before_words(lines)):
            return header, lines, False
    aligned = list(map(squeezed, lines))
    header = find(aligned, context, " ")
    # If none fits, the error lists the columns of the likeliest.
    is_likelier = (
        _count_wanted(header, context) > _count_wanted(tried[0], context)
        or len(tried[0].names) == 1
    )
    if is_likelier and len(header.names) > 1 and _has_even_rows(header, aligned):
        return header, aligned, True
    return tried[0], lines, False


def _are_numbers_before_words(lines: list[str]) -> bool:
    """Say whether spaces part each line into as many values, of which the first is a number.

    Without a header, such lines would otherwise pass for one column. "1 200,50 €" is one number.
    """
    filled = [line.strip() for line in lines if line.strip() and not is_comment(line)]
    sample = filled[:_SAMPLE_LINES]
    dialect = Dialect(" ", quoted=True)
    rows = [record.fields for record in dialect.records(list(map(squeezed, sample)))]
    widths = set(map(len, rows))
    if len(widths) != 1 or widths == {1} or all(map(_SPACED_NUMBER.fullmatch, sample)):
        return False
    return all(_NUMERIC.fullmatch(fields[0]) for fields in rows)


def _has_even_rows(header: _Candidate, lines: list[str]) -> bool:
    """Say whether the first row below a header is as wide, or has a row's name as well."""
    rows = (row.fields for row in header.dialect.records(lines[header.end :]))
    first = next((fields for fields in rows if fields and not is_comment(fields[0])), header.names)
    return len(first) - len(header.names) in (0, 1)


def _has_row_names(header: _Candidate, lines: list[str]) -> bool:
    """Say whether each row starts with a name that has no header, as R writes them."""
    body = lines[header.end : header.end + _SAMPLE_LINES]
    rows = []
    for _, end, fields in header.dialect.records(body):
        if end <= len(body) and fields and not is_comment(fields[0]):
            if len(fields) != len(header.names) + 1:
                return False
            rows.append(fields)
    ends_in_delimiter = not any(fields[-1].strip() for fields in rows)
    repeats_a_name = len({fields[0] for fields in rows}) < len(rows)
    if ends_in_delimiter or repeats_a_name:
        return False
    # A decimal comma without quotes would add a field too.
    quoted = lines[header.start][0] == body[0][0] == '"'
    return header.dialect.delimiter != "," or (quoted and "." in "".join(map("".join, rows)))


def _splits(
    lines: list[str], start: int, context: ReadContext, delimiters: str
) -> list[_Candidate]:
    """Return the record that starts at a line, under each delimiter."""
    # NumPy and others write the header as a comment.
    line = lines[start].removeprefix("#")
    quoted = context.log.format.quoting != "none"
    splits = []
    for delimiter in delimiters:
        dialect = Dialect(delimiter, quoted)
        length, names = _split_line(line, dialect)
        if length > 1:  # A quote is open at the end of the line.
            record = [line, *lines[start + 1 : start + _SAMPLE_LINES]]
            _, end, fields = next(dialect.records(record))
            length, names = min(end, len(record)), tuple(fields)
        splits.append(_Candidate(dialect, names, start, start + length))
    return splits


@lru_cache(maxsize=_REMEMBERED_SPLITS)
def _split_line(line: str, dialect: Dialect) -> tuple[int, tuple[str, ...]]:
    """Return how many lines the record that starts on a line takes at least, and its fields."""
    _, length, fields = next(dialect.records([line]))
    return length, tuple(fields)


def _filled(lines: list[str]) -> Iterator[int]:
    """Yield the lines at which a header could start, or the first if all are blank."""
    characters = 0
    are_all_blank = True
    for index, line in enumerate(islice(lines, HEADER_LINES)):
        if line.strip() and characters < _HEADER_CHARACTERS:
            are_all_blank = False
            yield index
        characters += len(line)
    if are_all_blank:
        yield 0


def _header(lines: list[str], context: ReadContext, delimiters: str) -> _Candidate:
    """Return the line that holds the wanted columns, or else the one most like a header."""
    ranked, in_comment = [], None
    for start in _filled(lines):
        commented = is_comment(lines[start])
        splits: dict[tuple[str, ...], _Candidate] = {}
        for split in _splits(lines, start, context, delimiters):
            splits.setdefault(
                split.names, split
            )  # The delimiters that a line lacks split it alike.
        likenesses = [(_likeness(split, context), split) for split in splits.values()]
        (wanted_count, *look), best = max(likenesses, key=itemgetter(0))
        if wanted_count == len(context.wanted):
            if not commented:
                return best
            # It stands unless a header follows, which the comment only described.
            in_comment = in_comment if in_comment and in_comment.names == best.names else best
        elif in_comment and not commented:
            break
        ranked.append(((wanted_count, not commented, *look), best))
    return in_comment or max(ranked, key=itemgetter(0))[1]


def _count_wanted(split: _Candidate, context: ReadContext) -> int:
    schema = context.schema(split.paths)
    return sum(bool(schema.candidates(role, name)) for role, name in context.wanted.items())


def _likeness(split: _Candidate, context: ReadContext) -> tuple[int, bool, int]:
    """Rank a header by the wanted columns in it, by whether it is split, and by its words."""
    return _count_wanted(split, context), len(split.names) > 1, _count_words(split.names)


@lru_cache(maxsize=_REMEMBERED_SPLITS)
def _count_words(names: tuple[str, ...]) -> int:
    return sum(bool(name.strip()) and not _NUMERIC.fullmatch(name) for name in names)


def _numbered(lines: list[str], context: ReadContext, delimiters: str) -> _Candidate:
    """Return columns named by position, under the first delimiter that gives the wanted ones."""
    filled = list(_filled(lines))
    starts = ([start for start in filled if not is_comment(lines[start])] or filled)[:_SAMPLE_LINES]
    ranked = []
    for splits in zip(
        *(_splits(lines, start, context, delimiters) for start in starts), strict=True
    ):
        [(width, rows)] = Counter(len(split.names) for split in splits).most_common(1)
        names = tuple(str(position + 1) for position in range(width))
        numbered = _Candidate(splits[0].dialect, names, starts[0], starts[0])
        ranked.append(
            ((_count_wanted(numbered, context), width > 1, 2 * rows > len(starts)), numbered)
        )
    return max(ranked, key=itemgetter(0))[1]


def _explained(error: ColumnError, header: _Candidate, context: ReadContext) -> InputError:
    if any(mark in name for name in header.names for mark in ("\0", UNDECODED)):
        return InputError(
            f"{context.source} is not Parquet, Arrow, CSV or JSON Lines, or it is corrupt.",
            "If it is text that is not Unicode, name its encoding with `encoding=`.",
        )
    remedy = error.remedy
    if len(header.names) == 1:
        remedy = (
            "If its delimiter is not a comma, semicolon, tab, pipe or space, give `delimiter=`."
        )
    elif context.has_header and any(map(_NUMERIC.fullmatch, header.names)):
        remedy += " If it has no header, give `header=False` and name columns by position, from 1."
    return ColumnError(error.cause, remedy.strip())
