"""How the result of `check` is shown."""

import math
from itertools import compress
from typing import NamedTuple

import numpy as np

from streampr.analysis.judgement import (
    FAILED,
    PASSED,
    STATUSES,
    UNDECIDED,
    CheckResult,
    JudgedCurves,
    Requirement,
    Verdicts,
)
from streampr.analysis.policy import Policy
from streampr.analysis.queries import QueryMean
from streampr.curves.choice import ROUNDING
from streampr.curves.curve import Curve
from streampr.inputs.arrays import Bools, Indices
from streampr.inputs.keys import Key
from streampr.render import columns, sentences, wording
from streampr.render.charts import Chart, members_chart
from streampr.render.columns import DisplayColumn
from streampr.render.figures import mass, ratio
from streampr.render.goals import goal_fact
from streampr.render.ranking import eleven_points, eleven_points_chart
from streampr.render.tables import Block, key_names, keyed_table
from streampr.render.view import View
from streampr.render.wording import Facts

_MOST_NAMED = 20
"""The groups or classes that a fact names. The table has them all."""
_FOUR_PLACES = 1e-4
"""A ratio is written with four decimal places, which would hide a smaller gap to its limit."""
_BINNED = "* The worst that it could be, given the bins."
_STATUSES = {"passed": "Passed", "failed": "Failed", "undecided": "Too little data to judge"}
_VERDICTS = {
    "passed": "The check passed",
    "failed": "The check failed",
    "undecided": "The check is undecided",
}
_FIGURES = {
    "min_precision": "precision",
    "min_recall": "recall",
    "max_fpr": "false-positive rate",
    "max_flagged": "number of flags",
    "min_cost_saved": "cost",
    "auto_precision": "precision of the rows that are acted on unseen",
}
_IN_ROWS_OR_MONEY = "max_flagged", "min_cost_saved"
"""The requirements of a decision whose figures are rows or money, and no ratios."""


