"""What a monitor keeps for `max_drop`, and the review of that alarm in every group.

`Watch` holds a `DropWatch`, which keeps each group's baseline and its history of rankings (see
`rankings.py`). At each review it gives a `RankedGroups`, which runs the tests of `drops.py`.
"""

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
from streampr.monitoring.drop_reference import PRIOR_SCATTER, DropCriteria, GroupRankings
from streampr.monitoring.drops import DropTest, find_suspects
from streampr.monitoring.events import ALL_ROWS, group_identity
from streampr.monitoring.observations import Observations
from streampr.monitoring.periods import ReviewPeriods
from streampr.monitoring.rankings import (
    FULL_HISTORY,
    PLACEMENTS,
    RankingHistory,
    ranking_of_curve,
    rankings_of_periods,
)
from streampr.state.node import Node, require

_LOOK_BACK = 32 * DAY
"""Where days differ much, a drop takes weeks to show. It may reach so far into the settled rows."""
_FEWEST_LOOK_BACK_PERIODS = 32
"""Periods that are longer than a day get as many chances to show a drop as days do."""
_MOST_LOOK_BACK_PERIODS = FULL_HISTORY // 2
"""The other half is left for the usual periods. With short periods, this shortens the look back."""


class _Baseline(NamedTuple):
    """The figures of a group's healthy rows."""

    ranking: Floats
    prevalence: float
    average_precision: float

    @staticmethod
    def from_curve(curve: Curve) -> "_Baseline":
        """Return the figures of a curve, or `_NO_BASELINE` if it lacks one of the classes."""
        if not (curve.positives > 0 and curve.negatives > 0):
            return _NO_BASELINE
        # Weights say nothing of how much a baseline tells, so its positives count as rows.
        ranking = ranking_of_curve(curve)
        return _Baseline(
            ranking=ranking * curve.labelled_positives / ranking.sum(),
            prevalence=curve.prevalence,
            average_precision=curve.average_precision,
        )


_NO_BASELINE = _Baseline(
    ranking=np.zeros(len(PLACEMENTS)), prevalence=math.nan, average_precision=math.nan
)


@dataclass(frozen=True)
class RankedGroups:
    """The rankings of each group's periods up to now. A `group` is a place in `names`."""

    names: list[str]
    """The name of each group. The first is `ALL_ROWS`."""
    rankings: Floats
    """The axes are (group, period, placement), with the oldest period first."""
    starts: Floats
    """The time at which each period starts. The axes are (group, period)."""
    had_alarm: Bools
    """Whether each period was part of a drop that has ended. The axes are (group, period)."""
    baseline_rankings: Floats
    """The axes are (group, placement). A group without a baseline has zeros."""
    baseline_aps: list[float]
    """The AP of each group's baseline, or NaN."""
    prevalence: Floats
    """The usual prevalence of each group."""
    burst_size: float
    false_alarm_chances: Floats
    """Each group's chance of a false alarm at one review."""
    longest_drop: int
    """How many of the latest periods can be part of a drop."""
    assumes_no_scatter: bool = False
    """Whether to assume no scatter where periods are too few to show it. Release 0.2 took periods
    to be alike, and the alarms of its checkpoints are found again in that way."""

    def review(self, log: AlarmLog, limit: float, period_end: float) -> None:
        """Raise and end the alarms of `max_drop` in `log`, as a period ends."""
        for group, name in enumerate(self.names):
            subject = Subject(name, MAX_DROP)
            alarm = log.standing.get(subject)
            if alarm is not None:
                is_since_alarm = self.starts[group] >= alarm.since
                if self._test_of(group, limit).has_recovered(is_since_alarm):
                    log.end(subject, until=period_end)
            elif self.is_suspect[group]:
                drop = self._test_of(group, limit).find_drop()
                if drop is not None:
                    since = float(self.starts[group, drop.first_entry])
                    log.begin(subject.new_alarm(since=since, limit=limit, value=drop.size))

    def start_of_drop(self, group: int, margin: float) -> float | None:
        """Return since when a group's ranking is shown to have taken over `margin` from its AP.

        The result is None if no such drop is shown.
        """
        drop = self._test_of(group, limit=margin).find_drop(margin)
        return None if drop is None else float(self.starts[group, drop.first_entry])

    @cached_property
    def is_suspect(self) -> Bools:
        """Whether each group may have a drop, by the rough test of all groups."""
        return find_suspects(
            rankings=self.rankings,
            had_alarm=self.had_alarm,
            prevalence=self.prevalence,
            baselines=self.baseline_rankings,
            longest_drop=self.longest_drop,
            chances=self.false_alarm_chances,
        )

    def _test_of(self, group: int, limit: float) -> DropTest:
        """Return the full test of one group, for a drop that takes over `limit` from AP."""
        rankings = GroupRankings(
            rankings=self.rankings[group],
            baseline=self.baseline_rankings[group],
            prevalence=float(self.prevalence[group]),
            burst_size=self.burst_size,
        )
        criteria = DropCriteria(
            limit=limit,
            false_alarm_chance=float(self.false_alarm_chances[group]),
            prior_scatter=0.0 if self.assumes_no_scatter else PRIOR_SCATTER,
        )
        return DropTest(rankings, criteria, self.had_alarm[group], self.longest_drop)


