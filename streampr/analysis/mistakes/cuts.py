"""Where `features.py` cuts a sample's columns: numbers at round values, and times at midnights."""

from datetime import date, datetime, time, timedelta, tzinfo
from decimal import ROUND_FLOOR, Decimal
from itertools import combinations, pairwise

import numpy as np

from streampr.analysis.diagnosis.features import Feature
from streampr.columns.periods import OFFSET_GRAIN
from streampr.inputs.arrays import Floats
from streampr.inputs.keys import Key
from streampr.inputs.times import DAY

_TAIL = np.array([0.002, 0.008, 0.02])
_QUANTILES = np.concatenate([_TAIL, np.arange(1, 24) / 24, 1 - _TAIL[::-1]])
"""A cut lies between each two. They are closer at the ends, where a model has seen few rows. More
would place a range's ends better, and each range that is tried makes the test stricter."""
_MOST_PLAIN_NUMBERS = len(_QUANTILES)
"""A column with no more distinct numbers, such as the hours of a day, is cut at each of them."""
_CERTAIN_DIGITS = 15
"""A float64 holds so many significant digits for certain."""

_LONGEST_SHORT_RUN = 7
"""Every run of up to a week is a slice. All longer runs would be too many to try."""
_LONG_RUN_ENDS = 32
"""So a longer run with two ends starts and ends only at so many evenly spaced cuts."""
_MOST_DAYS = 2000
"""With more days, as dates of birth have, the cuts lie only around `_LONG_RUN_ENDS` quantiles."""
_EPOCH = date(1970, 1, 1)


def round_cuts(ascending: Floats) -> Floats:
    """Return a round number between each two quantiles, or between each two of a few numbers."""
    is_distinct = np.ones(len(ascending), bool)
    is_distinct[1:] = ascending[1:] != ascending[:-1]
    bounds = ascending[is_distinct]
    if len(bounds) > _MOST_PLAIN_NUMBERS:
        bounds = ascending[(_QUANTILES * len(ascending)).astype(np.intp)]
    return np.unique([_roundest_between(low, high) for low, high in pairwise(bounds)])


def feature_of_days(name: str, seconds: Floats, zone: tzinfo) -> Feature:
    """Return the feature whose levels are runs of the zone's days, given times in epoch seconds."""
    cuts = _midnights_around(seconds, zone)
    spans = _runs_of_days(len(cuts))
    missing_code = len(cuts) + 1
    # A run is shown only as a condition, so its span will do for its name.
    levels: list[Key] = [*spans, None]
    all_spans = np.array([*spans, (missing_code, missing_code + 1)])
    return Feature(name, levels, cuts=cuts, spans=all_spans, zone=zone)


def _roundest_between(low: np.floating, high: np.floating) -> float:
    """Return the number with the fewest digits that is above `low`, and at most `high`.

    Of such numbers, one that ends in 5 is preferred. If the two are equal, that value is returned.

    >>> _roundest_between(*np.array([431.0, 612.0]))
    500.0
    >>> _roundest_between(*np.array([0.11, 0.14], np.float32))
    0.14
    """
    # By way of text, so that a float32 has the digits that it is printed with.
    exact_low = Decimal(str(low))
    exact_high = Decimal(str(high))
    top_exponent = max(abs(exact_low), abs(exact_high)).adjusted() + 1
    for digits in range(_CERTAIN_DIGITS - 1):  # A half step may add one more.
        power_of_ten = Decimal(10) ** (top_exponent - digits)
        for step in (power_of_ten, power_of_ten / 2):
            cut = (exact_high / step).to_integral_value(ROUND_FLOOR) * step
            if cut > exact_low or cut == exact_high:
                return float(cut) + 0.0  # That turns -0.0 into 0.0.
    return float(f"{high:.{_CERTAIN_DIGITS}g}")


def _midnights_around(seconds: Floats, zone: tzinfo) -> Floats:
    """Return the zone's midnights that begin or end a day which has any of the times."""
    # Only a few times of each day are needed, as clocks differ by whole quarters of an hour.
    seconds = np.unique(np.floor(seconds / OFFSET_GRAIN)) * OFFSET_GRAIN
    utc_days = np.unique(np.floor(seconds / DAY))
    if len(utc_days) > _MOST_DAYS:
        utc_days = np.quantile(utc_days, np.linspace(0, 1, _LONG_RUN_ENDS), method="lower")
    # A zone's day may start on the day before that of UTC, and end on the day after.
    days = np.unique(np.add.outer(utc_days, [-1, 0, 1, 2])).tolist()
    midnights = np.unique([_midnight(day, zone) for day in days])

    next_midnights = np.unique(midnights.searchsorted(seconds, "right"))
    is_used = np.zeros(len(midnights), bool)
    is_used[next_midnights] = True
    is_used[next_midnights - 1] = True
    used: Floats = midnights[is_used]
    return used


def _runs_of_days(cut_count: int) -> list[tuple[int, int]]:
    """Return the runs to try, as in `Feature.spans`: each a first code and the code after the last.

    Code 0 is before the first cut and code `cut_count` is after the last, so the days of the sample
    have the codes from 1 up to but without `cut_count`.
    """
    runs: set[tuple[int, int]] = set()
    for start in range(1, cut_count):
        last_end = min(start + _LONGEST_SHORT_RUN, cut_count)
        runs.update((start, end) for end in range(start + 1, last_end + 1))

    inner_bounds = range(2, cut_count)  # Those with a day of the sample on each side.
    if inner_bounds:
        spaced = np.linspace(inner_bounds[0], inner_bounds[-1], _LONG_RUN_ENDS).astype(int)
        runs.update(combinations(np.unique(spaced).tolist(), 2))
    for bound in inner_bounds:  # All times before a day, and all times from that day on.
        runs.add((0, bound))
        runs.add((bound, cut_count + 1))
    # Of runs with the same rows the first is named, and that is to be the shortest.
    return sorted(runs, key=_length_then_start)


def _length_then_start(run: tuple[int, int]) -> tuple[int, int]:
    start, end = run
    return end - start, start


def _midnight(day: float, zone: tzinfo) -> float:
    """Return the epoch seconds at which a date begins in a zone, given its days since 1970."""
    return datetime.combine(_EPOCH + timedelta(day), time(), zone).timestamp()
