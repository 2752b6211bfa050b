"""Builds the explorer: the part of eval's report where the reader picks a group and a threshold.

`EvaluationView` calls `add_explorer`. The page's scripts do the drawing, from the data that is put
under `page.data["explorer"]` here, so the keys of the dicts in this module are names that the
scripts in `report/` read. `members.py` explains the word "member".
"""

from collections.abc import Sequence
from datetime import datetime
from statistics import NormalDist
from typing import NamedTuple

from streampr.analysis.evaluated import Evaluation
from streampr.analysis.regrouping import Regrouping
from streampr.curves.intervals import z_score
from streampr.inputs.keys import Key
from streampr.render import labelling, sentences, trends, wording
from streampr.render.breakdown import Breakdown
from streampr.render.budget_periods import budget_periods
from streampr.render.charts import starts_with_breaks
from streampr.render.figures import comparator
from streampr.render.listings import add_listings
from streampr.render.members import Members
from streampr.render.names import told_apart
from streampr.render.report.limits import LIMIT_STEPS
from streampr.render.report.page import Page
from streampr.render.report.points import pack_curves
from streampr.render.tables import all_printable, key_names
from streampr.render.view import View


class _Timeline(NamedTuple):
    """The horizontal axis of the explorer's chart over time."""

    entries: list[tuple[datetime, str] | None]
    """The start and the name of each period in order of time, and None for each gap."""
    positions: list[int | None]
    """The index into `entries` of each of `Breakdown.starts`. Rows without a time have None."""


def add_explorer(page: Page, view: View[Evaluation], breakdown: Breakdown) -> None:
    """Add the explorer's sections, the data that its scripts read, and the tables below it."""
    result = view.result
    _add_sections(page, result)
    period_names = key_names(breakdown.starts)
    timeline = _build_timeline(breakdown.starts, period_names, view.period_seconds)
    layout = {
        "lower_is_positive": result.curve.lower_is_positive,
        "starts": timeline.entries,
        "members": _describe_all_members(breakdown, timeline),
    }

    # A budget of flags also counts the rows without labels. If the result left such rows out, the
    # page needs a second set of curves that includes them.
    with_unlabelled = Regrouping.for_budgets(result)
    budget_breakdown = breakdown
    if with_unlabelled is not None:
        budget_breakdown = Breakdown.of(with_unlabelled).in_order_of(breakdown)
    periods = budget_periods(budget_breakdown, result.origin.traffic)

    # The curves are thinned for the page, but stay exact at the thresholds that the result names.
    thresholds = [point.threshold for point in result.points]
    if result.best_f1:
        thresholds.append(result.best_f1.threshold)
    for_budgets = None
    if with_unlabelled is not None:
        budget_tables = pack_curves(
            budget_breakdown.kinds, thresholds, periods, has_intervals=False
        )
        for_budgets = {"tables": budget_tables, **layout}

    # The page counts all rows as member 0, so the classes or groups start at 1.
    members_by_fall = 1 + trends.order_by_fall(breakdown.trend_members)
    page.data["explorer"] = {
        "tables": pack_curves(breakdown.kinds, thresholds, periods, has_intervals=True),
        **layout,
        "for_budgets": for_budgets,
        "refusal_of_minimums": labelling.refusal_of_minimums(result.curve),
        "level": _describe_confidence(result.confidence),
        "what_cells_count": _matrix_caption(result, is_estimate=result.reweighted),
        "what_cells_count_for_budgets": _matrix_caption(result, is_estimate=True),
        "is_down_sampled": result.curve.is_down_sampled,
        "has_assumed_prevalence": result.observed_prevalence is not None,
        "immature": view.immature_range,
        "most_lines": trends.MOST_LINES,
        "most_coloured": trends.MOST_COLOURED,
        "by_fall": members_by_fall.tolist(),
    }
    add_listings(page, result, breakdown, period_names)


def _add_sections(page: Page, result: Evaluation) -> None:
    """Add the explorer's empty sections, with the few words in them that depend on the log."""
    period = "period"
    if result.grouping and result.grouping.every:
        period = result.grouping.every
    page.add_explorer(
        miss="A miss" if result.curve.amounts is None else "Each unit of amount missed",
        comparator=comparator(inclusive=True, lower_is_positive=result.curve.lower_is_positive),
        per_period=sentences.per_period(period),
    )


def _describe_confidence(confidence: float) -> dict[str, object]:
    """Return what intervals.js needs to compute and name intervals at a confidence level."""
    return {
        "name": wording.interval_title(confidence),
        "z": z_score(confidence),
        "one_sided_z": NormalDist().inv_cdf(confidence),
        "steps": LIMIT_STEPS,
    }


def _matrix_caption(result: Evaluation, *, is_estimate: bool) -> str:
    """Say what the cells of the explorer's confusion matrix hold: rows, weights or estimates."""
    if result.classes is None:
        return labelling.what_cells_count(
            result.curve,
            result.rows,
            is_estimate=is_estimate,
            has_assumed_prevalence=result.observed_prevalence is not None,
        )
    rows = sum(evaluation.rows for evaluation in result.classes.values())
    is_unweighted = result.positives + result.negatives == rows
    action = "count each row once" if is_unweighted else "sum each row's weight once"
    return f"The cells {action} for every class that is shown."


def _build_timeline(
    starts: Sequence[Key], period_names: Sequence[str], period_seconds: float | None
) -> _Timeline:
    """Put the periods in order of time, and mark where periods are missing."""
    times = {index: start for index, start in enumerate(starts) if isinstance(start, datetime)}
    sorted_indices = sorted(times, key=lambda index: times[index].timestamp())
    sorted_times = [times[index] for index in sorted_indices]

    entries: list[tuple[datetime, str] | None] = []
    positions: list[int | None] = [None] * len(starts)
    for time, rank in starts_with_breaks(sorted_times, period_seconds):
        if rank is None:
            entries.append(None)
            continue
        index = sorted_indices[rank]
        positions[index] = len(entries)
        entries.append((time, period_names[index]))
    return _Timeline(entries=entries, positions=positions)


def _describe_all_members(breakdown: Breakdown, timeline: _Timeline) -> list[dict[str, object]]:
    """Describe all rows, then each class, and then each group, for the page's scripts."""
    whole_name = "All classes, pooled" if breakdown.classes.keys else "All rows"
    descriptions = _describe_members(breakdown.whole, [whole_name], timeline)
    for members in (breakdown.classes, breakdown.groups):
        names = told_apart(key_names(members.keys))
        descriptions += _describe_members(members, names, timeline)
    return descriptions


def _describe_members(
    members: Members, names: Sequence[str], timeline: _Timeline
) -> list[dict[str, object]]:
    """Return each member's name, and the positions of its periods on the timeline."""
    positions_by_member: list[list[int | None]] = [[]] * len(names)
    if members.periods is not None:
        positions = [timeline.positions[start] for start in members.periods.starts.tolist()]
        positions_by_member = [positions[segment] for segment in members.periods.segments.slices()]
    has_overall = members.overall is not None
    return [
        {"name": name, "has_overall": has_overall, "places": member_positions}
        for name, member_positions in zip(all_printable(names), positions_by_member, strict=True)
    ]
