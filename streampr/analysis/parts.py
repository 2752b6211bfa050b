"""The rows that thresholds are chosen on or checked on: all rows, each group, and their periods.

A budget such as 500/1d needs to know what is flagged in each period. The log is then read with the
period as the last part of each group's key, as in ("DE", 2024-01-05). The rows under one such key
are a *part*. `Parted` merges the parts back into the user's groups and into all rows, and
`CurvesWithPeriods` keeps those merged curves together with their parts.
"""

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
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.inputs.keys import Grouping, Key, key_of, parts_of, period_of

_NO_CURVE = -1
"""Stands in place of a curve's number for a part that has no rows."""


class ByPeriod(NamedTuple):
    """The parts that some curves are made of. Each part lies in one period.

    A curve may have several parts in one period: the curve of all rows has a part for each group.
    """

    calendar: BudgetPeriods
    parts: KeyedCurves
    """The curve of each part's rows."""
    curve_of_part: Indices
    """The number of the curve that each part belongs to, or `_NO_CURVE`."""
    period_of_part: Indices
    """The place of each part's period in the calendar."""

    @property
    def has_rows(self) -> Bools:
        """Which parts have rows, and so belong to a curve."""
        return self.curve_of_part >= 0

    def periods_of_curves(self, curve_count: int) -> Floats:
        """Return how many periods' worth of budget each curve gets."""
        has_rows = self.has_rows
        curves = self.curve_of_part[has_rows]
        periods = self.period_of_part[has_rows]
        return self.calendar.periods_of(curves, periods, curve_count)

    def budget_use(self, limit: float, upper: Points, lower: Points) -> BudgetUses:
        """Return how each curve would use a budget of `limit` rows in each period.

        `upper` and `lower` have a point for each curve. The budget is used by the rows that the
        lower threshold flags and the upper threshold does not.
        """
        has_rows = self.has_rows
        flagged = self._flagged_in_parts(lower) - self._flagged_in_parts(upper)
        return BudgetUses(
            limit,
            self.calendar,
            curves=self.curve_of_part[has_rows],
            periods=self.period_of_part[has_rows],
            flagged=flagged[has_rows],
            count=len(lower.tp),
        )

    def alone(self, curve: int) -> "ByPeriod":
        """Return only the parts of one curve, which becomes curve 0."""
        places = np.flatnonzero(self.curve_of_part == curve)
        keys = [self.parts.keys[place] for place in places.tolist()]
        return ByPeriod(
            calendar=self.calendar,
            parts=self.parts.take(places, keys),
            curve_of_part=np.zeros_like(places),
            period_of_part=self.period_of_part[places],
        )

    def _flagged_in_parts(self, points: Points) -> Floats:
        """Return the mass that each part flags at the threshold of the curve it belongs to."""
        if not len(points.tp):
            return np.zeros(len(self.parts))
        # A part with `_NO_CURVE` gets the last curve's threshold, and has no rows to flag.
        thresholds = points.threshold[self.curve_of_part]
        inclusive = points.inclusive[self.curve_of_part]
        one_point_per_part = Segments.equal(len(self.parts), 1)
        return self.parts.table.points(thresholds, inclusive, one_point_per_part).flagged


class CurvesWithPeriods(NamedTuple):
    """Curves that each get a threshold, and how their rows fall into the periods of a budget."""

    curves: KeyedCurves
    by_period: ByPeriod | None = None
    """None unless there is a budget for each period."""

    @property
    def periods(self) -> Floats:
        """How many periods' worth of budget each curve gets. Without periods, it is 1."""
        if self.by_period is None:
            return np.ones(len(self.curves))
        return self.by_period.periods_of_curves(len(self.curves))

    def alone(self, curve: int) -> "CurvesWithPeriods":
        """Return one curve and its periods, with nothing of the other curves."""
        by_period = None if self.by_period is None else self.by_period.alone(curve)
        return CurvesWithPeriods(curve_alone(self.curves, curve), by_period)

    def shifted(self, shift: Shift) -> "CurvesWithPeriods":
        """Return the curves and their parts, reweighted to another prevalence."""
        by_period = self.by_period
        if by_period is not None:
            by_period = by_period._replace(parts=shift.of_curves(by_period.parts))
        return CurvesWithPeriods(shift.of_curves(self.curves), by_period)


