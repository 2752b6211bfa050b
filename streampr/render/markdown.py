"""Results as GitHub's Markdown. Text from a log is never taken for markup, a link or a mention."""

import re
from collections.abc import Iterable, Sequence

from streampr.curves.curve import Curve
from streampr.inputs.errors import printable
from streampr.render.tables import TextTable
from streampr.render.wording import Facts

_MOST_ROWS = 100
"""Of each table. A comment on a pull request holds 65,536 characters."""
_MARKUP = re.compile(
    r"""
    [\\`*<|~&$]                     # These have a meaning anywhere.
    | (?<![^\W_])_ | _(?![^\W_])    # Inside a word, an underscore has none.
    | (?<=\])[(\[:] | (?<=\[)\^     # A link or a footnote.
    | :(?=//) | (?<=www)\.          # An address that would become a link.
    | ^[\#>+=-](?!\d) | ^\[(?=[ x]\])  # The start of a heading, a quotation or a list.
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NUMBERED = re.compile(r"^(\d+)([.)] )")
_MENTION = re.compile(r"([@#])(?=\w)")
_WORD_JOINER = "&#8288;"
"""GitHub finds mentions after it has read the escapes, so only a character can part them."""


def markdown_of(
    summary: str, warnings: Sequence[str], facts: Facts, blocks: Iterable[TextTable | Curve | str]
) -> str:
    parts = [f"**{_escaped(summary)}**"]
    parts += [f"> Warning: {_escaped(warning)}" for warning in warnings]
    parts.append(_table(["", ""], [":--", ":--"], facts))
    for block in blocks:
        if isinstance(block, TextTable):
            parts += _titled_table(block)
        elif isinstance(block, str):
            parts.append(_escaped(block))
    return "\n\n".join(parts)


def _titled_table(table: TextTable) -> list[str]:
    numbers = len(table.columns) - table.text_columns
    alignments = [":--"] * table.text_columns + ["--:"] * numbers
    cells = [column.cells() for column in table.take(slice(_MOST_ROWS)).columns]
    parts = [f"### {_escaped(table.title)}"] if table.title else []
    parts.append(_table(table.header, alignments, zip(*cells, strict=True)))
    if table.rows > _MOST_ROWS:
        parts.append(f"And {table.rows - _MOST_ROWS:,} more rows, which `--json` gives.")
    return parts + list(map(_escaped, table.notes[:_MOST_ROWS]))


def _table(header: Sequence[str], alignments: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [map(_escaped, header), alignments, *(map(_escaped, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _escaped(text: str) -> str:
    r"""Return text that Markdown shows as it is.

    >>> print(_escaped("*new* is_fraud [0.1, 0.2] [a](b) <i>"))
    \*new\* is_fraud [0.1, 0.2] [a]\(b) \<i>
    """
    text = _MARKUP.sub(r"\\\g<0>", printable(text).strip())
    text = _NUMBERED.sub(r"\1\\\2", text)
    return _MENTION.sub(rf"\1{_WORD_JOINER}", text)
