"""What a monitor keeps for `max_drop`, and the review of that alarm in every group."""

import math
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.curves.curve import Curve
from streampr.inputs.arrays import Bools, Floats
from streampr.inputs.times import DAY
from streampr.monitoring.alarms import MAX_DROP, Alarm, AlarmLog, Subject
from streampr.monitoring.drops import DropTest, suspects
from streampr.monitoring.events import group_identity
from streampr.monitoring.observations import Observations
from streampr.monitoring.periods import ReviewPeriods
from streampr.monitoring.rankings import (
    PLACEMENTS,
    RankingHistory,
    ranking_of_curve,
    rankings_of_periods,
)
from streampr.state.node import Node, require

_DROP_SPAN = 32 * DAY
"""Where days differ much, a drop takes weeks to show. It may reach so far into the settled rows."""
_FEWEST_IN_DROP = 32
_MOST_IN_DROP = 200
"""It is held between these numbers of periods. Half of a full history is then always left."""


class _Baseline(NamedTuple):
    ranking: Floats
    prevalence: float
    average_precision: float

    @staticmethod
    def of(curve: Curve) -> "_Baseline":
        if not (curve.positives > 0 and curve.negatives > 0):
            return _NO_BASELINE
        # Weights say nothing of how much a baseline tells, so its positives count as rows.
        ranking = ranking_of_curve(curve)
        rows = curve.labelled_positives
        return _Baseline(ranking * rows / ranking.sum(), curve.prevalence, curve.average_precision)


_NO_BASELINE = _Baseline(np.zeros(len(PLACEMENTS)), math.nan, math.nan)


@dataclass(frozen=True)
class RankedGroups:
    """The rankings of each group's periods up to now. The first group is all rows."""

    names: list[str]
    rankings: Floats
    starts: Floats
    """The time at which each ranking's period starts."""
    had_alarm: Bools
    """Whether each period was part of a drop that has ended."""
    baselines: Floats
    baseline_values: list[float]
    """The AP of each group's baseline, or NaN."""
    prevalence: Floats
    burst_size: float
    chances: Floats
    """Each group's chance of a false alarm at one review."""
    longest: int
    """How many of the latest periods can be part of a drop."""
    periods_are_alike: bool = False
    """An earlier release took them to be, and its alarms are found again in that way."""

    def review(self, log: AlarmLog, limit: float, end: float) -> None:
        """Raise and end the alarms of `max_drop`, at the `end` of a period."""
        for group, name in enumerate(self.names):
            subject = Subject(name, MAX_DROP)
            if alarm := log.standing.get(subject):
                is_since = self.starts[group] >= alarm.since
                if self._test(group, limit).has_recovered(is_since):
                    log.end(subject, end)
            elif self.is_suspect[group] and (drop := self._test(group, limit).drop()):
                log.begin(subject.alarm(float(self.starts[group, drop.entry]), limit, drop.size))

    def start_of_drop(self, group: int, margin: float) -> float | None:
        """Return since when a group's ranking is shown to have taken over `margin` from its AP."""
        drop = self._test(group, margin).drop(margin)
        return None if drop is None else float(self.starts[group, drop.entry])

    @cached_property
    def is_suspect(self) -> Bools:
        """Whether each group may have a drop."""
        return suspects(
            self.rankings,
            self.had_alarm,
            self.prevalence,
            self.baselines,
            self.longest,
            self.chances,
        )

    def _test(self, group: int, limit: float) -> DropTest:
        return DropTest(
            rankings=self.rankings[group],
            had_alarm=self.had_alarm[group],
            longest=self.longest,
            baseline=self.baselines[group],
            prevalence=float(self.prevalence[group]),
            burst_size=self.burst_size,
            limit=limit,
            chance=float(self.chances[group]),
            periods_are_alike=self.periods_are_alike,
        )


