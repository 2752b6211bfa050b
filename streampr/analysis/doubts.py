"""Warnings about a curve whose figures are right, but may say less than they seem to.

A question calls these once it has its result, for scores that look reversed, too few units or
sampled negatives, wide bins, and means that leave something out.
"""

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

_REVERSED_ROC_AUC = 0.4
"""Scores with a lower ROC AUC may be reversed. Nearer to 0.5, useless models would get warnings."""
_REVERSED_STANDARD_ERRORS = 2
"""ROC AUC must also be so many standard errors below 0.5, as chance has it in 2% of logs."""
_WIDE_BOUNDS = 1e-3
"""Bounds of AP that are further apart get a warning, as they leave its third decimal in doubt."""


def warn_about_curve(curve: Curve, rows: int, parts: CurveTable | None = None) -> None:
    """Warn of whatever may make a curve's figures misleading.

    `caution` goes to the `streampr` logger, and `warn` to Python's `warnings`.

    Args:
        curve: The curve of all rows.
        rows: The number of its rows, whatever their weights.
        parts: The curves of any groups or classes. These are looked at only for wide bins, and for
            too few sampled negatives.
    """
    if curve.positives and not curve.negatives:
        caution("There are no negatives, so AP and precision are 1 for any model.")
    if _looks_reversed(curve, rows):
        change = "leave out" if curve.lower_is_positive else "give"
        caution(
            f"ROC AUC is {curve.roc_auc:.2f}, well below chance. If the scores run the other way, "
            f"{change} `lower_is_positive=True`. If they are another class's, name it with "
            "`pos_label=`."
        )
    if curve.unit_sums and 0 < curve.unit_sums.used_bucket_count < FEW_BUCKETS:
        warn("The positives come from under about 30 units, so the intervals are rough.")
    if curve.is_down_sampled:
        _warn_of_optimism(curve.table, parts)
    tables = [curve.table] if parts is None else [curve.table, parts]
    _warn_of_wide_bins(tables)


def warn_about_means(measured: Measurement) -> None:
    """Warn if the AP of all rows is a mean that leaves out classes, splits queries or is binned."""
    figures, _ = measured.answers_and_index
    mean = figures.mean
    if isinstance(mean, MacroMean):
        mean.warn_of_absent_classes()
    if not isinstance(mean, QueryMean):
        return
    if mean.repeated_queries:
        ranking_count = len(mean.member_ap)
        query_count = ranking_count - mean.repeated_queries
        caution(
            "Some queries have rows in several groups or periods, and are ranked apart in each. "
            f"So {query_count:,} queries count as {ranking_count:,}, and the mean AP of all rows "
            "is not what it would be without `by=` and `every=`."
        )
    low, high = measured.average_precision_bounds
    if high - low > _WIDE_BOUNDS:
        caution(
            f"Binning leaves the mean AP uncertain by {high - low:.2g}, and the ranks are not "
            "exact. Replay the logs exactly, or with a higher `resolution=`."
        )


def _warn_of_optimism(whole: CurveTable, parts: CurveTable | None) -> None:
    """Warn where AP may be too high because down-sampling dropped the top negatives."""
    optimism = whole.optimism.item()
    if optimism > NOTABLE_OPTIMISM:
        warn(
            "Few negatives were sampled near the top, so AP may be too high, "
            f"by {optimism:.2g} or so. Go by its interval."
        )
    if parts is None:
        return
    optimistic_count = np.count_nonzero(parts.optimism > NOTABLE_OPTIMISM)
    if optimistic_count:
        warn(
            f"In {optimistic_count:,} of the groups few negatives were sampled near the top, "
            "so AP may be too high. Go by the intervals."
        )


def _warn_of_wide_bins(tables: list[CurveTable]) -> None:
    """Warn once, of the curve whose AP binning leaves most uncertain, if its bounds are wide."""
    binned_tables = [table for table in tables if len(table.spans.low)]
    if not binned_tables:
        return
    worst_table = max(binned_tables, key=lambda table: _widths_of_ap_bounds(table).max())
    widths = _widths_of_ap_bounds(worst_table)
    if widths.max() > _WIDE_BOUNDS:
        low, high = worst_table.worst_bin(int(widths.argmax()))
        caution(
            f"Binning leaves AP uncertain by {widths.max():.2g}, most of all in the bin of scores "
            f"from {low!r} to {high!r}. Replay the logs exactly, or with that bin's commonest "
            "score among the `thresholds=`. If no score is common, a higher `resolution=` helps."
        )


def _widths_of_ap_bounds(table: CurveTable) -> Floats:
    """Return how far apart the bounds of each curve's AP are, or 0 for a curve without an AP."""
    bounds = table.average_precision_bounds
    return np.where(table.positives > 0, bounds.high - bounds.low, 0.0)


def _looks_reversed(curve: Curve, rows: int) -> bool:
    """Say whether ROC AUC is well below one half, and further than chance would put it.

    For random scores, ROC AUC is a Mann-Whitney statistic with the mean 0.5. With n rows and the
    prevalence p, its variance is about 1 / (12 n p (1 - p)).
    """
    # Positives that were never scored rank last, and lower ROC AUC whichever way the scores run.
    if curve.has_missed or not (curve.positives > 0 and curve.negatives > 0):
        return False
    # Counting ties as losses gives a lower bound from the steps that AP has already computed.
    steps = curve.steps
    least_roc_auc = 1 - steps.mean(steps.fp / curve.negatives).item()
    if least_roc_auc >= _REVERSED_ROC_AUC:
        return False
    prevalence = curve.prevalence
    standard_error = math.sqrt(1 / (12 * rows * prevalence * (1 - prevalence)))
    lowest_by_chance = 0.5 - _REVERSED_STANDARD_ERRORS * standard_error
    return curve.roc_auc < min(_REVERSED_ROC_AUC, lowest_by_chance)
