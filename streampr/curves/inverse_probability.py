"""How the labelled rows stand in for the unlabelled rows, where their probabilities are known.

`design.py` calls this. A labelled row counts once as itself, and 1/p - 1 times for unlabelled rows.
With that second weight it is a *stand-in*. Rows that were sure to get a label thus say nothing of
the others, however many they are. A band may then have too few stand-ins, so neighbouring bands are
joined into *pools*.
"""

from typing import NamedTuple

import numpy as np

from streampr.curves.bands import BandCounts, Bands, PartlyLabelled, RowsByClass, weight_sums
from streampr.curves.tallies import RunsTable, Tallies
from streampr.curves.tally import Tally
from streampr.curves.unlabelled import UnlabelledCounts
from streampr.inputs.arrays import TINY, Bools, Floats

BEYOND_CHANCE = 4.0
"""In standard errors. One of many groups seldom lies so far out by chance."""
_BEYOND_CHANCE_AT_ANY_BAND = 2 * BEYOND_CHANCE
"""The same for a test that is made at every band, where a few labels give a rough variance."""
_UNEVEN = 0.25
"""Probabilities are uneven if the two classes' weights in a band differ by this mean log ratio.

A smaller limit would sum the positives, which is noisier, where their share would do.
"""
_POOLED_LABELS = 1.5
"""A pool's least effective number of stand-ins, which is (Σ weight)² / Σ weight².

Larger pools would hide how well a second model ranks a small holdout.
"""
_NO_BAND = -1


class InverseProbabilityWeights(NamedTuple):
    """The stand-ins of each curve of a table."""

    pools: BandCounts
    """The rows in each pool. Here the weighted rows are the stand-ins."""
    shortfall: Floats
    """How many times the labels each curve would have, if every row that was drawn had a label."""
    are_uneven: Bools
    """Whether a curve's probabilities vary among close scores, as if another model chose the rows.

    A pool's few labels would then seldom include a heavy negative, and its share would be too high.
    So its positives are summed instead, and the rest of its rows are the negatives.
    """

    @staticmethod
    def from_counts(
        counts: BandCounts, unknown: Bools, stood_for: UnlabelledCounts[RunsTable]
    ) -> "InverseProbabilityWeights":
        """Pool the stand-ins in `stood_for`. `unknown` says which bands had no chance of labels."""
        rows_with_a_chance = counts.bands.segments.sum(np.where(unknown, 0.0, counts.rows))
        shortfall = 1 / (1 - missing_share(counts.source, rows_with_a_chance))
        # In a sample that is half done, the labelled rows also stand in for the rows that the
        # missing labels would have stood for.
        weighted = counts.source.weighted
        stand_ins = RowsByClass(
            positives=stood_for.positives.plus(_added_by_scaling(weighted.positives, shortfall)),
            negatives=stood_for.negatives.plus(_added_by_scaling(weighted.negatives, shortfall)),
        )
        source = counts.source._replace(weighted=stand_ins)
        in_bands = BandCounts(counts.bands, source)
        are_uneven = _are_uneven(in_bands, unknown)
        pools = BandCounts(_join_into_pools(in_bands, unknown, are_uneven), source)
        return InverseProbabilityWeights(pools=pools, shortfall=shortfall, are_uneven=are_uneven)

    def of_curve(self, curve: int) -> "InverseProbabilityWeights":
        """Return the stand-ins of one curve, as a table of one."""
        return InverseProbabilityWeights(
            pools=BandCounts(self.pools.bands.of_curve(curve), self.pools.source.of_curve(curve)),
            shortfall=self.shortfall[curve : curve + 1],
            are_uneven=self.are_uneven[curve : curve + 1],
        )

    def shares(self, counts: BandCounts) -> Floats:
        """Return the share of positives among the unlabelled rows of each band.

        It is the share among the stand-ins of the band's pool or, if the pool has none, among the
        band's own labels. For a curve that is uneven, see `are_uneven`.
        """
        pools = self.pools
        pool_of_band = pools.bands.containing(counts.bands.lows, counts.bands.segments)
        has_stand_ins = pools.weighted_labels[pool_of_band] > 0
        if_even = np.where(has_stand_ins, pools.shares[pool_of_band], counts.shares)
        summed_shares = pools.weighted_positives / np.maximum(pools.unlabelled, TINY)
        if_uneven = summed_shares.clip(max=1)[pool_of_band]
        return np.where(counts.bands.segments.repeat(self.are_uneven), if_uneven, if_even)


