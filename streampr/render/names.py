"""Long names, shortened to fit a table or a legend."""

from collections import defaultdict
from collections.abc import Sequence
from os.path import commonprefix


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def told_apart(names: Sequence[str], most: int = 50) -> list[str]:
    """Shorten names. Those that would then look alike keep the part in which they differ.

    >>> told_apart([f"acme-payments-{zone}-card-not-present" for zone in ("eu", "us")], 20)
    ['acme-…ents-eu-card-…', 'acme-…ents-us-card-…']
    """
    if max(map(len, names), default=0) <= most:
        return list(names)
    alike = defaultdict(list)
    for name in set(names):
        alike[shortened(name, most)].append(name)
    short, head = {}, most // 4
    for text, group in alike.items():
        start = len(commonprefix(group)) - head  # noqa: RUF071  (These are not paths.)
        for name in group:
            apart = f"{name[:head]}…{name[start : start + most - head - 2]}…"
            short[name] = apart if len(group) > 1 else text
    return [short[name] for name in names]
