"""A report as one HTML page that needs no network. The page's script draws the data put in it."""

import html
from collections.abc import Iterable
from datetime import datetime
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from streampr.analysis.summary import Evaluation, Summary
from streampr.curves.curve import Curve, runs_of, sign_of, steps_of
from streampr.inputs.arrays import Floats
from streampr.inputs.errors import printable
from streampr.inputs.keys import key_text
from streampr.render import wording
from streampr.render.figures import comparator
from streampr.render.json import to_json
from streampr.storage import Name, replacing

_SLIDER_POINTS = 2000
_BARS = 60
_TREND_LINES = 8
_LONGEST_NAME = 50


def write_report(result: Evaluation, title: str, path: Name) -> None:
    summary, curve = result.summary, result.curve
    data = {
        "outline": [axis.tolist() for axis in steps_of(curve).outline(1000)],
        "positives": curve.positives,
        "negatives": curve.negatives,
        "lower_is_positive": curve.lower_is_positive,
        **_trend(summary),
        **_points(curve),
        **_distributions(curve),
    }
    sections = (
        [
            (
                "Groups" if "groups" in summary else "Classes",
                _worst_first(wording.parts_table(summary)),
            )
        ]
        if result.parts
        else []
    )
    sections += [("Thresholds", wording.points_table(summary))] if "points" in summary else []
    facts = wording.summary_facts(summary)
    facts += [("", "The pictures pool all classes.")] * ("classes" in summary)
    assets = files("streampr.render")
    page = Template(assets.joinpath("report.html").read_text("utf-8")).substitute(
        title=_escaped(_shortened(title, 3 * _LONGEST_NAME)),
        counted=_counted(summary),
        comparator=_escaped(comparator(True, curve.lower_is_positive)),
        facts="".join(_tags("dt", [name]) + _tags("dd", [value]) for name, value in facts),
        tables="".join(_section(heading, table) for heading, table in sections),
        data=to_json(data).replace("<", "\\u003c"),  # No text can then end the script element.
        script=assets.joinpath("report.js").read_text("utf-8"),
    )
    with replacing(path) as file:
        file.write(page.encode())


