"""Intervals for figures that were estimated from bands, by giving the labelled rows random weights.

A band in which no positive was found may still hold many, and no random weight can show that. So
for each limit one more row is added first, of the class and in the place that hurt the figure most.
That follows Fay and Feuer's interval for weighted rates (Statistics in Medicine, 1997).

The labelled rows are summed in *cells*. An array of cells has a row for the positives, one for the
negatives, and perhaps one for the positives' amounts. The draws are on any axis before those.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streampr.curves.intervals import Interval
from streampr.inputs.arrays import TINY, Array, Floats

_DRAWS = 1000
"""They leave a limit uncertain by about 2% of the interval's width."""
BandFigure = Callable[..., Floats]
"""Takes the positives, the negatives and any amounts of each band, along the last axis."""


@dataclass(frozen=True, eq=False)
class BandPortion:
    """Some rows of each band, and the cells of labelled rows that say how many are positive."""

    rows: Floats
    pool_of_band: Array
    pool_of_cell: Array
    """A band takes its share from the cells of its pool. A cell in no pool has -1."""
    fallback: Floats
    """The share of positives of a band whose pool has no labels."""
    sampled: Floats | None = None
    """If the number of rows is itself known only from the labelled ones, their mass."""
    pooled_rows: Floats | None = None
    """The rows of each band's pool, if its share is the positives' mass over those."""

    def counts(self, mass: Floats) -> list[Floats]:
        """Return the positives, the negatives and any amounts of each band, given the cells."""
        by_band = mass.reshape(-1, mass.shape[-1]) @ self._cells_of_bands
        positives, negatives, *amounts = by_band.reshape(*mass.shape[:-1], -1).swapaxes(0, -2)
        pooled = positives + negatives if self.pooled_rows is None else self.pooled_rows
        divisor = np.maximum(pooled, TINY)
        shares = np.where(pooled > 0, positives / divisor, self.fallback)
        rows = self.rows
        if self.sampled is not None:
            rows = rows * np.where(self.sampled > 0, pooled / np.maximum(self.sampled, TINY), 1)
        return [rows * shares, rows * (1 - shares), *(rows * worth / divisor for worth in amounts)]

    @cached_property
    def _cells_of_bands(self) -> Floats:
        is_in_pool: Array = self.pool_of_cell[:, None] == self.pool_of_band
        return is_in_pool.astype(np.float64)


class BandModel(NamedTuple):
    """How one figure follows from the labelled rows."""

    figure: BandFigure
    shares: list[BandPortion]
    negative_factor: float

    def on_cells(self, kinds: Array, bands: Array) -> "BandModel":
        """Return the model for other cells, given which share and which band each belongs to."""
        shares = [
            replace(share, pool_of_cell=np.where(kinds == kind, share.pool_of_band[bands], -1))
            for kind, share in enumerate(self.shares)
        ]
        return self._replace(shares=shares)

    def value(self, mass: Floats) -> Floats:
        counts, *others = (share.counts(mass) for share in self.shares)
        for more in others:
            counts = list(map(np.add, counts, more))
        positives, negatives, *amounts = counts
        with np.errstate(all="ignore"):
            return self.figure(positives, negatives * self.negative_factor, *amounts)


def margins(
    figure: Callable[[Floats], Floats], mass: Floats, squares: Floats, confidence: float
) -> Interval:
    """Return how far below and above its estimate a figure of the cells' masses may lie."""
    random = np.random.default_rng(0)
    weights = squares / np.maximum(mass, TINY)
    # Rounded, since a shape of just under or over 1 would give wholly different draws.
    effective_rows = (mass / np.maximum(weights, TINY)).round(6)
    draws = random.standard_gamma(effective_rows, (_DRAWS, *mass.shape)) * weights
    sizes_of_added_row = random.exponential(size=(_DRAWS, 1, 1))
    added_rows = _one_more_row(mass, squares)
    with_added_row = figure(mass + added_rows)
    estimate = float(figure(mass))

    def margin(direction: int, level: float) -> float:
        worst = np.fmax(direction * with_added_row, -np.inf).argmax()
        values = figure(draws + sizes_of_added_row * added_rows[worst])
        values = values[~np.isnan(values)]
        return float(np.quantile(values, level)) - estimate if len(values) else np.nan

    tail = (1 - confidence) / 2
    return min(margin(-1, tail), 0.0), max(margin(1, 1 - tail), 0.0)


def _one_more_row(mass: Floats, squares: Floats) -> Floats:
    """Return an array of cells for each class and cell, which holds one typical row there."""
    labelled = mass[:2].sum(axis=0)
    weights = squares[:2].sum(axis=0) / np.maximum(labelled, TINY)
    weights = np.where(labelled > 0, weights, weights.max(initial=0) or 1)
    added: Floats = np.eye(2 * len(labelled), mass.size).reshape(-1, *mass.shape) * weights
    if len(mass) > 2:  # The added positive is worth what the large ones among the others are.
        worth = squares[2].sum() / (mass[2].sum() or 1) / (squares[0].sum() / mass[0].sum())
        added[:, 2] = added[:, 0] * worth
    return added


def average_precision(positives: Floats, negatives: Floats) -> Floats:
    """Return the AP of bands whose positives are spread evenly among their rows."""
    rows = np.maximum(positives + negatives, TINY)
    shares = positives / rows
    tp_above = positives.cumsum(axis=-1) - positives
    rows_above = rows.cumsum(axis=-1) - rows
    # The mean of 1 / rank over a band's rows.
    inverse_ranks = np.log1p(rows / np.maximum(rows_above, rows * 1e-12)) / rows
    precision = shares + (tp_above - shares * rows_above) * inverse_ranks
    value: Floats = (positives * precision).sum(axis=-1) / positives.sum(axis=-1)
    return value
