"""An accumulator for each class, one against the rest."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import reduce
from numbers import Integral
from typing import Any, Literal

import numpy as np

from streampr.accumulators.buffered import Buffered, Reduced
from streampr.accumulators.container import Container
from streampr.curves.curve import Curve
from streampr.inputs.arrays import Array, as_array, first, is_null
from streampr.inputs.batch import Batch, Totals, aligned, check, per_row
from streampr.inputs.errors import InputError, RowError, in_column, listed, shown
from streampr.inputs.labels import Coded, Label, LabelRule, Verdict, as_label
from streampr.inputs.numbers import as_count
from streampr.state.node import Node, require

MAX_CLASSES = 100_000
_IGNORED = 2
_ONE_AGAINST_THE_REST = LabelRule(ignore_label=_IGNORED)


class PerClass(Container):
    """What multiclass and multilabel accumulators share. `curve()` pools all classes."""

    def __init__(self, classes: int | Iterable[Label], template: Buffered | None = None) -> None:
        if isinstance(classes, Integral):
            classes = range(as_count(classes, "number of classes", 1, MAX_CLASSES))
        if isinstance(classes, str | set) or not isinstance(classes, Iterable):
            raise InputError("classes must be their number, or a list in the order of the columns.")
        self._classes = [as_label(label, "A class") for label in classes]
        as_count(len(self._classes), "number of classes", 1, MAX_CLASSES)
        if len(set(self._classes)) < len(self._classes) or None in self._classes:
            raise InputError(f"The classes must differ, and not be null: {listed(self._classes)}.")
        super().__init__(template)

    @property
    def rows(self) -> int:
        """The number of rows counted, for the class that has the most."""
        return max(member.rows for _, member in self.items())

    @property
    def skipped(self) -> int:
        """The number of rows left out, for the class that has the fewest."""
        return min(member.skipped for _, member in self.items())

    def mean_average_precision(
        self, average: Literal["macro", "micro", "weighted"] = "macro"
    ) -> float:
        """Return the classes' mean AP, plain or weighted by positives, or the AP of all pooled.

        A class without positives has no AP. "macro" leaves it out, with a warning.
        """
        if average not in ("macro", "micro", "weighted"):
            raise InputError(
                f'average must be "macro", "micro" or "weighted", not {shown(average)}.'
            )
        if average == "micro":
            return self.curve().average_precision
        with self._lock:
            curves = {label: member.curve() for label, member in self.items()}
        absent = [label for label, curve in curves.items() if not curve.positives]
        if absent and average == "macro":
            message = f"Left out of the mean AP, for lack of positives: {listed(absent)}."
            warnings.warn(message, stacklevel=2)
        values = [curve.average_precision for curve in curves.values()]
        return class_mean(list(curves.values()), values, weighted=average == "weighted")

    def _settings(self) -> dict[str, Any]:
        return {"classes": self._classes, **super()._settings()}

    def _clear(self) -> None:
        self._members = {label: self._template._empty() for label in self._classes}

    def _restore(self, node: Node) -> None:
        super()._restore(node)
        require(list(self._members) == self._classes, "its members are not its classes")

    def _matrix(self, scores: object) -> Array:
        matrix = as_array(scores, "scores")
        if matrix.shape == (0,):
            return matrix.reshape(0, len(self))
        if matrix.shape[-1:] != (len(self),):
            raise InputError(
                f"The scores have shape {matrix.shape}, for {len(self)} classes.",
                "Their last axis must have one for each class.",
            )
        return matrix

    @abstractmethod
    def _check_classes(self, labels: object, scores: object, weights: object) -> list[Batch]:
        """Return a checked batch for each class."""

    def _add_classes(self, batches: Sequence[Batch | Reduced]) -> None:
        with self._lock:
            totals = reduce(Totals.plus, (batch.totals for batch in batches), self._totals)
            for member, batch in zip(self._members.values(), batches, strict=True):
                member._add(batch)
            self._totals = totals


class MulticlassPR(PerClass, kind="multiclass"):
    """A copy of `template`, an `ExactPR` by default, for each class against the rest.

    `classes` are the label values in the order of the score columns; an int n means 0 to n - 1.
    Index it by class. A label to ignore is set on the template.

    >>> pr = MulticlassPR(["cat", "dog"])
    >>> pr.update(["cat", "dog", "dog"], [[0.6, 0.4], [0.7, 0.3], [0.1, 0.9]])
    >>> pr["cat"].curve().average_precision, round(pr.mean_average_precision(), 4)
    (0.5, 0.6667)
    """

    def __init__(self, classes: int | Iterable[Label], template: Buffered | None = None) -> None:
        super().__init__(classes, template)
        # A template can ignore class 1 only by naming another as positive, which does no harm.
        if self._rule.pos_label is not None and self._rule.ignore_label != 1:
            raise InputError("Each class is positive in turn.", "Leave out `pos_label=`.")

    def update(self, labels: object, scores: object, *, weights: object = None) -> None:
        """Add rows that have one label and a score for each class. Scores are not transformed."""
        self._add_classes(self._check_classes(labels, scores, weights))

    def _check_classes(self, labels: object, scores: object, weights: object) -> list[Batch]:
        matrix = self._matrix(scores)
        values, codes = Coded.of(as_array(labels, "labels"), "labels")
        rows = matrix[..., 0]
        flat = None if weights is None else per_row(weights, "weights", rows)
        columns = list(matrix.reshape(-1, len(self)).T)
        return self._batches(Coded(values, aligned(codes, "labels", rows)), columns, flat)

    def _batches(
        self, labels: Coded, columns: Sequence[Array], weights: object, skip_missing: bool = False
    ) -> list[Batch]:
        places = {label: place for place, label in enumerate(self._classes)}
        place = np.full(len(labels.values), -1)
        otherwise = np.zeros(len(labels.values), np.float32)
        for code, value in enumerate(labels.values):
            if is_null(value):
                otherwise[code] = math.nan
            elif value is Verdict.NEGATIVE:  # Unlabelled, and so of none of the classes.
                continue
            elif value == self._rule.ignore_label:
                otherwise[code] = _IGNORED
            elif value in places:
                place[code] = places[value]
            else:
                fault = f"is none of the classes {listed(self._classes)}"
                remedy = (
                    f"Name every class, or leave such rows out with `ignore_label={shown(value)}`."
                )
                raise RowError("label", first(labels.codes == code), value, fault, remedy)
        batches = []
        for index, scores in enumerate(columns):
            binary = np.where(place == index, np.float32(1), otherwise).take(labels.codes)
            with in_column(index, "score"):
                batches.append(
                    check(binary, scores, weights, _ONE_AGAINST_THE_REST, skip_missing=skip_missing)
                )
        return batches


class MultilabelPR(PerClass, kind="multilabel"):
    """A copy of `template`, an `ExactPR` by default, for each of several binary labels.

    `classes` name the columns; an int n means 0 to n - 1. Index it by class. The template's
    `pos_label` and `ignore_label` apply to each cell of the labels.

    >>> pr = MultilabelPR(2)
    >>> pr.update([[1, 1], [0, 1]], [[0.6, 0.4], [0.7, 0.3]])
    >>> pr.mean_average_precision()
    0.75
    """

    def update(self, labels: object, scores: object, *, weights: object = None) -> None:
        """Add rows that have a label and a score for each class, and at most one weight."""
        self._add_classes(self._check_classes(labels, scores, weights))

    def _check_classes(self, labels: object, scores: object, weights: object) -> list[Batch]:
        matrix = self._matrix(scores)
        truth = aligned(as_array(labels, "labels"), "labels", matrix).reshape(-1, len(self))
        flat = None if weights is None else per_row(weights, "weights", matrix[..., 0])
        batches = []
        for index, column in enumerate(matrix.reshape(-1, len(self)).T):
            with in_column(index, "label", "score"):
                batches.append(self._check(truth[:, index], column, flat))
        return batches


def class_mean(
    curves: Sequence[Curve], values: Sequence[float], *, weighted: bool = False
) -> float:
    """Return the mean of a value for each class, over the classes that have positives."""
    shares = np.array(
        [curve.positives if weighted else curve.positives > 0 for curve in curves], float
    )
    used = shares > 0
    return (
        float(np.average(np.compress(used, values), weights=shares[used]))
        if used.any()
        else math.nan
    )
