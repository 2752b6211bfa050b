"""Holding new rows to a saved decision: how to read them, and what its goal requires of them."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.macro import ClassCurves
from streampr.analysis.parts import CurvesWithPeriods, Parted
from streampr.analysis.policy import Policy
from streampr.analysis.queries import queries_of
from streampr.analysis.requirements import Criterion, least_precision, least_recall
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

_OF_LABELS = "label", "pos_label", "min_label", "ignore_label"
"""These say nothing of a log that only lists the positives."""
_USES_OF_TIMES = frozenset(["since", "until", "every", "maturity", "as_of"])


@dataclass(frozen=True)
class DecisionCheck:
    decision: Decision
    policy: Policy
    """The decision's goal, with any minimum that the check was given in place of its own."""
    shares_budget: bool

    @staticmethod
    def of(given: object, min_precision: float | None, min_recall: float | None) -> "DecisionCheck":
        decision = Decision.load(given) if isinstance(given, str | os.PathLike) else given
        if not isinstance(decision, Decision):
            remedy = "Give the file that `threshold --save` wrote, or a `Decision`."
            raise InputError(f"{shown(given)} is no decision.", remedy)
        goal = dict(decision.goal)
        minimums = {"min_precision": min_precision, "min_recall": min_recall}
        goal |= {name: limit for name, limit in minimums.items() if limit is not None}
        shares_budget = bool(goal.pop("share_budget", False))
        # These two bore on the choice. The new rows have their own prevalence and sampling error.
        goal.pop("prevalence", None)
        goal.pop("confidence", None)
        try:
            policy = Policy.of(**goal)
        except TypeError:
            raise InputError(f"The decision's goal is not valid: {listed(goal)}.") from None
        limits = goal.keys() - {"beta"}
        if all(rule.auto_threshold is None for rule in _all_rules(decision)):
            limits.discard("auto_precision")
        if not limits:
            raise InputError(
                "The decision was chosen for the best F-score, which sets no limit to check.",
                "Give `min_precision=` or `min_recall=`, which are then held at its thresholds.",
            )
        return DecisionCheck(decision, policy, shares_budget)

    def options(
        self, source: object, given: QuestionOptions, *, intervals: bool
    ) -> QuestionOptions:
        """Return the options of the new rows. A column that the user names goes first.

        The new rows need times and units only if something uses those, as `intervals` do.
        """
        decision = self.decision
        outputs = {"report", "plot", "table"}
        log = Log.of(source, {name: value for name, value in given.items() if name not in outputs})
        needed = ["class_scores", "multilabel", "predicted", "weight"]
        if "positives" not in log.given:
            needed += _OF_LABELS
        if self.policy.goal.fp_cost is not None:
            needed.append("amounts")
        if intervals:
            needed.append("units")
        if intervals or self.policy.period or not _USES_OF_TIMES.isdisjoint(log.given):
            needed += ["time", "timezone"]
        recorded = decision.chosen_on.get("options", {})
        options: dict[str, Any] = {name: recorded[name] for name in needed if name in recorded}
        options |= {"score": decision.score, "lower_is_positive": decision.lower_is_positive}
        options = {name: value for name, value in options.items() if name not in log.given}
        if "class_scores" in log.given:
            options.pop("score", None)
        if "multilabel" in options:
            options["multilabel"] = True  # An origin records it as text.

        named = {name.casefold() for name in decision.by}
        others = [name for name in log.groups.by if name.casefold() not in named]
        if any(ranges.column.casefold() in named for ranges in log.groups.bins):
            raise InputError("The decision has its own groups.", "Leave those out of `bins=`.")
        if self._has_budget_for_each_group and (others or log.groups.bins or log.groups.every):
            raise InputError(
                f"Each group by {listed(decision.by)} has one budget, which says nothing of how "
                "many rows a part of that group may flag.",
                "Leave out `by=`, `bins=` and `every=`.",
            )
        options["by"] = [*decision.by, *others] or None
        options["bins"] = [*decision.grouping.ranges, *log.groups.bins] or None
        stated = {name: value for name, value in given.items() if name not in options}
        return cast(QuestionOptions, stated | options)

    @property
    def _has_budget_for_each_group(self) -> bool:
        """A share does not count: if each part of a group keeps to a share, so does the group."""
        is_a_number = self.policy.goal.max_flagged is not None and not self.policy.is_share
        return is_a_number and bool(self.decision.by) and not self.shares_budget

    @property
    def cuts(self) -> list[float]:
        """Every threshold, which a histogram has to keep exact."""
        rules = _all_rules(self.decision)
        thresholds = np.append(thresholds_of(rules), thresholds_of(rules, auto=True))
        return list(np.unique(thresholds[~np.isnan(thresholds)]).tolist())

    def require_fit(self, pr: Accumulator) -> None:
        """Raise unless the rows are of the kind that the thresholds were chosen on."""
        decision = self.decision
        if queries_of(pr) is not None:
            raise InputError(
                "The state holds rankings, and a decision is for rows that are not ranked."
            )
        if bool(pr.classes) != bool(decision.classes):
            kind = "several classes" if decision.classes else "one score for each row"
            raise InputError(f"The decision is for {kind}, and these rows are not.")
        if pr._rule.lower_is_positive != decision.lower_is_positive:
            side = "low" if decision.lower_is_positive else "high"
            raise InputError(f"The decision flags {side} scores, and these rows flag the others.")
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
            return self._of_groups_together(parted) if self.shares_budget else []
        rules = [self.decision.rules_of(key)[0] for key in curves.keys]
        return self._criteria(curves.table, rules, lambda: _with_all_rows(parted, curves))

    def criteria_of_classes(
        self, parted: Parted, pooled: KeyedCurves, classes: ClassCurves
    ) -> list[Criterion]:
        """Do the same for the classes of those curves."""
        if pooled.is_all_rows and self.decision.by:
            return []
        in_decision = [self._place_of(label) for label in classes.labels]
        rules_by_curve: dict[int, Rule] = {}
        for key, curves in zip(pooled.keys, classes.places.tolist(), strict=True):
            rule_set = self.decision.rules_of(key)
            rules_by_curve |= {
                curve: rule_set[place] for curve, place in zip(curves, in_decision, strict=True)
            }
        rules = [rules_by_curve[curve] for curve in range(len(classes.curves))]

        def with_all_rows() -> CurvesWithPeriods:
            if pooled.is_all_rows or parted.groups is None:
                of_all_rows = ClassCurves.from_all_rows(parted.whole, with_unlabelled=True)
            else:
                of_all_rows = ClassCurves.from_groups(parted.groups, with_unlabelled=True)
            return parted.classes_with_periods(pooled, of_all_rows)

        return self._criteria(classes.curves.table, rules, with_all_rows)

    def _place_of(self, label: Label) -> int:
        try:
            return class_named(label, self.decision.classes)
        except InputError:
            cause = f"The decision has no threshold for the class {shown(label)}."
            raise InputError(cause, f"Its classes are {listed(self.decision.classes)}.") from None

    def _criteria(
        self,
        table: CurveTable,
        rules: Sequence[Rule],
        with_all_rows: Callable[[], CurvesWithPeriods],
    ) -> list[Criterion]:
        """Take each curve's rule. A budget counts the rows without a label too."""
        goal = self.policy.goal
        points = _points_of(table, rules)
        criteria = []
        if goal.min_precision is not None:
            criteria.append(least_precision(goal.min_precision, table, points))
        if goal.min_recall is not None:
            criteria.append(least_recall(goal.min_recall, table, points))
        if goal.max_fpr is not None:
            most = table.with_their_bins(points).false_positive_rate
            rates = Intervals(points.false_positive_rate, most)
            criteria.append(_by_counts("max_fpr", goal.max_fpr, rates))
        if goal.max_flagged is not None and not self.shares_budget:
            parts = with_all_rows()
            flagged = _reviewed(parts.curves.table, rules)
            criteria.append(self._within_budget(flagged, parts))
        if goal.fp_cost is not None and not self.shares_budget:
            criteria.append(_by_counts("min_cost_saved", 0, self._cost_saved(table, points)))
        has_auto = ~np.isnan(thresholds_of(rules, auto=True))
        if self.policy.auto is not None and has_auto.any():
            limit = self.policy.auto.min_precision or 0.0
            auto = least_precision(limit, table, _points_of(table, rules, auto=True))
            criteria.append(auto._replace(name="auto_precision", is_exempt=~has_auto))

        # A group that could not meet the goal was promised nothing.
        has_rule = ~np.array([rule.misses_goal for rule in rules], bool)
        return [
            criterion._replace(can_be_judged=criterion.can_be_judged & has_rule)
            for criterion in criteria
        ]

    def _of_groups_together(self, parted: Parted) -> list[Criterion]:
        """Return what a shared budget requires of the sum of the groups."""
        assert parted.groups is not None
        curves = parted.groups._keyed_curves(of_all_rows=True)
        rules = [self.decision.rules_of(key)[0] for key in curves.keys]
        whole = KeyedCurves.of_all_rows(parted.whole, parted.whole._curve_of_all_rows())
        flagged = _summed(_reviewed(curves.table, rules))
        criteria = [self._within_budget(flagged, parted.with_periods(whole))]
        if self.policy.goal.fp_cost is not None:
            saved = self._cost_saved(curves.table, _points_of(curves.table, rules))
            criteria.append(_by_counts("min_cost_saved", 0, _summed(saved)))
        return criteria

    def _within_budget(self, flagged: Intervals, parts: CurvesWithPeriods) -> Criterion:
        """The figure has the unit of the limit: rows, rows in a period, or a share of the rows."""
        times = self.policy.budget_multipliers(parts)
        figures = Intervals(share_of(flagged.low, times), share_of(flagged.high, times))
        return _by_counts("max_flagged", self.policy.goal.max_flagged or 0.0, figures)

    def _cost_saved(self, table: CurveTable, points: Points) -> Intervals:
        """Over flagging nothing. At worst, only the negatives of a bin that is cut are flagged."""
        goal = self.policy.goal
        with_bins = table.with_their_bins(points)
        return Intervals(
            low=goal.achieved_at(points._replace(fp=with_bins.fp)),
            high=goal.achieved_at(with_bins._replace(fp=points.fp)),
        )


