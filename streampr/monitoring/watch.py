"""When a monitor's alarms are raised, and when they end. docs/reference/alarms.md states the rules.

Alarms are *reviewed* at the end of each period of event time, and only a review changes their
log. So they are the same however events are batched, however often they are read, and after a
restart. A reader sees that log, brought into line with the present figures.

`Views` holds the `Watch`. The evidence comes from `limits.py` and `window_figures.py` for the
*window limits* on AP, precision and recall, from `drop_watch.py` for `max_drop`, and from
`labelling.py` for labels that stop or slow down.
"""

import math
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.saving import from_node_as, to_node
from streampr.inputs.arrays import Indices
from streampr.monitoring.alarms import (
    LABELS_SLOW,
    LABELS_STOPPED,
    MAX_DROP,
    MIN_AP,
    Alarm,
    AlarmLog,
    Subject,
)
from streampr.monitoring.baselines import estimate_unlabelled_rows
from streampr.monitoring.drop_watch import DropWatch
from streampr.monitoring.events import ALL_ROWS
from streampr.monitoring.groups import GroupCodes
from streampr.monitoring.labelling import LabelArrivals, Slowness
from streampr.monitoring.limits import LimitEvidence
from streampr.monitoring.observations import Observations
from streampr.monitoring.period_counts import PeriodCounts
from streampr.monitoring.periods import ReviewPeriods
from streampr.monitoring.settings import MonitorSettings
from streampr.monitoring.table import JoinTable
from streampr.monitoring.window_figures import WindowFigures
from streampr.state.node import Node

_MAYBE_SLOW_Z = 2.0
"""At so many standard errors, slow labels are a likelier cause of few positives than the model."""
_SLOW_SHARE = 0.8
"""Labels are slow only if at most this share of the usual number comes early, as real delays
vary."""
_SLOW_Z = 4.5
"""Slow labels raise an alarm at so many standard errors. Chance gives that once in 300,000
tests."""
_CLEARLY_UNDER_Z = 3.0
"""If the counts put a settled window so many standard errors under its limit, its alarm stands
without being measured. A smaller number would save time, and could keep an alarm up too long."""
_STOPPED = Subject(ALL_ROWS, LABELS_STOPPED)
_SLOW = Subject(ALL_ROWS, LABELS_SLOW)


class AlarmInputs(NamedTuple):
    """What the alarms are judged by at one time."""

    now: float
    first_event_time: float
    settled_until: float
    """The time up to which rows have settled."""
    unlabelled_are_negative: bool
    groups: GroupCodes
    arrivals: LabelArrivals
    figures: WindowFigures
    stopped_since: float | None
    """The time of the last label if labels have stopped, and otherwise None."""


