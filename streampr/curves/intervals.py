"""Confidence intervals for sampling error, from masses and squared weights alone.

Rows are taken as independent draws, unless a design effect from `units.py` says otherwise. A
weight is never a count: it enters the variance squared, so scaling all weights changes nothing.
See docs/guarantees.md for the methods.
"""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streampr.curves.gathering import order_by_curve
from streampr.curves.segments import Segments
from streampr.curves.steps import Steps
from streampr.curves.tallies import RunsTable
from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.inputs.numbers import as_number

Interval = tuple[float, float]
UNDEFINED = (math.nan, math.nan)
FEW_POSITIVES = 20
"""With fewer, an interval from the rows' influence alone may be too narrow."""
_BANDS = 16


def z_score(confidence: object) -> float:
    """Return how many standard errors a two-sided interval reaches to each side."""
    level = as_number(confidence, "confidence", 0, 1, ends="()")
    return -NormalDist().inv_cdf((1 - level) / 2)


class Intervals(NamedTuple):
    """An interval for each curve, or for each point."""

    low: Floats
    high: Floats

    def at(self, index: int) -> Interval:
        return float(self.low[index]), float(self.high[index])


class RowWeights(NamedTuple):
    """The typical weight of a row of each class, for each curve."""

    positive: Floats
    negative: Floats

    @staticmethod
    def of(positives: RunsTable, negatives: RunsTable) -> "RowWeights":
        """A class without rows takes the other's. Both are NaN if float64 cannot square one."""
        if not (positives.is_weighted or negatives.is_weighted):
            ones = np.ones(len(positives.totals))
            return RowWeights(ones, ones)
        positive = positives.typical_weights
        negative = negatives.typical_weights
        is_extreme = np.zeros(len(positive), bool)
        for weight, rows in ((positive, positives), (negative, negatives)):
            is_extreme |= (rows.totals > 0) & ~((weight > 1e-150) & (weight < 1e150))
        either = np.where(positive > 0, positive, np.where(negative > 0, negative, 1.0))
        unless_extreme = np.where(is_extreme, np.nan, 1.0)
        return RowWeights(
            positive=either * unless_extreme,
            negative=np.where(negative > 0, negative, either) * unless_extreme,
        )


class UnsampledWeights(NamedTuple):
    """What a row that was not drawn might weigh, for each curve. It may vary by class and score."""

    ratio: Floats
    """A positive's weight over that of a negative with a similar score."""
    top_positive: Floats
    hidden_positive: Floats
    """What a positive among the bulk of the negatives would weigh, beyond a typical positive."""

    @staticmethod
    def of(
        steps: Steps, positives: RunsTable, negatives: RunsTable, typical: RowWeights
    ) -> "UnsampledWeights":
        ratio = typical.positive / typical.negative
        has_positives = steps.segments.sizes > 0
        if not ((positives.is_weighted or negatives.is_weighted) and has_positives.any()):
            return UnsampledWeights(ratio, typical.positive, np.zeros(len(ratio)))

        # The bands begin at evenly spaced steps. A step that comes twice leaves an empty band.
        places = np.outer(steps.segments.sizes, np.arange(_BANDS)) // _BANDS
        places += steps.segments.starts[:, None]
        edges = steps.positives.scores.take(places.ravel(), mode="clip")
        positive = _weights_in_bands(positives, edges)
        negative = _weights_in_bands(negatives, edges)
        has_both = (positive > 0) & (negative > 0)
        with np.errstate(all="ignore"):
            ratios = np.where(has_both, positive / negative, np.nan)
        is_usable = has_positives & ~np.isnan(ratio) & (np.isfinite(ratios) == has_both).all(axis=1)

        ratio = np.where(is_usable & has_both.any(axis=1), _medians(ratios), ratio)
        hidden = np.maximum(ratio * typical.negative - typical.positive * (1 + 1e-6), 0.0)
        top = positive[:, -1]
        return UnsampledWeights(
            ratio=ratio,
            top_positive=np.where(is_usable & (top > 0), top, typical.positive),
            hidden_positive=np.where(is_usable, hidden, 0.0),
        )


def _weights_in_bands(rows: RunsTable, edges: Array) -> Floats:
    """Return the typical weight in each band of each curve, or NaN in a band without rows."""
    segments = Segments.equal(len(rows.totals), _BANDS)
    mass = rows.mass_above(edges, segments, inclusive=True)
    squares = rows.squared.mass_above(edges, segments, inclusive=True)
    with np.errstate(all="ignore"):
        weights = (squares - segments.following(squares)) / (mass - segments.following(mass))
    return weights.reshape(-1, _BANDS)


