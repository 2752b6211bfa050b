"""Reading a file that is one JSON document, and telling such a file from JSON Lines and CSV.

A document has to be parsed whole. Its rows may be laid out in any of the ways that pandas and
MLflow write, at the top or under some keys. Each way of reading a part of it as rows is a *table*,
and the table that has the wanted columns is chosen. Its rows are then read as JSON Lines, so that
values mean the same in both formats. `sources/files.py` is the caller.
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

_FILLER = r"(?:\s|(?:#|//|```).*\n)*+"
"""Matches any amount of white space and comments."""
_ONLY_FILLER = re.compile(_FILLER)
_START_OF_OBJECTS = re.compile(_FILLER + r'(?P<value>(?P<array>\[\s*)?\{\s*["}])')
"""Matches the start of an object, or of an array of objects."""
_START_OF_ARRAY = re.compile(_FILLER + r"(?P<value>\[)")
_NOT_SPACE = re.compile(r"\S")
_DECODER = json.JSONDecoder(strict=False)

_MAX_DEPTH = 4
"""The most keys that an object may lie under and still be searched. It bounds the search."""
_SAMPLE_ROWS = 1000
"""How many rows of each table are searched for the wanted columns. There may be many tables."""


class _DocumentRows(NamedTuple):
    """One way of reading a part of a document as rows."""

    keys: tuple[str, ...]
    """The keys that lead from the top of the document to that part."""
    rows: Sequence[JsonValue]

    def with_rows_under_keys(self) -> "_DocumentRows":
        """Return the table with each row nested under the keys, for names such as `test.score`."""
        rows = self.rows
        for key in reversed(self.keys):
            rows = [{key: row} for row in rows]
        return _DocumentRows(self.keys, rows)


def is_json(text: str) -> bool:
    """Say whether a file's first block is JSON. Delimited text may start with a bracket too."""
    if _START_OF_OBJECTS.match(text):
        return True
    array = _START_OF_ARRAY.match(text)
    return array is not None and _is_one_value(text, array.start("value"))


def is_document(text: str) -> bool:
    """Say whether a JSON file is a document and not JSON Lines, given its first block."""
    opening = _START_OF_OBJECTS.match(text)
    if opening is None or opening["array"]:
        return True
    start = opening.start("value")
    end_of_line = text.index("\n", start) + 1
    try:
        _DECODER.decode(text[start:end_of_line])
    except json.JSONDecodeError as error:
        return _ran_out_of_text(error)  # If so, the object goes on in the next line.
    except (ValueError, RecursionError):
        return False
    # A single object on a single line may hold whole columns.
    return _ONLY_FILLER.fullmatch(text, end_of_line) is not None


def _is_one_value(text: str, start: int) -> bool:
    """Say whether the text from `start` on is a single JSON value, or the beginning of one."""
    try:
        _, end = _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        return _ran_out_of_text(error)
    except (ValueError, RecursionError):
        return False
    return _ONLY_FILLER.fullmatch(text, end) is not None


def _ran_out_of_text(error: json.JSONDecodeError) -> bool:
    """Say whether decoding failed only because the text ended."""
    return not error.doc[error.pos :].strip()


def read_document(blocks: Iterable[Block], context: ReadContext) -> Iterator[RawBatch]:
    """Yield the rows of a JSON document, or of several that `jq` or `cat` put in one file."""
    documents = _parse_documents(blocks, context)
    context.unit = "record"  # From here on, messages count rows and not lines.
    rows = _rows_of_documents(documents, context)
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    yield from read_json_lines([Block(1, lines)], context)


def _parse_documents(blocks: Iterable[Block], context: ReadContext) -> list[JsonValue]:
    """Return the JSON values that follow each other in a file."""
    text = ""
    for block in blocks:
        text += block.text
        if len(text) > MAX_LINE:
            cause = f"a JSON document is longer than the limit of {MAX_LINE:,} characters."
            raise context.fault(1, cause, "Save it as JSON Lines, which may be of any length.")
    # Comments become blank lines, so that the other lines keep their numbers.
    text = "\n".join("" if is_comment(line) else line for line in text.split("\n"))

    documents = []
    end = 0
    while next_character := _NOT_SPACE.search(text, end):
        try:
            document, end = _DECODER.raw_decode(text, next_character.start())
        except json.JSONDecodeError as error:
            cause = f"the document is not valid JSON ({error.msg}), and may be truncated."
            raise context.fault(error.lineno, cause) from None
        except (ValueError, RecursionError):
            cause = "the JSON is nested too deep, or has too long a number."
            raise context.fault(1, cause) from None
        documents.append(document)
    return documents


def _rows_of_documents(documents: list[JsonValue], context: ReadContext) -> list[JsonValue]:
    """Return the rows of all documents. If the first is a single row, then so is each other."""
    if not documents:
        return []
    first_document, *later_documents = documents
    rows = list(_choose_rows(first_document, context))
    if later_documents and rows == [first_document]:
        return documents
    for document in later_documents:
        rows += _choose_rows(document, context)
    return rows


