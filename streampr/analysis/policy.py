"""What a threshold is chosen for, and choosing it on every curve of a table.

A `Goal` holds the limits for one curve, with its budget as a plain number of rows. A `Policy` adds
what `choose_threshold`, `compare` and `check` need beyond that: a budget that is given for each
period or as a share of the rows, and the goal of an *upper threshold*. Rows above an upper
threshold are acted on automatically, so nobody reviews them and they use none of the budget.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streampr.analysis.parts import CurvesWithPeriods
from streampr.curves.choice import Goal
from streampr.curves.choosing import Refusals, not_refused
from streampr.curves.intervals import z_score
from streampr.curves.point import ONE_POINT, Points
from streampr.curves.table import CurveTable
from streampr.engine.budget import MemoryBudget
from streampr.engine.query import Query
from streampr.inputs.arrays import Bools, Floats
from streampr.inputs.errors import InputError, shown
from streampr.inputs.numbers import USUAL_CONFIDENCE, as_number, share_of_percentage


class ChosenPoints(NamedTuple):
    """The threshold and the upper threshold of each curve of a table."""

    points: Points
    """Each curve's point at its threshold. Where `has_point` is false, the point flags nothing."""
    has_point: Bools
    upper: Points
    """Each curve's point at its upper threshold. It applies where `has_upper` is true."""
    has_upper: Bools
    reasons: dict[int, str]
    """By the number of a curve, why it has no threshold, or else why it has no upper threshold.

    A curve without a point needs an entry if its choice is shown, as the text quotes it.
    """

    @staticmethod
    def fixed(table: CurveTable, points: Points) -> "ChosenPoints":
        """Wrap a point for each curve that was chosen elsewhere. No curve has an upper point.

        A point that flags nothing still counts as a point.
        """
        return ChosenPoints(
            points=points,
            has_point=np.ones(len(table), bool),
            upper=table.flagging_none(),
            has_upper=np.zeros(len(table), bool),
            reasons={},
        )

    @staticmethod
    def without_thresholds(table: CurveTable) -> "ChosenPoints":
        """Return the placeholder for curves that are not meant to get a threshold."""
        flagging_none = table.flagging_none()
        all_false = np.zeros(len(table), bool)
        return ChosenPoints(
            points=flagging_none,
            has_point=all_false,
            upper=flagging_none,
            has_upper=all_false,
            reasons={},
        )

    def alone(self, curve: int) -> "ChosenPoints":
        """Return only the points of one curve, which becomes curve 0."""
        place = np.array([curve])
        return ChosenPoints(
            points=self.points.take(place, ONE_POINT),
            has_point=self.has_point[place],
            upper=self.upper.take(place, ONE_POINT),
            has_upper=self.has_upper[place],
            reasons={0: self.reasons[curve]} if curve in self.reasons else {},
        )


