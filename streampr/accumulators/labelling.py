"""What an accumulator keeps of its unlabelled rows, and of its rows' chances of getting a label."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampr.accumulators import bin_rule
from streampr.accumulators.bins import Bins, sum_in_bins
from streampr.accumulators.keyed_rows import KeyedBatch, SegmentedRows
from streampr.accumulators.stored_runs import store_runs
from streampr.curves.bounds import Spans, SpanTable
from streampr.curves.curve import Curve
from streampr.curves.runs import Runs
from streampr.curves.tallies import RunsTable, Tallies
from streampr.curves.tally import Tally
from streampr.curves.unlabelled import (
    NO_COUNTS,
    Imputed,
    UnlabelledCounts,
    UnlabelledRows,
    UnlabelledTable,
    stood_for_by_probabilities,
)
from streampr.inputs.arrays import Array, Floats
from streampr.inputs.batch import PROBABILITY, Batch
from streampr.inputs.numbers import as_count
from streampr.options import DEFAULT_RESOLUTION
from streampr.state.node import Node, require

UNLABELLED_RESOLUTION = DEFAULT_RESOLUTION
"""A binned accumulator bins its unlabelled rows as finely as a default `HistogramPR` would."""
_SPARE_ENTRIES = 1 << 15
"""A binned accumulator sums the summary into bins once it has this many entries beyond twice its
bins. Waiting for so many spreads the cost of the sum over many rows."""


class UnlabelledSummary(NamedTuple):
    """The summary of the unlabelled rows. See `extras.Summary` for its methods.

    An exact accumulator keeps every score, and a binned accumulator bins them.
    """

    rows: UnlabelledRows
    whole_level: int = 0
    """The level that the bin rule needs carried along, for the unlabelled rows' own bins."""

    @staticmethod
    def is_needed_for(batch: Batch) -> bool:
        return batch.unlabelled is not None or PROBABILITY in batch.extras

    @classmethod
    def from_batches(cls, batches: Sequence[Batch]) -> "UnlabelledSummary":
        counts = NO_COUNTS._asdict()
        pending_rows = 0.0
        for batch in batches:
            for name, tally in _tallies_by_name(batch):
                counts[name] = counts[name].plus(Runs.from_tally(tally))
            pending_rows += _pending_rows(batch)
        rows = UnlabelledRows(
            counts=UnlabelledCounts(**counts),
            pending_rows=pending_rows,
            has_probabilities=any(PROBABILITY in batch.extras for batch in batches),
        )
        return cls(rows)

    def plus(self, other: "UnlabelledSummary") -> "UnlabelledSummary":
        whole_level = max(self.whole_level, other.whole_level)
        return UnlabelledSummary(self.rows.plus(other.rows), whole_level)

    def with_imputed(self, imputed: Imputed[Runs] | None) -> "UnlabelledSummary":
        """Return the summary with this estimate of its unlabelled rows, or with no estimate."""
        return self._replace(rows=self.rows._replace(imputed=imputed))

    def attach_to(self, curve: Curve) -> Curve:
        return replace(curve, unlabelled=self.rows)

    @property
    def bytes(self) -> int:
        return sum(tally.bytes for runs in self.rows.counts for tally in runs.tallies)

    def in_bins_if_large(self, spans: Spans, bins: int, cuts: Floats) -> "UnlabelledSummary":
        entries = sum(len(tally) for runs in self.rows.counts for tally in runs.tallies)
        if entries > 2 * bins + _SPARE_ENTRIES:
            return self.in_bins(spans, cuts)
        return self

    def in_bins(self, spans: Spans, cuts: Floats) -> "UnlabelledSummary":
        """Return the unlabelled rows in bins of their own, and the labelled rows in the `spans`."""
        unlabelled_spans, whole_level = self._unlabelled_bins(cuts)
        counts = self.rows.counts
        binned_counts = UnlabelledCounts(
            unlabelled=sum_in_bins(counts.unlabelled, unlabelled_spans),
            pending=sum_in_bins(counts.pending, unlabelled_spans),
            positives=sum_in_bins(counts.positives, spans),
            negatives=sum_in_bins(counts.negatives, spans),
            amounts=sum_in_bins(counts.amounts, spans),
        )
        rows = self.rows._replace(counts=binned_counts, spans=unlabelled_spans)
        return UnlabelledSummary(rows, whole_level)

    def _unlabelled_bins(self, cuts: Floats) -> tuple[Spans, int]:
        """Apply the bin rule to the unlabelled rows, and return their spans and the whole level."""
        old_spans = self.rows.spans
        tally = old_spans.move_to_lowest(self.rows.counts.unlabelled.whole()).distinct()
        if not len(tally):
            return old_spans, self.whole_level

        # Each entry is an earlier bin, or a single score outside all earlier bins.
        lows = tally.scores.astype(np.float64)
        highs = lows.copy()
        highs[lows.searchsorted(old_spans.low)] = old_spans.high
        is_boundary, whole_level = bin_rule.parted_by_cells(
            lows, UNLABELLED_RESOLUTION, self.whole_level
        )
        is_boundary |= bin_rule.parted_by_cuts(lows, cuts)
        bins = Bins(low=lows, high=highs, sums=np.zeros((1, len(lows))))
        return bins.join_neighbours(is_boundary).spans(), whole_level

    def store(self, node: Node) -> None:
        for name, runs in self.rows.counts._asdict().items():
            store_runs(node, f"labelling_{name}", runs)
        node.arrays["labelling_low"] = self.rows.spans.low
        node.arrays["labelling_high"] = self.rows.spans.high
        facts = {"whole_level": self.whole_level, "pending_rows": self.rows.pending_rows}
        if self.rows.has_probabilities:
            facts["has_probabilities"] = True
        node.counters["labelling"] = facts

    @classmethod
    def from_node(cls, node: Node) -> "UnlabelledSummary":
        facts = node.counters["labelling"]
        counts = {}
        for name in UnlabelledCounts._fields:
            scores = node.arrays[f"labelling_{name}_scores"]
            require(
                scores.dtype.kind == "f" and np.all(scores[:-1] <= scores[1:]),
                "its unlabelled scores are out of order",
            )
            mass = node.masses(f"labelling_{name}_mass", len(scores))
            squares = node.masses(f"labelling_{name}_squares", len(scores))
            counts[name] = Runs.from_tally(Tally(scores, mass, squares))
        spans = Spans(node.arrays["labelling_low"], node.arrays["labelling_high"])
        require(len(spans.low) == len(spans.high), "its unlabelled bins are bad")
        rows = UnlabelledRows(
            counts=UnlabelledCounts(**counts),
            spans=spans,
            pending_rows=float(facts["pending_rows"]),
            has_probabilities="has_probabilities" in facts,
        )
        whole_level = as_count(facts["whole_level"], "level", 0, bin_rule.LEVELS)
        return cls(rows, whole_level)


