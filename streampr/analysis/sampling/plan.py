"""How many labels each band of ranks gets, in each stratum of a log.

A row's chance falls as its rank to the power -0.7. That needs no calibration, and no guess of the
prevalence. Ranks need only be rough here, since the draw counts each band's rows exactly.
"""

from collections.abc import Sequence
from functools import reduce
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from streampr.analysis.sampling.ranks import RankSketch
from streampr.curves.segments import Segments
from streampr.inputs.arrays import Array, Floats, Indices
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Key, numbered, parts_of

_POWER = 0.3
"""The labels among the first r rows grow as r to this power."""
_MOST_BANDS = 64
_LABELS_IN_A_BAND = 8
_COMMON_VERDICT = 0.6
"""The share of a group's labels for the rows that have its commonest second opinion."""
_MOST_VERDICTS = 12
_SMALLEST_SHARE = 1e-12
_BISECTIONS = 100


class Plan(NamedTuple):
    """The bands of all strata. They lie stratum by stratum, and within a stratum from the top."""

    band_counts: Indices
    """The number of bands in each stratum."""
    lows: list[Floats]
    """For each column of scores, each band's lowest score. A stratum's last is minus infinity."""
    wanted: Floats
    """The number of labels for each band, if all had enough rows."""
    labels: Indices
    """The number of labels for each stratum."""
    first_bands: Indices
    """Where each stratum's bands start."""

    def bands_of(self, columns: Sequence[Array], codes: Array, strata: Indices) -> Indices:
        """Return the highest band that any of a row's scores reaches.

        Each row has a code, which is the place of its stratum among `strata`.
        """
        first = self.first_bands[strata]
        last = first + self.band_counts[strata] - 1
        pairs = zip(self.lows, columns, strict=True)
        return reduce(np.minimum, (_search(*pair, codes, first, last) for pair in pairs))

    def quotas(self, available: Indices) -> Indices:
        """Return the rows to draw from each band, of which so many are available."""
        return spread(self.labels, self.wanted, available, self.band_counts)


def planned(
    sketches: Sequence[RankSketch], keys: Sequence[Key], rows: int, has_verdicts: bool
) -> Plan:
    """Plan all strata, given a sketch of each column of scores and each stratum's key.

    With verdicts, the first part of a stratum's key is its verdict.
    """
    sizes = sketches[0].sizes()
    shares = _shares_by_verdict(keys, sizes) if has_verdicts else np.ones(len(sizes))
    labels = spread(np.array([rows]), shares, sizes, np.array([len(sizes)]))
    strata, ranks = _band_ends(sizes, labels)
    band_counts = np.bincount(strata, minlength=len(sizes)) + 1
    first_bands = Segments.of_sizes(band_counts).starts
    upper_bands = np.arange(len(strata)) + strata  # All but the last of each stratum.

    lows = []
    label_shares = []
    for sketch in sketches:
        # Tied scores stay together, and so a band may reach far beyond its rank.
        scores, reached = sketch.at(strata, ranks)
        lows.append(np.full(band_counts.sum(), -np.inf))
        lows[-1][upper_bands] = scores
        label_shares.append((reached / sizes[strata]) ** _POWER)
    share_through = np.ones(band_counts.sum())
    share_through[upper_bands] = np.mean(label_shares, axis=0)
    share_before = np.roll(share_through, 1)
    share_before[first_bands] = 0
    wanted = labels.repeat(band_counts) * (share_through - share_before)
    return Plan(band_counts, lows, wanted, labels, first_bands)


def spread(totals: Indices, wanted: Floats, most: Indices, counts: Indices) -> Indices:
    """Split each total among so many consecutive parts, in proportion to what the parts want.

    Each part gets a whole number, from 1 up to its `most`.

    >>> wanted, most = np.array([1.0, 1.0, 0.0, 1.0]), np.array([2, 100, 100, 100])
    >>> spread(np.array([10]), wanted, most, np.array([4])).tolist()
    [2, 4, 1, 3]
    """
    starts = Segments.of_sizes(counts).starts

    def sums(values: Array) -> Array:
        return np.add.reduceat(values, starts)

    if len(totals) == len(most):
        return np.minimum(totals, most)
    shares = np.maximum(wanted / sums(wanted).repeat(counts), _SMALLEST_SHARE)

    def given(scales: Floats) -> Indices:
        return np.minimum(np.maximum(shares * scales.repeat(counts) + 0.5, 1), most).astype(np.intp)

    # Find the largest scale at which the parts still fit in their total.
    low = np.zeros(len(totals))
    high = totals / _SMALLEST_SHARE
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        fits = sums(given(middle)) <= totals
        low = np.where(fits, middle, low)
        high = np.where(fits, high, middle)

    # Several parts may gain one just above that scale. The first of them take what is left.
    parts = given(low)
    gains = (given(high) > parts).astype(np.intp)
    gains_so_far = gains.cumsum() - Segments.of_sizes(sums(gains)).starts.repeat(counts)
    parts += gains * (gains_so_far <= (totals - sums(parts)).repeat(counts))
    return np.where((sums(most) <= totals).repeat(counts), most, parts)


def _shares_by_verdict(keys: Sequence[Key], sizes: Indices) -> Floats:
    """Give each group as many labels as any other, and share them among its verdicts."""
    parts = list(map(parts_of, keys))
    if len(set(map(itemgetter(0), parts))) > _MOST_VERDICTS:
        raise InputError(
            f"A second opinion is a verdict, such as yes or no, and this has over {_MOST_VERDICTS} "
            "different values.",
            "If it is a score, give it as one more `scores=`.",
        )
    _, [groups] = numbered([list(map(itemgetter(slice(1, None)), parts))])
    verdict_counts = np.bincount(groups)
    commonest = np.lexsort((-sizes, groups))[Segments.of_sizes(verdict_counts).starts]
    shares = (1 - _COMMON_VERDICT) / np.maximum(verdict_counts[groups] - 1, 1)
    shares[commonest] = np.where(verdict_counts > 1, _COMMON_VERDICT, 1.0)
    return shares


def _band_ends(sizes: Indices, labels: Indices) -> tuple[Indices, Indices]:
    """Return the stratum and the last rank of every band but each stratum's last."""
    band_counts = np.clip(labels // _LABELS_IN_A_BAND, 1, _MOST_BANDS)
    inner_ends = Segments.of_sizes(band_counts - 1)
    strata = inner_ends.owners
    label_shares = (inner_ends.places_within() + 1) / band_counts[strata]
    ranks = np.ceil(sizes[strata] * label_shares ** (1 / _POWER)).astype(np.intp)
    is_distinct = (np.diff(ranks, prepend=0) != 0) | (np.diff(strata, prepend=-1) != 0)
    return strata[is_distinct], ranks[is_distinct]


def _search(lows: Floats, scores: Array, codes: Array, first: Indices, last: Indices) -> Indices:
    """Return the first band whose lowest score a row reaches, among the bands of its code."""
    if len(first) == 1:
        return first + (-lows[first[0] : last[0]]).searchsorted(-scores)
    bands = first.take(codes)
    last_bands = last.take(codes)
    # A binary search for all rows at once. No row is below the last band of its stratum.
    for bit in reversed(range(int((last - first).max()).bit_length())):
        probed = np.minimum(bands + ((1 << bit) - 1), last_bands)
        bands += (lows.take(probed) > scores) * (1 << bit)
    return bands
