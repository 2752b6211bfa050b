"""A threshold that was chosen for a goal, and all that follows from it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import datetime

import numpy as np

from streampr.analysis.measurement import MeasuredPoint, ScoreBand, labelling_keys
from streampr.analysis.policy import Policy, Rows
from streampr.analysis.prevalence import PrevalenceLimits
from streampr.analysis.result import Result
from streampr.analysis.tables import Fields, given
from streampr.curves.choice import ROUNDING, Goal
from streampr.curves.curve import Curve
from streampr.curves.intervals import Interval, z_score
from streampr.curves.point import OperatingPoint
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Key


@dataclass(frozen=True)
class BudgetUse:
    """How a threshold would have used a budget for each period."""

    limit: float
    periods: float
    """Those that have rows. A first or last one that the log has only part of counts in part."""
    mean_flagged: float
    periods_over: int
    worst_period: datetime
    worst_flagged: float
    flagged: Mapping[datetime, float] = field(repr=False)
    """By the start of the period. Rows that are acted on unseen are not among them."""

    @staticmethod
    def _of(limit: float, periods: float, parts: Iterable[tuple[datetime, float]]) -> "BudgetUse":
        flagged = defaultdict[datetime, float](float)
        for start, rows in sorted(parts):
            flagged[start] += rows
        worst, mean = max(flagged, key=flagged.__getitem__), sum(flagged.values()) / periods
        over = sum(each > limit * (1 + ROUNDING) for each in flagged.values())
        return BudgetUse(limit, periods, mean, over, worst, flagged[worst], dict(flagged))

    def _keys(self) -> Fields:
        return {name: value for name, value in vars(self).items() if name != "flagged"}


@dataclass(frozen=True)
class GroupTotals:
    """What the groups' own thresholds come to together."""

    flagged: float
    tp: float
    precision: float
    recall: float
    amount_caught: float | None
    cost: float | None
    budget: BudgetUse | None
    measure: str | None = None
    """What a shared budget is spent for: "positives caught", "amount caught" or "cost saved"."""
    small_groups: tuple[Key, ...] = ()
    """Those that have too few positives for a threshold of their own, and take the common one."""
    gain: float | None = None
    """Over the common threshold, on rows that were not used to choose. States have no such rows."""
    gain_interval: Interval | None = None

    @staticmethod
    def _of(groups: "Iterable[ThresholdChoice]") -> "GroupTotals":
        groups = list(groups)
        points = [own.point or own.curve.flagging_none() for own in groups]
        flagged, tp = sum(own.flagged or 0 for own in groups), sum(own.tp for own in points)
        ratios = (tp / (rows or math.nan) for rows in (flagged, tp + sum(p.fn for p in points)))
        amounts = [own.amount_caught for own in points]
        costs = [own._cost_at(point) for own, point in zip(groups, points, strict=True)]
        sums = (None if None in own else sum(filter(None, own)) for own in (amounts, costs))
        uses, use = [own.budget for own in groups if own.budget], None
        if uses:
            parts = (each for own in uses for each in own.flagged.items())
            use = BudgetUse._of(uses[0].limit, uses[0].periods, parts)
        return GroupTotals(flagged, tp, next(ratios), next(ratios), next(sums), next(sums), use)

    def _keys(self) -> Fields:
        small = len(self.small_groups) if self.measure else None
        budget = self.budget and self.budget._keys()
        return given(vars(self) | {"budget": budget, "small_groups": small})


@dataclass(frozen=True)
class ThresholdChoice(Result):
    """The result of `choose_threshold`."""

    point: MeasuredPoint | None
    """None if no threshold meets the goal, which without groups is an error."""
    reason: str | None
    """Why there is no `point`, or no `auto`."""
    curve: Curve
    rows: int
    skipped: int
    _: KW_ONLY
    policy: Policy = field(repr=False)
    confidence: float
    """The level of the intervals."""
    budget: BudgetUse | None = None
    auto: MeasuredPoint | None = None
    """With `auto_precision`, the point above which rows are acted on unseen."""
    review: ScoreBand | None = None
    """With `auto_precision`, the rows that `point` flags and `auto` does not."""
    prevalence_limits: PrevalenceLimits | None = None
    observed_prevalence: float | None = None
    """That of the log, if the figures are those at another."""
    groups: "dict[Key, ThresholdChoice] | None" = field(default=None, repr=False)
    together: GroupTotals | None = None
    """With groups and a budget."""

    @property
    def threshold(self) -> float | None:
        """That of the point."""
        return self.point.threshold if self.point else None

    @property
    def flagged(self) -> float | None:
        """The rows that the threshold flags, or their weight."""
        return self.curve.rows_flagged(self.point) if self.point else None

    @property
    def prevalence(self) -> float:
        """The share of positives at which the figures hold."""
        return self.curve.prevalence

    @property
    def cost(self) -> float | None:
        """That of the false alarms and the misses, if they were given costs."""
        return self._cost_at(self.point) if self.point else None

    @property
    def cost_without_flags(self) -> float | None:
        """That of missing every positive."""
        return self._cost_at(self.curve.flagging_none())

    def _cost_at(self, point: OperatingPoint) -> float | None:
        goal = self.policy.goal
        if goal.fp_cost is None or goal.fn_cost is None:
            return None
        missed = point.fn if point.amount_missed is None else point.amount_missed
        return goal.fp_cost * point.fp + goal.fn_cost * missed

    def _keys(self) -> Fields:
        keys = {"confidence": self.confidence, "observed_prevalence": self.observed_prevalence}
        totals = {"together": self.together and self.together._keys()}
        groups = self._keys_of(self.groups, ThresholdChoice._own_keys)
        return self._own_keys() | given(keys | totals) | groups

    def _own_keys(self) -> Fields:
        counts = {"rows": self.rows, "skipped": self.skipped, "prevalence": self.prevalence}
        counts |= labelling_keys(self.curve, self.skipped) | given({"reason": self.reason})
        if self.point is None:
            return counts | {"threshold": None}
        keys = self._point_keys()
        if self.review:
            keys |= {"auto": self.auto and self.auto._keys(), "review": vars(self.review)}
        return keys | given(vars(self.prevalence_limits) if self.prevalence_limits else {}) | counts

    def _point_keys(self) -> Fields:
        costs = ["cost", "cost_without_flags"] * (self.cost is not None)
        keys = {name: getattr(self, name) for name in ("flagged", *costs)}
        budget = given({"budget": self.budget and self.budget._keys()})
        return self.point._keys() | keys | budget if self.point else {}

    def _records(self) -> tuple[list[str], list[tuple[tuple[Key, ...], Fields]]]:
        return self.key_names, [(key, own._own_keys()) for key, own in self._by_group(self.groups)]


