"""How the result of `compare` is shown."""

import math
from collections.abc import Mapping, Sequence
from itertools import islice

from streampr.analysis.choice import Choices
from streampr.analysis.differences import Challenger, Comparison, Comparisons, EstimatedDifferences
from streampr.analysis.means import Mean
from streampr.analysis.measurement import Measurements
from streampr.analysis.queries import QueryMean
from streampr.curves.curve import Curve
from streampr.curves.intervals import FEW_POSITIVES
from streampr.inputs.keys import Key
from streampr.render import columns, labelling, sentences, wording
from streampr.render.charts import Chart
from streampr.render.choice_columns import (
    budget_columns,
    flagged_column,
    outcome_columns,
    rule_columns,
    where_chosen,
)
from streampr.render.columns import DisplayColumn
from streampr.render.comparison_charts import comparison_charts
from streampr.render.figures import mass
from streampr.render.goals import goal_fact
from streampr.render.names import shortened
from streampr.render.report.page import Page
from streampr.render.tables import Block, TextTable, groups_table, key_names, keyed_table
from streampr.render.view import View
from streampr.render.wording import Facts

_MOST_CURVES_ON_A_PAGE = 1000
"""The curves of groups, over all models. More would make the page slow to open."""
_LONGEST_NAME = 40
"""The characters of a model's name in a sentence or a title: half a line of a terminal."""


