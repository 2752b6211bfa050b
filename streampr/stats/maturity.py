"""Refusing a maturity that a log's own labels show to be too short.

A delay is seen only if it is shorter than its row's age. The product-limit estimator for such
truncated data (Lynden-Bell's) needs only the number of positives at each delay and at each age.
"""

import math

import numpy as np

from streampr.inputs.arrays import Floats
from streampr.inputs.errors import InputError
from streampr.inputs.times import DAY
from streampr.stats.delays import AGES, nearest_ages

_MOST_MISSING = 0.02
_STRAGGLERS = 10
_UNITS = ("d", DAY), ("h", 3600), ("m", 60), ("s", 1)


class LateLabels:
    """The delays and the ages of the settled positives, which tell whether labels still lack."""

    def __init__(self, maturity: float, as_of: float) -> None:
        self._maturity, self._as_of = maturity, as_of
        self._counts = np.zeros((2, len(AGES)))

    def add(self, times: Floats, delays: Floats) -> None:
        """Take positives, except those whose delay is NaN."""
        for counts, seconds in zip(self._counts, (delays, self._as_of - times), strict=True):
            counts += np.bincount(nearest_ages(seconds[~np.isnan(delays)]), minlength=len(AGES))

    def merge(self, other: "LateLabels") -> None:
        self._counts += other._counts

    def refuse_shortfall(self, stretch: float = math.inf) -> None:
        """Raise if the rows of the newest `stretch` of seconds lack enough positives to matter."""
        by_delay, by_age = self._counts
        if by_delay[self._maturity < AGES].sum() < _STRAGGLERS:
            return
        at_risk = by_delay.cumsum() - (by_age.cumsum() - by_age)
        # Few rows are old enough to show the longest delays, and one must not speak for all.
        sooner = 1 - by_delay / np.maximum(at_risk, by_age.sum() / 10)
        arrived = np.append(sooner[:0:-1].cumprod()[::-1], 1)
        judged = by_age * (AGES[by_age > 0][0] + stretch >= AGES)
        missing = 1 - 1 / np.average(1 / arrived.clip(min=1e-9), weights=judged)
        if missing > _MOST_MISSING:
            enough = AGES[arrived.searchsorted(1 - _MOST_MISSING / 2)]
            unit, length = next((each for each in _UNITS if enough >= 2 * each[1]), _UNITS[-1])
            rows = "rows" if judged.sum() == by_age.sum() else "newest rows"
            raise InputError(
                f"Labels take longer than the maturity: the {rows} taken as settled still lack "
                f"about {missing:.0%} of their positives.",
                f'Give `maturity="{math.ceil(enough / length)}{unit}"` or more.',
            )
