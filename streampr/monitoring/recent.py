"""The window that ends now, where some labels are still to come."""

import math
from collections.abc import Set
from dataclasses import dataclass

from streampr.curves.intervals import UNDEFINED, Sampled, ratio_interval, z_score
from streampr.inputs.arrays import Array
from streampr.monitoring.settings import MonitorSettings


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
    """Where precision must end up, from all of those being negative to all being positive."""
    precision_upper_limit: float
    """The upper confidence limit of precision, should they all be positive."""
    flag_rate: float
    """The share of the predictions that are flagged."""


@dataclass(frozen=True)
class Recent:
    """The predictions of the window that ends now. Ratios are NaN where there are none."""

    predictions: int
    labelled: int
    pending: int
    """Those without a label that may yet get one."""
    coverage: float
    """`labelled / predictions`."""
    points: tuple[RecentPoint, ...]
    """One for each live threshold, ascending."""


def recent_of(
    counts: Array, settings: MonitorSettings, confidence: float, uncounted: Set[float]
) -> Recent:
    """Read rows that are counted by the thresholds that they pass, and by their `LabelStatus`.

    At the `uncounted` thresholds, only the rows that still wait were counted.
    """
    z = z_score(confidence)
    pending, negative, positive, _, never = counts[::-1].cumsum(axis=0)[::-1].T
    predictions, waiting = int(counts.sum()), int(pending[0])
    labelled = predictions - waiting - int(never[0])
    negative = negative + never * (settings.unlabelled == "negative")
    points = []
    for at, threshold in enumerate(settings.thresholds.tolist(), 1):
        if threshold in uncounted:
            points.append(_uncounted_point(threshold, pending=int(pending[at])))
            continue
        tp, fp, open_ = int(positive[at]), int(negative[at]), int(pending[at])
        flagged = tp + fp + open_ or math.nan
        hits, misses = (Sampled(rows, rows, 1.0) for rows in (tp + open_, fp))
        _, limit = ratio_interval(hits, misses, z)
        rest = int(positive[0]) - tp, int(negative[0]) - fp
        reach = tp / flagged, (tp + open_) / flagged
        rate = int(counts[at:].sum()) / (predictions or math.nan)
        points.append(RecentPoint(threshold, tp, fp, *rest, open_, reach, float(limit), rate))
    coverage = labelled / (predictions or math.nan)
    return Recent(predictions, labelled, waiting, coverage, tuple(points))


def _uncounted_point(threshold: float, pending: int) -> RecentPoint:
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
