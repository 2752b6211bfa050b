"""A rolling window's average precision, kept up to date event by event."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import FrozenInstanceError
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING

import numpy as np

from streampr.curves.curve import Curve
from streampr.curves.runs import Runs
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array, Bools

if TYPE_CHECKING:
    from sortedcontainers import SortedList

Event = tuple[bool, float, float]
"""Whether an event is positive, its score, and 1 if it came or -1 if it went."""


class Ranks:
    """Each positive's score, ascending, with the positives and all the rows at or above it."""

    def __init__(self, curve: Curve) -> None:
        positive, negative = curve.runs
        scores = positive.whole().scores
        self._scores: list[float] = scores.tolist()
        self._tp = positive.mass_above(scores, inclusive=True)
        self._flagged = self._tp + negative.mass_above(scores, inclusive=True)

    def apply(self, changes: list[Event], negatives: "SortedList[float]") -> None:
        """Catch up with some changes in O(p) each, given the negatives as they are after all."""
        for positive, score, sign in sorted(changes, key=itemgetter(0)):  # The negatives first.
            if positive:
                self._move(score, sign, len(negatives) - negatives.bisect_left(score))
            elif count := bisect_right(self._scores, score):
                below = self._flagged[:count]
                below += sign

    def average_precision(self) -> float:
        return float(np.add.reduce(self._tp / self._flagged)) / (len(self._scores) or math.nan)

    def _move(self, score: float, sign: float, fp: int) -> None:
        start, end = bisect_left(self._scores, score), bisect_right(self._scores, score)
        tp = len(self._scores) - start + 1
        self._scores[start : start + (sign < 0)] = [score] * (sign > 0)
        columns = []
        for column, own in ((self._tp, tp), (self._flagged, tp + fp)):
            column[:end] += sign
            rest = ([own], column[start:]) if sign > 0 else (column[start + 1 :],)
            columns.append(np.concatenate((column[:start], *rest)))
        self._tp, self._flagged = columns


class UnsortedCurve(Curve):
    """A curve of rows that will not change, which sorts them only when a figure needs that."""

    _rows: tuple[Bools, Array]

    def __init__(self, positive: Bools, scores: Array, has_float32: bool) -> None:
        self.__dict__.update(_rows=(positive, scores), has_float32=has_float32)

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"cannot assign to field {name!r}")

    def knowing(self, average_precision: float) -> Curve:
        self.__dict__["average_precision"] = average_precision
        return self

    @cached_property
    def positive_runs(self) -> Runs:
        return Runs.of(Tally.of(self._rows[1].compress(self._rows[0])))

    @cached_property
    def negative_runs(self) -> Runs:
        return Runs.of(Tally.of(self._rows[1].compress(~self._rows[0])))
