"""The accumulators of bounded size. Their curves carry bounds that hold the exact AP."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from numbers import Integral
from typing import Self

import numpy as np

from streampr.accumulators import bin_rule
from streampr.accumulators.base import Accumulator, Settings
from streampr.accumulators.bins import Bins
from streampr.accumulators.buffered import Buffered, tallies_of
from streampr.accumulators.exact import ExactPR
from streampr.accumulators.extras import Summaries, Summary
from streampr.accumulators.labelling import UNLABELLED_RESOLUTION
from streampr.curves.bounds import Spans
from streampr.curves.curve import Curve
from streampr.curves.sorting import counted_in_bins
from streampr.curves.tallies import Tallies
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array, Bools, Floats
from streampr.inputs.errors import InputError, shown
from streampr.inputs.labels import Label, LabelRule
from streampr.inputs.numbers import as_count, as_thresholds, with_float32
from streampr.kernels import IS_COMPILED
from streampr.state.node import Node, require

MAX_RESOLUTION = 1 << 20
MAX_CUTS = 10_000_000
_WORTH_A_TABLE = 1 << 15
_SORT_ROWS = 1 << 20
_COUNT_ROWS = 1 << 22


class Binned(Buffered):
    """Counting in bins. A subclass says where bins part."""

    def __init__(self, cuts: Floats, size: int, rule: LabelRule) -> None:
        self._cuts = np.unique(cuts)
        as_count(len(self._cuts), "number of thresholds", 0, MAX_CUTS)
        self._size = size
        super().__init__(rule)

    @cached_property
    def _buffer_rows(self) -> int:  # type: ignore[override]
        # Folding takes time for each bin, so it should come with many more rows than bins.
        return min(max(64 * self._size, 1 << 14), 1 << 20)

    @cached_property
    def _edges(self) -> Floats:
        # Minus infinity has a bin of its own, as it may hold positives that were never scored.
        return with_float32(np.append(self._rule.sign * self._cuts, -np.inf))

    def _take_rows(self, positive: Bools, scores: Array, weights: Floats | None) -> None:
        if weights is None and len(scores) > _SORT_ROWS and not len(self._bins.low):
            head = _SORT_ROWS // 4  # These make the bins that the others can be counted in.
            self._fold(*self._tallies([(positive[:head], scores[:head], None)]))
            positive, scores = positive[head:], scores[head:]
        super()._take_rows(positive, scores, weights)

    def _rows_at_once(self, weighted: bool) -> int:
        if self._can_count(weighted):  # Which needs no copy of the rows.
            return _COUNT_ROWS
        return max(_SORT_ROWS, len(self._bins.low))

    def _can_count(self, weighted: bool) -> bool:
        return IS_COMPILED and not weighted and len(self._bins.low) > 0  # NumPy sorts faster.

    def _clear(self) -> None:
        super()._clear()
        self._bins = Bins()

    def _can_merge(self, other: Accumulator) -> bool:
        return super()._can_merge(other) or isinstance(other, ExactPR)

    def _fold(self, positives: Tally, negatives: Tally) -> None:
        classes = ((positives, True), (negatives, False))
        self._join([self._reduced(t, side) for t, side in classes if len(t)])

    def _fill_tables(
        self, accumulators: Sequence[Self], positives: Tallies, negatives: Tallies
    ) -> None:
        for pr, bins in zip(accumulators, Bins.for_each_score(positives, negatives), strict=True):
            pr._bins = bins
            pr._edges = self._edges

    def _absorb_table(self, other: Buffered) -> None:
        if isinstance(other, ExactPR):
            for runs, side in ((other._positive, True), (other._negative, False)):
                for part in (p for tally in runs.tallies for p in tally.parts(_SORT_ROWS)):
                    self._join([self._reduced(part, side)])
            return
        assert isinstance(other, Binned)
        if len(self._bins.low) or other._size > self._size:
            self._join([other._bins])
        else:
            self._bins = other._bins

    def _tallies(self, parts: Sequence[tuple[Bools, Array, Floats | None]]) -> tuple[Tally, Tally]:
        """Count the rows that fall in known bins where they are, and sort only the others."""
        low, high, _ = self._bins
        sizes = [len(scores) for _, scores, _ in parts]
        few = not len(low) or min(sizes) < max(len(low), _WORTH_A_TABLE)
        if few or not self._can_count(weighted=parts[0][2] is not None):
            return super()._tallies(parts)
        counts, others = np.zeros((2, len(low))), []
        for positive, scores, _ in parts:
            rest = counted_in_bins(low, high, positive, scores, counts)
            others.append((positive[rest], scores[rest], None))
        positives, negatives = (
            Tally.merged([Tally(low[count > 0], count[count > 0]), rest])
            for count, rest in zip(counts, tallies_of(others), strict=True)
        )
        return positives, negatives

    def _shrunk(self, tally: Tally) -> Tally:
        # Bins only ever widen, so rows inside one now may be summed before the lock is taken.
        return tally.grouped(self._bins.group_starts(tally))

    def _reduced(self, tally: Tally, positive: bool) -> Bins:
        starts = self._bins.group_starts(tally)
        if len(starts) > 2 * len(self._bins.low):
            # Scores that share a bin among these rows alone do so among all, so join them now.
            starts = starts[np.append(True, self._parted(tally.scores[starts].astype(np.float64)))]
        return Bins.of(tally, starts, positive=positive)

    def _join(self, tables: list[Bins]) -> None:
        bins = Bins.interleaved([self._bins, *tables])
        if len(bins.low):
            # A bin that was made under other cuts may hold one of these, and cannot be parted.
            apart = np.maximum.accumulate(bins.high[:-1]) < bins.low[1:]
            self._bins = bins.joined(self._parted(bins.low) & apart)

    def _add_summaries(self, summaries: Summaries) -> None:
        super()._add_summaries(summaries)
        if summaries:
            size = self._spans(), len(self._bins.low) + self._buffer.rows, self._edges
            self._summaries = {name: own.bounded(*size) for name, own in self._summaries.items()}

    def _settled(self, summary: Summary) -> Summary:
        return summary.binned(self._spans(), self._edges)

    def _spans(self) -> Spans:
        return self._bins.spans()

    def _table_curve(self) -> Curve:
        return self._bins.curve(self._rule.sign)

    def _store(self, node: Node) -> None:
        super()._store(node)
        self._bins.store(node)

    def _restore(self, node: Node) -> None:
        super()._restore(node)
        self._bins = Bins.stored(node)

    @abstractmethod
    def _parted(self, scores: Floats) -> Bools:
        """Return whether each ascending score is in another bin than the next."""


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
        resolution: int = 2048,
        cuts: object = (),
        *,
        pos_label: Label | None = None,
        ignore_label: Label | None = None,
        lower_is_positive: bool = False,
        negative_rate: float | None = None,
        min_label: float | None = None,
    ) -> None:
        self._resolution = as_count(resolution, "resolution", 1, MAX_RESOLUTION)
        # So many scores are never binned. The same holds for the rows without a label.
        self._shareable_rows = bin_rule.unbinned_scores(
            min(self._resolution, UNLABELLED_RESOLUTION)
        )
        values = as_thresholds(cuts, "cut")
        super().__init__(
            values,
            8 * self._resolution + len(values),
            LabelRule.of(pos_label, ignore_label, lower_is_positive, negative_rate, min_label),
        )

    @property
    def _settings(self) -> Settings:
        return Settings(resolution=self._resolution, cuts=self._cuts.tolist()) | super()._settings

    def _clear(self) -> None:
        super()._clear()
        self._whole_level = 0

    def _absorb_table(self, other: Buffered) -> None:
        if isinstance(other, HistogramPR):
            self._whole_level = max(self._whole_level, other._whole_level)
        super()._absorb_table(other)

    def _parted(self, scores: Floats) -> Bools:
        parted, self._whole_level = bin_rule.parted_by_cells(
            scores, self._resolution, self._whole_level
        )
        return parted | bin_rule.parted_by_cuts(scores, self._edges)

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
        values = as_thresholds(thresholds, "threshold")
        if not len(values):
            raise InputError("A grid needs at least one threshold.")
        super().__init__(
            values,
            len(values),
            LabelRule.of(pos_label, ignore_label, lower_is_positive, negative_rate, min_label),
        )

    @property
    def _settings(self) -> Settings:
        return Settings(thresholds=self._cuts.tolist()) | super()._settings

    def _parted(self, scores: Floats) -> Bools:
        return bin_rule.parted_by_cuts(scores, self._edges)
