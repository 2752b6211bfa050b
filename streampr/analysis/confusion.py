"""How right the class with the highest score is, where each row has one class."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streampr.analysis.macro import ClassCurves
from streampr.analysis.result_tables import Columns, keys_at, lists, null_unless, records
from streampr.curves.point import share_of
from streampr.curves.segments import Segments, weighted_counts
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.inputs.classes import NEVER_SCORED, codes_of_classes
from streampr.inputs.labels import Label

MOST_IN_A_MATRIX = 200
"""With more classes, nearly all cells of a matrix are empty, so only the others are listed."""


class ConfusedPair(NamedTuple):
    """The rows of one true class that one class had the highest score for."""

    true_class: Label
    predicted: Label
    rows: float
    """Their number, or their total weight."""


class ConfusionCells(NamedTuple):
    """The cells of confusion matrices that have rows, by group, true class and predicted class."""

    groups: Indices
    true: Indices
    predicted: Indices
    mass: Floats


@dataclass(frozen=True, eq=False)
class Confusions:
    """A confusion matrix for each group. A class is given by its place among the labels."""

    classes: ClassCurves

    @cached_property
    def is_known(self) -> Bools:
        """False for a group with rows from a state that did not keep their highest scores."""
        return np.asarray(self.classes.has_row_codes[self.classes.places].all(axis=1))

    @cached_property
    def cells(self) -> ConfusionCells:
        """A positive that the model never scored is in no cell."""
        count = len(self.classes.labels)
        codes = self.classes.curves.row_codes
        if codes is None:
            no_places = np.empty(0, np.intp)
            return ConfusionCells(no_places, no_places, no_places, np.empty(0))
        codes = codes.take(self.classes.places.ravel())
        is_counted = (codes.codes != NEVER_SCORED) & (codes.mass > 0)
        class_of_code = codes_of_classes(tuple(self.classes.labels)).argsort()
        predicted = class_of_code[codes.codes[is_counted].clip(0, count - 1)]
        numbers = codes.segments.owners[is_counted] * count + predicted
        numbers, places = np.unique(numbers, return_inverse=True)
        mass = weighted_counts(places, codes.mass[is_counted], len(numbers))
        groups, true, predicted = np.unravel_index(numbers, (*self.classes.places.shape, count))
        return ConfusionCells(groups, true, predicted, mass)

    @cached_property
    def accuracy(self) -> Floats:
        accuracy = share_of(self._hits.sum(axis=1), self._support.sum(axis=1))
        return np.where(self.is_known, accuracy, np.nan)

    @cached_property
    def macro_f1(self) -> Floats:
        """As in scikit-learn, a class that is neither true nor predicted in any row is left out."""
        true_or_predicted = self._support + self._by_predicted_class(self.cells.mass)
        f1 = np.nan_to_num(share_of(2 * self._hits, true_or_predicted))
        classes_met = np.count_nonzero(true_or_predicted, axis=1).astype(np.float64)
        return np.where(self.is_known, share_of(f1.sum(axis=1), classes_met), np.nan)

    def matrix(self, group: int) -> Floats:
        count = len(self.classes.labels)
        cells = self._of_group(group)
        matrix = np.zeros((count, count))
        matrix[cells.true, cells.predicted] = cells.mass
        return matrix

    def pairs(self, group: int) -> list[ConfusedPair]:
        labels = self.classes.labels
        cells = self._of_group(group)
        rows = zip(cells.true.tolist(), cells.predicted.tolist(), cells.mass.tolist(), strict=True)
        return [
            ConfusedPair(labels[true], labels[predicted], mass) for true, predicted, mass in rows
        ]

    def columns(self) -> Columns:
        is_small = len(self.classes.labels) <= MOST_IN_A_MATRIX
        confusion = self._matrices() if is_small else self._lists_of_pairs()
        return {
            "accuracy": self.accuracy,
            "macro_f1": self.macro_f1,
            "confusion": null_unless(self.is_known, confusion),
        }

    def _matrices(self) -> pa.Array:
        groups, count = self.classes.places.shape
        mass = np.zeros((groups, count, count))
        mass[self.cells.groups, self.cells.true, self.cells.predicted] = self.cells.mass
        rows = lists(mass.ravel(), Segments.equal(groups * count, count))
        return lists(rows, Segments.equal(groups, count))

    def _lists_of_pairs(self) -> pa.Array:
        labels = self.classes.labels
        pairs: Columns = {
            "true_class": keys_at(labels, self.cells.true),
            "predicted": keys_at(labels, self.cells.predicted),
            "rows": self.cells.mass,
        }
        return lists(records(pairs), self._segments)

    def _of_group(self, group: int) -> ConfusionCells:
        rows = self._segments.slice_of(group)
        return ConfusionCells._make(column[rows] for column in self.cells)

    @cached_property
    def _segments(self) -> Segments:
        return Segments.of_sizes(np.bincount(self.cells.groups, minlength=len(self.classes.places)))

    @property
    def _support(self) -> Floats:
        """The rows of each true class, in a row for each group."""
        return self.classes.curves.table.positive_rows.totals[self.classes.places]

    @cached_property
    def _hits(self) -> Floats:
        return self._by_predicted_class(self.cells.mass * (self.cells.true == self.cells.predicted))

    def _by_predicted_class(self, mass: Floats) -> Floats:
        groups, count = self.classes.places.shape
        numbers = self.cells.groups * count + self.cells.predicted
        return weighted_counts(numbers, mass, groups * count).reshape(groups, count)
