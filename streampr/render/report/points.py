"""The curves of a page, as tables of numbers that points.js unpacks.

`views` has a row for each curve. `points` has the points of one curve after another, whose
thresholds are places among the `scores`. `tallies` and `limits` likewise have the tallies, and the
limits of the intervals, of one curve after another.
"""

import base64
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampr.analysis.measurement import CurveFigures, Measurement
from streampr.curves.segments import Segments
from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.render.members import Members, ViewNumbers
from streampr.render.report.drawn import DrawnCurves
from streampr.render.report.limits import limits_at, needs_only_counts, points_with_limits
from streampr.render.report.tallies import tallied_points, tallies_of
from streampr.render.report.thinning import FEWEST_POINTS, Thinning
from streampr.render.short_thresholds import fewest_places

_POINTS_OF_ALL_ROWS = 120_000
_POINTS_OF_THE_PARTS = 240_000
_TALLIES = 400_000
"""For all rows, and as many again for the classes and groups together."""
_SIMULATIONS_OF_ALL_ROWS = 48
_SIMULATIONS_OF_THE_PARTS = 160
"""Points of estimates that get intervals. Each takes a simulation of about 10 ms."""
_NONE = np.empty(0, np.intp)
Table = dict[str, Array]


class _Room(NamedTuple):
    """How much a page may hold of each member of one kind."""

    points: int
    points_of_a_period: int
    tallies: int
    simulations: int
    """For its curve over the whole time. Its periods get none."""


class _Thinned(NamedTuple):
    """The four tables for the curves of one table of curves, in its own order."""

    views: Table
    points: Table
    tallies: Table
    limits: Table


def packed(
    kinds: Sequence[Members],
    asked: Sequence[float],
    budget_periods: Sequence[Floats],
    *,
    has_intervals: bool,
) -> dict[str, object]:
    """Return the tables. The first kind is all rows. Every view is exact at what is `asked`.

    `budget_periods` says how many times each member of each kind gets a budget for each period.
    """
    parts = []
    numbers = []
    packer = _Packer(asked, has_intervals)
    of_kinds = zip(kinds, budget_periods, _rooms(kinds), ViewNumbers.of_kinds(kinds), strict=True)
    for members, periods, room, views in of_kinds:
        parts += packer.thinned(members, periods, room)
        if members.overall is not None:
            numbers.append(_in_table_order(views.overall, members.overall.places))
        if members.periods is not None:
            numbers.append(_in_table_order(views.periods, members.periods.curves.places))

    order = np.concatenate(numbers).argsort()
    views_table = _stacked([part.views for part in parts])

    def in_order_of_views(name: str, tables: Sequence[Table]) -> Table:
        rows, _ = Segments.of_sizes(views_table[name]).take(order)
        return _rows_at(_stacked(tables), rows)

    points = in_order_of_views("points", [part.points for part in parts])
    tallies = in_order_of_views("tallies", [part.tallies for part in parts])
    limits = in_order_of_views("limits", [part.limits for part in parts])
    # Many curves share a score.
    scores, points["thresholds"] = np.unique(points["thresholds"], return_inverse=True)
    return {
        "scores": _deflated(scores),
        "views": _deflated_table(_rows_at(views_table, order)),
        "points": _deflated_table(points),
        "tallies": _deflated_table(tallies),
        "limits": _deflated_table(limits),
    }


