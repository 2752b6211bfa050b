"""Confusion matrices, accuracy and macro F1, for `evaluate` on rows that each have one class.

A row's *predicted* class is the class with its highest score. Each class's accumulator has counted
its positives by that class, as their *row code* (see `inputs/classes.py`), so the matrices need no
further pass over the rows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streampr.analysis.macro import ClassCurves
from streampr.analysis.result_tables import (
    Columns,
    key_column,
    list_column,
    null_unless,
    record_column,
)
from streampr.curves.point import share_of
from streampr.curves.segments import Segments, weighted_counts
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.inputs.classes import NEVER_SCORED, codes_of_classes
from streampr.inputs.labels import Label

MAX_CLASSES_IN_MATRIX = 200
"""With more classes nearly all cells of a matrix are empty, so only those with rows are listed."""


class ConfusedPair(NamedTuple):
    """The rows of one true class for which one predicted class had the highest score."""

    true_class: Label
    predicted: Label
    rows: float
    """Their number, or their total weight."""


class ConfusionCells(NamedTuple):
    """The cells of confusion matrices that have rows, sorted by the first three fields.

    Each field has an entry for each cell. A class is given by its place among the labels.
    """

    groups: Indices
    true: Indices
    predicted: Indices
    mass: Floats


@dataclass(frozen=True, eq=False)
class Confusions:
    """A confusion matrix for each group, and the figures that follow from it."""

    classes: ClassCurves

    @cached_property
    def is_known(self) -> Bools:
        """Which groups have a matrix. Those with rows from a state without row codes have none."""
        has_codes = self.classes.has_row_codes[self.classes.places]  # Axes: (group, class).
        return np.asarray(has_codes.all(axis=1))

    @cached_property
    def cells(self) -> ConfusionCells:
        """The cells that have rows. A positive that the model never scored is in no cell."""
        row_codes = self.classes.curves.row_codes
        if row_codes is None:
            empty = np.empty(0, np.intp)
            return ConfusionCells(groups=empty, true=empty, predicted=empty, mass=np.empty(0))
        group_count, class_count = self.classes.places.shape

        # After this, segment `group * class_count + true class` has the codes of that curve.
        row_codes = row_codes.take(self.classes.places.ravel())
        is_counted = (row_codes.codes != NEVER_SCORED) & (row_codes.mass > 0)
        group_and_true = row_codes.segments.segment_of_value[is_counted]
        class_of_code = codes_of_classes(tuple(self.classes.labels)).argsort()
        predicted = class_of_code[row_codes.codes[is_counted].clip(0, class_count - 1)]

        cell_numbers = group_and_true * class_count + predicted
        cells, cell_of_entry = np.unique(cell_numbers, return_inverse=True)
        mass = weighted_counts(cell_of_entry, row_codes.mass[is_counted], len(cells))
        groups, true, predicted = np.unravel_index(cells, (group_count, class_count, class_count))
        return ConfusionCells(groups=groups, true=true, predicted=predicted, mass=mass)

    @cached_property
    def accuracy(self) -> Floats:
        """Each group's share of rows whose true class is predicted, or NaN if that is unknown."""
        accuracy = share_of(self._true_positives.sum(axis=1), self._support.sum(axis=1))
        return np.where(self.is_known, accuracy, np.nan)

    @cached_property
    def macro_f1(self) -> Floats:
        """Each group's mean over its classes of F1 = 2 tp / (true rows + predicted rows).

        As in scikit-learn, a class that is neither true nor predicted in any row is left out.
        """
        true_plus_predicted = self._support + self._sum_by_predicted_class(self.cells.mass)
        f1 = np.nan_to_num(share_of(2 * self._true_positives, true_plus_predicted))
        classes_present = np.count_nonzero(true_plus_predicted, axis=1).astype(np.float64)
        mean_f1 = share_of(f1.sum(axis=1), classes_present)
        return np.where(self.is_known, mean_f1, np.nan)

    def matrix(self, group: int) -> Floats:
        """Return one group's matrix, with the axes (true class, predicted class)."""
        class_count = len(self.classes.labels)
        cells = self._cells_of_group(group)
        matrix = np.zeros((class_count, class_count))
        matrix[cells.true, cells.predicted] = cells.mass
        return matrix

    def pairs(self, group: int) -> list[ConfusedPair]:
        """Return the cells of one group's matrix that have rows, those on the diagonal included."""
        labels = self.classes.labels
        cells = self._cells_of_group(group)
        by_cell = zip(
            cells.true.tolist(), cells.predicted.tolist(), cells.mass.tolist(), strict=True
        )
        return [
            ConfusedPair(true_class=labels[true], predicted=labels[predicted], rows=mass)
            for true, predicted, mass in by_cell
        ]

    def columns(self) -> Columns:
        """Return each group's figures, under the names that `--json` gives them."""
        if len(self.classes.labels) <= MAX_CLASSES_IN_MATRIX:
            confusion = self._column_of_matrices()
        else:
            confusion = self._column_of_pairs()
        return {
            "accuracy": self.accuracy,
            "macro_f1": self.macro_f1,
            "confusion": null_unless(self.is_known, confusion),
        }

    def _column_of_matrices(self) -> pa.Array:
        """Return each group's `matrix` as a list of lists."""
        group_count, class_count = self.classes.places.shape
        cells = self.cells
        matrices = np.zeros((group_count, class_count, class_count))
        matrices[cells.groups, cells.true, cells.predicted] = cells.mass
        rows = list_column(matrices.ravel(), Segments.equal(group_count * class_count, class_count))
        return list_column(rows, Segments.equal(group_count, class_count))

    def _column_of_pairs(self) -> pa.Array:
        """Return each group's `pairs` as a list of records."""
        labels = self.classes.labels
        pairs: Columns = {
            "true_class": key_column(labels, self.cells.true),
            "predicted": key_column(labels, self.cells.predicted),
            "rows": self.cells.mass,
        }
        return list_column(record_column(pairs), self._group_segments)

    def _cells_of_group(self, group: int) -> ConfusionCells:
        segment = self._group_segments.slice_of(group)
        return ConfusionCells._make(column[segment] for column in self.cells)

    @cached_property
    def _group_segments(self) -> Segments:
        """Where each group's cells lie among `cells`."""
        cell_counts = np.bincount(self.cells.groups, minlength=len(self.classes.places))
        return Segments.from_sizes(cell_counts)

    @property
    def _support(self) -> Floats:
        """The mass of each true class, with the axes (group, class)."""
        return self.classes.curves.table.positive_rows.totals[self.classes.places]

    @cached_property
    def _true_positives(self) -> Floats:
        """The diagonal of each matrix, with the axes (group, class)."""
        is_correct = self.cells.true == self.cells.predicted
        return self._sum_by_predicted_class(np.where(is_correct, self.cells.mass, 0.0))

    def _sum_by_predicted_class(self, values: Floats) -> Floats:
        """Return the sums of a value for each cell, with the axes (group, predicted class)."""
        group_count, class_count = self.classes.places.shape
        group_and_class = self.cells.groups * class_count + self.cells.predicted
        sums = weighted_counts(group_and_class, values, group_count * class_count)
        return sums.reshape(group_count, class_count)
