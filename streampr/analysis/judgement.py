"""The result of `check`, and the columns that it is a row of."""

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
    INTERVAL,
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
"""From the worst to the best. A column of statuses holds their places here."""
FAILED, UNDECIDED, PASSED = range(3)


class Requirement(NamedTuple):
    name: str
    """The argument that set it."""
    limit: float
    value: float
    """What was found or, where bins leave that open, the worst that it could be."""
    exact: bool
    status: Status


@dataclass(frozen=True)
class CheckResult(GroupedResult["Judgements"]):
    """The result of `check`, which is true only if it passed."""

    status: Status
    requirements: tuple[Requirement, ...]
    """Of all rows, pooled."""
    groups: "GroupResults[CheckResult] | None" = None
    """A mapping from each group's key to its own result, if they were judged apart."""
    classes: "dict[Label, CheckResult] | None" = field(default=None, kw_only=True, repr=False)
    """With `each_class`, each class's own result."""
    intervals: dict[str, Interval] | None = None
    """With a confidence, or for estimates, the interval of each requirement's figure, by name."""
    measured: Measurement = field(kw_only=True, repr=False, compare=False)
    """The figures of the rows that were judged."""
    threshold: float | None = field(default=None, kw_only=True)
    """That at which precision or recall was required."""
    baseline: str | None = field(default=None, kw_only=True, compare=False)
    """The name of the state that a drop was measured from."""
    policy: Policy | None = field(default=None, kw_only=True, repr=False)
    """The goal of the decision that the rows were held to."""

    def __bool__(self) -> bool:
        return self.status == "passed"

    def _facts(self) -> Fields:
        return self._answers.fields(self._index) | {"status": self.status}

    def listed(self) -> "list[Listed]":
        """Return all that was judged: all rows, their classes, the groups, and their classes."""
        all_rows: Key = ALL_ROWS
        if self.classes is not None:
            all_rows = (ALL_ROWS,) * len(self.key_names)
        listed = self._answers.listed_with_classes(np.array([self._index]), [all_rows])
        if (groups := self.group_columns) is not None:
            listed += groups.listed_with_classes(groups.curves.order, groups.curves.keys_in_order)
        return listed

    def _main_table(self) -> KeyedTable:
        """A row for each requirement. Those of all rows come first, with nulls for a key."""
        requirements = []
        keys: list[Key] = []
        for judgements, curves, of_curves in self.listed():
            requirements.append(judgements.requirements().take(curves).flatten())
            keys += [key for key in of_curves for _ in judgements.verdicts]
        names = self.key_names if self.classes is None else [*self.key_names, "class"]
        return KeyedTable(names, keys, stacked(requirements))


class Verdicts(NamedTuple):
    """`Requirement` for each curve of a table."""

    name: str
    limit: float
    value: Floats | Indices
    exact: Bools
    status: Indices
    interval: Intervals | None = None

    def at(self, index: int) -> Requirement:
        value = self.value.item(index)
        return Requirement(
            name=self.name,
            limit=self.limit,
            value=math.nan if math.isnan(value) else value,  # The one NaN, so that results compare.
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
        count = len(self.status)
        columns: Columns = {
            "name": pa.repeat(self.name, count),
            "limit": np.full(count, self.limit, np.float64),
            "value": self.value.astype(np.float64),
            "exact": self.exact,
            "status": _status_column(self.status),
        }
        interval = pa.nulls(count, INTERVAL) if self.interval is None else self.interval
        return columns | only_where(has_intervals, {"interval": interval})


@dataclass(frozen=True, eq=False)
class Judgements(Answers[CheckResult]):
    measured: Measurements
    verdicts: Sequence[Verdicts]
    has_intervals: Bools
    """Which curves were judged by their intervals."""
    threshold: float | None
    classes: "ByClass[Judgements] | None" = None

    @property
    def curves(self) -> KeyedCurves:
        return self.measured.curves

    @cached_property
    def status(self) -> Indices:
        worst: Indices = np.min([verdicts.status for verdicts in self.verdicts], axis=0)
        if self.classes is None:
            return worst
        return np.minimum(worst, status_of_parts(self.classes.answers.status[self.classes.places]))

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

    def requirements(self) -> pa.ListArray:
        return interleaved([verdicts.columns(self.has_intervals) for verdicts in self.verdicts])

    def columns(self) -> Columns:
        columns: Columns = {
            "status": _status_column(self.status),
            "requirements": self.requirements(),
        }
        columns |= self.measured.columns()
        if self.classes is not None:
            columns["classes"] = self.classes.column()
        return columns

    def listed_with_classes(self, curves: Indices, keys: Sequence[Key]) -> "list[Listed]":
        """Return some curves under their keys, followed by any classes of those curves."""
        if self.classes is None:
            return [Listed(self, curves, keys)]
        of_all_classes: list[Key] = [(*parts_of(key), ALL_ROWS) for key in keys]
        places = self.classes.places[curves].ravel()
        return [
            Listed(self, curves, of_all_classes),
            Listed(self.classes.answers, places, self.classes.class_keys(keys)),
        ]


class Listed(NamedTuple):
    """Some judged curves, in the order in which they are listed."""

    judgements: Judgements
    curves: Indices
    keys: Sequence[Key]


def status_of_parts(statuses: Indices) -> Indices:
    """Return the worst status along the last axis. Undecided parts count only if all are."""
    is_undecided = statuses == UNDECIDED
    worst = np.where(is_undecided, PASSED, statuses).min(axis=-1, initial=PASSED)
    is_wholly_undecided = is_undecided.all(axis=-1) & (statuses.shape[-1] > 0)
    return np.where(is_wholly_undecided, UNDECIDED, worst)


def _status_column(statuses: Indices) -> pa.Array:
    return pa.array(STATUSES).take(statuses)
