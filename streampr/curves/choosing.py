"""Choosing a threshold on each of many curves: the best point among those that meet a goal.

`CurveTable.choose` lists each curve's *candidates*, the points that could be the best, and calls
`choose_thresholds`. A curve on which no point meets the goal is *refused*. Its error is returned
and not raised, so that the other curves still get their thresholds.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streampr.curves.choice import ROUNDING, Goal
from streampr.curves.segments import Segments
from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.inputs.errors import InputError

Refusals = Mapping[int, InputError]
"""Why no threshold can be chosen, by the number of each curve that is refused."""


def not_refused(refusals: Refusals, curve_count: int) -> Bools:
    """Return which curves got a threshold, given the errors of the curves that got none."""
    has_threshold = np.ones(curve_count, bool)
    has_threshold[list(refusals)] = False
    return has_threshold


class Candidates(NamedTuple):
    """Each curve's points, from the point that flags the most to the point that flags the least."""

    segments: Segments
    thresholds: Array
    """As the user gives them, and not multiplied by the sign. All are inclusive."""
    tp: Floats
    fp: Floats
    precision: Floats
    """What `min_precision` applies to. With a confidence, it is the interval's lower limit."""
    recall: Floats
    """What `min_recall` applies to. With a confidence, it is the interval's lower limit."""
    caught: Floats
    """What the cost of a miss applies to: the amount flagged, or without amounts `tp`."""

    def where(self, mask: Bools) -> "Candidates":
        """Return only the candidates where `mask` is true."""
        if mask.all():
            return self
        places = np.flatnonzero(mask)
        return Candidates(
            segments=self.segments.kept(places),
            thresholds=self.thresholds[places],
            tp=self.tp[places],
            fp=self.fp[places],
            precision=self.precision[places],
            recall=self.recall[places],
            caught=self.caught[places],
        )


class ChosenThresholds(NamedTuple):
    """A threshold for each curve. A curve that is refused has the threshold that flags nothing."""

    thresholds: Floats
    inclusive: Bools
    """False only where the threshold flags nothing, as `score > inf` does."""
    refusals: Refusals


def choose_thresholds(
    goal: Goal,
    candidates: Candidates,
    *,
    positives: Floats,
    negatives: Floats,
    budgets: Floats,
    sign: float,
    refusals: Refusals,
) -> ChosenThresholds:
    """Return each curve's best candidate within the goal's limits.

    The limits are applied one after another, and a curve is refused for the first that leaves it
    no candidate.

    Args:
        goal: The limits and the aim.
        candidates: The points to choose from.
        positives: The positive mass of each curve.
        negatives: The negative mass of each curve.
        budgets: Each curve's budget, which may be infinite. It replaces `goal.max_flagged`.
        sign: -1 if lower scores are positive, and otherwise 1.
        refusals: The curves that are already refused, which include all without candidates.
    """
    segments = candidates.segments
    with np.errstate(invalid="ignore", divide="ignore"):
        merit = goal.merit(
            candidates.tp, candidates.fp, candidates.caught, segments.repeat(positives)
        )
    flagged = candidates.tp + candidates.fp
    is_within_budget = flagged <= segments.repeat(budgets * (1 + ROUNDING))
    is_allowed = is_within_budget
    if goal.max_fpr is not None:
        most_false_alarms = goal.max_fpr * (1 + ROUNDING) * negatives
        is_allowed = is_within_budget & (candidates.fp <= segments.repeat(most_false_alarms))

    # A curve drops out of this mask when it is refused, or is best off flagging nothing.
    gets_candidate = not_refused(refusals, len(segments))
    if goal.may_flag_nothing:
        saves_cost = is_allowed & (merit > 0)
        gets_candidate &= segments.count(saves_cost) > 0

    errors = _Errors(goal, candidates, sign)
    all_refusals = dict(refusals)
    is_over_budget = gets_candidate & (segments.count(is_within_budget) == 0)
    all_refusals |= errors.over_budget(is_over_budget, budgets)
    gets_candidate &= ~is_over_budget

    is_over_fpr = gets_candidate & (segments.count(is_allowed) == 0)
    all_refusals |= errors.over_max_fpr(is_over_fpr, negatives)
    gets_candidate &= ~is_over_fpr

    for figure, minimum, values in (
        ("precision", goal.min_precision, candidates.precision),
        ("recall", goal.min_recall, candidates.recall),
    ):
        if minimum is None:
            continue
        meets_minimum = is_allowed & (values >= minimum * (1 - ROUNDING))
        falls_short = gets_candidate & (segments.count(meets_minimum) == 0)
        all_refusals |= errors.under_minimum(falls_short, figure, minimum, values, is_allowed)
        gets_candidate &= ~falls_short
        is_allowed = meets_minimum

    best = _best_places(goal, segments, merit, is_allowed)
    thresholds = np.full(len(segments), sign * np.inf)
    thresholds[gets_candidate] = candidates.thresholds[best[gets_candidate]]
    return ChosenThresholds(thresholds, inclusive=gets_candidate, refusals=all_refusals)


