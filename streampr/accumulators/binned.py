"""The accumulators of bounded size, `HistogramPR` and `GridPR`.

Their table is a set of bins, and their curves carry bounds that hold the exact AP. A *cut* is a
threshold that no bin may span. A grid has only cuts, and a histogram also follows `bin_rule.py`.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from numbers import Integral
from typing import Self

import numpy as np

from streampr.accumulators import bin_rule
from streampr.accumulators.base import Accumulator, Settings
from streampr.accumulators.bins import NEGATIVES, POSITIVES, Bins
from streampr.accumulators.buffer import RowColumns
from streampr.accumulators.buffered import Buffered, tally_by_class
from streampr.accumulators.exact import ExactPR
from streampr.accumulators.extras import Summaries, Summary
from streampr.accumulators.labelling import UNLABELLED_RESOLUTION
from streampr.curves.bounds import Spans
from streampr.curves.curve import Curve
from streampr.curves.runs import Runs
from streampr.curves.sorting import count_in_bins
from streampr.curves.tallies import Tallies
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array, Bools, Floats
from streampr.inputs.errors import InputError, shown
from streampr.inputs.labels import Label, LabelRule
from streampr.inputs.numbers import as_count, as_thresholds, with_float32
from streampr.kernels import IS_COMPILED
from streampr.options import DEFAULT_RESOLUTION
from streampr.state.node import Node, require

MAX_RESOLUTION = 1 << 20
MAX_CUTS = 10_000_000
"""These two round limits refuse a setting whose bins alone could take gigabytes."""
_WORTH_A_TABLE = 1 << 15
"""The fewest rows that repay building the lookup table that finds a score's bin without a sort."""
_SORT_ROWS = 1 << 20
"""The rows of a large batch that are sorted in one step. It bounds the memory of their copies."""
_COUNT_ROWS = 1 << 22
"""The rows that are counted into known bins in one step. That copies few, so it can take more."""
_BUFFER_ROWS_PER_BIN = 64
_MIN_BUFFER_ROWS = 1 << 14
_MAX_BUFFER_ROWS = 1 << 20
"""Emptying the buffer takes time for each bin, so it should come with many more rows than bins.
The upper limit keeps the buffer's memory bounded."""


