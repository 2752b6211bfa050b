"""The figures of one curve, and of one of its points, as several results report them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from streampr.accumulators.base import Accumulator
from streampr.analysis.tables import Fields, given
from streampr.curves.curve import Curve
from streampr.curves.intervals import Interval
from streampr.curves.point import OperatingPoint
from streampr.inputs.errors import InputError

_CURVE_KEYS = (
    *("rows", "skipped", "positives", "negatives", "prevalence", "average_precision"),
    *("average_precision_bounds", "exact", "average_precision_interval"),
)


@dataclass(frozen=True, kw_only=True)
class MeasuredPoint(OperatingPoint):
    """An `OperatingPoint` with the confidence intervals of its precision and its recall."""

    precision_interval: Interval
    recall_interval: Interval
    lower_is_positive: bool

    @classmethod
    def _of(cls, curve: Curve, point: OperatingPoint, confidence: float) -> Self:
        return cls(
            **vars(point),
            precision_interval=curve.precision_interval(point, confidence),
            recall_interval=curve.recall_interval(point, confidence),
            lower_is_positive=curve.lower_is_positive,
        )

    def _keys(self) -> Fields:
        keys = given(vars(self))
        return {name: keys[name] for name in keys if name != "lower_is_positive" or keys[name]}


@dataclass(frozen=True)
class ScoreBand:
    """The rows between two thresholds."""

    rows: float
    """Their number, or their weight."""
    positives: float
    precision: float
    precision_interval: Interval

    @classmethod
    def _of(
        cls,
        curve: Curve,
        upper: OperatingPoint,
        lower: OperatingPoint,
        confidence: float,
        **more: Any,
    ) -> Self:
        rows, positives = curve.rows_flagged(lower) - curve.rows_flagged(upper), lower.tp - upper.tp
        interval = curve.precision_interval_between(upper, lower, confidence)
        return cls(rows, positives, positives / (rows or math.nan), interval, **more)


@dataclass(frozen=True)
class Measurement:
    """What was measured on some rows."""

    curve: Curve
    rows: int
    skipped: int
    confidence: float
    """The level of the intervals."""
    points: tuple[MeasuredPoint, ...] = ()
    """One for each threshold that was asked for."""

    @classmethod
    def of(
        cls,
        pr: Accumulator,
        confidence: float,
        thresholds: Sequence[float] = (),
        inclusive: bool = True,
        curve: Curve | None = None,
        **fields: Any,
    ) -> Self:
        """Measure an accumulator's own curve, or another that stands for its rows."""
        curve = curve or pr.curve()
        found = (curve.at(threshold, inclusive=inclusive) for threshold in thresholds)
        points = tuple(MeasuredPoint._of(curve, point, confidence) for point in found)
        return cls(curve, pr.rows, pr.skipped, confidence, points, **fields)

    @property
    def positives(self) -> float:
        """The number of positive rows, or their total weight."""
        return self.curve.positives

    @property
    def negatives(self) -> float:
        """The same for the negatives, before any down-sampling."""
        return self.curve.negatives

    @property
    def prevalence(self) -> float:
        """The share of positives."""
        return self.curve.prevalence

    @property
    def average_precision(self) -> float:
        """NaN without positives."""
        return self.curve.average_precision

    @property
    def average_precision_bounds(self) -> Interval:
        """Certain to hold the exact AP, whatever was binned."""
        return self.curve.average_precision_bounds

    @property
    def reweighted(self) -> bool:
        """Whether the figures are estimates for all rows, from labels that were no fair sample."""
        return self.curve.is_reweighted

    @property
    def exact(self) -> bool:
        """Whether binning has cost no AP."""
        low, high = self.average_precision_bounds
        return not low < high

    @cached_property
    def average_precision_interval(self) -> Interval | None:
        """For sampling error. A mean over classes has none, as the classes share their rows."""
        return self.curve.average_precision_interval(self.confidence)

    def curve_keys(self) -> Fields:
        keys = {name: getattr(self, name) for name in _CURVE_KEYS}
        keys |= labelling_keys(self.curve, self.skipped)
        keys |= {"missed_positives": self.curve.missed} if self.curve.has_missed else {}
        keys |= {"lower_is_positive": True} if self.curve.lower_is_positive else {}
        return keys | ({"points": [point._keys() for point in self.points]} if self.points else {})


def labelling_keys(curve: Curve, skipped: int) -> Fields:
    """Return what has become of the rows without labels, if there may have been any."""
    keys: Fields = {"reweighted": curve.is_reweighted} if skipped or curve.is_reweighted else {}
    unknown = [sorted(ends) for ends in curve.unknown_scores]
    return keys | ({"unknown_scores": unknown} if unknown else {})


def require_two_classes(pr: Accumulator) -> None:
    if pr.traits.classes:
        raise InputError("This needs an accumulator of two classes, and that one has several.")
