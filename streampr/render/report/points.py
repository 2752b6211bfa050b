"""The curves of a page, as tables of numbers that points.js unpacks.

`views` has a row for each curve, and `points` the points of one curve after another, whose
thresholds are places among the `scores`. A period whose own curve is thinned also has `tallies`:
its counts at the thresholds of the whole time, wherever they change. They say what one threshold
flags in each period, and cost far less than points.
"""

import base64
import math
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampr.analysis.measurement import Measurement
from streampr.curves.curve import Curve
from streampr.curves.intervals import UNDEFINED
from streampr.curves.runs import Runs
from streampr.inputs.arrays import Array, Floats, Indices
from streampr.render.members import Members, Selection
from streampr.render.report.thinning import Thinning

_POINTS_OF_ALL_ROWS = 120_000
_POINTS_OF_THE_PARTS = 240_000
_FEWEST_POINTS = 20
_TALLIES = 400_000
"""For all rows, and as many again for the classes and groups together."""
_POINT = "thresholds", "far_ends", "tp", "fp", "caught", "skipped", "is_tallied"
_TALLY = "places", "tp", "fp", "caught"


class Family(NamedTuple):
    """Some rows over the whole time, if they are known, and in each period. Each is a view."""

    overall: Measurement | None
    periods: Sequence[Measurement]


def _families(members: Members) -> list[Family]:
    def rows(curves: Selection) -> list[Measurement]:
        return list(map(curves.figures.row, curves.places.tolist()))

    count = len(members.keys)
    overall = [None] * count if members.overall is None else rows(members.overall)
    periods: list[list[Measurement]] = [[]] * count
    if members.periods is not None:
        of_all = rows(members.periods.curves)
        periods = [of_all[member] for member in members.periods.segments.slices()]
    return list(map(Family, overall, periods))


