"""How the result of `choose_threshold` is shown."""

import math
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

import numpy as np

from streampr.analysis.budget_use import BudgetUse
from streampr.analysis.choice import Choices, GroupTotals, ThresholdChoice
from streampr.analysis.policy import Policy
from streampr.curves.point import OperatingPoint, Points
from streampr.inputs.arrays import Indices
from streampr.inputs.keys import Key
from streampr.inputs.labels import Label
from streampr.render import columns, labelling, sentences, wording
from streampr.render.charts import Chart, Series, curves_chart
from streampr.render.columns import DisplayColumn
from streampr.render.figures import mass, ratio, rough_mass
from streampr.render.goals import goal_fact
from streampr.render.short_thresholds import short_thresholds
from streampr.render.tables import TextTable, key_names, keyed_table
from streampr.render.view import Block, View
from streampr.render.wording import Facts
from streampr.stats.allocation import FEWEST_POSITIVES

if TYPE_CHECKING:
    from streampr.render.report.page import Page

_CELLS = ("tp", "fp", "fn", "tn")
_MOST_CLASSES_DRAWN = 9
_NEARLY_ALL = 0.95
_NOTABLE_CHANGE = 0.05
"""A threshold that just meets its goal loses it at any change in prevalence, which is no news."""


class ThresholdView(View[ThresholdChoice]):
    def summary(self) -> str:
        result = self.result
        if result.classes is not None:
            return _summary_of_classes(list(result.classes.values()))
        is_estimate = bool(result.curve.table.is_sampled[0])
        if (totals := result.together) and totals.measure:
            outcome = sentences.catches(totals.precision, totals.recall, is_estimate=is_estimate)
            volume = self._volume(totals.flagged, totals.budget)
            return f"With a threshold for each group, {outcome}. That is {volume}."
        if (point := result.point) is None:
            return self._without_a_threshold()
        if sentences.flags_nothing(point):
            return "It is best to flag nothing, as every threshold costs more than it saves."

        threshold = wording.short_threshold(point, result.curve)
        outcome = sentences.catches(point.precision, point.recall, is_estimate=is_estimate)
        answer = f"At {threshold!r}, {outcome}."
        if result.group_columns is not None:
            # The groups' own thresholds, which a saved decision flags by, give other figures.
            answer = f"With one threshold of {threshold!r} for all groups, {outcome}."
        if result.auto is None or result.review is None:
            return f"{answer} That is {self._volume(result.flagged or 0, result.budget)}."
        upper = wording.short_threshold(result.auto, result.curve)
        volume = self._volume(result.review.rows, result.budget)
        unseen = f"Up to {upper!r}" if point.lower_is_positive else f"From {upper!r} on"
        return f"{answer} {unseen} they need no review, which leaves {volume} to review."

    def _without_a_threshold(self) -> str:
        answer = "No single threshold meets the goal."
        if (groups := self.result.group_columns) is None:
            return answer
        met = np.count_nonzero(groups.chosen.has_point)
        return f"{answer} It can be met in {met:,} of the {len(groups.curves):,} groups."

    def _volume(self, flagged: float, budget: BudgetUse | None) -> str:
        """Say how many flags there are: in a period, in a day, or for every 100 rows."""
        result = self.result
        if budget is not None and result.policy.period is not None:
            flags = sentences.counted(budget.mean_flagged, "flag")
            return f"{flags} {sentences.per_period(result.policy.period)}"
        counts_every_row = not result.skipped or result.curve.is_reweighted
        if counts_every_row and (days := self._whole_days()) is not None:
            return f"{sentences.counted(flagged / days, 'flag')} a day"
        rows = result.curve.positives + result.curve.negatives
        if math.isnan(rows):
            return sentences.counted(flagged, "flag")
        scale = 100
        while 0 < scale * flagged < rows:
            scale *= 10
        return f"{sentences.counted(scale * flagged / rows, 'flag')} for every {scale:,} rows"

    def _whole_days(self) -> int | None:
        """Return the number of dates from the first row to the last, if the rows span about that.

        Rows from noon to noon have two dates and are one day's, and an hour's rows are no day's.
        """
        if self.dates is None:
            return None
        first, last = self.dates
        days = (last - first).days + 1
        times = self.result.origin.times
        elapsed = timedelta(seconds=times.last - times.first)
        return days if elapsed >= _NEARLY_ALL * timedelta(days=days) else None

    def facts(self) -> Facts:
        result, together = self.result, self.result.together
        facts = self.counted(result.rows, result.skipped, result.curve)
        facts += [goal_fact(result.policy, has_amounts=result.curve.amounts is not None)]
        if result.classes is not None:
            return facts
        if result.observed_prevalence is not None:
            facts += [wording.assumed_prevalence(result.prevalence, result.observed_prevalence)]
        if together and together.measure:
            facts += [*_together(together, result), ("Common threshold", "")]
            return facts + wording.indented(_point_facts(result))
        return facts + _point_facts(result) + (_together(together, result) if together else [])

    def blocks(self) -> list[Block]:
        """Return the threshold of each group or class, and below a table why some have none."""
        result = self.result
        groups = result.group_columns
        if result.classes is not None:
            tables: list[Block] = [_choices_table("Classes", *result.by_class(in_groups=False))]
            if groups is not None:
                tables.append(_choices_table("Groups", *result.by_class()))
            return tables
        if groups is None:
            return []
        keys = groups.curves.keys_in_order
        # Of a shared budget, only the groups' sum is held to the limit.
        is_shared = bool(result.together and result.together.measure)
        names = result.key_names
        return [_choices_table("Groups", names, keys, groups, groups.curves.order, is_shared)]

    def charts(self) -> list[Chart]:
        result = self.result
        if result.classes is not None:
            return [_classes_chart(result.classes)]
        chart, points = curves_chart([("All rows", result.curve)]), (result.point, result.auto)
        marks = [
            Series(wording.point_rule(point, result.curve), [point.recall], [point.precision])
            for point in points
            if point is not None
        ]
        if totals := result.together:
            marks.append(Series("The groups' own thresholds", [totals.recall], [totals.precision]))
        return [chart._replace(series=[*chart.series, *marks])]

    def fill(self, page: "Page") -> None:
        self.add_charts(page)
        _add_confusion_matrix(page, self.result)
        self.add_tables(page)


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
    recall = tp / (positives or math.nan)
    return f"{opening}, {sentences.catches(tp / flagged, recall, is_estimate=is_estimate)}."


