"""Choosing a threshold: the best point among those that meet some limits."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Array, Bools, Floats
from streampr.inputs.errors import InputError
from streampr.inputs.numbers import as_number

ROUNDING = 1e-13
"""How far a figure may miss a limit: an AP of exactly 3/4 may be summed to just below 0.75."""


class Candidates(NamedTuple):
    """Points from the top down. `precision` and `recall` are what a minimum applies to."""

    thresholds: Array
    tp: Floats
    fp: Floats
    precision: Floats
    recall: Floats
    caught: Floats
    """What the cost of a miss applies to: the amount flagged, or without amounts `tp`."""


@dataclass(frozen=True)
class Goal:
    """The arguments of `Curve.choose`, checked."""

    min_precision: float | None = None
    min_recall: float | None = None
    max_flagged: float | None = None
    fp_cost: float | None = None
    fn_cost: float | None = None
    beta: float | None = None
    confidence: float | None = None

    def __post_init__(self) -> None:
        for name, most, ends in [
            ("min_precision", 1, "[]"),
            ("min_recall", 1, "[]"),
            ("max_flagged", math.inf, "[)"),
            ("fp_cost", math.inf, "[)"),
            ("fn_cost", math.inf, "[)"),
            ("beta", math.inf, "()"),
            ("confidence", 1, "()"),
        ]:
            if (value := getattr(self, name)) is not None:
                words = name.replace("min_", "minimum ").replace("_", " ")
                object.__setattr__(self, name, as_number(value, words, 0, most, ends))
        if (self.fp_cost is None) != (self.fn_cost is None):
            raise InputError("Only one cost is given.", "Give both `fp_cost=` and `fn_cost=`.")
        if self.fp_cost is not None and self.beta is not None:
            raise InputError("There are two aims.", "Give either `beta=` or the costs.")
        if self.confidence is not None and not self.has_minimum:
            remedy = "Give `min_precision=` or `min_recall=` with it."
            raise InputError("A confidence level applies to a minimum, and there is none.", remedy)

    @property
    def has_minimum(self) -> bool:
        return self.min_precision is not None or self.min_recall is not None

    @property
    def fills_budget(self) -> bool:
        """Whether the only aim is to flag as many rows as are allowed."""
        others = self.has_minimum or self.fp_cost is not None or self.beta is not None
        return self.max_flagged is not None and not others

    @property
    def needs_only_precision(self) -> bool:
        others = self.min_recall, self.fp_cost, self.beta
        return self.min_precision is not None and others == (None, None, None)

    def best(self, points: Candidates, positives: float, lower_is_positive: bool) -> float | None:
        """Return the threshold to use, or None if flagging nothing costs least."""
        flagged = points.tp + points.fp
        merit = self._merit(points, flagged, positives)
        may_flag_nothing = self.fp_cost is not None and not (self.min_precision or self.min_recall)
        if may_flag_nothing and not np.any((merit > 0) & (flagged <= self._budget)):
            return None
        allowed = self._allowed(points, flagged, "<=" if lower_is_positive else ">=")
        (best,) = np.nonzero(allowed & (np.isclose(merit, merit[allowed].max(), ROUNDING, 0)))
        # Of equal precisions the lowest threshold finds the most. Other ties flag the fewest.
        return float(points.thresholds[best[-1 if self._seeks_precision else 0]])

    @property
    def _budget(self) -> float:
        return math.inf if self.max_flagged is None else self.max_flagged * (1 + ROUNDING)

    @property
    def _seeks_precision(self) -> bool:
        others = (self.min_precision, self.fp_cost, self.beta)
        return self.min_recall is not None and others == (None, None, None)

    def _merit(self, points: Candidates, flagged: Floats, positives: float) -> Floats:
        if self.fp_cost is not None and self.fn_cost is not None:
            return self.fn_cost * points.caught - self.fp_cost * points.fp  # Over flagging none.
        if self.fills_budget:
            return flagged
        if self._seeks_precision:
            return points.tp / flagged
        if self.beta is None and self.has_minimum:
            return points.tp
        share = 1 / (1 + (self.beta or 1) * (self.beta or 1))
        return points.tp / (share * flagged + (1 - share) * positives)

    def _allowed(self, points: Candidates, flagged: Floats, sign: str) -> Bools:
        allowed = flagged <= self._budget
        if not allowed.any():
            which = "" if self.fills_budget else " that finds a positive"
            raise InputError(
                f"No threshold{which} flags at most {self.max_flagged:.15g}: the best attainable "
                f"is {flagged[0]:.15g}, at score {sign} {float(points.thresholds[0])!r}."
            )
        for name in ("precision", "recall"):
            minimum, values = getattr(self, f"min_{name}"), getattr(points, name)
            if minimum is None:
                continue
            reaches = values >= minimum * (1 - ROUNDING)
            if not np.any(reaches[allowed]):
                best = np.where(allowed, values, -1).argmax()
                bound = f" with {100 * self.confidence:g}% confidence" if self.confidence else ""
                others = "" if allowed.all() else " within the other limits"
                raise InputError(
                    f"No threshold reaches {name} {minimum:g}{bound}{others}: the best attainable "
                    f"is {values[best]:.6g}, at score {sign} {float(points.thresholds[best])!r}."
                )
            allowed &= reaches
        return allowed
