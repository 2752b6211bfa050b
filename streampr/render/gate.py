"""How the result of `check` is shown."""

from collections.abc import Mapping

from streampr.analysis.judgement import CheckResult, Requirement
from streampr.inputs.keys import Key
from streampr.render import wording
from streampr.render.charts import Chart, members_chart
from streampr.render.figures import mass, ratio, span
from streampr.render.view import Block, View
from streampr.render.wording import Facts

_MOST_NAMED = 20
_STATUSES = {"passed": "Passed", "failed": "Failed", "undecided": "Too little data to judge"}


class CheckView(View[CheckResult]):
    def facts(self) -> Facts:
        """Return the result, how many groups passed, and the names of those that did not."""
        result = self.result
        groups: Mapping[Key, CheckResult] = result.groups or {}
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
        groups: Mapping[Key, CheckResult] = self.result.groups or {}
        named = zip(wording.key_names(groups), groups.values(), strict=True)
        failed = [(name, own.measured.curve) for name, own in named if own.status == "failed"]
        return [members_chart(self.result.measured.curve, failed, "All rows")]


def _found(result: CheckResult, requirement: Requirement) -> str:
    """Write a value, with all its digits if rounding would make it look like the limit."""
    name, limit, value, exact, _ = requirement
    if name == "min_positives":
        return mass(value)
    text = (repr(value) if 0 < abs(value - limit) < 1e-4 else ratio(value)) + "*" * (not exact)
    return f"{text} {span(*result.intervals[name])}" if result.intervals else text
