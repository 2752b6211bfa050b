"""Sharing one budget of flagged rows among groups, so that together they achieve the most.

`analysis/shared_budget.py` calls this. What a threshold *achieves* is the positives or the amount
that it catches or, with costs, the money that it saves.

This is a knapsack problem, which is solved greedily. Plot what a group achieves against the rows
that it flags. The slope of each edge of that plot's upper concave hull is what one more flagged row
is worth there. The budget goes to the steepest edges first. What is left when an edge no longer
fits goes to whichever groups can still make the most of it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampr.curves.choice import ROUNDING, Goal
from streampr.curves.curve import Curve
from streampr.curves.point import OperatingPoint, Points
from streampr.curves.table import CurveTable
from streampr.inputs.arrays import Bools, Floats
from streampr.inputs.errors import InputError
from streampr.stats.isotonic import upper_hull

FEWEST_POSITIVES = 50
"""A group needs this many positives for a threshold of its own, or its hull would fit noise."""
_GOAL_OF_CATCHING = Goal(fp_cost=0, fn_cost=1)
"""It only asks a curve for the points at which recall rises. No other point can be on a hull."""
_FLAGS_NOTHING = 0
"""The place, among a group's `_Options`, of the option to flag no row."""


class Allocation(NamedTuple):
    """How a budget has been shared."""

    points: list[OperatingPoint]
    """The point of each group."""
    price: float
    """What one more flagged row would achieve."""


class _Options(NamedTuple):
    """What a group may flag: first nothing, and then each point at which its recall rises."""

    thresholds: Floats
    """The first is only a placeholder."""
    flagged: Floats
    """The mass that each option flags, ascending."""
    achieved: Floats

    @staticmethod
    def from_curve(curve: Curve, goal: Goal) -> "_Options":
        points = curve.table.candidates(_GOAL_OF_CATCHING)
        flagged = points.tp + points.fp
        achieved = goal.achieved(points.tp, points.fp, points.caught, curve.table.positives)
        # The candidates start with the point that flags the most.
        return _Options(
            thresholds=np.append(0.0, points.thresholds[::-1]),
            flagged=np.append(0.0, flagged[::-1]),
            achieved=np.append(0.0, achieved[::-1]),
        )


class _HullEdge(NamedTuple):
    """An edge of a group's hull. Edges sort by these fields, in this order."""

    slope: float
    """What each row that the edge adds achieves."""
    rows: float
    """The flagged mass that the edge adds."""
    end: int
    """The place of the option at which the edge ends."""
    group: int


class _Move(NamedTuple):
    """A change of one group to an option that flags more. Moves sort by their gain first."""

    gain: float
    group: int
    place: int


def are_small(table: CurveTable) -> Bools:
    """Say which groups have too few positives with labels for a threshold of their own."""
    return ~(table.labelled_positives >= FEWEST_POSITIVES)  # A count of NaN is too few as well.


def common_point(whole: Curve, goal: Goal) -> OperatingPoint:
    """Return the point of the one threshold that keeps all rows to the goal's budget."""
    try:
        return whole.choose(**vars(goal))
    except InputError:  # The highest scores tie, and alone are over the budget.
        return whole.flagging_none()


def allocate_budget(curves: Sequence[Curve], goal: Goal, common: OperatingPoint) -> Allocation:
    """Share the goal's budget among some groups, each of which has one of the `curves`.

    The greedy method may miss the best allocation. If the `common` threshold achieves more than its
    result, every group gets the common threshold.
    """
    groups = [_Options.from_curve(curve, goal) for curve in curves]
    budget = (goal.max_flagged or 0.0) * (1 + ROUNDING)
    places, price = _spend_along_hulls(groups, budget)
    places = _spend_remainder(groups, places, budget)

    greedy_points = []
    for curve, options, place in zip(curves, groups, places, strict=True):
        if place == _FLAGS_NOTHING:
            greedy_points.append(curve.flagging_none())
        else:
            greedy_points.append(curve.point_at(options.thresholds[place]))
    common_points = [
        curve.point_at(common.threshold, inclusive=common.inclusive) for curve in curves
    ]
    if _total_achieved(common_points, goal) > _total_achieved(greedy_points, goal):
        return Allocation(points=common_points, price=price)
    return Allocation(points=greedy_points, price=price)


def _total_achieved(points: list[OperatingPoint], goal: Goal) -> float:
    return sum(goal.achieved_at(Points.from_point(point)).item() for point in points)


def _spend_along_hulls(groups: list[_Options], budget: float) -> tuple[list[int], float]:
    """Take the steepest edges of the hulls until an edge achieves nothing, or does not fit.

    Return the place of each group's option, and the price. The price is the slope of the edge that
    did not fit, or 0 if the budget was enough for all useful edges.
    """
    edges = []
    for group, options in enumerate(groups):
        corners, slopes = upper_hull(options.flagged, options.achieved)
        added_rows = np.diff(options.flagged[corners])
        for slope, rows, end in zip(slopes, added_rows, corners[1:], strict=True):
            edges.append(_HullEdge(slope=slope, rows=rows, end=end, group=group))

    places = [_FLAGS_NOTHING] * len(groups)
    budget_left = budget
    for edge in sorted(edges, reverse=True):
        budget_left -= edge.rows
        if edge.slope <= 0 or budget_left < 0:
            return places, max(float(edge.slope), 0.0)
        places[edge.group] = int(edge.end)
    return places, 0.0


def _spend_remainder(groups: list[_Options], places: list[int], budget: float) -> list[int]:
    """Return the places after making the best move that fits the budget, while any move gains."""
    places = places.copy()
    while True:
        move = _best_move(groups, places, budget)
        if move is None:
            return places
        places[move.group] = move.place


def _best_move(groups: list[_Options], places: list[int], budget: float) -> _Move | None:
    """Return the move that gains the most from the unspent budget, or None if no move gains."""
    spent = sum(options.flagged[place] for options, place in zip(groups, places, strict=True))
    budget_left = budget - spent
    moves = []
    for group, (options, place) in enumerate(zip(groups, places, strict=True)):
        end = options.flagged.searchsorted(options.flagged[place] + budget_left, "right")
        affordable = options.achieved[place:end]  # It starts with the group's present option.
        if not len(affordable):
            continue
        gain = affordable.max() - affordable[0]
        if gain > 0:
            moves.append(_Move(gain=gain, group=group, place=place + int(affordable.argmax())))
    return max(moves, default=None)
