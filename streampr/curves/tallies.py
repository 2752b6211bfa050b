"""One class's sorted rows for each of many curves.

Short curves lie side by side in shared arrays. A long curve keeps its own runs, as copying those
would cost more than a line of Python does. Both answer the same few questions.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from streampr.curves.gathering import Gathering, order_by_curve, sort_each
from streampr.curves.runs import Runs
from streampr.curves.segments import Segments
from streampr.curves.sorting import SearchSide, changes
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array, Bools, Floats, Indices

_LONG = 1 << 12
"""Entries. Copying so many takes about as long as one search that is called from Python."""


@dataclass(frozen=True, eq=False)
class Tallies:
    """A tally for each curve, end to end. The scores ascend within each segment."""

    tally: Tally
    segments: Segments

    @staticmethod
    def concatenated(parts: Sequence["Tallies"]) -> "Tallies":
        tally = Tally.concatenated([part.tally for part in parts])
        return Tallies(tally, Segments.concatenated([part.segments for part in parts]))

    def __len__(self) -> int:
        return len(self.segments)

    @property
    def size(self) -> int:
        return len(self.tally)

    @property
    def is_weighted(self) -> bool:
        return self.tally.is_weighted

    def totals(self) -> Floats:
        if self.tally.mass is None:
            return self.segments.sizes.astype(np.float64)
        return self.segments.first(self._suffix_sums[:-1])

    def squared(self) -> "Tallies":
        if not self.is_weighted:
            return self
        return Tallies(Tally(self.tally.scores, self.tally.squared()), self.segments)

    def scaled(self, factor: float) -> "Tallies":
        return Tallies(self.tally.scaled(factor), self.segments)

    def with_mass(self) -> "Tallies":
        """Return the entries whose mass is not zero."""
        if self.tally.mass is None or self.tally.mass.all():
            return self
        kept = np.flatnonzero(self.tally.mass)
        return Tallies(self.tally.part(kept), self.segments.kept(kept))

    def whole(self) -> "Tallies":
        return self

    def distinct(self) -> tuple["Tallies", Floats]:
        starts = self.segments.starts_of_ties(self.tally.scores)
        distinct = Tallies(self.tally.grouped(starts), self.segments.kept(starts))
        if self.tally.mass is None:
            return distinct, self._mass_from(starts, distinct.segments)
        return distinct, distinct._suffix_sums[:-1]

    def top(self, masses: Floats) -> "Tallies":
        return self  # The curves are so short that cutting them would save nothing.

    def entries(self) -> list["Tallies"]:
        return [self]

    def runs_of(self, curve: int) -> Runs:
        return Runs.of(self.tally.part(self.segments.slice_of(curve)))

    def mass_above(self, thresholds: Array, segments: Segments, inclusive: bool) -> Floats:
        side: SearchSide = "left" if inclusive else "right"
        places = self.segments.search(self.tally.scores, thresholds, segments, side)
        return self._mass_from(places, segments)

    def split(self, thresholds: Array, segments: Segments) -> tuple[Floats, Floats]:
        places = self.segments.search(self.tally.scores, thresholds, segments, "left")
        starts = segments.repeat(self.segments.starts)
        if self.tally.mass is None:
            below = np.subtract(places, starts, dtype=np.float64)
        else:
            below = np.where(places > starts, self._prefix_sums[places], 0.0)
        return self._mass_from(places, segments), below

    def _mass_from(self, places: Indices, segments: Segments) -> Floats:
        ends = segments.repeat(self.segments.ends)
        if self.tally.mass is None:
            return np.subtract(ends, places, dtype=np.float64)
        return np.where(places < ends, self._suffix_sums[places], 0.0)

    # Summed from either end, so that a small tail isn't the difference of two large totals.
    @cached_property
    def _suffix_sums(self) -> Floats:
        return np.append(self.segments.suffix_sums(self.tally.masses()), 0.0)

    @cached_property
    def _prefix_sums(self) -> Floats:
        return np.append(0.0, self.segments.prefix_sums(self.tally.masses()))


@dataclass(frozen=True, eq=False)
class OneCurve:
    """The runs of one curve, which answer as `Tallies` do."""

    runs: Runs

    def __len__(self) -> int:
        return 1

    @property
    def size(self) -> int:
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
        rows = self.runs.whole()
        return Tallies(rows, Segments.single(len(rows)))

    def distinct(self) -> tuple[Tallies, Floats]:
        rows = self.runs.whole()
        starts = changes(rows.scores).nonzero()[0]
        distinct = rows.grouped(starts)
        from_each = rows.mass_from(starts) if rows.mass is None else distinct.mass_from_each()
        return Tallies(distinct, Segments.single(len(starts))), from_each

    def top(self, masses: Floats) -> "OneCurve":
        return OneCurve(Runs(tuple(tally.top(masses.item()) for tally in self.runs.tallies)))

    def entries(self) -> list[Tallies]:
        parts = (part for tally in self.runs.tallies for part in tally.parts(1 << 18))
        return [Tallies(part, Segments.single(len(part))) for part in parts]

    def runs_of(self, curve: int) -> Runs:
        return self.runs

    def mass_above(self, thresholds: Array, segments: Segments, inclusive: bool) -> Floats:
        return self.runs.mass_above(thresholds, inclusive=inclusive)

    def split(self, thresholds: Array, segments: Segments) -> tuple[Floats, Floats]:
        return self.runs.split(thresholds)


Part = Tallies | OneCurve


@dataclass(frozen=True, eq=False)
class RunsTable:
    """What `Runs` are to one curve. Each part holds the rows of some consecutive curves."""

    parts: tuple[Part, ...]

    @staticmethod
    def of(curves: Sequence[Runs]) -> "RunsTable":
        if len(curves) == 1:
            return RunsTable((OneCurve(curves[0]),))
        parts: list[Part] = []
        for is_long, neighbours in groupby(curves, _is_long):
            if is_long:
                parts.extend(map(OneCurve, neighbours))
            else:
                parts.append(_side_by_side([runs.whole() for runs in neighbours]))
        return RunsTable(tuple(parts or [_side_by_side([])]))

    @staticmethod
    def empty(curves: int) -> "RunsTable":
        return RunsTable((Tallies(Tally.concatenated([]), Segments.equal(curves, 0)),))

    @staticmethod
    def concatenated(tables: Sequence["RunsTable"]) -> "RunsTable":
        return RunsTable(tuple(part for table in tables for part in table.parts))

    @staticmethod
    def gathered(
        tables: Sequence["RunsTable"], targets: Sequence[Indices], count: int
    ) -> "RunsTable":
        """Add up the curves that have the same new number. One from `count` up is left out."""
        curves = np.concatenate(targets)
        if sum(table.size for table in tables) >= _LONG * len(curves):
            return RunsTable.of(_gathered_runs(tables, targets, count))
        rows = Tallies.concatenated([table.whole for table in tables])
        owners = np.minimum(curves, count).repeat(rows.segments.sizes)
        order, segments = order_by_curve(rows.tally.scores, owners, count + 1)
        kept, segments = segments.between(0, count)
        return RunsTable((Tallies(rows.tally.part(order[kept]), segments),))

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    @property
    def size(self) -> int:
        """The number of entries in all curves."""
        return sum(part.size for part in self.parts)

    def plus(self, other: "RunsTable") -> "RunsTable":
        """Return each curve's rows in both tables."""
        if not other.size:
            return self
        curves = np.arange(len(self))
        return RunsTable.gathered([self, other], [curves, curves], len(self))

    def pooled(self, mask: Bools) -> "RunsTable":
        """Return the rows of some of the curves as a table of one."""
        return RunsTable.gathered([self], [np.where(mask, 0, 1)], 1)

    def of_curve(self, curve: int) -> "RunsTable":
        """Return a table of one."""
        return RunsTable.of([self.runs_of(curve)])

    @cached_property
    def whole(self) -> Tallies:
        """All curves in one array."""
        if len(self.parts) == 1:
            return self.parts[0].whole()
        return Tallies.concatenated([part.whole() for part in self.parts])

    @cached_property
    def curves_of_parts(self) -> Segments:
        return Segments.of_sizes([len(part) for part in self.parts])

    @cached_property
    def totals(self) -> Floats:
        if len(self.parts) == 1:
            return self.parts[0].totals()
        return np.concatenate([part.totals() for part in self.parts])

    @cached_property
    def is_weighted(self) -> bool:
        return any(part.is_weighted for part in self.parts)

    @property
    def squared(self) -> "RunsTable":
        """The same rows, each with the square of its weight as its mass."""
        return self._squared if self.is_weighted else self

    @cached_property
    def _squared(self) -> "RunsTable":
        return RunsTable(tuple(part.squared() for part in self.parts))

    @property
    def typical_weights(self) -> Floats:
        """The weight of equal rows that would have the same mass and variance; 0 if empty."""
        with np.errstate(over="ignore"):
            return self.squared.totals / np.where(self.totals > 0, self.totals, 1)

    def scaled(self, factor: float) -> "RunsTable":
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
        """Return at least each curve's highest score, and all that flag no more than its mass."""
        pairs = zip(self.parts, self.curves_of_parts.slices(), strict=True)
        return RunsTable(tuple(part.top(masses[curves]) for part, curves in pairs))

    def entries(self) -> list[tuple[int, Tallies]]:
        """Return all the rows in pieces, each with the number of the first curve that it has."""
        firsts = self.curves_of_parts.starts.tolist()
        return [
            (first, piece)
            for first, part in zip(firsts, self.parts, strict=True)
            for piece in part.entries()
        ]

    def runs_of(self, curve: int) -> Runs:
        if len(self.parts) == 1:
            return self.parts[0].runs_of(curve)
        curves = self.curves_of_parts
        part = int(curves.ends.searchsorted(curve, "right"))
        return self.parts[part].runs_of(curve - int(curves.starts[part]))

    def mass_above(self, thresholds: Array, segments: Segments, *, inclusive: bool) -> Floats:
        """Return the mass above, or also at, each curve's own segment of ascending thresholds."""
        if len(self.parts) == 1:
            return self.parts[0].mass_above(thresholds, segments, inclusive)
        shares = self._shares_of(thresholds, segments)
        return np.concatenate([part.mass_above(*share, inclusive) for part, share in shares])

    def split(self, thresholds: Array, segments: Segments) -> tuple[Floats, Floats]:
        """Return the mass at or above those thresholds, and the mass below them."""
        if len(self.parts) == 1:
            return self.parts[0].split(thresholds, segments)
        sides = [part.split(*share) for part, share in self._shares_of(thresholds, segments)]
        above, below = zip(*sides, strict=True)
        return np.concatenate(above), np.concatenate(below)

    def _shares_of(
        self, thresholds: Array, segments: Segments
    ) -> Iterator[tuple[Part, tuple[Array, Segments]]]:
        """Yield each part with the thresholds of its own curves."""
        for part, curves in zip(self.parts, self.curves_of_parts.slices(), strict=True):
            places, segments_of_part = segments.between(curves.start, curves.stop)
            yield part, (thresholds[places], segments_of_part)


