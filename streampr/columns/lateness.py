"""Noticing that the newest rows of a log have too few positives, as when labels come late."""

import math
from collections import Counter

import numpy as np

from streampr.inputs.arrays import Floats

_MOST_BUCKETS = 1024
_NEWEST_SHARES = 0.3, 0.1, 0.02
_FAR_FEWER = 0.5
_CERTAIN = 4.0
"""Standard errors."""


class Lateness:
    """Rows and positives by time, in buckets that widen so that they stay few."""

    def __init__(self) -> None:
        self._width = 1.0
        self._counts: list[Counter[int]] = [Counter(), Counter()]
        """Of all rows, and of the positives."""

    def add(self, times: Floats, weight: int, positive: bool) -> None:
        """Count rows that each stand for `weight`."""
        if len(times := times[~np.isnan(times)]):
            self._widen(np.ptp(times) / _MOST_BUCKETS)
            buckets, counts = np.unique((times // self._width).astype(int), return_counts=True)
            found = zip(buckets.tolist(), (weight * counts).tolist(), strict=True)
            self._counts[positive].update(dict(found))
            if len(self._counts[0]) > 2 * _MOST_BUCKETS:
                self._widen(2 * self._width)

    def merge(self, other: "Lateness") -> None:
        self._widen(other._width)
        other._widen(self._width)
        for own, more in zip(self._counts, other._counts, strict=True):
            own.update(more)

    def shortfall(self) -> str:
        """Say by how much the newest rows lack positives, if they plainly do."""
        buckets = sorted(self._counts[0].keys() | self._counts[1].keys(), reverse=True)
        rows, positives = (np.cumsum([0, *map(own.__getitem__, buckets)]) for own in self._counts)
        half = int(np.searchsorted(rows, rows[-1] / 2))
        if half == 0 or rows[half] == rows[-1]:
            return ""
        usual = (positives[-1] - positives[half]) / (rows[-1] - rows[half])
        for end in np.searchsorted(rows, np.multiply(_NEWEST_SHARES, rows[-1])):
            expected = usual * rows[end]
            noise = math.sqrt(expected * (1 + rows[end] / (rows[-1] - rows[half])))
            if positives[end] < min(_FAR_FEWER * expected, expected - _CERTAIN * noise):
                return (
                    f"The newest {rows[end] / rows[-1]:.0%} of the rows have "
                    f"{positives[end] / expected:.0%} as many positives as older rows do."
                )
        return ""

    def _widen(self, least: float) -> None:
        if least > self._width:
            factor = 2 ** math.ceil(math.log2(least / self._width))
            self._width, earlier, self._counts = (
                self._width * factor,
                self._counts,
                [Counter(), Counter()],
            )
            for old, new in zip(earlier, self._counts, strict=True):
                for bucket, count in old.items():
                    new[bucket // factor] += count
