"""Drop-in replacements for scikit-learn's precision-recall and ROC functions.

They follow its signatures, order, end point, dtypes and conventions, and do not need it installed.
They differ in accepting infinite scores, and in refusing negative weights and integer scores
that float64 cannot hold.
"""

import math
import warnings
from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Literal

import numpy as np

from streampr.accumulators.exact import ExactPR
from streampr.curves.curve import Curve
from streampr.inputs.arrays import Array, Floats, as_array
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.labels import Label
from streampr.inputs.numbers import as_floats, as_number
from streampr.inputs.roles import WEIGHT

__all__ = ["auc", "average_precision_score", "precision_recall_curve", "roc_auc_score", "roc_curve"]

_AVERAGES = ("micro", "samples", "weighted", "macro", None)
_NO_POSITIVES = "No positive class found in y_true, recall is set to one for all thresholds."
_NO_RATE = "No {} samples in y_true, so the {} positive rate is not defined."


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

    Args:
        y_true: The labels: bools, 0 and 1, or -1 and 1, unless `pos_label` is given.
        y_score: The scores. A higher one says that a row is more likely positive.
        pos_label: The label of the positive class.
        sample_weight: A weight for each row.
        drop_intermediate: Whether to leave out points that do not change the curve's shape.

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


def roc_curve(
    y_true: object,
    y_score: object,
    *,
    pos_label: Label | None = None,
    sample_weight: object = None,
    drop_intermediate: bool = True,
) -> tuple[Floats, Floats, Floats]:
    """Return the false and true positive rates and descending thresholds, in O(n log n).

    The curve begins at (0, 0), with an infinite threshold. The rate of a class that has no rows
    is NaN, with a warning.

    Args:
        y_true: The labels: bools, 0 and 1, or -1 and 1, unless `pos_label` is given.
        y_score: The scores. A higher one says that a row is more likely positive.
        pos_label: The label of the positive class.
        sample_weight: A weight for each row.
        drop_intermediate: Whether to leave out the points that lie midway between their neighbours.

    >>> fpr, tpr, thresholds = roc_curve([1, 0, 1], [0.9, 0.6, 0.3])
    >>> tpr.tolist(), thresholds.tolist()
    ([0.0, 0.5, 0.5, 1.0], [inf, 0.9, 0.6, 0.3])
    """
    curve = _binary_curve(_classes(y_true), as_array(y_score, "scores"), pos_label, sample_weight)
    points = np.ones(len(curve.tp), bool)
    if drop_intermediate:
        points[1:-1] = (np.diff(curve.tp, 2) != 0) | (np.diff(curve.fp, 2) != 0)
    if not curve.negatives:
        warnings.warn(_NO_RATE.format("negative", "false"), stacklevel=2)
    if not curve.positives:
        warnings.warn(_NO_RATE.format("positive", "true"), stacklevel=2)
    return (
        np.append(0.0, curve.fp[points]) / (curve.negatives or math.nan),
        np.append(0.0, curve.tp[points]) / (curve.positives or math.nan),
        np.append(math.inf, curve.thresholds[points]),
    )


def auc(x: object, y: object) -> float:
    """Return the area under straight lines between points.

    For a precision-recall curve that is not average precision, and is usually too high.

    Args:
        x: The points' places along the axis, in ascending or descending order.
        y: Their heights.

    >>> auc([0, 0.5, 1], [0, 1, 1])
    0.75
    """
    places, heights = as_array(x, "x"), as_array(y, "y")
    if not (_is_column(places) and _is_column(heights) and places.size == heights.size > 1):
        shapes = f"x has shape {places.shape} and y has shape {heights.shape}."
        raise InputError(shapes, "They must be columns of the same length, of at least 2 points.")
    places, heights = (column.ravel().astype(np.float64) for column in (places, heights))
    falls = np.any(places[1:] < places[:-1])
    if falls and np.any(places[1:] > places[:-1]):
        raise InputError("x is neither increasing nor decreasing.", "Are x and y swapped?")
    return float(np.trapezoid(heights, places)) * (-1 if falls else 1)


def average_precision_score(
    y_true: object,
    y_score: object,
    *,
    average: Literal["micro", "samples", "weighted", "macro"] | None = "macro",
    pos_label: Label = 1,
    sample_weight: object = None,
) -> float | Floats:
    """Return average precision: a float, or one for each class if `average` is None.

    With no positives it is 0, with a warning.

    Args:
        y_true: The labels, or for several labels a matrix of 0s and 1s.
        y_score: The scores, or a matrix with a column for each class in sorted order.
        average: How to average over several classes. None gives the value of each.
        pos_label: The label of the positive class, where there are two.
        sample_weight: A weight for each row.

    >>> round(average_precision_score([1, 0, 1], [0.9, 0.6, 0.3]), 4)
    0.8333
    """
    _check_average(average)
    labels, scores = _classes(y_true), as_array(y_score, "scores")
    if _is_column(scores):
        _check_two_classes(labels, pos_label)
        return _average_precision(labels, scores, pos_label, sample_weight)
    if pos_label != 1:
        raise InputError("pos_label is fixed to 1 for multiclass and multilabel y_true.")
    return _averaged(
        _average_precision, _indicators(labels, scores), scores, average, sample_weight
    )


