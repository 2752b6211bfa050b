"""`MulticlassPR` and `MultilabelPR`, which keep a curve for each class against the rest."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from numbers import Integral
from typing import Literal, NamedTuple, Self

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


class _RowCounts(NamedTuple):
    """How many rows one class has counted, and how many it has skipped."""

    rows: int
    skipped: int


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
        self._class_set: frozenset[Key] = frozenset(self._classes)
        if len(self._class_set) < len(labels):
            raise InputError(f"The classes must differ, and not be null: {listed(labels)}.")
        super().__init__(as_template(ExactPR() if template is None else template))

    # What users call.

    @property
    def classes(self) -> Sequence[Label]:
        return self._classes

    @property
    def rows(self) -> int:
        """The number of rows counted, for the class that has the most."""
        return max(counts.rows for counts in self._row_counts())

    @property
    def skipped(self) -> int:
        """The number of rows left out, for the class that has the fewest."""
        return min(counts.skipped for counts in self._row_counts())

    def mean_average_precision(
        self, average: Literal["macro", "micro", "weighted"] = "macro"
    ) -> float:
        """Return the mean AP of the classes.

        Args:
            average: "macro" is the plain mean. A class without positives has no AP, and is left
                out with a warning. "weighted" weighs each class by its positives. "micro" is the
                AP of all the classes' rows pooled.
        """
        return self._mean_average_precision(average)

    def __len__(self) -> int:
        return len(self._classes)

    def __contains__(self, key: Key) -> bool:
        return as_key(key) in self._class_set

    def keys(self) -> list[Key]:
        """Return the classes, in their order."""
        return list(self._classes)

    # Checking the arguments of `update`.

    def _update_classes(
        self, labels: object, scores: object, weights: object, units: object, amounts: object
    ) -> None:
        """Do the work of either subclass's `update`."""
        if units is None and amounts is None:
            rows = self._checked_rows(labels, scores, weights)
        else:
            row_scores = self._score_matrix(scores)[..., 0]
            extras = extra_columns(row_scores, units=units, amounts=amounts)
            rows = with_extras(self._checked_batches(labels, scores, weights), extras)
        self._apply_update(weights, self._add_without_rollback, rows)

    def _checked_rows(self, labels: object, scores: object, weights: object) -> Prepared:
        if weights is None and self._is_worth_sharing:
            with suppress(InputError):  # A check of each class then says where the fault is.
                return self._checked_for_sharing(labels, scores)
        with in_shape(self._score_matrix(scores).shape[:-1]):
            return self._checked_batches(labels, scores, weights)

    @property
    def _is_worth_sharing(self) -> bool:
        classes_without_members = len(self) - len(self._members)
        return classes_without_members >= shared.MANY_KEYS and self._most_shared_rows > 0

    def _checked_for_sharing(self, labels: object, scores: object) -> KeyedRows:
        """Check all classes at once, and return the rows for the shared arrays."""
        cells = self._check_matrix(labels, self._score_matrix(scores))
        row_count = (len(cells.scores) + cells.totals.skipped) // len(self)
        class_of_cell = np.tile(np.arange(len(self), dtype=np.uint32), row_count)
        keys = Categorical(self.keys(), class_of_cell)
        return KeyedRows.from_chunk([Checked([cells], keys)])

    @abstractmethod
    def _check_matrix(self, labels: object, matrix: Array) -> Batch:
        """Check all classes at once, as one binary row for each cell of the scores."""

    def _score_matrix(self, scores: object) -> Array:
        """Return the scores as an array whose last axis has the classes, in their order."""
        matrix = self._in_class_order(scores, "scores")
        if matrix.shape == (0,):  # An empty list.
            return matrix.reshape(0, len(self))
        if matrix.shape[-1:] != (len(self),):
            raise InputError(
                f"The scores have shape {matrix.shape}, for {len(self)} classes.",
                "Their last axis must have one for each class.",
            )
        return matrix

    def _in_class_order(self, values: object, name: str) -> Array:
        """Return an array. A frame's columns are reordered if they are named for the classes."""
        array = as_array(values, name)
        # Arrow's tables have `column_names`, and the frames of pandas and Polars have `columns`.
        columns = getattr(values, "column_names", getattr(values, "columns", ()))
        column_names = [str(column) for column in columns]
        if len(column_names) != len(self):
            return array
        class_names = [str(label) for label in self._classes]
        if set(column_names) != set(class_names):
            return array
        # Numbers in their order are what a frame's columns are called when they have no names.
        if column_names == [str(index) for index in range(len(self))]:
            return array
        index_by_name = {column: index for index, column in enumerate(column_names)}
        return array[..., [index_by_name[class_name] for class_name in class_names]]

    # Adding rows.

    def _split_by_member(self, chunk: Sequence[Checked]) -> Iterator[tuple[Label, list[Checked]]]:
        for index, label in enumerate(self._classes):
            yield label, [Checked([rows.batches[index]]) for rows in chunk]

    def _prepare(self, chunk: Sequence[Checked]) -> list[Batch | Reduced]:
        rows_by_class = []
        for label, rows in self._split_by_member(chunk):
            # A member that exists may know bins, which spare it some sorting.
            preparer = self._members.get(label, self._template)
            rows_by_class += preparer._prepare(rows)
        return rows_by_class

    def _add_without_rollback(self, prepared: Prepared) -> None:
        with self._lock:
            if isinstance(prepared, KeyedRows):
                totals = self._totals.plus(prepared.totals)
                self._share(prepared)
            else:
                assert isinstance(prepared, Sequence)
                totals = reduce(Totals.plus, (batch.totals for batch in prepared), self._totals)
                for label, batch in zip(self._classes, prepared, strict=True):
                    self._member(label)._add_batch(batch)
            self._totals = totals

    def _copies_for_keys(self, batches: Sequence[KeyedBatch]) -> list[Self]:
        members_by_class = [self._template._copies_for_keys([batch]) for batch in batches]
        containers = []
        for members in zip(*members_by_class, strict=True):
            pr = self._quick_empty_copy()
            pr._members = dict(zip(self._classes, members, strict=True))
            pr._totals = reduce(Totals.plus, (member._totals for member in members))
            containers.append(pr)
        return containers

    # Reading.

    def _keyed_curves(self, column: int | None = None, *, of_all_rows: bool = False) -> KeyedCurves:
        with self._lock:
            self._give_members_to_empty_classes()
            curves = super()._keyed_curves(of_all_rows=of_all_rows)
        return replace(curves, listed=self._classes)

    def _figures_by_key(self, figure: Figure) -> FigureByKey:
        """Return a figure of each class, in their order."""
        curves = self._keyed_curves()
        return FigureByKey(
            figure=figure,
            keys=self._classes,
            values=figure.of_table(curves.table)[curves.order],
            positives=curves.table.positives[curves.order],
        )

    def _give_members_to_empty_classes(self) -> None:
        """See that every class has a curve, although it may have had no row."""
        if len(self._members) == len(self):
            return
        known_classes = set(self._unordered_keys())
        for label in self._classes:
            if label not in known_classes:
                self._member(label)

    def _row_counts(self) -> list[_RowCounts]:
        """Return the counts of every class, in any order."""
        with self._lock:
            counts = [_RowCounts(member.rows, member.skipped) for member in self._members.values()]
            if len(counts) < len(self):
                self._gather_shared()
                for part in self._shared.parts:
                    [batch] = part.batches
                    counts += map(_RowCounts, batch.rows.tolist(), batch.skipped.tolist())
        empty_classes = len(self) - len(counts)
        return counts + [_RowCounts(rows=0, skipped=0)] * empty_classes

    # Merging and saving.

    @property
    def _settings(self) -> Settings:
        return Settings(classes=self._classes) | super()._settings

    def _comparable_settings(self) -> dict[str, object]:
        # The classes merge by name, so their order need not agree.
        return super()._comparable_settings() | {"classes": sorted(self._classes, key=in_order)}

    def _restore(self, node: Node) -> None:
        super()._restore(node)
        require(list(self._members) == self._classes, "its members are not its classes")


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
        self._update_classes(labels, scores, weights, units, amounts)

    def _check_matrix(self, labels: object, matrix: Array) -> Batch:
        row_labels = _label_of_each_row(labels, matrix)
        return all_against_the_rest(row_labels, self._classes, self._rule, matrix)

    def _checked_batches(self, labels: object, scores: object, weights: object) -> list[Batch]:
        matrix = self._score_matrix(scores)
        row_labels = _label_of_each_row(labels, matrix)
        row_weights = None if weights is None else per_row(weights, "weights", matrix[..., 0])
        columns = list(matrix.reshape(-1, len(self)).T)
        return one_against_the_rest(row_labels, self._classes, self._rule, columns, row_weights)


