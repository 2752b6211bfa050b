"""Drop-in replacements for scikit-learn's precision-recall functions.

They follow its signatures, order, end point, dtypes and conventions, and do not need it installed.
They differ in accepting infinite scores, and in refusing negative weights and integer scores
that float64 cannot hold.
"""

import warnings
from typing import Any, Literal

import numpy as np

from streampr.accumulators.exact import ExactPR
from streampr.curves.curve import Curve
from streampr.inputs.arrays import Array, Floats, as_array
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.labels import Label

__all__ = ["average_precision_score", "precision_recall_curve"]

_AVERAGES = ("micro", "samples", "weighted", "macro", None)
_NO_POSITIVES = "No positive class found in y_true, recall is set to one for all thresholds."


def precision_recall_curve(
    y_true: object,
    y_score: object,
    *,
    pos_label: Label | None = None,
    sample_weight: object = None,
    drop_intermediate: bool = False,
) -> tuple[Floats, Floats, Array]:
    """Return precision, recall and ascending thresholds, in O(n log n).

    Precision and recall end in an extra point, (1, 0), that has no threshold.

    >>> precision, recall, thresholds = precision_recall_curve([1, 0, 1], [0.9, 0.6, 0.3])
    >>> recall.tolist(), thresholds.tolist()
    ([1.0, 0.5, 0.5, 0.0], [0.3, 0.6, 0.9])
    """
    scores = as_array(y_score, "scores")
    curve = _binary_curve(_classes(y_true), scores, pos_label, sample_weight)
    points = np.ones(len(curve.tp), bool)
    if drop_intermediate:
        points[1:-1] = (curve.tp[1:-1] != curve.tp[:-2]) | (curve.tp[1:-1] != curve.tp[2:])
    if not curve.positives:
        warnings.warn(_NO_POSITIVES, stacklevel=2)
    recall = curve.recall if curve.positives else np.ones(len(points))
    thresholds = curve.thresholds[points][::-1]
    return (
        np.append(curve.precision[points][::-1], 1.0),
        np.append(recall[points][::-1], 0.0),
        thresholds.astype(scores.dtype if scores.dtype.kind in "biuf" else np.float64),
    )


def average_precision_score(
    y_true: object,
    y_score: object,
    *,
    average: Literal["micro", "samples", "weighted", "macro"] | None = "macro",
    pos_label: Label = 1,
    sample_weight: object = None,
) -> Any:
    """Return average precision: a float, or one for each class if `average` is None.

    With no positives it is 0, with a warning. Multiclass labels and multilabel indicators take a
    score matrix with a column for each class, in sorted order.

    >>> round(average_precision_score([1, 0, 1], [0.9, 0.6, 0.3]), 4)
    0.8333
    """
    if average not in _AVERAGES:
        raise InputError(f"average must be one of {_AVERAGES}, not {shown(average)}.")
    labels, scores = _classes(y_true), as_array(y_score, "scores")
    if _is_column(scores):
        _check_two_classes(labels, pos_label)
        return _average_precision(labels, scores, pos_label, sample_weight)
    if pos_label != 1:
        raise InputError("pos_label is fixed to 1 for multiclass and multilabel y_true.")
    indicators = _indicators(labels, scores)
    weights = None if sample_weight is None else as_array(sample_weight, "weights")
    if weights is not None and weights.shape != (len(scores),):
        raise InputError(f"sample_weight has shape {weights.shape}, for {len(scores)} rows.")
    return _averaged(indicators, scores, average, weights)


def _classes(y_true: object) -> Array:
    labels = as_array(y_true, "labels")
    if labels.dtype.kind == "f" and np.any(np.floor(labels) != labels):
        raise InputError("y_true holds NaN or fractions.", "Are y_true and y_score swapped?")
    return labels


def _averaged(indicators: Array, scores: Array, average: str | None, weights: Array | None) -> Any:
    if average == "micro":
        cells = None if weights is None else weights.repeat(scores.shape[1])
        return _average_precision(indicators.ravel(), scores.ravel(), None, cells)
    if average == "samples":
        rows = zip(indicators, scores, strict=True)
        return float(
            np.average([_average_precision(*row, None, None) for row in rows], None, weights)
        )
    shares = None
    if average == "weighted":
        shares = indicators.sum(axis=0) if weights is None else weights @ indicators
        if not shares.any():
            return 0.0
    columns = zip(indicators.T, scores.T, strict=True)
    values = np.array([_average_precision(*column, None, weights) for column in columns])
    return values if average is None else float(np.average(values, weights=shares))


def _indicators(labels: Array, scores: Array) -> Array:
    """Return multiclass or multilabel truth as a matrix of the scores' shape."""
    if _is_column(labels):
        classes = np.unique(labels)
        if len(classes) <= 2:
            raise InputError(
                f"y_true has two classes at most, so y_score must be 1-D, not {scores.shape}.",
                "Of probabilities, pass y_score[:, 1]. Of logits, y_score[:, 1] - y_score[:, 0].",
            )
        labels = labels.reshape(-1, 1) == classes
    if labels.shape != scores.shape or scores.ndim != 2:
        raise InputError(
            f"y_true stands for a matrix of shape {labels.shape}, but y_score has {scores.shape}.",
            "Give one column of scores for each class.",
        )
    return labels


def _check_two_classes(labels: Array, pos_label: Label) -> None:
    """Refuse what scikit-learn does: more than two classes, or two that lack `pos_label`."""
    if labels.dtype.kind == "b" and pos_label in (0, 1):
        return
    if labels.dtype.kind not in "iuf":
        classes = list(dict.fromkeys(labels.ravel().tolist()))
    elif np.count_nonzero(labels) == np.count_nonzero(labels == 1) and pos_label in (0, 1):
        return
    else:
        classes = np.unique(labels).tolist()
    if len(classes) > 2:
        raise InputError(
            f"y_true has {len(classes)} classes ({listed(classes)}), but y_score has one column.",
            "Give a column for each class.",
        )
    if len(classes) == 2 and pos_label not in classes:
        raise InputError(
            f"pos_label={shown(pos_label)} is not a valid label.",
            f"It should be one of {listed(classes)}.",
        )


def _average_precision(
    labels: Array, scores: Array, pos_label: Label | None, weights: object
) -> float:
    curve = _binary_curve(labels, scores, pos_label, weights)
    if not curve.positives:
        warnings.warn(_NO_POSITIVES, stacklevel=3)
        return 0.0
    return curve.average_precision


def _binary_curve(labels: Array, scores: Array, pos_label: Label | None, weights: object) -> Curve:
    if not _is_column(scores):
        raise InputError(f"y_score should be a 1-D array, not one of shape {scores.shape}.")
    if labels.dtype.kind == "b" and pos_label == 1:
        pos_label = None  # The same meaning, by the quicker way.
    pr = ExactPR(pos_label=pos_label)
    pr.update(labels, scores, weights=weights)
    curve = pr.curve()
    if not curve.positives and not curve.negatives:
        raise InputError("There are no rows, or every sample weight is zero.")
    return curve


def _is_column(array: Array) -> bool:
    return array.ndim <= 1 or array.shape[1:] == (1,)
