"""Holding a model to requirements, so that only what is certain passes."""

import math
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.analysis.curves import group_curves, ranges_at, rescaled_quietly, single_curve
from streampr.curves.choice import ROUNDING
from streampr.curves.curve import Curve
from streampr.curves.intervals import UNDEFINED, Interval, z_score
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.keys import Key, parts_of, respelt
from streampr.inputs.numbers import as_count, as_number

Status = Literal["passed", "failed", "undecided"]
_PERIOD = re.compile(r" \(\d.*, .+\)$")
"""The end of the name of a key's part that is a period, as in "time (1d, UTC)"."""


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
    """Of all rows, pooled."""
    groups: "dict[Key, CheckResult] | None" = None
    """The result for each group, if they were judged apart."""
    intervals: dict[str, Interval] | None = None
    """With a confidence, the interval of each requirement's figure, under its name."""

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
    confidence: float | None = None

    def __post_init__(self) -> None:
        if self.confidence is not None:
            z_score(self.confidence)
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

    def judge(self, pr: Any, negative_rate: float | None, by_group: bool) -> CheckResult:
        pr = pr.copy() if isinstance(pr, Accumulator) else pr  # One moment of a live accumulator.
        if self.baseline is not None:
            _require_comparable(self.baseline, negative_rate)
        baseline = None if self.baseline is None else single_curve(self.baseline, negative_rate)
        curve = single_curve(pr, negative_rate)
        parts = 1 + (len(pr) if by_group and pr.traits.grouping is not None else 0)
        whole = self._judge(pr, curve, baseline, parts)
        if not by_group:
            return whole
        if (grouping := pr.traits.grouping) is None:
            raise InputError(f"{shown(pr)} has no groups to judge.")
        baseline_of, groups = self._baselines(grouping), {}
        for key, member, curve in group_curves(pr, negative_rate):
            earlier = baseline_of(key)
            groups[key] = self._judge(
                member, curve, earlier and rescaled_quietly(earlier, negative_rate), parts
            )
        if baseline and (new := [key for key in groups if baseline_of(key) is None]):
            message = f"The baseline lacks these groups, so their drop is unknown: {listed(new)}."
            warnings.warn(message, stacklevel=3)
        statuses = {result.status for result in groups.values()}
        status = _worst([whole.status, *(statuses - {"undecided"} or statuses)])
        return replace(whole, status=status, groups=groups)

    def _baselines(self, grouping: list[str]) -> Callable[[Key], Curve | None]:
        """Return what finds a group's baseline. Each period of a group has that of the group."""
        baseline: Any = self.baseline
        if baseline is None:
            return lambda key: None
        theirs = baseline.traits.grouping
        ours, names = ([name.casefold() for name in each or ()] for each in (grouping, theirs))
        has_period = bool(ours) and _PERIOD.search(ours[-1])
        by = ours[:-1] if has_period else ours
        if has_period and not by:
            whole = baseline.curve()
            return lambda key: whole
        if theirs is not None and (names in (ours, by) or not (names and ours)):
            members = defaultdict(list)  # A baseline's own periods are pooled.
            for key, member in baseline.items():
                members[respelt(parts_of(key)[: len(by) or None])].append(member)
            curves = {key: _pooled(own).curve() for key, own in members.items()}
            return lambda key: curves.get(respelt(parts_of(key)[: len(by) or None]))
        raise InputError(
            f"The baseline has groups by {listed(theirs or ()) or 'nothing'}, "
            f"and not by {listed(grouping)}.",
            "Save it with the same `by=`.",
        )

    def _judge(
        self, pr: Accumulator, curve: Curve, baseline: Curve | None, parts: int
    ) -> CheckResult:
        """Judge all rows, or a group, as one of so many parts."""
        low, high = curve.average_precision_bounds
        found = {"min_ap": (low, not low < high)}
        ranges = {}
        if self.threshold is not None:
            point = curve.at(self.threshold)
            ranges = {f"min_{name}": ends for name, ends in ranges_at(curve, point).items()}
            found |= {name: (ends[0], point.exact) for name, ends in ranges.items()}
        least, most = baseline.average_precision_bounds if baseline else UNDEFINED
        found["max_drop"] = (most - low, not (low < high or least < most))

        rows, needed = pr.totals.positive_rows, self.min_positives or 1
        enough = rows >= needed and curve.positives > 0
        results = [
            Requirement("min_positives", needed, rows, True, "passed" if enough else "undecided")
        ]
        asked = [name for name in found if getattr(self, name) is not None]
        plain = strict = {name: (value, value) for name, (value, _) in found.items()} | ranges
        if self.confidence is not None:
            # Any one failure fails the check, so failures share the risk. A pass needs them all.
            shared = 1 - (1 - self.confidence) / (parts * max(len(asked), 1))
            plain, strict = (self._intervals(curve, baseline, c) for c in (self.confidence, shared))
        for name in asked:
            (value, exact), limit = found[name], getattr(self, name)
            sign = -1 if name == "max_drop" else 1
            passed = all(sign * (end - limit) >= -ROUNDING for end in plain[name])
            failed = all(sign * (end - limit) < -ROUNDING for end in strict[name])
            # Without negatives, any model has an AP and a precision of 1.
            known = enough and (passed or failed) and (curve.negatives or name == "min_recall")
            status: Status = ("passed" if passed else "failed") if known else "undecided"
            results.append(Requirement(name, limit, value, exact, status))
        intervals = None if self.confidence is None else {name: plain[name] for name in asked}
        return CheckResult(_worst(r.status for r in results), tuple(results), None, intervals)

    def _intervals(self, curve: Curve, baseline: Curve | None, level: float) -> dict[str, Interval]:
        """Return each figure's interval, widened by whatever binning leaves open."""
        value, below, above = curve.average_precision, *_reaches(curve, level)
        found = {"min_ap": (max(value - below, 0), min(value + above, 1)), "max_drop": UNDEFINED}
        if baseline:
            drop, down, up = baseline.average_precision - value, *_reaches(baseline, level)
            found["max_drop"] = drop - math.hypot(down, above), drop + math.hypot(up, below)
        if self.threshold is not None:
            points = curve.points_around(curve.at(self.threshold))
            methods = {
                "min_precision": curve.precision_interval,
                "min_recall": curve.recall_interval,
            }
            for name, interval_of in methods.items():
                lows, highs = zip(*(interval_of(point, level) for point in points), strict=True)
                found[name] = float(np.min(lows)), float(np.max(highs))
        return found


