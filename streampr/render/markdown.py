"""Lays out a summary, facts and blocks as GitHub's Markdown, for `View.markdown` and the monitor.

Names and values can come from a log, so all text is escaped. GitHub then never takes it for markup,
a link or a mention.
"""

import re
from collections.abc import Iterable, Sequence

from streampr.inputs.errors import printable
from streampr.render.tables import Block, TextTable
from streampr.render.wording import Facts

_MOST_ROWS = 100
"""The most rows, and notes, of one table. A comment on a pull request holds 65,536 characters."""
_ALIGN_LEFT = ":--"
_ALIGN_RIGHT = "--:"

_MARKUP = re.compile(
    r"""
    [\\`*<|~&$]                     # These have a meaning anywhere.
    | (?<![^\W_])_ | _(?![^\W_])    # An underscore has a meaning unless it is inside a word.
    | (?<=\])[(\[:] | (?<=\[)\^     # A link or a footnote.
    | :(?=//) | (?<=www)\.          # An address that would become a link.
    | ^[\#>+=-](?!\d) | ^\[(?=[ x]\])  # The start of a heading, a quotation or a list.
    """,
    re.VERBOSE | re.IGNORECASE,
)
"""Matches each character that needs a backslash before it."""
_NUMBERED_ITEM = re.compile(r"^(\d+)([.)] )")
"""Matches the "1. " that would start a numbered list. The backslash goes after the number."""
_MENTION = re.compile(r"([@#])(?=\w)")
"""Matches the sign that would make "@name" notify a user, or "#12" link to a pull request."""
_WORD_JOINER = "&#8288;"
"""An invisible character that breaks up a mention. A backslash would not, because GitHub looks for
mentions after it has read the escapes."""


def markdown_of(
    summary: str, warnings: Sequence[str], facts: Facts, blocks: Iterable[Block]
) -> str:
    """Return the whole Markdown of a result. A curve among the blocks is left out."""
    parts = [f"**{_escape(summary)}**"]
    parts += [f"> Warning: {_escape(warning)}" for warning in warnings]
    parts.append(_pipe_table(header=["", ""], alignments=[_ALIGN_LEFT, _ALIGN_LEFT], rows=facts))
    for block in blocks:
        if isinstance(block, TextTable):
            parts += _table_paragraphs(block)
        elif isinstance(block, str):
            parts.append(_escape(block))
    return "\n\n".join(parts)


def _table_paragraphs(table: TextTable) -> list[str]:
    """Return a table's heading, its first rows and its notes, as separate paragraphs."""
    number_columns = len(table.columns) - table.text_columns
    alignments = [_ALIGN_LEFT] * table.text_columns + [_ALIGN_RIGHT] * number_columns
    paragraphs = []
    if table.title:
        paragraphs.append(f"### {_escape(table.title)}")
    paragraphs.append(_pipe_table(table.header, alignments, table.first_rows(_MOST_ROWS)))
    if table.rows > _MOST_ROWS:
        paragraphs.append(f"And {table.rows - _MOST_ROWS:,} more rows, which `--json` gives.")
    paragraphs += [_escape(note) for note in table.notes[:_MOST_ROWS]]
    return paragraphs


def _pipe_table(
    header: Sequence[str], alignments: Sequence[str], rows: Iterable[Sequence[str]]
) -> str:
    """Return a Markdown table, given cells that are not yet escaped."""
    lines = [[_escape(title) for title in header], alignments]
    for row in rows:
        lines.append([_escape(cell) for cell in row])
    return "\n".join("| " + " | ".join(cells) + " |" for cells in lines)


def _escape(text: str) -> str:
    r"""Return text that Markdown shows as it is.

    >>> print(_escape("*new* is_fraud [0.1, 0.2] [a](b) <i>"))
    \*new\* is_fraud [0.1, 0.2] [a]\(b) \<i>
    """
    text = printable(text).strip()
    text = _MARKUP.sub(r"\\\g<0>", text)
    text = _NUMBERED_ITEM.sub(r"\1\\\2", text)
    return _MENTION.sub(rf"\1{_WORD_JOINER}", text)
