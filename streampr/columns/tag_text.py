"""Splits a cell of text into its tags, however Python, NumPy or JSON printed their list.

No one parser reads all of those. NumPy writes `['a' 'b']`, which Python would take for `['ab']`.
"""

import ast
import json
import re
from contextlib import suppress

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ITEM = re.compile(rf"""{_QUOTED}|[^\s,;|'"]+""")
"""Matches one item of a list that has quotes: text in quotes, or a bare word or number."""
_NUMPY_SCALAR = re.compile(rf"\bnp\.\w+\(({_QUOTED}|[^()]*)\)|\bnp\.(True|False)_")
"""Matches an item as NumPy 2 prints it in a list, such as `np.str_('a')` or `np.True_`."""
_NUMBER_OR_BOOL = re.compile(r"[+-]?[\d.]+|true|false", re.IGNORECASE)
_HAS_ONLY_PYTHON_ESCAPES = re.compile(
    r"""(?:[^\\]|\\[\\'"nrt]|\\x[0-9a-f]{2}|\\u[0-9a-f]{4}|\\U00(?:0[0-9a-f]|10)[0-9a-f]{4})*"""
)
"""Matches text whose every backslash is one that `repr` could have written."""


def split_into_tags(cell: str) -> list[str]:
    """Return the tags in a cell.

    >>> split_into_tags("['cat' 'dog']"), split_into_tags("sea bird|cat"), split_into_tags("[1 2]")
    (['cat', 'dog'], ['sea bird', 'cat'], ['1', '2'])
    """
    text = cell.strip()
    is_in_brackets = text.startswith(("[", "{", "("))
    if is_in_brackets:
        text = _NUMPY_SCALAR.sub(r"\1\2", text)
    # Round brackets may be part of a tag, as in "(unknown)". They are a tuple's only if what they
    # hold is clearly a list's items.
    is_tuple = text.startswith("(") and text.endswith(")")
    contents = text[1:-1].strip() if is_tuple else text.strip("[]{}").strip()

    has_later_quoted_item = is_in_brackets and re.search(r""",\s*['"]""", contents)
    if contents.startswith(("'", '"')) or has_later_quoted_item:
        return [_unquote(item) for item in _ITEM.findall(contents)]
    # A space parts numbers, as NumPy prints them, but may be inside a tag such as "sea bird".
    words = _split(contents, r"[\s,;|]")
    if all(map(_NUMBER_OR_BOOL.fullmatch, words)):
        return words
    return _split(text if is_tuple else contents, "[,;|]")


def _split(text: str, separator: str) -> list[str]:
    """Return the parts between the separators, without the spaces around them or empty parts."""
    parts = [part.strip() for part in re.split(separator, text)]
    return [part for part in parts if part]


def _unquote(item: str) -> str:
    """Return an item without its quotes, and with the escapes of JSON or of Python decoded."""
    if not item.startswith(("'", '"')):
        return item
    text = item[1:-1]
    if "\\" not in text:
        return text
    with suppress(ValueError):  # Unlike Python, JSON joins the two halves of an emoji.
        return _without_lone_surrogates(json.loads(item))
    if _HAS_ONLY_PYTHON_ESCAPES.fullmatch(text):
        with suppress(SyntaxError, ValueError):  # A line end or a null character is no Python.
            return _without_lone_surrogates(ast.literal_eval(item))
    return text


def _without_lone_surrogates(text: str) -> str:
    """Return text that UTF-8 can hold. An escape can spell half a character, which it cannot."""
    return text.encode(errors="backslashreplace").decode()
