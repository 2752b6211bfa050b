"""Finding the header and the delimiter of a delimited file, for `delimited.py`.

The header is the first line that, under some delimiter, holds the wanted columns. That rule passes
over titles and comments, and never needs to guess from the look of the data. If no line holds
them, the line that is most like a header is chosen, so that the error can list its columns.

A file without a header has its columns named by position: "1", "2" and so on.
"""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from streampr.inputs.errors import InputError
from streampr.inputs.roles import ColumnKind, Role
from streampr.sources.raw_batches import ReadContext
from streampr.sources.schema import ColumnError, FieldPath
from streampr.sources.text.blocks import is_comment
from streampr.sources.text.records import Dialect
from streampr.sources.undecoded import UNDECODED

HEADER_LINES = 1000
"""The header must start within this many lines, which bounds the search in a file that has none."""
_HEADER_CHARACTERS = 1 << 18
"""The header must also start within this many characters, as long lines are slow to split."""
_USUAL_DELIMITERS = "\t;|,"
"""In order of preference. The comma comes last, as it may also be a decimal mark."""
_SAMPLE_LINES = 20
"""How many lines are split to see the shape of the rows: enough to outvote a title or two."""
_CACHED_LINES = 16
"""The size of the caches of split lines. The files of a log mostly start with the same line."""

_QUOTED_VALUE_OR_SPACES = re.compile(r'((?<![^ \t\n])"[^"\n]*")|[ \t]+')
"""Matches a quoted value, as group 1, or else a run of spaces and tabs."""
_NUMERIC = re.compile(r"\s*[+-]?[.,]?\d[\d.,]*(e[+-]?\d+)?\s*", re.IGNORECASE)
"""Matches what looks like a number, with any decimal and thousands marks."""
_SPACED_NUMBER = re.compile(r"[+-]?(\d{1,3}(\s\d{3})+([.,]\d+)?|[\d.,]+)(\s?[^\w\s])?")
"""Matches a number with spaces between its thousands, or before its percent or currency sign."""


class Layout(NamedTuple):
    """Where a delimited file has its rows and its wanted columns."""

    dialect: Dialect
    names: tuple[str, ...]
    """The names of all of the file's columns."""
    positions: dict[Role, int]
    """The position of each wanted column, from 0."""
    first_row: int
    """The index of the first line that may hold data."""
    is_aligned: bool = False
    """Whether runs of spaces and tabs separate the columns, so that lines need `squeeze_spaces`."""

    def looks_like_a_row(self, fields: list[str]) -> bool:
        """Say whether a record has a field for each column, a label, and numbers for scores."""
        if len(fields) != len(self.names):
            return False
        for role, position in self.positions.items():
            cell = fields[position]
            if role.kind is ColumnKind.SCORE and not _NUMERIC.fullmatch(cell):
                return False
            if role.kind in (ColumnKind.LABEL, ColumnKind.LABEL_TIME) and not cell.strip():
                return False
        return True


class _Header(NamedTuple):
    """A possible header: the names that `lines[start:end]` hold under one dialect."""

    dialect: Dialect
    names: tuple[str, ...]
    start: int
    end: int
    """It equals `start` where the file has no header, and the names are positions."""

    @property
    def paths(self) -> list[FieldPath]:
        """The names in the form that a `Schema` takes."""
        return [(name,) for name in self.names]


class _Likeness(NamedTuple):
    """How much a line is like a header. Lines are compared by these fields, in this order."""

    wanted_columns: int
    is_uncommented: bool
    has_several_names: bool
    words: int
    """The number of names that are neither blank nor numbers."""


def find_layout(lines: list[str], context: ReadContext) -> Layout:
    """Return the layout of a file that starts with `lines`, or raise if it lacks some column."""
    header, is_aligned = _choose_header(lines, context)
    if is_aligned:
        lines = [squeeze_spaces(line) for line in lines]
    if context.has_header and _has_row_names(header, lines):
        header = header._replace(names=("", *header.names))
    try:
        columns = context.resolve(header.paths)
    except ColumnError as error:
        raise _explain_missing_column(error, header, context) from None
    layout = Layout(
        dialect=header.dialect,
        names=header.names,
        positions={role: column.position for role, column in columns.items()},
        first_row=header.end,
        is_aligned=is_aligned,
    )
    if header.start == 0:
        return layout

    # What looks like a row is never passed over, even if it starts as a comment does.
    for record in layout.dialect.records(lines[: header.start]):
        if layout.looks_like_a_row(record.fields):
            if not context.has_header:
                return layout._replace(first_row=record.start)
            cause = f"this looks like a row of data, above the header on line {header.start + 1}."
            raise context.fault(record.start + 1, cause, "Move it below the header, or remove it.")
    return layout


