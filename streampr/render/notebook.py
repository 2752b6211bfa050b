"""Shows results, curves and containers in a notebook.

`View.html` and the display methods of `Curve` and `Container` call this module. A *container* is
an accumulator that holds a curve for each of its *members*: its groups, classes or panes of time.
"""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from html import escape
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from streampr.accumulators.container import Container, Member
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.windowed import WindowedPR
from streampr.analysis.flat_form import flattened
from streampr.analysis.result_tables import Columns, KeyedTable, null_unless, table_of
from streampr.curves.choice import Goal
from streampr.curves.choosing import not_refused
from streampr.curves.curve import Curve
from streampr.inputs.errors import printable
from streampr.inputs.keys import Key, parts_of
from streampr.render import columns, plot
from streampr.render.charts import members_chart
from streampr.render.figures import mass, ratio, span
from streampr.render.tables import Block, TextTable, key_names, keyed_table
from streampr.render.wording import Facts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WRITERS_OF_MEMBER_FIGURES = {
    "rows": mass,
    "positives": mass,
    "average_precision": ratio,
    "threshold": "{:.6g}".format,
    "precision": ratio,
    "recall": ratio,
    "f1": ratio,
}
"""The columns of a container's table, each with the function that writes its numbers."""
_MOST_ROWS = 30
"""The most rows, and notes, of one table: about a screenful, so the next cell stays in reach."""
_SKETCH_SIDE = 160
"""The width and the height of a curve's sketch in pixels, small enough to stand beside facts."""
_NO_FORMULAS = 'class="tex2jax_ignore mathjax_ignore"'
"""Without these classes, Jupyter would read text between two dollar signs as a formula."""


def result_html(summary: str, facts: Facts, blocks: Sequence[Block], warnings: list[str]) -> str:
    """Return the summary, the warnings, the facts beside any curves, the paragraphs and tables."""
    parts = []
    if summary:
        parts.append(_paragraph_html(summary))
    parts += [_paragraph_html(f"Warning: {warning}") for warning in warnings]
    sketches = "".join(_sketch_svg(block) for block in blocks if isinstance(block, Curve))
    parts.append(_side_by_side(sketches, _table_element(header=[], rows=facts)))
    parts += [_paragraph_html(block) for block in blocks if isinstance(block, str)]
    parts += [_table_html(block, block.rows) for block in blocks if isinstance(block, TextTable)]
    return "".join(parts)


def curve_html(curve: Curve) -> str:
    """Return a sketch of a curve beside its main figures."""
    low, high = curve.average_precision_bounds
    facts = [
        ("Average precision", ratio(curve.average_precision)),
        ("95% interval", span(*curve.average_precision_interval())),
    ]
    if low < high:
        facts.append(("Bounds from binning", span(low, high)))
    facts += [
        ("ROC AUC", ratio(curve.roc_auc)),
        ("Positives", mass(curve.positives)),
        ("Negatives", mass(curve.negatives)),
    ]
    return result_html(summary="", facts=facts, blocks=[curve], warnings=[])


def member_table(pr: Container[Member]) -> pa.Table:
    """Return a row for each member of a container: its key, its AP and its point of best F1."""
    return flattened(_member_figures(pr))


def members_html(pr: Container[Member]) -> str:
    """Return the container's repr, above the first rows of its `member_table`."""
    names, keys, table = _member_figures(pr)
    figures = []
    for name, write in _WRITERS_OF_MEMBER_FIGURES.items():
        values = table[name].slice(0, _MOST_ROWS).to_numpy()
        column = columns.numbers(name, values, write)
        figures.append(column.only_where(~np.isnan(values), "n/a"))
    first_rows = keyed_table("", names, keys[:_MOST_ROWS], figures)
    html = _table_html(first_rows, total_rows=len(keys))
    return f"<p><code>{escape(repr(pr))}</code></p>{html}"


def draw_members(pr: Container[Member], ax: "Axes | None", keys: Iterable[Key] | None) -> "Axes":
    """Draw the curve of all rows, and the curves of `keys` or else of the worst few members."""
    if keys is None:
        member_keys = _keys_worst_first(pr)
        most_drawn = None
    else:
        member_keys = list(dict.fromkeys(keys))
        most_drawn = len(member_keys)
    chart = members_chart(
        pr.curve(),
        key_names(member_keys),
        curve_of=lambda index: pr[member_keys[index]].curve(),
        whole_name="All",
        most_drawn=most_drawn,
    )
    return plot.draw(chart._replace(title=""), ax)


