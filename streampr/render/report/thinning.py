"""Which of its points a page holds of each curve: all of them, or those that a reader may ask for.

All the curves of a table are thinned at once.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from streampr.curves.choice import ROUNDING
from streampr.curves.segments import Segments
from streampr.inputs.arrays import TINY, Bools, Floats, Indices
from streampr.render.report.drawn import DrawnCurves

FEWEST_POINTS = 20
"""Each curve is allowed so many, however many curves there are."""
_DECADES = 4
_DECADES_OF_SHARES = 3
"""A budget that is a share of the rows is seldom under 0.1%."""
_OPTIMA = 400
"""So many of the points that can be best are kept, however few are allowed."""
_ROOM_FOR_ROUND_NUMBERS = 100
"""Points. A curve that is allowed fewer is exact at no round threshold or budget."""
_NONE = np.empty(0)


@dataclass(frozen=True)
class Thinning:
    curves: DrawnCurves
    asked: Sequence[float]
    """Thresholds that have to be exact."""
    periods: Floats | float
    """What a budget for each period is multiplied by, for each curve or for all."""

    @cached_property
    def rises(self) -> Indices:
        """The points at which recall rises. Any of them may be best for several goals at once."""
        return self._gains(self.curves.tp)

    @cached_property
    def optima(self) -> Indices:
        """The points that can be best for a minimum, for an F-beta or for a pair of costs."""
        best = self._can_be_best(self.curves.tp, self.rises)
        if (caught := self.curves.caught) is None:
            return best
        return np.union1d(best, self._can_be_best(caught, self._gains(caught)))

    def kept(self, most: int) -> Bools:
        """Say which points to keep, so that each curve has about so many at most."""
        segments = self.curves.segments
        is_long = segments.sizes > most
        is_kept = np.repeat(~is_long, segments.sizes)
        if not is_long.any():
            return is_kept
        long = np.flatnonzero(is_long)
        top = segments.starts[long, None] + np.arange(most // 8 + 1)  # Most budgets end here.
        spread = self._spread(most, is_long)
        for places in (top, spread, segments.ends[long] - 1, self._best(most)):
            is_kept[places] = True

        # A typed threshold or budget is known to be exact if the points on both its sides are kept.
        depths, budgets = self._likely(most, long, spread)
        for values, likely in ((self.curves.depths, depths), (self.curves.flagged, budgets)):
            sizes = np.zeros(len(segments), np.intp)
            sizes[long] = list(map(len, likely))
            queries = Segments.of_sizes(sizes)
            beyond = segments.search(values, np.concatenate(likely), queries, "right")
            is_kept[np.maximum(beyond - 1, queries.repeat(segments.starts))] = True
            is_kept[np.minimum(beyond, queries.repeat(segments.ends - 1))] = True
        return is_kept

    def _best(self, most: int) -> Indices:
        """Return a curve's rises if there is room for them, or else enough of its optima."""
        of_rises = self.curves.segments.kept(self.rises)
        has_room = of_rises.sizes < most
        of_optima = self.curves.segments.kept(self.optima)
        strides = of_optima.sizes // max(most, _OPTIMA) + 1
        ranks = of_optima.places_within()
        is_taken = of_optima.repeat(~has_room) & (ranks % of_optima.repeat(strides) == 0)
        return np.append(self.rises[of_rises.repeat(has_room)], self.optima[is_taken])

    def _spread(self, most: int, is_long: Bools) -> Indices:
        """Return a row for each long curve: the points at even shares of each class."""
        segments = self.curves.segments
        shares = np.linspace(0, 1, min(most // 8 + 2, 2000))
        queries = Segments.of_sizes(np.where(is_long, len(shares), 0))
        lasts = segments.ends[is_long] - 1
        of_classes = []
        for mass in (self.curves.tp, self.curves.fp):
            places = segments.search(mass, np.outer(mass[lasts], shares).ravel(), queries, "left")
            of_classes.append(places.reshape(len(lasts), -1))
        return np.minimum(np.hstack(of_classes), lasts[:, None])

    def _likely(
        self, most: int, curves: Indices, typical: Indices
    ) -> tuple[list[Floats], list[Floats]]:
        """Return the thresholds, as depths, and the budgets to keep exact on some curves."""
        asked = -self.curves.sign * np.array(self.asked, np.float64)
        if most < _ROOM_FOR_ROUND_NUMBERS:
            return [np.sort(asked)] * len(curves), [_NONE] * len(curves)
        digits = 3 if most >= 20_000 else 2 if most >= 1000 else 1

        @cache
        def depths(decade: int) -> Floats:
            rounds = _round_numbers(decade, digits, _DECADES)
            thresholds = np.concatenate([rounds, -rounds, (1 - rounds).round(12)])
            return np.sort(np.append(-self.curves.sign * thresholds, asked))

        def budgets(decade: int, periods: float, rows: float) -> Floats:
            rounds = _round_numbers(decade, digits, 2 * _DECADES)
            shares = _round_numbers(0, max(digits - 1, 1), _DECADES_OF_SHARES)
            totals = np.concatenate([rounds, rounds * periods, shares * rows])
            return np.sort(totals * (1 + ROUNDING))

        scores = np.minimum(np.abs(self.curves.depths[typical]), 1e20)
        largest = np.quantile(scores, 0.9, axis=1)
        rows = self.curves.positives[curves] + self.curves.negatives[curves]
        scored = self.curves.flagged[self.curves.segments.ends[curves] - 1]
        periods = np.broadcast_to(self.periods, len(self.curves.segments))[curves]
        likely_budgets = map(budgets, _decades(rows), periods.tolist(), scored.tolist())
        return list(map(depths, _decades(largest))), list(likely_budgets)

    def _gains(self, total: Floats) -> Indices:
        """Return the points at which a total is above that of the point before."""
        segments = self.curves.segments
        firsts = segments.starts[segments.sizes > 0]
        gains = np.empty(len(total), bool)
        gains[1:] = total[1:] > total[:-1]
        gains[firsts] = total[firsts] > 0
        return np.flatnonzero(gains)

    def _can_be_best(self, total: Floats, gains: Indices) -> Indices:
        """Return the points that gain, and that no later one beats in false alarms a gain."""
        precision = total[gains] / np.maximum(total[gains] + self.curves.fp[gains], TINY)
        best_later = _suffix_maxima(precision, self.curves.segments.kept(gains))
        return gains[precision >= best_later * (1 - 1e-12)]


def _suffix_maxima(values: Floats, segments: Segments) -> Floats:
    """Return the largest of each value and those after it in its segment."""
    # Complex numbers compare by their real parts first, so each segment starts afresh.
    pairs = np.empty(len(values), np.complex128)
    pairs.real = -segments.owners
    pairs.imag = values
    return np.maximum.accumulate(pairs[::-1])[::-1].imag


def _decades(values: Floats) -> list[int]:
    return [math.ceil(math.log10(value)) for value in values.clip(1e-15, 1e20).tolist()]


@cache
def _round_numbers(decade: int, digits: int, decades: int) -> Floats:
    """Return the numbers that have so many digits, in some powers of ten up to 10 ** decade."""
    powers = range(decade - decades + 1 - digits, decade + 1 - digits)
    mantissas = range(10 ** (digits - 1), 10**digits + 1)
    return np.array([0.0, *(float(f"{m}e{power}") for power in powers for m in mantissas)])
