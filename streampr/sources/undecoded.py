"""Bytes that are no text in a file's encoding. They do harm only in a column that is used."""

import codecs
import json

import pyarrow as pa
import pyarrow.compute as pc

from streampr.inputs.errors import RowError
from streampr.inputs.roles import Role
from streampr.sources.fields import is_text

UNDECODED = "\uffff"
"""Stands for such bytes. Unicode reserves it for a program's own use, while the usual replacement
character is common in scraped text that decodes well."""
MARK_UNDECODED = "streampr.mark"
"""The name of the error handler that puts it in."""
codecs.register_error(MARK_UNDECODED, lambda error: (UNDECODED, getattr(error, "end", 0)))


def refuse_undecoded(column: pa.Array, role: Role) -> None:
    """Raise at the first value that has such bytes, in its text or in its lists of text."""
    texts = column
    if pa.types.is_nested(column.type):
        values = column.to_pylist()
        texts = pa.array([json.dumps(value, ensure_ascii=False, default=str) for value in values])
    if not is_text(texts):
        return
    row = pc.index(pc.match_substring(texts, UNDECODED), True).as_py()
    if row >= 0:
        value = texts[row].as_py().replace(UNDECODED, "\ufffd")
        remedy = 'Name the file\'s encoding, as in `encoding="cp1252"` for Western Windows.'
        raise RowError(role, row, value, "has bytes that did not decode", remedy)
