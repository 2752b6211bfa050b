"""How `check` holds curves to limits, so that only what is certain passes or fails.

A `Criterion` is one figure of each curve, with its limit. A figure is known to lie in a *range*,
which binning leaves, and perhaps in a confidence interval. It passes if both ends meet the limit,
fails if neither does, and is otherwise undecided. `Requirements` makes the criteria of `check`'s
arguments, and `decision_check.py` makes those of a saved decision.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from streampr.accumulators.keyed_curves import KeyedCurves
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

_MOST_POSITIVES = 2**63
"""The limit of `min_positives`. Rows are counted in int64, so no log has more."""


class Criterion(NamedTuple):
    """One figure of each curve, and the limit that it is held to."""

    name: str
    """The limit is an upper one if the name starts with "max_", and otherwise a lower one."""
    limit: float
    range: Intervals
    """What is judged without an interval: the least and the most that binning lets the figure be.

    For AP and its drop, both ends are the worst case.
    """
    exact: Bools
    """Which curves' figures are in no doubt from binning."""
    can_be_judged: Bools
    """The other curves are undecided, whatever their figure."""
    interval_at: Callable[[float], Intervals] | None = None
    """Returns the figure's intervals at a level. Without it, the `range` is always judged."""
    needs_positives: bool = True
    """Whether a curve with fewer positives than `min_positives` is undecided."""
    is_exempt: Bools | bool = False
    """Which curves the limit does not apply to. They pass."""

    @property
    def is_upper_limit(self) -> bool:
        return self.name.startswith("max_")

    @property
    def worst(self) -> Floats:
        """The end of each curve's range that is least favourable."""
        return self.range.high if self.is_upper_limit else self.range.low

    def is_met_by(self, values: Floats) -> Bools:
        """Say which values meet the limit, or miss it only by rounding. NaN does not meet it."""
        slack = self.limit - values if self.is_upper_limit else values - self.limit
        # The tolerance is relative for a limit above 1, such as a number of rows.
        is_met: Bools = slack >= -ROUNDING * max(self.limit, 1)
        return is_met

    def ends_to_judge(self, has_intervals: Bools, level: float) -> Intervals:
        """Return the interval of each curve that `has_intervals`, and the range of the others."""
        if self.interval_at is None or not has_intervals.any():
            return self.range
        intervals = self.interval_at(level)
        return Intervals(
            low=np.where(has_intervals, intervals.low, self.range.low),
            high=np.where(has_intervals, intervals.high, self.range.high),
        )

    def verdicts(self, to_pass: Intervals, to_fail: Intervals, has_positives: Bools) -> Verdicts:
        """Return each curve's verdict.

        A curve passes if both ends of `to_pass` meet the limit, and fails if neither end of
        `to_fail` does. `has_positives` says which curves have enough positives to be judged.
        """
        passes = self.is_met_by(to_pass.low) & self.is_met_by(to_pass.high)
        is_known = ~np.isnan(to_fail.low) & ~np.isnan(to_fail.high)
        fails = is_known & ~self.is_met_by(to_fail.low) & ~self.is_met_by(to_fail.high)
        can_be_judged = self.can_be_judged
        if self.needs_positives:
            can_be_judged = can_be_judged & has_positives
        status = np.select([~can_be_judged, passes, fails], [UNDECIDED, PASSED, FAILED], UNDECIDED)
        return Verdicts(
            name=self.name,
            limit=self.limit,
            value=self.worst,
            exact=self.exact,
            status=np.where(self.is_exempt, PASSED, status),
            interval=None if self.interval_at is None else to_pass,
        )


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
        """Raise if a value is out of range, or if the arguments do not go together."""
        if self.confidence is not None:
            z_score(self.confidence)  # This refuses a bad level.
        limits = {
            "minimum AP": self.min_ap,
            "minimum precision": self.min_precision,
            "minimum recall": self.min_recall,
            "maximum drop": self.max_drop,
        }
        for description, limit in limits.items():
            if limit is not None:
                as_number(limit, description, 0, 1)
        if self.min_positives is not None:
            as_count(self.min_positives, "least number of positives", 0, _MOST_POSITIVES)

        has_threshold = self.threshold is not None
        needs_threshold = self.min_precision is not None or self.min_recall is not None
        if self.has_decision and has_threshold:
            raise InputError("A decision has its own thresholds.", "Leave out `threshold=`.")
        if not self.has_decision and needs_threshold != has_threshold:
            remedy = "Give `threshold=` with `min_precision=` or `min_recall=`."
            raise InputError("Precision and recall are required at a threshold.", remedy)
        if self.has_baseline != (self.max_drop is not None):
            remedy = "Give both `baseline=` and `max_drop=`."
            raise InputError("A drop in AP is measured from a baseline.", remedy)
        has_limit = any(limit is not None for limit in limits.values())
        if not (has_limit or self.has_decision or self.min_positives is not None):
            remedy = "Give a requirement, such as `min_ap=0.8`."
            raise InputError("There is nothing to check.", remedy)

    @property
    def thresholds(self) -> list[float]:
        """The checked threshold in a list, which is empty if there is none."""
        return [] if self.threshold is None else [as_threshold(self.threshold)]

    @property
    def level(self) -> float:
        """The level of any intervals. Estimates get intervals even without a `confidence`."""
        return self.confidence or USUAL_CONFIDENCE

    def criteria(self, measured: Measurements, baselines: Baselines | None) -> list[Criterion]:
        """Return what some curves are held to. A mean over classes or queries has no threshold."""
        table = measured.table
        # The minimum AP and the drop need the same intervals, which are computed only once.
        margins_at = cache(partial(_ap_margins, measured))
        criteria = []
        if self.min_ap is not None:
            criteria.append(_ap_criterion(self.min_ap, measured, margins_at))
        if self.threshold is not None and measured.mean is None:
            points = table.points_at(self.thresholds)
            if self.min_precision is not None:
                criteria.append(precision_criterion(self.min_precision, table, points))
            if self.min_recall is not None:
                criteria.append(recall_criterion(self.min_recall, table, points))
        if self.max_drop is not None and baselines is not None:
            criteria.append(_drop_criterion(self.max_drop, measured, baselines, margins_at))
        return criteria

    def judge(
        self,
        measured: Measurements,
        criteria: Sequence[Criterion],
        baselines: Baselines | None,
        curves_in_check: int,
    ) -> Judgements:
        """Return the verdicts of some curves on `min_positives`, and then on each criterion.

        `curves_in_check` counts all curves that can fail the check, and not only these. One failure
        fails the whole check, so by Bonferroni's rule all tests share the risk of a false failure.
        A pass needs every test to pass, and so needs no such correction.
        """
        has_intervals = measured.table.is_sampled | (self.confidence is not None)
        if baselines is not None:
            has_intervals |= baselines.is_sampled
        test_count = curves_in_check * max(len(criteria), 1)
        level_to_fail = 1 - (1 - self.level) / test_count

        on_positives = self._verdicts_on_positives(measured.curves)
        has_positives = on_positives.status == PASSED
        verdicts = [on_positives]
        for criterion in criteria:
            to_pass = criterion.ends_to_judge(has_intervals, self.level)
            to_fail = criterion.ends_to_judge(has_intervals, level_to_fail)
            verdicts.append(criterion.verdicts(to_pass, to_fail, has_positives))
        return Judgements(
            measured=measured,
            verdicts=verdicts,
            has_intervals=has_intervals,
            threshold=self.threshold,
        )

    def _verdicts_on_positives(self, curves: KeyedCurves) -> Verdicts:
        """Return the verdicts on `min_positives`, which is at least 1. Too few are undecided."""
        needed = self.min_positives or 1
        has_weight = curves.table.positive_rows.totals > 0
        has_enough = (curves.positive_rows >= needed) & has_weight
        return Verdicts(
            name="min_positives",
            limit=needed,
            value=curves.positive_rows,
            exact=np.ones(len(curves), bool),
            status=np.where(has_enough, PASSED, UNDECIDED),
        )