@dataclass(frozen=True)
class Policy:
    """A goal, the unit of its budget, and the goal of any upper threshold."""

    goal: Goal
    period: str | None = None
    """The period that the goal's `max_flagged` is for, such as "1d". It then holds on average."""
    auto: Goal | None = None
    """The goal of an upper threshold, above which rows use none of the budget."""
    is_share: bool = False
    """Whether the goal's `max_flagged` is a share of the rows, and not a number of rows."""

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
        """Check the arguments of `choose_threshold`, and return the policy that they describe."""
        flag_limit = _parse_max_flagged(max_flagged)
        auto = None
        if auto_precision is not None:
            precision = as_number(auto_precision, "precision for automatic action", 0, 1, "[]")
            # Nobody sees these rows, so their precision has to be shown, and not just observed.
            level = USUAL_CONFIDENCE if confidence is None else confidence
            auto = Goal(min_precision=precision, confidence=level)
            if min_precision is None and min_recall is None:
                confidence = None  # The main goal has no minimum that the level could apply to.
        goal = Goal(
            min_precision=min_precision,
            min_recall=min_recall,
            max_flagged=flag_limit.limit,
            max_fpr=max_fpr,
            fp_cost=fp_cost,
            fn_cost=fn_cost,
            beta=beta,
            confidence=confidence,
        )
        return Policy(goal=goal, period=flag_limit.period, auto=auto, is_share=flag_limit.is_share)

    def for_curves(self, table: CurveTable) -> "Policy":
        """Return the policy to use on a table, which is stricter if negatives were down-sampled.

        A high threshold then flags few sampled negatives or none, whatever its true precision. So
        a minimum must hold at the lower end of its interval, even if no confidence was given.
        """
        if table.is_down_sampled and self.goal.has_minimum and self.goal.confidence is None:
            return replace(self, goal=replace(self.goal, confidence=USUAL_CONFIDENCE))
        return self

    def to_read(self, query: Query, *, is_shared: bool = False) -> tuple[Query, MemoryBudget]:
        """Return the query to read the log with, and the memory budget to read it under.

        With a budget of rows for each period, the returned query also groups by that period, which
        `Parted` undoes. `is_shared` says that the groups are to share one budget of rows.
        """
        if self.period and query.log.groups.every:
            cause = "A budget for each period has one threshold for all of them."
            raise InputError(cause, "Leave out `every=`.")
        # Groups from two passes have grids of their own, which another's threshold would cut.
        must_merge = bool(self.period) or is_shared
        memory_budget = MemoryBudget(to_merge=must_merge, every_point=self.goal.fills_budget)
        if self.period:
            query = query.but(every=self.period)
        return query, memory_budget

    @property
    def counts_all_rows(self) -> bool:
        """Whether the rows without a label count too, as they do for a budget."""
        return self.goal.max_flagged is not None

    def budgets(self, rows: CurvesWithPeriods) -> Floats:
        """Return how many rows each curve may flag in all, which is infinite without a budget."""
        if self.goal.max_flagged is None:
            return np.full(len(rows.curves), math.inf)
        return self.goal.max_flagged * self.budget_multipliers(rows)

    def budget_multipliers(self, rows: CurvesWithPeriods) -> Floats:
        """Return what `max_flagged` is multiplied by to give each curve's whole budget.

        That is the curve's scored rows for a share, its periods for a budget for each period, and
        otherwise 1.
        """
        return rows.curves.table.scored if self.is_share else rows.periods

    @property
    def arguments(self) -> dict[str, float | str]:
        """The keyword arguments of `choose_threshold` that give this policy."""
        arguments = {name: value for name, value in vars(self.goal).items() if value is not None}
        # Fifteen digits hide rounding errors, such as that of 100 * 0.07.
        if self.is_share:
            arguments["max_flagged"] = f"{100 * arguments['max_flagged']:.15g}%"
        elif self.period:
            arguments["max_flagged"] = f"{arguments['max_flagged']:.15g}/{self.period}"
        if self.auto is not None:
            arguments["auto_precision"] = self.auto.min_precision
            arguments["confidence"] = self.auto.confidence
        return arguments

    def goal_within(self, budget: float) -> Goal:
        """Return the goal for one curve, whose `max_flagged` is that curve's entry of `budgets`."""
        return replace(self.goal, max_flagged=None if math.isinf(budget) else budget)

    def choose(self, rows: CurvesWithPeriods) -> ChosenPoints:
        """Choose each curve's threshold, and its upper threshold if the policy asks for that."""
        table = rows.curves.table
        budgets = self.budgets(rows)
        if self.auto is not None:
            return _choose_with_upper_thresholds(table, self.goal, self.auto, budgets)
        points, refusals = table.choose(self.goal, budgets)
        return ChosenPoints(
            points=points,
            has_point=not_refused(refusals, len(table)),
            upper=table.flagging_none(),
            has_upper=np.zeros(len(table), bool),
            reasons=_reasons_of(refusals),
        )


