"""The curves that stand for an accumulator and for its groups, and what they may warn of."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

from streampr.accumulators.base import Accumulator
from streampr.curves.curve import (
    NOTABLE_OPTIMISM,
    Curve,
)
from streampr.curves.point import OperatingPoint
from streampr.curves.units import FEW_BUCKETS
from streampr.inputs.errors import InputError, shown
from streampr.inputs.keys import Key

_REVERSED_BELOW = 0.4
_NOTABLE_DOUBT = 0.005
"""In precision or recall. A point that binning leaves less open is given, and marked as inexact."""


def single_curve(pr: Accumulator, negative_rate: float | None) -> Curve:
    """Return the one curve that stands for an accumulator, rescaled if a rate is given."""
    if not isinstance(pr, Accumulator):
        remedy = "Give the accumulator itself, or what streampr.load() returns."
        raise InputError(f"Expected an accumulator, not {shown(pr)}.", remedy)
    if pr.traits.classes:
        raise InputError("This needs an accumulator of two classes, and that one has several.")
    if negative_rate is None and (recorded := pr.origin.get("negative_rate", 1)) < 1:
        warnings.warn(
            f"The state was saved from a log that kept {recorded:g} of its negatives, so AP and "
            "precision read too high. Correct them with `negative_rate=`.",
            stacklevel=3,
        )
    curve = pr.curve()
    if (units := curve.unit_sums) and 0 < units.buckets < FEW_BUCKETS:
        message = "The positives come from under about 30 units, so the intervals are rough."
        warnings.warn(message, stacklevel=3)
    return curve if negative_rate is None else curve.rescaled(negative_rate=negative_rate)


def group_curves(pr: Any, negative_rate: float | None) -> Iterator[tuple[Key, Accumulator, Curve]]:
    """Yield each group's key, accumulator and curve, with one warning for all that are rescaled."""
    optimistic = 0
    for key, member in pr.items():
        curve = rescaled_quietly(member.curve(), negative_rate)
        optimistic += (negative_rate or 1) < 1 and curve.optimism > NOTABLE_OPTIMISM
        yield key, member, curve
    if optimistic:
        message = f"In {optimistic:,} of the groups few negatives were sampled near the top, so"
        warnings.warn(f"{message} AP may be too high. Go by the intervals.", stacklevel=2)


def rescaled_quietly(curve: Curve, negative_rate: float | None) -> Curve:
    return curve.with_negatives_times(1 / negative_rate) if negative_rate else curve


def looks_reversed(curve: Curve, rows: int) -> bool:
    """Say whether ROC AUC is well below one half, and further than chance would put it."""
    if not curve.positives or not curve.negatives:
        return False
    steps = curve.steps
    if 1 - steps.mean(steps.fp / curve.negatives) >= _REVERSED_BELOW:  # Ties count as losses here.
        return False
    share = curve.positives / (curve.positives + curve.negatives)
    noise = math.sqrt(1 / (12 * rows * share * (1 - share)))
    return curve.roc_auc < min(_REVERSED_BELOW, 0.5 - 2 * noise)


def point_at(curve: Curve, threshold: float, inclusive: bool = True) -> OperatingPoint:
    """Return the point at a threshold, or refuse if a bin leaves its figures in real doubt."""
    point = curve.at(threshold, inclusive=inclusive)
    ranges = ranges_at(curve, point)
    if any(high - low > _NOTABLE_DOUBT for low, high in ranges.values()):
        spans = (f"{name} from {low:.3g} to {high:.3g}" for name, (low, high) in ranges.items())
        raise InputError(
            f"The threshold {threshold!r} lies inside a bin of the state, whose rows cannot be "
            f"told apart. They allow any {' and any '.join(spans)}.",
            f"Replay the logs with `thresholds={threshold!r}`, which keeps that threshold exact, "
            "or with more `memory=`.",
        )
    return point


def ranges_at(curve: Curve, point: OperatingPoint) -> dict[str, tuple[float, float]]:
    """Return the least and the most that precision and recall can be, in any order within a bin."""
    without, within = curve.points_around(point)
    precision = point.precision, point.precision
    if not point.exact:  # At worst, the bin's negatives are all flagged and its positives are not.
        least = without.tp / (without.tp + within.fp) if without.tp or within.fp else 1.0
        precision = least, within.tp / (within.tp + without.fp or 1)
    return {"precision": precision, "recall": (without.recall, within.recall)}