def _choose_rows(document: JsonValue, context: ReadContext) -> Sequence[JsonValue]:
    """Return the rows of the one table that has the wanted columns, or raise if several have.

    If none has them all, return the table with the most, so that the error lists its columns.
    """

    def count_wanted(table: _DocumentRows) -> int:
        return context.count_wanted(paths_in_records(table.rows[:_SAMPLE_ROWS]))

    tables = list(_find_tables(document, (), context))
    as_one_row = [_DocumentRows((), [document])] if isinstance(document, dict) else []
    under_keys = [table.with_rows_under_keys() for table in tables if table.keys]
    if context.list_roles:  # A list of scores in one row would also pass for a column.
        by_preference = [as_one_row, tables, under_keys]
    else:
        by_preference = [tables, as_one_row, under_keys]

    for candidates in by_preference:
        complete = [table for table in candidates if count_wanted(table) == len(context.wanted)]
        if len(complete) == 1:
            return complete[0].rows
        if complete:
            keys = [name_of(table.keys) for table in complete]
            raise InputError(
                f"{context.source} has several tables with the wanted columns: {listed(keys)}.",
                "Put the key of one before the name of each column, with a dot between.",
            )

    # The first candidate wins a tie. If nothing is found, a table's columns are the more useful.
    if any(count_wanted(table) for table in as_one_row):
        candidates = [*as_one_row, *tables]
    else:
        candidates = [*tables, *as_one_row]
    if not candidates:
        return []
    return max(candidates, key=count_wanted).rows


def _find_tables(
    value: JsonValue, keys: tuple[str, ...], context: ReadContext
) -> Iterator[_DocumentRows]:
    """Yield every way in which a value that lies under `keys`, or a part of it, is rows."""
    if isinstance(value, list) and value:
        if isinstance(value[0], dict):  # [{"label": 1, "score": 0.9}, ...]
            yield _DocumentRows(keys, value)
        elif not keys:  # Under a key, any other list is a column.
            yield _DocumentRows(keys, _rows_of_plain_list(value, context))
    if not isinstance(value, dict) or len(keys) > _MAX_DEPTH:
        return

    header = value.get("columns")
    data = value.get("data")
    if isinstance(header, list) and _is_list_of_lists(data):  # pandas' orient="split".
        rows = _name_values(header, data, context)
        yield _DocumentRows(keys, _add_index(value.get("index"), rows))
        return

    yield from _tables_of_lists(value, keys, context)
    yield from _tables_of_objects(value, keys, context)
    for name, member in value.items():
        yield from _find_tables(member, (*keys, name), context)


def _rows_of_plain_list(items: list[JsonValue], context: ReadContext) -> list[JsonObject]:
    """Read `[["label", "score"], [1, 0.9], ...]`. Without a header, columns count from 1."""
    rows = [item if isinstance(item, list) else [item] for item in items]
    first_row = rows[0]
    if context.has_header and all(isinstance(name, str) for name in first_row):
        return _name_values(first_row, rows[1:], context)
    return _name_values(range(1, len(first_row) + 1), rows, context)


def _tables_of_lists(
    members: JsonObject, keys: tuple[str, ...], context: ReadContext
) -> Iterator[_DocumentRows]:
    """Read `{"label": [1, 0], "score": [0.9, 0.2]}`. Lists of the same length make one table."""
    by_length = defaultdict[int, dict[str, list[JsonValue]]](dict)
    for name, member in members.items():
        if isinstance(member, list) and member:
            by_length[len(member)][name] = member
    for columns in by_length.values():
        # A list of objects is a table by itself.
        if not all(isinstance(column[0], dict) for column in columns.values()):
            rows = list(zip(*columns.values(), strict=True))
            yield _DocumentRows(keys, _name_values(columns.keys(), rows, context))


def _tables_of_objects(
    members: JsonObject, keys: tuple[str, ...], context: ReadContext
) -> Iterator[_DocumentRows]:
    """Read an object of objects that all have the same keys, in both of the possible ways."""
    objects = list(members.values())
    if not _have_same_keys(objects):
        return
    # pandas' orient="columns": {"label": {"0": 1, "1": 0}, "score": {"0": 0.9, "1": 0.2}}
    row_names = objects[0].keys()
    values_by_row = [[column[row_name] for column in objects] for row_name in row_names]
    rows = _name_values(members.keys(), values_by_row, context)
    yield _DocumentRows(keys, _add_index(list(row_names), rows))
    # pandas' orient="index": {"0": {"label": 1, "score": 0.9}, "1": {"label": 0, "score": 0.2}}
    yield _DocumentRows(keys, _add_index(list(members), objects))


def _is_list_of_lists(value: JsonValue) -> TypeGuard[list[list[JsonValue]]]:
    return isinstance(value, list) and all(isinstance(row, list) for row in value)


def _have_same_keys(values: Sequence[JsonValue]) -> TypeGuard[Sequence[JsonObject]]:
    """Say whether there are values, and all are objects with the keys of the first."""
    if not values or not isinstance(values[0], dict):
        return False
    first_keys = values[0].keys()
    return all(isinstance(value, dict) and value.keys() == first_keys for value in values)


def _name_values(
    names: Iterable[JsonValue], rows: Sequence[Sequence[JsonValue]], context: ReadContext
) -> list[JsonObject]:
    """Return rows of bare values as objects with these names. Raise at a row of another length."""
    distinct_names: list[str] = []
    for name in map(str, names):
        # A space keeps both columns of one name, so that they are refused if they are wanted.
        while name in distinct_names:
            name += " "
        distinct_names.append(name)
    width = len(distinct_names)
    for number, row in enumerate(rows, 1):
        if len(row) != width:
            raise context.fault(number, f"expected {width} values and found {len(row)}.")
    return [dict(zip(distinct_names, row, strict=True)) for row in rows]


def _add_index(index: JsonValue, rows: Sequence[JsonObject]) -> Sequence[JsonObject]:
    """Return the rows with pandas' index as the column "index", if it has a value for each row."""
    if not isinstance(index, list) or len(index) != len(rows):
        return rows
    return [{"index": row_name} | row for row_name, row in zip(index, rows, strict=True)]
