"""How the result of `choose_threshold` is shown."""

import math
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

import numpy as np

from streampr.analysis.budget_use import BudgetUse
from streampr.analysis.choice import GroupTotals, ThresholdChoice
from streampr.curves.choice import Goal
from streampr.inputs.labels import Label
from streampr.render import labelling, sentences, wording
from streampr.render.charts import MOST_MEMBER_CURVES, Chart, Series, curves_chart, unjoined_dots
from streampr.render.choice_columns import NOTABLE_CHANGE, choices_table
from streampr.render.figures import mass, ratio, rough_mass
from streampr.render.goals import goal_fact
from streampr.render.tables import Block, key_names
from streampr.render.view import View
from streampr.render.wording import Facts
from streampr.stats.allocation import FEWEST_POSITIVES

if TYPE_CHECKING:
    from streampr.render.report.page import Page

_CELLS = ("tp", "fp", "fn", "tn")
_NEARLY_ALL = 0.95
"""Rows count as whole days if they span this share of them. The first row is seldom at midnight."""


class ThresholdView(View[ThresholdChoice]):
    def summary(self) -> str:
        result = self.result
        if result.classes is not None:
            return _summary_of_classes(list(result.classes.values()))
        is_estimate = bool(result.curve.table.is_sampled[0])
        totals = _shared_budget_totals(result)
        if totals:
            outcome = sentences.threshold_outcome(
                totals.precision, totals.recall, is_estimate=is_estimate
            )
            volume = self._describe_volume(totals.flagged, totals.budget)
            return f"With a threshold for each group, {outcome}. That is {volume}."
        point = result.point
        if point is None:
            return self._without_a_threshold()
        if sentences.flags_nothing(point):
            return _why_nothing_is_flagged(result.policy.goal)

        threshold = wording.short_threshold(point, result.curve)
        outcome = sentences.threshold_outcome(
            point.precision, point.recall, is_estimate=is_estimate
        )
        answer = f"At {threshold!r}, {outcome}."
        if result.group_columns is not None:
            # The groups' own thresholds, which a saved decision flags by, give other figures.
            answer = f"With one threshold of {threshold!r} for all groups, {outcome}."
        if result.auto is None or result.review is None:
            return f"{answer} That is {self._describe_volume(result.flagged or 0, result.budget)}."
        upper = wording.short_threshold(result.auto, result.curve)
        volume = self._describe_volume(result.review.rows, result.budget)
        unseen = f"Up to {upper!r}" if point.lower_is_positive else f"From {upper!r} on"
        return f"{answer} {unseen} they need no review, which leaves {volume} to review."

    def _without_a_threshold(self) -> str:
        answer = "No single threshold meets the goal."
        groups = self.result.group_columns
        if groups is None:
            return answer
        met = np.count_nonzero(groups.chosen.has_point)
        return f"{answer} It can be met in {met:,} of the {len(groups.curves):,} groups."

    def _describe_volume(self, flagged: float, budget: BudgetUse | None) -> str:
        """Say how many flags there are: in a period, in a day, or for every 100 rows."""
        result = self.result
        if budget is not None and result.policy.period is not None:
            flags = sentences.quantity(budget.mean_flagged, "flag")
            return f"{flags} {sentences.per_period(result.policy.period)}"
        counts_every_row = not result.skipped or result.curve.is_reweighted
        days = self._whole_days()
        if counts_every_row and days is not None:
            return f"{sentences.quantity(flagged / days, 'flag')} a day"
        rows = result.curve.positives + result.curve.negatives
        if math.isnan(rows):
            return sentences.quantity(flagged, "flag")
        scale = 100  # It grows until there is at least one flag for every so many rows.
        while 0 < scale * flagged < rows:
            scale *= 10
        return f"{sentences.quantity(scale * flagged / rows, 'flag')} for every {scale:,} rows"

    def _whole_days(self) -> int | None:
        """Return the number of dates from the first row to the last, if the rows span about that.

        Rows from noon to noon have two dates and are one day's, and an hour's rows are no day's.
        """
        if self.date_range is None:
            return None
        first, last = self.date_range
        days = (last - first).days + 1
        times = self.result.origin.times
        elapsed = timedelta(seconds=times.last - times.first)
        return days if elapsed >= _NEARLY_ALL * timedelta(days=days) else None

    def facts(self) -> Facts:
        result = self.result
        facts = self.row_facts(result.rows, result.skipped, result.curve)
        facts.append(goal_fact(result.policy, has_amounts=result.curve.amounts is not None))
        if result.classes is not None:
            return facts
        observed = result.observed_prevalence
        if observed is not None:
            facts.append(wording.assumed_prevalence_fact(result.prevalence, observed))

        if shared_totals := _shared_budget_totals(result):
            facts += _group_totals_facts(shared_totals, result)
            facts.append(("Common threshold", ""))
            return facts + wording.as_details(_point_facts(result))
        facts += _point_facts(result)
        if result.together:
            facts += _group_totals_facts(result.together, result)
        return facts

    def blocks(self) -> list[Block]:
        """Return the threshold of each group or class, and below a table why some have none."""
        result = self.result
        groups = result.group_columns
        if result.classes is not None:
            tables: list[Block] = [choices_table("Classes", *result.by_class(in_groups=False))]
            if groups is not None:
                tables.append(choices_table("Groups", *result.by_class()))
            return tables
        if groups is None:
            return []
        keys = groups.curves.keys_in_order
        is_shared = _shared_budget_totals(result) is not None
        names = result.key_names
        return [choices_table("Groups", names, keys, groups, groups.curves.order, is_shared)]

    def charts(self) -> list[Chart]:
        result = self.result
        if result.classes is not None:
            return [_classes_chart(result.classes)]
        chart = curves_chart([("All rows", result.curve)])
        marks = [
            Series(wording.point_rule(point, result.curve), [point.recall], [point.precision])
            for point in (result.point, result.auto)
            if point is not None
        ]
        if totals := result.together:
            marks.append(Series("The groups' own thresholds", [totals.recall], [totals.precision]))
        return [chart._replace(series=[*chart.series, *marks])]

    def fill_page(self, page: "Page") -> None:
        self.add_charts(page)
        _add_confusion_matrix(page, self.result)
        self.add_tables(page)


