"""A state as a tree of nodes, apart from how it is stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from streampr.inputs.arrays import Array, Floats

Json: TypeAlias = bool | int | float | str | Sequence["Json"] | Mapping[str, "Json"] | None
"""A value that `json.dumps` can write."""
Fields: TypeAlias = dict[str, Any]
"""An object as `json.loads` returns it. Whatever reads a value has to check it."""

MONITOR = "monitor"
"""The one kind of root node in the format that is not an accumulator."""


@dataclass(frozen=True)
class Node:
    """One accumulator. A container's members are its children, each under its own key.

    `settings` and `counters` hold only what JSON can. Their fields depend on the kind, so the class
    that reads a node checks them.
    """

    kind: str
    settings: dict[str, object]
    """The keywords of its constructor, which checks those that were loaded."""
    counters: Fields = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)
    children: list["Node"] = field(default_factory=list)
    key: Json = None

    def masses(self, name: str, length: int) -> Floats | None:
        """Return a loaded array of masses, if it is there, having checked that it can be one."""
        array = self.arrays.get(name)
        if array is not None:
            valid = array.dtype == np.float64 and len(array) == length and np.all(array >= 0)
            require(valid, f"its array {name} is not valid")
        return array


def require(condition: object, fault: str) -> None:
    """Raise unless a loaded state meets a condition that every saved one does."""
    if not condition:
        raise ValueError(fault)
