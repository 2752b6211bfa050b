"""Curves and containers as a notebook shows them: tables, pictures and HTML."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from html import escape
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from streampr.curves.curve import Curve
from streampr.inputs.errors import printable
from streampr.inputs.keys import Key, key_text, parts_of
from streampr.render.figures import mass, ratio, span
from streampr.render.plot import MOST_CURVES, draw_named

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BEST = ("threshold", "precision", "recall", "f1")
_FIGURES = ("rows", "positives", "average_precision", *_BEST)
_MOST_ROWS = 30
_SIDE = 160


def member_table(pr: Any, most: int | None = None) -> pa.Table:
    members = _members(pr)[:most]
    keys = [key for key, _ in members]
    traits = pr.traits
    width = max(map(len, keys), default=1 + (bool(traits.classes) and traits.grouping is not None))
    columns = {}
    for at, name in enumerate(_key_names(pr, width)):
        values = [key[at] if at < len(key) else None for key in keys]
        if len({type(value) for value in values} - {type(None)}) > 1 or _overflows(values):
            values = [None if value is None else key_text(value) for value in values]
        columns[f"{name} (key {at + 1})" if name in _FIGURES or name in columns else name] = values
    rows = [_figures(member) for _, member in members]
    for name in _FIGURES:
        kind = pa.int64() if name == "rows" else pa.float64()
        columns[name] = pa.array([row.get(name) for row in rows], kind)
    return pa.table(columns)


def draw_members(pr: Any, ax: "Axes | None", keys: Iterable[Key] | None) -> "Axes":
    curves = {key: pr[key].curve() for key in (pr if keys is None else keys)}
    pooled = "All"
    if keys is None:
        drawn = [key for key, curve in curves.items() if curve.positives]
        drawn = sorted(drawn, key=lambda key: curves[key].average_precision)[:MOST_CURVES]
        pooled += f" ({len(curves) - len(drawn):,} more not drawn)" * (len(drawn) < len(curves))
        curves = {key: curves[key] for key in drawn}
    named = [(", ".join(map(key_text, parts_of(key))), curve) for key, curve in curves.items()]
    return draw_named([(pooled, pr.curve()), *named], ax)


def curve_html(curve: Curve) -> str:
    rows = [
        ("Average precision", ratio(curve.average_precision)),
        ("95% interval", span(*curve.average_precision_interval())),
        ("ROC AUC", ratio(curve.roc_auc)),
        ("Positives", mass(curve.positives)),
        ("Negatives", mass(curve.negatives)),
    ]
    low, high = curve.average_precision_bounds
    rows[2:2] = [("Bounds from binning", span(low, high))] * (low < high)
    recall, precision = curve.steps.outline(_SIDE)
    path = "".join(
        f"{'V' if at else 'M0 '}{_SIDE * (1 - y):.1f}H{_SIDE * x:.1f}"
        for at, (x, y) in enumerate(zip(recall, precision, strict=True))
    )
    picture = (
        f'<svg width="{_SIDE}" height="{_SIDE}" viewBox="-2 -2 {_SIDE + 4} {_SIDE + 4}" role="img">'
        "<title>Precision against recall, each from 0 to 1</title>"
        f'<path d="M0 0V{_SIDE}H{_SIDE}" fill="none" stroke="gray"/>'
        f'<path d="{path}" fill="none" stroke="#2a78d6" stroke-width="2"/></svg>'
    )
    return f'<div style="display:flex;gap:1em;align-items:center">{picture}{_html([], rows)}</div>'


def members_html(pr: Any) -> str:
    table = member_table(pr, _MOST_ROWS)
    keys = table.num_columns - len(_FIGURES)
    writers: list[Any] = [key_text] * keys + [mass, mass, ratio, "{:.6g}".format] + [ratio] * 3
    rows = [
        [
            "n/a" if value is None and at >= keys else write(value)
            for at, (write, value) in enumerate(zip(writers, row.values(), strict=True))
        ]
        for row in table.to_pylist()
    ]
    more = len(_members(pr)) - len(rows)
    rest = f"<p>And {more:,} more. <code>to_arrow()</code> gives them all.</p>" * (more > 0)
    return f"<p><code>{escape(repr(pr))}</code></p>{_html(table.column_names, rows)}{rest}"


def _members(pr: Any) -> list[tuple[tuple[Key, ...], Any]]:
    """Return each accumulator of one curve, with the parts of its key."""
    traits = pr.traits
    if traits.classes and traits.grouping is not None:
        return [((*parts_of(k), label), m) for k, own in pr.items() for label, m in own.items()]
    if traits.timed:
        step = pr.settings["step"]
        return [((datetime.fromtimestamp(key * step, UTC),), pane) for key, pane in pr.items()]
    return [(parts_of(key), member) for key, member in pr.items()]


def _key_names(pr: Any, width: int) -> list[str]:
    traits = pr.traits
    last = ["class"] * bool(traits.classes)
    word, count = "start" if traits.timed else "group", width - len(last)
    numbered = [word] if count == 1 else [f"{word} {at + 1}" for at in range(count)]
    return [*(traits.grouping if len(traits.grouping or ()) == count > 0 else numbered), *last]


def _overflows(values: Sequence[Key]) -> bool:
    return any(isinstance(value, int) and value.bit_length() > 63 for value in values)


def _figures(member: Any) -> dict[str, Any]:
    curve = member.curve()
    figures = {"rows": member.rows, "positives": curve.positives}
    if not curve.positives:
        return figures
    return {**figures, "average_precision": curve.average_precision, **vars(curve.choose())}


def _html(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(printable(cell))}</{tag}>' for cell in cells)}</tr>"

    body = "".join(line(row, "td") for row in rows)
    # Jupyter would otherwise read text between two dollar signs as a formula.
    opening = '<table class="tex2jax_ignore mathjax_ignore">'
    return f"{opening}<thead>{line(head, 'th')}</thead><tbody>{body}</tbody></table>"
