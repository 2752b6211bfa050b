"""Marks the bytes that are not valid in a file's encoding, and refuses them in a wanted column.

Such bytes do no harm in a column that nobody reads. So text is decoded with the error handler
`MARK_UNDECODED`, and `ReadContext.raw_batch` looks for its mark in the wanted columns alone.
"""

import codecs
import json

import pyarrow as pa
import pyarrow.compute as pc

from streampr.inputs.errors import RowError
from streampr.inputs.roles import Role
from streampr.sources.fields import is_text

UNDECODED = "\uffff"
"""The character that replaces bytes that did not decode. Unicode reserves it for a program's own
use, while the usual replacement character is common in scraped text that decodes well."""
MARK_UNDECODED = "streampr.mark"
"""The name of the codec error handler that writes `UNDECODED`, for the `errors=` of a decoder."""


def _mark_undecoded(error: UnicodeError) -> tuple[str, int]:
    """Return the replacement for the bad bytes, and the offset at which decoding goes on."""
    return UNDECODED, getattr(error, "end", 0)


codecs.register_error(MARK_UNDECODED, _mark_undecoded)


def refuse_undecoded(column: pa.Array, role: Role) -> None:
    """Raise a `RowError` at the first value that holds `UNDECODED`, even in a list or a struct."""
    texts = column
    if pa.types.is_nested(column.type):
        values = column.to_pylist()
        texts = pa.array([json.dumps(value, ensure_ascii=False, default=str) for value in values])
    if not is_text(texts):
        return
    is_marked = pc.match_substring(texts, UNDECODED)
    row = pc.index(is_marked, True).as_py()
    if row >= 0:
        value = texts[row].as_py().replace(UNDECODED, "\N{REPLACEMENT CHARACTER}")
        remedy = 'Name the file\'s encoding, as in `encoding="cp1252"` for Western Windows.'
        raise RowError(role, row, value, "has bytes that did not decode", remedy)
