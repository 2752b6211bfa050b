"""A filter in one spelling for each meaning, by which a state's filter is compared with another.

It is made from the parsed condition, in which `not` has reached the comparisons. So it depends
neither on how the filter was typed nor on the version of the parser.
"""

from collections.abc import Mapping

from streampr.engine.comparisons import (
    ColumnComparison,
    IsNull,
    Like,
    LiteralComparison,
    TimeComparison,
)
from streampr.engine.conditions import AllOf, AnyOf, Condition
from streampr.inputs.roles import Role
from streampr.sources.schema import folded

MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def terms_of(condition: Condition, columns: Mapping[Role, str]) -> tuple[str, ...]:
    """Return the parts that `and` joins, given the column of each role."""
    names = {role: repr(folded(name)) for role, name in columns.items()}
    return tuple(sorted(_parts(condition, "and", names)))


def _parts(condition: Condition, word: str, names: Mapping[Role, str]) -> set[str]:
    """Return the parts of a condition that `word` joins. One that it does not join is one part."""
    joining, parts = _split(condition, names)
    if joining == word or len(parts) == 1:
        return parts
    return {"(" + f" {joining} ".join(sorted(parts)) + ")"}


def _split(condition: Condition, names: Mapping[Role, str]) -> tuple[str, set[str]]:
    if isinstance(condition, AllOf | AnyOf):
        if len(condition.parts) == 1:
            return _split(condition.parts[0], names)
        word = "and" if isinstance(condition, AllOf) else "or"
        return word, {text for part in condition.parts for text in _parts(part, word, names)}
    if isinstance(condition, LiteralComparison):
        kind = "time " if isinstance(condition, TimeComparison) else ""
        start = f"{names[condition.role]} {condition.operator} {kind}"
        word = "or" if condition.operator == "=" else "and"
        return word, {start + _literal(value) for value in condition.literals}
    return "and", {_single(condition, names)}


def _single(condition: Condition, names: Mapping[Role, str]) -> str:
    if isinstance(condition, IsNull):
        return f"{names[condition.role]} is {'not null' if condition.negated else 'null'}"
    if isinstance(condition, Like):
        operator = "ilike" if condition.ignore_case else "like"
        operator = f"not {operator}" if condition.negated else operator
        return f"{names[condition.role]} {operator} {condition.pattern!r}"
    assert isinstance(condition, ColumnComparison)
    left, right = (names[role] for role in condition.roles)
    if left <= right:
        return f"{left} {condition.operator} {right}"
    return f"{right} {MIRRORED.get(condition.operator, condition.operator)} {left}"


def _literal(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return repr(int(value))
    return repr(value)
