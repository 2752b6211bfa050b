"""Follows a path into parsed JSON, or into a list or an object that is written in a cell of text.

A CSV file often has a whole list of scores in one cell, as JSON, Python, NumPy or Spark printed it.
`fields.pick_inside` calls `text_at` for each such cell, and the reader of JSON Lines calls
`value_at` for records that Python has parsed.
"""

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

SPARSE_VECTOR = 0
"""The value of the field "type" in a sparse vector of Spark ML."""
DENSE_VECTOR = 1
"""The value of the field "type" in a dense vector of Spark ML."""
_VECTOR_SIZE_LIMIT = 2**31
"""Spark stores the size of a vector in a signed integer of 32 bits."""

_FLAT_LIST = re.compile(r"""[\[({]([^][(){}:'"]*)[])}]""")
"""Matches brackets with no further brackets, colons or quotes in them, as in `[0.1 0.9]`."""
_SEPARATORS = ";", "|", ", ", ","
"""What may separate a flat list's elements, in the order in which they are looked for. The bare
comma is last, since beside any other separator it is a decimal mark."""
_NUMPY_SCALAR = re.compile(r"\bnp\.\w+\(([^()]*)\)")
"""Matches a number as NumPy 2 prints it in a list: `np.float32(0.5)`."""
_PRINTED_SPARSE_VECTOR = re.compile(r"\(\d+, ?\[.*\], ?\[.*\]\)")
"""Matches a sparse vector as Spark prints it: `(size,[indices],[values])`."""


class Vector:
    """A sparse vector of Spark ML, which can be indexed like a list. Unlisted elements are 0."""

    def __init__(
        self, size: int | str, indices: Iterable[int | str], values: Iterable[object]
    ) -> None:
        self.size = int(size)
        if not 0 <= self.size < _VECTOR_SIZE_LIMIT:
            raise ValueError("Spark's vectors have no such size.")
        self._value_by_index = dict(zip(map(int, indices), values, strict=True))

    def __getitem__(self, index: int) -> object:
        return self._value_by_index.get(index, 0.0)

    def __len__(self) -> int:
        return self.size


def as_list(value: object) -> object:
    """Turn the JSON object of a Spark ML vector into a list, or into a `Vector` if it is sparse.

    Any other value is returned as it is, and so is a vector that is malformed.

    >>> as_list({"type": 1, "values": [0.1, 0.9]})
    [0.1, 0.9]
    """
    if not isinstance(value, dict) or not isinstance(value.get("values"), list):
        return value
    if value.keys() - {"size", "indices"} != {"type", "values"}:
        return value
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        vector_type = int(value["type"])
        if vector_type == SPARSE_VECTOR:
            return Vector(value["size"], value["indices"], value["values"])
        if vector_type == DENSE_VECTOR:
            return value["values"]
    return value


def value_at(value: object, path: FieldPath) -> object:
    """Return what a path leads to in parsed JSON, or None if it leads nowhere.

    In an object, an index is taken as a key. In a list, a name picks the element of that class.
    """
    for step in path:
        value = as_list(value)
        if isinstance(value, list) and not isinstance(step, int):
            class_name = step if isinstance(step, str) else step.name
            value = _element_of_class(value, class_name)
        elif isinstance(value, dict):
            value = value.get(step, value.get(str(step)))
        elif isinstance(value, list | tuple | Vector) and isinstance(step, int):
            value = value[step] if step < len(value) else None
        else:
            return None
    return as_list(value)


def _element_of_class(elements: list[object], name: str) -> object:
    """Return the first object whose `CLASS_FIELD` is `name` in any letter case, or None."""
    for element in elements:
        if isinstance(element, dict) and str(element.get(CLASS_FIELD)).lower() == name.lower():
            return element
    return None


def text_at(cell: str | None, path: FieldPath) -> str | None:
    """Return the single value at a path in a cell as text, or None if the value is missing.

    The message of a `ValueError` completes a sentence whose subject is the cell.

    >>> [text_at(cell, (1,)) for cell in ("[0.1 0.9]", "{0: 0.1, 1: 0.9}", "(9,[4],[0.5])", "NA")]
    ['0.9', '0.9', '0.0', None]
    """
    if cell is None or cell.strip().lower() in NULLS:
        return None
    with_bare_numbers = _NUMPY_SCALAR.sub(r"\1", cell.strip())
    value = value_at(_parse_cell(with_bare_numbers), path)
    if isinstance(value, dict | list | tuple | set | Vector):
        raise ValueError("has a list or an object there, not a single value")
    return None if value is None else str(value)


def _parse_cell(text: str) -> object:
    """Parse text as a flat list, as JSON or as a literal of Python, or raise a `ValueError`."""
    flat_list = _FLAT_LIST.fullmatch(text)
    if flat_list:
        return _split_flat_list(flat_list[1])
    if text.startswith(("[", "(", "{")):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                value = parse(text)
                return Vector(*value) if _PRINTED_SPARSE_VECTOR.fullmatch(text) else value
    raise ValueError("is neither a list nor an object")


def _split_flat_list(contents: str) -> list[str]:
    """Split the text between a flat list's brackets into its elements, which stay text."""
    if "..." in contents:
        raise ValueError("is a list that was shortened when it was printed")
    for separator in _SEPARATORS:
        if separator in contents:
            return [element.strip() for element in contents.split(separator)]
    return contents.split()  # NumPy prints only spaces between the elements.
