"""How estimates are shown. None of them may be taken for a measurement."""

import math
from collections.abc import Mapping, Sequence
from operator import attrgetter

from streampr.analysis.estimation import Estimates
from streampr.analysis.measurement import Measurement
from streampr.curves.intervals import UNDEFINED
from streampr.inputs.keys import Key
from streampr.render import columns, wording
from streampr.render.charts import Chart, Series, curves_chart, over_time
from streampr.render.columns import Column
from streampr.render.figures import mass, ratio
from streampr.render.names import told_apart
from streampr.render.report.page import Page
from streampr.render.tables import TextTable, key_names, keyed_table
from streampr.render.trends import Line, lines_of
from streampr.render.view import Block, View
from streampr.render.wording import Facts, level
from streampr.stats.estimates import Estimate, Estimated

_MOST_TRENDS = 200
_ASSUMPTIONS = {
    "scores": "It assumes that a score means what it did, so it cannot see a broken model.",
    "early labels": "It assumes that labels take as long to come as they did.",
}
_CELLS = {True: "yes", False: "NO", None: "unclear"}
_MOST_NAMED = 3
_VERDICTS = (
    "NO: the two differ by more than noise, even among so many groups. unclear: their intervals "
    "part, which may be chance. n/a: there are too few positives for an estimate."
)


