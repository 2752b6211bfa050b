"""`check(decision=...)`: how to read new rows for a saved decision, and what its goal requires.

A `Decision` has the thresholds that `choose_threshold` chose, as a `Rule` for each group and class,
and the goal that they were chosen for. Here each limit of that goal becomes a `Criterion` on the
new rows, at the saved thresholds. A rule may also have an *auto* threshold, above which rows are
acted on without a review, and so use none of the budget.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.macro import ClassCurves
from streampr.analysis.parts import CurvesWithPeriods, Parted
from streampr.analysis.policy import Policy
from streampr.analysis.queries import as_rankings
from streampr.analysis.requirements import Criterion, precision_criterion, recall_criterion
from streampr.columns.classes import class_named
from streampr.curves.intervals import Intervals
from streampr.curves.point import Points, share_of
from streampr.curves.segments import Segments
from streampr.curves.table import CurveTable
from streampr.decisions.decision import Decision
from streampr.decisions.rules import Rule, thresholds_of
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.labels import Label
from streampr.options import QuestionOptions
from streampr.sources.log import Log

_SCORE_AND_WEIGHT_OPTIONS = ("class_scores", "multilabel", "predicted", "weight")
"""The recorded options that the new rows always need, unless the user gives them again."""
_LABEL_OPTIONS = ("label", "pos_label", "min_label", "ignore_label")
"""The recorded options that say nothing of a log whose labels are only a list of the positives."""
_OPTIONS_THAT_USE_TIMES = frozenset(["since", "until", "every", "maturity", "as_of"])


@dataclass(frozen=True)
class DecisionCheck:
    """A saved decision, and the goal that new rows are held to."""

    decision: Decision
    policy: Policy
    """The decision's goal, with any minimum that the check was given in place of its own."""
    shares_budget: bool
    """Whether the budget is for all groups together, and not for each group."""

    @staticmethod
    def from_arguments(
        decision: object, min_precision: float | None, min_recall: float | None
    ) -> "DecisionCheck":
        """Load and check the arguments of `check` that have these names."""
        if isinstance(decision, str | os.PathLike):
            decision = Decision.load(decision)
        if not isinstance(decision, Decision):
            remedy = "Give the file that `threshold --save` wrote, or a `Decision`."
            raise InputError(f"{shown(decision)} is no decision.", remedy)

        goal = dict(decision.goal)
        if min_precision is not None:
            goal["min_precision"] = min_precision
        if min_recall is not None:
            goal["min_recall"] = min_recall
        shares_budget = bool(goal.pop("share_budget", False))
        # These two bore on the choice. The new rows have their own prevalence and sampling error.
        goal.pop("prevalence", None)
        goal.pop("confidence", None)
        try:
            policy = Policy.of(**goal)
        except TypeError:
            cause = f"The decision's goal is not valid: {listed(goal)}."
            raise InputError(cause, "Write the decision again with `threshold --save`.") from None

        limits = goal.keys() - {"beta"}
        if all(rule.auto_threshold is None for rule in _all_rules(decision)):
            limits.discard("auto_precision")
        if not limits:
            raise InputError(
                "The decision was chosen for the best F-score, which sets no limit to check.",
                "Give `min_precision=` or `min_recall=`, which are then held at its thresholds.",
            )
        return DecisionCheck(decision=decision, policy=policy, shares_budget=shares_budget)

    def complete_options(
        self, source: object, given: QuestionOptions, *, with_intervals: bool
    ) -> QuestionOptions:
        """Return the user's options for the new rows, completed by those that the decision records.

        A column that the user names, in `given` or in a `Log`, takes precedence. The rows are
        grouped as the decision is, and then by any further columns of the user's.
        """
        output_names = {"report", "plot", "table"}
        log_options = {name: value for name, value in given.items() if name not in output_names}
        log = Log.of(source, log_options)
        options = self._recorded_options(log, with_intervals=with_intervals)
        options |= self._grouping_options(log)
        remaining = {name: value for name, value in given.items() if name not in options}
        return cast(QuestionOptions, remaining | options)

    def _recorded_options(self, log: Log, *, with_intervals: bool) -> dict[str, Any]:
        """Return the decision's options that the check needs, and that the user's log lacks.

        The new rows need not have amounts, units or times unless something uses them.
        """
        needed = list(_SCORE_AND_WEIGHT_OPTIONS)
        if "positives" not in log.given:
            needed += _LABEL_OPTIONS
        if self.policy.goal.fp_cost is not None:
            needed.append("amounts")
        if with_intervals:
            needed.append("units")
        user_needs_times = not _OPTIONS_THAT_USE_TIMES.isdisjoint(log.given)
        if with_intervals or self.policy.period or user_needs_times:
            needed += ["time", "timezone"]

        recorded = self.decision.chosen_on.get("options", {})
        options = {name: recorded[name] for name in needed if name in recorded}
        options["score"] = self.decision.score
        options["lower_is_positive"] = self.decision.lower_is_positive
        options = {name: value for name, value in options.items() if name not in log.given}
        if "class_scores" in log.given:
            options.pop("score", None)
        if "multilabel" in options:
            options["multilabel"] = True  # An origin records it as text.
        return options

    def _grouping_options(self, log: Log) -> dict[str, object]:
        """Return `by` and `bins`, with the decision's columns first, as `Decision.rules_of` needs.

        Raise if the user's groups cannot be judged by the decision.
        """
        decision = self.decision
        decision_columns = {name.casefold() for name in decision.by}
        further_columns = [
            name for name in log.groups.by if name.casefold() not in decision_columns
        ]
        if any(ranges.column.casefold() in decision_columns for ranges in log.groups.bins):
            raise InputError("The decision has its own groups.", "Leave those out of `bins=`.")
        splits_groups = bool(further_columns or log.groups.bins or log.groups.every)
        if splits_groups and self._has_budget_for_each_group:
            raise InputError(
                f"Each group by {listed(decision.by)} has one budget, which says nothing of how "
                "many rows a part of that group may flag.",
                "Leave out `by=`, `bins=` and `every=`.",
            )
        return {
            "by": [*decision.by, *further_columns] or None,
            "bins": [*decision.grouping.ranges, *log.groups.bins] or None,
        }

    @property
    def _has_budget_for_each_group(self) -> bool:
        """Whether each of the decision's groups may flag a certain number of rows.

        A share does not count: if each part of a group keeps to a share, so does the group.
        """
        is_a_number = self.policy.goal.max_flagged is not None and not self.policy.is_share
        return is_a_number and bool(self.decision.by) and not self.shares_budget

    @property
    def all_thresholds(self) -> list[float]:
        """Every distinct threshold, auto ones included, which a histogram has to keep exact."""
        rules = _all_rules(self.decision)
        thresholds = np.append(thresholds_of(rules), thresholds_of(rules, auto=True))
        return list(np.unique(thresholds[~np.isnan(thresholds)]).tolist())

    def require_fit(self, pr: Accumulator) -> None:
        """Raise unless the rows are of the kind that the thresholds were chosen on."""
        decision = self.decision
        if as_rankings(pr) is not None:
            raise InputError(
                "The state holds rankings, and a decision is for rows that are not ranked.",
                "Check the logs, or a state that was saved without `query=`.",
            )
        if bool(pr.classes) != bool(decision.classes):
            kind = "several classes" if decision.classes else "one score for each row"
            raise InputError(
                f"The decision is for {kind}, and these rows are not.",
                "Read the rows with the same kind of scores as the decision was chosen on.",
            )
        if pr._rule.lower_is_positive != decision.lower_is_positive:
            side = "low" if decision.lower_is_positive else "high"
            raise InputError(
                f"The decision flags {side} scores, and these rows flag the others.",
                "Read the rows with the same `lower_is_positive=` as the decision was chosen with.",
            )
        rate = decision.chosen_on.get("options", {}).get("negative_rate", 1)
        if rate != 1 and pr._rule.negative_rate is None:
            raise InputError(
                f"The decision's rows kept {rate:g} of their negatives.",
                f"Say what these rows kept, as with `negative_rate={rate:g}` or `negative_rate=1`.",
            )

    def criteria(self, parted: Parted, curves: KeyedCurves) -> list[Criterion]:
        """Return what the goal requires of the curve of all rows, or of the groups' curves."""
        if self.decision.classes:
            return []  # Each class is judged, and they have no threshold together.
        if curves.is_all_rows and self.decision.by:
            # The groups have their own thresholds, so only a shared budget is about all rows.
            return self._criteria_of_shared_budget(parted) if self.shares_budget else []
        rules = self._rule_of_each_curve(curves)
        return self._criteria_at_rules(
            curves.table, rules, budget_rows=partial(_rows_of_budget, parted, curves)
        )

    def criteria_of_classes(
        self, parted: Parted, pooled: KeyedCurves, classes: ClassCurves
    ) -> list[Criterion]:
        """Return what the goal requires of each class's curve.

        `pooled` is the curve of all rows or the groups' curves, and `classes` has the same rows.
        """
        if pooled.is_all_rows and self.decision.by:
            return []  # The groups have their own thresholds.
        places_in_decision = [self._place_of_class(label) for label in classes.labels]
        rule_of_curve: dict[int, Rule] = {}
        for key, class_curves in zip(pooled.keys, classes.places.tolist(), strict=True):
            group_rules = self.decision.rules_of(key)
            for curve, place in zip(class_curves, places_in_decision, strict=True):
                rule_of_curve[curve] = group_rules[place]
        rules = [rule_of_curve[curve] for curve in range(len(classes.curves))]
        return self._criteria_at_rules(
            classes.curves.table, rules, budget_rows=partial(_class_rows_of_budget, parted, pooled)
        )

    def _rule_of_each_curve(self, curves: KeyedCurves) -> list[Rule]:
        """Return each curve's rule, for a decision without classes, which has one for a group."""
        return [self.decision.rules_of(key)[0] for key in curves.keys]

    def _place_of_class(self, label: Label) -> int:
        """Return the place of a class among the decision's classes, or raise if it lacks it."""
        try:
            return class_named(label, self.decision.classes)
        except InputError:
            cause = f"The decision has no threshold for the class {shown(label)}."
            raise InputError(cause, f"Its classes are {listed(self.decision.classes)}.") from None

    def _criteria_at_rules(
        self, table: CurveTable, rules: Sequence[Rule], budget_rows: Callable[[], CurvesWithPeriods]
    ) -> list[Criterion]:
        """Return a criterion for each limit of the goal, given a rule for each curve of a table.

        `budget_rows` returns the same curves with their unlabelled rows, which a budget counts too.
        It is called only if there is a budget, as it has to build those curves.
        """
        goal = self.policy.goal
        points = _points_at_rules(table, rules)
        criteria = []
        if goal.min_precision is not None:
            criteria.append(precision_criterion(goal.min_precision, table, points))
        if goal.min_recall is not None:
            criteria.append(recall_criterion(goal.min_recall, table, points))
        if goal.max_fpr is not None:
            highest_rate = table.with_bins_flagged(points).false_positive_rate
            rates = Intervals(low=points.false_positive_rate, high=highest_rate)
            criteria.append(_criterion_on_counts("max_fpr", goal.max_fpr, rates))
        if goal.max_flagged is not None and not self.shares_budget:
            rows = budget_rows()
            criteria.append(self._budget_criterion(_rows_reviewed(rows.curves.table, rules), rows))
        if goal.fp_cost is not None and not self.shares_budget:
            cost_saved = self._cost_saved(table, points)
            criteria.append(_criterion_on_counts("min_cost_saved", 0, cost_saved))
        has_auto = ~np.isnan(thresholds_of(rules, auto=True))
        if self.policy.auto is not None and has_auto.any():
            limit = self.policy.auto.min_precision or 0.0
            auto = precision_criterion(limit, table, _points_at_rules(table, rules, auto=True))
            criteria.append(auto._replace(name="auto_precision", is_exempt=~has_auto))

        # A group that could not meet the goal was promised nothing, and so is undecided.
        met_goal = ~np.array([rule.misses_goal for rule in rules], bool)
        return [
            criterion._replace(can_be_judged=criterion.can_be_judged & met_goal)
            for criterion in criteria
        ]

    def _criteria_of_shared_budget(self, parted: Parted) -> list[Criterion]:
        """Return what a shared budget requires of the groups' total, each group at its own rule."""
        assert parted.groups is not None
        groups = parted.groups._keyed_curves(of_all_rows=True)
        rules = self._rule_of_each_curve(groups)
        whole = KeyedCurves.of_all_rows(parted.whole, parted.whole._curve_of_all_rows())
        reviewed = _total_of_curves(_rows_reviewed(groups.table, rules))
        criteria = [self._budget_criterion(reviewed, parted.with_periods(whole))]
        if self.policy.goal.fp_cost is not None:
            cost_saved = self._cost_saved(groups.table, _points_at_rules(groups.table, rules))
            criteria.append(_criterion_on_counts("min_cost_saved", 0, _total_of_curves(cost_saved)))
        return criteria

    def _budget_criterion(self, reviewed: Intervals, rows: CurvesWithPeriods) -> Criterion:
        """Return the limit `max_flagged`, given the range of the rows that each curve has reviewed.

        The figure has the unit of the limit: rows, rows in a period, or a share of the rows.
        """
        multipliers = self.policy.budget_multipliers(rows)
        in_unit_of_limit = Intervals(
            low=share_of(reviewed.low, multipliers), high=share_of(reviewed.high, multipliers)
        )
        limit = self.policy.goal.max_flagged or 0.0
        return _criterion_on_counts("max_flagged", limit, in_unit_of_limit)

    def _cost_saved(self, table: CurveTable, points: Points) -> Intervals:
        """Return the range of what each point saves, compared with flagging nothing.

        If a threshold lies inside a bin, at worst it flags only the bin's negatives, and at best
        only the bin's positives.
        """
        goal = self.policy.goal
        with_bins = table.with_bins_flagged(points)
        return Intervals(
            low=goal.achieved_at(points._replace(fp=with_bins.fp)),
            high=goal.achieved_at(with_bins._replace(fp=points.fp)),
        )


