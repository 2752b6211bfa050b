"""What rows are expected to show once their labels have come: the results of `estimator.py`.

A *cohort* is the rows that one estimate is for, such as a group's rows of the last two weeks. Users
see one cohort at a time: an `Estimate` is by one method, and an `Estimated` holds the estimates by
both methods. `EstimateColumns` and `EstimatedColumns` hold the same for many cohorts, as arrays.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streampr.curves.intervals import Interval, Intervals
from streampr.inputs.arrays import Bools, Floats, Indices

VERDICTS = False, True, None
"""The values of `agree`. A column of verdicts holds their places here."""
DISAGREE, AGREE, UNCLEAR = range(3)


@dataclass(frozen=True)
class EstimatedPoint:
    """What flagging `score >= threshold` is expected to come to. Only `flagged` is a count."""

    threshold: float
    flagged: float
    tp: float
    fp: float
    fn: float
    tn: float
    precision: float
    precision_interval: Interval
    recall: float
    recall_interval: Interval


@dataclass(frozen=True)
class Estimate:
    """An estimate of what some rows will show once their labels have come. It is no measurement.

    Its figures are NaN where there is too little to go by.
    """

    positives: float
    average_precision: float
    average_precision_interval: Interval
    standard_error: float
    """The standard error of the AP, which from early labels errs on the large side. The interval
    also allows for the rows that are too young for any label."""
    points: tuple[EstimatedPoint, ...]
    """One for each threshold that was asked for."""


@dataclass(frozen=True)
class Estimated:
    """What some predictions, such as those of the window that ends now, are expected to come to."""

    rows: int
    from_scores: Estimate | None
    """It assumes that a score means what it did. None until rows have settled."""
    from_early_labels: Estimate | None
    """It assumes that labels take as long to come as they did. None until they are known."""
    agree: bool | None
    """False if the two differ by more than noise. Otherwise it is True if their intervals overlap
    and the early labels could have shown a difference, and else None."""
    allows_for_days: bool = False
    """Whether the intervals from scores allow for the scatter between the settled days."""


class EstimateColumns(NamedTuple):
    """An `Estimate` for each cohort. The first axis of every column is the cohorts.

    From `threshold` on, the second axis is the thresholds. An interval's last axis is its two ends.
    """

    positives: Floats
    average_precision: Floats
    average_precision_interval: Floats
    standard_error: Floats
    threshold: Floats
    flagged: Floats
    tp: Floats
    fp: Floats
    fn: Floats
    tn: Floats
    precision: Floats
    precision_interval: Floats
    recall: Floats
    recall_interval: Floats

    @staticmethod
    def from_estimates(estimates: Sequence[Estimate]) -> "EstimateColumns":
        """Return the columns of one or more estimates that have the same thresholds."""
        points = [point for estimate in estimates for point in estimate.points]
        shape = (len(estimates), len(estimates[0].points))  # (cohort, threshold)
        return EstimateColumns(
            positives=np.array([row.positives for row in estimates]),
            average_precision=np.array([row.average_precision for row in estimates]),
            average_precision_interval=np.array(
                [row.average_precision_interval for row in estimates]
            ),
            standard_error=np.array([row.standard_error for row in estimates]),
            threshold=np.reshape([point.threshold for point in points], shape),
            flagged=np.reshape([point.flagged for point in points], shape),
            tp=np.reshape([point.tp for point in points], shape),
            fp=np.reshape([point.fp for point in points], shape),
            fn=np.reshape([point.fn for point in points], shape),
            tn=np.reshape([point.tn for point in points], shape),
            precision=np.reshape([point.precision for point in points], shape),
            precision_interval=np.reshape(
                [point.precision_interval for point in points], (*shape, 2)
            ),
            recall=np.reshape([point.recall for point in points], shape),
            recall_interval=np.reshape([point.recall_interval for point in points], (*shape, 2)),
        )

    @staticmethod
    def concatenated(parts: Sequence["EstimateColumns"]) -> "EstimateColumns":
        """Return the cohorts of one or more parts, one part after another."""
        return EstimateColumns._make(map(np.concatenate, zip(*parts, strict=True)))

    def take(self, cohorts: Indices) -> "EstimateColumns":
        """Return the estimates of some of the cohorts."""
        return EstimateColumns._make(column[cohorts] for column in self)

    def put(self, cohorts: Indices, estimates: "EstimateColumns") -> None:
        """Overwrite the estimates of some cohorts."""
        for column, values in zip(self, estimates, strict=True):
            column[cohorts] = values

    def at(self, cohort: int) -> Estimate:
        """Return the estimate of one cohort."""
        _, threshold_count = self.threshold.shape
        return Estimate(
            positives=self.positives.item(cohort),
            average_precision=_with_shared_nan(self.average_precision.item(cohort)),
            average_precision_interval=_interval_from_array(
                self.average_precision_interval[cohort]
            ),
            standard_error=_with_shared_nan(self.standard_error.item(cohort)),
            points=tuple(self._point(cohort, place) for place in range(threshold_count)),
        )

    def _point(self, cohort: int, place: int) -> EstimatedPoint:
        """Return one cohort's point at the threshold that has this place."""
        cell = (cohort, place)
        return EstimatedPoint(
            threshold=self.threshold.item(cell),
            flagged=self.flagged.item(cell),
            tp=self.tp.item(cell),
            fp=self.fp.item(cell),
            fn=self.fn.item(cell),
            tn=self.tn.item(cell),
            precision=_with_shared_nan(self.precision.item(cell)),
            precision_interval=_interval_from_array(self.precision_interval[cell]),
            recall=_with_shared_nan(self.recall.item(cell)),
            recall_interval=_interval_from_array(self.recall_interval[cell]),
        )


