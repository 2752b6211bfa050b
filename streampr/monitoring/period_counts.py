"""A monitor's latest rows, counted by label status, group, period and score, in one array.

The tests of a review read this array, so they run no Python for each group. `Watch` keeps the
counts in step with the join table, and `observations.py` reads them.

A *cell* is a range of scores. Cells are *cut* at the live thresholds and at quantiles of the
scores, and are cut again when they have become too coarse. A *load* is many labels that come at
once, as from a nightly job.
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
"""Cells are cut where these shares of the rows score higher. AP needs fine cells at the top."""
_NEWEST_TOP_SHARES = np.append(np.geomspace(1e-3, 0.2, 8), [0.35, 0.5, 0.75])
"""Cells are also cut at these shares of the newest period's rows, whose scores may have moved."""
_HEAVY_TIE_SHARE = 0.1
"""A score at a cut gets a cell to itself if it has over this share of the rows at or above it. A
smaller share would add cells, and a larger share would rank more tied rows as if they differed."""
_CROWDING_MARGIN = 50
"""A cell may exceed its room by so many rows, so that a few rows do not cause a new cut."""
_PERIODS_IN_A_LOAD = 2
"""A steady feed brings the labels of one period between two reviews, and a load brings more."""
_ROWS_FOR_LASTING_CELLS = 5000
"""Cells that were cut from fewer rows are cut again each time that the rows have doubled. A larger
number would give finer cells at the top, for the cost of counting the rows again more often."""


class ScoreCells(NamedTuple):
    """Ranges of scores. Cell 0 has the highest scores, and the last cell has no lower end."""

    edges: Floats
    """The lowest score of each cell but the last. Unlike the cells, the edges are ascending."""

    @staticmethod
    def from_scores(all_rows: Tally, newest_rows: Tally, thresholds: Floats) -> "ScoreCells":
        """Cut cells at quantiles of all rows and of the newest period, and at the thresholds."""
        edges = [
            _quantile_edges(all_rows, _TOP_SHARES),
            _quantile_edges(newest_rows, _NEWEST_TOP_SHARES),
            thresholds,
        ]
        return ScoreCells(np.unique(np.concatenate(edges)))

    @property
    def lows(self) -> Floats:
        """The lowest score of each cell."""
        return np.append(self.edges[::-1], -np.inf)

    @property
    def is_tie(self) -> Bools:
        """Whether each cell is so narrow that it holds only one score."""
        highs = np.append(np.inf, self.edges[::-1])
        is_tie: Bools = highs <= np.nextafter(self.lows, np.inf)
        return is_tie

    def cells_of(self, scores: Array) -> Indices:
        """Return the cell of each score."""
        return len(self.edges) - self.edges.searchsorted(scores, "right")


def _quantile_edges(rows: Tally, top_shares: Floats) -> Floats:
    """Return the scores that these shares of the rows reach, as edges of cells.

    Where such a score is a heavy tie, the next float above it is an edge too.
    """
    if not len(rows):
        return np.empty(0)
    rows = rows.distinct()
    masses = rows.masses()[::-1]  # From the highest score down.
    mass_at_or_above = masses.cumsum()
    places = mass_at_or_above.searchsorted(top_shares * mass_at_or_above[-1])
    scores = rows.scores[::-1][places].astype(np.float64)
    # A single row is no tie, whatever its share.
    is_heavy_tie = masses[places] > np.maximum(_HEAVY_TIE_SHARE * mass_at_or_above[places], 1)
    return np.append(scores, np.nextafter(scores[is_heavy_tie], np.inf))


class _SettledScores(NamedTuple):
    """The scores of some settled rows that share a group, a period and a label status."""

    code: int
    period: int
    status: LabelStatus
    tally: Tally


