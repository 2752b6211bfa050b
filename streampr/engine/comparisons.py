"""The leaves of a filter: conditions on values, which mean the same in every format of log.

`where.py` makes them from SQL, and `conditions.py` has the protocol that they follow. Text files
have no types, so a comparison takes its type from its literal: a number, a time or text. A null
passes no comparison, as in SQL.
"""

import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.columns.labels import as_number_if_any, meaning
from streampr.columns.times import instants, is_missing, unreadable_time
from streampr.columns.values import as_categorical, as_mask, numbers
from streampr.inputs.arrays import Array, Bools, first
from streampr.inputs.errors import RowError
from streampr.inputs.keys import key_text, parse_key
from streampr.inputs.roles import Role
from streampr.sources.fields import is_text
from streampr.sources.nulls import null_where
from streampr.sources.raw_batches import BOUNDS_ROWS, RawBatch

Constant = float | str
"""A literal of a filter: a number, a time in epoch seconds, or the text of a key."""
OPERATORS: dict[str, Callable[[Array, Array | Constant], Array]] = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
EQUALITIES = ("=", "<>")
"""The operators that need no order. For them, a value of another type is simply unequal."""
MIRRORED = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
"""For each operator, the operator that means the same once the two sides are swapped."""

_PLAIN_WORD = re.compile(r"(?!(?:true|false|-?[\d.]+(?:e.\d+)?)$|\d{4}-)[ -~]+")
"""Matches printable ASCII that is no bool, number or date. Those have several spellings."""
_VISIBLE_ASCII = re.compile("[!-~]")
_NUMBER_OR_DATE = r"^\s*([-+.]?\d[-+\d.,:/%eETZ ]*|[-+]?(?i:inf|infinity)\s*)$"
"""Matches an infinity, or a digit followed only by what numbers, dates and times are written in."""
_PART_OF_DATE = r"\d[-/:]\d"


class TypedValues(NamedTuple):
    """A column, converted to the type that a comparison works in."""

    values: Array
    """A row that cannot be read as a number or a time has NaN."""
    is_present: Bools
    """Which rows are not null."""


@dataclass(frozen=True)
class OnColumn(ABC):
    """A `Condition` on one column."""

    role: Role

    @abstractmethod
    def holds(self, raw_batch: RawBatch, candidates: Bools) -> Bools: ...

    def may_hold(self, bounds: RawBatch) -> bool:
        """Say whether the minimum, the maximum, a possible null or a value between could pass."""
        if self.role not in bounds.columns:  # Nothing is known about the column.
            return True
        minimum, maximum, _null = bounds.columns[self.role]
        try:
            if self.holds(bounds, np.ones(BOUNDS_ROWS, bool)).any():
                return True
            return bool(minimum != maximum) and self._may_hold_between(bounds)
        except RowError:  # Reading the rows will say where the bad value is.
            return True

    def _may_hold_between(self, bounds: RawBatch) -> bool:
        """Say whether a value between the minimum and the maximum could pass, when neither does."""
        return True


