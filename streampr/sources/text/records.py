"""Lines of delimited text as records, read leniently where that cannot lose a row."""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple, Protocol

from streampr.sources.text.blocks import MAX_LINE

# The module's own limit, which the whole process shares, is too low for a document in one value.
csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_LINE))


class _Reader(Protocol):
    """What `csv.reader` returns."""

    line_num: int

    def __iter__(self) -> Iterator[list[str]]: ...


class Record(NamedTuple):
    start: int
    end: int
    """It takes up `lines[start:end]`; one whose quote is still open ends past the last line."""
    fields: list[str]


class Dialect(NamedTuple):
    delimiter: str
    quoted: bool
    """Whether quotes enclose values, and are not plain text."""

    def records(self, lines: list[str]) -> Iterator[Record]:
        reader = self._reader(chain(lines, ["\n"]), strict=False)
        start = 0
        for fields in reader:
            if start < len(lines):
                yield Record(start, reader.line_num, fields)
            start = reader.line_num

    def is_well_quoted(self, lines: list[str]) -> bool:
        """Say whether every quote that opens a value is closed where the value ends."""
        try:
            list(self._reader(lines, strict=True))
        except csv.Error:
            return False
        return True

    def _reader(self, lines: Iterable[str], strict: bool) -> _Reader:
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )
