"""Counting a scan's rows in an accumulator, in as many passes as its memory calls for."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Self

from streampr.accumulators.base import Accumulator
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.exact import ExactPR
from streampr.accumulators.footprint import Footprint
from streampr.accumulators.origin import Origin
from streampr.accumulators.prepared import Prepared
from streampr.accumulators.recount import Placed, recount
from streampr.accumulators.rolling import RollingPR
from streampr.columns.keys import refusing_ids
from streampr.columns.rows import RowReader
from streampr.engine import reducers
from streampr.engine.budget import Budget, Overflow
from streampr.engine.reducers import AccumulatingReducer, RowReducer
from streampr.engine.scan import Scan
from streampr.engine.small_batches import with_small_raw_batches_joined
from streampr.inputs.batch import Checked, Totals
from streampr.notes import note, warn
from streampr.sources.raw_batches import RawBatch


def accumulate(
    scan: Scan, reader: RowReader, empty: Accumulator, budget: Budget
) -> tuple[Accumulator, RowReader]:
    """Return the rows in an accumulator like `empty`, or a binned one, and what has read them."""
    one_pass = scan.why_one_pass
    if not one_pass and budget.to_merge:
        one_pass = "a state from two passes would not merge"
    budget = replace(budget, one_pass=one_pass)
    try:
        first, curves = scan.run(_Accumulate(reader, empty, budget, scan.is_distributed)), 0
    except Overflow as overflow:
        first, curves = None, overflow.curves
    if first is None:  # Out here, since the exception holds on to all that was counted.
        first = scan.run(_Accumulate(reader, budget.binned(empty, curves), Budget()))
    scan.verify(first.reader)
    read, origin = first.reader, scan.origin(first.reader)
    if not first.positives_only:
        first.pr._sort_waiting_rows()
        if first.all_rows is not None:
            first.all_rows._require_usable_labels()
        return _as_whole_log(first.pr, origin, scan), read
    note(
        f"An exact state would take over {budget.size} of memory, so the log is read twice. "
        "AP, and every point where recall rises, are still exact."
    )
    second = _Recount(reader, first.pr, budget)
    counts = _row_counts(first.pr._totals)
    del first
    pr: Accumulator = scan.run(second).counter.result()
    if _row_counts(pr._totals) != counts:
        message = "The log changed between the two passes, so AP may be exact only within bounds."
        warn(message)
    return _as_whole_log(pr, origin, scan), read


def _row_counts(totals: Totals) -> tuple[int, int, int]:
    return totals.positive_rows, totals.negative_rows, totals.skipped


def _as_whole_log(pr: Accumulator, origin: Origin, scan: Scan) -> Accumulator:
    """Settle the rows without a label. Those of one night are judged with their history's."""
    pr.origin = origin
    if not scan.resumption.earlier.has_nights:
        pr._require_usable_labels()
    pr._decide_design()
    return pr


class _Accumulate(AccumulatingReducer):
    def __init__(
        self, reader: RowReader, empty: Accumulator, budget: Budget, distributed: bool = False
    ) -> None:
        is_exact = isinstance(empty._curve_template, ExactPR)
        is_rolling = isinstance(empty._curve_template, RollingPR)
        # Long chunks make long runs, and fewer visits to each group. They also take memory.
        scores = reducers.CHUNK_SCORES * (4 if is_exact and not empty.classes else 1)
        super().__init__(reader, empty, budget.within(scores))
        self.positives_only = False
        self.all_rows = HistogramPR(**empty._rule.settings) if is_rolling else None
        """A rolling window keeps no unlabelled rows, so they are counted beside it."""
        self._budget, self._distributed = budget, distributed

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        keys = self.reader.keys
        if self.reader.rows_by_file is None and not self.pr.classes:
            raw_batches = with_small_raw_batches_joined(raw_batches)
        super().add(
            refusing_ids(raw_batches, keys.roles_of_values, keys.periods) if keys else raw_batches
        )

    def read(self, raw_batch: RawBatch) -> Checked:
        rows = super().read(raw_batch)
        if self.all_rows is not None:
            self.all_rows._add_without_rollback(rows.batches)
        if not self.positives_only:
            return rows
        return rows._replace(batches=[batch.positives() for batch in rows.batches])

    def take(self, prepared: Prepared) -> None:
        super().take(prepared)
        self._fit()

    def merge(self, other: Self) -> None:
        self.reader.merge(other.reader)
        self.positives_only |= other.positives_only
        self.pr._merge_unchecked(other.pr)
        self._fit()

    def _fit(self) -> None:
        """Make the accumulator small enough, or raise `Overflow`."""
        budget = self._budget
        if budget.limit == math.inf or not isinstance(self.pr._curve_template, ExactPR):
            return
        footprint = Footprint(self.pr)
        if self.pr._shared_bytes and not budget.holds_rows(self.pr, footprint):
            footprint.compact()
        if not self.positives_only and budget.holds_rows(self.pr, footprint):
            return
        if budget.one_pass and not self._distributed:  # Tasks would all need the same bins.
            self.pr = budget.binned(self.pr, footprint.curves)
            return
        self.positives_only = True
        footprint.drop_negatives()
        if budget.one_pass or not budget.holds_grids(self.pr, footprint):
            raise Overflow(footprint.curves)


class _Recount(RowReducer[Placed]):
    def __init__(self, reader: RowReader, positives: Accumulator, budget: Budget) -> None:
        super().__init__(reader, budget.within(4 * reducers.CHUNK_SCORES))
        is_container = bool(positives._grouping or positives.classes)
        self.counter = recount(positives, budget.cuts, budget.is_kept and is_container)

    def prepare(self, chunk: list[Checked]) -> Placed:
        return self.counter.prepare(chunk)

    def take(self, prepared: Placed) -> None:
        for grid, ranked in prepared:
            grid.add(ranked)

    def merge(self, other: Self) -> None:
        for ours, theirs in zip(self.counter.grids(), other.counter.grids(), strict=True):
            ours.merge(theirs)
