"""An accumulator for each class, one against the rest."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from numbers import Integral
from typing import Literal, Self

import numpy as np

from streampr.accumulators import shared
from streampr.accumulators.base import Settings
from streampr.accumulators.buffered import Buffered, as_template
from streampr.accumulators.container import Container
from streampr.accumulators.exact import ExactPR
from streampr.accumulators.extras import extra_columns, with_extras
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.accumulators.keyed_rows import KeyedBatch, KeyedRows
from streampr.accumulators.means import Figure, FigureByKey
from streampr.accumulators.prepared import Prepared, Reduced
from streampr.inputs.arrays import Array, as_array
from streampr.inputs.batch import Batch, Checked, Totals
from streampr.inputs.classes import (
    MAX_CLASSES,
    all_against_the_rest,
    cells_with_label_counts,
    one_against_the_rest,
    with_label_counts,
)
from streampr.inputs.errors import InputError, in_column, in_shape, listed
from streampr.inputs.keys import Key, as_key, in_order
from streampr.inputs.labels import Categorical, Label, as_label
from streampr.inputs.numbers import as_count
from streampr.inputs.roles import LABEL, SCORE, WEIGHT
from streampr.inputs.shapes import aligned, per_row
from streampr.state.node import Node, require


class PerClass(Container[Buffered]):
    """What multiclass and multilabel accumulators share. `curve()` pools all classes."""

    def __init__(self, classes: int | Iterable[Label], template: Buffered | None = None) -> None:
        if isinstance(classes, Integral):
            classes = range(as_count(classes, "number of classes", 1, MAX_CLASSES))
        if isinstance(classes, str | set) or not isinstance(classes, Iterable):
            raise InputError("classes must be their number, or a list in the order of the columns.")
        labels = [as_label(label, "A class") for label in classes]
        as_count(len(labels), "number of classes", 1, MAX_CLASSES)
        self._classes = [label for label in labels if label is not None]
        self._places: dict[Key, int] = {label: place for place, label in enumerate(self._classes)}
        if len(self._places) < len(labels):
            raise InputError(f"The classes must differ, and not be null: {listed(labels)}.")
        super().__init__(as_template(ExactPR() if template is None else template))

    @property
    def rows(self) -> int:
        """The number of rows counted, for the class that has the most."""
        return max(rows for rows, _ in self._counts())

    @property
    def skipped(self) -> int:
        """The number of rows left out, for the class that has the fewest."""
        return min(skipped for _, skipped in self._counts())

    def mean_average_precision(
        self, average: Literal["macro", "micro", "weighted"] = "macro"
    ) -> float:
        """Return the mean AP of the classes.

        Args:
            average: "macro" is the plain mean. A class without positives has no AP, and is left
                out with a warning. "weighted" weighs each class by its positives. "micro" is the
                AP of all the classes' rows pooled.
        """
        if average == "micro":
            return self.curve().average_precision
        return self._figures_to_average(average).mean(weighted=average == "weighted")

    def __len__(self) -> int:
        return len(self._classes)

    def __contains__(self, key: Key) -> bool:
        return as_key(key) in self._places

    def keys(self) -> list[Key]:
        """Return the classes, in their order."""
        return list(self._classes)

    def _keyed_curves(self, column: int | None = None, *, of_all_rows: bool = False) -> KeyedCurves:
        with self._lock:
            self._give_members_to_empty_classes()
            return replace(super()._keyed_curves(of_all_rows=of_all_rows), listed=self._classes)

    def _figures_by_key(self, figure: Figure) -> FigureByKey:
        """Return a figure of each class, in their order."""
        curves = self._keyed_curves()
        values = figure.of_table(curves.table)[curves.order]
        return FigureByKey(figure, self._classes, values, curves.table.positives[curves.order])

    def _of_each_key(self, batches: Sequence[KeyedBatch]) -> list[Self]:
        by_class = [self._template._of_each_key([batch]) for batch in batches]
        containers = []
        for members in zip(*by_class, strict=True):
            pr = self._empty_twin()
            pr._members = dict(zip(self._classes, members, strict=True))
            pr._totals = reduce(Totals.plus, (member._totals for member in members))
            containers.append(pr)
        return containers

    def _give_members_to_empty_classes(self) -> None:
        if len(self._members) < len(self) and len(known := set(self._keys())) < len(self):
            for label in self._classes:
                if label not in known:
                    self._member(label)

    def _counts(self) -> list[tuple[int, int]]:
        """Return the rows that each class has counted, and those that it has skipped."""
        with self._lock:
            if len(self._members) < len(self):
                self._shared = self._shared.gathered(self._members)
            counts = [(member.rows, member.skipped) for member in self._members.values()]
            for part in self._shared.parts if len(counts) < len(self) else ():
                [batch] = part.batches
                counts += zip(batch.rows.tolist(), batch.skipped.tolist(), strict=True)
            return counts + [(0, 0)] * (len(self) - len(counts))

    @property
    def _settings(self) -> Settings:
        return Settings(classes=self._classes) | super()._settings

    def _comparable_settings(self) -> dict[str, object]:
        return super()._comparable_settings() | {"classes": sorted(self._classes, key=in_order)}

    def _update_rows(
        self, labels: object, scores: object, weights: object, **given: object
    ) -> None:
        if all(column is None for column in given.values()):
            rows = self._checked_rows(labels, scores, weights)
        else:
            extras = extra_columns(self._matrix(scores)[..., 0], **given)
            rows = with_extras(self._checked_batches(labels, scores, weights), extras)
        self._update(weights, self._add_without_rollback, rows)

    def _checked_rows(self, labels: object, scores: object, weights: object) -> Prepared:
        if weights is None and self._has_many_without_members:
            with suppress(InputError):  # A check of each class then says where the fault is.
                cells = self._cells(labels, self._matrix(scores))
                rows = len(cells.scores) + cells.totals.skipped
                codes = np.tile(np.arange(len(self), dtype=np.uint32), rows // len(self))
                return KeyedRows.of([Checked([cells], Categorical(self.keys(), codes))])
        with in_shape(self._matrix(scores).shape[:-1]):
            return self._checked_batches(labels, scores, weights)

    @property
    def _has_many_without_members(self) -> bool:
        without_members = len(self) - len(self._members)
        return without_members >= shared.MANY_KEYS and self._most_shared_rows > 0

    @abstractmethod
    def _cells(self, labels: object, matrix: Array) -> Batch:
        """Check all classes at once, as one binary row for each cell of the scores."""

    def _restore(self, node: Node) -> None:
        super()._restore(node)
        require(list(self._members) == self._classes, "its members are not its classes")

    def _by_name(self, values: object, name: str) -> Array:
        """Return an array. Columns that are named for the classes are put in their order."""
        array = as_array(values, name)
        columns = list(map(str, getattr(values, "column_names", getattr(values, "columns", ()))))
        if len(columns) != len(self) or set(columns) != set(map(str, self._classes)):
            return array
        # Numbers in their order are what a frame's columns are called when they have no names.
        places = {column: place for place, column in enumerate(columns)}
        unnamed = columns == list(map(str, range(len(self))))
        return array if unnamed else array[..., [places[str(label)] for label in self._classes]]

    def _matrix(self, scores: object) -> Array:
        matrix = self._by_name(scores, "scores")
        if matrix.shape == (0,):
            return matrix.reshape(0, len(self))
        if matrix.shape[-1:] != (len(self),):
            raise InputError(
                f"The scores have shape {matrix.shape}, for {len(self)} classes.",
                "Their last axis must have one for each class.",
            )
        return matrix

    @property
    def classes(self) -> Sequence[Label]:
        return self._classes

    def _routed(self, chunk: Sequence[Checked]) -> Iterator[tuple[Label, list[Checked]]]:
        for index, label in enumerate(self._classes):
            yield label, [Checked([rows.batches[index]]) for rows in chunk]

    def _prepare(self, chunk: Sequence[Checked]) -> list[Batch | Reduced]:
        return [
            self._members.get(label, self._template)._prepare(rows)[0]
            for label, rows in self._routed(chunk)
        ]

    def _add_without_rollback(self, prepared: Prepared) -> None:
        with self._lock:
            if isinstance(prepared, KeyedRows):
                totals = self._totals.plus(prepared.totals)
                self._share(prepared)
            else:
                assert isinstance(prepared, Sequence)
                totals = reduce(Totals.plus, (batch.totals for batch in prepared), self._totals)
                for label, batch in zip(self._classes, prepared, strict=True):
                    self._member(label)._count(batch)
            self._totals = totals


class MulticlassPR(PerClass, kind="multiclass"):
    """A curve for each class against the rest, where a row has one class. Index it by class.

    Args:
        classes: The labels, in the order of the columns of scores. A number n means 0 to n - 1.
        template: An empty accumulator to copy for each class; by default an `ExactPR`. A label to
            ignore is set on it.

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
        if self._rule.min_label is not None:
            raise InputError("The labels are classes, and not grades.", "Leave out `min_label=`.")

    def update(
        self,
        labels: object,
        scores: object,
        *,
        weights: object = None,
        units: object = None,
        amounts: object = None,
    ) -> None:
        """Add rows. A bad value raises `InputError`, and no row is counted.

        Args:
            labels: The class of each row.
            scores: A matrix whose last axis has a score for each class. No softmax is applied. A
                frame whose columns have the classes' names is matched by name.
            weights: A weight for each row, or one for all.
            units: The unit of each row, as for `ExactPR.update`.
            amounts: What each row is worth, as for `ExactPR.update`.
        """
        self._update_rows(labels, scores, weights, units=units, amounts=amounts)

    def _cells(self, labels: object, matrix: Array) -> Batch:
        values, codes = Categorical.of(as_array(labels, "labels"), "labels")
        coded = Categorical(values, aligned(codes, "labels", matrix[..., 0]))
        return all_against_the_rest(coded, self._classes, self._rule, matrix)

    def _checked_batches(self, labels: object, scores: object, weights: object) -> list[Batch]:
        matrix = self._matrix(scores)
        values, codes = Categorical.of(as_array(labels, "labels"), "labels")
        rows = matrix[..., 0]
        flat = None if weights is None else per_row(weights, "weights", rows)
        columns = list(matrix.reshape(-1, len(self)).T)
        coded = Categorical(values, aligned(codes, "labels", rows))
        return one_against_the_rest(coded, self._classes, self._rule, columns, flat)


