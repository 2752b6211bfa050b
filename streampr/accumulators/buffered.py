"""Accumulators that buffer rows, sort them by class, and fold the result into a table."""

import sys
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Self

import numpy as np

from streampr import threads
from streampr.accumulators.base import Accumulator, Binary
from streampr.accumulators.buffer import Buffer
from streampr.accumulators.days import Days
from streampr.accumulators.extras import (
    CARRIED_BY_CURVES,
    KINDS,
    LABELLING,
    Summaries,
    Summary,
    extra_columns,
    joined,
    summaries_of_key,
    summarised,
    with_extras,
    with_imputed,
)
from streampr.accumulators.keyed_rows import KeyedBatch
from streampr.accumulators.labelling import UnlabelledSummary
from streampr.accumulators.prepared import Reduced
from streampr.accumulators.row_codes import RowCodes
from streampr.curves.curve import Curve
from streampr.curves.runs import Runs
from streampr.curves.saturation import remark_on_runs
from streampr.curves.sorting import by_class
from streampr.curves.tallies import Tallies
from streampr.curves.tally import Tally
from streampr.curves.unlabelled import Imputed
from streampr.inputs.arrays import Array, Bools, Floats
from streampr.inputs.batch import Batch, Checked, Totals
from streampr.inputs.classes import ROW_CODE
from streampr.inputs.days import DAYS, NO_DAY
from streampr.inputs.errors import InputError, shown
from streampr.kernels import loops
from streampr.state.node import Node

MOST_SORTS = 4
"""At once. More would wait for the thread that folds them, and only take memory."""
_WORTH_A_THREAD = 1 << 20
_new = tuple.__new__
"""Makes a named tuple in a third of the time that its own constructor takes."""


