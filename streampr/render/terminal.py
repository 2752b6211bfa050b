"""Lays out a summary, facts and blocks as plain text, for `View.text` and the monitor.

Names and values can come from a log, so they all pass through `printable`. A terminal then never
takes them for control codes.
"""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from itertools import pairwise

import click
import numpy as np

from streampr.curves.curve import Curve
from streampr.inputs.arrays import Indices
from streampr.inputs.errors import printable
from streampr.render.tables import Block, TextTable, all_printable
from streampr.render.wording import Facts

_PARAGRAPH_WIDTH = 100
"""Characters to a line. It is fixed, so that a paragraph wraps alike in a terminal and a file."""
_COLUMN_GAP = "  "

# The size of a curve's sketch inside its frame, in characters. It fits an 80 by 24 terminal.
_SKETCH_WIDTH = 61
_SKETCH_HEIGHT = 11
_NARROWEST_SKETCH = 20
"""A narrower sketch would show nothing, so in a tiny terminal its lines wrap instead."""
_SKETCH_MARGIN = 6
"""The characters of a line that are kept for the frame and the labels of the precision axis."""

_QUADRANTS = " ▘▝▀▖▌▞▛▗▚▐▜▄▙▟█"
"""The characters that show 2 by 2 dots. A character's index is the sum of the values of its dots:
1 for the upper left, 2 for the upper right, 4 for the lower left and 8 for the lower right."""
_SKETCH_AS_ASCII = str.maketrans(_QUADRANTS + "┌┐└┘─│", " ***************" + "++++-|")


def text_of(summary: str, facts: Facts, blocks: Iterable[Block]) -> str:
    """Return the whole text of a result, with control codes that make the names bold."""
    parts = [_wrap_paragraph(summary), _facts_text(facts)]
    for block in blocks:
        if isinstance(block, TextTable):
            parts.append(_table_text(block))
        elif isinstance(block, str):
            parts.append(_wrap_paragraph(block))
        elif block.positives:  # Without positives there is no curve to draw.
            parts.append(_sketch_curve(block))
    return "\n\n".join(parts)


def print_text(text: str) -> None:
    """Print text to standard output. Its control codes are dropped unless that is a terminal."""
    click.echo(text, sys.stdout)


def _wrap_paragraph(text: str) -> str:
    return textwrap.fill(printable(text), _PARAGRAPH_WIDTH, break_on_hyphens=False)


def _facts_text(facts: Facts) -> str:
    """Return the facts in two columns: the names in bold, and then the values."""
    facts = [(printable(name), printable(value)) for name, value in facts]
    width = max(len(name) for name, _ in facts) + len(_COLUMN_GAP)
    lines = [click.style(name.ljust(width), bold=True) + value for name, value in facts]
    return "\n".join(lines)


def _table_text(table: TextTable) -> str:
    """Return a table as aligned lines: the header in bold, the rows, and the notes."""
    padded_columns = []
    for position, column in enumerate(table.columns):
        cells = all_printable([column.title, *column.cells()])
        padded_columns.append(_pad_cells(cells, is_text=position < table.text_columns))
    rows = zip(*padded_columns, strict=True)
    header, *lines = [_COLUMN_GAP.join(row).rstrip() for row in rows]
    return "\n".join([click.style(header, bold=True), *lines, *all_printable(table.notes)])


def _pad_cells(cells: Sequence[str], *, is_text: bool) -> list[str]:
    """Pad a column's cells to one width on the screen. Text aligns left, and numbers right."""
    pad = str.ljust if is_text else str.rjust
    if "".join(cells).isascii():
        width = max(map(len, cells))
        return [pad(cell, width) for cell in cells]

    # Beyond ASCII, a character may take two places on the screen, or none. Rich only measures the
    # cells, because its own Table takes ten seconds over ten thousand rows.
    from rich.cells import cell_len

    widths = [cell_len(cell) for cell in cells]
    widest = max(widths)
    return [
        pad(cell, len(cell) + widest - width) for cell, width in zip(cells, widths, strict=True)
    ]


def _sketch_curve(curve: Curve) -> str:
    """Draw a precision-recall curve in block characters, inside a frame with labelled axes."""
    available_width = shutil.get_terminal_size().columns - _SKETCH_MARGIN
    width = max(min(_SKETCH_WIDTH, available_width), _NARROWEST_SKETCH)
    dots = _staircase_dots(curve, width=2 * width, height=2 * _SKETCH_HEIGHT)
    top, *middle, bottom = _as_block_characters(dots)

    border = "─" * width
    lines = [
        "Precision".rjust(width + 4),  # It ends above the label "1".
        f"┌{border}┐",
        f"│{top}│ 1",
        *(f"│{row}│" for row in middle),
        f"│{bottom}│ 0",
        f"└{border}┘",
        " 0" + "Recall".center(width - 2) + "1",
    ]
    picture = "\n".join(lines)
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    if encoding.lower().startswith("utf"):
        return picture
    return picture.translate(_SKETCH_AS_ASCII)


def _staircase_dots(curve: Curve, width: int, height: int) -> Indices:
    """Return a grid of shape (height, width) that is 1 along the curve and 0 elsewhere.

    Precision 1 is the first row, and recall 0 the first column.
    """
    recall, precision = curve.steps.outline(width)
    xs = np.rint(recall * (width - 1)).astype(int)
    ys = np.rint((1 - precision) * (height - 1)).astype(int)
    dots = np.zeros((height, width), int)
    for (x, y), (next_x, next_y) in pairwise(zip(xs, ys, strict=True)):
        # A step goes up or down to the next precision, and then across to the next recall.
        top, bottom = sorted([y, next_y])
        dots[top : bottom + 1, x] = 1
        dots[next_y, x : next_x + 1] = 1
    return dots


def _as_block_characters(dots: Indices) -> list[str]:
    """Return the lines of text that show a grid of dots, with 2 by 2 dots to a character."""
    upper_left = dots[::2, ::2]
    upper_right = dots[::2, 1::2]
    lower_left = dots[1::2, ::2]
    lower_right = dots[1::2, 1::2]
    codes = upper_left + 2 * upper_right + 4 * lower_left + 8 * lower_right
    return ["".join(_QUADRANTS[code] for code in row) for row in codes]
