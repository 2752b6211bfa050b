"""What becomes of the figures if positives grow rarer or more common.

The number of rows is taken to stay the same, and so are the scores within each class. Recall then
keeps its value, while precision and the number of flagged rows move.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.points import MeasuredPoints
from streampr.analysis.result_tables import Columns, only_where
from streampr.curves.choice import Goal
from streampr.curves.curve import Curve
from streampr.curves.intervals import Interval, Intervals
from streampr.curves.point import Points
from streampr.curves.table import CurveTable
from streampr.inputs.arrays import Bools, Floats
from streampr.inputs.errors import InputError
from streampr.inputs.numbers import as_number


def as_prevalence(prevalence: float | None) -> float | None:
    return None if prevalence is None else as_number(prevalence, "prevalence", 0, 1, "()")


class Shift(NamedTuple):
    """What each class's weights are multiplied by. Every group is changed by the same factors."""

    positives: float
    negatives: float

    @staticmethod
    def to(prevalence: float | None, whole: Curve) -> "Shift":
        """Return what brings all rows to a prevalence."""
        if prevalence is None:
            return NO_SHIFT
        if not 0 < whole.prevalence < 1:
            fault = "is unknown" if whole.unknown_scores else "needs rows of both classes"
            cause = f"The log's own prevalence {fault}, so no other can be worked out."
            raise InputError(cause, "Leave out `prevalence=`.")
        return Shift(prevalence / whole.prevalence, (1 - prevalence) / (1 - whole.prevalence))

    def of_curve(self, curve: Curve) -> Curve:
        return curve if self == NO_SHIFT else curve.scaled(self.positives, self.negatives)

    def of_curves(self, curves: KeyedCurves) -> KeyedCurves:
        return curves if self == NO_SHIFT else curves.scaled(self.positives, self.negatives)


NO_SHIFT = Shift(1.0, 1.0)


@dataclass(frozen=True)
class PrevalenceLimits:
    """The prevalences beyond which a threshold no longer meets its goal."""

    lost_below_prevalence: float | None
    """Below this, precision is under its minimum, or flagging costs more than it saves."""
    lost_below_prevalence_interval: Interval | None
    lost_above_prevalence: float | None
    """Above this, more rows are flagged than the budget allows. It is 1 if they never are."""


class Limits(NamedTuple):
    """`PrevalenceLimits` for each curve of a table, with NaN for a limit that it lacks."""

    apply: Bools
    lost_below: Floats
    lost_below_interval: Intervals
    lost_above: Floats

    @staticmethod
    @np.errstate(all="ignore")
    def of(
        goal: Goal,
        chosen: MeasuredPoints,
        budgets: Floats | None,
        auto: tuple[Goal, MeasuredPoints] | None,
    ) -> "Limits":
        """Take each curve's whole budget, and its upper threshold, which may flag nothing."""
        table = chosen.table
        apply = (table.prevalence > 0) & (table.prevalence < 1) & (chosen.points.tp != 0)
        below = _lost_below(goal, chosen)
        upper = table.flagging_none()
        if auto is not None:
            below = np.fmax(below, _lost_below(*auto))
            upper = auto[1].points
        lost_below, most, least = np.where(apply, below, np.nan)
        lost_above = np.full(len(table), np.nan)
        if budgets is not None:
            lost_above[apply] = _lost_above(table, budgets, chosen.points, upper)[apply]
        return Limits(apply, lost_below, Intervals(least, most), lost_above)

    def at(self, index: int) -> PrevalenceLimits | None:
        if not self.apply[index]:
            return None
        has_floor = not np.isnan(self.lost_below[index])
        has_budget = not np.isnan(self.lost_above[index])
        return PrevalenceLimits(
            lost_below_prevalence=self.lost_below.item(index) if has_floor else None,
            lost_below_prevalence_interval=self.lost_below_interval.at(index)
            if has_floor
            else None,
            lost_above_prevalence=self.lost_above.item(index) if has_budget else None,
        )

    def columns(self) -> Columns:
        below: Columns = {
            "lost_below_prevalence": self.lost_below,
            "lost_below_prevalence_interval": self.lost_below_interval,
        }
        above: Columns = {"lost_above_prevalence": self.lost_above}
        has_floor = ~np.isnan(self.lost_below)
        return only_where(has_floor, below) | only_where(~np.isnan(self.lost_above), above)


def _lost_below(goal: Goal, measured: MeasuredPoints) -> Floats:
    """Return a row of limits for the points' precision, and one for each end of its interval.

    The odds of precision are in proportion to those of the prevalence.
    """
    points = measured.points
    floor = _least_precision(goal, points)
    has_floor = (floor > 0) & (points.flagged > 0)
    if not has_floor.any():
        return np.full((3, len(floor)), np.nan)
    prevalence = measured.table.prevalence
    precision = np.array([points.precision, *measured.precision_interval])
    positives = prevalence * floor * (1 - precision)
    negatives = (1 - prevalence) * (1 - floor) * precision
    limits = np.where(positives == 0, 0.0, positives / (positives + negatives))
    return np.where(has_floor, limits, np.nan)


def _least_precision(goal: Goal, points: Points) -> Floats:
    """Return the goal's minimum or, if it is higher, the precision at which flagging just pays."""
    minimum = np.full(len(points.tp), goal.min_precision or 0.0)
    if not goal.fp_cost or goal.fn_cost is None:
        return minimum
    worth = goal.fn_cost * points.caught / points.tp
    break_even: Floats = goal.fp_cost / (goal.fp_cost + worth)
    return np.where(break_even > minimum, break_even, minimum)


def _lost_above(table: CurveTable, budgets: Floats, points: Points, upper: Points) -> Floats:
    recall = (points.tp - upper.tp) / table.positives
    false_rate = (points.fp - upper.fp) / table.negatives
    allowed = budgets / (table.positives + table.negatives)
    limits = (allowed - false_rate) / (recall - false_rate)
    return np.where(recall > false_rate, np.minimum(limits, 1.0), 1.0)
