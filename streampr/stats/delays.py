"""How long the labels of positives take to come, as learnt from rows that have settled."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Array, Floats, Indices

FEWEST_DELAYS = 30
AGES = np.geomspace(1e-2, 1e10, 1024)
"""Seconds. Where ages or delays are counted, each is taken as the nearest, to within 1.4%."""
_BETWEEN_AGES = np.sqrt(AGES[:-1] * AGES[1:])
_MOST_KEPT = 20_000
_MOST_BANDS = 16
_BAND_SIZE = 150
_MOST_MISSING = 0.02
_STRAGGLERS = 10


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


class Delays:
    """The delays of the latest settled positives, with their scores.

    The scores matter because flagged rows are often reviewed at once, while the other positives
    wait for a complaint.
    """

    def __init__(self) -> None:
        self._rows = np.empty((3, 0))
        self._is_sorted = True
        self.matured = self.unlabelled = 0
        """How many rows have matured, and how many of them were skipped for lack of a label."""

    def __len__(self) -> int:
        return min(self._rows.shape[1], _MOST_KEPT)

    @property
    def columns(self) -> Floats:
        """The times, scores and delays, which do not depend on the order of adding."""
        if not self._is_sorted:
            self._rows = self._rows[:, np.lexsort(self._rows[::-1])[-_MOST_KEPT:]]
            self._is_sorted = True
        return self._rows

    @property
    def labelled_share(self) -> float:
        """The share of rows that get a label in the end, where the others are skipped; or 1."""
        return 1 - self.unlabelled / (self.matured or 1)

    def add(self, times: Floats, scores: Array, delays: Floats) -> None:
        """Take positives, except those whose delay is NaN."""
        new = np.array([times, scores, np.maximum(delays, 0)], np.float64)[:, ~np.isnan(delays)]
        self._rows, self._is_sorted = np.hstack([self._rows, new]), False
        if self._rows.shape[1] > 2 * _MOST_KEPT:
            self._rows = self.columns

    def merge(self, other: "Delays") -> None:
        self.add(*other.columns)
        self.matured += other.matured
        self.unlabelled += other.unlabelled

    def at(self, ages: Floats, cuts: Iterable[float] = ()) -> Completeness:
        """Return the completeness of rows of each of these ages.

        Bands part at `cuts` where they can, as review starts at a threshold, and at quantiles.
        """
        _, scores, delays = self.columns
        ascending, count = np.sort(scores), min(max(len(scores) // _BAND_SIZE, 1), _MOST_BANDS)
        quantiles = ascending[np.arange(1, count) * len(scores) // count]
        starts = {0: -np.inf, len(scores): np.inf}
        for edge in [*islice(cuts, _MOST_BANDS - 1), *quantiles]:
            start = int(ascending.searchsorted(edge))
            if min(abs(start - other) for other in starts) >= FEWEST_DELAYS:
                starts[start] = edge
        edges = np.array(sorted(starts.values())[1:-1], float)
        bands = edges.searchsorted(scores, "right")
        parts = [np.sort(delays[bands == band]) for band in range(len(edges) + 1)]
        shares = [part.searchsorted(ages, "right") / len(part) for part in parts]
        return Completeness(edges, np.transpose(shares), np.array(list(map(len, parts)), float))


class LateLabels:
    """Tells whether the settled rows of a log still lack labels, as the maturity is too short.

    A delay is seen only if it is shorter than its row's age. The product-limit estimator for such
    truncated data (Lynden-Bell's) needs only the number of positives at each delay and at each age.
    """

    def __init__(self) -> None:
        self._counts = np.zeros((2, len(AGES)))

    def add(self, delays: Floats, ages: Floats) -> None:
        for counts, seconds in zip(self._counts, (delays, ages), strict=True):
            counts += np.bincount(nearest_ages(seconds[~np.isnan(delays)]), minlength=len(AGES))

    def merge(self, other: "LateLabels") -> None:
        self._counts += other._counts

    def shortfall(self, maturity: float, ages: Floats) -> tuple[float, float] | None:
        """Return the share of labels that positives of these ages lack, and a maturity that does.

        Return None if they lack too few to matter.
        """
        by_delay, by_age = self._counts
        if by_delay[maturity < AGES].sum() < _STRAGGLERS:
            return None
        at_risk = by_delay.cumsum() - (by_age.cumsum() - by_age)
        # Few rows are old enough to show the longest delays, and one must not speak for all.
        sooner = 1 - by_delay / np.maximum(at_risk, by_age.sum() / 10)
        arrived = np.append(sooner[:0:-1].cumprod()[::-1], 1)
        missing = 1 - 1 / np.mean(1 / arrived[nearest_ages(ages)].clip(min=1e-9))
        enough = AGES[arrived.searchsorted(1 - _MOST_MISSING / 2)]
        return (float(missing), float(enough)) if missing > _MOST_MISSING else None
