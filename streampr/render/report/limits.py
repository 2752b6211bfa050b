"""The intervals of precision and recall that a page holds, which intervals.js reads.

A *limit* is one end of such an interval. For independent rows of equal weight, a page works an
interval out from the counts. Any other curve brings the limits that the commands give: at every
point or, if it is an estimate, at a few. `points.py` packs them.
"""

from collections.abc import Sequence

import numpy as np

from streampr.curves.point import Points
from streampr.curves.table import CurveTable
from streampr.inputs.arrays import Array, Bools, Indices

LIMIT_STEPS = 10_000
"""A limit is held as a whole number of steps of 1 / STEPS, as a page shows four decimal places."""
_FEWEST_TO_SPREAD = 8
"""Fewer simulated points than this lie too far apart to speak for the points between them."""
_SLACK = 1e-9
"""In steps, so that rounding never moves a limit that lies on a step."""


def needs_only_counts(table: CurveTable) -> Bools:
    """Say which curves have independent rows of equal weight, and so need to bring no limits."""
    is_weighted = table.positive_rows.is_weighted or table.negative_rows.is_weighted
    if is_weighted or table.units is not None:
        return np.zeros(len(table), bool)
    return ~table.allows_for_days & ~table.is_estimated


def points_with_limits(
    table: CurveTable, points: Points, asked: Sequence[float], simulations: int
) -> Indices:
    """Return the places among `points` of the points that are to bring their limits.

    Each limit of an estimated curve takes a simulation. So such a curve gets limits at only about
    `simulations` points, and at the `asked` thresholds.
    """
    has_limits_throughout = ~needs_only_counts(table) & ~table.is_estimated
    has_limits = points.segments.repeat(has_limits_throughout).copy()
    if simulations:
        is_simulated = table.is_estimated & ~table.is_unknown & (points.segments.sizes > 0)
        for curve in np.flatnonzero(is_simulated).tolist():
            has_limits[_points_to_simulate(table, points, curve, asked, simulations)] = True
    return np.flatnonzero(has_limits)


def limits_at(
    table: CurveTable, points: Points, chosen: Indices, confidence: float
) -> dict[str, Array]:
    """Return the limits of the chosen points in steps, with each point's place in its curve.

    The limits are rounded outwards, and an undefined interval reaches from 0 to 1.
    """
    chosen_points = points.take(chosen, points.segments.kept(chosen))
    limits: dict[str, Array] = {"places": points.segments.places_within()[chosen]}
    figures = {"precision": table.precision_intervals, "recall": table.recall_intervals}
    for figure, intervals_at in figures.items():
        low = high = np.empty(0)
        if len(chosen):
            low, high = intervals_at(chosen_points, confidence)
        limits[f"{figure}_low"] = np.floor(LIMIT_STEPS * np.nan_to_num(low, nan=0.0) + _SLACK)
        limits[f"{figure}_high"] = np.ceil(LIMIT_STEPS * np.nan_to_num(high, nan=1.0) - _SLACK)
    return limits


def _points_to_simulate(
    table: CurveTable, points: Points, curve: int, asked: Sequence[float], count: int
) -> Indices:
    """Return the places among `points` of one curve's best F1 and, if there is room, of others.

    Half of the `count` others are evenly spaced in recall, and half in the logarithm of the rows
    flagged. Beyond those, up to `count` asked thresholds get a point. A place may come twice.
    """
    of_curve = points.segments.slice_of(curve)
    tp = points.tp[of_curve]
    flagged = points.flagged[of_curve]
    half_f1 = tp / (flagged + table.positives[curve])
    best_f1 = np.argmax(half_f1)
    if count < _FEWEST_TO_SPREAD:
        return np.array([of_curve.start + best_f1])

    half = count // 2
    even_tp = np.linspace(0, tp[-1], half + 2)[1:-1]  # Without the two ends.
    by_recall = tp.searchsorted(even_tp)
    by_rows_flagged = flagged.searchsorted(np.geomspace(flagged[0], flagged[-1], half))
    # A threshold flags what the last point does that is no deeper. `drawn.py` defines depths.
    depths = -table.sign * points.threshold[of_curve]
    asked_depths = -table.sign * np.array(asked[:count])
    at_asked = depths.searchsorted(asked_depths, "right") - 1

    places_in_curve = np.concatenate([[best_f1], by_recall, by_rows_flagged, at_asked])
    places: Indices = of_curve.start + places_in_curve.clip(0, len(tp) - 1)
    return places
