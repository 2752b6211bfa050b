"""Choosing a threshold for a goal, which may include a budget for each period."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Unpack

from streampr.accumulators.base import Accumulator
from streampr.analysis.doubts import warn_about
from streampr.analysis.measurement import MeasuredPoint, labelling_keys, require_two_classes
from streampr.analysis.question import asking
from streampr.analysis.result import Result
from streampr.analysis.tables import Fields
from streampr.curves.choice import ROUNDING, Goal
from streampr.curves.curve import Curve
from streampr.curves.point import OperatingPoint
from streampr.curves.reweighted import refuse_complaints
from streampr.engine.budget import Budget
from streampr.engine.states import rows_of
from streampr.inputs.errors import InputError, shown
from streampr.inputs.keys import Grouping, Key, key_of, parts_of
from streampr.options import QuestionOptions, with_options

_ByPeriod = list[tuple[datetime, Accumulator]]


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


@dataclass(frozen=True)
class ThresholdChoice(Result):
    """The result of `choose_threshold`."""

    point: MeasuredPoint | None
    """None if no threshold meets the goal, which without groups is an error."""
    reason: str | None
    """Why none does."""
    goal: Goal = field(repr=False)
    curve: Curve
    rows: int
    skipped: int
    budget: BudgetUse | None = None
    groups: "dict[Key, ThresholdChoice] | None" = field(default=None, repr=False)

    @property
    def threshold(self) -> float | None:
        """That of the point."""
        return self.point.threshold if self.point else None

    @property
    def confidence(self) -> float:
        """The level of the point's intervals."""
        return self.goal.confidence or 0.95

    @property
    def flagged(self) -> float | None:
        """The rows that the threshold flags, or their weight."""
        return self.point.tp + self.point.fp if self.point else None

    @property
    def cost(self) -> float | None:
        """That of the false alarms and the misses, if they were given costs."""
        return self._cost_at(self.point) if self.point else None

    @property
    def cost_without_flags(self) -> float | None:
        """That of missing every positive."""
        return self._cost_at(self.curve.at(self.curve.sign * math.inf, inclusive=False))

    def _cost_at(self, point: OperatingPoint) -> float | None:
        if self.goal.fp_cost is None or self.goal.fn_cost is None:
            return None
        missed = point.fn if point.amount_missed is None else point.amount_missed
        return self.goal.fp_cost * point.fp + self.goal.fn_cost * missed

    def _keys(self) -> Fields:
        groups = self._keys_of(self.groups, ThresholdChoice._own_keys)
        return self._own_keys() | {"confidence": self.confidence} | groups

    def _own_keys(self) -> Fields:
        counts = {"rows": self.rows, "skipped": self.skipped}
        counts |= labelling_keys(self.curve, self.skipped)
        if self.point is None:
            return counts | {"threshold": None, "reason": self.reason}
        names = ["flagged", *["cost", "cost_without_flags"] * (self.cost is not None)]
        budget = {"budget": vars(self.budget)} if self.budget else {}
        return self.point._keys() | {name: getattr(self, name) for name in names} | counts | budget

    def _records(self) -> tuple[list[str], list[tuple[tuple[Key, ...], Fields]]]:
        return self.key_names, [(key, own._own_keys()) for key, own in self._by_group(self.groups)]


