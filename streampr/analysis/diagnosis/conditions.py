"""A slice as SQL for `where=`, with which a user can select its rows.

`diagnose` quotes it with each change, and `mistakes` with each pattern.
"""

import re
from datetime import datetime, tzinfo

from streampr.analysis.diagnosis.features import OTHER, Feature
from streampr.analysis.diagnosis.slices import Slice, Slices
from streampr.inputs.keys import Key, key_text
from streampr.inputs.ranges import number_text


def slice_condition(slice_: Slice, slices: Slices) -> str:
    """Return the SQL that holds for the rows of a slice. It is empty for all rows."""
    return " and ".join(level_condition(slices.columns[index], level) for index, level in slice_)


def level_condition(column: Feature, level: int, *, holds_numbers: bool = False) -> str:
    """Return the SQL that holds for the rows with one level of a column.

    If the column `holds_numbers`, a whole number or a bool is written without quotes.
    """
    name = _identifier(column.name)
    value = column.levels[level]
    if value is None:
        return f"{name} is null"
    if column.cuts is not None:
        return _range_condition(name, column, level)
    if value == OTHER:
        return _rare_values_condition(name, column)
    if holds_numbers and isinstance(value, int):
        return f"{name} = {key_text(value)}"
    return f"{name} = {_literal(value)}"


def _range_condition(name: str, column: Feature, level: int) -> str:
    low, high = column.limits(level)
    terms = []
    if low is not None:
        terms.append(f"{name} >= {_cut_text(low, column.zone)}")
    if high is not None:
        terms.append(f"{name} < {_cut_text(high, column.zone)}")
    return " and ".join(terms)


def _rare_values_condition(name: str, column: Feature) -> str:
    """Return the SQL for the level `OTHER`, which has every value that no other level has."""
    literals = [_literal(key) for key in column.levels if key not in (None, OTHER)]
    is_rare = f"{name} not in ({', '.join(literals)})" if literals else f"{name} is not null"
    if None in column.levels:
        return is_rare
    # Missing values are among the rare ones, and in SQL `not in` does not hold for a null.
    return f"({is_rare} or {name} is null)"


def _cut_text(cut: float, zone: tzinfo | None) -> str:
    """Return a cut as a number or, given a zone, as the date whose midnight it is."""
    if zone is None:
        return number_text(cut)
    return _literal(datetime.fromtimestamp(cut, zone).date())


def _identifier(name: str) -> str:
    """Return a column's name, in double quotes unless SQL can take it as it is."""
    from sqlglot import Tokenizer  # Here, as it is slow to load and only a finding needs it.

    if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and name.upper() not in Tokenizer.KEYWORDS:
        return name
    return '"' + name.replace('"', '""') + '"'


def _literal(value: Key) -> str:
    """Return any key as quoted text, which a filter compares in the way that keys are compared."""
    return "'" + key_text(value).replace("'", "''") + "'"
