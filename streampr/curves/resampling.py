"""Intervals for figures that were estimated from bands, by giving the labelled rows random weights.

`estimated.py` calls this for one model, and `analysis/paired_simulations.py` for a difference.

A band in which no positive was found may still hold many, and no random weight can show that. So
for each limit one more row is added first, of the class and in the place that hurt the figure most.
That follows Fay and Feuer's interval for weighted rates (Statistics in Medicine, 1997).

The labelled rows are summed in *cells*. An array of cells has the axes (quantity, cell), or (draw,
quantity, cell). Its quantities are the positives, the negatives, and perhaps the positives'
amounts. Bands descend by score here.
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
_SEED = 0
"""It is fixed, so that the same rows always get the same interval."""
_SHAPE_DECIMALS = 6
"""Gamma shapes are rounded, as a shape just under or over 1 would give wholly different draws."""
_LEAST_SHARE_ABOVE = 1e-12
"""In multiples of a band's rows. It stands in for the zero rows above the top band."""
_POSITIVES = 0
_AMOUNTS = 2
"""These two are places on the axis of quantities."""
_CLASS_COUNT = 2
"""The first quantities are the two classes."""
NO_POOL = -1
"""The pool of a cell that says nothing of a portion's rows."""

BandFigure = Callable[..., Floats]
"""Takes the positives, the negatives and any amounts of each band, along the last axis."""


@dataclass(frozen=True, eq=False)
class BandPortion:
    """Some rows of each band, and the cells of labelled rows that say how many are positive.

    Bands and cells are linked by *pools*: a band takes its share from all the cells of its pool.
    """

    rows: Floats
    """The mass of each band's rows in this portion."""
    pool_of_band: Array
    pool_of_cell: Array
    """It may be `NO_POOL`."""
    fallback: Floats
    """The share of positives of a band whose pool has no labels."""
    sampled: Floats | None = None
    """If `rows` is itself known only from the labelled rows, their mass in each band's pool.

    A band's rows then grow and shrink with the mass that is drawn for its pool.
    """
    pooled_rows: Floats | None = None
    """The rows of each band's pool, if its share is the positives' mass over those rows.

    Otherwise its share is the positives' mass over the mass of both classes.
    """

    def counts(self, mass: Floats) -> list[Floats]:
        """Return the positives, the negatives and any amounts of each band, given the cells."""
        # The draws and the quantities are put on one axis, so that one matrix product serves all.
        *leading_axes, cell_count = mass.shape
        in_pools = mass.reshape(-1, cell_count) @ self._is_in_pool
        by_quantity = in_pools.reshape(*leading_axes, -1).swapaxes(0, -2)
        positives, negatives, *amounts = by_quantity

        pool_mass = positives + negatives if self.pooled_rows is None else self.pooled_rows
        divisor = np.maximum(pool_mass, TINY)
        shares = np.where(pool_mass > 0, positives / divisor, self.fallback)
        rows = self.rows
        if self.sampled is not None:
            rows = rows * np.where(self.sampled > 0, pool_mass / np.maximum(self.sampled, TINY), 1)
        band_amounts = [rows * amount / divisor for amount in amounts]
        return [rows * shares, rows * (1 - shares), *band_amounts]

    @cached_property
    def _is_in_pool(self) -> Floats:
        """On the axes (cell, band), 1 if the cell is in the band's pool, and otherwise 0."""
        is_in_pool: Array = self.pool_of_cell[:, None] == self.pool_of_band
        return is_in_pool.astype(np.float64)


class BandModel(NamedTuple):
    """How one figure follows from the cells of labelled rows."""

    figure: BandFigure
    portions: list[BandPortion]
    """The portions that together hold all rows of the bands."""
    negative_factor: float
    """What the negatives are multiplied by before the figure is taken."""

    def on_cells(self, kinds: Array, bands: Array) -> "BandModel":
        """Return the model for other cells, given each cell's band and its kind.

        The kind of a cell is the number of the portion that it speaks for.
        """
        portions = []
        for kind, portion in enumerate(self.portions):
            pool_of_cell = np.where(kinds == kind, portion.pool_of_band[bands], NO_POOL)
            portions.append(replace(portion, pool_of_cell=pool_of_cell))
        return self._replace(portions=portions)

    def value(self, mass: Floats) -> Floats:
        """Return the figure for an array of cells, or for each of its draws."""
        first, *others = self.portions
        totals = first.counts(mass)
        for portion in others:
            totals = list(map(np.add, totals, portion.counts(mass)))
        positives, negatives, *amounts = totals
        with np.errstate(all="ignore"):  # A figure without positives or flagged rows is NaN.
            return self.figure(positives, negatives * self.negative_factor, *amounts)


