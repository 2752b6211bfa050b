"""The *recent* window, which ends now, and in which some labels are still to come.

`Monitor.recent` returns these figures. They are counts and bounds, and nothing is estimated.
"""

import math
from collections.abc import Callable, Set
from dataclasses import dataclass

from streampr.curves.intervals import UNDEFINED, CellSample, Interval, ratio_interval, z_score
from streampr.inputs.arrays import Array
from streampr.monitoring.settings import MonitorSettings
from streampr.monitoring.table import LabelStatus


@dataclass(frozen=True)
class RecentPoint:
    """What is known so far about flagging `score >= threshold`.

    If a restart added the threshold, the counts are None and the ratios NaN for as long as the
    window has rows that had settled before.
    """

    threshold: float
    tp: int | None
    fp: int | None
    fn: int | None
    tn: int | None
    pending: int
    """Flagged rows whose label is still to come."""
    precision_range: tuple[float, float]
    """Where precision must end up, from all pending rows being negative to all being positive.

    It is NaN while labels are known to be missing, and where flagged rows have matured without a
    label and the labelled rows are no fair sample.
    """
    precision_upper_limit: float
    """The upper confidence limit of precision, should all pending rows be positive."""
    flag_rate: float
    """The share of the predictions that are flagged."""


@dataclass(frozen=True)
class Recent:
    """The predictions of the window that ends now. Ratios are NaN where there are none."""

    predictions: int
    labelled: int
    pending: int
    """The predictions that have no label, and may yet get a label."""
    coverage: float
    """`labelled / predictions`."""
    points: tuple[RecentPoint, ...]
    """A point for each live threshold, ascending."""


def recent_from_counts(
    counts: Array,
    settings: MonitorSettings,
    confidence: float,
    uncounted_thresholds: Set[float],
    knows_precision: Callable[[bool], bool],
) -> Recent:
    """Return the figures of the recent window, given the ledger's counts.

    Args:
        counts: The window's rows. The axes are (thresholds passed, label status).
        settings: The monitor's settings.
        confidence: The level of the upper limit of precision.
        uncounted_thresholds: The thresholds at which only the rows that still wait were counted.
        knows_precision: Says whether the labelled rows tell the precision, given whether flagged
            rows are left out for want of a label. It is a function as the answer may take time.
    """
    z = z_score(confidence)
    # Each list has the count of all rows, and then the count that each threshold flags.
    flagged_by_status = counts[::-1].cumsum(axis=0)[::-1].T.tolist()
    all_pending, *flagged_pending = flagged_by_status[LabelStatus.PENDING]
    all_negatives, *flagged_negatives = flagged_by_status[LabelStatus.NEGATIVE]
    all_positives, *flagged_positives = flagged_by_status[LabelStatus.POSITIVE]
    all_unlabelled, *flagged_unlabelled = flagged_by_status[LabelStatus.NEVER_LABELLED]
    predictions = int(counts.sum())
    labelled = predictions - all_pending - all_unlabelled
    unlabelled_are_negative = settings.unlabelled == "negative"
    if unlabelled_are_negative:
        all_negatives += all_unlabelled

    points = []
    for place, threshold in enumerate(settings.thresholds.tolist()):
        pending = flagged_pending[place]
        if threshold in uncounted_thresholds:
            points.append(_uncounted_point(threshold, pending))
            continue
        tp = flagged_positives[place]
        fp = flagged_negatives[place]
        if unlabelled_are_negative:
            fp += flagged_unlabelled[place]
        leaves_out_rows = flagged_unlabelled[place] > 0 and not unlabelled_are_negative
        precision_range = UNDEFINED
        upper_limit = math.nan
        if knows_precision(leaves_out_rows):
            precision_range, upper_limit = _precision_limits(tp, fp, pending, z)
        flagged = int(counts[place + 1 :].sum())
        point = RecentPoint(
            threshold=threshold,
            tp=tp,
            fp=fp,
            fn=all_positives - tp,
            tn=all_negatives - fp,
            pending=pending,
            precision_range=precision_range,
            precision_upper_limit=upper_limit,
            flag_rate=share_or_nan(flagged, predictions),
        )
        points.append(point)
    return Recent(
        predictions=predictions,
        labelled=labelled,
        pending=all_pending,
        coverage=share_or_nan(labelled, predictions),
        points=tuple(points),
    )


def share_or_nan(part: int, whole: int) -> float:
    """Return `part / whole`, or NaN if `whole` is 0."""
    return part / whole if whole else math.nan


def _precision_limits(tp: int, fp: int, pending: int, z: float) -> tuple[Interval, float]:
    """Return where precision must end up, and the upper Wilson limit of its best case."""
    flagged = tp + fp + pending
    most_hits = tp + pending
    hits = CellSample(mass=most_hits, squares=most_hits, typical_weight=1.0)
    misses = CellSample(mass=fp, squares=fp, typical_weight=1.0)
    upper_limit = float(ratio_interval(hits, misses, z).high)
    return (share_or_nan(tp, flagged), share_or_nan(most_hits, flagged)), upper_limit


def _uncounted_point(threshold: float, pending: int) -> RecentPoint:
    """Return the point of a threshold at which only the pending rows are known."""
    return RecentPoint(
        threshold=threshold,
        tp=None,
        fp=None,
        fn=None,
        tn=None,
        pending=pending,
        precision_range=UNDEFINED,
        precision_upper_limit=math.nan,
        flag_rate=math.nan,
    )
