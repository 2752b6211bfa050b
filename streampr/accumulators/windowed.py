"""`WindowedPR`, the curve of the latest stretch of event time.

It is a container whose members are *panes* of time. `clock.py` says how far time has come.
"""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from streampr.accumulators.base import Accumulator, Attributes, Binary, Settings
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.buffered import Buffered, as_template
from streampr.accumulators.clock import Clock
from streampr.accumulators.container import Container
from streampr.accumulators.extras import extra_columns, with_extras
from streampr.accumulators.prepared import Prepared, TimedRows
from streampr.accumulators.splitting import split
from streampr.inputs.arrays import Floats, as_array
from streampr.inputs.batch import Batch, Checked, Totals
from streampr.inputs.days import with_days_for_window
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Key, as_key
from streampr.inputs.labels import Categorical
from streampr.inputs.times import as_duration, as_time, as_times
from streampr.state.node import Node, require

if TYPE_CHECKING:
    from sortedcontainers import SortedDict

MAX_PANES = 100_000
"""A day in panes of a second fits. More panes would take long to merge at each reading."""
_NO_PANE = -math.inf
"""The key of the rows that are dropped. It is also the newest pane before any row has come."""


def _sorted_dict(panes: Iterable[tuple[Key, Buffered]]) -> "SortedDict[Key, Buffered]":
    from sortedcontainers import SortedDict  # Here, so that a `Decision` needs only NumPy.

    by_key: SortedDict[Key, Buffered] = SortedDict()
    by_key.update(panes)
    return by_key


class _MergedPanes(NamedTuple):
    """Some panes merged into one accumulator, which serves until one of them changes."""

    contents: list[tuple[Key, Totals]]
    """Each pane's key, and its totals when the panes were merged."""
    total: Buffered