def _add_confusion_matrix(page: "Page", result: ThresholdChoice) -> None:
    """Add the matrix of what the summary speaks of: the groups' thresholds, or the only one."""
    groups = result.group_columns
    if result.together and result.together.measure and groups is not None:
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


def _choices_table(
    title: str,
    names: Sequence[str],
    keys: Sequence[Key],
    choices: Choices,
    places: Indices,
    is_shared: bool = False,
) -> TextTable:
    figures = [flagged_column(choices)]
    if choices.review is not None:
        figures.append(columns.masses("Reviewed", choices.review.rows))
    figures += outcome_columns(choices)
    if not is_shared:
        figures += budget_columns(choices)
    figures = where_chosen(choices, [*figures, *_auto_columns(choices), *_limit_columns(choices)])
    shown = [
        columns.counts("Rows", choices.curves.rows),
        *rule_columns(choices),
        *(column for column in figures if not column.is_blank),
    ]
    reasons = choices.chosen.reasons
    named = zip(key_names(keys), places.tolist(), strict=True)
    notes = [f"{name}: {reasons[place]}" for name, place in named if place in reasons]
    return keyed_table(title, names, keys, columns.take(shown, places), notes)


def _classes_chart(classes: Mapping[Label, ThresholdChoice]) -> Chart:
    """Return the curves of the first few classes, each with its chosen point."""
    choices = list(classes.values())[:_MOST_CLASSES_DRAWN]
    names = key_names(classes)
    chart = curves_chart(
        [(name, choice.curve) for name, choice in zip(names, choices, strict=False)]
    )
    points = [choice.point for choice in choices if choice.point is not None]
    recalls = [part for point in points for part in (point.recall, point.recall)]
    # NaN after each point keeps a line from joining them.
    precisions = [part for point in points for part in (point.precision, math.nan)]
    marks = Series("The chosen thresholds", recalls, precisions, is_bold=True)
    left_out = len(classes) - len(choices)
    note = f"{left_out:,} more classes are not drawn." if left_out else ""
    return chart._replace(series=[*chart.series, marks], level=None, note=note)