class CheckView(View[CheckResult]):
    def summary(self) -> str:
        result = self.result
        verdict = f"{_VERDICTS[result.status]}: {self._reason()}."
        if result.baseline is None:
            return verdict
        value_by_name = {requirement.name: requirement.value for requirement in result.requirements}
        lowest_possible, _ = result.measured.average_precision_bounds
        baseline_figure = lowest_possible + value_by_name["max_drop"]
        if math.isnan(baseline_figure):
            return f"{verdict} The baseline is {result.baseline}."
        figure = f"{self._figure_name} is {sentences.short_figure(baseline_figure)}"
        return f"{verdict} The baseline is {result.baseline}, whose {figure}."

    def _reason(self) -> str:
        """Give the first requirement that has the check's own status, or else the parts that do."""
        result = self.result
        deciding = [
            requirement
            for requirement in result.requirements
            if requirement.status == result.status
        ]
        if result.status == "passed":
            deciding = deciding[1:] or deciding  # The first is the number of positives.
            if len(deciding) > 1 or result.groups or result.classes:
                goal = "every requirement" if result.policy is None else "the decision's goal"
                return f"the model meets {goal}"
        if deciding:
            return self._finding(deciding[0])
        return self._reason_in_parts()

    def _reason_in_parts(self) -> str:
        """Count the groups, or else the classes, that have given the check its status."""
        result = self.result
        judgements, index = result.answers_and_index
        status = STATUSES.index(result.status)
        kind = "groups"
        statuses = np.empty(0) if result.group_columns is None else result.group_columns.status
        if judgements.classes is not None and status not in statuses:
            kind = "classes"
            statuses = judgements.classes.answers.status[judgements.classes.places[index]]
        count = np.count_nonzero(statuses == status)
        what = "misses a requirement" if status == FAILED else "cannot be judged"
        return f"the model {what} in {count:,} of the {len(statuses):,} {kind}"

    def _finding(self, requirement: Requirement) -> str:
        """Say what was found for a requirement, and what is required."""
        if requirement.name == "min_positives":
            positives = sentences.quantity(requirement.value, "positive")
            return f"the rows have {positives}, and it takes {requirement.limit:,}"
        name = self._figure_name
        if requirement.name == "max_drop":
            if requirement.value <= ROUNDING and requirement.status == "passed":
                return f"the {name} has not dropped"
            name = f"drop in {name}"
        elif requirement.name != "min_ap":
            name = _FIGURES[requirement.name]
        if math.isnan(requirement.value):
            return f"the {name} is not known"
        policy = self.result.policy
        if policy is not None and requirement.name in _IN_ROWS_OR_MONEY:
            return _rows_or_money_finding(requirement, policy)
        if abs(requirement.value - requirement.limit) <= ROUNDING:
            value = repr(requirement.limit)
        else:
            value, _ = sentences.distinct_figures(requirement.value, requirement.limit)
        side = "most" if requirement.name.startswith("max_") else "least"
        finding = f"the {name} is {value}, where at {side} {requirement.limit!r} is required"
        if requirement.status == "undecided":
            return f"{finding}, but these rows leave that too uncertain"
        return finding

    @property
    def _figure_name(self) -> str:
        judgements, _ = self.result.answers_and_index
        return wording.average_precision_in_words(judgements.measured)

    def facts(self) -> Facts:
        """Return the result, how many groups passed, and the names of those that did not."""
        result = self.result
        facts = [("Result", _STATUSES[result.status])]
        facts += self.row_and_query_facts(result.measured)
        judgements, index = result.answers_and_index
        if judgements.measured.mean is not None:
            name = wording.average_precision_name(judgements.measured)
            facts += wording.average_precision_facts(name, result.measured)
        if result.baseline is not None:
            facts.append(("Baseline", result.baseline))
        if result.policy is not None:
            has_amounts = result.measured.curve.amounts is not None
            facts.append(goal_fact(result.policy, has_amounts=has_amounts))
        if result.threshold is not None:
            facts.append(("Threshold", repr(result.threshold)))
        classes = judgements.classes
        if classes is not None:
            statuses = classes.answers.status[classes.places[index]]
            facts += _outcome_facts("Classes", key_names(classes.labels), statuses)
        groups = result.group_columns
        if groups is not None and len(groups.curves):
            names = key_names(groups.curves.keys_in_order)
            facts += _outcome_facts("Groups", names, groups.status[groups.curves.order])
        return facts

    def blocks(self) -> list[Block]:
        """Return every requirement for all rows, and those that a group or a class did not pass."""
        result = self.result
        of_all_rows, *others = result.judged_curves()
        parts = [_RequirementRows.of(of_all_rows, result.policy, with_passed=True)]
        parts += [
            _RequirementRows.of(listed, result.policy, with_passed=False) for listed in others
        ]
        keys = [key for part in parts for key in part.keys]
        figures = columns.concatenate([part.figures for part in parts])
        notes = [] if all(part.is_exact for part in parts) else [_BINNED]
        names = result.key_names if result.classes is None else [*result.key_names, "class"]
        table = keyed_table("Requirements", names, keys, figures, notes)
        # The requirement and its result are text too.
        return [table._replace(text_columns=table.text_columns + 2)]

    def charts(self) -> list[Chart]:
        """Return the curve of all rows, beside those of the groups or classes that failed."""
        judgements, index = self.result.answers_and_index
        mean = judgements.measured.mean
        if isinstance(mean, QueryMean):
            return [eleven_points_chart([eleven_points("All queries", mean, index)])]
        whole = self.result.measured.curve
        name = "All rows" if mean is None else "All classes, pooled"
        _, *parts = self.result.judged_curves()
        if not parts:
            return [members_chart(whole, [], lambda _: whole, name)]

        finest_judgements, curves, keys = parts[-1]
        has_failed = finest_judgements.status[curves] == FAILED
        failed_names = list(compress(key_names(keys), has_failed.tolist()))
        failed_curves = curves[has_failed]

        def curve_of(index: int) -> Curve:
            return finest_judgements.curves.curve(failed_curves.item(index))

        return [members_chart(whole, failed_names, curve_of, name)]


