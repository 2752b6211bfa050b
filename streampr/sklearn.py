"""Drop-in replacements for scikit-learn's precision-recall and ROC functions.

They follow its signatures, order, end point, dtypes and conventions, and do not need it installed.
They differ in accepting infinite scores, and in refusing negative weights and integer scores
that float64 cannot hold.

Every figure comes from the `Curve` of an `ExactPR`. Several classes are first turned into
*indicators*: a matrix with a row for each row and a column for each class, true where the row has
that class. Each column is then a problem of two classes.
"""

import math
import warnings
from functools import partial
from itertools import combinations
from typing import Literal, Protocol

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


class _BinaryFigure(Protocol):
    """A function that computes one figure, such as AP, for a problem of two classes."""

    def __call__(
        self, labels: Array, scores: Array, *, pos_label: Label | None, weights: object
    ) -> float: ...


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
    curve = _binary_curve(_read_labels(y_true), scores, pos_label=pos_label, weights=sample_weight)
    is_kept = np.ones(len(curve.tp), bool)
    if drop_intermediate:
        # Of a run of points at one recall, the first and the last are enough to draw the run.
        recall_changes = curve.tp[1:] != curve.tp[:-1]
        is_kept[1:-1] = recall_changes[:-1] | recall_changes[1:]
    if curve.positives:
        recall = curve.recall
    else:
        warnings.warn(_NO_POSITIVES, stacklevel=2)
        recall = np.ones(len(is_kept))

    # A `Curve` starts at its highest threshold, and scikit-learn at the lowest.
    precision = np.append(curve.precision[is_kept][::-1], 1.0)
    recall = np.append(recall[is_kept][::-1], 0.0)
    threshold_type = scores.dtype if _has_numbers(scores) else np.float64
    thresholds = curve.thresholds[is_kept][::-1].astype(threshold_type)
    return precision, recall, thresholds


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
    labels = _read_labels(y_true)
    scores = as_array(y_score, "scores")
    curve = _binary_curve(labels, scores, pos_label=pos_label, weights=sample_weight)
    is_kept = np.ones(len(curve.tp), bool)
    if drop_intermediate:
        # A point lies midway between its neighbours if both its second differences are zero.
        is_kept[1:-1] = (np.diff(curve.tp, 2) != 0) | (np.diff(curve.fp, 2) != 0)
    if not curve.negatives:
        warnings.warn(_NO_RATE.format("negative", "false"), stacklevel=2)
    if not curve.positives:
        warnings.warn(_NO_RATE.format("positive", "true"), stacklevel=2)
    fpr = np.append(0.0, curve.fp[is_kept]) / (curve.negatives or math.nan)
    tpr = np.append(0.0, curve.tp[is_kept]) / (curve.positives or math.nan)
    thresholds = np.append(math.inf, curve.thresholds[is_kept])
    return fpr, tpr, thresholds


