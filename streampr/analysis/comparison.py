"""Two models on the same rows: the difference in AP, with a paired confidence interval."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.classes import MultilabelPR
from streampr.analysis.band import Band, BucketSums
from streampr.analysis.curves import rescaled_quietly, single_curve
from streampr.columns.rows import RowReader
from streampr.curves.curve import Curve
from streampr.curves.intervals import FEW_POSITIVES, Influence, z_score
from streampr.curves.units import between_buckets
from streampr.engine.accumulate import Needs, accumulate
from streampr.engine.query import Query
from streampr.engine.reducers import RowReducer
from streampr.engine.scan import Reading, scanning
from streampr.engine.shapes import with_groups
from streampr.inputs.arrays import Floats
from streampr.inputs.batch import Batch, Checked
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Key
from streampr.inputs.units import BUCKETS

_ALL = ()
"""The key of all rows, which no group has."""
_DOWN_SAMPLED = 1.5
"""Negatives that weigh this many times a positive are taken to stand for dropped ones."""


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`. Differences are the second model's AP minus the first's."""

    curves: tuple[Curve, Curve]
    rows: int
    skipped: int
    difference: float
    difference_bounds: tuple[float, float]
    """Certain to hold the exact difference; equal unless binning cost something."""
    difference_interval: tuple[float, float] | None
    """For sampling error. None where it would not hold: with down-sampling, or few positives."""
    groups: "dict[Key, Comparison] | None" = None
    """The comparison in each group, if there are groups."""


def compare(
    source: object,
    *,
    scores: Sequence[str | int],
    label: str | int | None = None,
    weight: str | int | None = None,
    template: Buffered | None = None,
    negative_rate: float | None = None,
    confidence: float = 0.95,
    labels: object = None,
    id: str | int | None = None,
    unlabelled: Literal["skip", "negative"] | None = None,
    threads: int | None = None,
    memory: str | float | None = "1GB",
    **options: Any,
) -> Comparison:
    """Compare two models on the same rows.

    A row that lacks either score is an error, or is skipped for both models. The log is read twice:
    for the two curves, and then for the interval of their difference.

    Args:
        source: The log, which is anything that `replay` reads.
        scores: The two columns of scores. The difference is the second model's AP minus the
            first's.
        label: The column of labels; by default the one with a customary name.
        weight: The column of the rows' weights.
        template: An empty accumulator to copy for each model; by default an `ExactPR`.
        negative_rate: The share of the negatives that the log kept.
        confidence: The level of the difference's interval.
        labels: A second source that holds the labels.
        id: The column that joins the two sources.
        unlabelled: Whether a prediction that has no label there is skipped, or is a negative.
        threads: How many threads share the work. The default is all cores.
        memory: The most that the exact states may take.
        **options: Other arguments of `replay`, such as `by`, `units`, `where`, `time` and `client`.

    >>> import pyarrow
    >>> table = pyarrow.table({"y": [1, 0] * 50, "old": [0.4, 0.6] * 50, "new": [0.7, 0.2] * 50})
    >>> compare(table, scores=["old", "new"]).difference
    0.5
    """
    joining: dict[str, Any] = {"labels": labels, "id": id, "unlabelled": unlabelled, **options}
    query = Query(source, label=label, weight=weight, threads=threads, memory=memory, **joining)
    return compared(query, scores, template, negative_rate, confidence)[0]


