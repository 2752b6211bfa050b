"""What a threshold is chosen for: some limits, and an aim to serve as well as they allow.

The *limits* are `min_precision`, `min_recall`, `max_fpr` and the budget, `max_flagged`. The *aim*
follows from which arguments are given. The first line that applies decides:

    the two costs           the least cost
    `beta`                  the best F-beta
    `min_recall`, and no
      `min_precision`       the most precision
    only `max_flagged`      as many rows flagged as the budget allows
    any other limit         the most positives caught
    nothing                 the best F1

`choosing.py` applies a goal to curves. Stored pickles of torch metrics name `Goal` by this module,
so it has to stay here.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streampr.curves.point import Points
from streampr.inputs.arrays import Bools, Floats
from streampr.inputs.errors import InputError
from streampr.inputs.numbers import as_number

ROUNDING = 1e-13
"""The share by which a figure may miss a limit: an AP of 3/4 may be summed to just below 0.75."""
_IMPOSSIBLE_SHARE = 2
"""More of a band than there is. It is the least share to flag where no share meets a limit."""


class _AllowedValues(NamedTuple):
    """The values from 0 up that one of a goal's fields may have."""

    name_in_errors: str
    most: float
    ends: str
    """Which ends are included, in the notation of intervals."""


_RANGE_OF_FIELD = {
    "min_precision": _AllowedValues("minimum precision", most=1, ends="[]"),
    "min_recall": _AllowedValues("minimum recall", most=1, ends="[]"),
    "max_flagged": _AllowedValues("max flagged", most=math.inf, ends="[)"),
    "fp_cost": _AllowedValues("fp cost", most=math.inf, ends="[)"),
    "fn_cost": _AllowedValues("fn cost", most=math.inf, ends="[)"),
    "beta": _AllowedValues("beta", most=math.inf, ends="()"),
    "confidence": _AllowedValues("confidence", most=1, ends="()"),
    "max_fpr": _AllowedValues("maximum false-positive rate", most=1, ends="[]"),
}


