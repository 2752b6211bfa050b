"""What a threshold is chosen for: a goal, its period, and perhaps an upper threshold."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streampr.analysis.parts import Parts
from streampr.curves.choice import Goal
from streampr.curves.choosing import Refusals
from streampr.curves.intervals import z_score
from streampr.curves.point import ONE_POINT, Points
from streampr.curves.table import CurveTable
from streampr.engine.budget import Budget
from streampr.engine.query import Query
from streampr.inputs.arrays import Bools, Floats
from streampr.inputs.errors import InputError, shown
from streampr.inputs.numbers import USUAL_CONFIDENCE, as_number, share_of_percentage


class Chosen(NamedTuple):
    """A threshold for each curve, and an upper one. Where one is lacking, it flags nothing."""

    points: Points
    has_point: Bools
    upper: Points
    has_upper: Bools
    reasons: dict[int, str]
    """Why a curve has no threshold, or else no upper one."""

    @staticmethod
    def at(table: CurveTable, points: Points) -> "Chosen":
        """Take thresholds that were settled elsewhere."""
        everywhere = np.ones(len(table), bool)
        return Chosen(points, everywhere, table.flagging_none(), ~everywhere, {})

    @staticmethod
    def nowhere(table: CurveTable) -> "Chosen":
        """Stand for curves that are not to have a threshold."""
        nothing = table.flagging_none()
        has_none = np.zeros(len(table), bool)
        return Chosen(nothing, has_none, nothing, has_none, {})

    def alone(self, curve: int) -> "Chosen":
        place = np.array([curve])
        return Chosen(
            points=self.points.take(place, ONE_POINT),
            has_point=self.has_point[place],
            upper=self.upper.take(place, ONE_POINT),
            has_upper=self.has_upper[place],
            reasons={0: self.reasons[curve]} if curve in self.reasons else {},
        )


@dataclass(frozen=True)
class Policy:
    goal: Goal
    period: str | None = None
    """That of the goal's `max_flagged`, which then holds on average."""
    auto: Goal | None = None
    """The goal of an upper threshold, above which rows use none of the budget."""
    is_share: bool = False
    """Whether the goal's `max_flagged` is a share of the rows."""

    @staticmethod
    def of(
        *,
        min_precision: float | None = None,
        min_recall: float | None = None,
        max_flagged: float | str | None = None,
        max_fpr: float | None = None,
        fp_cost: float | None = None,
        fn_cost: float | None = None,
        beta: float | None = None,
        auto_precision: float | None = None,
        confidence: float | None = None,
    ) -> "Policy":
        """Check the arguments of `choose_threshold`."""
        limit = _FlagLimit.of(max_flagged)
        auto = None
        if auto_precision is not None:
            precision = as_number(auto_precision, "precision for automatic action", 0, 1, "[]")
            # Nobody sees these rows, so their precision has to be shown, and not just observed.
            level = USUAL_CONFIDENCE if confidence is None else confidence
            auto = Goal(min_precision=precision, confidence=level)
            if min_precision is None and min_recall is None:
                confidence = None
        goal = Goal(
            min_precision=min_precision,
            min_recall=min_recall,
            max_flagged=limit.most,
            max_fpr=max_fpr,
            fp_cost=fp_cost,
            fn_cost=fn_cost,
            beta=beta,
            confidence=confidence,
        )
        return Policy(goal, limit.period, auto, limit.is_share)

    def for_curves(self, table: CurveTable) -> "Policy":
        """Return the policy with its minimums held by their intervals, if negatives were dropped.

        A high threshold then flags few sampled negatives or none, whatever its true precision.
        """
        if table.is_down_sampled and self.goal.has_minimum and self.goal.confidence is None:
            return replace(self, goal=replace(self.goal, confidence=USUAL_CONFIDENCE))
        return self

    def to_read(self, query: Query, *, is_shared: bool = False) -> tuple[Query, Budget]:
        """Return the query whose accumulator `Parted` takes, and what that has to allow for."""
        if self.period and query.log.groups.every:
            cause = "A budget for each period has one threshold for all of them."
            raise InputError(cause, "Leave out `every=`.")
        # Groups from two passes have grids of their own, which another's threshold would cut.
        to_merge = bool(self.period) or is_shared
        budget = Budget(to_merge=to_merge, every_point=self.goal.fills_budget)
        return query.but(every=self.period) if self.period else query, budget

    @property
    def counts_all_rows(self) -> bool:
        """Whether the rows without a label count too, as they do for a budget."""
        return self.goal.max_flagged is not None

    def budgets(self, parts: Parts) -> Floats:
        """Return how many rows each curve may flag in all, which is infinite without a budget."""
        if self.goal.max_flagged is None:
            return np.full(len(parts.curves), math.inf)
        return self.goal.max_flagged * self.times_budgeted(parts)

    def times_budgeted(self, parts: Parts) -> Floats:
        """Return how often each curve gets `max_flagged`: once, in each period, or for each row."""
        return parts.curves.table.scored if self.is_share else parts.periods

    @property
    def arguments(self) -> dict[str, float | str]:
        """Those that give this policy, by their names in `choose_threshold`."""
        arguments = {name: value for name, value in vars(self.goal).items() if value is not None}
        if self.is_share:
            arguments["max_flagged"] = f"{100 * arguments['max_flagged']:.15g}%"
        elif self.period:
            arguments["max_flagged"] = f"{arguments['max_flagged']:.15g}/{self.period}"
        if self.auto is not None:
            arguments["auto_precision"] = self.auto.min_precision
            arguments["confidence"] = self.auto.confidence
        return arguments

    def goal_within(self, budget: float) -> Goal:
        """Return the goal of one curve, given its whole budget."""
        return replace(self.goal, max_flagged=None if math.isinf(budget) else budget)

    def choose(self, parts: Parts) -> Chosen:
        """Choose any upper thresholds, and then the thresholds that meet the goal."""
        table = parts.curves.table
        budgets = self.budgets(parts)
        if self.auto is not None:
            return _with_upper_thresholds(table, self.goal, self.auto, budgets)
        points, refusals = table.choose(self.goal, budgets)
        has_point = _not_refused(refusals, len(table))
        none = np.zeros(len(table), bool)
        return Chosen(points, has_point, table.flagging_none(), none, _causes(refusals))


