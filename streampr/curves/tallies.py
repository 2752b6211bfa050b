"""One class's sorted rows for each of many curves. A `CurveTable` has a `RunsTable` for each class.

A `RunsTable` is made of *parts*, each of which holds some consecutive curves. Short curves lie side
by side in the shared arrays of a `Tallies`. A long curve keeps its runs in a `OneCurve`, as copying
them would cost more than a line of Python does. Both kinds of part have the methods that the table
calls, and the table's methods of the same names say what they return.

Thresholds come as one array with its `Segments`: a segment for each curve, ascending within it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from streampr.curves.gathering import Gathering, order_by_curve, sort_segments
from streampr.curves.runs import Runs
from streampr.curves.segments import Segments
from streampr.curves.sorting import SearchSide, differs_from_previous
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array, Bools, Floats, Indices

_LONG_CURVE = 1 << 12
"""Copying so many entries takes about as long as one search that is called from Python."""
_ENTRIES_AT_ONCE = 1 << 18
"""`pieces` cuts long runs into views of this size, which bounds its callers' temporary arrays."""


@dataclass(frozen=True, eq=False)
class Tallies:
    """A tally for each curve, end to end. The scores ascend within each segment."""

    tally: Tally
    segments: Segments

    @staticmethod
    def concatenated(parts: Sequence["Tallies"]) -> "Tallies":
        """Return the curves of several `Tallies`, one after another."""
        tally = Tally.concatenated([part.tally for part in parts])
        return Tallies(tally, Segments.concatenated([part.segments for part in parts]))

    def __len__(self) -> int:
        """Return the number of curves."""
        return len(self.segments)

    @property
    def size(self) -> int:
        """The number of entries in all curves."""
        return len(self.tally)

    @property
    def is_weighted(self) -> bool:
        return self.tally.is_weighted

    def totals(self) -> Floats:
        """Return the mass of each curve."""
        if self.tally.mass is None:
            return self.segments.sizes.astype(np.float64)
        return self.segments.first(self._suffix_sums[:-1])

    def squared(self) -> "Tallies":
        """Return the same rows, each with the square of its weight as its mass."""
        if not self.is_weighted:
            return self
        return Tallies(Tally(self.tally.scores, self.tally.squared()), self.segments)

    def scaled(self, factor: float) -> "Tallies":
        """Return the rows with every weight multiplied by `factor`."""
        return Tallies(self.tally.scaled(factor), self.segments)

    def without_empty_entries(self) -> "Tallies":
        """Return only the entries whose mass is not zero, as a `Tally` requires."""
        if self.tally.mass is None or self.tally.mass.all():
            return self
        kept = np.flatnonzero(self.tally.mass)
        return Tallies(self.tally.part(kept), self.segments.kept(kept))

    def whole(self) -> "Tallies":
        """Return all curves in one array, as they already are."""
        return self

    def distinct(self) -> tuple["Tallies", Floats]:
        """Return one entry for each score of each curve, and the curve's mass from there up."""
        starts = self.segments.starts_of_ties(self.tally.scores)
        distinct = Tallies(self.tally.grouped(starts), self.segments.kept(starts))
        if self.tally.mass is None:
            return distinct, self._mass_from(starts, distinct.segments)
        return distinct, distinct._suffix_sums[:-1]

    def top(self, masses: Floats) -> "Tallies":
        """Return all the rows. These curves are so short that cutting them would save nothing."""
        return self

    def pieces(self) -> list["Tallies"]:
        """Return all the rows as a single piece."""
        return [self]

    def runs_of(self, curve: int) -> Runs:
        """Return a view of one curve's rows."""
        return Runs.from_tally(self.tally.part(self.segments.slice_of(curve)))

    def mass_above(self, thresholds: Array, segments: Segments, inclusive: bool) -> Floats:
        """Return the mass of its curve above each threshold, or at and above it if `inclusive`."""
        side: SearchSide = "left" if inclusive else "right"
        first_flagged = self.segments.search(self.tally.scores, thresholds, segments, side)
        return self._mass_from(first_flagged, segments)

    def split(self, thresholds: Array, segments: Segments) -> tuple[Floats, Floats]:
        """Return the mass of its curve at or above each threshold, and the mass below it."""
        first_flagged = self.segments.search(self.tally.scores, thresholds, segments, "left")
        curve_starts = segments.repeat(self.segments.starts)
        if self.tally.mass is None:
            below = np.subtract(first_flagged, curve_starts, dtype=np.float64)
        else:
            # At the start of a curve, the running sum is still that of the curve before.
            below = np.where(first_flagged > curve_starts, self._prefix_sums[first_flagged], 0.0)
        return self._mass_from(first_flagged, segments), below

    def _mass_from(self, places: Indices, segments: Segments) -> Floats:
        """Return the mass from each place to the top of its curve. `segments` are the places'."""
        curve_ends = segments.repeat(self.segments.ends)
        if self.tally.mass is None:
            return np.subtract(curve_ends, places, dtype=np.float64)
        # At the end of a curve, the running sum is already that of the next curve.
        return np.where(places < curve_ends, self._suffix_sums[places], 0.0)

    # Mass is summed from either end, so that a small tail isn't the difference of two large totals.

    @cached_property
    def _suffix_sums(self) -> Floats:
        """At i, the mass of entry i and of the higher entries of its curve. It ends with a 0."""
        return np.append(self.segments.suffix_sums(self.tally.masses()), 0.0)

    @cached_property
    def _prefix_sums(self) -> Floats:
        """At i, the mass of entry i - 1 and of the lower entries of its curve. It starts with 0."""
        return np.append(0.0, self.segments.prefix_sums(self.tally.masses()))


