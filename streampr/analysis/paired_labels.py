"""Two models on labels that were not a fair sample of the rows."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from streampr.columns.rows import RowReader
from streampr.curves.bands import RankBands
from streampr.curves.curve import Curve
from streampr.curves.intervals import Interval
from streampr.curves.resampling import average_precision, reach
from streampr.curves.reweighted import ReweightedCurve, refuse_complaints
from streampr.engine.reducers import RowReducer
from streampr.engine.scan import Scan
from streampr.inputs.arrays import Floats
from streampr.inputs.batch import PROBABILITY, Batch, Checked
from streampr.inputs.keys import Key

Pair = tuple[Curve, Curve]
_Reweighted = tuple[ReweightedCurve, ReweightedCurve]


def selection_of(curves: Pair) -> tuple[int, RankBands] | None:
    """Return which model's score chose the rows to label, and its bands, if nothing else says.

    The other model's own bands would not do: within them, labels still depend on the first score.
    """
    found = {at: own for at, own in enumerate(curves) if isinstance(own, ReweightedCurve)}
    if not found or any(own.design.has_probabilities for own in found.values()):
        return None
    index = max(found, key=lambda at: found[at].design.bands.evidence)
    refuse_complaints(found[index])
    return index, found[index].design.bands


def known_together(curves: Pair) -> Pair:
    """Rows that one model kept from having labels may lie anywhere among the other's scores."""
    if not any(own.unknown_scores for own in curves):
        return curves
    first, second = (
        own.as_unknown() if isinstance(own, ReweightedCurve) and not own.unknown_scores else own
        for own in curves
    )
    return first, second


def reaches_of(
    scan: Scan, reader: RowReader, empty: Any, curves: dict[Key, Pair], confidence: float
) -> dict[Key, Interval]:
    """Return how far below and above each estimated difference the true one may lie."""
    pairs = {
        key: (first, second)
        for key, (first, second) in curves.items()
        if isinstance(first, ReweightedCurve)
        and isinstance(second, ReweightedCurve)
        and first.positives > 0
    }
    sums = scan.run(_Cells(reader, empty, pairs)).sums if pairs else {}
    return {key: _reach(pairs[key], own, confidence) for key, own in sums.items()}


def _reach(pair: _Reweighted, sums: Floats, confidence: float) -> Interval:
    """Give the labelled rows the same random weights for both models."""
    kinds, *cells = np.nonzero(sums[0].any(axis=0))
    models = []
    for curve, bands in zip(pair, cells, strict=True):
        model, _, _ = curve.design.model(average_precision, np.empty(0))
        shares = [
            own._replace(pool_of_cell=np.where(kinds == kind, own.pool_of_band[bands], -1))
            for kind, own in enumerate(model.shares)
        ]
        models.append(model._replace(shares=shares))
    (first, second), (mass, squares) = models, sums[:, :, kinds, cells[0], cells[1]]
    squares = squares * max(curve.design_effect(confidence) for curve in pair)
    return reach(lambda own: second.value(own) - first.value(own), mass, squares, confidence)


class _Cells(RowReducer):
    """Sums the labelled rows' weights and their squares, by class, kind and both models' bands."""

    def __init__(self, reader: RowReader, empty: Any, pairs: dict[Key, _Reweighted]) -> None:
        super().__init__(reader)
        self._empty = empty
        self._bands = {key: [own.design.bands for own in pair] for key, pair in pairs.items()}
        self._shortfalls = {
            key: getattr(pair[0].design.stand_ins, "shortfall", None) for key, pair in pairs.items()
        }
        self.sums: dict[Key, Floats] = {}

    def prepare(self, chunk: list[Checked]) -> list[tuple[Key, Floats]]:
        groups = self._empty.routed(chunk) if self._empty.traits.grouping else ()
        return [
            (key, _sums(self._bands[key], self._shortfalls[key], rows.batches))
            for key, own in [((), chunk), *groups]
            if key in self._bands
            for rows in own
        ]

    def take(self, prepared: Iterable[tuple[Key, Floats]]) -> None:
        for key, sums in prepared:
            self.sums[key] = self.sums.get(key, 0) + sums

    def merge(self, other: Self) -> None:
        self.take(other.sums.items())


def _sums(bands: list[RankBands], shortfall: float | None, batches: list[Batch]) -> Floats:
    """With a shortfall there are two kinds: the rows as themselves, and as stand-ins."""
    first, shape = batches[0], (2, *(len(own.lows) for own in bands))
    places = (own.of_scores(batch.scores) for own, batch in zip(bands, batches, strict=True))
    cells = np.ravel_multi_index((~first.positive, *places), shape)
    weights = np.ones(len(cells)) if first.weights is None else first.weights
    whole = weights * (shortfall or 1) / first.extras.get(PROBABILITY, 1.0)
    kinds = [[weights**n, whole**n - weights**n] if shortfall else [whole**n] for n in (1, 2)]
    size = int(np.prod(shape))
    sums = [[np.bincount(cells, own, size).reshape(shape) for own in each] for each in kinds]
    return np.array(sums).swapaxes(1, 2)
