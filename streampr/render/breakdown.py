"""All rows of an evaluation, its classes and its groups: over the whole time, and by period."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from streampr.accumulators.keyed_curves import ALL_ROWS
from streampr.analysis.evaluated import Evaluations
from streampr.analysis.regrouping import Regrouping
from streampr.curves.segments import Segments
from streampr.inputs.arrays import Indices
from streampr.inputs.keys import Key, in_order, parts_of
from streampr.render.members import CurveSelection, MemberPeriods, Members


class Breakdown(NamedTuple):
    """The three kinds of `Members` that a report shows. A kind that does not apply has no keys."""

    whole: Members
    classes: Members
    groups: Members
    """With classes, each class of each group is a member."""
    starts: Sequence[Key]
    """The starts of all the periods, in order. Rows without a time are in the period None."""

    @staticmethod
    def of(rows: Regrouping) -> "Breakdown":
        result = rows.whole()
        labels = list(result.classes or ())
        split = _GroupsAndPeriods(groups=Members(), by_period=None, starts=[])
        if result.group_columns is not None and len(result.group_columns.curves):
            split = _split_keys(rows, result.group_columns, labels)

        whole = Members([ALL_ROWS], CurveSelection(result.pooled_columns, np.array([0])))
        classes = Members()
        if result.class_columns is not None:
            overall = CurveSelection(result.class_columns, result.class_columns.curves.order)
            classes = Members([(label,) for label in labels], overall)
        if split.by_period is not None:
            whole = whole._replace(periods=_every_period(split.by_period.pooled(), member_count=1))
            if labels:
                class_periods = _every_period(split.by_period.by_class(), len(labels))
                classes = classes._replace(periods=class_periods)
        return Breakdown(whole, classes, split.groups, split.starts)

    @property
    def kinds(self) -> list[Members]:
        """The kinds that have members, in the order in which their views are numbered."""
        return [members for members in (self.whole, self.classes, self.groups) if members.keys]

    @property
    def trend_members(self) -> Members:
        """The members that get a line each over time: the classes, or else the groups."""
        return self.classes if self.classes.keys else self.groups

    def worst_first(self) -> "Breakdown":
        return self._replace(classes=self.classes.worst_first(), groups=self.groups.worst_first())

    def in_order_of(self, other: "Breakdown") -> "Breakdown":
        """Return the members in the order that they have in another breakdown of the same keys."""
        classes = self.classes.in_order_of(other.classes)
        groups = self.groups.in_order_of(other.groups)
        return self._replace(classes=classes, groups=groups)

    def periods_as_members(self) -> Members:
        """Return each period of all rows as a member of its own."""
        if self.whole.periods is None:
            return Members()
        return Members([(start,) for start in self.starts], self.whole.periods.curves)


def position_of_period(keys: Sequence[Key]) -> int | None:
    """Return which part of the keys is the period: the last that holds times, if any does."""
    key_parts = [parts_of(key) for key in keys]
    widths = {len(parts) for parts in key_parts}
    if len(widths) != 1:
        return None
    [width] = widths
    for position in reversed(range(width)):
        if any(isinstance(parts[position], datetime) for parts in key_parts):
            return position
    return None


class _OrderedEvaluations(NamedTuple):
    """Some evaluations, with the indices that put them in order. Each may have classes."""

    evaluations: Evaluations
    order: Indices

    def pooled(self) -> CurveSelection:
        return CurveSelection(self.evaluations.pooled, self.order)

    def by_class(self) -> CurveSelection:
        """Return the first class of each evaluation, then the second, and so on.

        Without several classes, that is the one curve of each evaluation.
        """
        classes = self.evaluations.classes
        if classes is None:
            return self.pooled()
        return CurveSelection(classes.answers, classes.places[self.order].T.ravel())


class _GroupsAndPeriods(NamedTuple):
    """A result's keys, taken apart into their groups and their periods."""

    groups: Members
    by_period: _OrderedEvaluations | None
    """All rows in each period. It is None without periods, or if the groups cannot be merged."""
    starts: list[Key]


def _split_keys(rows: Regrouping, keyed: Evaluations, labels: Sequence[Key]) -> _GroupsAndPeriods:
    """Take apart the evaluations of a result's keys, which may have a group and a period."""
    keys = [parts_of(key) for key in keyed.curves.keys]
    position = position_of_period(keys)
    if position is None:
        keys_in_order = [parts_of(key) for key in keyed.curves.keys_in_order]
        overall = _OrderedEvaluations(keyed, keyed.curves.order).by_class()
        groups = Members(_with_labels(keys_in_order, labels), overall)
        return _GroupsAndPeriods(groups, by_period=None, starts=[])

    starts, start_codes = _factorise([key[position] for key in keys])
    by_period = _merge_by_code(rows, keyed, start_codes, len(starts))
    if len(keys[0]) == 1:  # The period is the whole key.
        return _GroupsAndPeriods(Members(), by_period, starts)

    group_keys, group_codes = _factorise([key[:position] + key[position + 1 :] for key in keys])
    by_group = _merge_by_code(rows, keyed, group_codes, len(group_keys))
    by_group_then_start = np.lexsort([start_codes, group_codes])
    class_count = max(len(labels), 1)
    periods = MemberPeriods(
        curves=_OrderedEvaluations(keyed, by_group_then_start).by_class(),
        starts=np.tile(start_codes[by_group_then_start], class_count),
        segments=Segments.from_sizes(np.tile(np.bincount(group_codes), class_count)),
    )
    groups = Members(
        keys=_with_labels([parts_of(key) for key in group_keys], labels),
        overall=None if by_group is None else by_group.by_class(),
        periods=periods,
    )
    return _GroupsAndPeriods(groups, by_period, starts)


def _factorise(keys: Sequence[Key]) -> tuple[list[Key], Indices]:
    """Return the distinct keys in order, and the index of each key among them."""
    distinct = sorted(dict.fromkeys(keys), key=in_order)
    index_by_key = {key: index for index, key in enumerate(distinct)}
    return distinct, np.array([index_by_key[key] for key in keys], np.intp)


def _merge_by_code(
    rows: Regrouping, keyed: Evaluations, codes: Indices, code_count: int
) -> _OrderedEvaluations | None:
    """Merge the evaluations that have the same code, or return None if they cannot be merged."""
    if code_count == len(codes):  # No two have the same code.
        return _OrderedEvaluations(keyed, codes.argsort())
    code_by_key = dict(zip(keyed.curves.keys, codes.tolist(), strict=True))
    merged = rows.merged(code_by_key)
    if merged is None:
        return None
    return _OrderedEvaluations(merged, merged.curves.order)


def _with_labels(keys: Sequence[tuple[Key, ...]], labels: Sequence[Key]) -> list[tuple[Key, ...]]:
    """Return every key with the first class appended, then with the second, and so on."""
    if not labels:
        return list(keys)
    return [(*key, label) for label in labels for key in keys]


def _every_period(curves: CurveSelection, member_count: int) -> MemberPeriods:
    """Return the periods of members that each have a curve for every start."""
    start_count = len(curves.places) // member_count
    return MemberPeriods(
        curves=curves,
        starts=np.tile(np.arange(start_count), member_count),
        segments=Segments.equal(member_count, start_count),
    )
