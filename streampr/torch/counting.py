"""Adding tensors to an accumulator, which is always on the host. A `Store` calls `count`.

Usually the rows go to the host as they are. Many rows on a GPU are first *reduced* there: checked,
split by class, sorted, and their ties summed. The device only finds out whether all is well. Rows
that may not be go to the host after all, whose check is the one that words errors.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from streampr.accumulators.buffered import Buffered
from streampr.accumulators.classes import MulticlassPR, MultilabelPR, PerClass
from streampr.accumulators.exact import ExactPR
from streampr.accumulators.prepared import Reduced
from streampr.accumulators.saving import from_bytes
from streampr.curves.bounds import Spans
from streampr.curves.tally import Tally
from streampr.inputs.batch import Batch, Totals, refuse_one_hot
from streampr.inputs.errors import InputError
from streampr.torch.rows import Rows

MetricAccumulator = Buffered | PerClass
"""What a metric counts in: the accumulator of one curve, or a container with one for each class."""

_REDUCING_DEVICES = ("cuda",)
"""NumPy sorts faster than torch on a CPU, and Apple's GPUs lack float64."""
_FEWEST_ROWS = 1 << 15
"""Fewer rows cost less to send than to reduce."""
_LABEL_FOR_NAN = -(2**24)
"""The label that stands for NaN where no label is ignored. float32 holds it exactly."""
_FLOAT32_BYTES = 4
_ROWS_PER_COUNTED_SCORE = 3
"""A float32 score with a float64 count takes the room of so many bare scores."""


def accumulator_from_bytes(data: bytes, name: str) -> MetricAccumulator:
    """Return the accumulator in a state file, or raise if no metric counts in one of its kind."""
    pr = from_bytes(data, name)
    if not isinstance(pr, MetricAccumulator):
        raise InputError(f"{name} holds a {type(pr).__name__}, which no metric counts in.")
    return pr


def count(pr: MetricAccumulator, rows: Rows, *, is_first: bool = False) -> None:
    """Add the rows to an accumulator, or raise an `InputError` and add none of them.

    `is_first` says that the epoch has had no rows yet, so one-hot labels are refused more readily.
    """
    checker = pr  # The accumulator whose label rule checks the rows.
    if rows.labels.is_floating_point() and rows.labels.isnan().any():
        checker, rows = _with_nan_ignored(pr, rows)
    labels, scores, weights, shape = rows

    # Binary rows that had an inner axis of length 2 may really be a column for each of two classes.
    may_be_one_hot = scores.ndim == 1 and 2 in shape[1:]
    if may_be_one_hot:
        batches = checker._checked_batches(labels, scores, weights)
        refuse_one_hot(batches[0], shape, is_first)
        pr._add_prepared(batches)
        return

    is_worth_reducing = scores.device.type in _REDUCING_DEVICES and len(scores) >= _FEWEST_ROWS
    if is_worth_reducing and not pr._rule.lower_is_positive:  # Only the host negates scores.
        reduced = _reduce_on_device(pr, checker, rows)
        if reduced:
            pr._add_prepared(reduced)
            return
    pr._add_prepared(checker._checked_rows(labels, scores, weights))


def _with_nan_ignored(pr: MetricAccumulator, rows: Rows) -> tuple[MetricAccumulator, Rows]:
    """Replace each NaN label with a label that is ignored.

    Return an accumulator whose rule ignores that label, which may be `pr` itself, and the new rows.
    """
    checker = pr
    ignore_label = pr._rule.ignore_label
    if not isinstance(ignore_label, int | float):
        ignore_label = _LABEL_FOR_NAN
        rule = replace(pr._rule, ignore_label=ignore_label)
        checker = ExactPR(**vars(rule))
        if pr.classes:
            container = MultilabelPR if isinstance(pr, MultilabelPR) else MulticlassPR
            checker = container(pr.classes, checker)
    labels = _widened(rows.labels)
    return checker, rows._replace(labels=labels.masked_fill(labels.isnan(), ignore_label))


def _reduce_on_device(
    pr: MetricAccumulator, checker: MetricAccumulator, rows: Rows
) -> list[Reduced] | None:
    """Return the reduced rows of each class, or None if some value is bad."""
    scores = rows.scores
    labels = _widened(rows.labels.to(scores.device))
    weights = None if rows.weights is None else rows.weights.to(scores.device, torch.float64)

    # The label rule is applied on the host, to one made-up row for each distinct label.
    distinct_labels = torch.unique(labels)
    example_labels = distinct_labels
    if labels.ndim > 1:  # A multilabel row has a label for each class.
        example_labels = distinct_labels[:, None].expand(-1, labels.shape[1])
    example_scores = np.zeros((len(distinct_labels), *scores.shape[1:]))
    try:
        examples_by_class = checker._checked_batches(example_labels, example_scores, None)
    except InputError:
        return None

    reduced_by_class = []
    for index, (leaf, examples) in enumerate(zip(pr._leaves(), examples_by_class, strict=True)):
        class_rows = Rows(
            labels=_column_of_class(labels, index),
            scores=_column_of_class(scores, index),
            weights=None if weights is None else _column_of_class(weights, index),
        )
        reduced = _reduce_class(class_rows, distinct_labels, examples, leaf._spans())
        if reduced is None:
            return None
        reduced_by_class.append(reduced)
    return reduced_by_class


