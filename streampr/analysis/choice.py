"""A threshold that was chosen for a goal, and all that follows from it."""

import math
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property

from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.budget_use import BudgetUse, BudgetUses
from streampr.analysis.deciding import decision_of
from streampr.analysis.groups import Answers, GroupResults, curve_alone
from streampr.analysis.macro import ByClass, ClassCurves
from streampr.analysis.measurement import sampling_columns
from streampr.analysis.parts import Parted, Parts
from streampr.analysis.points import MeasuredPoint, MeasuredPoints, ScoreBand, ScoreBands
from streampr.analysis.policy import Chosen, Policy
from streampr.analysis.prevalence import Limits, PrevalenceLimits
from streampr.analysis.result import GroupedResult
from streampr.analysis.result_tables import (
    Columns,
    Fields,
    KeyedTable,
    null_unless,
    only_where,
    records,
    table_of,
    texts_at,
)
from streampr.curves.curve import Curve
from streampr.curves.intervals import Interval
from streampr.curves.point import Points
from streampr.decisions.decision import Decision
from streampr.inputs.arrays import Floats, Indices
from streampr.inputs.keys import Key
from streampr.inputs.labels import Label, LabelRule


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

    def _facts(self) -> Fields:
        facts = vars(self) | {"small_groups": len(self.small_groups) if self.measure else None}
        if self.budget is not None:
            facts["budget"] = {
                name: value for name, value in vars(self.budget).items() if name != "flagged"
            }
        return {name: value for name, value in facts.items() if value is not None}


@dataclass(frozen=True)
class ThresholdChoice(GroupedResult["Choices"]):
    """The result of `choose_threshold`."""

    point: MeasuredPoint | None
    """None if no threshold meets the goal, which without groups or classes is an error."""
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
    groups: "GroupResults[ThresholdChoice] | None" = field(default=None, repr=False)
    """A mapping from each group's key to its own choice."""
    together: GroupTotals | None = None
    """With groups and a budget."""
    classes: "dict[Label, ThresholdChoice] | None" = field(default=None, repr=False)
    """With several classes, each class's own choice. There is then no `point` for them all."""
    labels: LabelRule = field(default=LabelRule(), repr=False, compare=False)
    """What the labels and the scores were taken to mean."""

    def to_decision(self) -> Decision:
        """Return the thresholds as a `Decision`, which can be saved and applied to new scores."""
        goal: dict[str, object] = {**self.policy.arguments}
        if self.together is not None and self.together.measure:
            goal["share_budget"] = True
        if self.observed_prevalence is not None:
            goal["prevalence"] = self.prevalence
        return decision_of(
            self.to_dict(),
            goal=goal,
            labels=replace(self.labels, lower_is_positive=self.curve.lower_is_positive),
            grouping=self.grouping,
            origin=self.origin,
            source=self.source,
        )

    @property
    def threshold(self) -> float | None:
        """That of the point."""
        return self.point.threshold if self.point else None

    @property
    def flagged(self) -> float | None:
        """The rows that the threshold flags, or their weight."""
        return self._answers.points.flagged.item(self._index) if self.point else None

    @property
    def prevalence(self) -> float:
        """The share of positives at which the figures hold."""
        return self._answers.table.prevalence.item(self._index)

    @property
    def cost(self) -> float | None:
        """That of the false alarms and the misses, if they were given costs."""
        costs = self._answers.cost
        return None if costs is None or self.point is None else costs.item(self._index)

    @property
    def cost_without_flags(self) -> float | None:
        """That of missing every positive."""
        costs = self._answers.cost_without_flags
        return None if costs is None else costs.item(self._index)

    def _facts(self) -> Fields:
        facts = self._answers.fields(self._index) | {"confidence": self.confidence}
        if self.observed_prevalence is not None:
            facts["observed_prevalence"] = self.observed_prevalence
        if self.together is not None:
            facts["together"] = self.together._facts()
        return facts

    def _main_table(self) -> KeyedTable:
        if self.classes is None:
            return self._groups() or self._answers.one_row(self._index)
        names, keys, choices, places = self.by_class()
        return KeyedTable(names, keys, table_of(choices.columns()).take(places))

    def by_class(
        self, *, in_groups: bool = True
    ) -> "tuple[list[str], list[Key], Choices, Indices]":
        """Return the names of a key's parts, the keys of the classes, and where their choices are.

        If there are groups, those are the classes `in_groups`, or else those of all rows.
        """
        groups = self.group_columns if in_groups else None
        choices = self._answers if groups is None else groups
        assert isinstance(choices, ClassChoices)
        classes = choices.classes
        if groups is None:
            return ["class"], list(classes.labels), classes.answers, classes.places[self._index]
        keys = classes.keys_under(groups.curves.keys_in_order)
        places = classes.places[groups.curves.order].ravel()
        return [*self.key_names, "class"], keys, classes.answers, places


