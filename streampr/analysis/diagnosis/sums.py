"""The later passes of a diagnosis: each row's part in AP, summed by slice, period and class.

A pass takes the findings so far out of the rows, so that the next search sees only what they do not
explain. Every axis of classes has the positives first.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, Self

import numpy as np

from streampr.analysis.diagnosis.slices import Slice, Slices
from streampr.columns.rows import RowReader
from streampr.curves.cells import Cells
from streampr.engine.reducers import RowReducer
from streampr.inputs.arrays import Floats
from streampr.inputs.batch import Batch, Checked
from streampr.inputs.errors import InputError
from streampr.inputs.units import BUCKETS
from streampr.sources.pieces import Piece


@dataclass(frozen=True)
class Strata:
    slices: Slices
    periods: list[datetime]
    """Empty if the rows have no times. They are then all in one period."""
    cells: Cells
    parts: Floats
    """A row's part in AP, by class and cell."""
    weights: Floats
    """What each class's weights are multiplied by: a positive is to weigh about 1, and negatives
    are to stand for those that were not sampled."""

    @property
    def count(self) -> int:
        return max(len(self.periods), 1)


class Correction(NamedTuple):
    """What takes a finding out of a slice's rows. The arrays are by class and period."""

    part: Slice
    factors: Floats
    """Of the weights."""
    shifts: Floats
    """To take from the parts in AP."""


class Moments(NamedTuple):
    """Sums of some value x of rows with weights w. The last axis is the periods."""

    w: Floats
    wx: Floats
    ww: Floats
    wwx: Floats
    wwxx: Floats
    by_bucket: Floats | None
    """With units, `w` and `wx` on a first axis, and the buckets on a last one."""

    def at(self, index: Any) -> "Moments":
        """Index the axes before the periods."""
        by_bucket = None if self.by_bucket is None else np.array([s[index] for s in self.by_bucket])
        w, wx, ww, wwx, wwxx = (getattr(self, name)[index] for name in self._fields[:5])
        return Moments(w, wx, ww, wwx, wwxx, by_bucket)

    def less(self, other: "Moments") -> "Moments":
        """Return the sums of the rows that are not among the other's."""
        pairs: Any = zip(self, other, strict=True)
        return Moments._make(ours if ours is None else ours - theirs for ours, theirs in pairs)


class Sums(RowReducer):
    def __init__(
        self, reader: RowReader, strata: Strata, corrections: Sequence[Correction]
    ) -> None:
        super().__init__(reader)
        self._strata, self._corrections = strata, list(corrections)
        self._numbers = {start: number for number, start in enumerate(strata.periods)}
        self._totals: dict[str, Floats] = {}
        """Each has the periods on its first axis."""

    @property
    def moments(self) -> Moments:
        """Of the parts in AP, by slice and class."""
        w, wx, ww, wwx, wwxx = np.moveaxis(self._totals["moments"], 0, -1)
        by_bucket = self._totals.get("buckets")
        return Moments(
            w, wx, ww, wwx, wwxx, None if by_bucket is None else np.moveaxis(by_bucket, 0, -2)
        )

    @property
    def rows(self) -> Floats:
        """The rows of each slice, from a pass without corrections."""
        rows: Floats = self._totals["rows"][0]
        return rows

    @property
    def scores(self) -> Floats:
        """The mass by slice, class and cell, from a pass without corrections."""
        scores: Floats = self._totals["scores"][0]
        return scores

    @property
    def latest(self) -> Floats:
        """The mass by period, in and out of the last correction's slice, class and cell."""
        return self._totals["latest"]

    def read(self, piece: Piece) -> Checked:
        rows, columns = super().read(piece), self._strata.slices.columns
        with piece.locating():
            codes = [column.read(piece, f"group[{at}]") for at, column in enumerate(columns)]
        starts, periods = rows.keys or ([], np.zeros(piece.rows, np.intp))
        codes.append(np.array([self._numbers.get(s, -1) for s in starts] or [0]).take(periods))
        kept = rows.batches[0].kept
        return rows._replace(values=[each if kept is None else each[kept] for each in codes])

    def prepare(self, chunk: list[Checked]) -> list[tuple[str, int, Floats]]:
        """Return sums by name, each with the number of its first period."""
        batch, strata = Batch.joined([rows.batches[0] for rows in chunk]), self._strata
        *codes, periods = map(np.concatenate, zip(*(rows.values for rows in chunk), strict=True))
        if not len(periods):
            return []
        if (first := int(periods.min())) < 0:
            raise InputError("The log gained a period between two passes over it.")
        count, width = int(periods.max()) - first + 1, strata.parts.shape[1]
        classes = (~batch.positive).astype(np.intp)
        cells = classes * width + strata.cells.of(batch.scores)
        x, w = strata.parts.take(cells), batch.weights
        if w is not None or np.any(strata.weights != 1):
            w = strata.weights.take(classes) * (1 if w is None else w)
        found = []
        if not self._corrections:
            [scores] = strata.slices.summed(codes, cells, 2 * width, [w])
            rows = scores if w is None else strata.slices.summed(codes, classes, 2, [None])[0]
            found += [
                ("scores", 0, scores.reshape(1, -1, 2, width)),
                ("rows", 0, rows.sum(axis=1)[None]),
            ]
        for number, (part, factors, shifts) in enumerate(self._corrections, 1):
            inside = strata.slices.holds(part, codes, len(x))
            if number == len(self._corrections):
                places = ((periods - first) * 2 + ~inside) * 2 * width + cells
                mass = np.bincount(places, w, count * 4 * width).reshape(count, 2, 2, width)
                found.append(("latest", first, mass))
            own = classes[inside], periods[inside]
            x[inside] -= shifts[own]
            if np.any(factors != 1):
                w = np.ones(len(x)) if w is None else w
                w[inside] *= factors[own]

        bins, wx = (periods - first) * 2 + classes, x if w is None else w * x
        values = [w, wx, wx * wx, *([] if w is None else [w * w, w * wx])]
        sums = strata.slices.summed(codes, bins, 2 * count, values)
        sums = sums[[0, 1, 0, 1, 2] if w is None else [0, 1, 3, 4, 2]]
        found.append(("moments", first, np.moveaxis(sums.reshape(5, -1, count, 2), 2, 0)))
        if "units" in batch.extras:
            bins = bins * BUCKETS + batch.extras["units"]
            sums = strata.slices.summed(codes, bins, 2 * count * BUCKETS, [w, wx])
            found.append(
                ("buckets", first, np.moveaxis(sums.reshape(2, -1, count, 2, BUCKETS), 2, 0))
            )
        return found

    def take(self, prepared: list[tuple[str, int, Floats]]) -> None:
        for name, first, sums in prepared:
            if name not in self._totals:
                periods = 1 if name in ("scores", "rows") else self._strata.count
                self._totals[name] = np.zeros((periods, *sums.shape[1:]))
            self._totals[name][first : first + len(sums)] += sums

    def merge(self, other: Self) -> None:
        self.take([(name, 0, sums) for name, sums in other._totals.items()])
