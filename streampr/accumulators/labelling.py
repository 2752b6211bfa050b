"""What an accumulator keeps of its unlabelled rows, and of its rows' chances of getting a label."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampr.accumulators import bin_rule
from streampr.accumulators.bins import Bins
from streampr.accumulators.keyed_rows import KeyedBatch, SegmentedRows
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
from streampr.state.node import Node, require

UNLABELLED_RESOLUTION = 2048
_SLACK = 1 << 15
"""Entries beyond the bins, at which a binned accumulator's unlabelled rows are binned again."""


class UnlabelledSummary(NamedTuple):
    """Immutable. An exact accumulator keeps every score, and a binned one bins them."""

    rows: UnlabelledRows
    whole_level: int = 0

    @staticmethod
    def is_in(batch: Batch) -> bool:
        return batch.unlabelled is not None or PROBABILITY in batch.extras

    @classmethod
    def of(cls, batches: Sequence[Batch]) -> "UnlabelledSummary":
        counts = NO_COUNTS._asdict()
        pending_rows = 0.0
        for batch in batches:
            for name, tally in _tallies(batch):
                counts[name] = counts[name].plus(Runs.of(tally))
            if (rest := batch.unlabelled) and PROBABILITY in rest.extras:
                pending_rows += float(rest.weights_or_ones()[rest.extras[PROBABILITY] > 0].sum())
        rows = UnlabelledRows(
            counts=UnlabelledCounts(**counts),
            pending_rows=pending_rows,
            has_probabilities=any(PROBABILITY in batch.extras for batch in batches),
        )
        return cls(rows)

    def plus(self, other: "UnlabelledSummary") -> "UnlabelledSummary":
        return UnlabelledSummary(
            self.rows.plus(other.rows), max(self.whole_level, other.whole_level)
        )

    def with_imputed(self, imputed: Imputed[Runs] | None) -> "UnlabelledSummary":
        return self._replace(rows=self.rows._replace(imputed=imputed))

    def applied(self, curve: Curve) -> Curve:
        return replace(curve, unlabelled=self.rows)

    @property
    def bytes(self) -> int:
        return sum(tally.bytes for runs in self.rows.counts for tally in runs.tallies)

    def bounded(self, spans: Spans, bins: int, cuts: Floats) -> "UnlabelledSummary":
        entries = sum(len(tally) for runs in self.rows.counts for tally in runs.tallies)
        return self.binned(spans, cuts) if entries > 2 * bins + _SLACK else self

    def binned(self, spans: Spans, cuts: Floats) -> "UnlabelledSummary":
        """Return the unlabelled rows in bins of their own, and the labelled ones in the `spans`."""
        counts = self.rows.counts
        unlabelled_spans = self.rows.spans
        level = self.whole_level
        if len(rows := unlabelled_spans.lowered(counts.unlabelled.whole()).distinct()):
            lows = rows.scores.astype(np.float64)
            highs = lows.copy()
            highs[lows.searchsorted(unlabelled_spans.low)] = unlabelled_spans.high
            parted, level = bin_rule.parted_by_cells(lows, UNLABELLED_RESOLUTION, level)
            parted |= bin_rule.parted_by_cuts(lows, cuts)
            unlabelled_spans = Bins(lows, highs, np.zeros((1, len(lows)))).joined(parted).spans()

        def in_bins(runs: Runs, bins: Spans) -> Runs:
            return Runs.of(bins.lowered(runs.whole()).distinct())

        counts = UnlabelledCounts(
            unlabelled=in_bins(counts.unlabelled, unlabelled_spans),
            pending=in_bins(counts.pending, unlabelled_spans),
            positives=in_bins(counts.positives, spans),
            negatives=in_bins(counts.negatives, spans),
            amounts=in_bins(counts.amounts, spans),
        )
        return UnlabelledSummary(self.rows._replace(counts=counts, spans=unlabelled_spans), level)

    def store(self, node: Node) -> None:
        for name, runs in self.rows.counts._asdict().items():
            tally = runs.whole().compacted()
            node.arrays[f"labelling_{name}_scores"] = tally.scores
            if tally.mass is not None:
                node.arrays[f"labelling_{name}_mass"] = tally.mass
            if tally.is_weighted:
                node.arrays[f"labelling_{name}_squares"] = tally.squared()
        node.arrays["labelling_low"], node.arrays["labelling_high"] = self.rows.spans
        node.counters["labelling"] = {
            "whole_level": self.whole_level,
            "pending_rows": self.rows.pending_rows,
        } | ({"has_probabilities": True} if self.rows.has_probabilities else {})

    @classmethod
    def stored(cls, node: Node) -> "UnlabelledSummary":
        counts = {}
        facts = node.counters["labelling"]
        for name in UnlabelledCounts._fields:
            scores = node.arrays[f"labelling_{name}_scores"]
            require(
                scores.dtype.kind == "f" and np.all(scores[:-1] <= scores[1:]),
                "its unlabelled scores are out of order",
            )
            mass = node.masses(f"labelling_{name}_mass", len(scores))
            squares = node.masses(f"labelling_{name}_squares", len(scores))
            counts[name] = Runs.of(Tally(scores, mass, squares))
        spans = Spans(node.arrays["labelling_low"], node.arrays["labelling_high"])
        require(len(spans.low) == len(spans.high), "its unlabelled bins are bad")
        rows = UnlabelledRows(
            counts=UnlabelledCounts(**counts),
            spans=spans,
            pending_rows=float(facts["pending_rows"]),
            has_probabilities="has_probabilities" in facts,
        )
        return cls(rows, as_count(facts["whole_level"], "level", 0, bin_rule.LEVELS))


