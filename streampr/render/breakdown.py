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
    whole: Members
    classes: Members
    groups: Members
    """With classes, each class of each group."""
    starts: Sequence[Key]
    """Those of all the periods, in order. Rows without a time are in the period None."""

    @staticmethod
    def of(rows: Regrouping) -> "Breakdown":
        result = rows.whole()
        labels = list(result.classes or ())
        groups = Members()
        by_period = None
        starts: list[Key] = []
        if (parts := result.group_columns) is not None and len(parts.curves):
            groups, by_period, starts = _split(rows, parts, labels)

        whole = Members([ALL_ROWS], CurveSelection(result.own_columns, np.array([0])))
        classes = Members()
        if (of_classes := result.class_columns) is not None:
            overall = CurveSelection(of_classes, of_classes.curves.order)
            classes = Members([(label,) for label in labels], overall)
        if by_period is not None:
            whole = whole._replace(periods=_every_period(by_period.pooled(), 1))
            if labels:
                classes = classes._replace(periods=_every_period(by_period.by_class(), len(labels)))
        return Breakdown(whole, classes, groups, starts)

    @property
    def kinds(self) -> list[Members]:
        """The kinds that have members, in the order in which their views are numbered."""
        return [members for members in (self.whole, self.classes, self.groups) if members.keys]

    def worst_first(self) -> "Breakdown":
        return self._replace(classes=self.classes.worst_first(), groups=self.groups.worst_first())

    def in_order_of(self, other: "Breakdown") -> "Breakdown":
        classes = self.classes.in_order_of(other.classes)
        return self._replace(classes=classes, groups=self.groups.in_order_of(other.groups))

    def periods_as_members(self) -> Members:
        """Return each period of all rows as a member of its own."""
        if self.whole.periods is None:
            return Members()
        return Members([(start,) for start in self.starts], self.whole.periods.curves)


def place_of_period(keys: Sequence[Key]) -> int | None:
    """Return the last place among the parts of the keys at which there are times, if any has."""
    parts = list(map(parts_of, keys))
    widths = set(map(len, parts))
    if len(widths) != 1:
        return None
    for place in reversed(range(widths.pop())):
        if any(isinstance(key[place], datetime) for key in parts):
            return place
    return None


class _OrderedEvaluations(NamedTuple):
    """Some evaluations in an order. Each may have classes."""

    evaluations: Evaluations
    places: Indices

    def pooled(self) -> CurveSelection:
        return CurveSelection(self.evaluations.pooled, self.places)

    def by_class(self) -> CurveSelection:
        """Return the first class of each part, then the second, and so on. Two classes are one."""
        classes = self.evaluations.classes
        if classes is None:
            return self.pooled()
        return CurveSelection(classes.answers, classes.places[self.places].T.ravel())


def _split(
    rows: Regrouping, parts: Evaluations, labels: Sequence[Key]
) -> tuple[Members, _OrderedEvaluations | None, list[Key]]:
    """Return the groups, all rows in each period if they can be merged, and the periods' starts."""
    keys = list(map(parts_of, parts.curves.keys))
    at = place_of_period(keys)
    if at is None:
        listed = list(map(parts_of, parts.curves.keys_in_order))
        overall = _OrderedEvaluations(parts, parts.curves.order).by_class()
        return Members(_with_labels(listed, labels), overall), None, []

    starts, start_codes = _coded([key[at] for key in keys])
    by_period = _merged(rows, parts, start_codes, len(starts))
    if len(keys[0]) == 1:
        return Members(), by_period, starts

    groups, group_codes = _coded([key[:at] + key[at + 1 :] for key in keys])
    by_group = _merged(rows, parts, group_codes, len(groups))
    order = np.lexsort([start_codes, group_codes])
    copies = max(len(labels), 1)
    periods = MemberPeriods(
        curves=_OrderedEvaluations(parts, order).by_class(),
        starts=np.tile(start_codes[order], copies),
        segments=Segments.of_sizes(np.tile(np.bincount(group_codes), copies)),
    )
    merged = None if by_group is None else by_group.by_class()
    return (
        Members(_with_labels(list(map(parts_of, groups)), labels), merged, periods),
        by_period,
        starts,
    )


def _coded(keys: Sequence[Key]) -> tuple[list[Key], Indices]:
    """Return the distinct keys in order, and the place of each key among them."""
    distinct = sorted(dict.fromkeys(keys), key=in_order)
    places = {key: place for place, key in enumerate(distinct)}
    return distinct, np.array([places[key] for key in keys], np.intp)


def _merged(
    rows: Regrouping, parts: Evaluations, codes: Indices, count: int
) -> _OrderedEvaluations | None:
    """Return the parts that have the same code as one, in the order of the codes."""
    if count == len(codes):  # Nothing has to be merged.
        return _OrderedEvaluations(parts, codes.argsort())
    merged = rows.merged(dict(zip(parts.curves.keys, codes.tolist(), strict=True)))
    return None if merged is None else _OrderedEvaluations(merged, merged.curves.order)


def _with_labels(keys: Sequence[tuple[Key, ...]], labels: Sequence[Key]) -> list[tuple[Key, ...]]:
    if not labels:
        return list(keys)
    return [(*key, label) for label in labels for key in keys]


def _every_period(curves: CurveSelection, members: int) -> MemberPeriods:
    """Return the periods of members that each have a curve for every start."""
    starts = len(curves.places) // members
    return MemberPeriods(
        curves, np.tile(np.arange(starts), members), Segments.equal(members, starts)
    )
