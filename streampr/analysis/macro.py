"""Macro AP, the mean over classes, and the answers that each class has of its own."""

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
from streampr.analysis.result_tables import columns_in, keys_at, lists, records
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
_CLASSES_PER_MISTAKE = 2
"""A mistake is a miss for the row's own class, and a false alarm for about one other class."""


class ClassCurves(NamedTuple):
    """The curve of each class, in each of some groups or in all rows."""

    labels: Sequence[Label]
    curves: KeyedCurves
    places: Indices
    """Where each class's curve is among those, in a row for each group."""
    are_exclusive: bool
    """Whether a row has exactly one of the classes."""

    @staticmethod
    def of_all_rows(pr: Accumulator, *, with_unlabelled: bool = False) -> "ClassCurves":
        whole = pr.total() if isinstance(pr, GroupedPR) else pr
        assert isinstance(whole, PerClass)
        curves = whole._keyed_curves(of_all_rows=with_unlabelled)
        are_exclusive = isinstance(whole, MulticlassPR)
        return ClassCurves(whole.classes, curves, curves.order[None, :], are_exclusive)

    @staticmethod
    def of_groups(pr: GroupedPR, *, with_unlabelled: bool = False) -> "ClassCurves":
        """The groups are in the order of `pr.keyed_curves()`."""
        curves = pr._curves_by_class(of_all_rows=with_unlabelled)
        places = np.arange(len(curves)).reshape(len(pr.classes), -1).T
        return ClassCurves(pr.classes, curves, places, isinstance(pr._template, MulticlassPR))

    def alone(self, group: int) -> "ClassCurves":
        curves = self.curves.take(self.places[group], self.labels)
        return self._replace(curves=curves, places=np.arange(len(self.labels))[None, :])

    @property
    def groups(self) -> Indices:
        """The group of each curve."""
        groups = np.empty(len(self.curves), np.intp)
        groups[self.places] = np.arange(len(self.places))[:, None]
        return groups

    @property
    def has_row_codes(self) -> Bools:
        """Whether each curve has the codes of all its positives. An older state has none."""
        codes = self.curves.row_codes
        positives = self.curves.table.positive_rows.totals
        if codes is None:
            return np.asarray(positives == 0)
        return np.isclose(codes.segments.sum(codes.mass), positives, rtol=1e-9, atol=0)


@dataclass(frozen=True, eq=False)
class MacroMean(Mean):
    classes: ClassCurves

    @staticmethod
    def of(classes: ClassCurves) -> "MacroMean":
        table = classes.curves.table
        return MacroMean(
            count=len(classes.places),
            owners=classes.groups,
            values=table.average_precision,
            bounds=table.average_precision_bounds,
            classes=classes,
        )

    def alone(self, owner: int) -> "MacroMean":
        return MacroMean.of(self.classes.alone(owner))

    @cached_property
    def weighted_average_precision(self) -> Floats:
        positives = self.classes.curves.table.positives
        return share_of(self.sum_of(self.values * positives), self.sum_of(positives))

    @property
    def allows_for_days(self) -> Bools:
        return self.sum_of(self.classes.curves.table.allows_for_days.astype(np.float64)) > 0

    def interval(self, confidence: float) -> Intervals:
        """Combine the margins of the classes' own intervals, as in the method MOVER of Zou."""
        table = self.classes.curves.table
        low, high = table.average_precision_interval(confidence)
        effects = table.design_effects(confidence)
        below = self._margin_of_mean(self.values - low, effects)
        above = self._margin_of_mean(high - self.values, effects)
        return Intervals(self.average_precision - below, self.average_precision + above)

    def _margin_of_mean(self, margins: Floats, design_effects: Floats) -> Floats:
        """Classes share their rows, so their errors are not independent.

        If a row moves c classes, the variance of the sum is at most c times the sum of the
        variances (Cauchy and Schwarz). A bad day or a bad unit may move all classes, so what those
        add is summed in full. No margin exceeds that of classes that always err together.
        """
        of_rows = margins**2 / design_effects
        of_clusters = np.sqrt(margins**2 - of_rows)
        variance = self.sum_of(self._classes_moved * of_rows) + self.sum_of(of_clusters) ** 2
        of_sum = np.minimum(np.sqrt(variance), self.sum_of(margins))
        return share_of(of_sum, self.sizes.astype(np.float64))

    @cached_property
    def _classes_moved(self) -> Floats:
        """For each class, the number of classes whose AP one of its rows moves."""
        classes = self.classes
        if classes.are_exclusive:
            return np.full(len(self.values), float(_CLASSES_PER_MISTAKE))
        labels_per_row = np.full(len(self.values), float(len(classes.labels)))
        if (codes := classes.curves.row_codes) is not None:
            labels = weighted_counts(
                codes.segments.owners, codes.codes * codes.mass, len(self.values)
            )
            mean_labels = share_of(labels, codes.segments.sum(codes.mass))
            labels_per_row = np.where(classes.has_row_codes, mean_labels, labels_per_row)
        moved: Floats = labels_per_row + (_CLASSES_PER_MISTAKE - 1)
        return moved

    def warn_of_absent_classes(self) -> None:
        """Take the mean of all rows."""
        [places] = self.classes.places
        is_used = self.is_used[places].tolist()
        absent = [
            label for label, used in zip(self.classes.labels, is_used, strict=True) if not used
        ]
        if absent and any(is_used):
            warn(f"Left out of the mean AP, for lack of positives: {listed(absent)}.")


@dataclass(frozen=True, eq=False)
class ByClass(Generic[Table]):
    """A question's answers for each class, in each of some groups or in all rows."""

    labels: Sequence[Label]
    answers: Table
    places: Indices
    """Where each class is among the answers, in a row for each group."""

    def rows(self: "ByClass[Answers[Row]]", group: int) -> dict[Label, Row]:
        rows = map(self.answers.row, self.places[group].tolist())
        return dict(zip(self.labels, rows, strict=True))

    def of_group(self, group: int) -> "ByClass[Table]":
        return ByClass(self.labels, self.answers, self.places[[group]])

    def keys_under(self, groups: Sequence[Key]) -> list[Key]:
        """Return the key of each class of some groups. The class is its last part."""
        return [(*parts_of(key), label) for key in groups for label in self.labels]

    def column(self) -> pa.Array:
        """Return a list of the classes' figures for each group."""
        groups, count = self.places.shape
        labels = keys_at(self.labels, np.tile(np.arange(count), groups))
        figures = records(self.answers.columns()).take(self.places.ravel())
        items = records({"class": labels} | columns_in(figures))
        return lists(items, Segments.equal(groups, count))
