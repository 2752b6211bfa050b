"""Intervals for the difference between two models, from sums over the rows that both have scored.

Each class here says what to sum over two models' batches of the same rows, and reads its answer
from the totals. `PairedSums` gathers all the sums in one pass.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from streampr.analysis.band import BucketSums
from streampr.columns.rows import RowReader
from streampr.curves.choice import Goal
from streampr.curves.curve import Curve
from streampr.curves.intervals import Influence, Interval, z_score
from streampr.curves.resampling import BandModel, average_precision, reach
from streampr.curves.reweighted import ReweightedCurve
from streampr.curves.sorting import search
from streampr.curves.units import between_buckets
from streampr.engine.reducers import RowReducer
from streampr.inputs.arrays import Array, Floats
from streampr.inputs.batch import PROBABILITY, Batch, Checked
from streampr.inputs.keys import Key
from streampr.inputs.units import BUCKETS

_NEARBY_SCORES = 3
_HEAVY_TIE = 20
"""In rows."""
ALL_ROWS = ()
"""The key of all rows, which no group has."""
Pair = tuple[Curve, Curve]
Summand = Callable[[Batch, Batch], Floats]
Place = tuple[Key, int, str]
"""A group, the model that is set against the first, and a name for what is summed."""


class PairedSums(RowReducer):
    def __init__(
        self,
        reader: RowReader,
        empty: Any,
        summands: Mapping[Place, Summand],
        buckets: BucketSums | None,
    ) -> None:
        super().__init__(reader)
        self._empty, self.buckets = empty, buckets
        self._by_group: dict[Key, dict[Place, Summand]] = {}
        for place, summand in summands.items():
            self._by_group.setdefault(place[0], {})[place] = summand
        self.sums: dict[Place, Floats] = {}

    def prepare(self, chunk: list[Checked]) -> tuple[list[tuple[Place, Floats]], list[Floats]]:
        groups = self._empty.routed(chunk) if self._empty.traits.grouping else ()
        sums = [
            (place, summand(rows.batches[0], rows.batches[place[1]]))
            for key, own in [(ALL_ROWS, chunk), *groups]
            for place, summand in self._by_group.get(key, {}).items()
            for rows in own
        ]
        return sums, self.buckets.of(chunk) if self.buckets else []

    def take(self, prepared: tuple[Iterable[tuple[Place, Floats]], list[Floats]]) -> None:
        for place, sums in prepared[0]:
            self.sums[place] = self.sums.get(place, 0) + sums
        if self.buckets:
            self.buckets.add(prepared[1])

    def merge(self, other: Self) -> None:
        self.take((other.sums.items(), other.buckets.sums if other.buckets else []))


class Influences:
    """The difference in AP, by how much each row moves it."""

    def __init__(self, curves: Pair) -> None:
        self._first, self._second = (Influence.of(curve.steps) for curve in curves)

    def __call__(self, first: Batch, second: Batch) -> Floats:
        moves = self._second.of_rows(second.positive, second.scores)
        moves -= self._first.of_rows(first.positive, first.scores)
        return _spread(moves * _weights(first), first)

    def reach(self, curves: Pair, sums: Floats, confidence: float) -> Interval:
        variance, units, z = sums[0], curves[0].unit_sums, z_score(confidence)
        if units is not None:
            variance = max(variance, between_buckets(sums[1:], units.buckets)) * units.widening(z)
        return -z * math.sqrt(variance), z * math.sqrt(variance)


class Resampled:
    """The difference in any figure of bands, with the same random weights for both models."""

    def __init__(
        self, curves: Pair, bands: Iterable[tuple[BandModel, Floats]], has_amounts: bool
    ) -> None:
        self._models, self._lows = zip(*bands, strict=True)
        self._has_amounts = has_amounts
        design = curves[0].design if isinstance(curves[0], ReweightedCurve) else None
        self._shortfall = design.stand_ins.shortfall if design and design.stand_ins else None

    @staticmethod
    def of_ap(curves: Pair) -> "Resampled":
        bands = (own.band_model(average_precision, np.empty(0)) for own in curves)
        return Resampled(curves, bands, has_amounts=False)

    @staticmethod
    def of_gain(curves: Pair, goal: Goal, edges: Sequence[float]) -> "Resampled":
        """Take each model's threshold. A heavy tie near it is a band that cannot be parted."""
        bands = []
        for curve, edge in zip(curves, edges, strict=True):
            ties = _heavy_ties(curve, edge)
            around = np.concatenate([[edge], ties, np.nextafter(ties, np.inf)])
            model, lows = curve.band_model(goal.attainable, around)
            figure = partial(goal.attainable, are_ties=np.isin(lows, ties))
            bands.append((model._replace(figure=figure), lows))
        return Resampled(curves, bands, curves[0].amounts is not None)

    def __call__(self, first: Batch, second: Batch) -> Floats:
        """Sum the weights and their squares by class, kind of cell, and both models' bands.

        With a shortfall there are two kinds: the rows as themselves, and as stand-ins.
        """
        shape = [len(lows) for lows in self._lows]
        pairs = zip(self._lows, (first, second), strict=True)
        bands = [np.searchsorted(-lows, -batch.scores.astype(np.float64)) for lows, batch in pairs]
        cells, own = np.ravel_multi_index(bands, shape), _weights(first)
        whole = own * (self._shortfall or 1) / first.extras.get(PROBABILITY, 1.0)
        classes: list[Array] = [first.positive, ~first.positive]
        classes += [first.column("amounts")] if self._has_amounts else []

        def summed(values: Array, power: int) -> list[Array]:
            kinds = [own**power, whole**power - own**power] if self._shortfall else [whole**power]
            totals = (np.bincount(cells, kind * values**power, math.prod(shape)) for kind in kinds)
            return [total.reshape(shape) for total in totals]

        return np.array([[summed(values, power) for values in classes] for power in (1, 2)])

    def reach(
        self, curves: Pair, sums: Floats, confidence: float, design_effect: float | None = None
    ) -> Interval:
        if design_effect is None:
            reweighted = (own for own in curves if isinstance(own, ReweightedCurve))
            design_effect = max(curve.design_effect(confidence) for curve in reweighted)
        kinds, *bands = np.nonzero(sums[0].any(axis=0))
        first, second = (
            model.on_cells(kinds, own) for model, own in zip(self._models, bands, strict=True)
        )
        mass, squares = sums[:, :, kinds, bands[0], bands[1]]
        return reach(
            lambda own: second.value(own) - first.value(own),
            mass,
            squares * design_effect,
            confidence,
        )