def _shared_budget_totals(result: ThresholdChoice) -> GroupTotals | None:
    """Return the groups' totals if they share one budget, and otherwise None."""
    if result.together and result.together.measure:
        return result.together
    return None


def _why_nothing_is_flagged(goal: Goal) -> str:
    """Name the costs as the cause only where no limit on flags can be the cause."""
    if goal.max_flagged is not None:
        return "Nothing is flagged here, as that is the best use of the budget."
    if goal.max_fpr is not None:
        return "It is best to flag nothing, within the limit on false alarms."
    return "It is best to flag nothing, as every threshold costs more than it saves."


def _summary_of_classes(choices: Sequence[ThresholdChoice]) -> str:
    """Say what the classes' thresholds come to together, and count them if a class has none."""
    points = [choice.point for choice in choices if choice.point is not None]
    if not points:
        return f"The goal can be met for none of the {len(choices):,} classes."
    opening = f"With a threshold for each of the {len(choices):,} classes"
    if len(points) < len(choices):
        opening = f"The goal can be met for {len(points):,} of the {len(choices):,} classes. There"
    if all(map(sentences.flags_nothing, points)):
        return f"{opening}, it is best to flag nothing."
    tp = sum(point.tp for point in points)
    flagged = tp + sum(point.fp for point in points)
    positives = tp + sum(point.fn for point in points)
    is_estimate = any(choice.curve.table.is_sampled[0] for choice in choices)
    recall = tp / positives if positives else math.nan
    outcome = sentences.threshold_outcome(tp / flagged, recall, is_estimate=is_estimate)
    return f"{opening}, {outcome}."