def _tallies(batch: Batch) -> Iterator[tuple[str, Tally]]:
    """Yield a batch's part of each of the `UnlabelledCounts`, by name."""
    if (rest := batch.unlabelled) is not None:
        weights = None if rest.weights is None else rest.weights.copy()
        yield "unlabelled", Tally.of(rest.scores + 0.0, weights).compacted()
        if PROBABILITY in rest.extras:
            drawn = rest.extras[PROBABILITY] > 0
            weights = rest.weights_or_ones()[drawn] / rest.extras[PROBABILITY][drawn]
            yield "pending", Tally.of(rest.scores[drawn] + 0.0, weights)
    if PROBABILITY in batch.extras:
        probabilities = batch.extras[PROBABILITY]
        mass, squares = stood_for_by_probabilities(batch.weights_or_ones(), probabilities)
        yield "positives", _summed(batch.scores, mass * batch.positive, squares)
        yield "negatives", _summed(batch.scores, mass * ~batch.positive, squares)
        if "amounts" in batch.extras:
            yield "amounts", _summed(batch.scores, mass * batch.extras["amounts"], squares)


def _summed(scores: Array, mass: Floats, squares: Floats) -> Tally:
    (rows,) = np.nonzero(mass)
    rows = rows[scores[rows].argsort()]
    return Tally(scores[rows] + 0.0, mass[rows], squares[rows])


def unlabelled_table(batch: KeyedBatch) -> UnlabelledTable:
    """Return each key's `UnlabelledSummary`, given rows that are sorted by key."""
    count = len(batch.skipped)
    rest = batch.unlabelled
    pending = RunsTable.empty(count)
    pending_rows = np.zeros(count)
    if (probabilities := rest.probabilities) is not None:
        drawn = rest.weights_or_ones() * (probabilities > 0)
        pending = RunsTable((rest.tallies(drawn / np.where(drawn > 0, probabilities, 1)),))
        pending_rows = rest.segments.sum(drawn)
    counts = UnlabelledCounts(
        unlabelled=RunsTable((rest.tallies(rest.weights),)),
        pending=pending,
        positives=_stood_for(batch.positives),
        negatives=_stood_for(batch.negatives),
        amounts=_stood_for(batch.positives, worth=batch.positives.columns.get("amounts", 0.0)),
    )
    has_probabilities = np.full(count, batch.has_probabilities)
    return UnlabelledTable(
        counts, SpanTable.empty(count), pending_rows, has_probabilities, batch.imputed
    )


def _stood_for(rows: SegmentedRows, worth: Floats | float = 1.0) -> RunsTable:
    if rows.probabilities is None:
        return RunsTable.empty(len(rows.segments))
    mass, squares = stood_for_by_probabilities(rows.weights_or_ones(), rows.probabilities)
    tallies = Tallies(Tally(rows.scores, mass * worth, squares), rows.segments)
    return RunsTable((tallies.with_mass(),))
