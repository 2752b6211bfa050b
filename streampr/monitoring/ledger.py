"""The scores of a monitor's predictions by group and pane, from when they are made."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from streampr.accumulators import protocol
from streampr.accumulators.base import Accumulator
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.saving import from_node, to_node
from streampr.accumulators.windowed import WindowedPR
from streampr.inputs.arrays import Array, Bools, Floats
from streampr.inputs.batch import Checked, check
from streampr.inputs.labels import LabelRule
from streampr.state.node import Node, require

_TICKS = 1024
"""A time is noted to this part of its pane, so that sums of times are exact."""


def add_by_code(
    windows: Mapping[int, WindowedPR], codes: Array, positive: Bools, scores: Floats, times: Floats
) -> None:
    """Add rows to the windows of their groups."""
    for code in np.flatnonzero(np.bincount(codes)).tolist():
        if code in windows:
            own = codes == code
            batch = check(positive[own], scores[own], None, LabelRule())
            protocol.add(windows[code], [Checked([batch], times=times[own])])


class Ledger:
    """Every prediction enters as a negative. One that settles as positive enters again, as that."""

    def __init__(self, panes: int, step: float, template: HistogramPR) -> None:
        self.step = step
        self._empty = WindowedPR(panes * step, step, template)
        self._count = panes
        self._windows: dict[int, WindowedPR] = {}
        self._now = -math.inf
        self._rows: Counter[int] = Counter()
        self._ticks: Counter[int] = Counter()
        """The rows in each pane, and the sum of their times in it."""

    def panes(self, now: float) -> range:
        newest = int(now // self.step)
        return range(newest - self._count + 1, newest + 1)

    def ages(self, now: float) -> Floats:
        """Return the mean age of the rows in each of the `panes`."""
        starts = [
            p + (self._ticks[p] / self._rows[p] + 0.5) / _TICKS if self._rows[p] else p
            for p in self.panes(now)
        ]
        ages: Floats = np.maximum(now - self.step * np.array(starts), 0)
        return ages

    def add(self, codes: Array, scores: Floats, times: Floats, positive: bool) -> None:
        if not len(codes):
            return
        for code in np.flatnonzero(np.bincount(codes)).tolist():
            self._window(code)
        add_by_code(self._windows, codes, np.full(len(codes), positive), scores, times)
        if not positive:
            panes, ticks = np.divmod((times / self.step * _TICKS // 1).astype(np.int64), _TICKS)
            distinct, at = np.unique(panes, return_inverse=True)
            for counter, added in ((self._rows, None), (self._ticks, ticks)):
                sums = np.bincount(at, added).astype(np.int64)
                counter.update(dict(zip(distinct.tolist(), sums.tolist(), strict=True)))

    def items(self, codes: Collection[int]) -> Iterator[tuple[int, Accumulator]]:
        """Yield the panes of some groups, with their keys."""
        for code in self._windows.keys() & codes:
            yield from self._windows[code].items()

    def move_to(self, now: float) -> None:
        if now // self.step != self._now // self.step:
            self._now = now
            for window in self._windows.values():
                window.advance(now)
            for pane in [pane for pane in self._rows if pane < self.panes(now).start]:
                del self._rows[pane], self._ticks[pane]

    def forget(self, code: int) -> None:
        self._windows.pop(code, None)

    def merge(self, other: "Ledger", codes: Mapping[int, int]) -> None:
        for code in other._windows.keys() & codes:
            protocol.absorb(self._window(codes[code]), other._windows[code])
        self._rows.update(other._rows)
        self._ticks.update(other._ticks)

    def node(self, key: str) -> Node:
        panes = [[pane, rows, self._ticks[pane]] for pane, rows in sorted(self._rows.items())]
        windows = [replace(to_node(window), key=code) for code, window in self._windows.items()]
        return Node("ledger", {}, {"panes": panes}, children=windows, key=key)

    def restore(self, node: Node) -> None:
        for pane, rows, ticks in node.counters["panes"]:
            self._rows[int(pane)], self._ticks[int(pane)] = int(rows), int(ticks)
        for child in node.children:
            window = self._windows[int(child.key)] = from_node(child)
            require(isinstance(window, WindowedPR), "a ledger holds no window")
            protocol.require_mergeable(self._empty, window)

    def _window(self, code: int) -> WindowedPR:
        if code not in self._windows:
            self._windows[code] = protocol.empty_like(self._empty)
            if self._now > -math.inf:
                self._windows[code].advance(self._now)
        return self._windows[code]
