"""Counts a scan's rows in an accumulator, in as many passes as the memory budget calls for.

Every question that needs a curve of a log comes through `accumulate`. One pass is usually enough.
If an exact accumulator would pass its budget, one of two things happens:

- The first pass keeps only the positives, and a second pass counts all rows on a *grid*, whose cuts
  are the positives' scores. AP stays exact.
- If no second pass is possible, or the grid would not fit either, the rows go into histograms.
"""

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
from streampr.engine.budget import MemoryBudget, Overflow
from streampr.engine.reducers import AccumulatingReducer, RowReducer
from streampr.engine.scan import Scan
from streampr.engine.small_batches import with_small_raw_batches_joined
from streampr.inputs.batch import Checked, Totals
from streampr.notes import note, warn
from streampr.sources.raw_batches import RawBatch

_LONG_CHUNK_FACTOR = 4
"""How many times the default size a long chunk has. Long chunks make long sorted runs, and fewer
visits to each group. They also take more memory."""


def accumulate(
    scan: Scan, reader: RowReader, empty: Accumulator, budget: MemoryBudget
) -> tuple[Accumulator, RowReader]:
    """Count all rows of a scan.

    Args:
        scan: The scan to run, once or twice.
        reader: Checks the rows. It is copied, and stays as it is.
        empty: The kind of accumulator to count in. It is copied too.
        budget: The memory that an exact accumulator may take.

    Returns:
        The rows, in a copy of `empty` or in the grids or histograms that replaced it, and the copy
        of the reader that has seen them.
    """
    why_one_pass = scan.why_one_pass
    if not why_one_pass and budget.to_merge:
        why_one_pass = "a state from two passes would not merge"
    budget = replace(budget, why_one_pass=why_one_pass)

    first_pass = _run_first_pass(scan, reader, empty, budget)
    used_reader = first_pass.reader
    scan.verify(used_reader)
    origin = scan.origin(used_reader)
    if not first_pass.has_only_positives:
        first_pass.pr._sort_waiting_rows()
        if first_pass.all_rows is not None:
            first_pass.all_rows._require_usable_labels()
        return _finish(first_pass.pr, origin, scan), used_reader

    note(
        f"An exact state would take over {budget.limit_text} of memory, so the log is read twice. "
        "AP, and every point where recall rises, are still exact."
    )
    second_pass = _SecondPass(reader, first_pass.pr, budget)
    first_row_counts = _row_counts(first_pass.pr._totals)
    del first_pass  # The second pass needs its memory.
    pr: Accumulator = scan.run(second_pass).counter.result()
    if _row_counts(pr._totals) != first_row_counts:
        warn("The log changed between the two passes, so AP may be exact only within bounds.")
    return _finish(pr, origin, scan), used_reader


def _run_first_pass(
    scan: Scan, reader: RowReader, empty: Accumulator, budget: MemoryBudget
) -> "_FirstPass":
    """Run the first pass. If it overflows, run it again from the start, into histograms."""
    try:
        return scan.run(_FirstPass(reader, empty, budget, is_distributed=scan.is_distributed))
    except Overflow as overflow:
        curve_count = overflow.curves
    # This is outside the handler, since the exception holds on to all that was counted.
    histograms = budget.fall_back_to_histograms(empty, curve_count)
    return scan.run(_FirstPass(reader, histograms, MemoryBudget(), is_distributed=False))


def _row_counts(totals: Totals) -> tuple[int, int, int]:
    """Return the counts that are equal for two passes over the same rows."""
    return totals.positive_rows, totals.negative_rows, totals.skipped


def _finish(pr: Accumulator, origin: Origin, scan: Scan) -> Accumulator:
    """Give the accumulator its origin, decide how its unlabelled rows count, and return it."""
    pr.origin = origin
    # The labels of rows that are added to a history are checked later, with the history's.
    if not scan.resumption.earlier.has_nights:
        pr._require_usable_labels()
    pr._decide_design()
    return pr


