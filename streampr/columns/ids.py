"""The ids that join a prediction to its label, the same whichever way a log stored them."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.columns.values import as_numpy, coded
from streampr.inputs.arrays import EXACT_INTEGERS, Array
from streampr.inputs.ids import WHOLE_FLOAT
from streampr.inputs.labels import Coded
from streampr.sources.pieces import Piece
from streampr.sources.text.numerals import NULLS

NO_ID = "is missing, or has lost digits by being written as a float"
_EXPONENT = r"^-?\d((\.\d+)?[eE]\+|\.\d+E)\d\d?$"
"""As R, NumPy, Java and spreadsheets write numbers. A hash such as 1e05 does not match."""
_ROUNDED_DIGITS = 6


def ids_in(column: pa.Array) -> pa.Array:
    """Return `id_texts`, except that a column of whole numbers from 0 up is left as it is."""
    if pa.types.is_integer(column.type):
        low, high = pc.min_max(column).as_py().values()
        if (low or 0) >= 0 and (high or 0) < 10**19:
            return column
    return id_texts(column)


def id_texts(column: pa.Array) -> pa.Array:
    """Return ids as text that is the same for 7, "7" and 7.0, and null where there is `NO_ID`."""
    if pa.types.is_floating(column.type):
        limit = EXACT_INTEGERS if column.type == pa.float64() else 2**24
        column = pc.if_else(pc.less(pc.abs(column), float(limit)), column, None)
        if pc.all(pc.equal(pc.floor(column), column)).as_py():  # Or large ones get an exponent.
            return column.cast(pa.int64()).cast(pa.string())
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    if pc.any(pc.starts_with(text, "'")).as_py():  # As in a sample, lest it be taken for a formula.
        text = pc.replace_substring_regex(text, r"^'([=+\-@])", r"\1")
    text = _without_exponents(text)
    if pc.any(pc.match_substring(text, ".0")).as_py():
        text = pc.replace_substring_regex(text, WHOLE_FLOAT, r"\1")
    if (pc.min(pc.binary_length(text)).as_py() or 0) > max(map(len, NULLS)):
        return text
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(NULLS)), None, text)


def _without_exponents(text: pa.Array) -> pa.Array:
    """Spell out ids such as 1e+05, as R writes round numbers."""
    data = np.frombuffer(text.buffers()[2] or b"", np.uint8)
    if not np.any((data == ord("+")) | (data == ord("."))):  # Far quicker than a pattern.
        return text
    found = pc.match_substring_regex(text, _EXPONENT).fill_null(False)
    spelt = pa.array(map(_spelt_out, text.filter(found).to_pylist()), pa.string())
    return pc.replace_with_mask(text, found, spelt)


def _spelt_out(text: str) -> str | None:
    """Return an id's digits, or None where a spreadsheet or C's %g has rounded some of them off."""
    number = Decimal(text)
    _, digits, exponent = number.as_tuple()
    is_rounded = len(digits) == _ROUNDED_DIGITS or ("E+" in text and number.adjusted() > 10)
    if (is_rounded and int(exponent) > 0) or abs(number) >= EXACT_INTEGERS:
        return None
    return text if number % 1 else str(int(number))


def units_in(piece: Piece, role: str) -> Array | Coded:
    column = piece.columns[role]
    if pa.types.is_integer(column.type) and not column.null_count:
        return as_numpy(column)
    return coded(column if pa.types.is_nested(column.type) else id_texts(column), role)