@dataclass(frozen=True)
class IsNull(OnColumn):
    """`is null`, or if negated `is not null`."""

    negated: bool

    def holds(self, raw_batch: RawBatch, candidates: Bools) -> Bools:
        is_null = self._null_rows(raw_batch)
        passes = ~is_null if self.negated else is_null
        return np.asarray(candidates & passes)

    def _null_rows(self, raw_batch: RawBatch) -> Bools:
        """Return which rows are null.

        Text such as "NA" and "none" is null among numbers or dates. Among other words it may be a
        value, such as a country's code.
        """
        column = raw_batch.columns[self.role]
        looks_missing = is_missing(column)
        if not (is_text(column) and looks_missing.any()):
            return looks_missing
        suspect_rows = np.flatnonzero(looks_missing)
        keys = _key_texts(column.take(suspect_rows), self.role)
        word_rows = suspect_rows[_is_not_none(keys)]
        if not len(word_rows) or self._column_has_numbers_or_dates(raw_batch):
            return looks_missing
        is_null = looks_missing.copy()
        is_null[word_rows] = False
        return is_null

    def _column_has_numbers_or_dates(self, raw_batch: RawBatch) -> bool:
        """Say whether the column holds numbers or dates. The answer is kept for the whole file.

        This batch decides if it has any value. Otherwise the file's first batch with a value does.
        """
        cache = raw_batch.context.has_figures
        if self.role not in cache:
            this_column = raw_batch.columns[self.role]
            columns = chain([this_column], raw_batch.context.look_ahead(self.role))
            with_values = (column for column in columns if not is_missing(column).all())
            deciding = next(with_values, None)
            cache[self.role] = deciding is not None and _has_only_numbers_or_dates(deciding)
        return cache[self.role]

    def _may_hold_between(self, bounds: RawBatch) -> bool:
        # Text between two other texts may spell a null, as "NA" does.
        return self.negated or is_text(bounds.columns[self.role])


@dataclass(frozen=True)
class Like(OnColumn):
    """`like`, or `ilike` if it ignores case, with a pattern of SQL such as 'DE%'."""

    pattern: str
    ignore_case: bool
    negated: bool

    def holds(self, raw_batch: RawBatch, candidates: Bools) -> Bools:
        column = raw_batch.columns[self.role]
        texts = pa.array(_key_texts(column, self.role), pa.string())
        if is_text(column):  # Match the text as written, since the key of the version "2.0" is 2.
            texts = null_where(texts.is_null(), pc.utf8_trim_whitespace(column))
        matches = pc.match_like(texts, self.pattern, ignore_case=self.ignore_case)
        return candidates & as_mask(pc.invert(matches) if self.negated else matches)


@dataclass(frozen=True)
class LiteralComparison(OnColumn):
    """A column against literals of one type. A subclass converts the column to that type."""

    operator: str
    """A key of `OPERATORS`."""
    literals: Sequence[Constant]
    """One literal. "=" and "<>" may have several, and then stand for `in` and `not in`."""

    @abstractmethod
    def typed_values(self, raw_batch: RawBatch, candidates: Bools) -> TypedValues:
        """Convert the column. Raise if a candidate row has to be ordered, but has another type."""

    def holds(self, raw_batch: RawBatch, candidates: Bools) -> Bools:
        values, is_present = self.typed_values(raw_batch, candidates)
        literals = self.literals
        if values.dtype == np.float32:  # Or the column's 0.7 would lie below a typed 0.7.
            with np.errstate(over="ignore"):
                literals = list(np.array(literals, np.float32))
        candidates = candidates & is_present
        if self.operator in EQUALITIES:
            is_equal = _is_in(values, literals)
            passes = is_equal if self.operator == "=" else ~is_equal
            return np.asarray(candidates & passes)
        [literal] = literals
        with np.errstate(invalid="ignore"):
            return np.asarray(candidates & OPERATORS[self.operator](values, literal), bool)

    def _may_hold_between(self, bounds: RawBatch) -> bool:
        if self.operator == "<>":
            return True
        if is_text(bounds.columns[self.role]):  # Numbers and times do not sort as their text does.
            return True
        values, is_present = self.typed_values(bounds, np.ones(BOUNDS_ROWS, bool))
        minimum, maximum, _null = values
        has_minimum, has_maximum, _ = is_present
        if not (has_minimum and has_maximum and minimum <= maximum):
            return True
        if self.operator != "=":  # An inequality that fails at both ends fails between them.
            return False
        return any(minimum <= literal <= maximum for literal in self.literals)


