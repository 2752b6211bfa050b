"""What a threshold is chosen for: some limits, and what to have the most of within them.

Stored pickles of torch metrics name `Goal` by this module, so it has to stay here.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streampr.curves.point import Points
from streampr.inputs.arrays import Bools, Floats
from streampr.inputs.errors import InputError
from streampr.inputs.numbers import as_number

ROUNDING = 1e-13
"""How far a figure may miss a limit: an AP of exactly 3/4 may be summed to just below 0.75."""
_WORDS = {
    "min_precision": "minimum precision",
    "min_recall": "minimum recall",
    "max_fpr": "maximum false-positive rate",
}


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
    max_fpr: float | None = None

    def __post_init__(self) -> None:
        for name, most, ends in [
            ("min_precision", 1, "[]"),
            ("min_recall", 1, "[]"),
            ("max_flagged", math.inf, "[)"),
            ("fp_cost", math.inf, "[)"),
            ("fn_cost", math.inf, "[)"),
            ("beta", math.inf, "()"),
            ("confidence", 1, "()"),
            ("max_fpr", 1, "[]"),
        ]:
            if (value := getattr(self, name)) is not None:
                words = _WORDS.get(name) or name.replace("_", " ")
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
        return self.max_flagged is not None and self == Goal(max_flagged=self.max_flagged)

    @property
    def needs_only_precision(self) -> bool:
        others = self.min_recall, self.max_fpr, self.fp_cost, self.beta
        return self.min_precision is not None and others == (None, None, None, None)

    def measure(self, has_amounts: bool) -> str:
        """Return the name of what `achieved` gives."""
        if self.fp_cost is not None:
            return "cost saved"
        if self.seeks_precision or self.beta is not None:
            return "precision" if self.seeks_precision else f"F{self.beta:g}"
        return "amount caught" if has_amounts else "positives caught"

    def achieved(self, tp: Floats, fp: Floats, caught: Floats, positives: Floats) -> Floats:
        """Return how well points serve the goal. More is better."""
        if self.fp_cost is not None and self.fn_cost is not None:
            return self.fn_cost * caught - self.fp_cost * fp  # Over flagging none.
        if self.seeks_precision:
            return np.divide(tp, tp + fp)
        return caught if self.beta is None else _f_beta(self.beta, tp, tp + fp, positives)

    def achieved_at(self, points: Points) -> Floats:
        with np.errstate(invalid="ignore"):
            return self.achieved(points.tp, points.fp, points.caught, points.tp + points.fn)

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
        all_negatives = negatives.sum(axis=-1, keepdims=True)
        slacks = (self._slacks(tp, fp, total, all_negatives) for tp, fp, _ in (above, above + own))
        for at_start, at_end in zip(*slacks, strict=True):
            root = at_start / (at_start - at_end)
            least = np.where(at_start < 0, np.maximum(least, np.where(at_end < 0, 2, root)), least)
            most = np.where((at_start >= 0) & (at_end < 0), np.minimum(most, root), most)
        least, most = np.where(are_ties, [np.ceil(least), np.floor(most)], [least, most])
        counts = (above + share * own for share in (least, most))
        ends = (self.achieved(tp, fp, caught, total) for tp, fp, caught in counts)
        best: Floats = np.fmax.reduce(np.where(least <= most, np.fmax(*ends), np.nan), axis=-1)
        return best

    def _slacks(
        self, tp: Floats, fp: Floats, positives: Floats, negatives: Floats
    ) -> Iterator[Floats]:
        """Yield by how much points meet each limit, in rows."""
        if self.max_flagged is not None:
            yield self.max_flagged - tp - fp
        if self.max_fpr is not None:
            yield self.max_fpr * (1 + ROUNDING) * negatives - fp
        if self.min_precision is not None:
            yield tp - self.min_precision * (1 - ROUNDING) * (tp + fp)
        if self.min_recall is not None:
            yield tp - self.min_recall * (1 - ROUNDING) * positives

    @property
    def seeks_precision(self) -> bool:
        others = (self.min_precision, self.fp_cost, self.beta)
        return self.min_recall is not None and others == (None, None, None)

    @property
    def may_flag_nothing(self) -> bool:
        """Whether flagging no row meets the goal, if that costs the least."""
        return self.fp_cost is not None and not (self.min_precision or self.min_recall)

    def merit(self, tp: Floats, fp: Floats, caught: Floats, positives: Floats) -> Floats:
        """Return what the chosen point has the most of."""
        if self.fills_budget:
            return tp + fp
        if self == Goal():
            return _f_beta(1, tp, tp + fp, positives)
        return self.achieved(tp, fp, tp if self.fp_cost is None else caught, positives)


def _f_beta(beta: float, tp: Floats, flagged: Floats, positives: Floats) -> Floats:
    share = 1 / (1 + beta * beta)
    value: Floats = np.divide(tp, share * flagged + (1 - share) * positives)
    return value
