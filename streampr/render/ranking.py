"""How the result of `evaluate` is shown, where rows are ranked within queries."""

from typing import TYPE_CHECKING

import numpy as np

from streampr.analysis.queries import QueryMean
from streampr.analysis.ranked import RankingEvaluation, RankingEvaluations
from streampr.curves.ranks import STANDARD_RECALLS
from streampr.render import columns, sentences, wording
from streampr.render.charts import MOST_MEMBER_CURVES, Chart, Series
from streampr.render.figures import ratio
from streampr.render.tables import Block, TextTable, curves_table, key_names
from streampr.render.view import View
from streampr.render.wording import Facts

if TYPE_CHECKING:
    from streampr.render.report.page import Page

_MOST_CHOOSABLE = 1000
"""The groups whose charts a page holds. More would make it slow to open."""


class RankingView(View[RankingEvaluation]):
    def summary(self) -> str:
        result = self.result
        if not result.queries:
            return "Nothing is relevant to any query, so the ranker cannot be judged."
        queries = sentences.quantity(result.queries, "query", "queries")
        figure = sentences.short_figure(result.mean_average_precision)
        overall = f"Over {queries}, the mean average precision is {figure} out of 1."
        if not result.at_k:
            return overall
        top = result.at_k[-1]
        share = sentences.of_every_100(top.recall)
        return f"{overall} On average, a query's top {top.k:,} holds {share} relevant items."

    def facts(self) -> Facts:
        result = self.result
        return [
            *self.row_and_query_facts(result),
            *wording.average_precision_facts("Mean AP", result),
        ]

    def blocks(self) -> list[Block]:
        return [*self._overall_tables(), *self._groups_table()]

    def charts(self) -> list[Chart]:
        """Return the curve of all queries, beside those of the groups with the lowest mean AP."""
        whole, index = self.result.answers_and_index
        assert isinstance(whole, RankingEvaluations)
        series = [eleven_points("All queries", whole.query_mean, index)]
        groups = self._groups
        if groups is not None:
            names = key_names(groups.curves.keys)
            lowest_first = np.argsort(groups.average_precision, kind="stable")
            for group in lowest_first[:MOST_MEMBER_CURVES].tolist():
                series.append(eleven_points(names[group], groups.query_mean, group))
            series[0] = series[0]._replace(is_bold=True)
        return [eleven_points_chart(series)]

    def fill_page(self, page: "Page") -> None:
        views = self.charts()
        groups = self._groups
        if groups is not None:
            order = groups.curves.order[:_MOST_CHOOSABLE].tolist()
            names = key_names(groups.curves.keys_in_order[:_MOST_CHOOSABLE])
            whole = views[0].series[0]
            for name, group in zip(names, order, strict=True):
                series = eleven_points(name, groups.query_mean, group)
                views.append(eleven_points_chart([whole, series]))
        page.add_charts(views)
        for table in self._overall_tables():
            page.add_table(table)
        for table in self._groups_table():
            page.add_table(table, worst="Mean AP", choosable=len(views) - 1)

    @property
    def _groups(self) -> RankingEvaluations | None:
        groups = self.result.group_columns
        return groups if isinstance(groups, RankingEvaluations) else None

    def _overall_tables(self) -> list[TextTable]:
        result = self.result
        if not result.queries:
            return []
        at_k = [
            columns.counts("k", [top.k for top in result.at_k]),
            columns.ratios("Precision", [top.precision for top in result.at_k]),
            columns.ratios("Recall", [top.recall for top in result.at_k]),
            columns.ratios("AP", [top.average_precision for top in result.at_k]),
        ]
        at_recalls = [
            columns.numbers("Recall", STANDARD_RECALLS, "{:.1f}".format),
            columns.ratios("Interpolated precision", list(result.interpolated_precision.values())),
        ]
        tables = [TextTable("The top k of each query", at_k)] if result.at_k else []
        return [*tables, TextTable("The eleven standard recalls", at_recalls)]

    def _groups_table(self) -> list[TextTable]:
        groups = self._groups
        if groups is None or not len(groups.curves):
            return []
        figures = [
            columns.counts("Queries", groups.query_mean.member_counts),
            *wording.average_precision_columns(groups),
        ]
        for column, k in enumerate(groups.at_k.ks):
            figures.append(columns.ratios(f"Precision at {k}", groups.at_k.precision[:, column]))
            figures.append(columns.ratios(f"Recall at {k}", groups.at_k.recall[:, column]))
        return [curves_table("Groups", self.result.key_names, groups.curves, figures)]


def eleven_points(name: str, queries: QueryMean, index: int) -> Series:
    """Return one group's mean interpolated precision at the recalls 0, 0.1, ... 1."""
    precision = queries.interpolated_precision[index].tolist()
    figure = f"mean AP = {ratio(queries.average_precision.item(index))}"
    return Series(name, STANDARD_RECALLS.tolist(), precision, figure=figure)


def eleven_points_chart(series: list[Series], suffix: str = "") -> Chart:
    title = f"Mean precision at the eleven standard recalls{suffix}"
    return Chart(title, "Recall", "Precision", series, heights=(0, 1))
