"""A file that is one JSON document, which has to be parsed whole.

Its rows may be laid out in any of the ways that pandas and MLflow write, at the top or under a key.
The table in it is the one that has the wanted columns.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeGuard

from streampr.inputs.errors import InputError, listed
from streampr.sources.cells import JsonObject, JsonValue
from streampr.sources.raw_batches import RawBatch, ReadContext
from streampr.sources.schema import name_of
from streampr.sources.text.blocks import MAX_LINE, Block, is_comment
from streampr.sources.text.jsonlines import paths_in_records, read_json_lines

_COMMENTS = r"(?:\s|(?:#|//|```).*\n)*+"
_OBJECTS = re.compile(_COMMENTS + r'((\[\s*)?\{\s*["}])')
_ARRAY = re.compile(_COMMENTS + r"(\[)")
_REST = re.compile(_COMMENTS)
_VALUE = re.compile(r"\S")
_DECODER = json.JSONDecoder(strict=False)
_DEEPEST = 4
_SAMPLE = 1000


class _Document(NamedTuple):
    keys: tuple[str, ...]
    """Those that it lies under."""
    rows: Sequence[JsonValue]

    def qualified(self) -> "_Document":
        """Return it with each row under its keys, for names such as `test.score`."""
        rows = self.rows
        for key in reversed(self.keys):
            rows = [{key: row} for row in rows]
        return _Document(self.keys, rows)


def is_json(block: str) -> bool:
    """Say whether a file's first block is JSON. Delimited text may start with a bracket too."""
    start = _ARRAY.match(block)
    return bool(_OBJECTS.match(block) or (start and _is_one_value(block, start.start(1))))


def is_document(block: str) -> bool:
    """Say whether the first block of some JSON is more than whole objects, one on each line."""
    start = _OBJECTS.match(block)
    if not start or start[2]:
        return True
    end = block.index("\n", start.start(1)) + 1
    try:
        _DECODER.decode(block[start.start(1) : end])
    except json.JSONDecodeError as error:
        return not error.doc[error.pos :].strip()  # It goes on below.
    except (ValueError, RecursionError):
        return False
    return bool(_REST.fullmatch(block, end))


def _is_one_value(block: str, start: int) -> bool:
    try:
        return bool(_REST.fullmatch(block, _DECODER.raw_decode(block, start)[1]))
    except json.JSONDecodeError as error:
        return not block[error.pos :].strip()
    except (ValueError, RecursionError):
        return False


def read_document(blocks: Iterable[Block], context: ReadContext) -> Iterator[RawBatch]:
    values = _parsed(blocks, context)
    context.unit = "record"
    # There are several where `jq` has printed them, or `cat` has joined them.
    rows = list(_chosen(values[0], context)) if values else []
    if len(values) > 1 and rows == values[:1]:
        rows = values
    else:
        rows += [row for value in values[1:] for row in _chosen(value, context)]
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    yield from read_json_lines([Block(1, lines)], context)


def _parsed(blocks: Iterable[Block], context: ReadContext) -> list[JsonValue]:
    text, values = "", []
    for _, block in blocks:
        text += block
        if len(text) > MAX_LINE:
            cause = f"a JSON document is longer than the limit of {MAX_LINE:,} characters."
            raise context.fault(1, cause, "Save it as JSON Lines, which may be of any length.")
    text = "\n".join("" if is_comment(line) else line for line in text.split("\n"))
    end = 0
    while start := _VALUE.search(text, end):
        try:
            value, end = _DECODER.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            cause = f"the document is not valid JSON ({error.msg}), and may be truncated."
            raise context.fault(error.lineno, cause) from None
        except (ValueError, RecursionError):
            raise context.fault(
                1, "the JSON is nested too deep, or has too long a number."
            ) from None
        values.append(value)
    return values