@dataclass(frozen=True)
class Disagreement:
    """The rows that one model's threshold flags and the other's does not."""

    first_edge: float
    second_edge: float

    def __call__(self, first: Batch, second: Batch) -> Floats:
        """Give a row of sums for the positives, and one for the negatives."""
        edges = np.float64(self.first_edge), np.float64(self.second_edge)
        ours, theirs = first.scores >= edges[0], second.scores >= edges[1]
        weights = _weights(first) / first.extras.get(PROBABILITY, 1.0)
        classes = weights * first.positive, weights * ~first.positive
        worth = first.extras.get("amounts", 1.0), 1.0
        return np.array(
            [
                [
                    own @ ours,
                    own @ (ours & theirs),
                    *_spread(own * each * (theirs - 1.0 * ours), first),
                ]
                for own, each in zip(classes, worth, strict=True)
            ]
        )

    @staticmethod
    def caught_by_both(sums: Floats, first_caught: float, second_caught: float) -> float:
        """Where the counts are estimates, the labelled rows give only the share."""
        ours, both = sums[0, :2]
        return float(np.minimum(both * (first_caught / (ours or 1)), second_caught))

    @staticmethod
    def design_effect(sums: Floats, curve: Curve, confidence: float) -> float:
        """Return how many of these rows count as one, where they come in units."""
        if curve.unit_sums is None:
            return 1.0
        squares, by_bucket = sums[:, 2], sums[:, 3:]
        between = between_buckets(by_bucket - by_bucket.mean(axis=1, keepdims=True), BUCKETS)
        effect = float(np.max(between / np.maximum(squares, 1e-300)))
        return max(effect, 1.0) * curve.unit_sums.widening(z_score(confidence))


def _heavy_ties(curve: Curve, edge: float) -> Floats:
    """Return those of the few scores on each side of an edge that many rows share."""
    tallies, near = [tally for runs in curve.runs for tally in runs.tallies], []
    for tally in tallies:
        ends = np.repeat(search(tally.scores, np.array([edge]), "left"), 2)
        for _ in range(_NEARBY_SCORES):
            below, above = tally.scores.take(ends - (1, 0), mode="clip")
            ends = np.array(
                [tally.scores.searchsorted(below), tally.scores.searchsorted(above, "right")]
            )
            near += [below, above]
    scores = np.unique(np.array(near, np.float64))
    mass = sum(
        runs.mass_above(scores, inclusive=True) - runs.mass_above(scores, inclusive=False)
        for runs in curve.runs
    )
    heavy: Floats = scores[mass >= _HEAVY_TIE * min(curve.row_weights)]
    return heavy


def _weights(batch: Batch) -> Floats:
    return np.ones(len(batch.scores)) if batch.weights is None else batch.weights


def _spread(moves: Floats, batch: Batch) -> Floats:
    """Return the sum of the squares, and then the sum in each bucket of units."""
    buckets = batch.extras.get("units")
    by_bucket = np.zeros(BUCKETS) if buckets is None else np.bincount(buckets, moves, BUCKETS)
    return np.append(moves @ moves, by_bucket)