@dataclass(frozen=True)
class Goal:
    """The arguments of `Curve.choose`, checked.

    The methods that judge points take `tp`, `fp`, all the `positives` of each point's curve, and
    what each point has `caught`: the amount that it flags or, without amounts, `tp`.
    """

    min_precision: float | None = None
    min_recall: float | None = None
    max_flagged: float | None = None
    fp_cost: float | None = None
    fn_cost: float | None = None
    beta: float | None = None
    confidence: float | None = None
    max_fpr: float | None = None

    def __post_init__(self) -> None:
        for field, allowed in _RANGE_OF_FIELD.items():
            value = getattr(self, field)
            if value is not None:
                number = as_number(value, allowed.name_in_errors, 0, allowed.most, allowed.ends)
                object.__setattr__(self, field, number)  # The class is frozen.
        if (self.fp_cost is None) != (self.fn_cost is None):
            raise InputError("Only one cost is given.", "Give both `fp_cost=` and `fn_cost=`.")
        if self.fp_cost is not None and self.beta is not None:
            raise InputError(
                "A threshold is chosen for the best F-beta or for the least cost, not for both.",
                "Give either `beta=` or the costs.",
            )
        if self.confidence is not None and not self.has_minimum:
            remedy = "Give `min_precision=` or `min_recall=` with it."
            raise InputError("A confidence level applies to a minimum, and there is none.", remedy)

    @property
    def has_minimum(self) -> bool:
        """Whether precision or recall has a minimum."""
        return self.min_precision is not None or self.min_recall is not None

    @property
    def fills_budget(self) -> bool:
        """Whether the only aim is to flag as many rows as are allowed."""
        return self.max_flagged is not None and self == Goal(max_flagged=self.max_flagged)

    @property
    def seeks_precision(self) -> bool:
        """Whether the aim is the most precision, at a minimum recall."""
        if self.min_recall is None or self.min_precision is not None:
            return False
        return self.fp_cost is None and self.beta is None

    @property
    def counts_amounts(self) -> bool:
        """Whether what a point has `achieved` depends on the amounts that it has caught."""
        if self.fp_cost is not None:
            return True
        return not self.seeks_precision and self.beta is None

    @property
    def needs_only_precision(self) -> bool:
        """Whether a minimum precision and any budget are all, so unflagged rows need no labels."""
        if self.min_precision is None or self.min_recall is not None or self.max_fpr is not None:
            return False
        return self.fp_cost is None and self.beta is None

    @property
    def may_flag_nothing(self) -> bool:
        """Whether flagging no row meets the goal, if that costs the least."""
        has_minimum_above_zero = bool(self.min_precision or self.min_recall)
        return self.fp_cost is not None and not has_minimum_above_zero

    def measure_name(self, has_amounts: bool) -> str:
        """Return the name, for users, of what `achieved` gives."""
        if self.fp_cost is not None:
            return "cost saved"
        if self.seeks_precision:
            return "precision"
        if self.beta is not None:
            return f"F{self.beta:g}"
        return "amount caught" if has_amounts else "positives caught"

    def achieved(self, tp: Floats, fp: Floats, caught: Floats, positives: Floats) -> Floats:
        """Return how well points serve the goal, as a gain is reported. More is better."""
        if self.fp_cost is not None and self.fn_cost is not None:
            return self.fn_cost * caught - self.fp_cost * fp  # Saved, against flagging nothing.
        if self.seeks_precision:
            return np.divide(tp, tp + fp)
        if self.beta is not None:
            return _f_beta(self.beta, tp, tp + fp, positives)
        return caught

    def achieved_at(self, points: Points) -> Floats:
        """Return what each point has `achieved`. A ratio of nothing is NaN."""
        with np.errstate(invalid="ignore"):
            return self.achieved(points.tp, points.fp, points.caught, points.tp + points.fn)

    def merit(self, tp: Floats, fp: Floats, caught: Floats, positives: Floats) -> Floats:
        """Return what the chosen point of a curve has the most of.

        It is what the point has `achieved`, with three exceptions. A mere budget is filled, an
        empty goal takes the best F1, and amounts count only where they have a cost.
        """
        if self.fills_budget:
            return tp + fp
        if self == Goal():
            return _f_beta(1, tp, tp + fp, positives)
        if self.fp_cost is None:
            caught = tp
        return self.achieved(tp, fp, caught, positives)

    def attainable(
        self,
        positives: Floats,
        negatives: Floats,
        amounts: Floats | None = None,
        are_ties: Bools | bool = False,
    ) -> Floats:
        """Return the most that can be `achieved` on bands of scores, or NaN if no point is allowed.

        The arrays have the axes (..., band), with the highest band first, and the result has the
        axes (...). A threshold flags some share of one band, whose rows are taken as evenly mixed,
        and all the bands above. The allowed shares are a range, and one of its two ends is the
        best. A band that `are_ties` marks is flagged whole or not at all.
        """
        # These two have the axes (tp or fp or caught, ..., band).
        in_band = np.array([positives, negatives, positives if amounts is None else amounts])
        above_band = in_band.cumsum(axis=-1) - in_band
        all_positives = positives.sum(axis=-1, keepdims=True)
        all_negatives = negatives.sum(axis=-1, keepdims=True)

        least, most = self._allowed_shares(above_band, in_band, all_positives, all_negatives)
        least = np.where(are_ties, np.ceil(least), least)
        most = np.where(are_ties, np.floor(most), most)

        def achieved_by_flagging(share: Floats) -> Floats:
            tp, fp, caught = above_band + share * in_band
            return self.achieved(tp, fp, caught, all_positives)

        best_in_band = np.fmax(achieved_by_flagging(least), achieved_by_flagging(most))
        best: Floats = np.fmax.reduce(np.where(least <= most, best_in_band, np.nan), axis=-1)
        return best

    def _allowed_shares(
        self, above_band: Floats, in_band: Floats, positives: Floats, negatives: Floats
    ) -> tuple[Floats, Floats]:
        """Return the least and the most of each band that may be flagged. See `attainable`.

        Each limit's slack is linear in that share, so it crosses zero at most once in a band.
        Where no share is allowed, the least is above the most.
        """
        tp_at_top, fp_at_top, _ = above_band
        tp_at_bottom, fp_at_bottom, _ = above_band + in_band
        slacks_at_top = self._slacks(tp_at_top, fp_at_top, positives, negatives)
        slacks_at_bottom = self._slacks(tp_at_bottom, fp_at_bottom, positives, negatives)

        least = np.zeros_like(tp_at_top)
        most = np.ones_like(tp_at_top)
        for at_top, at_bottom in zip(slacks_at_top, slacks_at_bottom, strict=True):
            crossing = at_top / (at_top - at_bottom)
            fails_at_bottom = at_bottom < 0
            met_from = np.where(fails_at_bottom, _IMPOSSIBLE_SHARE, crossing)
            least = np.where(at_top < 0, np.maximum(least, met_from), least)
            most = np.where((at_top >= 0) & fails_at_bottom, np.minimum(most, crossing), most)
        return least, most

    def _slacks(
        self, tp: Floats, fp: Floats, positives: Floats, negatives: Floats
    ) -> Iterator[Floats]:
        """Yield, for each limit, by how much mass the points meet it. A miss is negative."""
        if self.max_flagged is not None:
            yield self.max_flagged - tp - fp
        if self.max_fpr is not None:
            yield self.max_fpr * (1 + ROUNDING) * negatives - fp
        if self.min_precision is not None:
            yield tp - self.min_precision * (1 - ROUNDING) * (tp + fp)
        if self.min_recall is not None:
            yield tp - self.min_recall * (1 - ROUNDING) * positives


def _f_beta(beta: float, tp: Floats, flagged: Floats, positives: Floats) -> Floats:
    """Return F-beta, the harmonic mean of precision and recall with weights of 1 and beta²."""
    precision_weight = 1 / (1 + beta * beta)
    f_beta: Floats = np.divide(tp, precision_weight * flagged + (1 - precision_weight) * positives)
    return f_beta
