"""Isotonic regression of labels on scores, read from a curve's running totals.

Plot the positives that are flagged against the rows that are flagged, as the threshold falls. Each
edge of that plot's upper concave hull is one *step* of the isotonic fit, and its slope is the
step's share of positives. `from_scores.py` and `analysis/calibration.py` use the fits, and
`allocation.py` uses the hull.
"""

from typing import NamedTuple

import numpy as np

from streampr.curves.segments import Segments
from streampr.curves.table import CurveTable
from streampr.inputs.arrays import Array, Floats, Indices

_LEAST_WIDTH = 1e-12
"""As a share of a curve's mass. Points that are closer differ by rounding, and have no slope."""


def upper_hull(flagged: Floats, tp: Floats) -> tuple[Indices, Floats]:
    """Return the points that are corners of the upper concave hull, and the slope of each edge.

    `flagged` and `tp` are the mass of rows and of positives at falling thresholds, starting with
    nothing flagged. Edge `i` lies between the points `corners[i]` and `corners[i + 1]`, and the
    slopes fall strictly.
    """
    corners, _ = _hull_corners(flagged, tp, Segments.single(len(flagged)))
    return corners, np.diff(tp[corners]) / np.diff(flagged[corners])


def _hull_corners(flagged: Floats, tp: Floats, segments: Segments) -> tuple[Indices, Segments]:
    """Return the corners of each segment's upper concave hull, and the segments that they form.

    This is the pool-adjacent-violators algorithm. Each round drops all the points at which the
    slope fails to fall, which pools the edges on either side of them.
    """
    is_last = np.zeros(len(flagged), bool)
    is_last[segments.ends - 1] = True
    width_to_next = segments.following(flagged) - flagged
    has_width = width_to_next > _LEAST_WIDTH * segments.repeat(flagged[is_last])
    corners = np.flatnonzero(is_last | has_width)
    while True:
        with np.errstate(all="ignore"):  # The slopes from one curve to the next mean nothing.
            slopes = np.diff(tp[corners]) / np.diff(flagged[corners])
        # Each curve keeps its last point and its first, which follows another curve's last.
        is_kept = is_last[corners]
        is_kept[1:] |= is_last[corners[:-1]]
        is_kept[:1] = True
        is_kept[1:-1] |= slopes[:-1] > slopes[1:]
        if is_kept.all():
            return corners, segments.kept(corners)
        corners = corners[is_kept]


class _CurvePoints(NamedTuple):
    """Each curve's points: flagging nothing, each positive's score from the top, flagging all."""

    segments: Segments
    scores: Floats
    tp: Floats
    flagged: Floats

    @staticmethod
    def from_table(table: CurveTable) -> "_CurvePoints":
        steps = table.steps
        segments = Segments.from_sizes(steps.segments.sizes + 2)
        # The table's steps ascend by score, so each curve's are turned round. Its last step, at
        # `steps.segments.ends - 1`, comes to lie at `segments.starts + 1`.
        places = steps.segments.repeat(segments.starts + steps.segments.ends)
        places = places - np.arange(len(steps.tp))

        def column(at_steps: Array, first: float, last: Floats | float) -> Floats:
            values = np.full(segments.edges[-1], first)
            values[places] = at_steps
            values[segments.ends - 1] = last
            return values

        total_mass = table.positive_rows.totals + table.negative_rows.totals
        return _CurvePoints(
            segments=segments,
            scores=column(steps.positives.scores, first=np.inf, last=-np.inf),
            tp=column(steps.tp, first=0.0, last=table.positive_rows.totals),
            flagged=column(steps.tp + steps.fp, first=0.0, last=total_mass),
        )


class IsotonicFits(NamedTuple):
    """The steps of each curve's fit, from the top down. A curve without positives has none."""

    segments: Segments
    lows: Floats
    """The lowest score of each step, which is minus infinity for a curve's last."""
    chances: Floats
    """The share of positives in each step."""
    mass: Floats
    """The mass of the rows in each step."""

    @staticmethod
    def from_table(table: CurveTable) -> "IsotonicFits":
        """Fit each curve of a table."""
        points = _CurvePoints.from_table(table)
        corners, hulls = _hull_corners(points.flagged, points.tp, points.segments)

        # Each corner but a hull's first ends a step, which starts at the corner before it.
        ends_a_step = hulls.repeat(table.positives > 0).copy()
        ends_a_step[hulls.starts] = False
        step_corners = np.flatnonzero(ends_a_step)
        starts = corners[step_corners - 1]
        ends = corners[step_corners]
        mass = points.flagged[ends] - points.flagged[starts]
        positives = points.tp[ends] - points.tp[starts]
        return IsotonicFits(
            segments=hulls.kept(step_corners),
            lows=points.scores[ends],
            chances=positives / mass,
            mass=mass,
        )
