"""How the results of `choose_threshold` and `check` are shown."""

from streampr.analysis.gate import CheckResult, Requirement
from streampr.analysis.threshold import BudgetUse, ThresholdChoice
from streampr.render import wording
from streampr.render.charts import Chart, Series, curves_chart, members_chart
from streampr.render.figures import mass, ratio, span
from streampr.render.view import Block, View
from streampr.render.wording import Facts

_MOST_NAMED = 20
_OWN_BUDGET = "Each group has the whole budget to itself, so together they may go over it."
_STATUSES = {"passed": "Passed", "failed": "Failed", "undecided": "Too little data to judge"}


class ThresholdView(View[ThresholdChoice]):
    def facts(self) -> Facts:
        result, point = self.result, self.result.point
        facts = self.counted(result.rows, result.skipped, result.curve)
        if point is None:
            return [*facts, ("All rows", str(result.reason))]
        counts = (
            f"{name.upper()} {mass(getattr(point, name))}" for name in ("tp", "fp", "fn", "tn")
        )
        facts += [
            ("Flag when", wording.point_rule(point)),
            *wording.ratio_facts(point, result.confidence),
            ("F1", ratio(point.f1)),
            ("Flagged", f"{mass(point.tp + point.fp)} ({', '.join(counts)})"),
        ]
        if point.amount_recall is not None:
            caught, missed = mass(point.amount_caught or 0), mass(point.amount_missed or 0)
            recall = ratio(point.amount_recall)
            facts += [("Amount", f"{caught} caught and {missed} missed, a recall of {recall}")]
        if result.cost is not None:
            unflagged = mass(result.cost_without_flags or 0)
            facts += [("Cost", f"{mass(result.cost)}, against {unflagged} with no flags")]
        return facts + ([("Budget", _budget(result.budget))] if result.budget else [])

    def blocks(self) -> list[Block]:
        """Return the threshold of each group, and below the table why some have none."""
        result, groups = self.result, self.result.groups
        if groups is None:
            return []
        titles = list(dict.fromkeys(title for own in groups.values() for title in _totals(own)))
        header = ["Flag when", *wording.ratio_header(result.confidence), *titles]

        def cells(own: ThresholdChoice) -> list[str]:
            if own.point is None:
                return ["none", *[""] * (len(header) - 1)]
            totals = (_totals(own).get(title, "") for title in titles)
            return [wording.point_rule(own.point), *wording.ratio_cells(own.point), *totals]

        named = zip(wording.key_names(groups), groups.values(), strict=True)
        notes = [f"{name}: {own.reason}" for name, own in named if own.reason]
        notes += [_OWN_BUDGET] * (result.goal.max_flagged is not None)
        return [wording.groups_table(result.key_names, groups, header, cells, notes)]

    def charts(self) -> list[Chart]:
        chart, point = curves_chart([("All rows", self.result.curve)]), self.result.point
        if point is None:
            return [chart]
        chosen = Series(wording.point_rule(point), [point.recall], [point.precision])
        return [chart._replace(series=[*chart.series, chosen])]


class CheckView(View[CheckResult]):
    def facts(self) -> Facts:
        """Return the result, how many groups passed, and the names of those that did not."""
        result, groups = self.result, self.result.groups or {}
        facts = [("Result", _STATUSES[result.status])]
        facts += self.counted(result.measured.rows, result.measured.skipped, result.measured.curve)
        facts += [("Threshold", repr(result.threshold))] * (result.threshold is not None)
        statuses = [own.status for own in groups.values()]
        facts += [("Groups", f"{statuses.count('passed'):,} of {len(groups):,} passed")] * bool(
            groups
        )
        named = list(zip(wording.key_names(groups), statuses, strict=True))
        for status, words in (("failed", "  failed"), ("undecided", "  too little to judge")):
            names = [name for name, own in named if own == status]
            more = f"; and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
            facts += [(words, "; ".join(names[:_MOST_NAMED]) + more)] * bool(names)
        return facts

    def blocks(self) -> list[Block]:
        """Return every requirement for all rows, and those that a group did not pass."""
        result = self.result
        found = [
            (key, own, each)
            for key, own in [((), result), *(result.groups or {}).items()]
            for each in own.requirements
            if own is result or each.status != "passed"
        ]
        rows = [
            (
                key,
                [f"--{each.name.replace('_', '-')} {each.limit!r}", each.status, _found(own, each)],
            )
            for key, own, each in found
        ]
        binned = not all(each.exact for *_, each in found)
        notes = ["* The worst that it could be, given the bins."] * binned
        header = ["Requirement", "Result", "Found"]
        table = wording.keyed_table("Requirements", result.key_names, header, rows, notes)
        return [table._replace(text_columns=table.text_columns + 2)]

    def charts(self) -> list[Chart]:
        groups = self.result.groups or {}
        named = zip(wording.key_names(groups), groups.values(), strict=True)
        failed = [(name, own.measured.curve) for name, own in named if own.status == "failed"]
        return [members_chart(self.result.measured.curve, failed, "All rows")]


def _totals(choice: ThresholdChoice) -> dict[str, str]:
    totals = {
        "Flagged": choice.flagged,
        "Amount caught": choice.point.amount_caught if choice.point else None,
        "Cost": choice.cost,
        "Periods over": choice.budget.periods_over if choice.budget else None,
    }
    return {title: mass(total) for title, total in totals.items() if total is not None}


def _budget(budget: BudgetUse) -> str:
    [worst] = wording.key_names([budget.worst_period])
    periods = mass(round(budget.periods, 2))
    return (
        f"{mass(budget.mean_flagged)} a period on average. {budget.periods_over:,} of {periods} "
        f"periods go over {mass(budget.limit)}; the worst is {worst}, "
        f"with {mass(budget.worst_flagged)}."
    )


def _found(result: CheckResult, requirement: Requirement) -> str:
    """Write a value, with all its digits if rounding would make it look like the limit."""
    name, limit, value, exact, _ = requirement
    if name == "min_positives":
        return mass(value)
    text = (repr(value) if 0 < abs(value - limit) < 1e-4 else ratio(value)) + "*" * (not exact)
    return f"{text} {span(*result.intervals[name])}" if result.intervals else text
