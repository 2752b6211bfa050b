"""Confidence intervals for sampling error, from masses and squared weights alone.

Rows are taken as independent draws, unless a design effect from `units.py` says otherwise. A
weight is never a count: it enters the variance squared, so scaling all weights changes nothing.
See docs/guarantees.md for the methods.
"""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from streampr.curves.runs import Runs
from streampr.curves.sorting import search
from streampr.curves.steps import Steps
from streampr.inputs.arrays import Array, Bools, Floats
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


class UnseenWeights(NamedTuple):
    """What a row that was not drawn might weigh. Weights may vary by class, and by score."""

    ratio: float
    """A positive's weight over that of a negative with a similar score."""
    top_positive: float
    hidden_positive: float
    """What a positive among the bulk of the negatives would weigh, beyond a typical positive."""

    @staticmethod
    def of(
        steps: Steps, classes: tuple[Runs, Runs], typical: tuple[float, float]
    ) -> "UnseenWeights":
        ratio, top, scores = typical[0] / typical[1], typical[0], steps.positives.scores
        if not len(scores) or not any(t.is_weighted for runs in classes for t in runs.tallies):
            return UnseenWeights(ratio, top, 0.0)
        edges = np.unique(scores[np.arange(_BANDS) * len(scores) // _BANDS])

        def in_bands(runs: Runs) -> Floats:
            return -np.diff(runs.mass_above(edges, inclusive=True), append=0)

        with np.errstate(all="ignore"):
            positive, negative = (in_bands(runs.squared) / in_bands(runs) for runs in classes)
            ratios = (positive / negative)[(positive > 0) & (negative > 0)]
        if math.isnan(ratio) or not np.isfinite(ratios).all():
            return UnseenWeights(ratio, top, 0.0)
        ratio = float(np.median(ratios)) if len(ratios) else ratio
        hidden = max(ratio * typical[1] - typical[0] * (1 + 1e-6), 0.0)
        return UnseenWeights(ratio, float(positive[-1]) or top, hidden)


class Influence(NamedTuple):
    """How much a unit of weight at each step moves AP."""

    scores: Array
    of_positive: Floats
    of_negative: Floats
    """Of a negative at or above this step and below the next. Below them all, it is zero."""

    @staticmethod
    def of(steps: Steps) -> "Influence":
        precision, total = steps.precision(), steps.positives.total
        share = steps.positives.masses() / (steps.tp + steps.fp)
        gain = precision - steps.mean(precision) + np.cumsum(share * (1 - precision))
        return Influence(
            steps.positives.scores, gain / total, -np.cumsum(share * precision) / total
        )

    def of_rows(self, positive: Bools, scores: Array) -> Floats:
        """Return the influence of rows that are among those counted."""
        order = scores.argsort()
        steps = np.empty(len(scores), np.intp)
        steps[order] = search(self.scores, scores[order], "right") - 1
        influence = np.where(positive, self.of_positive[steps], self.of_negative[steps])
        return np.where(steps < 0, 0.0, influence)


def average_precision_interval(
    steps: Steps, fp_squares: Floats, unseen: UnseenWeights, z: float, design_effect: float
) -> Interval:
    """Return the interval, given the negatives' squared weights at or above each step.

    Few negatives are seen among the top scores, often none, and the variance cannot know of unseen
    ones. So the lower limit is taken as if one more had been drawn, and scored as a positive is.
    What a negative weighs beyond a positive, as after down-sampling, goes half above all scores.
    Likewise a positive may be unseen among the low scores, if their rows weigh more.
    """
    weights = unseen.top_positive, unseen.top_positive / unseen.ratio
    hidden = -math.log(NormalDist().cdf(-z)) * unseen.hidden_positive * design_effect
    z *= math.sqrt(design_effect)
    estimate, error = _with_error(steps, fp_squares)
    spread, excess = min(weights) * steps.recall(), max(weights[1] - weights[0], 0)
    cautious = steps._replace(fp=steps.fp + design_effect * spread + excess / 2)
    unseen_squares = design_effect * min(weights) * spread + excess * excess / 2
    with_unseen = _with_error(cautious, fp_squares + unseen_squares)
    low, high = map(float, average_precision_limits((estimate, error), with_unseen, z))
    if hidden:
        loss = estimate * hidden / (steps.positives.total + hidden)
        low = max(estimate - math.hypot(estimate - low, loss), low * (1 - loss / estimate))
    return low, high


def average_precision_limits(
    seen: tuple[Any, Any], with_unseen: tuple[Any, Any], z: float
) -> tuple[Floats, Floats]:
    """Take AP with its standard error, without and with the unseen negative. Arrays serve too."""
    value, error = map(np.asarray, with_unseen)
    with np.errstate(all="ignore"):
        # Near 1, what AP lacks is a sum over a few rows, which is gamma (in the form of Wilson and
        # Hilferty). The logit scale is far too wide there.
        skew = np.where(value < 1, error / (3 * (1 - value)), 0.0)
        root = np.maximum(1 - skew * skew + z * skew, 1)
        near_one = 1 - (1 - value) * root * root * root
        low = np.fmax(_on_logit_scale(value, error, -z), near_one)
        return low, _on_logit_scale(np.asarray(seen[0]), seen[1], z)


def _with_error(steps: Steps, fp_squares: Floats) -> tuple[float, float]:
    """Return AP and its standard error."""
    influence = Influence.of(steps)
    between_steps = fp_squares - np.append(fp_squares[1:], 0.0)
    variance = (steps.positives.squared() * influence.of_positive**2).sum()
    variance += (between_steps * influence.of_negative**2).sum()
    return steps.mean(steps.precision()), math.sqrt(variance)


def _on_logit_scale(value: Floats, error: Floats, z: float) -> Floats:
    """Return a ratio moved by so many standard errors."""
    odds = value * np.exp(np.clip(z * error / (value * (1 - value)), -700, 700))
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

    def beside(self, other: "Sampled", ratio: float) -> "Sampled":
        """Take one more row to weigh `ratio` times what the other class's do at the same scores."""
        weights = np.where(np.greater(other.squares, 0), ratio * other.row_weight(), 0)
        return self._replace(typical_weight=np.where(weights > 0, weights, self.typical_weight))


def ratio_interval(
    hits: Sampled, misses: Sampled, z: float, design_effect: Floats | float = 1.0
) -> tuple[Floats, Floats]:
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
        (fewest_hits, most_misses), (fewest_misses, most_hits) = (
            least(hits, misses),
            least(misses, hits),
        )
        return fewest_hits / (fewest_hits + most_misses), most_hits / (most_hits + fewest_misses)


def _fewest(count: Floats, rows: Floats, z: float) -> Floats:
    """Return the lower limit of the expected value of a count among `rows`."""
    spread = z * np.sqrt(count * (rows - count) / rows + z * z / 4)
    wilson = count * count / (count + z * z / 2 + spread)
    # Wilson's limit is too high for counts up to 3. Those take the one-sided Poisson limit, in
    # Byar's approximation.
    normal = NormalDist()
    one_sided = -normal.inv_cdf(2 * normal.cdf(-z))
    poisson = count * np.maximum(1 - 1 / (9 * count) - one_sided / (3 * np.sqrt(count)), 0) ** 3
    return np.where(count < 3.5, np.fmin(wilson, poisson), wilson)