def squeeze_spaces(text: str) -> str:
    """Return lines with one space between their values, and none at their ends.

    Spaces inside a quoted value are kept.
    """
    if '"' in text:
        text = _QUOTED_VALUE_OR_SPACES.sub(lambda match: match[1] or " ", text)
    elif "  " in text or "\t" in text:
        text = re.sub(r"[ \t]{2,}|\t", " ", text)
    return text.replace(" \n", "\n").replace("\n ", "\n").removeprefix(" ")


def _choose_header(lines: list[str], context: ReadContext) -> tuple[_Header, bool]:
    """Return the header, and whether the columns are aligned by spaces.

    The user's delimiter is tried first, and then the usual delimiters, as the user's may have been
    meant for another log. Spaces come last, as any title has them.
    """
    find_header = _find_named_header if context.has_header else _number_the_columns
    attempts = [_USUAL_DELIMITERS]
    if context.log.format.delimiter:
        attempts.insert(0, context.log.format.delimiter)

    rejected = []
    for delimiters in attempts:
        header = find_header(lines, context, delimiters)
        has_all_wanted = context.count_wanted(header.paths) >= len(context.wanted)
        is_unsplit = delimiters == _USUAL_DELIMITERS and len(header.names) == 1
        may_be_aligned = is_unsplit and not context.has_header
        if has_all_wanted and not (may_be_aligned and _are_values_between_spaces(lines)):
            return header, False
        rejected.append(header)

    # Even if spaces do not give all wanted columns either, the error should list the likeliest.
    first_choice = rejected[0]
    squeezed_lines = [squeeze_spaces(line) for line in lines]
    by_spaces = find_header(squeezed_lines, context, " ")
    wanted_in_first_choice = context.count_wanted(first_choice.paths)
    has_more_wanted = context.count_wanted(by_spaces.paths) > wanted_in_first_choice
    is_likelier = has_more_wanted or len(first_choice.names) == 1
    if is_likelier and len(by_spaces.names) > 1 and _fits_first_row(by_spaces, squeezed_lines):
        return by_spaces, True
    return first_choice, False


def _are_values_between_spaces(lines: list[str]) -> bool:
    """Say whether spaces split each line into equally many values, the first of them a number.

    Without a header, such lines would otherwise pass for one column. "1 200,50 €" is one number.
    """
    filled = [line.strip() for line in lines if line.strip() and not is_comment(line)]
    sample = filled[:_SAMPLE_LINES]
    squeezed_sample = [squeeze_spaces(line) for line in sample]
    rows = [record.fields for record in Dialect(" ", quoted=True).records(squeezed_sample)]
    widths = {len(fields) for fields in rows}
    if len(widths) != 1 or widths == {1}:
        return False
    if all(_SPACED_NUMBER.fullmatch(line) for line in sample):
        return False
    return all(_NUMERIC.fullmatch(fields[0]) for fields in rows)


def _fits_first_row(header: _Header, lines: list[str]) -> bool:
    """Say whether the first row, if any, is as wide as the header, or wider by a row name."""
    for record in header.dialect.records(lines[header.end :]):
        if record.fields and not is_comment(record.fields[0]):
            return len(record.fields) - len(header.names) in (0, 1)
    return True


def _has_row_names(header: _Header, lines: list[str]) -> bool:
    """Say whether each row starts with a name that has no header, as R writes them."""
    sample = lines[header.end : header.end + _SAMPLE_LINES]
    rows = []
    for record in header.dialect.records(sample):
        is_closed = record.end <= len(sample)
        if is_closed and record.fields and not is_comment(record.fields[0]):
            if len(record.fields) != len(header.names) + 1:
                return False
            rows.append(record.fields)

    # A delimiter at the end of each line adds a field too. This is also true without any rows.
    ends_in_delimiter = not any(fields[-1].strip() for fields in rows)
    repeats_a_name = len({fields[0] for fields in rows}) < len(rows)
    if ends_in_delimiter or repeats_a_name:
        return False
    if header.dialect.delimiter != ",":
        return True

    # So does a decimal comma without quotes. R quotes its names, and writes a decimal point here.
    names_are_quoted = lines[header.start].startswith('"') and sample[0].startswith('"')
    has_point = any("." in field for fields in rows for field in fields)
    return names_are_quoted and has_point


def _find_named_header(lines: list[str], context: ReadContext, delimiters: str) -> _Header:
    """Return the line that holds the wanted columns, or else the line most like a header.

    A comment that holds the wanted columns is the header only if the first line after the comments
    does not hold them too. Otherwise the comment merely described the header.
    """
    header_in_comment: _Header | None = None
    candidates: list[tuple[_Likeness, _Header]] = []
    for start in _possible_starts(lines):
        is_commented = is_comment(lines[start])
        likeness, header = _best_split(lines, start, context, delimiters)
        if likeness.wanted_columns == len(context.wanted):
            if not is_commented:
                return header
            if header_in_comment is None or header_in_comment.names != header.names:
                header_in_comment = header
        elif header_in_comment is not None and not is_commented:
            break
        candidates.append((likeness, header))
    if header_in_comment is not None:
        return header_in_comment
    _, likeliest = max(candidates, key=lambda candidate: candidate[0])
    return likeliest


