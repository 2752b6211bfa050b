"""The key of each row of a log, the same whichever way the log stored its parts."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np
import pyarrow as pa

from streampr.columns.periods import Periods
from streampr.columns.times import is_missing, periods_of
from streampr.columns.values import coded
from streampr.inputs.arrays import Bools, first, is_null
from streampr.inputs.batch import MISSING, Batch
from streampr.inputs.errors import InputError, RowError
from streampr.inputs.keys import Key, combined
from streampr.inputs.labels import Coded
from streampr.sources.pieces import Piece

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_WORDS = {"": None, "true": True, "false": False}


@dataclass(frozen=True)
class Grouping:
    """The columns whose values make a key, followed by the period of a time column."""

    by: tuple[str, ...]
    time: str | None
    periods: Periods | None

    @classmethod
    def of(
        cls,
        by: str | int | Sequence[str | int] | None,
        time: str | int | None,
        every: str | None,
        timezone: str | None,
    ) -> Self | None:
        if (time is None) != (every is None) or (time is None and timezone is not None):
            remedy = "Give both `time=` and `every=`."
            raise InputError("Grouping by time takes a column and a period.", remedy)
        names = tuple(map(str, [by] if isinstance(by, str | int) else by or ()))
        if every is None:
            return cls(names, None, None) if names else None
        return cls(names, str(time), Periods.of(every, timezone))

    @property
    def columns(self) -> dict[str, str]:
        by = {f"group[{index}]": name for index, name in enumerate(self.by)}
        return by if self.time is None else {**by, "time": self.time}

    @property
    def names(self) -> list[str]:
        """What each part of a key stands for."""
        return [*self.by, f"{self.time} ({self.periods.name})"] if self.periods else [*self.by]

    def keys(self, piece: Piece) -> tuple[Coded, Bools]:
        """Return the rows' keys, and which rows lack the time that theirs needs."""
        parts, timeless = [], np.zeros(piece.rows, bool)
        for role in self.columns:
            if self.periods and role == "time":
                values, codes = periods_of(piece.columns[role], self.periods, piece.request)
                timeless = np.array([value is None for value in values]).take(codes)
            else:
                values, codes = keys_in(piece, role)
            parts.append(Coded(values, codes))
        return combined(parts) if len(parts) > 1 else parts[0], timeless


def keys_in(piece: Piece, role: str) -> Coded:
    column = piece.columns[role]
    if pa.types.is_signed_integer(column.type) and len(column) and not column.null_count:
        numbers = column.to_numpy()
        low, high = int(numbers.min()), int(numbers.max())
        if high - low < len(numbers) // 100:  # Few small numbers are their own codes.
            return Coded(list(range(low, high + 1)), np.subtract(numbers, low, dtype=np.intp))
    values, codes = coded(column, role)
    return Coded(list(map(_key, values)), codes)


def refuse_timeless(piece: Piece, timeless: Bools, batch: Batch) -> None:
    """Raise if a row that would be counted has no time."""
    if not timeless.any():
        return
    rows = np.arange(piece.rows) if batch.kept is None else batch.kept
    if timeless[rows].any():
        row = int(rows[first(timeless[rows])])
        value = piece.columns["time"][row : row + 1]
        if is_missing(value)[0]:
            raise RowError("time", row, None, MISSING)
        order = piece.request.date_order
        fault = f"is not a time, with dates read as {order}" if order else "is not a time"
        remedy = "Times may be ISO 8601, such as 2026-01-31T09:30:00Z, or epoch seconds."
        raise RowError("time", row, value.cast("string")[0].as_py(), fault, remedy)


def _key(value: object) -> Key:
    """Return a value as CSV would give it: an int or a bool where it spells one, or else text.

    "007" and "1.10" stay text, and so does "NA", which is also Namibia.
    """
    if type(value) is int and abs(value) < 10**19:
        return value
    if is_null(value):
        return None
    if isinstance(value, float):
        value = repr(value + 0.0).removesuffix(".0")
    text = unicodedata.normalize(
        "NFC", str(value.isoformat() if isinstance(value, date) else value)
    )
    text = text.strip()
    return int(text) if _INTEGER.fullmatch(text) else _WORDS.get(text.lower(), text)