def _label_of_each_row(labels: object, matrix: Array) -> Categorical[object]:
    """Return the labels flat, or raise unless there is one for each row of the scores."""
    values, codes = Categorical.of(as_array(labels, "labels"), "labels")
    return Categorical(values, aligned(codes, "labels", matrix[..., 0]))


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
        self._update_classes(labels, scores, weights, units, amounts)

    def _check_matrix(self, labels: object, matrix: Array) -> Batch:
        cell_labels = self._label_of_each_cell(labels, matrix)
        cells = self._check_batch(cell_labels, matrix.reshape(-1), None)
        return cells_with_label_counts(cells, len(self))

    def _checked_batches(self, labels: object, scores: object, weights: object) -> list[Batch]:
        matrix = self._score_matrix(scores)
        label_columns = self._label_of_each_cell(labels, matrix).reshape(-1, len(self)).T
        score_columns = matrix.reshape(-1, len(self)).T

        # An error names the column only for an argument that has columns.
        roles_with_columns = [LABEL, SCORE]
        weight_columns: Sequence[Array | None] = [None] * len(self)
        if weights is not None:
            weight_array = self._in_class_order(weights, "weights")
            if weight_array.shape == matrix.shape:
                weight_columns = list(weight_array.reshape(-1, len(self)).T)
                roles_with_columns.append(WEIGHT)
            else:
                weight_columns = [per_row(weight_array, "weights", matrix[..., 0])] * len(self)

        batches = []
        for index in range(len(self)):
            with in_column(index, *roles_with_columns):
                batch = self._check_batch(
                    label_columns[index], score_columns[index], weight_columns[index]
                )
            batches.append(batch)
        return with_label_counts(batches)

    def _label_of_each_cell(self, labels: object, matrix: Array) -> Array:
        """Return the labels flat, or raise unless there is one for each score."""
        return aligned(self._in_class_order(labels, "labels"), "labels", matrix)
