"""How a log's rows are spread within their periods, such as the hours of its days.

A log seldom begins and ends on the edge of a period. A figure "for each day" would be too low if a
first or last day of a few hours counted as a whole day. So each period is cut into equal *phases*,
and the usual traffic in each phase says how much of a period the two ends are worth.
"""

import math
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Bools, Floats

_ROWS_BY_CHANCE = 6
_SHARE_BY_CHANCE = 0.01
"""An end counts as whole unless it lacks more than this many rows, and this share of a period's.

A log of office hours starts a little after the earliest of its days by chance alone. Where six rows
are expected, none come in one case in 400.
"""


class Moment(NamedTuple):
    """When a row came, as finely as traffic is counted. Earlier moments sort first."""

    period_start: float
    """In epoch seconds."""
    phase: int


class Traffic(NamedTuple):
    """The rows in each phase, summed over all periods, and the moments of the first and last row.

    It does not know how many periods there are, so its methods are given their `period_count`.
    """

    first: Moment = Moment(math.inf, 0)
    last: Moment = Moment(-math.inf, 0)
    rows: tuple[int, ...] = ()

    def plus(self, other: "Traffic") -> "Traffic":
        pairs = zip_longest(self.rows, other.rows, fillvalue=0)
        return Traffic(
            first=min(self.first, other.first),
            last=max(self.last, other.last),
            rows=tuple(sum(pair) for pair in pairs),
        )

    def whole_periods(self, period_count: int) -> float:
        """Return how many whole periods the rows are worth.

        The first and the last count by the share of a usual period's rows that they have time for.
        """
        lacking_at_start, lacking_at_end = self._notably_lacking_phases(period_count)
        if not lacking_at_start.any() and not lacking_at_end.any():
            return period_count
        rows = np.array(self.rows)
        usual_rows = rows / _periods_by_phase(period_count, lacking_at_start, lacking_at_end)
        return float(rows.sum() / usual_rows.sum())

    def period_shares(self, period_count: int) -> Floats:
        """Return how much of a whole period each period is. Only the ends can be less than 1."""
        shares = np.ones(period_count)
        shortfall = period_count - self.whole_periods(period_count)
        if shortfall > 0:
            # The two ends share the shortfall by the rows that each of them lacks.
            lacking_phases = np.transpose(self._notably_lacking_phases(period_count))
            rows_at_start, rows_at_end = self._usual_rows(period_count) @ lacking_phases
            shares[0] -= shortfall * rows_at_start / (rows_at_start + rows_at_end)
            shares[-1] -= shortfall * rows_at_end / (rows_at_start + rows_at_end)
        return shares

    def narrowed_to(self, period_starts: set[float], period_count: int) -> "Traffic":
        """Return the traffic of only those periods that have these starts."""
        first = max(self.first, Moment(min(period_starts), phase=0))
        last = min(self.last, Moment(max(period_starts), phase=len(self.rows) - 1))
        lacking_phases = Traffic(first, last, self.rows)._lacking_phases()
        kept_periods = _periods_by_phase(len(period_starts), *lacking_phases)
        rows = np.rint(self._usual_rows(period_count) * kept_periods).astype(int)
        return Traffic(first, last, tuple(rows.tolist()))

    def _lacking_phases(self) -> tuple[Bools, Bools]:
        """Return masks of the phases before the first row, and of those after the last row."""
        phases = np.arange(len(self.rows))
        return phases < self.first.phase, phases > self.last.phase

    def _notably_lacking_phases(self, period_count: int) -> list[Bools]:
        """Return `_lacking_phases`, with an end's mask cleared if chance explains what it lacks."""
        usual_rows = self._usual_rows(period_count)
        rows_by_chance = max(_ROWS_BY_CHANCE, _SHARE_BY_CHANCE * usual_rows.sum())
        masks = []
        for is_lacking in self._lacking_phases():
            is_notable = usual_rows @ is_lacking > rows_by_chance
            masks.append(is_lacking & is_notable)
        return masks

    def _usual_rows(self, period_count: int) -> Floats:
        """Return the mean number of rows that a whole period has in each phase."""
        periods = _periods_by_phase(period_count, *self._lacking_phases())
        usual_rows: Floats = np.array(self.rows) / periods
        return usual_rows


def _periods_by_phase(period_count: int, lacking_at_start: Bools, lacking_at_end: Bools) -> Floats:
    """Return how many periods have each phase, and at least 1."""
    ends_without_phase = lacking_at_start.astype(float) + lacking_at_end
    periods: Floats = np.maximum(period_count - ends_without_phase, 1)
    return periods