def _all_rules(decision: Decision) -> list[Rule]:
    """Return a decision's common rules and those of every group, for all classes."""
    rule_sets = [decision.common, *decision.groups.values()]
    return [rule for rule_set in rule_sets for rule in rule_set]


def _rows_of_budget(parted: Parted, curves: KeyedCurves) -> CurvesWithPeriods:
    """Return the curve of all rows or the groups' curves again, with their unlabelled rows."""
    if curves.is_all_rows or parted.groups is None:
        curves = KeyedCurves.of_all_rows(parted.whole, parted.whole._curve_of_all_rows())
    else:
        curves = parted.groups._keyed_curves(of_all_rows=True)
    return parted.with_periods(curves)


def _class_rows_of_budget(parted: Parted, pooled: KeyedCurves) -> CurvesWithPeriods:
    """Return the curves of the classes that are pooled in some curves, with unlabelled rows."""
    if pooled.is_all_rows or parted.groups is None:
        classes = ClassCurves.from_all_rows(parted.whole, with_unlabelled=True)
    else:
        classes = ClassCurves.from_groups(parted.groups, with_unlabelled=True)
    return parted.classes_with_periods(pooled, classes)


def _points_at_rules(table: CurveTable, rules: Sequence[Rule], *, auto: bool = False) -> Points:
    """Return each curve's point at its rule's threshold or, with `auto`, at the auto threshold.

    A rule without that threshold gets the point that flags nothing.
    """
    thresholds = thresholds_of(rules, auto=auto)
    has_threshold = ~np.isnan(thresholds)
    thresholds[~has_threshold] = table.sign * np.inf
    inclusive = has_threshold  # Not even an infinite score is flagged without a threshold.
    return table.points(thresholds, inclusive, Segments.equal(len(table), 1))


def _rows_reviewed(table: CurveTable, rules: Sequence[Rule]) -> Intervals:
    """Return the range of the rows that use each curve's budget: flagged, but not acted on unseen.

    It is a range because either threshold may lie inside a bin.
    """
    lower = _points_at_rules(table, rules)
    upper = _points_at_rules(table, rules, auto=True)
    return Intervals(
        low=lower.flagged - table.with_bins_flagged(upper).flagged,
        high=table.with_bins_flagged(lower).flagged - upper.flagged,
    )


def _total_of_curves(ranges: Intervals) -> Intervals:
    """Return the range of the sum over all curves, as columns of length 1."""
    return Intervals(low=ranges.low.sum(keepdims=True), high=ranges.high.sum(keepdims=True))


def _criterion_on_counts(name: str, limit: float, ranges: Intervals) -> Criterion:
    """Return a criterion that goes by the counts alone, without an interval or any positives."""
    return Criterion(
        name=name,
        limit=limit,
        range=ranges,
        exact=~(ranges.low < ranges.high),
        can_be_judged=np.ones(len(ranges.low), bool),
        needs_positives=False,
    )