@dataclass(frozen=True, eq=False)
class OneCurve:
    """The runs of one curve, behind the methods of `Tallies`.

    With a single curve, those methods have no use for their `segments` and `curve` arguments.
    """

    runs: Runs

    def __len__(self) -> int:
        """Return the number of curves."""
        return 1

    @property
    def size(self) -> int:
        """The number of entries in all runs."""
        return sum(map(len, self.runs.tallies))

    @property
    def is_weighted(self) -> bool:
        return any(tally.is_weighted for tally in self.runs.tallies)

    def totals(self) -> Floats:
        return np.array([self.runs.total])

    def squared(self) -> "OneCurve":
        return OneCurve(self.runs.squared)

    def scaled(self, factor: float) -> "OneCurve":
        return OneCurve(self.runs.scaled(factor))

    def whole(self) -> Tallies:
        """Return the runs merged into one array."""
        rows = self.runs.whole()
        return Tallies(rows, Segments.single(len(rows)))

    def distinct(self) -> tuple[Tallies, Floats]:
        """Return one entry for each score, and the mass from there up."""
        rows = self.runs.whole()
        [starts] = differs_from_previous(rows.scores).nonzero()
        distinct = rows.grouped(starts)
        # Bare rows need no sum, as their mass follows from their places.
        mass_from_each = rows.mass_from(starts) if rows.mass is None else distinct.mass_from_each()
        return Tallies(distinct, Segments.single(len(starts))), mass_from_each

    def top(self, masses: Floats) -> "OneCurve":
        """Return the top of each run. Together, these hold the top of the curve."""
        mass = masses.item()
        return OneCurve(Runs(tuple(tally.top(mass) for tally in self.runs.tallies)))

    def pieces(self) -> list[Tallies]:
        """Return all the rows, as views of at most `_ENTRIES_AT_ONCE` entries of one run."""
        return [
            Tallies(view, Segments.single(len(view)))
            for tally in self.runs.tallies
            for view in tally.parts(_ENTRIES_AT_ONCE)
        ]

    def runs_of(self, curve: int) -> Runs:
        return self.runs

    def mass_above(self, thresholds: Array, segments: Segments, inclusive: bool) -> Floats:
        return self.runs.mass_above(thresholds, inclusive=inclusive)

    def split(self, thresholds: Array, segments: Segments) -> tuple[Floats, Floats]:
        return self.runs.split(thresholds)


Part = Tallies | OneCurve


