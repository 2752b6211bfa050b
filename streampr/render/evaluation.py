"""How the result of `evaluate` is shown."""

import math
from datetime import datetime
from functools import cached_property

from streampr.analysis.evaluation import Evaluation
from streampr.analysis.measurement import MeasuredPoint
from streampr.inputs.errors import printable
from streampr.inputs.keys import Key
from streampr.render import trends, wording
from streampr.render.charts import Chart, members_chart, with_breaks
from streampr.render.figures import comparator, mass, ratio, span
from streampr.render.labelling import advice
from streampr.render.names import told_apart
from streampr.render.report.page import Page
from streampr.render.report.points import packed
from streampr.render.view import Block, View
from streampr.render.wording import Facts, TextTable


class EvaluationView(View[Evaluation]):
    @cached_property
    def _parts(self) -> dict[Key, Evaluation]:
        """Each group, class, or class of a group."""
        return {key: own for key, own in self.result.parts()[1] if key}

    def facts(self) -> Facts:
        result, facts = (
            self.result,
            self.counted(self.result.rows, self.result.skipped, self.result.curve),
        )
        if result.classes is not None:
            return [
                *facts,
                *wording.average_precision_facts("Macro AP", result),
                ("Weighted AP", ratio(result.weighted_average_precision)),
                ("Micro AP", ratio(result.micro_average_precision)),
            ]
        rate = result.curve.negative_rate
        sampled = result.positives + result.negatives * (rate or 1)
        weighted = not result.reweighted and not math.isclose(sampled, result.rows, rel_tol=1e-12)
        corrected = f" (corrected for keeping {rate:g} of the negatives)" if rate else ""
        facts += [
            ("Positives", wording.positives(result.curve) + " (total weight)" * weighted),
            ("Prevalence", ratio(result.prevalence) + corrected),
            *wording.average_precision_facts("Average precision", result),
            *advice(result.curve, result.rows, result.confidence),
        ]
        if best := result.best_f1:
            low, high = result.curve.roc_auc_bounds
            binned = f", binned: within {span(low, high)}" * (low < high)
            facts += [
                ("ROC AUC", ratio(result.roc_auc) + binned),
                ("Best F1", f"{ratio(best.f1)} at {wording.point_rule(best)}"),
                *((f"  {k.lower()}", v) for k, v in wording.ratio_facts(best, result.confidence)),
            ]
        return facts

    def blocks(self) -> list[Block]:
        result, blocks = self.result, list[Block]()
        if result.groups and result.classes:
            header = ["Macro AP", "Weighted AP", "Micro AP"]
            blocks.append(wording.groups_table(result.key_names, result.groups, header, _means))
        if self._parts or not result.curve.unknown_scores:
            blocks.append(self._parts_table() if self._parts else result.curve)
        return [*blocks, self._points_table()] if result.points else blocks

    def charts(self) -> list[Chart]:
        """The members that are drawn are those whose AP is most clearly low."""

        def at_best(own: Evaluation) -> float:
            return own.curve.average_precision_interval()[1] if own.positives > 0 else math.inf

        named = zip(wording.key_names(self._parts), self._parts.values(), strict=True)
        curves = [(name, own.curve) for name, own in sorted(named, key=lambda p: at_best(p[1]))]
        trend = trends.trend_chart(self._parts, self.immature, self.period)
        return [members_chart(self.result.curve, curves), *([trend] if trend else [])]

    def fill(self, page: Page) -> None:
        result, curve, parts = self.result, self.result.curve, list(self._parts.values())
        if any(own.curve.unknown_scores for own in (result, *parts)):
            super().fill(page)  # The explorer needs every cell at every threshold.
            return
        page.add_template(
            "explorer.html",
            counted=self._what_cells_count(),
            miss="A miss" if curve.amounts is None else "Each unit of amount missed",
            comparator=comparator(True, curve.lower_is_positive),
        )
        asked = [point.threshold for point in (*result.points, result.best_f1) if point]
        whole = "All rows" if result.classes is None else "All classes, pooled"
        lines = trends.worst_lines_first(self._parts, self.period)
        starts = {s for line in lines for s, at in zip(*line[1:3], strict=True) if parts[at].rows}
        page.data["explorer"] = packed(curve, [own.curve for own in parts], asked) | {
            "lower_is_positive": curve.lower_is_positive,
            "names": [whole, *map(printable, told_apart(wording.key_names(self._parts)))],
            "values": [curve.average_precision, *(own.average_precision for own in parts)],
            "intervals": [None, *(own.average_precision_interval for own in parts)],
            "lines": [
                {"name": printable(name) or "All rows", "periods": _views_by_time(line)}
                for line, name in zip(lines, told_apart([line.name for line in lines]), strict=True)
            ],
            "periods": result.origin.traffic.periods(len(starts)),
            "level": wording.level(result.confidence),
            "most_lines": trends.MOST_LINES,
            "note": trends.not_drawn(len(lines)),
            "immature": self.immature,
        }
        if parts:
            page.add_table(self._parts_table(), worst="AP", choosable=len(parts))
        if result.points:
            page.add_table(self._points_table())

    def _parts_table(self) -> TextTable:
        result, parts = self.result, self._parts.values()
        values, intervals = zip(*map(wording.average_precision_cells, parts), strict=True)
        columns = {
            "Rows": [f"{own.rows:,}" for own in parts],
            "Skipped": [f"{own.skipped:,}" for own in parts],
            "Positives": [mass(own.positives) for own in parts],
            "Prevalence": [ratio(own.prevalence) for own in parts],
            "AP": list(values),
            wording.level(result.confidence): list(intervals),
        }
        if not result.skipped:
            del columns["Skipped"]
        if not all(own.exact for own in parts):
            columns["Exact AP within"] = [span(*own.average_precision_bounds) for own in parts]
        rows = list(zip(self._parts, zip(*columns.values(), strict=True), strict=True))
        title = "Classes" if result.groups is None else "Groups"
        return wording.keyed_table(title, result.parts()[0], list(columns), rows)

    def _points_table(self) -> TextTable:
        """Return the confusion matrix and its ratios at each threshold, for each group or class."""
        parts, first = self._parts or {(): self.result}, self.result.points[0]
        points = [(key, point) for key, own in parts.items() for point in own.points]
        has_amounts = first.amount_caught is not None

        def cells(point: MeasuredPoint) -> list[str]:
            threshold = repr(point.threshold) + "*" * (not point.exact)
            counts = map(mass, (point.tp, point.fp, point.fn, point.tn))
            recall = math.nan if point.amount_recall is None else point.amount_recall
            money = [mass(point.amount_caught or 0), ratio(recall)] * has_amounts
            return [threshold, *counts, *wording.ratio_cells(point), ratio(point.f1), *money]

        header = [f"score {comparator(first.inclusive, first.lower_is_positive)}"]
        header += ["TP", "FP", "FN", "TN", *wording.ratio_header(self.result.confidence), "F1"]
        header += ["Amount caught", "Amount recall"] * has_amounts
        note = "* Not exact: the threshold lies inside a bin, which is left unflagged."
        notes = [] if all(point.exact for _, point in points) else [note]
        names = self.result.parts()[0] * bool(self._parts)
        return wording.keyed_table(
            "Thresholds", names, header, [(k, cells(p)) for k, p in points], notes
        )

    def _what_cells_count(self) -> str:
        result = self.result
        cells = result.positives + result.negatives
        if result.classes is not None:
            is_plain = cells == sum(own.rows for own in result.classes.values())
            what = "count each row once" if is_plain else "sum each row's weight once"
            return f"The cells {what} for every class that is shown."
        if result.reweighted:
            return "The cells are estimates for all rows, with or without a label."
        if result.curve.negative_rate:
            return "The cells count the rows as they were before the negatives were sampled."
        return (
            "The cells count rows." if cells == result.rows else "The cells sum the rows' weights."
        )


def _means(group: Evaluation) -> list[str]:
    means = group.weighted_average_precision, group.micro_average_precision
    return list(map(ratio, (group.average_precision, *means)))


def _views_by_time(line: trends.Line) -> list[tuple[datetime, int | None]]:
    breaks = with_breaks(line.starts, line.period)
    return [(time, None if at is None else line.parts[at] + 1) for time, at in breaks]
