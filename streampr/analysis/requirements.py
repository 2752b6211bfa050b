"""Holding curves to requirements, so that only what is certain passes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from streampr.analysis.baselines import Baselines
from streampr.analysis.judgement import FAILED, PASSED, UNDECIDED, Judgements, Verdicts
from streampr.analysis.measurement import Measurements
from streampr.curves.choice import ROUNDING
from streampr.curves.intervals import Intervals, z_score
from streampr.curves.point import Points
from streampr.curves.table import CurveTable
from streampr.inputs.arrays import Bools, Floats
from streampr.inputs.errors import InputError
from streampr.inputs.numbers import USUAL_CONFIDENCE, as_count, as_number, as_threshold

_WORDS = {
    "min_ap": "minimum AP",
    "min_precision": "minimum precision",
    "min_recall": "minimum recall",
    "max_drop": "maximum drop",
}


class Criterion(NamedTuple):
    """One figure of each curve, and the limit that it is held to."""

    name: str
    """The limit is an upper one if the name starts with "max_", and otherwise a lower one."""
    limit: float
    range: Intervals
    """The least and the most that the figure can be, wherever the scores lie within their bins."""
    exact: Bools
    can_be_judged: Bools
    interval_at: Callable[[float], Intervals] | None = None
    """Gives its intervals at a level. Without it, the figure goes by the counts."""
    needs_positives: bool = True
    is_exempt: Bools | bool = False
    """Which curves the limit does not apply to. They pass."""

    @property
    def is_upper(self) -> bool:
        return self.name.startswith("max_")

    @property
    def worst(self) -> Floats:
        return self.range.high if self.is_upper else self.range.low

    def ends_that_meet_it(self, intervals: Intervals) -> Bools:
        """Say whether each curve's low end meets the limit, and in a second row its high end."""
        ends = np.array(intervals)
        margins = self.limit - ends if self.is_upper else ends - self.limit
        meets: Bools = margins >= -ROUNDING * max(self.limit, 1)
        return meets


@dataclass(frozen=True)
class Requirements:
    """The arguments of `check`, which can be refused before any log is read."""

    min_ap: float | None
    threshold: float | None
    min_precision: float | None
    min_recall: float | None
    has_baseline: bool
    max_drop: float | None
    min_positives: int | None
    confidence: float | None
    has_decision: bool

    def __post_init__(self) -> None:
        if self.confidence is not None:
            z_score(self.confidence)
        limits = {name: getattr(self, name) for name in _WORDS if getattr(self, name) is not None}
        for name, limit in limits.items():
            as_number(limit, _WORDS[name], 0, 1)
        if self.min_positives is not None:
            as_count(self.min_positives, "least number of positives", 0, 2**63)
        if self.has_decision and self.threshold is not None:
            raise InputError("A decision has its own thresholds.", "Leave out `threshold=`.")
        has_minimum = self.min_precision is not None or self.min_recall is not None
        if not self.has_decision and has_minimum != (self.threshold is not None):
            remedy = "Give `threshold=` with `min_precision=` or `min_recall=`."
            raise InputError("Precision and recall are required at a threshold.", remedy)
        if self.has_baseline != (self.max_drop is not None):
            remedy = "Give both `baseline=` and `max_drop=`."
            raise InputError("A drop in AP is measured from a baseline.", remedy)
        if not (limits or self.has_decision or self.min_positives is not None):
            raise InputError(
                "There is nothing to check.", "Give a requirement, such as `min_ap=0.8`."
            )

    @property
    def thresholds(self) -> list[float]:
        return [] if self.threshold is None else [as_threshold(self.threshold)]

    @property
    def level(self) -> float:
        """That of any intervals."""
        return self.confidence or USUAL_CONFIDENCE

    def criteria(self, measured: Measurements, baselines: Baselines | None) -> list[Criterion]:
        """Return what some curves are held to. A mean over classes or queries has no threshold."""
        table = measured.table
        margins_at = cache(partial(_margins, measured))
        criteria = []
        if self.min_ap is not None:
            criteria.append(_least_ap(self.min_ap, measured, margins_at))
        if self.threshold is not None and measured.mean is None:
            points = table.points_at(self.thresholds)
            if self.min_precision is not None:
                criteria.append(least_precision(self.min_precision, table, points))
            if self.min_recall is not None:
                criteria.append(least_recall(self.min_recall, table, points))
        if self.max_drop is not None and baselines is not None:
            criteria.append(_largest_drop(self.max_drop, measured, baselines, margins_at))
        return criteria

    def judge(
        self,
        measured: Measurements,
        criteria: Sequence[Criterion],
        baselines: Baselines | None,
        parts: int,
    ) -> Judgements:
        """Judge some curves. They are among so many `parts`, any of which can fail the check."""
        curves = measured.curves
        table = measured.table
        has_intervals = table.is_sampled | (self.confidence is not None)
        if baselines is not None:
            has_intervals |= baselines.is_sampled
        # Any one failure fails the check, so failures share the risk. A pass needs them all.
        level_to_fail = 1 - (1 - self.level) / (parts * max(len(criteria), 1))

        needed = self.min_positives or 1
        has_enough = (curves.positive_rows >= needed) & (table.positive_rows.totals > 0)
        verdicts = [
            Verdicts(
                name="min_positives",
                limit=needed,
                value=curves.positive_rows,
                exact=np.ones(len(table), bool),
                status=np.where(has_enough, PASSED, UNDECIDED),
            )
        ]
        for criterion in criteria:
            to_pass = _judged_by(criterion, has_intervals, self.level)
            to_fail = _judged_by(criterion, has_intervals, level_to_fail)
            passed = criterion.ends_that_meet_it(to_pass).all(axis=0)
            is_known = ~np.isnan(to_fail).any(axis=0)
            failed = is_known & ~criterion.ends_that_meet_it(to_fail).any(axis=0)
            can_be_judged = criterion.can_be_judged & (has_enough | (not criterion.needs_positives))
            status = np.select(
                [~can_be_judged, passed, failed], [UNDECIDED, PASSED, FAILED], UNDECIDED
            )
            status = np.where(criterion.is_exempt, PASSED, status)
            verdicts.append(
                Verdicts(
                    name=criterion.name,
                    limit=criterion.limit,
                    value=criterion.worst,
                    exact=criterion.exact,
                    status=status,
                    interval=None if criterion.interval_at is None else to_pass,
                )
            )
        return Judgements(measured, verdicts, has_intervals, self.threshold)


