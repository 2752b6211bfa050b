"""How the result of `evaluate` is shown."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from streampr.analysis.evaluated import Evaluation
from streampr.analysis.regrouping import Regrouping
from streampr.render import sentences, trends, wording
from streampr.render.breakdown import Breakdown
from streampr.render.calibration import calibration_charts, calibration_facts, calibration_tables
from streampr.render.charts import Chart, members_chart
from streampr.render.confusion import add_confusion, confusion_facts, confusion_tables
from streampr.render.evaluation_tables import means_table, parts_table, thresholds_table
from streampr.render.figures import ratio, span
from streampr.render.labelling import advice, prevalence_facts
from streampr.render.names import shortened
from streampr.render.tables import Block, key_names
from streampr.render.view import View
from streampr.render.wording import Facts

if TYPE_CHECKING:
    from streampr.render.report.page import Page

_MOST_LISTED = 20_000
"""Nobody reads more groups than this in a terminal, and writing them would take seconds."""
_LONGEST_NAME = 40
"""The characters of a class's name in the summary: half a line of a terminal."""
_UNKNOWN = "Some ranges of scores have no labels, so it is not known how good the model is."


class EvaluationView(View[Evaluation]):
    @cached_property
    def _breakdown(self) -> Breakdown:
        return Breakdown.of(Regrouping(self.result)).worst_first()

    def summary(self) -> str:
        result = self.result
        if result.curve.unknown_scores:
            if len(result.points) == 1 and not math.isnan(result.points[0].precision):
                return f"{_at_the_only_threshold(result)} {_UNKNOWN}"
            return _UNKNOWN
        if not result.positives or not result.negatives:
            lacking = "negatives" if result.positives else "positives"
            return f"The rows have no {lacking}, so they cannot show how good the model is."
        if result.classes is not None:
            return _summary_of_classes(result)
        return _summary_of_two_classes(result)

    def facts(self) -> Facts:
        result = self.result
        facts = self.row_and_query_facts(result)
        facts += _two_class_facts(result) if result.classes is None else _class_facts(result)
        facts += _mean_of_groups(result)
        if result.calibration is not None:
            facts += calibration_facts(result.calibration, result.positives)
        return facts

    def blocks(self) -> list[Block]:
        result = self.result
        if len(result.groups or ()) > _MOST_LISTED:
            return ["The groups are too many to list. --table and --json give them all."]
        blocks: list[Block] = []
        if result.groups and result.classes and result.group_columns is not None:
            blocks.append(means_table(result.key_names, result.group_columns))
        names, parts = result.finest_breakdown()
        if parts is not None and len(parts.curves):
            title = "Classes" if result.groups is None else "Groups"
            blocks.append(parts_table(title, names, parts))
        elif not result.curve.unknown_scores:
            blocks.append(result.curve)
        blocks += confusion_tables(result)
        if result.points:
            blocks.append(thresholds_table(result))
        return [*blocks, *calibration_tables(result)]

    def charts(self) -> list[Chart]:
        breakdown = self._breakdown
        charts = [self._curves_chart()]
        members = breakdown.trend_members
        trend = trends.trend_chart(breakdown, members, self.immature_range, self.period_seconds)
        if trend:
            charts.append(trend)
        return charts + calibration_charts(self.result)

    def fill_page(self, page: "Page") -> None:
        from streampr.render.explorer import add_explorer  # Only a page needs it.

        if self.result.curve.unknown_scores:
            super().fill_page(page)  # The explorer needs every cell at every threshold.
            return
        add_explorer(page, self, self._breakdown)
        add_confusion(page, self.result)
        for chart in calibration_charts(self.result):
            page.add_charts([chart])
        for table in calibration_tables(self.result):
            page.add_table(table)

    def _curves_chart(self) -> Chart:
        """Return the curve of all rows, with those of the members whose AP is most clearly low."""
        breakdown = self._breakdown
        members = breakdown.kinds[-1]
        if members is breakdown.whole:
            members = breakdown.periods_as_members().worst_first()
        if members.overall is None:
            return members_chart(self.result.curve, [], lambda _: self.result.curve)
        return members_chart(self.result.curve, key_names(members.keys), members.overall.curve)


