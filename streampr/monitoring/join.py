"""The live join: a prediction waits in a table for its label, and settles when it is mature."""

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.clock import Clock
from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.inputs.errors import InputError
from streampr.monitoring.baselines import load_baselines
from streampr.monitoring.events import Events
from streampr.monitoring.owners import owners_of
from streampr.monitoring.settings import MonitorSettings
from streampr.monitoring.table import JoinTable, LabelStatus, rounds
from streampr.monitoring.views import Views
from streampr.state.node import Node
from streampr.storage import Name

REASONS = ("unlabelled", "ignored", "unmatched", "repeated", "late", "future", "full")


class _Arrivals(NamedTuple):
    """Events as the join applies them."""

    slots: Indices
    scores: Floats
    statuses: Array
    times: Floats
    groups: Array
    owners: Array
    units: Array
    probabilities: Floats
    cutoffs: Floats
    """The latest time of a row that had settled when the event came."""
    arrivals: Floats

    def at(self, rows: Indices | Bools | slice) -> "_Arrivals":
        return _Arrivals._make(column[rows] for column in self)


class LiveJoin:
    def __init__(self, settings: MonitorSettings, baseline: Accumulator | Name | None) -> None:
        self._settings = settings
        self._begin({} if baseline is None else load_baselines(baseline))
        self.dropped = dict.fromkeys(REASONS, 0)
        self._maturity, self._most = settings.maturity, settings.max_waiting
        self._negative = settings.unlabelled == "negative"

    def _begin(self, baselines: dict[str, Accumulator]) -> None:
        # A step in time as long as the horizon would empty the window, or cut short every wait.
        settings = self._settings
        horizon = max(min(settings.window, settings.maturity), settings.step)
        self.clock = Clock(horizon, stride=max(horizon / 10, 2 * settings.step))
        self.table = JoinTable()
        self.labels_name_groups = False
        """Until a label names its group, a prediction in a further slot counts as a repeat."""
        self.views = Views(settings, self.table, self.clock, self._counted_slots, baselines)

    def _time_before(self, events: Events) -> float:
        """Return the clock's time, having started again if the events show that it was wrong."""
        if self.clock.had_false_start(events.times):
            self.dropped["future"] += self.clock.rows
            self._begin(self.views.watch.baselines)
        return self.clock.now

    def follow(self, events: Events) -> None:
        """Take events as if one at a time. A prediction without a time is taken to be made now."""
        before = self._time_before(events)
        nows, refused = self.clock.follow(events.times, events.ids)
        for rows, earlier in self._by_period(before, nows, events.ids):
            some = events.at(rows)
            self._note_labels(some, nows[rows], refused[rows])
            self._take(some, nows[rows], refused[rows], earlier)

    def follow_batch(self, events: Events) -> None:
        """Take events that all have times, and have no order among them."""
        before = self._time_before(events)
        refused = self.clock.follow_batch(events.times, events.ids)
        reached = events.times.clip(before, self.clock.now)
        for rows, earlier in self._by_period(before, reached, events.ids):
            some = events.at(rows)
            # Each finds the clock at its own time, as none in a batch comes before another.
            nows = some.times.clip(earlier, self.clock.now if earlier > -math.inf else earlier)
            # The events are all of one kind, so only their times need to be put in order.
            self._note_labels(some, np.sort(nows), refused[rows][some.times.argsort()])
            self._take(some, nows, refused[rows], earlier)

    def _by_period(
        self, before: float, reached: Floats, ids: Array
    ) -> Iterator[tuple[Indices | slice, float]]:
        """Yield the events of each period, and the time before them, reviewing alarms in between.

        `reached` is the time to which each event took the clock. The clock is turned back, so that
        a review finds the monitor as it would be if the batch had ended there.
        """
        end = self.clock.now
        parts = self.views.watch.periods.split_events(reached, ids)
        try:
            for rows in parts:
                now = end if rows is parts[-1] else float(reached[rows].max())
                before = self._review_before(before, now)
                self.clock.now = max(now, before)
                yield rows, before
                before = self.clock.now
        finally:
            self.clock.now = end

    def _review_before(self, before: float, now: float) -> float:
        """Review the alarms if a period ends between two times, and return the time reached."""
        if before == -math.inf:
            return before
        last_moment = self.views.watch.periods.last_moment_of(before)
        if now <= last_moment:
            return before
        self.clock.now = last_moment
        self._move_on(before, last_moment)
        self._sweep()
        self.views.review()
        return last_moment

    def _note_labels(self, events: Events, nows: Floats, refused: Bools) -> None:
        if len(nows):
            is_label = (events.statuses != LabelStatus.PENDING) & ~refused
            self.views.stops.follow(nows, is_label, ~np.isnan(events.scores) & ~refused)

    def advance(self, now: float) -> None:
        before = self._review_before(self.clock.now, now)
        self.clock.advance(now)
        self._move_on(before, self.clock.now)
        self._sweep()

    def merge(self, other: "LiveJoin", saved: Node) -> None:
        """Add a join whose clock is not behind this one's. Its table is taken from `saved`."""
        if self.table.overlaps(saved):
            raise InputError("The same id waits in both monitors, so they cannot be merged.")
        if not self.views.groups.has_room_for(other.views.groups):
            raise InputError("The two monitors have more groups than one can hold.")
        if self.labels_name_groups and not other.labels_name_groups:
            other._join_by_group(-math.inf)
        if other.labels_name_groups and not self.labels_name_groups:
            self._join_by_group(-math.inf)
        self.advance(other.clock.now)
        self.clock.merge(other.clock)
        codes = self.views.groups.merge(other.views.groups)
        recoded = [codes.get(code, 0) for code in range(max(codes, default=0) + 1)]
        slots = self.table.add(saved, np.array(recoded, np.int32).take)
        is_counted = ~np.isnan(self.table.score[slots])
        if not other.labels_name_groups:
            is_counted &= self.table.owner[slots] >= 0
        self.views.merge(other.views, codes, slots[is_counted], other._counted_slots())
        self.dropped = {name: count + other.dropped[name] for name, count in self.dropped.items()}

    def _counted_slots(self) -> Indices:
        """Return the slots of the predictions that the views have counted."""
        slots = self.table.predictions()
        return slots if self.labels_name_groups else slots[self.table.owner[slots] >= 0]

    def restore(self, node: Node) -> None:
        self.dropped = {reason: int(node.counters["dropped"][reason]) for reason in REASONS}
        self.labels_name_groups = bool(node.counters.get("labels_name_groups"))
        self.table.add(node)
        self.views.restore(node)
        self._move_on(self.clock.now, self.clock.now)
        if self.views.watch.awaits_first_review:
            self.views.review()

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

        kept = rows if len(rows) < len(nows) else slice(None)  # A slice copies nothing.
        arrived = _Arrivals(
            slots=slots,
            scores=events.scores[kept],
            statuses=events.statuses[kept],
            times=times[kept],
            groups=groups[kept],
            owners=owners_of(events.groups, predicted)[kept],
            units=events.units[kept],
            probabilities=events.probabilities[kept],
            cutoffs=self.views.stops.cutoffs(nows[kept]),
            arrivals=arrivals[kept],
        )
        self.views.has_probabilities |= bool(events.probabilities.any())
        if not self.labels_name_groups:
            names_group = (arrived.statuses != LabelStatus.PENDING) & (arrived.owners != 0)
            if names_group.any():
                first = int(names_group.argmax())
                self._join_in_rounds(arrived.at(slice(first)))
                arrived = arrived.at(slice(first, None))
                self._join_by_group(float(arrived.cutoffs.min()))
        self._join_in_rounds(arrived)
        self._remove_blank(slots)
        self._sweep()

    def _join_in_rounds(self, events: _Arrivals) -> None:
        for some in rounds(events.slots):  # Events of different ids have no bearing on each other.
            of_round = events.at(some)
            self._end_waits(of_round)
            if of_round.owners.any() and (is_further := self._are_further(of_round)).any():
                self._join_further(of_round.at(is_further))
                of_round = of_round.at(~is_further)
            self._join(of_round)

    def _end_waits(self, events: _Arrivals) -> None:
        """Settle the rows in these slots that were mature when the events came."""
        matured = events.slots[self.table.time[events.slots] <= events.cutoffs]
        if len(matured):
            self._settle(matured)
            self.table.blank(matured)

    def _remove_blank(self, slots: Indices) -> None:
        self.table.remove(np.unique(slots[self.table.time[slots] == math.inf]))

    def _are_further(self, events: _Arrivals) -> Bools:
        """Return which events name another group than the one that holds their id's own slot."""
        table = self.table
        holders = table.owner[events.slots]
        differs = (events.owners != 0) & (events.owners != holders)
        is_further: Bools = differs & (holders != 0)
        if table.has_further_slots:
            # A group keeps its further slot when the first group's row has settled.
            rows = np.flatnonzero(differs & (holders == 0))
            rows = rows[table.holds_further(events.slots[rows], events.owners[rows])]
            if len(rows):
                slots = table.further_slots(events.slots[rows], events.owners[rows], self._most)
                is_further[rows] = table.time[slots] > events.cutoffs[rows]
        return is_further

    def _join_further(self, events: _Arrivals) -> None:
        slots = self.table.further_slots(events.slots, events.owners, self._most)
        self.dropped["full"] += int(np.count_nonzero(slots < 0))
        events = events._replace(slots=slots, owners=-events.owners).at(slots >= 0)
        self._end_waits(events)
        if self.labels_name_groups:
            self._join(events)
        else:
            self._keep_repeats(events)
        self._remove_blank(events.slots)

    def _keep_repeats(self, events: _Arrivals) -> None:
        """Keep other groups' predictions uncounted, in case labels come that name their groups."""
        table = self.table
        self.dropped["repeated"] += len(events.slots)
        new = events.at(np.isnan(table.score[events.slots]) & (events.times > events.cutoffs))
        table.score[new.slots] = new.scores
        table.group[new.slots] = new.groups
        table.owner[new.slots] = new.owners
        table.unit[new.slots] = new.units
        table.probability[new.slots] = new.probabilities
        table.set_times(new.slots, new.times)

    def _join_by_group(self, cutoff: float) -> None:
        """Count the predictions that were kept as repeats, unless they are mature."""
        self.labels_name_groups = True
        if not self.table.has_further_slots:
            return
        slots = np.flatnonzero(self.table.owner < 0)
        is_mature = self.table.time[slots] <= cutoff
        self.table.remove(slots[is_mature])
        waiting = slots[~is_mature]
        self.dropped["repeated"] -= len(waiting)
        self.views.count(waiting, 1)
        self.views.predicted(waiting)

    def _join(self, events: _Arrivals) -> None:
        """Apply one event to each of several slots."""
        table, views = self.table, self.views
        slots, scores, statuses, times, groups, owners, units, probabilities, cutoffs, arrivals = (
            events
        )
        predicted, known = ~np.isnan(scores), ~np.isnan(table.score[slots])
        late = predicted & ~known & (times <= cutoffs)
        new = predicted & ~known & ~late
        labelled = (statuses != LabelStatus.PENDING) & ~late
        self.dropped["late"] += int(np.count_nonzero(late))
        self.dropped["repeated"] += int(np.count_nonzero(predicted & known & ~labelled))

        relabelled = slots[labelled & known]
        views.count(relabelled, -1)
        old_statuses = table.status[slots]
        changed = labelled & (statuses != old_statuses)
        table.labelled[slots[changed]] = np.minimum(times[changed], arrivals[changed])
        table.status[slots[labelled]] = statuses[labelled]
        drawn = (probabilities > 0) & (new | labelled)
        table.probability[slots[drawn]] = probabilities[drawn]
        claims = (owners != 0) & (new | (labelled & ~known))
        table.owner[slots[claims]] = owners[claims]

        follows_label = new & (old_statuses != LabelStatus.PENDING)
        views.unmatched.note_leads(arrivals[follows_label] - table.time[slots[follows_label]])
        new_slots = slots[new]
        table.score[new_slots] = scores[new]
        table.group[new_slots] = groups[new]
        table.unit[new_slots] = units[new]
        table.set_times(new_slots, times[new])
        early = labelled & (table.time[slots] == math.inf)
        table.set_times(slots[early], arrivals[early])
        views.count(np.append(new_slots, relabelled), 1)
        views.predicted(new_slots)

    def _sweep(self) -> None:
        cutoff = self.views.stops.cutoff(self.clock.now)
        if len(due := self.table.due(cutoff)):
            self._settle(due)
            self.table.remove(due)
        self.views.stops.forget(cutoff)
        self.views.tidy()

    def _settle(self, slots: Indices) -> None:
        table = self.table
        if table.has_further_slots and not self.labels_name_groups:
            slots = slots[table.owner[slots] >= 0]
        predicted = ~np.isnan(table.score[slots])
        self.dropped["unmatched"] += len(slots) - int(predicted.sum())
        self.views.count_positives(slots[table.status[slots] == LabelStatus.POSITIVE])
        slots = slots[predicted]
        in_vain = self.views.stops.waited_in_vain(table.time[slots])
        self.dropped["unlabelled"] += int(in_vain.sum())
        slots = slots[~in_vain]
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
