"""From tensors to an accumulator: on a GPU, by checking, sorting and reducing them there.

The device only finds out whether all is well. Rows that may not be go to the host, whose check
is the one that words errors.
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
from streampr.inputs.batch import Totals, refuse_one_hot
from streampr.inputs.errors import InputError
from streampr.torch.rows import Rows

Counter = Buffered | PerClass

_REDUCING_DEVICES = ("cuda",)  # NumPy sorts faster on a CPU, and Apple's GPUs lack float64.
_FEWEST_ROWS = 1 << 15  # Fewer cost less to send than to reduce.
_NO_LABEL = -(2**24)  # Stands for NaN where no label is ignored. float32 holds it exactly.


def counter_from_bytes(data: bytes, name: str) -> Counter:
    """Return the accumulator in a state file, if it is of a kind that a metric counts in."""
    pr = from_bytes(data, name)
    if not isinstance(pr, Counter):
        raise InputError(f"{name} holds a {type(pr).__name__}, which no metric counts in.")
    return pr


def count(pr: Counter, rows: Rows, is_first: bool = False) -> None:
    """Add the rows to an accumulator, or raise an `InputError` and add none of them."""
    judge = pr
    if rows.labels.is_floating_point() and rows.labels.isnan().any():
        judge, rows = _ignoring_nan(pr, rows)
    scores = rows.scores
    if scores.ndim == 1 and 2 in rows.shape[1:]:
        batches = judge._checked_batches(rows.labels, scores, rows.weights)
        refuse_one_hot(batches[0], rows.shape, is_first)
        pr._add_prepared(batches)
        return
    on_device = scores.device.type in _REDUCING_DEVICES and len(scores) >= _FEWEST_ROWS
    on_device = on_device and not pr._rule.lower_is_positive
    reduced = _reduced(pr, judge, rows) if on_device else None
    pr._add_prepared(reduced or judge._checked_rows(rows.labels, scores, rows.weights))


def _ignoring_nan(pr: Counter, rows: Rows) -> tuple[Counter, Rows]:
    """Return an accumulator that ignores some label, and the rows with that label for NaN."""
    ignored = pr._rule.ignore_label
    if not isinstance(ignored, int | float):
        ignored = _NO_LABEL
        template = ExactPR(**vars(replace(pr._rule, ignore_label=ignored)))
        container = MultilabelPR if isinstance(pr, MultilabelPR) else MulticlassPR
        pr = container(pr.classes, template) if pr.classes else template
    labels = _widened(rows.labels)
    return pr, rows._replace(labels=labels.masked_fill(labels.isnan(), ignored))


def _reduced(pr: Counter, judge: Counter, rows: Rows) -> list[Reduced] | None:
    """Return a table for each class, or None if some value is bad."""
    labels, scores = _widened(rows.labels.to(rows.scores.device)), rows.scores
    weights = None if rows.weights is None else rows.weights.to(scores.device, torch.float64)
    # The label rule is applied to one row for each distinct label, on the host.
    distinct = torch.unique(labels)
    examples = distinct if labels.ndim == 1 else distinct[:, None].expand(-1, labels.shape[1])
    try:
        verdicts = judge._checked_batches(
            examples, np.zeros((len(distinct), *scores.shape[1:])), None
        )
    except InputError:
        return None

    tables = []
    for index, (spans, verdict) in enumerate(
        zip((leaf._spans() for leaf in pr._leaves()), verdicts, strict=True)
    ):
        own_labels, own_scores = (t if t.ndim == 1 else t[:, index] for t in (labels, scores))
        own_weights = weights if weights is None or weights.ndim == 1 else weights[:, index]
        counted = distinct if verdict.kept is None else distinct[verdict.kept.tolist()]
        tallies, counts = [], []
        for side in (verdict.positive, ~verdict.positive):
            mask = torch.isin(own_labels, counted[side.tolist()])
            side_scores = _widened(own_scores[mask])
            side_weights = None if own_weights is None else own_weights[mask]
            if not _are_valid(side_scores, side_weights):
                return None
            tallies.append(_tally(side_scores, side_weights, spans))
            counts.append(len(side_scores))
        (positives, negatives), mass = counts, tallies[0].total + tallies[1].total
        label = verdict.totals.negative_label if negatives else None
        skipped, is_narrow = len(scores) - positives - negatives, scores.element_size() <= 4
        totals = Totals(positives, negatives, skipped, mass, label, has_float32=is_narrow)
        tables.append(Reduced(tallies[0], tallies[1], totals))
    return tables


def _widened(values: Tensor) -> Tensor:
    """Return the same values in a type that every operation here, and NumPy, takes."""
    if values.element_size() < 4:
        return values.float()
    return values if values.is_signed() else values.double()


def _are_valid(scores: Tensor, weights: Tensor | None) -> bool:
    bad = scores.isnan().any()
    if weights is not None:
        bad |= (weights < 0).any() | ~(weights.sum() < math.inf)
    return not bad


def _tally(scores: Tensor, weights: Tensor | None, spans: Spans) -> Tally:
    if weights is not None:
        scores, weights = scores[weights > 0], weights[weights > 0]
    if len(spans.low):
        scores = _lowered(scores.double(), spans)
    scores, order = (scores + 0.0).sort()  # Adding zero turns -0.0 into 0.0.
    distinct, counts = torch.unique_consecutive(scores, return_counts=True)
    if weights is None:
        if 3 * len(distinct) > len(scores):  # Counts would take more room than they save.
            return Tally(scores.numpy(force=True))
        return Tally(distinct.numpy(force=True), counts.double().numpy(force=True))
    if not len(scores):
        return Tally(scores.numpy(force=True))
    weights = weights[order]
    mass, squares = (torch.segment_reduce(w, "sum", lengths=counts) for w in (weights, weights**2))
    return Tally(distinct.numpy(force=True), mass.numpy(force=True), squares.numpy(force=True))


def _lowered(scores: Tensor, spans: Spans) -> Tensor:
    """Move each score that lies in a known bin to the bin's lowest, which changes no count."""
    low, high = (torch.from_numpy(end).to(scores.device) for end in spans)
    at = torch.searchsorted(high, scores).clamp_(max=len(high) - 1)
    lowest = low[at]
    return torch.where((lowest <= scores) & (scores <= high[at]), lowest, scores)
