"""The keys of groups: one for each row, made of one *part* or of a tuple of several.

`as_key` takes a key from Python as it is. `parse_key` takes one from a log, where 7, 7.0 and "7"
are the same key.
"""

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, timezone
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from streampr.inputs.arrays import Array, Indices, as_array, is_null
from streampr.inputs.errors import InputError, shown
from streampr.inputs.labels import Categorical, Value
from streampr.inputs.ranges import Ranges, start_of_range
from streampr.inputs.shapes import per_row

Key: TypeAlias = bool | int | float | str | date | tuple["Key", ...] | None
"""None, a bool, a number, text, a date or a datetime, or a tuple of those."""
SavedKey = bool | int | float | str | Sequence["SavedKey"] | dict[str, str] | None
"""A key as JSON."""

_NO_KEY = frozenset(["", "NaN", "nan", "NaT", "<NA>", "null", "NULL", "\\N"])
"""The spellings of a missing key. There are fewer than for a number, as "NA" may be a name."""
_TRUTHS = {"true": True, "false": False}
_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,18}|-0(?=\.))(\.0+)?")
"""Matches a whole number without leading zeros, perhaps with ".0". Group 1 is the number."""
_NUMERAL = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:")
INTEGER_LIMIT = 10**19
"""A whole number below this, as a key or an id, is a number however it came. A larger one is text.

Every number of 19 digits fits in a uint64, and `_WHOLE` matches no more digits.
"""
_LONGEST_FLOAT32_TEXT = 12
_LARGEST_FLOAT32_FRACTION = 1e7
"""Only a float with more characters, and below this size, may be a float32 that was widened."""


@dataclass(frozen=True)
class Grouping:
    """What the parts of a key stand for: the values of some columns, and then perhaps a period."""

    by: tuple[str, ...] = ()
    time: str | None = None
    every: str | None = None
    timezone: str | None = None
    has_queries: bool = False
    """Whether the last column of `by` is that of the queries, within which rows are ranked."""
    ranges: tuple[Ranges, ...] = ()
    """How some of the columns are cut. The part of a key is then the name of a range."""

    def ranges_of(self, column: str) -> Ranges | None:
        """Return how a column is cut, or None if each of its values is a group."""
        for ranges in self.ranges:
            if ranges.column.casefold() == column.casefold():
                return ranges
        return None

    def require_ranges_of(self, saved: "Grouping", whose: str) -> None:
        """Raise if some saved groups have one of these columns, and cut it in another way."""
        saved_columns = {name.casefold() for name in saved.by}
        for column in self.by:
            if column.casefold() not in saved_columns:
                continue
            saved_ranges = saved.ranges_of(column)
            if _edges(self.ranges_of(column)) == _edges(saved_ranges):
                continue
            if saved_ranges is None:
                cause = f"{whose} has a group for each value of {shown(column)}, and no ranges."
                raise InputError(cause, "Save it with the same `bins=`.")
            cause = f"{whose} has other ranges of {shown(column)}."
            raise InputError(cause, f'Give `bins="{saved_ranges.as_typed()}"`, or save it anew.')

    def to_json(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "ranges"}
        if self.ranges:
            fields["ranges"] = [ranges.to_json() for ranges in self.ranges]
        return fields

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Grouping":
        grouping = Grouping(**saved)
        ranges = tuple(map(Ranges.from_json, saved.get("ranges", ())))
        return replace(grouping, by=tuple(grouping.by), ranges=ranges)

    @property
    def without_queries(self) -> "Grouping":
        """The grouping of the groups that the queries lie in."""
        return replace(self, by=self.by[:-1], has_queries=False) if self.has_queries else self

    def key_without_query(self, key: Key) -> Key:
        """Return the key of the group that a query lies in."""
        parts = parts_of(key)
        query_position = len(self.by) - 1
        return key_of(parts[:query_position] + parts[query_position + 1 :])

    @property
    def names(self) -> list[str]:
        """A name for each part of a key. That of a period is like "time (1d, UTC)"."""
        names = list(self.by)
        if self.every:
            names.append(f"{self.time} ({self.every}, {self.timezone})")
        return names


def _edges(ranges: Ranges | None) -> tuple[float, ...] | None:
    return None if ranges is None else ranges.edges


