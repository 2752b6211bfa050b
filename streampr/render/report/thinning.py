"""Which of its points a page holds of each curve: all of them, or those that a reader may ask for.

`points.py` thins all the curves of a table at once. A curve's *room* is about how many points it
may keep, and a *long* curve has more points than that. A long curve keeps its top scores, an even
spread, the points that can be best for a goal, and the points around round thresholds and budgets.
`drawn.py` defines depths.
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

# These are judgements. Larger values make a page larger, and exact for more of what is typed.
_ROOM_DIVISOR = 8
"""The top scores get 1 / 8 of a curve's room, and so does the even spread of each class."""
_MOST_SPREAD = 2000
"""The most points that are spread evenly over each class."""
_LEAST_ROOM_FOR_OPTIMA = 400
"""Up to so many of the points that can be best are kept, however few points are allowed."""
_THRESHOLD_DECADES = 4
"""Round thresholds span so many powers of ten, down from the size of a large score."""
_BUDGET_DECADES = 8
"""Round budgets span so many powers of ten, down from the number of rows."""
_SHARE_DECADES = 3
"""A budget that is a share of the rows is seldom under 0.1%."""
_ROOM_FOR_DIGITS = {3: 20_000, 2: 1000, 1: 100}
"""The points that a curve must be allowed, to be exact at round numbers of so many digits."""

_LARGE_SCORE_QUANTILE = 0.9
"""The size of a large score is a quantile and not the maximum, which a stray score would decide."""
_SMALLEST_SIZE = 1e-15
_LARGEST_SIZE = 1e20
"""Sizes are held between these two, so that 0 and infinity have a power of ten too."""
_PRECISION_TOLERANCE = 1e-12
"""Two precisions that differ by no more than this share may be equal but for rounding."""
_NO_BUDGETS = np.empty(0)


