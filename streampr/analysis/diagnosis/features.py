"""A column as the search for slices sees it. `diagnose` and `mistakes` both use this.

Each row has one *code* in a column: a small integer that stands for its value or, if the column is
cut into ranges, for the gap between two cuts that its number lies in. A *level* is what a slice can
ask of the column. For a column of values it is one code. For a column with cuts it is a run of
neighbouring codes, so its levels overlap.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property
from itertools import combinations, pairwise, repeat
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
"""The rows that a class needs in a slice to be tested. A mean of fewer is too far from normal."""
OTHER = "(other)"
"""The last level of a column of values. It pools the values that are too rare to have a level."""

_MOST_PLAIN_NUMBERS = 40
"""A column with more distinct numbers is cut into ranges. The days of a month still are not."""
_QUANTILE_BINS = 8
"""Such a column is cut into so many bins. The levels grow as the square of this number."""
_MOST_CUTS_COMPARED = 100
"""Comparing the rows with each of so many cuts is faster than a binary search for each row."""
_FEWEST_SAMPLED_POSITIVES = 5
"""A value with fewer sampled positives may be rare, however many rows each of them stands for."""
_COMMON_SHARE = 0.005
"""A value with this share of the negatives is kept, even if it has no positives."""
_FLOAT_DIGITS = 17
"""So many significant digits give back any float64 exactly."""


class ClassSample(NamedTuple):
    """A random sample of the rows of one class. The arrays have the axes (column, row)."""

    keys: Array
    """The rows' values, as Python objects."""
    numbers: Floats
    """The same values as numbers, with NaN where a value is no number."""
    stands_for: float
    """How many rows of the log each sampled row stands for."""


@dataclass(frozen=True)
class Feature:
    """The codes and the levels of one column."""

    name: str
    levels: list[Key]
    """The name of each level. The last is `OTHER`, or with cuts it is None, for a missing value."""
    cuts: Floats | None = None
    """For numbers, ascending. A number's code is how many cuts it reaches, and NaN has the last."""
    spans: Indices | None = None
    """With cuts, a row for each level: its first code, and the code after its last."""
    zone: tzinfo | None = None
    """For times, which are numbers of epoch seconds. Their cuts are midnights in this zone."""

    @staticmethod
    def from_samples(
        name: str, column: int, positives: ClassSample, negatives: ClassSample
    ) -> "Feature":
        """Cut a column of many numbers at quantiles, or else give each common value a level.

        `column` is the column's index in the samples.
        """
        positive_counts = Counter(positives.keys[column].tolist())
        negative_counts = Counter(negatives.keys[column].tolist())
        distinct_keys = list(positive_counts | negative_counts)

        values = np.concatenate([positives.numbers[column], negatives.numbers[column]])
        known_numbers = values[~np.isnan(values)]
        missing_count = positive_counts[None] + negative_counts[None]
        holds_only_numbers = len(known_numbers) + missing_count == len(values)
        if holds_only_numbers and len(distinct_keys) > _MOST_PLAIN_NUMBERS:
            return Feature.from_cuts(name, _rounded_quantiles(known_numbers))

        # A value is kept if the whole log probably has enough rows of either class to test it.
        fewest_positives = max(FEWEST_ROWS / positives.stands_for, _FEWEST_SAMPLED_POSITIVES)
        fewest_negatives = max(
            FEWEST_ROWS / negatives.stands_for, _COMMON_SHARE * negative_counts.total()
        )
        common_keys = [
            key
            for key in distinct_keys
            if positive_counts[key] >= fewest_positives or negative_counts[key] >= fewest_negatives
        ]
        return Feature.from_keys(name, common_keys)

    @staticmethod
    def from_keys(name: str, keys: Sequence[Key]) -> "Feature":
        """Return the feature with a level for each of some values, and `OTHER` for the rest."""
        named_keys = sorted(set(keys) - {OTHER}, key=in_order)
        return Feature(name, levels=[*named_keys, OTHER])

    @staticmethod
    def from_cuts(name: str, cuts: Floats) -> "Feature":
        """Return the feature with a level for each range between two cuts, or beyond one cut."""
        bounds = [-math.inf, *cuts.tolist(), math.inf]
        missing_code = len(cuts) + 1
        all_numbers = (0, missing_code)
        spans = [span for span in combinations(range(len(bounds)), 2) if span != all_numbers]
        levels = [range_text(bounds[start], bounds[end]) for start, end in spans]
        missing_span = (missing_code, missing_code + 1)
        return Feature(name, [*levels, None], cuts=cuts, spans=np.array([*spans, missing_span]))

    @staticmethod
    def from_ranges(name: str, ranges: Ranges) -> "Feature":
        """Return the feature of a column that the user has cut, with the option `bins`."""
        return Feature.from_cuts(name, np.array(ranges.edges))

    @property
    def code_count(self) -> int:
        """The number of codes. With cuts, they are the gaps and one code for a missing value."""
        return len(self.levels) if self.cuts is None else len(self.cuts) + 2

    @property
    def last_code(self) -> int:
        """The code of a rare value or, with cuts, of a missing value."""
        return self.code_count - 1

    @property
    def code_names(self) -> list[Key]:
        """What a message calls each code."""
        if self.cuts is None:
            return self.levels
        bounds = [-np.inf, *self.cuts.tolist(), np.inf]
        gap_names = [f"{low:.15g} to {high:.15g}" for low, high in pairwise(bounds)]
        return [*gap_names, None]

    @cached_property
    def membership(self) -> Floats | None:
        """With cuts, a matrix by (level, code) that is 1 where the level has the code, else 0."""
        if self.spans is None:
            return None
        return np.array([self.codes_in(level) for level in range(len(self.levels))], float)

    def read_codes(self, raw_batch: RawBatch, role: Role) -> Array:
        """Return the code of each row of a batch, whose column has this role."""
        if self.cuts is not None:
            return self.codes_of_numbers(numbers_or_times_in(raw_batch, role, self.zone))
        distinct_keys, key_of_row = keys_in(raw_batch, role)
        return self.codes_of_keys(distinct_keys).take(key_of_row)

    def codes_of_keys(self, keys: Sequence[Key]) -> Array:
        """Return the code of each value. The feature must have no cuts."""
        codes = map(self._code_of_key.get, keys, repeat(self.last_code))
        return np.fromiter(codes, np.intp).astype(np.min_scalar_type(self.code_count))

    def codes_of_numbers(self, values: Floats) -> Array:
        """Return the code of each number. The feature must have cuts."""
        assert self.cuts is not None
        with np.errstate(over="ignore"):  # As in a filter, a float32 0.7 is not under 0.7.
            cuts = self.cuts.astype(values.dtype)
        codes = _count_cuts_reached(cuts, values)
        codes[np.isnan(values)] = self.last_code
        return codes.astype(np.min_scalar_type(self.code_count))

    def codes_in(self, level: int) -> Bools:
        """Say for each code whether a level has it."""
        is_member = np.zeros(self.code_count, bool)
        if self.spans is None:
            is_member[level] = True
        else:
            start, end = self.spans[level]
            is_member[start:end] = True
        return is_member

    def limits(self, level: int) -> tuple[float | None, float | None]:
        """Return the (low, high) of a range `low <= x < high`, with None for an open end."""
        assert self.cuts is not None
        assert self.spans is not None
        start, end = self.spans[level]
        low = self.cuts.item(start - 1) if start > 0 else None
        high = self.cuts.item(end - 1) if end <= len(self.cuts) else None
        return low, high

    def sums_by_level(self, by_code: Floats) -> Floats:
        """Turn sums with the axes (..., code) into sums with the axes (..., level)."""
        if self.spans is None:
            return by_code
        below_code = np.zeros((*by_code.shape[:-1], self.code_count + 1))
        np.cumsum(by_code, axis=-1, out=below_code[..., 1:])
        starts, ends = self.spans.T
        by_level: Floats = below_code.take(ends, axis=-1) - below_code.take(starts, axis=-1)
        return by_level

    @cached_property
    def _code_of_key(self) -> dict[Key, int]:
        return {key: code for code, key in enumerate(self.levels)}


