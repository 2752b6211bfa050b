"""From curves to a table of them, and back."""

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
from streampr.curves.segments import Segments
from streampr.curves.table import CurveTable
from streampr.curves.tallies import RunsTable
from streampr.curves.units import CommonUnits, UnitTable
from streampr.curves.unlabelled import UnlabelledTable


def table_of(curves: Sequence[Curve]) -> CurveTable:
    """Return curves as a table. They all have the same sign and the same negative rate."""
    if len(curves) == 1:
        return curves[0].table
    has_amounts = any(curve.amounts is not None for curve in curves)
    unlabelled = [curve.unlabelled for curve in curves]
    table = CurveTable(
        positive_rows=RunsTable.of([curve.positive_runs for curve in curves]),
        negative_rows=RunsTable.of([curve.negative_runs for curve in curves]),
        spans=SpanTable.of([curve.spans for curve in curves]),
        has_float32=np.array([curve.has_float32 for curve in curves], bool),
        has_missed=np.array([curve.has_missed for curve in curves], bool),
        sign=curves[0].sign if curves else 1.0,
        units=_units_of(curves),
        days=_days_of([curve.day_sums for curve in curves], [1] * len(curves)),
        amounts=RunsTable.of([curve.amounts or Runs() for curve in curves])
        if has_amounts
        else None,
        negative_rate=curves[0].negative_rate if curves else None,
        unlabelled=UnlabelledTable.of(unlabelled) if any(unlabelled) else None,
    )
    return _with_designs(table, label_designs(curves))


def concatenated(tables: Sequence[CurveTable]) -> CurveTable:
    """Return the curves of some tables, one table after another."""
    tables = [table for table in tables if len(table)] or tables[:1]
    if len(tables) == 1:
        return tables[0]
    units = None
    if any(table.units is not None for table in tables):
        units = UnitTable.concatenated(list(map(_unit_table_of, tables)))
    amounts = None
    if any(table.amounts is not None for table in tables):
        amounts = RunsTable.concatenated([t.amounts or RunsTable.empty(len(t)) for t in tables])
    unlabelled = None
    if any(table.unlabelled is not None for table in tables):
        filled = [table.unlabelled or UnlabelledTable.empty(len(table)) for table in tables]
        unlabelled = UnlabelledTable.concatenated(filled)
    whole = CurveTable(
        positive_rows=RunsTable.concatenated([table.positive_rows for table in tables]),
        negative_rows=RunsTable.concatenated([table.negative_rows for table in tables]),
        spans=SpanTable.concatenated([table.spans for table in tables]),
        has_float32=np.concatenate([table.has_float32 for table in tables]),
        has_missed=np.concatenate([table.has_missed for table in tables]),
        sign=tables[0].sign,
        units=units,
        days=_days_of([table.days for table in tables], list(map(len, tables))),
        amounts=amounts,
        negative_rate=tables[0].negative_rate,
        unlabelled=unlabelled,
    )
    firsts = Segments.of_sizes(list(map(len, tables))).starts.tolist()
    designs = {
        first + index: design
        for first, table in zip(firsts, tables, strict=True)
        for index, design in _designs_of(table).items()
    }
    return _with_designs(whole, designs)


def curve_of(table: CurveTable, index: int) -> Curve:
    """Return one curve of a table. It shares the table's arrays."""
    curve = Curve.of_table(table, index)
    if isinstance(table, EstimatedTable) and (design := table.design_of(index)) is not None:
        curve = ReweightedCurve.of(curve, design)
    if len(table) == 1:  # Whatever the table has computed is then not computed again.
        vars(curve)["table"] = table
    return curve


def label_designs(curves: Sequence[Curve]) -> dict[int, LabelDesign]:
    """Return how each curve that is an estimate was made, by its place among the curves."""
    return {
        index: curve.design
        for index, curve in enumerate(curves)
        if isinstance(curve, ReweightedCurve)
    }


def _units_of(curves: Sequence[Curve]) -> UnitTable | CommonUnits | None:
    sums = [curve.unit_sums for curve in curves]
    if all(of_curve is sums[0] for of_curve in sums):
        return CommonUnits(sums[0], len(sums)) if sums and sums[0] is not None else None
    return UnitTable.of(sums)


def _days_of(parts: Sequence[DayTable | None], sizes: Sequence[int]) -> DayTable | None:
    """Take the sums of consecutive curves, each part with its number of curves."""
    if all(part is None for part in parts):
        return None
    empty = cache(DayTable.empty)
    filled = [part or empty(size) for part, size in zip(parts, sizes, strict=True)]
    return DayTable.concatenated(filled)


def _unit_table_of(table: CurveTable) -> UnitTable:
    if isinstance(table.units, CommonUnits):
        return UnitTable.of([table.units.sums] * len(table))
    return table.units or UnitTable.empty(len(table))


def _designs_of(table: CurveTable) -> dict[int, LabelDesign]:
    return table.designs if isinstance(table, EstimatedTable) else {}


def _with_designs(table: CurveTable, designs: dict[int, LabelDesign]) -> CurveTable:
    return EstimatedTable.of(table, designs) if designs else table
