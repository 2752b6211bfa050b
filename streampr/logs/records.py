"""Lines of delimited text as records, read leniently where that cannot lose a row."""

import csv
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from streampr.logs.text import MAX_LINE

csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_LINE))


class Record(NamedTuple):
    start: int
    end: int
    """It takes up `lines[start:end]`; one whose quote is still open ends past the last line."""
    fields: list[str]


def records(lines: list[str], delimiter: str) -> Iterator[Record]:
    reader = csv.reader(chain(lines, ["\n"]), delimiter=delimiter, skipinitialspace=True)
    start = 0
    for fields in reader:
        if start < len(lines):
            yield Record(start, reader.line_num, fields)
        start = reader.line_num


def is_well_quoted(lines: list[str], delimiter: str) -> bool:
    """Say whether every quote that opens a value is closed where the value ends."""
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True
