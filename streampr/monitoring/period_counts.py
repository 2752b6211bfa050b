"""A monitor's latest rows, counted by group, period and cell of scores, in one array.

A review of the alarms reads only this array, so it runs no Python for each group.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from typing import NamedTuple

import numpy as np

from streampr.accumulators.windowed import WindowedPR
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.monitoring.periods import ReviewPeriods
from streampr.monitoring.table import JoinTable, LabelStatus
from streampr.state.node import Node, require

_TOP_SHARES = np.append(np.geomspace(1e-5, 0.2, 32), np.linspace(0.3, 0.9, 7))
"""Cells part where these shares of the rows score higher. AP needs fine cells at the top."""
_NEWEST_TOP_SHARES = np.append(np.geomspace(1e-3, 0.2, 8), [0.35, 0.5, 0.75])
"""The same for the newest period alone, whose scores may have moved."""
_TIED = 0.1
"""A score has a cell to itself if it has this share of the rows at or above it."""
_CROWD = 50
"""So many rows in a cell are never too many."""
_PERIODS_IN_A_LOAD = 2
"""A steady feed brings the labels of one period between two reviews, and a load brings more."""
_ENOUGH_TO_CUT = 5000
"""Cells that were cut from fewer rows are cut again each time that the rows have doubled."""


class ScoreCells(NamedTuple):
    """Ranges of scores, from the top down."""

    edges: Floats
    """The lowest score of each cell but the last, ascending."""

    @staticmethod
    def cut(rows: Tally, newest_rows: Tally, thresholds: Floats) -> "ScoreCells":
        edges = [_quantiles(rows, _TOP_SHARES), _quantiles(newest_rows, _NEWEST_TOP_SHARES)]
        return ScoreCells(np.unique(np.concatenate([*edges, thresholds])))

    @property
    def lows(self) -> Floats:
        return np.append(self.edges[::-1], -np.inf)

    @property
    def is_tie(self) -> Bools:
        """Whether each cell holds one score alone."""
        highs = np.append(np.inf, self.edges[::-1])
        is_tie: Bools = highs <= np.nextafter(self.lows, np.inf)
        return is_tie

    def of(self, scores: Array) -> Indices:
        """Return the cell of each score."""
        return len(self.edges) - self.edges.searchsorted(scores, "right")


def _quantiles(rows: Tally, top_shares: Floats) -> Floats:
    """Return the scores that so many rows reach, and the next number above each heavy tie."""
    if not len(rows):
        return np.empty(0)
    rows = rows.distinct()
    masses = rows.masses()[::-1]
    at_or_above = masses.cumsum()
    places = at_or_above.searchsorted(top_shares * at_or_above[-1])
    scores = rows.scores[::-1][places].astype(np.float64)
    is_tie = masses[places] > np.maximum(_TIED * at_or_above[places], 1)
    return np.append(scores, np.nextafter(scores[is_tie], np.inf))


class _SettledCounts(NamedTuple):
    code: int
    period: int
    status: LabelStatus
    tally: Tally


class PeriodCounts:
    """The rows of the periods that are kept, whether they wait or have settled."""

    def __init__(self, periods: ReviewPeriods, table: JoinTable, thresholds: Floats) -> None:
        self._periods = periods
        self._table = table
        self._thresholds = thresholds
        self.cells = ScoreCells(thresholds)
        self.codes: Indices = np.empty(0, np.intp)
        """Those of the groups, ascending."""
        self.counts = np.zeros((len(LabelStatus), 0, periods.kept, len(thresholds) + 1), np.int32)
        """By the status of the label, the group, the period and the cell."""
        self.newest = -math.inf
        """The number of the last period."""
        self.unreviewed_positives = 0
        """Those of earlier periods than the last that have had their labels since a review."""
        self._rows_at_cut = 0
        self._has_rows_ahead = False
        """Whether some waiting rows may lie after the last period, and are not yet counted."""

    @property
    def oldest(self) -> int:
        return int(self.newest) - self._periods.kept + 1

    def count(self, slots: Indices, sign: int) -> None:
        """Count rows as they stand in the table, or with a sign of -1 take them away."""
        if not len(slots):
            return
        if self.newest == -math.inf:
            self._has_rows_ahead = True
            return
        table = self._table
        numbers = table.time[slots] // self._periods.length
        is_ahead = numbers > self.newest
        self._has_rows_ahead |= bool(is_ahead.any())
        is_kept = ~is_ahead & (numbers >= self.oldest)
        slots = slots[is_kept]
        places = (
            table.status[slots],
            self._places_of(table.group[slots]),
            numbers[is_kept].astype(np.intp) - self.oldest,
            self.cells.of(table.score[slots]),
        )
        flat_places = np.ravel_multi_index(places, self.counts.shape)
        np.add.at(self.counts.reshape(-1), flat_places, np.int32(sign))
        is_earlier = numbers[is_kept] < self.newest
        self.unreviewed_positives += sign * int(
            np.sum(places[0][is_earlier] == LabelStatus.POSITIVE)
        )

    def move_to(self, now: float, waiting: Callable[[], Indices]) -> None:
        """Let the last period be the one that holds a time."""
        before, newest = self.newest, self._periods.number_of(now)
        if newest <= before:
            return
        staying = int(max(self._periods.kept - (newest - before), 0))
        moved = np.zeros_like(self.counts)
        moved[:, :, :staying] = self.counts[:, :, self._periods.kept - staying :]
        self.counts = moved
        self.newest = newest
        if self._has_rows_ahead:
            self._has_rows_ahead = False
            slots = waiting()
            self.count(slots[self._table.time[slots] // self._periods.length > before], 1)

    def forget(self, code: int) -> None:
        is_kept = self.codes != code
        self.codes = self.codes[is_kept]
        self.counts = np.ascontiguousarray(self.counts[:, is_kept])

    def of_groups(self, codes: Iterable[int]) -> Array:
        """Return the counts of all rows, followed by those of some groups."""
        places = self._places_of(np.fromiter(codes, np.intp))
        all_rows = self.counts.sum(axis=1, keepdims=True, dtype=np.int32)
        return np.concatenate([all_rows, self.counts[:, places]], axis=1)

    @property
    def has_unreviewed_load(self) -> bool:
        """Whether the labels of several periods have come since the last review."""
        by_period = self.counts[LabelStatus.POSITIVE].sum(axis=(0, 2))
        usual = by_period.sum() / max(np.count_nonzero(by_period), 1)
        return bool(self.unreviewed_positives > _PERIODS_IN_A_LOAD * usual)

    @property
    def needs_new_cells(self) -> bool:
        """Whether the cells are too coarse for the scores that come now."""
        by_status = self.counts[:, :, -1].sum(axis=1)
        rows = by_status.sum(axis=0)
        if not rows.any():
            return False
        if self._rows_at_cut < _ENOUGH_TO_CUT and self.counts.sum() >= 2 * self._rows_at_cut:
            return True
        above = rows.cumsum() - rows
        room = np.minimum(2 * above + by_status[LabelStatus.POSITIVE].sum(), rows.sum() / 2)
        return bool(np.any((rows > room + _CROWD) & ~self.cells.is_tie))

    def cut_again(self, waiting: Indices, settled: Mapping[int, WindowedPR], start: float) -> None:
        """Cut new cells, and count the rows again from the table and the settled windows.

        Those windows begin at `start`. An earlier cell moves whole to that of its lowest score.
        """
        first_whole = math.ceil(start / self._periods.length)
        self.count(waiting, -1)
        earlier = self.counts[:, :, : max(first_whole - self.oldest, 0)]
        former_cells = self.cells
        self._count_afresh(waiting, _settled_rows(settled, self._periods, first_whole))
        for former_cell, cell in enumerate(self.cells.of(former_cells.lows)):
            self.counts[:, :, : earlier.shape[2], cell] += earlier[..., former_cell]

    def rebuild(self, waiting: Indices, settled: Mapping[int, WindowedPR]) -> None:
        """Count only what the table and the settled windows hold."""
        self._count_afresh(waiting, _settled_rows(settled, self._periods, self.oldest))

    def _count_afresh(self, waiting: Indices, settled: list[_SettledCounts]) -> None:
        settled = [rows for rows in settled if self.oldest <= rows.period <= self.newest]
        scores = self._table.score[waiting]
        is_newest = self._table.time[waiting] // self._periods.length == self.newest
        all_rows = Tally.merged([Tally.of(scores.copy()), *(rows.tally for rows in settled)])
        newest = [rows.tally for rows in settled if rows.period == self.newest]
        newest_rows = Tally.merged([Tally.of(scores[is_newest]), *newest])
        self.cells = ScoreCells.cut(all_rows, newest_rows, self._thresholds)
        self._rows_at_cut = int(all_rows.total)

        cell_count = len(self.cells.lows)
        self.counts = np.zeros((*self.counts.shape[:-1], cell_count), np.int32)
        self.count(waiting, 1)
        places = self._places_of(np.array([rows.code for rows in settled], np.intp))
        for place, rows in zip(places, settled, strict=True):
            masses = np.bincount(self.cells.of(rows.tally.scores), rows.tally.masses(), cell_count)
            period = rows.period - self.oldest
            self.counts[rows.status, place, period] += masses.round().astype(np.int32)

    def take_over(self, other: "PeriodCounts", codes: Mapping[int, int]) -> bool:
        """Take another's counts under new codes, if there are none here. Say whether it did."""
        is_alike = (
            self._periods == other._periods
            and self.newest == other.newest
            and np.array_equal(self._thresholds, other._thresholds)
        )
        if len(self.codes) or not is_alike:
            return False
        new_codes = np.array([codes[code] for code in other.codes.tolist()], np.intp)
        order = new_codes.argsort()
        self.codes = new_codes[order]
        self.counts = np.ascontiguousarray(other.counts[:, order])
        self.cells = other.cells
        self._rows_at_cut = other._rows_at_cut
        self.unreviewed_positives = other.unreviewed_positives
        self._has_rows_ahead = other._has_rows_ahead
        return True

    def copy(self) -> "PeriodCounts":
        twin = copy(self)
        twin.counts = self.counts.copy()
        return twin

    def store(self, node: Node) -> None:
        places = np.flatnonzero(self.counts)
        node.arrays["edges"] = self.cells.edges
        node.arrays["codes"] = self.codes.astype(np.float64)
        node.arrays["count_places"] = places.astype(np.float64)
        node.arrays["counts"] = self.counts.reshape(-1)[places]
        node.counters["newest_period"] = self.newest
        node.counters["unreviewed_positives"] = self.unreviewed_positives
        node.counters["rows_at_cut"] = self._rows_at_cut

    def restore(self, node: Node) -> None:
        self.cells = ScoreCells(node.arrays["edges"].astype(np.float64))
        self.codes = node.arrays["codes"].astype(np.intp)
        is_ascending = np.all(self.cells.edges[1:] > self.cells.edges[:-1])
        require(is_ascending and np.all(np.diff(self.codes) > 0), "its cells are not in order")
        shape = len(LabelStatus), len(self.codes), self._periods.kept, len(self.cells.lows)
        self.counts = np.zeros(shape, np.int32)
        places = node.arrays["count_places"].astype(np.intp)
        require(np.all((places >= 0) & (places < self.counts.size)), "a count has no cell")
        self.counts.reshape(-1)[places] = node.arrays["counts"]
        self.newest = float(node.counters["newest_period"])
        self.unreviewed_positives = int(node.counters["unreviewed_positives"])
        self._rows_at_cut = int(node.counters["rows_at_cut"])
        self._has_rows_ahead = True

    def _places_of(self, codes: Array) -> Indices:
        """Return the place of each group in the counts, making one for a new group."""
        new_codes = np.setdiff1d(np.flatnonzero(np.bincount(codes)), self.codes, assume_unique=True)
        if len(new_codes):
            places = self.codes.searchsorted(new_codes)
            self.codes = np.insert(self.codes, places, new_codes)
            self.counts = np.ascontiguousarray(np.insert(self.counts, places, 0, axis=1))
        place_by_code = np.zeros(self.codes.max(initial=0) + 1, np.intp)
        place_by_code[self.codes] = np.arange(len(self.codes))
        return place_by_code.take(codes)


def _settled_rows(
    windows: Mapping[int, WindowedPR], periods: ReviewPeriods, first_period: int
) -> list[_SettledCounts]:
    """Return the rows of each group's settled window, from a period on."""
    found = []
    for code, window in windows.items():
        step = window._settings["step"]
        for pane, rows in window._sorted_panes():
            period = periods.number_of((pane + 0.5) * step)
            if period < first_period:
                continue
            curve = rows._counted_curve()
            by_status = {
                LabelStatus.POSITIVE: curve.positive_runs,
                LabelStatus.NEGATIVE: curve.negative_runs,
            }
            if curve.unlabelled is not None:
                by_status[LabelStatus.NEVER_LABELLED] = curve.unlabelled.counts.unlabelled
            for status, runs in by_status.items():
                found += [_SettledCounts(code, period, status, tally) for tally in runs.tallies]
    return found