def packed(
    kinds: Sequence[Members], asked: Sequence[float], periods: float, *, has_intervals: bool
) -> dict[str, object]:
    """Return the tables. The first family is all rows. Every view is exact at what is `asked`."""
    whole, *others = (family for members in kinds for family in _families(members))
    counts = len(others), len(whole.periods), sum(len(own.periods) for own in others)
    each_kind = _POINTS_OF_THE_PARTS // max(sum(map(bool, counts)), 1)
    of_group, of_period, of_both = (
        min(max(each_kind // max(count, 1), _FEWEST_POINTS), _POINTS_OF_ALL_ROWS)
        for count in counts
    )
    views = _Views(asked, periods, has_intervals)
    views.add(whole, _POINTS_OF_ALL_ROWS, of_period, _TALLIES)
    for own in others:
        views.add(own, of_group, of_both, _TALLIES // len(others))
    figures = {name: np.array([own[name] for own in views.figures]) for name in views.figures[0]}
    points = np.hstack(views.points)
    scores, points[0] = np.unique(points[0], return_inverse=True)  # Many curves share a score.
    return {
        "scores": _column(scores),
        "views": {name: _column(values) for name, values in figures.items()},
        "points": dict(zip(_POINT, map(_column, points), strict=True)),
        "tallies": dict(zip(_TALLY, map(_column, np.hstack(views.tallies)), strict=True)),
    }


class _Views:
    def __init__(self, asked: Sequence[float], periods: float, has_intervals: bool) -> None:
        self._asked, self._periods, self._has_intervals = asked, periods, has_intervals
        self.figures: list[dict[str, float]] = []
        self.points: list[Floats] = []
        self.tallies: list[Floats] = []

    def add(self, family: Family, most: int, most_of_a_period: int, most_tallies: int) -> None:
        tallied, thresholds = np.empty(0, np.intp), np.empty(0)
        periods = [_drawable(own.curve) for own in family.periods]
        if overall := family.overall:
            points = Thinning(curve := _drawable(overall.curve), self._asked, self._periods)
            kept = points.kept(most)
            if any(len(own.thresholds) > most_of_a_period for own in periods):
                shared = _tallied(points, len(periods), most, most_tallies)
                kept = np.union1d(kept, shared)
                tallied, thresholds = kept.searchsorted(shared), curve.thresholds[shared]
            self._add_view(overall, points, kept, tallied, np.empty((len(_TALLY), 0)))
        for part, own in zip(family.periods, periods, strict=True):
            points, tallies = Thinning(own, self._asked, 1), _tallies(own, tallied, thresholds)
            self._add_view(part, points, points.kept(most_of_a_period), tallied[:0], tallies)

    def _add_view(
        self, part: Measurement, points: Thinning, kept: Indices, tallied: Indices, tallies: Floats
    ) -> None:
        curve = points.curve
        table = np.zeros((len(_POINT), len(kept)))
        table[:4] = [own[kept] for own in (curve.thresholds, curve.far_ends, curve.tp, curve.fp)]
        table[4] = 0 if curve.amounts is None else points.caught[kept]
        table[5] = kept > np.append(0, kept[:-1] + 1)[: len(kept)]
        table[6, tallied] = 1
        self.points.append(table)
        self.tallies.append(tallies)
        interval = self._has_intervals and part.average_precision_interval
        low, high = np.array(interval or UNDEFINED, np.float32).tolist()
        self.figures.append(
            {
                "points": len(kept),
                "tallies": tallies.shape[1],
                "positives": curve.positives,
                "negatives": curve.negatives,
                "amount": math.nan if curve.amounts is None else curve.amounts.total,
                "ap": curve.average_precision,
                "low": low,
                "high": high,
                "has_float32": curve.has_float32,
                "is_known": curve is part.curve,
                "has_every_optimum": points.optima[kept].sum() == points.optima.sum(),
                "has_every_rise": points.rises[kept].sum() == points.rises.sum(),
            }
        )


def _drawable(curve: Curve) -> Curve:
    """Return a curve or, if some of its scores have no labels, only how many rows it flags."""
    if not curve.unknown_scores:
        return curve
    rows = curve.positive_runs.plus(curve.negative_runs)
    return Curve(Runs(), rows, curve.spans, curve.sign, has_float32=curve.has_float32)


def _tallied(points: Thinning, periods: int, most: int, most_tallies: int) -> Indices:
    """Return the points whose counts in each period there is room for.

    Half of the room goes to the highest scores, where most budgets end.
    """
    curve = points.curve

    def tallies(places: Indices) -> Floats:  # Fractions take four times the bytes.
        rows = np.diff(curve.tp[places] + curve.fp[places], prepend=0) / curve.row_weights[1]
        return np.cumsum(-np.expm1(-rows / periods) * periods * (4 if curve.negatives % 1 else 1))

    places = points.kept(most)
    top = places[tallies(places) <= most_tallies / 2]
    while most > _FEWEST_POINTS and tallies(places)[-1] > most_tallies:
        places = np.union1d(top, points.kept(most := most * 2 // 3))
    return places


def _tallies(curve: Curve, places: Indices, thresholds: Floats) -> Floats:
    table = np.zeros((len(_TALLY), len(places)))
    table[0], ascending = places, curve.sign * thresholds[::-1]
    for row, runs in zip(table[1:], (*curve.runs, curve.amounts), strict=True):
        if runs is not None and len(places):
            row[::-1] = runs.mass_above(ascending, inclusive=True)
    return table[:, np.diff(table[1] + table[2], prepend=0) > 0]


def _column(values: Array) -> dict[str, object]:
    """Return numbers deflated: as the steps between them if they are whole, or else as they are."""
    values = values.astype(float)
    is_whole = bool(np.all((np.abs(values) < 2**30) & (values == np.rint(values))))
    stored = np.diff(values, prepend=0).astype("<i4") if is_whole else values.astype("<f8")
    # The numbers' first bytes, then their second ones and so on, compress far better than they do.
    planes = stored.view(np.uint8).reshape(-1, stored.itemsize).T.tobytes()
    return {"is_whole": is_whole, "bytes": base64.b64encode(zlib.compress(planes, 5)).decode()}
