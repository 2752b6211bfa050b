"""Spells a filter canonically, so that a state's filter can be compared with another filter.

A *term* is one of the parts that `and` joins. Terms are made from the parsed condition, in which
`not` has been moved into the comparisons. So they depend neither on how the filter was typed nor on
the version of the parser. `Query` asks for them, and states store them, so their spelling is fixed.
"""

from collections.abc import Mapping
from typing import NamedTuple

from streampr.engine.comparisons import (
    MIRRORED,
    ColumnComparison,
    IsNull,
    Like,
    LiteralComparison,
    TimeComparison,
)
from streampr.engine.conditions import AllOf, AnyOf, Condition
from streampr.inputs.roles import Role
from streampr.sources.schema import folded


class _Junction(NamedTuple):
    """A condition as the texts of its parts, and the word that joins them."""

    connective: str
    """Either "and" or "or". It does not matter if there is only one part."""
    parts: set[str]


def canonical_terms(condition: Condition, columns: Mapping[Role, str]) -> tuple[str, ...]:
    """Return the sorted texts of the parts that `and` joins, given the column of each role."""
    names = {role: repr(folded(name)) for role, name in columns.items()}
    return tuple(sorted(_parts_joined_by("and", condition, names)))


def _parts_joined_by(connective: str, condition: Condition, names: Mapping[Role, str]) -> set[str]:
    """Return the texts that, joined by this connective, mean the condition.

    A condition whose parts are joined by the other connective gives one text, in brackets.
    """
    junction = _as_junction(condition, names)
    if junction.connective == connective or len(junction.parts) == 1:
        return junction.parts
    joined = f" {junction.connective} ".join(sorted(junction.parts))
    return {f"({joined})"}


def _as_junction(condition: Condition, names: Mapping[Role, str]) -> _Junction:
    """Split a condition at its outermost connective. Nested uses of that one are flattened."""
    if isinstance(condition, AllOf | AnyOf):
        if len(condition.parts) == 1:
            return _as_junction(condition.parts[0], names)
        connective = "and" if isinstance(condition, AllOf) else "or"
        parts: set[str] = set()
        for part in condition.parts:
            parts |= _parts_joined_by(connective, part, names)
        return _Junction(connective, parts)
    if isinstance(condition, LiteralComparison):
        # `a in (1, 2)` is `a = 1 or a = 2`, and `a not in (1, 2)` is `a <> 1 and a <> 2`.
        connective = "or" if condition.operator == "=" else "and"
        type_prefix = "time " if isinstance(condition, TimeComparison) else ""
        start = f"{names[condition.role]} {condition.operator} {type_prefix}"
        texts = {start + _literal_text(literal) for literal in condition.literals}
        return _Junction(connective, texts)
    return _Junction("and", {_leaf_text(condition, names)})


def _leaf_text(condition: Condition, names: Mapping[Role, str]) -> str:
    """Return the text of an `IsNull`, a `Like` or a `ColumnComparison`."""
    if isinstance(condition, IsNull):
        operator = "is not null" if condition.negated else "is null"
        return f"{names[condition.role]} {operator}"
    if isinstance(condition, Like):
        operator = "ilike" if condition.ignore_case else "like"
        if condition.negated:
            operator = f"not {operator}"
        return f"{names[condition.role]} {operator} {condition.pattern!r}"
    assert isinstance(condition, ColumnComparison)
    left = names[condition.left]
    right = names[condition.right]
    if left <= right:  # The names go in alphabetical order, so that `b > a` is `a < b`.
        return f"{left} {condition.operator} {right}"
    return f"{right} {MIRRORED[condition.operator]} {left}"


def _literal_text(literal: object) -> str:
    """Return the text of a literal, which is the same for 5 and 5.0."""
    if isinstance(literal, float) and literal.is_integer():
        return repr(int(literal))
    return repr(literal)