def _keys_worst_first(pr: Container[Member]) -> list[Key]:
    """Return a container's keys by ascending AP. Members without positives come last."""
    curves = pr._keyed_curves()
    table = curves.table
    average_precision = np.where(table.positives == 0, np.inf, table.average_precision)
    # Members with equal AP stay in the order of their keys.
    ascending = average_precision[curves.order].argsort(kind="stable")
    return [curves.keys[index] for index in curves.order[ascending].tolist()]


def _member_figures(pr: Container[Member]) -> KeyedTable:
    """Return the size, the AP and the point with the best F1 of each curve of a container."""
    if isinstance(pr, GroupedPR) and pr.classes:
        curves = pr._curves_by_class()
    else:
        curves = pr._keyed_curves()
    table = curves.table
    best, refusals = table.choose(Goal())  # An empty goal asks for the best F1.
    has_point = not_refused(refusals, len(table))
    figures: Columns = {
        "rows": curves.rows,
        "positives": table.positives,
        "average_precision": null_unless(table.positives != 0, table.average_precision),
        "threshold": null_unless(has_point, best.threshold),
        "precision": null_unless(has_point, best.precision),
        "recall": null_unless(has_point, best.recall),
        "f1": null_unless(has_point, best.f1),
    }
    keys = curves.keys_in_order
    if isinstance(pr, WindowedPR):
        # A pane's key is its number of steps since the epoch. A reader wants its start.
        step = pr._settings["step"]
        keys = [datetime.fromtimestamp(pane * step, UTC) for pane, _ in pr._sorted_panes()]
    return KeyedTable(_key_titles(pr, keys), keys, table_of(figures).take(curves.order))


def _key_titles(pr: Container[Member], keys: Sequence[Key]) -> list[str]:
    """Return the title of the column for each part of a container's keys."""
    if isinstance(pr, WindowedPR):
        return ["start"]
    if pr._grouping is None:
        return ["class"]
    class_titles = ["class"] if pr.classes else []
    if pr._grouping.names:
        return [*pr._grouping.names, *class_titles]
    group_parts = max((len(parts_of(key)) - len(class_titles) for key in keys), default=1)
    if group_parts == 1:
        return ["group", *class_titles]
    group_titles = [f"group {number}" for number in range(1, group_parts + 1)]
    return [*group_titles, *class_titles]


def _sketch_svg(curve: Curve) -> str:
    """Draw a precision-recall curve as a small SVG staircase above two bare axes."""
    side = _SKETCH_SIDE
    recalls, precisions = curve.steps.outline(side)
    steps: list[str] = []
    for recall, precision in zip(recalls, precisions, strict=True):
        # In an SVG path, M moves the pen, V draws vertically and H draws horizontally.
        go_to_height = "V" if steps else "M0 "
        y = side * (1 - precision)
        x = side * recall
        steps.append(f"{go_to_height}{y:.1f}H{x:.1f}")
    path = "".join(steps)
    # The view box has a margin of 2 all round, so that a line along an edge is not cut in half.
    return (
        f'<svg width="{side}" height="{side}" viewBox="-2 -2 {side + 4} {side + 4}" role="img">'
        "<title>Precision against recall, each from 0 to 1</title>"
        f'<path d="M0 0V{side}H{side}" fill="none" stroke="gray"/>'
        f'<path d="{path}" fill="none" stroke="#2a78d6" stroke-width="2"/></svg>'
    )


def _side_by_side(left: str, right: str) -> str:
    return f'<div style="display:flex;gap:1em;align-items:center">{left}{right}</div>'


def _table_html(table: TextTable, total_rows: int) -> str:
    """Return a table's first rows, a line that counts the other rows, and the table's notes.

    `total_rows` is more than `table.rows` if the caller has already cut the table short.
    """
    html = _table_element(table.header, table.first_rows(_MOST_ROWS))
    if total_rows > _MOST_ROWS:
        left_out = total_rows - _MOST_ROWS
        html += f"<p>And {left_out:,} more. <code>to_arrow()</code> gives them all.</p>"
    return html + "".join(_paragraph_html(note) for note in table.notes[:_MOST_ROWS])


def _paragraph_html(text: str) -> str:
    return f"<p {_NO_FORMULAS}>{escape(printable(text))}</p>"


def _table_element(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head = _row_element(header, "th")
    body = "".join(_row_element(row, "td") for row in rows)
    return f"<table {_NO_FORMULAS}><thead>{head}</thead><tbody>{body}</tbody></table>"


def _row_element(cells: Sequence[str], cell_tag: str) -> str:
    elements = "".join(f"<{cell_tag}>{escape(printable(cell))}</{cell_tag}>" for cell in cells)
    return f"<tr>{elements}</tr>"
