"""Folding a log into an accumulator: what to take from it, with what means, in how many passes."""

import logging
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from streampr import threads
from streampr.accumulators.base import Accumulator, Binary
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.classes import MulticlassPR
from streampr.accumulators.exact import ExactPR
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.recount import grids_of
from streampr.columns.classes import ClassScores, classes_of, columns_for, confirm
from streampr.columns.keys import Grouping
from streampr.columns.rows import Name, wanted_columns
from streampr.columns.values import LabelReader, remark_on_labels
from streampr.engine import cluster
from streampr.engine.budget import Budget, Overflow, as_bytes
from streampr.engine.join import Join
from streampr.engine.passes import Outcome, Pass
from streampr.inputs.errors import InputError, shown
from streampr.inputs.numbers import as_count
from streampr.sources.partitions import Progress, Source, find_sources, read_pieces
from streampr.sources.pieces import Piece

_notes = logging.getLogger("streampr")


@dataclass(frozen=True)
class Selection:
    """What to take from a log. The fields are as the arguments of `replay`."""

    label: Name = None
    score: Name = None
    weight: Name = None
    grouping: Grouping | None = None
    class_scores: ClassScores | None = None
    join: Join | None = None

    def pieces(
        self, sources: list[Source], wanted: Mapping[str, str | None], progress: Progress | None
    ) -> Iterator[Piece]:
        return (self.join.pieces if self.join else read_pieces)(sources, wanted, progress)


@dataclass(frozen=True)
class Means:
    """What a replay may use. The first three are as the arguments of `replay`."""

    threads: int | None = None
    memory: object = None
    client: Any = None
    cuts: Sequence[float] = ()
    """Thresholds that are to stay exact, however little memory there is."""
    to_merge: bool = False
    """Whether the result must be a state that merges with others."""
    progress: Progress | None = None
    every_point: bool = False
    """Whether every point of the curve will be read, and not only those where recall rises."""

    def __post_init__(self) -> None:
        as_bytes(self.memory)
        if self.client is not None and not hasattr(self.client, "submit"):
            raise InputError(f"client must be a distributed.Client, not {shown(self.client)}.")
        if self.threads is not None:
            as_count(self.threads, "number of threads", 1, threads.MAX_THREADS)


def fold(
    source: object,
    selection: Selection,
    means: Means,
    into: Accumulator | None = None,
    template: Buffered | None = None,
) -> Accumulator:
    """Add all of a log's rows to `into`, or none of them; or to a new one made from `template`."""
    _check_fit(selection, into)
    template, sources = template or ExactPR(), find_sources(source)
    if means.client is not None:
        cluster.require_shareable(sources)
        if selection.join or (isinstance(into, Binary) and not isinstance(into, Buffered)):
            raise InputError(
                "A join of labels, or a rolling window, cannot be shared by a cluster."
            )
    given = selection.class_scores
    columns = [] if given is None else columns_for(given, into)
    wanted = wanted_columns(selection.label, columns or selection.score, selection.weight)
    wanted |= selection.grouping.columns if selection.grouping else {}
    limited = into is None and isinstance(template, ExactPR)
    limit = as_bytes(means.memory) if limited else math.inf
    one_pass = _why_one_pass([*sources, *(selection.join.sources if selection.join else ())], means)
    budget = Budget(limit, tuple(means.cuts), one_pass, means.to_merge, means.every_point)

    with threads.using(means.threads):
        log = _Reader(sources, selection, wanted, means)
        empty = _empty(selection, columns, into, template, log.head)
        outcome = _within_budget(log, Pass(empty, selection.grouping, budget))
    _remark(outcome, selection, log.wanted)
    if into is not None:
        into._append(outcome.pr)
        return into
    if isinstance(pr := outcome.pr, MulticlassPR) and not isinstance(given, Mapping):
        confirm(columns, [label for label, member in pr.items() if member._totals.positive_rows])
    return outcome.pr


