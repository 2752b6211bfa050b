"""The groups of a result whose keys have a period, as lines over time."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import chain
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import TINY, Floats, Indices
from streampr.inputs.keys import Key, key_text, parts_of, period_of
from streampr.render.breakdown import Breakdown
from streampr.render.charts import Chart, Series, over_time, shortest_period
from streampr.render.members import MemberPeriods, Members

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
    starts = defaultdict[tuple[Key, ...], list[datetime]](list)
    places = defaultdict[tuple[Key, ...], list[int]](list)
    for place, key in enumerate(map(parts_of, keys)):
        if times := [at for at, part in enumerate(key) if isinstance(part, datetime)]:
            at = times[-1]
            others = key[:at] + key[at + 1 :]
            starts[others].append(period_of(key[at]))
            places[others].append(place)
    period = period or shortest_period(list(chain.from_iterable(starts.values())))
    return [Line(", ".join(map(key_text, key)), starts[key], places[key], period) for key in starts]


def trend_chart(
    breakdown: Breakdown,
    members: Members,
    immature: tuple[datetime, datetime] | None,
    period: float | None,
) -> Chart | None:
    """Return the AP of all rows over time, and that of the members whose AP fell the most."""
    count = 0 if members.periods is None else len(members.keys)
    series = []
    if breakdown.whole.periods is not None:
        whole = _series("All rows", breakdown.whole.periods, breakdown.starts, period)
        series.append(whole._replace(is_bold=count > 0))
    if members.periods is not None:
        for rank, member in enumerate(by_fall(members)[:MOST_LINES].tolist()):
            name = ", ".join(map(key_text, members.keys[member]))
            periods = members.periods.of_members(np.array([member]))
            line = _series(name, periods, breakdown.starts, period)
            is_faint = rank > 0 and count > MOST_COLOURED
            series.append(line._replace(is_faint=True, intervals=()) if is_faint else line)
    if not series:
        return None
    note = ""
    if count > MOST_COLOURED:
        note += "The group in colour is the one whose AP fell the most."
    if count > MOST_LINES:
        note += f" {count - MOST_LINES:,} more are not drawn."
    return average_precision_chart("Over time", series)._replace(immature=immature, note=note)


def average_precision_chart(title: str, series: Sequence[Series]) -> Chart:
    return Chart(title, "Start of the period", "Average precision", series, (0, 1))


def by_fall(members: Members) -> Indices:
    """Return the places of the members, from the one whose AP has most clearly fallen."""
    if members.periods is None:
        return np.arange(len(members.keys))
    return np.argsort(-_falls(members.periods), kind="stable")


def _series(
    name: str, periods: MemberPeriods, starts: Sequence[Key], period: float | None
) -> Series:
    """Return the AP in the periods of one member. Rows without a time are left out."""
    times = [starts[place] for place in periods.starts.tolist()]
    timed = [place for place, time in enumerate(times) if isinstance(time, datetime)]
    curves = periods.curves.take(np.array(timed, np.intp))
    low, high = curves.average_precision_interval
    intervals = list(zip(low.tolist(), high.tolist(), strict=True))
    values = curves.average_precision.tolist()
    return over_time(name, [times[place] for place in timed], values, intervals, period)


def _falls(periods: MemberPeriods) -> Floats:
    """Return the clearest fall in each member's mean AP at any start, to rank the members by."""
    positives = periods.curves.figures.table.positives[periods.curves.places]
    known = np.flatnonzero(positives > 0)
    segments = periods.segments.kept(known)
    lasts = segments.repeat(segments.ends - 1)

    # The mean on each side of a start weighs the periods by their positives.
    mass_before = segments.prefix_sums(positives[known])
    sum_before = segments.prefix_sums((positives * periods.curves.average_precision)[known])
    mass_after = np.maximum(mass_before[lasts] - mass_before, TINY)
    sum_after = np.maximum(sum_before[lasts] - sum_before, TINY)
    falls = sum_before / mass_before - sum_after / mass_after
    falls /= np.sqrt(1 / mass_before + 1 / mass_after)
    falls[lasts] = -np.inf  # No period follows the last.
    return segments.max(falls)
