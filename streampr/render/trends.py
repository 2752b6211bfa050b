"""The groups of a result whose keys have a period, as lines over time."""

import math
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

import numpy as np

from streampr.analysis.measurement import Measurement
from streampr.curves.intervals import UNDEFINED
from streampr.inputs.keys import Key, key_text, parts_of
from streampr.render.charts import Chart, over_time, shortest_period

MOST_LINES = 8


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


def worst_lines_first(parts: Mapping[Key, Measurement], period: float | None) -> list[Line]:
    """Return the lines of an evaluation, from the one whose AP has most clearly fallen."""
    own = list(parts.values())
    return sorted(lines_of(parts, period), key=lambda line: -_fall([own[at] for at in line.parts]))


def trend_chart(
    parts: Mapping[Key, Measurement],
    immature: tuple[datetime, datetime] | None,
    period: float | None,
) -> Chart | None:
    lines, own = worst_lines_first(parts, period), list(parts.values())
    series = [
        over_time(
            line.name or "All rows",
            line.starts,
            [own[at].average_precision for at in line.parts],
            [own[at].average_precision_interval or UNDEFINED for at in line.parts],
            line.period,
        )
        for line in lines[:MOST_LINES]
    ]
    chart = Chart("Over time", "Start of the period", "Average precision", series, (0, 1))
    return chart._replace(immature=immature, note=not_drawn(len(lines))) if lines else None


def not_drawn(lines: int) -> str:
    note = (
        f"These are the groups whose AP fell the most. {lines - MOST_LINES:,} more are not drawn."
    )
    return note if lines > MOST_LINES else ""


def _fall(periods: list[Measurement]) -> float:
    """Return the clearest fall in a group's mean AP at any start, to rank the groups by."""
    known = [(own.positives, own.average_precision) for own in periods if own.positives]
    if len(known) < 2:
        return -math.inf
    positives, values = np.transpose(known)
    sums = np.cumsum([positives, positives * values], axis=1)
    before, after = sums[:, :-1], np.maximum(sums[:, -1:] - sums[:, :-1], 1e-300)
    falls = before[1] / before[0] - after[1] / after[0]
    return float(np.max(falls / np.sqrt(1 / before[0] + 1 / after[0])))