class _Reader:
    """Makes passes over a log. Its first piece, which settles the columns, is read at once."""

    def __init__(
        self,
        sources: list[Source],
        selection: Selection,
        wanted: dict[str, str | None],
        means: Means,
    ) -> None:
        self._sources, self._selection, self._means = sources, selection, means
        rest = selection.pieces(sources, wanted, means.progress)
        self.head = next(rest, None)
        self.wanted = {role: self.head.names[role] for role in wanted} if self.head else wanted
        self._begun = (
            chain([self.head] if self.head else [], rest) if means.client is None else None
        )

    def run(self, work: Pass) -> Outcome:
        progress, begun, self._begun, self.head = self._means.progress, self._begun, None, None
        if self._means.client is not None:
            return cluster.run_on(self._means.client, work, self._sources, self.wanted, progress)
        return work.over(begun or self._selection.pieces(self._sources, self.wanted, progress))


def _within_budget(log: _Reader, work: Pass) -> Outcome:
    budget, unlimited = work.budget, Budget(math.inf)
    try:
        first, members = log.run(work), 0
    except Overflow as overflow:
        first, members = None, overflow.args[0]
    if first is None:  # Out here, since the exception holds on to all that was counted.
        return log.run(replace(work, empty=budget.binned(work.empty, members), budget=unlimited))
    if not first.positives_only:
        return first
    _notes.info(
        "An exact state would take over %s of memory, so the log is read twice. "
        "AP, and every point where recall rises, are still exact.",
        budget.size,
    )
    grids, counts = grids_of(first.pr, np.array(budget.cuts)), first.pr._totals[:3]
    del first
    second = log.run(replace(work, grids=grids, budget=unlimited))
    if second.pr._totals[:3] != counts:
        message = (
            "The log changed between the two passes, so AP may be exact only within its bounds."
        )
        warnings.warn(message, stacklevel=2)
    return second


def _why_one_pass(sources: list[Source], means: Means) -> str:
    if once := [source for source in sources if not source.can_be_read_again]:
        return f"{once[0].name.removeprefix('The ')} cannot be read twice"
    return "a state from two passes would not merge with others" * means.to_merge


def _check_fit(selection: Selection, into: object) -> None:
    classes, groups = selection.class_scores is not None, selection.grouping is not None
    if classes and (groups or selection.score is not None):
        remedy = "Give `class_scores=` without `score=`, `by=` and `time=`."
        raise InputError("Several classes take no single score and no groups.", remedy)
    kind = MulticlassPR if classes else GroupedPR if groups else Binary
    if into is not None and not isinstance(into, kind):
        raise InputError(
            f"These columns cannot be replayed into {shown(into)}.",
            "Groups, and only they, take `by=` or `time=`; several classes take `class_scores=`.",
        )


def _empty(
    selection: Selection,
    columns: list[str],
    into: Accumulator | None,
    template: Buffered,
    head: Piece | None,
) -> Accumulator:
    if into is not None:
        pr = into._empty()
    elif isinstance(selection.class_scores, Mapping):
        pr = MulticlassPR(list(selection.class_scores), template)
    elif columns:
        seen = LabelReader(template._rule).distinct(head) if head else []
        pr = MulticlassPR(classes_of(columns, seen), template)
    else:
        pr = GroupedPR(template) if selection.grouping else template
    if selection.grouping and isinstance(pr, GroupedPR):
        pr._group_by(selection.grouping.names)
    return pr


def _remark(outcome: Outcome, selection: Selection, names: Mapping[str, str | None]) -> None:
    if selection.join:
        selection.join.remark()
    if selection.class_scores is not None:
        return
    if selection.score is None and outcome.hard_predictions and outcome.pr.rows:
        raise InputError(
            f"Column {shown(names['score'])} holds only 0 and 1, like hard predictions.",
            "Name the column of scores with `score=`, even if it is this one.",
        )
    remark_on_labels(outcome.labels, outcome.pr._rule, outcome.pr._totals)
