"""The groups of a result whose keys have a period, as lines over time."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from streampr.analysis.measurement import Measurement
from streampr.curves.intervals import UNDEFINED
from streampr.inputs.keys import Key, key_text, parts_of
from streampr.render.charts import Chart, Series, over_time, shortest_period
from streampr.render.members import Member, Parts

MOST_LINES = 24
MOST_COLOURED = 3
"""Of more groups than this, one has a colour and the others are faint."""


class Line(NamedTuple):
    name: str
    starts: list[datetime]
    parts: list[int]
    """The place of each period among the keys."""
    period: float
    """In seconds."""


def lines_of(keys: Iterable[Key], period: float | None) -> list[Line]:
    """Return a line for each combination of the keys' other parts; none if they have no period."""
    found: dict[tuple[Key, ...], list[tuple[datetime, int]]] = {}
    for place, key in enumerate(map(parts_of, keys)):
        for at in [at for at, part in enumerate(key) if isinstance(part, datetime)][-1:]:
            found.setdefault((*key[:at], *key[at + 1 :]), []).append((key[at], place))
    period = period or shortest_period([start for each in found.values() for start, _ in each])
    return [
        Line(
            ", ".join(map(key_text, key)), [s for s, _ in periods], [p for _, p in periods], period
        )
        for key, periods in found.items()
    ]


def trend_chart(
    whole: Parts,
    immature: tuple[datetime, datetime] | None,
    period: float | None,
    groups: Sequence[Member] = (),
) -> Chart | None:
    """Return the AP of all rows over time, and that of the groups whose AP fell the most."""
    groups = [own for own in groups if own.periods]
    if not (whole or groups):
        return None
    series = [_series("All rows", whole, period)._replace(is_bold=bool(groups))] * bool(whole)
    for rank, at in enumerate(by_fall(groups)[:MOST_LINES]):
        own = _series(", ".join(map(key_text, groups[at].key)), groups[at].periods, period)
        is_faint = rank > 0 and len(groups) > MOST_COLOURED
        series.append(own._replace(is_faint=True, intervals=()) if is_faint else own)
    note = "The group in colour is the one whose AP fell the most." * (len(groups) > MOST_COLOURED)
    note += f" {len(groups) - MOST_LINES:,} more are not drawn." * (len(groups) > MOST_LINES)
    chart = Chart("Over time", "Start of the period", "Average precision", series, (0, 1))
    return chart._replace(immature=immature, note=note)


def by_fall(members: Sequence[Member]) -> list[int]:
    """Return the places of the members, from the one whose AP has most clearly fallen."""
    return sorted(range(len(members)), key=lambda at: -_fall(members[at].periods.values()))


def _series(name: str, periods: Parts, period: float | None) -> Series:
    timed = {start: own for start, own in periods.items() if isinstance(start, datetime)}
    values = [own.average_precision for own in timed.values()]
    intervals = [own.average_precision_interval or UNDEFINED for own in timed.values()]
    return over_time(name, list(timed), values, intervals, period)


def _fall(periods: Iterable[Measurement]) -> float:
    """Return the clearest fall in a group's mean AP at any start, to rank the groups by."""
    known = [(own.positives, own.average_precision) for own in periods if own.positives > 0]
    if len(known) < 2:
        return -math.inf
    positives, values = np.transpose(known)
    sums = np.cumsum([positives, positives * values], axis=1)
    before, after = sums[:, :-1], np.maximum(sums[:, -1:] - sums[:, :-1], 1e-300)
    falls = before[1] / before[0] - after[1] / after[0]
    return float(np.max(falls / np.sqrt(1 / before[0] + 1 / after[0])))