def _add_confusion_matrix(page: "Page", result: ThresholdChoice) -> None:
    """Add the matrix of what the summary speaks of: the groups' thresholds, or the only one."""
    groups = result.group_columns
    if _shared_budget_totals(result) and groups is not None:
        where = "the groups' own thresholds"
        cells = {name: getattr(groups.points, name).sum() for name in _CELLS}
    elif result.point is not None:
        where = wording.point_rule(result.point, result.curve)
        cells = {name: getattr(result.point, name) for name in _CELLS}
    else:
        return
    is_assumed = result.observed_prevalence is not None
    caption = labelling.what_cells_count(
        result.curve,
        result.rows,
        is_estimate=result.curve.is_reweighted,
        has_assumed_prevalence=is_assumed,
    )
    texts = labelling.written_cells(cells, result.curve, has_assumed_prevalence=is_assumed)
    page.add_confusion_matrix(f"Confusion matrix at {where}", texts, caption)


def _classes_chart(classes: Mapping[Label, ThresholdChoice]) -> Chart:
    """Return the curves of the first few classes, each with its chosen point."""
    choices = list(classes.values())[:MOST_MEMBER_CURVES]
    names = key_names(classes)
    curves = [choice.curve for choice in choices]
    chart = curves_chart(list(zip(names, curves, strict=False)))
    points = [choice.point for choice in choices if choice.point is not None]
    recalls = [point.recall for point in points]
    precisions = [point.precision for point in points]
    marks = unjoined_dots("The chosen thresholds", recalls, precisions)._replace(is_bold=True)
    left_out = len(classes) - len(choices)
    note = f"{left_out:,} more classes are not drawn." if left_out else ""
    return chart._replace(series=[*chart.series, marks], level=None, note=note)


def _point_facts(result: ThresholdChoice) -> Facts:
    """Give the threshold of all rows with all that it achieves, or say why there is none."""
    point = result.point
    if point is None:
        return [("All rows", str(result.reason))]
    # Down-sampling leaves the positives as they were, and makes estimates of the other counts.
    write_positives = rough_mass if result.curve.is_reweighted else mass
    write_negatives = rough_mass if result.curve.table.is_sampled.item() else mass
    cells = (
        f"TP {write_positives(point.tp)}, FP {write_negatives(point.fp)}, "
        f"FN {write_positives(point.fn)}, TN {write_negatives(point.tn)}"
    )

    facts = [("Flag when", wording.point_rule(point, result.curve))]
    facts += wording.precision_recall_facts(point, result.confidence)
    if result.policy.goal.max_fpr is not None:
        facts.append(("False-positive rate", ratio(point.false_positive_rate)))
    facts.append(("F1", ratio(point.f1)))
    facts.append(("Flagged", f"{write_negatives(result.flagged or 0)} ({cells})"))
    facts += _review_facts(result)
    if point.amount_recall is not None:
        caught = write_positives(point.amount_caught or 0)
        missed = write_positives(point.amount_missed or 0)
        recall = ratio(point.amount_recall)
        facts.append(("Amount", f"{caught} caught and {missed} missed, a recall of {recall}"))
    if result.cost is not None:
        unflagged = write_positives(result.cost_without_flags or 0)
        facts.append(("Cost", f"{write_negatives(result.cost)}, against {unflagged} with no flags"))
    if result.budget:
        facts.append(("Budget", _describe_budget(result.budget)))
    return facts + _prevalence_limit_facts(result)