class EstimatesView(View[Estimates]):
    def facts(self) -> Facts:
        result, settled = self.result, self.result.measured
        absent = "none, as that takes the times of settled labels"
        return [
            ("Settled", f"{settled.rows:,} rows, {mass(settled.positives)} positive"),
            *wording.average_precision_facts("  measured AP", settled),
            ("To estimate", f"{result.rows:,} rows{self._stretch()}"),
            *estimate_facts(result, settled.confidence, absent),
            *agreement_facts(result, result.agree_in_total, result.groups or {}),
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
        if not result.groups:
            return []
        groups = list(result.groups.values())
        figures = [
            columns.counts("Rows", [group.rows for group in groups]),
            columns.ratios("Settled AP", [group.settled.average_precision for group in groups]),
            *estimate_columns(groups, result.measured.confidence),
        ]
        notes = [] if result.from_early_labels is None else [_VERDICTS]
        return [keyed_table("Groups", result.key_names, list(result.groups), figures, notes)]

    def _points_table(self) -> list[TextTable]:
        result = self.result
        parts = {(): result} | (result.groups or {})
        table = points_table(result.key_names, parts, result.measured.confidence)
        return [table] if result.measured.points else []

    def _trends(self) -> list[Chart]:
        """Return each group's estimates over time: of AP, and of the figures at each threshold."""
        groups = list((self.result.groups or {}).values())

        def lowest(line: Line) -> float:
            ways = filter(None, _ways_of(groups[line.parts[-1]]).values())
            values = (estimate.average_precision for estimate in ways)
            return min((value for value in values if not math.isnan(value)), default=math.inf)

        figures: list[tuple[str, int | None, str]] = [("AP", None, "average_precision")]
        for at, point in enumerate(self.result.from_scores.points):
            figures += [
                (f"{n.title()} at {point.threshold!r}", at, n) for n in ("precision", "recall")
            ]
        charts, lines = [], lines_of(self.result.groups or (), self.period)
        for line in sorted(lines, key=lowest)[:_MOST_TRENDS]:
            periods = [_ways_of(groups[at]) for at in line.parts]
            settled = "Settled rows", groups[line.parts[0]].settled.average_precision
            for label, place, name in figures:
                ways = [way for way, estimate in periods[0].items() if estimate]
                series = [_trend(line, way, [p[way] for p in periods], place, name) for way in ways]
                title = f"{line.name}: {label}, estimated" if line.name else f"{label}, estimated"
                chart = Chart(title, "Start of the period", label, series, (0, 1))
                level_line = settled if place is None else None
                charts.append(chart._replace(level=level_line, immature=self.immature))
        return charts


def estimate_facts(both: Estimates | Estimated, confidence: float, without_labels: str) -> Facts:
    facts = []
    for way, estimate in _ways_of(both).items():
        name = f"  AP estimated from {way}"
        if estimate is None:
            facts += [(name, without_labels)]
        elif math.isnan(estimate.average_precision):
            facts += [(name, "none, as there is too little to go by")]
        else:
            figure = estimate.average_precision, estimate.average_precision_interval
            facts += [(name, wording.with_interval(*figure, confidence)), ("", _ASSUMPTIONS[way])]
    return facts


def agreement_facts(
    whole: Estimates | Estimated, agree: bool | None, groups: Mapping[Key, Estimates | Estimated]
) -> Facts:
    """Say whether the two estimates `agree` for all rows, and name the groups where they do not."""
    names = key_names(groups)
    verdicts = [group.agree for group in groups.values()]
    apart = [name for name, verdict in zip(names, verdicts, strict=True) if verdict is False]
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
        doubt = "The two intervals do not overlap, but that may still be chance."
        return [("", doubt)] if _has_two(whole) else []
    advice = "Go by the early labels, unless labels have begun to come sooner or later than before."
    return [("", line) for line in (*lines, advice)]


def estimate_columns(groups: Sequence[Estimates | Estimated], confidence: float) -> list[Column]:
    """Return each group's two estimates of AP with their intervals, and whether they agree."""
    figures = []
    for way in _ASSUMPTIONS:
        estimates = [_ways_of(group)[way] for group in groups]
        values = [estimate.average_precision if estimate else math.nan for estimate in estimates]
        ends = [
            estimate.average_precision_interval if estimate else UNDEFINED for estimate in estimates
        ]
        figures.append(columns.ratios(f"Est. from {way}", values))
        figures.append(columns.intervals(level(confidence), ends))
    verdicts = [_CELLS[group.agree] if _has_two(group) else "" for group in groups]
    return [*figures, columns.texts("Agree", verdicts)]


def points_table(
    names: list[str], parts: Mapping[Key, Estimates | Estimated], confidence: float
) -> TextTable:
    keys = []
    ways = []
    points = []
    for key, both in parts.items():
        for way, estimate in _ways_of(both).items():
            for point in estimate.points if estimate else ():
                keys.append(key)
                ways.append(way)
                points.append(point)
    figures = [
        columns.texts("Estimated from", ways),
        columns.numbers("Threshold", [point.threshold for point in points], repr),
        columns.masses("Flagged", [point.flagged for point in points]),
        columns.ratios("Precision", [point.precision for point in points]),
        columns.intervals(level(confidence), [point.precision_interval for point in points]),
        columns.ratios("Recall", [point.recall for point in points]),
        columns.intervals(level(confidence), [point.recall_interval for point in points]),
    ]
    table = keyed_table("Thresholds", names, keys, figures)
    return table._replace(text_columns=table.text_columns + 1)


def _ways_of(both: Estimates | Estimated) -> dict[str, Estimate | None]:
    return {"scores": both.from_scores, "early labels": both.from_early_labels}


def _has_figure(estimate: Estimate | None) -> bool:
    return estimate is not None and not math.isnan(estimate.average_precision)


def _has_two(both: Estimates | Estimated) -> bool:
    return all(map(_has_figure, _ways_of(both).values()))


def _trend(
    line: Line, way: str, periods: Sequence[Estimate | None], place: int | None, name: str
) -> Series:
    figure_of = attrgetter(name, f"{name}_interval")
    values = []
    intervals = []
    for estimate in periods:
        value, interval = math.nan, UNDEFINED
        # A period with too few positives for an AP would only add noise to the trend of precision.
        if estimate is not None and _has_figure(estimate):
            if place is None:
                value, interval = figure_of(estimate)
            elif estimate.points:
                value, interval = figure_of(estimate.points[place])
        values.append(value)
        intervals.append(interval)
    return over_time(f"From {way}", line.starts, values, intervals, line.period)
