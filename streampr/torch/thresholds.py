"""A curve's points, with thresholds that flag the rows that the points were counted from.

Logits are ranked as they are, and their thresholds are reported after a sigmoid, which is where
torchmetrics puts them. A sigmoid makes some scores equal, and no threshold can then part those.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from streampr.curves.curve import Curve
from streampr.inputs.arrays import Array, Bools, Floats
from streampr.inputs.errors import InputError

_NOTABLE_LOSS = 0.001
_SIGMOID_ERROR = 4
"""In units of the last place. torch's sigmoid rounds a score differently in different tensors."""
_AS_THEY_ARE = "Give `normalization=None` to have thresholds on the scale of the scores."


class ThresholdCounts(NamedTuple):
    """Thresholds from the strictest on, and the positives and the negatives that each flags."""

    thresholds: Array
    tp: Floats
    fp: Floats

    def where(self, index: Array) -> "ThresholdCounts":
        return ThresholdCounts(*(column[index] for column in self))

    def average_precision(self) -> float:
        gains = np.diff(self.tp, prepend=0) / self.tp[-1]
        return float(gains @ (self.tp / (self.tp + self.fp)))


def leaves_unit_interval(curve: Curve) -> bool:
    """Say whether some score lies outside [0, 1], so that the scores are no probabilities."""
    below, above = curve.point_at(0.0), curve.point_at(1.0, inclusive=False)
    return not curve.lower_is_positive and bool(below.fn or below.tn or above.tp or above.fp)


def logit(probabilities: Floats) -> Floats:
    return torch.tensor(probabilities, device="cpu").clamp(0, 1).logit().numpy()


def on_grid(curve: Curve, grid: Floats, sigmoid: bool) -> ThresholdCounts:
    """Return the points at given thresholds, from the last of those to the first."""
    if sigmoid and (grid.min() < 0 or grid.max() > 1):
        cause = "The scores are taken for logits, and no sigmoid reaches thresholds outside [0, 1]."
        raise InputError(cause, _AS_THEY_ARE)
    order = grid.argsort()
    cuts, back = (logit(grid) if sigmoid else grid)[order], order.argsort()[::-1]
    tp, fp = (runs.mass_above(cuts, inclusive=True)[back] for runs in curve.runs)
    return ThresholdCounts(_narrowed(grid)[::-1], tp, fp)


def at_every_score(curve: Curve, sigmoid: bool) -> ThresholdCounts:
    """Return every point that a threshold can reach."""
    scores = _narrowed(curve.thresholds)
    if not sigmoid:
        return ThresholdCounts(scores, curve.tp, curve.fp)
    thresholds, reachable = _after_sigmoid(scores, np.append(scores, math.nan)[1:])
    return ThresholdCounts(thresholds, curve.tp, curve.fp).where(reachable)


def at_positives(curve: Curve, sigmoid: bool) -> tuple[ThresholdCounts, Bools]:
    """Return the points where recall rises, in O(p log n), and which a threshold can reach."""
    steps = curve.steps
    scores = steps.positives.scores
    if sigmoid:
        below = np.full(len(scores), math.nan)
        for tally in (tally for runs in curve.runs for tally in runs.tallies):
            at = tally.scores.searchsorted(scores)
            below = np.fmax(below, np.where(at > 0, tally.scores[at - 1], math.nan))
        thresholds, reachable = _after_sigmoid(*_narrowed(np.stack([scores, below])))
    else:
        thresholds, reachable = _narrowed(curve.sign * scores), np.ones(len(scores), bool)
    return ThresholdCounts(thresholds[::-1], steps.tp[::-1], steps.fp[::-1]), reachable[::-1]


def from_nothing(points: ThresholdCounts, curve: Curve, sigmoid: bool) -> ThresholdCounts:
    """Put first the point that flags nothing. Its threshold is 1, unless a score reaches that."""
    tops = [tally.scores[-1] for runs in curve.runs for tally in runs.tallies]
    top = _narrowed(np.array([max(tops, default=0.0)])).astype(points.thresholds.dtype)
    top = _sigmoid(top) if sigmoid else top
    first = curve.sign * np.maximum(np.nextafter(top, math.inf), 1)
    return ThresholdCounts(
        np.append(first, points.thresholds), *(np.append(0.0, n) for n in points[1:])
    )


def require_little_loss(exact: float, reachable: float) -> None:
    """Raise if a figure is notably worse among the points that thresholds can reach."""
    if abs(exact - reachable) > _NOTABLE_LOSS:
        raise InputError(
            "Some scores lie outside [0, 1], so thresholds are given after a sigmoid. That makes "
            f"different scores equal, and a figure of {exact:.4g} would become {reachable:.4g}.",
            _AS_THEY_ARE,
        )


def _after_sigmoid(scores: Array, below: Array) -> tuple[Array, Bools]:
    """Return thresholds, and whether each leaves out the score `below` (NaN where there is none).

    Where there is room, a threshold lies a little under its score's sigmoid.
    """
    high, low = _sigmoid(scores), _sigmoid(below.astype(scores.dtype))
    safe = np.fmax(high * (1 - _SIGMOID_ERROR * np.finfo(high.dtype).eps), (high + low) / 2)
    return np.where(safe <= low, high, safe), ~(high <= low)


def _sigmoid(scores: Array) -> Array:
    return torch.tensor(scores, device="cpu").sigmoid().numpy()


def _narrowed(scores: Array) -> Array:
    """Return the scores as float32, if that rounds none of them."""
    with np.errstate(over="ignore"):
        narrow = scores.astype(np.float32)
    return narrow if np.array_equal(narrow, scores, equal_nan=True) else scores