class _RequirementRows(NamedTuple):
    """A row for each requirement that is listed, curve after curve."""

    keys: list[Key]
    figures: list[DisplayColumn]
    is_exact: bool

    @staticmethod
    def of(listed: JudgedCurves, policy: Policy | None, *, with_passed: bool) -> "_RequirementRows":
        """Return the rows of some curves. Those that passed are left out, unless `with_passed`."""
        judgements, curves, keys = listed
        # These have a row for each curve, and a column for each requirement.
        statuses = np.column_stack([verdicts.status[curves] for verdicts in judgements.verdicts])
        exact = np.column_stack([verdicts.exact[curves] for verdicts in judgements.verdicts])
        is_listed = (statuses != PASSED) | with_passed
        values = np.empty(statuses.shape, object)
        for requirement, verdicts in enumerate(judgements.verdicts):
            rows = is_listed[:, requirement]
            values[rows, requirement] = _format_values(
                verdicts, policy, judgements.has_intervals, curves[rows]
            )

        key_indices, requirements = np.nonzero(is_listed)
        flags = [_requirement_as_flag(verdicts, policy) for verdicts in judgements.verdicts]
        figures = [
            columns.categories("Requirement", requirements, flags),
            columns.categories("Result", statuses[is_listed], STATUSES),
            columns.texts("Found", values[is_listed]),
        ]
        row_keys = [keys[index] for index in key_indices.tolist()]
        return _RequirementRows(row_keys, figures, is_exact=bool(exact[is_listed].all()))


def _outcome_facts(title: str, names: list[str], statuses: Indices) -> Facts:
    """Say how many groups or classes passed, and name the others."""
    facts = [(title, f"{np.count_nonzero(statuses == PASSED):,} of {len(names):,} passed")]
    for status, heading in ((FAILED, "  failed"), (UNDECIDED, "  too little to judge")):
        names_with_status = list(compress(names, (statuses == status).tolist()))
        if names_with_status:
            facts.append((heading, _first_few(names_with_status)))
    return facts


def _first_few(names: list[str]) -> str:
    text = "; ".join(names[:_MOST_NAMED])
    more = len(names) - _MOST_NAMED
    return f"{text}; and {more:,} more" if more > 0 else text


def _rows_or_money_finding(requirement: Requirement, policy: Policy) -> str:
    value = _format_rows_or_money(requirement.name, requirement.value, policy)
    if requirement.name == "min_cost_saved":
        if requirement.value < 0:
            return f"the flags cost {mass(-requirement.value)} more than they save"
        return f"the flags save {value} more than they cost"
    limit = _format_rows_or_money(requirement.name, requirement.limit, policy)
    rows = "of the rows" if policy.is_share else "rows"
    per_period = f" {sentences.per_period(policy.period)}" if policy.period else ""
    verb = "reviewed" if policy.auto else "flagged"
    return f"{value} {rows} are {verb}{per_period}, where at most {limit} may be"


def _format_rows_or_money(name: str, value: float, policy: Policy) -> str:
    if name == "max_flagged" and policy.is_share:
        return f"{100 * value:.5g}%"
    return mass(value)


def _requirement_as_flag(verdicts: Verdicts, policy: Policy | None) -> str:
    """Write a requirement as the flag that would ask for it."""
    if verdicts.name == "min_cost_saved":
        return "cost saved, at least 0"
    if policy is not None and verdicts.name == "max_flagged":
        return f"--max-flagged {policy.arguments['max_flagged']}".removesuffix(".0")
    return f"--{verdicts.name.replace('_', '-')} {verdicts.limit!r}"


def _format_values(
    verdicts: Verdicts, policy: Policy | None, has_intervals: Bools, curves: Indices
) -> list[str]:
    """Write some curves' values, with all their digits if rounding would hide the limit."""
    if verdicts.name == "min_positives":
        return columns.masses("", verdicts.value[curves]).cells()

    def write(value: float) -> str:
        if policy is not None and verdicts.name in _IN_ROWS_OR_MONEY:
            return _format_rows_or_money(verdicts.name, value, policy)
        gap = abs(value - verdicts.limit)
        if gap <= ROUNDING:
            return ratio(verdicts.limit)
        return repr(value) if gap < _FOUR_PLACES else ratio(value)

    values = columns.numbers("", verdicts.value[curves], write)
    marked = columns.with_asterisks(values, ~verdicts.exact[curves])
    cells = np.array(marked.cells(), object)
    if verdicts.interval is not None:
        with_interval = has_intervals[curves]
        spans = columns.intervals("", verdicts.interval).take(curves[with_interval]).cells()
        cells[with_interval] += " " + np.array(spans, object)
    return list(cells)