def _two_class_facts(result: Evaluation) -> Facts:
    facts = [
        *prevalence_facts(result),
        *wording.average_precision_facts("Average precision", result),
        *advice(result.curve, result.rows, result.confidence),
    ]
    best = result.best_f1
    if not best:
        return facts
    roc_auc = ratio(result.roc_auc)
    low, high = result.curve.roc_auc_bounds
    if low < high:
        roc_auc += f", binned: within {span(low, high)}"
    return [
        *facts,
        ("ROC AUC", roc_auc),
        ("Best F1", f"{ratio(best.f1)} at {wording.point_rule(best, result.curve)}"),
        *wording.as_details(wording.precision_recall_facts(best, result.confidence)),
    ]


def _class_facts(result: Evaluation) -> Facts:
    return [
        *wording.average_precision_facts("Macro AP", result),
        ("Weighted AP", ratio(result.weighted_average_precision)),
        ("Micro AP", ratio(result.micro_average_precision)),
        *confusion_facts(result),
    ]


def _summary_of_two_classes(result: Evaluation) -> str:
    is_estimate = bool(result.curve.table.is_sampled[0])
    figure, chance = sentences.distinct_figures(result.average_precision, result.prevalence)
    overall = (
        f"average precision is {'about ' if is_estimate else ''}{figure}, where guessing would "
        f"give {chance} and a perfect model 1."
    )
    if len(result.points) == 1:
        return f"{_at_the_only_threshold(result)} Its {overall}"
    if (best := result.best_f1) is None:
        return f"The model's {overall}"
    threshold = wording.short_threshold(best, result.curve)
    outcome = sentences.threshold_outcome(best.precision, best.recall, is_estimate=is_estimate)
    return f"At its best balance, a threshold of {threshold!r}, {outcome}. Its {overall}"


def _at_the_only_threshold(result: Evaluation) -> str:
    [point] = result.points
    side = "At"
    if not point.inclusive:
        side = "Below" if point.lower_is_positive else "Above"
    if sentences.flags_nothing(point):
        return f"{side} {point.threshold!r}, the model flags nothing."
    is_estimate = bool(result.curve.table.is_sampled[0]) or not point.exact
    outcome = sentences.threshold_outcome(point.precision, point.recall, is_estimate=is_estimate)
    return f"{side} {point.threshold!r}, {outcome}."


def _summary_of_classes(result: Evaluation) -> str:
    assert result.classes is not None
    figures = [evaluation.average_precision for evaluation in result.classes.values()]
    names = key_names(result.classes)

    def describe(index: int) -> str:
        name = shortened(names[index], _LONGEST_NAME)
        return f"{sentences.short_figure(figures[index])} for {name}"

    worst = describe(int(np.nanargmin(figures)))
    best = describe(int(np.nanargmax(figures)))
    mean = sentences.short_figure(result.average_precision)
    about_ranking = f"The classes' average precision is {mean} out of 1, from {worst} to {best}."
    if result.accuracy is None or math.isnan(result.accuracy):
        return about_ranking
    right = sentences.of_every_100(result.accuracy)
    return f"The model's highest score names the right class for {right} rows. {about_ranking}"


def _what_keys_are(result: Evaluation) -> tuple[str, str]:
    """Return what one of the result's keys stands for, and the plural of that."""
    if result.grouping is None or not result.grouping.every:
        return "group", "groups"
    if not result.grouping.by:
        return "period", "periods"
    return "pair of a group and a period", "pairs of a group and a period"


def _mean_of_groups(result: Evaluation) -> Facts:
    """Give the plain mean of the groups' AP, and say how many groups it is over."""
    if not result.groups or result.mean_average_precision is None:
        return []
    if math.isnan(result.mean_average_precision):
        return []
    left_out = result.groups_without_positives
    noun, plural = _what_keys_are(result)
    groups = sentences.quantity(len(result.groups) - left_out, noun, plural)
    text = f"{ratio(result.mean_average_precision)} over {groups}"
    if left_out:
        text += f"; {left_out:,} more have no positives"
    facts = [("Mean AP", text)]
    if result.mean_average_precision_bounds:
        facts += wording.binning_facts(result.mean_average_precision_bounds)
    return facts