@dataclass(frozen=True, eq=False)
class RunsTable:
    """One class's rows in each of many curves, as `Runs` holds them for one curve."""

    parts: tuple[Part, ...]
    """There is at least one part. Each holds the rows of some consecutive curves."""

    @staticmethod
    def from_runs(curves: Sequence[Runs]) -> "RunsTable":
        """Return a table of some curves. Short neighbours are copied into one part."""
        if len(curves) == 1:
            return RunsTable((OneCurve(curves[0]),))
        if not curves:
            return RunsTable.empty(0)
        parts: list[Part] = []
        for is_long, neighbours in groupby(curves, _is_long):
            if is_long:
                parts.extend(map(OneCurve, neighbours))
            else:
                parts.append(_side_by_side([runs.whole() for runs in neighbours]))
        return RunsTable(tuple(parts))

    @staticmethod
    def empty(curves: int) -> "RunsTable":
        """Return a table of so many curves, without any rows."""
        return RunsTable((Tallies(Tally.concatenated([]), Segments.equal(curves, 0)),))

    @staticmethod
    def concatenated(tables: Sequence["RunsTable"]) -> "RunsTable":
        """Return the curves of several tables, one table after another. No rows are copied."""
        return RunsTable(tuple(part for table in tables for part in table.parts))

    @staticmethod
    def gathered(
        tables: Sequence["RunsTable"], targets: Sequence[Indices], count: int
    ) -> "RunsTable":
        """Return a table of `count` curves, in which curve j of table i has joined `targets[i][j]`.

        A curve whose target is `count` or more is left out.
        """
        target_of_curve = np.concatenate(targets)
        entry_count = sum(table.size for table in tables)
        if entry_count >= _LONG_CURVE * len(target_of_curve):
            return RunsTable.from_runs(_gather_long_curves(tables, targets, count))

        # The entries that are left out are sorted into one more curve, which is then cut off.
        rows = Tallies.concatenated([table.whole for table in tables])
        target_of_entry = np.minimum(target_of_curve, count).repeat(rows.segments.sizes)
        order, with_extra_curve = order_by_curve(rows.tally.scores, target_of_entry, count + 1)
        kept, segments = with_extra_curve.between(0, count)
        return RunsTable((Tallies(rows.tally.part(order[kept]), segments),))

    def __len__(self) -> int:
        """Return the number of curves."""
        return sum(map(len, self.parts))

    @property
    def size(self) -> int:
        """The number of entries in all curves."""
        return sum(part.size for part in self.parts)

    def plus(self, other: "RunsTable") -> "RunsTable":
        """Return each curve's rows in both tables, which have the same number of curves."""
        if not other.size:
            return self
        curves = np.arange(len(self))
        return RunsTable.gathered([self, other], [curves, curves], len(self))

    def pooled(self, mask: Bools) -> "RunsTable":
        """Return a table of one curve, with the rows of all the curves where `mask` is true."""
        targets = np.where(mask, 0, 1)  # Of one curve, the target 1 is left out.
        return RunsTable.gathered([self], [targets], count=1)

    def of_curve(self, curve: int) -> "RunsTable":
        """Return a table of only this curve."""
        return RunsTable.from_runs([self.runs_of(curve)])

    @cached_property
    def whole(self) -> Tallies:
        """All curves in one array."""
        if len(self.parts) == 1:
            return self.parts[0].whole()
        return Tallies.concatenated([part.whole() for part in self.parts])

    @cached_property
    def totals(self) -> Floats:
        """The mass of each curve."""
        if len(self.parts) == 1:
            return self.parts[0].totals()
        return np.concatenate([part.totals() for part in self.parts])

    @cached_property
    def is_weighted(self) -> bool:
        """Whether the rows of any curve have weights."""
        return any(part.is_weighted for part in self.parts)

    @property
    def squared(self) -> "RunsTable":
        """The same rows, each with the square of its weight as its mass."""
        # Caching `self` would make a cycle, which keeps the rows in memory until it is collected.
        return self._squared if self.is_weighted else self

    @cached_property
    def _squared(self) -> "RunsTable":
        return RunsTable(tuple(part.squared() for part in self.parts))

    @property
    def typical_weights(self) -> Floats:
        """Each curve's Σw² / Σw, as `Runs.typical_weight` gives it. 0 for a curve without rows."""
        with np.errstate(over="ignore"):
            return self.squared.totals / np.where(self.totals > 0, self.totals, 1)

    def scaled(self, factor: float) -> "RunsTable":
        """Return the rows with every weight multiplied by `factor`."""
        if factor == 1:
            return self
        return RunsTable(tuple(part.scaled(factor) for part in self.parts))

    def distinct(self) -> tuple[Tallies, Floats]:
        """Return one entry for each score of each curve, and the curve's mass from there up."""
        if len(self.parts) == 1:
            return self.parts[0].distinct()
        tallies, masses = zip(*(part.distinct() for part in self.parts), strict=True)
        return Tallies.concatenated(tallies), np.concatenate(masses)

    def top(self, masses: Floats) -> "RunsTable":
        """Return the table without low rows that cannot matter to a budget for each curve.

        A curve keeps its highest score, and every score that as a threshold flags no more than the
        curve's item of `masses`. It may keep more.
        """
        parts_with_curves = zip(self.parts, self._curves_by_part.slices(), strict=True)
        return RunsTable(tuple(part.top(masses[curves]) for part, curves in parts_with_curves))

    def pieces(self) -> list[tuple[int, Tallies]]:
        """Return all the rows in pieces, without a copy, each after the number of its first curve.

        A long curve may have several pieces, whose ranges of scores overlap.
        """
        first_curves = self._curves_by_part.starts.tolist()
        return [
            (first_curve, piece)
            for first_curve, part in zip(first_curves, self.parts, strict=True)
            for piece in part.pieces()
        ]

    def runs_of(self, curve: int) -> Runs:
        """Return one curve's rows, without a copy."""
        if len(self.parts) == 1:
            return self.parts[0].runs_of(curve)
        part = int(self._curves_by_part.ends.searchsorted(curve, "right"))
        first_curve = int(self._curves_by_part.starts[part])
        return self.parts[part].runs_of(curve - first_curve)

    def mass_above(self, thresholds: Array, segments: Segments, *, inclusive: bool) -> Floats:
        """Return the mass of its curve above each threshold, or at and above it if `inclusive`."""
        if len(self.parts) == 1:
            return self.parts[0].mass_above(thresholds, segments, inclusive)
        masses = [
            part.mass_above(thresholds[places], part_segments, inclusive)
            for part, places, part_segments in self._thresholds_by_part(segments)
        ]
        return np.concatenate(masses)

    def split(self, thresholds: Array, segments: Segments) -> tuple[Floats, Floats]:
        """Return the mass of its curve at or above each threshold, and the mass below it."""
        if len(self.parts) == 1:
            return self.parts[0].split(thresholds, segments)
        splits = [
            part.split(thresholds[places], part_segments)
            for part, places, part_segments in self._thresholds_by_part(segments)
        ]
        above, below = zip(*splits, strict=True)
        return np.concatenate(above), np.concatenate(below)

    @cached_property
    def _curves_by_part(self) -> Segments:
        """A segment for each part, over the numbers of the curves."""
        return Segments.from_sizes([len(part) for part in self.parts])

    def _thresholds_by_part(self, segments: Segments) -> Iterator[tuple[Part, slice, Segments]]:
        """Yield each part, where its curves' thresholds lie, and those thresholds' segments."""
        for part, curves in zip(self.parts, self._curves_by_part.slices(), strict=True):
            places, part_segments = segments.between(curves.start, curves.stop)
            yield part, places, part_segments