def _chosen(document: JsonValue, context: ReadContext) -> Sequence[JsonValue]:
    """Return the rows of the one table that has the wanted columns, or else of the most like it."""

    def count_wanted(table: _Document) -> int:
        schema = context.schema(paths_in_records(table.rows[:_SAMPLE]))
        return sum(bool(schema.candidates(role, name)) for role, name in context.wanted.items())

    tables = list(_tables(document, (), context))
    alone = [_Document((), [document])] if isinstance(document, dict) else []
    # A list of scores in one row would also pass for a column.
    ways = [alone, tables] if context.list_roles else [tables, alone]
    for way in [*ways, [table.qualified() for table in tables if table.keys]]:
        fitting = [table for table in way if count_wanted(table) == len(context.wanted)]
        if len(fitting) == 1:
            return fitting[0].rows
        if fitting:
            keys = [name_of(table.keys) for table in fitting]
            raise InputError(
                f"{context.source} has several tables with the wanted columns: {listed(keys)}.",
                "Put the key of one before the name of each column, with a dot between.",
            )
    # With none of the columns, a table's are the more useful to list.
    likeliest = [*alone, *tables] if any(map(count_wanted, alone)) else [*tables, *alone]
    return max(likeliest, key=count_wanted).rows if likeliest else []


def _tables(value: JsonValue, keys: tuple[str, ...], context: ReadContext) -> Iterator[_Document]:
    """Yield every way in which a value, or one inside it, can be read as rows."""
    if isinstance(value, list) and value:
        if isinstance(value[0], dict):
            yield _Document(keys, value)
        elif not keys:  # Under a key, these are a column.
            rows = [row if isinstance(row, list) else [row] for row in value]
            is_named = context.has_header and all(isinstance(name, str) for name in rows[0])
            names = rows.pop(0) if is_named else range(1, len(rows[0]) + 1)
            yield _Document(keys, _named(names, rows, context))
    if not isinstance(value, dict) or len(keys) > _DEEPEST:
        return
    header, data = value.get("columns"), value.get("data")
    if isinstance(header, list) and _is_list_of_lists(data):
        yield _Document(keys, _indexed(value.get("index"), _named(header, data, context)))
        return
    by_length = defaultdict[int, dict[str, list[JsonValue]]](dict)
    for name, column in value.items():
        if isinstance(column, list) and column:
            by_length[len(column)][name] = column
    for columns in by_length.values():
        # A list of objects is a table by itself.
        if not all(isinstance(column[0], dict) for column in columns.values()):
            yield _Document(
                keys, _named(columns, list(zip(*columns.values(), strict=True)), context)
            )
    inner = list(value.values())
    if _have_same_keys(inner):
        rows = [[column[index] for column in inner] for index in inner[0]]
        yield _Document(keys, _indexed(list(inner[0]), _named(value, rows, context)))
        yield _Document(keys, _indexed(list(value), inner))
    for name, member in value.items():
        yield from _tables(member, (*keys, name), context)


def _is_list_of_lists(value: JsonValue) -> TypeGuard[list[list[JsonValue]]]:
    return isinstance(value, list) and all(isinstance(row, list) for row in value)


def _have_same_keys(values: Sequence[JsonValue]) -> TypeGuard[Sequence[JsonObject]]:
    """Say whether there are values, and all are objects with the keys of the first."""
    if not values or not isinstance(first := values[0], dict):
        return False
    return all(isinstance(value, dict) and value.keys() == first.keys() for value in values)


def _named(
    names: Iterable[JsonValue], rows: Sequence[Sequence[JsonValue]], context: ReadContext
) -> list[JsonObject]:
    distinct: list[str] = []
    for name in map(str, names):
        while name in distinct:  # A space keeps both, and they are refused if they are wanted.
            name += " "
        distinct.append(name)
    for number, row in enumerate(rows, 1):
        if len(row) != len(distinct):
            raise context.fault(number, f"expected {len(distinct)} values and found {len(row)}.")
    return [dict(zip(distinct, row, strict=True)) for row in rows]


def _indexed(index: JsonValue, rows: Sequence[JsonObject]) -> Sequence[JsonObject]:
    """Return the rows with pandas' index as the column "index"."""
    if not isinstance(index, list) or len(index) != len(rows):
        return rows
    return [{"index": at} | row for at, row in zip(index, rows, strict=True)]
