"""Conditions on a row's values, which mean the same whichever way a log stored those values.

Text files have no types, so a comparison takes its type from its literal: a number, a time or text.
A null passes no comparison, as in SQL.
"""

import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from functools import partial
from itertools import chain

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
from streampr.sources.raw_batches import RawBatch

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


@dataclass(frozen=True)
class OnColumn(ABC):
    """A condition on one column."""

    role: Role

    @abstractmethod
    def holds(self, raw_batch: RawBatch, live: Bools) -> Bools: ...

    def may_hold(self, bounds: RawBatch) -> bool:
        ends = bounds.columns.get(self.role)
        try:
            if ends is None or self.holds(bounds, np.ones(3, bool)).any():
                return True
            return bool(ends[0] != ends[1]) and self._may_hold_between(bounds)
        except RowError:  # Reading the rows will say where.
            return True

    def _may_hold_between(self, bounds: RawBatch) -> bool:
        """Say whether a value between the least and the greatest could pass, when those do not."""
        return True


@dataclass(frozen=True)
class IsNull(OnColumn):
    negated: bool

    def holds(self, raw_batch: RawBatch, live: Bools) -> Bools:
        column = raw_batch.columns[self.role]
        missing = is_missing(column)
        if is_text(column) and missing.any():
            (rows,) = np.nonzero(missing)
            words = rows[np.not_equal(_texts(column.take(rows), self.role), np.array(None))]
            if len(words) and not self._has_figures(raw_batch):
                missing = missing.copy()
                missing[words] = False
        return np.asarray(live & (missing != self.negated))

    def _has_figures(self, raw_batch: RawBatch) -> bool:
        """Say whether "NA" and "none" stand among numbers or dates, and so are not just words."""
        columns = chain([raw_batch.columns[self.role]], raw_batch.context.look_ahead(self.role))
        known = raw_batch.context.has_figures
        if self.role not in known:
            filled = (column for column in columns if not is_missing(column).all())
            known[self.role] = next(map(_are_figures, filled), False)
        return known[self.role]

    def _may_hold_between(self, bounds: RawBatch) -> bool:
        return self.negated or is_text(bounds.columns[self.role])


@dataclass(frozen=True)
class Like(OnColumn):
    pattern: str
    ignore_case: bool
    negated: bool

    def holds(self, raw_batch: RawBatch, live: Bools) -> Bools:
        column = raw_batch.columns[self.role]
        texts = pa.array(_texts(column, self.role), pa.string())
        if is_text(column):  # As it is written: the key of the version "2.0" is 2.
            texts = null_where(texts.is_null(), pc.utf8_trim_whitespace(column))
        matches = pc.match_like(texts, self.pattern, ignore_case=self.ignore_case)
        return live & as_mask(pc.invert(matches) if self.negated else matches)


@dataclass(frozen=True)
class LiteralComparison(OnColumn):
    """A column against a literal. "=" and "<>" take several, and so stand for "in" and "not in"."""

    operator: str
    literals: Sequence[Constant]

    @abstractmethod
    def values(self, raw_batch: RawBatch, live: Bools) -> tuple[Array, Bools]:
        """Return the column as what the literals are, and which rows are not null."""

    def holds(self, raw_batch: RawBatch, live: Bools) -> Bools:
        values, known = self.values(raw_batch, live)
        literals = self.literals
        if values.dtype == np.float32:  # Or its 0.7 would lie below the 0.7 that was typed.
            with np.errstate(over="ignore"):
                literals = list(np.array(literals, np.float32))
        live = live & known
        if self.operator in EQUALITIES:
            equal = values == literals[0] if len(literals) == 1 else _is_in(values, literals)
            return np.asarray(live & (equal == (self.operator == "=")))
        with np.errstate(invalid="ignore"):
            return np.asarray(live & OPERATORS[self.operator](values, literals[0]), bool)

    def _may_hold_between(self, bounds: RawBatch) -> bool:
        if is_text(bounds.columns[self.role]) or self.operator == "<>":
            return True  # Numbers and times do not sort as their text does.
        (low, high, _), known = self.values(bounds, np.ones(3, bool))
        if not (known[:2].all() and low <= high):
            return True
        return self.operator == "=" and any(low <= each <= high for each in self.literals)


@dataclass(frozen=True)
class NumberComparison(LiteralComparison):
    def values(self, raw_batch: RawBatch, live: Bools) -> tuple[Array, Bools]:
        values = numbers(raw_batch, self.role)
        known = np.asarray(values == values, bool) & as_mask(
            raw_batch.columns[self.role].is_valid()
        )
        if values.dtype != object:
            return values.view(np.uint8) if values.dtype == bool else values, known
        meanings = {value: meaning(value) for value in set(values.tolist()) if type(value) is str}
        values = np.array([meanings.get(value, value) for value in values.tolist()], object)
        words = np.array([type(value) is str for value in values], bool)
        if self.operator not in EQUALITIES and (words & live).any():
            row = first(words & live)
            raise RowError(
                self.role, row, raw_batch.columns[self.role][row].as_py(), "is not a number"
            )
        return np.where(words | ~known, np.nan, values), known


