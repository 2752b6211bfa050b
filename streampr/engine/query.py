"""What to read from a log, and with what resources."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from datetime import tzinfo
from functools import cached_property
from typing import Any, Self, cast

from streampr import threads
from streampr.columns.classes import ClassScores
from streampr.columns.keys import Grouping
from streampr.columns.periods import Periods, as_zone
from streampr.columns.rows import Name, by_role
from streampr.engine.budget import as_bytes
from streampr.engine.conditions import AllOf, Condition
from streampr.engine.filters import Moment, as_moment
from streampr.inputs.errors import InputError
from streampr.inputs.labels import as_unlabelled
from streampr.inputs.numbers import as_count
from streampr.inputs.times import as_duration
from streampr.sources.partitions import Progress
from streampr.sources.pieces import Wanted


@dataclass(frozen=True)
class Query:
    """The fields are the arguments of `replay`. Those that cannot go together are refused here."""

    source: object
    _: KW_ONLY
    label: Name | Sequence[str | int] = None
    score: Name = None
    weight: Name = None
    units: Name = None
    amounts: Name = None
    by: Name | Sequence[str | int] = None
    time: Name = None
    every: str | None = None
    timezone: str | None = None
    class_scores: ClassScores | None = None
    multilabel: bool = False
    labels: object = None
    id: Name | Sequence[str | int] = None
    by_position: bool = False
    unlabelled: str | None = None
    positives: object = None
    label_time: Name = None
    maturity: object = None
    as_of: object = None
    where: str | Sequence[str] | None = None
    since: object = None
    until: object = None
    threads: int | None = None
    memory: object = "1GB"
    client: Any = None
    progress: Progress | None = None

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """Return the query in a function's arguments, which may include others."""
        names = {field.name for field in fields(cls)}
        return cls(**{name: value for name, value in arguments.items() if name in names})

    def __post_init__(self) -> None:
        _ = self.grouping, self.condition, self.moments, self.waiting, self.now, self.bytes
        as_unlabelled(self.unlabelled or "skip")
        if self.threads is not None:
            as_count(self.threads, "number of threads", 1, threads.MAX_THREADS)
        for wrong, cause, remedy in self._faults():
            if wrong:
                raise InputError(cause, remedy)

    def _faults(self) -> Iterator[tuple[object, str, str]]:
        timeless, name_it = self.time is None, "Name their column with `time=`."
        yield timeless and self.every, "Periods are made of the rows' times.", name_it
        yield timeless and self.moments, "A start and an end apply to the rows' times.", name_it
        yield (
            timeless and self.maturity is not None,
            "A row's age is counted from its time.",
            name_it,
        )
        if timeless and self.label_time is None:
            yield self.now is not None, "A day can be replayed only from the rows' times.", name_it
            yield self.timezone and not self.where, "A time zone applies to times.", name_it

        logs = [log for log in (self.labels, self.positives) if log is not None]
        yield len(logs) > 1, "There are two logs of labels.", "Give `labels=` or `positives=`."
        yield (
            bool(logs) != (self.id is not None or self.by_position),
            "A join takes a log of labels, and a column that both have.",
            "Give both `positives=` and `id=`."
            if self.labels is None and logs
            else "Give both `labels=` and `id=`. If the rows are in one order, `by_position=True` "
            "takes the place of an id.",
        )
        yield (
            self.by_position and (self.id is not None or self.positives is not None),
            "A join by position takes a label for every row, and no id.",
            "Give `labels=` with either `by_position=True` or `id=`.",
        )
        yield (
            self.positives is not None and (self.label, self.class_scores) != (None, None),
            "A log of positives has no column of labels, and no classes.",
            'If it has such a column, give it as `labels=`, with `unlabelled="negative"`.',
        )
        yield (
            self.class_scores is not None and self.score is not None,
            "Several classes take no single score.",
            "Give `class_scores=` without `score=`.",
        )
        yield (
            (self.multilabel or self.label_columns)
            and (
                self.class_scores is None
                or logs
                or self.label_time is not None
                or self.unlabelled_are_negative
            ),
            "Rows with several labels need a score for each, and take no late labels.",
            "Give `class_scores=`, and keep the labels in the same log.",
        )

    @property
    def label_columns(self) -> list[str]:
        """The columns of labels, if there is one for each class."""
        several = isinstance(self.label, Sequence) and not isinstance(self.label, str)
        return list(map(str, cast(Any, self.label))) if several else []

    @property
    def id_columns(self) -> tuple[Wanted, Wanted]:
        """The columns of the id in the predictions, and in the labels. By position, none."""
        given = self.id.split(",") if isinstance(self.id, str) else self.id
        items = [] if given is None else [given] if isinstance(given, int) else given
        pairs = [str(item).split("=", 1) for item in items]
        ours, theirs = (
            {f"id[{at}]": pair[side] for at, pair in enumerate(pairs)} for side in (0, -1)
        )
        return ours, theirs

    @cached_property
    def grouping(self) -> Grouping | None:
        by = tuple(map(str, [self.by] if isinstance(self.by, str | int) else self.by or ()))
        if self.every is None:
            return Grouping(by, None, None) if by else None
        return Grouping(by, str(self.time), Periods.of(self.every, self.zone))

    @cached_property
    def zone(self) -> tzinfo:
        return as_zone(self.timezone)

    @cached_property
    def condition(self) -> tuple[Condition, dict[str, str]]:
        """That of `where`, and the columns that it names."""
        if self.where is None:
            return AllOf(()), {}
        from streampr.engine.where import parse_where  # Here, as sqlglot is slow to import.

        return parse_where(self.where, self.zone)

    @cached_property
    def moments(self) -> dict[str, Moment]:
        given = {"since": ("start", self.since), "until": ("end", self.until)}
        return {k: as_moment(v, name, self.zone) for k, (name, v) in given.items() if v is not None}

    @cached_property
    def waiting(self) -> float:
        """The maturity in seconds, or 0."""
        is_zero = re.fullmatch(r"[0.:]+ *[a-z]*", str(self.maturity))
        return 0.0 if self.maturity is None or is_zero else as_duration(self.maturity, "maturity")

    @cached_property
    def now(self) -> Moment | None:
        return None if self.as_of is None else as_moment(self.as_of, "day to replay", self.zone)

    @property
    def unlabelled_are_negative(self) -> bool:
        return self.unlabelled == "negative" or self.positives is not None

    @property
    def bytes(self) -> float:
        return as_bytes(self.memory)

    def columns(self, scores: Name | Sequence[str | int], role: str = "score") -> Wanted:
        """Return the columns of rows that have these scores."""
        columns = by_role("label", self.label) | by_role(role, scores)
        columns |= {} if self.weight is None else by_role("weight", self.weight)
        columns |= {} if self.units is None else by_role("unit", self.units)
        columns |= {} if self.amounts is None else by_role("amount", self.amounts)
        columns |= {} if self.time is None else by_role("time", self.time)
        return {**columns, **(self.grouping.columns if self.grouping else {})}
