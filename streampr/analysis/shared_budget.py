"""One budget for all groups, and an honest figure for what their own thresholds gain.

`choose_threshold` calls this for `share_budget=True`. The *common* threshold is the single
threshold that keeps all rows to the budget. A *small* group has too few positives for a threshold
of its own, and takes the common threshold. `stats/allocation.py` shares the rest of the budget
among the *large* groups.

Thresholds that are fitted to each group always look better on the rows that they were fitted to. So
the gain is cross-validated: each fold of the rows is judged by thresholds from the other folds.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.grouped import GroupedPR
from streampr.analysis.choice import Choices, GroupTotals
from streampr.analysis.parts import CurvesWithPeriods
from streampr.analysis.policy import ChosenPoints, Policy
from streampr.analysis.prevalence import Shift
from streampr.columns.rows import RowReader
from streampr.curves.buckets import student_t
from streampr.curves.choice import Goal
from streampr.curves.curve import Curve
from streampr.curves.intervals import Interval, z_score
from streampr.curves.point import OperatingPoint
from streampr.engine.query import Query
from streampr.engine.reducers import AccumulatingReducer
from streampr.engine.scan import Scan
from streampr.engine.shapes import shape_with_groups
from streampr.inputs.arrays import Floats
from streampr.inputs.batch import Checked
from streampr.inputs.days import DAYS
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Grouping, Key
from streampr.inputs.labels import Categorical
from streampr.inputs.roles import Roles
from streampr.inputs.seeds import rng_seeded_by
from streampr.sources.raw_batches import RawBatch
from streampr.stats.allocation import Allocation, allocate_budget, are_small, common_point

_FOLDS = 8
"""The number of folds. Each costs a histogram for each large group, and one more allocation.

It divides the number of buckets of days and of units, so each fold gets as many buckets.
"""
_RESOLUTION = 256
"""The resolution of each fold's histograms, which trades finer thresholds for memory."""
_EMPTY_FOLD = 1e-9
"""A fold with no larger share of the rows is empty. Its share is a difference, so may not be 0."""


def require_shareable(policy: Policy, query: Query) -> None:
    """Raise unless there are groups and a budget, and no other limit than the budget."""
    goal = policy.goal
    if goal.max_flagged is None or query.grouping is None:
        remedy = "Give `by=` and `max_flagged=` with `share_budget=True`."
        raise InputError("A budget is shared among groups.", remedy)
    if goal.has_minimum or goal.max_fpr is not None or goal.beta is not None or policy.auto:
        raise InputError(
            "A shared budget is spent to catch the most or, with costs, to save the most.",
            "Leave out `min_precision=`, `min_recall=`, `max_fpr=`, `beta=` and `auto_precision=`.",
        )


class FoldPass(NamedTuple):
    """What it takes to read the log again, in folds."""

    scan: Scan
    query: Query
    """The user's query, which does not group by a budget's periods."""
    columns: Roles
    """The columns that the first pass has read."""


class _Gain(NamedTuple):
    """How much more the groups' thresholds achieve than the common threshold, on held-out rows."""

    value: float
    interval: Interval


def choose_within_shared_budget(
    whole: CurvesWithPeriods,
    groups: CurvesWithPeriods,
    policy: Policy,
    confidence: float,
    second_pass: FoldPass | None,
    shift: Shift,
) -> tuple[Choices, GroupTotals]:
    """Give the large groups thresholds of their own, and the small groups the common threshold.

    Args:
        whole: The curve of all rows, which the budget is for.
        groups: The same rows, with a curve for each group.
        policy: The budget, and any costs.
        confidence: The level of the intervals.
        second_pass: How to read the log again. Without it, the totals have no gain.
        shift: The change of prevalence that `whole` and `groups` already have.

    Returns:
        Each group's choice, and the totals of all groups.
    """
    _require_known_curves(whole)
    _require_known_curves(groups)
    goal = policy.goal_within(policy.budgets(whole).item())
    curves = groups.curves
    table = curves.table

    common = common_point(whole.curves.curve(0), goal)
    common_points = table.points_at([common.threshold], inclusive=common.inclusive)
    is_small = are_small(table)
    large_groups = curves.order[~is_small[curves.order]].tolist()
    flagged_in_small_groups = float(common_points.flagged[is_small].sum())
    large_curves = [curves.curve(group) for group in large_groups]
    allocation = _allocate_rest(large_curves, goal, common, flagged_in_small_groups)

    thresholds = common_points.threshold.copy()
    inclusive = common_points.inclusive.copy()
    thresholds[large_groups] = [point.threshold for point in allocation.points]
    inclusive[large_groups] = [point.inclusive for point in allocation.points]
    points = table.points(thresholds, inclusive, common_points.segments)
    choices = Choices(groups, policy, ChosenPoints.fixed(table, points), confidence)
    totals = replace(
        choices.together(),
        measure=goal.measure_name(has_amounts=table.amounts is not None),
        small_groups=tuple(curves.keys[group] for group in curves.order if is_small[group]),
    )
    if second_pass is None or not large_groups:
        return choices, totals

    large_keys = [curves.keys[group] for group in large_groups]
    cluster_column = DAYS if whole.curves.table.allows_for_days.item() else "units"
    extra_flagged = totals.flagged - whole.curves.curve(0).rows_flagged(common)
    folds = _Folds(second_pass, large_keys, cluster_column, shift)
    gain = _cross_validate_gain(folds, goal, extra_flagged, confidence)
    if gain is not None:
        totals = replace(totals, gain=gain.value, gain_interval=gain.interval)
    return choices, totals


