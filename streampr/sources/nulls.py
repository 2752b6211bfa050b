"""Missing values: how text spells them, and how a column gets them."""

import pyarrow as pa
import pyarrow.compute as pc

NULLS = ("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "?", "\\n")
"""The spellings of a missing value, in lower case."""


def null_where(condition: pa.Array, array: pa.Array) -> pa.Array:
    """Return `array` with null in the rows where `condition` is true or null."""
    # pyarrow 18's `if_else` garbles a slice of a text array, so it gets a copy.
    return pc.if_else(condition, None, pa.concat_arrays([array]))  # noqa: TID251