def compared(
    query: Query,
    scores: Sequence[str | int],
    template: Buffered | None,
    negative_rate: float | None,
    confidence: float,
    with_band: bool = False,
) -> tuple[Comparison, Reading, Band | None]:
    """Return the comparison, what its scan has found, and if asked and one holds, its band."""
    if isinstance(scores, str) or len(scores) != 2:
        raise InputError("A comparison takes exactly two columns of scores.")
    if query.score is not None or query.class_scores is not None:
        raise InputError("A comparison takes its two columns as `scores=`, and no others.")
    z = z_score(confidence)
    with scanning(query, again=True) as scan:
        columns, _ = scan.peek(query.columns(scores))
        empty, reader, _ = with_groups(query, MultilabelPR(2, template), columns)
        pr: Any = accumulate(scan, reader, empty, query.bytes, Needs())
        whole = pr.total() if query.grouping else pr
        models = {_ALL: whole, **dict(pr.items() if query.grouping else ())}
        curves = {
            key: (
                rescaled_quietly(own[0].curve(), negative_rate),
                rescaled_quietly(own[1].curve(), negative_rate),
            )
            for key, own in models.items()
        }
        curves[_ALL] = single_curve(whole[0], negative_rate), single_curve(whole[1], negative_rate)
        sums, band = None, None
        if _has_an_interval(curves[_ALL][0], whole[0].totals.positive_rows, negative_rate):
            sums = scan.run(_Variances(reader, empty, curves)).sums
            if with_band and curves[_ALL][0].positives:
                band = scan.run(BucketSums(reader, curves[_ALL])).band(curves[_ALL], z)
    results = {
        key: _comparison(
            curves[key],
            own,
            None
            if sums is None or own[0].totals.positive_rows < FEW_POSITIVES
            else _reach(sums[key], curves[key][0], z),
        )
        for key, own in models.items()
    }
    result = replace(results.pop(_ALL), skipped=pr.skipped)
    return replace(result, groups=results if query.grouping else None), scan.reading, band


def _has_an_interval(curve: Curve, positives: int, negative_rate: float | None) -> bool:
    positive_weight, negative_weight = curve.row_weights
    if (negative_rate or 1) < 1 or negative_weight > _DOWN_SAMPLED * positive_weight:
        message = "The negatives are down-sampled, or weighted as if they were, "
        warnings.warn(f"{message}so no interval for the difference would hold.", stacklevel=4)
        return False
    return positives >= FEW_POSITIVES


def _reach(sums: Floats, curve: Curve, z: float) -> float:
    """Return half the width of a difference's interval, from what `_moves` has summed."""
    variance, units = sums[0], curve.unit_sums
    if units is not None:
        variance = max(variance, between_buckets(sums[1:], units.buckets)) * units.widening(z)
    return z * math.sqrt(variance)


def _comparison(curves: tuple[Curve, Curve], pr: Accumulator, reach: float | None) -> Comparison:
    difference = curves[1].average_precision - curves[0].average_precision
    (a_low, a_high), (b_low, b_high) = (curve.average_precision_bounds for curve in curves)
    interval = (
        None if reach is None else (max(difference - reach, -1.0), min(difference + reach, 1.0))
    )
    bounds = b_low - a_high, b_high - a_low
    return Comparison(curves, pr.rows, pr.skipped, difference, bounds, interval)


class _Variances(RowReducer):
    """Sums the rows' influence on the difference, in all rows and in their groups."""

    def __init__(
        self, reader: RowReader, empty: Any, curves: dict[Key, tuple[Curve, Curve]]
    ) -> None:
        super().__init__(reader)
        self._empty = empty
        self._influences = {
            key: [Influence.of(curve.steps) for curve in pair]
            for key, pair in curves.items()
            if pair[0].positives
        }
        self.sums: defaultdict[Key, Floats] = defaultdict(partial(np.zeros, 1 + BUCKETS))

    def prepare(self, chunk: list[Checked]) -> list[tuple[Key, Floats]]:
        parts = [(_ALL, chunk), *(self._empty.routed(chunk) if self._empty.traits.grouping else ())]
        return [
            (key, _moves(self._influences[key], rows.batches))
            for key, own in parts
            if key in self._influences
            for rows in own
        ]

    def take(self, prepared: Iterable[tuple[Key, Floats]]) -> None:
        for key, sums in prepared:
            self.sums[key] += sums

    def merge(self, other: Self) -> None:
        self.take(other.sums.items())


def _moves(influences: list[Influence], batches: list[Batch]) -> Floats:
    """Return the sum of the squares of the influences, and then their sum in each bucket."""
    (on_first, on_second), (a, b) = influences, batches
    moves = on_second.of_rows(b.positive, b.scores) - on_first.of_rows(a.positive, a.scores)
    moves *= 1.0 if a.weights is None else a.weights
    by_bucket = np.zeros(BUCKETS) if a.buckets is None else np.bincount(a.buckets, moves, BUCKETS)
    return np.append(moves @ moves, by_bucket)
