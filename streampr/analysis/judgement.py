"""The result of `check`, and the columns that it is a row of."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.groups import Answers, Groups, interval_alone
from streampr.analysis.measurement import Measurement, Measurements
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
    groups: "Groups[CheckResult] | None" = None
    """A mapping from each group's key to its own result, if they were judged apart."""
    intervals: dict[str, Interval] | None = None
    """With a confidence, or for estimates, the interval of each requirement's figure, by name."""
    measured: Measurement = field(kw_only=True, repr=False, compare=False)
    """The figures of the rows that were judged."""
    threshold: float | None = field(default=None, kw_only=True)
    """That at which precision or recall was required."""

    def __bool__(self) -> bool:
        return self.status == "passed"

    def _facts(self) -> Fields:
        return self._answers.fields(self._index) | {"status": self.status}

    def _main_table(self) -> KeyedTable:
        """A row for each requirement. Those of all rows come first, with nulls for a key."""
        parts = [self._answers.one_row(self._index), *filter(None, [self._groups()])]
        requirements = [part.table["requirements"].combine_chunks().flatten() for part in parts]
        keys = [key for part in parts for key in part.keys for _ in self.requirements]
        return KeyedTable(self.key_names, keys, stacked(requirements))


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

    @property
    def curves(self) -> KeyedCurves:
        return self.measured.curves

    @cached_property
    def status(self) -> Indices:
        worst: Indices = np.min([verdicts.status for verdicts in self.verdicts], axis=0)
        return worst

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
        )

    def columns(self) -> Columns:
        requirements = [verdicts.columns(self.has_intervals) for verdicts in self.verdicts]
        columns: Columns = {
            "status": _status_column(self.status),
            "requirements": interleaved(requirements),
        }
        return columns | self.measured.columns()


def _status_column(statuses: Indices) -> pa.Array:
    return pa.array(STATUSES).take(statuses)
