"""The live join: a prediction waits in a table for its label, and settles when it is mature.

`Monitor` passes all events to a `LiveJoin`, which moves the clock, writes the join table, and tells
`Views` of every change. docs/reference/monitor.md states the rules, and tests/monitoring/by_hand.py
applies them one event at a time. The join gets the same result for a whole batch, in four stages:

1. The clock gives each event the time that it found. The batch is split where a period of the
   alarms ends, and the alarms are reviewed in between.
2. Each event gets its group's code, its id's slot and its *cutoff*, which is the latest time of a
   row that had settled when the event came.
3. The events are applied in *rounds*. Round n has the nth event of each id.
4. The rows that have matured are settled and removed.

`owners.py` explains the *main* and *further* slots of groups that share an id.
"""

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
from streampr.monitoring.groups import MAX_GROUPS, NO_ROOM
from streampr.monitoring.owners import NO_OWNER, owners_of
from streampr.monitoring.settings import MonitorSettings
from streampr.monitoring.table import NO_SLOT, JoinTable, LabelStatus
from streampr.monitoring.views import Views
from streampr.state.node import Node
from streampr.storage import Name

_DROP_REASONS = ("unlabelled", "ignored", "unmatched", "repeated", "late", "future", "full")
"""The keys of `Monitor.dropped`, which docs/reference/monitor.md explains."""
_STRIDES_PER_HORIZON = 10
_FEWEST_STEPS_PER_STRIDE = 2
"""In steady traffic, an event is suspect at a tenth of the horizon ahead, or at two steps if that
is more. A longer stride would let a wrong time cut more waits short, and a shorter stride would
hold the clock back at ordinary gaps."""


class _PlacedEvents(NamedTuple):
    """Events that have their slots in the join table. The other columns are as in `Events`."""

    slots: Indices
    scores: Floats
    statuses: Array
    times: Floats
    """The time of each event. An event without a time has been given the time of its arrival."""
    group_codes: Array
    """The code of each prediction's group, or 0 for an event that is only a label."""
    owners: Array
    """The owner that each event names. It is negated if the event's slot is a further slot."""
    units: Array
    probabilities: Floats
    cutoffs: Floats
    """The latest time of a row that had settled when the event came."""
    arrival_times: Floats
    """The clock's time when the event came, or NaN if the clock has yet to start."""

    def at(self, rows: Indices | Bools | slice) -> "_PlacedEvents":
        """Return the events at these places."""
        return _PlacedEvents._make(column[rows] for column in self)


