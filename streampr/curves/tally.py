"""One class's scores in ascending order, with the mass at each.

Accumulators sort their rows into tallies, and every figure is read from tallies. An *entry* is one
item of a tally's arrays. A tally has one of four forms, so that it keeps only the arrays it needs:

    an entry is                     mass        squares     are_rows
    one unweighted row              None        None        False
    some unweighted rows            counts      None        False
    one weighted row                weights     None        True
    some weighted rows              sums        sums        False

Stored pickles name `Tally` by this module, and hold its fields by name.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampr.curves.sorting import (
    differs_from_previous,
    merge_ascending,
    search,
    sort,
    sums_from_top,
)
from streampr.inputs.arrays import Array, Floats, Indices

_FEW_RUNS = 16
"""More runs take longer to merge than to sort again."""
_MOST_ROWS_PER_ENTRY = 3
"""Counted ties are written out as rows for a merge, if there are at most so many for an entry.

Merging bare scores is so much faster that this pays. A larger value would take more memory.
"""
_ENTRIES_PER_LOOKUP = 1 << 10
"""With at most one look-up for so many entries, `mass_from` keeps its running sums for later.

A few look-ups, as from `Curve.at`, tend to be repeated. Many are worth a pass of their own.
"""
_THRESHOLDS_PER_ENTRY = 4
"""With more thresholds for each entry, it is quicker to search for the entries among them."""
_FLOAT64_BYTES = 8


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
    def from_rows(scores: Array, weights: Floats | None = None) -> "Tally":
        """Sort rows into a tally in O(n log n), leaving out those of weight zero.

        The arrays are sorted in place and kept, so the caller must not use them again.
        """
        if weights is None:
            sort(scores)
            return Tally(scores)
        if not weights.all():
            has_weight = weights > 0
            scores = scores[has_weight]
            weights = weights[has_weight]
        sort(scores, weights)
        return Tally(scores, weights, are_rows=True)

    @staticmethod
    def merged(tallies: Sequence["Tally"]) -> "Tally":
        """Return one tally of all the rows of some tallies."""
        if len(tallies) <= 1:
            return tallies[0] if tallies else Tally(np.empty(0, np.float32))

        is_weighted = any(tally.is_weighted for tally in tallies)
        if not is_weighted:
            row_count = sum(tally.total for tally in tallies)
            if row_count <= _MOST_ROWS_PER_ENTRY * sum(map(len, tallies)):
                runs = [tally._score_of_each_row() for tally in tallies]
                if len(runs) <= _FEW_RUNS:
                    return Tally(merge_ascending(runs))
                return Tally.from_rows(np.concatenate(runs))

        scores = np.concatenate([tally.scores for tally in tallies])
        order = scores.argsort(kind="stable")  # This kind merges the runs that it finds.
        mass = np.concatenate([tally.masses() for tally in tallies])[order]
        if not is_weighted or all(tally.are_rows for tally in tallies):
            return Tally(scores[order], mass, are_rows=is_weighted)
        squares = np.concatenate([tally.squared() for tally in tallies])[order]
        return Tally(scores[order], mass, squares)

    @staticmethod
    def concatenated(tallies: Sequence["Tally"]) -> "Tally":
        """Return tallies end to end, for `Tallies`. The scores ascend only within each of them."""
        no_scores = np.empty(0, np.float32)  # `np.concatenate` needs at least one array.
        scores = np.concatenate([no_scores, *(tally.scores for tally in tallies)])
        if all(tally.mass is None for tally in tallies):
            return Tally(scores)
        mass = np.concatenate([tally.masses() for tally in tallies])
        if not any(tally.is_weighted for tally in tallies):
            return Tally(scores, mass)
        squares = np.concatenate([tally.squared() for tally in tallies])
        return Tally(scores, mass, squares)

    def __len__(self) -> int:
        """Return the number of entries, which may be less than the number of rows."""
        return len(self.scores)

    @property
    def is_weighted(self) -> bool:
        """Whether the rows have weights. A mass that only counts ties is no weight."""
        return self.are_rows or self.squares is not None

    @property
    def total(self) -> float:
        """The mass of all entries."""
        return float(len(self)) if self.mass is None else self._total_mass

    @property
    def bytes(self) -> int:
        """The memory that the fields take, without any running sums that have been cached."""
        arrays = (self.scores, self.mass, self.squares)
        return sum(array.nbytes for array in arrays if array is not None)

    def masses(self) -> Floats:
        """Return the mass of each entry, whatever the tally's form."""
        return np.ones(len(self)) if self.mass is None else self.mass

    def squared(self) -> Floats:
        """Return the sum of the squared weights of each entry, whatever the tally's form."""
        if self.are_rows:
            with np.errstate(over="ignore", under="ignore"):
                return np.square(self.masses())
        if self.squares is None:  # Each row weighs 1, which is its own square.
            return self.masses()
        return self.squares

    def scaled(self, factor: float) -> "Tally":
        """Return the tally with every row's weight multiplied by `factor`."""
        with np.errstate(over="ignore", under="ignore"):
            return Tally(self.scores, self.masses() * factor, self.squared() * factor * factor)

    def part(self, entries: slice | Indices) -> "Tally":
        """Return a tally of some entries. A slice gives a view of them."""
        mass = None if self.mass is None else self.mass[entries]
        squares = None if self.squares is None else self.squares[entries]
        return Tally(self.scores[entries], mass, squares, self.are_rows)

    def top(self, mass: float) -> "Tally":
        """Return a view of the highest entries that together have at most `mass`, and one more."""
        if self.mass is None:
            count = int(min(mass, len(self))) + 1
        else:
            # These sums start with the 0 of no entries, which is how one more comes to be counted.
            ascending_sums = self._mass_from_top[::-1]
            count = int(ascending_sums.searchsorted(mass, "right"))
        first = max(len(self) - count, 0)
        return self.part(slice(first, None))

    def parts(self, entries: int) -> Iterator["Tally"]:
        """Yield views that together hold all the rows, each of at most so many entries."""
        for start in range(0, len(self), entries):
            yield self.part(slice(start, start + entries))

    def distinct(self) -> "Tally":
        """Return the tally with one entry for each score."""
        return self.grouped(np.flatnonzero(differs_from_previous(self.scores)))

    def compacted(self) -> "Tally":
        """Return the tally with one entry for each score, if that takes less memory."""
        distinct_count = 1 + np.count_nonzero(self.scores[1:] != self.scores[:-1])
        entry_bytes = self.scores.dtype.itemsize
        if self.are_rows:
            entry_bytes += _FLOAT64_BYTES
        # Entries that stop being single rows need one more column: their counts, or their squares.
        # Other entries keep their size, so it does not matter that their columns are not counted.
        distinct_entry_bytes = entry_bytes
        if self.mass is None or self.are_rows:
            distinct_entry_bytes += _FLOAT64_BYTES
        if distinct_count * distinct_entry_bytes < len(self) * entry_bytes:
            return self.distinct()
        return self

    def grouped(self, starts: Indices) -> "Tally":
        """Return an entry for each group of consecutive entries, at the group's lowest score.

        `starts` has the first entry of each group, and ascends from 0.
        """
        if len(starts) == len(self):
            return self
        if self.mass is None:
            last_count = len(self) - starts[-1]
            counts = np.full(len(starts), last_count, np.float64)
            np.subtract(starts[1:], starts[:-1], out=counts[:-1])
            return Tally(self.scores[starts], counts)
        with np.errstate(over="ignore"):
            squares = np.add.reduceat(self.squared(), starts) if self.is_weighted else None
        return Tally(self.scores[starts], np.add.reduceat(self.mass, starts), squares)

    def mass_above(self, thresholds: Array, *, inclusive: bool) -> Floats:
        """Return the mass above each ascending threshold, or at and above it, in O(k log n).

        >>> tally = Tally.from_rows(np.array([0.7, 0.2, 0.7]))
        >>> tally.mass_above(np.array([0.2, 0.7]), inclusive=True).tolist()
        [3.0, 2.0]
        """
        if len(thresholds) <= _THRESHOLDS_PER_ENTRY * len(self):
            first_flagged = search(self.scores, thresholds, "left" if inclusive else "right")
            return self.mass_from(first_flagged)
        # All thresholds between two entries flag the same mass, which is repeated for them.
        thresholds_flagging = search(thresholds, self.scores, "right" if inclusive else "left")
        repeats = np.diff(thresholds_flagging, prepend=0, append=len(thresholds))
        return np.repeat(self.mass_from(np.arange(len(self) + 1)), repeats)

    def mass_from(self, entries: Indices) -> Floats:
        """Return the mass from each of some ascending entries up. From `len(self)`, it is 0."""
        if self.mass is None:
            return np.subtract(len(self), entries, dtype=np.float64)
        if len(entries) > 1 + len(self) // _ENTRIES_PER_LOOKUP:
            return sums_from_top(self.mass, entries)  # One pass, which leaves nothing in memory.
        return self._mass_from_top[entries]

    def mass_from_each(self) -> Floats:
        """Return the mass from every entry up."""
        if self.mass is None:
            return np.arange(len(self), 0, -1, dtype=np.float64)
        return self._mass_from_top[:-1]

    def split(self, thresholds: Array) -> tuple[Floats, Floats]:
        """Return the mass at or above each ascending threshold, and the mass below it."""
        entries = search(self.scores, thresholds, "left")
        below = entries.astype(np.float64) if self.mass is None else self._mass_from_bottom[entries]
        return self.mass_from(entries), below

    # Mass is summed from either end, so that a small tail isn't the difference of two large totals.

    @cached_property
    def _mass_from_top(self) -> Floats:
        """At i, the sum of `mass[i:]`. It ends with a 0."""
        sums = np.zeros(len(self) + 1)
        np.cumsum(self.masses()[::-1], out=sums[::-1][1:])
        return sums

    @cached_property
    def _mass_from_bottom(self) -> Floats:
        """At i, the sum of `mass[:i]`. It starts with a 0."""
        sums = np.zeros(len(self) + 1)
        np.cumsum(self.masses(), out=sums[1:])
        return sums

    @cached_property
    def _total_mass(self) -> float:
        """The total, summed from the top as flagged mass is, so that recall can be exactly 1."""
        first_entry = np.zeros(1, np.intp)
        return float(sums_from_top(self.masses(), first_entry)[0])

    def _score_of_each_row(self) -> Array:
        """Return the scores of an unweighted tally, with each tie that it counts written out."""
        if self.mass is None:
            return self.scores
        return self.scores.repeat(self.mass.astype(np.intp))
