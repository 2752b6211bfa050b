"""How the result of `check` is shown."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from streampr.accumulators.keyed_curves import ALL_ROWS
from streampr.analysis.judgement import (
    FAILED,
    PASSED,
    STATUSES,
    UNDECIDED,
    CheckResult,
    Judgements,
    Verdicts,
)
from streampr.inputs.arrays import Bools, Indices
from streampr.inputs.keys import Key
from streampr.render import columns
from streampr.render.charts import Chart, members_chart
from streampr.render.columns import Column
from streampr.render.figures import ratio
from streampr.render.tables import key_names, keyed_table
from streampr.render.view import Block, View
from streampr.render.wording import Facts

_MOST_NAMED = 20
_BINNED = "* The worst that it could be, given the bins."
_STATUSES = {"passed": "Passed", "failed": "Failed", "undecided": "Too little data to judge"}


class CheckView(View[CheckResult]):
    def facts(self) -> Facts:
        """Return the result, how many groups passed, and the names of those that did not."""
        result = self.result
        facts = [("Result", _STATUSES[result.status])]
        facts += self.counted(result.measured.rows, result.measured.skipped, result.measured.curve)
        if result.threshold is not None:
            facts.append(("Threshold", repr(result.threshold)))
        groups = result.group_columns
        if groups is None or not len(groups.curves):
            return facts
        passed = np.count_nonzero(groups.status == PASSED)
        facts.append(("Groups", f"{passed:,} of {len(groups.curves):,} passed"))
        for status, words in ((FAILED, "  failed"), (UNDECIDED, "  too little to judge")):
            if names := _groups_that(groups, status)[0]:
                facts.append((words, _first_few(names)))
        return facts

    def blocks(self) -> list[Block]:
        """Return every requirement for all rows, and those that a group did not pass."""
        result = self.result
        judgements, index = result.own_row
        parts = [_Listed.of(judgements, np.array([index]), [ALL_ROWS], with_passed=True)]
        if (groups := result.group_columns) is not None:
            curves = groups.curves
            parts.append(_Listed.of(groups, curves.order, curves.keys_in_order, with_passed=False))
        keys = [key for part in parts for key in part.keys]
        figures = columns.stacked([part.figures for part in parts])
        notes = [] if all(part.is_exact for part in parts) else [_BINNED]
        table = keyed_table("Requirements", result.key_names, keys, figures, notes)
        return [table._replace(text_columns=table.text_columns + 2)]

    def charts(self) -> list[Chart]:
        whole = self.result.measured.curve
        if (groups := self.result.group_columns) is None:
            return [members_chart(whole, [], lambda _: whole, "All rows")]
        names, failed = _groups_that(groups, FAILED)
        curve_of = groups.curves.curve
        return [members_chart(whole, names, lambda at: curve_of(failed.item(at)), "All rows")]


class _Listed(NamedTuple):
    """A row for each requirement that is listed, curve after curve."""

    keys: list[Key]
    figures: list[Column]
    is_exact: bool

    @staticmethod
    def of(
        judgements: Judgements, curves: Indices, keys: Sequence[Key], *, with_passed: bool
    ) -> "_Listed":
        # These have a row for each curve, and a column for each requirement.
        statuses = np.column_stack([verdicts.status[curves] for verdicts in judgements.verdicts])
        exact = np.column_stack([verdicts.exact[curves] for verdicts in judgements.verdicts])
        is_listed = (statuses != PASSED) | with_passed
        values = np.empty(statuses.shape, object)
        for requirement, verdicts in enumerate(judgements.verdicts):
            rows = is_listed[:, requirement]
            values[rows, requirement] = _values(verdicts, judgements.has_intervals, curves[rows])

        places, requirements = np.nonzero(is_listed)
        flags = [_flag(verdicts) for verdicts in judgements.verdicts]
        figures = [
            columns.named("Requirement", requirements, flags),
            columns.named("Result", statuses[is_listed], STATUSES),
            columns.texts("Found", values[is_listed]),
        ]
        row_keys = [keys[place] for place in places.tolist()]
        return _Listed(row_keys, figures, is_exact=bool(exact[is_listed].all()))


def _groups_that(groups: Judgements, status: int) -> tuple[list[str], Indices]:
    """Return the names and the places of the groups that have a status, in the order of a list."""
    order = groups.curves.order
    has_status = groups.status[order] == status
    names = compress(key_names(groups.curves.keys_in_order), has_status.tolist())
    return list(names), order[has_status]


def _first_few(names: list[str]) -> str:
    text = "; ".join(names[:_MOST_NAMED])
    more = len(names) - _MOST_NAMED
    return f"{text}; and {more:,} more" if more > 0 else text


def _flag(verdicts: Verdicts) -> str:
    return f"--{verdicts.name.replace('_', '-')} {verdicts.limit!r}"


def _values(verdicts: Verdicts, has_intervals: Bools, curves: Indices) -> list[str]:
    """Write some curves' values, with all their digits if rounding would hide the limit."""
    if verdicts.name == "min_positives":
        return columns.masses("", verdicts.value[curves]).cells()

    def write(value: float) -> str:
        return repr(value) if 0 < abs(value - verdicts.limit) < 1e-4 else ratio(value)

    values = columns.numbers("", verdicts.value[curves], write)
    cells = np.array(columns.starred(values, ~verdicts.exact[curves]).cells(), object)
    if verdicts.interval is not None:
        with_interval = has_intervals[curves]
        spans = columns.intervals("", verdicts.interval).take(curves[with_interval]).cells()
        cells[with_interval] += " " + np.array(spans, object)
    return list(cells)
