"""A sorted multiset of scores, kept as a few sorted runs so that adding to it is cheap."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array, Floats

_FAN = 8


@dataclass(frozen=True)
class Runs:
    """An immutable multiset: adding to it shares the runs that it already has."""

    tallies: tuple[Tally, ...] = ()

    @staticmethod
    def of(tally: Tally) -> "Runs":
        return Runs((tally,) if len(tally) else ())

    def plus(self, other: "Runs") -> "Runs":
        """Return both multisets as one. Runs merge lazily, so a row is re-sorted only rarely."""
        return Runs(self.tallies + other.tallies)._merged(_FAN)

    def settled(self) -> "Runs":
        """Return the same rows in runs of steeply falling size, which are few to search."""
        return self._merged(1 / _FAN)

    def _merged(self, ratio: float) -> "Runs":
        """Merge all from the first run that those below it outnumber `ratio` times."""
        tallies = sorted(self.tallies, key=len, reverse=True)
        below = sum(map(len, tallies))
        for index, tally in enumerate(tallies):
            below -= len(tally)
            if below >= ratio * len(tally):
                return Runs((*tallies[:index], Tally.merged(tallies[index:]).compacted()))
        return self

    def whole(self) -> Tally:
        """Return one tally of all the rows."""
        return Tally.merged(self.tallies)

    def scaled(self, factor: float) -> "Runs":
        return Runs(tuple(tally.scaled(factor) for tally in self.tallies))

    @cached_property
    def squared(self) -> "Runs":
        """The same rows, each with the square of its weight as its mass."""
        return Runs(
            tuple(t if t.squares is None else Tally(t.scores, t.squares) for t in self.tallies)
        )

    @property
    def typical_weight(self) -> float:
        """The weight of equal rows that would have the same mass and variance; 0 if empty."""
        with np.errstate(over="ignore"):
            return self.squared.total / (self.total or 1.0)

    def parts(self, entries: int) -> Iterator[Tally]:
        """Yield views that hold all the rows, each of at most so many entries."""
        for tally in self.tallies:
            for start in range(0, len(tally), entries):
                part = slice(start, start + entries)
                mass, squares = (a if a is None else a[part] for a in (tally.mass, tally.squares))
                yield Tally(tally.scores[part], mass, squares)

    @property
    def total(self) -> float:
        return sum((tally.total for tally in self.tallies), 0.0)

    def mass_above(self, thresholds: Array, *, inclusive: bool) -> Floats:
        """Return the mass above, or also at, each ascending threshold."""
        if not self.tallies:
            return np.zeros(len(thresholds))
        mass = self.tallies[0].mass_above(thresholds, inclusive=inclusive)
        for tally in self.tallies[1:]:
            mass += tally.mass_above(thresholds, inclusive=inclusive)
        return mass

    def split(self, threshold: float, *, inclusive: bool) -> tuple[float, float]:
        """Return the mass that a threshold flags, and the mass that it leaves."""
        above = self.mass_above(np.array([threshold]), inclusive=inclusive)[0]
        below = sum((t.mass_below(threshold, inclusive=inclusive) for t in self.tallies), 0.0)
        return float(above), below