def precision_criterion(limit: float, table: CurveTable, points: Points) -> Criterion:
    """Return a minimum for the precision at each curve's point.

    Without negatives any model has a precision of 1, so such a curve is undecided.
    """
    return Criterion(
        name="min_precision",
        limit=limit,
        range=table.ranges_at(points).precision,
        exact=points.exact,
        can_be_judged=table.negatives != 0,
        interval_at=partial(_intervals_across_bins, table.precision_intervals, table, points),
    )


def recall_criterion(limit: float, table: CurveTable, points: Points) -> Criterion:
    """Return a minimum for the recall at each curve's point."""
    return Criterion(
        name="min_recall",
        limit=limit,
        range=table.ranges_at(points).recall,
        exact=points.exact,
        can_be_judged=np.ones(len(table), bool),
        interval_at=partial(_intervals_across_bins, table.recall_intervals, table, points),
    )


def _intervals_across_bins(
    intervals_of: Callable[[Points, float], Intervals],
    table: CurveTable,
    points: Points,
    level: float,
) -> Intervals:
    """Return a figure's intervals, widened by whatever a threshold inside a bin leaves open."""
    without_bins = intervals_of(points, level)
    if points.are_all_exact:
        return without_bins
    with_bins = intervals_of(table.with_bins_flagged(points), level)
    return Intervals(
        low=np.minimum(without_bins.low, with_bins.low),
        high=np.maximum(without_bins.high, with_bins.high),
    )


