"""What the counts of the latest periods say of the limits on AP, precision and recall.

`Watch` asks a `LimitEvidence` at each review which subjects may deserve an alarm, and then holds
those subjects to the exact figures of `window_figures.py`.

A *stretch* is some periods in succession. A *fall* is a stretch up to now whose figure is under its
limit by more than chance and the *scatter* explain. The scatter is the variance of the periods'
true figures, as `stats/scatter.py` estimates it.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Bools, Indices
from streampr.monitoring.alarms import MIN_AP, MIN_PRECISION, MIN_RECALL, Subject
from streampr.monitoring.drop_watch import RankedGroups
from streampr.monitoring.observations import Observations
from streampr.monitoring.periods import ReviewPeriods
from streampr.monitoring.settings import MonitorSettings
from streampr.monitoring.stretches import Stretches, StretchFigures
from streampr.stats.scatter import PeriodSeries

_PRIOR_SCATTER = 0.1**2
"""Until periods show otherwise, their true figures are taken to have a standard deviation of 0.1.
A larger prior would delay the first alarms, and a smaller prior would let bad days raise them."""
_Z_WORTH_MEASURING = 2.0
"""An alarm needs a window to be an interval's width under its limit, which is nearly four standard
errors. So a window that the counts put two standard errors under is worth measuring exactly."""
_FEWEST_POSITIVES_TO_MEASURE = 3
"""With fewer positives, a standard error says nothing of a window."""
_SCREENING_SHARE = 0.8
"""The rough test of `falls` takes only this share of the critical z, as a stretch of a length that
it skips may show a little more."""


class _SignalFigures(NamedTuple):
    """The figures of a signal, as measured in one of the ways of `_measurements`."""

    signal: str
    figures: StretchFigures
    is_upper_bound: bool
    """Whether the figures are the most that they can come to, whichever rows get labels."""


class _Place(NamedTuple):
    """Where a subject's figures are on the group axis and on the threshold axis."""

    group: int
    threshold: int


class Fall(NamedTuple):
    """A stretch of periods up to now that is shown to be under a limit."""

    since: float
    """The start of the stretch."""
    needs_fair_labels: bool
    """False if the negative labels that have come show the fall, whatever the other labels are."""


