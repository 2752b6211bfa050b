"""The precision-recall curve: what every accumulator gives and every metric is computed from."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, SupportsFloat

import numpy as np

from streampr.curves.bounds import ROUNDING_MARGIN, precision_range
from streampr.curves.choice import best_f
from streampr.curves.point import OperatingPoint, operating_point
from streampr.curves.runs import Runs
from streampr.curves.sorting import changes
from streampr.curves.steps import Steps
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Floats
from streampr.inputs.numbers import as_threshold


class Spans(NamedTuple):
    """The bins that hold more than one score. Their mass is counted at their lowest score."""

    low: Floats
    high: Floats


class _Doubt(NamedTuple):
    """The bins that may have cost some AP, and how far below and above each could put it."""

    spans: Spans
    below: Floats
    above: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Curve:
    """An immutable precision-recall curve. Get one from an accumulator's `curve()`.

    It has a point for each distinct score, or each bin, from the highest threshold down. A row
    is flagged when `score >= threshold`. Every point of a binned curve is a point of the exact
    one. The arrays are read-only, and built when first used.

    >>> import streampr
    >>> pr = streampr.ExactPR()
    >>> pr.update([1, 0, 1], [0.9, 0.6, 0.3])
    >>> curve = pr.curve()
    >>> curve.thresholds.tolist(), curve.recall.tolist()
    ([0.9, 0.6, 0.3], [0.5, 0.5, 1.0])
    """

    _positive: Runs
    _negative: Runs
    _spans: Spans = field(default=Spans(np.empty(0), np.empty(0)))

    @property
    def positives(self) -> float:
        """The number of positive rows, or their total weight."""
        return self._positive.total

    @property
    def negatives(self) -> float:
        """The number of negative rows, or their total weight."""
        return self._negative.total

    @cached_property
    def thresholds(self) -> Floats:
        """The scores at which the curve has a point, descending, as float64."""
        runs = self._positive.tallies + self._negative.tallies
        scores = Tally.merged([Tally(run.scores) for run in runs]).scores
        return _read_only(scores[changes(scores)][::-1].astype(np.float64))

    @cached_property
    def tp(self) -> Floats:
        """The positive mass flagged at each threshold."""
        return self._flagged(self._positive)

    @cached_property
    def fp(self) -> Floats:
        """The negative mass flagged at each threshold."""
        return self._flagged(self._negative)

    @cached_property
    def precision(self) -> Floats:
        """`tp / (tp + fp)` at each threshold."""
        return _read_only(self.tp / (self.tp + self.fp))

    @cached_property
    def recall(self) -> Floats:
        """`tp / positives` at each threshold; NaN if there are no positives."""
        return _read_only(self.tp / (self.positives or math.nan))

    @cached_property
    def average_precision(self) -> float:
        """The sum over the points of the rise in recall times precision; NaN with no positives.

        Costs O(p log n) for p positives among n rows, and builds none of the curve's arrays.
        """
        return self._steps.mean(self._steps.precision())

    @cached_property
    def average_precision_bounds(self) -> tuple[float, float]:
        """`(low, high)`, certain to hold both the exact AP and `average_precision`.

        The two are equal when binning cost nothing. They say nothing of sampling error.
        """
        value, doubt = self.average_precision, self._doubt
        if not len(doubt.below):
            return value, value
        low = value - float(doubt.below.sum()) - ROUNDING_MARGIN
        high = value + float(doubt.above.sum()) + ROUNDING_MARGIN
        return max(low, 0.0), min(high, 1.0)

    def at(self, threshold: SupportsFloat, *, inclusive: bool = True) -> OperatingPoint:
        """Return the result of flagging `score >= threshold`, or `>` if not `inclusive`.

        Costs O(log n). Scores are compared in float64: the float32 nearest 0.7 lies below 0.7,
        so `at(0.7)` leaves it out and `at(np.float32(0.7))` flags it. A threshold inside a bin
        leaves that bin unflagged, and the point's `exact` is False.

        >>> import streampr
        >>> pr = streampr.ExactPR()
        >>> pr.update([1, 0, 1], [0.9, 0.6, 0.3])
        >>> pr.curve().at(0.6).precision, pr.curve().at(0.6, inclusive=False).precision
        (0.5, 1.0)
        """
        value = as_threshold(threshold)
        # A span is cut in two when its top is flagged and its bottom is not.
        low, high = self._spans
        side: Any = "left" if inclusive else "right"
        exact = bool(low.searchsorted(value, side) == high.searchsorted(value, side))
        positives = self._positive.split(value, inclusive=inclusive)
        negatives = self._negative.split(value, inclusive=inclusive)
        return operating_point(value, inclusive, positives, negatives, exact)

    def choose(self) -> OperatingPoint:
        """Return the point with the best F1."""
        return self.at(best_f(self._steps, 1.0))

    def __repr__(self) -> str:
        return (
            f"<Curve positives={self.positives:.15g} negatives={self.negatives:.15g} "
            f"average_precision={self.average_precision:.6g}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Curve, (self._positive, self._negative, self._spans)

    def _flagged(self, runs: Runs) -> Floats:
        ascending = np.ascontiguousarray(self.thresholds[::-1])
        return _read_only(runs.mass_above(ascending, inclusive=True)[::-1].copy())

    @cached_property
    def _steps(self) -> Steps:
        return Steps.of(self._positive, self._negative)

    @cached_property
    def _doubt(self) -> _Doubt:
        low, high = self._spans
        if not len(low):
            return _Doubt(self._spans, low, low)
        rises = self._steps.positives
        _, spans, entries = np.intersect1d(low, rises.scores, True, return_indices=True)
        fp = self._steps.fp[entries]
        # With no negative at or above a bin, its precision is 1 whatever the order inside it.
        spans, entries, fp = spans[fp > 0], entries[fp > 0], fp[fp > 0]
        mass, tp_above = rises.masses()[entries], rises.mass_from(entries + 1)
        fp_above = self._negative.mass_above(low[spans], inclusive=False)
        least, most = precision_range(mass, tp_above, fp_above, fp)
        counted = (tp_above + mass) / (tp_above + mass + fp)
        share = mass / rises.total
        doubtful = Spans(low[spans], high[spans])
        return _Doubt(doubtful, share * (counted - least), share * (most - counted))


def worst_bin(curve: Curve) -> tuple[float, float]:
    """Return the lowest and highest score of the bin that widens a curve's bounds the most."""
    spans, below, above = curve._doubt
    worst = (below + above).argmax()
    return float(spans.low[worst]), float(spans.high[worst])


def _read_only(array: Floats) -> Floats:
    array.flags.writeable = False
    return array.view()  # Unlike its owner, a view cannot be made writeable again.
