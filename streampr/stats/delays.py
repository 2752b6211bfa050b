"""How long the labels of positives take to come, as learnt from rows that have settled.

Logs (`analysis/unsettled.py`) and monitors (`monitoring/labelling.py`) collect the settled
positives in `Delays`. From those, a `Pace` learns the distribution of the delays in each *band* of
scores. It then gives the *completeness* of young rows: the share of their positives whose labels
have come by now. Labels may come in loads, which `loads.py` finds.

All times, ages and delays are in seconds.
"""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.stats.loads import Loads

FEWEST_DELAYS = 30
"""A distribution is learnt from at least this many delays, as fewer would make it too rough."""
AGES = np.geomspace(1e-2, 1e10, 1024)
"""Seconds. Where ages or delays are counted, each is taken as the nearest, to within 1.4%.

Saved states hold places in this array, so it must not change.
"""
_BETWEEN_AGES = np.sqrt(AGES[:-1] * AGES[1:])
_MOST_KEPT = 20_000
"""The number of delays that are kept. More would take memory, and follow a change more slowly."""
_MOST_BANDS = 16
"""The quantiles of the scores make at most this many bands, and so do the thresholds."""
_BAND_SIZE = 150
"""Quantiles leave at least this many delays in a band. Smaller bands would be noisier."""
_TURNBULL_ROUNDS = 8
"""The rounds of Turnbull's estimator. Each takes a pass over the delays, and sharpens the fit."""
_SHARE_DECIMALS = 9
"""Shares of labels are rounded to these, so that a share of none or all is exactly 0 or 1."""
_ARRIVAL_DECIMALS = 3
"""Arrivals are rounded to the millisecond, so that those of one load are equal."""
_MOSTLY_AT_ONCE = 0.5
"""If this share of a band's labels comes together with the rows, no load of it is waited for."""
_NO_UNIT = 0
"""The unit of a row that has none."""


def nearest_age_places(seconds: Floats) -> Indices:
    """Return the place in `AGES` that is nearest, by ratio, to each age or delay."""
    return _BETWEEN_AGES.searchsorted(seconds)


class Completeness(NamedTuple):
    """The share of the positives whose labels have come, at some ages, in each band of scores."""

    edges: Floats
    """The lowest score of each band but the first, ascending."""
    shares: Floats
    """It has the axes (age, band)."""
    delay_counts: Floats
    """How many delays each band's shares are based on."""

    def bands_of(self, scores: Array) -> Indices:
        """Return the band that each score lies in."""
        return self.edges.searchsorted(scores, "right")


class Positives(NamedTuple):
    """Rows that are known to be positive. A monitor's state stores the columns in this order."""

    times: Floats
    """When each row was predicted."""
    scores: Floats
    delays: Floats
    """How long after that its label came, or NaN if that is unknown."""
    units: Floats
    """A number for each row's unit, or 0 where it has none."""

    @property
    def arrivals(self) -> Floats:
        """When each row's label came."""
        return np.round(self.times + self.delays, _ARRIVAL_DECIMALS)

    def take(self, rows: Array) -> "Positives":
        """Return some of the rows, given their places or a mask."""
        return Positives._make(column[rows] for column in self)

    def plus(self, other: "Positives") -> "Positives":
        """Return these rows, followed by the other rows."""
        return Positives._make(np.hstack([self, other]))

    def with_known_delays(self) -> "Positives":
        """Return the rows whose delay is not NaN."""
        return self.take(~np.isnan(self.delays))

    def burst_size(self) -> float:
        """Return the size of the burst that a typical positive is in. It multiplies variances.

        A burst is a unit's positives that lie closer in time than the unit's own rate explains. So
        this counts each unit's pairs of positives that are within a quarter of the whole time of
        each other, and takes off the pairs that a steady rate would give.

        >>> times = np.array([0.0, 0, 100, 100, 200, 200])
        >>> units = np.array([1.0, 1, 2, 2, 3, 3])
        >>> Positives(times, scores=np.zeros(6), delays=np.zeros(6), units=units).burst_size()
        2.0
        """
        has_unit = self.units != _NO_UNIT
        times = self.times[has_unit]
        if not len(times):
            return 1.0
        # All units are laid on one line. Each takes a length of 1, with a gap of 1 to the next.
        _, unit_numbers = np.unique(self.units[has_unit], return_inverse=True)
        shares_of_time = (times - times.min()) / (np.ptp(times) or 1)
        positions = np.sort(2 * unit_numbers + shares_of_time)

        in_first_quarter = _mean_followers(positions, within=0.25)
        in_second_quarter = _mean_followers(positions, within=0.5) - in_first_quarter
        # At a steady rate, there are 7 pairs within a quarter of the time to 5 in the next quarter.
        followers_in_burst = max(in_first_quarter - 7 / 5 * in_second_quarter, 0)
        # A burst is the positive itself, its followers, and on average as many that precede it.
        return float(1 + 2 * followers_in_burst)