def _all_rules(decision: Decision) -> list[Rule]:
    rule_sets = [decision.common, *decision.groups.values()]
    return [rule for rule_set in rule_sets for rule in rule_set]


def _with_all_rows(parted: Parted, curves: KeyedCurves) -> CurvesWithPeriods:
    if curves.is_all_rows or parted.groups is None:
        whole = parted.whole._curve_of_all_rows()
        return parted.with_periods(KeyedCurves.of_all_rows(parted.whole, whole))
    return parted.with_periods(parted.groups._keyed_curves(of_all_rows=True))


def _points_of(table: CurveTable, rules: Sequence[Rule], *, auto: bool = False) -> Points:
    thresholds = thresholds_of(rules, auto=auto)
    has_threshold = ~np.isnan(thresholds)
    thresholds[~has_threshold] = table.sign * np.inf
    return table.points(thresholds, has_threshold, Segments.equal(len(table), 1))


def _reviewed(table: CurveTable, rules: Sequence[Rule]) -> Intervals:
    """Return the rows that use the budget: those that are flagged, and not acted on unseen."""
    lower = _points_of(table, rules)
    upper = _points_of(table, rules, auto=True)
    return Intervals(
        low=lower.flagged - table.with_their_bins(upper).flagged,
        high=table.with_their_bins(lower).flagged - upper.flagged,
    )


def _summed(figures: Intervals) -> Intervals:
    return Intervals(figures.low.sum(keepdims=True), figures.high.sum(keepdims=True))


def _by_counts(name: str, limit: float, figures: Intervals) -> Criterion:
    return Criterion(
        name=name,
        limit=limit,
        range=figures,
        exact=~(figures.low < figures.high),
        can_be_judged=np.ones(len(figures.low), bool),
        needs_positives=False,
    )