def _pending_rows(batch: Batch) -> float:
    """Return the mass of a batch's rows that were drawn for a label, and have none yet."""
    unlabelled = batch.unlabelled
    if unlabelled is None or PROBABILITY not in unlabelled.extras:
        return 0.0
    was_drawn = unlabelled.extras[PROBABILITY] > 0
    return float(unlabelled.weights_or_ones()[was_drawn].sum())


def _tallies_by_name(batch: Batch) -> Iterator[tuple[str, Tally]]:
    """Yield a batch's part of each field of `UnlabelledCounts` that it adds to."""
    unlabelled = batch.unlabelled
    if unlabelled is not None:
        # `Tally.from_rows` may sort in place, so it gets copies. Adding 0.0 also turns -0.0 into
        # 0.0.
        weights = None if unlabelled.weights is None else unlabelled.weights.copy()
        yield "unlabelled", Tally.from_rows(unlabelled.scores + 0.0, weights).compacted()
        if PROBABILITY in unlabelled.extras:
            probabilities = unlabelled.extras[PROBABILITY]
            was_drawn = probabilities > 0
            stood_for = unlabelled.weights_or_ones()[was_drawn] / probabilities[was_drawn]
            yield "pending", Tally.from_rows(unlabelled.scores[was_drawn] + 0.0, stood_for)

    if PROBABILITY in batch.extras:
        probabilities = batch.extras[PROBABILITY]
        mass, squares = stood_for_by_probabilities(batch.weights_or_ones(), probabilities)
        yield "positives", _sorted_tally(batch.scores, mass * batch.positive, squares)
        yield "negatives", _sorted_tally(batch.scores, mass * ~batch.positive, squares)
        if "amounts" in batch.extras:
            yield "amounts", _sorted_tally(batch.scores, mass * batch.extras["amounts"], squares)


def _sorted_tally(scores: Array, mass: Floats, squares: Floats) -> Tally:
    """Return the tally of the rows that have mass."""
    rows = np.flatnonzero(mass)
    rows = rows[scores[rows].argsort()]
    return Tally(scores[rows] + 0.0, mass[rows], squares[rows])


def unlabelled_table(batch: KeyedBatch) -> UnlabelledTable:
    """Return what `UnlabelledSummary` would keep for each key, given rows sorted by key."""
    unlabelled = batch.unlabelled
    probabilities = unlabelled.probabilities
    if probabilities is None:
        pending = RunsTable.empty(batch.key_count)
        pending_rows = np.zeros(batch.key_count)
    else:
        drawn_mass = np.where(probabilities > 0, unlabelled.weights_or_ones(), 0.0)
        stood_for = drawn_mass / np.where(drawn_mass > 0, probabilities, 1)
        pending = RunsTable((unlabelled.tallies(stood_for),))
        pending_rows = unlabelled.segments.sum(drawn_mass)

    counts = UnlabelledCounts(
        unlabelled=RunsTable((unlabelled.tallies(unlabelled.weights),)),
        pending=pending,
        positives=_mass_stood_for(batch.positives),
        negatives=_mass_stood_for(batch.negatives),
        amounts=_mass_stood_for(batch.positives, worth=batch.positives.columns.get("amounts", 0.0)),
    )
    return UnlabelledTable(
        counts=counts,
        spans=SpanTable.empty(batch.key_count),
        pending_rows=pending_rows,
        has_probabilities=np.full(batch.key_count, batch.has_probabilities),
        imputed=batch.imputed,
    )


def _mass_stood_for(rows: SegmentedRows, worth: Floats | float = 1.0) -> RunsTable:
    """Return the mass that sampled rows stand for by their probabilities, times their `worth`."""
    if rows.probabilities is None:
        return RunsTable.empty(len(rows.segments))
    mass, squares = stood_for_by_probabilities(rows.weights_or_ones(), rows.probabilities)
    tallies = Tallies(Tally(rows.scores, mass * worth, squares), rows.segments)
    return RunsTable((tallies.without_empty_entries(),))
