"""Text as HTML, in which it stays text."""

import html
from collections.abc import Iterable

from streampr.inputs.errors import printable


def tags(tag: str, texts: Iterable[str], attributes: str = "") -> str:
    return "".join(f"<{tag}{attributes}>{escaped(text)}</{tag}>" for text in texts)


def escaped(text: str) -> str:
    return html.escape(printable(text))