def _require_known_curves(rows: CurvesWithPeriods) -> None:
    """Raise if a curve that has rows also has a range of scores without any labels."""
    curves = rows.curves
    if (curves.table.is_unknown & (curves.rows > 0)).any():
        raise InputError(
            "Some scores have no labels, so it is unknown where the budget would catch the most.",
            "Label a random sample of those rows, or leave out `share_budget=True`.",
        )


def _allocate_rest(
    large_curves: list[Curve], goal: Goal, common: OperatingPoint, flagged_in_small_groups: float
) -> Allocation:
    """Share among the large groups what the small groups leave of the goal's budget."""
    budget_left = max((goal.max_flagged or 0) - flagged_in_small_groups, 0)
    return allocate_budget(large_curves, replace(goal, max_flagged=budget_left), common)


class _FoldCurves(NamedTuple):
    """The curves of the rows in some of the folds."""

    whole: Curve
    large_groups: list[Curve]
    small_groups: Curve
    """The rows of all small groups, pooled."""


class _Folds:
    """The log's rows, counted in a histogram for each group in each fold."""

    def __init__(
        self, second_pass: FoldPass, large_keys: Sequence[Key], cluster_column: str, shift: Shift
    ) -> None:
        """Read the log again. See `_FoldCounter` for `large_keys` and `cluster_column`."""
        query = second_pass.query
        self._empty = HistogramPR(_RESOLUTION, **query.template()._rule.settings)
        reader = shape_with_groups(query, self._empty, second_pass.columns).reader
        counter = _FoldCounter(reader, GroupedPR(self._empty), large_keys, cluster_column)
        histograms = second_pass.scan.run(counter).pr
        assert isinstance(histograms, GroupedPR)
        self._histograms = histograms
        self._large_count = len(large_keys)
        self._shift = shift

    def total_mass(self) -> float:
        """Return the mass of the rows of all folds."""
        return _mass_of(self._shift.of_curve(self._histograms._curve_of_all_rows()))

    def curves_in(self, folds: set[int]) -> _FoldCurves:
        """Merge the rows of some folds, and return their curves at the shifted prevalence."""
        group_of_key: dict[Key, Key] = {}
        for key in self._histograms:
            assert isinstance(key, int)  # See `_FoldCounter`.
            group, fold = divmod(key, _FOLDS)
            if fold in folds:
                group_of_key[key] = group
        merged = self._histograms._regrouped(Grouping(), group_of_key)

        histogram_of_group = dict(merged.items())
        curves = []
        for group in range(self._large_count + 1):  # The last number is for the small groups.
            histogram = histogram_of_group.get(group, self._empty)
            curves.append(self._shift.of_curve(histogram._curve_of_all_rows()))
        return _FoldCurves(
            whole=self._shift.of_curve(merged._curve_of_all_rows()),
            large_groups=curves[:-1],
            small_groups=curves[-1],
        )


