"""The curves of a page, as tables of numbers that points.js unpacks.

`explorer.py` calls `pack_curves`. A *view* is a curve that the reader can choose: a member's
*overall* curve, over the whole time, or one of its periods. `render/members.py` defines members,
and numbers the views. Each table has the views in the order of their numbers.

- `views` has a row for each view.
- `points` has the kept points of one view after another. Their thresholds are places in `scores`.
- `tallies` and `limits` likewise have the rows that `tallies.py` and `limits.py` describe.

Each column becomes a property of a `Curve` in the scripts, so its name must not change alone.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampr.analysis.measurement import CurveFigures, Measurement
from streampr.curves.segments import Segments
from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.render.members import CurveSelection, MemberPeriods, Members, ViewNumbers
from streampr.render.report.drawn import DrawnCurves
from streampr.render.report.encoding import encode_column
from streampr.render.report.limits import limits_at, needs_only_counts, points_with_limits
from streampr.render.report.tallies import choose_tallied_points, find_tallies
from streampr.render.report.thinning import FEWEST_POINTS, Thinning
from streampr.render.short_thresholds import fewest_places

# These limit the size of a page, and the time to make it. With lower limits, the page would more
# often have to say that its answer is only the nearest. docs/reference/reports.md gives the figures
# to users.
_POINTS_OF_ALL_ROWS = 120_000
_POINTS_OF_THE_PARTS = 240_000
"""For the classes, the groups and all periods together."""
_TALLIES = 400_000
"""For all rows, and as many again for the classes and groups together."""
_SIMULATIONS_OF_ALL_ROWS = 48
_SIMULATIONS_OF_THE_PARTS = 160
"""Points of estimates that get intervals. Each takes a simulation of about 10 ms."""

_NO_POINTS = np.empty(0, np.intp)
_Table = dict[str, Array]
"""Columns of equal length, under the names that the page's scripts read."""


class _Room(NamedTuple):
    """How much a page may hold of each member of one kind."""

    points: int
    """For its curve over the whole time."""
    points_per_period: int
    tallies: int
    """For all its periods together."""
    simulations: int
    """For its curve over the whole time. Its periods get none."""


class _PageTables(NamedTuple):
    """The four tables for the curves of one `CurveTable`, in that table's order."""

    views: _Table
    points: _Table
    tallies: _Table
    limits: _Table


def pack_curves(
    kinds: Sequence[Members],
    asked: Sequence[float],
    budget_periods: Sequence[Floats],
    *,
    has_intervals: bool,
) -> dict[str, object]:
    """Return the scores and the four tables of all members' curves, encoded for a page.

    Args:
        kinds: All rows as the only member of the first kind, and then the classes and the groups.
        asked: Thresholds at which every curve has to stay exact.
        budget_periods: For each member of each kind, how many times it gets a budget for a period.
        has_intervals: Whether the page is to have the intervals of AP.
    """
    builder = _TableBuilder(asked, has_intervals)
    parts: list[_PageTables] = []
    view_numbers = []  # For each of the parts, the number of each of its curves.
    by_kind = zip(kinds, budget_periods, _rooms(kinds), ViewNumbers.of_kinds(kinds), strict=True)
    for members, periods_of_members, room, numbers in by_kind:
        parts += builder.tables_of_members(members, periods_of_members, room)
        if members.overall is not None:
            view_numbers.append(_in_table_order(numbers.overall, members.overall.places))
        if members.periods is not None:
            view_numbers.append(_in_table_order(numbers.periods, members.periods.curves.places))

    order = np.concatenate(view_numbers).argsort()
    views = _stacked([part.views for part in parts])
    # The columns "points", "tallies" and "limits" say how many rows of those tables a view has.
    points = _reordered([part.points for part in parts], views["points"], order)
    tallies = _reordered([part.tallies for part in parts], views["tallies"], order)
    limits = _reordered([part.limits for part in parts], views["limits"], order)

    # Many curves share a score, so each is stored once.
    scores, places_among_scores = np.unique(points["thresholds"], return_inverse=True)
    points["thresholds"] = places_among_scores
    return {
        "scores": encode_column(scores),
        "views": _encoded(_rows_at(views, order)),
        "points": _encoded(points),
        "tallies": _encoded(tallies),
        "limits": _encoded(limits),
    }