@dataclass(frozen=True)
class TimeComparison(LiteralComparison):
    zone: tzinfo

    def values(self, raw_batch: RawBatch, live: Bools) -> tuple[Array, Bools]:
        seconds, known = instants(raw_batch, self.role, self.zone), np.ones(raw_batch.rows, bool)
        if np.isnan(seconds).any():
            known = ~is_missing(raw_batch.columns[self.role])
            if self.operator not in EQUALITIES and (bad := np.isnan(seconds) & known & live).any():
                raise unreadable_time(raw_batch, self.role, first(bad))
        return seconds, known

    def _may_hold_between(self, bounds: RawBatch) -> bool:
        ends = bounds.columns[self.role]
        if pa.types.is_integer(ends.type) or pa.types.is_floating(ends.type):
            low, high, _ = ends.to_pylist()
            if not 0 < high < 2 * low:  # They may be in different units.
                return True
        return super()._may_hold_between(bounds)


@dataclass(frozen=True)
class TextComparison(LiteralComparison):
    """Values are compared as the keys that they would be, so "7" matches 7 and 7.0."""

    def values(self, raw_batch: RawBatch, live: Bools) -> tuple[Array, Bools]:
        texts = _texts(raw_batch.columns[self.role], self.role)
        known = np.not_equal(texts, np.array(None))
        return np.where(known, texts, ""), known

    def holds(self, raw_batch: RawBatch, live: Bools) -> Bools:
        column = raw_batch.columns[self.role]
        if self._seeks_words and is_text(column):  # The usual case needs no Python for each value.
            return live & as_mask(
                pc.is_in(pc.utf8_trim_whitespace(column), pa.array(self.literals))
            )
        values = list(map(as_number_if_any, self._words))
        if pa.types.is_floating(column.type) and not any(isinstance(v, str) for v in values):
            return NumberComparison(self.role, self.operator, values).holds(raw_batch, live)
        return super().holds(raw_batch, live)

    def _may_hold_between(self, bounds: RawBatch) -> bool:
        low, high, _ = bounds.columns[self.role].to_pylist()
        if not self._seeks_words or not all(re.match("[!-~]", str(end)) for end in (low, high)):
            return True  # A value may start with a space, which would not be part of its key.
        return not isinstance(low, str) or any(low.rstrip() <= w <= high for w in self._words)

    @property
    def _words(self) -> list[str]:
        return list(map(str, self.literals))

    @property
    def _seeks_words(self) -> bool:
        """Whether it asks for text that has only one spelling."""
        plain = re.compile(r"(?!(?:true|false|-?[\d.]+(?:e.\d+)?)$|\d{4}-)[ -~]+")
        return self.operator == "=" and all(map(plain.fullmatch, self._words))


@dataclass(frozen=True)
class ColumnComparison:
    roles: tuple[Role, Role]
    operator: str
    zone: tzinfo

    def holds(self, raw_batch: RawBatch, live: Bools) -> Bools:
        """Compare each row as numbers, or else as times, or else as text.

        Each row is judged alone, so that a word in one cannot change how another is compared.
        """
        columns, compare = (
            [raw_batch.columns[role] for role in self.roles],
            OPERATORS[self.operator],
        )
        kinds: list[Callable[..., LiteralComparison]] = []
        if any(map(_are_dates, columns)):
            kinds.append(partial(TimeComparison, zone=self.zone))
        if not kinds or (self.operator in EQUALITIES and all(map(is_text, columns))):
            kinds.insert(0, NumberComparison)
        passed = np.zeros(raw_batch.rows, bool)
        for kind in [*kinds, TextComparison]:
            if live.any():
                sides = (
                    kind(role, self.operator, ()).values(raw_batch, live) for role in self.roles
                )
                (left, has_left), (right, has_right) = sides
                live = live & has_left & has_right
                read = live & np.asarray((left == left) & (right == right), bool)
                passed[read] = compare(left[read], right[read])
                live = live & ~read
        return passed

    def may_hold(self, bounds: RawBatch) -> bool:
        return True


def _texts(column: pa.Array, role: Role) -> Array:
    values, codes = as_categorical(column, role)
    keys = map(parse_key, values)
    return np.array([None if key is None else key_text(key) for key in keys], object).take(codes)


def _is_in(values: Array, literals: Sequence[Constant]) -> Bools:
    if values.dtype != object and np.array(literals).dtype.kind == values.dtype.kind:
        return np.isin(values, literals)
    return np.fromiter(map(frozenset(literals).__contains__, values.tolist()), bool, len(values))


def _are_figures(column: pa.Array) -> bool:
    """Say whether a column holds numbers or dates, and no words."""
    if not is_text(column):
        return True
    figures = pc.match_substring_regex(
        column, r"^\s*([-+.]?\d[-+\d.,:/%eETZ ]*|[-+]?(?i:inf|infinity)\s*)$"
    )
    return bool(np.all(as_mask(figures) | is_missing(column)))


def _are_dates(column: pa.Array) -> bool:
    if is_text(column):
        return bool(pc.any(pc.match_substring_regex(column, r"\d[-/:]\d")).as_py())
    return bool(pa.types.is_temporal(column.type))