def _with_upper_thresholds(table: CurveTable, goal: Goal, auto: Goal, budgets: Floats) -> Chosen:
    """An upper threshold flags no row that the goal would leave. Its rows use no budget."""
    upper_candidates = table.candidates(auto)
    upper, why_no_upper = table.choose(auto, candidates=upper_candidates)
    reasons = {
        curve: f"{cause} {_labels_needed(table, curve, auto)}"
        for curve, cause in _causes(why_no_upper).items()
    }
    candidates = table.candidates(goal, budgets + upper.flagged)
    upper_budgets = np.full(len(table), math.inf)
    while True:
        points, refusals = table.choose(goal, budgets + upper.flagged, candidates)
        has_point = _not_refused(refusals, len(table))
        flags_too_few = has_point & (points.flagged < upper.flagged)
        if not flags_too_few.any():
            break
        if goal == Goal():  # The best F1 is only a default, and gives way.
            thresholds = np.where(flags_too_few, upper.threshold, points.threshold)
            points = table.points(thresholds, points.inclusive, points.segments)
            break
        upper_budgets[flags_too_few] = points.flagged[flags_too_few]
        upper, why_no_upper = table.choose(auto, upper_budgets, upper_candidates)
        reasons = _causes(why_no_upper) | reasons
    has_upper = has_point & _not_refused(why_no_upper, len(table))
    return Chosen(points, has_point, upper, has_upper, reasons | _causes(refusals))


def _not_refused(refusals: Refusals, count: int) -> Bools:
    mask = np.ones(count, bool)
    mask[list(refusals)] = False
    return mask


def _causes(refusals: Refusals) -> dict[int, str]:
    return {curve: error.cause for curve, error in refusals.items()}


def _labels_needed(table: CurveTable, curve: int, goal: Goal) -> str:
    """Say how many labels above a threshold would show that it has the goal's precision.

    Wilson's lower limit reaches a precision t once n >= z² t (1 - t) / (p - t)², where p is the
    share of positives among n labels. The threshold that is nearest to that number is taken.
    """
    target = goal.min_precision or 0.0
    if target == 1:
        return "No number of labels can show a precision of 1."
    steps = table.steps
    part = steps.segments.slice_of(curve)
    flagged = steps.tp[part] + steps.fp[part]
    precisions = steps.tp[part] / flagged
    (above,) = (precisions > target).nonzero()
    spread = z_score(goal.confidence) ** 2 * target * (1 - target)
    if not len(above):
        needed = math.ceil(spread / (1 - target) ** 2)
        return f"It would take about {needed:,} labels above a threshold, all of them positive."
    needs = spread / (precisions[above] - target) ** 2
    nearest = (needs / flagged[above]).argmin()
    step = above[nearest]
    threshold = table.sign * float(steps.positives.scores[part][step])
    return (
        f"It would take about {math.ceil(needs[nearest]):,} labels of rows like those that the "
        f"threshold {threshold:.6g} flags, if {precisions[step]:.1%} of them are still positive."
    )


class _FlagLimit(NamedTuple):
    """What `max_flagged` says: a number of rows, a number for each period, or a share."""

    most: float | None
    period: str | None = None
    is_share: bool = False

    @staticmethod
    def of(max_flagged: float | str | None) -> "_FlagLimit":
        if not isinstance(max_flagged, str):
            return _FlagLimit(max_flagged)
        text = max_flagged.strip()
        number, slash, period = text.partition("/")
        with suppress(ValueError):
            if text.endswith("%"):
                share = share_of_percentage(text)
                if 0 <= share <= 1:
                    return _FlagLimit(share, is_share=True)
            elif not slash or period.strip():
                return _FlagLimit(float(number), period.strip() or None)
        raise InputError(
            f"{shown(max_flagged)} is no budget.", "Give one such as 500, 500/1d or 5%."
        )
