"""The exact accumulator: its curve equals scikit-learn's on the same rows.

Its table is every score of each class, in *runs*: a few immutable sorted tallies, which are merged
lazily. Curves and copies therefore share the runs, and copy no rows.
"""

import sys
from collections.abc import Sequence
from typing import Self

from streampr import threads
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.stored_runs import read_tally, store_runs
from streampr.curves.curve import Curve
from streampr.curves.runs import LONG_RUN, LONGEST_RUN, Runs
from streampr.curves.tallies import Tallies
from streampr.curves.tally import Tally
from streampr.inputs.labels import Label, LabelRule
from streampr.state.node import Node

_WORTH_A_THREAD = 1 << 20
"""With more positive entries than this, the two classes' runs are merged on a thread each."""
_RUN_ENTRIES_PER_POSITIVE = 8
"""A first reading merges runs of negatives up to this many entries for each positive. It trades the
cost of a merge against that of searching one more run for every positive."""


class ExactPR(Buffered, kind="exact"):
    """An exact precision-recall curve, from a sorted multiset of each class's scores.

    An unweighted row takes the 4 or 8 bytes of its score, and less where scores tie.

    Args:
        pos_label: The label of the positive class. Every other label is then negative. Without it,
            labels must be bools, 0 and 1, or -1 and 1.
        ignore_label: Rows with this label are left out, and counted in `skipped`.
        lower_is_positive: Whether a row is flagged when `score <= threshold`, as with distances or
            p-values.
        negative_rate: The share of the negatives that was kept, if they were down-sampled. Curves
            are then those of the whole population, with intervals from the sampled counts.
        min_label: If labels are grades, such as those of relevance, the lowest positive one.

    >>> pr = ExactPR()
    >>> pr.update([1, 0], [0.9, 0.6])
    >>> pr.update(1, 0.3)
    >>> round(pr.curve().average_precision, 4)
    0.8333
    """

    _buffer_rows = 1 << 18
    _shareable_rows = 1 << 16  # Past that, an accumulator takes less memory, and little more time.

    def __init__(
        self,
        *,
        pos_label: Label | None = None,
        ignore_label: Label | None = None,
        lower_is_positive: bool = False,
        negative_rate: float | None = None,
        min_label: float | None = None,
    ) -> None:
        super().__init__(
            LabelRule.of(pos_label, ignore_label, lower_is_positive, negative_rate, min_label)
        )

    def _clear_rows(self) -> None:
        super()._clear_rows()
        self._positive_runs = Runs()
        self._negative_runs = Runs()
        self._was_read = False

    def _add_tallies(self, positives: Tally, negatives: Tally) -> None:
        self._add_runs(Runs.from_tally(positives), Runs.from_tally(negatives))

    def _fill_tables(
        self, accumulators: Sequence[Self], positives: Tallies, negatives: Tallies
    ) -> None:
        for key_index, pr in enumerate(accumulators):
            pr._positive_runs = positives.runs_of(key_index)
            pr._negative_runs = negatives.runs_of(key_index)

    def _add_table_of(self, other: Buffered) -> None:
        assert isinstance(other, ExactPR)
        self._add_runs(other._positive_runs, other._negative_runs)

    def _add_runs(self, positives: Runs, negatives: Runs) -> None:
        self._positive_runs = self._positive_runs.plus(positives)
        self._negative_runs = self._negative_runs.plus(negatives)

    def _table_curve(self) -> Curve:
        self._merge_runs_for_reading()
        return Curve(self._positive_runs, self._negative_runs, sign=self._rule.sign)

    def _merge_runs_for_reading(self) -> None:
        """Merge each class's runs into fewer, as far as that makes reading the curve cheaper.

        Each run of negatives is searched for every positive. So long merges pay where there are
        many positives, or where the accumulator is read repeatedly.
        """
        positive_entries = self._positive_entries()
        if self._was_read:
            longest_run = LONGEST_RUN
        else:
            longest_run = min(
                max(_RUN_ENTRIES_PER_POSITIVE * positive_entries, LONG_RUN), LONGEST_RUN
            )
        self._was_read = True

        jobs = [(self._positive_runs, sys.maxsize), (self._negative_runs, longest_run)]
        thread_count = 2 if positive_entries > _WORTH_A_THREAD else 1
        merged = threads.ahead(lambda job: Runs.consolidated(*job), jobs, thread_count)
        self._positive_runs, self._negative_runs = merged

    def _positive_entries(self) -> int:
        """Return how many entries the positives take. Ties may or may not share an entry."""
        return sum(map(len, self._positive_runs.tallies)) + self._buffer.positives

    def _memory_used(self) -> int:
        """Return the bytes of everything that grows with the rows."""
        tallies = self._positive_runs.tallies + self._negative_runs.tallies
        table_bytes = sum(tally.bytes for tally in tallies)
        summary_bytes = sum(summary.bytes for summary in self._summaries.values())
        return table_bytes + summary_bytes + self._buffer.bytes

    def _drop_negatives(self) -> None:
        """Keep only the positives' scores, for the first of two passes. The totals stay."""
        self._flush()
        self._negative_runs = Runs()
        self._summaries = {}

    def _store(self, node: Node) -> None:
        super()._store(node)
        store_runs(node, "positive", self._positive_runs)
        store_runs(node, "negative", self._negative_runs)

    def _restore(self, node: Node) -> None:
        super()._restore(node)
        self._add_tallies(read_tally(node, "positive"), read_tally(node, "negative"))