class LimitEvidence:
    """The tests of one review, for all groups at once. A `group` is a place in `names`."""

    def __init__(
        self,
        observed: Observations,
        ranked: RankedGroups | None,
        names: list[str],
        false_alarm_shares: list[float],
        settings: MonitorSettings,
        periods: ReviewPeriods,
    ) -> None:
        """Prepare the tests.

        Args:
            observed: The counts of the kept periods.
            ranked: The rankings of the periods, or None. Only `min_ap` uses them.
            names: The name of each group in `observed`. The first is `ALL_ROWS`.
            false_alarm_shares: For each of `names`, the share of the monitor's whole chance of a
                false alarm that one signal may use.
            settings: The monitor's settings, which have the limits.
            periods: The periods of the reviews.
        """
        self._observed = observed
        self._ranked = ranked
        self._names = names
        self._critical_z = np.array([periods.critical_z(share) for share in false_alarm_shares])
        """Each group's z for `falls`. The tests of whole windows do not use it."""
        self._thresholds = settings.thresholds
        self._threshold_cells = observed.cells.cells_of(settings.thresholds)
        self._limits = settings.window_limits
        self._periods = periods
        period_numbers = observed.first_period + np.arange(periods.kept_count)
        self._period_starts = period_numbers * periods.length

    def settled_shortfalls(self, start: float, end: float) -> dict[Subject, float]:
        """Return the subjects whose settled window, between two times, may be far under its limit.

        Each subject has the standard errors by which it is under, as far as whole periods can tell.
        """
        period_ends = self._period_starts + self._periods.length
        overlaps_window = (period_ends > start) & (self._period_starts <= end)
        # The exact figures allow for bursts in their own way, and this only says where to look.
        window = _one_stretch(replace(self._observed, burst_size=1.0), overlaps_window)
        has_positives = window.total_known_positives >= _FEWEST_POSITIVES_TO_MEASURE
        shortfalls = {}
        for signal, limit in self._limits.items():
            figures = window.figures(signal, limit, self._threshold_cells)
            figures = figures._replace(is_testable=figures.is_testable | has_positives)
            z = figures.z_below(limit).squeeze(axis=1)  # The axes are (group, threshold).
            for place in _places_where(z > _Z_WORTH_MEASURING):
                shortfalls[self._subject(signal, place)] = float(z[place.group, place.threshold])
        return shortfalls

    def low_precisions_at_best(self, start: float) -> list[Subject]:
        """Return the precisions that may be far under their limit, whatever labels may come.

        Only the periods that begin after the time `start` are counted.
        """
        limit = self._limits.get(MIN_PRECISION)
        if limit is None:
            return []
        window = _one_stretch(self._observed, self._period_starts > start)
        figures = window.precision_at_best(limit, self._threshold_cells)
        z = figures.z_below(limit).squeeze(axis=1)  # The axes are (group, threshold).
        places = _places_where(z > _Z_WORTH_MEASURING)
        return [self._subject(MIN_PRECISION, place) for place in places]

    def falls(self, standing: set[Subject]) -> dict[Subject, Fall]:
        """Return the fall of each subject that has a fall, apart from the `standing` subjects.

        A rough test of all groups comes first. Only the subjects that it suspects are tested in
        stretches of every length, with their scatter. AP has a further test, by the ranking.
        """
        falls = {}
        for subject, place in self._suspects().items():
            if subject in standing:
                continue
            if fall := self._fall_in_figure(subject.signal, place):
                falls[subject] = fall

        if self._ranked is None or MIN_AP not in self._limits:
            return falls
        for group in np.flatnonzero(self._ranked.is_suspect).tolist():
            subject = Subject(self._names[group], MIN_AP)
            if subject in standing:
                continue
            if fall := self._fall_in_ranking(self._ranked, group):
                falls[subject] = fall
        return falls

    def _suspects(self) -> dict[Subject, _Place]:
        """Return the subjects that would have a fall, or nearly, if periods had no scatter.

        The stretches have 1, 2, 4 and so on periods, up to all the tested periods.
        """
        longest = self._periods.tested_count
        powers_of_two = 2 ** np.arange(longest.bit_length() + 1)
        members = self._latest_stretches(np.unique(np.minimum(powers_of_two, longest)))
        suspects = {}
        for measured in _measurements(self._observed, members, self._limits, self._threshold_cells):
            limit = self._limits[measured.signal]
            z = measured.figures.z_below(limit).max(axis=1)  # The axes are (group, threshold).
            is_suspect = z > _SCREENING_SHARE * self._critical_z[:, None]
            for place in _places_where(is_suspect):
                suspects[self._subject(measured.signal, place)] = place
        return suspects

    def _fall_in_figure(self, signal: str, place: _Place) -> Fall | None:
        """Test one figure of one group, and return the clearest fall that it shows, if any."""
        observed = self._observed.take_group(place.group)
        limit = self._limits[signal]
        cells = self._threshold_cells[place.threshold : place.threshold + 1]
        lengths = np.arange(1, self._periods.tested_count + 1)
        single_periods = np.eye(self._periods.kept_count, dtype=bool)
        by_stretch = _measurements(
            observed, self._latest_stretches(lengths), {signal: limit}, cells
        )
        by_period = _measurements(observed, single_periods, {signal: limit}, cells)
        critical_z = self._critical_z[place.group]
        showing_fall = [
            stretches
            for stretches, periods in zip(by_stretch, by_period, strict=True)
            if _shows_fall(stretches.figures, periods.figures, limit, critical_z)
        ]
        if not showing_fall:
            return None

        z = [measured.figures.z_below(limit).ravel() for measured in showing_fall]
        clearest_length = int(lengths[np.max(z, axis=0).argmax()])
        first_period = self._periods.kept_count - clearest_length
        # Idle periods at the start of the stretch are no part of the fall.
        has_rows = observed.rows[0, first_period:].any(axis=1)
        first_period += int(has_rows.argmax())
        return Fall(
            since=float(self._period_starts[first_period]),
            needs_fair_labels=not any(measured.is_upper_bound for measured in showing_fall),
        )

    def _fall_in_ranking(self, ranked: RankedGroups, group: int) -> Fall | None:
        """Test whether a worse ranking has used up the margin by which AP was above its limit.

        The ranking shows a fall from far fewer labels than AP itself does.
        """
        since = ranked.start_of_drop(group, margin=0.0)
        if since is None:
            return None
        limit = self._limits[MIN_AP]
        observed = self._observed.take_group(group)
        earlier = _one_stretch(observed, (self._period_starts < since) & observed.is_trusted)
        earlier_ap = earlier.figures(MIN_AP, limit, self._threshold_cells)
        if earlier_ap.is_testable.item():
            usual_ap = earlier_ap.values.item()
        else:
            usual_ap = ranked.baseline_aps[group]
        if math.isnan(usual_ap):
            return None
        if usual_ap > limit:
            since = ranked.start_of_drop(group, margin=usual_ap - limit)
            if since is None:
                return None

        # More positives can make up for a worse ranking, so AP itself must be under the limit too.
        latest = _one_stretch(observed, self._period_starts >= since, assume_usual_positives=True)
        latest_ap = latest.figures(MIN_AP, limit, self._threshold_cells).values.item()
        return Fall(since=since, needs_fair_labels=True) if latest_ap < limit else None

    def _latest_stretches(self, lengths: Indices) -> Bools:
        """Return the periods in stretches up to now of these lengths, by (stretch, period)."""
        period_count = self._periods.kept_count
        members: Bools = np.arange(period_count) >= period_count - lengths[:, None]
        return members

    def _subject(self, signal: str, place: _Place) -> Subject:
        """Return the subject of a signal's figure at this place."""
        threshold = None if signal == MIN_AP else float(self._thresholds[place.threshold])
        return Subject(group=self._names[place.group], signal=signal, threshold=threshold)


