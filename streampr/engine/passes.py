"""One pass over a log's pieces: checked in order on one thread, and sorted on the others.

So errors, notes and results are the same for any number of threads.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streampr import threads
from streampr.accumulators import recount
from streampr.accumulators.base import Accumulator, Binary
from streampr.accumulators.buffered import MOST_SORTS, Buffered
from streampr.accumulators.classes import MulticlassPR
from streampr.accumulators.container import members_of, split
from streampr.accumulators.exact import ExactPR
from streampr.accumulators.grouped import GroupedPR
from streampr.columns.keys import Grouping, refuse_timeless
from streampr.columns.rows import Numbers, located
from streampr.columns.times import is_missing
from streampr.columns.values import LabelReader
from streampr.curves.runs import LONG
from streampr.engine.budget import Budget, Part
from streampr.inputs.batch import Batch, Totals, check
from streampr.inputs.keys import concatenated
from streampr.inputs.labels import Coded
from streampr.sources.pieces import Piece


class _Checked(NamedTuple):
    batches: list[Batch]
    """One for each class."""
    keys: Coded | None


@dataclass
class Outcome(Part):
    """What a pass counted, and what it saw that may call for a remark."""

    labels: dict[object, object] = field(default_factory=dict)
    hard_predictions: bool = True
    """Whether every score was 0 or 1."""


@dataclass(frozen=True)
class Pass:
    empty: Accumulator
    grouping: Grouping | None
    budget: Budget
    grids: recount.Grids | None = None

    def over(self, pieces: Iterable[Piece]) -> Outcome:
        outcome = Outcome(
            recount.counter(self.empty, self.grids) if self.grids else self.empty.copy()
        )
        # Only a single exact curve gains from long runs.
        long = isinstance(self.empty, ExactPR) and not self.grids
        size = min(LONG if long else LONG // 4, max(self.budget.limit / 64, 1 << 16))
        chunks = _gathered(self._checked(pieces, outcome), size)
        for ready in threads.ahead(partial(_prepared, outcome), chunks, MOST_SORTS):
            _add(outcome.pr, ready)
            self.budget.fit(outcome)
        return replace(outcome, pr=recount.finished(outcome.pr)) if self.grids else outcome

    def merged(self, first: Outcome, second: Outcome) -> Outcome:
        """Return two outcomes as one, leaving both as they are: a cluster may need them again."""
        both = Outcome(
            first.pr.copy(),
            first.positives_only or second.positives_only,
            labels=first.labels | second.labels,
            hard_predictions=first.hard_predictions and second.hard_predictions,
        )
        both.pr._append(second.pr.copy())
        self.budget.fit(both)
        return both

    def _checked(self, pieces: Iterable[Piece], outcome: Outcome) -> Iterator[_Checked]:
        pr, totals = self.empty, Totals()
        labels = LabelReader(pr._rule, pr.keys() if isinstance(pr, MulticlassPR) else ())
        outcome.labels = labels.seen
        for piece in pieces:
            with located(piece):
                if isinstance(pr, MulticlassPR):
                    checked = _Checked(pr._batches(labels.coded(piece), *Numbers.of(piece)), None)
                else:
                    checked = self._binary(piece, labels, totals.negative_label)
            batches = [batch.skipping(piece.skipped) for batch in checked.batches]
            totals = totals.plus(batches[0].totals)
            if outcome.hard_predictions:
                outcome.hard_predictions = bool(np.isin(batches[0].scores, (0, 1)).all())
            if outcome.positives_only:
                batches = [batch.positives() for batch in batches]
            yield checked._replace(batches=batches)

    def _binary(self, piece: Piece, labels: LabelReader, negative: int | None) -> _Checked:
        lacking = is_missing(piece.columns["time"]) if "time" in piece.columns else None
        [scores], weights, skip = Numbers.of(piece, lacking)
        rule, truth = self.empty._rule, labels.read(piece)
        batch = check(truth, scores, weights, rule, negative_label=negative, skip_missing=skip)
        if not self.grouping:
            return _Checked([batch], None)
        keys, timeless = self.grouping.keys(piece)
        refuse_timeless(piece, timeless, batch)
        return _Checked([batch], keys)


def _gathered(items: Iterable[_Checked], size: float) -> Iterator[list[_Checked]]:
    chunk, scores = [], 0
    for item in items:
        chunk.append(item)
        scores += sum(len(batch.scores) for batch in item.batches) + 1
        if scores >= 0.9 * size:
            yield chunk
            chunk, scores = [], 0
    if chunk:
        yield chunk


def _prepared(outcome: Outcome, chunk: list[_Checked]) -> Any:
    """Do as much of adding a chunk as changes no accumulator."""
    pr, by_class = outcome.pr, zip(*(item.batches for item in chunk), strict=True)
    if isinstance(pr, GroupedPR):
        keys: list[Any] = [item.keys for item in chunk]
        batch = Batch.joined(next(by_class), [len(part.codes) for part in keys])
        return batch.totals, list(split(batch, concatenated(keys)))
    return list(map(_reduced, members_of(pr), by_class))


def _reduced(member: Binary, batches: Sequence[Batch]) -> Any:
    return member._reduce(batches) if isinstance(member, Buffered) else Batch.joined(batches)


def _add(pr: Accumulator, ready: Any) -> None:
    if isinstance(pr, GroupedPR):
        pr._add_parts(*ready)
    elif isinstance(pr, MulticlassPR):
        pr._add_classes(ready)
    elif isinstance(pr, Binary):
        pr._add(*ready)