class ComparisonView(View[Comparison]):
    """The first model is the *incumbent*, and each other is a *challenger*.

    A challenger's *lead* is its gain at the goal if there is a goal, and else its difference in AP.
    """

    def summary(self) -> str:
        result = self.result
        superlative = "better" if len(result.scores) == 2 else "best"
        where = _at_the_goal(result)
        if result.better is None:
            verdict = f"These rows do not show which model is {superlative}{where}."
        elif _winner_has_untested_rival(result):
            verdict = (
                f"{_short_name(result.better)} is better than {_short_name(result.scores[0])}"
                f"{where}. It also leads the other models, but was not tested against them."
            )
        else:
            verdict = f"The {superlative} model{where} is {_short_name(result.better)}."

        leader = self._leading_challenger()
        if _lead_of(leader, result) == -math.inf:
            return verdict
        leader_name = _short_name(leader.score)
        incumbent_name = _short_name(result.scores[0])
        if result.measure and leader.gain is not None:
            size = wording.gain_text(abs(leader.gain), None, result.measure, result.confidence)
            size = size.removeprefix("+")
            verb = "loses" if leader.gain < 0 else "gains"
            return f"{verdict} Against {incumbent_name}, {leader_name} {verb} {size}."

        leader_figure, incumbent_figure = sentences.distinct_figures(
            result.models[leader.score].average_precision,
            result.models[result.scores[0]].average_precision,
        )
        title = wording.average_precision_in_words(self._incumbent_figures)
        return (
            f"{verdict} The {title} of {leader_name} is {leader_figure} out of 1, "
            f"and that of {incumbent_name} is {incumbent_figure}."
        )

    def facts(self) -> Facts:
        result = self.result
        incumbent = result.models[result.scores[0]]
        models = result.models.values()
        curves = [model.choice.curve if model.choice else model.curve for model in models]
        if self._mean is None:
            # Where nothing is known of one model, another's scores say which labels are missing.
            curve = min(curves, key=_is_wholly_unknown)
            facts = self.row_facts(result.rows, result.skipped, curve)
            facts.append(("Positives", labelling.positives(curve)))
        else:
            facts = self.row_and_query_facts(incumbent)

        # Two runs of a ranker may miss different documents. Each then has its own line for that.
        miss_alike = len({model.curve.missed for model in models}) == 1
        if not miss_alike:
            facts = [fact for fact in facts if fact not in wording.missed_facts(curves[0])]
        if choice := incumbent.choice:
            facts.append(goal_fact(choice.policy, has_amounts=choice.curve.amounts is not None))
        for name in result.scores:
            title = _figure_title(self._incumbent_figures, name)
            facts += wording.average_precision_facts(title, result.models[name])
            if not miss_alike:
                facts += wording.as_details(wording.missed_facts(result.models[name].curve))

        for challenger in result.comparisons:
            facts += self._difference_facts(challenger)
        if len(result.comparisons) > 1:
            facts.append(("", "These intervals are widened to allow for trying several models."))
        return facts + [("", verdict) for verdict in _verdicts(result)]

    def blocks(self) -> list[Block]:
        blocks: list[Block] = []
        if self.result.measure:
            blocks.append(self._points_table())
        blocks += self._classes_table()
        if self.result.group_columns is not None:
            blocks.append(self._groups_table(self.result.group_columns))
        return blocks

    def charts(self) -> list[Chart]:
        return comparison_charts(self.result)

    def fill_page(self, page: Page) -> None:
        result = self.result
        groups: Mapping[Key, Comparison] = result.groups or {}
        most_groups = _MOST_CURVES_ON_A_PAGE // len(result.scores)
        drawn_names = key_names(groups)[:most_groups]
        drawn_groups = [groups[key] for key in islice(groups, most_groups)]

        # The reader can switch each chart between all rows and any group that is drawn.
        charts_by_view = [self.charts()]
        for name, group in zip(drawn_names, drawn_groups, strict=True):
            charts_by_view.append(comparison_charts(group, title_suffix=f": {name}"))
        for views_of_chart in zip(*charts_by_view, strict=True):
            page.add_charts(views_of_chart)

        if result.measure:
            tables = [self._points_table()]
            if result.group_columns is not None:
                indices = [group.answers_and_index[1] for group in drawn_groups]
                suffixes = [f": {_short_name(name)}" for name in drawn_names]
                tables += _points_tables(result.group_columns, indices, suffixes)
            page.add_table_of_each_view(tables)

        first_lead = self._lead_titles()[0]
        for table in self._classes_table():
            page.add_table(table, worst=first_lead)
        if groups and result.group_columns is not None:
            table = self._groups_table(result.group_columns)
            page.add_table(table, worst=first_lead, choosable=len(drawn_groups))

    @property
    def _incumbent_figures(self) -> Measurements:
        comparisons, _ = self.result.answers_and_index
        return comparisons.models[0]

    @property
    def _mean(self) -> Mean | None:
        """What the models' AP is a mean over, if it is that of classes or of queries."""
        return self._incumbent_figures.mean

    def _leading_challenger(self) -> Challenger:
        """Return the challenger that has won, or else the one with the largest lead."""
        result = self.result
        for challenger in result.comparisons:
            if challenger.score == result.better:
                return challenger
        return max(result.comparisons, key=lambda challenger: _lead_of(challenger, result))

    def _difference_facts(self, challenger: Challenger) -> Facts:
        result = self.result
        interval = challenger.difference_interval
        difference = wording.with_interval(challenger.difference, interval, result.confidence)
        if interval:
            low, high = interval
            if low < high:
                difference += ", paired"
        elif isinstance(self._mean, QueryMean):
            difference += ", with too few queries for an interval"
        elif self._mean is not None or result.curves[0].positives < FEW_POSITIVES:
            difference += ", with too few positives for an interval"

        binning = wording.binning_facts(challenger.difference_bounds)
        if len(result.comparisons) == 1 and not result.measure:
            return [("Difference", difference), *binning]
        title = f"{challenger.score} minus {challenger.incumbent}"
        return [(title, ""), ("  AP", difference), *binning, *self._gain_facts(challenger)]

    def _gain_facts(self, challenger: Challenger) -> Facts:
        result = self.result
        if not result.measure:
            return []
        if challenger.gain is None or math.isnan(challenger.gain):
            return [("  at the goal", "unknown")]
        interval = challenger.gain_interval
        gain = wording.gain_text(challenger.gain, interval, result.measure, result.confidence)
        caught = mass(round(challenger.newly_caught or 0, 1))
        missed = mass(round(challenger.newly_missed or 0, 1))
        incumbent = challenger.incumbent
        overlap = f"catches {caught} that {incumbent} misses, and misses {missed} that it catches"
        return [("  at the goal", gain), ("  positives", overlap)]

    def _points_table(self) -> TextTable:
        comparisons, index = self.result.answers_and_index
        [table] = _points_tables(comparisons, [index], title_suffixes=[""])
        return table

    def _classes_table(self) -> list[TextTable]:
        comparisons, index = self.result.answers_and_index
        classes = comparisons.classes
        if classes is None:
            return []
        figures = columns.take(self._figure_columns(classes.answers), classes.places[index])
        notes = ["Each class is judged alone, so among many, a few will show a winner by chance."]
        return [keyed_table("Classes", ["class"], classes.labels, figures, notes)]

    def _groups_table(self, groups: Comparisons) -> TextTable:
        result = self.result
        notes = ["Each group is judged alone, so among many, a few will show a winner by chance."]
        if result.measure:
            notes.append(f"Gains are in {result.measure}. Each group has the whole goal to itself.")
        return groups_table(result.key_names, groups.curves, self._figure_columns(groups), notes)

    def _lead_titles(self) -> list[str]:
        """Return the title of each challenger's column of leads."""
        title = "Gain" if self.result.measure else "Difference"
        challengers = self.result.scores[1:]
        if len(challengers) == 1:
            return [title]
        return [f"{title} of {name}" for name in challengers]

    def _figure_columns(self, groups: Comparisons) -> list[DisplayColumn]:
        """Return each model's AP and each challenger's lead, for some groups or classes."""
        result = self.result
        figures = [columns.masses("Positives", groups.curves.table.positives)]
        for name, model in zip(groups.names, groups.models, strict=True):
            figures.append(columns.ratios(_figure_title(model, name), model.average_precision))

        interval_title = wording.interval_title(result.confidence)
        for title, leads in zip(self._lead_titles(), groups.leads, strict=True):
            if leads.gains is not None and wording.is_total(result.measure or ""):
                figures += _total_columns(title, interval_title, leads.deciding_lead)
            else:
                figures += _ratio_columns(title, interval_title, leads.deciding_lead)

        # Where no model is better, its index is -1, which picks the empty name at the end.
        winners = [_short_name(name) for name in groups.names] + [""]
        figures.append(columns.categories("Better", groups.better, winners))
        return figures


