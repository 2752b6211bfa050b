"""Shortens long names from a log, so that they fit a table, a legend or a sentence."""

from collections import defaultdict
from collections.abc import Sequence
from os.path import commonprefix


def shortened(text: str, most: int) -> str:
    """Return a text of at most `most` characters, with an ellipsis in place of a long middle.

    >>> shortened("acme-payments-europe", 10)
    'acme-…rope'
    """
    if len(text) <= most:
        return text
    head_length = most // 2
    tail_length = head_length - 1  # The ellipsis takes one character.
    return f"{text[:head_length]}…{text[-tail_length:]}"


def told_apart(names: Sequence[str], most: int = 50) -> list[str]:
    """Shorten each name to at most `most` characters, and try to keep different names different.

    Names that `shortened` would make alike keep the part in which they first differ.

    >>> told_apart([f"acme-payments-{zone}-card-not-present" for zone in ("eu", "us")], 20)
    ['acme-…ents-eu-card-…', 'acme-…ents-us-card-…']
    """
    if max(map(len, names), default=0) <= most:
        return list(names)
    names_by_short_form = defaultdict(list)
    for name in set(names):
        names_by_short_form[shortened(name, most)].append(name)

    short_forms = {}
    for short_form, alike in names_by_short_form.items():
        if len(alike) == 1:
            short_forms[alike[0]] = short_form
            continue
        first_difference = len(commonprefix(alike))  # noqa: RUF071  (These are not paths.)
        for name in alike:
            short_forms[name] = _shorten_around(name, first_difference, most)
    return [short_forms[name] for name in names]


def _shorten_around(name: str, position: int, most: int) -> str:
    """Keep the start of a name, and an excerpt that begins a little before `position`."""
    head_length = most // 4
    excerpt_length = most - head_length - 2  # Each of the two ellipses takes one character.
    start = position - head_length
    excerpt = name[start : start + excerpt_length]
    return f"{name[:head_length]}…{excerpt}…"