def distinct_scores(tables: Sequence[RunsTable]) -> tuple[Array, Segments]:
    """Return the scores that each curve has in any of some tables, ascending."""
    count = len(tables[0].totals)
    if count == 1:  # Merging a few long runs is faster than sorting them again.
        runs = [tally for table in tables for tally in table.runs_of(0).tallies]
        scores = Tally.merged([Tally(tally.scores) for tally in runs]).scores
        segments = Segments.single(len(scores))
    else:
        pieces = [piece for table in tables for piece in table.entries()]
        pieces.append((0, _side_by_side([])))
        gathering = Gathering.of(
            sources=[piece.segments for _, piece in pieces],
            targets=[first + np.arange(len(piece)) for first, piece in pieces],
            count=count,
        )
        scores = gathering.gathered([piece.tally.scores for _, piece in pieces])
        segments = gathering.segments
        sort_each(scores, segments)
    starts = segments.starts_of_ties(scores)
    return scores[starts], segments.kept(starts)


def _gathered_runs(
    tables: Sequence[RunsTable], targets: Sequence[Indices], count: int
) -> list[Runs]:
    """Gather long curves, whose runs are not merged until a figure needs that."""
    curves = [Runs()] * count
    for table, of_table in zip(tables, targets, strict=True):
        for source in np.flatnonzero(of_table < count).tolist():
            target = of_table[source]
            curves[target] = curves[target].plus(table.runs_of(source))
    return curves


def _is_long(runs: Runs) -> bool:
    return sum(map(len, runs.tallies)) >= _LONG


def _side_by_side(tallies: Sequence[Tally]) -> Tallies:
    return Tallies(Tally.concatenated(tallies), Segments.of_sizes(list(map(len, tallies))))