class WindowedPR(Container[Buffered], kind="windowed"):
    """A precision-recall curve over the latest stretch of time.

    Rows are filed by their times in *panes*, which are one step long and aligned to the epoch. A
    pane's key is its start divided by the step. The window is the newest pane and those before it.

    A row that is more than a window ahead, or ahead of this machine's clock, goes to its pane
    without moving the window. A second such row moves the window. A row that is more than a window
    ahead and also ahead of the clock is dropped.

    Where the window's rows span a week or more, its intervals allow for the scatter between days.

    Args:
        window: The length of the window, as text such as "90m", a timedelta or seconds.
        step: The length of a pane. It must divide the window.
        template: An empty accumulator to copy for each pane; by default a `HistogramPR`.

    >>> pr = WindowedPR("2h", "1h")
    >>> pr.update([0, 1, 0], [0.9, 0.8, 0.1], times=[0, 3600, 3700])
    >>> pr.curve().average_precision
    0.5
    >>> pr.advance(7200)
    >>> pr.curve().average_precision
    1.0
    """

    _clock: Clock
    _dropped: int
    _members: "SortedDict[Key, Buffered]"
    _older: list[_MergedPanes]
    """The panes before the newest, as last merged.

    It is a list of one item, so that a copy from `_copy_to_read` can renew it for this window too.
    """
    _read_elsewhere: frozenset[Key]
    """The panes that another window reads too, and that are copied before they are changed."""

    def __init__(
        self, window: object = "24h", step: object = "1h", template: Buffered | None = None
    ) -> None:
        self._window = as_duration(window, "window")
        self._step = as_duration(step, "step")
        self._pane_count = round(self._window / self._step)
        step_divides_window = math.isclose(self._pane_count * self._step, self._window)
        if not step_divides_window or self._pane_count > MAX_PANES:
            raise InputError(
                f"A window of {self._window:.15g} s is {self._window / self._step:.6g} steps.",
                f"Give a `step=` that divides it, into at most {MAX_PANES:,}.",
            )
        super().__init__(as_template(HistogramPR() if template is None else template))

    @property
    def rows(self) -> int:
        """The number of rows in the window."""
        return sum(pane.rows for _, pane in self.items())

    @property
    def dropped(self) -> int:
        """The number of rows that came too late for the window, or from far in the future."""
        return self._dropped

    def update(
        self,
        labels: object,
        scores: object,
        *,
        times: object,
        weights: object = None,
        units: object = None,
        amounts: object = None,
    ) -> None:
        """Add rows to their panes, in any order. A bad value raises, and no row is counted.

        Args:
            labels: The true class of each row.
            scores: The model's score for each row.
            times: A datetime (UTC if it names no zone) or epoch seconds for each row, or one for
                all.
            weights: A weight for each row, or one for all.
            units: The unit of each row, as for `ExactPR.update`.
            amounts: What each row is worth, as for `ExactPR.update`.
        """
        scores = as_array(scores, "scores")
        extras = extra_columns(scores, units=units, amounts=amounts)
        [batch] = with_extras([self._check_cells(labels, scores, weights)], extras)
        seconds = as_times(times, scores, batch.kept)
        self._apply_update(weights, self._add_timed_batch, batch, seconds)

    def advance(self, now: object) -> None:
        """Move the window on to a time, as when traffic has stopped. It never moves back.

        Args:
            now: A datetime, or epoch seconds.
        """
        self._atomically(self._advance, as_time(now))

    def keys(self) -> list[Key]:
        """Return the keys of the window's panes that have rows, oldest first."""
        with self._lock:
            return list(self._members.irange(None, self._newest_pane))

    def items(self) -> list[tuple[Key, Buffered]]:
        """Return the window's panes that have rows, oldest first."""
        with self._lock:
            return [(key, self._members[key]) for key in self.keys()]

    def _sorted_panes(self) -> list[tuple[int, Buffered]]:
        """Return the `items`, whose keys are all whole numbers."""
        return [(key, pane) for key, pane in self.items() if isinstance(key, int)]

    def __getitem__(self, key: Key) -> Buffered:
        """Return the accumulator of a pane. It goes on to see later updates."""
        with self._lock:
            return self._members[as_key(key)]

    def __len__(self) -> int:
        return len(self.keys())

    def _leaves(self) -> list[Binary]:
        return self._existing_leaves()  # Those ahead of the window too.

    def _listed_members(self) -> dict[Key, Buffered]:
        return dict(self.items())

    def total(self) -> Buffered:
        """Return a new accumulator of the window's rows.

        Only the newest pane is merged afresh, unless an older one has changed since the last read.
        """
        with self._lock:
            panes = self.items()
            older_panes = panes[:-1]
            contents = [(key, pane._totals) for key, pane in older_panes]
            [older] = self._older
            if contents != older.contents:
                older_total = self._merge_members(pane for _, pane in older_panes)
                older = _MergedPanes(contents, older_total)
                self._older[0] = older
            newest = [pane for _, pane in panes[-1:]]  # It is empty if there are no panes.
            return self._merge_members([older.total, *newest])

    def _copy_to_read(self) -> Self:
        """Return a copy for another thread to read. It shares the panes, and so is quick."""
        duplicate = object.__new__(type(self))
        with self._lock:
            self._read_elsewhere = frozenset(self._members)
            vars(duplicate).update(vars(self))
            duplicate._members = self._members.copy()
        duplicate._lock = threading.RLock()
        return duplicate

    def _member(self, key: Key) -> Buffered:
        if key in self._read_elsewhere and key in self._members:
            self._members[key] = self._members[key].copy()
            self._read_elsewhere -= {key}
        return super()._member(key)

    @property
    def _newest_pane(self) -> float:
        if self._clock.latest == -math.inf:
            return _NO_PANE
        return self._clock.latest // self._step

    def _add_timed_batch(self, batch: Batch, seconds: Floats) -> None:
        """Move the window on by the rows' times, and count the rows that then fall in it."""
        if self._clock.had_false_start(seconds):
            dropped = self._dropped + sum(pane.rows for pane in self._members.values())
            self._clear_rows()
            self._dropped = dropped
        self._totals = self._totals.plus(batch.totals)
        self._clock = copy(self._clock)  # The clock changes in place, and a rollback needs the old.
        is_refused = self._clock.follow_batch(seconds)

        batch = with_days_for_window(batch, seconds, self._window)
        rows = Checked([batch], times=np.where(is_refused, np.nan, seconds))
        self._add_without_rollback(TimedRows([rows]))
        self._drop_old_panes()

    def _advance(self, seconds: float) -> None:
        self._clock = copy(self._clock)
        self._clock.advance(seconds)
        self._drop_old_panes()

    def _split_by_member(self, chunk: Sequence[Checked]) -> Iterator[tuple[float, list[Checked]]]:
        """Yield each pane with its rows. Rows that are too old or have no time get `_NO_PANE`."""
        for rows in chunk:
            panes = np.asarray(rows.times) // self._step
            is_recent = panes > self._newest_pane - self._pane_count  # False for NaN.
            panes[~is_recent] = _NO_PANE
            distinct_panes, codes = np.unique(panes, return_inverse=True)

            [batch] = rows.batches
            if batch.unlabelled is None:  # Then only the rows that were kept have times.
                batch = batch._replace(kept=None)
            for pane, part in split(batch, Categorical(distinct_panes.tolist(), codes)):
                yield pane, [Checked([part])]

    def _drop_old_panes(self) -> None:
        last_expired_pane = self._newest_pane - self._pane_count
        expired_count = self._members.bisect_right(last_expired_pane)
        if expired_count:
            self._members = _sorted_dict(self._members.items()[expired_count:])

    def _roll_back(self, attributes: Attributes) -> None:
        # New panes went into the dict from before, and its order may be half updated.
        members = attributes["_members"]
        assert isinstance(members, dict)
        self._members = _sorted_dict(dict.items(members))
        attributes["_members"] = self._members
        super()._roll_back(attributes)

    def _prepare(self, chunk: Sequence[Checked]) -> TimedRows:
        return TimedRows(chunk)

    def _add_without_rollback(self, prepared: Prepared) -> None:
        """Count rows in their panes, and leave the window where it is."""
        assert isinstance(prepared, TimedRows)
        with self._lock:
            for pane, [rows] in self._split_by_member(prepared.chunk):
                if pane == _NO_PANE:
                    self._dropped += len(rows.batches[0].scores)
                else:
                    self._member(int(pane))._add_without_rollback(rows.batches)

    @property
    def _settings(self) -> Settings:
        return Settings(window=self._window, step=self._step) | super()._settings

    def _clear_rows(self) -> None:
        self._members = _sorted_dict([])
        self._clock = Clock(self._window)
        self._dropped = 0
        self._older = [_MergedPanes([], self._template._empty_copy())]
        self._read_elsewhere = frozenset()

    def _add_rows_of(self, other: Accumulator) -> None:
        assert isinstance(other, WindowedPR)
        super()._add_rows_of(other)
        self._clock = copy(self._clock)
        self._clock.merge(other._clock)
        self._dropped += other._dropped
        self._drop_old_panes()

    def _members_to_store(self) -> Iterable[tuple[Key, Buffered]]:
        return self._members.items()  # Those ahead of the window too.

    def _store(self, node: Node) -> None:
        super()._store(node)
        self._clock.store(node.counters)
        node.counters["dropped"] = self._dropped

    def _restore(self, node: Node) -> None:
        super()._restore(node)
        require(all(type(key) is int for key in self._members), "a pane's key is not a number")
        self._members = _sorted_dict(self._members.items())
        self._clock.restore(node.counters)
        self._dropped = int(node.counters["dropped"])
