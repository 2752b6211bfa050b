"""The slices that a sample's columns offer: common values, ranges of numbers, and days."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import ROUND_FLOOR, Decimal
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.analysis.diagnosis.conditions import term_of
from streampr.analysis.diagnosis.slices import OTHER, Feature, figures_in
from streampr.columns.keys import keys_in
from streampr.columns.periods import OFFSET_GRAIN
from streampr.columns.times import is_missing
from streampr.inputs.arrays import Array, Floats
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Grouping, Key, in_order
from streampr.inputs.roles import FEATURE
from streampr.inputs.times import DAY
from streampr.sources.fields import is_text
from streampr.sources.log import Log
from streampr.sources.nulls import null_where
from streampr.sources.raw_batches import RawBatch, ReadContext, ReadRequest

FEWEST_ROWS = 5
"""In the sample, for a slice to be tested. A handful of mistakes is better read as rows."""
_MOST_VALUES = 2000
"""Of one column. The commonest are taken."""
_MOST_MEASUREMENTS = 30
"""The same, for numbers with fractions. Only a common one, such as a default, means anything."""
_TAIL = np.array([0.002, 0.008, 0.02])
_QUANTILES = np.concatenate([_TAIL, np.arange(1, 24) / 24, 1 - _TAIL[::-1]])
"""A cut lies between each two. They are closer at the ends, where a model has seen few rows."""
_MOST_PLAIN_NUMBERS = len(_QUANTILES)
"""A column with no more distinct numbers, such as the hours of a day, is cut at each of them."""
_LONGEST_RUN = 7
"""Every run of up to so many days is a slice. Longer runs start and end at a few days only."""
_LONG_RUN_ENDS = 32
_MOST_DAYS = 2000
"""With more, as dates of birth have, only long runs are slices."""
_FIRST_LOOK = 64
"""Cells of text. If they are not numbers or times, reading the others as such would be slow."""
_HAS_A_YEAR = r"^\D*(\d{4}[-/]\d|\d\d?[-/.]\d\d?[-/.]\d{4})"
_NAME_OF_AN_ID = re.compile(r"(^|[\W_])(?i:id|uuid|guid|index|rowid)_*$|[a-z]I[dD]$")
_SURE_REPEATS = 5
"""Whole numbers are ids if chance would have made so many of them equal, and none are."""
_EPOCH = date(1970, 1, 1)


class CodedFeature(NamedTuple):
    feature: Feature
    codes: Array
    """Those of the sample's rows."""
    holds_numbers: bool

    def condition(self, level: int) -> str:
        return term_of(self.feature, level, holds_numbers=self.holds_numbers)


class FeatureReader(NamedTuple):
    """Reads a sample's columns as a filter would read them in the log."""

    log: Log
    zone: tzinfo
    decimal_mark: str | None
    time: str | None
    """The column that is known to hold times, however it writes them."""
    spares_ids: bool
    """Whether the ranges of a column that numbers the rows are left out."""
    grouping: Grouping
    """It has the ranges of any columns that the user has cut."""

    def features(self, name: str, column: pa.Array) -> Iterator[CodedFeature]:
        """Yield the ways to slice a column, or raise if its values cannot be compared."""
        if ranges := self.grouping.ranges_of(name):
            feature = Feature.in_ranges(name, ranges)
            yield CodedFeature(feature, feature.read(self._raw_batch(column), FEATURE), True)
            return
        if (seconds := self._times(name, column)) is not None:
            if not np.isnan(seconds).all():
                days = _days(name, seconds[~np.isnan(seconds)], self.zone)
                yield CodedFeature(days, days.codes_of([], seconds), False)
            return
        numbers = self._numbers(column)
        if numbers is None:
            yield self._values(name, column, _MOST_VALUES, holds_numbers=False)
            return
        is_known = ~np.isnan(numbers)
        ascending = np.sort(numbers[is_known])
        has_repeats = (ascending[FEWEST_ROWS - 1 :] == ascending[: 1 - FEWEST_ROWS]).any()
        if has_repeats or not is_known.all():
            tidy = column if is_known.all() else null_where(pa.array(~is_known), column)
            most = _MOST_VALUES if _are_whole(ascending) else _MOST_MEASUREMENTS
            yield self._values(name, tidy, most, holds_numbers=True)
        if self.spares_ids and _numbers_the_rows(name, numbers[is_known], ascending):
            return
        if len(cuts := _cuts(ascending[np.isfinite(ascending)])) > 1:
            feature = Feature.between(name, cuts)
            yield CodedFeature(feature, feature.codes_of([], numbers), True)

    def _raw_batch(self, column: pa.Array) -> RawBatch:
        context = ReadContext("The sample", ReadRequest({}), self.log)
        context.notation.mark = self.decimal_mark
        return context.raw_batch({FEATURE: column}, range(len(column)))

    def _times(self, name: str, column: pa.Array) -> Floats | None:
        kind = column.type
        is_time = name == self.time or pa.types.is_timestamp(kind) or pa.types.is_date(kind)
        if not is_time and is_text(column):
            is_time = pc.any(pc.match_substring_regex(_head(column), _HAS_A_YEAR)).as_py()
        return self._figures(column, self.zone) if is_time else None

    def _numbers(self, column: pa.Array) -> Floats | None:
        kind = column.type
        may_be_numbers = is_text(column) or pa.types.is_integer(kind) or pa.types.is_floating(kind)
        return self._figures(column, None) if may_be_numbers else None

    def _figures(self, column: pa.Array, zone: tzinfo | None) -> Floats | None:
        with suppress(InputError):
            if is_text(column):
                figures_in(self._raw_batch(_head(column)), FEATURE, zone)
            return figures_in(self._raw_batch(column), FEATURE, zone)
        return None

    def _values(
        self, name: str, column: pa.Array, most: int, *, holds_numbers: bool
    ) -> CodedFeature:
        """Only common values become keys, as Python would take long over a column of ids."""
        encoded = pc.dictionary_encode(column, null_encoding="encode")
        spellings = encoded.indices.to_numpy()
        counts = np.bincount(spellings)
        common = np.flatnonzero(counts >= FEWEST_ROWS)
        common = common[np.argsort(-counts[common], kind="stable")[:most]]
        keys, places = keys_in(self._raw_batch(encoded.dictionary.take(common)), FEATURE)
        feature = Feature(name, [*sorted(set(keys) - {OTHER}, key=in_order), OTHER])
        codes = np.full(len(counts), feature.size - 1, np.uint16)
        codes[common] = feature.codes_of(keys, np.empty(0)).take(places)
        are_truths = all(isinstance(key, bool | None) for key in keys)
        return CodedFeature(feature, codes.take(spellings), holds_numbers or are_truths)


