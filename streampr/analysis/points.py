"""Points and bands of scores with their intervals: as columns, and one at a time."""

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
        return MeasuredPoint(
            **vars(self.points.at(index)),
            precision_interval=self.precision_interval.at(index),
            recall_interval=self.recall_interval.at(index),
            lower_is_positive=self.table.sign < 0,
        )

    def of_curve(self, curve: int) -> tuple[MeasuredPoint, ...]:
        part = self.points.segments.slice_of(curve)
        return tuple(map(self.at, range(part.start, part.stop)))

    def columns(self) -> Columns:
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
        return columns | lower_is_positive(self.table, len(points.tp))


def lower_is_positive(table: CurveTable, rows: int) -> Columns:
    """Return the column that says so, if lower scores are the positive ones."""
    is_lower = np.full(rows, table.sign < 0)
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
    rows: Floats
    positives: Floats
    precision: Floats
    precision_interval: Intervals

    @staticmethod
    def between(
        table: CurveTable, upper: Points, lower: Points, confidence: Floats | float
    ) -> "ScoreBands":
        rows = lower.flagged - upper.flagged
        positives = lower.tp - upper.tp
        interval = table.precision_intervals_between(upper, lower, confidence)
        return ScoreBands(rows, positives, share_of(positives, rows), interval)

    def at(self, index: int) -> ScoreBand:
        return ScoreBand(
            rows=self.rows.item(index),
            positives=self.positives.item(index),
            precision=self.precision.item(index),
            precision_interval=self.precision_interval.at(index),
        )

    def columns(self) -> Columns:
        return self._asdict()
