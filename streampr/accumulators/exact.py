"""The exact accumulator: its curve equals scikit-learn's on the same rows."""

import sys
from collections.abc import Sequence
from typing import Self

import numpy as np

from streampr import threads
from streampr.accumulators.buffered import Buffered
from streampr.curves.curve import Curve
from streampr.curves.runs import LONG, LONGEST, Runs
from streampr.curves.tallies import Tallies
from streampr.curves.tally import Tally
from streampr.inputs.labels import Label, LabelRule
from streampr.state.node import Node, require

_WORTH_A_THREAD = 1 << 20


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

    def _clear(self) -> None:
        super()._clear()
        self._positive = self._negative = Runs()
        self._was_read = False

    def _fold(self, positives: Tally, negatives: Tally) -> None:
        self._extend(Runs.of(positives), Runs.of(negatives))

    def _fill_tables(
        self, accumulators: Sequence[Self], positives: Tallies, negatives: Tallies
    ) -> None:
        for key, pr in enumerate(accumulators):
            pr._positive = positives.runs_of(key)
            pr._negative = negatives.runs_of(key)

    def _absorb_table(self, other: Buffered) -> None:
        assert isinstance(other, ExactPR)
        self._extend(other._positive, other._negative)

    def _extend(self, positive: Runs, negative: Runs) -> None:
        self._positive, self._negative = (
            self._positive.plus(positive),
            self._negative.plus(negative),
        )

    def _table_curve(self) -> Curve:
        # Each run is searched for every positive, so merging pays with many, or with many reads.
        longest = (
            LONGEST if self._was_read else min(max(8 * self._positive_entries(), LONG), LONGEST)
        )
        self._was_read = True
        jobs = (self._positive, sys.maxsize), (self._negative, longest)
        most = 2 if self._positive_entries() > _WORTH_A_THREAD else 1
        self._positive, self._negative = threads.ahead(lambda job: Runs.settled(*job), jobs, most)
        return Curve(self._positive, self._negative, sign=self._rule.sign)

    def _positive_entries(self) -> int:
        return sum(map(len, self._positive.tallies)) + self._buffer.positives

    def _memory_used(self) -> int:
        tallies = self._positive.tallies + self._negative.tallies
        extras = sum(summary.bytes for summary in self._summaries.values())
        return sum(tally.bytes for tally in tallies) + extras + self._buffer.bytes

    def _drop_negatives(self) -> None:
        self._flush()
        self._negative, self._summaries = Runs(), {}

    def _store(self, node: Node) -> None:
        super()._store(node)
        for name, runs in (("positive", self._positive), ("negative", self._negative)):
            tally = runs.whole().compacted()
            squares = tally.squared() if tally.is_weighted else None
            columns = {"scores": tally.scores, "mass": tally.mass, "squares": squares}
            node.arrays.update({f"{name}_{k}": v for k, v in columns.items() if v is not None})

    def _restore(self, node: Node) -> None:
        super()._restore(node)
        self._fold(_stored_tally(node, "positive"), _stored_tally(node, "negative"))


def _stored_tally(node: Node, name: str) -> Tally:
    scores = node.arrays[f"{name}_scores"]
    require(scores.dtype.kind == "f" and not np.isnan(scores).any(), "a score is not a number")
    require(np.all(scores[:-1] <= scores[1:]), "its scores are out of order")
    mass, squares = (node.masses(f"{name}_{column}", len(scores)) for column in ("mass", "squares"))
    if mass is None:
        require(squares is None, "it has squared weights and no weights")
    else:
        require(mass.all() and mass.max(initial=0) <= 2 * node.counters["mass"], "a mass is wrong")
        require(squares is not None or not np.any(mass % 1), "a count is not a whole number")
    return Tally(scores, mass, squares)
