"""All that reads the forms in which earlier releases stored their data."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from streampr.inputs.arrays import Array
from streampr.state.node import Node


def monitor(node: Node) -> Node:
    """Return a monitor in its present form. The first release kept no delays, and few fields."""
    source = dict(node.counters["source"])
    if (by := source.pop("by", None)) is not None:
        source.setdefault("fields", {"groups by": ",".join(by) or None})
    counters = {"matured": [0, 0], "former_groups": []} | node.counters | {"source": source}
    arrays = {"delays": np.empty(0), "labelled": np.full(len(node.arrays["time"]), math.nan)}
    return replace(node, counters=counters, arrays=arrays | node.arrays)


@dataclass
class FormerSalts:
    """The salts that monitors of the first release drew for themselves, while their ids may wait.

    That release also took the fingerprint of an id as it was spelt.
    """

    salts: list[Array] = field(default_factory=list)
    until: float = -math.inf

    def expire(self, matured_until: float) -> None:
        if matured_until > self.until:
            self.salts = []

    def store(self, node: Node, current: Array) -> None:
        node.arrays["salts"] = np.concatenate([current, *self.salts])
        node.counters.update({"former_until": self.until} if self.salts else {})

    def restore(self, node: Node, current: Array) -> None:
        saved = node.arrays["salts"].reshape(-1, len(current))
        if former := [own for own in saved if not np.array_equal(own, current)]:
            latest = np.nan_to_num(node.arrays["time"], nan=math.inf).max(initial=-math.inf)
            self.salts += former
            self.until = max(self.until, node.counters.get("former_until", float(latest)))
