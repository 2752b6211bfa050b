"""Holding a model to requirements, so that only what is certain passes."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.analysis.doubts import warn_about
from streampr.analysis.measurement import Measurement, require_two_classes
from streampr.analysis.outputs import check_outputs
from streampr.analysis.question import asking
from streampr.analysis.result import Result
from streampr.analysis.tables import Fields
from streampr.curves.choice import ROUNDING
from streampr.curves.curve import Curve
from streampr.curves.intervals import UNDEFINED, Interval, z_score
from streampr.engine.budget import Budget
from streampr.engine.query import Query
from streampr.engine.states import rows_of, state_in
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.keys import Grouping, Key, parts_of, respelt
from streampr.inputs.numbers import as_count, as_number, as_threshold
from streampr.notes import warn
from streampr.options import QuestionOptions, with_options
from streampr.sources.log import Log

Status = Literal["passed", "failed", "undecided"]
_NO_WEIGHT, _UNNAMED = "no weight", "weights"


class Requirement(NamedTuple):
    name: str
    """The argument that set it."""
    limit: float
    value: float
    """What was found or, where bins leave that open, the worst that it could be."""
    exact: bool
    status: Status


@dataclass(frozen=True)
class CheckResult(Result):
    """The result of `check`, which is true only if it passed."""

    status: Status
    requirements: tuple[Requirement, ...]
    """Of all rows, pooled."""
    groups: "dict[Key, CheckResult] | None" = None
    """The result for each group, if they were judged apart."""
    intervals: dict[str, Interval] | None = None
    """With a confidence, or for estimates, the interval of each requirement's figure, by name."""
    measured: Measurement = field(kw_only=True, repr=False, compare=False)
    """The figures of the rows that were judged."""
    threshold: float | None = field(default=None, kw_only=True)
    """That at which precision or recall was required."""

    def __bool__(self) -> bool:
        return self.status == "passed"

    def _keys(self) -> Fields:
        keys = {"status": self.status, "requirements": self._requirements()}
        return keys | self.measured.curve_keys() | self._keys_of(self.groups, CheckResult._keys)

    def _requirements(self) -> list[Fields]:
        intervals = self.intervals
        return [
            own._asdict() | ({} if intervals is None else {"interval": intervals.get(own.name)})
            for own in self.requirements
        ]

    def _records(self) -> tuple[list[str], list[tuple[tuple[Key, ...], Fields]]]:
        """Those of all rows come first, with nulls for a key."""
        parts = [((), self), *(self._by_group(self.groups) if self.groups else ())]
        return self.key_names, [(key, row) for key, own in parts for row in own._requirements()]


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

    def judge(self, pr: Any, by_group: bool) -> CheckResult:
        require_two_classes(pr)
        baseline = None if self.baseline is None else self.baseline.curve()
        if not by_group:
            return self._judge(pr, baseline, 1)
        if (grouping := pr.traits.grouping) is None:
            raise InputError(f"{shown(pr)} has no groups to judge.")
        whole, baseline_of = self._judge(pr, baseline, 1 + len(pr)), self._baselines(grouping)
        groups = {key: self._judge(own, baseline_of(key), 1 + len(pr)) for key, own in pr.items()}
        if baseline and (new := [key for key in groups if baseline_of(key) is None]):
            message = f"The baseline lacks these groups, so their drop is unknown: {listed(new)}."
            warn(message)
        statuses = {result.status for result in groups.values()}
        status = _worst([whole.status, *(statuses - {"undecided"} or statuses)])
        return replace(whole, status=status, groups=groups, grouping=grouping)

    def _baselines(self, grouping: Grouping) -> Callable[[Key], Curve | None]:
        """Return what finds a group's baseline. Each period of a group has that of the group."""
        baseline: Any = self.baseline
        if baseline is None or (grouping.every and not grouping.by):
            whole = None if baseline is None else baseline.curve()
            return lambda key: whole
        theirs, width = baseline.traits.grouping, len(grouping.by) or None
        columns = [[name.casefold() for name in each.by] for each in (grouping, theirs or grouping)]
        # Groups that were made in Python have no names, and are taken to be the same.
        if theirs is None or (
            theirs.names and grouping.names and not {*columns[0]} <= {*columns[1]}
        ):
            raise InputError(
                f"The baseline has groups by {listed(theirs.names) if theirs else 'nothing'}, "
                f"and not by {listed(grouping.names)}.",
                "Save it with the same `by=`.",
            )
        places = [columns[1].index(name) for name in columns[0] if name in columns[1]]

        def rolled_up(key: Key) -> Key:
            parts = parts_of(key)
            return respelt(tuple(parts[at] for at in places) if places else parts[:width])

        pooled = baseline.regrouped(Grouping(), {key: rolled_up(key) for key in baseline})
        curves = {key: own.curve() for key, own in pooled.items()}
        return lambda key: curves.get(respelt(parts_of(key)[:width]))

    def _judge(self, pr: Accumulator, baseline: Curve | None, parts: int) -> CheckResult:
        """Judge all rows, or a group, as one of so many parts."""
        measured = Measurement.of(pr, self.confidence or 0.95)
        curve = measured.curve
        low, high = curve.average_precision_bounds
        found = {"min_ap": (low, not low < high)}
        ranges = {}
        if self.threshold is not None:
            point = curve.point_at(self.threshold)
            ranges = {f"min_{name}": ends for name, ends in curve.ranges_at(point).items()}
            found |= {name: (ends[0], point.exact) for name, ends in ranges.items()}
        least, most = baseline.average_precision_bounds if baseline else UNDEFINED
        found["max_drop"] = (most - low, not (low < high or least < most))

        rows, needed = pr.totals.positive_rows, self.min_positives or 1
        enough = rows >= needed and curve.positive_runs.total > 0
        results = [
            Requirement("min_positives", needed, rows, True, "passed" if enough else "undecided")
        ]
        asked = [name for name in found if getattr(self, name) is not None]
        plain = strict = {name: (value, value) for name, (value, _) in found.items()} | ranges
        curves = [curve] if baseline is None else [curve, baseline]
        is_estimated = any(each.is_reweighted or each.is_down_sampled for each in curves)
        confidence = self.confidence or (measured.confidence if is_estimated else None)
        if confidence is not None:
            # Any one failure fails the check, so failures share the risk. A pass needs them all.
            shared = 1 - (1 - confidence) / (parts * max(len(asked), 1))
            plain, strict = (self._intervals(curve, baseline, c) for c in (confidence, shared))
        for name in asked:
            (value, exact), limit = found[name], getattr(self, name)
            sign = -1 if name == "max_drop" else 1
            passed = all(sign * (end - limit) >= -ROUNDING for end in plain[name])
            failed = all(sign * (end - limit) < -ROUNDING for end in strict[name])
            # Without negatives, any model has an AP and a precision of 1.
            known = enough and (passed or failed) and (curve.negatives or name == "min_recall")
            status: Status = ("passed" if passed else "failed") if known else "undecided"
            results.append(Requirement(name, limit, value, exact, status))
        intervals = None if confidence is None else {name: plain[name] for name in asked}
        status = _worst(result.status for result in results)
        return CheckResult(
            status, tuple(results), None, intervals, measured=measured, threshold=self.threshold
        )

    def _intervals(self, curve: Curve, baseline: Curve | None, level: float) -> dict[str, Interval]:
        """Return each figure's interval, widened by whatever binning leaves open."""
        value, below, above = curve.average_precision, *_reaches(curve, level)
        found = {"min_ap": (max(value - below, 0), min(value + above, 1)), "max_drop": UNDEFINED}
        if baseline:
            drop, down, up = baseline.average_precision - value, *_reaches(baseline, level)
            found["max_drop"] = drop - math.hypot(down, above), drop + math.hypot(up, below)
        if self.threshold is not None:
            points = curve.points_around(curve.point_at(self.threshold))
            methods = {
                "min_precision": curve.precision_interval,
                "min_recall": curve.recall_interval,
            }
            for name, interval_of in methods.items():
                lows, highs = zip(*(interval_of(point, level) for point in points), strict=True)
                found[name] = float(np.min(lows)), float(np.max(highs))
        return found


