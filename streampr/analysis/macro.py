"""Models of several classes: each class's curve, the macro AP, and a question's answers by class.

The *macro AP* is the plain mean of the classes' APs. The curves of all classes in all groups lie in
one table, and an array called `places`, with the axes (group, class), has the index of each curve
in that table. Without groups, all rows are the only group.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from streampr.accumulators.base import Accumulator
from streampr.accumulators.classes import MulticlassPR, PerClass
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.groups import Answers
from streampr.analysis.means import Mean
from streampr.analysis.result_tables import columns_in, key_column, list_column, record_column
from streampr.curves.intervals import Intervals
from streampr.curves.point import share_of
from streampr.curves.segments import Segments, weighted_counts
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.inputs.errors import listed
from streampr.inputs.keys import Key, parts_of
from streampr.inputs.labels import Label
from streampr.notes import warn

Row = TypeVar("Row")
Table = TypeVar("Table", bound=Answers[object], covariant=True)
_FALSE_ALARMS_PER_MISTAKE = 1
"""A mistake is a miss for the row's true classes, and a false alarm for about one other class."""
_SUM_TOLERANCE = 1e-9
"""The relative difference that rounding may leave between two sums of the same weights."""


class ClassCurves(NamedTuple):
    """The curve of each class, in each of some groups or in all rows."""

    labels: Sequence[Label]
    """The classes."""
    curves: KeyedCurves
    places: Indices
    """The index in `curves` of each curve, with the axes (group, class)."""
    are_exclusive: bool
    """Whether a row has exactly one of the classes."""

    @staticmethod
    def from_all_rows(pr: Accumulator, *, with_unlabelled: bool = False) -> "ClassCurves":
        """Return each class's curve, with any groups of the accumulator merged.

        `with_unlabelled` counts the rows without a label too, as a review budget does.
        """
        whole = pr.total() if isinstance(pr, GroupedPR) else pr
        assert isinstance(whole, PerClass)
        curves = whole._keyed_curves(of_all_rows=with_unlabelled)
        return ClassCurves(
            labels=whole.classes,
            curves=curves,
            places=curves.order[None, :],
            are_exclusive=isinstance(whole, MulticlassPR),
        )

    @staticmethod
    def from_groups(pr: GroupedPR, *, with_unlabelled: bool = False) -> "ClassCurves":
        """Return each class's curve in each group, with the groups as in `pr._keyed_curves()`.

        `with_unlabelled` counts the rows without a label too, as a review budget does.
        """
        curves = pr._curves_by_class(of_all_rows=with_unlabelled)
        # All groups of the first class come first in the table.
        by_class_and_group = np.arange(len(curves)).reshape(len(pr.classes), -1)
        return ClassCurves(
            labels=pr.classes,
            curves=curves,
            places=by_class_and_group.T,
            are_exclusive=isinstance(pr._template, MulticlassPR),
        )

    def alone(self, group: int) -> "ClassCurves":
        """Return the classes of one group, which becomes group 0."""
        curves = self.curves.take(self.places[group], self.labels)
        return self._replace(curves=curves, places=np.arange(len(self.labels))[None, :])

    @property
    def group_of_curve(self) -> Indices:
        """The number of the group that each of the `curves` belongs to."""
        groups = np.empty(len(self.curves), np.intp)
        groups[self.places] = np.arange(len(self.places))[:, None]
        return groups

    @property
    def has_row_codes(self) -> Bools:
        """Which curves have a code for all their positives. Rows of an older state have no code.

        `inputs/classes.py` says what a row's code is.
        """
        row_codes = self.curves.row_codes
        positives = self.curves.table.positive_rows.totals
        if row_codes is None:
            return np.asarray(positives == 0)
        positives_with_a_code = row_codes.segments.sum(row_codes.mass)
        return np.isclose(positives_with_a_code, positives, rtol=_SUM_TOLERANCE, atol=0)


