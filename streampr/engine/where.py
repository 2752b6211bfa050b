"""Translates the SQL of `where=` into the conditions of `conditions.py` and `comparisons.py`.

sqlglot parses the text, and nothing in it is run. In sqlglot's tree, a node's left or only operand
is `node.this`, and its right operand is `node.expression`. sqlglot is slow to import, so `Query`
imports this module only if there is a filter.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from datetime import datetime, tzinfo
from typing import NamedTuple

import sqlglot
from sqlglot import exp

from streampr.columns.labels import as_number_if_any
from streampr.engine.comparisons import (
    EQUALITIES,
    MIRRORED,
    ColumnComparison,
    Constant,
    IsNull,
    Like,
    LiteralComparison,
    NumberComparison,
    TextComparison,
    TimeComparison,
)
from streampr.engine.conditions import AllOf, AnyOf, Condition, Where
from streampr.inputs.errors import InputError, shown
from streampr.inputs.keys import key_text, parse_key
from streampr.inputs.roles import ColumnKind, Role
from streampr.inputs.times import DAY_AND_MONTH, parse_time

_OPERATOR_OF_NODE: dict[type, str] = {
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
}
_NEGATED = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_LIKE_A_DATE = re.compile(r"^\d{4}[-/]\d\d?([-/]|$)|[-/. ]\d{4}($|[ ,T])")
"""Finds a year of four digits at the start of a date, as in 2026-01, or at its end."""
_MEANT_AS_DATE = re.compile(rf"{DAY_AND_MONTH}|^\d{{4}}-\d\d-")
"""Finds the start of a date. If such text is no clear time, to order it as text would mislead."""
_ONE_SIDE = frozenset({"this"})
_TWO_SIDES = frozenset({"this", "expression"})
_SUPPORTED_ARGUMENTS: dict[type, Set[str]] = {
    **dict.fromkeys([*_OPERATOR_OF_NODE, exp.And, exp.Or, exp.Dot], _TWO_SIDES),
    **dict.fromkeys([exp.Is, exp.Like, exp.ILike], _TWO_SIDES | {"negate"}),
    **dict.fromkeys([exp.Not, exp.Paren, exp.Neg, exp.Boolean, exp.Null], _ONE_SIDE),
    exp.In: {"this", "expressions"},
    exp.Between: {"this", "low", "high"},
    exp.Column: {"this", "table", "db", "catalog"},
    exp.Bracket: {"this", "expressions"},
    exp.Identifier: {"this", "quoted"},
    exp.Literal: {"this", "is_string"},
    exp.Cast: {"this", "to"},
    exp.DataType: {"this"},
}
"""Each kind of node that is translated, with its arguments that are. All else is refused, so that
no part of a filter is ignored in silence."""
_TIME_TYPES = ("date", "datetime", "timestamp", "timestamptz")
_SYNTAX = (
    "A filter compares columns with values, as in country in ('DE', 'FR') and amount > 50. It has "
    "=, <>, <, <=, >, >=, in, between, like, ilike, is null, is true, and, or and not, and no "
    "casts or functions. Text and times go in single quotes, and a column's name in double quotes "
    "if it is a word of SQL or has spaces."
)


def parse_where(texts: Sequence[str], zone: tzinfo, roles: Mapping[str, Role] = {}) -> Where:
    """Return the filter that a row passes if it meets all of some conditions in SQL.

    Args:
        texts: The conditions.
        zone: The zone of the times that name none, in the conditions and in the log.
        roles: By name, the roles of any columns that the caller reads anyway. Every other column
            gets a new role of the kind `VALUE`.
    """
    translator = _Translator(zone, roles)
    condition = AllOf([translator.parse(text) for text in texts])
    columns = {role: name for name, role in translator.roles.items()}
    return Where(condition=condition, columns=columns, terms=tuple(sorted(translator.terms)))


class _Literal(NamedTuple):
    """A literal of a filter, with the kind of comparison that its type calls for."""

    comparison: type[LiteralComparison]
    value: Constant


class _Translator:
    """Turns SQL into conditions, and collects the columns and the terms that it meets."""

    def __init__(self, zone: tzinfo, roles: Mapping[str, Role]) -> None:
        self.roles = dict(roles)
        """The role of each column, by its name."""
        self.terms: set[str] = set()
        """The parts that `and` joins, as SQL."""
        self._zone = zone

    def parse(self, text: object) -> Condition:
        """Return the condition that a text spells, or raise an `InputError`."""
        try:
            tree = _supported_tree(text)
            self.terms.update(_terms_in(tree))
            return self._translate(tree, negated=False)
        except InputError:  # It is a `ValueError` too, and already says what is wrong.
            raise
        except (sqlglot.errors.SqlglotError, ValueError, RecursionError) as error:
            highlights = [detail["highlight"] for detail in getattr(error, "errors", [])]
            near = f", near {shown(highlights[0])}" if highlights and highlights[0] else ""
            raise InputError(f"The filter {shown(text)} cannot be read{near}.", _SYNTAX) from None

    def _translate(self, node: "exp.Expr", negated: bool) -> Condition:
        """Return the condition that a node stands for or, if `negated`, its opposite."""
        node = _without_parentheses(node)
        if node.args.get("negate"):  # As in `not like`.
            negated = not negated
        # By De Morgan's laws, negation turns "and" into "or", and "or" into "and".
        conjunction = AnyOf if negated else AllOf
        disjunction = AllOf if negated else AnyOf

        if isinstance(node, exp.Not):
            return self._translate(node.this, not negated)
        if isinstance(node, exp.And | exp.Or):
            parts = [self._translate(part, negated) for part in node.flatten()]
            return conjunction(parts) if isinstance(node, exp.And) else disjunction(parts)
        if type(node) in _OPERATOR_OF_NODE:
            operator = _OPERATOR_OF_NODE[type(node)]
            return self._comparison(node.this, operator, [node.expression], negated)
        if isinstance(node, exp.In) and node.expressions:
            return self._comparison(node.this, "=", node.expressions, negated)
        if isinstance(node, exp.Between):
            from_low = self._comparison(node.this, ">=", [node.args["low"]], negated)
            up_to_high = self._comparison(node.this, "<=", [node.args["high"]], negated)
            return conjunction([from_low, up_to_high])
        if isinstance(node, exp.Is):
            return self._translate_is(node, negated)
        if isinstance(node, exp.Like | exp.ILike) and node.expression.is_string:
            return Like(
                role=self._role_of(node.this),
                pattern=node.expression.this,
                ignore_case=isinstance(node, exp.ILike),
                negated=negated,
            )
        # A column by itself holds where it is not 0. `_role_of` refuses any other node.
        return NumberComparison(self._role_of(node), "=" if negated else "<>", literals=[0])

    def _translate_is(self, node: exp.Is, negated: bool) -> Condition:
        """Return the condition for `is null`, `is true` or `is false`, or its opposite."""
        role = self._role_of(node.this)
        if isinstance(node.expression, exp.Null):
            return IsNull(role, negated)
        alternatives = [self._comparison(node.this, "=", [node.expression], negated)]
        if negated:  # `is not true` holds for a null, and `<> true` does not.
            alternatives.append(IsNull(role, negated=False))
        return AnyOf(alternatives)

    def _comparison(
        self, left: "exp.Expr", operator: str, right_sides: "list[exp.Expr]", negated: bool
    ) -> Condition:
        """Return the condition `left operator right`, or its opposite. `in` has several rights."""
        if negated:
            operator = _NEGATED[operator]
        if len(right_sides) == 1 and _column_name(right_sides[0]):
            [right] = right_sides
            if not _column_name(left):  # `5 < amount` is `amount > 5`.
                return self._comparison_with_literals(right, MIRRORED[operator], [left])
            return ColumnComparison(
                left=self._role_of(left),
                operator=operator,
                right=self._role_of(right),
                zone=self._zone,
            )
        return self._comparison_with_literals(left, operator, right_sides)

    def _comparison_with_literals(
        self, column: "exp.Expr", operator: str, literal_nodes: "list[exp.Expr]"
    ) -> Condition:
        """Return a column's comparison with some literals, with a part for each of their types."""
        role = self._role_of(column)
        values_by_comparison = defaultdict(list)
        for node in literal_nodes:
            literal = self._literal(_without_parentheses(node), operator in EQUALITIES)
            values_by_comparison[literal.comparison].append(literal.value)
        parts: list[Condition] = []
        for comparison, values in values_by_comparison.items():
            if comparison is TimeComparison:
                parts.append(TimeComparison(role, operator, values, self._zone))
            else:
                parts.append(comparison(role, operator, values))
        return AnyOf(parts) if operator == "=" else AllOf(parts)

    def _literal(self, node: "exp.Expr", is_equality: bool) -> _Literal:
        """Return the literal that a node spells, or raise if the node is no usable literal."""
        if isinstance(node, exp.Null):
            raise InputError("Nothing in a filter equals null.", "Write is null, or is not null.")
        if isinstance(node, exp.Boolean) or node.is_number:
            number = node.to_py()  # A bool, an int or a Decimal.
            value = int(number) if isinstance(number, int) else float(number)
            return _Literal(NumberComparison, value)
        if isinstance(node, exp.Cast) and node.to.is_type(*_TIME_TYPES) and node.this.is_string:
            return self._typed_time_literal(node)
        if node.is_string:
            return self._quoted_literal(node.name, is_equality)
        raise _unsupported(node)

    def _typed_time_literal(self, node: exp.Cast) -> _Literal:
        """Return a literal such as `date '2026-01-31'`, which sqlglot parses as a cast."""
        time = parse_time(node.name)
        if time is None:
            raise _unclear_time(node.name)
        is_more_than_a_day = time.tzinfo or time.hour or time.minute or time.second
        if node.to.is_type("date") and is_more_than_a_day:
            raise _unsupported(node)  # It would have to be cut down to its day.
        return self._time_literal(time)

    def _quoted_literal(self, text: str, is_equality: bool) -> _Literal:
        """Return quoted text as a number, a time or the text of a key.

        An inequality needs an order, so its text is a number or a time wherever it can be. In an
        equality, text stays text unless it looks like a date.
        """
        if not is_equality:
            number = as_number_if_any(text)
            if not isinstance(number, str):
                return _Literal(NumberComparison, number)
        if not is_equality or _LIKE_A_DATE.search(text):
            time = parse_time(text)
            if time is not None:
                return self._time_literal(time)
        if not is_equality and _MEANT_AS_DATE.search(text):
            raise _unclear_time(text)
        key = parse_key(text)
        if key is None:
            cause = f"{shown(text)} in the filter is how a log writes a missing value."
            raise InputError(cause, "Write is null, or is not null.")
        return _Literal(TextComparison, key_text(key))

    def _time_literal(self, time: datetime) -> _Literal:
        """Return a time in epoch seconds. If it names no zone, it is in the filter's zone."""
        with_zone = time.replace(tzinfo=time.tzinfo or self._zone)
        return _Literal(TimeComparison, with_zone.timestamp())

    def _role_of(self, node: "exp.Expr") -> Role:
        """Return the role of a column, and give it one if it is new. Raise if it is no column."""
        name = _column_name(node)
        if not name:
            raise _unsupported(node)
        return self.roles.setdefault(name, Role(ColumnKind.VALUE, len(self.roles)))