def _medians(values: Floats) -> Floats:
    """Return the median of each row's numbers. `np.nanmedian` would run Python for each row."""
    counts = np.count_nonzero(~np.isnan(values), axis=1)
    ascending = np.sort(values, axis=1)
    rows = np.arange(len(values))
    medians: Floats = ascending[rows, (counts - 1) // 2] / 2 + ascending[rows, counts // 2] / 2
    return medians


class Influence(NamedTuple):
    """How much a unit of weight at each step moves AP. Every variance of AP is made from it."""

    steps: Steps
    average_precision: Floats
    of_positive: Floats
    of_negative: Floats
    """Of a negative at or above this step and below the next. Below them all, it is zero."""

    @staticmethod
    def of(steps: Steps) -> "Influence":
        segments = steps.segments
        precision = steps.precision()
        value = steps.mean(precision)
        share = steps.positives.masses() / (steps.tp + steps.fp)
        gain = precision - segments.repeat(value) + segments.prefix_sums(share * (1 - precision))
        loss = segments.prefix_sums(share * precision)
        totals = segments.repeat(steps.totals)
        return Influence(steps, value, gain / totals, -loss / totals)

    def variance(self, positive_squares: Floats, negative_squares: Floats) -> Floats:
        """Return AP's variance for independent rows, given their squared weights at each step."""
        segments = self.steps.segments
        variance = segments.sum(positive_squares * self.of_positive**2)
        return variance + segments.sum(negative_squares * self.of_negative**2)

    def of_rows(self, positive: Bools, scores: Array, curves: Indices | None = None) -> Floats:
        """Return the influence of rows that have been counted, each in the curve that holds it."""
        segments = self.steps.segments
        if not len(self.of_positive):
            return np.zeros(len(scores))
        order, rows = order_by_curve(scores, curves, len(segments))
        places = np.empty(len(scores), np.intp)
        above = segments.search(self.steps.positives.scores, scores[order], rows, "right")
        places[order] = np.where(above > rows.repeat(segments.starts), above - 1, -1)
        influence = np.where(positive, self.of_positive[places], self.of_negative[places])
        return np.where(places < 0, 0.0, influence)


@np.errstate(all="ignore")
def average_precision_interval(
    steps: Steps, fp_squares: Floats, unseen: UnsampledWeights, z: float, design_effect: Floats
) -> Intervals:
    """Return each curve's interval, given the negatives' squared weights at or above each step.

    Few negatives are seen among the top scores, often none, and the variance cannot know of unseen
    ones. So the lower limit is taken as if one more had been drawn, and scored as a positive is.
    What a negative weighs beyond a positive, as after down-sampling, goes half above all scores.
    Likewise a positive may be unseen among the low scores, if their rows weigh more.
    """
    at_steps = steps.segments.repeat
    margin = z * np.sqrt(design_effect)
    estimate, error = _with_error(steps, fp_squares)
    high = _on_logit_scale(estimate, error, margin)

    negative_weight = unseen.top_positive / unseen.ratio
    lighter = np.minimum(unseen.top_positive, negative_weight)
    excess = np.maximum(negative_weight - unseen.top_positive, 0)
    spread = at_steps(lighter) * steps.recall()
    cautious = steps._replace(fp=steps.fp + at_steps(design_effect) * spread + at_steps(excess / 2))
    unseen_squares = at_steps(design_effect * lighter) * spread + at_steps(excess * excess / 2)
    low = _lower_limit(*_with_error(cautious, fp_squares + unseen_squares), margin)

    if not np.count_nonzero(unseen.hidden_positive):
        return Intervals(low, high)
    hidden = -math.log(NormalDist().cdf(-z)) * unseen.hidden_positive * design_effect
    loss = estimate * hidden / (steps.totals + hidden)
    lowered = np.maximum(estimate - np.hypot(estimate - low, loss), low * (1 - loss / estimate))
    return Intervals(np.where(hidden > 0, lowered, low), high)


def _lower_limit(value: Floats, error: Floats, z: Floats) -> Floats:
    """Near 1, the logit scale is far too wide, and what AP lacks is a sum over a few rows.

    That sum is taken as gamma, in the form of Wilson and Hilferty.
    """
    skew = np.where(value < 1, error / (3 * (1 - value)), 0.0)
    root = np.maximum(1 - skew * skew + z * skew, 1)
    near_one = 1 - (1 - value) * root * root * root
    limit: Floats = np.fmax(_on_logit_scale(value, error, -z), near_one)
    return limit


def _with_error(steps: Steps, fp_squares: Floats) -> tuple[Floats, Floats]:
    """Return AP and its standard error."""
    influence = Influence.of(steps)
    between_steps = fp_squares - steps.segments.following(fp_squares)
    variance = influence.variance(steps.positives.squared(), between_steps)
    return influence.average_precision, np.sqrt(variance)


def _on_logit_scale(value: Floats, error: Floats, z: Floats) -> Floats:
    """Return a ratio moved by so many standard errors."""
    odds = value * np.exp((z * error / (value * (1 - value))).clip(-700, 700))
    return np.where((value > 0) & (value < 1), odds / (odds + (1 - value)), value)


class Sampled(NamedTuple):
    """Some mass of one class, with the sum of its squared weights."""

    mass: Floats | float
    squares: Floats | float
    typical_weight: Floats | float
    """What one more row is taken to weigh."""

    def row_weight(self) -> Floats:
        weight = np.full(np.shape(self.mass), self.typical_weight)
        known = np.greater(self.squares, 0) & (weight > 0)
        np.divide(self.squares, self.mass, out=weight, where=known)
        return weight

    def cautious_weight(self) -> Floats:
        """Return the rows' weight with that one more among them, if it is heavier."""
        own = self.row_weight()
        more = np.maximum(own, self.typical_weight)
        weight: Floats = own + (more - own) * more / (self.mass + more)
        return weight

    def without(self, part: "Sampled") -> "Sampled":
        return self._replace(mass=self.mass - part.mass, squares=self.squares - part.squares)

    def beside(self, other: "Sampled", ratio: Floats) -> "Sampled":
        """Take one more row to weigh `ratio` times what the other class's do at the same scores."""
        weights = np.where(np.greater(other.squares, 0), ratio * other.row_weight(), 0)
        return self._replace(typical_weight=np.where(weights > 0, weights, self.typical_weight))


def ratio_interval(
    hits: Sampled, misses: Sampled, z: Floats | float, design_effect: Floats | float = 1.0
) -> Intervals:
    """Return Wilson's interval for hits / (hits + misses), or NaN where both are zero.

    It is taken on each side's effective number of rows and scaled back by their weights, so it
    holds when one side was down-sampled.
    """

    def least(own: Sampled, other: Sampled) -> tuple[Floats, Floats]:
        weights = own.row_weight() * design_effect, other.cautious_weight() * design_effect
        count = own.mass / weights[0]
        rows = count + other.mass / weights[1]
        fewest = _fewest(count, rows, z)
        return weights[0] * fewest, weights[1] * (rows - fewest)

    with np.errstate(invalid="ignore", divide="ignore"):
        fewest_hits, most_misses = least(hits, misses)
        fewest_misses, most_hits = least(misses, hits)
        return Intervals(
            low=fewest_hits / (fewest_hits + most_misses),
            high=most_hits / (most_hits + fewest_misses),
        )


def _fewest(count: Floats, rows: Floats, z: Floats | float) -> Floats:
    """Return the lower limit of the expected value of a count among `rows`."""
    spread = z * np.sqrt(count * (rows - count) / rows + z * z / 4)
    wilson = count * count / (count + z * z / 2 + spread)
    # Wilson's limit is too high for counts up to 3. Those take the one-sided Poisson limit, in
    # Byar's approximation.
    one_sided = for_each_distinct(_one_sided, z)
    root = np.maximum(1 - 1 / (9 * count) - one_sided / (3 * np.sqrt(count)), 0)
    return np.where(count < 3.5, np.fmin(wilson, count * root * root * root), wilson)


def _one_sided(z: float) -> float:
    normal = NormalDist()
    return -normal.inv_cdf(2 * normal.cdf(-z))


def for_each_distinct(function: Callable[[float], float], values: Floats | float) -> Floats | float:
    """Apply a function of one number to a number, or to an array that has few distinct values."""
    if not isinstance(values, np.ndarray):
        return function(values)
    distinct, places = np.unique(values, return_inverse=True)
    return np.array([function(value) for value in distinct.tolist()])[places]