def _column_of_class(values: Tensor, index: int) -> Tensor:
    """Return one class's column. Values with one axis are the same for all classes."""
    return values if values.ndim == 1 else values[:, index]


def _reduce_class(
    rows: Rows, distinct_labels: Tensor, examples: Batch, bins: Spans
) -> Reduced | None:
    """Return one class's rows reduced, or None if a score or a weight is bad.

    Args:
        rows: The class's column of each tensor.
        distinct_labels: Every label that occurs.
        examples: A checked row for each of those labels. It says which labels are ignored, and
            which of the others are positive.
        bins: The bins that the class's accumulator has already, if it is a histogram.
    """
    counted_labels = distinct_labels
    if examples.kept is not None:
        counted_labels = distinct_labels[examples.kept.tolist()]

    tallies = []
    row_counts = []
    for is_of_side in (examples.positive, ~examples.positive):
        mask = torch.isin(rows.labels, counted_labels[is_of_side.tolist()])
        scores = _widened(rows.scores[mask])
        weights = None if rows.weights is None else rows.weights[mask]
        if not _are_valid(scores, weights):
            return None
        tallies.append(_tally(scores, weights, bins))
        row_counts.append(len(scores))
    positives, negatives = tallies
    positive_rows, negative_rows = row_counts

    totals = Totals(
        positive_rows=positive_rows,
        negative_rows=negative_rows,
        skipped=len(rows.scores) - positive_rows - negative_rows,
        mass=positives.total + negatives.total,
        negative_label=examples.totals.negative_label if negative_rows else None,
        has_float32=rows.scores.element_size() <= _FLOAT32_BYTES,
    )
    return Reduced(positives=positives, negatives=negatives, totals=totals)


def _widened(values: Tensor) -> Tensor:
    """Return the same values in a type that every operation here, and NumPy, takes."""
    if values.element_size() < _FLOAT32_BYTES:
        return values.float()
    return values if values.is_signed() else values.double()


def _are_valid(scores: Tensor, weights: Tensor | None) -> bool:
    """Say whether no score is NaN, no weight is negative, and the weights have a finite sum."""
    is_bad = scores.isnan().any()  # It stays a tensor, so that the device is waited for only once.
    if weights is not None:
        has_finite_sum = weights.sum() < math.inf
        is_bad |= (weights < 0).any() | ~has_finite_sum
    return not is_bad


def _tally(scores: Tensor, weights: Tensor | None, bins: Spans) -> Tally:
    """Sort scores and sum their ties on the device, and bring the result to the host."""
    if weights is not None:
        has_weight = weights > 0
        scores = scores[has_weight]
        weights = weights[has_weight]
    if len(bins.low):
        scores = _lowered_to_bins(scores.double(), bins)
    scores, order = (scores + 0.0).sort()  # Adding zero turns -0.0 into 0.0.
    distinct, counts = torch.unique_consecutive(scores, return_counts=True)

    if weights is None:
        counts_save_room = _ROWS_PER_COUNTED_SCORE * len(distinct) <= len(scores)
        if counts_save_room:
            return Tally(scores=distinct.numpy(force=True), mass=counts.double().numpy(force=True))
        return Tally(scores=scores.numpy(force=True))
    if not len(scores):
        return Tally(scores=scores.numpy(force=True))
    weights = weights[order]
    mass = torch.segment_reduce(weights, "sum", lengths=counts)
    squares = torch.segment_reduce(weights**2, "sum", lengths=counts)
    return Tally(
        scores=distinct.numpy(force=True),
        mass=mass.numpy(force=True),
        squares=squares.numpy(force=True),
    )


def _lowered_to_bins(scores: Tensor, bins: Spans) -> Tensor:
    """Move each score that lies in a known bin to the bin's lowest, which changes no count."""
    lows = torch.from_numpy(bins.low).to(scores.device)
    highs = torch.from_numpy(bins.high).to(scores.device)
    # The only bin that can hold a score is the first that does not end below it.
    bin_of_score = torch.searchsorted(highs, scores).clamp_(max=len(highs) - 1)
    low_of_bin = lows[bin_of_score]
    is_in_bin = (low_of_bin <= scores) & (scores <= highs[bin_of_score])
    return torch.where(is_in_bin, low_of_bin, scores)
