"""The tables of eval's report, in which a class or a group opens to show its periods."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from streampr.analysis.evaluated import Evaluation
from streampr.analysis.measurement import Measurement
from streampr.analysis.points import MeasuredPoint
from streampr.render import wording
from streampr.render.evaluation_tables import figure_columns, points_of, points_table
from streampr.render.figures import ratio
from streampr.render.members import Member, Members, place_of_period
from streampr.render.report.page import Page
from streampr.render.report.tables import Row
from streampr.render.wording import TextTable

_NOT_MERGED = (
    "To save memory, each period was counted apart from the others. To see the figures over the "
    "whole time, give more --memory, or leave out --every."
)


def add_listings(page: Page, result: Evaluation, members: Members) -> None:
    """Add the classes, the groups and the periods of all rows, and then the thresholds.

    Views are numbered as they are packed: each member, followed by its periods.
    """
    whole, classes, groups = members
    at = place_of_period(result.groups or ())
    names = [name for place, name in enumerate(result.parts()[0]) if place != at]
    views = count(1 + len(whole.periods))
    for title, header, listed in (("Classes", ["class"], classes), ("Groups", names, groups)):
        if listed:
            page.add_rows(*_listing(title, header, listed, views))
    if periods := [Member((start,), own, {}) for start, own in whole.periods.items()]:
        table, rows = _listing("Periods", result.key_names[at:][:1], periods, count(1))
        ranked = sorted(zip(periods, rows, strict=True), key=lambda pair: pair[0].lowest_ceiling())
        page.add_rows(table, [row for _, row in ranked])
    if not result.points:
        return
    overall = {own.key: _measured(own.overall, result) for own in groups or classes if own.overall}
    if overall and len(overall) == len(groups or classes):
        page.add_table(points_of(overall, names))
    else:
        page.add_table(points_table(result))


def _listing(
    title: str, names: list[str], members: Sequence[Member], views: Iterator[int]
) -> tuple[TextTable, list[Row]]:
    parts = [part for own in members for part in (own.overall, *own.periods.values()) if part]
    columns = figure_columns(parts)
    header = ["AP", wording.level(parts[0].confidence)]
    header += [name for name in columns if name not in header]
    figures = zip(*(columns[name] for name in header), strict=True)  # In the order of `parts`.
    starts = list({start for own in members for start in own.periods})
    dates = dict(zip(starts, wording.key_names(starts), strict=True))

    weak = [own.weak_period() for own in members]
    keyed, rows = [], []
    for own, start in zip(members, weak, strict=True):
        cells = [*next(figures)] if own.overall else [""] * len(header)
        if start:
            cells += [dates[start], ratio(own.periods[start].average_precision)]
        elif any(weak):
            cells += ["", ""]
        keyed.append((own.key, cells))
        view = next(views) if own.overall else None
        rows.append(
            Row([], view, [Row([dates[s], *next(figures)], next(views)) for s in own.periods])
        )
    notes = [] if all(own.overall for own in members) else [_NOT_MERGED]
    header += ["Clearly lower in", "AP then"] * any(weak)
    table = wording.keyed_table(title, names, header, keyed, notes)
    return table, [row._replace(cells=cells) for row, cells in zip(rows, table.rows, strict=True)]


def _measured(part: Measurement, result: Evaluation) -> Measurement:
    """Return a part with the points at the result's thresholds, which merged rows lack."""
    if part.points:
        return part
    curve, level = part.curve, part.confidence
    points = (
        MeasuredPoint(
            **vars(point),
            precision_interval=curve.precision_interval(point, level),
            recall_interval=curve.recall_interval(point, level),
            lower_is_positive=curve.lower_is_positive,
        )
        for point in (
            curve.point_at(own.threshold, inclusive=own.inclusive) for own in result.points
        )
    )
    return replace(part, points=tuple(points))
