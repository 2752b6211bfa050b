"""AP, precision and recall in stretches of periods, for all groups at once. `limits.py` tests them.

A *stretch* is a set of periods, usually the latest few. A *cell* is a range of scores, and cell 0
has the highest. Each known positive stands for the positives of its cell whose labels are still to
come, as in the estimator of Horvitz and Thompson. Its weight is the cell's rows over the cell's
*exposure*, which is the sum over the periods of rows times the share of the positives that is
known. Variances are by the delta method.

Unless it says otherwise, an array has the axes (group, stretch, cell). A sum over the cells keeps
that last axis with length 1, and a figure at thresholds has the thresholds in its place.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.monitoring.alarms import MIN_PRECISION, MIN_RECALL
from streampr.monitoring.observations import Observations

_FEWEST_POSITIVES = 30
"""With fewer known positives, an AP or a recall is too far from normal to test."""
_FEWEST_HITS = 10
"""A precision is too far from normal to test if, at its limit, fewer flagged positives would be
known."""
_ERROR_OF_CELLS = 0.003
"""An AP that is computed from cells is about this far from the AP of the exact scores."""
_ERROR_OF_SHARES = 0.25
"""Of the labels that are still to come, this share may differ from one period to the next. A larger
share would delay alarms, and a smaller share would blame the model for slow labels."""
_FEWEST_FLAGGED = 0.5
"""Any cell with a row flags at least half a row, so this floor only keeps 0 / 0 out of AP."""


class StretchFigures(NamedTuple):
    """Estimates of one figure. The axes are (group, stretch, threshold). AP has one "threshold"."""

    values: Floats
    variances: Floats
    is_testable: Bools
    """Whether each estimate rests on enough labels to be tested as a normal variable."""

    def z_below(self, limit: float) -> Floats:
        """Return how many standard errors each figure is below a limit, or 0 if that is unknown."""
        z = (limit - self.values) / np.sqrt(self.variances)
        return np.where(self.is_testable & ~np.isnan(z), z, 0)


class Stretches:
    """The observations of each group, summed over each of some stretches."""

    def __init__(
        self, observed: Observations, members: Bools, *, assume_usual_positives: bool = False
    ) -> None:
        """Sum the observations, and weight the known positives.

        Args:
            observed: The counts of each period.
            members: Which periods each stretch has. The axes are (stretch, period).
            assume_usual_positives: Whether to scale the weights up until a stretch has at least
                the usual number of positives. Only the ranking can then lower a figure, and labels
                that are missing cannot.
        """
        self._observed = observed
        self._assumes_usual_positives = assume_usual_positives
        self._members = members.astype(np.float64)
        self._rows = self._sum_by_stretch(observed.rows)
        self._known_positives = self._sum_by_stretch(observed.positives)

        exposure = self._sum_by_stretch(observed.rows, observed.known_shares)
        is_exposed_or_empty = (exposure > 0) | (self._rows == 0)
        self._all_cells_exposed = is_exposed_or_empty.all(axis=-1, keepdims=True)
        """False where some cell has rows whose labels have had no chance to come."""
        weights = np.divide(self._rows, exposure, out=np.ones_like(exposure), where=exposure > 0)

        prevalence = observed.prevalence[:, None, None]
        self._scale: Floats | float = 1.0
        """The factor that brings the positives up to their usual number, if that is assumed."""
        if assume_usual_positives:
            usual_positives = prevalence * _total(self._rows)
            self._scale = np.fmax(usual_positives / _total(self._known_positives * weights), 1)
        # Without a usual prevalence, nothing says how many positives are missing.
        self._has_positive_count = ~(assume_usual_positives & np.isnan(prevalence))

        self._exposure = exposure / self._scale
        self._weights = weights * self._scale
        self._positives = self._known_positives * self._weights
        """The estimate of all positives, known or not."""

    def figures(self, signal: str, limit: float, threshold_cells: Indices) -> StretchFigures:
        """Return the figures that a signal watches.

        `threshold_cells` has the lowest cell that each threshold flags. The variances are no less
        than they would be at the limit, which is the hypothesis that is tested.
        """
        if signal == MIN_PRECISION:
            return self._precision(limit, threshold_cells)
        if signal == MIN_RECALL:
            return self._recall(limit, threshold_cells)
        return self._average_precision(limit)

    def precision_at_best(self, limit: float, threshold_cells: Indices) -> StretchFigures:
        """Return the precision p if every flagged row without a label should prove positive.

        Its variance is the binomial p (1 - p) / n, where n counts each burst of rows once.
        """
        flagged = _flagged(self._rows, threshold_cells)
        negatives = self._sum_by_stretch(self._observed.negatives)
        values = 1 - _flagged(negatives, threshold_cells) / flagged
        row_variances = np.maximum(limit * (1 - limit), values * (1 - values))
        bursts = flagged / self._observed.burst_size
        return StretchFigures(
            values=values,
            variances=row_variances / bursts,
            is_testable=limit * bursts >= _FEWEST_HITS,
        )

    @property
    def total_known_positives(self) -> Floats:
        """The known positives of each group and stretch, summed over the cells."""
        return _total(self._known_positives)

    def _precision(self, limit: float, threshold_cells: Indices) -> StretchFigures:
        """Return the precision p, which is the weighted flagged positives over the flagged rows.

        A flagged row of weight w is a known positive with a chance of p / w. So its variance is
        p (w - p), which is the binomial p (1 - p) once all labels have come.
        """
        flagged = _flagged(self._rows, threshold_cells)
        values = _flagged(self._positives, threshold_cells) / flagged
        mean_weight = _flagged(self._rows * self._weights, threshold_cells) / flagged
        row_variances = np.maximum(limit * (mean_weight - limit), values * (mean_weight - values))
        variances = row_variances / flagged * self._inflation + self._error_of_pace(limit) ** 2

        unexposed_rows = np.where(self._exposure == 0, self._rows, 0)
        is_exposed = _flagged(unexposed_rows, threshold_cells) == 0
        known_hits_at_limit = limit * _flagged(self._exposure, threshold_cells)
        has_enough = known_hits_at_limit >= _FEWEST_HITS * self._observed.burst_size
        is_testable = is_exposed & has_enough & self._has_positive_count
        return StretchFigures(values=values, variances=variances, is_testable=is_testable)

    def _recall(self, limit: float, threshold_cells: Indices) -> StretchFigures:
        """Return the recall r, which is the flagged share of the weighted positives.

        Its variance is ((1 - r)² H + r² M) / P². P is the sum of the known positives' weights, and
        H and M are the sums of the squared weights of the flagged and the missed positives.
        """
        total = _total(self._positives)
        values = _flagged(self._positives, threshold_cells) / total
        squared_weights = self._positives * self._weights
        hit_squares = _flagged(squared_weights, threshold_cells)
        miss_squares = _total(squared_weights) - hit_squares
        as_observed = ((1 - values) ** 2 * hit_squares + values**2 * miss_squares) / total**2
        at_limit = limit * (1 - limit) * _total(squared_weights) / total**2
        return StretchFigures(
            values=values,
            variances=np.maximum(as_observed, at_limit) * self._inflation,
            is_testable=np.broadcast_to(self._has_enough_positives, values.shape),
        )

    def _average_precision(self, limit: float) -> StretchFigures:
        """Return AP, which is the mean over the weighted positives of the precision at each.

        Its variance is the sum of (w s)² / P² over the known positives, where w is a positive's
        weight, P is the sum of the weights, and s / P is what a further positive would add to AP.
        """
        positives = self._positives
        weights = self._weights
        total = _total(positives)
        # A row ranks below all of its ties. In any other cell, half of the cell ranks below it.
        share_below = np.where(self._observed.cells.is_tie, 0, 0.5)
        flagged = np.maximum(self._rows.cumsum(axis=-1) - share_below * self._rows, _FEWEST_FLAGGED)
        hits = positives.cumsum(axis=-1) - share_below * positives
        # The row whose precision is taken counts once, and not for all that it stands for.
        hits -= (1 - share_below) * (weights - 1)
        precision = (hits / flagged).clip(0, 1)
        values = _total(positives * precision) / total

        # A further positive takes the place of a negative, and lifts the precision of each positive
        # at or below it by 1 / flagged.
        lifts = (positives / flagged)[..., ::-1].cumsum(axis=-1)[..., ::-1]
        slopes = precision - values + lifts
        if self._assumes_usual_positives:  # Their number is given, so only their places vary.
            slopes -= _total(positives * slopes) / total
        variances = _total(positives * weights * slopes**2) / total**2
        raised_to_limit = np.maximum(limit / values, 1)
        variances *= self._inflation * raised_to_limit
        variances += _ERROR_OF_CELLS**2 + self._error_of_pace(limit) ** 2
        is_testable = self._has_enough_positives & self._has_positive_count
        return StretchFigures(values=values, variances=variances, is_testable=is_testable)

    def _error_of_pace(self, limit: float) -> Floats | float:
        """Return the standard error that comes of labels being a little faster or slower.

        AP and precision are about proportional to the number of positives, and the unknown share
        of that number is uncertain by `_ERROR_OF_SHARES`.
        """
        if self._assumes_usual_positives:
            return 0.0
        error: Floats = limit * _ERROR_OF_SHARES * (1 - self._known_share)
        return error

    @cached_property
    def _known_share(self) -> Floats:
        """The share of the positives that is known by the usual delays, or 1 without positives."""
        share: Floats = self.total_known_positives * self._scale / _total(self._positives)
        return np.nan_to_num(share, nan=1)

    @cached_property
    def _inflation(self) -> Floats:
        """The factor by which bursts, and the error of the learnt delays, raise a variance."""
        observed = self._observed
        by_delays = observed.inflation_by_delays(self.total_known_positives, self._known_share)
        return observed.burst_size * by_delays

    @cached_property
    def _has_enough_positives(self) -> Bools:
        """Whether enough positives are known to test AP or recall, and every cell is exposed."""
        fewest = _FEWEST_POSITIVES * self._observed.burst_size
        has_enough: Bools = (self.total_known_positives >= fewest) & self._all_cells_exposed
        return has_enough

    def _sum_by_stretch(self, counts: Floats, shares: Floats | float = 1.0) -> Floats:
        """Return the sum of `counts * shares` over the periods of each stretch.

        `counts` has the axes (group, period, cell), and `shares` is one number or has the last two.
        """
        # The periods before the first that is in a stretch are skipped, to save time.
        first = int(self._members.any(axis=0).argmax())
        shares = np.broadcast_to(shares, counts.shape[1:])
        sums: Floats = self._members[:, first:] @ (counts[:, first:] * shares[first:])
        return sums


def _total(counts: Floats) -> Floats:
    """Return the sum over the cells, keeping their axis."""
    totals: Floats = counts.sum(axis=-1, keepdims=True)
    return totals


def _flagged(counts: Floats, threshold_cells: Indices) -> Floats:
    """Return the sum over the cells that each threshold flags, given the lowest such cell."""
    flagged: Floats = counts.cumsum(axis=-1)[..., threshold_cells]
    return flagged
