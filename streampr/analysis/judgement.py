"""The result of `check`, and the columns that it is a row of.

A user gets a `CheckResult`, with a `Requirement` for each limit. They are rows of `Judgements` and
of `Verdicts`, which have the same figures as columns, for the curve of all rows, for each group or
for each class. `requirements.py` decides the verdicts.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from streampr.accumulators.keyed_curves import ALL_ROWS, KeyedCurves
from streampr.analysis.groups import Answers, GroupResults, interval_alone
from streampr.analysis.macro import ByClass
from streampr.analysis.measurement import Measurement, Measurements
from streampr.analysis.policy import Policy
from streampr.analysis.result import GroupedResult
from streampr.analysis.result_tables import (
    INTERVAL_TYPE,
    Columns,
    Fields,
    KeyedTable,
    interleaved,
    only_where,
    stacked,
)
from streampr.curves.intervals import Interval, Intervals
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.inputs.keys import Key, parts_of
from streampr.inputs.labels import Label

Status = Literal["passed", "failed", "undecided"]
STATUSES: tuple[Status, ...] = "failed", "undecided", "passed"
"""From the worst to the best. A column holds places in this tuple, so its minimum is the worst."""
FAILED, UNDECIDED, PASSED = range(3)


class Requirement(NamedTuple):
    """One limit, and how some rows did against it."""

    name: str
    """The argument that set it."""
    limit: float
    value: float
    """What was found or, where bins leave that open, the worst that it could be."""
    exact: bool
    """Whether binning leaves the value in no doubt."""
    status: Status


@dataclass(frozen=True)
class CheckResult(GroupedResult["Judgements"]):
    """The result of `check`, which is true only if it passed."""

    status: Status
    requirements: tuple[Requirement, ...]
    """The verdict on each limit, for all rows together."""
    groups: "GroupResults[CheckResult] | None" = None
    """A mapping from each group's key to its own result, if they were judged apart."""
    classes: "dict[Label, CheckResult] | None" = field(default=None, kw_only=True, repr=False)
    """With `each_class`, each class's own result."""
    intervals: dict[str, Interval] | None = None
    """With a confidence, or for estimates, the interval of each requirement's figure, by name."""
    measured: Measurement = field(kw_only=True, repr=False, compare=False)
    """The figures of the rows that were judged."""
    threshold: float | None = field(default=None, kw_only=True)
    """The threshold at which precision or recall was required."""
    baseline: str | None = field(default=None, kw_only=True, compare=False)
    """The name of the state that a drop was measured from."""
    policy: Policy | None = field(default=None, kw_only=True, repr=False)
    """The goal of the decision that the rows were held to."""

    def __bool__(self) -> bool:
        return self.status == "passed"

    def _facts(self) -> Fields:
        return self._answers.fields(self._index) | {"status": self.status}

    def judged_curves(self) -> "list[JudgedCurves]":
        """Return all that was judged: all rows, their classes, the groups, and their classes."""
        key_of_all_rows: Key = ALL_ROWS
        if self.classes is not None:
            # A class is the last part of a key, so each part before it needs a placeholder.
            key_of_all_rows = (ALL_ROWS,) * len(self.key_names)
        listed = self._answers.judged_curves_with_classes(
            np.array([self._index]), [key_of_all_rows]
        )
        groups = self.group_columns
        if groups is not None:
            listed += groups.judged_curves_with_classes(
                groups.curves.order, groups.curves.keys_in_order
            )
        return listed

    def _main_table(self) -> KeyedTable:
        """Return a row for each requirement of each curve. All rows come first, with null keys."""
        rows = []
        key_of_row: list[Key] = []
        for listed in self.judged_curves():
            judgements = listed.judgements
            rows.append(judgements.requirements_column().take(listed.curves).flatten())
            key_of_row += [key for key in listed.keys for _requirement in judgements.verdicts]
        key_names = self.key_names if self.classes is None else [*self.key_names, "class"]
        return KeyedTable(key_names, key_of_row, stacked(rows))


class Verdicts(NamedTuple):
    """One limit: the fields of `Requirement`, with an entry for each curve of a table."""

    name: str
    limit: float
    value: Floats | Indices
    exact: Bools
    status: Indices
    """Places in `STATUSES`."""
    interval: Intervals | None = None
    """None for a figure that goes by the counts. See also `Judgements.has_intervals`."""

    def at(self, index: int) -> Requirement:
        """Return one curve's verdict, as a user is given it."""
        value = self.value.item(index)
        if math.isnan(value):
            value = math.nan  # Tuples that hold the same NaN object are equal, so results compare.
        return Requirement(
            name=self.name,
            limit=self.limit,
            value=value,
            exact=self.exact.item(index),
            status=STATUSES[self.status.item(index)],
        )

    def alone(self, index: int) -> "Verdicts":
        return self._replace(
            value=self.value[[index]],
            exact=self.exact[[index]],
            status=self.status[[index]],
            interval=None if self.interval is None else interval_alone(self.interval, index),
        )

    def columns(self, has_intervals: Bools) -> Columns:
        """Return the verdicts as `--json` names them, with an interval only for some curves."""
        count = len(self.status)
        columns: Columns = {
            "name": pa.repeat(self.name, count),
            "limit": np.full(count, self.limit, np.float64),
            "value": self.value.astype(np.float64),
            "exact": self.exact,
            "status": _status_column(self.status),
        }
        interval = pa.nulls(count, INTERVAL_TYPE) if self.interval is None else self.interval
        return columns | only_where(has_intervals, {"interval": interval})


