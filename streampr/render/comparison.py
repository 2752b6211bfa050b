"""How the result of `compare` is shown."""

import math

from streampr.analysis.band import RECALLS, difference_of
from streampr.analysis.comparison import Comparison
from streampr.curves.intervals import FEW_POSITIVES
from streampr.render import wording
from streampr.render.charts import Chart, Series, curves_chart
from streampr.render.figures import mass, ratio, span
from streampr.render.report.page import Page
from streampr.render.view import Block, View
from streampr.render.wording import Facts, TextTable, level

_MOST_DRAWN = 500
"""Groups whose two curves a page holds."""


class ComparisonView(View[Comparison]):
    def facts(self) -> Facts:
        result, positives = self.result, self.result.curves[0].positives
        # Where nothing is known of one model, the other's scores say which labels are missing.
        curve = min(
            result.curves,
            key=lambda own: (
                [math.inf, math.inf] in [[*map(abs, ends)] for ends in own.unknown_scores]
            ),
        )
        facts = self.counted(result.rows, result.skipped, curve)
        facts += [("Positives", wording.positives(curve))]
        for name in result.scores:
            facts += wording.average_precision_facts(f"AP of {name}", result.models[name])
        interval = result.difference_interval
        difference = wording.with_interval(result.difference, interval, result.confidence)
        few = ", with too few positives for an interval" * (positives < FEW_POSITIVES)
        facts += [("Difference", difference + (", paired" if interval else few))]
        facts += wording.binning(result.difference_bounds)
        if result.better:
            return [*facts, ("", f"{result.better} is better.")]
        return facts + [("", "These rows do not show which is better.")] * bool(interval)

    def blocks(self) -> list[Block]:
        return [] if self.result.groups is None else [self._table()]

    def charts(self) -> list[Chart]:
        return _charts(self.result, "")

    def fill(self, page: Page) -> None:
        groups = self.result.groups or {}
        named = list(zip(wording.key_names(groups), groups.values(), strict=True))[:_MOST_DRAWN]
        views = [self.charts(), *(_charts(own, f": {name}") for name, own in named)]
        for charts in zip(*views, strict=True):
            page.add_charts(charts)
        if groups:
            page.add_table(self._table(), worst="Difference", choosable=len(named))

    def _table(self) -> TextTable:
        def cells(own: Comparison) -> list[str]:
            values = [*(curve.average_precision for curve in own.curves), own.difference]
            reach = span(*own.difference_interval) if own.difference_interval else "n/a"
            return [mass(own.curves[0].positives), *map(ratio, values), reach, own.better or ""]

        result = self.result
        names = [f"AP of {name}" for name in result.scores]
        header = ["Positives", *names, "Difference", level(result.confidence), "Better"]
        note = "Each group is judged alone, so among many, a few will show a winner by chance."
        return wording.groups_table(result.key_names, result.groups or {}, header, cells, [note])


def _charts(result: Comparison, suffix: str) -> list[Chart]:
    """Return both curves, and their difference in precision with its band if there is one."""
    band, (first, second) = result.band, result.scores
    values = (difference_of(result.curves) if band is None else band.difference).tolist()
    ends = [] if band is None else list(zip(band.low.tolist(), band.high.tolist(), strict=True))
    series = Series(f"{second} minus {first}", RECALLS.tolist(), values, ends, "line")
    note = f"The band is a paired {level(result.confidence)} at each recall alone." * bool(ends)
    difference = Chart(f"Difference in precision{suffix}", "Recall", "Difference", [series])
    named = list(zip(result.scores, result.curves, strict=True))
    both = curves_chart(named, f"Precision against recall{suffix}")
    if result.curves[0].unknown_scores:
        difference = difference._replace(series=[])
    return [both, difference._replace(level=("No difference", 0.0), note=note)]
