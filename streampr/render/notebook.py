"""Results, curves and containers as a notebook shows them: tables, pictures and HTML."""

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
from streampr.curves.curve import Curve
from streampr.inputs.errors import printable
from streampr.inputs.keys import Key, parts_of
from streampr.render import columns, plot
from streampr.render.charts import members_chart
from streampr.render.figures import mass, ratio, span
from streampr.render.tables import TextTable, key_names, keyed_table
from streampr.render.wording import Facts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FIGURES = {
    "rows": mass,
    "positives": mass,
    "average_precision": ratio,
    "threshold": "{:.6g}".format,
    "precision": ratio,
    "recall": ratio,
    "f1": ratio,
}
_MOST_ROWS = 30
_SIDE = 160


def result_html(
    summary: str, facts: Facts, blocks: Sequence[TextTable | Curve | str], warnings: list[str]
) -> str:
    sketches = "".join(_sketch(block) for block in blocks if isinstance(block, Curve))
    return "".join(
        [
            _paragraph(summary) if summary else "",
            *(_paragraph(f"Warning: {text}") for text in warnings),
            _side_by_side(sketches, _html([], facts)),
            *(_paragraph(block) for block in blocks if isinstance(block, str)),
            *(_table_html(block, block.rows) for block in blocks if isinstance(block, TextTable)),
        ]
    )


def curve_html(curve: Curve) -> str:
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
    return result_html("", facts, [curve], [])


def member_table(pr: Container[Member]) -> pa.Table:
    return flattened(_member_figures(pr))


def members_html(pr: Container[Member]) -> str:
    names, keys, table = _member_figures(pr)
    figures = []
    for name, write in _FIGURES.items():
        values = table[name].slice(0, _MOST_ROWS).to_numpy()
        figures.append(columns.numbers(name, values, write).only_where(~np.isnan(values), "n/a"))
    html = _table_html(keyed_table("", names, keys[:_MOST_ROWS], figures), len(keys))
    return f"<p><code>{escape(repr(pr))}</code></p>{html}"


def draw_members(pr: Container[Member], ax: "Axes | None", keys: Iterable[Key] | None) -> "Axes":
    if keys is None:
        curves = pr._keyed_curves()
        table = curves.table
        ranks = np.where(table.positives == 0, np.inf, table.average_precision)
        places = curves.order[ranks[curves.order].argsort(kind="stable")]
        shown = [curves.keys[place] for place in places.tolist()]
        most = None
    else:
        shown = list(dict.fromkeys(keys))
        most = len(shown)
    names = key_names(shown)
    chart = members_chart(pr.curve(), names, lambda place: pr[shown[place]].curve(), "All", most)
    return plot.draw(chart._replace(title=""), ax)


def _member_figures(pr: Container[Member]) -> KeyedTable:
    """Return the AP and the point with the best F1 of each curve of a container."""
    curves = (
        pr._curves_by_class() if isinstance(pr, GroupedPR) and pr.classes else pr._keyed_curves()
    )
    table = curves.table
    best, refusals = table.choose(Goal())
    has_point = ~np.isin(np.arange(len(table)), list(refusals))
    figures: Columns = {
        "rows": curves.rows,
        "positives": table.positives,
        "average_precision": null_unless(table.positives != 0, table.average_precision),
    }
    for name in ("threshold", "precision", "recall", "f1"):
        figures[name] = null_unless(has_point, getattr(best, name))
    keys = curves.keys_in_order
    if isinstance(pr, WindowedPR):
        keys = [
            datetime.fromtimestamp(pane * pr._settings["step"], UTC)
            for pane, _ in pr._sorted_panes()
        ]
    return KeyedTable(_key_names(pr, keys), keys, table_of(figures).take(curves.order))


def _key_names(pr: Container[Member], keys: Sequence[Key]) -> list[str]:
    if isinstance(pr, WindowedPR):
        return ["start"]
    if pr._grouping is None:
        return ["class"]
    of_classes = ["class"] if pr.classes else []
    width = max((len(parts_of(key)) - len(of_classes) for key in keys), default=1)
    numbered = ["group"] if width == 1 else [f"group {place + 1}" for place in range(width)]
    return [*(pr._grouping.names or numbered), *of_classes]


def _sketch(curve: Curve) -> str:
    path = "".join(
        f"{'V' if at else 'M0 '}{_SIDE * (1 - y):.1f}H{_SIDE * x:.1f}"
        for at, (x, y) in enumerate(zip(*curve.steps.outline(_SIDE), strict=True))
    )
    return (
        f'<svg width="{_SIDE}" height="{_SIDE}" viewBox="-2 -2 {_SIDE + 4} {_SIDE + 4}" role="img">'
        "<title>Precision against recall, each from 0 to 1</title>"
        f'<path d="M0 0V{_SIDE}H{_SIDE}" fill="none" stroke="gray"/>'
        f'<path d="{path}" fill="none" stroke="#2a78d6" stroke-width="2"/></svg>'
    )


def _side_by_side(*parts: str) -> str:
    return f'<div style="display:flex;gap:1em;align-items:center">{"".join(parts)}</div>'


def _table_html(table: TextTable, rows: int) -> str:
    """Return the first rows of a table that has so many in all."""
    cells = [column.cells() for column in table.take(slice(_MOST_ROWS)).columns]
    html = _html(table.header, zip(*cells, strict=True))
    if rows > _MOST_ROWS:
        html += f"<p>And {rows - _MOST_ROWS:,} more. <code>to_arrow()</code> gives them all.</p>"
    return html + "".join(map(_paragraph, table.notes[:_MOST_ROWS]))


# Without these classes, Jupyter would read text between two dollar signs as a formula.
_NO_FORMULAS = 'class="tex2jax_ignore mathjax_ignore"'


def _paragraph(text: str) -> str:
    return f"<p {_NO_FORMULAS}>{escape(printable(text))}</p>"


def _html(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(printable(cell))}</{tag}>' for cell in cells)}</tr>"

    body = "".join(line(row, "td") for row in rows)
    return f"<table {_NO_FORMULAS}><thead>{line(head, 'th')}</thead><tbody>{body}</tbody></table>"
