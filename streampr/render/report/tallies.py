"""What the thresholds of the whole time flag in each period, for a budget such as 500 a day.

`points.py` calls this. A period whose own curve is thinned may lack the point at such a threshold.
So some points of its member's overall curve are *tallied*, and the period gets a *tally*, which is
its counts, at each tallied point where those counts change. A tally costs far less than a point.
`render/members.py` defines members, and `drawn.py` depths.
"""

from typing import NamedTuple

import numpy as np

from streampr.curves.segments import Segments
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.render.report.drawn import DrawnCurves
from streampr.render.report.thinning import FEWEST_POINTS, Thinning

_COST_OF_FRACTIONS = 4
"""A tally whose counts are fractions takes about four times the bytes of a whole one."""


def choose_tallied_points(
    overall: Thinning,
    *,
    period_counts: Indices,
    negative_weights: Floats,
    room: int,
    most_tallies: int,
) -> Bools:
    """Say which points of each overall curve there is room to count in each of its periods.

    This starts with the points that the curve keeps anyway, and thins them until they are expected
    to take few enough tallies. The highest scores, where most budgets end, are not thinned as long
    as they take at most half of the tallies.

    Args:
        overall: The members' curves over the whole time.
        period_counts: For each curve, how many periods need tallies. With 0, it gets no points.
        negative_weights: For each curve, a typical negative's weight, which stands for any row's.
        room: About how many points each curve may keep.
        most_tallies: How many tallies the periods of each curve should take together. It is a
            target, and not a limit: `Thinning` keeps some optima however small the room.
    """
    curves = overall.curves
    sizes = curves.segments.sizes
    is_tallied = overall.choose_points(room) & np.repeat(period_counts > 0, sizes)
    points = np.flatnonzero(is_tallied)
    costs = _running_costs(curves, points, period_counts, negative_weights)
    top_points = points[costs <= most_tallies / 2]

    while room > FEWEST_POINTS:
        total_costs = curves.segments.kept(points).max(costs)
        is_over = total_costs > most_tallies
        if not is_over.any():
            break
        room = room * 2 // 3  # Smaller steps would fill the room better, and take more rounds.
        np.copyto(is_tallied, overall.choose_points(room), where=np.repeat(is_over, sizes))
        is_tallied[top_points] = True
        points = np.flatnonzero(is_tallied)
        costs = _running_costs(curves, points, period_counts, negative_weights)
    return is_tallied


def _running_costs(
    curves: DrawnCurves, points: Indices, period_counts: Indices, negative_weights: Floats
) -> Floats:
    """Return the tallies that each of some points is expected to take, with the points above it.

    A point takes a tally in each period that has a row between it and the point before. If n such
    rows fall at random into k periods, about k (1 - exp(-n / k)) periods get a row (Poisson).
    """
    segments = curves.segments.kept(points)
    flagged = curves.flagged[points]
    first_points = segments.starts[segments.sizes > 0]
    new_mass = np.diff(flagged, prepend=0)
    new_mass[first_points] = flagged[first_points]
    new_rows = new_mass / segments.repeat(negative_weights)

    periods = segments.repeat(period_counts)
    periods_with_rows = -np.expm1(-new_rows / periods) * periods
    has_fractions = curves.negatives % 1 != 0
    cost_of_a_tally = np.where(has_fractions, _COST_OF_FRACTIONS, 1)
    return segments.prefix_sums(periods_with_rows * segments.repeat(cost_of_a_tally))


class PeriodTallies(NamedTuple):
    """The tallies of some periods, one period after another."""

    period_points: Indices
    """The point, among all points of the periods' curves, that has each tally's counts."""
    counted_at: Indices
    """The place of each tally's threshold among all the tallied points."""


def find_tallies(
    periods: DrawnCurves,
    *,
    member_of_period: Indices,
    tallied_depths: Floats,
    tallied_segments: Segments,
) -> PeriodTallies:
    """Return each period's tallies: the tallied points at which its counts change.

    `member_of_period` has the overall curve that each period belongs to. Each overall curve has a
    segment of `tallied_depths`, which are the depths of its tallied points.
    """
    # A period's point is first flagged by the first tallied point of its member that is as deep.
    distinct_depths = np.unique(tallied_depths)
    first_to_flag = distinct_depths.searchsorted(periods.depths)
    if len(tallied_segments) > 1:
        # So far these are ranks among the depths of all members. Each member's ranks are moved to a
        # range of their own, so that one search finds every point within its own member.
        stride = len(distinct_depths) + 1
        ranks = distinct_depths.searchsorted(tallied_depths)
        moved_ranks = tallied_segments.segment_of_value * stride + ranks
        moved_targets = periods.segments.repeat(member_of_period * stride) + first_to_flag
        first_to_flag = moved_ranks.searchsorted(moved_targets)

    # Of a period's points that the same point flags first, the deepest has the counts there.
    is_deepest = np.ones(len(first_to_flag), bool)
    is_deepest[:-1] = first_to_flag[:-1] != first_to_flag[1:]
    last_points = periods.segments.ends[periods.segments.sizes > 0] - 1
    is_deepest[last_points] = True
    # A point that is deeper than all its member's tallied points is flagged by none.
    is_flagged = first_to_flag < periods.segments.repeat(tallied_segments.ends[member_of_period])
    points = np.flatnonzero(is_deepest & is_flagged)
    return PeriodTallies(period_points=points, counted_at=first_to_flag[points])