class Watch:
    """A monitor's alarms, and the evidence that is kept to review them."""

    def __init__(
        self,
        settings: MonitorSettings,
        table: JoinTable,
        find_waiting_slots: Callable[[], Indices],
        baselines: dict[str, Accumulator],
    ) -> None:
        """Start without alarms. `find_waiting_slots` gives the table's counted predictions."""
        self.periods = ReviewPeriods.from_settings(settings)
        self.baselines = baselines
        """The healthy rows that the user gave, by the name of their group."""
        self.log = AlarmLog()
        self.awaits_first_review = False
        """True for a checkpoint of release 0.2 or earlier, until its alarms are found again."""
        self._settings = settings
        self._find_waiting_slots = find_waiting_slots
        self._drops = DropWatch(self.periods, baselines)
        self._counts: PeriodCounts | None = None
        """None without limits, as only the labels are watched then."""
        if settings.limits:
            watches_thresholds = any(threshold is not None for _, threshold in settings.signals)
            thresholds = settings.thresholds if watches_thresholds else np.empty(0)
            self._counts = PeriodCounts(self.periods, table, thresholds)

    # Keeping the counts in step with the join.

    def count(self, slots: Indices, *, sign: int) -> None:
        """Count rows as they stand in the table, or with a sign of -1 take them away."""
        if self._counts is not None:
            self._counts.count(slots, sign=sign)

    def move_to(self, now: float) -> None:
        """Make the period that holds `now` the newest period of the counts."""
        if self._counts is not None:
            self._counts.move_to(now, self._find_waiting_slots)

    def forget(self, code: int) -> None:
        """Drop the counts of the group with this code."""
        if self._counts is not None:
            self._counts.forget(code)

    # Reviewing and reading.

    def review(self, inputs: AlarmInputs) -> None:
        """Raise and end alarms, as a period ends."""
        if self._counts is not None and self._counts.needs_new_cells:
            windows = inputs.groups.windows_by_code()
            window_start = self._settled_window_start(inputs.now)
            self._counts.cut_new_cells(self._find_waiting_slots(), windows, window_start)
        self._judge(inputs)
        if self._counts is not None:
            self._counts.unreviewed_positives = 0
        self.awaits_first_review = False

    def log_for_reader(self, inputs: AlarmInputs) -> AlarmLog:
        """Return a copy of the log that is brought up to date, for a reader between two reviews."""
        log = self.log.copy()
        if self._counts is not None and self._counts.has_unreviewed_load:
            # The next review will find the same, and a reader need not wait for it.
            preview = self.copy()
            preview._judge(inputs)
            for subject, alarm in preview.log.standing.items():
                if subject not in log.standing:
                    log.begin(alarm)
        self._judge_stop(log, inputs)

        subjects = [
            Subject(group=name, signal=signal, threshold=threshold)
            for name in [ALL_ROWS, *inputs.groups.names()]
            for signal, threshold in self._settings.signals
            if signal != MAX_DROP
        ]
        standing = [subject for subject in subjects if subject in log.standing]
        self._end_recovered(log, inputs, standing)
        # These are the latest dates that the next review can give, so `since` moves only earlier.
        self._raise_far_under(log, inputs, subjects, since=self._last_settled_period_start(inputs))
        self._raise_far_under_at_best(log, inputs, subjects, self.periods.start_of(inputs.now))
        return log

    def _judge(self, inputs: AlarmInputs) -> None:
        """Raise and end the alarms about the labels, and then the alarms about the model."""
        self._judge_stop(self.log, inputs)
        # The backlog of a stop is late too, and has had its alarm.
        slowness = inputs.arrivals.slowness(self.periods, start=self._end_of_last_stop())
        self._judge_slowness(inputs, slowness)
        if self._counts is None:
            return
        labels_may_be_slow = slowness is not None and slowness.z > _MAYBE_SLOW_Z
        # Many figures are 0 / 0 for want of rows, and no test passes on NaN.
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            self._judge_model(inputs, self._counts, labels_may_be_slow=labels_may_be_slow)

    # The alarms about the model.

    def _judge_model(
        self, inputs: AlarmInputs, counts: PeriodCounts, *, labels_may_be_slow: bool
    ) -> None:
        """Raise and end the alarms of all the limits, in all rows and in each group."""
        group_names = inputs.groups.names()
        names = [ALL_ROWS, *group_names]
        self._end_unwatched(inputs.now, names)
        observed = Observations.from_counts(
            counts=counts,
            codes=[inputs.groups.code_of(name) for name in group_names],
            periods=self.periods,
            arrivals=inputs.arrivals,
            now=inputs.now,
            unlabelled_are_negative=inputs.unlabelled_are_negative,
            labels_may_be_slow=labels_may_be_slow,
            baseline_prevalence=self._drops.baseline_prevalence(names),
        )
        shares = self._false_alarm_shares(len(group_names))
        limits = self._settings.limits

        ranked = None
        if MAX_DROP in limits or MIN_AP in limits:
            first_unsettled = self.periods.number_of(math.nextafter(inputs.settled_until, math.inf))
            ranked = self._drops.rank_periods(self.log, observed, names, shares, first_unsettled)
            ranked = replace(ranked, assumes_no_scatter=self.awaits_first_review)
        if self._settings.window_limits:
            evidence = LimitEvidence(observed, ranked, names, shares, self._settings, self.periods)
            self._judge_window_limits(inputs, evidence)
        if ranked is not None and MAX_DROP in limits and inputs.figures.has_all_labels:
            ranked.review(self.log, limits[MAX_DROP], period_end=self.periods.end_of(inputs.now))

    def _judge_window_limits(self, inputs: AlarmInputs, evidence: LimitEvidence) -> None:
        """End the alarms of window limits that have recovered, and raise the new alarms."""
        log = self.log
        window_start = self._settled_window_start(inputs.now)
        shortfalls = evidence.settled_shortfalls(window_start, inputs.settled_until)
        window_limits = self._settings.window_limits
        to_measure = []
        for subject in log.standing:
            if subject.signal not in window_limits:
                continue
            is_in_doubt = shortfalls.get(subject, 0) < _CLEARLY_UNDER_Z
            if is_in_doubt or not inputs.figures.has_all_labels:
                to_measure.append(subject)
        self._end_recovered(log, inputs, to_measure)

        self._raise_falls(inputs, evidence)

        # Where no stretch dates a fall, it is that of the whole window.
        period_start = self.periods.start_of(inputs.now)
        settled_start = self._settled_window_start(period_start)
        self._raise_far_under(log, inputs, list(shortfalls), since=settled_start)
        recent_start = period_start - self._settings.window
        low_precisions = evidence.low_precisions_at_best(recent_start)
        self._raise_far_under_at_best(log, inputs, low_precisions, since=recent_start)

    def _raise_falls(self, inputs: AlarmInputs, evidence: LimitEvidence) -> None:
        """Raise an alarm for each new fall, if a figure of its window is under the limit too."""
        figures = inputs.figures
        falls = evidence.falls(standing=set(self.log.standing))
        subjects = [
            subject
            for subject, fall in falls.items()
            if not (fall.needs_fair_labels and figures.labels_are_selected)
        ]
        for subject, value in zip(subjects, figures.deciding_figures(subjects), strict=True):
            limit = self._settings.limits[subject.signal]
            if value < limit:
                since = falls[subject].since
                if figures.is_far_under(subject):  # A reader may have seen the alarm already.
                    since = min(since, self._last_settled_period_start(inputs))
                self.log.begin(subject.new_alarm(since=since, limit=limit, value=value))

    def _raise_far_under(
        self, log: AlarmLog, inputs: AlarmInputs, subjects: list[Subject], since: float
    ) -> None:
        """Raise an alarm for each subject whose settled figure is far under its limit."""
        for subject in subjects:
            if subject not in log.standing and inputs.figures.is_far_under(subject):
                self._raise_if_under(log, inputs, subject, since)

    def _raise_far_under_at_best(
        self, log: AlarmLog, inputs: AlarmInputs, subjects: list[Subject], since: float
    ) -> None:
        """Raise an alarm for each recent precision that is far too low, whatever labels come."""
        figures = inputs.figures
        burst_size = inputs.arrivals.burst_size
        for subject in subjects:
            if subject not in log.standing and figures.is_far_under_at_best(subject, burst_size):
                self._raise_if_under(log, inputs, subject, since)

    def _raise_if_under(
        self, log: AlarmLog, inputs: AlarmInputs, subject: Subject, since: float
    ) -> None:
        """Raise a subject's alarm if one of its window's figures is under its limit.

        The alarm starts at `since`, but not before the period of the monitor's first event.
        """
        since = max(since, self.periods.start_of(inputs.first_event_time))
        limit = self._settings.limits[subject.signal]
        [value] = inputs.figures.deciding_figures([subject])
        if value < limit:
            log.begin(subject.new_alarm(since=since, limit=limit, value=value))

    def _end_recovered(self, log: AlarmLog, inputs: AlarmInputs, subjects: list[Subject]) -> None:
        """End the standing alarms of these subjects if they meet their limits or lack labels."""
        values = inputs.figures.deciding_figures(subjects)
        for subject, value in zip(subjects, values, strict=True):
            has_recovered = value >= self._settings.limits[subject.signal]
            if has_recovered or self._rests_on_missing_labels(log.standing[subject], inputs):
                log.end(subject, until=self.periods.start_of(inputs.now))

    def _rests_on_missing_labels(self, alarm: Alarm, inputs: AlarmInputs) -> bool:
        """Say whether an alarm is for rows that have since proved to lack labels."""
        if inputs.figures.has_all_labels:
            return False
        # A label is known to have no prediction only once it has waited a maturity for one.
        earlier_window_start = self._settled_window_start(inputs.now - self._settings.maturity)
        return alarm.since >= earlier_window_start - self.periods.length

    def _end_unwatched(self, now: float, names: list[str]) -> None:
        """End the alarms of groups that are not in `names`, and of limits that have changed."""
        known_names = set(names)
        signals = set(self._settings.signals)
        for subject, alarm in list(self.log.standing.items()):
            if alarm.limit is None:  # The alarms about labels are always watched.
                continue
            is_watched = (
                subject.group in known_names
                and (subject.signal, subject.threshold) in signals
                and alarm.limit == self._settings.limits[subject.signal]
            )
            if not is_watched:
                self.log.end(subject, until=now)

    def _false_alarm_shares(self, group_count: int) -> list[float]:
        """Return one signal's share of the false alarms in all rows, and then in each group.

        The signals share evenly. With groups, all rows get half, and the groups share the rest.
        """
        signal_share = 1 / len(self._settings.signals)
        if not group_count:
            return [signal_share]
        half = signal_share / 2
        return [half] + [half / group_count] * group_count

    def _settled_window_start(self, now: float) -> float:
        """Return the start of the first pane of the settled window, as it is at the time `now`."""
        settings = self._settings
        last_pane = (now - settings.maturity) // settings.step
        return (last_pane + 1) * settings.step - settings.window

    def _last_settled_period_start(self, inputs: AlarmInputs) -> float:
        """Return the start of the latest period that had settled rows when this period began."""
        periods = self.periods
        settled_until = periods.start_of(inputs.now) - self._settings.maturity
        return max(periods.start_of(settled_until), periods.start_of(inputs.first_event_time))

    # The alarms about the labels.

    def _judge_stop(self, log: AlarmLog, inputs: AlarmInputs) -> None:
        """Raise the alarm for labels that have stopped, or end it if they come again."""
        alarm = log.standing.get(_STOPPED)
        if inputs.stopped_since is not None:
            if alarm is None:
                log.begin(_STOPPED.new_alarm(since=inputs.stopped_since))
            return
        if alarm is None:
            return
        # Labels that are passed in after their predictions may prove to have come all along. If
        # they went on at over half their rate, there was no stop, and no past alarm is listed.
        step = self._settings.step
        labels_before = inputs.arrivals.labels_between(alarm.since - step, alarm.since)
        labels_after = inputs.arrivals.labels_between(alarm.since, alarm.since + step)
        if labels_after > labels_before / 2:
            del log.standing[_STOPPED]
        else:
            log.end(_STOPPED, until=max(self.periods.start_of(inputs.now), alarm.since + step))

    def _end_of_last_stop(self) -> float:
        """Return when the last alarm for stopped labels ended, or minus infinity."""
        ends = [alarm.until or 0.0 for alarm in self.log.past if alarm.signal == LABELS_STOPPED]
        return max(ends, default=-math.inf)

    def _judge_slowness(self, inputs: AlarmInputs, slowness: Slowness | None) -> None:
        """Raise or end the alarm for slow labels. While labels have stopped, it stays as it is."""
        if _STOPPED in self.log.standing:
            return
        if _SLOW in self.log.standing:
            if slowness is None or slowness.z < _MAYBE_SLOW_Z:
                self.log.end(_SLOW, until=self.periods.end_of(inputs.now))
        elif slowness is not None and slowness.z > _SLOW_Z and slowness.share <= _SLOW_SHARE:
            self.log.begin(_SLOW.new_alarm(since=slowness.since, value=slowness.share))

    # Merging and saving.

    def merge(
        self, other: "Watch", new_codes: Mapping[int, int], groups: GroupCodes, now: float
    ) -> None:
        """Add another monitor's alarms and evidence, once its rows are in the table and `groups`.

        `new_codes` maps the codes of the other monitor's groups to the codes here.
        """
        self.log.merge(other.log)
        self._end_unwatched(now, [ALL_ROWS, *groups.names()])
        self._drops.merge(other._drops)
        if self._counts is None or now == -math.inf:
            return
        # A restart merges its checkpoint into an empty monitor, which so keeps the exact counts.
        if other._counts is not None and self._counts.can_take_over(other._counts):
            self._counts.take_over(other._counts, new_codes)
        else:
            self._counts.rebuild(self._find_waiting_slots(), groups.windows_by_code())

    def copy(self) -> "Watch":
        """Return a copy to read or store while events go on."""
        duplicate = copy(self)
        duplicate.log = self.log.copy()
        if self._counts is not None:
            duplicate._counts = self._counts.copy()
        duplicate._drops = self._drops.copy()
        return duplicate

    def to_node(self) -> Node:
        """Return the alarms, their evidence and the baselines, as a node of a checkpoint."""
        node = Node(kind="watch", settings={}, counters={"alarms": self.log.to_json()}, key="watch")
        if self._counts is not None:
            self._counts.store(node)
            self._drops.store(node)
        for name, baseline in self.baselines.items():
            node.children.append(replace(to_node(baseline), key=name))
        return node

    def restore(self, node: Node, groups: GroupCodes, now: float) -> None:
        """Read what `to_node` returned, once the table and `groups` are restored."""
        if "alarms" not in node.counters:
            self._restore_earlier_release(node, groups, now)
            return
        self.log.restore(node.counters)
        if self._counts is not None:
            self._counts.restore(node)
            self._drops.restore(node)
        for child in node.children:
            self._restore_baseline(child)

    def _restore_earlier_release(self, node: Node, groups: GroupCodes, now: float) -> None:
        """Read the node of release 0.2 or earlier, which kept no alarms and had other counts."""
        name_by_code = {groups.code_of(name): name for name in groups.names()}
        name_by_code[0] = ALL_ROWS
        # The first child is a ledger, which is not needed. A group's first settled rows have a key
        # that starts with the group's code, and the other children are baselines.
        for child in node.children[1:]:
            match child.key:
                case [int(code), _, _]:
                    if code in name_by_code:
                        first_rows = from_node_as(HistogramPR, child)
                        self._drops.keep_first_rows(name_by_code[code], first_rows)
                case _:
                    self._restore_baseline(child)
        if self._counts is not None and now > -math.inf:
            self._counts.move_to(now, self._find_waiting_slots)
            self._counts.rebuild(self._find_waiting_slots(), groups.windows_by_code())
            self.awaits_first_review = True

    def _restore_baseline(self, node: Node) -> None:
        """Read one group's baseline from a node whose key is the group's name."""
        if not isinstance(node.key, str):
            raise ValueError("the key of a baseline is not valid")
        baseline = from_node_as(HistogramPR, node)
        estimate_unlabelled_rows(baseline)
        self.baselines[node.key] = baseline