def rule_columns(choices: Choices) -> list[DisplayColumn]:
    """Return each curve's threshold, with the precision and the recall that it gives."""
    rules = _rules("Flag when", choices, choices.points)
    ratios = wording.ratio_columns(choices.measured)
    return [rules.only_where(choices.chosen.has_point, "none"), *where_chosen(choices, ratios)]


def _rules(title: str, choices: Choices, points: Points) -> DisplayColumn:
    thresholds = short_thresholds(choices.table, points)
    return columns.rules(title, thresholds, points.inclusive, choices.table.sign < 0)


def flagged_column(choices: Choices) -> DisplayColumn:
    return columns.masses_or_estimates("Flagged", choices.points.flagged, choices.table.is_sampled)


def outcome_columns(choices: Choices) -> list[DisplayColumn]:
    """Return the amount caught and the cost, if the rows have amounts and the goal has costs."""
    totals = {"Amount caught": choices.points.amount_caught, "Cost": choices.cost}
    return [columns.masses(title, total) for title, total in totals.items() if total is not None]


def budget_columns(choices: Choices) -> list[DisplayColumn]:
    if (budget := choices.budget) is None:
        return []
    return [columns.masses("Periods over", budget.periods_over).only_where(budget.has_periods)]


def where_chosen(choices: Choices, figures: list[DisplayColumn]) -> list[DisplayColumn]:
    """Return columns that are blank for the curves without a threshold."""
    has_point = choices.chosen.has_point
    return [
        column.only_where(has_point if column.applies is None else has_point & column.applies)
        for column in figures
    ]


def _point_facts(result: ThresholdChoice) -> Facts:
    if (point := result.point) is None:
        return [("All rows", str(result.reason))]
    # Down-sampling leaves the positives as they were, and makes estimates of the other counts.
    of_positives = rough_mass if result.curve.is_reweighted else mass
    of_negatives = rough_mass if result.curve.table.is_sampled.item() else mass
    cells = {
        "TP": of_positives(point.tp),
        "FP": of_negatives(point.fp),
        "FN": of_positives(point.fn),
        "TN": of_negatives(point.tn),
    }
    counts = ", ".join(f"{name} {cell}" for name, cell in cells.items())
    facts = [
        ("Flag when", wording.point_rule(point, result.curve)),
        *wording.ratio_facts(point, result.confidence),
        *_rate_facts(result.policy, point),
        ("F1", ratio(point.f1)),
        ("Flagged", f"{of_negatives(result.flagged or 0)} ({counts})"),
        *_bands(result),
    ]
    if point.amount_recall is not None:
        caught = of_positives(point.amount_caught or 0)
        missed = of_positives(point.amount_missed or 0)
        recall = ratio(point.amount_recall)
        facts += [("Amount", f"{caught} caught and {missed} missed, a recall of {recall}")]
    if result.cost is not None:
        unflagged = of_positives(result.cost_without_flags or 0)
        facts += [("Cost", f"{of_negatives(result.cost)}, against {unflagged} with no flags")]
    facts += [("Budget", _budget(result.budget))] if result.budget else []
    return facts + _limits(result)


def _rate_facts(policy: Policy, point: OperatingPoint) -> Facts:
    if policy.goal.max_fpr is None:
        return []
    return [("False-positive rate", ratio(point.false_positive_rate))]


