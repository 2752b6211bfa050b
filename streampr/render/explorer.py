"""The part of eval's report in which the reader chooses a group and a threshold."""

from datetime import datetime

from streampr.analysis.evaluation import Evaluation
from streampr.inputs.errors import printable
from streampr.render import trends, wording
from streampr.render.charts import with_breaks
from streampr.render.evaluation_tables import parts_by_key, parts_table, points_table
from streampr.render.figures import comparator
from streampr.render.names import told_apart
from streampr.render.report.page import Page
from streampr.render.report.points import packed
from streampr.render.view import View


def add_explorer(page: Page, view: View[Evaluation]) -> None:
    result, keyed = view.result, parts_by_key(view.result)
    curve, parts = result.curve, list(keyed.values())
    page.add_template(
        "explorer.html",
        counted=_what_cells_count(result),
        miss="A miss" if curve.amounts is None else "Each unit of amount missed",
        comparator=comparator(True, curve.lower_is_positive),
    )
    asked = [point.threshold for point in (*result.points, result.best_f1) if point]
    whole = "All rows" if result.classes is None else "All classes, pooled"
    lines = trends.worst_lines_first(keyed, view.period)
    starts = {s for line in lines for s, at in zip(*line[1:3], strict=True) if parts[at].rows}
    page.data["explorer"] = packed(curve, [own.curve for own in parts], asked) | {
        "lower_is_positive": curve.lower_is_positive,
        "names": [whole, *map(printable, told_apart(wording.key_names(keyed)))],
        "values": [curve.average_precision, *(own.average_precision for own in parts)],
        "intervals": [None, *(own.average_precision_interval for own in parts)],
        "lines": [
            {"name": printable(name) or "All rows", "periods": _views_by_time(line)}
            for line, name in zip(lines, told_apart([line.name for line in lines]), strict=True)
        ],
        "periods": result.origin.traffic.periods(len(starts)),
        "level": wording.level(result.confidence),
        "most_lines": trends.MOST_LINES,
        "note": trends.not_drawn(len(lines)),
        "immature": view.immature,
    }
    if parts:
        page.add_table(parts_table(result), worst="AP", choosable=len(parts))
    if result.points:
        page.add_table(points_table(result))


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


def _views_by_time(line: trends.Line) -> list[tuple[datetime, int | None]]:
    breaks = with_breaks(line.starts, line.period)
    return [(time, None if at is None else line.parts[at] + 1) for time, at in breaks]
