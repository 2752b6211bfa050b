"""The tables of an evaluation, for a terminal and a report alike."""

from collections.abc import Sequence

import numpy as np

from streampr.analysis.evaluated import Evaluation, Evaluations
from streampr.analysis.measurement import CurveFigures, Measurement
from streampr.analysis.points import MeasuredPoints
from streampr.inputs.arrays import Indices
from streampr.inputs.keys import Key
from streampr.render import columns, wording
from streampr.render.columns import DisplayColumn
from streampr.render.figures import comparator
from streampr.render.tables import TextTable, curves_table, groups_table, keyed_table

Figures = CurveFigures[Measurement]
_INSIDE_A_BIN = "* Not exact: the threshold lies inside a bin, which is left unflagged."


def means_table(names: Sequence[str], groups: Evaluations) -> TextTable:
    """Return each group's means over its classes."""
    means = [
        *wording.average_precision_columns(groups),
        columns.ratios("Weighted AP", groups.weighted_average_precision),
        columns.ratios("Micro AP", groups.table.average_precision),
    ]
    if groups.confusions is not None:
        means.append(columns.ratios("Accuracy", groups.confusions.accuracy))
        means.append(columns.ratios("Macro F1", groups.confusions.macro_f1))
    return groups_table(names, groups.curves, means)


def parts_table(title: str, names: Sequence[str], parts: Figures) -> TextTable:
    """Return the size and the AP of each group or class."""
    figures = [
        *size_columns(parts, among=[parts]),
        *wording.average_precision_columns(parts),
        *bounds_columns(parts, among=[parts]),
    ]
    return curves_table(title, names, parts.curves, figures)


def size_columns(parts: Figures, among: Sequence[Figures]) -> list[DisplayColumn]:
    """Return the rows and the positives. `among` are all the parts that share the table."""
    sizes = [columns.counts("Rows", parts.curves.rows)]
    if any(listed.curves.skipped.any() for listed in among):
        sizes.append(columns.counts("Skipped", parts.curves.skipped))
    table = parts.table
    sizes.append(columns.masses_or_estimates("Positives", table.positives, table.is_estimated))
    sizes.append(columns.ratios("Prevalence", table.prevalence))
    return sizes


def bounds_columns(parts: Figures, among: Sequence[Figures]) -> list[DisplayColumn]:
    """Return the bounds of AP, if binning has cost anything `among` the parts of the table."""
    if all(listed.exact.all() for listed in among):
        return []
    return [columns.intervals("Exact AP within", parts.average_precision_bounds)]


def thresholds_table(result: Evaluation) -> TextTable:
    """Return the confusion matrix and its ratios at each threshold, for each group or class."""
    names, parts = result.finest_breakdown()
    listed: Figures
    if parts is not None and len(parts.curves):
        listed = parts
    else:
        listed = result.pooled_columns
        names = []
    assert listed.points is not None
    return points_table(names, listed.curves.keys_in_order, listed.points, listed.curves.order)


def points_table(
    names: Sequence[str], keys: Sequence[Key], measured: MeasuredPoints, curves: Indices
) -> TextTable:
    """Return the points of some curves, which have these keys and the same thresholds."""
    points = measured.points
    sign = comparator(points.inclusive.item(0), lower_is_positive=measured.table.sign < 0)
    thresholds = columns.numbers(f"score {sign}", points.threshold, repr)
    is_estimated = points.segments.repeat(measured.table.is_estimated)
    is_sampled = points.segments.repeat(measured.table.is_sampled)
    figures = [
        columns.with_asterisks(thresholds, ~points.exact),
        columns.masses_or_estimates("TP", points.tp, is_estimated),
        columns.masses_or_estimates("FP", points.fp, is_sampled),
        columns.masses_or_estimates("FN", points.fn, is_estimated),
        columns.masses_or_estimates("TN", points.tn, is_sampled),
        *wording.precision_recall_columns(measured),
        columns.ratios("F1", points.f1),
    ]
    if points.amount_recall is not None:
        figures.append(columns.masses("Amount caught", points.caught))
        figures.append(columns.ratios("Amount recall", points.amount_recall))

    row_by_curve_and_threshold = np.arange(len(thresholds)).reshape(len(points.segments), -1)
    rows = row_by_curve_and_threshold[curves]
    row_keys = [key for key in keys for _ in range(rows.shape[1])]
    notes = [] if points.exact[rows].all() else [_INSIDE_A_BIN]
    return keyed_table("Thresholds", names, row_keys, columns.take(figures, rows.ravel()), notes)
