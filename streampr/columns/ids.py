"""The ids that join a prediction to its label, the same whichever way a log stored them."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.columns.values import as_categorical, as_numpy
from streampr.inputs.arrays import EXACT_INTEGERS, Array
from streampr.inputs.ids import WHOLE_FLOAT
from streampr.inputs.keys import INTEGER_LIMIT
from streampr.inputs.labels import Categorical
from streampr.inputs.roles import Role
from streampr.sources.nulls import NULLS, null_where, spells_null
from streampr.sources.raw_batches import RawBatch

NO_ID = "is missing, or has lost digits by being written as a float"
_EXPONENT = r"^-?\d((\.\d+)?[eE]\+|\.\d+E)\d\d?$"
"""As R, NumPy, Java and spreadsheets write numbers. A hash such as 1e05 does not match."""
_ROUNDED_DIGITS = 6
"""C's %g keeps this many digits, so an id with just so many and an exponent has lost the rest."""
_LARGEST_SPREADSHEET_EXPONENT = 10
"""A spreadsheet writes numbers of more than 11 digits as 1.23457E+11, and so loses digits."""
_EXACT_FLOAT32_INTEGERS = 2**24
"""A float32 holds every whole number below this, as a float64 does below `EXACT_INTEGERS`."""


def ids_in(column: pa.Array) -> pa.Array:
    """Return `id_texts`, except that a column of whole numbers from 0 up is left as it is."""
    if pa.types.is_integer(column.type):
        low, high = pc.min_max(column).as_py().values()
        if (low or 0) >= 0 and (high or 0) < INTEGER_LIMIT:
            return column
    return id_texts(column)


def id_texts(column: pa.Array) -> pa.Array:
    """Return ids as text that is the same for 7, "7" and 7.0, and null where there is `NO_ID`."""
    if pa.types.is_floating(column.type):
        limit = EXACT_INTEGERS if column.type == pa.float64() else _EXACT_FLOAT32_INTEGERS
        is_exact = pc.less(pc.abs(column), float(limit))
        column = null_where(pc.invert(is_exact), column)
        if pc.all(pc.equal(pc.floor(column), column)).as_py():  # Or large ones get an exponent.
            return column.cast(pa.int64()).cast(pa.string())
    text = _in_one_spelling(column.cast(pa.string()))
    shortest_length = pc.min(pc.binary_length(text)).as_py() or 0
    if shortest_length > max(map(len, NULLS)):  # Then no id can spell a missing value.
        return text
    is_missing = spells_null(text)
    return null_where(is_missing, text)


def string_buffers(text: pa.Array) -> tuple[Array, Array]:
    """Return the offsets of strings, from 0, and the bytes that those are offsets into."""
    _, offset_buffer, data_buffer = text.buffers()
    if not len(text):
        return np.zeros(1, np.int32), np.zeros(0, np.uint8)
    offsets = np.frombuffer(offset_buffer, np.int32, count=len(text) + 1, offset=4 * text.offset)
    data = np.frombuffer(data_buffer or b"", np.uint8)
    return offsets - offsets[0], data[offsets[0] : offsets[-1]]


def _in_one_spelling(text: pa.Array) -> pa.Array:
    """Return each id in its one spelling. A look at the bytes spares most logs every step."""
    _, unsigned_bytes = string_buffers(text)
    data = unsigned_bytes.view(np.int8)  # A byte that is not ASCII is then negative.
    lowest_byte = data.min(initial=127)
    has_point = np.any(data == ord("."))

    if lowest_byte <= ord(" "):
        text = pc.utf8_trim_whitespace(text)
    # `sample` puts a quote before an id that a spreadsheet would take for a formula.
    if lowest_byte <= ord("'") and pc.any(pc.starts_with(text, "'")).as_py():
        text = pc.replace_substring_regex(text, r"^'([=+\-@])", r"\1")
    if has_point or (lowest_byte <= ord("+") and np.any(data == ord("+"))):  # R writes 1e+05.
        has_exponent = pc.match_substring_regex(text, _EXPONENT).fill_null(False)
        digits = [_without_exponent(id_text) for id_text in text.filter(has_exponent).to_pylist()]
        text = pc.replace_with_mask(text, has_exponent, pa.array(digits, pa.string()))
    if has_point and pc.any(pc.match_substring(text, ".0")).as_py():
        text = pc.replace_substring_regex(text, WHOLE_FLOAT, r"\1")
    return text


def _without_exponent(text: str) -> str | None:
    """Return an id's digits, or None where a spreadsheet or C's %g has rounded some of them off.

    >>> _without_exponent("1e+05"), _without_exponent("1.23457e+06")
    ('100000', None)
    """
    number = Decimal(text)
    _, digits, exponent = number.as_tuple()
    is_from_spreadsheet = "E+" in text and number.adjusted() > _LARGEST_SPREADSHEET_EXPONENT
    may_be_rounded = len(digits) == _ROUNDED_DIGITS or is_from_spreadsheet
    ends_in_unwritten_zeros = int(exponent) > 0
    if (may_be_rounded and ends_in_unwritten_zeros) or abs(number) >= EXACT_INTEGERS:
        return None
    return text if number % 1 else str(int(number))


def units_in(raw_batch: RawBatch, role: Role) -> Array | Categorical[object]:
    """Return a column of units, which are ids too, as whole numbers or as categories."""
    column = raw_batch.columns[role]
    if pa.types.is_integer(column.type) and not column.null_count:
        return as_numpy(column)
    if not pa.types.is_nested(column.type):  # A nested column is refused in the next step.
        column = id_texts(column)
    return as_categorical(column, role)