def _review_facts(result: ThresholdChoice) -> Facts:
    """Give the rows that are acted on unseen, and those that are reviewed."""
    auto = result.auto
    review = result.review
    if review is None:
        return []
    if auto:
        precision = wording.with_interval(
            auto.precision, auto.precision_interval, result.confidence
        )
        facts = [
            ("Act unseen when", wording.point_rule(auto, result.curve)),
            ("  rows", f"{mass(auto.tp + auto.fp)}, of which {mass(auto.tp)} are positive"),
            ("  precision", precision),
        ]
    else:
        facts = [("Act unseen when", f"never. {result.reason}")]

    facts.append(("Review", "the other flagged rows"))
    facts.append(("  rows", f"{mass(review.rows)}, of which {mass(review.positives)} are positive"))
    if review.rows:
        interval = review.precision_interval
        precision = wording.with_interval(review.precision, interval, result.confidence)
        facts.append(("  precision", precision))
    return facts


def _prevalence_limit_facts(result: ThresholdChoice) -> Facts:
    """Say how far prevalence may move before the threshold misses its goal or its budget."""
    limits = result.prevalence_limits
    if not limits:
        return []
    facts = []
    present = ratio(result.prevalence)

    below = limits.lost_below_prevalence
    if below is not None and 0 < below < (1 - NOTABLE_CHANGE) * result.prevalence:
        interval = limits.lost_below_prevalence_interval
        limit = wording.with_interval(below, interval, result.confidence)
        facts.append(("Goal lost", f"if prevalence falls from {present} to {limit}"))

    above = limits.lost_above_prevalence
    if above is not None and (1 + NOTABLE_CHANGE) * result.prevalence < above < 1:
        facts.append(("Over budget", f"if prevalence rises from {present} to {ratio(above)}"))
    return facts


def _group_totals_facts(totals: GroupTotals, result: ThresholdChoice) -> Facts:
    """Give what the groups' own thresholds come to together."""
    if totals.measure:
        sharing = "They share one budget."
    elif result.policy.is_share:
        sharing = "Each group flags that share of its own rows. To pool them, give --share-budget."
    else:
        sharing = "Each group has the whole budget to itself. To divide it, give --share-budget."
    facts = [
        ("Groups together", sharing),
        ("  flagged", f"{mass(totals.flagged)} (TP {mass(totals.tp)})"),
        ("  precision", ratio(totals.precision)),
        ("  recall", ratio(totals.recall)),
    ]
    if totals.amount_caught is not None:
        facts.append(("  amount caught", mass(totals.amount_caught)))
    if totals.cost is not None:
        facts.append(("  cost", mass(totals.cost)))
    if totals.budget:
        facts.append(("  budget", _describe_budget(totals.budget)))
    if totals.measure:
        facts += _gain_facts(totals, totals.measure, result)
    return facts


def _gain_facts(totals: GroupTotals, measure: str, result: ThresholdChoice) -> Facts:
    """Say what a shared budget gains over the common threshold."""
    facts = []
    small = len(totals.small_groups)
    if small:
        why = f"under {FEWEST_POSITIVES} positives each"
        facts.append(("  small groups", f"{small:,}, which take the common threshold: {why}"))

    if totals.gain is None or totals.gain_interval is None:
        if small < len(result.groups or ()):
            why = "Testing it takes the logs themselves, with enough labels to hold some out."
            facts.append(("Gain", f"unknown. {why}"))
        return facts

    gain = wording.gain_text(totals.gain, totals.gain_interval, measure, result.confidence)
    facts.append(("Gain", gain))
    facts.append(("", "That is over the common threshold, on rows that were not used to choose."))
    lowest_gain, _ = totals.gain_interval
    if lowest_gain <= 0:
        verdict = "These rows do not show that it beats the common threshold, which is simpler."
        facts.append(("", verdict))
    return facts


def _describe_budget(budget: BudgetUse) -> str:
    [worst] = key_names([budget.worst_period])
    periods = mass(round(budget.periods, 2))
    mean_flagged = mass(round(budget.mean_flagged, 2))
    return (
        f"{mean_flagged} a period on average. {budget.periods_over:,} of {periods} "
        f"periods go over {mass(budget.limit)}; the worst is {worst}, "
        f"with {mass(budget.worst_flagged)}."
    )
