"""The part of eval's report in which the reader chooses a group and a threshold."""

from collections.abc import Sequence
from datetime import datetime
from statistics import NormalDist

from streampr.analysis.evaluated import Evaluation
from streampr.analysis.regrouping import Regrouping
from streampr.curves.intervals import z_score
from streampr.inputs.keys import Key
from streampr.render import labelling, sentences, trends, wording
from streampr.render.breakdown import Breakdown
from streampr.render.budget_periods import budget_periods
from streampr.render.charts import with_breaks
from streampr.render.figures import comparator
from streampr.render.listings import add_listings
from streampr.render.members import Members
from streampr.render.names import told_apart
from streampr.render.report.limits import STEPS
from streampr.render.report.page import Page
from streampr.render.report.points import packed
from streampr.render.tables import all_printable, key_names
from streampr.render.view import View


def add_explorer(page: Page, view: View[Evaluation], breakdown: Breakdown) -> None:
    result = view.result
    _add_sections(page, result)

    rows = Regrouping.for_budgets(result)
    budgeted = breakdown if rows is None else Breakdown.of(rows).in_order_of(breakdown)
    periods = budget_periods(budgeted, result.origin.traffic)
    asked = [point.threshold for point in (*result.points, result.best_f1) if point]
    dates = key_names(breakdown.starts)
    starts, places = _timeline(breakdown.starts, dates, view.period)
    layout = {
        "lower_is_positive": result.curve.lower_is_positive,
        "starts": starts,
        "members": _members(breakdown, places),
    }
    for_budgets = None
    if rows is not None:
        for_budgets = {"tables": packed(budgeted.kinds, asked, periods, has_intervals=False)}
    drawn = breakdown.classes if breakdown.classes.keys else breakdown.groups
    page.data["explorer"] = {
        "tables": packed(breakdown.kinds, asked, periods, has_intervals=True),
        **layout,
        "for_budgets": None if for_budgets is None else {**for_budgets, **layout},
        "refusal_of_minimums": labelling.refusal_of_minimums(result.curve),
        "level": _level(result.confidence),
        "what_cells_count": _what_cells_count(result, is_estimate=result.reweighted),
        "what_cells_count_for_budgets": _what_cells_count(result, is_estimate=True),
        "is_down_sampled": result.curve.is_down_sampled,
        "has_assumed_prevalence": result.observed_prevalence is not None,
        "immature": view.immature,
        "most_lines": trends.MOST_LINES,
        "most_coloured": trends.MOST_COLOURED,
        "by_fall": (1 + trends.by_fall(drawn)).tolist(),
    }
    add_listings(page, result, breakdown, dates)


def _add_sections(page: Page, result: Evaluation) -> None:
    every = result.grouping and result.grouping.every
    page.add_explorer(
        miss="A miss" if result.curve.amounts is None else "Each unit of amount missed",
        comparator=comparator(True, result.curve.lower_is_positive),
        per_period=sentences.per_period(every or "period"),
    )


def _level(confidence: float) -> dict[str, object]:
    """Return what intervals.js needs to know of the intervals' level."""
    return {
        "name": wording.level(confidence),
        "z": z_score(confidence),
        "one_sided_z": NormalDist().inv_cdf(confidence),
        "steps": STEPS,
    }


def _what_cells_count(result: Evaluation, *, is_estimate: bool) -> str:
    if result.classes is None:
        return labelling.what_cells_count(
            result.curve,
            result.rows,
            is_estimate=is_estimate,
            has_assumed_prevalence=result.observed_prevalence is not None,
        )
    rows = sum(of_class.rows for of_class in result.classes.values())
    counts_rows = result.positives + result.negatives == rows
    what = "count each row once" if counts_rows else "sum each row's weight once"
    return f"The cells {what} for every class that is shown."


def _timeline(
    starts: Sequence[Key], dates: Sequence[str], period: float | None
) -> tuple[list[tuple[datetime, str] | None], list[int | None]]:
    """Return each time with its name, and None for each gap. Also return each start's place."""
    times = {place: start for place, start in enumerate(starts) if isinstance(start, datetime)}
    timed = sorted(times, key=lambda place: times[place].timestamp())
    timeline: list[tuple[datetime, str] | None] = []
    places: list[int | None] = [None] * len(starts)
    for time, at in with_breaks([times[place] for place in timed], period):
        if at is None:
            timeline.append(None)
        else:
            places[timed[at]] = len(timeline)
            timeline.append((time, dates[timed[at]]))
    return timeline, places


def _members(breakdown: Breakdown, places: Sequence[int | None]) -> list[dict[str, object]]:
    """Return each member's name, and where its periods are on the timeline."""
    names = ["All classes, pooled" if breakdown.classes.keys else "All rows"]
    described = _described(breakdown.whole, names, places)
    for members in (breakdown.classes, breakdown.groups):
        described += _described(members, told_apart(key_names(members.keys)), places)
    return described


def _described(
    members: Members, names: Sequence[str], places: Sequence[int | None]
) -> list[dict[str, object]]:
    of_members: list[list[int | None]] = [[]] * len(names)
    if members.periods is not None:
        of_periods = [places[start] for start in members.periods.starts.tolist()]
        of_members = [of_periods[member] for member in members.periods.segments.slices()]
    has_overall = members.overall is not None
    return [
        {"name": name, "has_overall": has_overall, "places": of_member}
        for name, of_member in zip(all_printable(names), of_members, strict=True)
    ]
