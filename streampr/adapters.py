"""Metrics for the libraries in which the obvious recipe is silently wrong. It imports neither."""

from typing import Any

import numpy as np

from streampr.accumulators.classes import MulticlassPR, MultilabelPR
from streampr.accumulators.exact import ExactPR
from streampr.inputs.arrays import Array, as_array
from streampr.inputs.errors import InputError

__all__ = ["trainer_metrics", "xgboost_metric"]

_PADDING = -100
"""The label that Hugging Face gives to tokens that do not count."""


def xgboost_metric(first: Any, second: Any, sample_weight: object = None) -> Any:
    """Return AP as `eval_metric=` of XGBoost's estimators, or `custom_metric=` of `xgboost.train`.

    XGBoost's early stopping minimises a metric unless its name begins like one of its own that are
    maximised. So this one is reported as "aucpr_exact". Over two classes give their macro mean.

    Args:
        first: The labels from an estimator, or the predictions from `xgboost.train`.
        second: The predictions from an estimator, or the `DMatrix` from `xgboost.train`.
        sample_weight: The weights that an estimator passes for its evaluation set.
    """
    if not hasattr(second, "get_label"):
        return _of_xgboost(first, second, sample_weight)
    weights = second.get_weight() if len(second.get_weight()) else None
    return xgboost_metric.__name__, _of_xgboost(second.get_label(), first, weights)


xgboost_metric.__name__ = "aucpr_exact"


def trainer_metrics(prediction: Any) -> dict[str, float]:
    """Return `{"average_precision": ...}`, as `compute_metrics=` of Hugging Face's `Trainer`.

    Two logits for each row are ranked by their difference, and more by their softmax, with the
    macro mean over the classes. So are those of each token, unless it is labelled -100. One logit,
    or one for each of several labels, is taken as it is.

    Args:
        prediction: The `EvalPrediction`. Of several outputs, the first is taken for the logits.
    """
    outputs, labels = prediction.predictions, as_array(prediction.label_ids, "labels")
    logits = as_array(outputs[0] if isinstance(outputs, tuple) else outputs, "scores")
    scores = _from_logits(logits) if logits.size > labels.size else logits
    return {"average_precision": _average_precision(labels, scores, None)}


def _of_xgboost(truth: object, predictions: object, weights: object) -> float:
    labels, scores = as_array(truth, "labels"), as_array(predictions, "scores")
    if scores.ndim == 1 and scores.any() and np.array_equal(scores, scores.round()):
        raise InputError(
            "XGBoost has predicted classes, and AP needs scores.",
            'Use the objective "binary:logistic" or "multi:softprob".',
        )
    if scores.size > labels.size:
        are_logits = not np.allclose(scores.sum(axis=-1), 1, atol=1e-4)  # Of a custom objective.
        scores = _from_logits(scores) if are_logits or scores.shape[-1] == 2 else scores
    return _average_precision(labels, scores, weights)


def _from_logits(logits: Array) -> Array:
    """Return scores that rank as the softmax over the last axis does, and saturate later."""
    logits = logits.astype(np.float64)
    if logits.shape[-1] == 2:
        return np.diff(logits)
    return np.asarray(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))


def _average_precision(truth: Array, scores: Array, weights: object) -> float:
    template = ExactPR(ignore_label=_PADDING)
    if scores.ndim < 2 or scores.shape[-1] == 1:
        template.update(truth, scores, weights=weights)
        return template.curve().average_precision
    pr = (MultilabelPR if truth.size == scores.size else MulticlassPR)(scores.shape[-1], template)
    pr.update(
        truth.reshape(scores.shape) if truth.size == scores.size else truth, scores, weights=weights
    )
    return pr.mean_average_precision()
