"""How the result of `evaluate` is shown."""

from functools import cached_property

from streampr.analysis.evaluated import Evaluation
from streampr.analysis.regrouping import Regrouping
from streampr.inputs.keys import Key
from streampr.render import trends, wording
from streampr.render.calibration import calibration_charts, calibration_facts, calibration_tables
from streampr.render.charts import Chart, members_chart
from streampr.render.evaluation_tables import parts_by_key, parts_table, points_table
from streampr.render.explorer import add_explorer
from streampr.render.figures import ratio, span
from streampr.render.labelling import advice, prevalence_facts
from streampr.render.members import Member, Members
from streampr.render.report.page import Page
from streampr.render.view import Block, View
from streampr.render.wording import Facts

_MOST_LISTED = 20_000


class EvaluationView(View[Evaluation]):
    @cached_property
    def _parts(self) -> dict[Key, Evaluation]:
        """Each group, class, or class of a group."""
        return parts_by_key(self.result)

    @cached_property
    def _members(self) -> Members:
        return Members.of(Regrouping(self.result)).worst_first()

    def facts(self) -> Facts:
        result, facts = (
            self.result,
            self.counted(self.result.rows, self.result.skipped, self.result.curve),
        )
        own = result.calibration
        more = _mean_of_groups(result) + (calibration_facts(own, result.positives) if own else [])
        if result.classes is not None:
            return [
                *facts,
                *wording.average_precision_facts("Macro AP", result),
                ("Weighted AP", ratio(result.weighted_average_precision)),
                ("Micro AP", ratio(result.micro_average_precision)),
                *more,
            ]
        facts += [
            *prevalence_facts(result),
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
        return facts + more

    def blocks(self) -> list[Block]:
        result, blocks = self.result, list[Block]()
        if len(result.groups or ()) > _MOST_LISTED:
            return ["The groups are too many to list. --table and --json give them all."]
        if result.groups and result.classes:
            header = ["Macro AP", "Weighted AP", "Micro AP"]
            blocks.append(wording.groups_table(result.key_names, result.groups, header, _means))
        if self._parts or not result.curve.unknown_scores:
            blocks.append(parts_table(result) if self._parts else result.curve)
        blocks += [points_table(result)] if result.points else []
        return blocks + calibration_tables(result, self._parts)

    def charts(self) -> list[Chart]:
        """The members that are drawn are those whose AP is most clearly low."""
        whole, classes, groups = self._members
        listed = groups or classes or [Member((s,), own, {}) for s, own in whole.periods.items()]
        listed = sorted((own for own in listed if own.overall), key=Member.lowest_ceiling)
        named = zip(wording.key_names(own.key for own in listed), listed, strict=True)
        curves = [(name, own.overall.curve) for name, own in named if own.overall]
        trend = trends.trend_chart(whole.periods, self.immature, self.period, classes or groups)
        own = [members_chart(self.result.curve, curves), *([trend] if trend else [])]
        return own + calibration_charts(self.result)

    def fill(self, page: Page) -> None:
        if self.result.curve.unknown_scores:
            super().fill(page)  # The explorer needs every cell at every threshold.
            return
        add_explorer(page, self, self._members)
        for chart in calibration_charts(self.result):
            page.add_charts([chart])
        for table in calibration_tables(self.result, self._parts):
            page.add_table(table)


def _mean_of_groups(result: Evaluation) -> Facts:
    if not result.groups or result.mean_average_precision is None:
        return []
    without = result.groups_without_positives
    words = f" over {len(result.groups) - without:,} groups"
    words += f"; {without:,} more have no positives" * bool(without)
    binned = wording.binning(result.mean_average_precision_bounds or (0, 0))
    return [("Mean AP", ratio(result.mean_average_precision) + words), *binned]


def _means(group: Evaluation) -> list[str]:
    means = group.weighted_average_precision, group.micro_average_precision
    return list(map(ratio, (group.average_precision, *means)))