NO_POSITIVES = Positives(*np.empty((len(Positives._fields), 0)))


def _mean_followers(positions: Floats, within: float) -> float:
    """Return how many of some ascending positions follow each one within a distance, on average."""
    ends = positions.searchsorted(positions + within, "right")
    return float(np.mean(ends - np.arange(len(positions)) - 1))


class _BandPace(NamedTuple):
    """How the labels of one band of scores come."""

    loads: Loads
    shares_by_delay: Floats
    """The share of the labels that comes within each of `AGES`."""
    cutoff: float
    """Labels count up to this time. It is now, unless a load may be under way."""


class Pace:
    """How far the labels of each band of scores have come by now."""

    def __init__(
        self, settled: Positives, young: Positives, cuts: Iterable[float], now: float, live: bool
    ) -> None:
        """Learn the delays and the loads of each band.

        Args:
            settled: The positives that the delays are learnt from. Each has a delay.
            young: The positives that have yet to settle. They only show when loads came.
            cuts: Thresholds at which to part the bands, as review starts at a threshold.
            now: The time from which ages are counted.
            live: Whether labels are still coming. A load that may be under way is then left for
                later.
        """
        self._now = now
        self._edges = _band_edges(settled.scores, cuts)
        positives = settled.plus(young.with_known_delays())
        is_settled = np.arange(len(positives.times)) < len(settled.times)
        bands = self._edges.searchsorted(positives.scores, "right")
        self._delay_counts = np.bincount(bands[is_settled]).astype(float)

        arrivals = positives.arrivals
        loads_of_all_bands = Loads(arrivals)
        self._bands: list[_BandPace] = []
        for band in range(len(self._delay_counts)):
            is_in_band = bands == band
            loads = Loads(arrivals[is_in_band])
            if loads.are_single:
                # Otherwise, a band that a fault has emptied would look as if its feed had stopped.
                loads = loads_of_all_bands
            rows = positives.take(is_settled & is_in_band)
            shortest_delays = loads.previous_load_ends(rows.arrivals) - rows.times
            shares = _delay_distribution(shortest=shortest_delays, longest=rows.delays)
            cutoff = now
            if live and shares[0] < _MOSTLY_AT_ONCE:
                cutoff = loads.cutoff_of_whole_loads(now)
            self._bands.append(_BandPace(loads=loads, shares_by_delay=shares, cutoff=cutoff))

    def completeness_at(self, ages: Floats, maturity: Floats | float = np.inf) -> Completeness:
        """Return the completeness of rows of these ages, which take no label after `maturity`."""
        times = self._now - ages
        shares_by_band = []
        for band in self._bands:
            deadlines = np.minimum(times + maturity, band.cutoff)
            # This is negative for a row that is younger than the last load.
            time_for_label = band.loads.complete_until(deadlines) - times
            shares = band.shares_by_delay[nearest_age_places(time_for_label)]
            shares_by_band.append(np.where(time_for_label >= 0, shares, 0.0))
        return Completeness(
            edges=self._edges, shares=np.transpose(shares_by_band), delay_counts=self._delay_counts
        )

    def are_in_unfinished_load(self, positives: Positives) -> Bools:
        """Say which positives are from a load that may be under way, and must not count yet."""
        cutoffs = np.array([band.cutoff for band in self._bands], float)
        cutoffs[cutoffs == self._now] = np.inf  # These bands hold no label back.
        bands = self._edges.searchsorted(positives.scores, "right")
        return positives.arrivals > cutoffs[bands]

    def stopped_since(self, shortest_silence: float) -> float | None:
        """Return the latest time at which the labels of any band stopped, or None if none have.

        A silence of up to `shortest_silence` seconds is never a stop.
        """
        stops = [
            band.loads.last_arrival
            for band in self._bands
            if band.loads.have_stopped(self._now, shortest_silence)
        ]
        return max(stops, default=None)


