"""All rows of an evaluation, its classes and its groups: over the whole time, and by period."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from streampr.analysis.evaluation import Evaluation
from streampr.analysis.measurement import Measurement
from streampr.curves.intervals import z_score
from streampr.inputs.keys import Key, in_order, parts_of
from streampr.render.pooling import pooled

Parts = Mapping[Key, Measurement]


class Member(NamedTuple):
    key: tuple[Key, ...]
    overall: Measurement | None
    """None where it cannot be told from the periods."""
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
    """Classes and groups start with the one whose AP is most clearly low, overall or once."""

    whole: Member
    classes: list[Member]
    groups: list[Member]
    """With classes, each class of each group."""

    @classmethod
    def of(cls, result: Evaluation) -> "Members":
        totals, groups = [], []
        for label in [(), *((label,) for label in result.classes or ())]:
            parts = {key: _of_class(own, label) for key, own in (result.groups or {}).items()}
            # A small part may look like a fair sample, though the labels of all rows are not one.
            periods = periods_in(parts, may_pool=not result.reweighted)
            totals.append(Member(label, _of_class(result, label), periods))
            if label or not result.classes:
                found = groups_in(parts, may_pool=not result.reweighted)
                groups += [own._replace(key=(*own.key, *label)) for own in found]
        whole, *classes = totals
        return cls(whole, *(sorted(own, key=Member.lowest_ceiling) for own in (classes, groups)))


def groups_in(parts: Parts, *, may_pool: bool) -> list[Member]:
    """Return a member for each key that is left when periods are taken out of the keys."""
    if (at := place_of_period(parts)) is None:
        return [Member(parts_of(key), own, {}) for key, own in parts.items()]
    found = defaultdict[tuple[Key, ...], dict[Key, Measurement]](dict)
    for key, own in zip(map(parts_of, parts), parts.values(), strict=True):
        found[(*key[:at], *key[at + 1 :])][key[at]] = own
    return [
        Member(key, pooled([*periods.values()]) if may_pool else None, periods)
        for key, periods in found.items()
        if key
    ]


def periods_in(parts: Parts, *, may_pool: bool = True) -> Parts:
    """Return all groups together in each period, or no periods if some cannot be pooled."""
    if (at := place_of_period(parts)) is None:
        return {}
    found = defaultdict[Key, list[Measurement]](list)
    for key, own in parts.items():
        found[parts_of(key)[at]].append(own)
    if len(found) < len(parts) and not may_pool:
        return {}
    periods = {key: part for key in sorted(found, key=in_order) if (part := pooled(found[key]))}
    return periods if len(periods) == len(found) else {}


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
    value, count = part.average_precision_bounds[1], part.positives / part.curve.row_weights[0]
    if not count > 0:
        return math.inf
    pull = z_score(1 - (1 - part.confidence) / among) ** 2 / count
    reach = math.sqrt(pull * (max(value * (1 - value), 0) + pull / 4))
    return max([(value + pull / 2 + reach) / (1 + pull), *(part.average_precision_interval or ())])


def _of_class(part: Evaluation, label: tuple[Key, ...]) -> Measurement:
    """Return one class of a part or, for the label `()`, all its classes pooled."""
    if part.classes is None:
        return part
    if label:
        return part.classes[label[0]]
    return Measurement(part.curve, part.rows, part.skipped, part.confidence)