def auc(x: object, y: object) -> float:
    """Return the area under straight lines between points.

    For a precision-recall curve that is not average precision, and is usually too high.

    Args:
        x: The points' places along the axis, in ascending or descending order.
        y: Their heights.

    >>> auc([0, 0.5, 1], [0, 1, 1])
    0.75
    """
    xs = as_array(x, "x")
    ys = as_array(y, "y")
    are_columns = _is_column(xs) and _is_column(ys)
    if not are_columns or xs.size != ys.size or xs.size < 2:
        shapes = f"x has shape {xs.shape} and y has shape {ys.shape}."
        raise InputError(shapes, "They must be columns of the same length, of at least 2 points.")
    xs = xs.ravel().astype(np.float64)
    ys = ys.ravel().astype(np.float64)

    x_falls = np.any(xs[1:] < xs[:-1])
    x_rises = np.any(xs[1:] > xs[:-1])
    if x_falls and x_rises:
        raise InputError("x is neither increasing nor decreasing.", "Are x and y swapped?")
    signed_area = float(np.trapezoid(ys, xs))
    return -signed_area if x_falls else signed_area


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
    labels = _read_labels(y_true)
    scores = as_array(y_score, "scores")
    if _is_column(scores):
        _check_two_classes(labels, pos_label)
        return _average_precision(labels, scores, pos_label=pos_label, weights=sample_weight)
    if pos_label != 1:
        raise InputError("pos_label is fixed to 1 for multiclass and multilabel y_true.")
    indicators = _indicators(labels, scores)
    return _average_over_classes(_average_precision, indicators, scores, average, sample_weight)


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
    truth = _read_labels(y_true)
    scores = as_array(y_score, "scores")
    if max_fpr is not None:
        max_fpr = as_number(max_fpr, "max_fpr", 0, 1, "(]")
    area = partial(_roc_auc, max_fpr=max_fpr)

    if _is_column(scores):
        pos_label = _greatest_label(truth)
        _check_two_classes(truth, pos_label)
        return area(truth, scores, pos_label=pos_label, weights=sample_weight)

    is_multiclass = _is_column(truth) and scores.shape[1] != 2
    if not is_multiclass:
        indicators = _indicators(truth, scores)
        return _average_over_classes(area, indicators, scores, average, sample_weight)

    if multi_class not in ("ovr", "ovo") or max_fpr not in (None, 1) or average == "samples":
        remedy = 'Give `multi_class="ovr"` or "ovo", no `max_fpr=`, and no average over samples.'
        raise InputError("y_true has several classes.", remedy)
    if not np.allclose(scores.sum(axis=1), 1):
        raise InputError("The scores of a row must sum to 1.", "Apply a softmax to logits.")
    indicators = _indicators(truth, scores, declared_classes=labels)
    if multi_class == "ovr":
        return _average_over_classes(area, indicators, scores, average, sample_weight)
    if sample_weight is not None or average not in ("macro", "weighted"):
        raise InputError('"ovo" takes no weights, and only the averages "macro" and "weighted".')
    return _average_over_pairs(area, indicators, scores, by_size=average == "weighted")


def _check_average(average: object) -> None:
    if average not in _AVERAGES:
        raise InputError(f"average must be one of {_AVERAGES}, not {shown(average)}.")


def _read_labels(y_true: object) -> Array:
    """Return the true labels as an array, and refuse floats that cannot name a class."""
    labels = as_array(y_true, "labels")
    if labels.dtype.kind == "f" and np.any(np.floor(labels) != labels):
        raise InputError("y_true holds NaN or fractions.", "Are y_true and y_score swapped?")
    return labels


def _greatest_label(labels: Array) -> Label:
    """Return the label that sorts last, or 1 if there are no rows."""
    greatest: Label
    if labels.size and _has_numbers(labels):
        greatest = labels.max().item()
    else:
        greatest = max(labels.flat, default=1)
    return greatest


def _average_over_classes(
    figure: _BinaryFigure,
    indicators: Array,
    scores: Array,
    average: str | None,
    sample_weight: object,
) -> float | Floats:
    """Return a figure of several classes, under one of scikit-learn's averages.

    "micro" pools all cells of the matrix. "samples" takes the figure of each row, over its classes.
    The others take the figure of each class: "macro" gives their mean, "weighted" weighs them by
    their positives, and None gives them all.
    """
    weights = None if sample_weight is None else _row_weights(sample_weight, len(scores))
    if average == "micro":
        cell_weights = None if weights is None else weights.repeat(scores.shape[1])
        return figure(indicators.ravel(), scores.ravel(), pos_label=None, weights=cell_weights)
    if average == "samples":
        row_figures = [
            figure(row_labels, row_scores, pos_label=None, weights=None)
            for row_labels, row_scores in zip(indicators, scores, strict=True)
        ]
        return _mean(np.array(row_figures), weights)

    class_weights = None
    if average == "weighted":
        class_weights = indicators.sum(axis=0) if weights is None else weights @ indicators
        if not class_weights.any():
            return 0.0
    class_figures = [
        figure(class_labels, class_scores, pos_label=None, weights=weights)
        for class_labels, class_scores in zip(indicators.T, scores.T, strict=True)
    ]
    if average is None:
        return np.array(class_figures)
    return _mean(np.array(class_figures), class_weights)


