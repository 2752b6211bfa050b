"""How long the labels of positives take to come, as learnt from rows that have settled.

Labels may come in *loads*, as from a nightly job. A row has then had its chance of a label only up
to the latest load, and not up to now. And a label became known at some time between its load and
the one before. A label that comes singly is a load of one, so one method serves for both.
"""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Array, Bools, Floats, Indices

FEWEST_DELAYS = 30
AGES = np.geomspace(1e-2, 1e10, 1024)
"""Seconds. Where ages or delays are counted, each is taken as the nearest, to within 1.4%."""
_BETWEEN_AGES = np.sqrt(AGES[:-1] * AGES[1:])
_MOST_KEPT = 20_000
_MOST_BANDS = 16
_BAND_SIZE = 150
_ROUNDS = 8
_LONGEST_LOAD = 0.1
"""Labels that follow a pause within this share of its length are one load."""
_QUIET = 0.01
"""A load is over once no label has come for this share of the pause before it."""
_OVERDUE = 20
"""Labels have not stopped until so many are missing."""


def nearest_ages(seconds: Floats) -> Indices:
    return _BETWEEN_AGES.searchsorted(seconds)


class Completeness(NamedTuple):
    """The share of the positives whose labels have come, in each band of scores."""

    edges: Floats
    """The lowest score of each band but the first, ascending."""
    shares: Floats
    """Its last axis is the bands."""
    sizes: Floats
    """How many delays each band's share is based on."""

    def bands_of(self, scores: Array) -> Indices:
        return self.edges.searchsorted(scores, "right")


class Positives(NamedTuple):
    """Rows that are known to be positive."""

    times: Floats
    scores: Floats
    delays: Floats
    units: Floats
    """A number for each row's unit, or 0 where it has none."""

    @property
    def arrivals(self) -> Floats:
        return np.round(self.times + self.delays, 3)  # So that those of one load are equal.

    def at(self, rows: Array) -> "Positives":
        return Positives(*(column[rows] for column in self))

    def plus(self, other: "Positives") -> "Positives":
        return Positives(*np.hstack([self, other]))

    def burst_size(self) -> float:
        """Return how many positives the burst of a typical one has. It multiplies variances.

        A burst is a unit's positives that lie closer in time than the unit's own rate explains.

        >>> times, units = np.arange(8.0) // 2 * 100, np.arange(8.0) // 2 + 1
        >>> Positives(times, times, times, units).burst_size()
        2.0
        """
        times, units = self.times[self.units != 0], self.units[self.units != 0]
        if not len(times):
            return 1.0
        shares = (times - times.min()) / (np.ptp(times) or 1)
        places = np.sort(2 * np.unique(units, return_inverse=True)[1] + shares)
        ends = (places.searchsorted(places + reach, "right") for reach in (0.25, 0.5))
        near, within = (np.mean(end - np.arange(len(places)) - 1) for end in ends)
        # At a steady rate, there are 7 pairs within a quarter of the time to 5 in the next quarter.
        return float(1 + 2 * max(near - 7 / 5 * (within - near), 0))


NO_POSITIVES = Positives(*np.empty((4, 0)))


class _Loads:
    """When the labels of a feed came."""

    def __init__(self, arrivals: Floats) -> None:
        self.times = np.unique(arrivals)
        self._rate = len(arrivals) / (np.ptp(arrivals) or np.inf)
        self._pauses = np.diff(self.times, prepend=self.times[0])
        self._pauses[0] = self._pauses.max()  # Or the first load would pass for single labels.
        reach = np.maximum.accumulate(self.times + _LONGEST_LOAD * self._pauses)
        self._firsts = reach.searchsorted(self.times)
        self.are_single = len(np.unique(self._firsts)) > len(arrivals) / 3
        # Between single labels, a short wait is chance and not a pause of the feed.
        self._slack = 7 * float(np.median(self._pauses)) * self.are_single

    def before(self, arrivals: Floats) -> Floats:
        """Return the end of the load before that of each label."""
        firsts = self._firsts[self.times.searchsorted(arrivals)]
        return np.where(firsts > 0, self.times[firsts - 1], -np.inf)

    def complete_until(self, moments: Floats) -> Floats:
        """Return the time up to which labels had come, at each of these moments."""
        latest = self.times.searchsorted(moments, "right") - 1
        return np.where(latest < 0, moments, np.minimum(moments, self.times[latest] + self._slack))

    def last_whole(self, now: float) -> float:
        """Return `now` or, if a load may be under way, a moment before that load."""
        first = self._firsts[-1]
        is_over = now - self.times[-1] >= _QUIET * self._pauses[first]
        return now if is_over or not first else float(self.times[first - 1])

    def have_stopped(self, now: float, least: float) -> bool:
        silence = now - self.times[-1]
        return bool(
            silence > max(2 * self._pauses.max(), least) and silence * self._rate > _OVERDUE
        )


