"""The figures of curves, as several results report them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import pyarrow as pa

from streampr.accumulators.base import Accumulator
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.groups import AnswerRow, Answers, curve_alone
from streampr.analysis.points import MeasuredPoint, MeasuredPoints, lower_is_positive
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
        return bool(self._answers.table.allows_for_days[self._index])

    @property
    def exact(self) -> bool:
        """Whether binning has cost no AP."""
        return bool(self._answers.exact[self._index])

    @property
    def average_precision_interval(self) -> Interval | None:
        """For sampling error. A mean over classes has none, as the classes share their rows."""
        intervals = self._answers.average_precision_interval
        return None if intervals is None else intervals.at(self._index)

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
    ) -> None:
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
        return self.table.average_precision

    @property
    def average_precision_bounds(self) -> Intervals:
        return self.table.average_precision_bounds

    @cached_property
    def average_precision_interval(self) -> Intervals | None:
        return self.table.average_precision_interval(self.confidence)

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
        interval = self.average_precision_interval
        columns: Columns = {
            "rows": self.curves.rows,
            "skipped": self.curves.skipped,
            "positives": table.positives,
            "negatives": table.negatives,
            "prevalence": table.prevalence,
            "average_precision": self.average_precision,
            "average_precision_bounds": self.average_precision_bounds,
            "exact": self.exact,
            "average_precision_interval": pa.nulls(len(table)) if interval is None else interval,
        }
        columns |= sampling_columns(self.curves)
        columns |= only_where(table.has_missed, {"missed_positives": table.missed})
        columns |= lower_is_positive(table, len(table))
        if self.points is not None:
            columns["points"] = lists(records(self.points.columns()), self.points.points.segments)
        return columns


class Measurements(CurveFigures[Measurement]):
    def row(self, index: int) -> Measurement:
        return self.measurement(index)

    def alone(self, index: int) -> "Measurements":
        curves = curve_alone(self.curves, index)
        return Measurements(curves, self.confidence, self._thresholds, self._inclusive)


def sampling_columns(curves: KeyedCurves) -> Columns:
    """Return what the figures stand for, where there are days, or rows without labels."""
    table = curves.table
    may_lack_labels = (curves.skipped > 0) | table.is_estimated
    columns = only_where(may_lack_labels, {"reweighted": table.is_estimated})
    columns |= only_where(table.allows_for_days, {"allows_for_days": table.allows_for_days})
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