def _rooms(kinds: Sequence[Members]) -> list[_Room]:
    """Return the room of each kind of member.

    The points of the parts are shared evenly among up to three sets of curves: the classes and
    groups, the periods of all rows, and the periods of the classes and groups. Within a set, each
    curve gets as many.
    """
    whole, *other_kinds = kinds
    member_count = sum(len(members.keys) for members in other_kinds)
    period_count = _period_count(whole)
    member_period_count = sum(map(_period_count, other_kinds))
    set_count = int(np.count_nonzero([member_count, period_count, member_period_count]))
    points_per_set = _POINTS_OF_THE_PARTS // max(set_count, 1)

    def points_per_curve(curve_count: int) -> int:
        equal_share = points_per_set // max(curve_count, 1)
        return min(max(equal_share, FEWEST_POINTS), _POINTS_OF_ALL_ROWS)

    room_of_whole = _Room(
        points=_POINTS_OF_ALL_ROWS,
        points_per_period=points_per_curve(period_count),
        tallies=_TALLIES,
        simulations=_SIMULATIONS_OF_ALL_ROWS,
    )
    simulations_per_member = _SIMULATIONS_OF_THE_PARTS // max(member_count, 1)
    room_of_member = _Room(
        points=points_per_curve(member_count),
        points_per_period=points_per_curve(member_period_count),
        tallies=_TALLIES // max(member_count, 1),
        simulations=min(simulations_per_member, _SIMULATIONS_OF_ALL_ROWS),
    )
    return [room_of_whole] + [room_of_member] * len(other_kinds)


def _period_count(members: Members) -> int:
    """Return how many periods some members have together."""
    return 0 if members.periods is None else len(members.periods.starts)


