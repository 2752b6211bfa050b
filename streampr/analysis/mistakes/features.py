"""The slices that a sample's columns offer: common values, ranges of numbers, and runs of days.

`patterns.py` calls this for each column. A column of numbers may give two features, one for its
common values and one for its ranges.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import tzinfo
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.analysis.diagnosis.conditions import level_condition
from streampr.analysis.diagnosis.features import Feature, numbers_or_times_in
from streampr.analysis.mistakes.cuts import feature_of_days, round_cuts
from streampr.columns.keys import keys_in
from streampr.columns.times import is_missing
from streampr.inputs.arrays import Array, Floats
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Grouping
from streampr.inputs.roles import FEATURE
from streampr.sources.fields import is_text
from streampr.sources.log import Log
from streampr.sources.nulls import null_where
from streampr.sources.raw_batches import RawBatch, ReadContext, ReadRequest

FEWEST_SAMPLED_ROWS = 5
"""A slice with fewer is not tested. A handful of mistakes is better read as rows."""

_MOST_VALUES = 2000
"""Only a column's commonest values are slices. Each costs time, and makes the test stricter."""
_MOST_FRACTIONAL_VALUES = 30
"""The same, for numbers with fractions. Only a common one, such as a default, means anything."""
_FIRST_LOOK_CELLS = 64
"""If so many cells of text are not numbers or times, reading the others as such would be slow."""
_DATE_WITH_A_YEAR = r"^\D*(\d{4}[-/]\d|\d\d?[-/.]\d\d?[-/.]\d{4})"
"""Matches text that begins like 2026-01-31 or 31.1.2026."""
_NAME_OF_AN_ID = re.compile(r"(^|[\W_])(?i:id|uuid|guid|index|rowid)_*$|[a-z]I[dD]$")
"""Matches names such as id, order_id, __index__ and userId, but not paid."""
_SURE_REPEATS = 5
"""Whole numbers are ids if chance would have made so many pairs of them equal, and none are. That
happens to other numbers with a chance of exp(-5), which is under 1%."""


class CodedFeature(NamedTuple):
    """A feature, with the code of each row of the sample."""

    feature: Feature
    codes: Array
    holds_numbers: bool
    """Whether the column's values are numbers or bools, which a condition need not quote."""

    def condition(self, level: int) -> str:
        """Return the SQL that selects the rows with a level."""
        return level_condition(self.feature, level, holds_numbers=self.holds_numbers)


