"""How the result of `compare` is shown."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from streampr.analysis.band import RECALLS, difference_of
from streampr.analysis.choice import Choices
from streampr.analysis.differences import Challenger, Comparison, Comparisons, EstimatedDifferences
from streampr.analysis.macro import ByClass
from streampr.analysis.means import Mean
from streampr.analysis.measurement import Measurements
from streampr.analysis.queries import QueryMean
from streampr.curves.curve import Curve
from streampr.curves.intervals import FEW_POSITIVES
from streampr.inputs.keys import Key
from streampr.render import columns, labelling, sentences, wording
from streampr.render.charts import Chart, Series, curves_chart
from streampr.render.columns import DisplayColumn
from streampr.render.figures import mass
from streampr.render.goals import goal_fact
from streampr.render.names import shortened, told_apart
from streampr.render.ranking import eleven_points, eleven_points_chart
from streampr.render.report.page import Page
from streampr.render.tables import TextTable, groups_table, key_names, keyed_table
from streampr.render.threshold import (
    budget_columns,
    flagged_column,
    outcome_columns,
    rule_columns,
    where_chosen,
)
from streampr.render.view import Block, View
from streampr.render.wording import Facts, level

_MOST_DRAWN = 1000
"""The curves of groups that a page holds."""
_LONGEST_NAME = 40
_MOST_CLASSES_DRAWN = 10


class ComparisonView(View[Comparison]):
    def summary(self) -> str:
        result = self.result
        incumbent = result.scores[0]
        leader = max(result.comparisons, key=lambda challenger: _lead_of(challenger, result))
        if result.better not in (None, incumbent):
            [leader] = (found for found in result.comparisons if found.score == result.better)
        best = "better" if len(result.scores) == 2 else "best"
        where = " at the goal" if result.measure else ""
        verdict = f"These rows do not show which model is {best}{where}."
        if result.better is not None:
            verdict = f"The {best} model{where} is {_short(result.better)}."

        names = _short(leader.score), _short(incumbent)
        if _lead_of(leader, result) == -math.inf:
            return verdict
        if result.measure and leader.gain is not None:
            size = wording.gain(abs(leader.gain), None, result.measure, result.confidence)
            verb = "loses" if leader.gain < 0 else "gains"
            return f"{verdict} Against {names[1]}, {names[0]} {verb} {size.removeprefix('+')}."
        models = result.models[leader.score], result.models[incumbent]
        figures = sentences.rounded_apart(*(model.average_precision for model in models))
        title = wording.average_precision_in_words(result.own_row[0].models[0])
        return (
            f"{verdict} The {title} of {names[0]} is {figures[0]} out of 1, "
            f"and that of {names[1]} is {figures[1]}."
        )

    def facts(self) -> Facts:
        result = self.result
        # Where nothing is known of one model, another's scores say which labels are missing.
        models = result.models.values()
        curves = [model.choice.curve if model.choice else model.curve for model in models]
        curve = min(curves, key=_is_wholly_unknown)
        if self._mean is None:
            facts = self.counted(result.rows, result.skipped, curve)
            facts += [("Positives", labelling.positives(curve))]
        else:
            facts = self.measured_rows(result.models[result.scores[0]])
        # Two runs of a ranker miss different documents.
        miss_alike = len({model.curve.missed for model in models}) == 1
        if not miss_alike:
            facts = [fact for fact in facts if fact not in wording.missed_facts(curves[0])]
        if choice := result.models[result.scores[0]].choice:
            facts += [goal_fact(choice.policy, has_amounts=choice.curve.amounts is not None)]
        for name in result.scores:
            title = _figure_of(result.own_row[0].models[0], name)
            facts += wording.average_precision_facts(title, result.models[name])
            if not miss_alike:
                facts += wording.indented(wording.missed_facts(result.models[name].curve))
        for challenger in result.comparisons:
            facts += self._difference_facts(challenger)
        if len(result.comparisons) > 1:
            facts += [("", "The intervals of the differences in each figure hold together.")]
        return facts + [("", verdict) for verdict in _verdicts(result)]

    def blocks(self) -> list[Block]:
        result = self.result
        points = [self._points_table()] if result.measure else []
        groups = [] if result.group_columns is None else [self._groups_table(result.group_columns)]
        return [*points, *self._classes_table(), *groups]

    def _points_table(self) -> TextTable:
        comparisons, index = self.result.own_row
        return _points_tables(comparisons, [index], [""])[0]

    @property
    def _mean(self) -> Mean | None:
        return self.result.own_row[0].models[0].mean

    def _classes_table(self) -> list[TextTable]:
        comparisons, index = self.result.own_row
        if (classes := comparisons.classes) is None:
            return []
        figures = columns.take(self._figures(classes.answers), classes.places[index])
        notes = ["Each class is judged alone, so among many, a few will show a winner by chance."]
        return [keyed_table("Classes", ["class"], classes.labels, figures, notes)]

    def charts(self) -> list[Chart]:
        return _charts(self.result, "")

    def fill(self, page: Page) -> None:
        result = self.result
        groups: Mapping[Key, Comparison] = result.groups or {}
        drawn = _MOST_DRAWN // len(result.scores)
        named = list(zip(key_names(groups)[:drawn], groups, strict=False))
        views = [self.charts(), *(_charts(groups[key], f": {name}") for name, key in named)]
        for charts in zip(*views, strict=True):
            page.add_charts(charts)
        if result.measure:
            tables = [self._points_table()]
            if result.group_columns is not None:
                places = [groups[key].own_row[1] for _, key in named]
                suffixes = [f": {_short(name)}" for name, _ in named]
                tables += _points_tables(result.group_columns, places, suffixes)
            page.add_table_of_each_view(tables)
        for table in self._classes_table():
            page.add_table(table, worst=self._lead_titles()[0])
        if groups and result.group_columns is not None:
            table = self._groups_table(result.group_columns)
            page.add_table(table, worst=self._lead_titles()[0], choosable=len(named))

    def _difference_facts(self, challenger: Challenger) -> Facts:
        result = self.result
        interval = challenger.difference_interval
        difference = wording.with_interval(challenger.difference, interval, result.confidence)
        if interval:
            difference += ", paired" if interval[0] < interval[1] else ""
        elif isinstance(self._mean, QueryMean):
            difference += ", with too few queries for an interval"
        elif self._mean is not None or result.curves[0].positives < FEW_POSITIVES:
            difference += ", with too few positives for an interval"
        binned = wording.binning(challenger.difference_bounds)
        if len(result.comparisons) == 1 and not result.measure:
            return [("Difference", difference), *binned]
        title = f"{challenger.score} minus {challenger.incumbent}"
        return [(title, ""), ("  AP", difference), *binned, *self._gain_facts(challenger)]

    def _gain_facts(self, challenger: Challenger) -> Facts:
        result = self.result
        if not result.measure:
            return []
        if challenger.gain is None or math.isnan(challenger.gain):
            return [("  at the goal", "unknown")]
        interval = challenger.gain_interval
        gain = wording.gain(challenger.gain, interval, result.measure, result.confidence)
        more = mass(round(challenger.newly_caught or 0, 1))
        fewer = mass(round(challenger.newly_missed or 0, 1))
        incumbent = challenger.incumbent
        overlap = f"catches {more} that {incumbent} misses, and misses {fewer} that it catches"
        return [("  at the goal", gain), ("  positives", overlap)]

    def _lead_titles(self) -> list[str]:
        title, others = "Gain" if self.result.measure else "Difference", self.result.scores[1:]
        return [title] if len(others) == 1 else [f"{title} of {name}" for name in others]

    def _figures(self, groups: Comparisons) -> list[DisplayColumn]:
        """Return each model's AP and each lead, for some groups or classes."""
        result = self.result
        figures = [columns.masses("Positives", groups.curves.table.positives)]
        for name, model in zip(groups.names, groups.models, strict=True):
            figures.append(columns.ratios(_figure_of(model, name), model.average_precision))
        for title, leads in zip(self._lead_titles(), groups.leads, strict=True):
            is_total = leads.gains is not None and wording.is_total(result.measure or "")
            write = _total_columns if is_total else _ratio_columns
            figures += write(title, level(result.confidence), leads.lead)
        # Where neither is better, the number of the model is -1.
        figures.append(columns.named("Better", groups.better, [*map(_short, groups.names), ""]))
        return figures

    def _groups_table(self, groups: Comparisons) -> TextTable:
        result = self.result
        figures = self._figures(groups)
        notes = ["Each group is judged alone, so among many, a few will show a winner by chance."]
        if result.measure:
            notes += [f"Gains are in {result.measure}. Each group has the whole goal to itself."]
        return groups_table(result.key_names, groups.curves, figures, notes)


