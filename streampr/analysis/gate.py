"""Holding a model to requirements, so that only what is certain passes."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from streampr.accumulators import protocol
from streampr.accumulators.base import Accumulator
from streampr.curves.choice import ROUNDING
from streampr.curves.curve import Curve
from streampr.inputs.errors import InputError, shown
from streampr.inputs.numbers import as_count, as_number, as_threshold

Status = Literal["passed", "failed", "undecided"]


class Requirement(NamedTuple):
    name: str
    """The argument that set it."""
    limit: float
    value: float
    """What was found or, where bins leave that open, the worst that it could be."""
    exact: bool
    status: Status


@dataclass(frozen=True)
class CheckResult:
    """The result of `check`, which is true only if it passed."""

    status: Status
    requirements: tuple[Requirement, ...]

    def __bool__(self) -> bool:
        return self.status == "passed"


@dataclass(frozen=True)
class Requirements:
    """The arguments of `check`, which can be refused before any log is read."""

    min_ap: float | None
    threshold: float | None
    min_precision: float | None
    min_recall: float | None
    baseline: Accumulator | None
    max_drop: float | None
    min_positives: int | None

    def __post_init__(self) -> None:
        limits = [self.min_ap, self.min_precision, self.min_recall, self.max_drop]
        names = ["minimum AP", "minimum precision", "minimum recall", "maximum drop"]
        for name, limit in zip(names, limits, strict=True):
            if limit is not None:
                as_number(limit, name, 0, 1)
        if self.min_positives is not None:
            as_count(self.min_positives, "least number of positives", 0, 2**63)
        if (self.threshold is None) != (self.min_precision is None and self.min_recall is None):
            remedy = "Give `threshold=` with `min_precision=` or `min_recall=`."
            raise InputError("Precision and recall are required at a threshold.", remedy)
        if (self.baseline is None) != (self.max_drop is None):
            remedy = "Give both `baseline=` and `max_drop=`."
            raise InputError("A drop in AP is measured from a baseline.", remedy)
        if all(limit is None for limit in [*limits, self.min_positives]):
            raise InputError(
                "There is nothing to check.", "Give a requirement, such as `min_ap=0.8`."
            )

    def judge(self, pr: Accumulator, negative_rate: float | None) -> CheckResult:
        pr = pr.copy() if isinstance(pr, Accumulator) else pr  # One moment of a live accumulator.
        curve = single_curve(pr, negative_rate)
        low, high = curve.average_precision_bounds
        found = {"min_ap": (low, not low < high)}
        if self.threshold is not None:
            found |= _at_worst(curve, as_threshold(self.threshold))
        if self.baseline is not None:
            least, most = single_curve(self.baseline, negative_rate).average_precision_bounds
            found["max_drop"] = (most - low, not (low < high or least < most))

        rows, needed = protocol.totals(pr).positive_rows, self.min_positives or 1
        enough = rows >= needed and curve.positives > 0
        results = [
            Requirement("min_positives", needed, rows, True, "passed" if enough else "undecided")
        ]
        for name, (value, exact) in found.items():
            if (limit := getattr(self, name)) is not None:
                met = (limit - value if name == "max_drop" else value - limit) >= -ROUNDING
                status: Status = "passed" if met else "failed"
                status = status if enough and not math.isnan(value) else "undecided"
                results.append(Requirement(name, limit, value, exact, status))
        order = ["failed", "undecided", "passed"]
        return CheckResult(min((r.status for r in results), key=order.index), tuple(results))


def check(
    pr: Accumulator,
    *,
    min_ap: float | None = None,
    threshold: float | None = None,
    min_precision: float | None = None,
    min_recall: float | None = None,
    baseline: Accumulator | None = None,
    max_drop: float | None = None,
    min_positives: int | None = None,
    negative_rate: float | None = None,
) -> CheckResult:
    """Hold an accumulator's rows to requirements.

    Precision and recall are those at `threshold`, and the drop is from the AP of `baseline`. A
    binned figure passes only if its worst case does. The status is "undecided" if there are
    fewer positive rows than `min_positives` (or none), or if a figure is NaN and nothing failed.
    `negative_rate` rescales the baseline too.

    >>> import streampr
    >>> pr = streampr.ExactPR()
    >>> pr.update([1, 0, 1], [0.9, 0.6, 0.3])
    >>> check(pr, min_ap=0.8).status, check(pr, min_ap=0.8, min_positives=30).status
    ('passed', 'undecided')
    """
    return Requirements(
        min_ap, threshold, min_precision, min_recall, baseline, max_drop, min_positives
    ).judge(pr, negative_rate)


def single_curve(pr: Accumulator, negative_rate: float | None) -> Curve:
    """Return the one curve that stands for an accumulator, rescaled if a rate is given."""
    if not isinstance(pr, Accumulator):
        remedy = "Give the accumulator itself, or what streampr.load() returns."
        raise InputError(f"Expected an accumulator, not {shown(pr)}.", remedy)
    if protocol.traits(pr).classes:
        raise InputError("This needs an accumulator of two classes, and that one has several.")
    return pr.curve() if negative_rate is None else pr.curve().rescaled(negative_rate=negative_rate)


def _at_worst(curve: Curve, threshold: float) -> dict[str, tuple[float, bool]]:
    point = curve.at(threshold)
    precision = point.precision
    if not point.exact:  # At worst, the bin's negatives are all flagged and its positives are not.
        with_bin = curve.at(curve.thresholds[curve.thresholds < threshold][0])
        precision = point.tp / (point.tp + with_bin.fp) if point.tp or with_bin.fp else 1.0
    return {"min_precision": (precision, point.exact), "min_recall": (point.recall, point.exact)}
