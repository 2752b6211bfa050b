"""Reading JSON Lines, for `sources/files.py`, `documents.py` and the monitor's daemon.

A *record* is the object on one line, and a *path* is the keys and list indices that lead to a value
in it. The first records show which paths there are, and the wanted columns are chosen among them.

Arrow parses a block in which every line is an object and the wanted fields keep their types. Python
parses any other block line by line into text, which is slower, but gives the same values and can
name the line of a fault.
"""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice, tee
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.json

from streampr import threads
from streampr.inputs.arrays import EXACT_INTEGERS
from streampr.inputs.roles import ColumnKind, Role, of_kind
from streampr.sources.cells import JsonObject, JsonValue, Vector, as_list, value_at
from streampr.sources.fields import paths_in, pick
from streampr.sources.raw_batches import RawBatch, ReadContext
from streampr.sources.schema import (
    ANY_INDEX,
    CLASS_FIELD,
    Column,
    ColumnError,
    FieldPath,
    OfClass,
    path_of,
)
from streampr.sources.text.blocks import Block, first_lines, is_comment, line_ends

_SAMPLE_RECORDS = 200
"""How many of a block's records Python looks at for their fields and types.

More would find rarer fields at once, but Python parses far more slowly than Arrow.
"""
_SAMPLE_ELEMENTS = 2
"""How many elements of a list are searched for fields. A list may be long, and they are alike."""
_MAX_DEPTH = 16
"""The most steps in a path. It bounds the recursion, and anything deeper counts as one value."""

_ARROW_TYPES = {bool: pa.bool_(), int: pa.float64(), float: pa.float64(), str: pa.string()}
"""The type that Arrow reads a field as. A field that starts with integers may go on with floats."""
_TYPED_DECODER = json.JSONDecoder(strict=False)
_TEXT_DECODER = json.JSONDecoder(
    strict=False,
    parse_float=lambda text: repr(float(text)).removesuffix(".0"),
    parse_int=str,
    parse_constant=lambda text: repr(float(text)),
)
"""Decodes numbers as text, so that long integers keep their digits, and 1.0 is spelt as 1 is."""


class _ChosenColumns(NamedTuple):
    """The columns to read, as far as the first block of a file shows them."""

    columns: dict[Role, Column]
    deferred_error: ColumnError | None = None
    """If some column has not occurred yet, the error to raise should it never occur."""


def read_json_lines(blocks: Iterable[Block], context: ReadContext) -> Iterator[RawBatch]:
    """Yield the rows of each block, from the first block that has a record."""
    context.notation.mark = "."  # JSON's numbers have no other decimal mark.
    blocks = iter(blocks)
    for first_block in blocks:
        sample = list(_sample_records(first_block, context))
        if sample:
            break
    else:
        return
    columns, deferred_error = _choose_columns(sample, first_block, context)

    def read(block: Block) -> RawBatch:
        return read_block(block.line, block.text, columns, context)

    # The first block is read alone, as a caller may want no more than a look at the rows.
    first_raw_batch = read(first_block)
    later_raw_batches = threads.ahead(read, blocks)
    roles_with_values = set()
    for raw_batch in chain([first_raw_batch], later_raw_batches):
        for role, values in raw_batch.columns.items():
            if values.null_count < len(values):
                roles_with_values.add(role)
        yield raw_batch

    if deferred_error is not None:
        required_roles = context.wanted.keys() - set(context.request.may_lack)
        if required_roles - roles_with_values:
            raise deferred_error


def read_block(line: int, text: str, columns: dict[Role, Column], context: ReadContext) -> RawBatch:
    """Return the rows in the whole lines of `text`, the first of which has the number `line`."""
    block = Block(line, text)
    raw_batch = _parse_with_arrow(block, columns, context)
    if raw_batch is None:
        raw_batch = _parse_by_line(block, columns, context)
    return raw_batch


def paths_in_records(records: Iterable[JsonValue]) -> list[FieldPath]:
    """Return the paths that could be columns, in the order in which they first occur.

    These are the paths at which some record has a single value, or at which there are only nulls.
    """
    # A path's set has True if a list or an object was seen there, and False if a single value was.
    nestings: dict[FieldPath, set[bool]] = {}

    def visit(value: object, path: FieldPath) -> None:
        if path:
            value = as_list(value)
        if isinstance(value, Vector):
            value = [0.0]  # A sparse vector has the paths of any list of numbers.
        is_nested = isinstance(value, dict | list) and len(path) < _MAX_DEPTH
        seen_here = nestings.setdefault(path, set())
        if value is not None:
            seen_here.add(is_nested)
        if is_nested and isinstance(value, dict):
            for name, field in value.items():
                visit(field, (*path, name))
        elif is_nested and isinstance(value, list):
            for element in value[:_SAMPLE_ELEMENTS]:
                visit(element, (*path, ANY_INDEX))

    for record in records:
        visit(record if isinstance(record, dict) else {}, ())
    return [path for path, seen in nestings.items() if seen != {True}]


