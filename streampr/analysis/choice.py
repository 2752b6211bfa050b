"""The result of `choose_threshold`: a threshold for a goal, and all that follows from it.

`Choices` holds the figures of all the curves of a table, such as all groups, as arrays. A
`ThresholdChoice` is one curve's row of those arrays, as the user is given it. With a goal,
`compare` has `Choices` for each model too.
"""

import math
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property

from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.budget_use import BudgetUse, BudgetUses
from streampr.analysis.deciding import decision_of
from streampr.analysis.groups import Answers, GroupResults, curve_alone
from streampr.analysis.macro import ByClass, ClassCurves
from streampr.analysis.measurement import sampling_columns
from streampr.analysis.parts import CurvesWithPeriods, Parted
from streampr.analysis.points import MeasuredPoint, MeasuredPoints, ScoreBand, ScoreBands
from streampr.analysis.policy import ChosenPoints, Policy
from streampr.analysis.prevalence import PrevalenceLimitColumns, PrevalenceLimits, UpperThresholds
from streampr.analysis.result import GroupedResult
from streampr.analysis.result_tables import (
    Columns,
    Fields,
    KeyedTable,
    null_unless,
    only_where,
    record_column,
    table_of,
    text_column,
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
    """The figures of all groups together, when each group uses its own threshold."""

    flagged: float
    """The rows that are flagged in all groups, or their weight."""
    tp: float
    """The positives among the flagged rows."""
    precision: float
    recall: float
    amount_caught: float | None
    """The total amount of the flagged positives, if the rows have amounts."""
    cost: float | None
    """The total cost of the false alarms and the misses, if they were given costs."""
    budget: BudgetUse | None
    """What the groups flag together in each period, if there is a budget for each period."""
    measure: str | None = None
    """What a shared budget is spent for: "positives caught", "amount caught" or "cost saved"."""
    small_groups: tuple[Key, ...] = ()
    """With a shared budget, the groups that have too few positives for a threshold of their own.

    They take the common threshold, which was chosen on all rows.
    """
    gain: float | None = None
    """With a shared budget, how much more of the `measure` is achieved than at one threshold.

    It is measured on rows that were not used to choose the thresholds. That needs the logs, so it
    is None for a saved state.
    """
    gain_interval: Interval | None = None
    """The confidence interval of `gain`."""

    def _facts(self) -> Fields:
        """Return the fields for `--json`, without those that are None.

        The small groups are given as a count, and the budget without its count for each period.
        """
        facts = dict(vars(self))
        facts["small_groups"] = len(self.small_groups) if self.measure else None
        if self.budget is not None:
            facts["budget"] = {
                name: value for name, value in vars(self.budget).items() if name != "flagged"
            }
        return {name: value for name, value in facts.items() if value is not None}


@dataclass(frozen=True)
class ThresholdChoice(GroupedResult["Choices"]):
    """The result of `choose_threshold`."""

    point: MeasuredPoint | None
    """The chosen threshold and its figures.

    None if no threshold meets the goal, which without groups or classes is an error.
    """
    reason: str | None
    """Why there is no `point`, or no `auto`."""
    curve: Curve
    """The curve that the threshold was chosen on."""
    rows: int
    """The number of rows that were counted."""
    skipped: int
    """The number of rows that were left out, such as those without a label."""
    _: KW_ONLY
    policy: Policy = field(repr=False)
    """The goal that the threshold was chosen for."""
    confidence: float
    """The level of the intervals."""
    budget: BudgetUse | None = None
    """With a budget for each period, what the threshold flags in each period."""
    auto: MeasuredPoint | None = None
    """With `auto_precision`, the point above which rows are acted on without review."""
    review: ScoreBand | None = None
    """With `auto_precision`, the rows that `point` flags and `auto` does not."""
    prevalence_limits: PrevalenceLimits | None = None
    """How far the prevalence may move before the threshold misses its goal."""
    observed_prevalence: float | None = None
    """The log's prevalence, if `prevalence=` asked for the figures at another prevalence."""
    groups: "GroupResults[ThresholdChoice] | None" = field(default=None, repr=False)
    """A mapping from each group's key to that group's choice."""
    together: GroupTotals | None = None
    """With groups and a budget, the totals of all groups, each at its own threshold."""
    classes: "dict[Label, ThresholdChoice] | None" = field(default=None, repr=False)
    """With several classes, each class's choice. There is then no `point` for all classes."""
    labels: LabelRule = field(default=LabelRule(), repr=False, compare=False)
    """What the labels and the scores were taken to mean."""

    def to_decision(self) -> Decision:
        """Return the thresholds as a `Decision`, which can be saved and applied to new scores."""
        goal: dict[str, object] = {**self.policy.arguments}
        shares_budget = self.together is not None and self.together.measure is not None
        if shares_budget:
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
        """The chosen threshold, or None if there is no `point`."""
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
        """The total cost of the false alarms and the misses, if they were given costs."""
        costs = self._answers.cost
        if costs is None or self.point is None:
            return None
        return costs.item(self._index)

    @property
    def cost_without_flags(self) -> float | None:
        """The cost of flagging nothing, and so missing every positive, if costs were given."""
        costs = self._answers.cost_without_flags
        return None if costs is None else costs.item(self._index)

    def _facts(self) -> Fields:
        """Return this choice's figures, under the names that `--json` gives them."""
        facts = self._answers.fields(self._index) | {"confidence": self.confidence}
        if self.observed_prevalence is not None:
            facts["observed_prevalence"] = self.observed_prevalence
        if self.together is not None:
            facts["together"] = self.together._facts()
        return facts

    def _main_table(self) -> KeyedTable:
        """Return the table for `to_arrow`: a row for each class and group, or a single row."""
        if self.classes is None:
            return self._groups() or self._answers.table_of_one_curve(self._index)
        key_names, keys, choices, places = self.by_class()
        return KeyedTable(key_names, keys, table_of(choices.columns()).take(places))

    def by_class(
        self, *, in_groups: bool = True
    ) -> "tuple[list[str], list[Key], Choices, Indices]":
        """Return what is needed to lay out the classes' choices as a table.

        Args:
            in_groups: If there are groups, whether to list each class in each group. Otherwise
                the classes of all rows are listed.

        Returns:
            The names of the parts of a key, of which "class" is the last; the key of each line of
            the table; the classes' choices; and the place of each line among those choices.
        """
        groups = self.group_columns if in_groups else None
        choices = self._answers if groups is None else groups
        assert isinstance(choices, ClassChoices)
        classes = choices.classes
        if groups is None:
            return ["class"], list(classes.labels), classes.answers, classes.places[self._index]
        keys = classes.class_keys(groups.curves.keys_in_order)
        places = classes.places[groups.curves.order].ravel()
        return [*self.key_names, "class"], keys, classes.answers, places


class Choices(Answers[ThresholdChoice]):
    """The figures of a chosen threshold on each curve of a table, with an entry for each curve.

    A curve for which no threshold meets the goal has the figures of flagging nothing.
    """

    def __init__(
        self,
        rows: CurvesWithPeriods,
        policy: Policy,
        chosen: ChosenPoints,
        confidence: float,
        *,
        with_limits: bool = False,
    ) -> None:
        """Measure thresholds that are already chosen. `with_limits` adds the prevalence limits."""
        self._rows = rows
        self._with_limits = with_limits
        self.table = rows.curves.table
        self.policy = policy
        self.chosen = chosen
        self.points = chosen.points
        self.confidence = confidence
        self.measured = MeasuredPoints(self.table, chosen.points, confidence)
        """The chosen points with their intervals."""
        self.auto = MeasuredPoints(self.table, chosen.upper, confidence) if policy.auto else None
        """The upper points with their intervals, if the policy asks for upper thresholds."""

    @staticmethod
    def for_policy(
        rows: CurvesWithPeriods, policy: Policy, confidence: float, *, with_limits: bool = False
    ) -> "Choices":
        """Choose each curve's threshold for a policy, and measure it."""
        policy = policy.for_curves(rows.curves.table)
        chosen = policy.choose(rows)
        return Choices(rows, policy, chosen, confidence, with_limits=with_limits)

    @property
    def curves(self) -> KeyedCurves:
        return self._rows.curves

    @cached_property
    def budgets(self) -> Floats:
        """How many rows each curve may flag in all, which is infinite without a budget."""
        return self.policy.budgets(self._rows)

    @cached_property
    def cost(self) -> Floats | None:
        """Each curve's total cost at its threshold, or None if the goal has no costs."""
        return self._cost_at(self.points)

    @cached_property
    def cost_without_flags(self) -> Floats | None:
        """Each curve's cost of missing every positive, or None if the goal has no costs."""
        return self._cost_at(self.table.flagging_none())

    @cached_property
    def budget(self) -> BudgetUses | None:
        """What each threshold flags in each period, or None without a budget for each period."""
        by_period = self._rows.by_period
        if by_period is None:
            return None
        limit = self.policy.goal.max_flagged or 0.0
        return by_period.budget_use(limit, upper=self.chosen.upper, lower=self.points)

    @cached_property
    def review(self) -> ScoreBands | None:
        """The rows between each curve's two thresholds, or None without upper thresholds."""
        if self.auto is None:
            return None
        return ScoreBands.between(self.table, self.chosen.upper, self.points, self.confidence)

    @cached_property
    def limits(self) -> PrevalenceLimitColumns | None:
        """The prevalences at which each threshold would miss its goal, if they were asked for."""
        if not self._with_limits:
            return None
        budgets = None if self.policy.goal.max_flagged is None else self.budgets
        upper = None
        if self.policy.auto is not None and self.auto is not None:
            upper = UpperThresholds(goal=self.policy.auto, measured=self.auto)
        return PrevalenceLimitColumns.of(self.policy.goal, self.measured, budgets, upper)

    def together(self) -> GroupTotals:
        """Return the totals over all curves, each at its own threshold."""
        points = self.points
        flagged = math.fsum(points.flagged.tolist())
        tp = math.fsum(points.tp.tolist())
        positives = tp + math.fsum(points.fn.tolist())
        budget = None
        if self.budget is not None:
            budget = self.budget.together(self.chosen.has_point).at(0)
        return GroupTotals(
            flagged=flagged,
            tp=tp,
            precision=tp / flagged if flagged else math.nan,
            recall=tp / positives if positives else math.nan,
            amount_caught=None if points.amount_caught is None else float(points.caught.sum()),
            cost=None if self.cost is None else float(self.cost.sum()),
            budget=budget,
        )

    def row(self, index: int) -> ThresholdChoice:
        """Return one curve's choice. Without a threshold, it has only the curve and the reason."""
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
        auto = None
        if self.auto is not None and self.chosen.has_upper[index]:
            auto = self.auto.at(index)
        return replace(
            choice,
            point=self.measured.at(index),
            budget=None if self.budget is None else self.budget.at(index),
            auto=auto,
            review=None if self.review is None else self.review.at(index),
            prevalence_limits=None if self.limits is None else self.limits.at(index),
        )

    def alone(self, index: int) -> "Choices":
        """Return one curve's choice as a table that holds nothing of the other curves."""
        rows = self._rows.alone(index)
        chosen = self.chosen.alone(index)
        return Choices(rows, self.policy, chosen, self.confidence, with_limits=self._with_limits)

    def point_columns(self) -> Columns:
        """Return the figures of the chosen points. They apply only where `has_point` is true."""
        columns = self.measured.columns() | {"flagged": self.points.flagged}
        if self.policy.goal.max_fpr is not None:
            columns["false_positive_rate"] = self.points.false_positive_rate
        if self.cost is not None and self.cost_without_flags is not None:
            columns["cost"] = self.cost
            columns["cost_without_flags"] = self.cost_without_flags
        if self.budget is not None:
            budget_column: Columns = {"budget": record_column(self.budget.columns())}
            columns |= only_where(self.budget.has_periods, budget_column)
        return columns

    def reason_columns(self) -> Columns:
        """Return the column "reason", which only the curves that lack a threshold have."""
        reasons = text_column(self.chosen.reasons, len(self.table))
        has_reason = reasons.is_valid().to_numpy(zero_copy_only=False)
        return only_where(has_reason, {"reason": reasons})

    def columns(self) -> Columns:
        """Return all the figures, under the names that `--json` gives them."""
        point_columns = self.point_columns()
        if self.auto is not None and self.review is not None:
            point_columns["auto"] = null_unless(
                self.chosen.has_upper, record_column(self.auto.columns())
            )
            point_columns["review"] = record_column(self.review.columns())
        if self.limits is not None:
            point_columns |= self.limits.columns()

        # A curve without a threshold lacks the point's fields, but for a null "threshold".
        has_point = self.chosen.has_point
        columns = only_where(has_point, point_columns)
        columns["threshold"] = null_unless(has_point, self.points.threshold)
        columns["rows"] = self.curves.rows
        columns["skipped"] = self.curves.skipped
        columns["prevalence"] = self.table.prevalence
        columns |= sampling_columns(self.curves, self.table.allows_for_days)
        columns |= self.reason_columns()
        return columns

    def _cost_at(self, points: Points) -> Floats | None:
        """Return the cost of the false alarms and the misses at some points, if there are costs."""
        goal = self.policy.goal
        if goal.fp_cost is None or goal.fn_cost is None:
            return None
        return goal.fp_cost * points.fp + goal.fn_cost * points.missed


class ClassChoices(Choices):
    """The choices for a log of several classes, in all rows or in each group.

    The thresholds are in `classes`. This table's own curves pool the classes, and have none.
    """

    def __init__(self, pooled: KeyedCurves, classes: ByClass[Choices]) -> None:
        class_choices = classes.answers
        super().__init__(
            rows=CurvesWithPeriods(pooled),
            policy=class_choices.policy,
            chosen=ChosenPoints.without_thresholds(pooled.table),
            confidence=class_choices.confidence,
        )
        self.classes = classes

    @staticmethod
    def for_classes(
        parted: Parted, pooled: KeyedCurves, classes: ClassCurves, policy: Policy, confidence: float
    ) -> "ClassChoices":
        """Choose a threshold on each curve of `classes`. `pooled` has the same rows pooled."""
        rows = parted.classes_with_periods(pooled, classes)
        choices = Choices.for_policy(rows, policy, confidence, with_limits=True)
        by_class = ByClass(labels=classes.labels, answers=choices, places=classes.places)
        return ClassChoices(pooled, by_class)

    def row(self, index: int) -> ThresholdChoice:
        """Return one pooled curve's result, with each class's choice under `classes`."""
        return replace(super().row(index), classes=self.classes.results_in(index))

    def alone(self, index: int) -> "ClassChoices":
        """Return a table of one pooled curve and its classes."""
        return ClassChoices(curve_alone(self.curves, index), self.classes.of_group(index))

    def columns(self) -> Columns:
        """Return the counts of rows, and a list of the classes' figures, for each pooled curve."""
        return {
            "rows": self.curves.rows,
            "skipped": self.curves.skipped,
            "classes": self.classes.column(),
        }