def keys_of(groups: object, scores: Array) -> Categorical[Key]:
    """Return each row's key, from one key, a column of them, or a tuple or table of parts."""
    if isinstance(groups, list) and groups and isinstance(groups[0], tuple):
        groups = np.fromiter(groups, object, len(groups))
    if hasattr(groups, "columns"):  # A table, which as one array would have one type.
        names = getattr(groups, "column_names", groups.columns)
        parts = [_key_of_each_row(_as_key_array(groups[name]), scores) for name in names]  # type: ignore[index]
        return combined(parts) if len(parts) > 1 else parts[0]
    if isinstance(groups, tuple):
        arrays = list(map(_as_key_array, groups))
        has_single_values = len(arrays) > 1 and all(array.ndim == 0 for array in arrays)
        has_one_for_each_row = len(arrays) in (scores.size, *scores.shape[:1])
        if not arrays or (has_single_values and has_one_for_each_row):
            raise InputError(
                f"The tuple of groups {shown(groups)} could be one key, or a key for each row.",
                "Give a list: of a key for each row or query, or of the one key for all.",
            )
        return combined([_key_of_each_row(array, scores) for array in arrays])
    array = _as_key_array(groups)
    has_a_column_for_each_part = array.ndim == 2 and len(array) == scores.size != array.size
    if has_a_column_for_each_part:
        return combined([_key_of_each_row(column, scores) for column in array.T])
    return _key_of_each_row(array, scores)


def _as_key_array(values: object) -> Array:
    """Return keys as an array, keeping the zone that NumPy would drop from their times."""
    arrow_zone = getattr(getattr(values, "type", None), "tz", None)
    if arrow_zone and hasattr(values, "to_pylist"):
        return np.array(values.to_pylist(), object)
    polars_zone = getattr(getattr(values, "dtype", None), "time_zone", None)
    if polars_zone and hasattr(values, "to_list"):
        return np.array(values.to_list(), object)
    return as_array(values, "groups")


def _key_of_each_row(array: Array, scores: Array) -> Categorical[Key]:
    values, codes = Categorical.of(array, "groups")
    if codes.ndim == 1 and scores.ndim > 1 and len(codes) == len(scores):  # A key for each query.
        codes = codes[:, None]
    keys = [value if type(value) is int else as_key(value) for value in values]
    return Categorical(keys, per_row(codes, "groups", scores))


def combined(parts: Sequence[Categorical[Key]]) -> Categorical[Key]:
    """Return keys that are tuples, with an element from each part."""
    keys: list[Key] = [(value,) for value in parts[0].values]
    codes = parts[0].codes
    for values, part_codes in parts[1:]:
        # A row's key so far and its next part become one number, of which the distinct are kept.
        pair_of_row = codes.astype(np.int64) * len(values) + part_codes
        pairs, codes = np.unique(pair_of_row, return_inverse=True)
        key_codes, value_codes = np.divmod(pairs, len(values))
        keys = [
            (*keys[key_code], values[value_code])
            for key_code, value_code in zip(key_codes.tolist(), value_codes.tolist(), strict=True)
        ]
    return Categorical(keys, codes)


def concatenated(columns: Sequence[Categorical[Value]]) -> Categorical[Value]:
    """Return columns of keys one after another."""
    keys, codes = with_one_list(columns)
    return Categorical(keys, np.concatenate(codes))


def with_one_list(columns: Sequence[Categorical[Value]]) -> tuple[list[Value], list[Array]]:
    """Return the distinct keys of several columns, and each column's codes among those."""
    keys, new_codes_by_column = numbered([column.values for column in columns])
    recoded = []
    for column, new_codes in zip(columns, new_codes_by_column, strict=True):
        if np.array_equal(new_codes, np.arange(len(new_codes))):
            recoded.append(column.codes)
        else:
            recoded.append(new_codes.astype(np.uint32).take(column.codes))
    return keys, recoded


def numbered(lists: Sequence[list[Value]]) -> tuple[list[Value], list[Indices]]:
    """Return the distinct keys of several lists, and where each list's keys are among those."""
    last = lists[-1]
    lists_only_grow = all(map(continues, lists[1:], lists))
    if lists_only_grow and len(set(last)) == len(last):
        return last, [np.arange(len(keys)) for keys in lists]

    index_by_key: dict[Value, int] = {}
    indices_by_list = []
    for keys in lists:
        indices = [index_by_key.setdefault(key, len(index_by_key)) for key in keys]
        indices_by_list.append(np.array(indices, np.intp))
    return list(index_by_key), indices_by_list


def continues(keys: list[Value], earlier: list[Value]) -> bool:
    """Say whether a list begins with an earlier one, as the keys of a log's batches often do."""
    return keys is earlier or keys[: len(earlier)] == earlier


def as_key(value: object) -> Key:
    """Return a key in plain Python types, the same however it was given. NaN becomes None."""
    if isinstance(value, tuple):
        return tuple(map(as_key, value))
    if isinstance(value, np.generic):
        [value] = Categorical.of(np.array([value]), "groups").values
    if is_null(value):
        return None
    if isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str.__str__(value)  # The text itself, also of an enum member.
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return int(value) if value % 1 == 0 else float(value)
    if isinstance(value, datetime):
        return time_as_key(value)
    if isinstance(value, date):
        return value
    if type(value).__module__.startswith("pandas"):  # A Period, or an Interval from `cut`.
        return str(value)
    raise InputError(f"A group's key must be text, a finite number or a date, not {shown(value)}.")


