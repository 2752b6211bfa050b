"""The part of eval's report in which the reader chooses a group and a threshold."""

from collections.abc import Sequence
from datetime import datetime

from streampr.analysis.evaluated import Evaluation
from streampr.analysis.regrouping import Regrouping
from streampr.inputs.errors import printable
from streampr.render import labelling, trends, wording
from streampr.render.charts import with_breaks
from streampr.render.figures import comparator
from streampr.render.listings import add_listings
from streampr.render.members import Member, Members
from streampr.render.names import told_apart
from streampr.render.report.page import Page
from streampr.render.report.points import Family, packed
from streampr.render.view import View

_PERIODS = {"1m": "minute", "1h": "hour", "1d": "day", "1w": "week", "1mo": "month", "1y": "year"}


def add_explorer(page: Page, view: View[Evaluation], members: Members) -> None:
    result, curve = view.result, view.result.curve
    rows = Regrouping.for_budgets(result)
    budgeted = Members.of(rows).in_order_of(members) if rows else members
    every = result.grouping and result.grouping.every
    per_period = f"a {_PERIODS[every]}" if every in _PERIODS else f"every {every or 'period'}"
    page.add_template(
        "explorer.html",
        counted=labelling.what_cells_count(result, with_unlabelled=False),
        estimated=labelling.what_cells_count(result, with_unlabelled=True),
        miss="A miss" if curve.amounts is None else "Each unit of amount missed",
        comparator=comparator(True, curve.lower_is_positive),
        per_period=per_period,
    )
    parts = [each for own in budgeted.every for each in own.periods.items()]
    starts = {start for start, part in parts if part.rows or len(part.curve.thresholds)}
    periods = result.origin.traffic.periods(len(starts - {None}))
    asked = [point.threshold for point in (*result.points, result.best_f1) if point]

    def packing(own: Members) -> dict[str, object]:
        families = [Family(each.overall, [*each.periods.values()]) for each in own.every]
        tables: dict[str, object] = {
            "tables": packed(families, asked, periods, has_intervals=own is members),
            "lower_is_positive": curve.lower_is_positive,
        }
        return tables | _timeline(own.every, names, view.period)

    names = ["All rows" if result.classes is None else "All classes, pooled"]
    for kind in (members.classes, members.groups):
        names += told_apart(wording.key_names(own.key for own in kind))
    page.data["explorer"] = packing(members) | {
        "for_budgets": packing(budgeted) if rows else None,
        "refusal_of_minimums": labelling.refusal_of_minimums(curve),
        "periods": periods,
        "level": wording.level(result.confidence),
        "immature": view.immature,
        "most_lines": trends.MOST_LINES,
        "most_coloured": trends.MOST_COLOURED,
        "by_fall": [1 + at for at in trends.by_fall(members.classes or members.groups)],
    }
    add_listings(page, result, members)


def _timeline(
    members: Sequence[Member], names: list[str], period: float | None
) -> dict[str, object]:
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
