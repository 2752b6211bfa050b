"""How estimates are shown. None of them may be taken for a measurement.

An estimate has one of two *sources*: the "scores" of the young rows, or their "early labels". The
monitor's view uses the functions here too.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampr.accumulators.keyed_curves import ALL_ROWS
from streampr.analysis.estimated import EstimateAnswers, Estimates
from streampr.analysis.measurement import Measurement
from streampr.curves.intervals import UNDEFINED, Intervals
from streampr.inputs.arrays import Bools, Floats
from streampr.inputs.keys import Key
from streampr.render import columns, sentences, wording
from streampr.render.charts import Chart, Series, curves_chart, time_series
from streampr.render.columns import DisplayColumn
from streampr.render.figures import mass, ratio
from streampr.render.names import told_apart
from streampr.render.report.page import Page
from streampr.render.tables import Block, TextTable, curves_table, key_names, keyed_table
from streampr.render.trends import Line, lines_of
from streampr.render.view import View
from streampr.render.wording import Facts, interval_title
from streampr.stats.estimates import (
    DISAGREE,
    VERDICTS,
    Estimate,
    EstimateColumns,
    Estimated,
    EstimatedColumns,
    flat_intervals,
)

_MOST_TRENDS = 200
"""The groups that get charts over time. More would make the page slow, and its menu too long."""
_ASSUMPTIONS = {
    "scores": "It assumes that a score means what it did, so it cannot see a broken model.",
    "early labels": "It assumes that labels take as long to come as they did.",
}
_AGREEMENT_CELLS = {True: "yes", False: "NO", None: "unclear"}
_MOST_NAMED = 3
"""The groups that a sentence names. The table has them all."""
_LEGEND = (
    "NO: the two differ by more than noise, even among so many groups. unclear: the early labels "
    "are too few to tell, or the intervals part, which may be chance. n/a: there are too few "
    "positives for an estimate."
)


class EstimatesView(View[Estimates]):
    def summary(self) -> str:
        result = self.result
        source = "scores"
        estimate = result.from_scores
        early = result.from_early_labels
        if early is not None and not math.isnan(early.average_precision):
            source = "early labels"
            estimate = early
        rows = sentences.quantity(result.rows, "row")
        if math.isnan(estimate.average_precision):
            return f"There is too little to go by for an estimate of the {rows} that await labels."
        figure = sentences.short_figure(estimate.average_precision)
        answer = (
            f"By their {source}, the {rows} that await labels have an average precision of about "
            f"{figure}"
        )
        settled = result.measured.average_precision
        if not math.isnan(settled):
            answer += f", where the settled rows have {sentences.short_figure(settled)}"
        if result.agree is False:
            in_groups = result.groups is not None and result.agree_in_total is not False
            subject = "In some groups, the scores" if in_groups else "The scores"
            return f"{answer}. {subject} no longer mean what they did."
        if source == "scores":
            return f"{answer}. That holds only if a score still means what it did."
        return f"{answer}."

    def facts(self) -> Facts:
        result = self.result
        settled = result.measured
        absent = "none, as that takes the times of settled labels"
        groups = result.group_columns
        keys: Sequence[Key] = []
        disagrees = np.zeros(0, bool)
        if groups is not None:
            keys = groups.curves.keys_in_order
            disagrees = _in_order(groups).verdicts == DISAGREE
        facts = [
            ("Settled", f"{settled.rows:,} rows, {mass(settled.positives)} positive"),
            *wording.average_precision_facts("  measured AP", settled),
            ("To estimate", f"{result.rows:,} rows{self._stretch()}"),
            *estimate_facts(result, settled.confidence, absent),
            *agreement_facts(result, result.agree_in_total, keys, disagrees),
        ]
        if result.allows_for_days:
            facts.append(wording.ALLOWS_FOR_DAYS)
        return facts

    def _stretch(self) -> str:
        """Give the times of the first and the last row that is estimated, if there are any."""
        first = self.result.first_time
        last = self.result.last_time
        return f", from {first:%F %T} to {last:%F %T %Z}" if first and last else ""

    def blocks(self) -> list[Block]:
        return [*self._groups_table(), *self._points_table()]

    def charts(self) -> list[Chart]:
        """Return the AP of the settled rows beside the estimates, and the settled rows' curve."""
        settled = self.result.measured
        figures: dict[str, Measurement | Estimate] = {"Settled": settled}
        for source, estimate in _estimates_by_source(self.result).items():
            if estimate is not None:
                figures[f"From {source}"] = estimate
        series = [
            Series(
                f"{name}: {ratio(figure.average_precision)}",
                x=[position],
                y=[figure.average_precision],
                intervals=[figure.average_precision_interval or UNDEFINED],
                is_muted=figure is settled,
            )
            for position, (name, figure) in enumerate(figures.items())
        ]
        side_by_side = Chart(
            "Measured, and estimated",
            across="",
            up="Average precision",
            series=series,
            categories=list(figures),
        )
        curve = curves_chart([("Settled rows", settled.curve)], "The curve that was measured")
        return [side_by_side, curve]

    def fill_page(self, page: Page) -> None:
        self.add_charts(page)
        if charts := self._trends():
            page.add_charts(charts, wide=True, menu=True)
        source = "early labels" if self.result.from_early_labels else "scores"
        for table in self._groups_table():
            page.add_table(table, worst=f"Est. from {source}")
        for table in self._points_table():
            page.add_table(table)

    def _groups_table(self) -> list[TextTable]:
        result = self.result
        groups = result.group_columns
        if groups is None or not len(groups.curves):
            return []
        figures = [
            columns.counts("Rows", groups.estimated.rows),
            columns.ratios("Settled AP", groups.settled_average_precision),
            *estimate_columns(groups.estimated, result.measured.confidence),
        ]
        notes = [] if result.from_early_labels is None else [_LEGEND]
        return [curves_table("Groups", result.key_names, groups.curves, figures, notes)]

    def _points_table(self) -> list[TextTable]:
        result = self.result
        if not result.measured.points:
            return []
        table, index = result.answers_and_index
        keys: list[Key] = [ALL_ROWS]
        parts = [table.estimated.take(np.array([index]))]
        groups = result.group_columns
        if groups is not None:
            keys += groups.curves.keys_in_order
            parts.append(_in_order(groups))
        estimated = EstimatedColumns.concatenated(parts)
        return points_table(result.key_names, keys, estimated, result.measured.confidence)

    def _trends(self) -> list[Chart]:
        """Return each group's estimates over time: of AP, and of the figures at each threshold."""
        groups = self.result.group_columns
        if groups is None or not len(groups.curves):
            return []
        sources = _columns_by_source(_in_order(groups))
        trends = {source: _trends_of(estimates) for source, estimates in sources.items()}
        settled = groups.settled_average_precision[groups.curves.order]
        by_source = [estimates.average_precision for estimates in sources.values()]
        lowest = np.fmin.reduce(by_source, initial=np.inf)

        # The lines whose newest period looks worst come first.
        lines = lines_of(groups.curves.keys_in_order, self.period_seconds)
        lines.sort(key=lambda line: lowest[line.parts[-1]])
        charts = []
        for line in lines[:_MOST_TRENDS]:
            for label in trends["scores"]:
                series = [
                    trends[source][label].series(f"From {source}", line) for source in sources
                ]
                title = f"{line.name}: {label}, estimated" if line.name else f"{label}, estimated"
                chart = Chart(title, "Start of the period", label, series, heights=(0, 1))
                if label == "AP":
                    chart = chart._replace(level=("Settled rows", settled.item(line.parts[0])))
                charts.append(chart._replace(immature=self.immature_range))
        return charts


