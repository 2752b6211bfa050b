"""How estimates are shown. None of them may be taken for a measurement."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampr.accumulators.keyed_curves import ALL_ROWS
from streampr.analysis.estimated import Estimates, Estimations
from streampr.analysis.measurement import Measurement
from streampr.curves.intervals import UNDEFINED, Intervals
from streampr.inputs.arrays import Bools, Floats
from streampr.inputs.keys import Key
from streampr.render import columns, sentences, wording
from streampr.render.charts import Chart, Series, curves_chart, over_time
from streampr.render.columns import DisplayColumn
from streampr.render.figures import mass, ratio
from streampr.render.names import told_apart
from streampr.render.report.page import Page
from streampr.render.tables import TextTable, curves_table, key_names, keyed_table
from streampr.render.trends import Line, lines_of
from streampr.render.view import Block, View
from streampr.render.wording import Facts, level
from streampr.stats.estimates import (
    DISAGREE,
    VERDICTS,
    Estimate,
    EstimateColumns,
    Estimated,
    EstimatedColumns,
    as_intervals,
)

_MOST_TRENDS = 200
_ASSUMPTIONS = {
    "scores": "It assumes that a score means what it did, so it cannot see a broken model.",
    "early labels": "It assumes that labels take as long to come as they did.",
}
_CELLS = {True: "yes", False: "NO", None: "unclear"}
_MOST_NAMED = 3
_LEGEND = (
    "NO: the two differ by more than noise, even among so many groups. unclear: the early labels "
    "are too few to tell, or the intervals part, which may be chance. n/a: there are too few "
    "positives for an estimate."
)


class EstimatesView(View[Estimates]):
    def summary(self) -> str:
        result = self.result
        way, estimate = "scores", result.from_scores
        early = result.from_early_labels
        if early is not None and not math.isnan(early.average_precision):
            way, estimate = "early labels", early
        rows = sentences.counted(result.rows, "row")
        if math.isnan(estimate.average_precision):
            return f"There is too little to go by for an estimate of the {rows} that await labels."
        figure = sentences.rounded(estimate.average_precision)
        answer = f"By their {way}, the {rows} that await labels have an average precision of about "
        answer += figure
        if not math.isnan(settled := result.measured.average_precision):
            answer += f", where the settled rows have {sentences.rounded(settled)}"
        if result.agree is False:
            in_groups = result.groups is not None and result.agree_in_total is not False
            subject = "In some groups, the scores" if in_groups else "The scores"
            return f"{answer}. {subject} no longer mean what they did."
        if way == "scores":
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
        return [
            ("Settled", f"{settled.rows:,} rows, {mass(settled.positives)} positive"),
            *wording.average_precision_facts("  measured AP", settled),
            ("To estimate", f"{result.rows:,} rows{self._stretch()}"),
            *estimate_facts(result, settled.confidence, absent),
            *agreement_facts(result, result.agree_in_total, keys, disagrees),
            *(wording.ALLOWS_FOR_DAYS if result.allows_for_days else []),
        ]

    def _stretch(self) -> str:
        first, last = self.result.first_time, self.result.last_time
        return f", from {first:%F %T} to {last:%F %T %Z}" if first and last else ""

    def blocks(self) -> list[Block]:
        return [*self._groups_table(), *self._points_table()]

    def charts(self) -> list[Chart]:
        """Return the AP of the settled rows beside the estimates, and their curve."""
        settled = self.result.measured
        figures: dict[str, Measurement | Estimate] = {"Settled": settled}
        for way, estimate in _ways_of(self.result).items():
            if estimate is not None:
                figures[f"From {way}"] = estimate
        series = [
            Series(
                f"{name}: {ratio(figure.average_precision)}",
                [at],
                [figure.average_precision],
                [figure.average_precision_interval or UNDEFINED],
                is_muted=at == 0,
            )
            for at, (name, figure) in enumerate(figures.items())
        ]
        beside = Chart("Measured, and estimated", "", "Average precision", series)
        curve = curves_chart([("Settled rows", settled.curve)], "The curve that was measured")
        return [beside._replace(categories=list(figures)), curve]

    def fill(self, page: Page) -> None:
        for chart in self.charts():
            page.add_charts([chart])
        if charts := self._trends():
            page.add_charts(charts, wide=True, menu=True)
        way = "early labels" if self.result.from_early_labels else "scores"
        for table in self._groups_table():
            page.add_table(table, worst=f"Est. from {way}")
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
        table, index = result.own_row
        keys: list[Key] = [ALL_ROWS]
        parts = [table.estimated.take(np.array([index]))]
        if (groups := result.group_columns) is not None:
            keys += groups.curves.keys_in_order
            parts.append(_in_order(groups))
        estimated = EstimatedColumns.concatenated(parts)
        return points_table(result.key_names, keys, estimated, result.measured.confidence)

    def _trends(self) -> list[Chart]:
        """Return each group's estimates over time: of AP, and of the figures at each threshold."""
        groups = self.result.group_columns
        if groups is None or not len(groups.curves):
            return []
        ways = _columns_by_way(_in_order(groups))
        trends = {way: _trends_of(estimates) for way, estimates in ways.items()}
        settled = groups.settled_average_precision[groups.curves.order]
        by_way = [estimates.average_precision for estimates in ways.values()]
        lowest = np.fmin.reduce(by_way, initial=np.inf)

        # The lines whose newest period looks worst come first.
        lines = lines_of(groups.curves.keys_in_order, self.period)
        lines.sort(key=lambda line: lowest[line.parts[-1]])
        charts = []
        for line in lines[:_MOST_TRENDS]:
            for label in trends["scores"]:
                series = [trends[way][label].series(f"From {way}", line) for way in ways]
                title = f"{line.name}: {label}, estimated" if line.name else f"{label}, estimated"
                chart = Chart(title, "Start of the period", label, series, (0, 1))
                if label == "AP":
                    chart = chart._replace(level=("Settled rows", settled.item(line.parts[0])))
                charts.append(chart._replace(immature=self.immature))
        return charts