def _best_places(goal: Goal, segments: Segments, merit: Floats, is_allowed: Bools) -> Indices:
    """Return the place of each curve's allowed candidate with the most merit, or -1 if none."""
    most = segments.max(np.where(is_allowed, merit, -np.inf))
    is_best = is_allowed & (merit >= segments.repeat(most - ROUNDING * np.abs(most)))
    if goal.seeks_precision:  # Of equal precisions, the lowest threshold finds the most.
        return segments.first_where(is_best)
    return segments.last_where(is_best)  # Other ties go to the point that flags the fewest.


class _Errors(NamedTuple):
    """Words the errors of refused curves. Each gives the best that its curve can attain.

    Each method takes a mask of the curves to refuse, and returns their errors.
    """

    goal: Goal
    candidates: Candidates
    sign: float

    def over_budget(self, is_refused: Bools, budgets: Floats) -> dict[int, InputError]:
        """Return the errors of curves whose strictest candidate flags more than their budget."""
        # For any aim but to fill the budget, only the thresholds of positives are candidates.
        which = "" if self.goal.fills_budget else " that finds a positive"
        errors = {}
        for curve in np.flatnonzero(is_refused).tolist():
            strictest = self.candidates.segments.ends[curve] - 1
            flagged = self.candidates.tp[strictest] + self.candidates.fp[strictest]
            errors[curve] = InputError(
                f"No threshold{which} flags at most {budgets[curve]:.15g}: the best attainable "
                f"is {flagged:.15g}, at {self._rule(strictest)}."
            )
        return errors

    def over_max_fpr(self, is_refused: Bools, negatives: Floats) -> dict[int, InputError]:
        """Return the errors of curves whose strictest candidate flags too many negatives."""
        errors = {}
        for curve in np.flatnonzero(is_refused).tolist():
            strictest = self.candidates.segments.ends[curve] - 1
            rate = self.candidates.fp[strictest] / negatives[curve]
            errors[curve] = InputError(
                "No threshold that finds a positive has a false-positive rate of at most "
                f"{self.goal.max_fpr:g}: the best attainable is {rate:.6g}, "
                f"at {self._rule(strictest)}."
            )
        return errors

    def under_minimum(
        self, is_refused: Bools, figure: str, minimum: float, values: Floats, is_allowed: Bools
    ) -> dict[int, InputError]:
        """Return the errors of curves on which no allowed candidate has a figure's minimum.

        `values` has that figure for each candidate, and `is_allowed` applies the earlier limits.
        """
        if not is_refused.any():
            return {}
        segments = self.candidates.segments
        # NaN equals nothing, so it is ranked as the highest value. No figure is as low as -1.
        ranked = np.where(is_allowed, np.nan_to_num(values, nan=np.inf), -1)
        best = segments.last_where(ranked == segments.repeat(segments.max(ranked)))
        has_other_limits = segments.count(~is_allowed) > 0
        confidence = self.goal.confidence
        with_confidence = f" with {100 * confidence:g}% confidence" if confidence else ""

        errors = {}
        for curve in np.flatnonzero(is_refused).tolist():
            within_limits = " within the other limits" if has_other_limits[curve] else ""
            place = best.item(curve)
            errors[curve] = InputError(
                f"No threshold reaches {figure} {minimum:g}{with_confidence}{within_limits}: "
                f"the best attainable is {values.item(place):.6g}, at {self._rule(place)}."
            )
        return errors

    def _rule(self, place: int) -> str:
        """Return a candidate's threshold as a comparison, such as "score >= 0.7"."""
        comparator = "<=" if self.sign < 0 else ">="
        return f"score {comparator} {self.candidates.thresholds.item(place)!r}"