def missing_share(source: PartlyLabelled, rows: Floats) -> Floats:
    """Return the share of each curve's `rows` that its labels do not stand for.

    The labels stand for Σ 1/p rows, with a variance of about Σ 1/p². The share is 0 if chance
    explains it, or if there are no labels.
    """
    stood_for, variance = weight_sums(*source.weighted)
    missing = rows - stood_for
    is_beyond_chance = (stood_for > 0) & (missing > BEYOND_CHANCE * np.sqrt(variance))
    return np.where(is_beyond_chance, missing / np.maximum(rows, TINY), 0.0)


def _added_by_scaling(rows: RunsTable, factors: Floats) -> RunsTable:
    """Return what rows would gain in mass and squares, if each curve's weights were multiplied."""
    if (factors == 1).all():
        return RunsTable.empty(len(factors))
    tally = rows.whole.tally
    segments = rows.whole.segments
    mass = tally.masses() * segments.repeat(factors - 1)
    squares = tally.squared() * segments.repeat(factors**2 - 1)
    added = Tallies(Tally(tally.scores, mass, squares), segments)
    return RunsTable((added.without_empty_entries(),))


@np.errstate(all="ignore")  # A band may lack a class, and a curve any band that has both.
def _are_uneven(stand_ins: BandCounts, unknown: Bools) -> Bools:
    """Say for each curve whether its probabilities vary among close scores, by either of two signs.

    One sign is that the classes have different typical weights within a band. The other is that,
    from the top down to some band, there are far more unlabelled rows than are stood in for.
    """
    segments = stand_ins.bands.segments
    positives, negatives = stand_ins.mass
    has_both_classes = (positives > 0) & (negatives > 0)
    positive_weights, negative_weights = stand_ins.squares / stand_ins.mass
    log_ratios = np.where(has_both_classes, np.log(negative_weights / positive_weights), 0.0)
    mean_log_ratio = segments.sum(log_ratios) / segments.count(has_both_classes)
    weights_differ = np.abs(mean_log_ratio) > _UNEVEN

    unlabelled_with_a_chance = np.where(unknown, 0.0, stand_ins.unlabelled)
    not_stood_for = segments.suffix_sums(unlabelled_with_a_chance - stand_ins.weighted_labels)
    variance = segments.suffix_sums(stand_ins.squares.sum(axis=0))
    is_short = (variance > 0) & (not_stood_for > _BEYOND_CHANCE_AT_ANY_BAND * np.sqrt(variance))
    return weights_differ | (segments.count(is_short) > 0)


def _join_into_pools(stand_ins: BandCounts, unknown: Bools, are_uneven: Bools) -> Bands:
    """Join bands from the top down, until they have enough stand-ins or no rows that need any.

    No pool reaches from known into `unknown` bands, or back. A remainder at such a border, or at
    the bottom of a curve, joins the pool above it if that pool had enough. Each round of the loop
    takes the next band of all curves.
    """
    segments = stand_ins.bands.segments
    is_at_border = unknown != np.roll(unknown, 1)
    is_at_border[segments.starts] = True
    # These have the axes (quantity, band) and (quantity, curve). The loop names the quantities.
    of_bands = np.array([*stand_ins.mass, stand_ins.squares.sum(axis=0), stand_ins.unlabelled])
    of_open_pools = np.zeros((len(of_bands), len(segments)))

    ends_a_pool = np.zeros(len(unknown), bool)
    # For each curve, the lowest band of the pool above, if that pool may take in a remainder.
    end_of_pool_above = np.full(len(segments), _NO_BAND)
    for depth in range(segments.sizes.max(initial=0)):
        curves = np.flatnonzero(segments.sizes > depth)
        bands = segments.ends[curves] - 1 - depth
        of_open_pools[:, curves] += of_bands[:, bands]
        positives, negatives, squares, unlabelled = of_open_pools[:, curves]
        mass = positives + negatives
        has_enough = (mass > 0) & (mass * mass >= _POOLED_LABELS * squares)
        # Where the positives are summed, the pool must also have the rows to hold them.
        has_enough &= ~are_uneven[curves] | (positives <= unlabelled)
        must_end = is_at_border[bands]

        is_remainder = must_end & ~has_enough
        reopened = end_of_pool_above[curves[is_remainder]]
        ends_a_pool[reopened[reopened != _NO_BAND]] = False

        ends_here = has_enough | must_end | (unlabelled == 0)
        ends_a_pool[bands[ends_here]] = True
        may_take_remainder = has_enough & ~must_end
        ended_curves = curves[ends_here]
        end_of_pool_above[ended_curves] = np.where(may_take_remainder, bands, _NO_BAND)[ends_here]
        of_open_pools[:, ended_curves] = 0
    return stand_ins.bands.where(ends_a_pool)