def distinct_scores(tables: Sequence[RunsTable]) -> tuple[Array, Segments]:
    """Return the distinct scores that each curve has in any table, ascending, and their segments.

    The tables have the same curves, such as the positives and the negatives of a `CurveTable`.
    """
    curve_count = len(tables[0].totals)
    if curve_count == 1:  # Merging a few long runs is faster than sorting them again.
        runs = [tally for table in tables for tally in table.runs_of(0).tallies]
        scores = Tally.merged([Tally(tally.scores) for tally in runs]).scores
        segments = Segments.single(len(scores))
    else:
        pieces = [piece for table in tables for piece in table.pieces()]
        pieces.append((0, _side_by_side([])))  # A gathering needs a source, even without rows.
        gathering = Gathering.from_targets(
            sources=[piece.segments for _, piece in pieces],
            targets=[first_curve + np.arange(len(piece)) for first_curve, piece in pieces],
            count=curve_count,
        )
        scores = gathering.gather([piece.tally.scores for _, piece in pieces])
        segments = gathering.segments
        sort_segments(scores, segments)
    starts = segments.starts_of_ties(scores)
    return scores[starts], segments.kept(starts)


def _gather_long_curves(
    tables: Sequence[RunsTable], targets: Sequence[Indices], count: int
) -> list[Runs]:
    """Do what `RunsTable.gathered` does by adding up runs, which are merged only lazily."""
    curves = [Runs()] * count
    for table, table_targets in zip(tables, targets, strict=True):
        for source in np.flatnonzero(table_targets < count).tolist():
            target = table_targets[source]
            curves[target] = curves[target].plus(table.runs_of(source))
    return curves


def _is_long(runs: Runs) -> bool:
    """Say whether a curve has enough entries to be a part by itself."""
    return sum(map(len, runs.tallies)) >= _LONG_CURVE


def _side_by_side(tallies: Sequence[Tally]) -> Tallies:
    """Copy a tally for each curve into shared arrays."""
    return Tallies(Tally.concatenated(tallies), Segments.from_sizes(list(map(len, tallies))))
