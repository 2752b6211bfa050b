"""How text spells a missing value, and a safe way to put nulls into an Arrow column."""

import pyarrow as pa
import pyarrow.compute as pc

NULLS = ("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "?", "\\n")
"""The spellings of a missing value, in lower case. The last is the backslash and N that database
exports write, not a line end."""


def spells_null(text: pa.Array) -> pa.Array:
    """Return which texts are one of `NULLS`, in any case. Spaces around a text are not ignored."""
    return pc.is_in(pc.ascii_lower(text), pa.array(NULLS))


def null_where(condition: pa.Array, array: pa.Array) -> pa.Array:
    """Return `array` with null in the rows where `condition` is true or null."""
    # pyarrow 18's `if_else` garbles a slice of a text array, so it gets a copy.
    copy = pa.concat_arrays([array])
    return pc.if_else(condition, None, copy)  # noqa: TID251
