"""The curves that stand for an accumulator and for its groups, and what they may warn of."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

from streampr.accumulators import protocol
from streampr.accumulators.base import Accumulator
from streampr.curves.curve import (
    NOTABLE_OPTIMISM,
    Curve,
    optimism,
    steps_of,
    unit_sums,
    with_negatives_times,
)
from streampr.curves.units import FEW_BUCKETS
from streampr.inputs.errors import InputError, shown
from streampr.inputs.keys import Key

_REVERSED_BELOW = 0.4


def single_curve(pr: Accumulator, negative_rate: float | None) -> Curve:
    """Return the one curve that stands for an accumulator, rescaled if a rate is given."""
    if not isinstance(pr, Accumulator):
        remedy = "Give the accumulator itself, or what streampr.load() returns."
        raise InputError(f"Expected an accumulator, not {shown(pr)}.", remedy)
    if protocol.traits(pr).classes:
        raise InputError("This needs an accumulator of two classes, and that one has several.")
    if negative_rate is None and (recorded := protocol.origin(pr).get("negative_rate", 1)) < 1:
        warnings.warn(
            f"The state was saved from a log that kept {recorded:g} of its negatives, so AP and "
            "precision read too high. Correct them with `negative_rate=`.",
            stacklevel=3,
        )
    curve = pr.curve()
    if (units := unit_sums(curve)) and 0 < units.buckets < FEW_BUCKETS:
        message = "The positives come from under about 30 units, so the intervals are rough."
        warnings.warn(message, stacklevel=3)
    return curve if negative_rate is None else curve.rescaled(negative_rate=negative_rate)


def group_curves(pr: Any, negative_rate: float | None) -> Iterator[tuple[Key, Accumulator, Curve]]:
    """Yield each group's key, accumulator and curve, with one warning for all that are rescaled."""
    optimistic = 0
    for key, member in pr.items():
        curve = rescaled_quietly(member.curve(), negative_rate)
        optimistic += (negative_rate or 1) < 1 and optimism(curve) > NOTABLE_OPTIMISM
        yield key, member, curve
    if optimistic:
        message = f"In {optimistic:,} of the groups few negatives were sampled near the top, so"
        warnings.warn(f"{message} AP may be too high. Go by the intervals.", stacklevel=2)


def rescaled_quietly(curve: Curve, negative_rate: float | None) -> Curve:
    return with_negatives_times(curve, 1 / negative_rate) if negative_rate else curve


def looks_reversed(curve: Curve, rows: int) -> bool:
    """Say whether ROC AUC is well below one half, and further than chance would put it."""
    if not curve.positives or not curve.negatives:
        return False
    steps = steps_of(curve)
    if 1 - steps.mean(steps.fp / curve.negatives) >= _REVERSED_BELOW:  # Ties count as losses here.
        return False
    share = curve.positives / (curve.positives + curve.negatives)
    noise = math.sqrt(1 / (12 * rows * share * (1 - share)))
    return curve.roc_auc < min(_REVERSED_BELOW, 0.5 - 2 * noise)
