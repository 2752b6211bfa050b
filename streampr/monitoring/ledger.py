"""A monitor's predictions by group and pane, from when they are made."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from dataclasses import replace

import numpy as np

from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.prepared import TimedRows
from streampr.accumulators.saving import from_node_as, to_node
from streampr.accumulators.windowed import WindowedPR
from streampr.inputs.arrays import Array, Floats, Indices
from streampr.inputs.batch import Checked, check
from streampr.inputs.labels import Categorical, LabelRule
from streampr.monitoring.backlog import Backlog, rows_by_code
from streampr.monitoring.table import JoinTable, LabelStatus
from streampr.state.node import Node

_TICKS = 1024
"""A time is noted to this part of its pane, so that sums of times are exact."""


def pooled(parts: list[Buffered], empty: WindowedPR) -> Buffered:
    """Return one accumulator of several, which it takes over. Pairs cost least to merge."""
    while len(parts) > 1:
        for first, second in zip(parts[::2], parts[1::2], strict=False):
            first._merge_unchecked(second)
        parts = parts[::2]
    return parts[0] if parts else empty.total()


class Ledger:
    """The rows of each group and pane, kept in two ways so that reading scans no rows.

    They are *counted* by the thresholds that they pass and the status of their label, which may
    change. Their scores are *entered* in a histogram, from which nothing can be taken back: every
    prediction as a negative, and once more as a positive if it settles as one.
    """

    def __init__(
        self, table: JoinTable, panes: int, step: float, thresholds: Floats, template: HistogramPR
    ) -> None:
        self.step, self.shape = step, (len(thresholds) + 1, len(LabelStatus))
        self._table, self._length, self._thresholds = table, panes, thresholds
        self._empty = WindowedPR(panes * step, step, template)
        self._windows: dict[int, WindowedPR] = {}
        self._counts: defaultdict[int, dict[int, Array]] = defaultdict(dict)
        self._to_count = Backlog()
        self._to_enter = Backlog()
        self._now = self._oldest = -math.inf
        self._rows: Counter[int] = Counter()
        self._ticks: Counter[int] = Counter()
        """The rows in each pane, and the sum of their times in it."""

    def panes(self, now: float) -> range:
        newest = int(now // self.step)
        return range(newest - self._length + 1, newest + 1)

    def ages(self, now: float) -> Floats:
        """Return the mean age of the rows in each of the `panes`."""
        starts = [
            p + (self._ticks[p] / self._rows[p] + 0.5) / _TICKS if self._rows[p] else p
            for p in self.panes(now)
        ]
        ages: Floats = np.maximum(now - self.step * np.array(starts), 0)
        return ages

    def count(self, slots: Indices, sign: int) -> None:
        """Count rows as they stand in the table, or with a sign of -1 take them away."""
        table = self._table
        passed = self._thresholds.searchsorted(table.score[slots], "right")
        cells = (passed * self.shape[1] + table.status[slots]).astype(np.int16)
        signs = np.full(len(slots), sign, np.int8)
        self._to_count.add(table.group[slots], table.time[slots], cells, signs)
        if self._to_count.is_full:
            self._count_backlog()

    def enter(self, slots: Indices, *, positive: bool) -> None:
        if not len(slots):
            return
        table = self._table
        labels = np.full(len(slots), positive)
        self._to_enter.add(table.group[slots], table.time[slots], labels, table.score[slots])
        if self._to_enter.is_full:
            self._enter_backlog()
        if not positive:
            ticks = (self._table.time[slots] / self.step * _TICKS // 1).astype(np.int64)
            panes, at = np.unique(ticks // _TICKS, return_inverse=True)
            for counter, added in ((self._rows, None), (self._ticks, ticks % _TICKS)):
                sums = np.bincount(at, added).astype(np.int64)
                counter.update(dict(zip(panes.tolist(), sums.tolist(), strict=True)))

    def counts(self, codes: Iterable[int], panes: range) -> Iterator[tuple[int, Array]]:
        """Yield the counts of some groups, each with its pane."""
        self._count_backlog()
        for code in filter(self._counts.__contains__, codes):
            yield from (item for item in self._counts[code].items() if item[0] in panes)

    def scores(self, codes: Iterable[int], panes: range) -> Iterator[tuple[int, Buffered]]:
        """Yield the histograms of some groups, each with its pane."""
        self._enter_backlog()
        for code in filter(self._windows.__contains__, codes):
            yield from (item for item in self._windows[code]._sorted_panes() if item[0] in panes)

    def total(self, codes: Iterable[int], panes: range) -> Buffered:
        """Return the histogram of some groups in some panes."""
        self._enter_backlog()
        if panes == self.panes(self._now):
            parts = [self._windows[code].total() for code in codes if code in self._windows]
        else:
            parts = [own.copy() for _, own in self.scores(codes, panes)]
        return pooled(parts, self._empty)

    def copy(self) -> "Ledger":
        self._catch_up()
        twin = copy(self)
        twin._to_count, twin._to_enter = Backlog(), Backlog()
        twin._windows = {code: window._copy_to_read() for code, window in self._windows.items()}
        twin._counts = defaultdict(dict, {code: dict(own) for code, own in self._counts.items()})
        twin._rows, twin._ticks = self._rows.copy(), self._ticks.copy()
        return twin

    def move_to(self, now: float) -> None:
        if (oldest := self.panes(now).start) == self._oldest:
            return
        self._now, self._oldest = now, oldest
        for window in self._windows.values():
            window.advance(now)
        tables: list[dict[int, int] | dict[int, Array]] = [
            self._rows,
            self._ticks,
            *self._counts.values(),
        ]
        for by_pane in tables:
            for pane in [pane for pane in by_pane if pane < oldest]:
                del by_pane[pane]

    def forget(self, code: int) -> None:
        self._catch_up()
        self._windows.pop(code, None)
        self._counts.pop(code, None)

    def merge(self, other: "Ledger", codes: Mapping[int, int], slots: Indices) -> None:
        """Add another monitor's ledger under new codes, once its waiting rows are in these slots.

        What it counted for other thresholds is counted again from those rows.
        """
        other._catch_up()
        if np.array_equal(self._thresholds, other._thresholds):
            for code in other._counts.keys() & codes:
                for pane, counts in other._counts[code].items():
                    self._add(codes[code], pane, counts)
        else:
            self.count(slots, 1)
        for code in other._windows.keys() & codes:
            self._window(codes[code])._merge_unchecked(other._windows[code])
        self._rows.update(other._rows)
        self._ticks.update(other._ticks)

    def store(self, parent: Node, key: str) -> None:
        self._catch_up()
        keys = sorted((pane, code) for code, own in self._counts.items() for pane in own)
        counts = [self._counts[code][pane] for pane, code in keys]
        parent.arrays["recent_keys"] = np.array(keys, np.float64).reshape(-1)
        parent.arrays["recent_counts"] = np.array(counts, np.float64).reshape(-1)
        panes = [[pane, rows, self._ticks[pane]] for pane, rows in sorted(self._rows.items())]
        windows = [replace(to_node(window), key=code) for code, window in self._windows.items()]
        parent.children.append(Node("ledger", {}, {"panes": panes}, children=windows, key=key))

    def restore(self, parent: Node) -> None:
        counts = parent.arrays["recent_counts"].astype(np.int64).reshape(-1, *self.shape)
        for key, own in zip(parent.arrays["recent_keys"].reshape(-1, 2), counts, strict=True):
            self._add(int(key[1]), int(key[0]), own)
        node = next((child for child in parent.children if child.kind == "ledger"), None)
        if node is None:  # What an earlier release did not keep is made from the waiting rows.
            self.enter(self._table.predictions(), positive=False)
            return
        for pane, rows, ticks in node.counters["panes"]:
            self._rows[int(pane)], self._ticks[int(pane)] = int(rows), int(ticks)
        for child in node.children:
            if not isinstance(child.key, int):
                raise ValueError("a ledger's window has no group")
            window = from_node_as(WindowedPR, child)
            self._empty._require_mergeable(window)
            self._windows[child.key] = window

    def _catch_up(self) -> None:
        self._count_backlog()
        self._enter_backlog()

    def _count_backlog(self) -> None:
        if not self._to_count:
            return
        codes, times, cells, signs = self._to_count.taken()
        panes, groups = _coded(times // self.step), _coded(codes)
        keys, places = _coded(panes.codes * len(groups.values) + groups.codes)
        size = math.prod(self.shape)
        counts = np.bincount(places * size + cells, signs, len(keys) * size).astype(np.int64)
        for key, some in zip(keys, counts.reshape(-1, *self.shape), strict=True):
            pane, group = divmod(key, len(groups.values))
            self._add(groups.values[group], panes.values[pane], some)

    def _enter_backlog(self) -> None:
        if not self._to_enter:
            return
        codes, times, labels, scores = self._to_enter.taken()
        for code, rows in rows_by_code(codes, np.flatnonzero(times // self.step >= self._oldest)):
            batch = check(labels[rows], scores[rows], None, LabelRule())
            self._window(code)._add_prepared(TimedRows([Checked([batch], times=times[rows])]))

    def _add(self, code: int, pane: int, counts: Array) -> None:
        if pane >= self._oldest:
            self._counts[code][pane] = self._counts[code].get(pane, 0) + counts

    def _window(self, code: int) -> WindowedPR:
        if code not in self._windows:
            self._windows[code] = self._empty._empty_copy()
            if self._now > -math.inf:
                self._windows[code].advance(self._now)
        return self._windows[code]


def _coded(column: Array) -> Categorical[int]:
    """Code a column of whole numbers. It usually has one value, which needs no sort."""
    if column.min() == column.max():
        return Categorical([int(column[0])], np.zeros(len(column), np.intp))
    values, codes = np.unique(column, return_inverse=True)
    return Categorical(list(map(int, values.tolist())), codes)