def _require_comparable(baseline: Accumulator, rows: Accumulator) -> None:
    """Raise if the two APs differ in more than the model, since their rows count differently."""
    remedy = "Save the baseline again with the same `weight=` and `negative_rate=`."
    rates = [each.rule.negative_rate or 1 for each in (baseline, rows)]
    if rates[0] != rates[1]:
        cause = f"The baseline has the negative rate {rates[0]:g}, and these rows {rates[1]:g}."
        raise InputError(cause, remedy)
    theirs, ours = _weights_of(baseline), _weights_of(rows)
    # Rows that came from `update` may have weights, and have no name for them.
    are_alike = theirs == ours or (_UNNAMED in (theirs, ours) and _NO_WEIGHT not in (theirs, ours))
    if not are_alike:
        raise InputError(f"The baseline has {theirs}, and these rows {ours}.", remedy)


def _weights_of(pr: Accumulator) -> str:
    if columns := sorted({name.casefold() for name in pr.origin.values_of("weight")}):
        return f"the weight {listed(columns)}"
    return _UNNAMED if pr.is_weighted else _NO_WEIGHT


def _reaches(curve: Curve, level: float) -> tuple[float, float]:
    """Return how far below and above a curve's AP the truth may lie."""
    value, (low, high) = curve.average_precision, curve.average_precision_interval(level)
    least, most = curve.average_precision_bounds
    return 2 * value - low - least, high + most - 2 * value


