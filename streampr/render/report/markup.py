"""Text as HTML, in which it stays text.

Names of groups and columns come from a log, and may hold markup. So `page.py` and `tables.py` put
every text into their HTML through these functions.
"""

import html
from collections.abc import Sequence

from streampr.render.tables import all_printable


def tags(tag: str, texts: Sequence[str], attributes: str = "") -> str:
    """Return an element for each text. `attributes` is not escaped, and must start with a space.

    >>> tags("p", ["a < b", "c"], " class=note")
    '<p class=note>a &lt; b</p><p class=note>c</p>'
    """
    return "".join(f"<{tag}{attributes}>{text}</{tag}>" for text in all_escaped(texts))


def escaped(text: str) -> str:
    """Return a text that is safe inside an element, and inside an attribute's quotes."""
    [safe_text] = all_escaped([text])
    return safe_text


def all_escaped(texts: Sequence[str]) -> list[str]:
    """Do what `escaped` does for many texts at once, which is faster than one by one."""
    if not texts:
        return []
    # They are escaped as the lines of one text, as a printable text has no line breaks of its own.
    lines = "\n".join(all_printable(texts))
    return html.escape(lines).split("\n")
