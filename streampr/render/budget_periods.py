"""How many times all rows, a class or a group of a report get a budget for each period."""

from itertools import compress

import numpy as np

from streampr.accumulators.traffic import Traffic
from streampr.analysis.budget_use import BudgetPeriods
from streampr.inputs.arrays import Bools, Floats
from streampr.inputs.keys import period_of
from streampr.render.breakdown import Breakdown
from streampr.render.members import MemberPeriods


def budget_periods(breakdown: Breakdown, traffic: Traffic) -> list[Floats]:
    """Return a number for each member of each of the breakdown's kinds. It is 0 without periods."""
    has_time = np.array([start is not None for start in breakdown.starts], bool)
    is_in_calendar = np.zeros(len(breakdown.starts), bool)
    for members in breakdown.kinds:
        if members.periods is not None:
            is_in_calendar[members.periods.starts[_has_rows(members.periods)]] = True
    is_in_calendar &= has_time
    starts = list(map(period_of, compress(breakdown.starts, is_in_calendar)))
    calendar = BudgetPeriods(starts, traffic.period_shares(len(starts)))
    index_in_calendar = is_in_calendar.cumsum() - 1

    periods_by_kind = []
    for members in breakdown.kinds:
        count = len(members.keys)
        periods = members.periods
        if periods is not None:
            is_used = _has_rows(periods) & has_time[periods.starts]
            indices = index_in_calendar[periods.starts[is_used]]
            owners = periods.segments.segment_of_value[is_used]
            periods_by_kind.append(calendar.periods_of(owners, indices, count))
        else:  # The periods of all rows are missing if those of the groups cannot be merged.
            periods_by_kind.append(np.full(count, calendar.shares.sum()))
    return periods_by_kind


def _has_rows(periods: MemberPeriods) -> Bools:
    figures, indices = periods.curves
    mass = figures.table.positive_rows.totals + figures.table.negative_rows.totals
    has_rows: Bools = (figures.curves.rows > 0) | (mass > 0)
    return has_rows[indices]