def _worst(statuses: Iterable[Status]) -> Status:
    return min(statuses, key=["failed", "undecided", "passed"].index)


@with_options(QuestionOptions)
def check(
    pr: object,
    *,
    min_ap: float | None = None,
    threshold: float | None = None,
    min_precision: float | None = None,
    min_recall: float | None = None,
    baseline: object = None,
    max_drop: float | None = None,
    min_positives: int | None = None,
    by_group: bool = False,
    confidence: float | None = None,
    **options: Unpack[QuestionOptions],
) -> CheckResult:
    """Gate a model: say whether it meets some requirements, fails one, or has too little data.

    A binned figure passes only if its worst case does, and an estimated one if its whole interval
    does. Figures from down-sampled negatives are estimates too. With `by` or `every`, each group is
    judged as well as all rows. The check then fails if any group does. An undecided one does not
    count.

    Args:
        pr: Logs, state files or accumulators, as for `evaluate`.
        min_ap: Require this AP.
        threshold: The threshold at which precision or recall is required.
        min_precision: Require this precision at the threshold.
        min_recall: Require this recall at the threshold.
        baseline: The saved state of an earlier model, with the same weight and negative rate.
        max_drop: Require an AP that is no more than this below the baseline's.
        min_positives: Judge nothing on fewer positive rows.
        by_group: Judge each group that an accumulator or a state has.
        confidence: Pass or fail only what the data show at this level.
        **options: Any option of `Log`.

    >>> log = {"label": [1, 0, 1], "score": [0.9, 0.6, 0.3]}
    >>> check(log, min_ap=0.8).status, check(log, min_ap=0.8, min_positives=30).status
    ('passed', 'undecided')
    """
    with asking(pr, options) as question:
        query, earlier = question.query, None
        if baseline is not None:
            saved = Query(Log(baseline))
            check_outputs(question.outputs, saved.files)
            if (earlier := state_in(saved, None)) is None:
                remedy = "Save the earlier model's logs with `save=`, and give that file."
                raise InputError(f"The baseline {saved.title} is not a streampr state.", remedy)
            require_two_classes(earlier)
        limits = min_ap, threshold, min_precision, min_recall
        requirements = Requirements(*limits, earlier, max_drop, min_positives, confidence)
        rows, counts = rows_of(
            query, Budget([] if threshold is None else [as_threshold(threshold)])
        )
        if earlier is not None:
            _require_comparable(earlier, rows)
        result = requirements.judge(rows, by_group or query.grouping is not None)
        parts = [own.measured.curve for own in (result.groups or {}).values()]
        warn_about(result.measured.curve, rows.rows, parts)
        return question.answered(result, rows.origin, counts)
