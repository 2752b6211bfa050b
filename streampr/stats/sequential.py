"""Tests that may be looked at all day without raising more false alarms.

For each period in which a fall might have started, a test bets on a fall with the evidence from
that period on. If there is no fall, the wealth of each bet is expected not to grow, so by Ville's
inequality it is unlikely ever to get large. An alarm is raised when the wealth summed over the
starts passes a threshold. That is the e-detector of Shin, Ramdas and Rinaldo.

Every array here has a row for each period, oldest first, and every result is for the rows from that
period on.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Array, Floats

FEWEST_POSITIVES = 30
"""With fewer, an AP is too far from normal to bet on."""
_BETS = np.array([0.05, 0.1, 0.2, 0.4, 0.8])
"""The falls that are bet on, in standard deviations of one positive's part in the figure."""
_ODDS = np.array([0.9, 0.8, 0.6, 0.35, 0.1])
"""For a ratio: what its odds are bet to have been multiplied by."""
_RECOVERED = 3.5
"""Standard errors by which later rows must be better, for an alarm to clear."""


class Evidence(NamedTuple):
    log_wealth: Floats
    shortfall: Floats
    """How far the figure is below its limit."""
    error: Floats
    """The standard error of that, or NaN if it cannot show a recovery."""


def onward(by_period: Array) -> Floats:
    """Return the sums from each period on."""
    sums: Floats = by_period[::-1].cumsum(axis=0, dtype=float)[::-1]
    return sums


def start_of_fall(tests: Sequence[Evidence], log_threshold: float) -> int | None:
    """Return the period since which some test shows a fall that has not ended, if any does."""
    first = 0
    while True:
        totals = [np.logaddexp.reduce(test.log_wealth[first:]) for test in tests]
        if max(totals, default=-math.inf) < log_threshold:
            return None
        strongest = tests[int(np.argmax(totals))]
        start = first + int(strongest.log_wealth[first:].argmax())
        depth = strongest.shortfall[start]
        gains = np.zeros(len(strongest.error) - start)
        for test in tests:
            # A test that has not seen the fall has nothing to say of its end.
            own, later, error = test.shortfall[start], test.shortfall[start:], test.error[start:]
            halved = (later <= depth / 2) & (own > depth / 2)
            gains = np.fmax(gains, np.where(halved, (own - later) / error, 0))
        if gains.max() < _RECOVERED:
            return start
        first = start + int(gains.argmax())  # Only what has come since counts now.


def of_ratio(hits: Floats, rows: Floats, expected: Floats, limit: float) -> Evidence:
    """Test a precision or a recall. At the limit, each row is a hit with the chance `expected`."""
    lost = np.log1p(-np.outer(expected, 1 - _ODDS)) * rows[:, None]
    wealth = onward(np.outer(hits, np.log(_ODDS)) - lost)
    due, variance = onward(rows * expected), onward(rows * expected * (1 - expected))
    shortfall = limit * (1 - onward(hits) / due)
    error = limit * np.sqrt(np.maximum(variance, 1)) / due
    return Evidence(_mean_wealth(wealth), shortfall, error)


def of_mean(shortfall: Floats, error: Floats, positives: Floats) -> Evidence:
    """Test an AP, as the mean of so many parts that are taken to be normal."""
    total = shortfall / error * np.sqrt(positives)
    wealth = _mean_wealth(np.outer(total, _BETS) - np.outer(positives, _BETS**2) / 2)
    usable = (positives >= FEWEST_POSITIVES) & np.isfinite(total)
    return Evidence(np.where(usable, wealth, -np.inf), shortfall, np.where(usable, error, np.nan))


def _mean_wealth(log_wealth: Floats) -> Floats:
    mean: Floats = np.logaddexp.reduce(log_wealth, axis=1) - math.log(log_wealth.shape[1])
    return mean
