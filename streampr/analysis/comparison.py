"""Two models on the same rows: the difference in AP, with a paired confidence interval."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from streampr.accumulators import protocol
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.classes import MultilabelPR
from streampr.columns.rows import RowReader
from streampr.curves.curve import Curve, row_weights, steps_of
from streampr.curves.intervals import FEW_POSITIVES, Influence, z_score
from streampr.engine.accumulate import Needs, accumulate
from streampr.engine.query import Query
from streampr.engine.reducers import RowReducer
from streampr.engine.scan import scanning
from streampr.inputs.batch import Checked
from streampr.inputs.errors import InputError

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
    """For sampling error. None with down-sampled negatives, where it would not hold."""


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
    unlabelled: Literal["skip", "negative"] = "skip",
    threads: int | None = None,
    memory: str | float | None = "1GB",
) -> Comparison:
    """Compare two score columns of a log, which is anything that `replay` reads.

    A row that lacks either score is an error, or is skipped for both. Memory holds a copy of
    `template` for each model, and a second pass sums each row's influence on the difference. The
    last five arguments are as for `replay`.

    >>> import pyarrow
    >>> table = pyarrow.table({"y": [1, 0] * 50, "old": [0.4, 0.6] * 50, "new": [0.7, 0.2] * 50})
    >>> compare(table, scores=["old", "new"]).difference
    0.5
    """
    joining: dict[str, Any] = {"labels": labels, "id": id, "unlabelled": unlabelled}
    query = Query(source, label=label, weight=weight, threads=threads, memory=memory, **joining)
    return compared(query, scores, template, negative_rate, confidence)


def compared(
    query: Query,
    scores: Sequence[str | int],
    template: Buffered | None,
    negative_rate: float | None,
    confidence: float,
) -> Comparison:
    if isinstance(scores, str) or len(scores) != 2:
        raise InputError("A comparison takes exactly two columns of scores.")
    z, empty = z_score(confidence), MultilabelPR(2, template)
    with scanning(query, again=True) as scan:
        reader = RowReader(scan.peek(query.columns(scores))[0], protocol.traits(empty), None)
        models: Any = accumulate(scan, reader, empty, query.bytes, Needs())
        first, second = (models[index].curve() for index in (0, 1))
        if negative_rate is not None:
            first, second = (c.rescaled(negative_rate=negative_rate) for c in (first, second))
        difference = second.average_precision - first.average_precision
        positive_weight, negative_weight = row_weights(first)
        interval = None
        if (negative_rate or 1) < 1 or negative_weight > _DOWN_SAMPLED * positive_weight:
            message = "The negatives are down-sampled, or weighted as if they were, "
            warnings.warn(f"{message}so no interval for the difference would hold.", stacklevel=3)
        elif not first.positives:
            interval = math.nan, math.nan
        else:
            if protocol.totals(models[0]).positive_rows < FEW_POSITIVES:
                message = f"With under {FEW_POSITIVES} positives, the difference's interval"
                warnings.warn(f"{message} may be too narrow.", stacklevel=3)
            reach = z * math.sqrt(scan.run(_Variance(reader, first, second)).variance)
            interval = max(difference - reach, -1.0), min(difference + reach, 1.0)
    (a_low, a_high), (b_low, b_high) = (c.average_precision_bounds for c in (first, second))
    bounds = b_low - a_high, b_high - a_low
    return Comparison((first, second), models.rows, models.skipped, difference, bounds, interval)


class _Variance(RowReducer):
    """Sums the square of each row's influence on the difference."""

    def __init__(self, reader: RowReader, first: Curve, second: Curve) -> None:
        super().__init__(reader)
        self._influences = Influence.of(steps_of(first)), Influence.of(steps_of(second))
        self.variance = 0.0

    def prepare(self, chunk: list[Checked]) -> float:
        (on_first, on_second), variance = self._influences, 0.0
        for a, b in (rows.batches for rows in chunk):
            moves = on_second.of_rows(b.positive, b.scores) - on_first.of_rows(a.positive, a.scores)
            moves *= 1.0 if a.weights is None else a.weights
            variance += float(moves @ moves)
        return variance

    def take(self, prepared: float) -> None:
        self.variance += prepared

    def merge(self, other: Self) -> None:
        self.variance += other.variance