class _Margins(NamedTuple):
    """How far below and above each curve's AP the truth may lie. Both are distances."""

    below: Floats
    above: Floats


_MarginsAt = Callable[[float], _Margins]
"""Returns `_ap_margins` of the judged curves at a level."""


def _ap_margins(measured: Measurements, level: float) -> _Margins:
    """Return each AP's margin for sampling error, plus its margin for binning.

    Below, that is (AP - lower limit) + (AP - lower bound), and likewise above.
    """
    ap = measured.average_precision
    interval = measured.average_precision_interval_at(level)
    bounds = measured.average_precision_bounds
    return _Margins(
        below=2 * ap - interval.low - bounds.low, above=interval.high + bounds.high - 2 * ap
    )


def _ap_criterion(limit: float, measured: Measurements, margins_at: _MarginsAt) -> Criterion:
    """Return a minimum for each curve's AP.

    Without an interval, a binned AP is judged by its lower bound alone. Without negatives any model
    has an AP of 1, so such a curve is undecided.
    """

    def interval_at(level: float) -> Intervals:
        ap = measured.average_precision
        margins = margins_at(level)
        return Intervals(
            low=np.maximum(ap - margins.below, 0), high=np.minimum(ap + margins.above, 1)
        )

    least_ap = measured.average_precision_bounds.low
    return Criterion(
        name="min_ap",
        limit=limit,
        range=Intervals(low=least_ap, high=least_ap),
        exact=measured.exact,
        can_be_judged=measured.table.negatives != 0,
        interval_at=interval_at,
    )


def _drop_criterion(
    limit: float, measured: Measurements, baselines: Baselines, margins_at: _MarginsAt
) -> Criterion:
    """Return a maximum for the baseline's AP minus each curve's AP.

    Without an interval, the largest drop that binning allows is judged. The interval takes the two
    APs to be independent, and adds their margins in quadrature, as the method MOVER does.
    """
    earlier = baselines.measured

    def interval_at(level: float) -> Intervals:
        drop = baselines.for_judged_curves(earlier.average_precision) - measured.average_precision
        margins = margins_at(level)
        earlier_margins = _ap_margins(earlier, level)
        earlier_below = baselines.for_judged_curves(earlier_margins.below)
        earlier_above = baselines.for_judged_curves(earlier_margins.above)
        # The drop is smallest if the earlier AP is lower than it seems, and the new AP higher.
        return Intervals(
            low=drop - np.hypot(earlier_below, margins.above),
            high=drop + np.hypot(earlier_above, margins.below),
        )

    earlier_low = baselines.for_judged_curves(earlier.average_precision_bounds.low)
    earlier_high = baselines.for_judged_curves(earlier.average_precision_bounds.high)
    largest_drop = earlier_high - measured.average_precision_bounds.low
    return Criterion(
        name="max_drop",
        limit=limit,
        range=Intervals(low=largest_drop, high=largest_drop),
        exact=measured.exact & ~(earlier_low < earlier_high),
        can_be_judged=measured.table.negatives != 0,
        interval_at=interval_at,
    )
