"""What becomes of the figures if positives grow rarer or more common.

The number of rows is taken to stay the same, and so are the scores within each class. This is
known as prior probability shift, or label shift. Recall then keeps its value, while precision and
the number of flagged rows move.

`Shift` reweights curves for the `prevalence=` of `evaluate` and `choose_threshold`.
`PrevalenceLimitColumns` works out how far the prevalence may move before a chosen threshold misses
its goal.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.points import MeasuredPoints
from streampr.analysis.result_tables import Columns, only_where
from streampr.curves.choice import Goal
from streampr.curves.curve import Curve
from streampr.curves.intervals import Interval, Intervals
from streampr.curves.point import Points
from streampr.curves.table import CurveTable
from streampr.inputs.arrays import Bools, Floats
from streampr.inputs.errors import InputError
from streampr.inputs.numbers import as_number


def as_prevalence(prevalence: float | None) -> float | None:
    """Check a user's `prevalence=`, which is None or lies strictly between 0 and 1."""
    return None if prevalence is None else as_number(prevalence, "prevalence", 0, 1, "()")


class Shift(NamedTuple):
    """What each class's weights are multiplied by. Every group is changed by the same factors."""

    positives: float
    negatives: float

    @staticmethod
    def to(prevalence: float | None, whole: Curve) -> "Shift":
        """Return the shift that brings `whole`, the curve of all rows, to a prevalence.

        Each class's factor is its wanted share over its observed share, so the total mass stays.
        """
        if prevalence is None:
            return NO_SHIFT
        if not 0 < whole.prevalence < 1:
            fault = "is unknown" if whole.unknown_scores else "needs rows of both classes"
            cause = f"The log's own prevalence {fault}, so no other can be worked out."
            raise InputError(cause, "Leave out `prevalence=`.")
        return Shift(
            positives=prevalence / whole.prevalence,
            negatives=(1 - prevalence) / (1 - whole.prevalence),
        )

    def of_curve(self, curve: Curve) -> Curve:
        """Return a curve with its classes reweighted by this shift."""
        return curve if self == NO_SHIFT else curve.scaled(self.positives, self.negatives)

    def of_curves(self, curves: KeyedCurves) -> KeyedCurves:
        """Return a table of curves with their classes reweighted by this shift."""
        return curves if self == NO_SHIFT else curves.scaled(self.positives, self.negatives)


NO_SHIFT = Shift(positives=1.0, negatives=1.0)
"""The shift that leaves the prevalence as it was observed."""


@dataclass(frozen=True)
class PrevalenceLimits:
    """The prevalences beyond which a threshold no longer meets its goal."""

    lost_below_prevalence: float | None
    """Below this prevalence, precision is under its minimum, or flagging costs more than it saves.

    None if the goal has neither a minimum precision nor costs.
    """
    lost_below_prevalence_interval: Interval | None
    """The same limit, worked out from the two ends of the interval of precision."""
    lost_above_prevalence: float | None
    """Above this prevalence, more rows are flagged than the budget allows.

    It is 1 if a rise in prevalence never does that, and None without a budget.
    """


class UpperThresholds(NamedTuple):
    """The goal for rows that are acted on automatically, and each curve's point for that goal."""

    goal: Goal
    measured: MeasuredPoints