@with_options(QuestionOptions)
def choose_threshold(
    source: object,
    *,
    min_precision: float | None = None,
    min_recall: float | None = None,
    max_flagged: float | str | None = None,
    fp_cost: float | None = None,
    fn_cost: float | None = None,
    beta: float | None = None,
    confidence: float | None = None,
    **options: Unpack[QuestionOptions],
) -> ThresholdChoice:
    """Choose a threshold: the one with the best F1, unless another goal is given.

    The three limits combine with each other, and with the costs or `beta`. With `by` or `every`,
    each group gets a threshold too.

    Args:
        source: Logs, state files or accumulators, as for `evaluate`.
        min_precision: Find the most recall at this precision or more.
        min_recall: Find the most precision at this recall or more.
        max_flagged: Flag no more rows than this. 500/1d allows so many a day, on average.
        fp_cost: Find the least total cost, with this cost for a false alarm.
        fn_cost: The cost of a miss or, with amounts, of each unit of amount that is missed.
        beta: Find the best F-beta.
        confidence: Hold a minimum at the lower end of its interval at this level.
        **options: Any option of `Log`.

    >>> log = {"label": [1, 0, 1], "score": [0.9, 0.6, 0.3]}
    >>> choice = choose_threshold(log, fp_cost=5, fn_cost=1)
    >>> choice.threshold, choice.cost, choice.cost_without_flags
    (0.9, 1.0, 2.0)
    """
    most, period = _budget(max_flagged)
    goal = Goal(min_precision, min_recall, most, fp_cost, fn_cost, beta, confidence)
    with asking(source, options) as question:
        query = question.query
        if period and query.options["every"]:
            cause = "A budget for each period has one threshold for all of them."
            raise InputError(cause, "Leave out `every=`.")
        budget = Budget(to_merge=bool(period and query.grouping), every_point=goal.fills_budget)
        pr: Any
        pr, counts = rows_of(query.but(every=period) if period else query, budget)
        require_two_classes(pr)
        if period:
            result = _by_period(pr, goal, query.grouping)
        else:
            groups = (
                {key: _chosen(own, goal) for key, own in pr.items()} if query.grouping else None
            )
            result = replace(
                _chosen(pr, goal), groups=groups, grouping=query.grouping and pr.traits.grouping
            )
        parts = list((result.groups or {}).values())
        if all(own.point is None for own in (result, *parts)):
            refuse_complaints(result.curve)
            raise InputError(str(result.reason))
        warn_about(result.curve, result.rows, [own.curve for own in parts])
        return question.answered(result, pr.origin, counts)


def _budget(max_flagged: float | str | None) -> tuple[float | None, str | None]:
    """Return the number of rows, and their period if they have one."""
    if not isinstance(max_flagged, str):
        return max_flagged, None
    number, slash, period = max_flagged.partition("/")
    with suppress(ValueError):
        if not slash or period.strip():
            return float(number), period or None
    raise InputError(f"{shown(max_flagged)} is no budget.", "Give one such as 500 or 500/1d.")


def _chosen(pr: Accumulator, goal: Goal) -> ThresholdChoice:
    curve, point, reason = pr.curve(), None, None
    try:
        point = MeasuredPoint._of(curve, curve.choose(**vars(goal)), goal.confidence or 0.95)
    except InputError as error:
        reason = error.cause
    return ThresholdChoice(point, reason, goal, curve, pr.rows, pr.skipped)


def _by_period(pr: Any, goal: Goal, grouping: Grouping | None) -> ThresholdChoice:
    """Choose within a budget that holds on average. The last part of each key is a period."""
    keys = {key: key_of(parts_of(key)[:-1]) for key, member in pr.items() if member.rows}
    periods = defaultdict[Key, _ByPeriod](list)
    for key, group in keys.items():
        periods[group].append((parts_of(key)[-1], pr[key]))
    count = pr.origin.traffic.periods(len({parts_of(key)[-1] for key in keys}))
    result = _within(pr, [each for own in periods.values() for each in own], count, goal)
    if grouping is None:
        return result
    totals = pr.regrouped(grouping, keys).items()
    groups = {key: _within(total, periods[key], count, goal) for key, total in totals}
    return replace(result, groups=groups, grouping=grouping)


def _within(pr: Accumulator, periods: _ByPeriod, count: float, goal: Goal) -> ThresholdChoice:
    limit = goal.max_flagged or 0.0
    choice = _chosen(pr, replace(goal, max_flagged=limit * count))
    if choice.point is None or not periods:
        return choice
    flagged = defaultdict[datetime, float](float)
    for start, member in periods:
        point = member.curve().at(choice.point.threshold, inclusive=choice.point.inclusive)
        flagged[start] += point.tp + point.fp
    worst, mean = max(sorted(flagged), key=flagged.__getitem__), sum(flagged.values()) / count
    over = sum(each > limit * (1 + ROUNDING) for each in flagged.values())
    return replace(choice, budget=BudgetUse(limit, count, mean, over, worst, flagged[worst]))