class _TableBuilder(NamedTuple):
    """Thins curves, and makes their tables. See `pack_curves` for the two fields."""

    asked: Sequence[float]
    has_intervals: bool

    def tables_of_members(
        self, members: Members, budget_periods: Floats, room: _Room
    ) -> list[_PageTables]:
        """Return the tables of the members' overall curves, if any, and then of their periods."""
        if members.overall is None:
            assert members.periods is not None
            figures = members.periods.curves.figures
            periods = self._thinning(figures, budget_periods=1)
            return [self._tables(figures, periods, periods.choose_points(room.points_per_period))]

        figures = members.overall.figures
        overall = self._thinning(figures, _in_table_order(budget_periods, members.overall.places))
        if members.periods is None:
            is_kept = overall.choose_points(room.points)
            return [self._tables(figures, overall, is_kept, simulations=room.simulations)]
        return self._tables_with_tallies(members.overall, overall, members.periods, room)

    def _tables_with_tallies(
        self, selection: CurveSelection, overall: Thinning, periods: MemberPeriods, room: _Room
    ) -> list[_PageTables]:
        """Return the tables of some overall curves, and of their periods with their tallies.

        `selection` and `periods` are in the order of the members. `overall` thins the curves of the
        selection's table, in the order of that table.
        """
        period_thinning = self._thinning(periods.curves.figures, budget_periods=1)

        # A member's periods are all tallied if any of them is thinned.
        period_sizes = period_thinning.curves.segments.sizes[periods.curves.places]
        needs_tallies = periods.segments.count(period_sizes > room.points_per_period) > 0
        period_counts = np.where(needs_tallies, periods.segments.sizes, 0)
        is_tallied = choose_tallied_points(
            overall,
            period_counts=_in_table_order(period_counts, selection.places),
            negative_weights=selection.figures.table.row_weights.negative,
            room=room.points,
            most_tallies=room.tallies,
        )
        tallied_points = np.flatnonzero(is_tallied)
        overall_curve_of_period = selection.places[periods.segments.segment_of_value]
        tallies = find_tallies(
            period_thinning.curves,
            member_of_period=_in_table_order(overall_curve_of_period, periods.curves.places),
            tallied_depths=overall.curves.depths[tallied_points],
            tallied_segments=overall.curves.segments.kept(tallied_points),
        )

        # The page knows a tally's threshold by its place among the overall curve's kept points.
        is_kept = overall.choose_points(room.points) | is_tallied
        kept = np.flatnonzero(is_kept)
        places_in_view = overall.curves.segments.kept(kept).places_within()
        places_of_tallied = places_in_view[is_tallied[kept]]

        overall_tables = self._tables(
            selection.figures,
            overall,
            is_kept,
            simulations=room.simulations,
            tallied_points=tallied_points,
        )
        period_tables = self._tables(
            periods.curves.figures,
            period_thinning,
            period_thinning.choose_points(room.points_per_period),
            tally_points=tallies.period_points,
            tally_places=places_of_tallied[tallies.counted_at],
        )
        return [overall_tables, period_tables]

    def _thinning(
        self, figures: CurveFigures[Measurement], budget_periods: Floats | float
    ) -> Thinning:
        return Thinning(DrawnCurves.from_table(figures.table), self.asked, budget_periods)

    def _tables(
        self,
        figures: CurveFigures[Measurement],
        thinning: Thinning,
        is_kept: Bools,
        *,
        simulations: int = 0,
        tallied_points: Indices = _NO_POINTS,
        tally_points: Indices = _NO_POINTS,
        tally_places: Indices = _NO_POINTS,
    ) -> _PageTables:
        """Return the tables of some curves.

        Args:
            figures: The curves' figures.
            thinning: It has all the points of the same curves.
            is_kept: Which of those points the page holds.
            simulations: About how many points of each estimated curve get limits.
            tallied_points: For overall curves, the kept points that are tallied.
            tally_points: For periods, the point that has the counts of each tally.
            tally_places: For periods, each tally's place among its overall curve's kept points.
        """
        curves = thinning.curves
        table = figures.table
        kept = np.flatnonzero(is_kept)
        thresholds = curves.thresholds_at(kept)
        inclusive = np.ones(len(kept), bool)
        kept_points = table.points(thresholds, inclusive, curves.segments.kept(kept))
        with_limits = points_with_limits(table, kept_points, self.asked, simulations)

        views = self._figure_columns(figures, curves) | {
            "budget_periods": np.broadcast_to(thinning.budget_periods, len(table)),
            "points": kept_points.segments.sizes,
            "limits": kept_points.segments.kept(with_limits).sizes,
            "tallies": curves.segments.kept(tally_points).sizes,
            "has_every_optimum": _keeps_all(curves.segments, is_kept, thinning.optima),
            "has_every_rise": _keeps_all(curves.segments, is_kept, thinning.rises),
        }

        is_tallied = np.zeros(len(kept), bool)
        is_tallied[kept.searchsorted(tallied_points)] = True
        far_ends = np.full(len(kept), np.nan) if curves.far_ends is None else curves.far_ends[kept]
        # The last point of a curve is always kept, so this never looks into another curve.
        follows_dropped_points = np.diff(kept, prepend=-1) > 1
        points: _Table = {
            "thresholds": thresholds,
            "decimals": fewest_places(table, kept_points),
            "far_ends": far_ends,
            **curves.counts_at(kept),
            "skipped": follows_dropped_points,
            "is_tallied": is_tallied,
        }
        return _PageTables(
            views=views,
            points=points,
            tallies={"places": tally_places, **curves.counts_at(tally_points)},
            limits=limits_at(table, kept_points, with_limits, figures.confidence),
        )

    def _figure_columns(self, figures: CurveFigures[Measurement], curves: DrawnCurves) -> _Table:
        """Return the columns of `views` that do not depend on which points are kept."""
        table = figures.table
        unknown = np.full(len(table), np.nan)
        ap_low = ap_high = unknown
        if self.has_intervals and figures.average_precision_interval is not None:
            ap_low, ap_high = figures.average_precision_interval
        amount = unknown
        if table.amounts is not None:
            amount = np.where(table.is_unknown, np.nan, table.amounts.totals)
        return {
            "positives": curves.positives,
            "negatives": curves.negatives,
            "amount": amount,
            "ap": table.average_precision,
            # Rounded to float32, these two end in bytes of zero, which compress well.
            "low": ap_low.astype(np.float32),
            "high": ap_high.astype(np.float32),
            "has_float32": table.has_float32,
            "is_known": ~table.is_unknown,
            "is_estimated": table.is_estimated,
            "needs_only_counts": needs_only_counts(table),
        }


def _keeps_all(segments: Segments, is_kept: Bools, points: Indices) -> Bools:
    """Say which curves have lost none of some points."""
    lost_points = points[~is_kept[points]]
    keeps_all: Bools = segments.kept(lost_points).sizes == 0
    return keeps_all


def _in_table_order(values: Array, places: Indices) -> Array:
    """Return values in the order of a table's curves, where `values[i]` is for curve `places[i]`.

    `places` must have every curve of the table once.
    """
    ordered = np.empty_like(values)
    ordered[places] = values
    return ordered


def _stacked(tables: Sequence[_Table]) -> _Table:
    """Return the rows of some tables, which have the same columns, one after another."""
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def _reordered(tables: Sequence[_Table], rows_per_view: Array, order: Indices) -> _Table:
    """Stack tables in which each view has a segment of rows, and put the views in an order."""
    rows, _ = Segments.from_sizes(rows_per_view).take(order)
    return _rows_at(_stacked(tables), rows)


def _rows_at(table: _Table, rows: Indices) -> _Table:
    return {name: column[rows] for name, column in table.items()}


def _encoded(table: _Table) -> dict[str, object]:
    return {name: encode_column(column) for name, column in table.items()}
