"""From the text of `where=` to a condition. sqlglot parses it, and nothing in it is run."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import tzinfo
from functools import partial

import sqlglot
from sqlglot import exp

from streampr.columns.labels import as_number_if_any
from streampr.engine.comparisons import (
    EQUALITIES,
    ColumnComparison,
    Constant,
    IsNull,
    Like,
    NumberComparison,
    TextComparison,
    TimeComparison,
)
from streampr.engine.conditions import AllOf, AnyOf, Condition, Where
from streampr.engine.meaning import MIRRORED
from streampr.inputs.errors import InputError, shown
from streampr.inputs.keys import key_text, parse_key
from streampr.inputs.roles import ColumnKind, Role
from streampr.inputs.times import DAY_AND_MONTH, parse_time

_Comparison = type[NumberComparison] | type[TextComparison]
_SIGNS: dict[type, str] = {
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
}
_NEGATED = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_LIKE_A_DATE = re.compile(r"^\d{4}[-/]\d\d?([-/]|$)|[-/. ]\d{4}($|[ ,T])")
_IMPLEMENTED: dict[type, set[str]] = {
    **dict.fromkeys([*_SIGNS, exp.And, exp.Or, exp.Dot], {"this", "expression"}),  # noqa: RUF024
    **dict.fromkeys([exp.Is, exp.Like, exp.ILike], {"this", "expression", "negate"}),  # noqa: RUF024
    **dict.fromkeys([exp.Not, exp.Paren, exp.Neg, exp.Boolean, exp.Null], {"this"}),  # noqa: RUF024
    exp.In: {"this", "expressions"},
    exp.Between: {"this", "low", "high"},
    exp.Column: {"this", "table", "db", "catalog"},
    exp.Bracket: {"this", "expressions"},
    exp.Identifier: {"this", "quoted"},
    exp.Literal: {"this", "is_string"},
    exp.Cast: {"this", "to"},
    exp.DataType: {"this"},
}
"""Each kind of node that is translated, with the parts of it that are. All else is refused."""
_TIME_TYPES = ("date", "datetime", "timestamp", "timestamptz")
_SYNTAX = (
    "A filter compares columns with values, as in country in ('DE', 'FR') and amount > 50. It has "
    "=, <>, <, <=, >, >=, in, between, like, ilike, is null, is true, and, or and not, and no "
    "casts or functions. Text and times go in single quotes, and a column's name in double quotes "
    "if it is a word of SQL or has spaces."
)


def parse_where(texts: Sequence[str], zone: tzinfo, roles: Mapping[str, Role] = {}) -> Where:
    """Return the condition that holds where all of some texts do.

    `roles` are those of any columns that are read anyway, by their names.
    """
    translator = _Translator(zone, roles)
    condition = AllOf([translator.parsed(text) for text in texts])
    columns = {role: name for name, role in translator.roles.items()}
    return Where(condition, columns, tuple(sorted(translator.terms)))


class _Translator:
    def __init__(self, zone: tzinfo, roles: Mapping[str, Role]) -> None:
        self.roles = dict(roles)
        self.terms: set[str] = set()
        self._zone = zone

    def parsed(self, text: object) -> Condition:
        try:
            [tree] = sqlglot.parse(text) if isinstance(text, str) else [None]
            if tree is None:
                raise ValueError
            for node in tree.walk():
                parts = {name for name, part in node.args.items() if part}
                if type(node) not in _IMPLEMENTED or parts - _IMPLEMENTED[type(node)]:
                    raise _unsupported(node)
            terms = _bare(tree).flatten() if isinstance(_bare(tree), exp.And) else [_bare(tree)]
            self.terms.update(term.sql(comments=False) for term in terms)
            return self.condition(tree, negated=False)
        except InputError:
            raise
        except (sqlglot.errors.SqlglotError, ValueError, RecursionError) as error:
            words = [each["highlight"] for each in getattr(error, "errors", [])]
            near = f", near {shown(words[0])}" if words and words[0] else ""
            raise InputError(f"The filter {shown(text)} cannot be read{near}.", _SYNTAX) from None

    def condition(self, node: "exp.Expr", negated: bool) -> Condition:
        node = _bare(node)
        negated ^= bool(node.args.get("negate"))
        every, some = (AnyOf, AllOf) if negated else (AllOf, AnyOf)
        compared = partial(self._compared, node.this, negated=negated)
        if isinstance(node, exp.Not):
            return self.condition(node.this, not negated)
        if isinstance(node, exp.And | exp.Or):
            parts = [self.condition(part, negated) for part in node.flatten()]
            return every(parts) if isinstance(node, exp.And) else some(parts)
        if type(node) in _SIGNS:
            return compared(_SIGNS[type(node)], [node.expression])
        if isinstance(node, exp.In) and node.expressions:
            return compared("=", node.expressions)
        if isinstance(node, exp.Between):
            return every([compared(">=", [node.args["low"]]), compared("<=", [node.args["high"]])])
        if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
            return IsNull(self._role(node.this), negated)
        if isinstance(node, exp.Is):  # "is not true" holds for a null, and "<> true" does not.
            nulls = [IsNull(self._role(node.this), False)] * negated
            return AnyOf([compared("=", [node.expression]), *nulls])
        if isinstance(node, exp.Like | exp.ILike) and node.expression.is_string:
            pattern, any_case = node.expression.this, isinstance(node, exp.ILike)
            return Like(self._role(node.this), pattern, any_case, negated)
        return NumberComparison(self._role(node), "=" if negated else "<>", [0])

    def _compared(
        self, left: "exp.Expr", sign: str, others: "list[exp.Expr]", negated: bool
    ) -> Condition:
        sign = _NEGATED[sign] if negated else sign
        if len(others) == 1 and _name(others[0]):
            if _name(left):
                return ColumnComparison((self._role(left), self._role(others[0])), sign, self._zone)
            left, sign, others = others[0], MIRRORED.get(sign, sign), [left]
        role, kinds = self._role(left), defaultdict(list)
        for other in others:
            kind, value = self._literal(_bare(other), sign in EQUALITIES)
            kinds[kind].append(value)
        parts = [
            TimeComparison(role, sign, values, self._zone)
            if kind is None
            else kind(role, sign, values)
            for kind, values in kinds.items()
        ]
        return AnyOf(parts) if sign == "=" else AllOf(parts)

    def _literal(self, node: "exp.Expr", is_equality: bool) -> tuple[_Comparison | None, Constant]:
        """Return the kind of comparison that a literal asks for, None for times, and its value."""
        if isinstance(node, exp.Null):
            raise InputError("Nothing in a filter equals null.", "Write is null, or is not null.")
        if isinstance(node, exp.Boolean) or node.is_number:
            value = node.to_py()
            return NumberComparison, int(value) if isinstance(value, int) else float(value)
        dated = isinstance(node, exp.Cast) and node.to.is_type(*_TIME_TYPES)
        if not (node.this if dated else node).is_string:
            raise _unsupported(node)
        text = node.name
        if not (dated or is_equality) and not isinstance(number := as_number_if_any(text), str):
            return NumberComparison, number
        if dated or _LIKE_A_DATE.search(text) or not is_equality:
            if time := parse_time(text):
                is_date = isinstance(node, exp.Cast) and node.to.is_type("date")
                if is_date and (time.tzinfo or any(time.timetuple()[3:6])):
                    raise _unsupported(node)  # It would have to be cut down to its day.
                return None, time.replace(tzinfo=time.tzinfo or self._zone).timestamp()
            if dated or (not is_equality and re.search(rf"{DAY_AND_MONTH}|^\d{{4}}-\d\d-", text)):
                remedy = "Write it as ISO 8601, such as '2026-01-31' or '2026-01-31T09:30:00Z'."
                raise InputError(
                    f"{shown(text)} in the filter is not a time, or could be two.", remedy
                )
        if (key := parse_key(text)) is None:
            cause = f"{shown(text)} in the filter is how a log writes a missing value."
            raise InputError(cause, "Write is null, or is not null.")
        return TextComparison, key_text(key)

    def _role(self, node: "exp.Expr") -> Role:
        if not (name := _name(node)):
            raise _unsupported(node)
        return self.roles.setdefault(name, Role(ColumnKind.VALUE, len(self.roles)))


def _name(node: "exp.Expr") -> str | None:
    """Return a column as `score=` would name it, or None if the node is no column."""
    node = _bare(node)
    if isinstance(node, exp.Column):
        return ".".join(part.name for part in node.parts)
    if isinstance(node, exp.Dot) and (parent := _name(node.this)):
        return f"{parent}.{node.expression.name}"
    if isinstance(node, exp.Bracket) and (parent := _name(node.this)):
        return f"{parent}[{','.join(index.sql() for index in node.expressions)}]"
    return None


def _bare(node: "exp.Expr") -> "exp.Expr":
    return _bare(node.this) if isinstance(node, exp.Paren) else node


def _unsupported(node: "exp.Expr") -> InputError:
    return InputError(f"A filter cannot use {shown(node.sql(dialect='postgres'))}.", _SYNTAX)
