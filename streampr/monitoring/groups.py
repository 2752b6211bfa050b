"""The groups that a monitor has met lately, each with the window of its settled rows."""

import math
from dataclasses import dataclass, replace

import numpy as np

from streampr.accumulators import protocol
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.saving import from_node, to_node
from streampr.accumulators.windowed import WindowedPR
from streampr.inputs.arrays import Array, Bools, Floats
from streampr.inputs.batch import Checked, check
from streampr.inputs.labels import Coded, LabelRule
from streampr.monitoring.events import group_identity
from streampr.state.node import Node, require

MAX_GROUPS = 1000


@dataclass
class _Group:
    code: int
    settled: WindowedPR
    latest: float = -math.inf
    """The time of its latest prediction."""


class Groups:
    """Rows carry a group's code. The name "" holds the rows of no group, and selects all."""

    def __init__(self, empty: WindowedPR) -> None:
        self._empty = empty
        self._step: float = protocol.settings(empty)["step"]
        self._by_name: dict[str, _Group] = {}
        self._end = -math.inf

    def names(self) -> list[str]:
        return sorted(filter(None, self._by_name))

    def codes(self, name: str) -> list[int]:
        return [group.code for group in self._selected(name)]

    def settled(self, name: str) -> Buffered:
        total = self._empty.total()
        for group in self._selected(name):
            protocol.absorb(total, group.settled.total())
        return total

    def admit(self, names: Coded, times: Floats) -> Array:
        """Return the code of each prediction's group, or -1 where there is no room for one."""
        latest = np.full(len(names.values), -math.inf)
        np.maximum.at(latest, names.codes, times)
        codes = np.full(len(latest), -1, np.int32)
        for index in np.flatnonzero(latest > -math.inf).tolist():
            name = self._spelt(names.values[index])
            if name not in self._by_name and len(self._by_name) < MAX_GROUPS:
                self._by_name[name] = _Group(
                    max(self.codes(""), default=0) + 1, protocol.empty_like(self._empty)
                )
                if self._end > -math.inf:
                    self._by_name[name].settled.advance(self._end)
            if group := self._by_name.get(name):
                codes[index], group.latest = group.code, max(group.latest, float(latest[index]))
        return codes.take(names.codes)

    def file(self, codes: Array, positive: Bools, scores: Floats, times: Floats) -> None:
        """Add rows that have matured."""
        present = set(np.unique(codes).tolist())
        for group in self._by_name.values():
            if group.code in present:
                own = codes == group.code
                batch = check(positive[own], scores[own], None, LabelRule())
                protocol.add(group.settled, [Checked([batch], times=times[own])])

    def move_to(self, end: float) -> None:
        """Let the windows end at a time."""
        if end // self._step != self._end // self._step:
            self._end = end
            for group in self._by_name.values():
                group.settled.advance(end)

    def forget(self, before: float) -> None:
        self._by_name = {name: g for name, g in self._by_name.items() if g.latest > before}

    def nodes(self) -> list[Node]:
        return [
            replace(to_node(group.settled), key=[name, group.code, group.latest])
            for name, group in self._by_name.items()
        ]

    def restore(self, nodes: list[Node]) -> None:
        for node in nodes:
            (name, code, latest), settled = node.key, from_node(node)
            require(isinstance(settled, WindowedPR), "a group is not a window")
            protocol.require_mergeable(self._empty, settled)
            self._by_name[str(name)] = _Group(int(code), settled, float(latest))

    def _selected(self, name: str) -> list[_Group]:
        name = self._spelt(name)
        return [group for key, group in self._by_name.items() if name in ("", key)]

    def _spelt(self, name: str) -> str:
        """Return a name as its group was first spelt."""
        if not name or name in self._by_name:
            return name
        identity = repr(group_identity(name))  # As text, in which True is not 1.
        return next((own for own in self._by_name if repr(group_identity(own)) == identity), name)
