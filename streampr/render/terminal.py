"""Results for a terminal. Text from a log is never taken for markup or control codes."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

import click
import numpy as np

from streampr.curves.curve import Curve
from streampr.inputs.errors import printable
from streampr.render.tables import TextTable, all_printable
from streampr.render.wording import Facts

_PLOT_COLUMNS, _PLOT_LINES = 61, 11
_QUADRANTS = " ▘▝▀▖▌▞▛▗▚▐▜▄▙▟█"
"""By the sum of 1 and 2 for the upper left and right, and 4 and 8 for the lower."""
_AS_ASCII = str.maketrans(_QUADRANTS + "┌┐└┘─│", " " + "*" * 15 + "++++-|")


def text_of(summary: str, facts: Facts, blocks: Iterable[TextTable | Curve | str]) -> str:
    """Return the text, with the control codes that make names bold."""
    parts = [_paragraph(summary), _facts_text(facts)]
    for block in blocks:
        if isinstance(block, TextTable):
            parts.append(_table_text(block))
        elif isinstance(block, str):
            parts.append(_paragraph(block))
        elif block.positives:
            parts.append(_sketch(block))
    return "\n\n".join(parts)


def print_text(text: str) -> None:
    """Print text, which is bold only on a terminal."""
    click.echo(text, sys.stdout)


def _paragraph(text: str) -> str:
    return textwrap.fill(printable(text), 100, break_on_hyphens=False)


def _facts_text(facts: Facts) -> str:
    """Return names and values in two columns."""
    facts = [(printable(name), value) for name, value in facts]
    width = max(len(name) for name, _ in facts) + 2
    return "\n".join(
        click.style(name.ljust(width), bold=True) + printable(value) for name, value in facts
    )


def _table_text(table: TextTable) -> str:
    columns = []
    for place, column in enumerate(table.columns):
        cells = all_printable([column.title, *column.cells()])
        columns.append(_padded(cells, is_text=place < table.text_columns))
    header, *rows = map(str.rstrip, map("  ".join, zip(*columns, strict=True)))
    return "\n".join([click.style(header, bold=True), *rows, *all_printable(table.notes)])


def _padded(cells: Sequence[str], *, is_text: bool) -> list[str]:
    """Return a column's cells at one width, with text at the left and numbers at the right."""
    pad = str.ljust if is_text else str.rjust
    if "".join(cells).isascii():
        width = max(map(len, cells))
        return [pad(cell, width) for cell in cells]
    from rich.cells import cell_len  # Rich's own Table takes ten seconds over ten thousand rows.

    # Beyond ASCII, a character may take two places on the screen, or none.
    widths = list(map(cell_len, cells))
    widest = max(widths)
    return [
        pad(cell, len(cell) + widest - width) for cell, width in zip(cells, widths, strict=True)
    ]


def _sketch(curve: Curve) -> str:
    """Draw the curve's staircase with four dots to a character."""
    width = max(min(_PLOT_COLUMNS, shutil.get_terminal_size().columns - 6), 20)
    recall, precision = curve.steps.outline(2 * width)
    dots = np.zeros((2 * _PLOT_LINES, 2 * width), int)
    xs = np.rint(recall * (2 * width - 1)).astype(int)
    ys = np.rint((1 - precision) * (2 * _PLOT_LINES - 1)).astype(int)
    for x, y, next_x, next_y in zip(xs, ys, xs[1:], ys[1:], strict=False):
        dots[min(y, next_y) : max(y, next_y) + 1, x] = dots[next_y, x : next_x + 1] = 1
    cells = dots[::2, ::2] + 2 * dots[::2, 1::2] + 4 * dots[1::2, ::2] + 8 * dots[1::2, 1::2]
    top, *middle, bottom = (f"│{''.join(_QUADRANTS[cell] for cell in row)}│" for row in cells)
    lines = [f"┌{'─' * width}┐", f"{top} 1", *middle, f"{bottom} 0", f"└{'─' * width}┘"]
    lines += [f" 0{'Recall'.center(width - 2)}1"]
    picture = "\n".join(["Precision".rjust(width + 4), *lines])
    is_unicode = (getattr(sys.stdout, "encoding", None) or "utf-8").lower().startswith("utf")
    return picture if is_unicode else picture.translate(_AS_ASCII)
