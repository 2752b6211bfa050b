"""A sorted multiset of scores, kept as a few sorted runs so that adding to it is cheap."""

from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import iadd

import numpy as np

from streampr import threads
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array, Floats

_FAN = 8
_WORTH_A_THREAD = 1 << 16
LONG = 1 << 22
"""A run of so many entries costs less to search than to sort again."""
LONGEST = 1 << 25
"""A merge holds its rows twice, and this bounds that."""


@dataclass(frozen=True)
class Runs:
    """An immutable multiset: adding to it shares the runs that it already has."""

    tallies: tuple[Tally, ...] = ()

    @staticmethod
    def of(tally: Tally) -> "Runs":
        return Runs((tally,) if len(tally) else ())

    def plus(self, other: "Runs") -> "Runs":
        """Return both multisets as one. Runs merge lazily, so a row is re-sorted only rarely."""
        return Runs(self.tallies + other.tallies)._merged(_FAN, LONG)

    def settled(self, longest: int) -> "Runs":
        """Return the rows in so few runs to search that their sizes fall steeply."""
        runs = self
        while (fewer := runs._merged(1 / _FAN, longest)) is not runs:
            runs = fewer
        return runs

    def _merged(self, ratio: float, longest: int) -> "Runs":
        """Merge all from the first run that those below it outnumber `ratio` times, if they fit."""
        tallies = sorted(self.tallies, key=len, reverse=True)
        below = sum(map(len, tallies))
        for index, tally in enumerate(tallies):
            below -= len(tally)
            if ratio * len(tally) <= below <= longest - len(tally):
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
            tuple(Tally(t.scores, t.squared()) if t.is_weighted else t for t in self.tallies)
        )

    @property
    def typical_weight(self) -> float:
        """The weight of equal rows that would have the same mass and variance; 0 if empty."""
        with np.errstate(over="ignore"):
            return self.squared.total / (self.total or 1.0)

    @property
    def total(self) -> float:
        return sum((tally.total for tally in self.tallies), 0.0)

    def mass_above(self, thresholds: Array, *, inclusive: bool) -> Floats:
        """Return the mass above, or also at, each ascending threshold."""
        if not self.tallies:
            return np.zeros(len(thresholds))
        if len(self.tallies) == 1:
            return self.tallies[0].mass_above(thresholds, inclusive=inclusive)
        work = partial(Tally.mass_above, thresholds=thresholds, inclusive=inclusive)
        most = len(self.tallies) if len(thresholds) >= _WORTH_A_THREAD else 1
        mass: Floats = reduce(iadd, threads.ahead(work, self.tallies, most))
        return mass

    def split(self, thresholds: Array) -> tuple[Floats, Floats]:
        """Return the mass at or above each ascending threshold, and the mass below it."""
        if not self.tallies:
            return np.zeros(len(thresholds)), np.zeros(len(thresholds))
        above, below = self.tallies[0].split(thresholds)
        for tally in self.tallies[1:]:
            more_above, more_below = tally.split(thresholds)
            above += more_above
            below += more_below
        return above, below
