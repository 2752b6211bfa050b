"""The window that ends now, where some labels are still to come."""

import math
from collections.abc import Callable, Set
from dataclasses import dataclass

import numpy as np

from streampr.curves.intervals import UNDEFINED, Interval, Sampled, ratio_interval, z_score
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
    """Where precision must end up, from all of those being negative to all being positive.

    It is NaN while labels are known to be missing, and where flagged rows have matured without a
    label and the labelled rows are no fair sample.
    """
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
    counts: Array,
    settings: MonitorSettings,
    confidence: float,
    uncounted: Set[float],
    knows_precision: Callable[[bool], bool],
) -> Recent:
    """Read rows that are counted by the thresholds that they pass, and by their `LabelStatus`.

    At the `uncounted` thresholds, only the rows that still wait were counted. `knows_precision`
    is told whether some flagged rows have matured without a label.
    """
    z = z_score(confidence)
    # The first of each column is for all rows, and the others are for the rows that are flagged.
    at_or_above = counts[::-1].cumsum(axis=0)[::-1]
    pending, negative, positive, _, never_labelled = at_or_above.T.tolist()
    predictions = int(counts.sum())
    labelled = predictions - pending[0] - never_labelled[0]
    unlabelled_are_negative = settings.unlabelled == "negative"
    if unlabelled_are_negative:
        negative = np.add(negative, never_labelled).tolist()

    points = []
    for place, threshold in enumerate(settings.thresholds.tolist(), 1):
        if threshold in uncounted:
            points.append(_uncounted_point(threshold, pending=pending[place]))
            continue
        tp = positive[place]
        fp = negative[place]
        leaves_out_rows = never_labelled[place] > 0 and not unlabelled_are_negative
        precision_range, upper_limit = UNDEFINED, math.nan
        if knows_precision(leaves_out_rows):
            precision_range, upper_limit = _precision_limits(tp, fp, pending[place], z)
        point = RecentPoint(
            threshold=threshold,
            tp=tp,
            fp=fp,
            fn=positive[0] - tp,
            tn=negative[0] - fp,
            pending=pending[place],
            precision_range=precision_range,
            precision_upper_limit=upper_limit,
            flag_rate=int(counts[place:].sum()) / (predictions or math.nan),
        )
        points.append(point)
    coverage = labelled / (predictions or math.nan)
    return Recent(predictions, labelled, pending[0], coverage, tuple(points))


def _precision_limits(tp: int, fp: int, pending: int, z: float) -> tuple[Interval, float]:
    """Return where precision must end up, and the upper confidence limit of the best case."""
    flagged = tp + fp + pending or math.nan
    hits = Sampled(tp + pending, tp + pending, 1.0)
    _, upper_limit = ratio_interval(hits, Sampled(fp, fp, 1.0), z)
    return (tp / flagged, (tp + pending) / flagged), float(upper_limit)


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