def _places_where(mask: Bools) -> list[_Place]:
    """Return the places at which an array with the axes (group, threshold) is true."""
    return [_Place(group, threshold) for group, threshold in np.argwhere(mask).tolist()]


def _one_stretch(
    observed: Observations, has_period: Bools, *, assume_usual_positives: bool = False
) -> Stretches:
    """Return the single stretch that has these periods."""
    return Stretches(observed, has_period[None], assume_usual_positives=assume_usual_positives)


def _measurements(
    observed: Observations, members: Bools, limits: dict[str, float], threshold_cells: Indices
) -> Iterator[_SignalFigures]:
    """Yield the figures of each signal in some stretches, measured in up to three ways.

    1. From all periods, with at least the usual number of positives. This sees a worse ranking.
    2. From the trusted periods, with the positives that they have. This sees fewer positives too,
       which have no bearing on recall.
    3. For precision, as if every flagged row without a label were positive.

    `members` has the axes (stretch, period).
    """
    all_periods = Stretches(observed, members, assume_usual_positives=True)
    trusted_periods = None
    if limits.keys() - {MIN_RECALL}:
        trusted_periods = Stretches(observed, members & observed.is_trusted)
    for signal, limit in limits.items():
        figures = all_periods.figures(signal, limit, threshold_cells)
        yield _SignalFigures(signal, figures, is_upper_bound=False)
        if trusted_periods is not None and signal != MIN_RECALL:
            figures = trusted_periods.figures(signal, limit, threshold_cells)
            yield _SignalFigures(signal, figures, is_upper_bound=False)
        if signal == MIN_PRECISION:
            figures = all_periods.precision_at_best(limit, threshold_cells)
            yield _SignalFigures(signal, figures, is_upper_bound=True)


def _shows_fall(
    stretches: StretchFigures, periods: StretchFigures, limit: float, critical_z: float
) -> bool:
    """Say whether any stretch up to now is under the limit, allowing for the periods' scatter.

    The test is a prediction limit: limit - value > critical_z * sqrt(variance + scatter).
    `stretches` and `periods` are of one group at one threshold. Stretch i has the latest i + 1
    periods, and `periods` has each kept period by itself, oldest first.
    """
    all_periods = PeriodSeries(periods.values.ravel(), periods.variances.ravel())
    for stretch in np.flatnonzero(stretches.z_below(limit) > critical_z).tolist():
        length = stretch + 1
        earlier_periods = all_periods.take(slice(-length))
        # A fall adds to the scatter of all periods, and the earlier periods may be too few to bound
        # it. So the smaller bound is taken.
        scatter = min(
            series.known().scatter_bound(length, critical_z, _PRIOR_SCATTER)
            for series in (all_periods, earlier_periods)
        )
        standard_error = math.sqrt(stretches.variances.item(stretch) + scatter)
        if limit - stretches.values.item(stretch) > critical_z * standard_error:
            return True
    return False
