"""How thresholds would have used a budget that is given anew in each period, such as 500/1d.

A threshold is chosen to keep to such a budget on average, so single periods may still go over it.
`BudgetPeriods` says how many periods' worth of budget a curve gets. `BudgetUses` counts what is
flagged in each period, for all the curves of a table at once. `BudgetUse` holds one curve's
figures for the user.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import numpy as np

from streampr.analysis.result_tables import Columns, key_column
from streampr.curves.choice import ROUNDING
from streampr.curves.point import share_of
from streampr.curves.segments import Segments, weighted_counts
from streampr.inputs.arrays import Bools, Floats, Indices


@dataclass(frozen=True)
class BudgetUse:
    """How a threshold would have used a budget for each period."""

    limit: float
    """The number of rows that may be flagged in an average period."""
    periods: float
    """How many periods' worth of budget the rows get.

    A first or last period that the log covers only in part counts as a fraction.
    """
    mean_flagged: float
    """All the flagged rows, divided by `periods`."""
    periods_over: int
    """The number of periods in which more rows than `limit` are flagged."""
    worst_period: datetime
    """The start of the period in which the most rows are flagged."""
    worst_flagged: float
    """The rows that are flagged in `worst_period`."""
    flagged: Mapping[datetime, float] = field(repr=False)
    """The flagged rows by the start of their period, without those above an `auto` threshold."""


class BudgetPeriods(NamedTuple):
    """The calendar of a budget: the periods in which a log has rows.

    Elsewhere a period is given by its place in `starts`.
    """

    starts: Sequence[datetime]
    """The start of each period, in ascending order."""
    shares: Floats
    """How much of each period the log covers. Only the first and the last can be under 1."""

    def periods_between(self, first: Indices, last: Indices) -> Floats:
        """Return how many periods' worth of budget each curve gets.

        `first` and `last` give each curve's first and last period with rows. A group gets no budget
        for the time before its first row or after its last, and no curve gets any for a period in
        which the whole log is empty. A curve without rows has `last < first`, and gets 0.
        """
        elapsed_before = np.append(0.0, np.cumsum(self.shares))
        stop = last + 1
        start = np.minimum(first, stop)
        periods: Floats = elapsed_before[stop] - elapsed_before[start]
        return periods

    def periods_of(self, curves: Indices, periods: Indices, count: int) -> Floats:
        """Return how many periods' worth of budget each of `count` curves gets.

        The two arrays are parallel: curve `curves[i]` has rows in period `periods[i]`. A curve's
        budget runs from the first such period to the last.
        """
        first = np.full(count, len(self.starts))
        last = np.full(count, -1)
        np.minimum.at(first, curves, periods)
        np.maximum.at(last, curves, periods)
        return self.periods_between(first, last)


class BudgetUses:
    """The figures of `BudgetUse` for every curve of a table, as arrays with an entry per curve."""

    def __init__(
        self,
        limit: float,
        calendar: BudgetPeriods,
        *,
        curves: Indices,
        periods: Indices,
        flagged: Floats,
        count: int,
    ) -> None:
        """Total the flagged rows by curve and period, for a table of `count` curves.

        The three arrays are parallel: curve `curves[i]` flags `flagged[i]` rows in period
        `periods[i]`. Entries of the same curve and period are added up.
        """
        self.limit = limit
        self.calendar = calendar

        # A cell is one curve in one period. The cells are sorted by curve, and then by period.
        period_count = len(calendar.starts)
        cells, cell_of_entry = np.unique(curves * period_count + periods, return_inverse=True)
        curve_of_cell, period_of_cell = np.divmod(cells, max(period_count, 1))
        segments = Segments.from_sizes(np.bincount(curve_of_cell, minlength=count))
        self._segments = segments
        """Which cells belong to each curve."""
        self._period_of_cell = period_of_cell
        self._flagged_in_cell = weighted_counts(cell_of_entry, flagged, len(cells))

        self.has_periods = segments.sizes > 0
        """Which curves have rows in any period. The other figures apply only to these curves."""
        self.periods = calendar.periods_of(curve_of_cell, period_of_cell, count)
        self.mean_flagged = share_of(segments.sum(self._flagged_in_cell), self.periods)
        self.periods_over = segments.count(self._flagged_in_cell > limit * (1 + ROUNDING))
        self.worst_flagged = segments.max(self._flagged_in_cell)

        is_worst = self._flagged_in_cell == segments.repeat(self.worst_flagged)
        worst_cell = segments.first_where(is_worst)
        # For a curve without cells, `worst_cell` is -1, which picks the appended placeholder.
        self._worst_period = np.append(period_of_cell, 0)[worst_cell]

    def together(self, are_counted: Bools) -> "BudgetUses":
        """Return a table of one curve, which flags all that the curves in `are_counted` flag."""
        is_cell_counted = self._segments.repeat(are_counted)
        periods = self._period_of_cell[is_cell_counted]
        return BudgetUses(
            self.limit,
            self.calendar,
            curves=np.zeros_like(periods),
            periods=periods,
            flagged=self._flagged_in_cell[is_cell_counted],
            count=1,
        )

    def at(self, curve: int) -> BudgetUse | None:
        """Return one curve's figures, or None if the curve has rows in no period."""
        if not self.has_periods[curve]:
            return None
        cells = self._segments.slice_of(curve)
        starts = [self.calendar.starts[period] for period in self._period_of_cell[cells].tolist()]
        flagged = self._flagged_in_cell[cells].tolist()
        return BudgetUse(
            limit=self.limit,
            periods=self.periods.item(curve),
            mean_flagged=self.mean_flagged.item(curve),
            periods_over=self.periods_over.item(curve),
            worst_period=self.calendar.starts[self._worst_period.item(curve)],
            worst_flagged=self.worst_flagged.item(curve),
            flagged=dict(zip(starts, flagged, strict=True)),
        )

    def columns(self) -> Columns:
        """Return the figures of all curves, under the names that `--json` gives them."""
        curve_count = len(self._segments)
        # The None gives the placeholder period something to point at if the calendar is empty.
        starts = [*self.calendar.starts, None]
        return {
            "limit": np.full(curve_count, self.limit),
            "periods": self.periods,
            "mean_flagged": self.mean_flagged,
            "periods_over": self.periods_over,
            "worst_period": key_column(starts, self._worst_period),
            "worst_flagged": self.worst_flagged,
        }
