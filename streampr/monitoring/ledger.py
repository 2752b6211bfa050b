"""The rows of the recent window, which ends now, by group and pane.

A *pane* is one step of event time, and its number is its start divided by the step. Rows enter the
ledger when they are predicted, long before they settle. `Views` keeps it in step with the join
table, and the recent counts and the estimates are read from it. Groups are known by their codes.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from copy import copy
from dataclasses import replace
from typing import TypeVar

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

Value = TypeVar("Value")

_TICKS_PER_PANE = 1024
"""A time within its pane is noted in whole *ticks*, so that sums of times are exact. Checkpoints
store such sums, so this cannot change."""
_RESOLUTION = 256
"""The resolution of the histograms. Every group has a histogram for each pane, so a finer
resolution would cost much memory, and a coarser resolution would blur the estimates."""


def merge_all(parts: list[Buffered], empty_window: WindowedPR) -> Buffered:
    """Merge accumulators into the first of them, and return it. All of them are used up.

    Without any parts, the result is an empty accumulator of the window's kind.
    """
    while len(parts) > 1:  # Merging in pairs costs least.
        for first, second in zip(parts[::2], parts[1::2], strict=False):
            first._merge_unchecked(second)
        parts = parts[::2]
    return parts[0] if parts else empty_window.total()


def drop_panes_before(oldest_pane: float, by_pane: MutableMapping[int, Value]) -> None:
    """Delete the entries of the panes that have left a window."""
    for pane in [pane for pane in by_pane if pane < oldest_pane]:
        del by_pane[pane]


class Ledger:
    """The rows of each group and pane, kept in two ways so that reading scans no rows.

    The *counts* have the axes (thresholds passed, label status), and change as labels come.

    The *histograms* have the scores, and nothing can be taken back from them. So every prediction
    is added as a negative, and is added once more as a positive if it settles as a positive.
    """

    def __init__(self, table: JoinTable, pane_count: int, step: float, thresholds: Floats) -> None:
        self.step = step
        self.count_shape = (len(thresholds) + 1, len(LabelStatus))
        self._table = table
        self._pane_count = pane_count
        self._thresholds = thresholds
        self._now = -math.inf
        """A time in the newest pane."""
        self._oldest_pane = -math.inf

        self._counts: defaultdict[int, dict[int, Array]] = defaultdict(dict)
        """The counts by code and then by pane. Copies share the arrays, so none is changed."""
        self._count_backlog = Backlog()

        histogram = HistogramPR(_RESOLUTION, thresholds)
        self._empty_window = WindowedPR(pane_count * step, step, histogram)
        self._windows: dict[int, WindowedPR] = {}
        """The histograms of each code's panes."""
        self._score_backlog = Backlog()

        self._rows_by_pane: Counter[int] = Counter()
        """The number of predictions in each pane, over all groups."""
        self._ticks_by_pane: Counter[int] = Counter()
        """The sum of those predictions' times, in ticks since the start of the pane."""

    # Adding rows.

    def count(self, slots: Indices, *, sign: int) -> None:
        """Count rows as they stand in the table, or with a sign of -1 take them away."""
        table = self._table
        thresholds_passed = self._thresholds.searchsorted(table.score[slots], "right")
        # These are places in a flattened array of counts. With `MAX_THRESHOLDS`, 16 bits hold them.
        cells = (thresholds_passed * len(LabelStatus) + table.status[slots]).astype(np.int16)
        signs = np.full(len(slots), sign, np.int8)
        self._count_backlog.add(table.group[slots], table.time[slots], cells, signs)
        if self._count_backlog.is_full:
            self._flush_counts()

    def add_counts(self, code: int, pane: int, counts: Array) -> None:
        """Add an array of counts to a group's pane, unless the pane has left the window."""
        if pane >= self._oldest_pane:
            self._counts[code][pane] = self._counts[code].get(pane, 0) + counts

    def add_predictions(self, slots: Indices) -> None:
        """Add new predictions to the histograms, and their times to the panes' mean times."""
        if not len(slots):
            return
        self._add_scores(slots, as_positives=False)
        ticks = (self._table.time[slots] / self.step * _TICKS_PER_PANE // 1).astype(np.int64)
        panes, pane_of_row = np.unique(ticks // _TICKS_PER_PANE, return_inverse=True)
        rows = np.bincount(pane_of_row)
        tick_sums = np.bincount(pane_of_row, weights=ticks % _TICKS_PER_PANE).astype(np.int64)
        self._rows_by_pane.update(dict(zip(panes.tolist(), rows.tolist(), strict=True)))
        self._ticks_by_pane.update(dict(zip(panes.tolist(), tick_sums.tolist(), strict=True)))

    def add_settled_positives(self, slots: Indices) -> None:
        """Add rows that settle as positives to the histograms, which have them as negatives."""
        self._add_scores(slots, as_positives=True)

    def _add_scores(self, slots: Indices, *, as_positives: bool) -> None:
        """Put the scores in these slots into the backlog of the histograms."""
        table = self._table
        labels = np.full(len(slots), as_positives)
        self._score_backlog.add(table.group[slots], table.time[slots], labels, table.score[slots])
        if self._score_backlog.is_full:
            self._flush_scores()

    def move_to(self, now: float) -> None:
        """Make the pane that holds `now` the newest, and drop the panes that leave the window."""
        oldest_pane = self.panes_at(now).start
        if oldest_pane == self._oldest_pane:
            return
        self._now = now
        self._oldest_pane = oldest_pane
        for window in self._windows.values():
            window.advance(now)
        drop_panes_before(oldest_pane, self._rows_by_pane)
        drop_panes_before(oldest_pane, self._ticks_by_pane)
        for counts_by_pane in self._counts.values():
            drop_panes_before(oldest_pane, counts_by_pane)

    def forget(self, code: int) -> None:
        """Drop the counts and the histograms of the group with this code."""
        self._flush()
        self._windows.pop(code, None)
        self._counts.pop(code, None)

    # Reading.

    def panes_at(self, now: float) -> range:
        """Return the numbers of the panes in the window that ends at a time."""
        newest_pane = int(now // self.step)
        return range(newest_pane - self._pane_count + 1, newest_pane + 1)

    def mean_ages(self, now: float) -> Floats:
        """Return the mean age of the rows in each of `panes_at(now)`, in seconds.

        A pane without rows has the age of its start.
        """
        mean_times: list[float] = []  # In steps since the epoch.
        for pane in self.panes_at(now):
            share_of_pane = 0.0
            if rows := self._rows_by_pane[pane]:
                # Each time was rounded down to its tick, by half a tick on average.
                share_of_pane = (self._ticks_by_pane[pane] / rows + 0.5) / _TICKS_PER_PANE
            mean_times.append(pane + share_of_pane)
        ages: Floats = np.maximum(now - self.step * np.array(mean_times), 0)
        return ages

    def pane_counts(self, codes: Iterable[int], panes: range) -> Iterator[tuple[int, Array]]:
        """Yield a pane and its counts, for each of these groups in each of these panes."""
        self._flush_counts()
        for code in codes:
            for pane, counts in self._counts.get(code, {}).items():
                if pane in panes:
                    yield pane, counts

    def pane_histograms(self, codes: Iterable[int], panes: range) -> Iterator[tuple[int, Buffered]]:
        """Yield a pane and its histogram, for each of these groups in each of these panes."""
        self._flush_scores()
        for code in codes:
            if code not in self._windows:
                continue
            for pane, histogram in self._windows[code]._sorted_panes():
                if pane in panes:
                    yield pane, histogram

    def total_histogram(self, codes: Iterable[int], panes: range) -> Buffered:
        """Return a new histogram of the rows of these groups in these panes."""
        self._flush_scores()
        is_whole_window = panes == self.panes_at(self._now)
        if is_whole_window:
            parts = [self._windows[code].total() for code in codes if code in self._windows]
        else:
            parts = [histogram.copy() for _, histogram in self.pane_histograms(codes, panes)]
        return merge_all(parts, self._empty_window)

    # Merging and saving.

    def copy(self) -> "Ledger":
        """Return a copy to read or store while events go on."""
        self._flush()
        duplicate = copy(self)
        duplicate._count_backlog = Backlog()
        duplicate._score_backlog = Backlog()
        duplicate._windows = {
            code: window._copy_to_read() for code, window in self._windows.items()
        }
        counts = {code: dict(counts_by_pane) for code, counts_by_pane in self._counts.items()}
        duplicate._counts = defaultdict(dict, counts)
        duplicate._rows_by_pane = self._rows_by_pane.copy()
        duplicate._ticks_by_pane = self._ticks_by_pane.copy()
        return duplicate

    def merge(self, other: "Ledger", new_codes: Mapping[int, int], slots: Indices) -> None:
        """Add another monitor's ledger, once its waiting predictions are in these slots here.

        `new_codes` maps its groups' codes to the codes here. If it has other thresholds, only the
        waiting rows are counted again, and `Views` adds the counts of the settled rows.
        """
        other._flush()
        if np.array_equal(self._thresholds, other._thresholds):
            for code in other._counts.keys() & new_codes:
                for pane, counts in other._counts[code].items():
                    self.add_counts(new_codes[code], pane, counts)
        else:
            self.count(slots, sign=1)
        for code in other._windows.keys() & new_codes:
            self._window_of(new_codes[code])._merge_unchecked(other._windows[code])
        self._rows_by_pane.update(other._rows_by_pane)
        self._ticks_by_pane.update(other._ticks_by_pane)

    def store(self, monitor_node: Node) -> None:
        """Write the counts into a checkpoint's node, and the rest into a new child of that node."""
        self._flush()
        keys = sorted((pane, code) for code, by_pane in self._counts.items() for pane in by_pane)
        counts = [self._counts[code][pane] for pane, code in keys]
        monitor_node.arrays["recent_keys"] = np.array(keys, np.float64).reshape(-1)
        monitor_node.arrays["recent_counts"] = np.array(counts, np.float64).reshape(-1)

        panes = [
            [pane, rows, self._ticks_by_pane[pane]]
            for pane, rows in sorted(self._rows_by_pane.items())
        ]
        windows = [replace(to_node(window), key=code) for code, window in self._windows.items()]
        node = Node(
            "ledger", settings={}, counters={"panes": panes}, children=windows, key="recent"
        )
        monitor_node.children.append(node)

    def restore(self, monitor_node: Node) -> None:
        """Read what `store` wrote, once the join table is restored."""
        keys = monitor_node.arrays["recent_keys"].reshape(-1, 2)
        all_counts = monitor_node.arrays["recent_counts"].astype(np.int64)
        for (pane, code), counts in zip(
            keys, all_counts.reshape(-1, *self.count_shape), strict=True
        ):
            self.add_counts(int(code), int(pane), counts)

        node = next((child for child in monitor_node.children if child.kind == "ledger"), None)
        if node is None:  # What an earlier release did not keep is made from the waiting rows.
            self.add_predictions(self._table.prediction_slots())
            return
        for pane, rows, ticks in node.counters["panes"]:
            self._rows_by_pane[int(pane)] = int(rows)
            self._ticks_by_pane[int(pane)] = int(ticks)
        for child in node.children:
            if not isinstance(child.key, int):
                raise ValueError("a ledger's window has no group")
            window = from_node_as(WindowedPR, child)
            self._empty_window._require_mergeable(window)
            self._windows[child.key] = window

    # The backlogs.

    def _flush(self) -> None:
        """Empty both backlogs."""
        self._flush_counts()
        self._flush_scores()

    def _flush_counts(self) -> None:
        """Add the rows of the count backlog to the counts, with one `bincount` for all of them."""
        if not self._count_backlog:
            return
        codes, times, cells, signs = self._count_backlog.pop_all()
        panes = _factorize(times // self.step)
        groups = _factorize(codes)
        # A pair is one number for a pane and a group. Only the pairs that have rows get counts.
        pairs = _factorize(panes.codes * len(groups.values) + groups.codes)
        cell_count = math.prod(self.count_shape)
        flat_places = pairs.codes * cell_count + cells
        sums = np.bincount(flat_places, weights=signs, minlength=len(pairs.values) * cell_count)
        counts_by_pair = sums.astype(np.int64).reshape(-1, *self.count_shape)
        for pair, counts in zip(pairs.values, counts_by_pair, strict=True):
            pane_place, group_place = divmod(pair, len(groups.values))
            self.add_counts(groups.values[group_place], panes.values[pane_place], counts)

    def _flush_scores(self) -> None:
        """Add the rows of the score backlog to the histograms, except those that are too old."""
        if not self._score_backlog:
            return
        codes, times, labels, scores = self._score_backlog.pop_all()
        in_window = np.flatnonzero(times // self.step >= self._oldest_pane)
        for code, rows in rows_by_code(codes, in_window):
            batch = check(labels[rows], scores[rows], None, LabelRule())
            self._window_of(code)._add_prepared(TimedRows([Checked([batch], times=times[rows])]))

    def _window_of(self, code: int) -> WindowedPR:
        """Return the window of a group's histograms, adding an empty window for a new group."""
        if code not in self._windows:
            self._windows[code] = self._empty_window._empty_copy()
            if self._now > -math.inf:
                self._windows[code].advance(self._now)
        return self._windows[code]


def _factorize(column: Array) -> Categorical[int]:
    """Return the distinct values of a column of whole numbers, and each row's place among them."""
    if column.min() == column.max():  # This is the usual case, and needs no sort.
        return Categorical([int(column[0])], np.zeros(len(column), np.intp))
    values, codes = np.unique(column, return_inverse=True)
    return Categorical(list(map(int, values.tolist())), codes)