class FeatureReader(NamedTuple):
    """Reads a sample's columns as a filter would read them in the log."""

    log: Log
    zone: tzinfo
    decimal_mark: str | None
    time_column: str | None
    """The column that is known to hold times, however it writes them."""
    skips_ranges_of_ids: bool
    """Whether a column that only numbers the rows is left uncut."""
    grouping: Grouping
    """It has the ranges of any columns that the user has cut."""

    def features(self, name: str, column: pa.Array) -> Iterator[CodedFeature]:
        """Yield the ways to slice a column, of which there may be none.

        The user's ranges are tried first, and then times, numbers and plain values. A `RowError`
        is raised on iteration if the values cannot be compared.
        """
        ranges = self.grouping.ranges_of(name)
        if ranges:
            feature = Feature.from_ranges(name, ranges)
            codes = feature.read_codes(self._as_raw_batch(column), FEATURE)
            yield CodedFeature(feature, codes, holds_numbers=True)
            return

        seconds = self._as_times(name, column)
        if seconds is not None:
            known_seconds = seconds[~np.isnan(seconds)]
            if len(known_seconds):
                days = feature_of_days(name, known_seconds, self.zone)
                yield CodedFeature(days, days.codes_of_numbers(seconds), holds_numbers=False)
            return

        numbers = self._as_numbers(column)
        if numbers is None:
            yield self._common_values(name, column, _MOST_VALUES, holds_numbers=False)
        else:
            yield from self._features_of_numbers(name, column, numbers)

    def _features_of_numbers(
        self, name: str, column: pa.Array, numbers: Floats
    ) -> Iterator[CodedFeature]:
        """Yield a column's common values, if it has any or lacks some, and then its ranges."""
        is_missing_number = np.isnan(numbers)
        has_missing = is_missing_number.any()
        known = numbers[~is_missing_number]
        ascending = np.sort(known)

        # A value is common if it comes again so many places further on in sorted order.
        distance = FEWEST_SAMPLED_ROWS - 1
        has_common_value = (ascending[distance:] == ascending[:-distance]).any()
        if has_common_value or has_missing:
            if has_missing:  # NaN, and words such as NA, become the one missing value.
                column = null_where(pa.array(is_missing_number), column)
            most_values = _MOST_VALUES if _are_whole(ascending) else _MOST_FRACTIONAL_VALUES
            yield self._common_values(name, column, most_values, holds_numbers=True)

        if self.skips_ranges_of_ids and _are_ids(name, known, ascending):
            return
        cuts = round_cuts(ascending[np.isfinite(ascending)])
        if len(cuts) > 1:  # A column with one cut has about two values, which need no ranges.
            feature = Feature.from_cuts(name, cuts)
            yield CodedFeature(feature, feature.codes_of_numbers(numbers), holds_numbers=True)

    def _common_values(
        self, name: str, column: pa.Array, most_values: int, *, holds_numbers: bool
    ) -> CodedFeature:
        """Return the feature with a level for each of a column's commonest values.

        Arrow finds the distinct *spellings*, of which "1" and "1.0" may be the same value. Only the
        common spellings become keys, as Python would take long over a column of ids.
        """
        encoded = pc.dictionary_encode(column, null_encoding="encode")
        spelling_of_row = encoded.indices.to_numpy()
        counts = np.bincount(spelling_of_row)
        common = np.flatnonzero(counts >= FEWEST_SAMPLED_ROWS)
        common = common[np.argsort(-counts[common], kind="stable")[:most_values]]
        keys, key_of_common = keys_in(self._as_raw_batch(encoded.dictionary.take(common)), FEATURE)

        feature = Feature.from_keys(name, keys)
        code_of_spelling = np.full(len(counts), feature.last_code, np.uint16)
        code_of_spelling[common] = feature.codes_of_keys(keys).take(key_of_common)
        holds_bools = all(isinstance(key, bool | None) for key in keys)
        codes = code_of_spelling.take(spelling_of_row)
        return CodedFeature(feature, codes, holds_numbers=holds_numbers or holds_bools)

    def _as_times(self, name: str, column: pa.Array) -> Floats | None:
        """Return a column in epoch seconds, or None if it does not hold times."""
        has_time_type = pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
        may_be_times = name == self.time_column or has_time_type
        if not may_be_times and is_text(column):
            is_date = pc.match_substring_regex(_first_cells(column), _DATE_WITH_A_YEAR)
            may_be_times = pc.any(is_date).as_py()
        return self._try_to_read(column, self.zone) if may_be_times else None

    def _as_numbers(self, column: pa.Array) -> Floats | None:
        """Return a column as floats, or None if it does not hold numbers."""
        has_number_type = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        may_be_numbers = has_number_type or is_text(column)
        return self._try_to_read(column, zone=None) if may_be_numbers else None

    def _try_to_read(self, column: pa.Array, zone: tzinfo | None) -> Floats | None:
        """Return a column's numbers or, given a zone, its times. None if a value is unreadable."""
        with suppress(InputError):
            if is_text(column):  # Other text fails here, and is spared the slow reading of all.
                numbers_or_times_in(self._as_raw_batch(_first_cells(column)), FEATURE, zone)
            return numbers_or_times_in(self._as_raw_batch(column), FEATURE, zone)
        return None

    def _as_raw_batch(self, column: pa.Array) -> RawBatch:
        """Return a batch with the column as its `FEATURE`, to be read as the log is."""
        context = ReadContext("The sample", ReadRequest({}), self.log)
        context.notation.mark = self.decimal_mark
        return context.raw_batch({FEATURE: column}, range(len(column)))


def _first_cells(text: pa.Array) -> pa.Array:
    """Return the first cells, or if those are all empty, the first that are not."""
    cells = text[:_FIRST_LOOK_CELLS]
    if is_missing(cells).all():
        return text.filter(~is_missing(text))[:_FIRST_LOOK_CELLS]
    return cells


def _are_ids(name: str, numbers: Floats, ascending: Floats) -> bool:
    """Say whether numbers are ids, whose order is only that in which the rows were written.

    They are if their name says so. They also are if they are distinct whole numbers that either
    ascend through the log, or lie too close together to be distinct by chance.
    """
    if _NAME_OF_AN_ID.search(name):
        return True
    if len(ascending) < 2 or (ascending[1:] == ascending[:-1]).any() or not _are_whole(ascending):
        return False
    # As in the birthday problem, each pair is equal with a chance of about 1 / width.
    pair_count = len(ascending) ** 2 / 2
    width = ascending.item(-1) - ascending.item(0)
    would_repeat = pair_count > _SURE_REPEATS * width
    return would_repeat or np.array_equal(numbers, ascending)


def _are_whole(numbers: Floats) -> bool:
    return bool((numbers == np.floor(numbers)).all())
