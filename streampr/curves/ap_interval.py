"""The confidence interval of average precision, for `CurveTable`.

The variance comes from the rows' `Influence`, and the interval is taken on the logit scale. But a
variance knows only the rows that were drawn, and a row that was not drawn could lower AP by much.
So the lower limit allows for such *unseen* rows too, and `UnseenWeights` says what they weigh.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streampr.curves.intervals import Influence, Intervals, RowWeights
from streampr.curves.segments import Segments
from streampr.curves.steps import Steps
from streampr.curves.tallies import RunsTable
from streampr.inputs.arrays import Array, Floats

_BANDS = 16
"""The classes' weights are compared in so many bands of scores.

More bands would match the scores more closely, but leave fewer rows in each.
"""
_EQUAL_WEIGHTS = 1e-6
"""A weight that exceeds another by a smaller share is taken to differ only by rounding."""
_LARGEST_EXPONENT = 700
"""`exp` overflows a little above 709."""


class UnseenWeights(NamedTuple):
    """What a row that was not drawn might weigh, for each curve. It may vary by class and score."""

    ratio: Floats
    """A positive's weight over that of a negative with a similar score."""
    top_positive: Floats
    """The weight of a positive among the highest scores."""
    hidden_positive: Floats
    """What a positive among the bulk of the negatives would weigh, beyond a typical positive."""

    @staticmethod
    def from_rows(
        steps: Steps, positives: RunsTable, negatives: RunsTable, typical: RowWeights
    ) -> "UnseenWeights":
        """Estimate the weights from bands of scores, or else take those of the whole classes.

        `ratio` is the median over the bands that have rows of both classes.
        """
        overall_ratio = typical.positive / typical.negative
        has_positives = steps.segments.sizes > 0
        is_weighted = positives.is_weighted or negatives.is_weighted
        if not (is_weighted and has_positives.any()):
            return UnseenWeights(
                ratio=overall_ratio,
                top_positive=typical.positive,
                hidden_positive=np.zeros(len(overall_ratio)),
            )

        # These four arrays have the axes (curve, band), with the lowest band first.
        band_lows = _band_lows(steps)
        positive_weights = _weights_in_bands(positives, band_lows)
        negative_weights = _weights_in_bands(negatives, band_lows)
        has_both = (positive_weights > 0) & (negative_weights > 0)
        with np.errstate(all="ignore"):
            band_ratios = np.where(has_both, positive_weights / negative_weights, np.nan)

        has_no_overflow = (np.isfinite(band_ratios) == has_both).all(axis=1)
        is_usable = has_positives & ~np.isnan(overall_ratio) & has_no_overflow
        ratio = np.where(is_usable & has_both.any(axis=1), _medians(band_ratios), overall_ratio)
        excess_among_negatives = ratio * typical.negative - typical.positive * (1 + _EQUAL_WEIGHTS)
        top_weights = positive_weights[:, -1]
        return UnseenWeights(
            ratio=ratio,
            top_positive=np.where(is_usable & (top_weights > 0), top_weights, typical.positive),
            hidden_positive=np.where(is_usable, np.maximum(excess_among_negatives, 0.0), 0.0),
        )


def _band_lows(steps: Steps) -> Array:
    """Return the scores of `_BANDS` evenly spaced steps of each curve, as one flat array.

    A step that comes twice leaves an empty band. A curve without steps gets a neighbour's score.
    """
    places = np.outer(steps.segments.sizes, np.arange(_BANDS)) // _BANDS
    places += steps.segments.starts[:, None]
    return steps.positives.scores.take(places.ravel(), mode="clip")


def _weights_in_bands(rows: RunsTable, band_lows: Array) -> Floats:
    """Return the typical weight, Σw² / Σw, by curve and band, or NaN in a band without rows."""
    segments = Segments.equal(len(rows.totals), _BANDS)
    mass_from_low = rows.mass_above(band_lows, segments, inclusive=True)
    squares_from_low = rows.squared.mass_above(band_lows, segments, inclusive=True)
    with np.errstate(all="ignore"):
        mass = mass_from_low - segments.following(mass_from_low)
        squares = squares_from_low - segments.following(squares_from_low)
        weights = squares / mass
    return weights.reshape(-1, _BANDS)


