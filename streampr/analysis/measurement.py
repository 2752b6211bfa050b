"""The figures of curves, as several results report them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.groups import AnswerRow, Answers, curve_alone
from streampr.analysis.macro import ClassCurves, MacroMean
from streampr.analysis.means import Mean
from streampr.analysis.points import MeasuredPoint, MeasuredPoints, lower_is_positive
from streampr.analysis.queries import QueryMean, queries_of
from streampr.analysis.result_tables import Columns, Fields, lists, only_where, records
from streampr.curves.curve import Curve
from streampr.curves.intervals import Interval, Intervals
from streampr.curves.segments import Segments
from streampr.inputs.arrays import Bools, Floats
from streampr.inputs.errors import InputError


@dataclass(frozen=True)
class Measurement(AnswerRow["CurveFigures[Measurement]"]):
    """What was measured on some rows."""

    curve: Curve
    rows: int
    skipped: int
    confidence: float
    """The level of the intervals."""
    points: tuple[MeasuredPoint, ...] = ()
    """One for each threshold that was asked for."""

    @staticmethod
    def of(pr: Accumulator, confidence: float, thresholds: Sequence[float] = ()) -> "Measurement":
        return Measurements(KeyedCurves.of_all_rows(pr, pr.curve()), confidence, thresholds).row(0)

    @property
    def positives(self) -> float:
        """The number of positive rows, or their total weight."""
        return self._answers.table.positives.item(self._index)

    @property
    def negatives(self) -> float:
        """The same for the negatives, before any down-sampling."""
        return self._answers.table.negatives.item(self._index)

    @property
    def prevalence(self) -> float:
        """The share of positives."""
        return self._answers.table.prevalence.item(self._index)

    @property
    def average_precision(self) -> float:
        """NaN without positives."""
        return self._answers.average_precision.item(self._index)

    @property
    def average_precision_bounds(self) -> Interval:
        """Certain to hold the exact AP, whatever was binned."""
        return self._answers.average_precision_bounds.at(self._index)

    @property
    def reweighted(self) -> bool:
        """Whether the figures are estimates for all rows, from labels that were no fair sample."""
        return bool(self._answers.table.is_estimated[self._index])

    @property
    def allows_for_days(self) -> bool:
        """Whether the intervals allow for the scatter between days, and not only between rows."""
        return bool(self._answers.allows_for_days[self._index])

    @property
    def exact(self) -> bool:
        """Whether binning has cost no AP."""
        return bool(self._answers.exact[self._index])

    @property
    def average_precision_interval(self) -> Interval:
        """For sampling error."""
        return self._answers.average_precision_interval.at(self._index)

    def curve_keys(self) -> Fields:
        return self._answers.fields(self._index)


Row = TypeVar("Row", bound=Measurement, covariant=True)


class CurveFigures(Answers[Row]):
    """The figures that every result has of its curves."""

    def __init__(
        self,
        curves: KeyedCurves,
        confidence: float,
        thresholds: Sequence[float] = (),
        inclusive: bool = True,
        mean: Mean | None = None,
    ) -> None:
        """With a `mean`, each AP is that mean over classes or queries, which the curves pool."""
        self.mean = mean
        self._curves = curves
        self.table = curves.table
        self.confidence = confidence
        self._thresholds = thresholds
        self._inclusive = inclusive
        self.points: MeasuredPoints | None = None
        if thresholds:
            points = self.table.points_at(thresholds, inclusive=inclusive)
            self.table.refuse_if_in_doubt(points)
            self.points = MeasuredPoints(self.table, points, confidence)

    @property
    def curves(self) -> KeyedCurves:
        return self._curves

    @property
    def average_precision(self) -> Floats:
        return (self.mean or self.table).average_precision

    @property
    def average_precision_bounds(self) -> Intervals:
        return (self.mean or self.table).average_precision_bounds

    @cached_property
    def average_precision_interval(self) -> Intervals:
        return self.interval_at(self.confidence)

    def interval_at(self, confidence: float) -> Intervals:
        """Return the intervals of AP at any level."""
        if self.mean is None:
            return self.table.average_precision_interval(confidence)
        return self.mean.interval(confidence)

    @property
    def allows_for_days(self) -> Bools:
        return (self.mean or self.table).allows_for_days

    @cached_property
    def exact(self) -> Bools:
        low, high = self.average_precision_bounds
        return ~(low < high)

    def measurement(self, index: int) -> Measurement:
        return Measurement(
            curve=self.curves.curve(index),
            rows=self.curves.rows.item(index),
            skipped=self.curves.skipped.item(index),
            confidence=self.confidence,
            points=() if self.points is None else self.points.of_curve(index),
            _answers=self,
            _index=index,
        )

    def columns(self) -> Columns:
        table = self.table
        name = "mean_average_precision" if isinstance(self.mean, QueryMean) else "average_precision"
        columns: Columns = {
            "rows": self.curves.rows,
            "skipped": self.curves.skipped,
            "positives": table.positives,
            "negatives": table.negatives,
            "prevalence": table.prevalence,
            name: self.average_precision,
            f"{name}_bounds": self.average_precision_bounds,
            "exact": self.exact,
            f"{name}_interval": self.average_precision_interval,
        }
        if isinstance(self.mean, QueryMean):
            columns["queries"] = self.mean.sizes
            columns["queries_without_positives"] = self.mean.without_positives
        columns |= sampling_columns(self.curves, self.allows_for_days)
        columns |= only_where(table.has_missed, {"missed_positives": table.missed})
        columns |= lower_is_positive(table, len(table))
        if self.points is not None:
            columns["points"] = lists(records(self.points.columns()), self.points.points.segments)
        return columns


class Measurements(CurveFigures[Measurement]):
    @staticmethod
    def of_all_rows(pr: Accumulator, confidence: float) -> "Measurements":
        """Measure an accumulator as a whole. Its AP is the mean over any classes or queries."""
        pooled = KeyedCurves.of_all_rows(pr, pr.curve())
        mean: Mean | None = None
        if (queries := queries_of(pr)) is not None:
            mean = QueryMean.of(queries, queries._keyed_curves())
        elif pr.classes:
            mean = MacroMean.of(ClassCurves.of_all_rows(pr))
        return Measurements(pooled, confidence, mean=mean)

    @staticmethod
    def of_groups(pr: GroupedPR, confidence: float) -> "Measurements":
        """Measure each group in the same way. Queries are no groups, but lie in them."""
        if (queries := queries_of(pr)) is not None:
            groups = queries._without_queries()._keyed_curves()
            mean = QueryMean.of(queries, queries._keyed_curves(), groups)
            return Measurements(groups, confidence, mean=mean)
        groups = pr._keyed_curves()
        macro = MacroMean.of(ClassCurves.of_groups(pr)) if pr.classes else None
        return Measurements(groups, confidence, mean=macro)

    def row(self, index: int) -> Measurement:
        return self.measurement(index)

    def alone(self, index: int) -> "Measurements":
        curves = curve_alone(self.curves, index)
        mean = None if self.mean is None else self.mean.alone(index)
        return Measurements(curves, self.confidence, self._thresholds, self._inclusive, mean)


def sampling_columns(curves: KeyedCurves, allows_for_days: Bools) -> Columns:
    """Return what the figures stand for, where there are days, or rows without labels."""
    table = curves.table
    may_lack_labels = (curves.skipped > 0) | table.is_estimated
    columns = only_where(may_lack_labels, {"reweighted": table.is_estimated})
    columns |= only_where(allows_for_days, {"allows_for_days": allows_for_days})
    if not table.is_unknown.any():
        return columns
    ranges = list(map(table.unknown_scores, range(len(table))))
    low, high = np.sort([ends for of_curve in ranges for ends in of_curve], axis=1).T
    unknown = lists(Intervals(low, high), Segments.of_sizes(list(map(len, ranges))))
    return columns | only_where(table.is_unknown, {"unknown_scores": unknown})


def require_two_classes(pr: Accumulator) -> None:
    if pr.classes:
        raise InputError(
            "The state has several classes, and this is about one class against the rest.",
            "Name that class with `pos_label=`.",
        )
