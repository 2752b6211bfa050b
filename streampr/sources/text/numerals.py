"""Reading numbers that are written as text, with thousands marks, percent signs or currencies.

Each source has one `Notation`, through which `columns/values.py` reads its numbers. The hard part
is the *decimal mark*, a point or a comma. A number such as 0,5 or 1,234.5 *shows* the mark, since
it is valid under only one of the two. A number such as 1,234 is *ambiguous*, and is refused unless
the user or some other number in the source says what the mark is.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.inputs.arrays import EXACT_INTEGERS, Array
from streampr.inputs.errors import RowError
from streampr.inputs.roles import Role
from streampr.sources.nulls import NULLS, null_where

_OTHER_THOUSANDS_MARKS = "' \u00a0\u202f\u2019"
"""Spaces and apostrophes, which may separate thousands whatever the decimal mark is."""
_THOUSANDS_MARK = {".": f"[,{_OTHER_THOUSANDS_MARKS}]", ",": f"[.{_OTHER_THOUSANDS_MARKS}]"}
"""For each decimal mark, a pattern that matches a thousands mark."""


def _number_pattern(mark: str) -> str:
    """Return a pattern that matches a whole cell, if it is a number with this decimal mark."""
    whole_part = rf"(\d+|[1-9]\d{{0,2}}({_THOUSANDS_MARK[mark]}\d{{3}})+)"
    digits = rf"({whole_part}([{mark}]\d*)?|[{mark}]\d+)"
    exponent_or_percent = r"(e[+-]?\d+|\pZ?%)"
    infinity = r"inf(inity)?"
    return rf"^[+-]?{digits}{exponent_or_percent}?$|^[+-]?{infinity}$"


_NUMBER = {mark: _number_pattern(mark) for mark in ".,"}
_INTEGER = r"^[+-]?\d{1,300}$"
"""Matches an integer that is within the range of float64, which ends at 309 digits."""
_CURRENCY = r"^([+-]?)\p{Sc}\pZ*([^\p{Sc}]+)$|^([^\p{Sc}]+?)\pZ*\p{Sc}$"
"""Matches a cell with a currency sign at its start or end. The groups hold all but that sign."""


@dataclass
class Notation:
    """How one source writes its numbers. The first number that shows the mark settles it."""

    mark: str | None
    """The decimal mark, "." or ",". It is None until the user or a number says which."""
    look_ahead: Callable[[Role], Iterator[pa.Array]]
    """Yields all the text of a column, so that a later row can settle an ambiguous number."""
    commas_likely: bool = False
    """Whether the file's delimiter suggests decimal commas, so that 1.234 is ambiguous too."""
    currencies: dict[Role, str] = field(default_factory=dict)
    """The first currency sign in each role's column, in this source or an earlier one."""

    def __post_init__(self) -> None:
        self._declared_mark = self.mark
        """The user's `decimal=`, if there is one."""
        self._money_marks: dict[Role, str] = {}
        """The decimal mark of each column with currency signs, which may differ from `mark`."""

    def read(self, text: pa.Array, role: Role) -> Array:
        """Return text as float64, with NaN for a missing value.

        If some cell is no number, or is an integer that float64 may not hold, return an array of
        objects with a str or an int there. Whether that is an error depends on whether its row is
        ignored, which only the caller knows.
        """
        if self.mark is None:
            self.mark = self._detect_mark(text, role)
        if self._money_marks.get(role, self.mark) != ",":
            with suppress(pa.ArrowInvalid):  # Most columns need no more than a cast.
                return _cast_to_numbers(text)

        cleaned = _clean(text)
        mark = self._detect_money_mark(text, cleaned, role) or self.mark or "."
        is_no_number = pc.invert(pc.match_substring_regex(cleaned, _NUMBER[mark]))
        self._require_one_currency(null_where(is_no_number, text), role)

        plain = null_where(is_no_number, cleaned)
        plain = pc.replace_substring_regex(plain, _THOUSANDS_MARK[mark], "")
        plain = pc.replace_substring(plain, ",", ".")
        plain = pc.replace_substring(plain, "%", "e-2")
        numbers = _cast_to_numbers(plain)

        is_missing = pc.is_in(cleaned, pa.array(NULLS))
        is_invalid = pc.and_not(is_no_number, is_missing)
        return _replace_with_objects(numbers, is_invalid, text, str)

    def note_plain_point(self) -> None:
        """Settle the mark as `read` would, on seeing numbers that have a point and no comma."""
        if self.mark is None and not self.commas_likely:
            self.mark = "."

    def cast_if_plain(self, text: pa.Array) -> pa.Array:
        """Return text as floats if `read` would do no more than cast it, and otherwise as it is."""
        if self.mark != ".":
            return text
        floats = plain_floats(text)
        return text if floats is None else floats

    def _require_one_currency(self, text: pa.Array, role: Role) -> None:
        """Raise at a cell whose currency sign is not the first that its column had."""
        signs = pc.struct_field(pc.extract_regex(text, r"(?P<sign>\p{Sc})"), "sign")
        for sign in pc.unique(signs.drop_null()).to_pylist():
            first_sign = self.currencies.setdefault(role, sign)
            if sign != first_sign:
                row = pc.index(signs, sign).as_py()
                fault = f"is not in {first_sign}, as earlier rows are"
                remedy = "Convert the column to one currency, or choose rows with `where=`."
                raise RowError(role, row, text[row].as_py(), fault, remedy)

    def _detect_mark(self, text: pa.Array, role: Role) -> str | None:
        """Return the decimal mark of a column, or None if it has nothing that needs a mark."""
        has_point = _any_true(pc.match_substring(text, "."))
        has_comma = _any_true(pc.match_substring(text, ","))
        default = "." if has_point else None
        may_have_decimal_comma = has_comma or (has_point and self.commas_likely)
        if not may_have_decimal_comma:
            return default
        cleaned = _clean(text)
        if mark := _mark_shown(cleaned):
            return mark
        # Any number with a mark looks like 1,234 or 1.234.
        is_ambiguous = pc.match_substring_regex(cleaned, "[.,]" if self.commas_likely else ",")
        return self._settle_by_later_rows(text, cleaned, is_ambiguous, role) or default

    def _detect_money_mark(self, text: pa.Array, cleaned: pa.Array, role: Role) -> str | None:
        """Return, and remember, the mark of a column with currency signs. None for any other.

        It need not be the mark of the file. Money seldom has three decimals, so `1.200 €` is 1.2
        only where another number in its column shows that.
        """
        if role in self._money_marks:
            return self._money_marks[role]
        if not _any_true(pc.match_substring_regex(text, r"\p{Sc}")):
            return None
        mark = self._declared_mark or _mark_shown(cleaned)
        if not mark:
            is_ambiguous = pc.match_substring(cleaned, self.mark or ".")
            mark = self._settle_by_later_rows(text, cleaned, is_ambiguous, role)
        if mark:
            self._money_marks[role] = mark
        return mark

    def _settle_by_later_rows(
        self, text: pa.Array, cleaned: pa.Array, is_ambiguous: pa.Array, role: Role
    ) -> str | None:
        """Return the mark that the rest of the column shows, or raise if it shows none.

        Return None, without reading on, if none of the cells that `is_ambiguous` marks is a number.
        """
        is_number = pc.match_substring_regex(cleaned, _NUMBER["."])
        row = pc.index(pc.and_(is_number, is_ambiguous), True).as_py()
        if row < 0:
            return None
        for later_text in self.look_ahead(role):
            if mark := _mark_shown(_clean(later_text)):
                return mark
        fault = "could have a decimal mark or a thousands mark"
        remedy = 'Name the decimal mark with `decimal=","` or `decimal="."`.'
        raise RowError(role, row, text[row].as_py(), fault, remedy)