class LiveJoin:
    """Joins labels to predictions. The caller must hold the monitor's lock.

    In its methods, `clock_times` has the clock's time at each event, which is minus infinity until
    the clock starts. `is_refused` marks the events whose times the clock took to be wrong.
    """

    def __init__(self, settings: MonitorSettings, baseline: Accumulator | Name | None) -> None:
        self._settings = settings
        self._start_empty(baselines={} if baseline is None else load_baselines(baseline))
        self.dropped = dict.fromkeys(_DROP_REASONS, 0)
        """How many rows or events were left out, by reason."""

    def _start_empty(self, baselines: dict[str, Accumulator]) -> None:
        """Begin with a clock that has not started, and without rows."""
        settings = self._settings
        # A jump in time as long as the horizon would empty the window, or cut short every wait.
        horizon = max(min(settings.window, settings.maturity), settings.step)
        stride = max(horizon / _STRIDES_PER_HORIZON, _FEWEST_STEPS_PER_STRIDE * settings.step)
        self.clock = Clock(horizon, stride=stride)
        self.table = JoinTable()
        self.labels_name_groups = False
        """Whether any label has named its group. Until then, a prediction in a further slot is
        kept, but is dropped as "repeated" and is not counted in the views."""
        self.views = Views(settings, self.table, self.clock, self._counted_slots, baselines)

    def _counted_slots(self) -> Indices:
        """Return the slots of the predictions that the views have counted."""
        return self._only_counted(self.table.prediction_slots())

    def _only_counted(self, slots: Indices) -> Indices:
        """Return these slots without the further slots, if those are not counted yet."""
        if self.labels_name_groups or not self.table.has_further_slots:
            return slots
        return slots[self.table.owner[slots] >= 0]

    # Stage 1: following time.

    def add_in_order(self, events: Events) -> None:
        """Take events as if one at a time. A prediction without a time is taken to be made now."""
        self._restart_after_false_start(events.times)
        time_before = self.clock.now
        clock_times, is_refused = self.clock.follow(events.times, events.ids)
        for rows, time_before_rows in self._by_period(time_before, clock_times, events.ids):
            in_period = events.take(rows)
            self._note_label_times(in_period, clock_times[rows], is_refused[rows])
            self._add_within_period(
                in_period, clock_times[rows], is_refused[rows], time_before_rows
            )

    def add_unordered(self, events: Events) -> None:
        """Take events that have no order among them.

        They must all have times, and must be all predictions or all labels.
        """
        self._restart_after_false_start(events.times)
        time_before = self.clock.now
        is_refused = self.clock.follow_batch(events.times, events.ids)
        times_reached = events.times.clip(time_before, self.clock.now)
        for rows, time_before_rows in self._by_period(time_before, times_reached, events.ids):
            in_period = events.take(rows)
            # Each event finds the clock at its own time, as no event comes before another. If the
            # clock had not started, no event finds it started.
            latest = self.clock.now if time_before_rows > -math.inf else -math.inf
            clock_times = in_period.times.clip(time_before_rows, latest)
            # The events are all of one kind, so only their times need to be put in order.
            by_time = in_period.times.argsort()
            self._note_label_times(in_period, np.sort(clock_times), is_refused[rows][by_time])
            self._add_within_period(in_period, clock_times, is_refused[rows], time_before_rows)

    def advance(self, now: float) -> None:
        """Move time on to `now` without an event, and settle the rows that mature by then."""
        time_before = self._review_if_period_ends(self.clock.now, now)
        self.clock.advance(now)
        self._catch_up_with_clock(time_before, first_time=self.clock.now)
        self._settle_due_rows()

    def _restart_after_false_start(self, times: Floats) -> None:
        """Drop all rows if these times show that the clock was wrong to start in the far future."""
        if self.clock.had_false_start(times):
            self.dropped["future"] += self.clock.rows
            self._start_empty(self.views.watch.baselines)

    def _by_period(
        self, time_before: float, times_reached: Floats, ids: Array
    ) -> Iterator[tuple[Indices | slice, float]]:
        """Yield the places of each period's events, and the clock's time before those events.

        The alarms are reviewed between the periods. The clock has already followed the whole
        batch, from `time_before`, and `times_reached` has the time to which each event took it. So
        the clock is turned back for each period, and a review finds the monitor as it would be if
        the batch had ended there.
        """
        time_after = self.clock.now
        rows_by_period = self.views.watch.periods.split_events(times_reached, ids)
        try:
            for rows in rows_by_period:
                is_last = rows is rows_by_period[-1]
                now = time_after if is_last else float(times_reached[rows].max())
                time_before = self._review_if_period_ends(time_before, now)
                self.clock.now = max(now, time_before)
                yield rows, time_before
                time_before = self.clock.now
        finally:
            self.clock.now = time_after

    def _review_if_period_ends(self, time_before: float, now: float) -> float:
        """Review the alarms at the end of the period of `time_before`, if `now` is past that end.

        Return the time that the views have reached, which is that end or else `time_before`.
        """
        if time_before == -math.inf:
            return time_before
        last_moment = self.views.watch.periods.last_moment_of(time_before)
        if now <= last_moment:
            return time_before
        self.clock.now = last_moment
        self._catch_up_with_clock(time_before, first_time=last_moment)
        self._settle_due_rows()
        self.views.review()
        return last_moment

    def _catch_up_with_clock(self, time_before: float, first_time: float) -> None:
        """Bring the views from `time_before` to the clock's time.

        If the clock has only just started, the labels that came before that get `first_time`.
        """
        if self.clock.now == -math.inf:
            return
        if self.clock.now > time_before:
            self.views.silent_until = -math.inf
        if time_before == -math.inf:
            self.table.set_times(np.flatnonzero(np.isnan(self.table.time)), first_time)
        self.views.move_to(self.clock.now)

    def _note_label_times(self, events: Events, clock_times: Floats, is_refused: Bools) -> None:
        """Tell `LabelStops` when labels and predictions came. `clock_times` must be ascending."""
        if len(clock_times):
            is_label = (events.statuses != LabelStatus.PENDING) & ~is_refused
            is_prediction = ~np.isnan(events.scores) & ~is_refused
            self.views.stops.follow(clock_times, is_label, is_prediction)

    # Stage 2: finding each event's slot.

    def _add_within_period(
        self, events: Events, clock_times: Floats, is_refused: Bools, time_before: float
    ) -> None:
        """Join events between which no review falls, and then settle the rows that are mature."""
        first_time = float(clock_times[clock_times > -math.inf].min(initial=self.clock.now))
        self._catch_up_with_clock(time_before, first_time)
        placed = self._place(events, clock_times, is_refused, first_time)
        self.views.has_probabilities |= bool(events.probabilities.any())

        remaining = placed
        if not self.labels_name_groups:
            names_group = (placed.statuses != LabelStatus.PENDING) & (placed.owners != NO_OWNER)
            if names_group.any():
                # The rules change at the first label that names its group.
                first_such_label = int(names_group.argmax())
                self._apply_in_rounds(placed.at(slice(first_such_label)))
                remaining = placed.at(slice(first_such_label, None))
                self._start_joining_by_group(cutoff=float(remaining.cutoffs.min()))
        self._apply_in_rounds(remaining)
        self._free_blank_slots(placed.slots)
        self._settle_due_rows()

    def _place(
        self, events: Events, clock_times: Floats, is_refused: Bools, first_time: float
    ) -> _PlacedEvents:
        """Give each event its id's main slot, and drop the events that cannot have a slot.

        `first_time` is the first time of the running clock among these events, if there is any.
        """
        event_count = len(clock_times)
        has_started = clock_times > -math.inf
        early_arrival_time = first_time if first_time > -math.inf else math.nan
        arrival_times = np.where(has_started, clock_times, early_arrival_time)
        default_times = np.where(has_started, clock_times, time.time())
        times = np.where(np.isnan(events.times), default_times, events.times)

        # A label is joined even if its time was refused.
        has_score = ~np.isnan(events.scores)
        is_from_future = has_score & is_refused
        is_prediction = has_score & ~is_refused
        future_count = int(is_from_future.sum())
        self.dropped["future"] += future_count

        group_codes = np.zeros(event_count, np.int32)
        names = events.groups._replace(codes=events.groups.codes[is_prediction])
        group_codes[is_prediction] = self.views.groups.admit(names, times[is_prediction])
        (rows,) = np.nonzero(~is_from_future & (group_codes != NO_ROOM))
        slots = self.table.find_slots(events.ids[rows], self._settings.max_waiting)
        has_slot = slots != NO_SLOT
        rows = rows[has_slot]
        self.dropped["full"] += event_count - len(rows) - future_count

        kept = rows if len(rows) < event_count else slice(None)  # A slice copies nothing.
        return _PlacedEvents(
            slots=slots[has_slot],
            scores=events.scores[kept],
            statuses=events.statuses[kept],
            times=times[kept],
            group_codes=group_codes[kept],
            owners=owners_of(events.groups, is_prediction)[kept],
            units=events.units[kept],
            probabilities=events.probabilities[kept],
            cutoffs=self.views.stops.cutoffs(clock_times[kept]),
            arrival_times=arrival_times[kept],
        )

    # Stage 3: applying events to their rows. Below `_apply_in_rounds`, no two events share a slot.

    def _apply_in_rounds(self, events: _PlacedEvents) -> None:
        """Apply each id's events in their order. Different ids have no bearing on each other."""
        for rows in _rounds(events.slots):
            in_round = events.at(rows)
            self._settle_rows_before(in_round)
            if in_round.owners.any():
                needs_further_slot = self._need_further_slots(in_round)
                if needs_further_slot.any():
                    self._apply_in_further_slots(in_round.at(needs_further_slot))
                    in_round = in_round.at(~needs_further_slot)
            self._apply(in_round)

    def _settle_rows_before(self, events: _PlacedEvents) -> None:
        """Settle the rows in the events' slots that were already mature when the events came."""
        matured = events.slots[self.table.time[events.slots] <= events.cutoffs]
        if len(matured):
            self._settle(matured)
            self.table.make_blank(matured)

    def _free_blank_slots(self, slots: Indices) -> None:
        """Free those of these slots that have no row, as after a late prediction."""
        is_blank = self.table.time[slots] == math.inf
        self.table.remove(np.unique(slots[is_blank]))

    def _need_further_slots(self, events: _PlacedEvents) -> Bools:
        """Return which events are for a further slot, and not for their id's main slot."""
        table = self.table
        main_owners = table.owner[events.slots]
        names_other_owner = (events.owners != NO_OWNER) & (events.owners != main_owners)
        needs_further: Bools = names_other_owner & (main_owners != NO_OWNER)
        if not table.has_further_slots:
            return needs_further

        # Once the first group's row has settled, the main slot has no owner. Another group still
        # goes to its further slot, for as long as its row there waits.
        rows = np.flatnonzero(names_other_owner & (main_owners == NO_OWNER))
        rows = rows[table.holds_further_slots(events.slots[rows], events.owners[rows])]
        if len(rows):
            further_slots = table.find_further_slots(
                events.slots[rows], events.owners[rows], self._settings.max_waiting
            )
            needs_further[rows] = table.time[further_slots] > events.cutoffs[rows]
        return needs_further

    def _apply_in_further_slots(self, events: _PlacedEvents) -> None:
        """Apply events in their owners' further slots, and not in their ids' main slots."""
        most_rows = self._settings.max_waiting
        further_slots = self.table.find_further_slots(events.slots, events.owners, most_rows)
        has_slot = further_slots != NO_SLOT
        self.dropped["full"] += int(np.count_nonzero(~has_slot))
        events = events._replace(slots=further_slots, owners=-events.owners).at(has_slot)
        self._settle_rows_before(events)
        if self.labels_name_groups:
            self._apply(events)
        else:
            self._keep_as_repeats(events)
        self._free_blank_slots(events.slots)

    def _keep_as_repeats(self, events: _PlacedEvents) -> None:
        """Keep other groups' predictions uncounted, in case labels come that name their groups."""
        table = self.table
        self.dropped["repeated"] += len(events.slots)
        is_new = np.isnan(table.score[events.slots]) & (events.times > events.cutoffs)
        new = events.at(is_new)
        table.score[new.slots] = new.scores
        table.group[new.slots] = new.group_codes
        table.owner[new.slots] = new.owners
        table.unit[new.slots] = new.units
        table.probability[new.slots] = new.probabilities
        table.set_times(new.slots, new.times)

    def _start_joining_by_group(self, cutoff: float) -> None:
        """Count the predictions that were kept as repeats, except those no later than `cutoff`."""
        self.labels_name_groups = True
        if not self.table.has_further_slots:
            return
        further_slots = np.flatnonzero(self.table.owner < 0)
        is_mature = self.table.time[further_slots] <= cutoff
        self.table.remove(further_slots[is_mature])
        waiting = further_slots[~is_mature]
        self.dropped["repeated"] -= len(waiting)
        self.views.count(waiting, sign=1)
        self.views.add_predictions(waiting)

    def _apply(self, events: _PlacedEvents) -> None:
        """Apply one event to each of several slots. A row keeps its first score and last label."""
        table = self.table
        views = self.views
        slots = events.slots
        old_statuses = table.status[slots]
        had_score = ~np.isnan(table.score[slots])
        has_score = ~np.isnan(events.scores)
        is_first_score = has_score & ~had_score
        is_late = is_first_score & (events.times <= events.cutoffs)
        sets_score = is_first_score & ~is_late
        sets_label = (events.statuses != LabelStatus.PENDING) & ~is_late
        self.dropped["late"] += int(np.count_nonzero(is_late))
        self.dropped["repeated"] += int(np.count_nonzero(has_score & had_score & ~sets_label))

        # The views count a row by its status, so a row is taken out before its status changes.
        relabelled_slots = slots[sets_label & had_score]
        views.count(relabelled_slots, sign=-1)
        # A label that only repeats the row's label leaves the time at which the label came.
        changes_label = sets_label & (events.statuses != old_statuses)
        label_times = np.minimum(events.times[changes_label], events.arrival_times[changes_label])
        table.labelled[slots[changes_label]] = label_times
        table.status[slots[sets_label]] = events.statuses[sets_label]

        sets_probability = (events.probabilities > 0) & (sets_score | sets_label)
        table.probability[slots[sets_probability]] = events.probabilities[sets_probability]
        sets_owner = (events.owners != NO_OWNER) & (sets_score | (sets_label & ~had_score))
        table.owner[slots[sets_owner]] = events.owners[sets_owner]

        # Until its prediction is written, a row's time is when its label came.
        follows_label = sets_score & (old_statuses != LabelStatus.PENDING)
        label_waits = events.arrival_times[follows_label] - table.time[slots[follows_label]]
        views.unmatched.note_waits_for_predictions(label_waits)
        new_slots = slots[sets_score]
        table.score[new_slots] = events.scores[sets_score]
        table.group[new_slots] = events.group_codes[sets_score]
        table.unit[new_slots] = events.units[sets_score]
        table.set_times(new_slots, events.times[sets_score])
        starts_row_by_label = sets_label & (table.time[slots] == math.inf)
        table.set_times(slots[starts_row_by_label], events.arrival_times[starts_row_by_label])

        views.count(np.append(new_slots, relabelled_slots), sign=1)
        views.add_predictions(new_slots)

    # Stage 4: settling.

    def _settle_due_rows(self) -> None:
        """Settle and remove all the rows that are mature at the clock's time."""
        cutoff = self.views.stops.cutoff(self.clock.now)
        due_slots = self.table.find_due_slots(cutoff)
        if len(due_slots):
            self._settle(due_slots)
            self.table.remove(due_slots)
        self.views.stops.forget(cutoff)
        self.views.forget_emptied_groups()

    def _settle(self, slots: Indices) -> None:
        """Hand mature rows to the views, and count the rows that are left out, by reason.

        The caller then erases the rows.
        """
        table = self.table
        views = self.views
        slots = self._only_counted(slots)
        has_score = ~np.isnan(table.score[slots])
        self.dropped["unmatched"] += len(slots) - int(has_score.sum())
        views.count_matches(slots[table.status[slots] == LabelStatus.POSITIVE])
        slots = slots[has_score]

        left_window = views.stops.left_window_during_stop(table.time[slots])
        self.dropped["unlabelled"] += int(left_window.sum())
        slots = slots[~left_window]

        statuses = table.status[slots]
        is_pending = statuses == LabelStatus.PENDING
        pending_slots = slots[is_pending]
        views.count(pending_slots, sign=-1)
        table.status[pending_slots] = LabelStatus.NEVER_LABELLED
        views.count(pending_slots, sign=1)

        is_ignored = statuses == LabelStatus.IGNORED
        if self._settings.unlabelled == "negative":
            is_unlabelled = np.zeros(len(slots), bool)
        else:
            is_unlabelled = is_pending
        if views.uses_probabilities:
            # A row without a probability was not drawn, so any label that it has is left out.
            is_unlabelled = is_unlabelled | (~is_ignored & (table.probability[slots] == 0))
        self.dropped["ignored"] += int(is_ignored.sum())
        self.dropped["unlabelled"] += int(is_unlabelled.sum())
        views.settle(slots[~is_ignored], is_unlabelled[~is_ignored])

    # Merging and loading.

    def merge(self, other: "LiveJoin", other_node: Node) -> None:
        """Add a join whose clock is not behind this join's clock. The other join is used up.

        `other_node` is the other monitor's checkpoint, from which the waiting rows are read.
        """
        self._require_mergeable(other, other_node)
        if self.labels_name_groups and not other.labels_name_groups:
            other._start_joining_by_group(cutoff=-math.inf)
        if other.labels_name_groups and not self.labels_name_groups:
            self._start_joining_by_group(cutoff=-math.inf)
        self.advance(other.clock.now)
        self.clock.merge(other.clock)

        new_codes = self.views.groups.merge(other.views.groups)
        # Rows that are only a label have the code 0, which stays.
        old_codes = range(max(new_codes, default=0) + 1)
        new_code_by_old = np.array([new_codes.get(code, 0) for code in old_codes], np.int32)
        slots = self.table.add_stored_rows(other_node, new_code_by_old)
        counted_slots = self._only_counted(slots[~np.isnan(self.table.score[slots])])
        self.views.merge(other.views, new_codes, counted_slots, other._counted_slots())
        for reason in _DROP_REASONS:
            self.dropped[reason] += other.dropped[reason]

    def _require_mergeable(self, other: "LiveJoin", other_node: Node) -> None:
        """Raise if two joins share a waiting id, or have too many groups together."""
        if self.table.shares_ids_with(other_node):
            raise InputError(
                "The same id waits in both monitors, so they cannot be merged.",
                "Merge only monitors that were given different ids, and merge each monitor once.",
            )
        if not self.views.groups.has_room_for(other.views.groups):
            raise InputError(
                f"The two monitors have over {MAX_GROUPS:,} groups together, "
                "which is the most that a monitor can hold.",
                "Keep the monitors apart, or give them fewer groups.",
            )

    def restore(self, node: Node) -> None:
        """Fill an empty join from a monitor's checkpoint."""
        self.dropped = {reason: int(node.counters["dropped"][reason]) for reason in _DROP_REASONS}
        self.labels_name_groups = bool(node.counters.get("labels_name_groups"))
        self.table.add_stored_rows(node)
        self.views.restore(node)
        self._catch_up_with_clock(time_before=self.clock.now, first_time=self.clock.now)
        if self.views.watch.awaits_first_review:
            self.views.review()


def _rounds(slots: Indices) -> Iterator[Indices | slice]:
    """Yield the places of each slot's first event, then those of its second event, and so on."""
    ascending = np.sort(slots)
    same_as_previous = ascending[1:] == ascending[:-1]
    if not same_as_previous.any():
        yield slice(None)
        return
    # In this order, the events of one slot stand together, and keep the order in which they came.
    order = slots.argsort(kind="stable")
    is_first_of_slot = np.append(True, ~same_as_previous)
    has_successor = np.append(same_as_previous, False)
    in_round = np.flatnonzero(is_first_of_slot)
    while len(in_round):
        yield order[in_round]
        in_round = in_round[has_successor[in_round]] + 1
