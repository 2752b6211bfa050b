"""The ids that join a prediction to its label: 7, 7.0, "7" and " 7.0" are one id."""

import re

WHOLE_FLOAT = r"^(-?[0-9]+)\.0+$"
"""Matches a whole number as it is written from a column of floats. Its group is the id."""


def parse_id(text: str) -> str:
    """Return an id in its one spelling. `columns.ids` does the same for a column of a log."""
    return re.sub(WHOLE_FLOAT, r"\1", text.strip())