class DropWatch:
    """Each group's history of rankings, and its baseline."""

    def __init__(self, periods: ReviewPeriods, baselines: dict[str, Accumulator]) -> None:
        self._periods = periods
        self._longest = max(_FEWEST_IN_DROP, min(round(_DROP_SPAN / periods.length), _MOST_IN_DROP))
        self._history = RankingHistory()
        self._baselines = baselines
        self._first_rows: dict[str, _Baseline] = {}
        """An earlier release kept a group's first settled rows, and no history of its periods."""
        self._found: dict[str, _Baseline] = {}
        """The baseline of each group, once it has been looked up."""

    def baseline_prevalence(self, names: list[str]) -> Floats:
        """Return that of each group's baseline, or NaN where a group has none."""
        return np.array([baseline.prevalence for baseline in self._baselines_of(names)])

    def ranked(
        self,
        log: AlarmLog,
        observed: Observations,
        names: list[str],
        shares: list[float],
        first_unsettled: int,
    ) -> RankedGroups:
        """Add the periods that have settled to the history, and return those and the later ones.

        `shares` are the groups' shares of the false alarms.
        """
        history = self._history
        history.align(names)
        first = int(max(history.next_period - observed.first_period, 0))
        numbers = observed.first_period + np.arange(first, self._periods.kept)
        rankings = rankings_of_periods(observed, first)
        is_settled = numbers < first_unsettled
        history.add(rankings[:, is_settled], numbers[is_settled])
        history.next_period = max(history.next_period, first_unsettled)
        all_alarms = [*log.past, *log.standing.values()]
        history.trim(
            _had_alarm(all_alarms, names, history.periods * self._periods.length), self._longest
        )

        young_numbers = np.tile(numbers[~is_settled].astype(float), (len(names), 1))
        starts = np.concatenate([history.periods, young_numbers], axis=1) * self._periods.length
        baselines = self._baselines_of(names)
        return RankedGroups(
            names=names,
            rankings=np.concatenate([history.rankings, rankings[:, ~is_settled]], axis=1),
            starts=starts,
            had_alarm=_had_alarm(log.past, names, starts),
            baseline_values=[baseline.average_precision for baseline in baselines],
            baselines=np.array([baseline.ranking for baseline in baselines]),
            prevalence=observed.prevalence,
            burst_size=observed.burst_size,
            chances=np.array(list(map(self._periods.chance_per_review, shares))),
            longest=young_numbers.shape[1] + self._longest,
        )

    def _baselines_of(self, names: list[str]) -> list[_Baseline]:
        self._found = {name: self._found.get(name) or self._look_up(name) for name in names}
        return list(self._found.values())

    def _look_up(self, name: str) -> _Baseline:
        if self._baselines:
            identity = group_identity(name)
            for spelling, rows in self._baselines.items():
                if group_identity(spelling) == identity:
                    return _Baseline.of(rows.curve())
        return self._first_rows.get(name, _NO_BASELINE)

    def keep_first_rows(self, name: str, rows: Accumulator) -> None:
        self._first_rows[name] = _Baseline.of(rows.curve())

    def merge(self, other: "DropWatch") -> None:
        self._history.merge(other._history)
        self._first_rows = other._first_rows | self._first_rows
        self._found = {}

    def copy(self) -> "DropWatch":
        twin = copy(self)
        twin._history = copy(self._history)  # Its arrays are replaced, and never changed.
        return twin

    def store(self, node: Node) -> None:
        self._history.store(node)
        node.counters["first_rows"] = [
            [name, baseline.ranking.tolist(), baseline.prevalence, baseline.average_precision]
            for name, baseline in self._first_rows.items()
            if baseline is not _NO_BASELINE
        ]

    def restore(self, node: Node) -> None:
        self._history.restore(node)
        for name, ranking, prevalence, value in node.counters["first_rows"]:
            require(len(ranking) == len(PLACEMENTS), "a ranking is not valid")
            self._first_rows[str(name)] = _Baseline(
                np.array(ranking, float), float(prevalence), float(value)
            )


def _had_alarm(alarms: list[Alarm], names: list[str], starts: Floats) -> Bools:
    """Return which of each group's periods, given their starts, were part of an alarm's drop."""
    groups = {name: group for group, name in enumerate(names)}
    had_alarm = np.zeros(starts.shape, bool)
    for alarm in alarms:
        group = groups.get(alarm.group or "")
        if alarm.signal == MAX_DROP and group is not None:
            until = math.inf if alarm.until is None else alarm.until
            had_alarm[group] |= (starts[group] >= alarm.since) & (starts[group] < until)
    return had_alarm