def estimate_facts(result: Estimates | Estimated, confidence: float, without_labels: str) -> Facts:
    """Give the AP from each source with its assumption, or else the text `without_labels`."""
    facts = []
    for source, estimate in _estimates_by_source(result).items():
        name = f"  AP estimated from {source}"
        if estimate is None:
            facts.append((name, without_labels))
        elif math.isnan(estimate.average_precision):
            facts.append((name, "none, as there is too little to go by"))
        else:
            interval = estimate.average_precision_interval
            figure = wording.with_interval(estimate.average_precision, interval, confidence)
            facts.append((name, figure))
            facts.append(("", _ASSUMPTIONS[source]))
    return facts


def agreement_facts(
    whole: Estimates | Estimated, agree: bool | None, groups: Sequence[Key], disagrees: Bools
) -> Facts:
    """Say whether the two estimates `agree` for all rows, and name the groups where they do not."""
    names = key_names(groups) if disagrees.any() else []
    disagreeing = [names[index] for index in np.flatnonzero(disagrees).tolist()]
    named = "; ".join(told_apart(disagreeing[:_MOST_NAMED]))
    if len(disagreeing) > _MOST_NAMED:
        named += "; and more"
    where = f"in {len(disagreeing):,} of {len(groups):,} groups ({named})"
    if agree is False:
        lines = ["The two estimates disagree: the scores no longer mean what they did."]
        if disagreeing:
            lines.append(f"They also disagree {where}.")
    elif disagreeing:
        lines = [
            f"The two estimates disagree {where}.",
            "There the scores no longer mean what they did.",
        ]
    elif agree:
        return [("", "The two estimates agree, within noise.")]
    else:
        return _undecided_agreement_facts(whole)
    advice = "Go by the early labels, unless labels have begun to come sooner or later than before."
    return [("", line) for line in (*lines, advice)]


