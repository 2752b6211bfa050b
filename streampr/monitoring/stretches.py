"""AP, precision and recall in stretches of periods, for all groups at once.

Each known positive stands for those of its cell whose labels are still to come, as in the
estimator of Horvitz and Thompson. Variances are by the delta method.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.monitoring.observations import Observations

_FEWEST_POSITIVES = 30
"""With fewer, an AP or a recall is too far from normal to test."""
_FEWEST_HITS = 10
"""The same for the flagged positives that a precision at its limit would have."""
_ERROR_OF_CELLS = 0.003
"""About how far an AP from cells is from that of the scores."""
_ERROR_OF_SHARES = 0.25
"""Of the labels that are still to come, this share may differ from one period to the next."""


class StretchFigures(NamedTuple):
    """By group, stretch and threshold. AP has one entry on that last axis."""

    values: Floats
    variances: Floats
    is_testable: Bools

    def z_below(self, limit: float) -> Floats:
        """Return how many standard errors each figure is below a limit, or 0 if that is unknown."""
        z = (limit - self.values) / np.sqrt(self.variances)
        return np.where(self.is_testable & ~np.isnan(z), z, 0)


class Stretches:
    """The sums of some observations over each of some sets of periods."""

    def __init__(self, observed: Observations, members: Bools, *, hopeful: bool = False) -> None:
        """`members` says, for each stretch, which periods it has.

        If it is `hopeful`, a stretch has at least the usual number of positives. Only the
        ranking can then lower a figure, and labels that are missing cannot.
        """
        self._observed = observed
        self._hopeful = hopeful
        self._members = members.astype(np.float64)
        self._rows = self._summed(observed.rows)
        self._known = self._summed(observed.positives)
        exposure = self._summed(observed.rows, observed.shares)
        self._is_heard = ((exposure > 0) | (self._rows == 0)).all(axis=-1, keepdims=True)
        self._weights = np.divide(
            self._rows, exposure, out=np.ones_like(exposure), where=exposure > 0
        )
        self._scale: Floats | float = 1.0
        if hopeful:
            usual = observed.prevalence[:, None, None] * _total(self._rows)
            self._scale = np.fmax(usual / _total(self._known * self._weights), 1)
        # Without a usual prevalence, nothing says how many positives are missing.
        self._has_count = ~(hopeful & np.isnan(observed.prevalence[:, None, None]))
        self._exposure = exposure / self._scale
        self._weights = self._weights * self._scale
        self._positives = self._known * self._weights

    def figures(self, signal: str, limit: float, cells: Indices) -> StretchFigures:
        """Return the figures that a signal watches. `cells` are the lowest that are flagged.

        Variances are no less than they would be at the limit, as a test needs them.
        """
        if signal == "min_precision":
            return self._precision(limit, cells)
        if signal == "min_recall":
            return self._recall(limit, cells)
        return self._average_precision(limit)

    def precision_at_best(self, limit: float, cells: Indices) -> StretchFigures:
        """Return the precision if every flagged row without a label should prove positive."""
        flagged = _flagged(self._rows, cells)
        values = 1 - _flagged(self._summed(self._observed.negatives), cells) / flagged
        spread = np.maximum(limit * (1 - limit), values * (1 - values))
        bursts = flagged / self._observed.burst_size
        return StretchFigures(values, spread / bursts, limit * bursts >= _FEWEST_HITS)

    @property
    def known_positives(self) -> Floats:
        return _total(self._known)

    def _precision(self, limit: float, cells: Indices) -> StretchFigures:
        flagged = _flagged(self._rows, cells)
        exposure = _flagged(self._exposure, cells)
        values = _flagged(self._positives, cells) / flagged
        # Each flagged row is a known positive with a chance of the precision over its weight.
        mean_weight = _flagged(self._rows * self._weights, cells) / flagged
        spread = np.maximum(limit * (mean_weight - limit), values * (mean_weight - values))
        variances = spread / flagged * self._inflation + self._error_of_count(limit) ** 2
        is_heard = _flagged((self._exposure == 0) * self._rows, cells) == 0
        has_enough = limit * exposure >= _FEWEST_HITS * self._observed.burst_size
        return StretchFigures(values, variances, is_heard & has_enough & self._has_count)

    def _recall(self, limit: float, cells: Indices) -> StretchFigures:
        total = _total(self._positives)
        values = _flagged(self._positives, cells) / total
        squares = self._positives * self._weights
        of_hits = _flagged(squares, cells)
        of_misses = _total(squares) - of_hits
        found = ((1 - values) ** 2 * of_hits + values**2 * of_misses) / total**2
        at_limit = limit * (1 - limit) * _total(squares) / total**2
        variances = np.maximum(found, at_limit) * self._inflation
        return StretchFigures(values, variances, np.broadcast_to(self._has_enough, values.shape))

    def _average_precision(self, limit: float) -> StretchFigures:
        positives, weights = self._positives, self._weights
        total = _total(positives)
        # A row ranks below all of its ties, and below half of any other cell.
        below = np.where(self._observed.cells.is_tie, 0, 0.5)
        flagged = np.maximum(self._rows.cumsum(axis=-1) - below * self._rows, 0.5)
        # The row whose precision is taken counts once, and not for all that it stands for.
        hits = positives.cumsum(axis=-1) - below * positives - (1 - below) * (weights - 1)
        precision = (hits / flagged).clip(0, 1)
        values = _total(positives * precision) / total

        # A further positive takes the place of a negative, and lifts the positives below it.
        lifts = (positives / flagged)[..., ::-1].cumsum(axis=-1)[..., ::-1]
        slopes = precision - values + lifts
        if self._hopeful:  # The number of positives is given, so only their places vary.
            slopes -= _total(positives * slopes) / total
        variances = _total(positives * weights * slopes**2) / total**2
        variances *= self._inflation * np.maximum(limit / values, 1)
        variances += _ERROR_OF_CELLS**2 + self._error_of_count(limit) ** 2
        return StretchFigures(values, variances, self._has_enough & self._has_count)

    def _error_of_count(self, limit: float) -> Floats | float:
        """Return the error that comes of labels being a little faster or slower than usual."""
        if self._hopeful:
            return 0.0
        error: Floats = limit * _ERROR_OF_SHARES * (1 - self._known_share)
        return error

    @cached_property
    def _known_share(self) -> Floats:
        share: Floats = self.known_positives * self._scale / _total(self._positives)
        return np.nan_to_num(share, nan=1)

    @cached_property
    def _inflation(self) -> Floats:
        observed = self._observed
        by_delays = observed.inflation_by_delays(self.known_positives, self._known_share)
        return observed.burst_size * by_delays

    @cached_property
    def _has_enough(self) -> Bools:
        fewest = _FEWEST_POSITIVES * self._observed.burst_size
        has_enough: Bools = (self.known_positives >= fewest) & self._is_heard
        return has_enough

    def _summed(self, counts: Floats, shares: Floats | float = 1.0) -> Floats:
        """Return the sums of each stretch. Periods that are in none cost no time."""
        first = int(self._members.any(axis=0).argmax())
        shares = np.broadcast_to(shares, counts.shape[1:])
        sums: Floats = self._members[:, first:] @ (counts[:, first:] * shares[first:])
        return sums


def _total(counts: Floats) -> Floats:
    totals: Floats = counts.sum(axis=-1, keepdims=True)
    return totals


def _flagged(counts: Floats, cells: Indices) -> Floats:
    flagged: Floats = counts.cumsum(axis=-1)[..., cells]
    return flagged
