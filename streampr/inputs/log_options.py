"""A log's options as typed values. Each field is named for the option that fills it.

An option that was not given has the default that `streampr.options` declares, or else the default
of its field. A `Log` may get more options later, so no value here is checked against another.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from streampr.inputs.labels import Label
from streampr.inputs.ranges import Ranges
from streampr.options import (
    LOG_OPTIONS,
    ColumnName,
    DayOrMonthFirst,
    DecimalMark,
    OnMissing,
    ProgressReport,
    Quoting,
    UnlabelledAs,
)

Parsed = TypeVar("Parsed")


@dataclass(frozen=True)
class ColumnNames:
    """The columns that were named. A label or a score of None is found by its customary name."""

    label: str | tuple[str, ...] | None = None
    score: str | None = None
    predicted: str | None = None
    class_scores: str | Sequence[ColumnName] | Mapping[Label, ColumnName] | None = None
    multilabel: bool = False
    weight: str | None = None
    amounts: str | None = None
    units: str | None = None
    time: str | None = None
    label_time: str | None = None
    sampling_probability: str | None = None


@dataclass(frozen=True)
class LabelMeaning:
    """What the labels and the scores mean. An accumulator's `LabelRule` checks these."""

    pos_label: object = None
    ignore_label: object = None
    lower_is_positive: bool = False
    negative_rate: float | None = None
    min_label: float | None = None


@dataclass(frozen=True)
class RowFilter:
    """Which rows count. Times and durations are as they were given, since a log may be needed."""

    where: tuple[str, ...] = ()
    since: object = None
    until: object = None
    as_of: object = None
    maturity: object = None
    unlabelled: UnlabelledAs | None = None
    append: bool = False


@dataclass(frozen=True)
class GroupBy:
    """What parts the rows into groups and periods."""

    by: tuple[str, ...] = ()
    every: str | None = None
    timezone: str | None = None
    query: str | None = None
    bins: tuple[Ranges, ...] = ()
    """How some columns are cut into ranges. It counts only for those that are in `by`."""

    @property
    def columns(self) -> tuple[str, ...]:
        """Those of a key: the groups', and then any of the queries."""
        return self.by if self.query is None else (*self.by, self.query)


@dataclass(frozen=True)
class FileFormat:
    """How files are written. Whatever is None is found from a file's contents."""

    missing: OnMissing
    header: bool
    null_labels: Sequence[str] | None = None
    delimiter: str | None = None
    encoding: str | None = None
    decimal: DecimalMark | None = None
    quoting: Quoting | None = None
    date_order: DayOrMonthFirst | None = None
    time_format: str | None = None
    filesystem: object = None

    @property
    def skips_missing(self) -> bool:
        """Whether a row that lacks a value is left out, and is no error."""
        return self.missing == "skip"


@dataclass(frozen=True)
class Resources:
    """The memory and the machines that a scan may use."""

    histogram: bool
    memory: str | float | None = None
    resolution: int | None = None
    threads: int | None = None
    client: object = None
    progress: ProgressReport | None = None

    @property
    def is_binned(self) -> bool:
        return self.histogram or self.resolution is not None


def parsed(build: Callable[..., Parsed], given: Mapping[str, object]) -> Parsed:
    """Call a class or a function with the options that its parameters are named for.

    >>> parsed(GroupBy, {"by": "country,device", "score": "p"})
    GroupBy(by=('country', 'device'), every=None, timezone=None, query=None, bins=())
    """
    arguments = {}
    for name in parameters_of(build):
        option = LOG_OPTIONS[name]
        value = given.get(name, option.default)
        if value is not None and option.parse:
            arguments[name] = option.parse(value)
        elif value is not None or name in given:
            arguments[name] = value
    return build(**arguments)


@cache
def parameters_of(build: Callable[..., object]) -> tuple[str, ...]:
    return tuple(inspect.signature(build).parameters)