class Parted:
    """An accumulator's rows, seen as all rows, as the user's groups, and by a budget's periods."""

    def __init__(self, pr: Accumulator, grouping: Grouping | None, *, has_periods: bool) -> None:
        """Merge the parts of an accumulator into all rows and into groups.

        Args:
            pr: The counted rows.
            grouping: The groups that the user asked for, without a budget's periods.
            has_periods: Whether each key of `pr` ends in the period of a budget.
        """
        self.whole = pr.total() if isinstance(pr, GroupedPR) else pr
        """All rows, without groups or periods."""
        self.groups = pr if isinstance(pr, GroupedPR) and grouping else None
        """The user's groups, each with all its periods merged. None without groups."""

        self._parts = pr if isinstance(pr, GroupedPR) and has_periods else None
        """The rows by group and period. None without a budget for each period."""
        self._group_of_part: dict[Key, Key] = {}
        """The key of the group that each part belongs to. Parts without rows are left out."""
        self._calendar = BudgetPeriods([], np.empty(0))
        self._part_curves_by_model: dict[int, KeyedCurves] = {}
        if self._parts is None:
            return

        self._group_of_part = _groups_of_parts(self._part_curves(model=0))
        starts = sorted({period_of(key) for key in self._group_of_part})
        self._calendar = BudgetPeriods(starts, pr.origin.traffic.period_shares(len(starts)))
        if grouping:
            self.groups = self._parts._regrouped(grouping, self._group_of_part)

    def with_periods(self, curves: KeyedCurves, model: int = 0) -> CurvesWithPeriods:
        """Return some curves together with their parts, if there is a budget for each period.

        `curves` is the curve of `whole`, or the curves of `groups`. In a comparison, `model` is the
        number of the model that they belong to.
        """
        if self._parts is None:
            return CurvesWithPeriods(curves)
        parts = self._part_curves(model)
        place_in_calendar = {start: place for place, start in enumerate(self._calendar.starts)}
        curve_of_part = np.full(len(parts), _NO_CURVE)
        period_of_part = np.zeros(len(parts), np.intp)
        for part, key in enumerate(parts.keys):
            if key not in self._group_of_part:
                continue
            group = self._group_of_part[key]
            curve_of_part[part] = 0 if curves.is_all_rows else curves.index_by_key[group]
            period_of_part[part] = place_in_calendar[period_of(key)]
        by_period = ByPeriod(
            calendar=self._calendar,
            parts=parts,
            curve_of_part=curve_of_part,
            period_of_part=period_of_part,
        )
        return CurvesWithPeriods(curves, by_period)

    def classes_with_periods(self, pooled: KeyedCurves, classes: ClassCurves) -> CurvesWithPeriods:
        """Return the classes' curves together with their parts, as `with_periods` does.

        `pooled` is the curve of `whole` or the curves of `groups`, with the classes pooled.
        `classes` has the same rows, class by class.
        """
        pooled_parts = self.with_periods(pooled).by_period
        if self._parts is None or pooled_parts is None:
            return CurvesWithPeriods(classes.curves)
        # Each pooled part becomes a part for each class. All parts of the first class come first,
        # so these two arrays have the axes (class, pooled part).
        class_curves = classes.places[pooled_parts.curve_of_part].T
        curve_of_part = np.where(pooled_parts.has_rows, class_curves, _NO_CURVE)
        by_period = ByPeriod(
            calendar=pooled_parts.calendar,
            parts=self._parts._curves_by_class(of_all_rows=True),
            curve_of_part=curve_of_part.ravel(),
            period_of_part=np.tile(pooled_parts.period_of_part, len(classes.labels)),
        )
        return CurvesWithPeriods(classes.curves, by_period)

    def _part_curves(self, model: int) -> KeyedCurves:
        """Return one model's curve in each period of each group. They are built only once."""
        assert self._parts is not None
        if model not in self._part_curves_by_model:
            self._part_curves_by_model[model] = self._parts._keyed_curves(model, of_all_rows=True)
        return self._part_curves_by_model[model]


def _groups_of_parts(parts: KeyedCurves) -> dict[Key, Key]:
    """Map the key of each part that has rows to its group's key, which lacks the period."""
    mass = parts.table.positive_rows.totals + parts.table.negative_rows.totals
    has_rows = (parts.rows > 0) | (mass > 0)
    keys = [parts.keys[place] for place in np.flatnonzero(has_rows).tolist()]
    return {key: key_of(parts_of(key)[:-1]) for key in keys}