def _rooms(kinds: Sequence[Members]) -> list[_Room]:
    """Share the points of the parts evenly among groups, periods, and the periods of groups."""
    whole, *others = kinds
    groups = sum(len(members.keys) for members in others)
    periods = _count_of_periods(whole)
    periods_of_groups = sum(map(_count_of_periods, others))
    shares = np.count_nonzero([groups, periods, periods_of_groups])
    points_of_a_share = _POINTS_OF_THE_PARTS // max(int(shares), 1)

    def points_of_each(curves: int) -> int:
        return min(max(points_of_a_share // max(curves, 1), FEWEST_POINTS), _POINTS_OF_ALL_ROWS)

    of_whole = _Room(
        points=_POINTS_OF_ALL_ROWS,
        points_of_a_period=points_of_each(periods),
        tallies=_TALLIES,
        simulations=_SIMULATIONS_OF_ALL_ROWS,
    )
    of_other = _Room(
        points=points_of_each(groups),
        points_of_a_period=points_of_each(periods_of_groups),
        tallies=_TALLIES // max(groups, 1),
        simulations=min(_SIMULATIONS_OF_THE_PARTS // max(groups, 1), _SIMULATIONS_OF_ALL_ROWS),
    )
    return [of_whole, *[of_other] * len(others)]


def _count_of_periods(members: Members) -> int:
    return 0 if members.periods is None else len(members.periods.starts)


class _Packer(NamedTuple):
    asked: Sequence[float]
    has_intervals: bool

    def thinned(self, members: Members, budget_periods: Floats, room: _Room) -> list[_Thinned]:
        """Return the members' overall curves and then their periods', where they have them."""
        if members.overall is None:
            assert members.periods is not None
            return [self._alone(members.periods.curves.figures, 1, room.points_of_a_period, 0)]
        figures, places = members.overall
        budget_periods = _in_table_order(budget_periods, places)
        if members.periods is None:
            return [self._alone(figures, budget_periods, room.points, room.simulations)]

        of_periods = members.periods.curves
        overall = Thinning(DrawnCurves.of(figures.table), self.asked, budget_periods)
        periods = Thinning(DrawnCurves.of(of_periods.figures.table), self.asked, 1)

        # A member's periods are all tallied if any of them is thinned.
        segments = members.periods.segments
        is_thinned = periods.curves.segments.sizes[of_periods.places] > room.points_of_a_period
        periods_to_tally = np.where(segments.count(is_thinned) > 0, segments.sizes, 0)
        is_tallied = tallied_points(
            overall,
            periods=_in_table_order(periods_to_tally, places),
            negative_weights=figures.table.row_weights.negative,
            most=room.points,
            most_tallies=room.tallies,
        )
        tallied = np.flatnonzero(is_tallied)
        tallies, counted_at = tallies_of(
            periods.curves,
            members=_in_table_order(places[segments.owners], of_periods.places),
            depths=overall.curves.depths[tallied],
            segments=overall.curves.segments.kept(tallied),
        )

        is_kept = overall.kept(room.points) | is_tallied
        kept = np.flatnonzero(is_kept)
        of_kept = overall.curves.segments.kept(kept)
        places_in_view = of_kept.places_within()
        tally_places = places_in_view[is_tallied[kept]][counted_at]
        return [
            self._tables(figures, overall, is_kept, tallied=tallied, simulations=room.simulations),
            self._tables(
                of_periods.figures,
                periods,
                periods.kept(room.points_of_a_period),
                tallies=tallies,
                tally_places=tally_places,
            ),
        ]

    def _alone(
        self,
        figures: CurveFigures[Measurement],
        periods: Floats | float,
        most: int,
        simulations: int,
    ) -> _Thinned:
        thinning = Thinning(DrawnCurves.of(figures.table), self.asked, periods)
        return self._tables(figures, thinning, thinning.kept(most), simulations=simulations)

    def _tables(
        self,
        figures: CurveFigures[Measurement],
        thinning: Thinning,
        is_kept: Bools,
        *,
        simulations: int = 0,
        tallied: Indices = _NONE,
        tallies: Indices = _NONE,
        tally_places: Indices = _NONE,
    ) -> _Thinned:
        """Take the `tallied` points of overall curves, or the `tallies` among periods' points.

        `tally_places` has the place of each tally among the kept points of the overall curve.
        """
        curves = thinning.curves
        kept = np.flatnonzero(is_kept)
        table = figures.table
        thresholds = curves.thresholds_at(kept)
        at_kept = table.points(thresholds, np.ones(len(kept), bool), curves.segments.kept(kept))
        with_limits = points_with_limits(table, at_kept, self.asked, simulations)
        views = self._figures(figures, curves) | {
            "budget_periods": np.broadcast_to(thinning.periods, len(table)),
            "points": at_kept.segments.sizes,
            "limits": at_kept.segments.kept(with_limits).sizes,
            "tallies": curves.segments.kept(tallies).sizes,
            "has_every_optimum": _keeps_all(curves.segments, is_kept, thinning.optima),
            "has_every_rise": _keeps_all(curves.segments, is_kept, thinning.rises),
        }
        is_tallied = np.zeros(len(kept), bool)
        is_tallied[kept.searchsorted(tallied)] = True
        far_ends = np.full(len(kept), np.nan) if curves.far_ends is None else curves.far_ends[kept]
        points: Table = {
            "thresholds": thresholds,
            "decimals": fewest_places(table, at_kept),
            "far_ends": far_ends,
            **curves.counts_at(kept),
            # The last point of a curve is always kept, so this never looks into another curve.
            "skipped": np.diff(kept, prepend=-1) > 1,
            "is_tallied": is_tallied,
        }
        return _Thinned(
            views=views,
            points=points,
            tallies={"places": tally_places, **curves.counts_at(tallies)},
            limits=limits_at(table, at_kept, with_limits, figures.confidence),
        )

    def _figures(self, figures: CurveFigures[Measurement], curves: DrawnCurves) -> Table:
        table = figures.table
        low = high = amount = np.full(len(table), np.nan)
        if self.has_intervals and figures.average_precision_interval is not None:
            low, high = figures.average_precision_interval
        if table.amounts is not None:
            amount = np.where(table.is_unknown, np.nan, table.amounts.totals)
        return {
            "positives": curves.positives,
            "negatives": curves.negatives,
            "amount": amount,
            "ap": table.average_precision,
            "low": low.astype(np.float32),
            "high": high.astype(np.float32),
            "has_float32": table.has_float32,
            "is_known": ~table.is_unknown,
            "is_estimated": table.is_estimated,
            "needs_only_counts": needs_only_counts(table),
        }


def _keeps_all(segments: Segments, is_kept: Bools, points: Indices) -> Bools:
    """Say which curves have lost none of some points."""
    keeps_all: Bools = segments.kept(points[~is_kept[points]]).sizes == 0
    return keeps_all


def _in_table_order(values: Array, places: Indices) -> Array:
    """Return a value for each curve of a table, given those of its curves at all these places."""
    ordered = np.empty_like(values)
    ordered[places] = values
    return ordered


def _stacked(tables: Sequence[Table]) -> Table:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def _rows_at(table: Table, rows: Indices) -> Table:
    return {name: column[rows] for name, column in table.items()}


def _deflated_table(table: Table) -> dict[str, object]:
    return {name: _deflated(column) for name, column in table.items()}


def _deflated(values: Array) -> dict[str, object]:
    """Return numbers deflated: as the steps between them if they are whole, or else as they are."""
    values = values.astype(float)
    is_whole = bool(np.all((np.abs(values) < 2**30) & (values == np.rint(values))))
    stored = np.diff(values, prepend=0).astype("<i4") if is_whole else values.astype("<f8")
    # The numbers' first bytes, then their second ones and so on, compress far better than they do.
    planes = stored.view(np.uint8).reshape(-1, stored.itemsize).T.tobytes()
    # What repeats there is mostly runs of one byte, and those are the quickest to look for.
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    deflated = compressor.compress(planes) + compressor.flush()
    return {"is_whole": is_whole, "bytes": base64.b64encode(deflated).decode()}