def _supported_tree(text: object) -> "exp.Expr":
    """Parse one expression of SQL, and raise if it has any node that is not translated."""
    statements = sqlglot.parse(text) if isinstance(text, str) else []
    tree = statements[0] if len(statements) == 1 else None
    if tree is None:
        raise ValueError("A filter is the text of one expression.")
    for node in tree.walk():
        arguments = {name for name, argument in node.args.items() if argument}
        supported = _SUPPORTED_ARGUMENTS.get(type(node))
        if supported is None or not arguments <= supported:
            raise _unsupported(node)
    return tree


def _terms_in(tree: "exp.Expr") -> list[str]:
    """Return the SQL of each part that the outermost `and` joins, or else of the whole tree."""
    root = _without_parentheses(tree)
    terms = root.flatten() if isinstance(root, exp.And) else [root]
    return [term.sql(comments=False) for term in terms]


def _column_name(node: "exp.Expr") -> str | None:
    """Return a column's name as `score=` takes it, such as `out.p[1]`, or None for no column."""
    node = _without_parentheses(node)
    if isinstance(node, exp.Column):
        return ".".join(part.name for part in node.parts)
    if not isinstance(node, exp.Dot | exp.Bracket):
        return None
    parent = _column_name(node.this)
    if not parent:
        return None
    if isinstance(node, exp.Dot):
        return f"{parent}.{node.expression.name}"
    indices = ",".join(index.sql() for index in node.expressions)
    return f"{parent}[{indices}]"


def _without_parentheses(node: "exp.Expr") -> "exp.Expr":
    return _without_parentheses(node.this) if isinstance(node, exp.Paren) else node


def _unsupported(node: "exp.Expr") -> InputError:
    """Return the error for valid SQL that a filter does not have."""
    return InputError(f"A filter cannot use {shown(node.sql(dialect='postgres'))}.", _SYNTAX)


def _unclear_time(text: str) -> InputError:
    """Return the error for a literal that was meant as a time, but spells none or several."""
    remedy = "Write it as ISO 8601, such as '2026-01-31' or '2026-01-31T09:30:00Z'."
    return InputError(f"{shown(text)} in the filter is not a time, or could be two.", remedy)
