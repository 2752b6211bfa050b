"""A result's JSON as a flat dict of numbers, under names that people and trackers can read.

`Result.metrics` calls this. A *tracker* is a tool that logs experiments, such as MLflow.
"""

import re
from collections import Counter
from collections.abc import Iterator

from streampr.analysis.result_tables import INTERVAL_ENDS, is_interval_name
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
"""An item of a list is named by the first of these fields that it has, or else by its place."""
_LEFT_OUT = "confusion", "curve", "where"
"""A figure for each pair of classes, or for each step of a curve, would flood a tracker. The
numbers under "where" are the values of a condition, and no figures."""
_ISO_TIME = re.compile(
    r"(?P<day>\d{4}-\d\d-\d\d)T(?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d)([+-]\d\d:\d\d)?"
)
_FORBIDDEN_MARKS = re.compile(r"[^\w .-]+")
"""MLflow takes no other marks in a name, apart from the slashes between its parts."""


def numbers_in(value: Json, path: tuple[str, ...] = ()) -> Iterator[tuple[str, float]]:
    """Yield every number under a name such as "groups/DE/average_precision".

    `path` has the parts of the name so far. Of a list, only an interval's ends and the numbers in
    objects are yielded.
    """
    if isinstance(value, dict):
        for name, field in value.items():
            if name not in _LEFT_OUT:
                yield from numbers_in(field, (*path, name))
    elif isinstance(value, list) and is_interval_name(path[-1]):
        *parents, name = path
        for end_name, end in zip(INTERVAL_ENDS, value, strict=True):
            yield from numbers_in(end, (*parents, f"{name}_{end_name}"))
    elif isinstance(value, list):
        objects = [item for item in value if isinstance(item, dict)]
        for name, figures in _named_items(objects):
            yield from numbers_in(figures, (*path, name))
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield "/".join(path), float(value)


def _named_items(items: list[dict[str, Json]]) -> Iterator[tuple[str, dict[str, Json]]]:
    """Yield each item's name, and its fields apart from the field that named it.

    >>> list(_named_items([{"key": ["a/b"], "tp": 1}, {"key": ["a?b"], "tp": 2}, {"tp": 3}]))
    [('a_b', {'tp': 1}), ('a_b 2', {'tp': 2}), ('2', {'tp': 3})]
    """
    uses_by_name = Counter[str]()
    for place, item in enumerate(items):
        naming_field = next((field for field in _NAMING_FIELDS if field in item), None)
        key = place if naming_field is None else item[naming_field]
        name = "/".join(map(_allowed_name, _texts_of_key(key)))
        # A name that is taken gets a number. The numbered name may itself be taken.
        uses_by_name[name] += 1
        while uses_by_name[name] > 1:
            name = f"{name} {uses_by_name[name]}"
            uses_by_name[name] += 1
        yield name, {field: figure for field, figure in item.items() if field != naming_field}


def _texts_of_key(key: Json) -> list[str]:
    """Return the parts of an item's name, from a value, a list of values or values by column."""
    if isinstance(key, dict):
        if not key:
            return ["all rows"]
        return [f"{column} {key_text(value)}" for column, value in key.items()]
    parts = key if isinstance(key, list) else [key]
    return list(map(key_text, parts))


def _allowed_name(text: str) -> str:
    """Return one part of a name, with only the marks that MLflow allows.

    >>> _allowed_name("2026-01-31T00:00:00+00:00"), _allowed_name("2026-01-31T09:30:00+01:00")
    ('2026-01-31', '2026-01-31 09.30')
    >>> _allowed_name("a/b"), _allowed_name("(missing)"), _allowed_name("..")
    ('a_b', 'missing', '_')
    """
    time = _ISO_TIME.fullmatch(text)
    if time is not None:
        clock = f"{time['hour']}.{time['minute']}.{time['second']}".removesuffix(".00")
        return time["day"] if clock == "00.00" else f"{time['day']} {clock}"
    words = [word.strip() for word in _FORBIDDEN_MARKS.split(text) if word]
    name = "_".join(words)
    # A name of only dots and spaces would be empty, or would be read as a path such as "..".
    return name if name.strip(". ") else "_"
