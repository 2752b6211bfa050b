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
"""The labels among the first r rows grow as r to this power. With 1 the sample would be uniform,
and with less it has more of the high scores and says less of the misses."""
_LABELS_IN_A_BAND = 8
_MOST_BANDS = 64
"""A stratum has a band for each `_LABELS_IN_A_BAND` labels, up to this many. More bands would
follow the power more closely, and rounding their labels to whole numbers would matter more."""
_COMMONEST_VERDICT_SHARE = 0.6
"""The share of a group's labels for the rows that have its commonest second opinion. The other
verdicts share the rest equally, so a rare verdict gets far more than its share of the rows."""
_MOST_VERDICTS = 12
"""A second opinion with more values is taken for a score. Marks from 0 to 10 still pass."""
_SMALLEST_SHARE = 1e-12
"""A part that wants nothing has this share, so it can take what the others have no room for."""
_BISECTIONS = 100
"""Enough to narrow the largest scale, a total over `_SMALLEST_SHARE`, to far less than 1."""


class Plan(NamedTuple):
    """The bands of all strata. They lie stratum by stratum, and within a stratum from the top."""

    band_counts: Indices
    """The number of bands in each stratum."""
    first_bands: Indices
    """The index of each stratum's first band."""
    stratum_labels: Indices
    """The number of labels for each stratum."""
    lowest_scores: list[Floats]
    """For each column of scores, each band's lowest score. A stratum's last is minus infinity."""
    wanted_labels: Floats
    """The number of labels for each band, if all had enough rows."""

    def bands_of(self, score_columns: Sequence[Array], codes: Array, strata: Indices) -> Indices:
        """Return the highest band that a row's scores reach, in its stratum `strata[code]`."""
        first_bands = self.first_bands[strata]
        last_bands = first_bands + self.band_counts[strata] - 1
        bands_by_column = (
            _find_bands(lowest_scores, scores, codes, first_bands, last_bands)
            for lowest_scores, scores in zip(self.lowest_scores, score_columns, strict=True)
        )
        return reduce(np.minimum, bands_by_column)

    def quotas(self, available: Indices) -> Indices:
        """Return how many rows to draw from each band, given how many each has available."""
        return apportion(self.stratum_labels, self.wanted_labels, available, self.band_counts)


def plan_sample(
    sketches: Sequence[RankSketch], keys: Sequence[Key], rows: int, *, has_verdicts: bool
) -> Plan:
    """Share the labels among the strata, and within each stratum among its bands.

    Args:
        sketches: A merged sketch of each column of scores.
        keys: The key of each stratum.
        rows: The number of labels to share.
        has_verdicts: Whether the first part of each key is the verdict of a second opinion.
    """
    sizes = sketches[0].stratum_sizes()
    stratum_count = len(sizes)
    shares = _shares_by_verdict(keys, sizes) if has_verdicts else np.ones(stratum_count)
    stratum_labels = apportion(np.array([rows]), shares, sizes, np.array([stratum_count]))

    # A *boundary* is the lower end of any band but the last of its stratum.
    boundary_strata, boundary_ranks = _band_boundaries(sizes, stratum_labels)
    band_counts = np.bincount(boundary_strata, minlength=stratum_count) + 1
    first_bands = Segments.from_sizes(band_counts).starts
    # Each earlier stratum has one more band than it has boundaries.
    band_of_boundary = np.arange(len(boundary_strata)) + boundary_strata

    lowest_scores = []
    label_shares_by_column = []
    for sketch in sketches:
        # Tied scores stay together, and so a band may reach far beyond its rank.
        scores, last_ranks = sketch.scores_at(boundary_strata, boundary_ranks)
        lowest = np.full(band_counts.sum(), -np.inf)
        lowest[band_of_boundary] = scores
        lowest_scores.append(lowest)
        label_shares_by_column.append((last_ranks / sizes[boundary_strata]) ** _POWER)

    # The share of its stratum's labels that a band has, together with all the bands above it.
    cumulative_shares = np.ones(band_counts.sum())
    cumulative_shares[band_of_boundary] = np.mean(label_shares_by_column, axis=0)
    shares_above = np.roll(cumulative_shares, 1)
    shares_above[first_bands] = 0
    return Plan(
        band_counts=band_counts,
        first_bands=first_bands,
        stratum_labels=stratum_labels,
        lowest_scores=lowest_scores,
        wanted_labels=stratum_labels.repeat(band_counts) * (cumulative_shares - shares_above),
    )