class Choices(Answers[ThresholdChoice]):
    """The figures of a threshold on each curve. One without a threshold flags nothing."""

    def __init__(
        self,
        parts: Parts,
        policy: Policy,
        chosen: Chosen,
        confidence: float,
        *,
        with_limits: bool = False,
    ) -> None:
        self._parts = parts
        self._with_limits = with_limits
        self.table = parts.curves.table
        self.policy = policy
        self.chosen = chosen
        self.points = chosen.points
        self.confidence = confidence
        self.measured = MeasuredPoints(self.table, chosen.points, confidence)
        self.auto = MeasuredPoints(self.table, chosen.upper, confidence) if policy.auto else None

    @staticmethod
    def made(
        parts: Parts, policy: Policy, confidence: float, *, with_limits: bool = False
    ) -> "Choices":
        """Choose each curve's threshold for a policy."""
        policy = policy.for_curves(parts.curves.table)
        chosen = policy.choose(parts)
        return Choices(parts, policy, chosen, confidence, with_limits=with_limits)

    @property
    def curves(self) -> KeyedCurves:
        return self._parts.curves

    @cached_property
    def budgets(self) -> Floats:
        """How many rows each curve may flag in all."""
        return self.policy.budgets(self._parts)

    @cached_property
    def cost(self) -> Floats | None:
        return self._cost_at(self.points)

    @cached_property
    def cost_without_flags(self) -> Floats | None:
        return self._cost_at(self.table.flagging_none())

    @cached_property
    def budget(self) -> BudgetUses | None:
        if (by_period := self._parts.by_period) is None:
            return None
        return by_period.use_of(self.policy.goal.max_flagged or 0.0, self.chosen.upper, self.points)

    @cached_property
    def review(self) -> ScoreBands | None:
        if self.auto is None:
            return None
        return ScoreBands.between(self.table, self.chosen.upper, self.points, self.confidence)

    @cached_property
    def limits(self) -> Limits | None:
        if not self._with_limits:
            return None
        budgets = None if self.policy.goal.max_flagged is None else self.budgets
        auto = (self.policy.auto, self.auto) if self.policy.auto and self.auto else None
        return Limits.of(self.policy.goal, self.measured, budgets, auto)

    def together(self) -> GroupTotals:
        points = self.points
        flagged = math.fsum(points.flagged.tolist())
        tp = math.fsum(points.tp.tolist())
        positives = tp + math.fsum(points.fn.tolist())
        return GroupTotals(
            flagged=flagged,
            tp=tp,
            precision=tp / (flagged or math.nan),
            recall=tp / (positives or math.nan),
            amount_caught=None if points.amount_caught is None else float(points.caught.sum()),
            cost=None if self.cost is None else float(self.cost.sum()),
            budget=None
            if self.budget is None
            else self.budget.together(self.chosen.has_point).at(0),
        )

    def row(self, index: int) -> ThresholdChoice:
        choice = ThresholdChoice(
            point=None,
            reason=self.chosen.reasons.get(index),
            curve=self.curves.curve(index),
            rows=self.curves.rows.item(index),
            skipped=self.curves.skipped.item(index),
            policy=self.policy,
            confidence=self.confidence,
            _answers=self,
            _index=index,
        )
        if not self.chosen.has_point[index]:
            return choice
        return replace(
            choice,
            point=self.measured.at(index),
            budget=None if self.budget is None else self.budget.at(index),
            auto=self.auto.at(index) if self.auto and self.chosen.has_upper[index] else None,
            review=None if self.review is None else self.review.at(index),
            prevalence_limits=None if self.limits is None else self.limits.at(index),
        )

    def alone(self, index: int) -> "Choices":
        parts = self._parts.alone(index)
        chosen = self.chosen.alone(index)
        return Choices(parts, self.policy, chosen, self.confidence, with_limits=self._with_limits)

    def point_columns(self) -> Columns:
        """Return the figures of the points. They apply only where `has_point` is true."""
        columns = self.measured.columns() | {"flagged": self.points.flagged}
        if self.policy.goal.max_fpr is not None:
            columns["false_positive_rate"] = self.points.false_positive_rate
        if self.cost is not None and self.cost_without_flags is not None:
            columns |= {"cost": self.cost, "cost_without_flags": self.cost_without_flags}
        if self.budget is not None:
            columns |= only_where(
                self.budget.has_periods, {"budget": records(self.budget.columns())}
            )
        return columns

    def reason_columns(self) -> Columns:
        reasons = texts_at(self.chosen.reasons, len(self.table))
        return only_where(reasons.is_valid().to_numpy(zero_copy_only=False), {"reason": reasons})

    def columns(self) -> Columns:
        has_point = self.chosen.has_point
        of_points = self.point_columns()
        if self.auto is not None and self.review is not None:
            of_points["auto"] = null_unless(self.chosen.has_upper, records(self.auto.columns()))
            of_points["review"] = records(self.review.columns())
        if self.limits is not None:
            of_points |= self.limits.columns()
        columns = only_where(has_point, of_points)
        columns["threshold"] = null_unless(has_point, self.points.threshold)
        columns["rows"] = self.curves.rows
        columns["skipped"] = self.curves.skipped
        columns["prevalence"] = self.table.prevalence
        return (
            columns
            | sampling_columns(self.curves, self.table.allows_for_days)
            | self.reason_columns()
        )

    def _cost_at(self, points: Points) -> Floats | None:
        goal = self.policy.goal
        if goal.fp_cost is None or goal.fn_cost is None:
            return None
        return goal.fp_cost * points.fp + goal.fn_cost * points.missed


class ClassChoices(Choices):
    """The choices of each class. The curves pool the classes, and have no threshold."""

    def __init__(self, pooled: KeyedCurves, classes: ByClass[Choices]) -> None:
        of_classes = classes.answers
        nothing = Chosen.nowhere(pooled.table)
        super().__init__(Parts(pooled), of_classes.policy, nothing, of_classes.confidence)
        self.classes = classes

    @staticmethod
    def of_classes(
        parted: Parted, pooled: KeyedCurves, classes: ClassCurves, policy: Policy, confidence: float
    ) -> "ClassChoices":
        parts = parted.classes_with_periods(pooled, classes)
        choices = Choices.made(parts, policy, confidence, with_limits=True)
        return ClassChoices(pooled, ByClass(classes.labels, choices, classes.places))

    def row(self, index: int) -> ThresholdChoice:
        return replace(super().row(index), classes=self.classes.rows(index))

    def alone(self, index: int) -> "ClassChoices":
        return ClassChoices(curve_alone(self.curves, index), self.classes.of_group(index))

    def columns(self) -> Columns:
        return {
            "rows": self.curves.rows,
            "skipped": self.curves.skipped,
            "classes": self.classes.column(),
        }
