r"""Quotes that a backslash escapes, as in Spark's CSV, rewritten as the usual doubled ones.

A record tells which way its file has: `"5\" disk"` is well formed only with an escape, and `"C:\"`
only without one.
"""

import math
import re
from functools import cache

import pyarrow.compute as pc

from streampr.inputs.errors import RowError
from streampr.sources.fields import is_text
from streampr.sources.log import Log
from streampr.sources.raw_batches import RawBatch
from streampr.sources.text.blocks import Block

_ESCAPE = re.compile(r'\\(["\\])')
_PAIRED_BACKSLASHES = r'^[^"\\]*(\\\\[^"\\]*)+$'


@cache
def _patterns(delimiter: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Return what matches text up to a line that only escapes explain, and a quoted value."""
    edge = rf"[^\t;|,\n{re.escape(delimiter)}]"  # No delimiter, and no line's end.

    def record(inside_quotes: str) -> str:
        return rf'(?:[^"\n]++|(?<!{edge})"(?:{inside_quotes})*+"(?!{edge}))*+\n'

    # A value with doubled quotes may go on over several lines, whatever those lines end in.
    doubled = record(r'[^"]++|""')
    escaped = record(r'[^"\\\n]++|\\.')
    other_line = rf'(?!(?=.*\\"){escaped}).*\n'
    without_escapes = re.compile(rf"(?:{doubled}|{other_line})*+")
    value = re.compile(rf'(?<!{edge})"((?:[^"\\]++|\\.)*+)("(?!{edge})|\Z)', re.DOTALL)
    return without_escapes, value


class Escapes:
    """Rewrites a file's blocks, in order, from the first that shows that backslashes escape."""

    def __init__(self, log: Log) -> None:
        self._without_escapes, self._value = _patterns(log.format.delimiter or "")
        self._is_given = log.format.quoting is not None
        self._first_line = 1 if log.format.quoting == "backslash" else math.inf
        self._is_open = False
        """Whether the last value goes on in the next block."""

    def rewritten(self, numbered: Block) -> Block:
        line, block = numbered
        is_unsettled = not self._is_given and line < self._first_line
        if is_unsettled and '\\"' in block and not self._without_escapes.fullmatch(block):
            self._first_line = line
        if line < self._first_line:
            return numbered
        start = '"' * self._is_open
        return Block(line, self._value.sub(self._doubled, start + block)[len(start) :])

    def refuse_doubt(self, raw_batch: RawBatch, delimiter: str) -> None:
        r"""Raise at a value such as `"a\\b,c"`, which Spark would write for one backslash."""
        if self._is_given or not raw_batch.rows or raw_batch.numbers[0] >= self._first_line:
            return
        for role, column in raw_batch.columns.items():
            if is_text(column):
                paired = pc.match_substring_regex(column, _PAIRED_BACKSLASHES)
                was_quoted = pc.match_substring_regex(column, f"[\n{re.escape(delimiter)}]")
                if (row := pc.index(pc.and_(paired, was_quoted), True).as_py()) >= 0:
                    fault = "has backslashes that may or may not be escapes"
                    remedy = 'Give `quoting="backslash"` for Spark\'s files, or `quoting="double"`.'
                    raise raw_batch.located(RowError(role, row, column[row].as_py(), fault, remedy))

    def _doubled(self, value: re.Match[str]) -> str:
        self._is_open = not value[2]
        inside = _ESCAPE.sub(r"\1", value[1]).replace('"', '""') if "\\" in value[1] else value[1]
        return f'"{inside}{value[2]}'