def _points(curve: Curve) -> dict[str, Any]:
    """Return true points of the curve for the slider: all, or some spread in three ways."""
    kept = np.arange(len(curve.thresholds))
    best = int(np.argmax(curve.thresholds == curve.choose().threshold)) if curve.positives else 0
    if len(kept) > _SLIDER_POINTS:
        shares = np.linspace(0, 1, _SLIDER_POINTS // 3)
        low, high = _finite_range(curve.thresholds)
        way = -sign_of(curve)
        by_score = (way * curve.thresholds).searchsorted(way * (low * shares + high * (1 - shares)))
        by_class = [mass.searchsorted(shares * mass[-1]) for mass in (curve.tp, curve.fp)]
        kept = np.unique(np.concatenate([[best, kept[-1]], by_score, *by_class]).clip(0, kept[-1]))
    thresholds = curve.thresholds[kept].tolist()
    return {
        "thresholds": thresholds,
        "spelt": list(map(repr, thresholds)),
        "tp": curve.tp[kept].tolist(),
        "fp": curve.fp[kept].tolist(),
        "best": int(kept.searchsorted(best)),
    }


def _distributions(curve: Curve) -> dict[str, Any]:
    """Return each class's share in equal bars. An infinite score counts in the bar at its end."""
    low, high = _finite_range(curve.thresholds)
    shares = np.linspace(0, 1, _BARS + 1)
    edges = low * (1 - shares) + high * shares
    # Likelihoods and the like, of which even most positives would lie in the first bar.
    flagged = curve.at(edges[1]).recall
    log = low > 0 and (1 - flagged if curve.lower_is_positive else flagged) < 0.5
    edges = np.maximum.accumulate(np.geomspace(low, high, _BARS + 1) if log else edges)
    bars, way = {}, slice(None, None, int(sign_of(curve)))
    inner = sign_of(curve) * edges[1:-1][way]
    for name, runs in zip(("positive", "negative"), runs_of(curve), strict=True):
        above = np.concatenate([[runs.total], runs.mass_above(inner, inclusive=True), [0]])
        bars[name] = (-np.diff(above) / (runs.total or 1))[way].tolist()
    return {"range": [low, high], "log": log, "bars": bars}


def _finite_range(descending: Floats) -> tuple[float, float]:
    ends = np.append(descending[:2], descending[-2:])
    ends = ends[np.isfinite(ends)]
    low, high = (float(ends.min()), float(ends.max())) if len(ends) else (0.0, 1.0)
    return (low, high) if high - low > 1e-300 else (min(low, 0.0), max(high, 1.0))


def _counted(summary: Summary) -> str:
    """Say what the cells of the confusion matrix count."""
    if "classes" in summary:
        return "The cells count each row once for every class."
    if summary["negative_rate"]:
        return "The cells count the rows as they were before the negatives were sampled."
    is_plain = summary["positives"] + summary["negatives"] == summary["rows"]
    return "The cells count rows." if is_plain else "The cells sum the rows' weights."


def _trend(summary: Summary) -> dict[str, Any]:
    """Return AP over time, if the keys end in a period, for the groups that have fallen most."""
    lines: dict[str, list[Summary]] = {}
    for part in summary.get("groups", []):
        *others, start = part["key"]
        if isinstance(start, datetime):
            lines.setdefault(", ".join(map(key_text, others)), []).append(part)
    worst = sorted(lines, key=lambda name: -_fall(lines[name]))
    trend = [
        {
            "name": printable(_shortened(name, _LONGEST_NAME)),
            # As the wall clock read, so that the page shows the same in every time zone.
            "times": [part["key"][-1].replace(tzinfo=None) for part in lines[name]],
            "values": [part["average_precision"] for part in lines[name]],
            "intervals": [part["average_precision_interval"] or [None] * 2 for part in lines[name]],
        }
        for name in worst[:_TREND_LINES]
    ]
    return {"trend": trend, "not_drawn": len(lines) - len(trend)}


def _fall(periods: list[Summary]) -> float:
    """Return the clearest fall in a group's mean AP at any start, to rank the groups by."""
    known = [(p["positives"], p["average_precision"]) for p in periods if p["positives"]]
    if len(known) < 2:
        return -np.inf
    positives, values = np.transpose(known)
    sums = np.cumsum([positives, positives * values], axis=1)
    before, after = sums[:, :-1], np.maximum(sums[:, -1:] - sums[:, :-1], 1e-300)
    falls = before[1] / before[0] - after[1] / after[0]
    return float(np.max(falls / np.sqrt(1 / before[0] + 1 / after[0])))


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def _worst_first(table: wording.TextTable) -> wording.TextTable:
    """Return a table in order of AP, with AP and its interval next to the names."""
    names, at = table.text_columns, table.header.index("AP", table.text_columns)
    order = [*range(names), at, at + 1, *range(names, at), *range(at + 2, len(table.header))]
    rows = sorted(table.rows, key=lambda row: float(row[at].replace("n/a", "inf")))
    header, *rows = ([row[column] for column in order] for row in (table.header, *rows))
    return table._replace(header=header, rows=rows)


def _section(heading: str, table: wording.TextTable) -> str:
    def row(tag: str, cells: list[str]) -> str:
        text, numbers = cells[: table.text_columns], cells[table.text_columns :]
        names = (
            _tags(tag, [_shortened(name, _LONGEST_NAME)], f' class=text title="{_escaped(name)}"')
            for name in text
        )
        return f"<tr>{''.join(names)}{_tags(tag, numbers)}</tr>\n"

    body = "".join(row("td", cells) for cells in table.rows)
    return (
        f"<section class=wide><h2>{heading}</h2>"
        '<input type=search placeholder=Filter aria-label="Filter the rows" autocomplete=off>'
        "<div class=scroll><table>"
        f"<thead>{row('th', table.header)}</thead><tbody>{body}</tbody></table></div>"
        f"{_tags('p', table.notes)}</section>"
    )


def _tags(tag: str, texts: Iterable[str], attributes: str = "") -> str:
    return "".join(f"<{tag}{attributes}>{_escaped(text)}</{tag}>" for text in texts)


def _escaped(text: str) -> str:
    return html.escape(printable(text))
