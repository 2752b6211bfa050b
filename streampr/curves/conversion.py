"""From curves to a table of them, and back. Containers and monitors call these functions.

A curve or a table may be an estimate from selected labels, and then has a `LabelDesign` too. These
functions carry the designs along, which `Curve` and `CurveTable` cannot: the estimated kinds are
their subclasses.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from streampr.curves.bounds import SpanTable
from streampr.curves.curve import Curve
from streampr.curves.days import DayTable
from streampr.curves.design import LabelDesign
from streampr.curves.estimated import EstimatedTable
from streampr.curves.reweighted import ReweightedCurve
from streampr.curves.runs import Runs
from streampr.curves.table import CurveTable
from streampr.curves.tallies import RunsTable
from streampr.curves.units import CommonUnits, UnitTable
from streampr.curves.unlabelled import UnlabelledTable


def table_of(curves: Sequence[Curve]) -> CurveTable:
    """Return curves as a table. They must all have the same sign and the same negative rate."""
    if len(curves) == 1:
        return curves[0].table
    amounts = None
    if any(curve.amounts is not None for curve in curves):
        amounts = RunsTable.from_runs([curve.amounts or Runs() for curve in curves])
    unlabelled = None
    if any(curve.unlabelled for curve in curves):
        unlabelled = UnlabelledTable.from_curves([curve.unlabelled for curve in curves])
    table = CurveTable(
        positive_rows=RunsTable.from_runs([curve.positive_runs for curve in curves]),
        negative_rows=RunsTable.from_runs([curve.negative_runs for curve in curves]),
        spans=SpanTable.from_spans([curve.spans for curve in curves]),
        has_float32=np.array([curve.has_float32 for curve in curves], bool),
        has_missed=np.array([curve.has_missed for curve in curves], bool),
        sign=curves[0].sign if curves else 1.0,
        units=_units_of_curves(curves),
        days=_concatenate_days([curve.day_sums for curve in curves], [1] * len(curves)),
        amounts=amounts,
        negative_rate=curves[0].negative_rate if curves else None,
        unlabelled=unlabelled,
    )
    return _with_designs(table, label_designs(curves))


def concatenate_tables(tables: Sequence[CurveTable]) -> CurveTable:
    """Return the curves of one or more tables, one table after another.

    The tables must all have the same sign and the same negative rate.
    """
    tables_with_curves = [table for table in tables if len(table)]
    if not tables_with_curves:
        return tables[0]
    tables = tables_with_curves
    if len(tables) == 1:
        return tables[0]

    # If any table has one of these, the other tables get an empty one.
    units = None
    if any(table.units is not None for table in tables):
        units = UnitTable.concatenated([_unit_table_of(table) for table in tables])
    amounts = None
    if any(table.amounts is not None for table in tables):
        all_amounts = [table.amounts or RunsTable.empty(len(table)) for table in tables]
        amounts = RunsTable.concatenated(all_amounts)
    unlabelled = None
    if any(table.unlabelled is not None for table in tables):
        all_unlabelled = [table.unlabelled or UnlabelledTable.empty(len(table)) for table in tables]
        unlabelled = UnlabelledTable.concatenated(all_unlabelled)

    whole = CurveTable(
        positive_rows=RunsTable.concatenated([table.positive_rows for table in tables]),
        negative_rows=RunsTable.concatenated([table.negative_rows for table in tables]),
        spans=SpanTable.concatenated([table.spans for table in tables]),
        has_float32=np.concatenate([table.has_float32 for table in tables]),
        has_missed=np.concatenate([table.has_missed for table in tables]),
        sign=tables[0].sign,
        units=units,
        days=_concatenate_days([table.days for table in tables], list(map(len, tables))),
        amounts=amounts,
        negative_rate=tables[0].negative_rate,
        unlabelled=unlabelled,
    )
    return _with_designs(whole, _concatenate_designs(tables))


def curve_of(table: CurveTable, index: int) -> Curve:
    """Return one curve of a table, as an estimate if it is one. It shares the table's arrays."""
    curve = Curve.from_table(table, index)
    design = table.design_of(index) if isinstance(table, EstimatedTable) else None
    if design is not None:
        curve = ReweightedCurve.from_curve(curve, design)
    if len(table) == 1:
        # This fills the cached property, so that what the table has computed is not computed again.
        vars(curve)["table"] = table
    return curve


def label_designs(curves: Sequence[Curve]) -> dict[int, LabelDesign]:
    """Return how each curve that is an estimate was made, by its place among the curves."""
    return {
        index: curve.design
        for index, curve in enumerate(curves)
        if isinstance(curve, ReweightedCurve)
    }


def _units_of_curves(curves: Sequence[Curve]) -> UnitTable | CommonUnits | None:
    """Return the curves' unit sums, which are kept only once if all curves have the same object."""
    if not curves:
        return None
    first_sums = curves[0].unit_sums
    if any(curve.unit_sums is not first_sums for curve in curves):
        return UnitTable.from_sums([curve.unit_sums for curve in curves])
    return None if first_sums is None else CommonUnits(first_sums, curves=len(curves))


def _unit_table_of(table: CurveTable) -> UnitTable:
    """Return a table's unit sums in the form that can be concatenated."""
    if isinstance(table.units, CommonUnits):
        return table.units.as_table()
    return table.units or UnitTable.empty(len(table))


def _concatenate_days(
    parts: Sequence[DayTable | None], curve_counts: Sequence[int]
) -> DayTable | None:
    """Return the sums by day of several parts, or None if no part has any.

    `curve_counts` has the number of curves in each part, which None cannot say.
    """
    if all(part is None for part in parts):
        return None
    empty_table = cache(DayTable.empty)  # Many single curves can share one empty table.
    tables = [part or empty_table(count) for part, count in zip(parts, curve_counts, strict=True)]
    return DayTable.concatenated(tables)


def _concatenate_designs(tables: Sequence[CurveTable]) -> dict[int, LabelDesign]:
    """Return the tables' designs, under the numbers that their curves have once concatenated."""
    designs = {}
    first_curve = 0
    for table in tables:
        if isinstance(table, EstimatedTable):
            for curve, design in table.designs.items():
                designs[first_curve + curve] = design
        first_curve += len(table)
    return designs


def _with_designs(table: CurveTable, designs: dict[int, LabelDesign]) -> CurveTable:
    """Return the table as an `EstimatedTable`, if any of its curves is an estimate."""
    return EstimatedTable.from_table(table, designs) if designs else table