class Buffered(Binary):
    """The base of the accumulators that merge. A subclass holds the table."""

    _buffer: Buffer
    _buffer_rows: int
    """How many rows may wait."""
    _shareable_rows = 0
    """A container may keep so many rows of a key in shared arrays, which are never binned."""

    def update(
        self,
        labels: object,
        scores: object,
        *,
        weights: object = None,
        units: object = None,
        amounts: object = None,
    ) -> None:
        """Add a batch of rows, or one row, in amortised O(log n) each.

        The arguments may be scalars, lists, or NumPy, pandas, Polars, Arrow or torch arrays of any
        one shape. They are neither kept nor modified. A bad value raises `InputError`, and none of
        the batch is counted.

        Args:
            labels: The true class of each row.
            scores: The model's score for each row, such as a probability or a logit.
            weights: A weight for each row, or one for all. For a batch of n images, the shape (n,
                1, 1) gives each image a weight.
            units: What ties rows together, such as their user. Confidence intervals then take the
                units as the sample.
            amounts: What each row is worth, apart from its weight. Points then have the amount that
                they catch.
        """
        if weights is None and units is None and amounts is None and self._appended(labels, scores):
            return
        extras = extra_columns(scores, units=units, amounts=amounts)
        [batch] = with_extras([self._rows(labels, scores, weights)], extras)
        self._update(weights, self._count, batch)

    def _appended(self, labels: object, scores: object) -> bool:
        """Add the usual small batch in one call of a kernel, or say that this is not one."""
        if type(labels) is not np.ndarray or type(scores) is not np.ndarray:
            return False
        with self._lock:
            positive, waiting, weights, start, waiting_ones = self._buffer
            before = self._totals
            if before.negative_label != 0 or before.extras or weights is not None:
                return False
            if not before.has_float32 and scores.itemsize == 4:
                return False
            if False not in self._weighings or not self._rule.is_plain:
                return False
            if (ones := loops.append(labels, scores, positive, waiting, start)) < 0:
                return False
            rows = len(scores)
            buffer = _new(Buffer, (positive, waiting, None, start + rows, waiting_ones + ones))
            totals = _new(
                Totals,
                (
                    before.positive_rows + ones,
                    before.negative_rows + rows - ones,
                    before.skipped,
                    before.mass + rows,
                    0,
                    before.extras,
                    before.has_float32,
                ),
            )
            # Python cannot be interrupted between two assignments that have no call between them.
            self._buffer, self._totals = buffer, totals
        return True

    def _clear(self) -> None:
        self._buffer = Buffer()
        self._summaries: Summaries = {}

    def _curve(self) -> Curve:
        return self._design.applied_to_curve(self._counted_curve())

    def _curve_of_all_rows(self) -> Curve:
        with self._lock:
            return self._design.applied_to_curve(self._counted_curve(), even_if_fair=True)

    def _counted_curve(self) -> Curve:
        with self._lock:
            self._flush()
            curve = replace(self._table_curve(), has_float32=self._totals.has_float32)
            for _, summary in sorted(self._summaries.items()):
                if isinstance(summary, CARRIED_BY_CURVES):
                    curve = self._settled(summary).applied(curve)
        remark_on_runs(*curve.runs)
        return curve

    def _impute(self, imputed: Imputed[Runs] | None) -> None:
        with self._lock:
            self._summaries = with_imputed(self._summaries, imputed)

    def _drop_unlabelled(self) -> None:
        with self._lock:
            summaries = self._summaries.items()
            self._summaries = {name: summary for name, summary in summaries if name != LABELLING}

    @property
    def _has_labelling(self) -> bool:
        return LABELLING in self._summaries

    @property
    def _has_probabilities(self) -> bool:
        labelling = self._summaries.get(LABELLING)
        return isinstance(labelling, UnlabelledSummary) and labelling.rows.has_probabilities

    @property
    def _row_codes(self) -> RowCodes | None:
        codes = self._summaries.get(ROW_CODE)
        return codes if isinstance(codes, RowCodes) else None

    @property
    def _first_day(self) -> int:
        days = self._summaries.get(DAYS)
        return days.lowest_bucket if isinstance(days, Days) else NO_DAY

    def _settled(self, summary: Summary) -> Summary:
        """Return a side summary as it is read and stored."""
        return summary

    def _store(self, node: Node) -> None:
        self._flush()
        node.counters["summaries"] = sorted(self._summaries)
        for _, summary in sorted(self._summaries.items()):
            self._settled(summary).store(node)

    def _restore(self, node: Node) -> None:
        self._summaries = {
            name: KINDS[name].stored(node)
            for name in node.counters.get("summaries", self._totals.extras)
        }

    def _take(self, batch: Batch | Reduced) -> None:
        if isinstance(batch, Reduced):
            self._fold(batch.positives, batch.negatives)
            self._add_summaries(batch.summaries)
            return
        self._take_rows(batch.positive, batch.scores, batch.weights)
        if batch.extras or batch.unlabelled:
            self._add_summaries(summarised([batch]))

    def _add_summaries(self, summaries: Summaries) -> None:
        self._summaries = joined(self._summaries, summaries)

    def _take_rows(self, positive: Bools, scores: Array, weights: Floats | None) -> None:
        if len(scores) < self._buffer_rows:
            if self._buffer.rows + len(scores) > self._buffer_rows:
                self._flush()
            self._buffer = self._buffer.plus(positive, scores, weights)
            return
        shares = min(threads.allowed(), MOST_SORTS, len(scores) // _WORTH_A_THREAD)
        size = min(self._rows_at_once(weights is not None), len(scores) // max(shares, 1) + 1)
        starts = range(0, len(scores), size)
        slices = (slice(start, start + size) for start in starts)
        parts = (
            [(positive[s], scores[s], None if weights is None else weights[s])] for s in slices
        )
        for tallies in threads.ahead(self._tallies, parts, min(len(starts), MOST_SORTS)):
            self._fold(*tallies)

    def _rows_at_once(self, weighted: bool) -> int:
        """Return how many rows of a large batch to work on, which bounds the memory it takes."""
        return sys.maxsize

    def _flush(self) -> None:
        if self._buffer.rows:
            self._atomically(self._fold_buffer)

    def _fold_buffer(self) -> None:
        self._fold(*self._tallies([self._buffer.columns()]))
        self._buffer = Buffer()

    def _prepare(self, chunk: Sequence[Checked]) -> list[Batch | Reduced]:
        batches = [rows.batches[0] for rows in chunk]
        if sum(len(batch.scores) for batch in batches) < self._buffer_rows // 2:
            return [Batch.joined(batches)]
        totals = reduce(Totals.plus, (batch.totals for batch in batches))
        tallies = self._tallies(
            [(batch.positive, batch.scores, batch.weights) for batch in batches]
        )
        return [Reduced(*tallies, totals, summarised(batches))]

    def _tallies(self, parts: Sequence[tuple[Bools, Array, Floats | None]]) -> tuple[Tally, Tally]:
        positives, negatives = map(self._shrunk, tallies_of(parts))
        return positives, negatives

    def _shrunk(self, tally: Tally) -> Tally:
        """Return a tally that counts the same here, in less room."""
        return tally.compacted()

    def _of_each_key(self, batches: Sequence[KeyedBatch]) -> list[Self]:
        [batch] = batches
        accumulators = [self._empty_twin() for _ in batch.skipped]
        for key, pr in enumerate(accumulators):
            pr._totals = batch.totals_of(key, key + 1)
        positives = batch.positives.tallies(batch.positives.weights)
        negatives = batch.negatives.tallies(batch.negatives.weights)
        self._fill_tables(accumulators, positives, negatives)
        if DAYS in batch.positives.columns:
            for pr, days in zip(accumulators, Days.of_each_key(batch), strict=True):
                pr._summaries = {DAYS: days}
        if ROW_CODE in batch.positives.columns:
            for pr, codes in zip(accumulators, RowCodes.of_each_key(batch), strict=True):
                pr._summaries = {**pr._summaries, ROW_CODE: codes}
        for key in np.flatnonzero(batch.has_extras()).tolist():
            accumulators[key]._summaries = summaries_of_key(batch, key)
        return accumulators

    def _absorb(self, other: Accumulator) -> None:
        assert isinstance(other, Buffered)
        self._absorb_table(other)
        self._add_summaries(other._summaries)
        if other._buffer.rows:
            self._take_rows(*other._buffer.columns())

    @abstractmethod
    def _fold(self, positives: Tally, negatives: Tally) -> None:
        """Count rows that are already sorted, and perhaps reduced."""

    @abstractmethod
    def _fill_tables(
        self, accumulators: Sequence[Self], positives: Tallies, negatives: Tallies
    ) -> None:
        """Give each empty accumulator one segment of rows, which has at most `most_shared_rows`."""

    @abstractmethod
    def _table_curve(self) -> Curve: ...

    @abstractmethod
    def _absorb_table(self, other: "Buffered") -> None: ...


def tallies_of(parts: Sequence[tuple[Bools, Array, Floats | None]]) -> Iterator[Tally]:
    """Give the positives, then the negatives, of some columns of labels, scores and weights."""
    positive, scores, weights = zip(*parts, strict=True)
    masses = (None, None) if weights[0] is None else by_class(weights, positive)
    return map(Tally.of, by_class(scores, positive), masses)


def as_template(template: object) -> Buffered:
    """Return a private copy of the accumulator that a container is to make copies of."""
    if not isinstance(template, Buffered) or template.rows or template.skipped:
        raise InputError(
            f"The template must be an empty ExactPR, HistogramPR or GridPR, not {shown(template)}."
        )
    return template._empty_copy()
