"""Sharing one budget of flagged rows among groups, so that together they achieve the most.

A group's upper concave hull says what each further row is worth there. The budget goes to the
steepest segments first, and what is left to whichever group can still make the most of it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampr.curves.choice import ROUNDING, Goal
from streampr.curves.curve import Curve
from streampr.curves.point import OperatingPoint, Points
from streampr.curves.table import CurveTable
from streampr.inputs.arrays import Array, Bools, Floats
from streampr.inputs.errors import InputError
from streampr.stats.isotonic import isotonic_fit

FEWEST_POSITIVES = 50
"""The hull of a group with fewer would mostly fit noise."""
_ANY_AIM = Goal(fp_cost=0, fn_cost=1)


class Allocation(NamedTuple):
    points: list[OperatingPoint]
    price: float
    """What one more flagged row would achieve."""


class _Options(NamedTuple):
    """A group's points at which recall rises, after one that flags nothing."""

    thresholds: Array
    flagged: Floats
    achieved: Floats

    @staticmethod
    def of(curve: Curve, goal: Goal) -> "_Options":
        points = curve.table.candidates(_ANY_AIM)
        achieved = goal.achieved(points.tp, points.fp, points.caught, curve.table.positives)
        columns = points.thresholds, points.tp + points.fp, achieved
        return _Options(*(np.append(0.0, column[::-1]) for column in columns))


def are_small(table: CurveTable) -> Bools:
    """Say which groups have too few positives with labels for a threshold of their own."""
    return ~(table.labelled_positives >= FEWEST_POSITIVES)


def common_point(whole: Curve, goal: Goal) -> OperatingPoint:
    try:
        return whole.choose(**vars(goal))
    except InputError:  # The highest scores tie, and alone are over the budget.
        return whole.flagging_none()


def allocated(curves: Sequence[Curve], goal: Goal, common: OperatingPoint) -> Allocation:
    """Share what the groups flag at a common point, with all else that the budget leaves.

    The goal's budget is that of these groups alone. They never achieve less than at that point.
    """
    groups = [_Options.of(curve, goal) for curve in curves]
    budget = (goal.max_flagged or 0.0) * (1 + ROUNDING)
    places, price = _along_hulls(groups, budget)
    while _improved(groups, places, budget):
        pass
    own = [
        curve.point_at(group.thresholds[at]) if at else curve.flagging_none()
        for curve, group, at in zip(curves, groups, places, strict=True)
    ]
    same = [curve.point_at(common.threshold, inclusive=common.inclusive) for curve in curves]

    def achieved(points: list[OperatingPoint]) -> float:
        return sum(goal.achieved_at(Points.of(point)).item() for point in points)

    return Allocation(max(own, same, key=achieved), price)


def _along_hulls(groups: list[_Options], budget: float) -> tuple[list[int], float]:
    """Return how far each group gets, and the slope of the first segment that does not fit."""
    segments = []
    for index, group in enumerate(groups):
        ends, slopes = isotonic_fit(group.flagged, group.achieved)
        sizes = np.diff(group.flagged[ends])
        segments += [(*each, index) for each in zip(slopes, sizes, ends[1:], strict=True)]
    places = [0] * len(groups)
    for slope, size, end, index in sorted(segments, reverse=True):
        if slope <= 0 or (budget := budget - size) < 0:
            return places, max(float(slope), 0.0)
        places[index] = int(end)
    return places, 0.0


def _improved(groups: list[_Options], places: list[int], budget: float) -> bool:
    """Give the rest of the budget to the group that gains the most from it, if any does."""
    left = budget - sum(group.flagged[at] for group, at in zip(groups, places, strict=True))
    moves = [(0.0, 0, 0)]
    for index, (group, at) in enumerate(zip(groups, places, strict=True)):
        within = group.achieved[at : group.flagged.searchsorted(group.flagged[at] + left, "right")]
        moves += [(within.max() - within[0], index, int(within.argmax()))] if len(within) else []
    gain, index, steps = max(moves)
    if gain > 0:
        places[index] += steps
    return gain > 0
