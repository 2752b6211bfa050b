"""A result's JSON as a flat dict of numbers, under names that people and trackers can read."""

import re
from collections import Counter
from collections.abc import Iterator

from streampr.inputs.keys import key_text
from streampr.state.node import Json

_NAMING_FIELDS = (
    "key",
    "class",
    "score",
    "name",
    "threshold",
    "k",
    "recall",
    "lowest_score",
    "where",
)
"""What tells the items of a list apart. An item that has none of these is named by its place."""
_LEFT_OUT = "confusion", "curve", "where"
"""A figure for each pair of classes, or for each step of a curve, would flood a tracker."""
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)T(\d\d):(\d\d):(\d\d)([+-]\d\d:\d\d)?")
_NOT_ALLOWED = re.compile(r"[^\w .-]+")
"""MLflow takes no other marks in a name, apart from the slashes between its parts."""


def numbers_in(value: Json, path: tuple[str, ...] = ()) -> Iterator[tuple[str, float]]:
    """Yield every number under a name such as "groups/DE/average_precision"."""
    if isinstance(value, dict):
        for name, inner in value.items():
            if name not in _LEFT_OUT:
                yield from numbers_in(inner, (*path, name))
    elif isinstance(value, list) and path[-1].endswith(("interval", "_bounds")):
        for end, inner in zip(("low", "high"), value, strict=True):
            yield from numbers_in(inner, (*path[:-1], f"{path[-1]}_{end}"))
    elif isinstance(value, list):
        for name, figures in _named([item for item in value if isinstance(item, dict)]):
            yield from numbers_in(figures, (*path, name))
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield "/".join(path), float(value)


def _named(items: list[dict[str, Json]]) -> Iterator[tuple[str, dict[str, Json]]]:
    """Yield each item's name and its other fields. Names that come out alike are numbered."""
    uses = Counter[str]()
    for place, item in enumerate(items):
        field = next((field for field in _NAMING_FIELDS if field in item), None)
        name = "/".join(map(_readable, _parts_of(place if field is None else item[field])))
        uses[name] += 1
        while uses[name] > 1:
            name = f"{name} {uses[name]}"
            uses[name] += 1
        yield name, {key: figure for key, figure in item.items() if key != field}


def _parts_of(key: Json) -> list[str]:
    if isinstance(key, dict):
        return [f"{column} {key_text(value)}" for column, value in key.items()] or ["all rows"]
    return list(map(key_text, key if isinstance(key, list) else [key]))


def _readable(text: str) -> str:
    """Return one part of a name, with only the marks that MLflow allows.

    >>> _readable("2026-01-31T00:00:00+00:00"), _readable("2026-01-31T09:30:00+01:00")
    ('2026-01-31', '2026-01-31 09.30')
    >>> _readable("a/b"), _readable("(missing)"), _readable("..")
    ('a_b', 'missing', '_')
    """
    if time := _TIME.fullmatch(text):
        day, hour, minute, second, _ = time.groups()
        clock = f"{hour}.{minute}.{second}".removesuffix(".00")
        return day if clock == "00.00" else f"{day} {clock}"
    words = filter(None, _NOT_ALLOWED.split(text))
    name = "_".join(word.strip() for word in words)
    return name if name.strip(". ") else "_"
