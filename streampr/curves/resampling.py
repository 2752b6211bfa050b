"""Intervals for figures that were estimated from bands, by giving the labelled rows random weights.

A band in which no positive was found may still hold many, and no random weight can show that. So
for each limit one more row is added first, of the class and in the place that hurt the figure most.
That follows Fay and Feuer's interval for weighted rates (Statistics in Medicine, 1997).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streampr.curves.intervals import Interval
from streampr.inputs.arrays import Array, Floats

_DRAWS = 1000
BandFigure = Callable[..., Floats]
"""Takes the positives, the negatives and any amounts of each band, along the last axis."""


class Share(NamedTuple):
    """Some rows of each band, and the *cells* of labelled rows that say how many are positive."""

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
        """Take the mass by class and cell, after any other axes. Return each class's rows.

        The positives' amounts may follow the two classes, as if they were a third.
        """
        members = self.pool_of_cell[:, None] == self.pool_of_band
        by_band = mass.reshape(-1, len(members)) @ members.astype(np.float64)
        by_band = by_band.reshape(*mass.shape[:-1], -1)
        found, rows = by_band[..., :2, :].sum(axis=-2), self.rows
        if self.pooled_rows is not None:
            found = self.pooled_rows
        shares = np.where(found > 0, by_band[..., 0, :] / np.maximum(found, 1e-300), self.fallback)
        if self.sampled is not None:
            rows = rows * np.where(self.sampled > 0, found / np.maximum(self.sampled, 1e-300), 1)
        amounts = [by_band[..., 2, :] / np.maximum(found, 1e-300)] if mass.shape[-2] > 2 else []
        return [rows * own for own in (shares, 1 - shares, *amounts)]


class BandModel(NamedTuple):
    """How one figure follows from the labelled rows."""

    figure: BandFigure
    shares: list[Share]
    negative_factor: float

    def on_cells(self, kinds: Array, bands: Array) -> "BandModel":
        """Return the model for other cells, given which share and which band each belongs to."""
        shares = [
            own._replace(pool_of_cell=np.where(kinds == kind, own.pool_of_band[bands], -1))
            for kind, own in enumerate(self.shares)
        ]
        return self._replace(shares=shares)

    def value(self, mass: Floats) -> Floats:
        positives, negatives, *amounts = np.sum([own.counts(mass) for own in self.shares], axis=0)
        with np.errstate(all="ignore"):
            return self.figure(positives, negatives * self.negative_factor, *amounts)


def reach(
    figure: Callable[[Floats], Floats], mass: Floats, squares: Floats, confidence: float
) -> Interval:
    """Return how far below and above its estimate a figure of the cells' masses may lie."""
    rng, centre = np.random.default_rng(0), figure(mass)
    scale = squares / np.maximum(mass, 1e-300)
    draws = rng.gamma(mass / np.maximum(scale, 1e-300), 1, (_DRAWS, *mass.shape)) * scale
    total = mass[:2].sum(axis=0)
    weights = squares[:2].sum(axis=0) / np.maximum(total, 1e-300)
    weights = np.where(total > 0, weights, weights.max(initial=0) or 1)
    added = np.eye(2 * len(total), mass.size).reshape(-1, *mass.shape) * weights
    if len(mass) > 2:  # The added positive is worth what the large ones among the others are.
        worth = squares[2].sum() / (mass[2].sum() or 1) / (squares[0].sum() / mass[0].sum())
        added[:, 2] = added[:, 0] * worth
    moved, size, tail = figure(mass + added), rng.exponential(size=_DRAWS), (1 - confidence) / 2
    ends = []
    for sign, level in ((-1, tail), (1, 1 - tail)):
        worst = added[np.nan_to_num(sign * moved, nan=-np.inf).argmax()]
        values = figure(draws + size[:, None, None] * worst)
        values = values[~np.isnan(values)]
        ends.append(float(np.quantile(values, level) - centre) if len(values) else np.nan)
    return min(ends[0], 0.0), max(ends[1], 0.0)


def average_precision(positives: Floats, negatives: Floats) -> Floats:
    """Return the AP of bands whose positives are spread evenly among their rows."""
    rows = np.maximum(positives + negatives, 1e-300)
    shares = positives / rows
    tp, flagged = (own.cumsum(axis=-1) - own for own in (positives, rows))
    growth = np.log1p(rows / np.maximum(flagged, rows * 1e-12)) / rows
    precision = shares + (tp - shares * flagged) * growth
    value: Floats = (positives * precision).sum(axis=-1) / positives.sum(axis=-1)
    return value