def roc_auc_score(
    y_true: object,
    y_score: object,
    *,
    average: Literal["micro", "samples", "weighted", "macro"] | None = "macro",
    sample_weight: object = None,
    max_fpr: float | None = None,
    multi_class: Literal["raise", "ovr", "ovo"] = "raise",
    labels: object = None,
) -> float | Floats:
    """Return the area under the ROC curve. With only one class it is NaN, with a warning.

    Args:
        y_true: The labels, or a matrix of 0s and 1s. Of two labels, the greater is positive.
        y_score: The scores, or a matrix with a column for each class in sorted order.
        average: How to average over several classes. None gives the value of each.
        sample_weight: A weight for each row.
        max_fpr: The false positive rate at which to stop. The area is then standardised.
        multi_class: For over two classes: "ovr" sets each against the rest, and "ovo" each pair
            against each other. The scores must then be probabilities.
        labels: The classes of the columns, sorted, if `y_true` may lack some.

    >>> roc_auc_score([1, 0, 1], [0.9, 0.6, 0.3])
    0.5
    """
    _check_average(average)
    truth, scores = _classes(y_true), as_array(y_score, "scores")
    rate = None if max_fpr is None else as_number(max_fpr, "max_fpr", 0, 1, "(]")
    area = partial(_roc_auc, max_fpr=rate)
    if _is_column(scores):
        greatest = (
            truth.max().item()
            if truth.size and truth.dtype.kind in "biuf"
            else max(truth.flat, default=1)
        )
        _check_two_classes(truth, greatest)
        return area(truth, scores, greatest, sample_weight)
    if not _is_column(truth) or scores.shape[1] == 2:
        return _averaged(area, _indicators(truth, scores), scores, average, sample_weight)
    if multi_class not in ("ovr", "ovo") or rate not in (None, 1) or average == "samples":
        remedy = 'Give `multi_class="ovr"` or "ovo", no `max_fpr=`, and no average over samples.'
        raise InputError("y_true has several classes.", remedy)
    if not np.allclose(scores.sum(axis=1), 1):
        raise InputError("The scores of a row must sum to 1.", "Apply a softmax to logits.")
    indicators = _indicators(truth, scores, labels)
    if multi_class == "ovr":
        return _averaged(area, indicators, scores, average, sample_weight)
    if sample_weight is not None or average not in ("macro", "weighted"):
        raise InputError('"ovo" takes no weights, and only the averages "macro" and "weighted".')
    values, sizes = [], []
    for pair in combinations(np.flatnonzero(indicators.any(axis=0)), 2):
        rows = np.flatnonzero(indicators[:, pair].any(axis=1))
        areas = [
            area(indicators[rows, column], scores[rows, column], None, None) for column in pair
        ]
        values.append(np.mean(areas))
        sizes.append(len(rows))
    return float(np.average(values, weights=sizes if average == "weighted" else None))


def _check_average(average: object) -> None:
    if average not in _AVERAGES:
        raise InputError(f"average must be one of {_AVERAGES}, not {shown(average)}.")


def _classes(y_true: object) -> Array:
    labels = as_array(y_true, "labels")
    if labels.dtype.kind == "f" and np.any(np.floor(labels) != labels):
        raise InputError("y_true holds NaN or fractions.", "Are y_true and y_score swapped?")
    return labels


def _averaged(
    figure: Callable[[Array, Array, Label | None, object], float],
    indicators: Array,
    scores: Array,
    average: str | None,
    sample_weight: object,
) -> float | Floats:
    weights = None if sample_weight is None else _row_weights(sample_weight, len(scores))
    if average == "micro":
        cells = None if weights is None else weights.repeat(scores.shape[1])
        return figure(indicators.ravel(), scores.ravel(), None, cells)
    if average == "samples":
        rows = zip(indicators, scores, strict=True)
        return _mean(np.array([figure(*row, None, None) for row in rows]), weights)
    shares = None
    if average == "weighted":
        shares = indicators.sum(axis=0) if weights is None else weights @ indicators
        if not shares.any():
            return 0.0
    columns = zip(indicators.T, scores.T, strict=True)
    values = np.array([figure(*column, None, weights) for column in columns])
    return values if average is None else _mean(values, shares)


def _row_weights(sample_weight: object, rows: int) -> Floats:
    weights = as_array(sample_weight, "weights")
    if not _is_column(weights) or weights.size != rows:
        raise InputError(f"sample_weight has shape {weights.shape}, for {rows} rows.")
    weights = as_floats(weights.ravel(), WEIGHT)
    if not np.all(np.isfinite(weights) & (weights >= 0)):
        raise InputError("Some sample weights are negative, infinite or NaN.")
    return weights


def _mean(values: Floats, weights: Array | None) -> float:
    """Return the weighted mean, to which a value of weight 0 adds nothing, even if it is NaN."""
    if weights is None:
        return float(values.mean())
    if not weights.any():
        raise InputError("Every sample weight is zero.")
    return float(np.average(np.where(weights == 0, 0, values), weights=weights))


def _indicators(labels: Array, scores: Array, named: object = None) -> Array:
    """Return multiclass or multilabel truth as a matrix of the scores' shape."""
    if _is_column(labels):
        classes = np.unique(labels) if named is None else as_array(named, "labels")
        if not np.array_equal(np.union1d(classes, labels), classes):
            raise InputError("labels must be sorted, and hold each class of y_true once.")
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


def _roc_auc(
    labels: Array, scores: Array, pos_label: Label | None, weights: object, max_fpr: float | None
) -> float:
    value = _binary_curve(labels, scores, pos_label, weights).roc_auc_up_to(max_fpr)
    if math.isnan(value):
        warnings.warn(
            "Only one class is present in y_true, so ROC AUC is not defined.", stacklevel=3
        )
    return value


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
