"""Two models on the same rows: the difference in AP, with a paired confidence interval."""

import math
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO, Literal

import numpy as np

from streampr.accumulators.binned import Binned
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.classes import MultilabelPR
from streampr.curves.curve import Curve
from streampr.curves.intervals import Influence, z_score
from streampr.inputs.errors import InputError, in_column
from streampr.threads import using

if TYPE_CHECKING:
    from streampr.engine.folding import Means, Selection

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
    labels: object = None,
    id: str | int | None = None,
    unlabelled: Literal["skip", "negative"] = "skip",
    threads: int | None = None,
    memory: str | float | None = "1GB",
) -> Comparison:
    """Compare two score columns of a log, which is anything that `replay` reads.

    A row that lacks either score is an error, or is skipped for both. Memory holds a copy of
    `template` for each model; the labels and scores wait in a temporary file for a second pass,
    which sums each row's influence on the difference. The last five arguments are as for
    `replay`, except that what passes `memory` always goes on as a histogram.

    >>> import pyarrow
    >>> table = pyarrow.table({"y": [1, 0] * 50, "old": [0.4, 0.6] * 50, "new": [0.7, 0.2] * 50})
    >>> compare(table, scores=["old", "new"]).difference
    0.5
    """
    from streampr.engine.folding import Means, Selection
    from streampr.engine.join import Join

    selection = Selection(label, weight=weight, join=Join.of(labels, id, unlabelled))
    means = Means(threads, memory)
    return compared(source, scores, selection, means, template, negative_rate, confidence)


def compared(
    source: object,
    scores: Sequence[str | int],
    selection: "Selection",
    means: "Means",
    template: Buffered | None,
    negative_rate: float | None,
    confidence: float,
) -> Comparison:
    if isinstance(scores, str) or len(scores) != 2:
        raise InputError("A comparison takes exactly two columns of scores.")
    z = z_score(confidence)
    with tempfile.TemporaryFile() as spool, using(means.threads):
        models, pieces = _first_pass(source, scores, selection, means, template, spool)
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


def _first_pass(
    source: object,
    scores: Sequence[str | int],
    selection: "Selection",
    means: "Means",
    template: Buffered | None,
    spool: BinaryIO,
) -> tuple[Any, int]:
    """Return the two models' accumulators, and how many pieces are in the spool."""
    from streampr.columns.rows import Numbers, located, wanted_columns
    from streampr.columns.values import LabelReader, remark_on_labels
    from streampr.engine.budget import Budget, Part, as_bytes
    from streampr.sources.partitions import find_sources

    part: Any = Part(MultilabelPR(2, template), binned=isinstance(template, Binned))
    budget = Budget(as_bytes(means.memory), one_pass="a comparison reads its log once")
    labels, pieces = LabelReader(part.pr._rule), 0
    wanted = wanted_columns(selection.label, scores, selection.weight)
    for piece in selection.pieces(find_sources(source), wanted, means.progress):
        with located(piece):
            columns, weights, skip = Numbers.of(piece)
            truth, batches = labels.read(piece), []
            for index, column in enumerate(columns):
                with in_column(index, "score"):
                    batch = part.pr._check(truth, column, weights, skip_missing=skip)
                batches.append(batch.skipping(piece.skipped))
        part.pr._add_classes(batches)
        budget.fit(part)
        a, b = batches
        for array in (a.positive, a.scores, b.scores, 1.0 if a.weights is None else a.weights):
            np.save(spool, array)
        pieces += 1
    if selection.join:
        selection.join.remark()
    remark_on_labels(labels.seen, part.pr._rule, part.pr._totals)
    return part.pr, pieces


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
