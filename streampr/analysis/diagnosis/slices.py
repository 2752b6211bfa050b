"""The slices that are searched: each value of a column, and each combination of a few."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property
from itertools import accumulate, combinations, pairwise, repeat
from typing import NamedTuple

import numpy as np

from streampr.columns.keys import keys_in
from streampr.columns.times import instants, is_missing, unreadable_time
from streampr.columns.values import numbers
from streampr.inputs.arrays import Array, Bools, Floats, Indices, first
from streampr.inputs.keys import Key, in_order
from streampr.inputs.numbers import as_floats
from streampr.inputs.ranges import Ranges, range_text
from streampr.inputs.roles import Role
from streampr.sources.raw_batches import RawBatch

FEWEST_ROWS = 30
"""Of each class, for a slice to be tested. With fewer, a mean is too far from normal."""
OTHER = "(other)"
_MOST_PLAIN_NUMBERS = 40
_RANGES = 8
_MOST_CUTS_COMPARED = 100
"""Comparing the rows with each of so many cuts is faster than a binary search for each row."""
_FEWEST_SAMPLED = 5
_COMMON = 0.005
"""A value with this share of the negatives is kept, even if it has no positives."""


class Sample(NamedTuple):
    """Some rows of one class, with a row of the arrays for each column."""

    keys: Array
    numbers: Floats
    """NaN where a key is no number."""
    stands_for: float
    """The rows in the log for each of these."""


@dataclass(frozen=True)
class Feature:
    """A row has one *code* in a column. A slice has a *level*, which is one code or a range."""

    name: str
    levels: list[Key]
    cuts: Floats | None = None
    """For numbers. The codes are the stretches between them, and last a missing value."""
    spans: Indices | None = None
    """For numbers, each level's first code and the code after its last."""
    zone: tzinfo | None = None
    """For times, which are numbers of epoch seconds. Their cuts are midnights in this zone."""

    @staticmethod
    def of(name: str, index: int, samples: Sequence[Sample]) -> "Feature":
        positives, negatives = (Counter(sample.keys[index].tolist()) for sample in samples)
        values = np.concatenate([sample.numbers[index] for sample in samples])
        known = values[~np.isnan(values)]
        many = len(positives | negatives) > _MOST_PLAIN_NUMBERS
        if many and len(known) == len(values) - positives[None] - negatives[None]:
            return _cut_at_quantiles(name, known)
        least = max(FEWEST_ROWS / samples[0].stands_for, _FEWEST_SAMPLED)
        common = max(FEWEST_ROWS / samples[1].stands_for, _COMMON * negatives.total())
        kept = [k for k in positives | negatives if positives[k] >= least or negatives[k] >= common]
        return Feature(name, [*sorted(set(kept) - {OTHER}, key=in_order), OTHER])

    @staticmethod
    def between(name: str, cuts: Floats) -> "Feature":
        """Return the feature with a level for each range between two cuts, or beyond one."""
        ends = [-math.inf, *cuts.tolist(), math.inf]
        size = len(cuts) + 1
        spans = [span for span in combinations(range(size + 1), 2) if span != (0, size)]
        levels = [range_text(ends[start], ends[end]) for start, end in spans]
        return Feature(name, [*levels, None], cuts, np.array([*spans, (size, size + 1)]))

    @staticmethod
    def in_ranges(name: str, ranges: Ranges) -> "Feature":
        """Return the feature of a column that the user has cut, with the option `bins`."""
        return Feature.between(name, np.array(ranges.edges))

    @cached_property
    def ranges(self) -> Floats | None:
        """For numbers, a matrix that says which codes each level has."""
        if self.spans is None:
            return None
        return np.array([self.members(level) for level in range(len(self.levels))], float)

    @property
    def size(self) -> int:
        """The number of codes."""
        return len(self.levels) if self.cuts is None else len(self.cuts) + 2

    @property
    def code_names(self) -> list[Key]:
        """What a message calls each code."""
        if self.cuts is None:
            return self.levels
        edges = [-np.inf, *self.cuts.tolist(), np.inf]
        return [*(f"{low:.15g} to {high:.15g}" for low, high in pairwise(edges)), None]

    def read(self, raw_batch: RawBatch, role: Role) -> Array:
        """Return the code of each row."""
        if self.cuts is not None:
            return self.codes_of([], figures_in(raw_batch, role, self.zone))
        keys, codes = keys_in(raw_batch, role)
        return self.codes_of(keys, np.empty(0)).take(codes)

    def codes_of(self, keys: Sequence[Key], values: Floats) -> Array:
        if self.cuts is None:
            codes = np.fromiter(map(self._codes.get, keys, repeat(self.size - 1)), np.intp)
        else:
            with np.errstate(over="ignore"):  # As in a filter, a float32 0.7 is not under 0.7.
                cuts = self.cuts.astype(values.dtype)
            codes = _cuts_reached(cuts, values)
            codes[np.isnan(values)] = self.size - 1
        return codes.astype(np.min_scalar_type(self.size))

    def members(self, level: int) -> Bools:
        """Say which codes a level has."""
        start, end = (level, level + 1) if self.spans is None else self.spans[level]
        is_member = np.zeros(self.size, bool)
        is_member[start:end] = True
        return is_member

    def limits(self, level: int) -> tuple[float | None, float | None]:
        """Return the cut at which a range starts and the cut before which it ends, if it does."""
        assert self.cuts is not None
        assert self.spans is not None
        start, end = self.spans[level]
        low = self.cuts.item(start - 1) if start > 0 else None
        high = self.cuts.item(end - 1) if end <= len(self.cuts) else None
        return low, high

    def sums_by_level(self, by_code: Floats) -> Floats:
        """Take sums whose last axis is that of the codes."""
        if self.spans is None:
            return by_code
        running = np.zeros((*by_code.shape[:-1], self.size + 1))
        np.cumsum(by_code, axis=-1, out=running[..., 1:])
        return running.take(self.spans[:, 1], axis=-1) - running.take(self.spans[:, 0], axis=-1)

    @cached_property
    def _codes(self) -> dict[Key, int]:
        return {key: code for code, key in enumerate(self.levels)}


