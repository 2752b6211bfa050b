"""Text as HTML, in which it stays text."""

import html
from collections.abc import Sequence

from streampr.render.tables import all_printable


def tags(tag: str, texts: Sequence[str], attributes: str = "") -> str:
    return "".join(f"<{tag}{attributes}>{text}</{tag}>" for text in all_escaped(texts))


def escaped(text: str) -> str:
    return all_escaped([text])[0]


def all_escaped(texts: Sequence[str]) -> list[str]:
    if not texts:
        return []
    # They are escaped as the lines of one text, as a printable text has no line breaks of its own.
    return html.escape("\n".join(all_printable(texts))).split("\n")