def apportion(totals: Indices, wanted: Floats, most: Indices, part_counts: Indices) -> Indices:
    """Split each total into whole numbers, in proportion to what its parts want.

    This is Webster's method, with limits. A part gets round(scale * its share), but at least 1 and
    at most its `most`. Each total's scale is the largest at which its parts do not exceed it.

    Args:
        totals: The numbers to split.
        wanted: What each part wants. The parts of the first total come first.
        most: The most that each part can take.
        part_counts: How many parts each total has.

    >>> wanted, most = np.array([1.0, 1.0, 0.0, 1.0]), np.array([2, 100, 100, 100])
    >>> apportion(np.array([10]), wanted, most, np.array([4])).tolist()
    [2, 4, 1, 3]
    """
    if len(totals) == len(most):  # Every total has only one part.
        return np.minimum(totals, most)
    first_parts = Segments.from_sizes(part_counts).starts

    def sum_by_total(by_part: Array) -> Array:
        return np.add.reduceat(by_part, first_parts)

    shares = np.maximum(wanted / sum_by_total(wanted).repeat(part_counts), _SMALLEST_SHARE)

    def parts_at(scales: Floats) -> Indices:
        plus_a_half = shares * scales.repeat(part_counts) + 0.5  # The cast then rounds it.
        return np.minimum(np.maximum(plus_a_half, 1), most).astype(np.intp)

    low_scales = np.zeros(len(totals))
    high_scales = totals / _SMALLEST_SHARE
    for _ in range(_BISECTIONS):
        middle = (low_scales + high_scales) / 2
        fits = sum_by_total(parts_at(middle)) <= totals
        low_scales = np.where(fits, middle, low_scales)
        high_scales = np.where(fits, high_scales, middle)
    parts = parts_at(low_scales)

    # Several parts may gain one just above that scale. The first of them take what is left.
    gains = (parts_at(high_scales) > parts).astype(np.intp)
    gains_of_earlier_totals = Segments.from_sizes(sum_by_total(gains)).starts
    gains_so_far = gains.cumsum() - gains_of_earlier_totals.repeat(part_counts)
    left_over = totals - sum_by_total(parts)
    parts += np.where(gains_so_far <= left_over.repeat(part_counts), gains, 0)

    fills_every_part = sum_by_total(most) <= totals
    return np.where(fills_every_part.repeat(part_counts), most, parts)


def _shares_by_verdict(keys: Sequence[Key], sizes: Indices) -> Floats:
    """Return each stratum's share of its group's labels. A key is a verdict and then a group."""
    key_parts = list(map(parts_of, keys))
    verdicts = set(map(itemgetter(0), key_parts))
    if len(verdicts) > _MOST_VERDICTS:
        raise InputError(
            f"A second opinion is a verdict, such as yes or no, and this has over {_MOST_VERDICTS} "
            "different values.",
            "If it is a score, give it as one more `scores=`.",
        )
    group_keys = list(map(itemgetter(slice(1, None)), key_parts))
    _, [group_of_stratum] = numbered([group_keys])
    verdicts_in_group = np.bincount(group_of_stratum)

    rarer_verdicts = np.maximum(verdicts_in_group[group_of_stratum] - 1, 1)
    shares = (1 - _COMMONEST_VERDICT_SHARE) / rarer_verdicts
    largest_first_by_group = np.lexsort((-sizes, group_of_stratum))
    commonest = largest_first_by_group[Segments.from_sizes(verdicts_in_group).starts]
    shares[commonest] = np.where(verdicts_in_group > 1, _COMMONEST_VERDICT_SHARE, 1.0)
    return shares


def _band_boundaries(sizes: Indices, stratum_labels: Indices) -> tuple[Indices, Indices]:
    """Return the stratum and the last rank of every band but each stratum's last.

    A stratum's bands are to get equal numbers of labels. So of k bands, band j ends at the rank
    size * (j / k) ** (1 / `_POWER`). Bands that would end at the same rank become one.
    """
    band_counts = np.clip(stratum_labels // _LABELS_IN_A_BAND, 1, _MOST_BANDS)
    boundaries = Segments.from_sizes(band_counts - 1)
    strata = boundaries.segment_of_value
    label_shares = (boundaries.places_within() + 1) / band_counts[strata]
    ranks = np.ceil(sizes[strata] * label_shares ** (1 / _POWER)).astype(np.intp)
    is_distinct = (np.diff(ranks, prepend=0) != 0) | (np.diff(strata, prepend=-1) != 0)
    return strata[is_distinct], ranks[is_distinct]


def _find_bands(
    lowest_scores: Floats, scores: Array, codes: Array, first_bands: Indices, last_bands: Indices
) -> Indices:
    """Return the first band whose lowest score each row reaches, among the bands of its stratum.

    `first_bands` and `last_bands` have those of the stratum of each code.
    """
    if len(first_bands) == 1:
        descending = lowest_scores[first_bands.item() : last_bands.item()]
        return first_bands + (-descending).searchsorted(-scores)

    # A binary search for all rows at once. Each step skips so many bands if the last of them is
    # still too high. No row is below the last band of its stratum, so none skips past it.
    bands = first_bands.take(codes)
    last_band_of_row = last_bands.take(codes)
    step_count = int((last_bands - first_bands).max()).bit_length()
    for bit in reversed(range(step_count)):
        step = 1 << bit
        last_skipped = np.minimum(bands + (step - 1), last_band_of_row)
        is_too_high = lowest_scores.take(last_skipped) > scores
        bands += is_too_high * step
    return bands