def least_precision(limit: float, table: CurveTable, points: Points) -> Criterion:
    """Without negatives, any model has a precision of 1, which says nothing of it."""
    return Criterion(
        name="min_precision",
        limit=limit,
        range=table.ranges_at(points).precision,
        exact=points.exact,
        can_be_judged=table.negatives != 0,
        interval_at=partial(_interval_at_points, table.precision_intervals, table, points),
    )


def least_recall(limit: float, table: CurveTable, points: Points) -> Criterion:
    return Criterion(
        name="min_recall",
        limit=limit,
        range=table.ranges_at(points).recall,
        exact=points.exact,
        can_be_judged=np.ones(len(table), bool),
        interval_at=partial(_interval_at_points, table.recall_intervals, table, points),
    )


def _interval_at_points(
    intervals_of: Callable[[Points, float], Intervals],
    table: CurveTable,
    points: Points,
    level: float,
) -> Intervals:
    """Return a figure's intervals, widened by whatever a threshold inside a bin leaves open."""
    ends = [points] if points.are_all_exact else [points, table.with_their_bins(points)]
    lows, highs = zip(*(intervals_of(end, level) for end in ends), strict=True)
    return Intervals(np.min(lows, axis=0), np.max(highs, axis=0))


_MarginsAt = Callable[[float], tuple[Floats, Floats]]
"""Gives `_margins` of the judged curves at a level."""


def _least_ap(limit: float, measured: Measurements, margins_at: _MarginsAt) -> Criterion:
    """A binned AP is judged by its lower bound alone. Without negatives, any AP is 1."""

    def interval_at(level: float) -> Intervals:
        below, above = margins_at(level)
        value = measured.average_precision
        return Intervals(np.maximum(value - below, 0), np.minimum(value + above, 1))

    low, high = measured.average_precision_bounds
    return Criterion(
        name="min_ap",
        limit=limit,
        range=Intervals(low, low),
        exact=~(low < high),
        can_be_judged=measured.table.negatives != 0,
        interval_at=interval_at,
    )


def _largest_drop(
    limit: float, measured: Measurements, baselines: Baselines, margins_at: _MarginsAt
) -> Criterion:
    earlier = baselines.measured

    def interval_at(level: float) -> Intervals:
        drop = baselines.of_each(earlier.average_precision) - measured.average_precision
        below, above = margins_at(level)
        earlier_below, earlier_above = map(baselines.of_each, _margins(earlier, level))
        return Intervals(
            drop - np.hypot(earlier_below, above), drop + np.hypot(earlier_above, below)
        )

    low, high = measured.average_precision_bounds
    earlier_low, earlier_high = map(baselines.of_each, earlier.average_precision_bounds)
    largest_drop = earlier_high - low
    return Criterion(
        name="max_drop",
        limit=limit,
        range=Intervals(largest_drop, largest_drop),
        exact=~(low < high) & ~(earlier_low < earlier_high),
        can_be_judged=measured.table.negatives != 0,
        interval_at=interval_at,
    )


def _margins(measured: Measurements, level: float) -> tuple[Floats, Floats]:
    """Return how far below and above each curve's AP the truth may lie."""
    value = measured.average_precision
    low, high = measured.average_precision_interval_at(level)
    least, most = measured.average_precision_bounds
    return 2 * value - low - least, high + most - 2 * value


def _judged_by(criterion: Criterion, has_intervals: Bools, level: float) -> Intervals:
    """Return what is set against the limit: a curve's interval if it has one, or its range."""
    if criterion.interval_at is None or not has_intervals.any():
        return criterion.range
    intervals = criterion.interval_at(level)
    return Intervals(
        low=np.where(has_intervals, intervals.low, criterion.range.low),
        high=np.where(has_intervals, intervals.high, criterion.range.high),
    )