def numbers_or_times_in(raw_batch: RawBatch, role: Role, zone: tzinfo | None) -> Floats:
    """Return a column's numbers or, given a zone, its times in epoch seconds.

    A missing value is NaN. Any other value that cannot be read raises an `InputError`.
    """
    if zone is None:
        return as_floats(numbers(raw_batch, role), role)
    seconds = instants(raw_batch, role, zone)
    has_no_time = np.isnan(seconds)
    if has_no_time.any():
        is_unreadable = has_no_time & ~is_missing(raw_batch.columns[role])
        if is_unreadable.any():
            raise unreadable_time(raw_batch, role, first(is_unreadable))
    return seconds


def _count_cuts_reached(cuts: Floats, values: Floats) -> Array:
    """Return for each value how many of the ascending cuts it is at or above."""
    if len(cuts) > _MOST_CUTS_COMPARED:
        return cuts.searchsorted(values, "right")
    counts = np.zeros(len(values), np.uint8)
    for cut in cuts:
        counts += (values >= cut).view(np.uint8)
    return counts


def _rounded_quantiles(values: Floats) -> Floats:
    """Return the cuts between bins of equal size, with few digits so that they read well.

    The cuts have the fewest digits, from 2, that move no cut by over a tenth of the smallest gap.
    """
    shares = np.arange(1, _QUANTILE_BINS) / _QUANTILE_BINS
    exact_cuts = np.unique(np.quantile(values, shares, method="lower"))
    exact_cuts = exact_cuts[np.isfinite(exact_cuts)]
    tolerance = np.diff(exact_cuts).min(initial=np.inf) / 10
    for digits in range(2, _FLOAT_DIGITS + 1):
        cuts = np.array([float(f"{cut:.{digits}g}") for cut in exact_cuts])
        if np.all(np.abs(cuts - exact_cuts) <= tolerance):
            break
    return cuts