class Binned(Buffered):
    """The base of the accumulators that count in bins. A subclass says where the bins part."""

    def __init__(self, cuts: Floats, nominal_bins: int, rule: LabelRule) -> None:
        self._cuts = np.unique(cuts)
        """As the user gave them, ascending."""
        as_count(len(self._cuts), "number of thresholds", 0, MAX_CUTS)
        self._nominal_bins = nominal_bins
        """A rough number of bins that follows from the settings. More means a finer table."""
        super().__init__(rule)

    @cached_property
    def _buffer_rows(self) -> int:  # type: ignore[override]
        rows = _BUFFER_ROWS_PER_BIN * self._nominal_bins
        return min(max(rows, _MIN_BUFFER_ROWS), _MAX_BUFFER_ROWS)

    @cached_property
    def _signed_cuts(self) -> Floats:
        """The cuts on the scale of the kept scores, ascending, each with its nearest float32."""
        # Minus infinity has a bin of its own, as it may hold positives that were never scored.
        return with_float32(np.append(self._rule.sign * self._cuts, -np.inf))

    @property
    def _bin_count(self) -> int:
        return len(self._bins.low)

    def _clear_rows(self) -> None:
        super()._clear_rows()
        self._bins = Bins()

    def _can_merge(self, other: Accumulator) -> bool:
        return super()._can_merge(other) or isinstance(other, ExactPR)

    def _add_columns(self, positive: Bools, scores: Array, weights: Floats | None) -> None:
        if weights is None and len(scores) > _SORT_ROWS and not self._bin_count:
            # Sort some rows first, to make bins that the others can be counted in without a sort.
            head = _SORT_ROWS // 4
            self._add_tallies(*self._tally_rows([(positive[:head], scores[:head], None)]))
            positive = positive[head:]
            scores = scores[head:]
        super()._add_columns(positive, scores, weights)

    def _rows_at_once(self, weighted: bool) -> int:
        if self._can_count_without_sorting(weighted):
            return _COUNT_ROWS
        return max(_SORT_ROWS, self._bin_count)

    def _can_count_without_sorting(self, weighted: bool) -> bool:
        # Without the compiled kernel, sorting is faster than looking each score up.
        return IS_COMPILED and not weighted and self._bin_count > 0

    def _tally_rows(self, parts: Sequence[RowColumns]) -> tuple[Tally, Tally]:
        """Count the rows that fall in known bins where they are, and sort only the others."""
        low, high, _ = self._bins  # Read once, as another thread may replace the bins.
        smallest_part = min(len(scores) for _, scores, _ in parts)
        is_worth_counting = len(low) > 0 and smallest_part >= max(len(low), _WORTH_A_TABLE)
        _, _, weights = parts[0]
        if not is_worth_counting or not self._can_count_without_sorting(weights is not None):
            return super()._tally_rows(parts)

        counts = np.zeros((2, len(low)))
        rows_outside = []
        for positive, scores, _ in parts:
            outside = count_in_bins(low, high, positive, scores, counts)
            rows_outside.append((positive[outside], scores[outside], None))
        positives_outside, negatives_outside = tally_by_class(rows_outside)
        positives = Tally.merged([_tally_of_counts(low, counts[POSITIVES]), positives_outside])
        negatives = Tally.merged([_tally_of_counts(low, counts[NEGATIVES]), negatives_outside])
        return positives, negatives

    def _shrink_tally(self, tally: Tally) -> Tally:
        # Bins only ever widen, so the rows inside a bin may be summed before the lock is taken.
        return tally.grouped(self._bins.group_starts(tally))

    def _add_tallies(self, positives: Tally, negatives: Tally) -> None:
        tables = []
        if len(positives):
            tables.append(self._bin_tally(positives, positive=True))
        if len(negatives):
            tables.append(self._bin_tally(negatives, positive=False))
        self._add_bins(tables)

    def _bin_tally(self, tally: Tally, *, positive: bool) -> Bins:
        """Return one class's rows in bins that are no wider than they will be in the table."""
        starts = self._bins.group_starts(tally)
        if len(starts) > 2 * self._bin_count:
            # Scores that share a bin among these rows alone do so among all, so join them now.
            is_boundary = self._bin_boundaries(tally.scores[starts].astype(np.float64))
            starts = starts[np.append(True, is_boundary)]
        return Bins.from_tally(tally, starts, positive=positive)

    def _add_bins(self, tables: list[Bins]) -> None:
        """Add further bins to the table, and join the bins that belong together."""
        bins = Bins.interleave([self._bins, *tables])
        if len(bins.low):
            # A bin that was made under other cuts may span one of our boundaries, and cannot be
            # split. So bins that overlap are always joined.
            is_disjoint = np.maximum.accumulate(bins.high[:-1]) < bins.low[1:]
            self._bins = bins.join_neighbours(self._bin_boundaries(bins.low) & is_disjoint)

    def _fill_tables(
        self, accumulators: Sequence[Self], positives: Tallies, negatives: Tallies
    ) -> None:
        for pr, bins in zip(accumulators, Bins.for_each_score(positives, negatives), strict=True):
            pr._bins = bins
            pr._signed_cuts = self._signed_cuts  # Computed once for all of them.

    def _add_table_of(self, other: Buffered) -> None:
        if isinstance(other, ExactPR):
            self._add_exact_runs(other._positive_runs, positive=True)
            self._add_exact_runs(other._negative_runs, positive=False)
            return
        assert isinstance(other, Binned)
        if self._bin_count or other._nominal_bins > self._nominal_bins:
            self._add_bins([other._bins])
        else:  # There is nothing to join them with, and they need no coarsening.
            self._bins = other._bins

    def _add_exact_runs(self, runs: Runs, *, positive: bool) -> None:
        """Add one class of an `ExactPR`, a part at a time to bound the memory."""
        for tally in runs.tallies:
            for part in tally.parts(_SORT_ROWS):
                self._add_bins([self._bin_tally(part, positive=positive)])

    def _add_summaries(self, summaries: Summaries) -> None:
        super()._add_summaries(summaries)
        if summaries:
            spans = self._spans()
            entries = self._bin_count + self._buffer.rows  # A waiting row may become a bin.
            self._summaries = {
                name: summary.in_bins_if_large(spans, entries, self._signed_cuts)
                for name, summary in self._summaries.items()
            }

    def _final_summary(self, summary: Summary) -> Summary:
        return summary.in_bins(self._spans(), self._signed_cuts)

    def _spans(self) -> Spans:
        return self._bins.spans()

    def _table_curve(self) -> Curve:
        return self._bins.curve(self._rule.sign)

    def _store(self, node: Node) -> None:
        super()._store(node)
        self._bins.store(node)

    def _restore(self, node: Node) -> None:
        super()._restore(node)
        self._bins = Bins.from_node(node)

    @abstractmethod
    def _bin_boundaries(self, scores: Floats) -> Bools:
        """Return a mask of the gaps between ascending scores that part two bins."""


def _tally_of_counts(low: Floats, counts: Floats) -> Tally:
    """Return the rows that were counted in bins, at each bin's lowest score."""
    has_rows = counts > 0
    return Tally(low[has_rows], counts[has_rows])


