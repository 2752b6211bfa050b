"""A slice as a condition for `where=`, with which a user can select its rows."""

import re

import numpy as np

from streampr.analysis.diagnosis.slices import OTHER, Feature, Slice, Slices
from streampr.inputs.keys import Key, key_text


def condition_of(part: Slice, slices: Slices) -> str:
    """Return the SQL that holds for the rows of a slice. It is empty for all rows."""
    return " and ".join(_term(slices.columns[index], level) for index, level in part)


def _term(column: Feature, level: int) -> str:
    name = _identifier(column.name)
    value = column.levels[level]
    if value is None:
        return f"{name} is null"
    if column.cuts is not None:
        codes = np.flatnonzero(column.members(level))
        cuts = column.cuts.tolist()
        limits = []
        if codes[0] > 0:
            limits.append(f"{name} >= {cuts[codes[0] - 1]:.15g}")
        if codes[-1] < len(cuts):
            limits.append(f"{name} < {cuts[codes[-1]]:.15g}")
        return " and ".join(limits)
    if value != OTHER:
        return f"{name} = {_literal(value)}"

    named = [_literal(key) for key in column.levels if key not in (None, OTHER)]
    is_unnamed = f"{name} not in ({', '.join(named)})" if named else f"{name} is not null"
    return is_unnamed if None in column.levels else f"({is_unnamed} or {name} is null)"


def _identifier(name: str) -> str:
    from sqlglot import Tokenizer  # Here, as it is slow to load and only a finding needs it.

    if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and name.upper() not in Tokenizer.KEYWORDS:
        return name
    return '"' + name.replace('"', '""') + '"'


def _literal(value: Key) -> str:
    """Write any key as text, which a filter compares in the way that keys are compared."""
    return "'" + key_text(value).replace("'", "''") + "'"
