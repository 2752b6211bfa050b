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
from streampr.render.charts import Chart, Series, shortest_period, time_series
from streampr.render.members import MemberPeriods, Members

MOST_LINES = 24
"""More lines than this hide each other."""
MOST_COLOURED = 3
"""Of more groups than this, one has a colour and the others are faint."""


class Line(NamedTuple):
    """The periods of one group."""

    name: str
    starts: list[datetime]
    parts: list[int]
    """The index of each period among all the keys."""
    period: float
    """The length of a period, in seconds."""


def lines_of(keys: Iterable[Key], period: float | None) -> list[Line]:
    """Return a line for each combination of the keys' other parts; none if they have no period."""
    starts_by_group: defaultdict[tuple[Key, ...], list[datetime]] = defaultdict(list)
    indices_by_group: defaultdict[tuple[Key, ...], list[int]] = defaultdict(list)
    for index, key in enumerate(keys):
        parts = parts_of(key)
        time_positions = [number for number, part in enumerate(parts) if isinstance(part, datetime)]
        if time_positions:
            position = time_positions[-1]
            group = parts[:position] + parts[position + 1 :]
            starts_by_group[group].append(period_of(parts[position]))
            indices_by_group[group].append(index)

    if not period:
        period = shortest_period(list(chain.from_iterable(starts_by_group.values())))
    return [
        Line(", ".join(map(key_text, group)), starts, indices_by_group[group], period)
        for group, starts in starts_by_group.items()
    ]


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
        for rank, member in enumerate(order_by_fall(members)[:MOST_LINES].tolist()):
            name = ", ".join(map(key_text, members.keys[member]))
            periods = members.periods.of_members(np.array([member]))
            line = _series(name, periods, breakdown.starts, period)
            if rank > 0 and count > MOST_COLOURED:
                line = line._replace(is_faint=True, intervals=())
            series.append(line)
    if not series:
        return None
    note = ""
    if count > MOST_COLOURED:
        note += "The group in colour is the one whose AP fell the most."
    if count > MOST_LINES:
        note += f" {count - MOST_LINES:,} more are not drawn."
    return average_precision_chart("Over time", series)._replace(immature=immature, note=note)


def average_precision_chart(title: str, series: Sequence[Series]) -> Chart:
    return Chart(title, "Start of the period", "Average precision", series, heights=(0, 1))


def order_by_fall(members: Members) -> Indices:
    """Return the indices of the members, from the one whose AP has most clearly fallen."""
    if members.periods is None:
        return np.arange(len(members.keys))
    return np.argsort(-_clearest_falls(members.periods), kind="stable")


def _series(
    name: str, periods: MemberPeriods, starts: Sequence[Key], period: float | None
) -> Series:
    """Return the AP in the periods of one member. Rows without a time are left out."""
    times = [starts[index] for index in periods.starts.tolist()]
    timed = [index for index, time in enumerate(times) if isinstance(time, datetime)]
    curves = periods.curves.take(np.array(timed, np.intp))
    low, high = curves.average_precision_interval
    intervals = list(zip(low.tolist(), high.tolist(), strict=True))
    values = curves.average_precision.tolist()
    return time_series(name, [times[index] for index in timed], values, intervals, period)


def _clearest_falls(periods: MemberPeriods) -> Floats:
    """Return the clearest fall in each member's mean AP at any start, to rank the members by.

    For each start, it is a two-sample z statistic without its constant factor:

        (mean AP before - mean AP after) / sqrt(1 / positives before + 1 / positives after)
    """
    positives = periods.curves.figures.table.positives[periods.curves.places]
    known = np.flatnonzero(positives > 0)
    segments = periods.segments.kept(known)
    last_of_member = segments.repeat(segments.ends - 1)

    # The mean on each side of a start weighs the periods by their positives.
    mass_before = segments.prefix_sums(positives[known])
    sum_before = segments.prefix_sums((positives * periods.curves.average_precision)[known])
    mass_after = np.maximum(mass_before[last_of_member] - mass_before, TINY)
    sum_after = np.maximum(sum_before[last_of_member] - sum_before, TINY)
    falls = sum_before / mass_before - sum_after / mass_after
    falls /= np.sqrt(1 / mass_before + 1 / mass_after)
    falls[last_of_member] = -np.inf  # No period follows the last.
    return segments.max(falls)
