"""How thresholds would have used a budget that is given anew in each period."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import numpy as np

from streampr.analysis.result_tables import Columns, keys_at
from streampr.curves.choice import ROUNDING
from streampr.curves.point import share_of
from streampr.curves.segments import Segments, weighted_counts
from streampr.inputs.arrays import Bools, Floats, Indices


@dataclass(frozen=True)
class BudgetUse:
    """How a threshold would have used a budget for each period."""

    limit: float
    periods: float
    """How many times the rows get the budget: see `BudgetPeriods.periods_between`."""
    mean_flagged: float
    periods_over: int
    worst_period: datetime
    worst_flagged: float
    flagged: Mapping[datetime, float] = field(repr=False)
    """By the start of the period. Rows that are acted on unseen are not among them."""


class BudgetPeriods(NamedTuple):
    """The periods in which a log has rows."""

    starts: Sequence[datetime]
    """In order."""
    shares: Floats
    """How much of each period the log covers. Only the first and the last can be under 1."""

    def periods_between(self, first: Indices, last: Indices) -> Floats:
        """Return how many times some curves get the budget, given their first and last periods.

        A group gets none for the time before its first row or after its last, and no curve gets
        any for a period in which the whole log is empty. A curve without rows has `last < first`.
        """
        elapsed = np.append(0.0, np.cumsum(self.shares))
        periods: Floats = elapsed[last + 1] - elapsed[np.minimum(first, last + 1)]
        return periods

    def periods_of(self, curves: Indices, periods: Indices, count: int) -> Floats:
        """Do the same for so many curves, given the curve and the period of all their parts."""
        first = np.full(count, len(self.starts))
        last = np.full(count, -1)
        np.minimum.at(first, curves, periods)
        np.maximum.at(last, curves, periods)
        return self.periods_between(first, last)


class BudgetUses:
    """`BudgetUse` for each curve of a table. Each curve has a segment of periods."""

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
        """Take what is flagged in some parts, and the curve and the period that each belongs to."""
        self.limit = limit
        self.calendar = calendar
        cells, places = np.unique(curves * len(calendar.starts) + periods, return_inverse=True)
        owners, self._periods = np.divmod(cells, max(len(calendar.starts), 1))
        self._segments = segments = Segments.of_sizes(np.bincount(owners, minlength=count))
        self._flagged = weighted_counts(places, flagged, len(cells))

        self.has_periods = segments.sizes > 0
        self.periods = calendar.periods_of(owners, self._periods, count)
        self.mean_flagged = share_of(segments.sum(self._flagged), self.periods)
        self.periods_over = segments.count(self._flagged > limit * (1 + ROUNDING))
        self.worst_flagged = segments.max(self._flagged)
        worst = segments.first_where(self._flagged == segments.repeat(self.worst_flagged))
        self._worst_period = np.append(self._periods, 0)[worst]

    def together(self, are_counted: Bools) -> "BudgetUses":
        """Return what some of the curves flag together, as the use of one."""
        kept = self._segments.repeat(are_counted)
        periods = self._periods[kept]
        return BudgetUses(
            self.limit,
            self.calendar,
            curves=np.zeros_like(periods),
            periods=periods,
            flagged=self._flagged[kept],
            count=1,
        )

    def at(self, curve: int) -> BudgetUse | None:
        if not self.has_periods[curve]:
            return None
        part = self._segments.slice_of(curve)
        starts = map(self.calendar.starts.__getitem__, self._periods[part].tolist())
        return BudgetUse(
            limit=self.limit,
            periods=self.periods.item(curve),
            mean_flagged=self.mean_flagged.item(curve),
            periods_over=self.periods_over.item(curve),
            worst_period=self.calendar.starts[self._worst_period.item(curve)],
            worst_flagged=self.worst_flagged.item(curve),
            flagged=dict(zip(starts, self._flagged[part].tolist(), strict=True)),
        )

    def columns(self) -> Columns:
        count = len(self._segments)
        return {
            "limit": np.full(count, self.limit),
            "periods": self.periods,
            "mean_flagged": self.mean_flagged,
            "periods_over": self.periods_over,
            "worst_period": keys_at([*self.calendar.starts, None], self._worst_period),
            "worst_flagged": self.worst_flagged,
        }
