"""A list or an object that is written in a cell of text, as JSON, Python or NumPy print it."""

import ast
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TypeAlias

from streampr.sources.nulls import NULLS
from streampr.sources.schema import CLASS_FIELD, FieldPath

JsonValue: TypeAlias = "bool | int | float | str | list[JsonValue] | JsonObject | None"
"""What a decoder of JSON returns."""
JsonObject: TypeAlias = dict[str, JsonValue]

_FLAT = re.compile(r"""[\[({]([^][(){}:'"]*)[])}]""")
_SCALAR = re.compile(r"\bnp\.\w+\(([^()]*)\)")  # NumPy 2 prints np.float32(0.5).
_VECTOR = re.compile(r"\(\d+, ?\[.*\], ?\[.*\]\)")


class Vector:
    """A sparse vector of Spark ML, whose `values` are not at their own places."""

    def __init__(
        self, size: int | str, indices: Iterable[int | str], values: Iterable[object]
    ) -> None:
        self.size = int(size)
        if not 0 <= self.size < 2**31:
            raise ValueError("Spark's vectors have no such size.")
        self._values = dict(zip(map(int, indices), values, strict=True))

    def __getitem__(self, index: int) -> object:
        return self._values.get(index, 0.0)

    def __len__(self) -> int:
        return self.size


def as_list(value: object) -> object:
    """Return a vector of Spark ML, as JSON has one, as a list. Any other value stays as it is."""
    if not isinstance(value, dict) or not isinstance(value.get("values"), list):
        return value
    if value.keys() - {"size", "indices"} != {"type", "values"}:
        return value
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        if int(value["type"]) == 0:
            return Vector(value["size"], value["indices"], value["values"])
        return value["values"] if int(value["type"]) == 1 else value
    return value


def value_at(value: object, path: FieldPath) -> object:
    """Return what a path leads to in parsed JSON, or None. An index may be an object's key."""
    for step in path:
        value = as_list(value)
        if isinstance(value, list) and not isinstance(step, int):
            value = _element_of_class(value, step if isinstance(step, str) else step.name)
        elif isinstance(value, dict):
            value = value.get(step, value.get(str(step)))
        elif isinstance(value, list | tuple | Vector) and isinstance(step, int):
            value = value[step] if step < len(value) else None
        else:
            return None
    return as_list(value)


def _element_of_class(elements: list[object], name: str) -> object:
    for element in elements:
        if isinstance(element, dict) and str(element.get(CLASS_FIELD)).lower() == name.lower():
            return element
    return None


def text_at(cell: str | None, path: FieldPath) -> str | None:
    """Return the single value at a path in a cell, or raise a ValueError that says what is wrong.

    >>> [text_at(cell, (1,)) for cell in ("[0.1 0.9]", "{0: 0.1, 1: 0.9}", "(9,[4],[0.5])", "NA")]
    ['0.9', '0.9', '0.0', None]
    """
    if cell is None or cell.strip().lower() in NULLS:
        return None
    value = value_at(_parsed(_SCALAR.sub(r"\1", cell.strip())), path)
    if isinstance(value, dict | list | tuple | set | Vector):
        raise ValueError("has a list or an object there, not a single value")
    return None if value is None else str(value)


def _parsed(text: str) -> object:
    if flat := _FLAT.fullmatch(text):
        if "..." in text:
            raise ValueError("is a list that was shortened when it was printed")
        # A comma without a space may be a decimal mark.
        mark = next((mark for mark in (";", "|", ", ", ",") if mark in text), None)
        return [element.strip() for element in flat[1].split(mark)]
    for parse in (json.loads, ast.literal_eval) if text[:1] in "[({" else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = parse(text)
            return Vector(*value) if _VECTOR.fullmatch(text) else value
    raise ValueError("is neither a list nor an object")