def estimate_columns(groups: EstimatedColumns, confidence: float) -> list[DisplayColumn]:
    """Return each group's two estimates of AP with their intervals, and whether they agree."""
    sources = _columns_by_source(groups)
    figures = []
    has_two = np.ones(len(groups.rows), bool)
    for source in _ASSUMPTIONS:
        values = np.full(len(groups.rows), np.nan)
        intervals = Intervals(values, values)
        if source in sources:
            values = sources[source].average_precision
            intervals = flat_intervals(sources[source].average_precision_interval)
        has_two &= ~np.isnan(values)
        figures.append(columns.ratios(f"Est. from {source}", values))
        figures.append(columns.intervals(interval_title(confidence), intervals))
    cells = np.array([_AGREEMENT_CELLS[verdict] for verdict in VERDICTS])[groups.verdicts]
    return [*figures, columns.texts("Agree", np.where(has_two, cells, ""))]


def points_table(
    names: list[str], keys: Sequence[Key], groups: EstimatedColumns, confidence: float
) -> list[TextTable]:
    """Return a row for each group, source and threshold, or no table if nothing is estimated."""
    sources = _columns_by_source(groups)
    if not sources:
        return []
    # The estimates come source by source, and the table has them group by group.
    by_source = EstimateColumns.concatenated(list(sources.values()))
    index_by_source_and_group = np.arange(len(by_source.positives)).reshape(len(sources), -1)
    points = by_source.take(index_by_source_and_group.T.ravel())
    threshold_count = points.threshold.shape[1]
    source_of_row = np.tile(np.arange(len(sources)).repeat(threshold_count), len(keys))
    key_of_row = [key for key in keys for _ in range(len(sources) * threshold_count)]
    figures = [
        columns.categories("Estimated from", source_of_row, list(sources)),
        columns.numbers("Threshold", points.threshold.ravel(), repr),
        columns.masses("Flagged", points.flagged.ravel()),
        columns.ratios("Precision", points.precision.ravel()),
        columns.intervals(interval_title(confidence), flat_intervals(points.precision_interval)),
        columns.ratios("Recall", points.recall.ravel()),
        columns.intervals(interval_title(confidence), flat_intervals(points.recall_interval)),
    ]
    table = keyed_table("Thresholds", names, key_of_row, figures)
    return [table._replace(text_columns=table.text_columns + 1)]


class _Trend(NamedTuple):
    """One figure of each group and period, with its interval."""

    values: Floats
    intervals: Floats
    is_shown: Bools

    def series(self, name: str, line: Line) -> Series:
        """Return the figure in each period of one group."""
        is_shown = self.is_shown[line.parts]
        values = np.where(is_shown, self.values[line.parts], np.nan)
        ends = np.where(is_shown[:, None], self.intervals[line.parts], np.nan)
        intervals = [(low, high) for low, high in ends.tolist()]
        return time_series(name, line.starts, values.tolist(), intervals, line.period)


def _trends_of(estimates: EstimateColumns) -> dict[str, _Trend]:
    """Return the figures that are drawn over time, by their labels."""
    # A period with too few positives for an AP would only add noise to the trend of precision.
    is_shown = ~np.isnan(estimates.average_precision)
    trends = {
        "AP": _Trend(estimates.average_precision, estimates.average_precision_interval, is_shown)
    }
    for column, threshold in enumerate(estimates.threshold[0].tolist()):
        trends[f"Precision at {threshold!r}"] = _Trend(
            estimates.precision[:, column], estimates.precision_interval[:, column], is_shown
        )
        trends[f"Recall at {threshold!r}"] = _Trend(
            estimates.recall[:, column], estimates.recall_interval[:, column], is_shown
        )
    return trends


def _in_order(groups: EstimateAnswers) -> EstimatedColumns:
    return groups.estimated.take(groups.curves.order)


def _estimates_by_source(result: Estimates | Estimated) -> dict[str, Estimate | None]:
    return {"scores": result.from_scores, "early labels": result.from_early_labels}


def _columns_by_source(groups: EstimatedColumns) -> dict[str, EstimateColumns]:
    """Return the estimates that there are, by what they are made from."""
    sources = {"scores": groups.from_scores, "early labels": groups.from_early_labels}
    return {source: estimates for source, estimates in sources.items() if estimates is not None}


def _undecided_agreement_facts(result: Estimates | Estimated) -> Facts:
    """Say why two estimates are neither said to agree nor to disagree."""
    from_scores = result.from_scores
    early = result.from_early_labels
    if from_scores is None or early is None:
        return []
    if math.isnan(from_scores.average_precision) or math.isnan(early.average_precision):
        return []
    scored_low, scored_high = from_scores.average_precision_interval
    early_low, early_high = early.average_precision_interval
    if scored_low <= early_high and early_low <= scored_high:
        return [("", "The early labels cannot tell yet whether the scores mean what they did.")]
    return [("", "The two intervals do not overlap, but that may still be chance.")]
