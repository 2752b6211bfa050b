"""Two models on the same rows: the difference in AP, with a paired confidence interval."""

import math
import tempfile
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from streampr.accumulators.buffered import Buffered
from streampr.accumulators.classes import MultilabelPR
from streampr.curves.curve import Curve
from streampr.curves.intervals import Influence, z_score
from streampr.inputs.errors import InputError, in_column

FEW_POSITIVES = 20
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
) -> Comparison:
    """Compare two score columns of a log, which is anything that `replay` reads.

    A row that lacks either score is an error, or is skipped for both. Memory holds a copy of
    `template` for each model; the labels and scores wait in a temporary file for a second pass,
    which sums each row's influence on the difference.

    >>> import pyarrow
    >>> table = pyarrow.table({"y": [1, 0] * 50, "old": [0.4, 0.6] * 50, "new": [0.7, 0.2] * 50})
    >>> compare(table, scores=["old", "new"]).difference
    0.5
    """
    return compare_with_progress(source, scores, label, weight, template, negative_rate, confidence)


def compare_with_progress(
    source: object,
    scores: Sequence[str | int],
    label: str | int | None,
    weight: str | int | None,
    template: Buffered | None,
    negative_rate: float | None,
    confidence: float,
    progress: Callable[[float, int], None] | None = None,
) -> Comparison:
    from streampr.logs.reading import find_sources, read_pieces
    from streampr.logs.rows import Numbers, located, wanted_columns
    from streampr.logs.values import LabelReader

    if isinstance(scores, str) or len(scores) != 2:
        raise InputError("A comparison takes exactly two columns of scores.")
    z, models = z_score(confidence), MultilabelPR(2, template)
    labels, wanted = LabelReader(models._rule), wanted_columns(label, scores, weight)
    with tempfile.TemporaryFile() as spool:
        pieces = 0
        for piece in read_pieces(find_sources(source), wanted, progress):
            with located(piece):
                columns, weights, skip = Numbers.of(piece)
                truth, batches = labels.read(piece), []
                for index, column in enumerate(columns):
                    with in_column(index, "score"):
                        batches.append(models._check(truth, column, weights, skip_missing=skip))
            models._add_classes(batches)
            a, b = batches
            for array in (a.positive, a.scores, b.scores, 1.0 if a.weights is None else a.weights):
                np.save(spool, array)
            pieces += 1
        labels.remark(models._totals)
        first, second = (models[index].curve() for index in (0, 1))
        if negative_rate is not None:
            first, second = (c.rescaled(negative_rate=negative_rate) for c in (first, second))
        difference = second.average_precision - first.average_precision
        positive_weight, negative_weight = first._row_weights
        interval = None
        if (negative_rate or 1) < 1 or negative_weight > _DOWN_SAMPLED * positive_weight:
            message = "The negatives are down-sampled, or weighted as if they were, "
            warnings.warn(f"{message}so no interval for the difference would hold.", stacklevel=3)
        else:
            if 0 < models[0]._totals.positive_rows < FEW_POSITIVES:
                message = f"With under {FEW_POSITIVES} positives, the difference's interval"
                warnings.warn(f"{message} may be too narrow.", stacklevel=3)
            spool.seek(0)
            reach = z * _standard_error(first, second, spool, pieces)
            interval = max(difference - reach, -1.0), min(difference + reach, 1.0)
    (a_low, a_high), (b_low, b_high) = (c.average_precision_bounds for c in (first, second))
    bounds = b_low - a_high, b_high - a_low
    return Comparison((first, second), models.rows, models.skipped, difference, bounds, interval)


def _standard_error(first: Curve, second: Curve, spool: BinaryIO, pieces: int) -> float:
    if not first.positives:
        return math.nan
    on_first, on_second = Influence.of(first._steps), Influence.of(second._steps)
    variance = 0.0
    for _ in range(pieces):
        positive, a, b, weights = (np.load(spool) for _ in range(4))
        moves = weights * (on_second.of_rows(positive, b) - on_first.of_rows(positive, a))
        variance += float(moves @ moves)
    return math.sqrt(variance)
