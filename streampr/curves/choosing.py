"""Choosing a threshold on each of many curves: the best point among those that meet a goal."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from streampr.curves.choice import ROUNDING, Goal
from streampr.curves.segments import Segments
from streampr.inputs.arrays import Array, Bools, Floats
from streampr.inputs.errors import InputError

Refusals = Mapping[int, InputError]
"""Why no threshold can be chosen, for each curve of which that is so."""


def not_refused(refusals: Refusals, curve_count: int) -> Bools:
    """Return which curves got a threshold, given the errors of the curves that got none."""
    has_threshold = np.ones(curve_count, bool)
    has_threshold[list(refusals)] = False
    return has_threshold


class Candidates(NamedTuple):
    """Each curve's points, from the one that flags the most to the one that flags the least."""

    segments: Segments
    thresholds: Array
    tp: Floats
    fp: Floats
    precision: Floats
    recall: Floats
    """These two are what a minimum applies to. With a confidence, they are lower limits."""
    caught: Floats
    """What the cost of a miss applies to: the amount flagged, or without amounts `tp`."""

    def where(self, mask: Bools) -> "Candidates":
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


class Choice(NamedTuple):
    """A threshold for each curve. A curve that is refused has the one that flags nothing."""

    thresholds: Floats
    inclusive: Bools
    refusals: Refusals


def choose(
    goal: Goal,
    candidates: Candidates,
    *,
    positives: Floats,
    negatives: Floats,
    budgets: Floats,
    sign: float,
    refusals: Refusals,
) -> Choice:
    """Choose for each curve that is not already refused. `budgets` stand for `max_flagged`."""
    segments = candidates.segments
    flagged = candidates.tp + candidates.fp
    with np.errstate(invalid="ignore", divide="ignore"):
        merit = goal.merit(
            candidates.tp, candidates.fp, candidates.caught, segments.repeat(positives)
        )
    is_within_budget = flagged <= segments.repeat(budgets * (1 + ROUNDING))
    allowed = is_within_budget
    if goal.max_fpr is not None:
        most_false_alarms = goal.max_fpr * (1 + ROUNDING) * negatives
        allowed = is_within_budget & (candidates.fp <= segments.repeat(most_false_alarms))

    is_open = not_refused(refusals, len(segments))
    if goal.may_flag_nothing:
        is_open &= segments.count(allowed & (merit > 0)) > 0

    wording = _Wording(goal, candidates, sign)
    reasons: dict[int, InputError] = {}
    is_over = is_open & (segments.count(is_within_budget) == 0)
    reasons.update(wording.over_budget(is_over, budgets))
    is_open &= ~is_over
    is_over = is_open & (segments.count(allowed) == 0)
    reasons.update(wording.over_rate(is_over, negatives))
    is_open &= ~is_over
    for name, minimum, values in (
        ("precision", goal.min_precision, candidates.precision),
        ("recall", goal.min_recall, candidates.recall),
    ):
        if minimum is None:
            continue
        reaches = allowed & (values >= minimum * (1 - ROUNDING))
        falls_short = is_open & (segments.count(reaches) == 0)
        reasons.update(wording.out_of_reach(falls_short, name, minimum, values, allowed))
        is_open &= ~falls_short
        allowed = reaches

    most = segments.max(np.where(allowed, merit, -np.inf))
    is_best = allowed & (merit >= segments.repeat(most - ROUNDING * np.abs(most)))
    # Of equal precisions the lowest threshold finds the most. Other ties flag the fewest.
    best = segments.first_where(is_best) if goal.seeks_precision else segments.last_where(is_best)
    thresholds = np.full(len(segments), sign * np.inf)
    thresholds[is_open] = candidates.thresholds[best[is_open]]
    return Choice(thresholds, inclusive=is_open, refusals={**refusals, **reasons})


class _Wording(NamedTuple):
    """Says why some curves have no threshold, and what the best is that they can attain."""

    goal: Goal
    candidates: Candidates
    sign: float

    def over_budget(self, curves: Bools, budgets: Floats) -> Iterator[tuple[int, InputError]]:
        which = "" if self.goal.fills_budget else " that finds a positive"
        for curve in np.flatnonzero(curves).tolist():
            top = self.candidates.segments.ends[curve] - 1
            flagged = self.candidates.tp[top] + self.candidates.fp[top]
            cause = (
                f"No threshold{which} flags at most {budgets[curve]:.15g}: the best attainable "
                f"is {flagged:.15g}, at {self._rule(top)}."
            )
            yield curve, InputError(cause)

    def over_rate(self, curves: Bools, negatives: Floats) -> Iterator[tuple[int, InputError]]:
        for curve in np.flatnonzero(curves).tolist():
            top = self.candidates.segments.ends[curve] - 1
            rate = self.candidates.fp[top] / negatives[curve]
            cause = (
                "No threshold that finds a positive has a false-positive rate of at most "
                f"{self.goal.max_fpr:g}: the best attainable is {rate:.6g}, at {self._rule(top)}."
            )
            yield curve, InputError(cause)

    def out_of_reach(
        self, curves: Bools, name: str, minimum: float, values: Floats, allowed: Bools
    ) -> Iterator[tuple[int, InputError]]:
        if not curves.any():
            return
        segments = self.candidates.segments
        attainable = np.where(allowed, np.nan_to_num(values, nan=np.inf), -1)
        best = segments.last_where(attainable == segments.repeat(segments.max(attainable)))
        has_other_limits = segments.count(~allowed) > 0
        confidence = self.goal.confidence
        bound = f" with {100 * confidence:g}% confidence" if confidence else ""
        for curve in np.flatnonzero(curves).tolist():
            others = " within the other limits" if has_other_limits[curve] else ""
            place = best.item(curve)
            cause = (
                f"No threshold reaches {name} {minimum:g}{bound}{others}: the best attainable "
                f"is {values.item(place):.6g}, at {self._rule(place)}."
            )
            yield curve, InputError(cause)

    def _rule(self, place: int) -> str:
        comparator = "<=" if self.sign < 0 else ">="
        return f"score {comparator} {self.candidates.thresholds.item(place)!r}"