def chosen(rows: Rows, policy: Policy, confidence: float) -> ThresholdChoice:
    """Choose the upper threshold, if there is to be one, and then the one that meets the goal.

    The upper one flags no row that the goal would leave.
    """
    curve = rows.curve
    policy = policy.for_curve(curve)
    auto, why_no_auto = _best(curve, policy.auto) if policy.auto else (None, None)
    if policy.auto and auto is None:
        why_no_auto = f"{why_no_auto} {_labels_needed(curve, policy.auto)}".rstrip()
    while True:
        unseen = curve.rows_flagged(auto) if auto else 0.0
        point, reason = _best(curve, policy.goal_for(rows.periods, unseen))
        if point is None:
            counts = curve, rows.rows, rows.skipped
            return ThresholdChoice(None, reason, *counts, policy=policy, confidence=confidence)
        if policy.auto is None or (flagged := curve.rows_flagged(point)) >= unseen:
            break
        if auto and policy.goal == Goal():  # The best F1 is only a default, and gives way.
            point = auto
            break
        auto, why_no_auto = _best(curve, replace(policy.auto, max_flagged=flagged))
    return choice_of(point, rows, policy, confidence, auto, why_no_auto)


def choice_of(
    point: OperatingPoint,
    rows: Rows,
    policy: Policy,
    confidence: float,
    auto: OperatingPoint | None = None,
    reason: str | None = None,
) -> ThresholdChoice:
    curve, budget = rows.curve, None
    upper = auto or curve.flagging_none()
    if rows.by_period:
        reviewed = (
            (at, own.rows_flagged(point) - own.rows_flagged(upper)) for at, own in rows.by_period
        )
        budget = BudgetUse._of(policy.goal.max_flagged or 0.0, rows.periods, reviewed)
    return ThresholdChoice(
        MeasuredPoint._of(curve, point, confidence),
        reason,
        curve,
        rows.rows,
        rows.skipped,
        policy=policy,
        confidence=confidence,
        budget=budget,
        auto=MeasuredPoint._of(curve, auto, confidence) if auto else None,
        review=ScoreBand._of(curve, upper, point, confidence) if policy.auto else None,
    )


def _best(curve: Curve, goal: Goal) -> tuple[OperatingPoint | None, str | None]:
    """Return the best point, or why there is none."""
    try:
        return curve.choose(**vars(goal)), None
    except InputError as error:
        return None, error.cause


def _labels_needed(curve: Curve, goal: Goal) -> str:
    """Say how many labels above a threshold would show that it has the goal's precision.

    Wilson's lower limit reaches a precision t once n >= z² t (1 - t) / (p - t)², where p is the
    share of positives among n labels. The threshold that is nearest to that number is taken.
    """
    target = goal.min_precision or 0.0
    if target == 1:
        return "No number of labels can show a precision of 1."
    steps = curve.steps
    is_above = steps.precision() > target
    spread = z_score(goal.confidence) ** 2 * target * (1 - target)
    if not is_above.any():
        needed = math.ceil(spread / (1 - target) ** 2)
        return f"It would take about {needed:,} labels above a threshold, all of them positive."
    precisions = steps.precision()[is_above]
    needs = spread / (precisions - target) ** 2
    nearest = np.argmin(needs / (steps.tp + steps.fp)[is_above])
    threshold = curve.sign * float(steps.positives.scores[is_above][nearest])
    return (
        f"It would take about {math.ceil(needs[nearest]):,} labels of rows like those that the "
        f"threshold {threshold:.6g} flags, if {precisions[nearest]:.1%} of them are still positive."
    )
