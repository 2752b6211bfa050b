"""Choosing a threshold within a budget of flagged rows for each period, such as 500 a day."""

from collections import defaultdict
from dataclasses import replace
from datetime import datetime
from typing import Any

from streampr.accumulators.base import Accumulator
from streampr.analysis.curves import rescaled_quietly
from streampr.analysis.summary import Summariser, Summary, with_keys
from streampr.curves.choice import ROUNDING, Goal
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Key, parts_of

Periods = list[tuple[datetime, Accumulator]]


def choose_by_period(summariser: Summariser, pr: Any, goal: Goal) -> Summary:
    """Return the best point whose `max_flagged` holds on average over the periods that have rows.

    The last part of each of the accumulator's keys is a period. If there are other parts, each of
    their groups gets a threshold too, with a budget of its own.
    """
    groups: defaultdict[Key, Periods] = defaultdict(list)
    for key, member in pr.items():
        if member.rows:
            *group, start = parts_of(key)
            groups[tuple(group)].append((start, member))
    every = [period for periods in groups.values() for period in periods]
    count = len({start for start, _ in every})
    summary = _chosen(summariser, pr, every, count, goal)
    if names := (pr.traits.grouping or [])[:-1]:
        chosen = {}
        for key, periods in groups.items():
            total = periods[0][1].empty()
            for _, member in periods:
                total.merge(member)
            try:
                chosen[key] = _chosen(summariser, total, periods, count, goal)
            except InputError as error:
                counts = {"rows": total.rows, "skipped": total.skipped}
                chosen[key] = counts | {"threshold": None, "reason": error.cause}
        summary |= with_keys(names, chosen)
    return summary


def _chosen(
    summariser: Summariser, pr: Accumulator, periods: Periods, count: int, goal: Goal
) -> Summary:
    limit = goal.max_flagged or 0.0
    summary = summariser.choose(pr, replace(goal, max_flagged=limit * count), by_group=False)
    flagged: defaultdict[datetime, float] = defaultdict(float)
    for start, member in periods:
        curve = rescaled_quietly(member.curve(), summariser.negative_rate)
        point = curve.at(summary["threshold"], inclusive=summary["inclusive"])
        flagged[start] += point.tp + point.fp
    worst = max(sorted(flagged), key=flagged.__getitem__)
    budget = {
        "limit": limit,
        "periods": count,
        "mean_flagged": summary["flagged"] / count,
        "periods_over": sum(each > limit * (1 + ROUNDING) for each in flagged.values()),
        "worst_period": worst,
        "worst_flagged": flagged[worst],
    }
    return summary | {"budget": budget}
