"""The intervals of precision and recall that a page holds, which intervals.js reads.

For independent rows of equal weight, a page works an interval out from the counts. Any other curve
brings the limits that the commands give: at every point or, if it is an estimate, at a few.
"""

from collections.abc import Sequence

import numpy as np

from streampr.curves.point import Points
from streampr.curves.table import CurveTable
from streampr.inputs.arrays import Array, Bools, Indices

STEPS = 10_000
"""A limit is held as a whole number of these, which is as many places as a page shows."""
_FEWEST_TO_SPREAD = 8
"""Fewer simulated points than this lie too far apart to speak for the points between them."""
_SLACK = 1e-9
"""In steps, so that rounding never moves a limit that lies on a step."""


def needs_only_counts(table: CurveTable) -> Bools:
    """Say which curves have independent rows of equal weight."""
    is_weighted = table.positive_rows.is_weighted or table.negative_rows.is_weighted
    if is_weighted or table.units is not None:
        return np.zeros(len(table), bool)
    return ~table.allows_for_days & ~table.is_estimated


def points_with_limits(
    table: CurveTable, points: Points, asked: Sequence[float], simulations: int
) -> Indices:
    """Return the points that need limits. An estimate gets about so many `simulations`."""
    has_limits = points.segments.repeat(~needs_only_counts(table) & ~table.is_estimated).copy()
    if simulations:
        is_simulated = table.is_estimated & ~table.is_unknown & (points.segments.sizes > 0)
        for curve in np.flatnonzero(is_simulated).tolist():
            has_limits[_worth_simulating(table, points, curve, asked, simulations)] = True
    return np.flatnonzero(has_limits)


def limits_at(
    table: CurveTable, points: Points, chosen: Indices, confidence: float
) -> dict[str, Array]:
    """Return the limits of the chosen points, rounded outwards, with their places in the curves."""
    at_chosen = points.take(chosen, points.segments.kept(chosen))
    limits: dict[str, Array] = {"places": points.segments.places_within()[chosen]}
    figures = {"precision": table.precision_intervals, "recall": table.recall_intervals}
    for figure, intervals_of in figures.items():
        low = high = np.empty(0)
        if len(chosen):
            low, high = intervals_of(at_chosen, confidence)
        limits[f"{figure}_low"] = np.floor(STEPS * np.nan_to_num(low, nan=0.0) + _SLACK)
        limits[f"{figure}_high"] = np.ceil(STEPS * np.nan_to_num(high, nan=1.0) - _SLACK)
    return limits


def _worth_simulating(
    table: CurveTable, points: Points, curve: int, asked: Sequence[float], count: int
) -> Indices:
    """Return a curve's point of the best F1 and, if there is room, others all along it."""
    part = points.segments.slice_of(curve)
    tp = points.tp[part]
    flagged = points.flagged[part]
    best_f1 = np.argmax(tp / (flagged + table.positives[curve]))
    if count < _FEWEST_TO_SPREAD:
        return np.array([part.start + best_f1])
    by_recall = tp.searchsorted(np.linspace(0, tp[-1], count // 2 + 2)[1:-1])
    by_rank = flagged.searchsorted(np.geomspace(flagged[0], flagged[-1], count // 2))
    depths = -table.sign * points.threshold[part]
    at_asked = depths.searchsorted(-table.sign * np.array(asked[:count]), "right") - 1
    places = np.concatenate([[best_f1], by_recall, by_rank, at_asked]).clip(0, len(tp) - 1)
    points_of_curve: Indices = part.start + places
    return points_of_curve