@dataclass(frozen=True)
class NumberComparison(LiteralComparison):
    """A column against numbers. Bools, and words such as "true" and "no", count as 1 and 0."""

    def typed_values(self, raw_batch: RawBatch, candidates: Bools) -> TypedValues:
        column = raw_batch.columns[self.role]
        values = numbers(raw_batch, self.role)
        is_present = _is_not_nan(values) & as_mask(column.is_valid())
        if values.dtype == bool:
            return TypedValues(values.view(np.uint8), is_present)
        if values.dtype != object:
            return TypedValues(values, is_present)

        # The column has Python's values, among which may be text that is no number.
        meanings = {value: meaning(value) for value in set(values.tolist()) if type(value) is str}
        values = np.array([meanings.get(value, value) for value in values.tolist()], object)
        is_word = np.array([type(value) is str for value in values], bool)
        if self.operator not in EQUALITIES and (is_word & candidates).any():
            row = first(is_word & candidates)
            raise RowError(self.role, row, column[row].as_py(), "is not a number")
        return TypedValues(np.where(is_word | ~is_present, np.nan, values), is_present)


@dataclass(frozen=True)
class TimeComparison(LiteralComparison):
    """A column against times, in epoch seconds."""

    zone: tzinfo
    """The zone of the column's times, where they name none."""

    def typed_values(self, raw_batch: RawBatch, candidates: Bools) -> TypedValues:
        seconds = instants(raw_batch, self.role, self.zone)
        lacks_time = np.isnan(seconds)
        if not lacks_time.any():
            return TypedValues(seconds, is_present=np.ones(raw_batch.rows, bool))
        is_present = ~is_missing(raw_batch.columns[self.role])
        if self.operator not in EQUALITIES:
            is_unreadable = lacks_time & is_present & candidates
            if is_unreadable.any():
                raise unreadable_time(raw_batch, self.role, first(is_unreadable))
        return TypedValues(seconds, is_present)

    def _may_hold_between(self, bounds: RawBatch) -> bool:
        column = bounds.columns[self.role]
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            # A number's unit, such as seconds or milliseconds, is told from its size. So numbers
            # sort as their times do only if they are of about one size.
            minimum, maximum, _null = column.to_pylist()
            if not 0 < maximum < 2 * minimum:
                return True
        return super()._may_hold_between(bounds)


@dataclass(frozen=True)
class TextComparison(LiteralComparison):
    """A column against text. Values are compared as keys of groups, so "7" matches 7 and 7.0."""

    def typed_values(self, raw_batch: RawBatch, candidates: Bools) -> TypedValues:
        texts = _key_texts(raw_batch.columns[self.role], self.role)
        is_present = _is_not_none(texts)
        return TypedValues(np.where(is_present, texts, ""), is_present)

    def holds(self, raw_batch: RawBatch, candidates: Bools) -> Bools:
        column = raw_batch.columns[self.role]
        if self._seeks_plain_words and is_text(column):
            # This is the usual case, and needs no Python for each distinct value.
            trimmed = pc.utf8_trim_whitespace(column)
            return candidates & as_mask(pc.is_in(trimmed, pa.array(self.literals)))
        parsed_literals = list(map(as_number_if_any, self._literal_texts))
        are_numbers = not any(isinstance(literal, str) for literal in parsed_literals)
        if are_numbers and pa.types.is_floating(column.type):
            as_numbers = NumberComparison(self.role, self.operator, parsed_literals)
            return as_numbers.holds(raw_batch, candidates)
        return super().holds(raw_batch, candidates)

    def _may_hold_between(self, bounds: RawBatch) -> bool:
        if not self._seeks_plain_words:
            return True
        minimum, maximum, _null = bounds.columns[self.role].to_pylist()
        if not isinstance(minimum, str):
            return True
        if not (_VISIBLE_ASCII.match(minimum) and _VISIBLE_ASCII.match(str(maximum))):
            return True  # A value may start with a space, which would not be part of its key.
        return any(minimum.rstrip() <= word <= maximum for word in self._literal_texts)

    @property
    def _literal_texts(self) -> list[str]:
        return list(map(str, self.literals))

    @property
    def _seeks_plain_words(self) -> bool:
        """Whether this asks for equality with text that has only one spelling."""
        return self.operator == "=" and all(map(_PLAIN_WORD.fullmatch, self._literal_texts))