def simulate_margins(
    figure: Callable[[Floats], Floats], mass: Floats, squares: Floats, confidence: float
) -> Interval:
    """Return how far below and above its estimate a figure of the cells' masses may lie.

    Each mass is drawn from the gamma distribution that has the mean `mass` and the variance
    `squares`. That is as if each row's weight were multiplied by an exponential draw. The first
    margin is never above 0, and the second never below 0.
    """
    rng = np.random.default_rng(_SEED)
    weights = squares / np.maximum(mass, TINY)
    effective_rows = (mass / np.maximum(weights, TINY)).round(_SHAPE_DECIMALS)
    draws = rng.standard_gamma(effective_rows, (_DRAWS, *mass.shape)) * weights
    draws_of_added_row = rng.exponential(size=(_DRAWS, 1, 1))

    possible_rows = _possible_added_rows(mass, squares)
    with_added_row = figure(mass + possible_rows)
    estimate = float(figure(mass))

    def margin(added_row: Floats, level: float) -> float:
        values = figure(draws + draws_of_added_row * added_row)
        values = values[~np.isnan(values)]
        return float(np.quantile(values, level)) - estimate if len(values) else np.nan

    # A row that makes the figure NaN is chosen only if every row does.
    lowers_most = np.fmin(with_added_row, np.inf).argmin()
    raises_most = np.fmax(with_added_row, -np.inf).argmax()
    tail = (1 - confidence) / 2
    below = margin(possible_rows[lowers_most], level=tail)
    above = margin(possible_rows[raises_most], level=1 - tail)
    return min(below, 0.0), max(above, 0.0)


def _possible_added_rows(mass: Floats, squares: Floats) -> Floats:
    """Return each way to add one row of typical weight, on the axes (way, quantity, cell).

    The ways are a positive in each cell, followed by a negative in each cell.
    """
    labelled = mass[:_CLASS_COUNT].sum(axis=0)
    weights = squares[:_CLASS_COUNT].sum(axis=0) / np.maximum(labelled, TINY)
    weight_if_empty = weights.max(initial=0) or 1
    weights = np.where(labelled > 0, weights, weight_if_empty)
    way_count = _CLASS_COUNT * len(labelled)
    added: Floats = np.eye(way_count, mass.size).reshape(-1, *mass.shape) * weights

    has_amounts = len(mass) > _CLASS_COUNT
    if has_amounts:
        # The added positive is worth as much as the large amounts are: Σ amount² / Σ amount.
        weighted_amount = squares[_AMOUNTS].sum() / (mass[_AMOUNTS].sum() or 1)
        positive_weight = squares[_POSITIVES].sum() / mass[_POSITIVES].sum()
        added[:, _AMOUNTS] = added[:, _POSITIVES] * (weighted_amount / positive_weight)
    return added


def average_precision_of_bands(positives: Floats, negatives: Floats) -> Floats:
    """Return the AP of bands whose positives are spread evenly among their rows.

    In a band with a share s of positives, the precision at rank r is s + (tp above - s * rows
    above) / r. Its mean over the band thus needs only the mean of 1 / r, which is an integral.
    """
    rows = np.maximum(positives + negatives, TINY)
    shares = positives / rows
    tp_above = positives.cumsum(axis=-1) - positives
    rows_above = rows.cumsum(axis=-1) - rows
    mean_inverse_rank = np.log1p(rows / np.maximum(rows_above, rows * _LEAST_SHARE_ABOVE)) / rows
    precision = shares + (tp_above - shares * rows_above) * mean_inverse_rank
    value: Floats = (positives * precision).sum(axis=-1) / positives.sum(axis=-1)
    return value