def _choose_columns(sample: list[JsonObject], block: Block, context: ReadContext) -> _ChosenColumns:
    """Find the wanted columns in a sample of the first block, or else in the whole block.

    A column that may be absent for a long stretch is taken on trust if the block lacks it too.
    """
    context.opens_cells = False  # A field that is null so far may turn out to be an object.
    paths = paths_in_records(sample)
    try:
        return _ChosenColumns(context.resolve(paths))
    except ColumnError:
        if not _has_no_other_fields(block.text, paths):
            records = (record for _, record in _decode_records(block, context, _TEXT_DECODER))
            paths = paths_in_records(records)
    try:
        return _ChosenColumns(context.resolve(paths))
    except ColumnError as error:
        paths = [*paths, *_paths_that_may_come_later(paths, context)]
        return _ChosenColumns(context.resolve(paths), deferred_error=error)


def _paths_that_may_come_later(paths: list[FieldPath], context: ReadContext) -> list[FieldPath]:
    """Return the paths of the named columns that `paths` lacks, and that a row may do without.

    Labels, for example, are absent from a log until they arrive.
    """
    if context.log.format.skips_missing:
        dispensable = context.wanted
    else:
        kinds = [ColumnKind.VALUE]
        if context.request.has_sparse_labels:
            kinds += [ColumnKind.LABEL, ColumnKind.LABEL_TIME]
        dispensable = of_kind(context.wanted, *kinds)

    schema = context.schema(paths)
    later_paths = []
    for role, name in dispensable.items():
        if name and not schema.candidates(role, name):
            path = path_of(name)
            if path:
                later_paths.append(path)
    return later_paths


def _has_no_other_fields(text: str, paths: list[FieldPath]) -> bool:
    """Say whether Arrow shows that a block has only these paths. Python would take longer."""
    data = text.encode()
    if not _count_braced_lines(data):
        return False
    sample = "".join(first_lines(text, _SAMPLE_RECORDS))
    try:
        schema = _read_arrow_table(sample.encode()).schema
        _read_arrow_table(data, schema, other_fields="error")
    except (pa.ArrowException, UnicodeError):
        return False
    return set(paths_in(schema)) == set(paths)


def _sample_records(block: Block, context: ReadContext) -> Iterator[JsonObject]:
    """Yield the first records of a block. Each is decoded only when it is asked for."""
    numbered_records = _decode_records(block, context, _TYPED_DECODER)
    for _, record in islice(numbered_records, _SAMPLE_RECORDS):
        yield record


def _decode_records(
    block: Block, context: ReadContext, decoder: json.JSONDecoder
) -> Iterator[tuple[int, JsonObject]]:
    """Yield the line number and the object of each line that is neither blank nor a comment.

    A bad line goes to `context.refuse`, which raises, except that a monitor passes over the line.
    """
    for line, text in enumerate(_split_lazily(block.text), block.line):
        text = text.strip()
        if not text or is_comment(text):
            continue
        try:
            record = decoder.decode(text)
        except json.JSONDecodeError as error:
            fault = f"is not valid JSON ({error.msg})"
        except (ValueError, RecursionError):
            fault = "is not valid JSON (too long or too deep)"
        else:
            if isinstance(record, dict):
                yield line, record
                continue
            fault = "is not a JSON object"
        context.refuse(
            line,
            f"the {context.unit} {fault}.",
            "JSON Lines has one whole object on each line. Is the file truncated?",
        )


def _split_lazily(text: str) -> Iterator[str]:
    """Yield the lines of a block. A caller that takes only a sample leaves the rest unsplit."""
    *sample, rest = text.split("\n", _SAMPLE_RECORDS)
    yield from sample
    yield from rest.split("\n")


def _parse_with_arrow(
    block: Block, columns: dict[Role, Column], context: ReadContext
) -> RawBatch | None:
    """Return a block's rows as Arrow parses them, or None if Python has to parse the block."""
    data = block.text.encode()
    line_count = _count_braced_lines(data)
    if not line_count:
        return None
    types_by_path = _guess_types(block, columns, context)
    try:
        schema = pa.schema(_nested_type(types_by_path))
        table = _read_arrow_table(data, schema, other_fields="ignore")
        table.validate(full=True)
    except (pa.ArrowException, UnicodeError):
        return None
    if len(table) != line_count or not columns:
        return None
    [record_batch] = table.combine_chunks().to_batches()
    arrays = {role: pick(record_batch, column.path) for role, column in columns.items()}
    for values in arrays.values():
        if values.type == pa.float64() and _may_be_rounded(values):
            return None
    return context.raw_batch(arrays, range(block.line, block.line + line_count))


