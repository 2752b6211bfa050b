"""Reading JSON Lines.

A block whose fields keep their types is parsed by Arrow. Any other is parsed line by line into
text, which gives the same values and knows which line is bad.
"""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice, tee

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

_SAMPLE = 200
_DEEPEST = 16
_TYPES = {bool: pa.bool_(), int: pa.float64(), float: pa.float64(), str: pa.string()}
_TYPED = json.JSONDecoder(strict=False)
_AS_TEXT = json.JSONDecoder(
    strict=False,
    parse_float=lambda text: repr(float(text)).removesuffix(".0"),
    parse_int=str,
    parse_constant=lambda text: repr(float(text)),
)


def read_json_lines(blocks: Iterable[Block], context: ReadContext) -> Iterator[RawBatch]:
    context.notation.mark = "."  # JSON's numbers know no other.
    blocks, filled = iter(blocks), set()
    for line, block in blocks:
        if sample := list(_sample(line, block, context)):
            columns, doubt = _resolve(sample, line, block, context)
            break
    else:
        return
    # The first block is read alone, as a caller may want no more than a look at the rows.
    first_raw_batch = read_block(line, block, columns, context)
    later_raw_batches = threads.ahead(lambda later: read_block(*later, columns, context), blocks)
    for raw_batch in chain([first_raw_batch], later_raw_batches):
        filled |= {
            role for role, values in raw_batch.columns.items() if values.null_count < len(values)
        }
        yield raw_batch
    if doubt and context.wanted.keys() - filled - set(context.request.may_lack):
        raise doubt


def read_block(
    line: int, block: str, columns: dict[Role, Column], context: ReadContext
) -> RawBatch:
    """Return the rows of some whole lines, of which the first has this number."""
    return _tidy(line, block, columns, context) or _careful(line, block, columns, context)


def _sample(line: int, block: str, context: ReadContext) -> Iterator[JsonObject]:
    return (record for _, record in islice(_records(line, block, context, _TYPED), _SAMPLE))


def _reason(error: Exception) -> str:
    return getattr(error, "msg", "too long or too deep")


def _resolve(
    sample: list[JsonObject], line: int, block: str, context: ReadContext
) -> tuple[dict[Role, Column], ColumnError | None]:
    """Return the columns and, if some were taken on trust, the error should they never occur."""
    context.opens_cells = False  # A field that is null so far may turn out to be an object.
    paths = paths_in_records(sample)
    try:
        return context.resolve(paths), None
    except ColumnError:
        if not _has_no_other_fields(block, paths):
            records = (record for _, record in _records(line, block, context, _AS_TEXT))
            paths = paths_in_records(records)
    try:
        return context.resolve(paths), None
    except ColumnError as error:
        # A field may be absent for a long stretch, as labels are until they arrive.
        schema, skip = context.schema(paths), context.log.format.skips_missing
        sparse = [ColumnKind.VALUE]
        if context.request.has_sparse_labels:
            sparse += [ColumnKind.LABEL, ColumnKind.LABEL_TIME]
        named = (context.wanted if skip else of_kind(context.wanted, *sparse)).items()
        late = [path_of(name) for role, name in named if name and not schema.candidates(role, name)]
        return context.resolve([*paths, *filter(None, late)]), error


def _has_no_other_fields(block: str, paths: list[FieldPath]) -> bool:
    """Say whether Arrow shows that a block has only these paths. Python would take longer."""
    data = block.encode()
    if not _count_braced_lines(data):
        return False
    try:
        schema = _parse_with_arrow("".join(first_lines(block, _SAMPLE)).encode()).schema
        _parse_with_arrow(data, schema, other_fields="error")
    except (pa.ArrowException, UnicodeError):
        return False
    return set(paths_in(schema)) == set(paths)


def _parse_with_arrow(
    data: bytes, schema: pa.Schema | None = None, other_fields: str = "infer"
) -> pa.Table:
    parsing = pyarrow.json.ParseOptions(schema, False, other_fields)
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    return pyarrow.json.read_json(pa.BufferReader(data), reading, parsing)


def _lines(block: str) -> Iterator[str]:
    *head, rest = block.split("\n", _SAMPLE)  # A sample needs no more of it split.
    yield from head
    yield from rest.split("\n")


def _records(
    line: int, block: str, context: ReadContext, decoder: json.JSONDecoder
) -> Iterator[tuple[int, JsonObject]]:
    for number, text in enumerate(_lines(block), line):
        text = text.strip()
        if not text or is_comment(text):
            continue
        try:
            record = decoder.decode(text)
        except (ValueError, RecursionError) as error:
            fault = f"is not valid JSON ({_reason(error)})"
        else:
            if isinstance(record, dict):
                yield number, record
                continue
            fault = "is not a JSON object"
        context.refuse(
            number,
            f"the {context.unit} {fault}.",
            "JSON Lines has one whole object on each line. Is the file truncated?",
        )


