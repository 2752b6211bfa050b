"""The ids that join a prediction to its label, the same whichever way a log stored them."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.columns.values import as_numpy, coded
from streampr.inputs.arrays import EXACT_INTEGERS, Array
from streampr.inputs.ids import WHOLE_FLOAT
from streampr.inputs.labels import Categorical
from streampr.inputs.roles import Role
from streampr.sources.nulls import NULLS, null_where
from streampr.sources.raw_batches import RawBatch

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
        column = null_where(pc.invert(pc.less(pc.abs(column), float(limit))), column)
        if pc.all(pc.equal(pc.floor(column), column)).as_py():  # Or large ones get an exponent.
            return column.cast(pa.int64()).cast(pa.string())
    text = _respelt(column.cast(pa.string()))
    if (pc.min(pc.binary_length(text)).as_py() or 0) > max(map(len, NULLS)):
        return text
    return null_where(pc.is_in(pc.ascii_lower(text), pa.array(NULLS)), text)


def spans(text: pa.Array) -> tuple[Array, Array]:
    """Return the offsets of strings, from 0, and the bytes that those are offsets into."""
    _, ends, data = text.buffers()
    if not len(text):
        return np.zeros(1, np.int32), np.zeros(0, np.uint8)
    offsets = np.frombuffer(ends, np.int32, len(text) + 1, 4 * text.offset)
    return offsets - offsets[0], np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]


def _respelt(text: pa.Array) -> pa.Array:
    """Return each id in its one spelling. A look at the bytes spares most logs every step."""
    data = spans(text)[1].view(np.int8)
    least, has_point = data.min(initial=127), np.any(data == ord("."))
    if least <= ord(" "):  # So is every byte that is not ASCII.
        text = pc.utf8_trim_whitespace(text)
    # As in a sample, lest it be taken for a formula.
    if least <= ord("'") and pc.any(pc.starts_with(text, "'")).as_py():
        text = pc.replace_substring_regex(text, r"^'([=+\-@])", r"\1")
    if has_point or (least <= ord("+") and np.any(data == ord("+"))):  # R writes 1e+05.
        found = pc.match_substring_regex(text, _EXPONENT).fill_null(False)
        spelt = pa.array(map(_spelt_out, text.filter(found).to_pylist()), pa.string())
        text = pc.replace_with_mask(text, found, spelt)
    if has_point and pc.any(pc.match_substring(text, ".0")).as_py():
        text = pc.replace_substring_regex(text, WHOLE_FLOAT, r"\1")
    return text


def _spelt_out(text: str) -> str | None:
    """Return an id's digits, or None where a spreadsheet or C's %g has rounded some of them off."""
    number = Decimal(text)
    _, digits, exponent = number.as_tuple()
    is_rounded = len(digits) == _ROUNDED_DIGITS or ("E+" in text and number.adjusted() > 10)
    if (is_rounded and int(exponent) > 0) or abs(number) >= EXACT_INTEGERS:
        return None
    return text if number % 1 else str(int(number))


def units_in(raw_batch: RawBatch, role: Role) -> Array | Categorical[object]:
    column = raw_batch.columns[role]
    if pa.types.is_integer(column.type) and not column.null_count:
        return as_numpy(column)
    return coded(column if pa.types.is_nested(column.type) else id_texts(column), role)