def _choose_with_upper_thresholds(
    table: CurveTable, goal: Goal, auto: Goal, budgets: Floats
) -> ChosenPoints:
    """Choose each curve's upper threshold for `auto`, and its threshold for `goal`.

    The two depend on each other. The rows above the upper threshold use no budget, so they are
    added to what the goal may flag. But the upper threshold must flag no row that the goal's
    threshold leaves unflagged. Where it does, it is chosen again within the goal's rows, and then
    so is the goal's threshold. An upper threshold only ever rises, so this comes to an end.
    """
    upper_candidates = table.candidates(auto)
    upper, upper_refusals = table.choose(auto, candidates=upper_candidates)
    reasons = {
        curve: f"{reason} {_describe_labels_needed(table, curve, auto)}"
        for curve, reason in _reasons_of(upper_refusals).items()
    }
    candidates = table.candidates(goal, budgets + upper.flagged)
    upper_budgets = np.full(len(table), math.inf)
    while True:
        points, refusals = table.choose(goal, budgets + upper.flagged, candidates)
        has_point = not_refused(refusals, len(table))
        upper_flags_more = has_point & (points.flagged < upper.flagged)
        if not upper_flags_more.any():
            break
        if goal == Goal():  # The best F1 is only a default, so it gives way to the upper threshold.
            thresholds = np.where(upper_flags_more, upper.threshold, points.threshold)
            points = table.points(thresholds, points.inclusive, points.segments)
            break
        upper_budgets[upper_flags_more] = points.flagged[upper_flags_more]
        upper, upper_refusals = table.choose(auto, upper_budgets, upper_candidates)
        reasons = _reasons_of(upper_refusals) | reasons  # A curve keeps its first reason.
    return ChosenPoints(
        points=points,
        has_point=has_point,
        upper=upper,
        has_upper=has_point & not_refused(upper_refusals, len(table)),
        reasons=reasons | _reasons_of(refusals),
    )


def _reasons_of(refusals: Refusals) -> dict[int, str]:
    """Return the sentence that says why each refused curve got no threshold, by its number."""
    return {curve: error.cause for curve, error in refusals.items()}


def _describe_labels_needed(table: CurveTable, curve: int, goal: Goal) -> str:
    """Say how many labels above a threshold would show that it has the goal's precision.

    The lower limit of Wilson's interval reaches a precision t once n >= z² t (1 - t) / (p - t)²,
    where p is the share of positives among n labels. The sentence is about the threshold whose
    labels would have to grow by the smallest factor. If no threshold has p > t, it takes p = 1.
    """
    target = goal.min_precision or 0.0
    if target == 1:
        return "No number of labels can show a precision of 1."
    steps = table.steps
    segment = steps.segments.slice_of(curve)
    flagged = steps.tp[segment] + steps.fp[segment]
    precisions = steps.tp[segment] / flagged
    steps_above_target = np.flatnonzero(precisions > target)
    numerator = z_score(goal.confidence) ** 2 * target * (1 - target)
    if not len(steps_above_target):
        labels = math.ceil(numerator / (1 - target) ** 2)
        return f"It would take about {labels:,} labels above a threshold, all of them positive."

    labels_needed = numerator / (precisions[steps_above_target] - target) ** 2
    growth_needed = labels_needed / flagged[steps_above_target]
    nearest = growth_needed.argmin()
    labels = math.ceil(labels_needed[nearest])
    step = steps_above_target[nearest]
    threshold = table.sign * float(steps.positives.scores[segment][step])
    return (
        f"It would take about {labels:,} labels of rows like those that the "
        f"threshold {threshold:.6g} flags, if {precisions[step]:.1%} of them are still positive."
    )


class _FlagLimit(NamedTuple):
    """What `max_flagged` says: a number of rows, a number for each period, or a share."""

    limit: float | None
    """A number of rows or, if `is_share`, a share from 0 to 1. None without a budget."""
    period: str | None = None
    is_share: bool = False


def _parse_max_flagged(max_flagged: float | str | None) -> _FlagLimit:
    """Read a budget such as 500, "500/1d" or "5%". The period's text is checked later."""
    if not isinstance(max_flagged, str):
        return _FlagLimit(max_flagged)
    text = max_flagged.strip()
    number, slash, period = text.partition("/")
    period = period.strip()
    with suppress(ValueError):  # Text that is no number falls through to the error below.
        if text.endswith("%"):
            share = share_of_percentage(text)
            if 0 <= share <= 1:
                return _FlagLimit(share, is_share=True)
        elif not slash:
            return _FlagLimit(float(number))
        elif period:
            return _FlagLimit(float(number), period=period)
    raise InputError(f"{shown(max_flagged)} is no budget.", "Give one such as 500, 500/1d or 5%.")
