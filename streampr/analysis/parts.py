"""The rows that thresholds are chosen on: all of them or each group's, and their periods."""

from typing import NamedTuple

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.budget_use import BudgetPeriods, BudgetUses
from streampr.analysis.groups import curve_alone
from streampr.analysis.macro import ClassCurves
from streampr.analysis.prevalence import Shift
from streampr.curves.point import Points
from streampr.curves.segments import Segments
from streampr.inputs.arrays import Floats, Indices
from streampr.inputs.keys import Grouping, Key, key_of, parts_of, period_of


class ByPeriod(NamedTuple):
    """The rows of some curves in each period. A curve may have several parts in one period."""

    calendar: BudgetPeriods
    parts: KeyedCurves
    curves: Indices
    """The curve that each part belongs to, or -1 if the part has no rows."""
    periods: Indices
    """The place of its period in the calendar."""

    def periods_of_curves(self, count: int) -> Floats:
        """Return how many times each of so many curves gets the budget."""
        has_rows = self.curves >= 0
        return self.calendar.periods_of(self.curves[has_rows], self.periods[has_rows], count)

    def use_of(self, limit: float, upper: Points, lower: Points) -> BudgetUses:
        """Return how the rows between two thresholds of each curve would use a budget."""
        has_rows = self.curves >= 0
        flagged = self._flagged(lower) - self._flagged(upper)
        return BudgetUses(
            limit,
            self.calendar,
            curves=self.curves[has_rows],
            periods=self.periods[has_rows],
            flagged=flagged[has_rows],
            count=len(lower.tp),
        )

    def alone(self, curve: int) -> "ByPeriod":
        places = np.flatnonzero(self.curves == curve)
        keys = [self.parts.keys[place] for place in places.tolist()]
        return ByPeriod(
            calendar=self.calendar,
            parts=self.parts.take(places, keys),
            curves=np.zeros_like(places),
            periods=self.periods[places],
        )

    def _flagged(self, points: Points) -> Floats:
        if not len(points.tp):
            return np.zeros(len(self.parts))
        thresholds = points.threshold[self.curves]
        inclusive = points.inclusive[self.curves]
        return self.parts.table.points(
            thresholds, inclusive, Segments.equal(len(self.parts), 1)
        ).flagged


class Parts(NamedTuple):
    curves: KeyedCurves
    by_period: ByPeriod | None = None
    """If there is a budget for each period."""

    @property
    def periods(self) -> Floats:
        """How many times each curve gets the budget."""
        if self.by_period is None:
            return np.ones(len(self.curves))
        return self.by_period.periods_of_curves(len(self.curves))

    def alone(self, curve: int) -> "Parts":
        by_period = None if self.by_period is None else self.by_period.alone(curve)
        return Parts(curve_alone(self.curves, curve), by_period)

    def shifted(self, shift: Shift) -> "Parts":
        by_period = self.by_period
        if by_period is not None:
            by_period = by_period._replace(parts=shift.of_curves(by_period.parts))
        return Parts(shift.of_curves(self.curves), by_period)


class Parted:
    """An accumulator as all rows and as groups. A period is the last part of each key."""

    def __init__(self, pr: Accumulator, grouping: Grouping | None, *, has_periods: bool) -> None:
        self.whole = pr.total() if isinstance(pr, GroupedPR) else pr
        self.groups = pr if isinstance(pr, GroupedPR) and grouping else None
        self._timed = pr if isinstance(pr, GroupedPR) and has_periods else None
        self._group_of: dict[Key, Key] = {}
        """For each key of a group's period that has rows."""
        self._calendar = BudgetPeriods([], np.empty(0))
        self._curves_of_column: dict[int, KeyedCurves] = {}
        if self._timed is None:
            return
        parts = self._period_curves(0)
        mass = parts.table.positive_rows.totals + parts.table.negative_rows.totals
        for place in np.flatnonzero((parts.rows > 0) | (mass > 0)).tolist():
            key = parts.keys[place]
            self._group_of[key] = key_of(parts_of(key)[:-1])
        starts = sorted({period_of(key) for key in self._group_of})
        self._calendar = BudgetPeriods(starts, pr.origin.traffic.period_shares(len(starts)))
        if grouping:
            self.groups = self._timed._regrouped(grouping, self._group_of)

    def with_periods(self, curves: KeyedCurves, column: int = 0) -> Parts:
        """Take the curve of all rows or those of the groups, of one model among any others."""
        if self._timed is None:
            return Parts(curves)
        parts = self._period_curves(column)
        calendar_places = {start: place for place, start in enumerate(self._calendar.starts)}
        owners = np.full(len(parts), -1)
        periods = np.zeros(len(parts), np.intp)
        for place, key in enumerate(parts.keys):
            if key in self._group_of:
                owners[place] = (
                    0 if curves.is_all_rows else curves.index_by_key[self._group_of[key]]
                )
                periods[place] = calendar_places[period_of(key)]
        return Parts(curves, ByPeriod(self._calendar, parts, owners, periods))

    def classes_with_periods(self, pooled: KeyedCurves, classes: ClassCurves) -> Parts:
        """Take the curve of all rows or those of the groups, and the curves of their classes."""
        by_period = self.with_periods(pooled).by_period
        if self._timed is None or by_period is None:
            return Parts(classes.curves)
        owners = np.where(by_period.curves >= 0, classes.places[by_period.curves].T, -1)
        of_classes = by_period._replace(
            parts=self._timed._curves_by_class(of_all_rows=True),
            curves=owners.ravel(),
            periods=np.tile(by_period.periods, len(classes.labels)),
        )
        return Parts(classes.curves, of_classes)

    def _period_curves(self, column: int) -> KeyedCurves:
        """Return one model's curve in each period of each group. They are built only once."""
        assert self._timed is not None
        if column not in self._curves_of_column:
            self._curves_of_column[column] = self._timed._keyed_curves(column, of_all_rows=True)
        return self._curves_of_column[column]
