"""The window that ends now, where some labels are still to come."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from sortedcontainers import SortedDict

from streampr.curves.intervals import Sampled, ratio_interval, z_score
from streampr.inputs.arrays import Array, Floats, Indices
from streampr.inputs.labels import Coded
from streampr.monitoring.table import JoinTable, Status
from streampr.state.node import Node


@dataclass(frozen=True)
class RecentPoint:
    """What is known so far about flagging `score >= threshold`."""

    threshold: float
    tp: int
    fp: int
    fn: int
    tn: int
    pending: int
    """Flagged rows whose label is still to come."""
    precision_range: tuple[float, float]
    """Where precision must end up, from all of those being negative to all being positive."""
    precision_upper_limit: float
    """The upper confidence limit of precision, should they all be positive."""
    flag_rate: float = math.nan
    """The share of the predictions that are flagged."""


@dataclass(frozen=True)
class Recent:
    """The predictions of the window that ends now. Ratios are NaN where there are none."""

    predictions: int
    labelled: int
    pending: int
    """Those without a label that may yet get one."""
    coverage: float
    """`labelled / predictions`."""
    points: tuple[RecentPoint, ...]
    """One for each live threshold, ascending."""


class RecentCounts:
    """Rows counted by pane, group, thresholds passed and status, so that reading scans no rows."""

    def __init__(self, thresholds: Floats, step: float) -> None:
        self._thresholds = thresholds
        self._step = step
        self._shape = len(thresholds) + 1, len(Status)
        self._cells: SortedDict[tuple[float, int], Array] = SortedDict()
        self._oldest = self._newest = -math.inf

    def move_to(self, oldest: float, newest: float) -> None:
        self._oldest, self._newest = oldest, newest
        for key in list(self._cells.irange(None, (oldest, -1))):
            del self._cells[key]

    def count(self, table: JoinTable, slots: Indices, sign: int) -> None:
        """Add rows as they stand in the table, or with a sign of -1 take them away."""
        if not len(slots):
            return
        panes, groups = _coded(table.time[slots] // self._step), _coded(table.group[slots])
        keys, codes = _coded(panes.codes * len(groups.values) + groups.codes)
        passed = self._thresholds.searchsorted(table.score[slots], "right")
        cells = (codes * self._shape[0] + passed) * self._shape[1] + table.status[slots]
        counts = np.bincount(cells, minlength=len(keys) * math.prod(self._shape))
        for code, some in zip(keys, sign * counts.reshape(-1, *self._shape), strict=True):
            pane, group = divmod(code, len(groups.values))
            key = panes.values[pane], groups.values[group]
            if key[0] >= self._oldest:
                self._cells[key] = self._cells.get(key, 0) + some

    def by_group(self, oldest: float) -> dict[int, Array]:
        totals: dict[int, Array] = {}
        for key in self._cells.irange((oldest, -1), (self._newest + 1, -1)):
            totals[key[1]] = totals.get(key[1], 0) + self._cells[key]
        return totals

    def by_pane(self, codes: Collection[int], panes: range) -> Array:
        """Return the rows of some groups by pane, by thresholds passed or more, and by status."""
        counts = np.zeros((len(panes), *self._shape))
        for pane, code in self._cells.irange((panes.start, -1), (panes.stop, -1)):
            if code in codes:
                counts[int(pane) - panes.start] += self._cells[pane, code]
        return counts[:, ::-1].cumsum(axis=1)[:, ::-1]

    def merge(self, other: "RecentCounts", codes: Mapping[int, int]) -> bool:
        """Add another's counts under new codes, and say so, if they are for the same thresholds."""
        alike = np.array_equal(self._thresholds, other._thresholds)
        for (pane, code), counts in other._cells.items() if alike else ():
            if pane >= self._oldest and code in codes:
                self._cells[pane, codes[code]] = self._cells.get((pane, codes[code]), 0) + counts
        return alike

    def view(self, parts: list[Array], unlabelled_are_negative: bool, confidence: float) -> Recent:
        z, counts = z_score(confidence), sum(parts, np.zeros(self._shape, np.int64))
        pending, negative, positive, _, never = counts[::-1].cumsum(axis=0)[::-1].T
        predictions, waiting = int(counts.sum()), int(pending[0])
        labelled = predictions - waiting - int(never[0])
        negative = negative + never * unlabelled_are_negative
        points = []
        for at, threshold in enumerate(self._thresholds.tolist(), 1):
            tp, fp, open_ = int(positive[at]), int(negative[at]), int(pending[at])
            flagged = tp + fp + open_ or math.nan
            hits, misses = (Sampled(rows, rows, 1.0) for rows in (tp + open_, fp))
            _, limit = ratio_interval(hits, misses, z)
            rest = int(positive[0]) - tp, int(negative[0]) - fp
            reach = tp / flagged, (tp + open_) / flagged
            rate = int(counts[at:].sum()) / (predictions or math.nan)
            points.append(RecentPoint(threshold, tp, fp, *rest, open_, reach, float(limit), rate))
        coverage = labelled / (predictions or math.nan)
        return Recent(predictions, labelled, waiting, coverage, tuple(points))

    def store(self, node: Node) -> None:
        node.arrays["recent_keys"] = np.array(list(self._cells), np.float64).reshape(-1)
        node.arrays["recent_counts"] = np.array(list(self._cells.values()), np.float64).reshape(-1)

    def restore(self, node: Node) -> None:
        keys = [(pane, int(group)) for pane, group in node.arrays["recent_keys"].reshape(-1, 2)]
        counts = node.arrays["recent_counts"].astype(np.int64).reshape(-1, *self._shape)
        self._cells.update(zip(keys, counts, strict=True))


def _coded(column: Array) -> Coded:
    """Code a column that usually has one value, which needs no sort."""
    if column.min() == column.max():
        return Coded(column[:1].tolist(), np.zeros(len(column), np.intp))
    return Coded.of(column, "rows")
