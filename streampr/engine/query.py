"""What to read from a log, and with what resources."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

from streampr import threads
from streampr.columns.classes import ClassScores
from streampr.columns.keys import Grouping
from streampr.columns.rows import Name, by_role
from streampr.engine.budget import as_bytes
from streampr.inputs.errors import InputError
from streampr.inputs.labels import as_unlabelled
from streampr.inputs.numbers import as_count
from streampr.sources.partitions import Progress
from streampr.sources.pieces import Wanted


@dataclass(frozen=True)
class Query:
    """The fields are the arguments of `replay`. Those that cannot go together are refused here."""

    source: object
    _: KW_ONLY
    label: Name = None
    score: Name = None
    weight: Name = None
    by: Name | Sequence[str | int] = None
    time: Name = None
    every: str | None = None
    timezone: str | None = None
    class_scores: ClassScores | None = None
    labels: object = None
    id: Name = None
    unlabelled: str = "skip"
    threads: int | None = None
    memory: object = "1GB"
    client: Any = None
    progress: Progress | None = None

    def __post_init__(self) -> None:
        _ = self.grouping, self.bytes
        if self.threads is not None:
            as_count(self.threads, "number of threads", 1, threads.MAX_THREADS)
        joins = as_unlabelled(self.unlabelled) == "negative" or self.id is not None
        if (joins or self.labels is not None) and (self.labels is None or self.id is None):
            remedy = "Give both `labels=` and `id=`."
            raise InputError("A join takes a log of labels, and a column that both have.", remedy)
        if self.class_scores is not None and (self.grouping or self.score is not None):
            remedy = "Give `class_scores=` without `score=`, `by=` and `time=`."
            raise InputError("Several classes take no single score and no groups.", remedy)

    @cached_property
    def grouping(self) -> Grouping | None:
        return Grouping.of(self.by, self.time, self.every, self.timezone)

    @property
    def bytes(self) -> float:
        return as_bytes(self.memory)

    def columns(self, scores: Name | Sequence[str | int]) -> Wanted:
        """Return the columns of rows that have these scores."""
        columns = by_role("label", self.label) | by_role("score", scores)
        columns |= {} if self.weight is None else by_role("weight", self.weight)
        return {**columns, **(self.grouping.columns if self.grouping else {})}