def _lead_of(challenger: Challenger, result: Comparison) -> float:
    """Return the lead that the verdict goes by, or minus infinity if it is not known."""
    lead = challenger.gain if result.measure else challenger.difference
    if lead is None or math.isnan(lead):
        return -math.inf
    return lead


def _winner_has_untested_rival(result: Comparison) -> bool:
    """Say whether another challenger might be as good as the winner.

    Each challenger is tested only against the incumbent. So the winner is shown to be the best
    only if every other challenger is shown to be worse than the incumbent.
    """
    rivals = [challenger for challenger in result.comparisons if challenger.score != result.better]
    return any(rival.better != rival.incumbent for rival in rivals)


def _at_the_goal(result: Comparison) -> str:
    return " at the goal" if result.measure else ""


def _short_name(name: str) -> str:
    """Shorten a name. That of a model of many classes lists all their columns, and is long."""
    return shortened(name, _LONGEST_NAME)


def _figure_title(measured: Measurements, name: str) -> str:
    return f"{wording.average_precision_name(measured)} of {_short_name(name)}"


def _is_wholly_unknown(curve: Curve) -> bool:
    """Say whether a curve lacks labels at all scores."""
    return any(math.isinf(low) and math.isinf(high) for low, high in curve.unknown_scores)


def _ratio_columns(
    title: str, interval_title: str, lead: EstimatedDifferences
) -> list[DisplayColumn]:
    """Return the columns of a lead in a ratio, such as AP, and of its interval."""
    intervals = columns.intervals(interval_title, lead.interval)
    return [columns.ratios(title, lead.value), intervals.only_where(lead.has_interval, "n/a")]


def _total_columns(
    title: str, interval_title: str, lead: EstimatedDifferences
) -> list[DisplayColumn]:
    """Return the columns of a lead in a total, such as positives caught, and of its interval."""
    cells = []
    for value, low, high, has_interval in zip(
        lead.value.tolist(),
        lead.interval.low.tolist(),
        lead.interval.high.tolist(),
        lead.has_interval.tolist(),
        strict=True,
    ):
        cells.append(wording.total_gain_texts(value, (low, high) if has_interval else None))
    return [
        columns.texts(title, [cell.value for cell in cells]),
        columns.texts(interval_title, [cell.interval for cell in cells]),
    ]


def _verdicts(result: Comparison) -> list[str]:
    """Return a sentence on the winner, or else one on each challenger that has an interval."""
    where = _at_the_goal(result)
    has_one_challenger = len(result.comparisons) == 1
    if result.better == result.scores[0] or (result.better and has_one_challenger):
        return [f"{result.better} is better{where}."]

    verdicts = []
    for challenger in result.comparisons:
        interval = challenger.gain_interval if result.measure else challenger.difference_interval
        if not interval:
            continue
        if has_one_challenger:
            verdicts.append(f"These rows do not show which is better{where}.")
        else:
            outcome = _outcome(challenger)
            verdicts.append(f"{challenger.score} {outcome} {challenger.incumbent}{where}.")
    return verdicts


def _outcome(challenger: Challenger) -> str:
    if not challenger.better:
        return "cannot be told from"
    return "is better than" if challenger.better == challenger.score else "is worse than"


def _points_tables(
    comparisons: Comparisons, indices: Sequence[int], title_suffixes: Sequence[str]
) -> list[TextTable]:
    """Return a table for each of some groups, with each model at its own threshold for the goal."""
    rules_by_model = [rule_columns(choices) for choices in comparisons.choices]
    totals_by_model = [_totals_at_the_goal(choices) for choices in comparisons.choices]
    tables = []
    for index, suffix in zip(indices, title_suffixes, strict=True):
        notes = [
            f"{name}: {choices.chosen.reasons[index]}"
            for name, choices in zip(comparisons.names, comparisons.choices, strict=True)
            if not choices.chosen.has_point[index]
        ]
        figures = [columns.texts("Model", comparisons.names)]
        figures += _row_of_each_model(rules_by_model, index)
        if len(notes) < len(comparisons.names):  # Some model has a threshold.
            figures += _row_of_each_model(totals_by_model, index)
        tables.append(TextTable(f"At the goal{suffix}", figures, text_columns=1, notes=notes))
    return tables


def _row_of_each_model(tables: list[list[DisplayColumn]], index: int) -> list[DisplayColumn]:
    """Return one group's row of each model's table, one below another."""
    rows = [columns.take(table, slice(index, index + 1)) for table in tables]
    return columns.concatenate(rows)


def _totals_at_the_goal(choices: Choices) -> list[DisplayColumn]:
    caught = columns.masses_or_estimates("Caught", choices.points.tp, choices.table.is_estimated)
    totals = [flagged_column(choices), caught, *outcome_columns(choices), *budget_columns(choices)]
    return where_chosen(choices, totals)
