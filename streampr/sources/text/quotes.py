r"""Quotes that a backslash escapes, as in Spark's CSV, rewritten as the usual doubled ones.

A line tells which way its file has: `"5\" disk"` is well formed only with an escape, and `"C:\"`
only without one.
"""

import re
from collections.abc import Iterable, Iterator

from streampr.sources.log import Log

_ESCAPE = re.compile(r'\\(["\\])')


def with_doubled_quotes(blocks: Iterable[tuple[int, str]], log: Log) -> Iterator[tuple[int, str]]:
    """Yield the blocks, rewritten from the first one that shows that backslashes escape."""
    edge = rf"[^\t;|,\n{re.escape(log.delimiter or '')}]"  # Neither a delimiter nor a line's end.
    doubled, escaped = (
        rf'(?:[^"\n]++|(?<!{edge})"(?:{inside})*+"(?!{edge}))*+$'
        for inside in (r'[^"\n]++|""', r'[^"\\\n]++|\\.')
    )
    telling = re.compile(rf'^(?=.*\\")(?!{doubled}){escaped}', re.MULTILINE)
    value = re.compile(rf'(?<!{edge})"((?:[^"\\]++|\\.)*+)("(?!{edge})|\Z)', re.DOTALL)
    escapes, is_open = log.quoting == "backslash", False

    def rewritten(found: re.Match[str]) -> str:
        nonlocal is_open
        is_open = not found[2]  # It goes on in the next block.
        inside = _ESCAPE.sub(r"\1", found[1]).replace('"', '""') if "\\" in found[1] else found[1]
        return f'"{inside}{found[2]}'

    for line, block in blocks:
        if log.quoting is None and not escapes and '\\"' in block:
            escapes = bool(telling.search(block))
        if escapes:
            start = '"' * is_open
            block = value.sub(rewritten, start + block)[len(start) :]
        yield line, block