def _lead_of(challenger: Challenger, result: Comparison) -> float:
    """Return the lead that the verdict goes by, or minus infinity if it is not known."""
    lead = challenger.gain if result.measure else challenger.difference
    return -math.inf if lead is None or math.isnan(lead) else lead


def _short(name: str) -> str:
    """A model of many classes is named for all their columns."""
    return shortened(name, _LONGEST_NAME)


def _figure_of(measured: Measurements, name: str) -> str:
    return f"{wording.average_precision_name(measured)} of {_short(name)}"


def _is_wholly_unknown(curve: Curve) -> bool:
    return any(math.isinf(low) and math.isinf(high) for low, high in curve.unknown_scores)


def _ratio_columns(
    title: str, interval_title: str, lead: EstimatedDifferences
) -> list[DisplayColumn]:
    ends = columns.intervals(interval_title, lead.interval).only_where(lead.has_interval, "n/a")
    return [columns.ratios(title, lead.value), ends]


def _total_columns(
    title: str, interval_title: str, lead: EstimatedDifferences
) -> list[DisplayColumn]:
    ends = zip(lead.interval.low.tolist(), lead.interval.high.tolist(), strict=True)
    rows = zip(lead.value.tolist(), ends, lead.has_interval.tolist(), strict=True)
    cells = [
        wording.total_gain(value, interval if has_interval else None)
        for value, interval, has_interval in rows
    ]
    return [
        columns.texts(title, [figure for figure, _ in cells]),
        columns.texts(interval_title, [interval for _, interval in cells]),
    ]


