"""What the thresholds of the whole time flag in each period.

A period whose own curve is thinned also has *tallies*: its counts at some points of its member's
overall curve, wherever they change. They cost far less than points.
"""

import numpy as np

from streampr.curves.segments import Segments
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.render.report.drawn import DrawnCurves
from streampr.render.report.thinning import FEWEST_POINTS, Thinning


def tallied_points(
    overall: Thinning, periods: Indices, negative_weights: Floats, most: int, most_tallies: int
) -> Bools:
    """Say which points of each overall curve there is room to count in each of its `periods`.

    A curve that is given no periods gets no such points. Half of the room goes to the highest
    scores, where most budgets end.
    """
    curves = overall.curves
    sizes = curves.segments.sizes
    cost_of_a_tally = np.where(curves.negatives % 1, 4, 1)  # Fractions take four times the bytes.

    def costs(points: Indices) -> tuple[Floats, Segments]:
        """Return the tallies that each point is expected to take, with those above it."""
        segments = curves.segments.kept(points)
        flagged = curves.flagged[points]
        firsts = segments.starts[segments.sizes > 0]
        mass = np.diff(flagged, prepend=0)
        mass[firsts] = flagged[firsts]
        rows = mass / segments.repeat(negative_weights)
        count = segments.repeat(periods)
        periods_with_rows = -np.expm1(-rows / count) * count
        return segments.prefix_sums(periods_with_rows * segments.repeat(cost_of_a_tally)), segments

    is_tallied = overall.kept(most) & np.repeat(periods > 0, sizes)
    points = np.flatnonzero(is_tallied)
    cost, segments = costs(points)
    top = points[cost <= most_tallies / 2]
    while most > FEWEST_POINTS and (is_over := segments.max(cost) > most_tallies).any():
        most = most * 2 // 3
        np.copyto(is_tallied, overall.kept(most), where=np.repeat(is_over, sizes))
        is_tallied[top] = True
        cost, segments = costs(np.flatnonzero(is_tallied))
    return is_tallied


def tallies_of(
    periods: DrawnCurves, members: Indices, depths: Floats, segments: Segments
) -> tuple[Indices, Indices]:
    """Return the periods' points that are tallies, and the tallied point that each is counted at.

    `members` has the overall curve that each period belongs to. Each of those curves has a segment
    of the `depths` of its tallied points.
    """
    # A period's point is first flagged by the first tallied point of its member that is as deep.
    distinct = np.unique(depths)
    first_to_flag = distinct.searchsorted(periods.depths)
    if len(segments) > 1:
        # Each member's ranks among the distinct depths are moved to a range of their own.
        stride = len(distinct) + 1
        ranks = segments.owners * stride + distinct.searchsorted(depths)
        first_to_flag = ranks.searchsorted(
            periods.segments.repeat(members * stride) + first_to_flag
        )

    # Of a period's points that the same point flags first, the deepest has the counts there.
    is_deepest = np.ones(len(first_to_flag), bool)
    is_deepest[:-1] = first_to_flag[:-1] != first_to_flag[1:]
    is_deepest[periods.segments.ends[periods.segments.sizes > 0] - 1] = True
    is_flagged = first_to_flag < periods.segments.repeat(segments.ends[members])
    points = np.flatnonzero(is_deepest & is_flagged)
    return points, first_to_flag[points]