def _reaches(curve: Curve, level: float) -> tuple[float, float]:
    """Return how far below and above a curve's AP the truth may lie."""
    value, (low, high) = curve.average_precision, curve.average_precision_interval(level)
    least, most = curve.average_precision_bounds
    return 2 * value - low - least, high + most - 2 * value


def _require_comparable(baseline: object, negative_rate: float | None) -> None:
    origin = baseline.origin if isinstance(baseline, Accumulator) else {}
    if negative_rate not in (None, recorded := origin.get("negative_rate", negative_rate)):
        cause = f"The baseline kept {recorded:g} of its negatives, and the rows {negative_rate:g}."
        raise InputError(cause, "Replay both with weights for the negatives.")


def _pooled(members: list[Accumulator]) -> Accumulator:
    total = members[0].copy()
    for member in members[1:]:
        total.merge(member)
    return total


def _worst(statuses: Iterable[Status]) -> Status:
    return min(statuses, key=["failed", "undecided", "passed"].index)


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
    by_group: bool = False,
    confidence: float | None = None,
) -> CheckResult:
    """Hold an accumulator's rows to requirements.

    A binned figure passes only if its worst case does. The status is "undecided" if there are too
    few positives, if there are no negatives, or if a figure is NaN and nothing failed.

    Args:
        pr: The accumulator to judge.
        min_ap: The least AP that passes.
        threshold: The threshold for `min_precision` and `min_recall`.
        min_precision: The least precision that passes.
        min_recall: The least recall that passes.
        baseline: An earlier accumulator, for `max_drop`.
        max_drop: How far AP may be below that of the baseline.
        min_positives: With fewer positive rows, the status is undecided.
        negative_rate: The share of the negatives that was kept, in the baseline too.
        by_group: Whether to judge each group of a `GroupedPR` as well, against the same group of
            the baseline. The check fails if any group does. An undecided group does not count.
        confidence: At this level, a requirement passes if its figure's whole interval meets it, and
            fails if none of it does, allowing for the number of groups and requirements. Otherwise
            it is undecided.

    >>> import streampr
    >>> pr = streampr.ExactPR()
    >>> pr.update([1, 0, 1], [0.9, 0.6, 0.3])
    >>> check(pr, min_ap=0.8).status, check(pr, min_ap=0.8, min_positives=30).status
    ('passed', 'undecided')
    """
    return Requirements(
        min_ap, threshold, min_precision, min_recall, baseline, max_drop, min_positives, confidence
    ).judge(pr, negative_rate, by_group)