class _FirstPass(AccumulatingReducer):
    """The reducer that counts all rows, and shrinks an exact accumulator that passes its budget."""

    def __init__(
        self, reader: RowReader, empty: Accumulator, budget: MemoryBudget, *, is_distributed: bool
    ) -> None:
        chunk_scores = reducers.CHUNK_SCORES
        if isinstance(empty._curve_template, ExactPR) and not empty.classes:
            chunk_scores *= _LONG_CHUNK_FACTOR
        super().__init__(reader, empty, budget.chunk_scores(chunk_scores))
        self._budget = budget
        self._is_distributed = is_distributed
        self.has_only_positives = False
        """Whether the negatives have been dropped from `pr`, so that a second pass must follow."""
        self.all_rows: HistogramPR | None = None
        """A rolling window keeps no unlabelled rows, so they are counted here to be checked."""
        if isinstance(empty._curve_template, RollingPR):
            self.all_rows = HistogramPR(**empty._rule.settings)

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        counts_rows_by_file = self.reader.rows_by_file is not None
        if not counts_rows_by_file and not self.pr.classes:
            raw_batches = with_small_raw_batches_joined(raw_batches)
        keys = self.reader.keys
        if keys:
            raw_batches = refusing_ids(raw_batches, keys.roles_of_values, keys.periods)
        super().add(raw_batches)

    def read(self, raw_batch: RawBatch) -> Checked:
        rows = super().read(raw_batch)
        if self.all_rows is not None:
            self.all_rows._add_without_rollback(rows.batches)
        if not self.has_only_positives:
            return rows
        return rows._replace(batches=[batch.positives() for batch in rows.batches])

    def take(self, prepared: Prepared) -> None:
        super().take(prepared)
        self._shrink_to_budget()

    def merge(self, other: Self) -> None:
        self.reader.merge(other.reader)
        self.has_only_positives |= other.has_only_positives
        self.pr._merge_unchecked(other.pr)
        self._shrink_to_budget()

    def _shrink_to_budget(self) -> None:
        """Make an exact accumulator fit, at the least loss that will do, or raise `Overflow`."""
        budget = self._budget
        if budget.limit == math.inf or not isinstance(self.pr._curve_template, ExactPR):
            return
        footprint = Footprint(self.pr)
        if self.pr._shared_bytes and not budget.fits_exact_rows(self.pr, footprint):
            footprint.compact()
        if not self.has_only_positives and budget.fits_exact_rows(self.pr, footprint):
            return
        # A task on a cluster cannot switch by itself, since all tasks need the same bins.
        if budget.why_one_pass and not self._is_distributed:
            self.pr = budget.fall_back_to_histograms(self.pr, footprint.curves)
            return
        self.has_only_positives = True
        footprint.drop_negatives()
        if budget.why_one_pass or not budget.fits_second_pass(self.pr, footprint):
            raise Overflow(footprint.curves)


class _SecondPass(RowReducer[Placed]):
    """The reducer that counts all rows on grids of the positives' scores from the first pass."""

    def __init__(self, reader: RowReader, positives: Accumulator, budget: MemoryBudget) -> None:
        super().__init__(reader, budget.chunk_scores(_LONG_CHUNK_FACTOR * reducers.CHUNK_SCORES))
        # A user who keeps a container may go on to merge its groups or its classes.
        is_container = bool(positives._grouping or positives.classes)
        may_be_merged = budget.is_kept and is_container
        self.counter = recount(positives, budget.cuts, may_be_merged)

    def prepare(self, chunk: list[Checked]) -> Placed:
        return self.counter.prepare(chunk)

    def take(self, prepared: Placed) -> None:
        for grid, ranked_rows in prepared:
            grid.add(ranked_rows)

    def merge(self, other: Self) -> None:
        for grid, other_grid in zip(self.counter.grids(), other.counter.grids(), strict=True):
            grid.merge(other_grid)
