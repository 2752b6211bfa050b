"""The points of the curves that a page holds: all of them, or those that a reader may ask for."""

import base64
import math
import zlib
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from streampr.curves.curve import Curve
from streampr.inputs.arrays import Bools, Floats, Indices

_POINTS_OF_ALL_ROWS = 120_000
_POINTS_OF_THE_PARTS = 240_000
_FEWEST_POINTS = 100
_DECADES = 4


def packed(whole: Curve, parts: Sequence[Curve], asked: Sequence[float]) -> dict[str, Any]:
    """Return the curves for points.js. Every one is exact at the thresholds in `asked`."""
    share = max(_POINTS_OF_THE_PARTS // max(len(parts), 1), _FEWEST_POINTS)
    sizes = [_POINTS_OF_ALL_ROWS, *[min(share, _POINTS_OF_ALL_ROWS)] * len(parts)]
    views, tables = [], []
    for curve, most in zip([whole, *parts], sizes, strict=True):
        amounts, signed = curve.amounts, curve.sign * curve.thresholds
        caught = (
            curve.tp if amounts is None else amounts.mass_above(signed[::-1], inclusive=True)[::-1]
        )
        rises = np.diff(curve.tp, prepend=0) > 0
        best = _can_be_best(curve.tp, curve.fp) | _can_be_best(caught, curve.fp)
        kept = _kept(curve, rises if rises.sum() < most else best, most, asked)
        skipped = np.diff(kept, prepend=-1) > 1
        money = np.zeros(len(kept)) if amounts is None else caught[kept]
        columns = curve.thresholds, curve.far_ends, curve.tp, curve.fp
        tables.append(np.array([*(column[kept] for column in columns), money, skipped]))
        views.append(
            {
                "points": len(kept),
                "positives": curve.positives,
                "negatives": curve.negatives,
                "has_float32": curve.has_float32,
                "amount": amounts and amounts.total,
                "has_every_optimum": bool(best[kept].sum() == best.sum()),
                "has_every_rise": bool(rises[kept].sum() == rises.sum()),
            }
        )
    # The numbers' first bytes, then their second ones and so on, compress far better than they do.
    planes = np.hstack(tables).astype("<f8").reshape(-1, 1).view(np.uint8).T.tobytes()
    return {"views": views, "table": base64.b64encode(zlib.compress(planes, 3)).decode()}


def _kept(curve: Curve, wanted: Bools, most: int, asked: Sequence[float]) -> Indices:
    """Return the places of some points, with all that are `wanted` unless those are too many."""
    count, sign = len(curve.thresholds), curve.sign
    if count <= most:
        return np.arange(count)
    optimal = np.flatnonzero(wanted)
    stride = len(optimal) // max(most, 4 * _FEWEST_POINTS) + 1
    shares, flagged = np.linspace(0, 1, min(most // 4, 2000)), curve.tp + curve.fp
    spread = [mass.searchsorted(shares * mass[-1]) for mass in (curve.tp, curve.fp)]
    # A typed threshold or budget is known to be exact if the points on both its sides are kept.
    digits = 3 if most >= 20_000 else 2 if most >= 1000 else 1
    typical = np.abs(curve.thresholds[np.concatenate(spread).clip(max=count - 1)])
    largest = float(np.quantile(np.minimum(typical, 1e20), 0.9))
    rounds = _round_numbers(math.ceil(math.log10(max(largest, 1e-15))), digits)
    thresholds = np.concatenate([rounds, -rounds, (1 - rounds).round(12), asked])
    budgets = _round_numbers(
        math.ceil(math.log10(min(max(flagged[-1], 1e-15), 1e20))), digits, 2 * _DECADES
    )
    ends = np.append(
        (-sign * curve.thresholds).searchsorted(-sign * thresholds, "right"),
        flagged.searchsorted(budgets, "right"),
    )
    kept = np.concatenate([optimal[::stride], *spread, ends - 1, ends, [0, count - 1]])
    return np.unique(kept.clip(0, count - 1))


def _can_be_best(gain: Floats, fp: Floats) -> Bools:
    """Return the points that gain something, and that no later one beats in false alarms per gain.

    The best point for a minimum, for an F-beta or for a pair of costs is always one of them. For
    several goals at once it may be any point at which recall rises.
    """
    precision = gain / np.maximum(gain + fp, 1e-300)
    best_later = np.maximum.accumulate(precision[::-1])[::-1]
    return (np.diff(gain, prepend=0) > 0) & (precision >= best_later * (1 - 1e-12))


@cache
def _round_numbers(decade: int, digits: int, decades: int = _DECADES) -> Floats:
    """Return the numbers that have so many digits, in some powers of ten up to 10 ** decade."""
    powers = range(decade - decades + 1 - digits, decade + 1 - digits)
    mantissas = range(10 ** (digits - 1), 10**digits + 1)
    return np.array([0.0, *(float(f"{m}e{power}") for power in powers for m in mantissas)])
