"""A curve's points, with thresholds that flag the rows that the points were counted from.

`pointwise.py` gets its points here. Logits are ranked as they are, but with `sigmoid=True` their
thresholds are reported after a sigmoid, which is where torchmetrics puts them. A sigmoid rounds
some scores to the same value, and no threshold can then part those. A point is *reachable* if some
threshold flags exactly its rows.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from streampr.curves.curve import Curve
from streampr.inputs.arrays import Array, Bools, Floats
from streampr.inputs.errors import InputError

_NOTABLE_LOSS = 0.001
"""How much a figure may change for lack of the unreachable points, as the manual promises.

A smaller limit would refuse more models, for differences that are seldom read.
"""
_SIGMOID_ERROR = 4
"""In units of the last place. torch's sigmoid rounds a score differently in different tensors."""
_REMEDY = "Give `normalization=None` to have thresholds on the scale of the scores."


class ThresholdCounts(NamedTuple):
    """Thresholds, and the mass of the positives and of the negatives that each flags."""

    thresholds: Array
    tp: Floats
    fp: Floats

    def take(self, index: Array) -> "ThresholdCounts":
        """Return the points that a mask or some indices select."""
        return ThresholdCounts(self.thresholds[index], self.tp[index], self.fp[index])

    def average_precision(self) -> float:
        """Return the sum of (gain in recall) * precision. The strictest point must come first."""
        recall_gains = np.diff(self.tp, prepend=0) / self.tp[-1]
        precision = self.tp / (self.tp + self.fp)
        return float(recall_gains @ precision)


def leaves_unit_interval(curve: Curve) -> bool:
    """Say whether some score lies outside [0, 1], so that the scores may be logits.

    The answer is always no for a curve on which lower scores mean positive.
    """
    at_zero = curve.point_at(0.0)
    above_one = curve.point_at(1.0, inclusive=False)
    has_rows_outside = bool(at_zero.fn or at_zero.tn or above_one.tp or above_one.fp)
    return has_rows_outside and not curve.lower_is_positive


def logit(probabilities: Floats) -> Floats:
    """Return log(p / (1 - p)), which is infinite at 0 and 1 and beyond them."""
    return torch.tensor(probabilities, device="cpu").clamp(0, 1).logit().numpy()


def points_on_grid(curve: Curve, grid: Floats, *, sigmoid: bool) -> ThresholdCounts:
    """Return the points at the given thresholds, in the reverse of the grid's own order."""
    if sigmoid and (grid.min() < 0 or grid.max() > 1):
        cause = "The scores are taken for logits, and no sigmoid reaches thresholds outside [0, 1]."
        raise InputError(cause, _REMEDY)
    cuts = logit(grid) if sigmoid else grid
    ascending = grid.argsort()
    sorted_cuts = cuts[ascending]
    to_reversed_grid = ascending.argsort()[::-1]
    positives, negatives = curve.runs
    return ThresholdCounts(
        thresholds=_narrowed(grid)[::-1],
        tp=positives.mass_above(sorted_cuts, inclusive=True)[to_reversed_grid],
        fp=negatives.mass_above(sorted_cuts, inclusive=True)[to_reversed_grid],
    )


def reachable_points(curve: Curve, *, sigmoid: bool) -> ThresholdCounts:
    """Return every reachable point, the strictest first."""
    scores = _narrowed(curve.thresholds)
    if not sigmoid:
        return ThresholdCounts(scores, curve.tp, curve.fp)
    next_lower = np.append(scores, math.nan)[1:]
    thresholds, is_reachable = _thresholds_after_sigmoid(scores, next_lower)
    return ThresholdCounts(thresholds, curve.tp, curve.fp).take(is_reachable)


def points_at_positives(curve: Curve, *, sigmoid: bool) -> tuple[ThresholdCounts, Bools]:
    """Return the points where recall rises, the strictest first, and which of them are reachable.

    This takes O(p log n) for p positives, and does not build the whole curve.
    """
    steps = curve.steps
    scores = steps.positives.scores  # They ascend.
    if sigmoid:
        # The two are narrowed together, so that they get the same type.
        scores, next_lower = _narrowed(np.stack([scores, _next_lower_scores(curve, scores)]))
        thresholds, is_reachable = _thresholds_after_sigmoid(scores, next_lower)
    else:
        thresholds = _narrowed(curve.sign * scores)
        is_reachable = np.ones(len(scores), bool)
    points = ThresholdCounts(thresholds[::-1], steps.tp[::-1], steps.fp[::-1])
    return points, is_reachable[::-1]


def with_empty_point(points: ThresholdCounts, curve: Curve, *, sigmoid: bool) -> ThresholdCounts:
    """Return the points after a first that flags nothing, as a ROC curve has them.

    Its threshold is 1 or, if a score reaches 1, the next number above the highest score.
    """
    highest_of_tallies = [tally.scores[-1] for runs in curve.runs for tally in runs.tallies]
    highest = np.array([max(highest_of_tallies, default=0.0)])
    highest = _narrowed(highest).astype(points.thresholds.dtype)
    if sigmoid:
        highest = _sigmoid(highest)
    threshold = curve.sign * np.maximum(np.nextafter(highest, math.inf), 1)
    return ThresholdCounts(
        thresholds=np.append(threshold, points.thresholds),
        tp=np.append(0.0, points.tp),
        fp=np.append(0.0, points.fp),
    )


def require_little_loss(exact: float, reachable: float) -> None:
    """Raise if a figure of all points differs notably from that of the reachable points."""
    if abs(exact - reachable) > _NOTABLE_LOSS:
        raise InputError(
            "Some scores lie outside [0, 1], so thresholds are given after a sigmoid. That makes "
            f"different scores equal, and a figure of {exact:.4g} would become {reachable:.4g}.",
            _REMEDY,
        )


def _next_lower_scores(curve: Curve, scores: Array) -> Floats:
    """Return the curve's highest score below each of the given scores, or NaN if it has none."""
    next_lower = np.full(len(scores), math.nan)
    for runs in curve.runs:
        for tally in runs.tallies:
            count_below = tally.scores.searchsorted(scores)
            in_tally = np.where(count_below > 0, tally.scores[count_below - 1], math.nan)
            next_lower = np.fmax(next_lower, in_tally)
    return next_lower


def _thresholds_after_sigmoid(scores: Array, next_lower: Array) -> tuple[Array, Bools]:
    """Return a threshold that flags each score's sigmoid, and whether it leaves out the next lower.

    The user's own sigmoid may round a score down. So a threshold lies `_SIGMOID_ERROR` units below
    the score's sigmoid, but at most halfway to the next lower. `next_lower` is NaN at the lowest.
    """
    high = _sigmoid(scores)
    low = _sigmoid(next_lower.astype(scores.dtype))
    relative_error = _SIGMOID_ERROR * np.finfo(high.dtype).eps
    with_margin = np.fmax(high * (1 - relative_error), (high + low) / 2)
    has_no_room = with_margin <= low
    thresholds = np.where(has_no_room, high, with_margin)
    is_reachable = ~(high <= low)  # Unlike `high > low`, this is true where `low` is NaN.
    return thresholds, is_reachable


def _sigmoid(scores: Array) -> Array:
    """Return torch's sigmoid, which rounds as the user's does, in the type of the scores."""
    return torch.tensor(scores, device="cpu").sigmoid().numpy()


def _narrowed(scores: Array) -> Array:
    """Return the scores as float32 if that rounds none of them, and otherwise as they are."""
    with np.errstate(over="ignore"):
        narrow = scores.astype(np.float32)
    return narrow if np.array_equal(narrow, scores, equal_nan=True) else scores