def _verdicts(result: Comparison) -> list[str]:
    where = " at the goal" if result.measure else ""
    intervals = [c.gain_interval if where else c.difference_interval for c in result.comparisons]
    if result.better == result.scores[0] or (result.better and len(intervals) == 1):
        return [f"{result.better} is better{where}."]
    if len(intervals) == 1:
        return [f"These rows do not show which is better{where}."] if intervals[0] else []
    return [
        f"{challenger.score} {_outcome(challenger)} {challenger.incumbent}{where}."
        for challenger, interval in zip(result.comparisons, intervals, strict=True)
        if interval
    ]


def _outcome(challenger: Challenger) -> str:
    if not challenger.better:
        return "cannot be told from"
    return "is better than" if challenger.better == challenger.score else "is worse than"


def _points_tables(
    comparisons: Comparisons, places: Sequence[int], suffixes: Sequence[str]
) -> list[TextTable]:
    """Return a table for each of some groups, with each model at its own threshold for the goal."""
    rules = [rule_columns(choices) for choices in comparisons.choices]
    totals = [_totals_at_the_goal(choices) for choices in comparisons.choices]
    tables = []
    for place, suffix in zip(places, suffixes, strict=True):
        notes = [
            f"{name}: {choices.chosen.reasons[place]}"
            for name, choices in zip(comparisons.names, comparisons.choices, strict=True)
            if not choices.chosen.has_point[place]
        ]
        has_any_point = len(notes) < len(comparisons.names)
        figures = [columns.texts("Model", comparisons.names)]
        for of_models in (rules, totals) if has_any_point else (rules,):
            rows = [columns.take(of_model, slice(place, place + 1)) for of_model in of_models]
            figures += columns.stacked(rows)
        tables.append(TextTable(f"At the goal{suffix}", figures, text_columns=1, notes=notes))
    return tables


def _totals_at_the_goal(choices: Choices) -> list[DisplayColumn]:
    caught = columns.masses_or_estimates("Caught", choices.points.tp, choices.table.is_estimated)
    totals = [flagged_column(choices), caught, *outcome_columns(choices), *budget_columns(choices)]
    return where_chosen(choices, totals)


def _charts(result: Comparison, suffix: str) -> list[Chart]:
    """Return the curves with any chosen points, and the differences in precision."""
    comparisons, index = result.own_row
    means = [model.mean for model in comparisons.models]
    if rankers := [mean for mean in means if isinstance(mean, QueryMean)]:
        named_rankers = zip(result.scores, rankers, strict=True)
        series = [eleven_points(name, ranker, index) for name, ranker in named_rankers]
        return [eleven_points_chart(series, suffix)]
    if comparisons.classes is not None:
        return [_classes_chart(result, comparisons.classes.of_group(index), suffix)]
    named = list(zip(result.scores, result.curves, strict=True))
    curves = curves_chart(named, f"Precision against recall{suffix}")
    points = [
        Series(f"{name} at the goal", [point.recall], [point.precision], colour_number=number)
        for number, name in enumerate(result.scores)
        if (point := result.models[name].point)
    ]
    leads = (
        [] if result.curves[0].unknown_scores else [_lead(result, c) for c in result.comparisons]
    )
    note = ""
    if any(lead.intervals for lead in leads):
        note = f"A band is a paired {level(result.confidence)} at each recall alone."
    title, zero = f"Difference in precision{suffix}", ("No difference", 0.0)
    return [
        curves._replace(series=[*curves.series, *points]),
        Chart(title, "Recall", "Difference", leads, level=zero, note=note),
    ]


def _classes_chart(result: Comparison, classes: ByClass[Comparisons], suffix: str) -> Chart:
    """Return each model's AP in each class, or in those where the first challenger differs most."""
    [places] = classes.places
    differences = np.nan_to_num(np.abs(classes.answers.leads[0].difference.value[places]))
    drawn = np.sort(np.argsort(-differences, kind="stable")[:_MOST_CLASSES_DRAWN])
    series = [
        Series(name, list(range(len(drawn))), model.average_precision[places[drawn]].tolist())
        for name, model in zip(result.scores, classes.answers.models, strict=True)
    ]
    names = told_apart(key_names(classes.labels[place] for place in drawn.tolist()), 12)
    note = "" if len(drawn) == len(places) else "These are the classes that differ most."
    title = f"AP by class{suffix}"
    return Chart(title, "Class", "AP", series, heights=(0, 1), categories=names, note=note)


def _lead(result: Comparison, challenger: Challenger) -> Series:
    """Return a model's lead in precision, in the colour that its own curve has."""
    name = f"{challenger.score} minus {challenger.incumbent}"
    colour = result.scores.index(challenger.score)
    if (band := challenger.band) is None:
        curves = result.curves[0], result.models[challenger.score].curve
        difference = difference_of(curves)
        ends = []
    else:
        difference = band.difference
        ends = list(zip(band.low.tolist(), band.high.tolist(), strict=True))
    return Series(name, RECALLS.tolist(), difference.tolist(), ends, "line", colour_number=colour)
