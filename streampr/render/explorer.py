"""The part of eval's report in which the reader chooses a group and a threshold."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from streampr.analysis.evaluation import Evaluation
from streampr.inputs.errors import printable
from streampr.render import trends, wording
from streampr.render.charts import with_breaks
from streampr.render.figures import comparator
from streampr.render.listings import add_listings
from streampr.render.members import Member, Members
from streampr.render.names import told_apart
from streampr.render.report.page import Page
from streampr.render.report.points import Family, packed
from streampr.render.view import View

_PERIODS = {"1m": "minute", "1h": "hour", "1d": "day", "1w": "week", "1mo": "month", "1y": "year"}


def add_explorer(page: Page, view: View[Evaluation]) -> None:
    result, curve, members = view.result, view.result.curve, Members.of(view.result)
    every = result.grouping and result.grouping.every
    per_period = f"a {_PERIODS[every]}" if every in _PERIODS else f"every {every or 'period'}"
    page.add_template(
        "explorer.html",
        counted=_what_cells_count(result),
        miss="A miss" if curve.amounts is None else "Each unit of amount missed",
        comparator=comparator(True, curve.lower_is_positive),
        per_period=per_period,
    )
    listed = [members.whole, *members.classes, *members.groups]
    starts = {start for own in listed for start, part in own.periods.items() if part.rows}
    periods = result.origin.traffic.periods(len(starts - {None}))
    asked = [point.threshold for point in (*result.points, result.best_f1) if point]
    families = [Family(own.overall, [*own.periods.values()]) for own in listed]
    names = ["All rows" if result.classes is None else "All classes, pooled"]
    for kind in (members.classes, members.groups):
        names += told_apart(wording.key_names(own.key for own in kind))
    page.data["explorer"] = {
        "tables": packed(families, asked, periods),
        "lower_is_positive": curve.lower_is_positive,
        "periods": periods,
        "level": wording.level(result.confidence),
        "immature": view.immature,
        "most_lines": trends.MOST_LINES,
        "most_coloured": trends.MOST_COLOURED,
        "by_fall": [1 + at for at in trends.by_fall(members.classes or members.groups)],
    } | _timeline(listed, names, view.period)
    add_listings(page, result, members)


def _timeline(members: Sequence[Member], names: list[str], period: float | None) -> dict[str, Any]:
    """Return the periods' starts, with None for each gap, and each member's places among them."""
    every = {start for own in members for start in own.periods}
    dates = dict(zip(every, wording.key_names(every), strict=True))
    known = sorted(
        (start for start in every if isinstance(start, datetime)), key=datetime.timestamp
    )
    timeline = list(with_breaks(known, period))
    places = {known[at]: place for place, (_, at) in enumerate(timeline) if at is not None}
    return {
        "starts": [None if at is None else (time, dates[known[at]]) for time, at in timeline],
        "members": [
            {
                "name": printable(name),
                "has_overall": bool(own.overall),
                "places": [places.get(start) for start in own.periods],
            }
            for own, name in zip(members, names, strict=True)
        ],
    }


def _what_cells_count(result: Evaluation) -> str:
    cells = result.positives + result.negatives
    if result.classes is not None:
        is_plain = cells == sum(own.rows for own in result.classes.values())
        what = "count each row once" if is_plain else "sum each row's weight once"
        return f"The cells {what} for every class that is shown."
    if result.reweighted:
        return "The cells are estimates for all rows, with or without a label."
    if result.curve.negative_rate:
        return "The cells count the rows as they were before the negatives were sampled."
    return "The cells count rows." if cells == result.rows else "The cells sum the rows' weights."