def estimate_facts(result: Estimates | Estimated, confidence: float, without_labels: str) -> Facts:
    facts = []
    for way, estimate in _ways_of(result).items():
        name = f"  AP estimated from {way}"
        if estimate is None:
            facts.append((name, without_labels))
        elif math.isnan(estimate.average_precision):
            facts.append((name, "none, as there is too little to go by"))
        else:
            interval = estimate.average_precision_interval
            figure = wording.with_interval(estimate.average_precision, interval, confidence)
            facts.append((name, figure))
            facts.append(("", _ASSUMPTIONS[way]))
    return facts


def agreement_facts(
    whole: Estimates | Estimated, agree: bool | None, groups: Sequence[Key], disagrees: Bools
) -> Facts:
    """Say whether the two estimates `agree` for all rows, and name the groups where they do not."""
    names = key_names(groups) if disagrees.any() else []
    apart = [names[group] for group in np.flatnonzero(disagrees).tolist()]
    named = "; ".join(told_apart(apart[:_MOST_NAMED]))
    if len(apart) > _MOST_NAMED:
        named += "; and more"
    where = f"in {len(apart):,} of {len(groups):,} groups ({named})"
    if agree is False:
        lines = ["The two estimates disagree: the scores no longer mean what they did."]
        if apart:
            lines.append(f"They also disagree {where}.")
    elif apart:
        lines = [
            f"The two estimates disagree {where}.",
            "There the scores no longer mean what they did.",
        ]
    elif agree:
        return [("", "The two estimates agree, within noise.")]
    else:
        return _doubt(whole)
    advice = "Go by the early labels, unless labels have begun to come sooner or later than before."
    return [("", line) for line in (*lines, advice)]


def estimate_columns(groups: EstimatedColumns, confidence: float) -> list[DisplayColumn]:
    """Return each group's two estimates of AP with their intervals, and whether they agree."""
    ways = _columns_by_way(groups)
    figures = []
    has_two = np.ones(len(groups.rows), bool)
    for way in _ASSUMPTIONS:
        values = np.full(len(groups.rows), np.nan)
        intervals = Intervals(values, values)
        if way in ways:
            values = ways[way].average_precision
            intervals = as_intervals(ways[way].average_precision_interval)
        has_two &= ~np.isnan(values)
        figures.append(columns.ratios(f"Est. from {way}", values))
        figures.append(columns.intervals(level(confidence), intervals))
    cells = np.array([_CELLS[verdict] for verdict in VERDICTS])[groups.verdicts]
    return [*figures, columns.texts("Agree", np.where(has_two, cells, ""))]


