"""What the counts of the latest periods say of the limits on AP, precision and recall."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Bools, Indices
from streampr.monitoring.alarms import MAX_DROP, MIN_AP, Subject
from streampr.monitoring.drop_watch import RankedGroups
from streampr.monitoring.observations import Observations
from streampr.monitoring.periods import ReviewPeriods
from streampr.monitoring.settings import MonitorSettings
from streampr.monitoring.stretches import Stretches, StretchFigures
from streampr.stats.scatter import PeriodSeries

_PRIOR_SCATTER = 0.1**2
"""Until periods show otherwise, their true figures are taken to have a deviation of 0.1."""
_WORTH_A_LOOK = 2.0
"""A width is nearly four standard errors, so a window that is two under is worth measuring."""
_FEWEST_TO_LOOK_AT = 3
"""With fewer positives, a standard error says nothing of a window."""
_MOST_OF_CRITICAL = 0.8
"""A stretch of another length may show a little more than those of the first, rough test."""


class _Test(NamedTuple):
    """One way to measure a signal."""

    signal: str
    figures: StretchFigures
    is_bound: bool
    """Whether the figures are the most that they can come to, whichever rows get labels."""


class Fall(NamedTuple):
    """A stretch of periods up to now that is shown to be under a limit."""

    since: float
    needs_fair_labels: bool
    """False if the negative labels that have come show it, whatever the other labels are."""


class LimitEvidence:
    """Tests of all groups at once. The first group is all rows."""

    def __init__(
        self,
        observed: Observations,
        ranked: RankedGroups | None,
        names: list[str],
        shares: list[float],
        settings: MonitorSettings,
        periods: ReviewPeriods,
    ) -> None:
        """`shares` are the groups' shares of the false alarms."""
        self._observed = observed
        self._ranked = ranked
        self._names = names
        self._critical_z = np.array(list(map(periods.critical_z, shares)))
        self._settings = settings
        self._periods = periods
        self._starts = (observed.first_period + np.arange(periods.kept)) * periods.length
        self._cells = observed.cells.of(settings.thresholds)
        self._limits = {name: limit for name, limit in settings.limits.items() if name != MAX_DROP}

    def settled_shortfalls(self, start: float, end: float) -> dict[Subject, float]:
        """Return the subjects whose settled window, between two times, may be far under its limit.

        Each has the standard errors by which it is under, as far as whole periods can tell.
        """
        is_settled = (self._starts + self._periods.length > start) & (self._starts <= end)
        # The page allows for bursts in its own way, and this is only a guide to where to look.
        window = Stretches(replace(self._observed, burst_size=1.0), is_settled[None])
        has_positives = window.known_positives >= _FEWEST_TO_LOOK_AT
        shortfalls = {}
        for signal, limit in self._limits.items():
            figures = window.figures(signal, limit, self._cells)
            is_testable = figures.is_testable | has_positives
            z = figures._replace(is_testable=is_testable).z_below(limit)[:, 0]
            for group, place in np.argwhere(z > _WORTH_A_LOOK).tolist():
                shortfalls[self._subject(group, signal, place)] = float(z[group, place])
        return shortfalls

    def out_of_reach(self, start: float) -> list[Subject]:
        """Return the precisions that may be far under their limit since a time, even at best."""
        if (limit := self._limits.get("min_precision")) is None:
            return []
        window = Stretches(self._observed, (self._starts > start)[None])
        z = window.precision_at_best(limit, self._cells).z_below(limit)[:, 0]
        suspects = np.argwhere(z > _WORTH_A_LOOK).tolist()
        return [self._subject(group, "min_precision", place) for group, place in suspects]

    def falls(self, standing: set[Subject]) -> dict[Subject, Fall]:
        """Return the subjects without an alarm that have fallen under their limits.

        All groups are first tested as if their rows were independent, in stretches of a few
        lengths. Only those that fail are tested at every length, with their scatter.
        """
        tested = self._periods.tested
        lengths = np.unique(np.minimum(2 ** np.arange(tested.bit_length() + 1), tested))
        suspects: dict[Subject, tuple[int, int]] = {}
        for test in _tests(self._observed, self._latest(lengths), self._limits, self._cells):
            z = test.figures.z_below(self._limits[test.signal]).max(axis=1)
            is_suspect = z > _MOST_OF_CRITICAL * self._critical_z[:, None]
            for group, place in np.argwhere(is_suspect).tolist():
                suspects[self._subject(group, test.signal, place)] = group, place

        falls = {}
        for subject, (group, place) in suspects.items():
            if subject not in standing and (fall := self._fall(subject.signal, group, place)):
                falls[subject] = fall
        if self._ranked and MIN_AP in self._limits:
            for group in np.flatnonzero(self._ranked.is_suspect).tolist():
                subject = self._subject(group, MIN_AP, 0)
                if subject not in standing and (fall := self._fall_in_ranking(self._ranked, group)):
                    falls[subject] = fall
        return falls

    def _fall(self, signal: str, group: int, place: int) -> Fall | None:
        """Test one figure of one group, and return the clearest fall that its tests show."""
        observed = self._observed.of_group(group)
        limits = {signal: self._limits[signal]}
        cells = self._cells[place : place + 1]
        lengths = np.arange(1, self._periods.tested + 1)
        of_stretches = _tests(observed, self._latest(lengths), limits, cells)
        of_periods = _tests(observed, np.eye(self._periods.kept, dtype=bool), limits, cells)
        shown = [
            test
            for test, by_period in zip(of_stretches, of_periods, strict=True)
            if _is_shown(test.figures, by_period.figures, limits[signal], self._critical_z[group])
        ]
        if not shown:
            return None
        z = np.max([test.figures.z_below(limits[signal]).ravel() for test in shown], axis=0)
        first = self._periods.kept - int(lengths[z.argmax()])
        first += int(observed.rows[0, first:].any(axis=1).argmax())  # Past idle periods.
        needs_fair_labels = not any(test.is_bound for test in shown)
        return Fall(float(self._starts[first]), needs_fair_labels)

    def _fall_in_ranking(self, ranked: RankedGroups, group: int) -> Fall | None:
        """Test whether a worse ranking has used up the margin by which AP was above its limit.

        The ranking shows a fall from far fewer labels than AP itself does.
        """
        if (since := ranked.start_of_drop(group, 0.0)) is None:
            return None
        limit = self._limits[MIN_AP]
        observed = self._observed.of_group(group)
        is_earlier = (self._starts < since) & observed.is_trusted
        usual = Stretches(observed, is_earlier[None]).figures(MIN_AP, limit, self._cells)
        value = usual.values.item() if usual.is_testable.item() else ranked.baseline_values[group]
        if math.isnan(value):
            return None
        if value > limit and (since := ranked.start_of_drop(group, value - limit)) is None:
            return None
        # More positives can make up for a worse ranking.
        latest = Stretches(observed, (self._starts >= since)[None], hopeful=True)
        is_under = latest.figures(MIN_AP, limit, self._cells).values.item() < limit
        return Fall(since, needs_fair_labels=True) if is_under else None

    def _latest(self, lengths: Indices) -> Bools:
        """Return the members of the stretches up to now that have some lengths."""
        kept = self._periods.kept
        members: Bools = np.arange(kept) >= kept - lengths[:, None]
        return members

    def _subject(self, group: int, signal: str, place: int) -> Subject:
        threshold = None if signal == MIN_AP else float(self._settings.thresholds[place])
        return Subject(self._names[group], signal, threshold)


