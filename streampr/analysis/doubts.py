"""Warnings about a curve that is right, and may say less than it seems to."""

import math

import numpy as np

from streampr.analysis.macro import MacroMean
from streampr.analysis.measurement import Measurement
from streampr.analysis.queries import QueryMean
from streampr.curves.curve import NOTABLE_OPTIMISM, Curve
from streampr.curves.table import CurveTable
from streampr.curves.units import FEW_BUCKETS
from streampr.inputs.arrays import Floats
from streampr.notes import caution, warn

_REVERSED_BELOW = 0.4
_WIDE_BOUNDS = 1e-3


def warn_about(curve: Curve, rows: int, parts: CurveTable | None = None) -> None:
    """Warn about the curve of all rows, and about those of its groups or classes."""
    if curve.positives and not curve.negatives:
        caution("There are no negatives, so AP and precision are 1 for any model.")
    if _looks_reversed(curve, rows):
        change = "leave out" if curve.lower_is_positive else "give"
        caution(
            f"ROC AUC is {curve.roc_auc:.2f}, well below chance. If the scores run the other way, "
            f"{change} `lower_is_positive=True`. If they are another class's, name it with "
            "`pos_label=`."
        )
    if curve.unit_sums and 0 < curve.unit_sums.buckets < FEW_BUCKETS:
        warn("The positives come from under about 30 units, so the intervals are rough.")
    if curve.is_down_sampled:
        _warn_of_optimism(curve.table, parts)
    _warn_of_wide_bins([curve.table] if parts is None else [curve.table, parts])


def warn_about_means(measured: Measurement) -> None:
    """Warn if the AP of all rows is a mean that leaves out classes, splits queries or is binned."""
    mean = measured.own_row[0].mean
    if isinstance(mean, MacroMean):
        mean.warn_of_absent_classes()
    if isinstance(mean, QueryMean) and mean.repeated_queries:
        distinct = len(mean.values) - mean.repeated_queries
        caution(
            "Some queries have rows in several groups or periods, and are ranked apart in each. "
            f"So {distinct:,} queries count as {len(mean.values):,}, and the mean AP of all rows "
            "is not what it would be without `by=` and `every=`."
        )
    low, high = measured.average_precision_bounds
    if isinstance(mean, QueryMean) and high - low > _WIDE_BOUNDS:
        caution(
            f"Binning leaves the mean AP uncertain by {high - low:.2g}, and the ranks are not "
            "exact. Replay the logs exactly, or with a higher `resolution=`."
        )


def _warn_of_optimism(whole: CurveTable, parts: CurveTable | None) -> None:
    cause = "few negatives were sampled near the top, so"
    if (optimism := whole.optimism.item()) > NOTABLE_OPTIMISM:
        warn(
            f"{cause.capitalize()} AP may be too high, by {optimism:.2g} or so. Go by its interval."
        )
    if parts is not None and (count := np.count_nonzero(parts.optimism > NOTABLE_OPTIMISM)):
        warn(f"In {count:,} of the groups {cause} AP may be too high. Go by the intervals.")


def _warn_of_wide_bins(tables: list[CurveTable]) -> None:
    binned = [table for table in tables if len(table.spans.low)]
    if not binned:
        return
    table = max(binned, key=lambda table: _widths_of_bounds(table).max())
    widths = _widths_of_bounds(table)
    if widths.max() > _WIDE_BOUNDS:
        first, last = table.worst_bin(int(widths.argmax()))
        caution(
            f"Binning leaves AP uncertain by {widths.max():.2g}, most of all in the bin of scores "
            f"from {first!r} to {last!r}. Replay the logs exactly, or with that bin's commonest "
            "score among the `thresholds=`. If no score is common, a higher `resolution=` helps."
        )


def _widths_of_bounds(table: CurveTable) -> Floats:
    low, high = table.average_precision_bounds
    return np.where(table.positives > 0, high - low, 0.0)


def _looks_reversed(curve: Curve, rows: int) -> bool:
    """Say whether ROC AUC is well below one half, and further than chance would put it."""
    if curve.has_missed or not (curve.positives > 0 and curve.negatives > 0):
        return False
    steps = curve.steps
    with_ties_as_losses = 1 - steps.mean(steps.fp / curve.negatives).item()
    if with_ties_as_losses >= _REVERSED_BELOW:
        return False
    share = curve.prevalence
    noise = math.sqrt(1 / (12 * rows * share * (1 - share)))
    return curve.roc_auc < min(_REVERSED_BELOW, 0.5 - 2 * noise)
