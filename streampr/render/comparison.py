"""How the result of `compare` is shown."""

import math
from collections.abc import Mapping

from streampr.analysis.band import RECALLS, difference_of
from streampr.analysis.differences import Challenger, ComparedModel, Comparison
from streampr.curves.intervals import FEW_POSITIVES
from streampr.inputs.keys import Key
from streampr.render import labelling, wording
from streampr.render.charts import Chart, Series, curves_chart
from streampr.render.figures import mass, ratio, span
from streampr.render.report.page import Page
from streampr.render.threshold import goal_fact
from streampr.render.view import Block, View
from streampr.render.wording import Facts, TextTable, level

_MOST_DRAWN = 1000
"""The curves of groups that a page holds."""


class ComparisonView(View[Comparison]):
    def facts(self) -> Facts:
        result = self.result
        # Where nothing is known of one model, another's scores say which labels are missing.
        curve = min(
            (own.choice.curve if own.choice else own.curve for own in result.models.values()),
            key=lambda own: (
                [math.inf, math.inf] in [[*map(abs, ends)] for ends in own.unknown_scores]
            ),
        )
        facts = self.counted(result.rows, result.skipped, curve)
        facts += [("Positives", labelling.positives(curve))]
        if choice := result.models[result.scores[0]].choice:
            facts += [goal_fact(choice.policy)]
        for name in result.scores:
            facts += wording.average_precision_facts(f"AP of {name}", result.models[name])
        for own in result.comparisons:
            facts += self._difference_facts(own)
        if len(result.comparisons) > 1:
            facts += [("", "The intervals of the differences in each figure hold together.")]
        return facts + [("", verdict) for verdict in _verdicts(result)]

    def blocks(self) -> list[Block]:
        result = self.result
        points = [_points_table(result)] if result.measure else []
        return [*points, *([] if result.groups is None else [self._groups_table()])]

    def charts(self) -> list[Chart]:
        return _charts(self.result, "")

    def fill(self, page: Page) -> None:
        result = self.result
        groups: Mapping[Key, Comparison] = result.groups or {}
        named = list(zip(wording.key_names(groups), groups.values(), strict=True))
        named = named[: _MOST_DRAWN // len(result.scores)]
        views = [self.charts(), *(_charts(own, f": {name}") for name, own in named)]
        for charts in zip(*views, strict=True):
            page.add_charts(charts)
        if result.measure:
            page.add_table(_points_table(result))
        if groups:
            worst = self._lead_titles()[0]
            page.add_table(self._groups_table(), worst=worst, choosable=len(named))

    def _difference_facts(self, own: Challenger) -> Facts:
        result, interval = self.result, own.difference_interval
        is_alone = len(result.comparisons) == 1 and not result.measure
        difference = wording.with_interval(own.difference, interval, result.confidence)
        few = ", with too few positives for an interval" * (
            result.curves[0].positives < FEW_POSITIVES
        )
        difference += ", paired" if interval else few
        if is_alone:
            return [("Difference", difference), *wording.binning(own.difference_bounds)]
        facts = [(f"{own.score} minus {own.incumbent}", ""), ("  AP", difference)]
        facts += wording.binning(own.difference_bounds)
        if result.measure and own.gain is not None and not math.isnan(own.gain):
            gain = wording.gain(own.gain, own.gain_interval, result.measure, result.confidence)
            more, fewer = (mass(round(n or 0, 1)) for n in (own.newly_caught, own.newly_missed))
            overlap = (
                f"catches {more} that {own.incumbent} misses, and misses {fewer} that it catches"
            )
            facts += [("  at the goal", gain), ("  positives", overlap)]
        elif result.measure:
            facts += [("  at the goal", "unknown")]
        return facts

    def _lead_titles(self) -> list[str]:
        title, others = "Gain" if self.result.measure else "Difference", self.result.scores[1:]
        return [title] if len(others) == 1 else [f"{title} of {name}" for name in others]

    def _groups_table(self) -> TextTable:
        def lead(own: Challenger) -> list[str]:
            if result.measure and own.gain is not None:
                return wording.gain_cells(own.gain, own.gain_interval, result.measure)
            interval = own.difference_interval
            return [ratio(own.difference), span(*interval) if interval else "n/a"]

        def cells(own: Comparison) -> list[str]:
            values = (ratio(curve.average_precision) for curve in own.curves)
            leads = (cell for each in own.comparisons for cell in lead(each))
            return [mass(own.curves[0].positives), *values, *leads, own.better or ""]

        result = self.result
        leads = (
            cell for title in self._lead_titles() for cell in (title, level(result.confidence))
        )
        header = ["Positives", *(f"AP of {name}" for name in result.scores), *leads, "Better"]
        notes = ["Each group is judged alone, so among many, a few will show a winner by chance."]
        if result.measure:
            notes += [f"Gains are in {result.measure}. Each group has the whole goal to itself."]
        return wording.groups_table(result.key_names, result.groups or {}, header, cells, notes)


def _verdicts(result: Comparison) -> list[str]:
    where = " at the goal" * bool(result.measure)
    intervals = [c.gain_interval if where else c.difference_interval for c in result.comparisons]
    if result.better == result.scores[0] or (result.better and len(intervals) == 1):
        return [f"{result.better} is better{where}."]
    if len(intervals) == 1:
        return [f"These rows do not show which is better{where}."] * any(intervals)
    outcomes = {True: "is better than", False: "is worse than"}
    return [
        f"{own.score} {outcomes[own.better == own.score] if own.better else 'cannot be told from'} "
        f"{own.incumbent}{where}."
        for own, interval in zip(result.comparisons, intervals, strict=True)
        if interval
    ]


def _points_table(result: Comparison) -> TextTable:
    def columns(own: ComparedModel) -> dict[str, float | None]:
        if own.choice is None or own.point is None:
            return {}
        return {
            "Flagged": own.choice.flagged,
            "Caught": own.point.tp,
            "Amount caught": own.point.amount_caught,
            "Cost": own.choice.cost,
            "Periods over": own.choice.budget.periods_over if own.choice.budget else None,
        }

    figures = {name: columns(own) for name, own in result.models.items()}
    titles = list({t: 0 for own in figures.values() for t in own if own[t] is not None})
    header = ["Model", "Flag when", *wording.ratio_header(result.confidence), *titles]
    rows, notes = [], []
    for name, own in result.models.items():
        if own.point:
            cells = [wording.point_rule(own.point), *wording.ratio_cells(own.point)]
            rows.append([name, *cells, *(mass(figures[name][title] or 0) for title in titles)])
        elif own.choice:
            rows.append([name, "none", *[""] * (len(header) - 2)])
            notes.append(f"{name}: {own.choice.reason}")
    return TextTable("At the goal", header, rows, 1, notes)


def _charts(result: Comparison, suffix: str) -> list[Chart]:
    """Return the curves with any chosen points, and the differences in precision."""
    named = list(zip(result.scores, result.curves, strict=True))
    curves = curves_chart(named, f"Precision against recall{suffix}")
    points = [
        Series(f"{name} at the goal", [own.point.recall], [own.point.precision])
        for name, own in result.models.items()
        if own.point
    ]
    leads = (
        [] if result.curves[0].unknown_scores else [_lead(result, c) for c in result.comparisons]
    )
    note = f"A band is a paired {level(result.confidence)} at each recall alone."
    note *= any(own.intervals for own in leads)
    title, zero = f"Difference in precision{suffix}", ("No difference", 0.0)
    return [
        curves._replace(series=[*curves.series, *points]),
        Chart(title, "Recall", "Difference", leads, level=zero, note=note),
    ]


def _lead(result: Comparison, own: Challenger) -> Series:
    band, curves = own.band, (result.curves[0], result.models[own.score].curve)
    values = (difference_of(curves) if band is None else band.difference).tolist()
    ends = [] if band is None else list(zip(band.low.tolist(), band.high.tolist(), strict=True))
    return Series(f"{own.score} minus {own.incumbent}", RECALLS.tolist(), values, ends, "line")
