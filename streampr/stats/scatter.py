"""How far a figure differs between periods, beyond what the number of their rows explains.

This is the random-effects model of a meta-analysis. Each period has a true value of its own, and
the variance of those values is the *scatter*. A *stretch* is some periods in succession.
"""

import math
from typing import NamedTuple

import numpy as np

from streampr.curves.buckets import student
from streampr.inputs.arrays import Bools, Floats

_FEWEST_STRETCHES = 3
"""With fewer, Student's t is too large to bound anything."""
_STRETCHES_FOR_RUNS = 12
"""The variance of fewer stretches is too uncertain to tell runs from chance."""
_MOST_PERSISTENCE = 0.9
"""A correlation between neighbours that comes out higher is mostly the noise of its estimate."""
_ROUNDS = 3
"""The estimate of the scatter hardly moves after so many."""


class PeriodSeries(NamedTuple):
    """A figure in each of some periods, oldest first."""

    values: Floats
    variances: Floats
    """What each value's variance would be if its rows were independent."""

    def at(self, periods: Bools | slice) -> "PeriodSeries":
        return PeriodSeries(self.values[periods], self.variances[periods])

    def known(self) -> "PeriodSeries":
        """Return the periods that have a value."""
        return self.at(np.isfinite(self.values + self.variances) & (self.variances > 0))

    def dispersion(self) -> float:
        """Return how many times the values vary more than their rows explain: Cochran's Q / df."""
        if len(self.values) < _FEWEST_STRETCHES:
            return math.inf
        mean = np.average(self.values, weights=1 / self.variances)
        return float(((self.values - mean) ** 2 / self.variances).sum() / (len(self.values) - 1))

    def scatter(self) -> float:
        """Return the variance of the periods' true values, by DerSimonian and Laird, iterated.

        >>> PeriodSeries(np.array([1.0, 3.0, 5.0]), np.ones(3)).scatter()
        3.0
        """
        scatter = 0.0
        for _ in range(_ROUNDS if len(self.values) > 1 else 0):
            weights = 1 / (self.variances + scatter)
            mean = weights @ self.values / weights.sum()
            found = weights @ (self.values - mean) ** 2
            own_shares = weights * (1 - weights / weights.sum())
            scatter = max(float((found - own_shares @ self.variances) / own_shares.sum()), 0.0)
        return round(scatter, 12)

    def run_effect(self, length: int, scatter: float) -> float:
        """Return how many times runs of good or bad periods multiply the variance of a stretch.

        It is the larger of two estimates: Bartlett's sum of the autocorrelations, over the lags
        that the series is long enough for, and that of an autoregression of the first order.
        """
        count = len(self.values)
        if length == 1 or count < _FEWEST_STRETCHES:
            return 1.0
        weights = 1 / (self.variances + scatter)
        residuals = (self.values - weights @ self.values / weights.sum()) * np.sqrt(weights)
        squares = max(residuals @ residuals, count)
        lags = np.arange(1, length)
        # The sample correlation is too low by about 1 / n. Only the scatter carries over.
        first = max(residuals[1:] @ residuals[:-1] / squares + 1 / count, 0.0)
        carried_share = float(np.mean(scatter * weights))
        persistence = min(first / carried_share, _MOST_PERSISTENCE) if carried_share else 0.0
        autoregressive = 1 + 2 * carried_share * (1 - lags / length) @ persistence**lags
        measured = min(length, max(count // _STRETCHES_FOR_RUNS, 1))
        sums = _moving_sums(residuals, measured)
        bartlett = np.mean(sums**2) / measured * count / squares
        return float(max(autoregressive, bartlett))

    def most_scatter(self, length: int, z: float, prior: float) -> float:
        """Return the scatter to allow for in the mean of a further stretch of `length` periods.

        It is raised by Student's t, so that `z` standard errors make a prediction limit. Bad days
        come in runs, so it is measured on whole stretches. Those are few if they are long, and
        then shorter stretches give a closer bound. `prior` is for a series too short to tell.
        """
        scatter = self.scatter()
        # A short series bounds nothing, but twice the standard deviation that it shows is ample.
        most = max(prior, 4 * scatter)
        while length:
            if len(self.values) >= _FEWEST_STRETCHES * length:
                most = min(most, self._upper_limit(length, z, scatter))
            length //= 2
        return most

    def _upper_limit(self, length: int, z: float, scatter: float) -> float:
        """Return the bound that the overlapping stretches of one length give."""
        weights = 1 / (self.variances + scatter)
        totals = _moving_sums(weights, length)
        means = _moving_sums(weights * self.values, length) / totals
        from_rows = _moving_sums(weights**2 * self.variances, length) / totals**2
        stretches = len(self.values) / length
        squares = (means - np.average(means, weights=totals)) ** 2
        found = np.average(squares, weights=totals) * stretches / (stretches - 1)
        expected = np.average(from_rows, weights=totals)
        # Runs of bad days can only add to what independent periods would give.
        found = max(found, expected + scatter / length)
        return float(found * (student(z, stretches - 1) / z) ** 2 - expected)


def _moving_sums(values: Floats, length: int) -> Floats:
    return np.convolve(values, np.ones(length), "valid")
