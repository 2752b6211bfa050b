"""A sheet of an Excel workbook. python-calamine loads it whole, with its formulas' saved values."""

import io
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from streampr.inputs.arrays import EXACT_INTEGERS
from streampr.inputs.errors import InputError, printable, reason_of
from streampr.sources.members import choose_member
from streampr.sources.raw_batches import RawBatch, ReadContext
from streampr.sources.schema import FieldPath, folded
from streampr.sources.streams import Seekable
from streampr.sources.text.layout import HEADER_LINES
from streampr.sources.untyped_rows import raw_batches_of_rows, text_of

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

_TOTALS = {"total", "totals", "grand total"}
"""The words that Excel, or its user, puts at the start of a row of sums."""
Row = tuple[int, Sequence[object]]
"""A row's number, as Excel shows it, and its cells."""


class _SheetHeader(NamedTuple):
    number: int
    """The number of the header's row, or 0 if the columns are named by position."""
    paths: list[FieldPath]


def read_workbook(source: Seekable, member: str | None, context: ReadContext) -> Iterator[RawBatch]:
    """Yield the rows of the sheet that `member` names, or else of the one that has the columns."""
    try:
        import python_calamine as calamine
    except ModuleNotFoundError:
        cause = f'{context.source} is an Excel workbook, which needs the extra "excel".'
        raise InputError(cause, "Install its library: pip install python-calamine") from None
    source.seek(0)
    try:
        with calamine.load_workbook(io.BytesIO(source.read())) as workbook:
            worksheet = calamine.SheetTypeEnum.WorkSheet
            names = [sheet.name for sheet in workbook.sheets_metadata if sheet.typ == worksheet]

            @lru_cache(maxsize=1)  # A single sheet is then loaded once, and not twice.
            def load(name: str) -> "CalamineSheet":
                return workbook.get_sheet_by_name(name, load_merged_cells=False)

            def columns_of(name: str) -> list[FieldPath]:
                return _header_of(load(name), context).paths

            name = choose_member(context, "sheet", names, member, columns_of)
            sheet = None if name is None else load(name)
    except calamine.CalamineError as error:
        reason = printable(reason_of(error))
        raise InputError(
            f"{context.source} cannot be read as an Excel workbook: {reason}."
        ) from None
    if sheet is not None and sheet.height:
        yield from _read_sheet(sheet, context)


def _read_sheet(sheet: "CalamineSheet", context: ReadContext) -> Iterator[RawBatch]:
    header = _header_of(sheet, context)
    positions = {role: column.position for role, column in context.resolve(header.paths).items()}
    below_header = (
        (number, cells) for number, cells in _filled_rows(sheet) if number > header.number
    )
    wanted_cells = (
        (number, [_value_of(cells[position]) for position in positions.values()])
        for number, cells in _refusing_totals(below_header, context)
    )
    positions_among_wanted = {role: position for position, role in enumerate(positions)}
    yield from raw_batches_of_rows(wanted_cells, positions_among_wanted, context)


def _filled_rows(sheet: "CalamineSheet") -> Iterator[Row]:
    if not sheet.height:
        return
    rows = sheet.iter_rows(preserve_errors=True, empty_as_none=True)
    for number, cells in enumerate(rows, start=1):
        if cells.count(None) + cells.count("") < len(cells):
            yield number, cells


def _header_of(sheet: "CalamineSheet", context: ReadContext) -> _SheetHeader:
    """Return the first row that holds the wanted columns, or else the one most like a header."""
    if sheet.height and not context.has_header:
        columns = range(sheet.start[1], sheet.end[1] + 1)
        return _SheetHeader(number=0, paths=[(str(column + 1),) for column in columns])

    likeliest = _SheetHeader(number=0, paths=[])
    best_likeness = (-1, -1)
    for number, cells in islice(_filled_rows(sheet), HEADER_LINES):
        names = ["" if cell is None else text_of(_value_of(cell)) for cell in cells]
        header = _SheetHeader(number, [(name,) for name in names])
        wanted = context.count_wanted(header.paths)
        if wanted == len(context.wanted):
            return header
        text_cells = sum(1 for cell in cells if isinstance(cell, str))
        likeness = (wanted, text_cells)  # The wanted columns decide, and the text breaks a tie.
        if likeness > best_likeness:
            likeliest = header
            best_likeness = likeness
    return likeliest


def _value_of(cell: object) -> object:
    """Return a whole number as an integer, since Excel has only floats, and an error as text."""
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < EXACT_INTEGERS else cell
    return getattr(cell, "value", cell)


def _refusing_totals(rows: Iterator[Row], context: ReadContext) -> Iterator[Row]:
    """Refuse a last row that starts with "Total" when no other does. It could pass for data."""
    total_rows = []
    number = 0
    for number, cells in rows:
        first = next(cell for cell in cells if cell not in (None, ""))
        if isinstance(first, str) and folded(first).rstrip(":") in _TOTALS:
            total_rows.append(number)
        yield number, cells
    if total_rows == [number] and context.wanted:
        raise context.fault(number, "this looks like a row of totals.", "Remove it.")