def _average_over_pairs(
    figure: _BinaryFigure, indicators: Array, scores: Array, *, by_size: bool
) -> float:
    """Return the one-against-one average: the mean of a figure over all pairs of classes.

    A pair is judged on the rows of its two classes, once with each of them as the positive class.
    With `by_size`, a pair weighs as much as it has rows.
    """
    classes_with_rows = np.flatnonzero(indicators.any(axis=0))
    pair_figures = []
    pair_sizes = []
    for pair in combinations(classes_with_rows, 2):
        rows = np.flatnonzero(indicators[:, pair].any(axis=1))
        both_ways = [
            figure(indicators[rows, column], scores[rows, column], pos_label=None, weights=None)
            for column in pair
        ]
        pair_figures.append(np.mean(both_ways))
        pair_sizes.append(len(rows))
    return float(np.average(pair_figures, weights=pair_sizes if by_size else None))


def _row_weights(sample_weight: object, rows: int) -> Floats:
    """Return `sample_weight` as floats, and refuse anything but one usable weight for each row."""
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


def _indicators(labels: Array, scores: Array, declared_classes: object = None) -> Array:
    """Return multiclass or multilabel truth as a matrix of the scores' shape.

    The columns are the `declared_classes`, or else the sorted classes that the labels have.
    """
    if _is_column(labels):
        if declared_classes is None:
            classes = np.unique(labels)
        else:
            classes = as_array(declared_classes, "labels")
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
    if _has_only_zeros_and_ones(labels) and pos_label in (0, 1):
        return  # The usual case needs no sort.
    if labels.dtype.kind in "iuf":
        classes = np.unique(labels).tolist()
    else:
        classes = list(dict.fromkeys(labels.ravel().tolist()))  # Mixed types cannot be sorted.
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
    labels: Array, scores: Array, *, pos_label: Label | None, weights: object
) -> float:
    """Return the AP of two classes. Without positives it is 0, as in scikit-learn."""
    curve = _binary_curve(labels, scores, pos_label=pos_label, weights=weights)
    if not curve.positives:
        warnings.warn(_NO_POSITIVES, stacklevel=3)
        return 0.0
    return curve.average_precision


def _roc_auc(
    labels: Array, scores: Array, *, pos_label: Label | None, weights: object, max_fpr: float | None
) -> float:
    """Return the ROC AUC of two classes, up to any `max_fpr`. With a single class it is NaN."""
    curve = _binary_curve(labels, scores, pos_label=pos_label, weights=weights)
    area = curve.roc_auc_up_to(max_fpr)
    if math.isnan(area):
        warnings.warn(
            "Only one class is present in y_true, so ROC AUC is not defined.", stacklevel=3
        )
    return area


def _binary_curve(
    labels: Array, scores: Array, *, pos_label: Label | None, weights: object
) -> Curve:
    """Return the exact curve of one column of scores, and refuse input without any weight."""
    if not _is_column(scores):
        raise InputError(f"y_score should be a 1-D array, not one of shape {scores.shape}.")
    if labels.dtype.kind == "b" and pos_label == 1:
        pos_label = None  # True is then still positive, and no label has to be compared.
    pr = ExactPR(pos_label=pos_label)
    pr.update(labels, scores, weights=weights)
    curve = pr.curve()
    if not curve.positives and not curve.negatives:
        raise InputError("There are no rows, or every sample weight is zero.")
    return curve


def _is_column(array: Array) -> bool:
    """Say whether an array has one value for each row, be its shape (n,) or (n, 1)."""
    return array.ndim <= 1 or array.shape[1:] == (1,)


def _has_numbers(array: Array) -> bool:
    """Say whether an array holds bools, integers or floats."""
    return array.dtype.kind in "biuf"


def _has_only_zeros_and_ones(labels: Array) -> bool:
    if labels.dtype.kind == "b":
        return True
    return _has_numbers(labels) and np.count_nonzero(labels) == np.count_nonzero(labels == 1)
