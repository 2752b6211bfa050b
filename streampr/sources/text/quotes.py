r"""Rewriting quotes that a backslash escapes, as in Spark's CSV, as the usual doubled quotes.

`delimited.py` passes every block through here, so that the parsers know only doubled quotes. If
the user gives no `quoting=`, a record shows which style the file has: `"5\" disk"` is well formed
only if backslashes escape, and `"C:\"` only if they do not.
"""

import math
import re
from functools import cache
from typing import NamedTuple

import pyarrow.compute as pc

from streampr.inputs.errors import RowError
from streampr.sources.fields import is_text
from streampr.sources.log import Log
from streampr.sources.raw_batches import RawBatch
from streampr.sources.text.blocks import Block

_ESCAPE = re.compile(r'\\(["\\])')
"""Matches a backslash with the quote or the backslash that it escapes."""
_PAIRED_BACKSLASHES = r'^[^"\\]*(\\\\[^"\\]*)+$'
"""Matches a value without quotes that has backslashes, all of them in pairs."""


class _QuoteExpressions(NamedTuple):
    """The regular expressions that depend on the user's delimiter."""

    text_without_escapes: re.Pattern[str]
    """Matches text up to the first line that is well formed only if backslashes escape."""
    quoted_value: re.Pattern[str]
    """Matches a quoted value, in which backslashes escape.

    The group `inside` is the text within the quotes. The group `closing` is the closing quote, or
    is empty if the text ends before the value does.
    """


@cache
def _compile_patterns(delimiter: str) -> _QuoteExpressions:
    """Return the patterns for a file that has this delimiter or any of the usual ones.

    Their quantifiers are possessive (`++`, `*+`), so that a long block causes no backtracking.
    """
    within_field = rf"[^\t;|,\n{re.escape(delimiter)}]"
    opening_quote = rf'(?<!{within_field})"'
    closing_quote = rf'"(?!{within_field})'

    def record(inside_quotes: str) -> str:
        """Return a pattern for a record of unquoted text and well-formed quoted values."""
        return rf'(?:[^"\n]++|{opening_quote}(?:{inside_quotes})*+{closing_quote})*+\n'

    # A value with doubled quotes may go on over several lines, whatever those lines end in.
    record_with_doubled_quotes = record(r'[^"]++|""')
    record_with_escapes = record(r'[^"\\\n]++|\\.')
    line_without_escapes = rf'(?!(?=.*\\"){record_with_escapes}).*\n'
    quoted_value = rf'{opening_quote}(?P<inside>(?:[^"\\]++|\\.)*+)(?P<closing>{closing_quote}|\Z)'
    return _QuoteExpressions(
        text_without_escapes=re.compile(
            rf"(?:{record_with_doubled_quotes}|{line_without_escapes})*+"
        ),
        quoted_value=re.compile(quoted_value, re.DOTALL),
    )


class Escapes:
    """Rewrites one file's blocks, from the first block that shows that backslashes escape.

    The blocks must be given in order.
    """

    def __init__(self, log: Log) -> None:
        self._patterns = _compile_patterns(log.format.delimiter or "")
        self._is_declared = log.format.quoting is not None
        """Whether the user gave `quoting=`, so that nothing is to be detected."""
        self._first_escaped_line = 1 if log.format.quoting == "backslash" else math.inf
        """The line from which backslashes escape. It is infinite until the file shows that."""
        self._is_value_open = False
        """Whether the last quoted value goes on in the next block."""

    def rewrite(self, block: Block) -> Block:
        """Return the next block with doubled quotes in place of any escaped quotes."""
        is_undecided = not self._is_declared and block.line < self._first_escaped_line
        if is_undecided and self._shows_escapes(block.text):
            self._first_escaped_line = block.line
        if block.line < self._first_escaped_line:
            return block
        # A value that began in the previous block borrows an opening quote, so that it matches.
        borrowed_quote = '"' if self._is_value_open else ""
        text = self._patterns.quoted_value.sub(self._rewrite_value, borrowed_quote + block.text)
        return Block(block.line, text[len(borrowed_quote) :])

    def refuse_ambiguous_backslashes(self, raw_batch: RawBatch, delimiter: str) -> None:
        r"""Raise at a value such as `"a\\b,c"` if the file's style of quoting is still unknown.

        The value may have two backslashes, or it may be how Spark writes a single backslash.
        """
        if self._is_declared or not raw_batch.rows:
            return
        if raw_batch.numbers[0] >= self._first_escaped_line:
            return
        for role, column in raw_batch.columns.items():
            if not is_text(column):
                continue
            has_pairs = pc.match_substring_regex(column, _PAIRED_BACKSLASHES)
            was_quoted = pc.match_substring_regex(column, f"[\n{re.escape(delimiter)}]")
            row = pc.index(pc.and_(has_pairs, was_quoted), True).as_py()
            if row >= 0:
                fault = "has backslashes that may or may not be escapes"
                remedy = 'Give `quoting="backslash"` for Spark\'s files, or `quoting="double"`.'
                raise raw_batch.located(RowError(role, row, column[row].as_py(), fault, remedy))

    def _shows_escapes(self, text: str) -> bool:
        """Say whether some line is well formed only if backslashes escape."""
        return '\\"' in text and not self._patterns.text_without_escapes.fullmatch(text)

    def _rewrite_value(self, value: re.Match[str]) -> str:
        """Return a match of `quoted_value` with doubled quotes, and note if it is left open."""
        inside = value["inside"]
        closing_quote = value["closing"]
        self._is_value_open = not closing_quote
        if "\\" in inside:
            inside = _ESCAPE.sub(r"\1", inside).replace('"', '""')
        return f'"{inside}{closing_quote}'
