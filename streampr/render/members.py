"""All rows of an evaluation, its classes and its groups: over the whole time, and by period."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.evaluated import Evaluation
from streampr.analysis.groups import Groups
from streampr.analysis.measurement import Measurement, Measurements
from streampr.analysis.regrouping import Regrouping
from streampr.curves.intervals import z_score
from streampr.inputs.keys import Key, in_order, parts_of

Parts = Mapping[Key, Measurement]


class Member(NamedTuple):
    key: tuple[Key, ...]
    overall: Measurement | None
    """None where the periods cannot be merged."""
    periods: Parts
    """Under their starts, in order."""

    def weak_period(self) -> Key | None:
        """Return the start of the period whose AP is most clearly below the overall AP, if any."""
        ceilings = {start: ceiling(own, len(self.periods)) for start, own in self.periods.items()}
        start = min(ceilings, key=ceilings.__getitem__, default=None)
        is_weak = ceilings and self.overall and ceilings[start] < self.overall.average_precision
        return start if is_weak else None

    def lowest_ceiling(self) -> float:
        periods = [ceiling(own, len(self.periods)) for own in self.periods.values()]
        return min([ceiling(self.overall) if self.overall else math.inf, *periods])


class Members(NamedTuple):
    whole: Member
    classes: list[Member]
    groups: list[Member]
    """With classes, each class of each group."""

    @classmethod
    def of(cls, rows: Regrouping) -> "Members":
        result = rows.whole()
        parts: Mapping[Key, Evaluation] = result.groups or {}
        at = place_of_period(parts)
        keys_of_groups = defaultdict[Key, dict[Key, Key]](dict)
        keys_of_periods = defaultdict[Key, dict[Key, Key]](dict)
        for key in parts if at is not None else ():
            start = (others := [*parts_of(key)]).pop(at or 0)
            keys_of_groups[tuple(others)][start] = keys_of_periods[start][tuple(others)] = key
        by_group = parts if at is None else _merged(rows, parts, keys_of_groups)
        by_period = _merged(rows, parts, keys_of_periods)

        totals, groups = [], []
        for label in [(), *((label,) for label in result.classes or ())]:
            periods = {start: _of_class(own, label) for start, own in by_period.items() if own}
            totals.append(Member(label, _of_class(result, label), periods))
            for group, merged in by_group.items() if label or not result.classes else ():
                keys = keys_of_groups[parts_of(group)]
                own = {start: _of_class(parts[key], label) for start, key in keys.items()}
                overall = merged and _of_class(merged, label)
                groups.append(Member((*parts_of(group), *label), overall, own))
        return cls(totals[0], totals[1:], groups)

    def worst_first(self) -> "Members":
        """Start with the class and the group whose AP is most clearly low, overall or once."""
        ranked = (sorted(own, key=Member.lowest_ceiling) for own in (self.classes, self.groups))
        return Members(self.whole, *ranked)

    def in_order_of(self, other: "Members") -> "Members":
        def ordered(ours: list[Member], theirs: list[Member]) -> list[Member]:
            by_key = {own.key: own for own in ours}
            return [by_key[own.key] for own in theirs]

        return Members(self.whole, *map(ordered, self[1:], other[1:]))

    @property
    def every(self) -> list[Member]:
        return [self.whole, *self.classes, *self.groups]


def place_of_period(keys: Iterable[Key]) -> int | None:
    """Return the last place among the parts of the keys at which there are times, if any has."""
    every = list(map(parts_of, keys))
    places = {at for key in every for at, part in enumerate(key) if isinstance(part, datetime)}
    return max(places) if places and len(set(map(len, every))) == 1 else None


def ceiling(part: Measurement, among: int = 1) -> float:
    """Return the most that a part's AP may well be, by which parts are ranked.

    A few positives show little, though AP's own interval may be narrow by chance. So this is at
    least Wilson's upper limit for a share of so many, at a level that allows for the part being
    the lowest `among` several.
    """
    if not (part.positives > 0 and (count := part.curve.labelled_positives) > 0):
        return math.inf
    value = part.average_precision_bounds[1]
    pull = z_score(1 - (1 - part.confidence) / among) ** 2 / count
    reach = math.sqrt(pull * (max(value * (1 - value), 0) + pull / 4))
    return max([(value + pull / 2 + reach) / (1 + pull), *(part.average_precision_interval or ())])


def _merged(
    rows: Regrouping, parts: Mapping[Key, Evaluation], keys: Mapping[Key, Mapping[Key, Key]]
) -> dict[Key, Evaluation | None]:
    """Return the parts under the coarser keys that list them. The key () is no group."""
    names = sorted((name for name in keys if name != ()), key=in_order)
    places = {key: n for n, name in enumerate(names) for key in keys[name].values()}
    if len(places) == len(names):  # Nothing has to be merged.
        return {names[n]: parts[key] for key, n in places.items()}
    merged = rows.merged(places)
    groups: Mapping[Key, Evaluation] = {} if merged is None else Groups(merged)
    return {name: groups.get(n) for n, name in enumerate(names)}


def _of_class(part: Evaluation, label: Key) -> Measurement:
    """Return one class of a part or, for the label `()`, all its classes pooled."""
    if part.classes is None:
        return part
    if label:
        return part.classes[parts_of(label)[0]]
    curves = KeyedCurves.of_one(part.curve, part.rows, part.skipped)
    return Measurements(curves, part.confidence).row(0)