def _head(text: pa.Array) -> pa.Array:
    """Return the first cells, or if those are all empty, the first that are not."""
    head = text[:_FIRST_LOOK]
    return text.filter(~is_missing(text))[:_FIRST_LOOK] if is_missing(head).all() else head


def _numbers_the_rows(name: str, numbers: Floats, ascending: Floats) -> bool:
    """Say whether numbers are ids, whose order is only that in which the rows were written."""
    if _NAME_OF_AN_ID.search(name):
        return True
    if len(ascending) < 2 or (ascending[1:] == ascending[:-1]).any() or not _are_whole(ascending):
        return False
    pairs = len(ascending) ** 2 / 2
    would_repeat = pairs > _SURE_REPEATS * (ascending.item(-1) - ascending.item(0))
    return would_repeat or np.array_equal(numbers, ascending)


def _are_whole(numbers: Floats) -> bool:
    return bool((numbers == np.floor(numbers)).all())


def _cuts(ascending: Floats) -> Floats:
    """Return a round number between each two quantiles, or each two of a few numbers."""
    ends = ascending[np.append(True, ascending[1:] != ascending[:-1])[: len(ascending)]]
    if len(ends) > _MOST_PLAIN_NUMBERS:
        ends = ascending[(_QUANTILES * len(ascending)).astype(np.intp)]
    return np.unique([_roundest(low, high) for low, high in pairwise(ends)])


def _roundest(low: np.floating, high: np.floating) -> float:
    """Return the number with the fewest digits that is above `low`, and at most `high`.

    >>> _roundest(*np.array([431.0, 612.0])), _roundest(*np.array([0.11, 0.14], np.float32))
    (500.0, 0.14)
    """
    lowest, highest = Decimal(str(low)), Decimal(str(high))
    power = max(abs(lowest), abs(highest)).adjusted() + 1
    for exponent in range(power, power - 14, -1):  # A float holds 15 digits for certain.
        for step in (Decimal(10) ** exponent, Decimal(10) ** exponent / 2):
            cut = (highest / step).to_integral_value(ROUND_FLOOR) * step
            if cut > lowest or cut == highest:
                return float(cut) + 0.0
    return float(f"{high:.15g}")


def _days(name: str, seconds: Floats, zone: tzinfo) -> Feature:
    """Return the feature whose levels are runs of the zone's days."""
    # Only a few times of each day are needed, as clocks differ by whole quarters of an hour.
    seconds = np.unique(np.floor(seconds / OFFSET_GRAIN)) * OFFSET_GRAIN
    in_utc = np.unique(np.floor(seconds / DAY))
    if len(in_utc) > _MOST_DAYS:
        in_utc = np.quantile(in_utc, np.linspace(0, 1, _LONG_RUN_ENDS), method="lower")
    # A zone's day may start on the day before that of UTC, and end on the day after.
    numbers = np.unique(np.add.outer(in_utc, [-1, 0, 1, 2])).tolist()
    midnights = np.unique([_midnight(number, zone) for number in numbers])
    is_used = np.zeros(len(midnights), bool)
    before = np.unique(midnights.searchsorted(seconds, "right")) - 1
    is_used[before] = is_used[before + 1] = True
    cuts = midnights[is_used]

    size = len(cuts) + 1
    spans = {
        (start, end)
        for start in range(1, size - 1)
        for end in range(start + 1, min(start + _LONGEST_RUN + 1, size))
    }
    inner = np.unique(np.linspace(2, size - 2, _LONG_RUN_ENDS).astype(int)).tolist()
    spans.update(combinations(inner, 2) if size > 3 else ())
    spans.update(span for day in range(2, size - 1) for span in [(0, day), (day, size)])
    # Of runs with the same rows the first is named, and that is to be the shortest.
    ordered = sorted(spans, key=lambda span: (span[1] - span[0], span))
    levels: list[Key] = [*ordered, None]
    return Feature(name, levels, cuts, np.array([*ordered, (size, size + 1)]), zone)


def _midnight(day: float, zone: tzinfo) -> float:
    return datetime.combine(_EPOCH + timedelta(day), time(), zone).timestamp()
