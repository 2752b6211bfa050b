"""Metrics for the libraries in which the obvious recipe is silently wrong. It imports none."""

import inspect
import math
import threading
import warnings
from collections.abc import Iterable
from types import FrameType
from typing import Protocol, runtime_checkable

import numpy as np

from streampr.accumulators.classes import MulticlassPR, MultilabelPR
from streampr.accumulators.exact import ExactPR
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.means import AVERAGE_PRECISION
from streampr.inputs.arrays import Array, as_array
from streampr.inputs.errors import InputError

__all__ = ["lightgbm_metric", "trainer_metrics", "xgboost_metric"]

_Counter = ExactPR | MulticlassPR | MultilabelPR

_PADDING = -100
"""The label that Hugging Face gives to tokens that do not count."""
_evaluation = threading.local()
"""With `batch_eval_metrics`, `so_far` holds the Trainer's running loop and its rows."""


@runtime_checkable
class _Dataset(Protocol):
    """XGBoost's `DMatrix` or LightGBM's `Dataset`.

    Where there are no weights or no queries, XGBoost gives an empty array and LightGBM gives None.
    """

    def get_label(self) -> Array: ...

    def get_weight(self) -> Array | None: ...

    def get_group(self) -> Array | None: ...


class _EvalPrediction(Protocol):
    """What Hugging Face's `Trainer` passes to its metrics."""

    @property
    def predictions(self) -> Iterable[object]: ...

    @property
    def label_ids(self) -> Iterable[object]: ...


def xgboost_metric(
    first: object, second: object, sample_weight: object = None
) -> float | tuple[str, float]:
    """Return AP as `eval_metric=` of XGBoost's estimators, or `custom_metric=` of `xgboost.train`.

    XGBoost's early stopping minimises a metric unless its name begins like one of its own that are
    maximised. So this one is reported as "aucpr_exact". Two classes give the AP of class 1, more
    classes their macro mean, and a ranker's queries their mean.

    Args:
        first: The labels from an estimator, or the predictions from `xgboost.train`.
        second: The predictions from an estimator, or the `DMatrix` from `xgboost.train`.
        sample_weight: The weights that an estimator passes for its evaluation set.
    """
    if not isinstance(second, _Dataset):
        return _xgboost_average_precision(first, second, sample_weight)
    labels = second.get_label()
    weights = _unless_empty(second.get_weight())
    sizes = _unless_empty(second.get_group())
    if sizes is not None:  # A ranker has a weight for each query.
        value = _mean_over_queries(labels, first, sizes, query_weights=weights)
    else:
        value = _xgboost_average_precision(labels, first, weights)
    return xgboost_metric.__name__, value


xgboost_metric.__name__ = "aucpr_exact"


def lightgbm_metric(
    first: object, second: object, weights: object = None, group: object = None
) -> tuple[str, float, bool]:
    """Return AP as `eval_metric=` of LightGBM's estimators, or `feval=` of `lightgbm.train`.

    It is reported as "ap". Two classes give the AP of class 1, and more classes their macro mean.
    The raw margins of a custom objective get a softmax first. A ranker's queries give their mean.

    Args:
        first: The labels from an estimator, or the predictions from `lightgbm.train`.
        second: The predictions from an estimator, or the `Dataset` from `lightgbm.train`.
        weights: The weights that an estimator passes for its evaluation set.
        group: The sizes of the queries, which a ranker passes.
    """
    if isinstance(second, _Dataset):
        return lightgbm_metric(second.get_label(), first, second.get_weight(), second.get_group())
    labels = as_array(first, "labels")
    scores = as_array(second, "scores")
    if group is not None:
        sizes = as_array(group, "sizes of the queries")
        value = _mean_over_queries(labels, scores, sizes, row_weights=weights)
    else:
        has_classes = scores.size > labels.size
        if has_classes and (scores.min() < 0 or scores.max() > 1):
            scores = _from_logits(scores)
        value = _average_precision(_add_rows(None, labels, scores, weights))
    is_higher_better = True
    return "ap", value, is_higher_better