class PrevalenceLimitColumns(NamedTuple):
    """`PrevalenceLimits` for each curve of a table, with NaN for a limit that a curve lacks."""

    applies: Bools
    """Which curves have rows of both classes, and a threshold that catches some positives."""
    lost_below: Floats
    lost_below_interval: Intervals
    lost_above: Floats

    @staticmethod
    @np.errstate(all="ignore")
    def of(
        goal: Goal,
        chosen: MeasuredPoints,
        budgets: Floats | None,
        upper: UpperThresholds | None,
    ) -> "PrevalenceLimitColumns":
        """Work out the limits of the points that were `chosen` for a goal.

        `budgets` has the rows that each curve may flag in all, if the goal has a budget. With
        `upper` thresholds, the goal is lost as soon as either threshold loses its precision.
        """
        table = chosen.table
        has_both_classes = (table.prevalence > 0) & (table.prevalence < 1)
        applies = has_both_classes & (chosen.points.tp != 0)

        lower_limits = _lowest_prevalences(goal, chosen)
        upper_points = table.flagging_none()
        if upper is not None:
            lower_limits = np.fmax(lower_limits, _lowest_prevalences(upper.goal, upper.measured))
            upper_points = upper.measured.points
        lost_below, at_low_precision, at_high_precision = np.where(applies, lower_limits, np.nan)

        lost_above = np.full(len(table), np.nan)
        if budgets is not None:
            highest = _highest_prevalences(table, budgets, chosen.points, upper_points)
            lost_above[applies] = highest[applies]
        return PrevalenceLimitColumns(
            applies=applies,
            lost_below=lost_below,
            # The higher the precision is today, the further the prevalence may fall.
            lost_below_interval=Intervals(low=at_high_precision, high=at_low_precision),
            lost_above=lost_above,
        )

    def at(self, index: int) -> PrevalenceLimits | None:
        """Return one curve's limits, or None if limits do not apply to that curve."""
        if not self.applies[index]:
            return None
        lost_below = None
        lost_below_interval = None
        if not np.isnan(self.lost_below[index]):
            lost_below = self.lost_below.item(index)
            lost_below_interval = self.lost_below_interval.at(index)
        has_budget = not np.isnan(self.lost_above[index])
        return PrevalenceLimits(
            lost_below_prevalence=lost_below,
            lost_below_prevalence_interval=lost_below_interval,
            lost_above_prevalence=self.lost_above.item(index) if has_budget else None,
        )

    def columns(self) -> Columns:
        """Return the limits under the names that `--json` gives them, where a curve has them."""
        below: Columns = {
            "lost_below_prevalence": self.lost_below,
            "lost_below_prevalence_interval": self.lost_below_interval,
        }
        above: Columns = {"lost_above_prevalence": self.lost_above}
        has_lower_limit = ~np.isnan(self.lost_below)
        has_upper_limit = ~np.isnan(self.lost_above)
        return only_where(has_lower_limit, below) | only_where(has_upper_limit, above)


def _lowest_prevalences(goal: Goal, measured: MeasuredPoints) -> Floats:
    """Return the prevalence at which each point's precision falls to the least the goal allows.

    By Bayes' rule the odds of precision are in proportion to the odds of the prevalence. So
    odds(limit) = odds(prevalence) * odds(least precision) / odds(precision).

    The result has the shape (3, curves). Its rows are for the point's precision, and for the low
    and the high end of its interval. A point that flags nothing, or needs no precision, has NaN.
    """
    points = measured.points
    least_precision = _least_precision(goal, points)
    has_limit = (least_precision > 0) & (points.flagged > 0)
    if not has_limit.any():
        return np.full((3, len(least_precision)), np.nan)
    prevalence = measured.table.prevalence
    interval = measured.precision_interval
    precision = np.array([points.precision, interval.low, interval.high])
    # The odds of the limit are `odds_for` to `odds_against`.
    odds_for = prevalence * least_precision * (1 - precision)
    odds_against = (1 - prevalence) * (1 - least_precision) * precision
    limits = np.where(odds_for == 0, 0.0, odds_for / (odds_for + odds_against))
    return np.where(has_limit, limits, np.nan)


def _least_precision(goal: Goal, points: Points) -> Floats:
    """Return the goal's minimum precision or, if it is higher, the break-even precision.

    Flagging breaks even at a precision of fp_cost / (fp_cost + the saving of one caught positive).
    """
    minimum = np.full(len(points.tp), goal.min_precision or 0.0)
    if not goal.fp_cost or goal.fn_cost is None:
        return minimum
    saving_per_catch = goal.fn_cost * points.caught / points.tp
    break_even: Floats = goal.fp_cost / (goal.fp_cost + saving_per_catch)
    return np.where(break_even > minimum, break_even, minimum)


def _highest_prevalences(
    table: CurveTable, budgets: Floats, points: Points, upper: Points
) -> Floats:
    """Return the prevalence at which each curve's rows between two thresholds fill its budget.

    At a prevalence p, those rows are the share p * recall + (1 - p) * false-positive rate of all
    rows. This solves for the p at which that share is the budget's. The result is 1 where the share
    does not rise with p, or never reaches the budget.
    """
    recall = (points.tp - upper.tp) / table.positives
    false_positive_rate = (points.fp - upper.fp) / table.negatives
    allowed_share = budgets / (table.positives + table.negatives)
    limits = (allowed_share - false_positive_rate) / (recall - false_positive_rate)
    return np.where(recall > false_positive_rate, np.minimum(limits, 1.0), 1.0)
