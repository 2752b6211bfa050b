"""One budget for all groups, and an honest figure for what their own thresholds gain.

Thresholds that are fitted to each group always look better on the rows that they were fitted to. So
the gain is cross-validated: each fold of the rows is judged by thresholds from the other folds.
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.grouped import GroupedPR
from streampr.analysis.choice import Choices, GroupTotals
from streampr.analysis.parts import Parts
from streampr.analysis.policy import Chosen, Policy
from streampr.analysis.prevalence import Shift
from streampr.columns.rows import RowReader
from streampr.curves.buckets import student
from streampr.curves.choice import Goal
from streampr.curves.curve import Curve
from streampr.curves.intervals import Interval, z_score
from streampr.curves.point import OperatingPoint
from streampr.engine.query import Query
from streampr.engine.reducers import AccumulatingReducer
from streampr.engine.scan import Scan
from streampr.engine.shapes import with_groups
from streampr.inputs.batch import Checked
from streampr.inputs.days import DAYS
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Grouping, Key
from streampr.inputs.labels import Categorical
from streampr.inputs.roles import Roles
from streampr.sources.raw_batches import RawBatch
from streampr.stats.allocation import Allocation, allocated, are_small, common_point

_FOLDS = 8
_RESOLUTION = 256


def require_shareable(policy: Policy, query: Query) -> None:
    goal = policy.goal
    if goal.max_flagged is None or query.grouping is None:
        remedy = "Give `by=` and `max_flagged=` with `share_budget=True`."
        raise InputError("A budget is shared among groups.", remedy)
    if goal.has_minimum or goal.max_fpr is not None or goal.beta is not None or policy.auto:
        raise InputError(
            "A shared budget is spent to catch the most or, with costs, to save the most.",
            "Leave out `min_precision=`, `min_recall=`, `max_fpr=`, `beta=` and `auto_precision=`.",
        )


class HeldOut(NamedTuple):
    """What it takes to read the log again, in folds."""

    scan: Scan
    query: Query
    columns: Roles


def shared(
    whole: Parts,
    groups: Parts,
    policy: Policy,
    confidence: float,
    held_out: HeldOut | None,
    shift: Shift,
) -> tuple[Choices, GroupTotals]:
    """Give the large groups thresholds of their own, and the small ones the common threshold."""
    for curves in (whole.curves, groups.curves):
        if (curves.table.is_unknown & (curves.rows > 0)).any():
            raise InputError(
                "Some scores have no labels, so it is unknown where the budget would catch "
                "the most.",
                "Label a random sample of those rows, or leave out `share_budget=True`.",
            )
    goal = policy.goal_within(policy.budgets(whole).item())
    curves = groups.curves
    table = curves.table
    common = common_point(whole.curves.curve(0), goal)
    at_common = table.points_at([common.threshold], inclusive=common.inclusive)
    is_small = are_small(table)
    large = curves.order[~is_small[curves.order]].tolist()
    taken = float(at_common.flagged[is_small].sum())
    allocation = _allocated(list(map(curves.curve, large)), goal, common, taken)

    thresholds = at_common.threshold.copy()
    inclusive = at_common.inclusive.copy()
    thresholds[large] = [point.threshold for point in allocation.points]
    inclusive[large] = [point.inclusive for point in allocation.points]
    points = table.points(thresholds, inclusive, at_common.segments)
    choices = Choices(groups, policy, Chosen.at(table, points), confidence)
    totals = replace(
        choices.together(),
        measure=goal.measure(table.amounts is not None),
        small_groups=tuple(curves.keys[index] for index in curves.order if is_small[index]),
    )
    if held_out is not None and large:
        keys = [curves.keys[index] for index in large]
        unspent = totals.flagged - whole.curves.curve(0).rows_flagged(common)
        kept_whole = DAYS if whole.curves.table.allows_for_days.item() else "units"
        if found := _held_out_gain(held_out, keys, kept_whole, goal, shift, unspent, confidence):
            totals = replace(totals, gain=found[0], gain_interval=found[1])
    return choices, totals


def _held_out_gain(
    held_out: HeldOut,
    large: Sequence[Key],
    kept_whole: str,
    goal: Goal,
    shift: Shift,
    unspent: float,
    confidence: float,
) -> tuple[float, Interval] | None:
    """Return what the large groups' thresholds achieve beyond the common one, with its interval.

    The column `kept_whole` has what no fold may part: days, or units.
    `unspent` is the budget that they use and it cannot, as with ties. That is not charged for.
    """
    scan, query, columns = held_out
    template = HistogramPR(_RESOLUTION, **query.template()._rule.settings)
    reader = with_groups(query, template, columns).reader
    pr = scan.run(_Folds(reader, GroupedPR(template), large, kept_whole)).pr
    assert isinstance(pr, GroupedPR)

    def curves_in(folds: set[int]) -> tuple[Curve, list[Curve]]:
        """Return the curve of all these folds' rows, and that of each large group and the rest."""
        numbers = [key for key in pr if isinstance(key, int)]  # As all the keys of folds are.
        keys: dict[Key, Key] = {key: key // _FOLDS for key in numbers if key % _FOLDS in folds}
        merged = pr._regrouped(Grouping(), keys)
        own = dict(merged.items())
        parts = [own.get(at, template) for at in range(len(large) + 1)]
        curves = [shift.of_curve(part._curve_of_all_rows()) for part in parts]
        return shift.of_curve(merged._curve_of_all_rows()), curves

    rows = _mass(shift.of_curve(pr._curve_of_all_rows()))
    gains = np.zeros(_FOLDS)
    shares = np.zeros(_FOLDS)
    for fold in range(_FOLDS):
        whole, (*chosen_on, rest) = curves_in(set(range(_FOLDS)) - {fold})
        if any(curve.unknown_scores or not curve.positives for curve in chosen_on):
            return None
        part = replace(goal, max_flagged=(goal.max_flagged or 0) * _mass(whole) / rows)
        common = common_point(whole, part)
        found = _allocated(chosen_on, part, common, rest.rows_flagged(common))
        shares[fold] = 1 - _mass(whole) / rows
        gain = found.price * unspent * shares[fold]
        for curve, point in zip(curves_in({fold})[1][:-1], found.points, strict=True):
            # On new rows the two flag a little more or less, which is charged at the going price.
            for sign, at in ((1, point), (-1, common)):
                points = curve.table.points_at([at.threshold], inclusive=at.inclusive)
                gain += sign * (goal.achieved_at(points) - found.price * points.flagged).item()
        gains[fold] = gain
    # Each fold is set against its share of the gain, as folds of whole days differ in size.
    total = float(gains.sum())
    folds = int(np.count_nonzero(shares > 1e-9))
    if math.isnan(total) or folds < 2:
        return None
    spread = folds * math.sqrt(np.square(gains - shares * total).sum() / (folds - 1))
    # Folds share the rows that their thresholds come from. Nadeau and Bengio (2003) allow for that.
    error = spread * math.sqrt(1 / folds + 1 / (folds - 1))
    margin = student(z_score(confidence), folds - 1) * error
    return total, (total - margin, total + margin)


def _allocated(large: list[Curve], goal: Goal, common: OperatingPoint, taken: float) -> Allocation:
    """Share what is left of the budget, once the small groups have taken theirs."""
    left = max((goal.max_flagged or 0) - taken, 0)
    return allocated(large, replace(goal, max_flagged=left), common)


def _mass(curve: Curve) -> float:
    return sum(runs.total for runs in curve.runs)


class _Folds(AccumulatingReducer):
    """Counts each fold of each large group, and of the other groups as one."""

    def __init__(
        self, reader: RowReader, empty: GroupedPR, large: Sequence[Key], kept_whole: str
    ) -> None:
        super().__init__(reader, empty)
        self._kept_whole = kept_whole
        self._numbers = {key: number for number, key in enumerate(large)}

    def read(self, raw_batch: RawBatch) -> Checked:
        rows, others = super().read(raw_batch), len(self._numbers)
        [batch], keys = rows.batches, rows.keys
        assert keys is not None
        # Seeded by the rows, so that the gain is the same on every run.
        rng = np.random.default_rng(zlib.crc32(batch.scores[:1000].tobytes()))
        folds = rng.integers(_FOLDS, size=len(keys.codes))
        if self._kept_whole in batch.extras:
            folds[slice(None) if batch.kept is None else batch.kept] = (
                batch.extras[self._kept_whole] % _FOLDS
            )
        numbers = np.array([self._numbers.get(key, others) for key in keys.values], np.intp)
        codes = numbers[keys.codes] * _FOLDS + folds
        return rows._replace(keys=Categorical(list(range((others + 1) * _FOLDS)), codes))

    def merge(self, other: "_Folds") -> None:
        self.pr._merge_unchecked(other.pr)
