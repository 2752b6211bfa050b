"""Results for a terminal. Text from a log is never taken for markup or control codes."""

import textwrap
from collections.abc import Iterable
from itertools import starmap

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text
from uniplot import plot_to_string

from streampr.curves.curve import Curve
from streampr.inputs.errors import printable
from streampr.render.wording import Facts, TextTable

_PLOT_COLUMNS = 61


def text_of(facts: Facts, blocks: Iterable[TextTable | Curve | str]) -> Text:
    parts = [_facts_text(facts)]
    for block in blocks:
        if isinstance(block, TextTable):
            parts.append(_table_text(block))
        elif isinstance(block, str):
            parts.append(Text(textwrap.fill(printable(block), 100, break_on_hyphens=False)))
        elif block.positives:
            parts.append(Text(_sketch(block)))
    return Text("\n\n", no_wrap=True).join(parts)


def print_text(text: Text) -> None:
    Console(highlight=False).print(text, soft_wrap=True)  # No number is cut or wrapped to fit.


def _facts_text(facts: Facts) -> Text:
    """Return names and values in two columns."""
    facts = [(printable(name), value) for name, value in facts]
    width = max(len(name) for name, _ in facts) + 2
    lines = (Text.assemble((name.ljust(width), "bold"), printable(value)) for name, value in facts)
    return Text("\n").join(lines)


def _table_text(table: TextTable) -> Text:
    # Rich's own Table takes ten seconds over ten thousand rows.
    lines = [[printable(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def padded(index: int, cell: str) -> str:
        space = " " * (widths[index] - cell_len(cell))
        return cell + space if index < table.text_columns else space + cell

    top, *body = ("  ".join(starmap(padded, enumerate(line))).rstrip() for line in lines)
    return Text.assemble((top, "bold"), *(f"\n{line}" for line in (*body, *table.notes)))


def _sketch(curve: Curve) -> str:
    console = Console()
    width = max(min(_PLOT_COLUMNS, console.width - 6), 20)
    recall, precision = curve.steps.outline(2 * width)
    plain = console.options.ascii_only
    picture = plot_to_string(
        precision.repeat(2)[1:],
        recall.repeat(2)[:-1],
        lines=True,
        color=False,
        character_set="ascii" if plain else "block",
        width=width,
        height=11,
        **{"x_min": -0.01, "x_max": 1.01, "y_min": -0.05, "y_max": 1.05},
        **{"x_gridlines": [], "y_gridlines": []},
    )
    if plain:
        picture = picture.translate(str.maketrans("┌┐└┘─│", "++++-|"))
    return "\n".join(["Precision".rjust(width + 4), picture, "Recall".center(width + 2).rstrip()])
