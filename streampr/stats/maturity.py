"""Refusing a maturity that a log's own labels show to be too short.

The reader of a scan feeds a `DelayCounter`, and the scan then calls `refuse_short_maturity`.

A delay is seen only if it is shorter than its row's age. The product-limit estimator for such
truncated data (Lynden-Bell's) needs only the number of positives at each delay and at each age.

Delays are learnt from the *latest* settled rows. Older rows may bear the time of a backfill, which
says nothing of how long labels take now.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.inputs.errors import InputError
from streampr.inputs.times import DAY
from streampr.stats.delays import AGES, nearest_age_places

_MOST_MISSING = 0.02
"""The share of their positives that settled rows may lack. A missing positive counts as a negative,
so a larger share would bias the figures more, and a smaller share would refuse more logs."""
_ADVISED_MISSING = _MOST_MISSING / 2
"""The maturity that a refusal names leaves this share missing, so that it passes with room."""
_STRAGGLERS = 10
"""Fewer late labels than this may be slips of single rows, and never cause a refusal."""
LATEST_MATURITIES = 3
"""The latest settled rows are this many maturities old at most, unless older rows get labels."""
_ACTIVE_QUANTILE = 0.99
"""This quantile of the ages at which labels still come stands for the oldest, but for strays."""
_ACTIVE_MARGIN = 1.5
"""Rows are learnt from up to this many times that age, as a delay shows only in older rows."""
_MOST_POSITIVES_PER_ONE_AT_RISK = 10
"""At least one in this many positives is taken to be at risk at each delay.