class DropWatch:
    """Each group's history of rankings, and its baseline."""

    def __init__(self, periods: ReviewPeriods, baselines: dict[str, Accumulator]) -> None:
        """Start with no history. `baselines` is shared with `Watch`, which fills it on loading."""
        self._periods = periods
        look_back = min(round(_LOOK_BACK / periods.length), _MOST_LOOK_BACK_PERIODS)
        self._look_back_periods = max(_FEWEST_LOOK_BACK_PERIODS, look_back)
        """How many settled periods can be part of a drop."""
        self._history = RankingHistory()
        self._given_baselines = baselines
        self._first_rows: dict[str, _Baseline] = {}
        """Release 0.2 kept each group's first settled rows, and no history of its periods. They
        serve as the baseline of a group that was given no baseline."""
        self._baseline_cache: dict[str, _Baseline] = {}
        """The baseline of each group of the last review."""

    def baseline_prevalence(self, names: list[str]) -> Floats:
        """Return the prevalence of each group's baseline, or NaN for a group without a baseline."""
        return np.array([baseline.prevalence for baseline in self._baselines_of(names)])

    def rank_periods(
        self,
        log: AlarmLog,
        observed: Observations,
        names: list[str],
        false_alarm_shares: list[float],
        first_unsettled: int,
    ) -> RankedGroups:
        """Add the newly settled periods to the history, and return it with the later periods.

        Args:
            log: The alarms so far, which say which periods were faulty.
            observed: The counts of the kept periods.
            names: The name of each group in `observed`.
            false_alarm_shares: For each of `names`, the share of the monitor's whole chance of a
                false alarm that one signal may use.
            first_unsettled: The number of the first period whose rows have not all settled.
        """
        history = self._history
        history.set_groups(names)
        first_new = int(max(history.next_period - observed.first_period, 0))
        period_numbers = observed.first_period + np.arange(first_new, self._periods.kept_count)
        rankings = rankings_of_periods(observed, first_new)
        is_settled = period_numbers < first_unsettled
        history.add(rankings[:, is_settled], period_numbers[is_settled])
        history.next_period = max(history.next_period, first_unsettled)
        self._trim_history(log)

        young_rankings = rankings[:, ~is_settled]
        young_periods = np.tile(period_numbers[~is_settled].astype(float), (len(names), 1))
        starts = np.concatenate([history.periods, young_periods], axis=1) * self._periods.length
        baselines = self._baselines_of(names)
        chances = [self._periods.chance_per_review(share) for share in false_alarm_shares]
        return RankedGroups(
            names=names,
            rankings=np.concatenate([history.rankings, young_rankings], axis=1),
            starts=starts,
            had_alarm=_periods_in_drops(log.past, names, starts),
            baseline_rankings=np.array([baseline.ranking for baseline in baselines]),
            baseline_aps=[baseline.average_precision for baseline in baselines],
            prevalence=observed.prevalence,
            burst_size=observed.burst_size,
            false_alarm_chances=np.array(chances),
            longest_drop=young_periods.shape[1] + self._look_back_periods,
        )

    def _trim_history(self, log: AlarmLog) -> None:
        """Bound the history, taking as faulty the periods of any drop, ended or not."""
        history = self._history
        all_alarms = [*log.past, *log.standing.values()]
        starts = history.periods * self._periods.length
        is_faulty = _periods_in_drops(all_alarms, history.names, starts)
        history.trim(is_faulty, protected_count=self._look_back_periods)

    def _baselines_of(self, names: list[str]) -> list[_Baseline]:
        """Return each group's baseline, and keep only these groups in the cache."""
        cached = self._baseline_cache
        self._baseline_cache = {
            name: cached[name] if name in cached else self._find_baseline(name) for name in names
        }
        return list(self._baseline_cache.values())

    def _find_baseline(self, name: str) -> _Baseline:
        """Return a group's given baseline under any spelling, or else its first rows, if any."""
        if self._given_baselines:
            identity = group_identity(name)
            for spelling, rows in self._given_baselines.items():
                if group_identity(spelling) == identity:
                    return _Baseline.from_curve(rows.curve())
        return self._first_rows.get(name, _NO_BASELINE)

    def keep_first_rows(self, name: str, rows: Accumulator) -> None:
        """Keep a group's first settled rows from a checkpoint of release 0.2, as its baseline."""
        self._first_rows[name] = _Baseline.from_curve(rows.curve())

    def merge(self, other: "DropWatch") -> None:
        """Add another monitor's history and first rows, but not the baselines that it was given."""
        self._history.merge(other._history)
        self._first_rows = other._first_rows | self._first_rows
        self._baseline_cache = {}

    def copy(self) -> "DropWatch":
        """Return a copy whose reviews and this watch's reviews do not affect each other."""
        duplicate = copy(self)
        duplicate._history = copy(self._history)  # Its arrays are replaced, and never changed.
        return duplicate

    def store(self, node: Node) -> None:
        """Write the history and the first rows into a checkpoint's node."""
        self._history.store(node)
        node.counters["first_rows"] = [
            [name, baseline.ranking.tolist(), baseline.prevalence, baseline.average_precision]
            for name, baseline in self._first_rows.items()
            if baseline is not _NO_BASELINE
        ]

    def restore(self, node: Node) -> None:
        """Read what `store` wrote."""
        self._history.restore(node)
        for name, ranking, prevalence, average_precision in node.counters["first_rows"]:
            require(len(ranking) == len(PLACEMENTS), "a ranking is not valid")
            self._first_rows[str(name)] = _Baseline(
                ranking=np.array(ranking, float),
                prevalence=float(prevalence),
                average_precision=float(average_precision),
            )


def _periods_in_drops(alarms: list[Alarm], names: list[str], starts: Floats) -> Bools:
    """Return which periods start within a `max_drop` alarm of their group.

    `starts` has the start of each period. It and the result have the axes (group, period).
    """
    place_by_name = {name: group for group, name in enumerate(names)}
    is_in_drop = np.zeros(starts.shape, bool)
    for alarm in alarms:
        group = place_by_name.get(alarm.group or ALL_ROWS)
        if alarm.signal == MAX_DROP and group is not None:
            until = math.inf if alarm.until is None else alarm.until
            is_in_drop[group] |= (starts[group] >= alarm.since) & (starts[group] < until)
    return is_in_drop
