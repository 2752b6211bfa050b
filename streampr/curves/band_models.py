"""The cells of labelled rows behind an estimate's intervals, for `resampling.py` to draw."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streampr.curves.bands import BandCounts
from streampr.curves.design import LabelDesign, Treatment
from streampr.curves.resampling import BandFigure, BandModel, BandPortion
from streampr.curves.segments import Segments
from streampr.inputs.arrays import Floats, Indices


class CurveCells(NamedTuple):
    """One curve's bands and cells, from the top down."""

    lows: Floats
    shares: list[BandPortion]
    negative_factor: float
    mass: Floats
    squares: Floats
    """The weights and the squared weights in each cell, in a row for each class."""

    def model(self, figure: BandFigure) -> BandModel:
        return BandModel(figure, self.shares, self.negative_factor)


@dataclass(frozen=True, eq=False)
class BandModels:
    """The bands of a design, cut at more edges, of which each curve has a segment."""

    design: LabelDesign
    edges: Floats
    segments: Segments

    def cells_of(self, curve: int) -> CurveCells:
        counts = self._counts
        bands = _from_the_top(counts, curve)
        places = np.arange(len(bands))
        cells = CurveCells(
            lows=counts.bands.lows[bands],
            shares=[],
            negative_factor=self.design.negative_factor,
            mass=counts.mass[:, bands],
            squares=counts.squares[:, bands],
        )
        if self.design.stand_ins is not None and self.design.by_probabilities[curve]:
            return self._with_stand_ins(cells, curve, self.design.stand_ins.are_uneven[curve])
        # Without the log that it was drawn from, a sample also estimates the number of rows.
        is_alone = self.design.treatment is Treatment.SAMPLE_ALONE
        is_alone &= self.design.by_probabilities.item(curve)
        share = BandPortion(
            rows=counts.rows[bands],
            pool_of_band=places,
            pool_of_cell=places,
            fallback=self._fallback[bands],
            sampled=counts.weighted_labels[bands] if is_alone else None,
        )
        return cells._replace(shares=[share])

    def _with_stand_ins(self, cells: CurveCells, curve: int, are_uneven: bool) -> CurveCells:
        """The first cells are the bands' labelled rows, and the others are the pools' stand-ins."""
        bands = _from_the_top(self._counts, curve)
        pools = _from_the_top(self._pools, curve)
        pool_of_band = np.searchsorted(-self._pools.bands.lows[pools], -cells.lows)
        labelled = BandPortion(
            rows=self._counts.labels[bands],
            pool_of_band=np.arange(len(bands)),
            pool_of_cell=np.append(np.arange(len(bands)), np.full(len(pools), -1)),
            fallback=self._fallback[bands],
        )
        unlabelled = BandPortion(
            rows=self._counts.unlabelled[bands],
            pool_of_band=pool_of_band,
            pool_of_cell=np.append(np.full(len(bands), -1), np.arange(len(pools))),
            fallback=self._fallback[bands],
            pooled_rows=self._pools.unlabelled[pools[pool_of_band]] if are_uneven else None,
        )
        return cells._replace(
            shares=[labelled, unlabelled],
            mass=np.hstack([cells.mass, self._pools.mass[:, pools]]),
            squares=np.hstack([cells.squares, self._pools.squares[:, pools]]),
        )

    @cached_property
    def _counts(self) -> BandCounts:
        source = self.design.counts.source
        if self.design.stand_ins is not None:  # Each row then counts here only as itself.
            source = source._replace(weighted=source.labelled)
        return BandCounts(self.design.bands.cut_at(self.edges, self.segments), source)

    @cached_property
    def _pools(self) -> BandCounts:
        assert self.design.stand_ins is not None
        pools = self.design.stand_ins.pools
        return BandCounts(pools.bands.cut_at(self.edges, self.segments), pools.source)

    @cached_property
    def _fallback(self) -> Floats:
        """The share of positives of the band that each has been cut from."""
        return self.design.shares[self.design.bands.containing(*self._counts.bands)]


def _from_the_top(counts: BandCounts, curve: int) -> Indices:
    edges = counts.bands.segments.edges
    return np.arange(edges[curve + 1] - 1, edges[curve] - 1, -1)
