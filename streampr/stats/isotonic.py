"""Isotonic regression of labels on scores, read from a curve's running totals."""

from typing import NamedTuple

import numpy as np

from streampr.curves.segments import Segments
from streampr.curves.table import CurveTable
from streampr.inputs.arrays import Array, Floats, Indices


def isotonic_fit(flagged: Floats, tp: Floats) -> tuple[Indices, Floats]:
    """Return the points at which the fit's steps end, and the share of positives in each step.

    `flagged` and `tp` are the mass of rows and of positives at falling thresholds, from nothing
    flagged to everything. The fit is their upper convex hull: step `i` holds the rows between
    points `ends[i]` and `ends[i + 1]`, and the shares fall strictly.
    """
    ends, _ = _hulls(flagged, tp, Segments.single(len(flagged)))
    return ends, np.diff(tp[ends]) / np.diff(flagged[ends])


def _hulls(flagged: Floats, tp: Floats, segments: Segments) -> tuple[Indices, Segments]:
    """Return the points on each segment's upper convex hull, and the segments that they form."""
    is_last = np.zeros(len(flagged), bool)
    is_last[segments.ends - 1] = True
    rise = segments.following(flagged) - flagged
    ends = np.flatnonzero(is_last | (rise > 1e-12 * segments.repeat(flagged[is_last])))
    while True:
        with np.errstate(all="ignore"):  # The shares from one curve to the next mean nothing.
            shares = np.diff(tp[ends]) / np.diff(flagged[ends])
        is_kept = is_last[ends]
        is_kept[1:] |= is_last[ends[:-1]]  # Each curve's first point.
        is_kept[:1] = True
        is_kept[1:-1] |= shares[:-1] > shares[1:]
        if is_kept.all():
            return ends, segments.kept(ends)
        ends = ends[is_kept]


class IsotonicFits(NamedTuple):
    """The steps of each curve's fit, from the top down. A curve without positives has none."""

    segments: Segments
    lows: Floats
    """The lowest score of each step, which is minus infinity for a curve's last."""
    chances: Floats
    mass: Floats

    @staticmethod
    def of(table: CurveTable) -> "IsotonicFits":
        steps = table.steps
        is_fitted = table.positives > 0
        # A curve's points are those of its steps, between flagging nothing and flagging all.
        segments = Segments.of_sizes(steps.segments.sizes + 2)
        from_the_top = steps.segments.repeat(segments.starts + steps.segments.ends)
        places = from_the_top - np.arange(len(steps.tp))

        def with_ends(at_steps: Array, first: float, last: Floats | float) -> Floats:
            values = np.full(segments.edges[-1], first)
            values[places] = at_steps
            values[segments.ends - 1] = last
            return values

        scores = with_ends(steps.positives.scores, np.inf, -np.inf)
        tp = with_ends(steps.tp, 0.0, table.positive_rows.totals)
        rows = table.positive_rows.totals + table.negative_rows.totals
        flagged = with_ends(steps.tp + steps.fp, 0.0, rows)
        corners, hulls = _hulls(flagged, tp, segments)

        ends_a_step = np.array(hulls.repeat(is_fitted))
        ends_a_step[hulls.starts] = False
        kept = np.flatnonzero(ends_a_step)
        ends, starts = corners[kept], corners[kept - 1]
        mass = flagged[ends] - flagged[starts]
        return IsotonicFits(hulls.kept(kept), scores[ends], (tp[ends] - tp[starts]) / mass, mass)
