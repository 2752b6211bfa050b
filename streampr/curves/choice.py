"""Choosing a threshold: the best point among those that meet some limits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streampr.curves.point import OperatingPoint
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

    def measure(self, has_amounts: bool) -> str:
        """Return the name of what `achieved` gives."""
        if self.fp_cost is not None:
            return "cost saved"
        if self._seeks_precision or self.beta is not None:
            return "precision" if self._seeks_precision else f"F{self.beta:g}"
        return "amount caught" if has_amounts else "positives caught"

    def achieved(self, tp: Any, fp: Any, caught: Any, positives: Any) -> Any:
        """Return how well points serve the goal, as numbers or as arrays. More is better."""
        if self.fp_cost is not None and self.fn_cost is not None:
            return self.fn_cost * caught - self.fp_cost * fp  # Over flagging none.
        if self._seeks_precision:
            return np.divide(tp, tp + fp)
        return caught if self.beta is None else _f_beta(self.beta, tp, tp + fp, positives)

    def achieved_at(self, point: OperatingPoint) -> float:
        caught = point.tp if point.amount_caught is None else point.amount_caught
        with np.errstate(invalid="ignore"):
            return float(self.achieved(point.tp, point.fp, caught, point.tp + point.fn))

    def attainable(
        self,
        positives: Floats,
        negatives: Floats,
        amounts: Floats | None = None,
        are_ties: Bools | bool = False,
    ) -> Floats:
        """Return the most that can be `achieved` on bands, if their rows are spread evenly.

        The bands descend along the last axis. Within one, each limit is linear in the share of it
        that is flagged. So the allowed shares are a range, and one of its two ends is the best.
        A band that is one tie is flagged whole or not at all.
        """
        own = np.array([positives, negatives, positives if amounts is None else amounts])
        above, total = own.cumsum(axis=-1) - own, positives.sum(axis=-1, keepdims=True)
        least, most = np.zeros_like(positives), np.ones_like(positives)
        slacks = (self._slacks(tp, fp, total) for tp, fp, _ in (above, above + own))
        for at_start, at_end in zip(*slacks, strict=True):
            root = at_start / (at_start - at_end)
            least = np.where(at_start < 0, np.maximum(least, np.where(at_end < 0, 2, root)), least)
            most = np.where((at_start >= 0) & (at_end < 0), np.minimum(most, root), most)
        least, most = np.where(are_ties, [np.ceil(least), np.floor(most)], [least, most])
        counts = (above + share * own for share in (least, most))
        ends = (self.achieved(tp, fp, caught, total) for tp, fp, caught in counts)
        best: Floats = np.fmax.reduce(np.where(least <= most, np.fmax(*ends), np.nan), axis=-1)
        return best

    def _slacks(self, tp: Floats, fp: Floats, positives: Floats) -> Iterator[Floats]:
        """Yield by how much points meet each limit, in rows."""
        if self.max_flagged is not None:
            yield self.max_flagged - tp - fp
        if self.min_precision is not None:
            yield tp - self.min_precision * (1 - ROUNDING) * (tp + fp)
        if self.min_recall is not None:
            yield tp - self.min_recall * (1 - ROUNDING) * positives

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
        if self.fills_budget:
            return flagged
        if self == Goal():
            return _f_beta(1, points.tp, flagged, positives)
        caught = points.tp if self.fp_cost is None else points.caught
        merit: Floats = self.achieved(points.tp, points.fp, caught, positives)
        return merit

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


def _f_beta(beta: float, tp: Any, flagged: Any, positives: Any) -> Floats:
    share = 1 / (1 + beta * beta)
    value: Floats = np.divide(tp, share * flagged + (1 - share) * positives)
    return value