@dataclass(frozen=True)
class ColumnComparison:
    """A `Condition` that compares two columns, such as `label <> predicted`."""

    left: Role
    operator: str
    right: Role
    zone: tzinfo
    """The zone of the columns' times, where they name none."""

    def holds(self, raw_batch: RawBatch, candidates: Bools) -> Bools:
        """Compare each row in the first type that both its values can be read as.

        Each row is judged alone, so that a word in one row cannot change how another is compared.
        """
        compare = OPERATORS[self.operator]
        passed = np.zeros(raw_batch.rows, bool)
        undecided = candidates
        for left_converter in self._converters_to_try(raw_batch):
            if not undecided.any():
                break
            right_converter = replace(left_converter, role=self.right)
            left = left_converter.typed_values(raw_batch, undecided)
            right = right_converter.typed_values(raw_batch, undecided)
            undecided = undecided & left.is_present & right.is_present  # A null fails for good.
            is_comparable = undecided & _is_not_nan(left.values) & _is_not_nan(right.values)
            passed[is_comparable] = compare(left.values[is_comparable], right.values[is_comparable])
            undecided = undecided & ~is_comparable
        return passed

    def _converters_to_try(self, raw_batch: RawBatch) -> list[LiteralComparison]:
        """Return a comparison without literals for each type to try on the left side, in order."""
        as_numbers = NumberComparison(self.left, self.operator, literals=())
        as_times = TimeComparison(self.left, self.operator, literals=(), zone=self.zone)
        as_text = TextComparison(self.left, self.operator, literals=())
        columns = raw_batch.columns[self.left], raw_batch.columns[self.right]
        if not any(map(_has_dates, columns)):
            return [as_numbers, as_text]
        # Under an inequality, `as_numbers` would refuse a date as "not a number".
        if self.operator in EQUALITIES and all(map(is_text, columns)):
            return [as_numbers, as_times, as_text]
        return [as_times, as_text]

    def may_hold(self, bounds: RawBatch) -> bool:
        return True


def _key_texts(column: pa.Array, role: Role) -> Array:
    """Return each row's value as the text of a group's key, or as None if it is missing."""
    distinct_values, codes = as_categorical(column, role)
    keys = map(parse_key, distinct_values)
    texts = [None if key is None else key_text(key) for key in keys]
    return np.array(texts, object).take(codes)


def _is_not_none(values: Array) -> Bools:
    return np.asarray(np.not_equal(values, np.array(None)))


def _is_not_nan(values: Array) -> Bools:
    """Return which values are not NaN. Unlike `np.isnan`, this takes text and objects too."""
    return np.asarray(values == values, bool)


def _is_in(values: Array, literals: Sequence[Constant]) -> Bools:
    """Return which values equal any of the literals."""
    if len(literals) == 1:
        return np.asarray(values == literals[0])
    if values.dtype != object and np.array(literals).dtype.kind == values.dtype.kind:
        return np.isin(values, literals)
    # NumPy would cast both sides to one type, which can make unequal values equal.
    is_literal = frozenset(literals).__contains__
    return np.fromiter(map(is_literal, values.tolist()), bool, len(values))


def _has_only_numbers_or_dates(column: pa.Array) -> bool:
    """Say whether a column has no words, other than those that stand for a missing value."""
    if not is_text(column):
        return True
    is_number_or_date = as_mask(pc.match_substring_regex(column, _NUMBER_OR_DATE))
    return bool(np.all(is_number_or_date | is_missing(column)))


def _has_dates(column: pa.Array) -> bool:
    """Say whether a column has a type for times, or any text that looks like a date or a time."""
    if is_text(column):
        return bool(pc.any(pc.match_substring_regex(column, _PART_OF_DATE)).as_py())
    return bool(pa.types.is_temporal(column.type))
