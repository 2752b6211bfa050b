"""A slice as a condition for `where=`, with which a user can select its rows."""

import re
from datetime import datetime, tzinfo

from streampr.analysis.diagnosis.slices import OTHER, Feature, Slice, Slices
from streampr.inputs.keys import Key, key_text
from streampr.inputs.ranges import number_text


def condition_of(part: Slice, slices: Slices) -> str:
    """Return the SQL that holds for the rows of a slice. It is empty for all rows."""
    return " and ".join(term_of(slices.columns[index], level) for index, level in part)


def term_of(column: Feature, level: int, *, holds_numbers: bool = False) -> str:
    """Return the SQL for one level. If a column `holds_numbers`, whole ones need no quotes."""
    name = _identifier(column.name)
    value = column.levels[level]
    if value is None:
        return f"{name} is null"
    if column.cuts is not None:
        limits = zip((">=", "<"), column.limits(level), strict=True)
        return " and ".join(
            f"{name} {sign} {_cut_text(cut, column.zone)}"
            for sign, cut in limits
            if cut is not None
        )
    if holds_numbers and isinstance(value, int):
        return f"{name} = {key_text(value)}"
    if value != OTHER:
        return f"{name} = {_literal(value)}"

    named = [_literal(key) for key in column.levels if key not in (None, OTHER)]
    is_unnamed = f"{name} not in ({', '.join(named)})" if named else f"{name} is not null"
    return is_unnamed if None in column.levels else f"({is_unnamed} or {name} is null)"


def _cut_text(cut: float, zone: tzinfo | None) -> str:
    return number_text(cut) if zone is None else _literal(datetime.fromtimestamp(cut, zone).date())


def _identifier(name: str) -> str:
    from sqlglot import Tokenizer  # Here, as it is slow to load and only a finding needs it.

    if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and name.upper() not in Tokenizer.KEYWORDS:
        return name
    return '"' + name.replace('"', '""') + '"'


def _literal(value: Key) -> str:
    """Write any key as text, which a filter compares in the way that keys are compared."""
    return "'" + key_text(value).replace("'", "''") + "'"
