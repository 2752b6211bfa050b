"""One class's scores in ascending order, with the mass at each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampr.curves.sorting import changes, merged, search, sort, sums_from_top
from streampr.inputs.arrays import Array, Floats, Indices

_SPARSE = 1 << 10
_FEW_RUNS = 16
"""More take longer to merge than to sort again."""


@dataclass(frozen=True, eq=False)
class Tally:
    """An immutable sorted run. Scores may repeat, and every mass is above zero."""

    scores: Array
    """float32 or float64, with no NaN and no -0.0."""
    mass: Floats | None = None
    """None where each entry is one unweighted row."""
    squares: Floats | None = None
    """The sum of squared weights at each entry; None where rows are unweighted, or `are_rows`."""
    are_rows: bool = False
    """Whether each entry is one weighted row, so that its square need not be kept."""

    @staticmethod
    def of(scores: Array, weights: Floats | None = None) -> "Tally":
        """Sort rows into a tally in O(n log n), taking both arrays over as its own."""
        if weights is None:
            sort(scores)
            return Tally(scores)
        if not weights.all():
            scores, weights = scores[weights > 0], weights[weights > 0]
        sort(scores, weights)
        return Tally(scores, weights, are_rows=True)

    @staticmethod
    def merged(tallies: Sequence["Tally"]) -> "Tally":
        """Return one tally of all the rows."""
        if len(tallies) <= 1:
            return tallies[0] if tallies else Tally(np.empty(0, np.float32))
        weighted = any(tally.is_weighted for tally in tallies)
        # Merging bare values is so much faster that it pays to write out a few ties again.
        if not weighted and sum(t.total for t in tallies) <= 3 * sum(map(len, tallies)):
            rows = [tally._rows() for tally in tallies]
            return Tally(merged(rows)) if len(rows) <= _FEW_RUNS else Tally.of(np.concatenate(rows))
        scores = np.concatenate([tally.scores for tally in tallies])
        order = scores.argsort(kind="stable")  # This kind merges the runs that it finds.
        mass = np.concatenate([tally.masses() for tally in tallies])[order]
        if not weighted or all(tally.are_rows for tally in tallies):
            return Tally(scores[order], mass, are_rows=weighted)
        return Tally(scores[order], mass, np.concatenate([t.squared() for t in tallies])[order])

    @staticmethod
    def concatenated(tallies: Sequence["Tally"]) -> "Tally":
        """Return tallies end to end, as the segments of `Tallies` are."""
        scores = np.concatenate([np.empty(0, np.float32), *(tally.scores for tally in tallies)])
        if all(tally.mass is None for tally in tallies):
            return Tally(scores)
        mass = np.concatenate([tally.masses() for tally in tallies])
        if not any(tally.is_weighted for tally in tallies):
            return Tally(scores, mass)
        return Tally(scores, mass, np.concatenate([tally.squared() for tally in tallies]))

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def is_weighted(self) -> bool:
        return self.are_rows or self.squares is not None

    @property
    def total(self) -> float:
        return float(len(self)) if self.mass is None else self._total_mass

    @property
    def bytes(self) -> int:
        return sum(a.nbytes for a in (self.scores, self.mass, self.squares) if a is not None)

    def masses(self) -> Floats:
        return np.ones(len(self)) if self.mass is None else self.mass

    def squared(self) -> Floats:
        if self.are_rows:
            with np.errstate(over="ignore", under="ignore"):
                return np.square(self.masses())
        return self.masses() if self.squares is None else self.squares

    def scaled(self, factor: float) -> "Tally":
        """Return the tally with every row's weight multiplied."""
        with np.errstate(over="ignore", under="ignore"):
            return Tally(self.scores, self.masses() * factor, self.squared() * factor * factor)

    def part(self, entries: slice | Indices) -> "Tally":
        """Return some entries. A slice gives a view of them."""
        mass = None if self.mass is None else self.mass[entries]
        squares = None if self.squares is None else self.squares[entries]
        return Tally(self.scores[entries], mass, squares, self.are_rows)

    def top(self, mass: float) -> "Tally":
        """Return a view of the highest entries that have at most so much mass, and of one more."""
        if self.mass is None:
            count = int(min(mass, len(self))) + 1
        else:
            count = int(self._mass_from_top[::-1].searchsorted(mass, "right"))
        return self.part(slice(max(len(self) - count, 0), None))

    def parts(self, entries: int) -> Iterator["Tally"]:
        """Yield views that hold all the rows, each of at most so many entries."""
        for start in range(0, len(self), entries):
            yield self.part(slice(start, start + entries))

    def distinct(self) -> "Tally":
        """Return the tally with one entry for each score."""
        return self.grouped(np.flatnonzero(changes(self.scores)))

    def compacted(self) -> "Tally":
        """Return the tally with its ties collapsed, if that takes less memory."""
        width = self.scores.dtype.itemsize
        entries = 1 + np.count_nonzero(self.scores[1:] != self.scores[:-1])
        extra = 8 * (self.mass is None or self.are_rows)  # A column of counts, or of squares.
        width += 8 * self.are_rows
        return self if entries * (width + extra) >= len(self) * width else self.distinct()

    def grouped(self, starts: Indices) -> "Tally":
        """Return the sums over consecutive groups of entries, each at its lowest score."""
        if len(starts) == len(self):
            return self
        if self.mass is None:
            counts = np.full(len(starts), len(self) - starts[-1], np.float64)
            np.subtract(starts[1:], starts[:-1], out=counts[:-1])
            return Tally(self.scores[starts], counts)
        with np.errstate(over="ignore"):
            squares = np.add.reduceat(self.squared(), starts) if self.is_weighted else None
        return Tally(self.scores[starts], np.add.reduceat(self.mass, starts), squares)

    def mass_above(self, thresholds: Array, *, inclusive: bool) -> Floats:
        """Return the mass above, or also at, each ascending threshold, in O(k log n).

        >>> tally = Tally.of(np.array([0.7, 0.2, 0.7]))
        >>> tally.mass_above(np.array([0.2, 0.7]), inclusive=True).tolist()
        [3.0, 2.0]
        """
        if len(thresholds) > 4 * len(self):
            # Few entries among many thresholds: find the entries, and spread what lies between.
            ends = search(thresholds, self.scores, "right" if inclusive else "left")
            lengths = np.diff(ends, prepend=0, append=len(thresholds))
            return np.repeat(self.mass_from(np.arange(len(self) + 1)), lengths)
        return self.mass_from(search(self.scores, thresholds, "left" if inclusive else "right"))

    def mass_from(self, entries: Indices) -> Floats:
        """Return the mass from each of some ascending `entries` up to the top."""
        if self.mass is None:
            return np.subtract(len(self), entries, dtype=np.float64)
        if len(entries) > 1 + len(self) // _SPARSE:  # One pass, which leaves nothing in memory.
            return sums_from_top(self.mass, entries)
        return self._mass_from_top[entries]

    def mass_from_each(self) -> Floats:
        if self.mass is None:
            return np.arange(len(self), 0, -1, dtype=np.float64)
        return self._mass_from_top[:-1]

    def split(self, thresholds: Array) -> tuple[Floats, Floats]:
        """Return the mass at or above each ascending threshold, and the mass below it."""
        entries = search(self.scores, thresholds, "left")
        below = entries.astype(np.float64) if self.mass is None else self._mass_from_bottom[entries]
        return self.mass_from(entries), below

    # Summed from either end, so that a small tail isn't the difference of two large totals.
    @cached_property
    def _mass_from_top(self) -> Floats:
        sums = np.zeros(len(self) + 1)
        np.cumsum(self.masses()[::-1], out=sums[::-1][1:])
        return sums

    @cached_property
    def _total_mass(self) -> float:
        return float(sums_from_top(self.masses(), np.zeros(1, np.intp))[0])

    @cached_property
    def _mass_from_bottom(self) -> Floats:
        sums = np.zeros(len(self) + 1)
        np.cumsum(self.masses(), out=sums[1:])
        return sums

    def _rows(self) -> Array:
        return self.scores if self.mass is None else self.scores.repeat(self.mass.astype(np.intp))
