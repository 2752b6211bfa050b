"""The parts of confidence intervals for sampling error, and the interval of a ratio.

`Influence` gives the variance of AP, from which `ap_interval.py` makes its interval.
`ratio_interval` is the interval of precision and of recall. docs/reference/intervals.md has more.

Rows are taken as independent draws, unless a *design effect* from `units.py` or `days.py` says how
many rows count as one. A weight is never a count: it enters the variance squared, so scaling all
weights changes nothing. Rows of mass Σw and squares Σw² say as much as (Σw)² / Σw² equal rows. That
is their *effective number* (Kish's), and Σw² / Σw is their *typical weight*.
"""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streampr.curves.gathering import order_by_curve
from streampr.curves.steps import Steps
from streampr.curves.tallies import RunsTable
from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.inputs.numbers import as_number

Interval = tuple[float, float]
"""(low, high), as users get it."""
UNDEFINED = (math.nan, math.nan)
"""The interval of a figure that has none."""
FEW_POSITIVES = 20
"""With fewer, an interval from the rows' influence alone may be too narrow."""
_LEAST_WEIGHT = 1e-150
_MOST_WEIGHT = 1e150
"""Beyond these two, the square of a weight is near the limits of float64."""
_SMALL_COUNT = 3.5
"""Wilson's limit is too high for counts up to 3. An effective count need not be whole."""


def z_score(confidence: object) -> float:
    """Return how many standard errors a two-sided interval extends to each side.

    The level may come straight from the user, as it is checked here.
    """
    level = as_number(confidence, "confidence", 0, 1, ends="()")
    return -NormalDist().inv_cdf((1 - level) / 2)


def for_each_distinct(function: Callable[[float], float], values: Floats | float) -> Floats | float:
    """Apply a function of one number to a number, or to an array that has few distinct values."""
    if not isinstance(values, np.ndarray):
        return function(values)
    distinct, places = np.unique(values, return_inverse=True)
    return np.array([function(value) for value in distinct.tolist()])[places]


class Intervals(NamedTuple):
    """An interval for each curve, or for each point."""

    low: Floats
    high: Floats

    def at(self, index: int) -> Interval:
        """Return one of the intervals, with Python's numbers."""
        return float(self.low[index]), float(self.high[index])


class RowWeights(NamedTuple):
    """The typical weight of a row of each class, for each curve."""

    positive: Floats
    negative: Floats

    @staticmethod
    def from_rows(positives: RunsTable, negatives: RunsTable) -> "RowWeights":
        """Return the typical weights of some curves' rows.

        A class without rows takes the other class's weight, and a curve without rows takes 1. Both
        of a curve's weights are NaN if either is too extreme to square, and so are its intervals.
        """
        if not (positives.is_weighted or negatives.is_weighted):
            ones = np.ones(len(positives.totals))
            return RowWeights(positive=ones, negative=ones)
        positive = positives.typical_weights
        negative = negatives.typical_weights
        is_extreme = np.zeros(len(positive), bool)
        for weight, rows in ((positive, positives), (negative, negatives)):
            can_be_squared = (weight > _LEAST_WEIGHT) & (weight < _MOST_WEIGHT)
            is_extreme |= (rows.totals > 0) & ~can_be_squared

        negative_or_one = np.where(negative > 0, negative, 1.0)
        positive = np.where(positive > 0, positive, negative_or_one)
        negative = np.where(negative > 0, negative, positive)
        return RowWeights(
            positive=np.where(is_extreme, np.nan, positive),
            negative=np.where(is_extreme, np.nan, negative),
        )


class Influence(NamedTuple):
    """The derivative of AP by the weight of a row at each step.

    By the delta method, AP's variance is the sum over the rows of (weight · influence)². The
    design effects of units and of days, and the variance of a difference, start from this too.
    """

    steps: Steps
    average_precision: Floats
    of_positive: Floats
    """The influence of a positive at each step."""
    of_negative: Floats
    """That of a negative at or above each step and below the next. Below all steps, it is zero."""

    @staticmethod
    def from_steps(steps: Steps) -> "Influence":
        """Return the influences at some curves' steps.

        With P for all positives, and sums over the steps at or below the row, they are

            positive:  (precision - AP + Σ mass · (1 - precision) / flagged) / P
            negative:  -(Σ mass · precision / flagged) / P
        """
        segments = steps.segments
        precision = steps.precision()
        average_precision = steps.mean(precision)
        mass_per_flagged = steps.positives.masses() / (steps.tp + steps.fp)
        gain = precision - segments.repeat(average_precision)
        gain += segments.prefix_sums(mass_per_flagged * (1 - precision))
        loss = segments.prefix_sums(mass_per_flagged * precision)
        positives = segments.repeat(steps.totals)
        return Influence(
            steps=steps,
            average_precision=average_precision,
            of_positive=gain / positives,
            of_negative=-loss / positives,
        )

    def variance(self, positive_squares: Floats, negative_squares: Floats) -> Floats:
        """Return each curve's variance of AP, for independent rows.

        The arguments are the squared weights of each class's rows, from each step up to the next.
        """
        segments = self.steps.segments
        from_positives = segments.sum(positive_squares * self.of_positive**2)
        from_negatives = segments.sum(negative_squares * self.of_negative**2)
        return from_positives + from_negatives

    def of_rows(self, positive: Bools, scores: Array, curves: Indices | None = None) -> Floats:
        """Return the influence of each of some rows that the curves have counted.

        The rows come in any order. `curves` has each row's curve, or is None with only one curve.
        """
        if not len(self.of_positive):
            return np.zeros(len(scores))
        segments = self.steps.segments
        order, row_segments = order_by_curve(scores, curves, len(segments))
        step_scores = self.steps.positives.scores
        first_step_above = segments.search(step_scores, scores[order], row_segments, "right")
        has_step = first_step_above > row_segments.repeat(segments.starts)
        # This is the highest step at or below each row, or -1 below all the steps of its curve.
        step_of_row = np.empty(len(scores), np.intp)
        step_of_row[order] = np.where(has_step, first_step_above - 1, -1)
        influence = np.where(positive, self.of_positive[step_of_row], self.of_negative[step_of_row])
        return np.where(step_of_row < 0, 0.0, influence)


