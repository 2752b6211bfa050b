r"""Quotes that a backslash escapes, as in Spark's CSV, rewritten as the usual doubled ones.

A line tells which way its file has: `"5\" disk"` is well formed only with an escape, and `"C:\"`
only without one.
"""

import math
import re
from functools import cache

import pyarrow.compute as pc

from streampr.inputs.errors import RowError
from streampr.sources.fields import is_text
from streampr.sources.log import Log
from streampr.sources.pieces import Piece
from streampr.sources.text.blocks import Block

_ESCAPE = re.compile(r'\\(["\\])')
_PAIRED_BACKSLASHES = r'^[^"\\]*(\\\\[^"\\]*)+$'


@cache
def _patterns(delimiter: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Return what matches a line that only escapes explain, and what matches a quoted value."""
    edge = rf"[^\t;|,\n{re.escape(delimiter)}]"  # No delimiter, and no line's end.
    doubled, escaped = (
        rf'(?:[^"\n]++|(?<!{edge})"(?:{inside})*+"(?!{edge}))*+$'
        for inside in (r'[^"\n]++|""', r'[^"\\\n]++|\\.')
    )
    telling = re.compile(rf'^(?=.*\\")(?!{doubled}){escaped}', re.MULTILINE)
    value = re.compile(rf'(?<!{edge})"((?:[^"\\]++|\\.)*+)("(?!{edge})|\Z)', re.DOTALL)
    return telling, value


class Escapes:
    """Rewrites a file's blocks, in order, from the first that shows that backslashes escape."""

    def __init__(self, log: Log) -> None:
        self._telling, self._value = _patterns(log.format.delimiter or "")
        self._is_given = log.format.quoting is not None
        self._first_line = 1 if log.format.quoting == "backslash" else math.inf
        self._is_open = False
        """Whether the last value goes on in the next block."""

    def rewritten(self, numbered: Block) -> Block:
        line, block = numbered
        is_unsettled = not self._is_given and line < self._first_line
        if is_unsettled and '\\"' in block and self._telling.search(block):
            self._first_line = line
        if line < self._first_line:
            return numbered
        start = '"' * self._is_open
        return Block(line, self._value.sub(self._doubled, start + block)[len(start) :])

    def refuse_doubt(self, piece: Piece, delimiter: str) -> None:
        r"""Raise at a value such as `"a\\b,c"`, which Spark would write for one backslash."""
        if self._is_given or not piece.rows or piece.numbers[0] >= self._first_line:
            return
        for role, column in piece.columns.items():
            if is_text(column):
                paired = pc.match_substring_regex(column, _PAIRED_BACKSLASHES)
                was_quoted = pc.match_substring_regex(column, f"[\n{re.escape(delimiter)}]")
                if (row := pc.index(pc.and_(paired, was_quoted), True).as_py()) >= 0:
                    fault = "has backslashes that may or may not be escapes"
                    remedy = 'Give `quoting="backslash"` for Spark\'s files, or `quoting="double"`.'
                    raise piece.located(RowError(role, row, column[row].as_py(), fault, remedy))

    def _doubled(self, value: re.Match[str]) -> str:
        self._is_open = not value[2]
        inside = _ESCAPE.sub(r"\1", value[1]).replace('"', '""') if "\\" in value[1] else value[1]
        return f'"{inside}{value[2]}'