def plain_floats(text: pa.Array) -> pa.Array | None:
    """Return text as floats, if all of it is finite numbers that a cast reads without loss."""
    with suppress(pa.ArrowInvalid):
        floats = text.cast(pa.float64())
        magnitudes = np.abs(floats.to_numpy(zero_copy_only=False))
        if np.all(magnitudes < EXACT_INTEGERS):
            return floats
    return None


def _mark_shown(cleaned: pa.Array) -> str | None:
    """Return the mark of the first number that is valid under only one mark, if there is one."""
    is_valid_with_point = pc.match_substring_regex(cleaned, _NUMBER["."])
    is_valid_with_comma = pc.match_substring_regex(cleaned, _NUMBER[","])
    row = pc.index(pc.xor(is_valid_with_point, is_valid_with_comma), True).as_py()
    if row < 0:
        return None
    return "." if is_valid_with_point[row].as_py() else ","


def _clean(text: pa.Array) -> pa.Array:
    """Return cells trimmed, in lower case, with an ASCII minus, and without a currency sign."""
    text = pc.utf8_trim_whitespace(text)
    # Weka puts a star before the probability of the class that it predicts.
    text = pc.replace_substring_regex(text, r"^\*(\d)", r"\1")
    text = pc.ascii_lower(text)
    text = pc.replace_substring(text, "\u2212", "-")
    return pc.replace_substring_regex(text, _CURRENCY, r"\1\2\3")


def _cast_to_numbers(text: pa.Array) -> Array:
    """Return plain numerals as floats, with Python ints for the integers that floats would round.

    Raise `ArrowInvalid` if some cell is no plain numeral.
    """
    floats: Array = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    is_large = np.abs(floats) >= EXACT_INTEGERS
    if not is_large.any():
        return floats
    is_large_integer = pc.and_(is_large, pc.match_substring_regex(text, _INTEGER))
    return _replace_with_objects(floats, is_large_integer, text, int)


def _replace_with_objects(
    numbers: Array, is_replaced: pa.Array, text: pa.Array, convert: Callable[[str], object]
) -> Array:
    """Return `numbers` with `convert(text)` in the marked rows, as objects if any is marked."""
    rows = pc.indices_nonzero(is_replaced)
    if len(rows):
        replacements = [convert(cell) for cell in text.take(rows).to_pylist()]
        numbers = numbers.astype(object)
        numbers[rows.to_numpy()] = np.array(replacements, object)
    return numbers


def _any_true(flags: pa.Array) -> bool:
    return bool(pc.any(flags).as_py())