class CellSample(NamedTuple):
    """The rows that a sample has in one cell of a confusion matrix, at each of some points."""

    mass: Floats | float
    squares: Floats | float
    """The sum of the rows' squared weights."""
    typical_weight: Floats | float
    """What one more row in the cell is taken to weigh."""

    def row_weight(self) -> Floats:
        """Return the typical weight of the cell's rows, or `typical_weight` if it has none.

        A `typical_weight` of NaN stays NaN.
        """
        weight = np.full(np.shape(self.mass), self.typical_weight)
        is_measured = np.greater(self.squares, 0) & (weight > 0)
        np.divide(self.squares, self.mass, out=weight, where=is_measured)
        return weight

    def cautious_weight(self) -> Floats:
        """Return the rows' typical weight with one more row among them, if that row is heavier."""
        weight = self.row_weight()
        added = np.maximum(weight, self.typical_weight)
        # This equals (squares + added²) / (mass + added).
        cautious: Floats = weight + (added - weight) * added / (self.mass + added)
        return cautious

    def without(self, part: "CellSample") -> "CellSample":
        """Return the cell less some of its rows."""
        return self._replace(mass=self.mass - part.mass, squares=self.squares - part.squares)

    def weighted_like(self, other_class: "CellSample", ratio: Floats) -> "CellSample":
        """Return the cell, taking one more row to weigh `ratio` times the other class's rows.

        `other_class` is the cell on the same side of the threshold. Weights often go by the score,
        so its rows say more of a missing row than this class's rows on the other side do. If it is
        empty, nothing changes.
        """
        has_rows = np.greater(other_class.squares, 0)
        weights = np.where(has_rows, ratio * other_class.row_weight(), 0)
        return self._replace(typical_weight=np.where(weights > 0, weights, self.typical_weight))


def ratio_interval(
    hits: CellSample, misses: CellSample, z: Floats | float, design_effect: Floats | float = 1.0
) -> Intervals:
    """Return Wilson's interval for hits / (hits + misses), or NaN where both are zero.

    It is taken on each side's effective number of rows and scaled back by their weights, so it
    holds when one side was down-sampled.
    """

    def masses_at_limit(lowered: CellSample, raised: CellSample) -> tuple[Floats, Floats]:
        """Return the masses of both sides, when the first side's count is at its lower limit."""
        lowered_weight = lowered.row_weight() * design_effect
        raised_weight = raised.cautious_weight() * design_effect
        count = lowered.mass / lowered_weight
        rows = count + raised.mass / raised_weight
        fewest = _lower_limit_of_count(count, rows, z)
        return lowered_weight * fewest, raised_weight * (rows - fewest)

    with np.errstate(invalid="ignore", divide="ignore"):
        fewest_hits, most_misses = masses_at_limit(lowered=hits, raised=misses)
        fewest_misses, most_hits = masses_at_limit(lowered=misses, raised=hits)
        return Intervals(
            low=fewest_hits / (fewest_hits + most_misses),
            high=most_hits / (most_hits + fewest_misses),
        )


def _lower_limit_of_count(count: Floats, rows: Floats, z: Floats | float) -> Floats:
    """Return the lower limit of the expected value of a binomial count among so many rows.

    It is Wilson's score limit, times `rows`. A small count takes the one-sided Poisson limit if
    that is lower, in Byar's approximation: count · (1 - 1 / (9 count) - z / (3 √count))³.
    """
    spread = z * np.sqrt(count * (rows - count) / rows + z * z / 4)
    # This form of Wilson's limit has no subtraction, and so is exactly 0 for a count of 0.
    wilson = count * count / (count + z * z / 2 + spread)
    one_sided_z = for_each_distinct(_one_sided_z, z)
    cube_root = np.maximum(1 - 1 / (9 * count) - one_sided_z / (3 * np.sqrt(count)), 0)
    poisson = count * cube_root * cube_root * cube_root
    return np.where(count < _SMALL_COUNT, np.fmin(wilson, poisson), wilson)


def _one_sided_z(z: float) -> float:
    """Return the z of a one-sided limit at the level of a two-sided z: 1.645 for 1.96."""
    normal = NormalDist()
    both_tails = 2 * normal.cdf(-z)
    return -normal.inv_cdf(both_tails)
