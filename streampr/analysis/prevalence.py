"""What becomes of the figures if positives grow rarer or more common.

The number of rows is taken to stay the same, and so are the scores within each class. Recall then
keeps its value, while precision and the number of flagged rows move.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from streampr.analysis.measurement import MeasuredPoint
from streampr.curves.choice import Goal
from streampr.curves.curve import Curve
from streampr.curves.intervals import Interval
from streampr.curves.point import OperatingPoint
from streampr.inputs.errors import InputError
from streampr.inputs.numbers import as_number


def as_prevalence(prevalence: float | None) -> float | None:
    return None if prevalence is None else as_number(prevalence, "prevalence", 0, 1, "()")


def shift_to(prevalence: float | None, whole: Curve) -> Callable[[Curve], Curve]:
    """Return what brings all rows to a prevalence. It changes each group by the same factors."""
    if prevalence is None:
        return lambda curve: curve
    if not 0 < whole.prevalence < 1:
        fault = "is unknown" if whole.unknown_scores else "needs rows of both classes"
        cause = f"The log's own prevalence {fault}, so no other can be worked out."
        raise InputError(cause, "Leave out `prevalence=`.")
    factors = prevalence / whole.prevalence, (1 - prevalence) / (1 - whole.prevalence)
    return lambda curve: curve.scaled(*factors)


@dataclass(frozen=True)
class PrevalenceLimits:
    """The prevalences beyond which a threshold no longer meets its goal."""

    lost_below_prevalence: float | None
    """Below this, precision is under its minimum, or flagging costs more than it saves."""
    lost_below_prevalence_interval: Interval | None
    lost_above_prevalence: float | None
    """Above this, more rows are flagged than the budget allows. It is 1 if they never are."""


def limits_of(
    curve: Curve,
    goal: Goal,
    point: MeasuredPoint,
    auto: tuple[Goal, MeasuredPoint] | None,
) -> PrevalenceLimits | None:
    """Return the limits, given the goal with its whole budget, and any upper threshold."""
    if not (0 < curve.prevalence < 1 and point.tp):
        return None
    floors = [(_least_precision(own, at), at) for own, at in filter(None, [(goal, point), auto])]
    lows = [
        [
            _lost_below(curve.prevalence, each, floor)
            for each in (at.precision, *at.precision_interval)
        ]
        for floor, at in floors
        if floor
    ]
    low, most, least = map(max, zip(*lows, strict=True)) if lows else (None, 0.0, 0.0)
    high = _lost_above(curve, goal, point, auto[1] if auto else curve.flagging_none())
    return PrevalenceLimits(low, (least, most) if lows else None, high)


def _least_precision(goal: Goal, point: OperatingPoint) -> float:
    """Return the goal's minimum or, if it is higher, the precision at which flagging just pays."""
    if not goal.fp_cost or goal.fn_cost is None:
        return goal.min_precision or 0.0
    worth = goal.fn_cost * (1 if point.amount_caught is None else point.amount_caught / point.tp)
    return max(goal.min_precision or 0.0, goal.fp_cost / (goal.fp_cost + worth))


def _lost_below(prevalence: float, precision: float, floor: float) -> float:
    """The odds of precision are in proportion to those of the prevalence."""
    positives = prevalence * floor * (1 - precision)
    return positives and positives / (positives + (1 - prevalence) * (1 - floor) * precision)


def _lost_above(
    curve: Curve, goal: Goal, point: OperatingPoint, upper: OperatingPoint
) -> float | None:
    if goal.max_flagged is None:
        return None
    recall, false_rate = (
        (point.tp - upper.tp) / curve.positives,
        (point.fp - upper.fp) / curve.negatives,
    )
    allowed = goal.max_flagged / (curve.positives + curve.negatives)
    limit = (allowed - false_rate) / (recall - false_rate) if recall > false_rate else math.inf
    return min(limit, 1.0)