def _cuts_reached(cuts: Floats, values: Floats) -> Array:
    if len(cuts) > _MOST_CUTS_COMPARED:
        return cuts.searchsorted(values, "right")
    reached = np.zeros(len(values), np.uint8)
    for cut in cuts:
        reached += (values >= cut).view(np.uint8)
    return reached


def figures_in(raw_batch: RawBatch, role: Role, zone: tzinfo | None) -> Floats:
    """Return a column's numbers or, given a zone, its times. A missing value is NaN."""
    if zone is None:
        return as_floats(numbers(raw_batch, role), role)
    seconds = instants(raw_batch, role, zone)
    is_unread = np.isnan(seconds)
    if is_unread.any() and (is_unread := is_unread & ~is_missing(raw_batch.columns[role])).any():
        raise unreadable_time(raw_batch, role, first(is_unread))
    return seconds


def _cut_at_quantiles(name: str, values: Floats) -> Feature:
    exact = np.unique(np.quantile(values, np.arange(1, _RANGES) / _RANGES, method="lower"))
    exact = exact[np.isfinite(exact)]
    for digits in range(2, 18):  # The fewest digits that leave each cut about where it was.
        cuts = np.array([float(f"{cut:.{digits}g}") for cut in exact])
        if np.all(np.abs(cuts - exact) <= np.diff(exact).min(initial=np.inf) / 10):
            break
    return Feature.between(name, cuts)


Table = tuple[int, ...]
"""The indices of some columns, ascending."""
Slice = tuple[tuple[int, int], ...]
"""The index of each column that it names, with its level there. Empty for all rows."""


class Slices:
    """They are numbered table by table. A *table* is a choice of columns; the first has none."""

    def __init__(self, columns: list[Feature], depth: int) -> None:
        self.columns, self.depth = columns, depth
        self._tables = [
            table for size in range(depth + 1) for table in combinations(range(len(columns)), size)
        ]
        sizes = [math.prod(self._levels(table)) for table in self._tables]
        self._firsts = [0, *accumulate(sizes)]
        self.count = self._firsts[-1]

    def __getitem__(self, number: int) -> Slice:
        [(table, _, levels)] = self.by_table(np.array([number]))
        return tuple((index, int(at)) for index, [at] in zip(table, levels, strict=True))

    def by_table(self, numbers: Indices) -> Iterator[tuple[Table, slice, tuple[Indices, ...]]]:
        """Split ascending numbers by table. Yield where they are, and their levels by column."""
        ends = numbers.searchsorted(self._firsts)
        for at in np.flatnonzero(np.diff(ends)):
            table, places = self._tables[at], slice(ends[at], ends[at + 1])
            within = numbers[places] - self._firsts[at]
            yield table, places, np.unravel_index(within, self._levels(table)) if table else ()

    def depths(self, numbers: Indices) -> Indices:
        """Return how many columns each slice names."""
        tables = np.searchsorted(self._firsts, numbers, "right") - 1
        return np.take(list(map(len, self._tables)), tables)

    def where(self, part: Slice) -> dict[str, Key]:
        return {self.columns[index].name: self.columns[index].levels[at] for index, at in part}

    def holds(self, part: Slice, codes: Sequence[Array], rows: int) -> Bools:
        inside = np.ones(rows, bool)
        for index, level in part:
            inside &= self.columns[index].members(level).take(codes[index])
        return inside

    def _levels(self, table: Table) -> list[int]:
        return [len(self.columns[index].levels) for index in table]
