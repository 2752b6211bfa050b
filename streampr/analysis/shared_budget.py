"""One budget for all groups, and an honest figure for what their own thresholds gain.

Thresholds that are fitted to each group always look better on the rows that they were fitted to. So
the gain is cross-validated: each fold of the rows is judged by thresholds from the other folds.
"""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.grouped import GroupedPR
from streampr.analysis.choice import GroupTotals, ThresholdChoice, choice_of
from streampr.analysis.policy import Policy, Rows
from streampr.columns.rows import RowReader
from streampr.curves.choice import Goal
from streampr.curves.curve import Curve
from streampr.curves.intervals import Interval, z_score
from streampr.curves.point import OperatingPoint
from streampr.curves.units import student
from streampr.engine.query import Query
from streampr.engine.reducers import AccumulatingReducer
from streampr.engine.scan import Scan
from streampr.engine.shapes import with_groups
from streampr.inputs.batch import Checked
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Grouping, Key
from streampr.inputs.labels import Coded
from streampr.sources.pieces import Piece, Roles
from streampr.stats.allocation import Allocation, allocated, common_point, is_small

_FOLDS = 8
_RESOLUTION = 256


def require_shareable(policy: Policy, query: Query) -> None:
    goal = policy.goal
    if goal.max_flagged is None or query.grouping is None:
        remedy = "Give `by=` and `max_flagged=` with `share_budget=True`."
        raise InputError("A budget is shared among groups.", remedy)
    if goal.has_minimum or goal.beta is not None or policy.auto:
        raise InputError(
            "A shared budget is spent to catch the most or, with costs, to save the most.",
            "Leave out `min_precision=`, `min_recall=`, `beta=` and `auto_precision=`.",
        )


def shared(
    whole: Rows, groups: Mapping[Key, Rows], policy: Policy, confidence: float
) -> tuple[dict[Key, ThresholdChoice], GroupTotals]:
    if any(own.curve.unknown_scores for own in (whole, *groups.values()) if own.rows):
        raise InputError(
            "Some scores have no labels, so it is unknown where the budget would catch the most.",
            "Label a random sample of those rows, or leave out `share_budget=True`.",
        )
    goal = policy.goal_for(whole.periods)
    small = {key: own.curve for key, own in groups.items() if is_small(own.curve)}
    large = {key: own.curve for key, own in groups.items() if key not in small}
    common, found = _spent(whole.curve, list(large.values()), list(small.values()), goal)
    points = {key: _at(curve, common) for key, curve in small.items()}
    points |= dict(zip(large, found.points, strict=True))
    choices = {key: choice_of(points[key], own, policy, confidence) for key, own in groups.items()}
    measure = goal.measure(whole.curve.amounts is not None)
    totals = GroupTotals._of(choices.values())
    return choices, replace(totals, measure=measure, small_groups=tuple(small))


def held_out_gain(
    scan: Scan,
    query: Query,
    columns: Roles,
    large: Sequence[Key],
    goal: Goal,
    shift: Callable[[Curve], Curve],
    unspent: float,
    confidence: float,
) -> tuple[float, Interval] | None:
    """Return what the large groups' thresholds achieve beyond the common one, with its interval.

    `unspent` is the budget that they use and it cannot, as with ties. That is not charged for.
    """
    template = HistogramPR(_RESOLUTION, **query.template().rule.settings)
    reader = with_groups(query, template, columns).reader
    pr: Any = scan.run(_Folds(reader, GroupedPR(template), large)).pr

    def curves_in(folds: set[int]) -> tuple[Curve, list[Curve]]:
        """Return the curve of all these folds' rows, and that of each large group and the rest."""
        keys = {key: key // _FOLDS for key in pr if key % _FOLDS in folds}
        merged = pr.regrouped(Grouping(), keys)
        own = dict(merged.items())
        parts = [own.get(at, template) for at in range(len(large) + 1)]
        return shift(merged.curve_of_all_rows()), [shift(p.curve_of_all_rows()) for p in parts]

    gains, rows = [], _mass(shift(pr.curve_of_all_rows()))
    for fold in range(_FOLDS):
        whole, (*chosen_on, rest) = curves_in(set(range(_FOLDS)) - {fold})
        if any(curve.unknown_scores or not curve.positives for curve in chosen_on):
            return None
        part = replace(goal, max_flagged=(goal.max_flagged or 0) * _mass(whole) / rows)
        common, found = _spent(whole, chosen_on, [rest], part)
        gain = found.price * unspent / _FOLDS
        for curve, point in zip(curves_in({fold})[1][:-1], found.points, strict=True):
            # On new rows the two flag a little more or less, which is charged at the going price.
            for sign, own in ((1, _at(curve, point)), (-1, _at(curve, common))):
                gain += sign * (goal.achieved_at(own) - found.price * curve.rows_flagged(own))
        gains.append(gain * _FOLDS)
    # Folds share the rows that their thresholds come from. Nadeau and Bengio (2003) allow for that.
    error = float(np.std(gains, ddof=1)) * math.sqrt(1 / _FOLDS + 1 / (_FOLDS - 1))
    mean, reach = float(np.mean(gains)), student(z_score(confidence), _FOLDS - 1) * error
    return None if math.isnan(mean) else (mean, (mean - reach, mean + reach))


def _spent(
    whole: Curve, large: list[Curve], small: list[Curve], goal: Goal
) -> tuple[OperatingPoint, Allocation]:
    """Return the common point, and the large groups' share of what the small ones leave at that."""
    common = common_point(whole, goal)
    left = (goal.max_flagged or 0) - sum(curve.rows_flagged(common) for curve in small)
    return common, allocated(large, replace(goal, max_flagged=max(left, 0)), common)


def _at(curve: Curve, point: OperatingPoint) -> OperatingPoint:
    return curve.point_at(point.threshold, inclusive=point.inclusive)


def _mass(curve: Curve) -> float:
    return sum(runs.total for runs in curve.runs)


class _Folds(AccumulatingReducer):
    """Counts each fold of each large group, and of the other groups as one. A unit stays whole."""

    def __init__(self, reader: RowReader, empty: GroupedPR, large: Sequence[Key]) -> None:
        super().__init__(reader, empty)
        self._numbers = {key: number for number, key in enumerate(large)}

    def read(self, piece: Piece) -> Checked:
        rows, others = super().read(piece), len(self._numbers)
        [batch], keys = rows.batches, rows.keys
        assert keys is not None
        # Seeded by the rows, so that the gain is the same on every run.
        rng = np.random.default_rng(zlib.crc32(batch.scores[:1000].tobytes()))
        folds = rng.integers(_FOLDS, size=len(keys.codes))
        if "units" in batch.extras:
            folds[slice(None) if batch.kept is None else batch.kept] = (
                batch.extras["units"] % _FOLDS
            )
        numbers = np.array([self._numbers.get(key, others) for key in keys.values], np.intp)
        codes = numbers[keys.codes] * _FOLDS + folds
        return rows._replace(keys=Coded(list(range((others + 1) * _FOLDS)), codes))

    def merge(self, other: "_Folds") -> None:
        self.pr.absorb(other.pr)