@dataclass(frozen=True, eq=False)
class Judgements(Answers[CheckResult]):
    """The figures of `CheckResult` as columns, with an entry for each curve of a table."""

    measured: Measurements
    verdicts: Sequence[Verdicts]
    """The verdicts on each requirement."""
    has_intervals: Bools
    """Which curves were judged by their intervals."""
    threshold: float | None
    classes: "ByClass[Judgements] | None" = None
    """The judgements of each curve's classes, if they were judged too."""

    @property
    def curves(self) -> KeyedCurves:
        return self.measured.curves

    @cached_property
    def status(self) -> Indices:
        """Each curve's worst status, of its requirements and of any classes taken together."""
        worst: Indices = np.min([verdicts.status for verdicts in self.verdicts], axis=0)
        if self.classes is None:
            return worst
        by_curve_and_class = self.classes.answers.status[self.classes.places]
        return np.minimum(worst, combine_statuses(by_curve_and_class))

    def row(self, index: int) -> CheckResult:
        intervals = None
        if self.has_intervals[index]:
            intervals = {
                verdicts.name: verdicts.interval.at(index)
                for verdicts in self.verdicts
                if verdicts.interval is not None
            }
        return CheckResult(
            status=STATUSES[self.status.item(index)],
            requirements=tuple(verdicts.at(index) for verdicts in self.verdicts),
            intervals=intervals,
            classes=None if self.classes is None else self.classes.results_in(index),
            measured=self.measured.row(index),
            threshold=self.threshold,
            _answers=self,
            _index=index,
        )

    def alone(self, index: int) -> "Judgements":
        return Judgements(
            measured=self.measured.alone(index),
            verdicts=[verdicts.alone(index) for verdicts in self.verdicts],
            has_intervals=self.has_intervals[[index]],
            threshold=self.threshold,
            classes=None if self.classes is None else self.classes.of_group(index),
        )

    def requirements_column(self) -> pa.ListArray:
        """Return a column that has, for each curve, a list with a record for each requirement."""
        return interleaved([verdicts.columns(self.has_intervals) for verdicts in self.verdicts])

    def columns(self) -> Columns:
        columns: Columns = {
            "status": _status_column(self.status),
            "requirements": self.requirements_column(),
        }
        columns |= self.measured.columns()
        if self.classes is not None:
            columns["classes"] = self.classes.column()
        return columns

    def judged_curves_with_classes(
        self, curves: Indices, keys: Sequence[Key]
    ) -> "list[JudgedCurves]":
        """Return some curves under their keys, followed by any classes of those curves."""
        if self.classes is None:
            return [JudgedCurves(judgements=self, curves=curves, keys=keys)]
        keys_without_a_class: list[Key] = [(*parts_of(key), ALL_ROWS) for key in keys]
        class_curves = self.classes.places[curves].ravel()
        class_keys = self.classes.class_keys(keys)
        return [
            JudgedCurves(judgements=self, curves=curves, keys=keys_without_a_class),
            JudgedCurves(judgements=self.classes.answers, curves=class_curves, keys=class_keys),
        ]


class JudgedCurves(NamedTuple):
    """Some judged curves, in the order in which they are listed."""

    judgements: Judgements
    curves: Indices
    """The index of each curve in `judgements`."""
    keys: Sequence[Key]
    """The key to show for each of those curves."""


def combine_statuses(statuses: Indices) -> Indices:
    """Return the joint status of the groups or classes that lie along the last axis.

    It is failed if any has failed, and undecided only if all are. With none at all, it is passed.
    """
    is_undecided = statuses == UNDECIDED
    worst = np.where(is_undecided, PASSED, statuses).min(axis=-1, initial=PASSED)
    has_any = statuses.shape[-1] > 0
    all_are_undecided = is_undecided.all(axis=-1) & has_any
    return np.where(all_are_undecided, UNDECIDED, worst)


def _status_column(statuses: Indices) -> pa.Array:
    """Return the word for each status."""
    return pa.array(STATUSES).take(statuses)
