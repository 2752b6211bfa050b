"""`Buffered`, the common base of `ExactPR`, `HistogramPR` and `GridPR`.

Small batches wait in a buffer. When that is full, or a batch is large, the rows are split into
positives and negatives and sorted. That gives two *tallies*: ascending scores, with the mass at
each. A subclass adds the tallies to its *table*, which is sorted runs or bins.

Beside the table lie the side summaries of the rows' extra columns. See `extras.py`.
"""

import sys
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Self

import numpy as np

from streampr import threads
from streampr.accumulators.base import UNWEIGHTED, Accumulator, Binary
from streampr.accumulators.buffer import Buffer, RowColumns
from streampr.accumulators.days import Days
from streampr.accumulators.extras import (
    CARRIED_BY_CURVES,
    KINDS,
    LABELLING,
    Summaries,
    Summary,
    add_summaries,
    extra_columns,
    summaries_of_key,
    summarise,
    with_extras,
    with_imputed,
)
from streampr.accumulators.keyed_rows import KeyedBatch
from streampr.accumulators.labelling import UnlabelledSummary
from streampr.accumulators.prepared import Reduced
from streampr.accumulators.row_codes import RowCodes
from streampr.curves.curve import Curve
from streampr.curves.runs import Runs
from streampr.curves.saturation import warn_if_runs_saturated
from streampr.curves.sorting import split_by_class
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
"""The most sorts that run at once. More would wait for the one thread that adds their results to
the table, and only take memory."""
_WORTH_A_THREAD = 1 << 20
"""The fewest rows of a large batch that each thread is to get, so that it repays its overhead."""
_new_tuple = tuple.__new__
"""Makes a named tuple in a third of the time that its own constructor takes."""