class MultilabelPR(PerClass, kind="multilabel"):
    """A curve for each of several labels, where a row may have any of them. Index it by label.

    Args:
        classes: The names of the columns. A number n means 0 to n - 1.
        template: An empty accumulator to copy for each label; by default an `ExactPR`. Its
            `pos_label` and `ignore_label` apply to each cell of the labels.

    >>> pr = MultilabelPR(2)
    >>> pr.update([[1, 1], [0, 1]], [[0.6, 0.4], [0.7, 0.3]])
    >>> pr.mean_average_precision()
    0.75
    """

    def update(
        self,
        labels: object,
        scores: object,
        *,
        weights: object = None,
        units: object = None,
        amounts: object = None,
    ) -> None:
        """Add rows. A bad value raises `InputError`, and no row is counted.

        Args:
            labels: A matrix whose last axis has a 0 or a 1 for each label.
            scores: A matrix of the same shape. A frame whose columns have the labels' names is
                matched by name.
            weights: A weight for each row, one for each cell of the scores, or one for all.
            units: The unit of each row, as for `ExactPR.update`.
            amounts: What each row is worth, as for `ExactPR.update`.
        """
        self._update_rows(labels, scores, weights, units=units, amounts=amounts)

    def _cells(self, labels: object, matrix: Array) -> Batch:
        truth = aligned(self._by_name(labels, "labels"), "labels", matrix)
        return cells_with_label_counts(self._check(truth, matrix.reshape(-1), None), len(self))

    def _checked_batches(self, labels: object, scores: object, weights: object) -> list[Batch]:
        matrix = self._matrix(scores)
        truth = aligned(self._by_name(labels, "labels"), "labels", matrix).reshape(-1, len(self))
        given = None if weights is None else self._by_name(weights, "weights")
        columns: Sequence[Array | None] = [None] * len(self)
        roles = [LABEL, SCORE]
        if given is not None and given.shape == matrix.shape:
            columns = list(given.reshape(-1, len(self)).T)
            roles.append(WEIGHT)
        elif given is not None:
            columns = [per_row(given, "weights", matrix[..., 0])] * len(self)
        batches = []
        for index, column in enumerate(matrix.reshape(-1, len(self)).T):
            with in_column(index, *roles):
                batches.append(self._check(truth[:, index], column, columns[index]))
        return with_label_counts(batches)
