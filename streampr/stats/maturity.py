"""Refusing a maturity that a log's own labels show to be too short.

A delay is seen only if it is shorter than its row's age. The product-limit estimator for such
truncated data (Lynden-Bell's) needs only the number of positives at each delay and at each age.

Delays are learnt from the latest settled rows. Older rows may bear the time of a backfill, which
says nothing of how long labels take now.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Floats, Indices
from streampr.inputs.errors import InputError
from streampr.inputs.times import DAY
from streampr.stats.delays import AGES, nearest_ages

_MOST_MISSING = 0.02
_STRAGGLERS = 10
"""Fewer late labels than this may be slips of single rows, and never cause a refusal."""
LATEST_MATURITIES = 3
"""The latest settled rows are so many maturities old at most, unless older ones get labels."""
_UNITS = ("d", DAY), ("h", 3600), ("m", 60), ("s", 1)

Histogram = Sequence[Sequence[int]]
"""Pairs of a place in `AGES` and a count."""


class DelayCounts(NamedTuple):
    """What one scan saw of its settled rows. A history keeps those of its last nights."""

    as_of: float
    by_delay: Histogram
    by_age: Histogram
    """These two count the positives among the latest settled rows."""
    positives_by_age: Histogram
    rows_by_age: Histogram
    """These two are of all settled rows."""


class DelayCounter:
    """Counts the settled rows of a scan by their ages, and the positives by their delays too."""

    def __init__(self, maturity: float, as_of: float) -> None:
        self.maturity = maturity
        self._as_of = as_of
        self._rows_by_age = np.zeros(len(AGES), np.intp)
        self._cells: Counter[int] = Counter()
        """By the place of the age in `AGES` times its length, plus the place of the delay."""

    def add_rows(self, times: Floats) -> None:
        ages = nearest_ages(self._as_of - times[~np.isnan(times)])
        self._rows_by_age += np.bincount(ages, minlength=len(AGES))

    def add_positives(self, times: Floats, delays: Floats) -> None:
        """Take positives, except those whose delay is NaN."""
        known = ~np.isnan(delays)
        ages = nearest_ages(self._as_of - times[known])
        cells, counts = np.unique(
            ages * len(AGES) + nearest_ages(delays[known]), return_counts=True
        )
        self._cells.update(dict(zip(cells.tolist(), counts.tolist(), strict=True)))

    def merge(self, other: "DelayCounter") -> None:
        self._cells.update(other._cells)
        self._rows_by_age += other._rows_by_age

    def counts(self) -> DelayCounts:
        ages, delays = np.divmod(np.fromiter(self._cells, np.intp), len(AGES))
        positives = np.fromiter(self._cells.values(), np.intp)
        latest = AGES[ages] <= self._oldest_to_learn_from(AGES[ages], AGES[delays], positives)
        return DelayCounts(
            as_of=self._as_of,
            by_delay=_histogram(delays[latest], positives[latest]),
            by_age=_histogram(ages[latest], positives[latest]),
            positives_by_age=_histogram(ages, positives),
            rows_by_age=_histogram(np.arange(len(AGES)), self._rows_by_age),
        )

    def _oldest_to_learn_from(self, ages: Floats, delays: Floats, positives: Indices) -> float:
        """Return an age that takes in the rows whose labels were still coming of late."""
        usual = LATEST_MATURITIES * self.maturity
        if not len(ages):
            return usual
        since_label = ages - delays
        is_new = since_label <= max(since_label.min(), 0) + self.maturity
        oldest = np.quantile(ages[is_new], 0.99, weights=positives[is_new], method="inverted_cdf")
        return max(usual, 1.5 * float(oldest))


def refuse_short_maturity(
    scans: Sequence[DelayCounts], maturity: float, stretch: float = math.inf
) -> None:
    """Raise if the rows of the newest `stretch` of seconds lack enough positives to matter."""
    by_delay = _summed(scan.by_delay for scan in scans)
    if by_delay[maturity < AGES].sum() < _STRAGGLERS:
        return
    arrived = _share_arrived(by_delay, _summed(scan.by_age for scan in scans))
    positives = _summed(scan.positives_by_age for scan in scans)
    settled = _summed(scan.rows_by_age for scan in scans)
    is_judged = AGES[settled > 0][0] + stretch >= AGES
    # Each way to the share can fall short. The positives that were seen say nothing of an age at
    # which none has come, and the rows do not include those that were skipped for lack of a label.
    seen = positives[is_judged].sum()
    expected = (positives / arrived.clip(min=1e-9))[is_judged].sum()
    by_positives = 1 - seen / expected if seen else 0.0
    by_rows = 1 - np.average(arrived[is_judged], weights=settled[is_judged])
    missing = max(by_positives, by_rows)
    if missing <= _MOST_MISSING:
        return
    enough = AGES[arrived.searchsorted(1 - _MOST_MISSING / 2)]
    unit, length = next((each for each in _UNITS if enough >= 2 * each[1]), _UNITS[-1])
    rows = "newest rows" if settled[~is_judged].any() else "rows"
    raise InputError(
        f"Labels take longer than the maturity: the {rows} taken as settled still lack "
        f"about {missing:.0%} of their positives.",
        f'Give `maturity="{math.ceil(enough / length)}{unit}"` or more.',
    )


def _share_arrived(by_delay: Floats, by_age: Floats) -> Floats:
    """Return the share of the labels that have come at each of `AGES`."""
    at_risk = by_delay.cumsum() - (by_age.cumsum() - by_age)
    # Few rows are old enough to show the longest delays, and one must not speak for all.
    sooner = 1 - by_delay / np.maximum(at_risk, by_age.sum() / 10)
    return np.append(sooner[:0:-1].cumprod()[::-1], 1)


def _histogram(places: Indices, weights: Indices) -> Histogram:
    counts = np.bincount(places, weights, len(AGES))
    return [[place, int(counts[place])] for place in np.flatnonzero(counts).tolist()]


def _summed(histograms: Iterable[Histogram]) -> Floats:
    counts = np.zeros(len(AGES))
    for histogram in histograms:
        for place, count in histogram:
            counts[place] += count
    return counts
