"""The figures that every result reports of a curve: its counts, its AP and the AP's interval.

`CurveFigures` has them as columns, for each curve of a table, and a `Measurement` is one curve's
row. `evaluate` extends both classes, in `evaluated.py`. The other questions use `Measurements`,
which adds no figures.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import TypeVar

import numpy as np
import pyarrow as pa

from streampr.accumulators.base import Accumulator
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.groups import AnswerRow, Answers, curve_alone
from streampr.analysis.macro import ClassCurves, MacroMean
from streampr.analysis.means import Mean
from streampr.analysis.points import MeasuredPoint, MeasuredPoints, lower_is_positive_column
from streampr.analysis.queries import QueryMean, as_rankings
from streampr.analysis.result_tables import Columns, Fields, list_column, only_where, record_column
from streampr.curves.curve import Curve
from streampr.curves.intervals import Interval, Intervals
from streampr.curves.segments import Segments
from streampr.curves.table import CurveTable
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
    """The point at each threshold that was asked for."""

    @property
    def positives(self) -> float:
        """The number of positive rows, or their total weight."""
        return self._answers.table.positives.item(self._index)

    @property
    def negatives(self) -> float:
        """The number of negative rows, or their total weight, before any down-sampling."""
        return self._answers.table.negatives.item(self._index)

    @property
    def prevalence(self) -> float:
        """The share of positives."""
        return self._answers.table.prevalence.item(self._index)

    @property
    def average_precision(self) -> float:
        """The average precision (AP). It is NaN without positives."""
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
        """The confidence interval of AP, for sampling error."""
        return self._answers.average_precision_interval.at(self._index)

    def json_fields(self) -> Fields:
        """Return these figures as Python values, under the names that `--json` gives them."""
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
        """Find the points at the thresholds. Every other figure is computed when it is read.

        Args:
            curves: The curve of all rows, or a curve for each group or class.
            confidence: The level of the intervals.
            thresholds: Where each curve is to have a point. This raises if a threshold lies inside
                a bin that leaves the point in doubt.
            inclusive: Whether a score that equals a threshold is flagged.
            mean: If each curve pools several classes or queries, the mean of their APs, with a
                group for each curve. It is reported in place of the pooled curve's AP.
        """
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
    def _source_of_ap(self) -> Mean | CurveTable:
        """The mean over classes or queries if there is one, and otherwise the curves themselves."""
        return self.table if self.mean is None else self.mean

    @property
    def average_precision(self) -> Floats:
        return self._source_of_ap.average_precision

    @property
    def average_precision_bounds(self) -> Intervals:
        """Certain to hold each exact AP, whatever was binned."""
        return self._source_of_ap.average_precision_bounds

    @cached_property
    def average_precision_interval(self) -> Intervals:
        """The intervals of AP for sampling error, at the level `confidence`."""
        return self.average_precision_interval_at(self.confidence)

    def average_precision_interval_at(self, confidence: float) -> Intervals:
        """Return the intervals of AP for sampling error, at any level."""
        if self.mean is None:
            return self.table.average_precision_interval(confidence)
        return self.mean.interval(confidence)

    @property
    def allows_for_days(self) -> Bools:
        """Which intervals of AP allow for the scatter between days."""
        return self._source_of_ap.allows_for_days

    @cached_property
    def exact(self) -> Bools:
        """Which APs have lost nothing to binning. An AP that is NaN counts as exact."""
        bounds = self.average_precision_bounds
        return ~(bounds.low < bounds.high)

    def measurement(self, index: int) -> Measurement:
        """Return the figures of one curve, without any that a subclass adds."""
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
        is_ranked = isinstance(self.mean, QueryMean)
        ap_name = "mean_average_precision" if is_ranked else "average_precision"
        columns: Columns = {
            "rows": self.curves.rows,
            "skipped": self.curves.skipped,
            "positives": table.positives,
            "negatives": table.negatives,
            "prevalence": table.prevalence,
            ap_name: self.average_precision,
            f"{ap_name}_bounds": self.average_precision_bounds,
            "exact": self.exact,
            f"{ap_name}_interval": self.average_precision_interval,
        }
        if isinstance(self.mean, QueryMean):
            columns["queries"] = self.mean.member_counts
            columns["queries_without_positives"] = self.mean.queries_without_positives
        columns |= sampling_columns(self.curves, self.allows_for_days)
        columns |= only_where(table.has_missed, {"missed_positives": table.missed})
        columns |= lower_is_positive_column(table, len(table))
        if self.points is not None:
            points_by_curve = self.points.points.segments
            columns["points"] = list_column(record_column(self.points.columns()), points_by_curve)
        return columns


class Measurements(CurveFigures[Measurement]):
    """`CurveFigures` whose rows are plain `Measurement`s."""

    @staticmethod
    def from_all_rows(pr: Accumulator, confidence: float) -> "Measurements":
        """Measure an accumulator as a whole. Its AP is the mean over any classes or queries."""
        pooled = KeyedCurves.of_all_rows(pr, pr.curve())
        rankings = as_rankings(pr)
        mean: Mean | None = None
        if rankings is not None:
            mean = QueryMean.from_queries(rankings, rankings._keyed_curves())
        elif pr.classes:
            mean = MacroMean.from_classes(ClassCurves.from_all_rows(pr))
        return Measurements(pooled, confidence, mean=mean)

    @staticmethod
    def from_groups(pr: GroupedPR, confidence: float) -> "Measurements":
        """Measure each group. Its AP is the mean over any classes, or over the queries in it."""
        rankings = as_rankings(pr)
        mean: Mean | None = None
        if rankings is not None:
            groups = rankings._without_queries()._keyed_curves()
            mean = QueryMean.from_queries(rankings, rankings._keyed_curves(), groups)
        else:
            groups = pr._keyed_curves()
            if pr.classes:
                mean = MacroMean.from_classes(ClassCurves.from_groups(pr))
        return Measurements(groups, confidence, mean=mean)

    def row(self, index: int) -> Measurement:
        return self.measurement(index)

    def alone(self, index: int) -> "Measurements":
        return Measurements(
            curves=curve_alone(self.curves, index),
            confidence=self.confidence,
            thresholds=self._thresholds,
            inclusive=self._inclusive,
            mean=None if self.mean is None else self.mean.alone(index),
        )


def sampling_columns(curves: KeyedCurves, allows_for_days: Bools) -> Columns:
    """Return the columns that say how the figures allow for unlabelled rows and for days.

    They are `reweighted`, `allows_for_days` and `unknown_scores`. Each is present only for the
    curves that it says something about.
    """
    table = curves.table
    may_lack_labels = (curves.skipped > 0) | table.is_estimated
    columns = only_where(may_lack_labels, {"reweighted": table.is_estimated})
    columns |= only_where(allows_for_days, {"allows_for_days": allows_for_days})
    if table.is_unknown.any():
        columns |= only_where(table.is_unknown, {"unknown_scores": _unknown_scores_column(table)})
    return columns


def _unknown_scores_column(table: CurveTable) -> pa.Array:
    """Return a list for each curve of the ranges of scores that have no labels.

    At least one curve must have such a range.
    """
    ranges_by_curve = [table.unknown_scores(curve) for curve in range(len(table))]
    all_ranges = list(chain.from_iterable(ranges_by_curve))
    ends = np.sort(all_ranges, axis=1)  # Axes: (range, end), with the lower end first.
    low, high = ends.T
    range_counts = [len(ranges) for ranges in ranges_by_curve]
    return list_column(Intervals(low, high), Segments.from_sizes(range_counts))


def require_two_classes(pr: Accumulator) -> None:
    """Raise if an accumulator has a curve for each of several classes."""
    if pr.classes:
        raise InputError(
            "The state has several classes, and this is about one class against the rest.",
            "Name that class with `pos_label=`.",
        )
