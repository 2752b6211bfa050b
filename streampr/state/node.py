"""A state as a tree of nodes, apart from how it is stored."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streampr.inputs.arrays import Array, Floats

MONITOR = "monitor"
"""The one kind of root node in the format that is not an accumulator."""


@dataclass(frozen=True)
class Node:
    """One accumulator. A container's members are its children, each under its own key.

    `settings`, `counters` and `key` hold only what JSON can.
    """

    kind: str
    settings: dict[str, Any]
    counters: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)
    children: list["Node"] = field(default_factory=list)
    key: Any = None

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