def _guess_types(
    block: Block, columns: dict[Role, Column], context: ReadContext
) -> dict[FieldPath, pa.DataType]:
    """Return the Arrow type of each path to read, by its first value in a sample of the block."""
    types_by_path = {}
    # The columns share one lazy sample, as the first record mostly has a value for each of them.
    samples = tee(_sample_records(block, context), len(columns))
    for (role, column), sample in zip(columns.items(), samples, strict=True):
        example = _first_value(sample, column.path)
        if isinstance(example, list) and _may_hold_lists(role, context):
            element_type = _ARROW_TYPES.get(type(example[0]), pa.string())
            types_by_path[column.path] = pa.list_(element_type)
        else:
            types_by_path[column.path] = _ARROW_TYPES.get(type(example), pa.string())
        # To pick a list's element by its class, the field that names the class is needed too.
        for depth, step in enumerate(column.path):
            if isinstance(step, OfClass):
                path_of_element = column.path[: depth + 1]
                types_by_path[(*path_of_element, CLASS_FIELD)] = pa.string()
    return types_by_path


def _first_value(records: Iterable[JsonObject], path: FieldPath) -> object:
    """Return the first value at a path that is neither null nor an empty list, or else a float."""
    for record in records:
        value = value_at(record, path)
        if value not in (None, []):
            return value
    return 0.0


def _nested_type(types_by_path: dict[FieldPath, pa.DataType]) -> pa.DataType:
    """Return the type, made of structs and lists, that has the given type at each path."""
    if () in types_by_path:
        return types_by_path[()]
    children: dict[str | int, dict[FieldPath, pa.DataType]] = {}
    for path, data_type in types_by_path.items():
        first_step = path[0] if isinstance(path[0], str) else ANY_INDEX
        child = children.setdefault(first_step, {})
        child[path[1:]] = data_type
    if len(children) == 1 and ANY_INDEX in children:
        return pa.list_(_nested_type(children[ANY_INDEX]))
    fields = [(str(name), _nested_type(child)) for name, child in children.items()]
    return pa.struct(fields)


def _read_arrow_table(
    data: bytes, schema: pa.Schema | None = None, other_fields: str = "infer"
) -> pa.Table:
    """Parse JSON Lines with Arrow. `other_fields` says what to do with fields not in `schema`."""
    parse_options = pyarrow.json.ParseOptions(
        explicit_schema=schema, newlines_in_values=False, unexpected_field_behavior=other_fields
    )
    read_options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    return pyarrow.json.read_json(pa.BufferReader(data), read_options, parse_options)


def _count_braced_lines(data: bytes) -> int:
    """Return the number of lines, or 0 unless each break between lines has "}" and "{" around it.

    That rules out blank lines and comments, so that a row's line follows from its position.
    """
    characters = np.frombuffer(data, np.uint8)
    breaks = line_ends(data)[:-1]
    are_closed = (characters[breaks - 1] == ord("}")).all()
    are_opened = (characters[breaks + 1] == ord("{")).all()
    if data.startswith(b"{") and are_closed and are_opened:
        return len(breaks) + 1
    return 0


def _may_be_rounded(floats: pa.Array) -> bool:
    """Say whether some number is so large that it may have been an integer that lost digits."""
    if floats.null_count == len(floats):
        return False
    numbers = np.from_dlpack(floats.drop_null())  # `to_numpy` would import pandas.
    return bool((np.abs(numbers) >= EXACT_INTEGERS).any())


def _parse_by_line(block: Block, columns: dict[Role, Column], context: ReadContext) -> RawBatch:
    """Return a block's rows with every value as text. Lists that are allowed stay JSON."""
    line_numbers: list[int] = []
    cells: dict[Role, list[bytes | None]] = {role: [] for role in columns}
    for line, record in _decode_records(block, context, _TEXT_DECODER):
        row = _cells_of_record(record, line, columns, context)
        if row is not None:
            line_numbers.append(line)
            for role, cell in row.items():
                cells[role].append(cell)
    arrays = {role: pa.array(texts, pa.string()) for role, texts in cells.items()}
    return context.raw_batch(arrays, line_numbers)


def _cells_of_record(
    record: JsonObject, line: int, columns: dict[Role, Column], context: ReadContext
) -> dict[Role, bytes | None] | None:
    """Return a record's wanted values as text, or None for a bad record that a monitor skips."""
    row = {}
    for role, column in columns.items():
        value = value_at(record, column.path)
        if isinstance(value, list | Vector) and _may_hold_lists(role, context):
            elements = [value[index] for index in range(len(value))]
            value = json.dumps(elements, ensure_ascii=False)
        elif isinstance(value, dict) and _is_passed_on(role):
            value = json.dumps(value, ensure_ascii=False)
        elif isinstance(value, dict | list | Vector):
            context.refuse(line, f"{column.name} holds a list or an object, not a single value.")
            return None
        row[role] = _encode_cell(value)
    return row


def _may_hold_lists(role: Role, context: ReadContext) -> bool:
    return role in context.list_roles or _is_passed_on(role)


def _is_passed_on(role: Role) -> bool:
    """Say whether a column is only handed to the user, and so may hold anything."""
    return role.kind is ColumnKind.COLUMN


def _encode_cell(value: object) -> bytes | None:
    """Return a single value as UTF-8, with bools spelt as JSON spells them."""
    if value is None:
        return None
    text = value if isinstance(value, str) else str(value).lower()
    return text.encode(errors="backslashreplace")  # JSON may escape half of a surrogate pair.
