"""How long the labels of positives take to come, as learnt from rows that have settled."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Array, Floats, Indices

FEWEST_DELAYS = 30
_MOST_KEPT = 20_000
_MOST_BANDS = 16
_BAND_SIZE = 150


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

    def __len__(self) -> int:
        return min(self._rows.shape[1], _MOST_KEPT)

    @property
    def columns(self) -> Floats:
        """The times, scores and delays, which do not depend on the order of adding."""
        if not self._is_sorted:
            self._rows = self._rows[:, np.lexsort(self._rows[::-1])[-_MOST_KEPT:]]
            self._is_sorted = True
        return self._rows

    def add(self, times: Floats, scores: Array, delays: Floats) -> None:
        """Take positives, except those whose delay is NaN."""
        new = np.array([times, scores, np.maximum(delays, 0)], np.float64)[:, ~np.isnan(delays)]
        self._rows, self._is_sorted = np.hstack([self._rows, new]), False
        if self._rows.shape[1] > 2 * _MOST_KEPT:
            self._rows = self.columns

    def share_over(self, age: float) -> float:
        return float(np.mean(self.columns[2] > age))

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
