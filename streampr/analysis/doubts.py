"""Warnings about a curve that is right, and may say less than it seems to."""

import math
from collections.abc import Sequence

from streampr.curves.curve import NOTABLE_OPTIMISM, Curve
from streampr.curves.units import FEW_BUCKETS
from streampr.notes import caution, warn

_REVERSED_BELOW = 0.4
_WIDE_BOUNDS = 1e-3


def warn_about(curve: Curve, rows: int, parts: Sequence[Curve] = ()) -> None:
    """Warn about the curve of all rows, and about those of its groups or classes."""
    if curve.positives and not curve.negatives:
        caution("There are no negatives, so AP and precision are 1 for any model.")
    if _looks_reversed(curve, rows):
        change = "leave out" if curve.lower_is_positive else "give"
        caution(
            f"ROC AUC is {curve.roc_auc:.2f}, well below chance. If the scores run the other way, "
            f"{change} `lower_is_positive=True`. If they are another class's, name it with "
            "`pos_label=`."
        )
    if curve.unit_sums and 0 < curve.unit_sums.buckets < FEW_BUCKETS:
        warn("The positives come from under about 30 units, so the intervals are rough.")
    if curve.is_down_sampled:
        cause = "few negatives were sampled near the top, so"
        if curve.optimism > NOTABLE_OPTIMISM:
            warn(
                f"{cause.capitalize()} AP may be too high, by {curve.optimism:.2g} or so. "
                "Go by its interval."
            )
        if count := sum(part.optimism > NOTABLE_OPTIMISM for part in parts):
            warn(f"In {count:,} of the groups {cause} AP may be too high. Go by the intervals.")
    widest = max((curve, *parts), key=_width_of_bounds)
    if (width := _width_of_bounds(widest)) > _WIDE_BOUNDS:
        first, last = widest.worst_bin
        caution(
            f"Binning leaves AP uncertain by {width:.2g}, most of all in the bin of scores from "
            f"{first!r} to {last!r}. Replay the logs exactly, or with that bin's commonest score "
            "among the `thresholds=`. If no score is common, a higher `resolution=` helps."
        )


def _width_of_bounds(curve: Curve) -> float:
    low, high = curve.average_precision_bounds
    return high - low if curve.positives > 0 else 0.0


def _looks_reversed(curve: Curve, rows: int) -> bool:
    """Say whether ROC AUC is well below one half, and further than chance would put it."""
    if curve.has_missed or not (curve.positives > 0 and curve.negatives > 0):
        return False
    steps = curve.steps
    if 1 - steps.mean(steps.fp / curve.negatives) >= _REVERSED_BELOW:  # Ties count as losses here.
        return False
    share = curve.positives / (curve.positives + curve.negatives)
    noise = math.sqrt(1 / (12 * rows * share * (1 - share)))
    return curve.roc_auc < min(_REVERSED_BELOW, 0.5 - 2 * noise)
