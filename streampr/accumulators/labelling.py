"""What an accumulator keeps of its unlabelled rows, and of its rows' chances of getting a label."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streampr.accumulators import bin_rule
from streampr.accumulators.bins import Bins
from streampr.curves.bounds import NO_SPANS, Spans
from streampr.curves.design import UnlabelledRows
from streampr.curves.runs import Runs
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array, Floats
from streampr.inputs.batch import PROBABILITY, Batch
from streampr.inputs.numbers import as_count
from streampr.state.node import Node, require

_PARTS = "unlabelled", "pending", "positives", "negatives", "amounts"
"""The runs of `UnlabelledRows`."""
UNLABELLED_RESOLUTION = 2048
_SLACK = 1 << 15
"""Entries beyond the bins, at which a binned accumulator's unlabelled rows are binned again."""


class Labelling(NamedTuple):
    """Immutable. An exact accumulator keeps every score, and a binned one bins them."""

    unlabelled_rows: UnlabelledRows
    whole_level: int = 0

    @staticmethod
    def is_in(batch: Batch) -> bool:
        return batch.unlabelled is not None or PROBABILITY in batch.extras

    @classmethod
    def of(cls, batches: Sequence[Batch]) -> "Labelling":
        parts = dict.fromkeys(_PARTS, Runs())
        pending_rows = 0.0
        for batch in batches:
            for name, tally in _tallies(batch):
                parts[name] = parts[name].plus(Runs.of(tally))
            if (rest := batch.unlabelled) and PROBABILITY in rest.extras:
                pending_rows += float(rest.weights_or_ones()[rest.extras[PROBABILITY] > 0].sum())
        has_probabilities = any(PROBABILITY in batch.extras for batch in batches)
        return cls(_of_parts(parts, NO_SPANS, pending_rows, has_probabilities))

    def plus(self, other: "Labelling") -> "Labelling":
        ours, theirs = self.unlabelled_rows, other.unlabelled_rows
        parts = {name: getattr(ours, name).plus(getattr(theirs, name)) for name in _PARTS}
        unlabelled_rows = _of_parts(
            parts,
            spans=ours.spans.plus(theirs.spans),
            pending_rows=ours.pending_rows + theirs.pending_rows,
            has_probabilities=ours.has_probabilities | theirs.has_probabilities,
        )
        return Labelling(unlabelled_rows, max(self.whole_level, other.whole_level))

    @property
    def bytes(self) -> int:
        return sum(tally.bytes for runs in self._runs.values() for tally in runs.tallies)

    def bounded(self, spans: Spans, bins: int, cuts: Floats) -> "Labelling":
        entries = sum(len(tally) for runs in self._runs.values() for tally in runs.tallies)
        return self.binned(spans, cuts) if entries > 2 * bins + _SLACK else self

    def binned(self, spans: Spans, cuts: Floats) -> "Labelling":
        """Return the unlabelled rows in bins of their own, and the labelled ones in the `spans`."""
        own, level = self.unlabelled_rows.spans, self.whole_level
        if len(rows := own.lowered(self.unlabelled_rows.unlabelled.whole()).distinct()):
            lows = rows.scores.astype(np.float64)
            highs = lows.copy()
            highs[lows.searchsorted(own.low)] = own.high
            parted, level = bin_rule.parted_by_cells(lows, UNLABELLED_RESOLUTION, level)
            parted |= bin_rule.parted_by_cuts(lows, cuts)
            own = Bins(lows, highs, np.zeros((1, len(lows)))).joined(parted).spans()
        parts = {
            name: Runs.of((own if name in _PARTS[:2] else spans).lowered(runs.whole()).distinct())
            for name, runs in self._runs.items()
        }
        unlabelled_rows = _of_parts(
            parts, own, self.unlabelled_rows.pending_rows, self.unlabelled_rows.has_probabilities
        )
        return Labelling(unlabelled_rows, level)

    def store(self, node: Node) -> None:
        for name, runs in self._runs.items():
            tally = runs.whole().compacted()
            squares = tally.squared() if tally.is_weighted else None
            columns = {"scores": tally.scores, "mass": tally.mass, "squares": squares}
            node.arrays.update(
                {f"labelling_{name}_{k}": v for k, v in columns.items() if v is not None}
            )
        node.arrays["labelling_low"], node.arrays["labelling_high"] = self.unlabelled_rows.spans
        node.counters["labelling"] = {
            "whole_level": self.whole_level,
            "pending_rows": self.unlabelled_rows.pending_rows,
        } | ({"has_probabilities": True} if self.unlabelled_rows.has_probabilities else {})

    @classmethod
    def stored(cls, node: Node) -> "Labelling":
        parts = {}
        facts = node.counters["labelling"]
        for name in _PARTS:
            scores = node.arrays[f"labelling_{name}_scores"]
            require(
                scores.dtype.kind == "f" and np.all(scores[:-1] <= scores[1:]),
                "its unlabelled scores are out of order",
            )
            mass = node.masses(f"labelling_{name}_mass", len(scores))
            squares = node.masses(f"labelling_{name}_squares", len(scores))
            parts[name] = Runs.of(Tally(scores, mass, squares))
        spans = Spans(node.arrays["labelling_low"], node.arrays["labelling_high"])
        require(len(spans.low) == len(spans.high), "its unlabelled bins are bad")
        unlabelled_rows = _of_parts(
            parts,
            spans=spans,
            pending_rows=float(facts["pending_rows"]),
            has_probabilities="has_probabilities" in facts,
        )
        return cls(unlabelled_rows, as_count(facts["whole_level"], "level", 0, bin_rule.LEVELS))

    @property
    def _runs(self) -> dict[str, Runs]:
        return {name: getattr(self.unlabelled_rows, name) for name in _PARTS}


def _of_parts(
    parts: Mapping[str, Runs], spans: Spans, pending_rows: float, has_probabilities: bool
) -> UnlabelledRows:
    return UnlabelledRows(
        unlabelled=parts["unlabelled"],
        spans=spans,
        pending=parts["pending"],
        pending_rows=pending_rows,
        positives=parts["positives"],
        negatives=parts["negatives"],
        amounts=parts["amounts"],
        has_probabilities=has_probabilities,
    )


def _tallies(batch: Batch) -> Iterator[tuple[str, Tally]]:
    if (rest := batch.unlabelled) is not None:
        weights = None if rest.weights is None else rest.weights.copy()
        yield "unlabelled", Tally.of(rest.scores + 0.0, weights).compacted()
        if PROBABILITY in rest.extras:
            drawn = rest.extras[PROBABILITY] > 0
            weights = rest.weights_or_ones()[drawn] / rest.extras[PROBABILITY][drawn]
            yield "pending", Tally.of(rest.scores[drawn] + 0.0, weights)
    if PROBABILITY in batch.extras:
        inverse, weights = 1 / batch.extras[PROBABILITY], batch.weights_or_ones()
        # What a row adds to its own mass and to its own square, which the accumulator has.
        mass, squares = weights * (inverse - 1), weights**2 * (inverse**2 - 1)
        yield "positives", _summed(batch.scores, mass * batch.positive, squares)
        yield "negatives", _summed(batch.scores, mass * ~batch.positive, squares)
        if "amounts" in batch.extras:
            yield "amounts", _summed(batch.scores, mass * batch.extras["amounts"], squares)


def _summed(scores: Array, mass: Floats, squares: Floats) -> Tally:
    (rows,) = np.nonzero(mass)
    rows = rows[scores[rows].argsort()]
    return Tally(scores[rows] + 0.0, mass[rows], squares[rows])
