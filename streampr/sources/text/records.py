"""Splitting lines of delimited text into records, with Python's `csv` module.

A *record* is the fields of one line, or of several lines if a quoted value spans them. It may turn
out to be a header, a comment or a row of data: `layout.py` and `block_parser.py` decide which.
"""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple, Protocol

from streampr.sources.text.blocks import MAX_LINE

# The csv module's limit, which the whole process shares, is too low for a document in one value.
csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_LINE))


class _CsvReader(Protocol):
    """The type of what `csv.reader` returns."""

    line_num: int

    def __iter__(self) -> Iterator[list[str]]: ...


class Record(NamedTuple):
    """The fields that `lines[start:end]` hold."""

    start: int
    end: int
    """If a quote is still open after the last line, this is greater than `len(lines)`."""
    fields: list[str]


class Dialect(NamedTuple):
    """How a file separates and quotes its values."""

    delimiter: str
    quoted: bool
    """Whether quotes enclose values, and are not plain text."""

    def records(self, lines: list[str]) -> Iterator[Record]:
        """Yield the records in some lines. A stray quote is no error here."""
        # A record whose quote is still open swallows this extra line, which its `end` then shows.
        reader = self._csv_reader(chain(lines, ["\n"]), strict=False)
        start = 0
        for fields in reader:
            if start < len(lines):
                yield Record(start, reader.line_num, fields)
            start = reader.line_num

    def is_well_quoted(self, lines: list[str]) -> bool:
        """Say whether every quote that opens a value is closed where the value ends."""
        try:
            list(self._csv_reader(lines, strict=True))
        except csv.Error:
            return False
        return True

    def _csv_reader(self, lines: Iterable[str], strict: bool) -> _CsvReader:
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )
