"""How far a figure differs between periods, beyond what the number of their rows explains.

The monitor's alarms call this, from `monitoring/drops.py` and `monitoring/limits.py`.

This is the random-effects model of a meta-analysis. Each period has a true value of its own, and
the variance of those values is the *scatter*. A period's value thus has the variance of its rows
plus the scatter, and is weighted by the inverse of that sum. A *stretch* is some periods in
succession.
"""

import math
from typing import NamedTuple

import numpy as np

from streampr.curves.buckets import student_t
from streampr.inputs.arrays import Bools, Floats

_FEWEST_STRETCHES = 3
"""With fewer, Student's t is too large to bound anything."""
_STRETCHES_FOR_RUNS = 12
"""The variance of fewer stretches is too uncertain to tell runs from chance."""
_MOST_PERSISTENCE = 0.9
"""A correlation between neighbours that comes out higher is mostly the noise of its estimate."""
_ROUNDS = 3
"""The estimate of the scatter hardly moves after this many rounds."""
_SCATTER_DECIMALS = 12
"""The scatter is rounded to these, so that rounding errors do not pass for a tiny scatter."""
_SHORT_SERIES_FACTOR = 2**2
"""A short series bounds nothing, but twice the standard deviation that it shows is ample."""


class PeriodSeries(NamedTuple):
    """A figure in each of some periods, oldest first."""

    values: Floats
    variances: Floats
    """What each value's variance would be if its rows were independent."""

    def take(self, periods: Bools | slice) -> "PeriodSeries":
        """Return some of the periods."""
        return PeriodSeries(values=self.values[periods], variances=self.variances[periods])

    def known(self) -> "PeriodSeries":
        """Return the periods that have a value, and a variance above zero."""
        return self.take(np.isfinite(self.values + self.variances) & (self.variances > 0))

    def dispersion(self) -> float:
        """Return how many times the values vary more than their rows explain.

        This is Cochran's Q over its degrees of freedom: Σ (value - mean)² / variance / (n - 1). It
        is infinite if there are too few periods to tell.
        """
        count = len(self.values)
        if count < _FEWEST_STRETCHES:
            return math.inf
        mean = np.average(self.values, weights=1 / self.variances)
        cochrans_q = ((self.values - mean) ** 2 / self.variances).sum()
        return float(cochrans_q / (count - 1))

    def scatter(self) -> float:
        """Return the variance of the periods' true values, by DerSimonian and Laird, iterated.

        With weights w, the sum Q = Σ w (value - mean)² has the expectation Σ c (variance +
        scatter), where c = w (1 - w / Σ w). Each round solves that for the scatter, and the next
        round takes its weights from the result.

        >>> PeriodSeries(np.array([1.0, 3.0, 5.0]), np.ones(3)).scatter()
        3.0
        """
        if len(self.values) < 2:
            return 0.0
        scatter = 0.0
        for _ in range(_ROUNDS):
            weights = self._weights(scatter)
            mean = weights @ self.values / weights.sum()
            cochrans_q = weights @ (self.values - mean) ** 2
            coefficients = weights * (1 - weights / weights.sum())
            excess = cochrans_q - coefficients @ self.variances
            scatter = max(float(excess / coefficients.sum()), 0.0)
        return round(scatter, _SCATTER_DECIMALS)

    def run_effect(self, length: int, scatter: float) -> float:
        """Return how many times runs of good or bad periods multiply the variance of a stretch.

        For the mean of `length` periods, the factor is 1 + 2 Σ (1 - k / length) r(k), where r(k) is
        the autocorrelation at lag k. It is estimated in two ways, and the larger result counts.
        """
        count = len(self.values)
        if length == 1 or count < _FEWEST_STRETCHES:
            return 1.0
        weights = self._weights(scatter)
        mean = weights @ self.values / weights.sum()
        residuals = (self.values - mean) * np.sqrt(weights)
        # Each residual should have a variance of 1. A smaller sum would inflate the correlations.
        sum_of_squares = max(residuals @ residuals, count)
        scatter_share = float(np.mean(scatter * weights))
        autoregressive = _autoregressive_effect(residuals, sum_of_squares, scatter_share, length)
        return float(max(autoregressive, _bartlett_effect(residuals, sum_of_squares, length)))

    def scatter_bound(self, length: int, z: float, prior: float) -> float:
        """Return the scatter to allow for in the mean of a further stretch of `length` periods.

        It is raised by Student's t, so that `z` standard errors make a prediction limit. Bad days
        come in runs, so it is measured on whole stretches. Long stretches are few, and then shorter
        stretches give a closer bound. `prior` is for a series that is too short to tell.
        """
        scatter = self.scatter()
        bound = max(prior, _SHORT_SERIES_FACTOR * scatter)
        while length >= 1:
            if len(self.values) >= _FEWEST_STRETCHES * length:
                bound = min(bound, self._bound_from_stretches(length, z, scatter))
            length //= 2
        return bound

    def _bound_from_stretches(self, length: int, z: float, scatter: float) -> float:
        """Return the scatter to allow for, by the means of all overlapping stretches of a length.

        It is s² (t / z)² - v, where s² is the variance between those means, and v is the part of s²
        that their rows explain. A caller adds the variance of its own stretch's rows.
        """
        weights = self._weights(scatter)
        stretch_weights = _moving_sums(weights, length)
        means = _moving_sums(weights * self.values, length) / stretch_weights
        row_variances = _moving_sums(weights**2 * self.variances, length) / stretch_weights**2
        from_rows = np.average(row_variances, weights=stretch_weights)

        # Only the stretches that would fit side by side count as independent.
        stretch_count = len(self.values) / length
        degrees_of_freedom = stretch_count - 1
        squares = (means - np.average(means, weights=stretch_weights)) ** 2
        variance = np.average(squares, weights=stretch_weights) * stretch_count / degrees_of_freedom
        # Runs of bad days can only add to what independent periods would give.
        variance = max(variance, from_rows + scatter / length)
        return float(variance * (student_t(z, degrees_of_freedom) / z) ** 2 - from_rows)

    def _weights(self, scatter: float) -> Floats:
        """Return the inverse of each value's whole variance."""
        return 1 / (self.variances + scatter)


def _autoregressive_effect(
    residuals: Floats, sum_of_squares: float, scatter_share: float, length: int
) -> float:
    """Return the run effect if the true values follow an autoregression of the first order.

    Only the scatter carries over from one period to the next, and it makes up `scatter_share` of a
    residual's variance. So the autocorrelation at lag k is `scatter_share * persistence**k`.
    """
    if not scatter_share:
        return 1.0
    correlation = float(residuals[1:] @ residuals[:-1] / sum_of_squares)
    # The sample correlation is too low by about 1 / n.
    correlation = max(correlation + 1 / len(residuals), 0.0)
    persistence = min(correlation / scatter_share, _MOST_PERSISTENCE)
    lags = np.arange(1, length)
    lag_weights = 2 * scatter_share * (1 - lags / length)
    return float(1 + lag_weights @ persistence**lags)


def _bartlett_effect(residuals: Floats, sum_of_squares: float, length: int) -> float:
    """Return the run effect by Bartlett's sum, over the lags that the series is long enough for.

    That sum is the variance of the moving sums of some periods, over what that variance would be
    if the periods were independent.
    """
    count = len(residuals)
    window = min(length, max(count // _STRETCHES_FOR_RUNS, 1))
    sums = _moving_sums(residuals, window)
    return float(np.mean(sums**2) / window * count / sum_of_squares)


def _moving_sums(values: Floats, length: int) -> Floats:
    """Return the sum of each run of `length` consecutive values."""
    return np.convolve(values, np.ones(length), "valid")