class Buffered(Binary):
    """The base of the accumulators of one curve that can merge. A subclass holds the table."""

    _buffer: Buffer
    _buffer_rows: int
    """The most rows that may wait in the buffer."""
    _shareable_rows = 0
    """The most rows of one key that a container with this template may keep in shared arrays.

    Shared rows are never binned, so a binned kind allows only as many as it would keep exactly.
    """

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
        is_bare = weights is None and units is None and amounts is None
        if is_bare and self._try_quick_append(labels, scores):
            return
        extras = extra_columns(scores, units=units, amounts=amounts)
        [batch] = with_extras([self._check_cells(labels, scores, weights)], extras)
        self._apply_update(weights, self._add_batch, batch)

    def _try_quick_append(self, labels: object, scores: object) -> bool:
        """Check and buffer the usual small batch with one call of a kernel.

        Return False, with nothing changed, if the batch needs the general path. This is the hot
        path of `update`, so it calls no Python helper and builds its tuples by position.
        """
        if type(labels) is not np.ndarray or type(scores) is not np.ndarray:
            return False
        with self._lock:
            all_positive, all_scores, all_weights, start, buffered_positives = self._buffer
            before = self._totals
            # The batch may change nothing but the counts. So earlier batches must have been of the
            # same sort: with 0 for a negative, without extras or weights, and of this score type.
            if before.negative_label != 0 or before.extras or all_weights is not None:
                return False
            if not before.has_float32 and scores.itemsize == 4:  # The first float32 scores.
                return False
            if UNWEIGHTED not in self._weightings or not self._rule.is_plain:
                return False

            positives = loops.append(labels, scores, all_positive, all_scores, start)
            if positives < 0:  # The batch does not fit, has another type, or has a bad value.
                return False
            rows = len(scores)
            buffer = _new_tuple(
                Buffer,
                (all_positive, all_scores, None, start + rows, buffered_positives + positives),
            )
            totals = _new_tuple(
                Totals,
                (
                    before.positive_rows + positives,
                    before.negative_rows + rows - positives,
                    before.skipped,
                    before.mass + rows,
                    before.negative_label,
                    before.extras,
                    before.has_float32,
                ),
            )
            # Keep this one statement. Python cannot be interrupted between two assignments that
            # have no call between them, so no rollback is needed.
            self._buffer, self._totals = buffer, totals
        return True

    # Adding rows.

    def _clear_rows(self) -> None:
        self._buffer = Buffer()
        self._summaries: Summaries = {}

    def _prepare(self, chunk: Sequence[Checked]) -> list[Batch | Reduced]:
        """Sort a large chunk into tallies. A small chunk is only joined, to wait in the buffer."""
        batches = [rows.batches[0] for rows in chunk]
        if sum(len(batch.scores) for batch in batches) < self._buffer_rows // 2:
            return [Batch.joined(batches)]
        totals = reduce(Totals.plus, (batch.totals for batch in batches))
        columns = [(batch.positive, batch.scores, batch.weights) for batch in batches]
        positives, negatives = self._tally_rows(columns)
        return [Reduced(positives, negatives, totals, summaries=summarise(batches))]

    def _add_rows_of_batch(self, batch: Batch | Reduced) -> None:
        if isinstance(batch, Reduced):
            self._add_tallies(batch.positives, batch.negatives)
            self._add_summaries(batch.summaries)
            return
        self._add_columns(batch.positive, batch.scores, batch.weights)
        if batch.extras or batch.unlabelled:
            self._add_summaries(summarise([batch]))

    def _add_summaries(self, summaries: Summaries) -> None:
        self._summaries = add_summaries(self._summaries, summaries)

    def _add_columns(self, positive: Bools, scores: Array, weights: Floats | None) -> None:
        """Put a few rows in the buffer, or sort many rows straight into the table."""
        if len(scores) < self._buffer_rows:
            if self._buffer.rows + len(scores) > self._buffer_rows:
                self._flush()
            self._buffer = self._buffer.plus(positive, scores, weights)
            return

        thread_count = min(threads.allowed(), MOST_SORTS, len(scores) // _WORTH_A_THREAD)
        rows_per_thread = len(scores) // max(thread_count, 1) + 1
        part_size = min(self._rows_at_once(weighted=weights is not None), rows_per_thread)
        starts = range(0, len(scores), part_size)

        def tally_part(start: int) -> tuple[Tally, Tally]:
            part = slice(start, start + part_size)
            part_weights = None if weights is None else weights[part]
            return self._tally_rows([(positive[part], scores[part], part_weights)])

        for positives, negatives in threads.ahead(tally_part, starts, min(len(starts), MOST_SORTS)):
            self._add_tallies(positives, negatives)

    def _flush(self) -> None:
        if self._buffer.rows:
            self._atomically(self._move_buffer_to_table)

    def _move_buffer_to_table(self) -> None:
        positives, negatives = self._tally_rows([self._buffer.columns()])
        self._add_tallies(positives, negatives)
        self._buffer = Buffer()

    def _tally_rows(self, parts: Sequence[RowColumns]) -> tuple[Tally, Tally]:
        """Return the tallies of the positives and of the negatives. This needs no lock."""
        positives, negatives = map(self._shrink_tally, tally_by_class(parts))
        return positives, negatives

    def _add_rows_of(self, other: Accumulator) -> None:
        assert isinstance(other, Buffered)
        self._add_table_of(other)
        self._add_summaries(other._summaries)
        if other._buffer.rows:
            self._add_columns(*other._buffer.columns())

    def _copies_for_keys(self, batches: Sequence[KeyedBatch]) -> list[Self]:
        [batch] = batches
        accumulators = [self._quick_empty_copy() for _ in range(batch.key_count)]
        for key_index, pr in enumerate(accumulators):
            pr._totals = batch.totals_of(key_index, key_index + 1)
        positives = batch.positives.tallies(batch.positives.weights)
        negatives = batch.negatives.tallies(batch.negatives.weights)
        self._fill_tables(accumulators, positives, negatives)

        # Days and row codes are summarised for all keys at once, and other extras key by key.
        if DAYS in batch.positives.columns:
            for pr, days in zip(accumulators, Days.for_each_key(batch), strict=True):
                pr._summaries = {DAYS: days}
        if ROW_CODE in batch.positives.columns:
            for pr, codes in zip(accumulators, RowCodes.for_each_key(batch), strict=True):
                pr._summaries = {**pr._summaries, ROW_CODE: codes}
        for key_index in np.flatnonzero(batch.keys_with_extras()).tolist():
            accumulators[key_index]._summaries = summaries_of_key(batch, key_index)
        return accumulators

    # Reading.

    def _build_curve(self) -> Curve:
        return self._design.apply_to_curve(self._counted_curve())

    def _curve_of_all_rows(self) -> Curve:
        with self._lock:
            return self._design.apply_to_curve(self._counted_curve(), even_if_fair=True)

    def _counted_curve(self) -> Curve:
        with self._lock:
            self._flush()
            curve = replace(self._table_curve(), has_float32=self._totals.has_float32)
            for _, summary in sorted(self._summaries.items()):
                summary = self._final_summary(summary)
                if isinstance(summary, CARRIED_BY_CURVES):
                    curve = summary.attach_to(curve)
        warn_if_runs_saturated(*curve.runs)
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
        """The row codes of the positives, if this is one class of several."""
        codes = self._summaries.get(ROW_CODE)
        return codes if isinstance(codes, RowCodes) else None

    @property
    def _first_day(self) -> int:
        """The lowest bucket of days that has a row, or `NO_DAY`."""
        days = self._summaries.get(DAYS)
        return days.lowest_bucket if isinstance(days, Days) else NO_DAY

    # Saving.

    def _store(self, node: Node) -> None:
        self._flush()
        node.counters["summaries"] = sorted(self._summaries)
        for _, summary in sorted(self._summaries.items()):
            self._final_summary(summary).store(node)

    def _restore(self, node: Node) -> None:
        # An older state does not list its summaries, and has one for each extra column.
        names = node.counters.get("summaries", self._totals.extras)
        self._summaries = {name: KINDS[name].from_node(node) for name in names}

    # What a subclass implements, or may override.

    @abstractmethod
    def _add_tallies(self, positives: Tally, negatives: Tally) -> None:
        """Add sorted rows to the table."""

    @abstractmethod
    def _add_table_of(self, other: "Buffered") -> None:
        """Add another accumulator's table to this table, without its buffer or its summaries."""

    @abstractmethod
    def _fill_tables(
        self, accumulators: Sequence[Self], positives: Tallies, negatives: Tallies
    ) -> None:
        """Give the i-th empty accumulator the i-th segment of the positives and the negatives.

        No accumulator gets more than `_shareable_rows`, so nothing needs binning.
        """

    @abstractmethod
    def _table_curve(self) -> Curve:
        """Return the curve of the table alone. The buffer has been flushed."""

    def _rows_at_once(self, weighted: bool) -> int:
        """Return the most rows of a large batch to tally in one step, which bounds the memory."""
        return sys.maxsize

    def _shrink_tally(self, tally: Tally) -> Tally:
        """Return a tally that adds the same to this table, in less memory if that is possible."""
        return tally.compacted()

    def _final_summary(self, summary: Summary) -> Summary:
        """Return a side summary in the form in which it is read and stored."""
        return summary


def tally_by_class(parts: Sequence[RowColumns]) -> Iterator[Tally]:
    """Yield the tally of the parts' positives, and then the tally of their negatives.

    Either all parts have weights, or none has. Each class is sorted only when it is drawn.
    """
    positive, scores, weights = zip(*parts, strict=True)
    weights_by_class = (None, None) if weights[0] is None else split_by_class(weights, positive)
    return map(Tally.from_rows, split_by_class(scores, positive), weights_by_class)


def as_template(template: object) -> Buffered:
    """Check an accumulator that a container is to make copies of, and return a private copy."""
    if not isinstance(template, Buffered) or template.rows or template.skipped:
        raise InputError(
            f"The template must be an empty ExactPR, HistogramPR or GridPR, not {shown(template)}."
        )
    return template._empty_copy()
