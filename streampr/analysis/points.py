"""Operating points and bands of scores, with their confidence intervals.

A *band* is the rows between two thresholds. `MeasuredPoints` and `ScoreBands` hold many as columns,
for the answers of a question. `MeasuredPoint` and `ScoreBand` are what a user gets of a single one.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streampr.analysis.result_tables import Columns, only_where
from streampr.curves.intervals import Interval, Intervals
from streampr.curves.point import OperatingPoint, Points, share_of
from streampr.curves.table import CurveTable
from streampr.inputs.arrays import Floats


@dataclass(frozen=True, kw_only=True)
class MeasuredPoint(OperatingPoint):
    """An `OperatingPoint` with the confidence intervals of its precision and its recall."""

    precision_interval: Interval
    recall_interval: Interval
    lower_is_positive: bool


@dataclass(frozen=True, eq=False)
class MeasuredPoints:
    """Some points of a table's curves. Their intervals are computed when they are first read."""

    table: CurveTable
    points: Points
    confidence: float

    @cached_property
    def precision_interval(self) -> Intervals:
        return self.table.precision_intervals(self.points, self.confidence)

    @cached_property
    def recall_interval(self) -> Intervals:
        return self.table.recall_intervals(self.points, self.confidence)

    def at(self, index: int) -> MeasuredPoint:
        """Return one point, given its index among the points of all curves."""
        return MeasuredPoint(
            **vars(self.points.at(index)),
            precision_interval=self.precision_interval.at(index),
            recall_interval=self.recall_interval.at(index),
            lower_is_positive=self.table.sign < 0,
        )

    def of_curve(self, curve: int) -> tuple[MeasuredPoint, ...]:
        """Return all points of one curve."""
        segment = self.points.segments.slice_of(curve)
        return tuple(self.at(index) for index in range(segment.start, segment.stop))

    def columns(self) -> Columns:
        """Return the figures of all points, under the names that `--json` gives them."""
        points = self.points
        columns: Columns = {
            "threshold": points.threshold,
            "inclusive": points.inclusive,
            "tp": points.tp,
            "fp": points.fp,
            "fn": points.fn,
            "tn": points.tn,
            "precision": points.precision,
            "recall": points.recall,
            "f1": points.f1,
            "exact": points.exact,
        }
        if points.amount_recall is not None:
            columns["amount_caught"] = points.caught
            columns["amount_missed"] = points.missed
            columns["amount_recall"] = points.amount_recall
        columns["precision_interval"] = self.precision_interval
        columns["recall_interval"] = self.recall_interval
        return columns | lower_is_positive_column(self.table, len(points.tp))


def lower_is_positive_column(table: CurveTable, length: int) -> Columns:
    """Return the column `lower_is_positive` if low scores are flagged, and otherwise no column."""
    is_lower = np.full(length, table.sign < 0)
    return only_where(is_lower, {"lower_is_positive": is_lower})


@dataclass(frozen=True)
class ScoreBand:
    """The rows between two thresholds."""

    rows: float
    """Their number, or their weight."""
    positives: float
    precision: float
    precision_interval: Interval


class ScoreBands(NamedTuple):
    """The fields of `ScoreBand` as columns, with an entry for each band."""

    rows: Floats
    positives: Floats
    precision: Floats
    precision_interval: Intervals

    @staticmethod
    def between(
        table: CurveTable, upper: Points, lower: Points, confidence: Floats | float
    ) -> "ScoreBands":
        """Return the rows that each `lower` point flags and the matching `upper` point does not.

        `confidence` is the level of all intervals, or has a level for each band.
        """
        rows = lower.flagged - upper.flagged
        positives = lower.tp - upper.tp
        return ScoreBands(
            rows=rows,
            positives=positives,
            precision=share_of(positives, rows),
            precision_interval=table.precision_intervals_between(upper, lower, confidence),
        )

    def at(self, index: int) -> ScoreBand:
        return ScoreBand(
            rows=self.rows.item(index),
            positives=self.positives.item(index),
            precision=self.precision.item(index),
            precision_interval=self.precision_interval.at(index),
        )

    def columns(self) -> Columns:
        """Return the figures under the names that `--json` gives them, which are the fields'."""
        return self._asdict()