def trainer_metrics(
    prediction: _EvalPrediction, compute_result: bool | None = None
) -> dict[str, float]:
    """Return `{"average_precision": ...}`, as `compute_metrics=` of Hugging Face's `Trainer`.

    Two logits for each row are ranked by their difference, and more by their softmax, with the
    macro mean over the classes. So are those of each token, unless it is labelled -100. One logit,
    or one for each of several labels, is taken as it is.

    Args:
        prediction: The `EvalPrediction`, whole or as lists of batches. Of several outputs, the
            first is taken for the logits.
        compute_result: With `batch_eval_metrics`, whether this batch is the last. Until then the
            rows are kept, and nothing is returned.
    """
    # The Trainer does not say when an evaluation begins, and one may have been interrupted.
    # So the rows so far are kept only while the same call of its loop goes on.
    loop = _running_evaluation_loop()
    earlier_loop, pr = vars(_evaluation).pop("so_far", (None, None))
    if compute_result is None or earlier_loop is not loop:
        pr = None

    for output, label_ids in _batches_of(prediction):
        labels = as_array(label_ids, "labels")
        scores = as_array(output[0] if isinstance(output, tuple) else output, "scores")
        if scores.size > labels.size:  # There is a logit for each class.
            scores = _from_logits(scores)
        pr = _add_rows(pr, labels, scores)
    if compute_result is None or compute_result:
        return {"average_precision": _average_precision(pr)}
    _evaluation.so_far = loop, pr
    return {}


def _running_evaluation_loop() -> FrameType | None:
    """Return the frame of the Trainer's `evaluation_loop`, if that is among the callers."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "evaluation_loop":
        frame = frame.f_back
    return frame


def _batches_of(prediction: _EvalPrediction) -> Iterable[tuple[object, object]]:
    """Return the outputs and the labels of each batch. Unless they come in lists, they are one."""
    outputs = prediction.predictions
    labels = prediction.label_ids
    if isinstance(labels, list) and all(getattr(batch, "ndim", 0) for batch in labels):
        return zip(outputs, labels, strict=True)
    return [(outputs, labels)]


def _unless_empty(array: Array | None) -> Array | None:
    return array if array is not None and len(array) else None


def _xgboost_average_precision(true_classes: object, predictions: object, weights: object) -> float:
    labels = as_array(true_classes, "labels")
    scores = as_array(predictions, "scores")
    if scores.ndim == 1 and scores.any() and np.array_equal(scores, scores.round()):
        raise InputError(
            "XGBoost has predicted classes, and AP needs scores.",
            'Use the objective "binary:logistic" or "multi:softprob".',
        )
    if scores.size > labels.size and not np.allclose(scores.sum(axis=-1), 1, atol=1e-4):
        scores = _from_logits(scores)  # They are the margins of a custom objective.
    value = _average_precision(_add_rows(None, labels, scores, weights))
    if math.isnan(value):
        # XGBRanker asks for each query alone and averages the answers, so none can be left out.
        warnings.warn("A query or an evaluation set without positives counts as 0.", stacklevel=3)
        return 0.0
    return value


def _mean_over_queries(
    labels: object,
    scores: object,
    sizes: Array,
    *,
    row_weights: object = None,
    query_weights: Array | None = None,
) -> float:
    """Return the mean AP of the queries that have a positive."""
    pr = GroupedPR()
    pr.update(labels, scores, groups=np.arange(len(sizes)).repeat(sizes), weights=row_weights)
    figures = pr._figures_by_key(AVERAGE_PRECISION)
    shares = np.ones(len(sizes)) if query_weights is None else query_weights
    shares = np.where(figures.positives > 0, shares[np.array(figures.keys, np.intp)], 0)
    if not shares.any():
        raise InputError("No query of the evaluation set has a positive, so there is no AP.")
    return float(np.average(np.nan_to_num(figures.values), weights=shares))


def _from_logits(logits: Array) -> Array:
    """Return scores that rank as the softmax over the last axis does, and saturate later."""
    logits = logits.astype(np.float64)
    if logits.shape[-1] == 2:
        return np.diff(logits)
    return np.asarray(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))


def _add_rows(
    pr: _Counter | None, labels: Array, scores: Array, weights: object = None
) -> _Counter:
    """Add rows to an accumulator or, given None, to a new one of the kind that suits them."""
    if scores.size > labels.size and scores.shape[-1] == 2:
        scores = scores[..., 1]  # Of two classes, class 0 is the negative one, and has no AP.
    if pr is None:
        pr = _empty_for(labels, scores)
    if isinstance(pr, MultilabelPR) and labels.size == scores.size:
        labels = labels.reshape(scores.shape)
    pr.update(labels, scores, weights=weights)
    return pr


def _empty_for(labels: Array, scores: Array) -> _Counter:
    """Return an accumulator for labels and scores of these shapes."""
    binary = ExactPR(ignore_label=_PADDING)
    if scores.ndim < 2 or scores.shape[-1] == 1:
        return binary
    if labels.size == scores.size:
        return MultilabelPR(scores.shape[-1], binary)
    return MulticlassPR(scores.shape[-1], binary)


def _average_precision(pr: _Counter) -> float:
    if isinstance(pr, ExactPR):
        return float(pr.curve().average_precision)
    return float(pr.mean_average_precision())