class Pace:
    """How far the labels of each band of scores have come by now.

    Bands part at `cuts` where they can, as review starts at a threshold, and at quantiles. In a
    `live` feed, a load that may still be under way is left for later.
    """

    def __init__(
        self, settled: Positives, young: Positives, cuts: Iterable[float], now: float, live: bool
    ) -> None:
        self._edges, self._now = _edges(settled.scores, cuts), now
        known = settled.plus(young.at(~np.isnan(young.delays)))
        bands, arrivals = self._edges.searchsorted(known.scores, "right"), known.arrivals
        every, is_settled = _Loads(arrivals), np.arange(len(bands)) < len(settled.times)
        self._sizes = np.bincount(bands[is_settled]).astype(float)
        self._bands: list[tuple[_Loads, Floats, float]] = []
        for band in range(len(self._sizes)):
            # Single labels go by all labels, or a band that a fault has emptied would look stopped.
            loads = _Loads(arrivals[bands == band])
            loads, own = (
                every if loads.are_single else loads,
                known.at(is_settled & (bands == band)),
            )
            shares = _distribution(loads.before(own.arrivals) - own.times, own.delays)
            waits = live and shares[0] < 0.5  # Labels that come with their rows are in no load.
            self._bands.append((loads, shares, loads.last_whole(now) if waits else now))

    def at(self, ages: Floats, maturity: Floats | float = np.inf) -> Completeness:
        """Return the completeness of rows of these ages, which take no label after `maturity`."""
        times, shares = self._now - ages, []
        for loads, by_age, whole in self._bands:
            had = loads.complete_until(np.minimum(times + maturity, whole)) - times
            shares.append(by_age[nearest_ages(had)] * (had >= 0))
        return Completeness(self._edges, np.transpose(shares), self._sizes)

    def are_ahead(self, positives: Positives) -> Bools:
        """Return which positives are from a load that may be under way, and must not count yet."""
        wholes = np.array([np.inf if at == self._now else at for *_, at in self._bands])
        return positives.arrivals > wholes[self._edges.searchsorted(positives.scores, "right")]

    def stopped_since(self, least: float) -> float | None:
        """Return the time of a feed's last label, if it has been silent twice as long as ever."""
        feeds = (loads for loads, *_ in self._bands if loads.have_stopped(self._now, least))
        return max((float(loads.times[-1]) for loads in feeds), default=None)


def _edges(scores: Floats, cuts: Iterable[float]) -> Floats:
    ascending, count = np.sort(scores), min(max(len(scores) // _BAND_SIZE, 1), _MOST_BANDS)
    quantiles = ascending[np.arange(1, count) * len(scores) // count]
    starts = {0: -np.inf, len(scores): np.inf}
    for edge in [*islice(cuts, _MOST_BANDS - 1), *quantiles]:
        start = int(ascending.searchsorted(edge))
        if min(abs(start - other) for other in starts) >= FEWEST_DELAYS:
            starts[start] = edge
    return np.array(sorted(starts.values())[1:-1], float)


def _distribution(shortest: Floats, longest: Floats) -> Floats:
    """Return the share of delays up to each of `AGES`, where each is only known to be in a range.

    Each delay is spread evenly over its range, and then as all of them are (Turnbull's estimator).
    """
    ends = nearest_ages(longest) + 1
    starts = np.minimum(nearest_ages(shortest) + (shortest > 0), ends - 1)
    mass = np.diff(AGES, prepend=0)
    for _ in range(_ROUNDS):
        below = np.append(0, mass.cumsum())
        weights = 1 / (below[ends] - below[starts])
        steps = (np.bincount(at, weights, len(AGES) + 1) for at in (starts, ends))
        mass = mass * np.maximum(np.subtract(*steps).cumsum()[:-1], 0)
    shares: Floats = np.round(mass.cumsum() / mass.sum(), 9)
    return shares


class Delays:
    """The delays of the latest settled positives, with their scores.

    The scores matter because flagged rows are often reviewed at once, while the other positives
    wait for a complaint.
    """

    def __init__(self) -> None:
        self._rows, self._is_sorted = NO_POSITIVES, True
        self.matured = self.unlabelled = 0
        """How many rows have matured, and how many of them were skipped for lack of a label."""

    def __len__(self) -> int:
        return min(len(self._rows.times), _MOST_KEPT)

    @property
    def positives(self) -> Positives:
        """Which these are does not depend on the order of adding."""
        if not self._is_sorted:
            self._rows = self._rows.at(np.lexsort(self._rows[::-1])[-_MOST_KEPT:])
            self._is_sorted = True
        return self._rows

    @property
    def labelled_share(self) -> float:
        """The share of rows that get a label in the end, where the others are skipped; or 1."""
        return 1 - self.unlabelled / (self.matured or 1)

    def add(self, new: Positives) -> None:
        """Take positives, except those whose delay is NaN."""
        self._rows, self._is_sorted = self._rows.plus(new.at(~np.isnan(new.delays))), False
        if len(self._rows.times) > 2 * _MOST_KEPT:
            self._rows = self.positives

    def merge(self, other: "Delays") -> None:
        self.add(other.positives)
        self.matured += other.matured
        self.unlabelled += other.unlabelled

    def pace(
        self, young: Positives, cuts: Iterable[float], now: float, *, live: bool = False
    ) -> Pace | None:
        """Return the pace of the labels, given the positives that have yet to settle."""
        return Pace(self.positives, young, cuts, now, live) if len(self) >= FEWEST_DELAYS else None