def _medians(values: Floats) -> Floats:
    """Return the median of each row, without its NaNs. `np.nanmedian` would loop in Python."""
    counts = np.count_nonzero(~np.isnan(values), axis=1)
    ascending = np.sort(values, axis=1)  # NaN sorts last.
    rows = np.arange(len(values))
    medians: Floats = ascending[rows, (counts - 1) // 2] / 2 + ascending[rows, counts // 2] / 2
    return medians


class _APWithError(NamedTuple):
    """Each curve's AP and its standard error, for independent rows."""

    value: Floats
    error: Floats


@np.errstate(all="ignore")
def average_precision_interval(
    steps: Steps, fp_squares: Floats, unseen: UnseenWeights, z: float, design_effect: Floats
) -> Intervals:
    """Return each curve's interval, given the negatives' squared weights at or above each step."""
    effective_z = z * np.sqrt(design_effect)
    estimate = _estimate(steps, fp_squares)
    high = _moved_on_logit_scale(estimate, effective_z)
    cautious = _estimate_with_unseen_negative(steps, fp_squares, unseen, design_effect)
    low = _lower_limit(cautious, effective_z)
    if not np.count_nonzero(unseen.hidden_positive):
        return Intervals(low, high)

    # Where low scores weigh more, positives may be unseen among them. Their number is taken at the
    # Poisson limit for a count of zero, which is -ln(tail), and their precision as 0.
    hidden_mass = -math.log(NormalDist().cdf(-z)) * unseen.hidden_positive * design_effect
    loss = estimate.value * hidden_mass / (steps.totals + hidden_mass)
    # The margin and this loss add as independent errors do, but to no more than both in full.
    as_independent = estimate.value - np.hypot(estimate.value - low, loss)
    in_full = low * (1 - loss / estimate.value)
    return Intervals(np.where(hidden_mass > 0, np.maximum(as_independent, in_full), low), high)


def _estimate(steps: Steps, fp_squares: Floats) -> _APWithError:
    """Return AP and its standard error, given the negatives' squares at or above each step."""
    influence = Influence.from_steps(steps)
    squares_between_steps = fp_squares - steps.segments.following(fp_squares)
    variance = influence.variance(steps.positives.squared(), squares_between_steps)
    return _APWithError(value=influence.average_precision, error=np.sqrt(variance))


def _estimate_with_unseen_negative(
    steps: Steps, fp_squares: Floats, unseen: UnseenWeights, design_effect: Floats
) -> _APWithError:
    """Return AP and its standard error, as if one more negative had been drawn near the top.

    Few negatives are seen among the top scores, and often none. The added negative is scored as a
    random positive is, so it lies at or above a step with a chance of that step's recall. It counts
    `design_effect` times. Of what it weighs beyond a positive, as after down-sampling, half goes
    above all scores.
    """
    at_steps = steps.segments.repeat
    negative_weight = unseen.top_positive / unseen.ratio
    base_weight = np.minimum(unseen.top_positive, negative_weight)
    excess_weight = np.maximum(negative_weight - unseen.top_positive, 0)

    base_mass = at_steps(base_weight) * steps.recall()
    fp = steps.fp + at_steps(design_effect) * base_mass + at_steps(excess_weight / 2)
    added_squares = at_steps(design_effect * base_weight) * base_mass
    added_squares += at_steps(excess_weight * excess_weight / 2)
    return _estimate(steps._replace(fp=fp), fp_squares + added_squares)


def _lower_limit(estimate: _APWithError, z: Floats) -> Floats:
    """Return the higher of two lower limits: that on the logit scale, and that for an AP near 1.

    Near 1, the logit scale is far too wide, and 1 - AP is a sum over a few rows. That sum is taken
    as gamma. By Wilson and Hilferty's approximation, its upper limit is (1 - AP) (1 - s² + z s)³,
    where s = error / (3 (1 - AP)).
    """
    shortfall = 1 - estimate.value
    s = np.where(estimate.value < 1, estimate.error / (3 * shortfall), 0.0)
    cube_root = np.maximum(1 - s * s + z * s, 1)
    near_one = 1 - shortfall * cube_root * cube_root * cube_root
    limit: Floats = np.fmax(_moved_on_logit_scale(estimate, -z), near_one)
    return limit


def _moved_on_logit_scale(estimate: _APWithError, z: Floats) -> Floats:
    """Return AP with z standard errors added to its logit. An AP of 0 or 1 stays as it is.

    By the delta method, the logit's standard error is error / (AP (1 - AP)).
    """
    value = estimate.value
    shift = z * estimate.error / (value * (1 - value))
    scaled = value * np.exp(shift.clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT))
    return np.where((value > 0) & (value < 1), scaled / (scaled + (1 - value)), value)
