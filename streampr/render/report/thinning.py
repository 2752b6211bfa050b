"""Which of a curve's points a page holds: all of them, or those that a reader may ask for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from streampr.curves.choice import ROUNDING
from streampr.curves.curve import Curve
from streampr.inputs.arrays import Bools, Floats, Indices

_DECADES = 4
_OPTIMA = 400
"""So many of the points that can be best are kept, however few are allowed."""


@dataclass(frozen=True)
class Thinning:
    curve: Curve
    asked: Sequence[float]
    """Thresholds that have to be exact."""
    periods: float
    """What a budget for each period is multiplied by."""

    @cached_property
    def caught(self) -> Floats:
        """What the cost of a miss applies to, at each point."""
        curve = self.curve
        if curve.amounts is None:
            return curve.tp
        return curve.amounts.mass_above(curve.sign * curve.thresholds[::-1], inclusive=True)[::-1]

    @cached_property
    def rises(self) -> Bools:
        """The points at which recall rises. Any of them may be best for several goals at once."""
        return _gains(self.curve.tp)

    @cached_property
    def optima(self) -> Bools:
        """The points that can be best for a minimum, for an F-beta or for a pair of costs."""
        tp, fp = self.curve.tp, self.curve.fp
        best = _can_be_best(tp, fp)
        return best if self.caught is tp else best | _can_be_best(self.caught, fp)

    def kept(self, most: int) -> Indices:
        """Return the places of about so many points at most, ascending."""
        curve = self.curve
        count, sign = len(curve.thresholds), curve.sign
        if count <= most:
            return np.arange(count)
        best = np.flatnonzero(self.rises if self.rises.sum() < most else self.optima)
        shares = np.linspace(0, 1, min(most // 8 + 2, 2000))
        spread = np.append(*(mass.searchsorted(shares * mass[-1]) for mass in (curve.tp, curve.fp)))
        # A typed threshold or budget is known to be exact if the points on both its sides are kept.
        thresholds, budgets = self._likely(most, spread.clip(max=count - 1))
        ends = np.append(
            (-sign * curve.thresholds).searchsorted(
                -sign * np.append(thresholds, self.asked), "right"
            ),
            (curve.tp + curve.fp).searchsorted(budgets * (1 + ROUNDING), "right"),
        )
        top = np.arange(most // 8 + 1)  # Most budgets end here.
        best = best[:: len(best) // max(most, _OPTIMA) + 1]
        kept = np.concatenate([top, best, spread, ends - 1, ends, [count - 1]])
        return np.unique(kept.clip(0, count - 1))

    def _likely(self, most: int, typical: Indices) -> tuple[Floats, Floats]:
        """Return the round thresholds and budgets that there is room for."""
        if most < 100:
            return np.empty(0), np.empty(0)
        curve, digits = self.curve, 3 if most >= 20_000 else 2 if most >= 1000 else 1
        largest = np.quantile(np.minimum(np.abs(curve.thresholds[typical]), 1e20), 0.9)
        rounds = _round_numbers(_decade(largest), digits, _DECADES)
        budgets = _round_numbers(_decade(curve.positives + curve.negatives), digits, 2 * _DECADES)
        return (
            np.concatenate([rounds, -rounds, (1 - rounds).round(12)]),
            np.append(budgets, budgets * self.periods),
        )


def _gains(total: Floats) -> Bools:
    return total > np.append(0, total[:-1])[: len(total)]


def _can_be_best(gain: Floats, fp: Floats) -> Bools:
    """Return the points that gain something, and that no later one beats in false alarms a gain."""
    precision = gain / np.maximum(gain + fp, 1e-300)
    best_later = np.maximum.accumulate(precision[::-1])[::-1]
    return _gains(gain) & (precision >= best_later * (1 - 1e-12))


def _decade(value: float) -> int:
    return math.ceil(math.log10(min(max(value, 1e-15), 1e20)))


@cache
def _round_numbers(decade: int, digits: int, decades: int) -> Floats:
    """Return the numbers that have so many digits, in some powers of ten up to 10 ** decade."""
    powers = range(decade - decades + 1 - digits, decade + 1 - digits)
    mantissas = range(10 ** (digits - 1), 10**digits + 1)
    return np.array([0.0, *(float(f"{m}e{power}") for power in powers for m in mantissas)])