def time_as_key(time: datetime) -> datetime:
    """Return a time with a fixed offset, so that it is the same once saved and loaded."""
    offset = time.utcoffset()
    return datetime.combine(time.date(), time.time(), None if offset is None else timezone(offset))


def parse_key(value: object) -> Key:
    """Return a value of a log as a key that is the same however the log's format spelt it.

    That is None, a bool or an int where the value spells one, and otherwise text. "007" and "1.10"
    stay as they are, and so does "NA", which is also Namibia.

    >>> [parse_key(value) for value in (3.0, "3.0", " TRUE", 2.5, "NaN", "2026-01-31 09:30:00")]
    [3, 3, True, '2.5', None, '2026-01-31T09:30:00']
    """
    if type(value) is int and abs(value) < INTEGER_LIMIT:
        return value
    if is_null(value):
        return None
    text = unicodedata.normalize("NFC", str(value)).strip()
    if text in _NO_KEY:
        return None
    may_be_number_or_time = text[-1].isdigit() or text[-1] == "Z"
    if not may_be_number_or_time:
        return _TRUTHS.get(text.lower(), text)
    if whole := _WHOLE.fullmatch(text):
        return int(whole[1])
    with suppress(ValueError):
        if _ISO_TIME.match(text):
            return datetime.fromisoformat(text).isoformat().removesuffix("T00:00:00")
        if len(text) > _LONGEST_FLOAT32_TEXT:
            return _without_widened_digits(text)
    return text


def _without_widened_digits(text: str) -> str:
    """Return a float32 that was written as a float64 with its own digits, and other numbers as is.

    >>> _without_widened_digits("0.10000000149011612"), _without_widened_digits("0.1234567890123")
    ('0.1', '0.1234567890123')
    """
    number = float(text)
    if repr(number) != text or not abs(number) < _LARGEST_FLOAT32_FRACTION:
        return text
    narrowed = np.float32(number)
    return str(narrowed) if float(narrowed) == number else text


def respelt(key: Key) -> Key:
    """Return a key as a log would give it. The start of a period stays a datetime."""
    if isinstance(key, tuple):
        return tuple(map(respelt, key))
    return key if isinstance(key, datetime) and key.tzinfo else parse_key(key)


def parts_of(key: Key) -> tuple[Key, ...]:
    return key if isinstance(key, tuple) else (key,)


def period_of(key: Key) -> datetime:
    """Return the start of the period of a key that ends in one."""
    start = parts_of(key)[-1]
    assert isinstance(start, datetime)
    return start


def key_of(parts: Sequence[Key]) -> Key:
    """Return the key that has these parts. A key of one part is no tuple."""
    return parts[0] if len(parts) == 1 else tuple(parts)


def in_order(key: Key) -> tuple[Key, ...]:
    """Return what sorts keys of any mix of types, with None last.

    The first item names the kind of key, so that only keys of one kind are compared. Numbers are
    of the kind "0", which sorts first, as are text such as "08", and a range by its lowest number.
    """
    if type(key) is int:
        return ("0", key)
    if isinstance(key, str) and _NUMERAL.fullmatch(key) and not _WHOLE.fullmatch(key):
        return ("0", float(key), key)
    if isinstance(key, str) and " " in key and (start := start_of_range(key)) is not None:
        return ("0", start, key)
    if isinstance(key, tuple):
        return ("tuple", tuple(map(in_order, key)))
    if isinstance(key, datetime):
        return ("datetime", key.tzinfo is None, key)
    if key is None:
        return ("~",)  # It sorts after every letter.
    return ("0" if isinstance(key, Real) else type(key).__name__, key)


def key_text(part: object) -> str:
    """Return one part of a key as people read it."""
    if isinstance(part, date):
        return part.isoformat()
    if isinstance(part, bool):
        return str(part).lower()
    return "(missing)" if part is None else str(part)


def key_to_json(key: Key) -> SavedKey:
    """Return a key as JSON holds it: a tuple as a list, and a date as an object of one field."""
    if isinstance(key, tuple):
        return list(map(key_to_json, key))
    if isinstance(key, date):
        return {"datetime" if isinstance(key, datetime) else "date": key.isoformat()}
    plain: SavedKey = key
    return plain


def key_from_json(saved: object) -> Key:
    if isinstance(saved, list):
        return tuple(map(key_from_json, saved))
    if isinstance(saved, dict):
        [(kind, text)] = saved.items()
        return {"datetime": datetime, "date": date}[kind].fromisoformat(text)
    return as_key(saved)