class PeriodCounts:
    """The counts of the rows in the periods that are kept, whether they wait or have settled.

    In its methods, `waiting_slots` are the slots of the join table's counted predictions, and
    `windows` has the window of each group's settled rows, by the group's code.
    """

    def __init__(self, periods: ReviewPeriods, table: JoinTable, thresholds: Floats) -> None:
        self._periods = periods
        self._table = table
        self._thresholds = thresholds
        self.cells = ScoreCells(thresholds)
        self.codes: Indices = np.empty(0, np.intp)
        """The code of each group in `counts`, ascending."""
        shape = len(LabelStatus), 0, periods.kept_count, len(thresholds) + 1
        self.counts = np.zeros(shape, np.int32)
        """The axes are (label status, group, period, cell), with the oldest period first."""
        self.newest_period = -math.inf
        """The number of the last period in `counts`, or minus infinity until time has started."""
        self.unreviewed_positives = 0
        """How many positives were counted since the last review, outside the newest period."""
        self._rows_at_cut = 0
        """How many rows the present cells were cut from."""
        self._has_rows_ahead = False
        """Whether some waiting rows may lie after the newest period, and so are not yet counted."""

    @property
    def oldest_period(self) -> int:
        """The number of the first period in `counts`."""
        return int(self.newest_period) - self._periods.kept_count + 1

    def count(self, slots: Indices, *, sign: int) -> None:
        """Count rows as they stand in the table, or with a sign of -1 take them away."""
        if not len(slots):
            return
        if self.newest_period == -math.inf:
            self._has_rows_ahead = True
            return
        table = self._table
        periods = table.time[slots] // self._periods.length
        is_ahead = periods > self.newest_period
        self._has_rows_ahead |= bool(is_ahead.any())

        is_kept = ~is_ahead & (periods >= self.oldest_period)
        slots = slots[is_kept]
        periods = periods[is_kept]
        statuses = table.status[slots]
        group_places = self._find_or_add_groups(table.group[slots])
        period_places = periods.astype(np.intp) - self.oldest_period
        cells = self.cells.cells_of(table.score[slots])
        places = statuses, group_places, period_places, cells
        flat_places = np.ravel_multi_index(places, self.counts.shape)
        np.add.at(self.counts.reshape(-1), flat_places, np.int32(sign))

        is_earlier = periods < self.newest_period
        earlier_positives = int(np.sum(statuses[is_earlier] == LabelStatus.POSITIVE))
        self.unreviewed_positives += sign * earlier_positives

    def move_to(self, now: float, find_waiting_slots: Callable[[], Indices]) -> None:
        """Make the period that holds `now` the newest, and drop the periods that are too old.

        Rows that lay ahead of the newest period are counted once their period has come.
        `find_waiting_slots` scans the table, so it is called only if there may be such rows.
        """
        previous_newest = self.newest_period
        newest = self._periods.number_of(now)
        if newest <= previous_newest:
            return
        kept_count = self._periods.kept_count
        staying_count = int(max(kept_count - (newest - previous_newest), 0))
        moved = np.zeros_like(self.counts)
        moved[:, :, :staying_count] = self.counts[:, :, kept_count - staying_count :]
        self.counts = moved
        self.newest_period = newest

        if self._has_rows_ahead:
            self._has_rows_ahead = False  # `count` sets it again if rows are still ahead.
            slots = find_waiting_slots()
            was_ahead = self._table.time[slots] // self._periods.length > previous_newest
            self.count(slots[was_ahead], sign=1)

    def forget(self, code: int) -> None:
        """Drop the counts of the group with this code."""
        is_kept = self.codes != code
        self.codes = self.codes[is_kept]
        # `count` writes through a flat view, which only a contiguous array has.
        self.counts = np.ascontiguousarray(self.counts[:, is_kept])

    def counts_with_total(self, codes: Iterable[int]) -> Array:
        """Return a new array with the axes of `counts`: all rows first, and then these groups."""
        places = self._find_or_add_groups(np.fromiter(codes, np.intp))
        all_rows = self.counts.sum(axis=1, keepdims=True, dtype=np.int32)
        return np.concatenate([all_rows, self.counts[:, places]], axis=1)

    @property
    def has_unreviewed_load(self) -> bool:
        """Whether the labels of several periods have come since the last review."""
        positives_by_period = self.counts[LabelStatus.POSITIVE].sum(axis=(0, 2))
        periods_with_positives = max(np.count_nonzero(positives_by_period), 1)
        mean_positives = positives_by_period.sum() / periods_with_positives
        return bool(self.unreviewed_positives > _PERIODS_IN_A_LOAD * mean_positives)

    @property
    def needs_new_cells(self) -> bool:
        """Whether the cells are too coarse for the scores of the newest period."""
        newest = self.counts[:, :, -1].sum(axis=1)  # The axes are (label status, cell).
        rows_by_cell = newest.sum(axis=0)
        if not rows_by_cell.any():
            return False
        was_cut_from_few = self._rows_at_cut < _ROWS_FOR_LASTING_CELLS
        if was_cut_from_few and self.counts.sum() >= 2 * self._rows_at_cut:
            return True

        # A cell has room for twice the rows above it plus the period's positives, but never for
        # over half of the period's rows. A tie cannot be cut, however many rows it has.
        rows_above = rows_by_cell.cumsum() - rows_by_cell
        positives = newest[LabelStatus.POSITIVE].sum()
        room = np.minimum(2 * rows_above + positives, rows_by_cell.sum() / 2)
        is_crowded = rows_by_cell > room + _CROWDING_MARGIN
        return bool(np.any(is_crowded & ~self.cells.is_tie))

    def cut_new_cells(
        self, waiting_slots: Indices, windows: Mapping[int, WindowedPR], window_start: float
    ) -> None:
        """Cut new cells, and count the rows again from the table and the settled windows.

        The windows begin at the time `window_start`, so they lack the scores of earlier periods.
        There, the rows of each old cell move together to the new cell of its lowest score.
        """
        first_whole_period = math.ceil(window_start / self._periods.length)
        early_period_count = max(first_whole_period - self.oldest_period, 0)
        self.count(waiting_slots, sign=-1)  # Only the settled rows remain.
        early_counts = self.counts[:, :, :early_period_count]
        old_cells = self.cells

        settled = _settled_scores(windows, self._periods, first_whole_period)
        self._cut_and_count(waiting_slots, settled)
        for old_cell, new_cell in enumerate(self.cells.cells_of(old_cells.lows)):
            self.counts[:, :, :early_period_count, new_cell] += early_counts[..., old_cell]

    def rebuild(self, waiting_slots: Indices, windows: Mapping[int, WindowedPR]) -> None:
        """Discard the counts, and count only what the table and the settled windows hold."""
        settled = _settled_scores(windows, self._periods, self.oldest_period)
        self._cut_and_count(waiting_slots, settled)

    def _cut_and_count(self, waiting_slots: Indices, settled: list[_SettledScores]) -> None:
        """Cut new cells from these rows, and replace the counts with the counts of these rows."""
        kept = [rows for rows in settled if self.oldest_period <= rows.period <= self.newest_period]
        self._cut_cells(waiting_slots, kept)

        cell_count = len(self.cells.lows)
        self.counts = np.zeros((*self.counts.shape[:-1], cell_count), np.int32)
        self.count(waiting_slots, sign=1)
        group_places = self._find_or_add_groups(np.array([rows.code for rows in kept], np.intp))
        for group_place, rows in zip(group_places, kept, strict=True):
            cells = self.cells.cells_of(rows.tally.scores)
            masses = np.bincount(cells, weights=rows.tally.masses(), minlength=cell_count)
            period_place = rows.period - self.oldest_period
            self.counts[rows.status, group_place, period_place] += masses.round().astype(np.int32)

    def _cut_cells(self, waiting_slots: Indices, settled: list[_SettledScores]) -> None:
        """Replace the cells with cells that are cut from the scores of these rows."""
        scores = self._table.score[waiting_slots]
        is_newest = self._table.time[waiting_slots] // self._periods.length == self.newest_period
        all_settled = [rows.tally for rows in settled]
        newest_settled = [rows.tally for rows in settled if rows.period == self.newest_period]
        all_rows = Tally.merged([Tally.from_rows(scores.copy()), *all_settled])
        newest_rows = Tally.merged([Tally.from_rows(scores[is_newest]), *newest_settled])
        self.cells = ScoreCells.from_scores(all_rows, newest_rows, self._thresholds)
        self._rows_at_cut = int(all_rows.total)

    def can_take_over(self, other: "PeriodCounts") -> bool:
        """Say whether nothing is counted here, and `other` has the same periods and thresholds."""
        return (
            not len(self.codes)
            and self._periods == other._periods
            and self.newest_period == other.newest_period
            and np.array_equal(self._thresholds, other._thresholds)
        )

    def take_over(self, other: "PeriodCounts", new_codes: Mapping[int, int]) -> None:
        """Copy another monitor's counts. `new_codes` maps its groups' codes to the codes here."""
        codes = np.array([new_codes[code] for code in other.codes.tolist()], np.intp)
        order = codes.argsort()
        self.codes = codes[order]
        self.counts = np.ascontiguousarray(other.counts[:, order])
        self.cells = other.cells
        self._rows_at_cut = other._rows_at_cut
        self.unreviewed_positives = other.unreviewed_positives
        self._has_rows_ahead = other._has_rows_ahead

    def copy(self) -> "PeriodCounts":
        """Return a copy that later events do not change. It shares the join table."""
        duplicate = copy(self)
        duplicate.counts = self.counts.copy()
        return duplicate

    def store(self, node: Node) -> None:
        """Write the counts into a checkpoint's node, leaving out the zeros."""
        flat_places = np.flatnonzero(self.counts)
        node.arrays["edges"] = self.cells.edges
        node.arrays["codes"] = self.codes.astype(np.float64)
        node.arrays["count_places"] = flat_places.astype(np.float64)
        node.arrays["counts"] = self.counts.reshape(-1)[flat_places]
        node.counters["newest_period"] = self.newest_period
        node.counters["unreviewed_positives"] = self.unreviewed_positives
        node.counters["rows_at_cut"] = self._rows_at_cut

    def restore(self, node: Node) -> None:
        """Read what `store` wrote."""
        self.cells = ScoreCells(node.arrays["edges"].astype(np.float64))
        self.codes = node.arrays["codes"].astype(np.intp)
        edges_ascend = np.all(self.cells.edges[1:] > self.cells.edges[:-1])
        codes_ascend = np.all(np.diff(self.codes) > 0)
        require(edges_ascend and codes_ascend, "its cells are not in order")

        shape = len(LabelStatus), len(self.codes), self._periods.kept_count, len(self.cells.lows)
        self.counts = np.zeros(shape, np.int32)
        flat_places = node.arrays["count_places"].astype(np.intp)
        is_inside = (flat_places >= 0) & (flat_places < self.counts.size)
        require(np.all(is_inside), "a count has no cell")
        self.counts.reshape(-1)[flat_places] = node.arrays["counts"]

        self.newest_period = float(node.counters["newest_period"])
        self.unreviewed_positives = int(node.counters["unreviewed_positives"])
        self._rows_at_cut = int(node.counters["rows_at_cut"])
        self._has_rows_ahead = True  # It is not stored, so the next move looks for such rows.

    def _find_or_add_groups(self, codes: Array) -> Indices:
        """Return each code's place on the group axis. A new group makes `counts` a new array."""
        distinct_codes = np.flatnonzero(np.bincount(codes))
        new_codes = np.setdiff1d(distinct_codes, self.codes, assume_unique=True)
        if len(new_codes):
            places = self.codes.searchsorted(new_codes)
            self.codes = np.insert(self.codes, places, new_codes)
            self.counts = np.ascontiguousarray(np.insert(self.counts, places, 0, axis=1))
        place_by_code = np.zeros(self.codes.max(initial=0) + 1, np.intp)
        place_by_code[self.codes] = np.arange(len(self.codes))
        return place_by_code.take(codes)


def _settled_scores(
    windows: Mapping[int, WindowedPR], periods: ReviewPeriods, first_period: int
) -> list[_SettledScores]:
    """Return the scores in each group's settled window, from the period with this number on."""
    settled = []
    for code, window in windows.items():
        step = window._settings["step"]
        for pane, rows in window._sorted_panes():
            # The middle of the pane is safe from rounding, which its start is not.
            period = periods.number_of((pane + 0.5) * step)
            if period < first_period:
                continue
            curve = rows._counted_curve()
            runs_by_status = {
                LabelStatus.POSITIVE: curve.positive_runs,
                LabelStatus.NEGATIVE: curve.negative_runs,
            }
            if curve.unlabelled is not None:
                runs_by_status[LabelStatus.NEVER_LABELLED] = curve.unlabelled.counts.unlabelled
            for status, runs in runs_by_status.items():
                settled += [
                    _SettledScores(code=code, period=period, status=status, tally=tally)
                    for tally in runs.tallies
                ]
    return settled