def _cross_validate_gain(
    folds: _Folds, goal: Goal, extra_flagged: float, confidence: float
) -> _Gain | None:
    """Return what the large groups' thresholds achieve beyond the common threshold.

    This is k-fold cross-validation. For each fold, both kinds of threshold are chosen on the other
    folds, within those folds' share of the budget, and are then applied to the fold.

    On new rows a threshold flags a little more or less than it was meant to, and that must not
    count as a gain. So every flagged row is charged the allocation's price, which is what one more
    flagged row would achieve. The exception is `extra_flagged`: the rows of the budget that the
    groups' thresholds use and the common threshold cannot, as with ties. Their charge is refunded.

    The result is None if the other folds ever leave a large group without positives, or with
    scores that have no labels.
    """
    total_mass = folds.total_mass()
    fold_gains = np.zeros(_FOLDS)
    fold_shares = np.zeros(_FOLDS)
    for fold in range(_FOLDS):
        training = folds.curves_in(set(range(_FOLDS)) - {fold})
        if any(curve.unknown_scores or not curve.positives for curve in training.large_groups):
            return None
        training_mass = _mass_of(training.whole)
        training_budget = (goal.max_flagged or 0) * training_mass / total_mass
        training_goal = replace(goal, max_flagged=training_budget)
        common = common_point(training.whole, training_goal)
        flagged_in_small_groups = training.small_groups.rows_flagged(common)
        allocation = _allocate_rest(
            training.large_groups, training_goal, common, flagged_in_small_groups
        )

        fold_shares[fold] = 1 - training_mass / total_mass
        gain = allocation.price * extra_flagged * fold_shares[fold]  # The refund.
        held_out = folds.curves_in({fold})
        for curve, point in zip(held_out.large_groups, allocation.points, strict=True):
            gain += _achieved_less_charge(curve, point, goal, allocation.price)
            gain -= _achieved_less_charge(curve, common, goal, allocation.price)
        fold_gains[fold] = gain
    return _total_gain(fold_gains, fold_shares, confidence)


def _achieved_less_charge(curve: Curve, point: OperatingPoint, goal: Goal, price: float) -> float:
    """Return what a point's threshold achieves on a curve, less `price` for each flagged row."""
    points = curve.table.points_at([point.threshold], inclusive=point.inclusive)
    return float((goal.achieved_at(points) - price * points.flagged).item())


def _total_gain(fold_gains: Floats, fold_shares: Floats, confidence: float) -> _Gain | None:
    """Return the sum of the folds' gains with its interval, or None if it cannot be estimated.

    `fold_shares` has each fold's share of the rows. The interval is Student's t over the k folds
    that have rows. The folds share the rows that their thresholds come from, so it uses the
    corrected variance of Nadeau and Bengio (2003): s² (1 / k + 1 / (k - 1)) in place of s² / k.
    """
    total = float(fold_gains.sum())
    fold_count = int(np.count_nonzero(fold_shares > _EMPTY_FOLD))
    if math.isnan(total) or fold_count < 2:
        return None
    degrees_of_freedom = fold_count - 1
    # Each fold is set against its share of the gain, as folds of whole days differ in size.
    residuals = fold_gains - fold_shares * total
    # One fold's gain times k estimates the total, so this is the s of such estimates.
    deviation = fold_count * math.sqrt(np.square(residuals).sum() / degrees_of_freedom)
    standard_error = deviation * math.sqrt(1 / fold_count + 1 / degrees_of_freedom)
    margin = float(student_t(z_score(confidence), degrees_of_freedom)) * standard_error
    return _Gain(value=total, interval=(total - margin, total + margin))


def _mass_of(curve: Curve) -> float:
    """Return the mass of a curve's rows, of both classes."""
    return sum(runs.total for runs in curve.runs)


class _FoldCounter(AccumulatingReducer):
    """Counts each row under the key `group number * _FOLDS + fold`.

    A large group's number is its place in `large_keys`, and all other groups share the next number.
    `cluster_column` names the buckets of days or of units, which no fold may split. If the rows
    lack that column, they get their folds at random.
    """

    def __init__(
        self, reader: RowReader, empty: GroupedPR, large_keys: Sequence[Key], cluster_column: str
    ) -> None:
        super().__init__(reader, empty)
        self._cluster_column = cluster_column
        self._number_of_key = {key: number for number, key in enumerate(large_keys)}

    def read(self, raw_batch: RawBatch) -> Checked:
        """Check some rows, and replace each row's key with the key of its group and fold."""
        rows = super().read(raw_batch)
        [batch] = rows.batches
        keys = rows.keys
        assert keys is not None

        # Seeded by the rows, so that the gain is the same on every run.
        rng = rng_seeded_by(batch.scores)
        folds = rng.integers(_FOLDS, size=len(keys.codes))
        if self._cluster_column in batch.extras:
            # Every row has a key, but only the rows that were kept have a bucket.
            kept_rows = slice(None) if batch.kept is None else batch.kept
            folds[kept_rows] = batch.extras[self._cluster_column] % _FOLDS

        number_of_small = len(self._number_of_key)
        numbers = [self._number_of_key.get(key, number_of_small) for key in keys.values]
        codes = np.array(numbers, np.intp)[keys.codes] * _FOLDS + folds
        key_count = (number_of_small + 1) * _FOLDS
        return rows._replace(keys=Categorical(list(range(key_count)), codes))

    def merge(self, other: "_FoldCounter") -> None:
        self.pr._merge_unchecked(other.pr)
