"""Results, curves and containers as a notebook shows them: tables, pictures and HTML."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from html import escape
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from streampr.analysis.tables import Fields, table_of
from streampr.curves.curve import Curve
from streampr.inputs.errors import printable
from streampr.inputs.keys import Key, parts_of
from streampr.render import plot
from streampr.render.charts import members_chart
from streampr.render.figures import mass, ratio, span
from streampr.render.wording import Facts, TextTable, key_names, keyed_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FIGURES = {
    **{"rows": mass, "positives": mass, "average_precision": ratio, "threshold": "{:.6g}".format},
    **{"precision": ratio, "recall": ratio, "f1": ratio},
}
_MOST_ROWS = 30
_SIDE = 160


def result_html(
    facts: Facts, blocks: Sequence[TextTable | Curve | str], warnings: list[str]
) -> str:
    sketches = "".join(_sketch(block) for block in blocks if isinstance(block, Curve))
    return "".join(
        [
            *(_paragraph(f"Warning: {text}") for text in warnings),
            _side_by_side(sketches, _html([], facts)),
            *(_paragraph(block) for block in blocks if isinstance(block, str)),
            *(
                _table_html(block, len(block.rows))
                for block in blocks
                if isinstance(block, TextTable)
            ),
        ]
    )


def curve_html(curve: Curve) -> str:
    low, high = curve.average_precision_bounds
    facts = [
        ("Average precision", ratio(curve.average_precision)),
        ("95% interval", span(*curve.average_precision_interval())),
        *[("Bounds from binning", span(low, high))] * (low < high),
        ("ROC AUC", ratio(curve.roc_auc)),
        ("Positives", mass(curve.positives)),
        ("Negatives", mass(curve.negatives)),
    ]
    return result_html(facts, [curve], [])


def member_table(pr: Any) -> pa.Table:
    names, members = _members(pr)
    table = table_of(names, [(key, _figures(member)) for key, member in members])
    kinds = {name: pa.int64() if name == "rows" else pa.float64() for name in _FIGURES}
    figures = {
        n: table[n].cast(kind) if members else pa.array([], kind) for n, kind in kinds.items()
    }
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | figures)


def members_html(pr: Any) -> str:
    names, members = _members(pr)
    found = ((key, _figures(member).items()) for key, member in members[:_MOST_ROWS])
    rows = [(key, ["n/a" if v is None else _FIGURES[k](v) for k, v in own]) for key, own in found]
    table = keyed_table("", names, list(_FIGURES), rows)
    return f"<p><code>{escape(repr(pr))}</code></p>{_table_html(table, len(members))}"


def draw_members(pr: Any, ax: "Axes | None", keys: Iterable[Key] | None) -> "Axes":
    curves = {key: pr[key].curve() for key in (pr if keys is None else keys)}
    named = list(zip(key_names(curves), curves.values(), strict=True))
    if keys is None:
        named.sort(key=lambda own: own[1].average_precision if own[1].positives else 2)
    chart = members_chart(pr.curve(), named, "All", None if keys is None else len(named))
    return plot.draw(chart._replace(title=""), ax)


def _members(pr: Any) -> tuple[list[str], list[tuple[tuple[Key, ...], Any]]]:
    """Return the names of a key's parts, and each accumulator of one curve with its key."""
    traits, members = pr.traits, [(parts_of(key), own) for key, own in pr.items()]
    if traits.timed:
        step = pr.settings["step"]
        return ["start"], [((datetime.fromtimestamp(n * step, UTC),), own) for (n,), own in members]
    if traits.grouping is None:
        return ["class"], members
    width = max((len(key) for key, _ in members), default=1)
    numbered = ["group"] if width == 1 else [f"group {at + 1}" for at in range(width)]
    names = traits.grouping.names or numbered
    if traits.classes:
        pairs = [((*key, label), own) for key, each in members for label, own in each.items()]
        return [*names, "class"], pairs
    return names, members


def _figures(member: Any) -> Fields:
    curve = member.curve()
    figures = {"rows": member.rows, "positives": curve.positives}
    if curve.positives:
        figures |= {"average_precision": curve.average_precision, **vars(curve.choose())}
    return {name: figures.get(name) for name in _FIGURES}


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
    more = rows - _MOST_ROWS
    rest = f"<p>And {more:,} more. <code>to_arrow()</code> gives them all.</p>" * (more > 0)
    notes = "".join(map(_paragraph, table.notes[:_MOST_ROWS]))
    return _html(table.header, table.rows[:_MOST_ROWS]) + rest + notes


# Without these classes, Jupyter would read text between two dollar signs as a formula.
_NO_FORMULAS = 'class="tex2jax_ignore mathjax_ignore"'


def _paragraph(text: str) -> str:
    return f"<p {_NO_FORMULAS}>{escape(printable(text))}</p>"


def _html(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(printable(cell))}</{tag}>' for cell in cells)}</tr>"

    body = "".join(line(row, "td") for row in rows)
    return f"<table {_NO_FORMULAS}><thead>{line(head, 'th')}</thead><tbody>{body}</tbody></table>"