@dataclass(frozen=True)
class Thinning:
    """Chooses among the points of some curves. Every index here is a place among all the points."""

    curves: DrawnCurves
    asked: Sequence[float]
    """Thresholds that have to be exact."""
    budget_periods: Floats | float
    """What a budget for each period is multiplied by, for each curve or for all."""

    @cached_property
    def rises(self) -> Indices:
        """The points at which recall rises. Any of them may be best for several goals at once."""
        return self._rises_of(self.curves.tp)

    @cached_property
    def optima(self) -> Indices:
        """The points that can be best for a minimum, for an F-beta or for a pair of costs."""
        by_positives = self._undominated(self.curves.tp, self.rises)
        caught = self.curves.caught
        if caught is None:
            return by_positives
        by_amount = self._undominated(caught, self._rises_of(caught))
        return np.union1d(by_positives, by_amount)

    def choose_points(self, room: int) -> Bools:
        """Say which points to keep, so that each curve has about `room` of them at most.

        A curve that has no more points than that keeps them all. Every curve keeps its last point.
        """
        segments = self.curves.segments
        is_long = segments.sizes > room
        is_kept = np.repeat(~is_long, segments.sizes)
        if not is_long.any():
            return is_kept
        long_curves = np.flatnonzero(is_long)

        # Most budgets end among the top scores. The axes are (long curve, point).
        top = segments.starts[long_curves, None] + np.arange(room // _ROOM_DIVISOR + 1)
        spread = self._spread_points(room, is_long)
        is_kept[top] = True
        is_kept[spread] = True
        is_kept[segments.ends[long_curves] - 1] = True
        is_kept[self._best_points(room)] = True

        # A typed threshold or budget is known to be exact if the points on both its sides are kept.
        digits = _digits_of_round_numbers(room)
        likely_depths = self._likely_depths(digits, spread)
        likely_budgets = self._likely_budgets(digits, long_curves)
        is_kept[self._points_around(self.curves.depths, likely_depths, long_curves)] = True
        is_kept[self._points_around(self.curves.flagged, likely_budgets, long_curves)] = True
        return is_kept

    def _best_points(self, room: int) -> Indices:
        """Return each curve's rises if there is room for them, or else its optima.

        If the optima are too many as well, every n-th of them is taken.
        """
        rises_by_curve = self.curves.segments.kept(self.rises)
        has_room_for_rises = rises_by_curve.sizes < room
        rises = self.rises[rises_by_curve.repeat(has_room_for_rises)]

        optima_by_curve = self.curves.segments.kept(self.optima)
        strides = optima_by_curve.sizes // max(room, _LEAST_ROOM_FOR_OPTIMA) + 1
        is_on_stride = optima_by_curve.places_within() % optima_by_curve.repeat(strides) == 0
        optima = self.optima[optima_by_curve.repeat(~has_room_for_rises) & is_on_stride]
        return np.append(rises, optima)

    def _spread_points(self, room: int, is_long: Bools) -> Indices:
        """Return the points that flag even shares of the positives, and of the negatives.

        The axes of the result are (long curve, point).
        """
        segments = self.curves.segments
        share_count = min(room // _ROOM_DIVISOR + 2, _MOST_SPREAD)  # 0 and 1 are two of them.
        shares = np.linspace(0, 1, share_count)
        targets_by_curve = Segments.from_sizes(np.where(is_long, share_count, 0))
        last_points = segments.ends[is_long] - 1
        points_by_class = []
        for mass in (self.curves.tp, self.curves.fp):
            targets = np.outer(mass[last_points], shares)  # Axes: (long curve, share).
            points = segments.search(mass, targets.ravel(), targets_by_curve, "left")
            points_by_class.append(points.reshape(targets.shape))
        return np.minimum(np.hstack(points_by_class), last_points[:, None])

    def _likely_depths(self, digits: int | None, spread: Indices) -> list[Floats]:
        """Return for each long curve the sorted depths of the thresholds that may well be typed.

        They are the asked thresholds and, with `digits`, the round numbers r of the size of the
        curve's scores, as r, as -r and as 1 - r. `spread` is from `_spread_points`.
        """
        asked_depths = -self.curves.sign * np.array(self.asked, np.float64)
        if digits is None:
            return [np.sort(asked_depths)] * len(spread)

        @cache
        def depths_up_to(decade: int) -> Floats:
            round_numbers = _round_numbers(decade, digits, _THRESHOLD_DECADES)
            near_one = (1 - round_numbers).round(12)  # So that 1 - 0.7 is the 0.3 that is typed.
            thresholds = np.concatenate([round_numbers, -round_numbers, near_one])
            return np.sort(np.append(-self.curves.sign * thresholds, asked_depths))

        score_sizes = np.minimum(np.abs(self.curves.depths[spread]), _LARGEST_SIZE)
        large_scores = np.quantile(score_sizes, _LARGE_SCORE_QUANTILE, axis=1)
        return [depths_up_to(decade) for decade in _decades(large_scores)]

    def _likely_budgets(self, digits: int | None, long_curves: Indices) -> list[Floats]:
        """Return for each long curve the sorted budgets, in rows, that may well be typed."""
        if digits is None:
            return [_NO_BUDGETS] * len(long_curves)
        curves = self.curves
        all_rows = curves.positives[long_curves] + curves.negatives[long_curves]
        scored_rows = curves.flagged[curves.segments.ends[long_curves] - 1]
        periods = np.broadcast_to(self.budget_periods, len(curves.segments))[long_curves]
        by_curve = zip(_decades(all_rows), periods.tolist(), scored_rows.tolist(), strict=True)
        return [
            _round_budgets(decade, digits, budget_periods, rows)
            for decade, budget_periods, rows in by_curve
        ]

    def _points_around(
        self, values: Floats, targets: list[Floats], long_curves: Indices
    ) -> Indices:
        """Return the last point at or before each target, and the first point beyond it.

        `values` has a value for each point, ascending within each curve. `targets` has an array for
        each long curve. A target outside a curve's values gets the nearest end of that curve.
        """
        segments = self.curves.segments
        target_counts = np.zeros(len(segments), np.intp)
        target_counts[long_curves] = list(map(len, targets))
        targets_by_curve = Segments.from_sizes(target_counts)
        beyond = segments.search(values, np.concatenate(targets), targets_by_curve, "right")
        before = np.maximum(beyond - 1, targets_by_curve.repeat(segments.starts))
        after = np.minimum(beyond, targets_by_curve.repeat(segments.ends - 1))
        return np.append(before, after)

    def _rises_of(self, total: Floats) -> Indices:
        """Return the points at which a running total, such as `tp`, is higher than just before."""
        segments = self.curves.segments
        first_points = segments.starts[segments.sizes > 0]
        is_rise = np.empty(len(total), bool)
        is_rise[1:] = total[1:] > total[:-1]
        is_rise[first_points] = total[first_points] > 0
        return np.flatnonzero(is_rise)

    def _undominated(self, total: Floats, rises: Indices) -> Indices:
        """Return the rises of a running total that no later rise beats in total / (total + fp).

        For `tp`, that ratio is the precision. A later rise also has the higher recall, so a rise
        that it beats in precision is best for no single goal.
        """
        precision = total[rises] / np.maximum(total[rises] + self.curves.fp[rises], TINY)
        best_from_here = _suffix_maxima(precision, self.curves.segments.kept(rises))
        return rises[precision >= best_from_here * (1 - _PRECISION_TOLERANCE)]


def _suffix_maxima(values: Floats, segments: Segments) -> Floats:
    """Return the largest of each value and those after it in its segment."""
    # Complex numbers compare by their real parts first. Read backwards, the real part rises with
    # each new segment, so the running maximum starts afresh there.
    pairs = np.empty(len(values), np.complex128)
    pairs.real = -segments.segment_of_value
    pairs.imag = values
    return np.maximum.accumulate(pairs[::-1])[::-1].imag


def _digits_of_round_numbers(room: int) -> int | None:
    """Return how many digits the round numbers of a curve may have, or None if it has no room."""
    affordable = [digits for digits, needed in _ROOM_FOR_DIGITS.items() if room >= needed]
    return max(affordable, default=None)


def _round_budgets(decade: int, digits: int, budget_periods: float, rows: float) -> Floats:
    """Return round budgets in rows: in all, for each period, and as a share of so many rows."""
    round_numbers = _round_numbers(decade, digits, _BUDGET_DECADES)
    shares = _round_numbers(0, max(digits - 1, 1), _SHARE_DECADES)
    budgets = np.concatenate([round_numbers, round_numbers * budget_periods, shares * rows])
    return np.sort(budgets * (1 + ROUNDING))  # A goal allows as much for rounding.


def _decades(sizes: Floats) -> list[int]:
    """Return the least whole n for each size such that the size is at most 10 ** n."""
    clipped = sizes.clip(_SMALLEST_SIZE, _LARGEST_SIZE)
    return [math.ceil(math.log10(size)) for size in clipped.tolist()]


@cache
def _round_numbers(decade: int, digits: int, decade_count: int) -> Floats:
    """Return 0, and the numbers of so many digits in so many powers of ten up to 10 ** decade.

    >>> _round_numbers(decade=2, digits=1, decade_count=1).tolist()
    [0.0, 10.0, 20.0, 30.0, 40.0, 50.0, 60.0, 70.0, 80.0, 90.0, 100.0]
    """
    highest_power = decade - digits
    powers = range(highest_power - decade_count + 1, highest_power + 1)
    mantissas = range(10 ** (digits - 1), 10**digits + 1)
    # They are parsed from text, so that each is the very float that typing it gives.
    numbers = [float(f"{mantissa}e{power}") for power in powers for mantissa in mantissas]
    return np.array([0.0, *numbers])