def _best_split(
    lines: list[str], start: int, context: ReadContext, delimiters: str
) -> tuple[_Likeness, _Header]:
    """Split the record at a line by the delimiter that makes it most like a header.

    Return that likeness and the header. Of delimiters that do equally well, the first wins.
    """
    is_uncommented = not is_comment(lines[start])
    candidates = []
    seen_names = set()
    for delimiter in delimiters:
        header = _split_record(lines, start, context, delimiter)
        if header.names in seen_names:  # All delimiters that a line lacks give the same names.
            continue
        seen_names.add(header.names)
        likeness = _Likeness(
            wanted_columns=context.count_wanted(header.paths),
            is_uncommented=is_uncommented,
            has_several_names=len(header.names) > 1,
            words=_count_words(header.names),
        )
        candidates.append((likeness, header))
    return max(candidates, key=lambda candidate: candidate[0])


def _number_the_columns(lines: list[str], context: ReadContext, delimiters: str) -> _Header:
    """Return columns that are named by position, for a file without a header.

    The best delimiter gives the most wanted columns. Ties go to a delimiter that gives several
    columns, then to one on whose width most sampled lines agree, and then to the first.
    """
    filled = list(_possible_starts(lines))
    uncommented = [start for start in filled if not is_comment(lines[start])]
    starts = (uncommented or filled)[:_SAMPLE_LINES]
    candidates = []
    for delimiter in delimiters:
        records = [_split_record(lines, start, context, delimiter) for start in starts]
        widths = Counter(len(record.names) for record in records)
        [(width, lines_of_that_width)] = widths.most_common(1)
        names = tuple(str(position + 1) for position in range(width))
        header = _Header(records[0].dialect, names, start=starts[0], end=starts[0])
        most_lines_agree = 2 * lines_of_that_width > len(starts)
        rank = (context.count_wanted(header.paths), width > 1, most_lines_agree)
        candidates.append((rank, header))
    _, best = max(candidates, key=lambda candidate: candidate[0])
    return best


def _possible_starts(lines: list[str]) -> Iterator[int]:
    """Yield the index of each line at which a header could start, or 0 if all lines are blank."""
    characters = 0
    are_all_blank = True
    for index, line in enumerate(islice(lines, HEADER_LINES)):
        if line.strip() and characters < _HEADER_CHARACTERS:
            are_all_blank = False
            yield index
        characters += len(line)
    if are_all_blank:
        yield 0


def _split_record(lines: list[str], start: int, context: ReadContext, delimiter: str) -> _Header:
    """Return the record that starts at `lines[start]`, read as a header with this delimiter."""
    line = lines[start].removeprefix("#")  # NumPy and others write the header as a comment.
    dialect = Dialect(delimiter, quoted=context.log.format.quoting != "none")
    names = _split_single_line(line, dialect)
    if names is not None:
        return _Header(dialect, names, start, end=start + 1)
    sample = [line, *lines[start + 1 : start + _SAMPLE_LINES]]
    record = next(dialect.records(sample))
    length = min(record.end, len(sample))
    return _Header(dialect, tuple(record.fields), start, end=start + length)


@lru_cache(maxsize=_CACHED_LINES)
def _split_single_line(line: str, dialect: Dialect) -> tuple[str, ...] | None:
    """Return the fields of a line, or None if a quote is still open at its end."""
    record = next(dialect.records([line]))
    return None if record.end > 1 else tuple(record.fields)


@lru_cache(maxsize=_CACHED_LINES)
def _count_words(names: tuple[str, ...]) -> int:
    """Return how many names are neither blank nor numbers."""
    return sum(1 for name in names if name.strip() and not _NUMERIC.fullmatch(name))


def _explain_missing_column(
    error: ColumnError, header: _Header, context: ReadContext
) -> InputError:
    """Return an error about a column, with the remedy that the look of the header suggests."""
    is_binary = any("\0" in name or UNDECODED in name for name in header.names)
    if is_binary:
        return InputError(
            f"{context.source} is not Parquet, Arrow, CSV or JSON Lines, or it is corrupt.",
            "If it is text that is not Unicode, name its encoding with `encoding=`.",
        )
    remedy = error.remedy
    if len(header.names) == 1:
        remedy = (
            "If its delimiter is not a comma, semicolon, tab, pipe or space, give `delimiter=`."
        )
    elif context.has_header and any(_NUMERIC.fullmatch(name) for name in header.names):
        remedy += " If it has no header, give `header=False` and name columns by position, from 1."
    return ColumnError(error.cause, remedy.strip())