def _tests(
    observed: Observations, members: Bools, limits: dict[str, float], cells: Indices
) -> Iterator[_Test]:
    """Yield each way to measure each signal in some stretches."""
    hopeful = Stretches(observed, members, hopeful=True)
    if limits.keys() - {"min_recall"}:
        trusted = Stretches(observed, members & observed.is_trusted)
    for signal, limit in limits.items():
        yield _Test(signal, hopeful.figures(signal, limit, cells), is_bound=False)
        if signal != "min_recall":  # The number of positives has no bearing on recall.
            yield _Test(signal, trusted.figures(signal, limit, cells), is_bound=False)
        if signal == "min_precision":
            yield _Test(signal, hopeful.precision_at_best(limit, cells), is_bound=True)


def _is_shown(
    stretches: StretchFigures, periods: StretchFigures, limit: float, critical_z: float
) -> bool:
    """Say whether any stretch up to now is under a prediction limit that allows for the scatter.

    Both figures are of one group at one threshold. Stretch i has the latest i + 1 periods.
    """
    series = PeriodSeries(periods.values.ravel(), periods.variances.ravel())
    for stretch in np.flatnonzero(stretches.z_below(limit) > critical_z).tolist():
        length = stretch + 1
        # A fall adds to the scatter of all periods, and the earlier ones may be too few.
        scatter = min(
            some.known().most_scatter(length, critical_z, _PRIOR_SCATTER)
            for some in (series, series.at(slice(-length)))
        )
        error = math.sqrt(stretches.variances.item(stretch) + scatter)
        if limit - stretches.values.item(stretch) > critical_z * error:
            return True
    return False