def _bands(result: ThresholdChoice) -> Facts:
    """Return the rows that are acted on unseen, and those that are reviewed."""
    auto, review, level = result.auto, result.review, result.confidence
    if review is None:
        return []
    facts = [("Act unseen when", f"never. {result.reason}")]
    if auto:
        facts = [("Act unseen when", wording.point_rule(auto, result.curve))]
        facts += [("  rows", f"{mass(auto.tp + auto.fp)}, of which {mass(auto.tp)} are positive")]
        facts += [
            ("  precision", wording.with_interval(auto.precision, auto.precision_interval, level))
        ]
    facts += [("Review", "the other flagged rows")]
    facts += [("  rows", f"{mass(review.rows)}, of which {mass(review.positives)} are positive")]
    if review.rows:
        precision = wording.with_interval(review.precision, review.precision_interval, level)
        facts += [("  precision", precision)]
    return facts


def _limits(result: ThresholdChoice) -> Facts:
    limits, facts = result.prevalence_limits, Facts()
    if limits and limits.lost_below_prevalence is not None:
        below = limits.lost_below_prevalence, limits.lost_below_prevalence_interval
        figure = wording.with_interval(*below, result.confidence)
        if 0 < limits.lost_below_prevalence < (1 - _NOTABLE_CHANGE) * result.prevalence:
            fall = f"from {ratio(result.prevalence)} to {figure}"
            facts += [("Goal lost", f"if prevalence falls {fall}")]
    if limits and (above := limits.lost_above_prevalence) is not None and above < 1:
        rise = f"from {ratio(result.prevalence)} to {ratio(above)}"
        if above > (1 + _NOTABLE_CHANGE) * result.prevalence:
            facts += [("Over budget", f"if prevalence rises {rise}")]
    return facts


def _together(totals: GroupTotals, result: ThresholdChoice) -> Facts:
    words = "Each group has the whole budget to itself. To divide it, give --share-budget."
    if result.policy.is_share:
        words = "Each group flags that share of its own rows. To pool them, give --share-budget."
    facts = [
        ("Groups together", "They share one budget." if totals.measure else words),
        ("  flagged", f"{mass(totals.flagged)} (TP {mass(totals.tp)})"),
        ("  precision", ratio(totals.precision)),
        ("  recall", ratio(totals.recall)),
    ]
    sums = {"  amount caught": totals.amount_caught, "  cost": totals.cost}
    facts += [(name, mass(value)) for name, value in sums.items() if value is not None]
    facts += [("  budget", _budget(totals.budget))] if totals.budget else []
    if not totals.measure:
        return facts
    if small := len(totals.small_groups):
        words = (
            f"{small:,}, which take the common threshold: under {FEWEST_POSITIVES} positives each"
        )
        facts += [("  small groups", words)]
    if totals.gain is None or totals.gain_interval is None:
        unknown = (
            "unknown. Testing it takes the logs themselves, with enough labels to hold some out."
        )
        if small < len(result.groups or ()):
            facts += [("Gain", unknown)]
        return facts
    gain = wording.gain(totals.gain, totals.gain_interval, totals.measure, result.confidence)
    facts += [("Gain", gain)]
    facts += [("", "That is over the common threshold, on rows that were not used to choose.")]
    if totals.gain_interval[0] <= 0:
        verdict = "These rows do not show that it beats the common threshold, which is simpler."
        facts += [("", verdict)]
    return facts


def _auto_columns(choices: Choices) -> list[DisplayColumn]:
    if choices.auto is None:
        return []
    title = "Act unseen when"
    rules = _rules(title, choices, choices.chosen.upper)
    return [columns.texts(title, rules.only_where(choices.chosen.has_upper, "never").cells())]


def _limit_columns(choices: Choices) -> list[DisplayColumn]:
    if choices.limits is None:
        return []
    floors = choices.limits.lost_below
    has_floor = (floors > 0) & (floors < (1 - _NOTABLE_CHANGE) * choices.table.prevalence)
    return [
        columns.ratios("Prevalence", choices.table.prevalence).only_where(has_floor),
        columns.ratios("Goal lost at", floors).only_where(has_floor),
    ]


def _budget(budget: BudgetUse) -> str:
    [worst] = key_names([budget.worst_period])
    periods = mass(round(budget.periods, 2))
    return (
        f"{mass(budget.mean_flagged)} a period on average. {budget.periods_over:,} of {periods} "
        f"periods go over {mass(budget.limit)}; the worst is {worst}, "
        f"with {mass(budget.worst_flagged)}."
    )
