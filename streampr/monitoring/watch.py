"""When a monitor's alarms are raised, and when they end.

Alarms are *reviewed* at the end of each period of event time, and only a review changes their
record. So they are the same however events are batched, however often they are read, and after a
restart. A reader sees that record, brought into line with the figures of the moment.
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
from streampr.monitoring.baselines import of_all_rows
from streampr.monitoring.drop_watch import DropWatch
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

_MAYBE_SLOW = 2.0
"""At so many standard errors, slow labels are a likelier cause of few positives than the model."""
_SLOW_SHARE = 0.8
"""Labels are slow if at most this share of the usual number comes early. Real delays vary."""
_SLOW_Z = 4.5
"""Chance gives so many standard errors once in 300,000 tests."""
_CLEARLY_UNDER = 3.0
"""An alarm whose settled window is so many standard errors under stands without being measured."""
_STOPPED = Subject("", LABELS_STOPPED)
_SLOW = Subject("", LABELS_SLOW)


class Moment(NamedTuple):
    """What the alarms are judged by at one time."""

    now: float
    start: float
    """The time of the monitor's first event."""
    cutoff: float
    """The time up to which rows have settled."""
    unlabelled_are_negative: bool
    groups: GroupCodes
    labelling: LabelArrivals
    figures: WindowFigures
    stopped_since: float | None
    """The time of the last label, if labels have stopped."""


