"""A rolling window's average precision, kept up to date event by event."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import FrozenInstanceError
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from streampr.curves.curve import Curve
from streampr.curves.runs import Runs
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array, Bools

if TYPE_CHECKING:
    from sortedcontainers import SortedList

Change = tuple[bool, float, bool]
"""Whether an event is positive, its score, and whether it entered the window or left it.

It is a plain tuple, because two are made for every event.
"""


class Ranks:
    """The counts at each positive's score, from which AP follows without a sort.

    AP is the mean over the positives of the precision at their scores, `tp / flagged`.
    """

    def __init__(self, curve: Curve) -> None:
        positives, negatives = curve.runs
        scores = positives.whole().scores
        self._scores: list[float] = scores.tolist()
        """Each positive's score, ascending."""
        self._tp = positives.mass_above(scores, inclusive=True)
        """The positives at or above each of those scores."""
        self._flagged = self._tp + negatives.mass_above(scores, inclusive=True)
        """All rows at or above each of those scores."""

    def apply(self, changes: list[Change], negatives: "SortedList[float]") -> None:
        """Catch up with some changes, in O(p) each for p positives.

        `negatives` has the window's negatives as they are after all the changes.
        """
        # The negatives go first, since a new positive's counts already include them.
        for positive, score, has_entered in changes:
            if not positive:
                positives_at_or_below = bisect_right(self._scores, score)
                affected = self._flagged[:positives_at_or_below]
                affected += 1.0 if has_entered else -1.0
        for positive, score, has_entered in changes:
            if positive and has_entered:
                fp = len(negatives) - negatives.bisect_left(score)
                self._insert_positive(score, fp)
            elif positive:
                self._remove_positive(score)

    def average_precision(self) -> float:
        if not self._scores:
            return math.nan
        precision = self._tp / self._flagged
        return float(np.add.reduce(precision)) / len(self._scores)

    def _insert_positive(self, score: float, fp: int) -> None:
        """Add a positive, at or above whose score there are `fp` negatives."""
        index = bisect_left(self._scores, score)
        tp = len(self._scores) - index + 1
        self._add_at_or_below(score, 1.0)
        self._scores.insert(index, score)
        # `np.insert` and `np.delete` take several times as long as a concatenation.
        self._tp = np.concatenate((self._tp[:index], [tp], self._tp[index:]))
        self._flagged = np.concatenate((self._flagged[:index], [tp + fp], self._flagged[index:]))

    def _remove_positive(self, score: float) -> None:
        index = bisect_left(self._scores, score)
        self._add_at_or_below(score, -1.0)
        del self._scores[index]
        self._tp = np.concatenate((self._tp[:index], self._tp[index + 1 :]))
        self._flagged = np.concatenate((self._flagged[:index], self._flagged[index + 1 :]))

    def _add_at_or_below(self, score: float, positives: float) -> None:
        """Count positives at `score` for every threshold that flags them."""
        end = bisect_right(self._scores, score)
        self._tp[:end] += positives
        self._flagged[:end] += positives


class UnsortedCurve(Curve):
    """A curve of rows that will not change, which sorts them only when a figure needs that."""

    _positive: Bools
    _scores: Array

    def __init__(self, positive: Bools, scores: Array, has_float32: bool) -> None:
        self.__dict__.update(_positive=positive, _scores=scores, has_float32=has_float32)

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"cannot assign to field {name!r}")

    def with_known_ap(self, average_precision: float) -> Curve:
        """Fill in the cached AP, so that reading it sorts nothing, and return this curve."""
        self.__dict__["average_precision"] = average_precision
        return self

    @cached_property
    def positive_runs(self) -> Runs:
        return Runs.from_tally(Tally.from_rows(self._scores.compress(self._positive)))

    @cached_property
    def negative_runs(self) -> Runs:
        return Runs.from_tally(Tally.from_rows(self._scores.compress(~self._positive)))