@dataclass(frozen=True, eq=False)
class MacroMean(Mean):
    """The macro AP of each group. The members are the curves of `classes`."""

    classes: ClassCurves

    @staticmethod
    def from_classes(classes: ClassCurves) -> "MacroMean":
        table = classes.curves.table
        return MacroMean(
            group_count=len(classes.places),
            group_of_member=classes.group_of_curve,
            member_ap=table.average_precision,
            member_ap_bounds=table.average_precision_bounds,
            classes=classes,
        )

    def alone(self, group: int) -> "MacroMean":
        return MacroMean.from_classes(self.classes.alone(group))

    @cached_property
    def weighted_average_precision(self) -> Floats:
        """Each group's mean of its classes' APs, each weighted by the class's positives."""
        positives = self.classes.curves.table.positives
        weighted_sum = self.sum_by_group(self.member_ap * positives)
        return share_of(weighted_sum, self.sum_by_group(positives))

    @property
    def allows_for_days(self) -> Bools:
        """Which groups have a class whose interval allows for the scatter between days."""
        by_class = self.classes.curves.table.allows_for_days
        return self.sum_by_group(by_class.astype(np.float64)) > 0

    def interval(self, confidence: float) -> Intervals:
        """Return each group's interval, by Zou's method of variance estimates recovery (MOVER).

        The lower margins of the classes' intervals are combined into the lower margin of the mean,
        and their upper margins into its upper margin.
        """
        table = self.classes.curves.table
        class_intervals = table.average_precision_interval(confidence)
        design_effects = table.design_effects(confidence)
        below = self._margin_of_mean(self.member_ap - class_intervals.low, design_effects)
        above = self._margin_of_mean(class_intervals.high - self.member_ap, design_effects)
        return Intervals(self.average_precision - below, self.average_precision + above)

    def _margin_of_mean(self, margins: Floats, design_effects: Floats) -> Floats:
        """Return each group's margin on one side, given each class's margin on that side.

        A class's squared margin m² has two parts: r² = m² / design effect, which independent rows
        would give, and d² = m² - r², which days or units add. For k classes the result is

            min(sqrt(sum(c r²) + sum(d)²), sum(m)) / k

        Classes share their rows, so their errors are not independent. If a row moves c classes,
        the variance of the sum is at most c times the sum of the variances (Cauchy and Schwarz). A
        bad day or a bad unit may move all classes, so the d are summed in full. sum(m) is the
        margin of classes that always err together, which no margin exceeds.
        """
        row_variances = margins**2 / design_effects
        cluster_margins = np.sqrt(margins**2 - row_variances)
        variance_from_rows = self.sum_by_group(self._classes_moved_by_a_row * row_variances)
        variance = variance_from_rows + self.sum_by_group(cluster_margins) ** 2
        margin_of_sum = np.minimum(np.sqrt(variance), self.sum_by_group(margins))
        return share_of(margin_of_sum, self.member_counts.astype(np.float64))

    @cached_property
    def _classes_moved_by_a_row(self) -> Floats:
        """For each class's curve, the number of classes whose AP one of its rows moves."""
        return self._true_classes_per_row() + _FALSE_ALARMS_PER_MISTAKE

    def _true_classes_per_row(self) -> Floats:
        """Return, for each class's curve, the mean number of classes that its positives have.

        Where that was not counted, it is taken to be the most it can be: all the classes.
        """
        classes = self.classes
        curve_count = len(classes.curves)
        if classes.are_exclusive:
            return np.ones(curve_count)
        all_classes = np.full(curve_count, float(len(classes.labels)))
        row_codes = classes.curves.row_codes
        if row_codes is None:
            return all_classes
        # Where a row may have several classes, its code is the number that it has.
        curve_of_code = row_codes.segments.segment_of_value
        total = weighted_counts(curve_of_code, row_codes.codes * row_codes.mass, curve_count)
        mean = share_of(total, row_codes.segments.sum(row_codes.mass))
        return np.where(classes.has_row_codes, mean, all_classes)

    def warn_of_absent_classes(self) -> None:
        """Warn if some classes, but not all, have no AP. There must be only one group."""
        [places] = self.classes.places
        has_ap = self.has_ap[places].tolist()
        labels = self.classes.labels
        absent = [label for label, is_in_mean in zip(labels, has_ap, strict=True) if not is_in_mean]
        if absent and any(has_ap):
            warn(f"Left out of the mean AP, for lack of positives: {listed(absent)}.")


@dataclass(frozen=True, eq=False)
class ByClass(Generic[Table]):
    """A question's answers for each class, in each of some groups or in all rows."""

    labels: Sequence[Label]
    """The classes."""
    answers: Table
    places: Indices
    """The index in `answers` of each class's curve, with the axes (group, class)."""

    def results_in(self: "ByClass[Answers[Row]]", group: int) -> dict[Label, Row]:
        """Return the result of each class in one group, as a user is given it."""
        results = [self.answers.row(index) for index in self.places[group].tolist()]
        return dict(zip(self.labels, results, strict=True))

    def of_group(self, group: int) -> "ByClass[Table]":
        """Return the classes of one group, which becomes group 0. The `answers` stay whole."""
        return ByClass(labels=self.labels, answers=self.answers, places=self.places[[group]])

    def class_keys(self, group_keys: Sequence[Key]) -> list[Key]:
        """Return a key for each class of some groups: the group's key, followed by the class."""
        return [(*parts_of(key), label) for key in group_keys for label in self.labels]

    def column(self) -> pa.Array:
        """Return a column that has, for each group, a list of its classes' figures."""
        group_count, class_count = self.places.shape
        labels = key_column(self.labels, np.tile(np.arange(class_count), group_count))
        figures = record_column(self.answers.columns()).take(self.places.ravel())
        labelled_figures = record_column({"class": labels} | columns_in(figures))
        return list_column(labelled_figures, Segments.equal(group_count, class_count))