def paths_in_records(records: Iterable[JsonValue]) -> list[FieldPath]:
    """Return the paths at which some record has a single value, or all have null."""
    kinds: dict[FieldPath, set[bool]] = {}

    def visit(value: object, path: FieldPath) -> None:
        value = as_list(value) if path else value
        value = [0.0] if isinstance(value, Vector) else value
        nested = isinstance(value, dict | list) and len(path) < _DEEPEST
        kinds.setdefault(path, set()).update([] if value is None else [nested])
        if nested and isinstance(value, dict):
            for name, field in value.items():
                visit(field, (*path, name))
        elif nested and isinstance(value, list):
            for element in value[:2]:
                visit(element, (*path, ANY_INDEX))

    for record in records:
        visit(record if isinstance(record, dict) else {}, ())
    return [path for path, nested in kinds.items() if nested != {True}]


def _tidy(
    line: int, block: str, columns: dict[Role, Column], context: ReadContext
) -> RawBatch | None:
    data = block.encode()
    rows = _count_braced_lines(data)
    if not rows:
        return None
    leaves = {}
    samples = tee(_sample(line, block, context), len(columns))  # Few records are ever parsed.
    for (role, column), sample in zip(columns.items(), samples, strict=True):
        values = (value_at(record, column.path) for record in sample)
        example = next((value for value in values if value not in (None, [])), 0.0)
        if isinstance(example, list) and (role in context.list_roles or _is_passed_on(role)):
            leaves[column.path] = pa.list_(_TYPES.get(type(example[0]), pa.string()))
        else:
            leaves[column.path] = _TYPES.get(type(example), pa.string())
        for at, step in enumerate(column.path):
            if isinstance(step, OfClass):
                leaves[(*column.path[: at + 1], CLASS_FIELD)] = pa.string()
    try:
        table = _parse_with_arrow(data, pa.schema(_nested(leaves)), other_fields="ignore")
        table.validate(full=True)
    except (pa.ArrowException, UnicodeError):
        return None
    if len(table) != rows or not columns:
        return None
    [batch] = table.combine_chunks().to_batches()
    picked = {role: pick(batch, column.path) for role, column in columns.items()}
    floats = [values for values in picked.values() if values.type == pa.float64()]
    if any(map(_may_be_rounded, floats)):
        return None
    return context.raw_batch(picked, range(line, line + rows))


def _count_braced_lines(data: bytes) -> int:
    """Return the number of lines if each line break stands between two braces, and otherwise 0."""
    characters = np.frombuffer(data, np.uint8)
    breaks = line_ends(data)[:-1]
    are_closed = (characters[breaks - 1] == ord("}")).all()
    are_opened = data.startswith(b"{") and (characters[breaks + 1] == ord("{")).all()
    return len(breaks) + 1 if are_closed and are_opened else 0


def _may_be_rounded(floats: pa.Array) -> bool:
    """Say whether some number is so large that it may have been an integer that lost digits."""
    if floats.null_count == len(floats):
        return False
    numbers = np.from_dlpack(floats.drop_null())  # `to_numpy` would import pandas.
    return bool((np.abs(numbers) >= EXACT_INTEGERS).any())


def _nested(leaves: dict[FieldPath, pa.DataType]) -> pa.DataType:
    """Return the type that has these types at these paths."""
    if () in leaves:
        return leaves[()]
    below: dict[str | int, dict[FieldPath, pa.DataType]] = {}
    for path, kind in leaves.items():
        below.setdefault(path[0] if isinstance(path[0], str) else ANY_INDEX, {})[path[1:]] = kind
    if len(below) == 1 and ANY_INDEX in below:
        return pa.list_(_nested(below[ANY_INDEX]))
    return pa.struct([(str(name), _nested(inner)) for name, inner in below.items()])


def _careful(line: int, block: str, columns: dict[Role, Column], context: ReadContext) -> RawBatch:
    numbers: list[int] = []
    cells: dict[Role, list[bytes | None]] = {role: [] for role in columns}
    for number, record in _records(line, block, context, _AS_TEXT):
        row = {}
        for role, column in columns.items():
            value = value_at(record, column.path)
            if isinstance(value, list | Vector) and (
                role in context.list_roles or _is_passed_on(role)
            ):
                value = json.dumps([value[at] for at in range(len(value))], ensure_ascii=False)
            elif isinstance(value, dict) and _is_passed_on(role):
                value = json.dumps(value, ensure_ascii=False)
            if isinstance(value, dict | list | Vector):
                cause = f"{column.name} holds a list or an object, not a single value."
                context.refuse(number, cause)
                break
            row[role] = _as_cell(value)
        else:
            numbers.append(number)
            for role, cell in row.items():
                cells[role].append(cell)
    values = {role: pa.array(texts, pa.string()) for role, texts in cells.items()}
    return context.raw_batch(values, numbers)


def _is_passed_on(role: Role) -> bool:
    """Say whether a column is only handed to the user, and so may hold anything."""
    return role.kind is ColumnKind.COLUMN


def _as_cell(value: object) -> bytes | None:
    if value is None:
        return None
    text = value if isinstance(value, str) else str(value).lower()
    return text.encode(errors="backslashreplace")
