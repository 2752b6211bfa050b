"""How the labelled rows stand in for the unlabelled ones, where their probabilities are known.

A row counts once as itself, and 1/p - 1 times for unlabelled rows. Rows that were sure to get a
label thus say nothing of the others, however many they are.
"""

from typing import NamedTuple

import numpy as np

from streampr.curves.bands import BandCounts, Bands, PartlyLabelled, mass_and_squares
from streampr.curves.tallies import RunsTable, Tallies
from streampr.curves.tally import Tally
from streampr.curves.unlabelled import UnlabelledCounts
from streampr.inputs.arrays import TINY, Bools, Floats

BEYOND_CHANCE = 4.0
"""Standard errors. One of many groups seldom lies so far out by chance."""
_UNEVEN = 0.25
"""The mean logarithm of the ratio of the two classes' weights."""
_POOLED_LABELS = 1.5
"""In effect. Larger pools would hide how well a second model ranks a small holdout."""


class InverseProbabilityWeights(NamedTuple):
    pools: BandCounts
    """Runs of bands that have enough stand-ins, which are the weighted rows here."""
    shortfall: Floats
    """How many times the labels each curve would have, if every row that was drawn had one."""
    are_uneven: Bools
    """Whether the chances vary among close scores, as for a model that did not choose the rows.

    A pool's few labels would then seldom include a heavy negative, and its share would be too high.
    So its positives are summed instead, and the rest of its rows are the negatives.
    """

    @staticmethod
    def of(
        counts: BandCounts, unknown: Bools, stood_for: UnlabelledCounts[RunsTable]
    ) -> "InverseProbabilityWeights":
        weighted = counts.source.weighted
        rows_with_a_chance = counts.bands.segments.sum(counts.rows * ~unknown)
        shortfall = 1 / (1 - missing_share(counts.source, rows_with_a_chance))
        positives = stood_for.positives.plus(_added_by(shortfall, weighted[0]))
        negatives = stood_for.negatives.plus(_added_by(shortfall, weighted[1]))
        source = counts.source._replace(weighted=(positives, negatives))
        in_bands = BandCounts(counts.bands, source)
        are_uneven = _are_uneven(in_bands, unknown)
        pools = BandCounts(_pools(in_bands, unknown, are_uneven), source)
        return InverseProbabilityWeights(pools, shortfall, are_uneven)

    def of_curve(self, curve: int) -> "InverseProbabilityWeights":
        pools = BandCounts(self.pools.bands.of_curve(curve), self.pools.source.of_curve(curve))
        part = slice(curve, curve + 1)
        return InverseProbabilityWeights(pools, self.shortfall[part], self.are_uneven[part])

    def shares(self, counts: BandCounts) -> Floats:
        """Return the share of positives among the unlabelled rows of each band."""
        pools = self.pools
        of_bands = pools.bands.containing(*counts.bands)
        summed = (pools.mass[0] / np.maximum(pools.unlabelled, TINY)).clip(max=1)
        has_stand_ins = pools.weighted_labels[of_bands] > 0
        shares = np.where(has_stand_ins, pools.shares[of_bands], counts.shares)
        return np.where(counts.bands.segments.repeat(self.are_uneven), summed[of_bands], shares)


def missing_share(source: PartlyLabelled, rows: Floats) -> Floats:
    """Return the share of so many rows that the labels do not stand for, unless it is by chance."""
    stood_for, variance = mass_and_squares(*source.weighted)
    missing = rows - stood_for
    is_beyond_chance = (stood_for > 0) & (missing > BEYOND_CHANCE * np.sqrt(variance))
    return np.where(is_beyond_chance, missing / np.maximum(rows, TINY), 0.0)


def _added_by(times: Floats, rows: RunsTable) -> RunsTable:
    """Return what rows would add to their masses and squares, at so many times their weight."""
    if (times == 1).all():
        return RunsTable.empty(len(times))
    tally, segments = rows.whole.tally, rows.whole.segments
    mass = tally.masses() * segments.repeat(times - 1)
    squares = tally.squared() * segments.repeat(times**2 - 1)
    return RunsTable((Tallies(Tally(tally.scores, mass, squares), segments).with_mass(),))


@np.errstate(all="ignore")
def _are_uneven(counts: BandCounts, unknown: Bools) -> Bools:
    """Look for negatives that outweigh their band's positives, or for rows that none stands for."""
    segments = counts.bands.segments
    has_both = (counts.mass[0] > 0) & (counts.mass[1] > 0)
    positive_weights, negative_weights = counts.squares / counts.mass
    log_ratios = np.where(has_both, np.log(negative_weights / positive_weights), 0.0)
    mean_log_ratio = segments.sum(log_ratios) / segments.count(has_both)

    lacking = segments.suffix_sums(counts.unlabelled * ~unknown - counts.weighted_labels)
    variance = segments.suffix_sums(counts.squares.sum(axis=0))
    is_short = (variance > 0) & (lacking > 2 * BEYOND_CHANCE * np.sqrt(variance))
    return (segments.count(is_short) > 0) | (np.abs(mean_log_ratio) > _UNEVEN)


def _pools(counts: BandCounts, unknown: Bools, are_uneven: Bools) -> Bands:
    """Join bands from the top down, until they have enough labels or no rows that need any."""
    segments = counts.bands.segments
    columns = np.array([*counts.mass, counts.squares.sum(axis=0), counts.unlabelled])
    must_end = unknown != np.roll(unknown, 1)
    must_end[segments.starts] = True
    is_low = np.zeros(len(unknown), bool)
    sums = np.zeros((len(columns), len(segments)))
    low_before = np.full(len(segments), -1)
    # That is the last band of the pool before, if that pool may take in a remainder.

    for depth in range(segments.sizes.max(initial=0)):
        curves = np.flatnonzero(segments.sizes > depth)
        bands = segments.ends[curves] - 1 - depth
        sums[:, curves] += columns[:, bands]
        positives, negatives, squares, unlabelled = sums[:, curves]
        mass = positives + negatives
        has_enough = (mass > 0) & (mass * mass >= _POOLED_LABELS * squares)
        has_enough &= ~are_uneven[curves] | (positives <= unlabelled)
        is_last = must_end[bands]

        joined = low_before[curves[is_last & ~has_enough]]
        is_low[joined[joined >= 0]] = False
        ends = has_enough | is_last | (unlabelled == 0)
        is_low[bands[ends]] = True
        low_before[curves[ends]] = np.where(has_enough & ~is_last, bands, -1)[ends]
        sums[:, curves[ends]] = 0
    return counts.bands.where(is_low)
