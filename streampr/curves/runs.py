"""One class's rows, kept as a few sorted runs so that adding to them is cheap.

Each run is a `Tally`. An accumulator adds a run for each batch of rows, and runs are merged only
now and then, as in a log-structured merge tree. A question searches each run and adds the answers.

Stored pickles name `Runs` by this module, and hold its field by name.
"""

from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import iadd

import numpy as np

from streampr import threads
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array, Floats

_MERGE_RATIO = 8
"""How steeply the sizes of runs fall: see `plus` and `consolidated`.

With a larger value, `plus` would merge less often and leave more runs to search.
"""
_WORTH_A_THREAD = 1 << 16
"""With fewer thresholds, a search of one run is too short to hand to another thread."""
LONG_RUN = 1 << 22
"""A run of so many entries costs less to search than to sort again, so `plus` makes none longer."""
LONGEST_RUN = 1 << 25
"""A merge holds its rows twice. Callers of `consolidated` bound that with so many entries."""


@dataclass(frozen=True)
class Runs:
    """An immutable multiset of scores. Adding to it shares the runs that it already has."""

    tallies: tuple[Tally, ...] = ()
    """The runs, in any order. None of them is empty."""

    @staticmethod
    def from_tally(tally: Tally) -> "Runs":
        """Return the rows of one tally, which may be empty."""
        return Runs((tally,)) if len(tally) else Runs()

    def plus(self, other: "Runs") -> "Runs":
        """Return the rows of both.

        A run is merged only once the shorter runs have `_MERGE_RATIO` times its entries, so that a
        row is sorted again only rarely.
        """
        return Runs(self.tallies + other.tallies)._merged_once(_MERGE_RATIO, LONG_RUN)

    def consolidated(self, longest: int) -> "Runs":
        """Return the same rows in fewer runs, which are quicker to search.

        Each run then has over `_MERGE_RATIO` times the entries of all shorter runs together, except
        where a merge would have made a run of over `longest` entries.
        """
        runs = self
        while True:
            fewer = runs._merged_once(1 / _MERGE_RATIO, longest)
            if fewer is runs:
                return runs
            runs = fewer

    def _merged_once(self, ratio: float, longest: int) -> "Runs":
        """Merge the longest run that is due with all shorter runs. Return `self` if none is due.

        A run is due if the shorter runs together have at least `ratio` times its entries, and the
        merged run would have at most `longest` entries.
        """
        tallies = sorted(self.tallies, key=len, reverse=True)
        shorter_entries = sum(map(len, tallies))
        for index, tally in enumerate(tallies):
            entries = len(tally)
            shorter_entries -= entries
            if shorter_entries >= ratio * entries and entries + shorter_entries <= longest:
                merged = Tally.merged(tallies[index:]).compacted()
                return Runs((*tallies[:index], merged))
        return self

    def whole(self) -> Tally:
        """Return one tally of all the rows. Several runs are merged anew at each call."""
        return Tally.merged(self.tallies)

    def scaled(self, factor: float) -> "Runs":
        """Return the rows with every weight multiplied by `factor`."""
        return Runs(tuple(tally.scaled(factor) for tally in self.tallies))

    @cached_property
    def squared(self) -> "Runs":
        """The same rows, each with the square of its weight as its mass."""
        tallies = [
            Tally(tally.scores, tally.squared()) if tally.is_weighted else tally
            for tally in self.tallies
        ]
        return Runs(tuple(tallies))

    @property
    def typical_weight(self) -> float:
        """Σw² / Σw: the weight of equal rows with the same mass and variance. 0 without rows."""
        with np.errstate(over="ignore"):
            return self.squared.total / (self.total or 1.0)

    @property
    def total(self) -> float:
        """The mass of all rows."""
        return sum((tally.total for tally in self.tallies), 0.0)

    def mass_above(self, thresholds: Array, *, inclusive: bool) -> Floats:
        """Return the mass above each ascending threshold, or at and above it if `inclusive`."""
        if not self.tallies:
            return np.zeros(len(thresholds))
        if len(self.tallies) == 1:
            return self.tallies[0].mass_above(thresholds, inclusive=inclusive)
        search_run = partial(Tally.mass_above, thresholds=thresholds, inclusive=inclusive)
        most_threads = len(self.tallies) if len(thresholds) >= _WORTH_A_THREAD else 1
        masses_by_run = threads.ahead(search_run, self.tallies, most_threads)
        mass: Floats = reduce(iadd, masses_by_run)  # Added in place, into the first run's array.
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