class EstimatedColumns(NamedTuple):
    """An `Estimated` for each cohort. An estimate is None for all cohorts or for none."""

    rows: Indices
    from_scores: EstimateColumns | None
    from_early_labels: EstimateColumns | None
    verdicts: Indices
    """Each is `DISAGREE`, `AGREE` or `UNCLEAR`."""
    allows_for_days: Bools
    """Whether the intervals from scores allow for the scatter between days."""

    @staticmethod
    def from_cohorts(cohorts: Sequence[Estimated]) -> "EstimatedColumns":
        """Return the columns of some cohorts."""
        from_scores = [cohort.from_scores for cohort in cohorts if cohort.from_scores]
        early = [cohort.from_early_labels for cohort in cohorts if cohort.from_early_labels]
        return EstimatedColumns(
            rows=np.array([cohort.rows for cohort in cohorts], np.intp),
            from_scores=EstimateColumns.from_estimates(from_scores) if from_scores else None,
            from_early_labels=EstimateColumns.from_estimates(early) if early else None,
            verdicts=np.array([VERDICTS.index(cohort.agree) for cohort in cohorts], np.intp),
            allows_for_days=np.array([cohort.allows_for_days for cohort in cohorts], bool),
        )

    @staticmethod
    def concatenated(parts: Sequence["EstimatedColumns"]) -> "EstimatedColumns":
        """Return the cohorts of one or more parts, one part after another."""
        if len(parts) == 1:
            return parts[0]
        from_scores = [part.from_scores for part in parts if part.from_scores]
        early = [part.from_early_labels for part in parts if part.from_early_labels]
        return EstimatedColumns(
            rows=np.concatenate([part.rows for part in parts]),
            from_scores=EstimateColumns.concatenated(from_scores) if from_scores else None,
            from_early_labels=EstimateColumns.concatenated(early) if early else None,
            verdicts=np.concatenate([part.verdicts for part in parts]),
            allows_for_days=np.concatenate([part.allows_for_days for part in parts]),
        )

    def take(self, cohorts: Indices) -> "EstimatedColumns":
        """Return the estimates of some of the cohorts."""
        from_scores = self.from_scores
        early = self.from_early_labels
        return EstimatedColumns(
            rows=self.rows[cohorts],
            from_scores=None if from_scores is None else from_scores.take(cohorts),
            from_early_labels=None if early is None else early.take(cohorts),
            verdicts=self.verdicts[cohorts],
            allows_for_days=self.allows_for_days[cohorts],
        )

    def at(self, cohort: int) -> Estimated:
        """Return the estimates of one cohort."""
        from_scores = self.from_scores
        early = self.from_early_labels
        return Estimated(
            rows=self.rows.item(cohort),
            from_scores=None if from_scores is None else from_scores.at(cohort),
            from_early_labels=None if early is None else early.at(cohort),
            agree=VERDICTS[self.verdicts.item(cohort)],
            allows_for_days=self.allows_for_days.item(cohort),
        )


def clipped_intervals(low: Floats, high: Floats) -> Floats:
    """Return a column of intervals, with the two ends on the last axis, cut off at 0 and 1."""
    intervals: Floats = np.stack([low, high], axis=-1).clip(0, 1)
    return intervals


def interval_ends(intervals: Floats) -> tuple[Floats, Floats]:
    """Return the low ends and the high ends of a column of intervals."""
    return intervals[..., 0], intervals[..., 1]


def flat_intervals(ends: Floats) -> Intervals:
    """Return a column of intervals flat: cohort by cohort, and within a cohort by threshold."""
    low, high = interval_ends(ends)
    return Intervals(low=low.ravel(), high=high.ravel())


def _with_shared_nan(value: float) -> float:
    """Return a value, or the object `math.nan` for any NaN, so that equal estimates compare equal.

    NaN is unequal to itself, but tuples take an object to be equal to itself without asking it.
    """
    return math.nan if math.isnan(value) else value


def _interval_from_array(ends: Floats) -> Interval:
    """Return an array of two ends as a pair of Python floats."""
    low, high = ends.tolist()
    return _with_shared_nan(low), _with_shared_nan(high)
