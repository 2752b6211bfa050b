"""The cells of labelled rows behind an estimate's intervals, for `resampling.py` to draw.

A figure at a threshold needs a band to end there. So `estimated.py` and `reweighted.py` have the
bands of a `LabelDesign` cut at their thresholds, and get each curve's cells from the cut bands.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streampr.curves.bands import BandCounts
from streampr.curves.design import LabelDesign, Treatment
from streampr.curves.resampling import NO_POOL, BandFigure, BandModel, BandPortion
from streampr.curves.segments import Segments
from streampr.inputs.arrays import Floats, Indices


class CurveCells(NamedTuple):
    """One curve's bands and cells, from the top down."""

    lows: Floats
    """The lowest score of each band."""
    portions: list[BandPortion]
    """Together they hold all rows of the bands."""
    negative_factor: float
    """As in `LabelDesign`."""
    mass: Floats
    """The sum of the weights, on the axes (class, cell). The positives come first."""
    squares: Floats
    """The sum of the squared weights, on the same axes."""

    def model(self, figure: BandFigure) -> BandModel:
        """Return how a figure follows from these cells."""
        return BandModel(figure, self.portions, self.negative_factor)


@dataclass(frozen=True, eq=False)
class CutDesign:
    """A design whose bands are cut at more edges. They are counted for all curves at once."""

    design: LabelDesign
    edges: Floats
    segments: Segments
    """The edges of each curve."""

    def cells_of(self, curve: int) -> CurveCells:
        """Return one curve's cells, and which cells each of its bands depends on."""
        if self.design.probability_weights is not None and self.design.by_probabilities[curve]:
            return self._cells_of_bands_and_pools(curve)
        return self._cells_of_bands(curve)

    def _cells_of_bands(self, curve: int) -> CurveCells:
        """Return a cell for each band, whose labels speak for all rows of that band."""
        counts = self._counts
        bands = _bands_from_the_top(counts, curve)
        # Without the log that it was drawn from, a sample also estimates the number of rows.
        sampled = None
        if self.design.treatment is Treatment.SAMPLE_ALONE and self.design.by_probabilities[curve]:
            sampled = counts.weighted_labels[bands]
        band_numbers = np.arange(len(bands))
        all_rows = BandPortion(
            rows=counts.rows[bands],
            pool_of_band=band_numbers,
            pool_of_cell=band_numbers,
            fallback=self._fallback_shares[bands],
            sampled=sampled,
        )
        return CurveCells(
            lows=counts.bands.lows[bands],
            portions=[all_rows],
            negative_factor=self.design.negative_factor,
            mass=counts.mass[:, bands],
            squares=counts.squares[:, bands],
        )

    def _cells_of_bands_and_pools(self, curve: int) -> CurveCells:
        """Return a cell for each band, followed by a cell for each pool of stand-ins.

        The cell of a band speaks only for the band's labelled rows. The cell of a pool speaks for
        the unlabelled rows of the pool's bands. See `inverse_probability.py`.
        """
        assert self.design.probability_weights is not None
        counts = self._counts
        pool_counts = self._pool_counts
        bands = _bands_from_the_top(counts, curve)
        pools = _bands_from_the_top(pool_counts, curve)
        lows = counts.bands.lows[bands]
        # The lows descend, so they are searched with their signs changed.
        pool_of_band = np.searchsorted(-pool_counts.bands.lows[pools], -lows)

        labelled = BandPortion(
            rows=counts.labels[bands],
            pool_of_band=np.arange(len(bands)),
            pool_of_cell=np.append(np.arange(len(bands)), np.full(len(pools), NO_POOL)),
            fallback=self._fallback_shares[bands],
        )
        pooled_rows = None
        if self.design.probability_weights.are_uneven[curve]:
            pooled_rows = pool_counts.unlabelled[pools[pool_of_band]]
        unlabelled = BandPortion(
            rows=counts.unlabelled[bands],
            pool_of_band=pool_of_band,
            pool_of_cell=np.append(np.full(len(bands), NO_POOL), np.arange(len(pools))),
            fallback=self._fallback_shares[bands],
            pooled_rows=pooled_rows,
        )
        return CurveCells(
            lows=lows,
            portions=[labelled, unlabelled],
            negative_factor=self.design.negative_factor,
            mass=np.hstack([counts.mass[:, bands], pool_counts.mass[:, pools]]),
            squares=np.hstack([counts.squares[:, bands], pool_counts.squares[:, pools]]),
        )

    @cached_property
    def _counts(self) -> BandCounts:
        """The rows in the cut bands."""
        source = self.design.counts.source
        if self.design.probability_weights is not None:  # Each row then counts here only as itself.
            source = source._replace(weighted=source.labelled)
        return BandCounts(self.design.bands.cut_at(self.edges, self.segments), source)

    @cached_property
    def _pool_counts(self) -> BandCounts:
        """The stand-ins in their pools, which are cut at the same edges."""
        assert self.design.probability_weights is not None
        pools = self.design.probability_weights.pools
        return BandCounts(pools.bands.cut_at(self.edges, self.segments), pools.source)

    @cached_property
    def _fallback_shares(self) -> Floats:
        """For each cut band, the share of positives of the band that it was cut from."""
        cut_bands = self._counts.bands
        return self.design.shares[self.design.bands.containing(cut_bands.lows, cut_bands.segments)]


def _bands_from_the_top(counts: BandCounts, curve: int) -> Indices:
    """Return the places of one curve's bands, with the highest scores first."""
    part = counts.bands.segments.slice_of(curve)
    return np.arange(part.stop - 1, part.start - 1, -1)