def _band_edges(scores: Floats, cuts: Iterable[float]) -> Floats:
    """Return the lowest score of each band but the first, given the settled positives' scores.

    The cuts are tried first, and then the quantiles of the scores. Each becomes an edge unless that
    would leave a band with under `FEWEST_DELAYS` scores.
    """
    ascending = np.sort(scores)
    band_count = min(max(len(scores) // _BAND_SIZE, 1), _MOST_BANDS)
    quantiles = ascending[np.arange(1, band_count) * len(scores) // band_count]

    edges = []
    taken_ranks = [0, len(scores)]  # The number of scores below each edge, and below both ends.
    for edge in [*islice(cuts, _MOST_BANDS - 1), *quantiles]:
        rank = int(ascending.searchsorted(edge))
        if all(abs(rank - taken) >= FEWEST_DELAYS for taken in taken_ranks):
            edges.append(edge)
            taken_ranks.append(rank)
    return np.array(sorted(edges), float)


def _delay_distribution(shortest: Floats, longest: Floats) -> Floats:
    """Return the share of delays up to each of `AGES`, where each is only known to be in a range.

    This is Turnbull's estimator. It starts from a distribution that is even in time. Each round
    spreads every delay over its range in proportion to the distribution so far, and the sum of
    those delays is the next distribution.
    """
    # A range is the places in `AGES` from its start up to its end, which is excluded. A delay is
    # longer than its `shortest`, but a range keeps one place at least.
    ends = nearest_age_places(longest) + 1
    starts = nearest_age_places(shortest) + np.where(shortest > 0, 1, 0)
    starts = np.minimum(starts, ends - 1)

    mass = np.diff(AGES, prepend=0)
    for _ in range(_TURNBULL_ROUNDS):
        mass_below = np.append(0, mass.cumsum())
        weights = 1 / (mass_below[ends] - mass_below[starts])
        # Each place gets the weights of all the ranges that have started and not yet ended.
        starting = np.bincount(starts, weights, len(AGES) + 1)
        ending = np.bincount(ends, weights, len(AGES) + 1)
        covering = (starting - ending).cumsum()[:-1]
        mass = mass * np.maximum(covering, 0)
    shares: Floats = np.round(mass.cumsum() / mass.sum(), _SHARE_DECIMALS)
    return shares


class Delays:
    """The delays of the latest settled positives, with their scores.

    The scores matter because flagged rows are often reviewed at once, while the other positives
    wait for a complaint. No array here is changed in place, so a shallow copy is independent.
    """

    def __init__(self) -> None:
        self._rows = NO_POSITIVES
        """Up to twice `_MOST_KEPT` rows, so that they need not be sorted at each addition."""
        self._is_sorted = True
        self.matured = 0
        """How many rows of either class have settled. The caller counts them."""
        self.unlabelled = 0
        """How many of those rows were skipped for lack of a label."""

    def __len__(self) -> int:
        return min(len(self._rows.times), _MOST_KEPT)

    @property
    def positives(self) -> Positives:
        """The latest `_MOST_KEPT` positives, oldest first."""
        self._keep_latest()
        return self._rows

    @property
    def labelled_share(self) -> float:
        """The share of the settled rows that were not skipped for lack of a label."""
        return 1 - self.unlabelled / (self.matured or 1)

    def add(self, new: Positives) -> None:
        """Add positives, except those whose delay is NaN."""
        self._rows = self._rows.plus(new.with_known_delays())
        self._is_sorted = False
        if len(self._rows.times) > 2 * _MOST_KEPT:
            self._keep_latest()

    def merge(self, other: "Delays") -> None:
        """Add the positives and the counts of other rows."""
        self.add(other.positives)
        self.matured += other.matured
        self.unlabelled += other.unlabelled

    def pace(
        self, young: Positives, cuts: Iterable[float], now: float, *, live: bool = False
    ) -> Pace | None:
        """Return the pace of the labels, or None if too few delays are known. See `Pace`."""
        if len(self) < FEWEST_DELAYS:
            return None
        return Pace(settled=self.positives, young=young, cuts=cuts, now=now, live=live)

    def _keep_latest(self) -> None:
        """Sort the rows by time, and drop all but the latest `_MOST_KEPT`."""
        if self._is_sorted:
            return
        rows = self._rows
        # The other columns break ties, so the order of adding does not decide which rows stay.
        order = np.lexsort((rows.units, rows.delays, rows.scores, rows.times))
        self._rows = rows.take(order[-_MOST_KEPT:])
        self._is_sorted = True
