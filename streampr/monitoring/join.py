"""The live join: a prediction waits in a table for its label, and settles when it is mature."""

import math
import time

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.clock import Clock
from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.inputs.errors import InputError
from streampr.monitoring.events import Events
from streampr.monitoring.settings import MonitorSettings
from streampr.monitoring.table import JoinTable, LabelStatus, rounds
from streampr.monitoring.views import Views
from streampr.monitoring.watch import baselines_in
from streampr.state.node import Node
from streampr.storage import Name

REASONS = ("unlabelled", "ignored", "unmatched", "repeated", "late", "future", "full")


class LiveJoin:
    def __init__(self, settings: MonitorSettings, baseline: Accumulator | Name | None) -> None:
        self._settings = settings
        self._begin({} if baseline is None else baselines_in(baseline))
        self.dropped = dict.fromkeys(REASONS, 0)
        self._maturity, self._most = settings.maturity, settings.max_waiting
        self._negative = settings.unlabelled == "negative"

    def _begin(self, baselines: dict[str, Accumulator]) -> None:
        # A step in time as long as the horizon would empty the window, or cut short every wait.
        settings = self._settings
        horizon = max(min(settings.window, settings.maturity), settings.step)
        self.clock = Clock(horizon, stride=max(horizon / 10, 2 * settings.step))
        self.table = JoinTable()
        self.views = Views(settings, self.table, self.clock, baselines)

    def _time_before(self, events: Events) -> float:
        """Return the clock's time, having started again if the events show that it was wrong."""
        if self.clock.is_belied_by(events.times):
            self.dropped["future"] += self.clock.rows
            self._begin(self.views.watch.baselines if self.views.watch else {})
        return self.clock.now

    def follow(self, events: Events) -> None:
        """Take events as if one at a time. A prediction without a time is taken to be made now."""
        before = self._time_before(events)
        nows, refused = self.clock.follow(events.times, events.ids)
        self._take(events, nows, refused, before)

    def follow_batch(self, events: Events) -> None:
        """Take events that all have times, and have no order among them."""
        before = self._time_before(events)
        refused = self.clock.follow_batch(events.times, events.ids)
        # Each finds the clock at its own time, as none in a batch comes before another.
        nows = events.times.clip(before, self.clock.now if before > -math.inf else before)
        self._take(events, nows, refused, before)

    def advance(self, now: float) -> None:
        before = self.clock.now
        self.clock.advance(now)
        self._move_on(before, self.clock.now)
        self._sweep(before)

    def merge(self, other: "LiveJoin", saved: Node) -> None:
        """Add a join whose clock is not behind this one's. Its table is taken from `saved`."""
        if self.table.overlaps(saved):
            raise InputError("The same id waits in both monitors, so they cannot be merged.")
        if not self.views.groups.has_room_for(other.views.groups):
            raise InputError("The two monitors have more groups than one can hold.")
        self.advance(other.clock.now)
        self.clock.merge(other.clock)
        codes = self.views.groups.merge(other.views.groups)
        recoded = [codes.get(code, 0) for code in range(max(codes, default=0) + 1)]
        slots = self.table.add(saved, np.array(recoded, np.int32).take)
        self.views.merge(other.views, codes, slots[~np.isnan(self.table.score[slots])])
        self.dropped = {name: count + other.dropped[name] for name, count in self.dropped.items()}

    def restore(self, node: Node) -> None:
        self.dropped = {reason: int(node.counters["dropped"][reason]) for reason in REASONS}
        self.table.add(node)
        self.views.restore(node)
        self._move_on(self.clock.now, self.clock.now)

    def _move_on(self, before: float, start: float) -> None:
        """Bring the views to the clock's time, which was `before`, and began at `start`."""
        if self.clock.now == -math.inf:
            return
        if self.clock.now > before:
            self.views.silent_until = -math.inf
        if before == -math.inf:
            self.table.set_times(np.flatnonzero(np.isnan(self.table.time)), start)
        self.views.move_to(self.clock.now)

    def _take(self, events: Events, nows: Floats, refused: Bools, before: float) -> None:
        """Join events, given the time that each found on the clock."""
        started, refused = nows > -math.inf, refused & ~np.isnan(events.scores)
        start = float(nows[started].min(initial=self.clock.now))
        self._move_on(before, start)
        arrivals = np.where(started, nows, start if start > -math.inf else math.nan)
        times = np.where(np.isnan(events.times), np.where(started, nows, time.time()), events.times)
        predicted, groups = ~np.isnan(events.scores) & ~refused, np.zeros(len(nows), np.int32)
        names = events.groups._replace(codes=events.groups.codes[predicted])
        groups[predicted] = self.views.groups.admit(names, times[predicted])
        self.dropped["future"] += int(refused.sum())
        (rows,) = np.nonzero(~refused & (groups >= 0))
        slots = self.table.slots(events.ids[rows], self._most)
        rows, slots = rows[slots >= 0], slots[slots >= 0]
        self.dropped["full"] += len(nows) - len(rows) - int(refused.sum())

        columns: list[Array] = [*events[1:3], times, groups, events.units]
        columns += [events.probabilities, nows, arrivals]
        self.views.has_probabilities |= bool(events.probabilities.any())
        for some in rounds(slots):  # Events of different ids have no bearing on each other.
            self._join(slots[some], *(column[rows[some]] for column in columns))
        self.table.remove(np.unique(slots[self.table.time[slots] == math.inf]))
        self._sweep(before)

    def _join(
        self,
        slots: Indices,
        scores: Floats,
        statuses: Array,
        times: Floats,
        groups: Array,
        units: Array,
        probabilities: Floats,
        nows: Floats,
        arrivals: Floats,
    ) -> None:
        """Apply one event to each of several slots."""
        table, views, cutoffs = self.table, self.views, nows - self._maturity
        matured = slots[table.time[slots] <= cutoffs]
        self._settle(matured)
        table.blank(matured)

        predicted, known = ~np.isnan(scores), ~np.isnan(table.score[slots])
        late = predicted & ~known & (times <= cutoffs)
        new = predicted & ~known & ~late
        labelled = (statuses != LabelStatus.PENDING) & ~late
        self.dropped["late"] += int(np.count_nonzero(late))
        self.dropped["repeated"] += int(np.count_nonzero(predicted & known & ~labelled))

        views.count(slots[labelled & known], -1)
        changed = labelled & (statuses != table.status[slots])
        table.labelled[slots[changed]] = np.minimum(times[changed], arrivals[changed])
        table.status[slots[labelled]] = statuses[labelled]
        table.score[slots[new]], table.group[slots[new]] = scores[new], groups[new]
        table.unit[slots[new]] = units[new]
        drawn = (probabilities > 0) & (new | labelled)
        table.probability[slots[drawn]] = probabilities[drawn]
        table.set_times(slots[new], times[new])
        early = labelled & (table.time[slots] == math.inf)
        table.set_times(slots[early], arrivals[early])
        views.count(slots[new | (labelled & known)], 1)
        views.predicted(slots[new])

    def _sweep(self, before: float) -> None:
        if len(due := self.table.due(self.clock.now - self._maturity)):
            self._settle(due)
            self.table.remove(due)
        self.views.tidy(before, self.clock.now)

    def _settle(self, slots: Indices) -> None:
        if not len(slots):
            return
        table = self.table
        predicted = ~np.isnan(table.score[slots])
        self.dropped["unmatched"] += len(slots) - int(predicted.sum())
        slots = slots[predicted]
        statuses = table.status[slots]
        unlabelled = slots[statuses == LabelStatus.PENDING]
        self.views.count(unlabelled, -1)
        table.status[unlabelled] = LabelStatus.NEVER_LABELLED
        self.views.count(unlabelled, 1)

        ignored, lacking = statuses == LabelStatus.IGNORED, statuses == LabelStatus.PENDING
        lacking &= not self._negative
        if self.views.uses_probabilities:
            lacking |= ~ignored & (table.probability[slots] == 0)
        self.dropped["ignored"] += int(ignored.sum())
        self.dropped["unlabelled"] += int(lacking.sum())
        self.views.settle(slots[~ignored], lacking[~ignored])