class Watch:
    def __init__(
        self,
        settings: MonitorSettings,
        table: JoinTable,
        waiting: Callable[[], Indices],
        baselines: dict[str, Accumulator],
    ) -> None:
        """`waiting` returns the slots of the predictions that have been counted."""
        self.periods = ReviewPeriods.of(settings)
        self.baselines = baselines
        self.log = AlarmLog()
        self.awaits_first_review = False
        """True for the state of an earlier release, whose alarms have to be found again."""
        self._settings = settings
        self._waiting = waiting
        self._drops = DropWatch(self.periods, baselines)
        self._counts = None
        if settings.limits:
            has_points = any(threshold is not None for _, threshold in settings.signals)
            thresholds = settings.thresholds if has_points else np.empty(0)
            self._counts = PeriodCounts(self.periods, table, thresholds)

    # What the join tells of its rows.

    def count(self, slots: Indices, sign: int) -> None:
        if self._counts:
            self._counts.count(slots, sign)

    def move_to(self, now: float) -> None:
        if self._counts:
            self._counts.move_to(now, self._waiting)

    def forget(self, code: int) -> None:
        if self._counts:
            self._counts.forget(code)

    # Reviewing and reading.

    def review(self, moment: Moment) -> None:
        """Raise and end alarms, as a period ends."""
        if self._counts and self._counts.needs_new_cells:
            windows = moment.groups.windows_by_code()
            self._counts.cut_again(self._waiting(), windows, self._settled_start(moment.now))
        self._judge(moment)
        if self._counts:
            self._counts.unreviewed_positives = 0
        self.awaits_first_review = False

    def shown(self, moment: Moment) -> AlarmLog:
        """Return the alarms as a reader sees them, who may come between two reviews."""
        log = self.log.copy()
        if self._counts and self._counts.has_unreviewed_load:
            # The next review will find the same, and a reader need not wait for it.
            preview = self.copy()
            preview._judge(moment)
            for subject, alarm in preview.log.standing.items():
                if subject not in log.standing:
                    log.begin(alarm)
        self._judge_stop(log, moment)
        subjects = [
            Subject(name, signal, threshold)
            for name in ["", *moment.groups.names()]
            for signal, threshold in self._settings.signals
            if signal != MAX_DROP
        ]
        standing = [subject for subject in subjects if subject in log.standing]
        self._end_recovered(log, moment, standing)
        # These are the latest dates that the next review can give, so `since` moves only earlier.
        self._raise_far_under(log, moment, subjects, self._last_settled_start(moment))
        self._raise_out_of_reach(log, moment, subjects, self.periods.start_of(moment.now))
        return log

    def _judge(self, moment: Moment) -> None:
        self._judge_stop(self.log, moment)
        # The backlog of a stop is late too, and has had its alarm.
        stops = [alarm.until or 0.0 for alarm in self.log.past if alarm.signal == LABELS_STOPPED]
        slowness = moment.labelling.slowness(self.periods, max(stops, default=-math.inf))
        self._judge_slowness(moment, slowness)
        if self._counts is None:
            return
        names = ["", *moment.groups.names()]
        self._end_unwatched(moment.now, names)

        # Many figures are 0 / 0 for want of rows, and no test passes on NaN.
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            observed = Observations.of(
                self._counts,
                [moment.groups.codes(name)[0] for name in names[1:]],
                self.periods,
                moment.labelling,
                moment.now,
                unlabelled_are_negative=moment.unlabelled_are_negative,
                labels_may_be_slow=slowness is not None and slowness.z > _MAYBE_SLOW,
                baseline_prevalence=self._drops.baseline_prevalence(names),
            )
            shares = self._shares(len(names))
            limits = self._settings.limits
            ranked = None
            if limits.keys() & {MAX_DROP, MIN_AP}:
                first_unsettled = self.periods.number_of(math.nextafter(moment.cutoff, math.inf))
                ranked = self._drops.ranked(self.log, observed, names, shares, first_unsettled)
                ranked = replace(ranked, periods_are_alike=self.awaits_first_review)
            if limits.keys() - {MAX_DROP}:
                evidence = LimitEvidence(
                    observed, ranked, names, shares, self._settings, self.periods
                )
                self._review_limits(moment, evidence)
            if ranked and MAX_DROP in limits and moment.figures.has_all_labels:
                ranked.review(self.log, limits[MAX_DROP], self._end_of_period(moment.now))

    def _review_limits(self, moment: Moment, evidence: LimitEvidence) -> None:
        log, figures, limits = self.log, moment.figures, self._settings.limits
        shortfalls = evidence.settled_shortfalls(self._settled_start(moment.now), moment.cutoff)
        in_doubt = [
            subject
            for subject in log.standing
            if subject.signal in limits.keys() - {MAX_DROP}
            and (shortfalls.get(subject, 0) < _CLEARLY_UNDER or not figures.has_all_labels)
        ]
        self._end_recovered(log, moment, in_doubt)

        falls = evidence.falls(set(log.standing))
        subjects = [
            subject
            for subject, fall in falls.items()
            if not (fall.needs_fair_labels and figures.is_selected)
        ]
        for subject, value in zip(subjects, figures.lowest(subjects), strict=True):
            if value < limits[subject.signal]:
                since = falls[subject].since
                if figures.is_far_under(subject):  # A reader may have seen the alarm already.
                    since = min(since, self._last_settled_start(moment))
                log.begin(subject.alarm(since, limits[subject.signal], value))

        # Where no stretch dates a fall, it is that of the whole window.
        period_start = self.periods.start_of(moment.now)
        self._raise_far_under(log, moment, list(shortfalls), self._settled_start(period_start))
        recent_start = period_start - self._settings.window
        self._raise_out_of_reach(log, moment, evidence.out_of_reach(recent_start), recent_start)

    def _raise_far_under(
        self, log: AlarmLog, moment: Moment, subjects: list[Subject], since: float
    ) -> None:
        for subject in subjects:
            if subject not in log.standing and moment.figures.is_far_under(subject):
                self._raise(log, moment, subject, since)

    def _raise_out_of_reach(
        self, log: AlarmLog, moment: Moment, subjects: list[Subject], since: float
    ) -> None:
        figures, burst_size = moment.figures, moment.labelling.burst_size
        for subject in subjects:
            if subject not in log.standing and figures.is_out_of_reach(subject, burst_size):
                self._raise(log, moment, subject, since)

    def _raise(self, log: AlarmLog, moment: Moment, subject: Subject, since: float) -> None:
        """Raise the alarm for a limit, unless the window's figures are all above the limit."""
        since = max(since, self.periods.start_of(moment.start))
        limit = self._settings.limits[subject.signal]
        [value] = moment.figures.lowest([subject])
        if value < limit:
            log.begin(subject.alarm(since, limit, value))

    def _last_settled_start(self, moment: Moment) -> float:
        """Return the start of the latest period that had settled rows when this period began."""
        start = self.periods.start_of(self.periods.start_of(moment.now) - self._settings.maturity)
        return max(start, self.periods.start_of(moment.start))

    def _end_recovered(self, log: AlarmLog, moment: Moment, subjects: list[Subject]) -> None:
        for subject, value in zip(subjects, moment.figures.lowest(subjects), strict=True):
            has_recovered = value >= self._settings.limits[subject.signal]
            if has_recovered or self._rests_on_missing_labels(log.standing[subject], moment):
                log.end(subject, self.periods.start_of(moment.now))

    def _rests_on_missing_labels(self, alarm: Alarm, moment: Moment) -> bool:
        """Say whether an alarm is for rows that are now known to lack labels."""
        # A label is known to have no prediction only once it has waited a maturity for one.
        first_doubt = (
            self._settled_start(moment.now - self._settings.maturity) - self.periods.length
        )
        return not moment.figures.has_all_labels and alarm.since >= first_doubt

    def _judge_stop(self, log: AlarmLog, moment: Moment) -> None:
        alarm = log.standing.get(_STOPPED)
        if alarm is None:
            if moment.stopped_since is not None:
                log.begin(_STOPPED.alarm(moment.stopped_since))
            return
        if moment.stopped_since is not None:
            return
        # Labels that are passed in after their predictions may prove to have come all along.
        step, labelling = self._settings.step, moment.labelling
        before = labelling.labels_between(alarm.since - step, alarm.since)
        after = labelling.labels_between(alarm.since, alarm.since + step)
        if after > before / 2:
            del log.standing[_STOPPED]
        else:
            log.end(_STOPPED, max(self.periods.start_of(moment.now), alarm.since + step))

    def _judge_slowness(self, moment: Moment, slowness: Slowness | None) -> None:
        if _STOPPED in self.log.standing:
            return
        if _SLOW in self.log.standing:
            if slowness is None or slowness.z < _MAYBE_SLOW:
                self.log.end(_SLOW, self._end_of_period(moment.now))
        elif slowness and slowness.z > _SLOW_Z and slowness.share <= _SLOW_SHARE:
            self.log.begin(_SLOW.alarm(slowness.since, value=slowness.share))

    def _end_unwatched(self, now: float, names: list[str]) -> None:
        """End the alarms of groups that are forgotten, and of limits that are no longer set."""
        known_names, signals = set(names), set(self._settings.signals)
        for subject, alarm in list(self.log.standing.items()):
            is_watched = (
                subject.name in known_names
                and (subject.signal, subject.threshold) in signals
                and alarm.limit == self._settings.limits[subject.signal]
            )
            if alarm.limit is not None and not is_watched:
                self.log.end(subject, now)

    def _shares(self, count: int) -> list[float]:
        """Return one signal's share of the false alarms in all rows, and then in each group.

        All rows get half of them, and the groups share the rest.
        """
        share = 1 / len(self._settings.signals) / (2 if count > 1 else 1)
        return [share] + [share / max(count - 1, 1)] * (count - 1)

    def _end_of_period(self, now: float) -> float:
        return self.periods.start_of(now) + self.periods.length

    def _settled_start(self, now: float) -> float:
        """Return the start of the settled window's first pane."""
        settings = self._settings
        return ((now - settings.maturity) // settings.step + 1) * settings.step - settings.window

    # Merging and saving.

    def merge(
        self, other: "Watch", codes: Mapping[int, int], groups: GroupCodes, now: float
    ) -> None:
        """Add another's alarms and evidence, once its rows are in the table and the groups."""
        self.log.merge(other.log)
        self._end_unwatched(now, ["", *groups.names()])
        self._drops.merge(other._drops)
        if self._counts is None or now == -math.inf:
            return
        if not (other._counts and self._counts.take_over(other._counts, codes)):
            self._counts.rebuild(self._waiting(), groups.windows_by_code())

    def copy(self) -> "Watch":
        """Return a copy to read or store while events go on."""
        twin = copy(self)
        twin.log = self.log.copy()
        twin._counts = self._counts and self._counts.copy()
        twin._drops = self._drops.copy()
        return twin

    def node(self) -> Node:
        node = Node("watch", {}, {"alarms": self.log.stored()}, key="watch")
        if self._counts:
            self._counts.store(node)
            self._drops.store(node)
        node.children.extend(replace(to_node(pr), key=name) for name, pr in self.baselines.items())
        return node

    def restore(self, node: Node, groups: GroupCodes, now: float) -> None:
        if "alarms" not in node.counters:
            self._restore_earlier(node, groups, now)
            return
        self.log.restore(node.counters)
        if self._counts:
            self._counts.restore(node)
            self._drops.restore(node)
        for child in node.children:
            self._restore_baseline(child)

    def _restore_earlier(self, node: Node, groups: GroupCodes, now: float) -> None:
        """Take the watch of an earlier release, which kept no alarms and counted in another way."""
        names = {groups.codes(name)[0]: name for name in groups.names()} | {0: ""}
        for child in node.children[1:]:
            match child.key:
                case [int(code), _, _]:
                    if code in names:
                        self._drops.keep_first_rows(names[code], from_node_as(HistogramPR, child))
                case _:
                    self._restore_baseline(child)
        if self._counts and now > -math.inf:
            self._counts.move_to(now, self._waiting)
            self._counts.rebuild(self._waiting(), groups.windows_by_code())
            self.awaits_first_review = True

    def _restore_baseline(self, node: Node) -> None:
        if not isinstance(node.key, str):
            raise ValueError("the key of a baseline is not valid")
        self.baselines[node.key] = of_all_rows(from_node_as(HistogramPR, node))
