"""The tables of eval's report, in which a class or a group opens to show its periods."""

from collections.abc import Sequence

import numpy as np

from streampr.accumulators.keyed_curves import ALL_ROWS
from streampr.analysis.evaluated import Evaluation
from streampr.analysis.points import MeasuredPoints
from streampr.render import columns, wording
from streampr.render.breakdown import Breakdown, position_of_period
from streampr.render.columns import DisplayColumn
from streampr.render.evaluation_tables import (
    bounds_columns,
    points_table,
    size_columns,
    thresholds_table,
)
from streampr.render.members import CurveSelection, Members, ViewNumbers
from streampr.render.report.page import Page
from streampr.render.report.tables import NO_VIEW, PeriodRows
from streampr.render.tables import TextTable, keyed_table

_NOT_MERGED = (
    "To save memory, each period was counted apart from the others. To see the figures over the "
    "whole time, give more --memory, or leave out --every."
)


def add_listings(
    page: Page, result: Evaluation, breakdown: Breakdown, dates: Sequence[str]
) -> None:
    """Add the classes, the groups and the periods of all rows, and then the thresholds.

    `dates` has the name of each of the breakdown's starts.
    """
    kinds = [breakdown.whole, breakdown.classes, breakdown.groups]
    whole_views, class_views, group_views = ViewNumbers.of_kinds(kinds)
    period_position = position_of_period(list(result.groups or ()))
    part_names, _ = result.finest_breakdown()
    names = [name for position, name in enumerate(part_names) if position != period_position]
    if breakdown.classes.keys:
        _add_listing(page, "Classes", ["class"], breakdown.classes, class_views, dates)
    if breakdown.groups.keys:
        _add_listing(page, "Groups", names, breakdown.groups, group_views, dates)
    if breakdown.whole.periods is not None:
        curves = breakdown.whole.periods.curves
        period_names = result.key_names[period_position:]
        starts = columns.texts(period_names[0] if period_names else "key", dates)
        table = TextTable("Periods", [starts, *_figure_columns(curves, [curves])], text_columns=1)
        order = curves.ceilings().argsort(kind="stable")
        page.add_rows(table.take(order), whole_views.periods[order])
    if result.points:
        page.add_table(_thresholds_table(result, names, breakdown.kinds[-1]))


def _add_listing(
    page: Page,
    title: str,
    names: Sequence[str],
    members: Members,
    views: ViewNumbers,
    dates: Sequence[str],
) -> None:
    """Add a table of some classes or groups, in which each row opens to show its periods."""
    listed = [] if members.overall is None else [members.overall]
    period_rows = None
    periods = members.periods
    if periods is not None:
        listed.append(periods.curves)
        starts = columns.categories("", periods.starts, dates)
        figures = _figure_columns(periods.curves, listed)
        period_rows = PeriodRows([starts, *figures], views.periods, periods.segments)

    figures = _figure_columns(listed[0], listed)
    if members.overall is not None:
        figures += _weak_period_columns(members, dates)
        table = keyed_table(title, names, members.keys, figures)
        page.add_rows(table, views.overall, period_rows)
    else:
        blanks = [columns.texts(column.title, [""] * len(members.keys)) for column in figures]
        table = keyed_table(title, names, members.keys, blanks, [_NOT_MERGED])
        page.add_rows(table, np.full(table.rows, NO_VIEW), period_rows)


def _figure_columns(
    curves: CurveSelection, listed: Sequence[CurveSelection]
) -> list[DisplayColumn]:
    """Return the columns of some curves, which share a table with all that are `listed`."""
    among = [selection.figures for selection in listed]
    figures = [
        *wording.average_precision_columns(curves.figures),
        *size_columns(curves.figures, among),
        *bounds_columns(curves.figures, among),
    ]
    return columns.take(figures, curves.places)


def _weak_period_columns(members: Members, dates: Sequence[str]) -> list[DisplayColumn]:
    """Name the period in which each member's AP was clearly lower, if any member has one."""
    weakest = members.weak_periods()
    has_weak = weakest >= 0
    if members.periods is None or not has_weak.any():
        return []
    starts = columns.categories("Clearly lower in", members.periods.starts[weakest], dates)
    values = columns.ratios("AP then", members.periods.curves.average_precision[weakest])
    return [starts.only_where(has_weak), values.only_where(has_weak)]


def _thresholds_table(result: Evaluation, names: Sequence[str], members: Members) -> TextTable:
    """Return the members' points over the whole time or, if those are unknown, by period."""
    if members.overall is None or members.keys == [ALL_ROWS]:
        return thresholds_table(result)
    figures, places = members.overall
    measured = figures.points
    if measured is None:  # Merged rows were measured at no threshold.
        thresholds = [point.threshold for point in result.points]
        points = figures.table.points_at(thresholds, inclusive=result.points[0].inclusive)
        measured = MeasuredPoints(figures.table, points, figures.confidence)
    return points_table(names, members.keys, measured, places)
