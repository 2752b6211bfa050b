"""Numbers written as text: decimal and thousands marks, percentages, money, and nulls."""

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

_SPACES = "' \u00a0\u202f\u2019"
_THOUSANDS = {".": f"[,{_SPACES}]", ",": f"[.{_SPACES}]"}
_NUMBER = {
    mark: rf"^[+-]?((\d+|[1-9]\d{{0,2}}({thousands}\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
    r"(e[+-]?\d+|\pZ?%)?$|^[+-]?inf(inity)?$"
    for mark, thousands in _THOUSANDS.items()
}
_INTEGER = r"^[+-]?\d{1,300}$"
_CURRENCY = r"^([+-]?)\p{Sc}\pZ*([^\p{Sc}]+)$|^([^\p{Sc}]+?)\pZ*\p{Sc}$"


@dataclass
class Notation:
    """How one source writes its numbers. The first number that shows it settles the mark."""

    mark: str | None
    look_ahead: Callable[[Role], Iterator[pa.Array]]
    commas_likely: bool = False
    """Set for a file whose delimiter suggests decimal commas, so that 1.234 is in doubt too."""
    currencies: dict[Role, str] = field(default_factory=dict)
    """The first currency sign in each role's column, in this source or an earlier one."""

    def __post_init__(self) -> None:
        self._given = self.mark
        self._money_marks: dict[Role, str] = {}

    def read(self, text: pa.Array, role: Role) -> Array:
        """Return text as float64, with NaN for a missing value.

        If some of it is no number, or an integer that float64 may not hold, return objects in
        place of floats: whether that is an error depends on whether its row is ignored.
        """
        if self.mark is None:
            self.mark = self._mark_in(text, role)
        if self._money_marks.get(role, self.mark) != ",":
            with suppress(pa.ArrowInvalid):
                return _parsed(text)
        tidy = _tidied(text)
        mark = self._mark_of_money(text, tidy, role) or self.mark or "."
        is_no_number = pc.invert(pc.match_substring_regex(tidy, _NUMBER[mark]))
        self._require_one_currency(null_where(is_no_number, text), role)
        plain = pc.replace_substring_regex(null_where(is_no_number, tidy), _THOUSANDS[mark], "")
        numbers = _parsed(pc.replace_substring(pc.replace_substring(plain, ",", "."), "%", "e-2"))
        invalid = pc.and_not(is_no_number, pc.is_in(tidy, pa.array(NULLS)))
        return _overlaid(numbers, invalid, text, str)

    def note_plain_point(self) -> None:
        """Settle the mark as `read` would, on seeing numbers that have a point and no comma."""
        if self.mark is None and not self.commas_likely:
            self.mark = "."

    def if_plain(self, text: pa.Array) -> pa.Array:
        """Return text as floats if `read` would do no more than cast it, and otherwise as it is."""
        floats = plain_floats(text) if self.mark == "." else None
        return text if floats is None else floats

    def _require_one_currency(self, text: pa.Array, role: Role) -> None:
        signs = pc.struct_field(pc.extract_regex(text, r"(?P<sign>\p{Sc})"), "sign")
        for sign in pc.unique(signs.drop_null()).to_pylist():
            if sign != (first := self.currencies.setdefault(role, sign)):
                row, fault = (
                    pc.index(signs, sign).as_py(),
                    f"is not in {first}, as earlier rows are",
                )
                remedy = "Convert the column to one currency, or choose rows with `where=`."
                raise RowError(role, row, text[row].as_py(), fault, remedy)

    def _mark_in(self, text: pa.Array, role: Role) -> str | None:
        has_point, has_comma = (_any(pc.match_substring(text, mark)) for mark in ".,")
        if not has_comma and not (has_point and self.commas_likely):
            return "." if has_point else None
        tidy = _tidied(text)
        if mark := _mark_shown(tidy):
            return mark
        # What is left looks like 1,234 or 1.234.
        doubtful = pc.match_substring_regex(tidy, "[.,]" if self.commas_likely else ",")
        return self._settled(text, tidy, doubtful, role) or ("." if has_point else None)

    def _mark_of_money(self, text: pa.Array, tidy: pa.Array, role: Role) -> str | None:
        """Return the mark of a column with currency signs, which need not be that of its file.

        Money seldom has three decimals, so `1.200 €` is 1.2 only where its own column shows that.
        """
        if role not in self._money_marks and _any(pc.match_substring_regex(text, r"\p{Sc}")):
            doubtful = pc.match_substring(tidy, self.mark or ".")
            if (
                mark := self._given
                or _mark_shown(tidy)
                or self._settled(text, tidy, doubtful, role)
            ):
                self._money_marks[role] = mark
        return self._money_marks.get(role)

    def _settled(
        self, text: pa.Array, tidy: pa.Array, doubtful: pa.Array, role: Role
    ) -> str | None:
        """Return the mark that a later row shows, if some number is in doubt, or else raise."""
        is_number = pc.match_substring_regex(tidy, _NUMBER["."])
        if (row := pc.index(pc.and_(is_number, doubtful), True).as_py()) < 0:
            return None
        if mark := next(filter(None, map(_mark_shown, map(_tidied, self.look_ahead(role)))), None):
            return mark
        fault = "could have a decimal mark or a thousands mark"
        remedy = 'Name the decimal mark with `decimal=","` or `decimal="."`.'
        raise RowError(role, row, text[row].as_py(), fault, remedy)


def plain_floats(text: pa.Array) -> pa.Array | None:
    """Return text as floats, if all of it is finite numbers that a cast reads without loss."""
    with suppress(pa.ArrowInvalid):
        floats = text.cast(pa.float64())
        if np.all(np.abs(floats.to_numpy(zero_copy_only=False)) < EXACT_INTEGERS):
            return floats
    return None


def _mark_shown(tidy: pa.Array) -> str | None:
    by_point, by_comma = (pc.match_substring_regex(tidy, _NUMBER[mark]) for mark in ".,")
    telling = pc.index(pc.xor(by_point, by_comma), True).as_py()
    return None if telling < 0 else "." if by_point[telling].as_py() else ","


def _tidied(text: pa.Array) -> pa.Array:
    # Weka puts a star before the probability of the class that it predicts.
    bare = pc.replace_substring_regex(pc.utf8_trim_whitespace(text), r"^\*(\d)", r"\1")
    signed = pc.replace_substring(pc.ascii_lower(bare), "\u2212", "-")
    return pc.replace_substring_regex(signed, _CURRENCY, r"\1\2\3")


def _parsed(text: pa.Array) -> Array:
    floats: Array = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    large = np.abs(floats) >= EXACT_INTEGERS
    if not large.any():
        return floats
    return _overlaid(floats, pc.and_(large, pc.match_substring_regex(text, _INTEGER)), text, int)


def _overlaid(numbers: Array, where: pa.Array, text: pa.Array, kind: type) -> Array:
    """Return `numbers` with some rows replaced by their text, as Python objects of a kind."""
    rows = pc.indices_nonzero(where)
    if len(rows):
        numbers = numbers.astype(object)
        numbers[rows.to_numpy()] = np.array(list(map(kind, text.take(rows).to_pylist())), object)
    return numbers


def _any(mask: pa.Array) -> bool:
    return bool(pc.any(mask).as_py())