def points_table(
    names: list[str], keys: Sequence[Key], groups: EstimatedColumns, confidence: float
) -> list[TextTable]:
    """Return a row for each group, way and threshold, or no table if nothing is estimated."""
    ways = _columns_by_way(groups)
    if not ways:
        return []
    by_way = EstimateColumns.concatenated(list(ways.values()))
    points = by_way.take(np.arange(len(by_way.positives)).reshape(len(ways), -1).T.ravel())
    threshold_count = points.threshold.shape[1]
    way_of_row = np.tile(np.arange(len(ways)).repeat(threshold_count), len(keys))
    key_of_row = [key for key in keys for _ in range(len(ways) * threshold_count)]
    figures = [
        columns.named("Estimated from", way_of_row, list(ways)),
        columns.numbers("Threshold", points.threshold.ravel(), repr),
        columns.masses("Flagged", points.flagged.ravel()),
        columns.ratios("Precision", points.precision.ravel()),
        columns.intervals(level(confidence), as_intervals(points.precision_interval)),
        columns.ratios("Recall", points.recall.ravel()),
        columns.intervals(level(confidence), as_intervals(points.recall_interval)),
    ]
    table = keyed_table("Thresholds", names, key_of_row, figures)
    return [table._replace(text_columns=table.text_columns + 1)]


class _Trend(NamedTuple):
    """One figure of each group and period, with its interval."""

    values: Floats
    intervals: Floats
    is_shown: Bools

    def series(self, name: str, line: Line) -> Series:
        is_shown = self.is_shown[line.parts]
        values = np.where(is_shown, self.values[line.parts], np.nan)
        ends = np.where(is_shown[:, None], self.intervals[line.parts], np.nan)
        intervals = [(low, high) for low, high in ends.tolist()]
        return over_time(name, line.starts, values.tolist(), intervals, line.period)


def _trends_of(estimates: EstimateColumns) -> dict[str, _Trend]:
    """Return the figures that are drawn over time, by their labels."""
    # A period with too few positives for an AP would only add noise to the trend of precision.
    is_shown = ~np.isnan(estimates.average_precision)
    trends = {
        "AP": _Trend(estimates.average_precision, estimates.average_precision_interval, is_shown)
    }
    for place, threshold in enumerate(estimates.threshold[0].tolist()):
        trends[f"Precision at {threshold!r}"] = _Trend(
            estimates.precision[:, place], estimates.precision_interval[:, place], is_shown
        )
        trends[f"Recall at {threshold!r}"] = _Trend(
            estimates.recall[:, place], estimates.recall_interval[:, place], is_shown
        )
    return trends


def _in_order(groups: Estimations) -> EstimatedColumns:
    return groups.estimated.take(groups.curves.order)


def _ways_of(result: Estimates | Estimated) -> dict[str, Estimate | None]:
    return {"scores": result.from_scores, "early labels": result.from_early_labels}


def _columns_by_way(groups: EstimatedColumns) -> dict[str, EstimateColumns]:
    """Return the estimates that there are, by what they are made from."""
    ways = {"scores": groups.from_scores, "early labels": groups.from_early_labels}
    return {way: estimates for way, estimates in ways.items() if estimates is not None}


def _doubt(result: Estimates | Estimated) -> Facts:
    """Say why two estimates are neither said to agree nor to disagree."""
    from_scores, early = result.from_scores, result.from_early_labels
    if from_scores is None or early is None:
        return []
    if math.isnan(from_scores.average_precision) or math.isnan(early.average_precision):
        return []
    scored_low, scored_high = from_scores.average_precision_interval
    early_low, early_high = early.average_precision_interval
    if scored_low <= early_high and early_low <= scored_high:
        return [("", "The early labels cannot tell yet whether the scores mean what they did.")]
    return [("", "The two intervals do not overlap, but that may still be chance.")]