class HistogramPR(Binned, kind="histogram"):
    """A precision-recall curve in bounded memory, with no range of scores to declare.

    Close scores share a bin. There are never more bins than `72 * resolution`, plus four for each
    cut.

    Args:
        resolution: So many of the highest scores are always kept exactly. All distinct scores are,
            while there are at most eight times as many.
        cuts: Thresholds that no bin may span, so that `curve().at(cut)` is exact.
        pos_label: The label of the positive class, as for `ExactPR`.
        ignore_label: The label of the rows to leave out.
        lower_is_positive: Whether a lower score means that a row is more likely positive.
        negative_rate: The share of the negatives that was kept, as for `ExactPR`.
        min_label: The lowest positive label, if labels are grades.

    >>> pr = HistogramPR(resolution=4)
    >>> pr.update(np.arange(1000) % 3 == 0, np.arange(1000))
    >>> low, high = pr.curve().average_precision_bounds
    >>> low < 0.34 < high
    True
    """

    def __init__(
        self,
        resolution: int = DEFAULT_RESOLUTION,
        cuts: object = (),
        *,
        pos_label: Label | None = None,
        ignore_label: Label | None = None,
        lower_is_positive: bool = False,
        negative_rate: float | None = None,
        min_label: float | None = None,
    ) -> None:
        self._resolution = as_count(resolution, "resolution", 1, MAX_RESOLUTION)
        # The rows without a label have bins of their own, and must stay unbinned too.
        lowest_resolution = min(self._resolution, UNLABELLED_RESOLUTION)
        self._shareable_rows = bin_rule.unbinned_scores(lowest_resolution)
        cut_values = as_thresholds(cuts, "cut")
        nominal_bins = bin_rule.unbinned_scores(self._resolution) + len(cut_values)
        rule = LabelRule.of(pos_label, ignore_label, lower_is_positive, negative_rate, min_label)
        super().__init__(cut_values, nominal_bins, rule)

    @property
    def _settings(self) -> Settings:
        return Settings(resolution=self._resolution, cuts=self._cuts.tolist()) | super()._settings

    def _clear_rows(self) -> None:
        super()._clear_rows()
        self._whole_level = 0
        """The level that the bin rule needs carried along. It only ever rises."""

    def _add_table_of(self, other: Buffered) -> None:
        if isinstance(other, HistogramPR):
            self._whole_level = max(self._whole_level, other._whole_level)
        super()._add_table_of(other)

    def _bin_boundaries(self, scores: Floats) -> Bools:
        is_boundary, self._whole_level = bin_rule.parted_by_cells(
            scores, self._resolution, self._whole_level
        )
        return is_boundary | bin_rule.parted_by_cuts(scores, self._signed_cuts)

    def _store(self, node: Node) -> None:
        super()._store(node)
        node.counters.update(bin_rule=bin_rule.NAME, whole_level=self._whole_level)

    def _restore(self, node: Node) -> None:
        rule = node.counters["bin_rule"]
        require(rule == bin_rule.NAME, f"it uses the unknown bin rule {shown(rule)}")
        self._whole_level = as_count(node.counters["whole_level"], "level", 0, bin_rule.LEVELS)
        super()._restore(node)


class GridPR(Binned, kind="grid"):
    """A precision-recall curve that is exact at fixed thresholds, under both `>=` and `>`.

    Memory is at most four bins a threshold. The curve's own thresholds are observed scores, so ask
    `at()` for a value of the grid.

    Args:
        thresholds: The thresholds, or how many to space evenly from 0 to 1.
        pos_label: The label of the positive class, as for `ExactPR`.
        ignore_label: The label of the rows to leave out.
        lower_is_positive: Whether a lower score means that a row is more likely positive.
        negative_rate: The share of the negatives that was kept, as for `ExactPR`.
        min_label: The lowest positive label, if labels are grades.

    >>> pr = GridPR([0.5])
    >>> pr.update([1, 0, 1], [0.9, 0.6, 0.3])
    >>> pr.curve().at(0.5).precision
    0.5
    """

    def __init__(
        self,
        thresholds: object,
        *,
        pos_label: Label | None = None,
        ignore_label: Label | None = None,
        lower_is_positive: bool = False,
        negative_rate: float | None = None,
        min_label: float | None = None,
    ) -> None:
        if isinstance(thresholds, Integral):
            count = as_count(thresholds, "number of thresholds", 2, MAX_CUTS)
            thresholds = np.arange(count) / (count - 1)
        cuts = as_thresholds(thresholds, "threshold")
        if not len(cuts):
            raise InputError("A grid needs at least one threshold.")
        rule = LabelRule.of(pos_label, ignore_label, lower_is_positive, negative_rate, min_label)
        super().__init__(cuts, nominal_bins=len(cuts), rule=rule)

    @property
    def _settings(self) -> Settings:
        return Settings(thresholds=self._cuts.tolist()) | super()._settings

    def _bin_boundaries(self, scores: Floats) -> Bools:
        return bin_rule.parted_by_cuts(scores, self._signed_cuts)