Few rows are old enough to show the longest delays, and one of them must not speak for all.
"""
_SMALLEST_SHARE = 1e-9
"""It stands in for a divisor of zero, at an age by which no label comes."""
_SECONDS_BY_UNIT = {"d": DAY, "h": 3600, "m": 60}

Histogram = Sequence[Sequence[int]]
"""Pairs of a place in `AGES` and a count."""


class DelayCounts(NamedTuple):
    """What one scan saw of its settled rows. A history keeps the counts of its last nights.

    A state stores the fields in this order.
    """

    as_of: float
    """The time from which the ages were counted."""
    by_delay: Histogram
    """The positives among the latest settled rows, by their delays."""
    by_age: Histogram
    """The same positives, by their ages."""
    positives_by_age: Histogram
    """The positives among all settled rows."""
    rows_by_age: Histogram
    """All settled rows, of either class."""


class DelayCounter:
    """Counts the settled rows of a scan by their ages, and the positives by their delays too."""

    def __init__(self, maturity: float, as_of: float) -> None:
        self.maturity = maturity
        self._as_of = as_of
        self._rows_by_age = np.zeros(len(AGES), np.intp)
        self._positives_by_cell: Counter[int] = Counter()
        """A cell is `age * len(AGES) + delay`, where the age and the delay are places in `AGES`."""

    def add_rows(self, times: Floats) -> None:
        """Count rows of either class, except those whose time is NaN."""
        ages = nearest_age_places(self._as_of - times[~np.isnan(times)])
        self._rows_by_age += np.bincount(ages, minlength=len(AGES))

    def add_positives(self, times: Floats, delays: Floats) -> None:
        """Count positives, except those whose delay is NaN."""
        has_delay = ~np.isnan(delays)
        age_places = nearest_age_places(self._as_of - times[has_delay])
        delay_places = nearest_age_places(delays[has_delay])
        cells, counts = np.unique(age_places * len(AGES) + delay_places, return_counts=True)
        self._positives_by_cell.update(dict(zip(cells.tolist(), counts.tolist(), strict=True)))

    def merge(self, other: "DelayCounter") -> None:
        """Add the counts of other rows of the same scan."""
        self._positives_by_cell.update(other._positives_by_cell)
        self._rows_by_age += other._rows_by_age

    def counts(self) -> DelayCounts:
        """Return the counts in the small form that is judged and stored."""
        cells = np.fromiter(self._positives_by_cell.keys(), np.intp)
        positives = np.fromiter(self._positives_by_cell.values(), np.intp)
        age_places, delay_places = np.divmod(cells, len(AGES))
        ages = AGES[age_places]
        is_latest = ages <= self._oldest_to_learn_from(ages, AGES[delay_places], positives)
        return DelayCounts(
            as_of=self._as_of,
            by_delay=_histogram(delay_places[is_latest], positives[is_latest]),
            by_age=_histogram(age_places[is_latest], positives[is_latest]),
            positives_by_age=_histogram(age_places, positives),
            rows_by_age=_histogram(np.arange(len(AGES)), self._rows_by_age),
        )

    def _oldest_to_learn_from(self, ages: Floats, delays: Floats, positives: Indices) -> float:
        """Return the age up to which rows are the latest, given the `positives` of each cell.

        It takes in the rows that were still getting labels within a maturity of the last label.
        """
        usual_limit = LATEST_MATURITIES * self.maturity
        if not len(ages):
            return usual_limit
        time_since_label = ages - delays
        time_since_last_label = max(time_since_label.min(), 0)  # Rounding may take it below 0.
        is_recent = time_since_label <= time_since_last_label + self.maturity
        oldest_active = np.quantile(
            ages[is_recent], _ACTIVE_QUANTILE, weights=positives[is_recent], method="inverted_cdf"
        )
        return max(usual_limit, _ACTIVE_MARGIN * float(oldest_active))


def refuse_short_maturity(
    scans: Sequence[DelayCounts], maturity: float, stretch: float = math.inf
) -> None:
    """Raise if the settled rows of the newest `stretch` of seconds lack too many positives."""
    by_delay = _summed(scan.by_delay for scan in scans)
    late_labels = by_delay[maturity < AGES].sum()
    if late_labels < _STRAGGLERS:
        return
    arrived = _share_arrived(by_delay, by_age=_summed(scan.by_age for scan in scans))
    positives_by_age = _summed(scan.positives_by_age for scan in scans)
    rows_by_age = _summed(scan.rows_by_age for scan in scans)
    youngest_age = AGES[rows_by_age > 0][0]
    is_judged = youngest_age + stretch >= AGES
    missing = _share_missing(arrived, positives_by_age, rows_by_age, is_judged)
    if missing <= _MOST_MISSING:
        return

    advised_maturity = AGES[arrived.searchsorted(1 - _ADVISED_MISSING)]
    which_rows = "newest rows" if rows_by_age[~is_judged].any() else "rows"
    raise InputError(
        f"Labels take longer than the maturity: the {which_rows} taken as settled still lack "
        f"about {missing:.0%} of their positives.",
        f'Give `maturity="{_duration_rounded_up(advised_maturity)}"` or more.',
    )


def _share_arrived(by_delay: Floats, by_age: Floats) -> Floats:
    """Return the share of the labels that have come at each of `AGES`, by Lynden-Bell's estimator.

    A positive is *at risk* at a delay d if its own delay is at most d and its age is at least d. Of
    the labels that come within d, a share of 1 - (positives with delay d) / (positives at risk)
    comes sooner than d. The share that has come at an age is the product of those shares over all
    longer delays.
    """
    younger = by_age.cumsum() - by_age
    at_risk = by_delay.cumsum() - younger
    at_risk = np.maximum(at_risk, by_age.sum() / _MOST_POSITIVES_PER_ONE_AT_RISK)
    share_sooner = 1 - by_delay / at_risk
    products_from_longest = share_sooner[1:][::-1].cumprod()
    return np.append(products_from_longest[::-1], 1)


def _share_missing(arrived: Floats, positives: Floats, rows: Floats, is_judged: Bools) -> float:
    """Return the share of their positives that the judged rows lack. Each array is by `AGES`.

    It is the larger of two estimates, as each can fall short. The positives that were seen say
    nothing of an age at which none has come. The rows do not include those that were skipped for
    lack of a label.
    """
    seen = positives[is_judged].sum()
    expected = (positives / arrived.clip(min=_SMALLEST_SHARE))[is_judged].sum()
    by_positives = 1 - seen / expected if seen else 0.0
    by_rows = 1 - np.average(arrived[is_judged], weights=rows[is_judged])
    return float(max(by_positives, by_rows))


def _duration_rounded_up(seconds: float) -> str:
    """Return a duration in whole numbers of the largest unit that it holds at least twice.

    >>> _duration_rounded_up(100_000), _duration_rounded_up(200_000)
    ('28h', '3d')
    """
    for unit, length in _SECONDS_BY_UNIT.items():
        if seconds >= 2 * length:
            return f"{math.ceil(seconds / length)}{unit}"
    return f"{math.ceil(seconds)}s"


def _histogram(places: Indices, counts: Indices) -> Histogram:
    """Return the total count at each place in `AGES` that has any."""
    totals = np.bincount(places, counts, len(AGES))
    return [[place, int(totals[place])] for place in np.flatnonzero(totals).tolist()]


def _summed(histograms: Iterable[Histogram]) -> Floats:
    """Return the sum of some histograms, as a count for each of `AGES`."""
    counts = np.zeros(len(AGES))
    for histogram in histograms:
        for place, count in histogram:
            counts[place] += count
    return counts
