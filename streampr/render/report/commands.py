"""What the report of each command holds."""

from streampr.analysis.band import Band
from streampr.analysis.comparison import Comparison
from streampr.analysis.summary import Evaluation, Summary
from streampr.curves.curve import Curve
from streampr.inputs.errors import printable
from streampr.render import comparison, diagnosis, estimates, trends, wording
from streampr.render.charts import curves_chart, with_breaks
from streampr.render.figures import comparator
from streampr.render.names import told_apart
from streampr.render.report.page import Context, Page
from streampr.render.report.points import packed

_MOST_COMPARED = 500
"""Groups whose two curves a page holds."""


def evaluation_page(result: Evaluation, context: Context) -> Page:
    summary, curve = result.summary, result.curve
    page = Page(context, wording.summary_facts(summary))
    page.add_template(
        "explorer.html",
        counted=_counted(summary),
        miss="A miss" if curve.amounts is None else "Each unit of amount missed",
        comparator=comparator(True, curve.lower_is_positive),
    )
    asked = [point["threshold"] for point in summary.get("points", ())]
    asked += [curve.choose().threshold] if curve.positives else []
    _, _, parts = wording.keyed_parts(summary)
    whole = "All classes, pooled" if "classes" in summary else "All rows"
    lines = trends.worst_lines_first(summary, context.period)
    periods = [each for line in lines for each in zip(line.starts, line.parts, strict=True)]
    page.data["explorer"] = packed(curve, result.parts, asked) | {
        "lower_is_positive": curve.lower_is_positive,
        "names": [whole, *map(printable, told_apart(wording.part_names(summary)))],
        "values": [curve.average_precision, *(part["average_precision"] for part in parts)],
        "intervals": [None, *(part["average_precision_interval"] for part in parts)],
        "lines": [
            {
                "name": printable(name) or "All rows",
                "periods": [
                    (time, None if at is None else line.parts[at] + 1)
                    for time, at in with_breaks(line.starts, line.period)
                ],
            }
            for line, name in zip(lines, told_apart([line.name for line in lines]), strict=True)
        ],
        "periods": len({start for start, at in periods if parts[at]["rows"]}),
        "level": wording.level(summary["confidence"]),
        "most_lines": trends.MOST_LINES,
        "note": trends.not_drawn(len(lines)),
        "immature": context.immature,
    }
    if parts:
        heading = "Groups" if "groups" in summary else "Classes"
        page.add_table(heading, wording.parts_table(summary), worst="AP", choosable=len(parts))
    if "points" in summary:
        page.add_table("Thresholds", wording.points_table(summary))
    return page


def comparison_page(
    result: Comparison, summary: Summary, band: Band | None, context: Context
) -> Page:
    page = Page(context, comparison.comparison_facts(summary))
    names, confidence = [model["score"] for model in summary["models"]], summary["confidence"]
    views = [comparison.comparison_charts(names, result.curves, band, confidence)]
    groups = list((result.groups or {}).values())[:_MOST_COMPARED]
    for group, cells in zip(
        groups, wording.key_cells(wording.keyed_groups(summary)[1]), strict=False
    ):
        charts = comparison.comparison_charts(names, group.curves, None, confidence)
        views.append([each._replace(title=f"{each.title}: {', '.join(cells)}") for each in charts])
    for charts in map(list, zip(*views, strict=True)):
        page.add_charts(charts)
    if groups:
        table = comparison.comparisons_table(summary)
        page.add_table("Groups", table, worst="Difference", choosable=len(groups))
    return page


def diagnosis_page(curve: Curve, summary: Summary, context: Context) -> Page:
    page, charts = (
        Page(context, diagnosis.diagnosis_facts(summary)),
        diagnosis.change_charts(summary, context.period),
    )
    for at, sentence in enumerate(diagnosis.sentences(summary)):
        page.add_text(sentence)
        for chart in charts[at : at + 1]:
            page.add_charts([chart._replace(immature=context.immature)], wide=True)
    if summary["weak"]:
        page.add_table("Slices that the model is weak on", diagnosis.weak_table(summary))
    page.add_charts([curves_chart("Precision against recall", [("All rows", curve)])])
    return page


def estimates_page(settled: Curve, summary: Summary, confidence: float, context: Context) -> Page:
    page = Page(context, estimates.summary_facts(summary, confidence))
    page.add_charts([estimates.estimate_chart(summary)])
    page.add_charts([curves_chart("The curve that was measured", [("Settled rows", settled)])])
    if charts := estimates.estimate_trends(summary, context.period):
        marked = [chart._replace(immature=context.immature) for chart in charts]
        page.add_charts(marked, wide=True, menu=True)
    if "groups" in summary:
        way = "early labels" if summary["from_early_labels"] else "scores"
        page.add_table(
            "Groups", estimates.estimates_table(summary, confidence), worst=f"Est. from {way}"
        )
    if summary["from_scores"]["points"]:
        page.add_table("Thresholds", estimates.estimated_points_table(summary, confidence))
    return page


def _counted(summary: Summary) -> str:
    """Say what the cells of the confusion matrix count."""
    cells = summary["positives"] + summary["negatives"]
    if "classes" in summary:
        is_plain = cells == sum(each["rows"] for each in summary["classes"])
        what = "count each row once" if is_plain else "sum each row's weight once"
        return f"The cells {what} for every class that is shown."
    if summary["negative_rate"]:
        return "The cells count the rows as they were before the negatives were sampled."
    return (
        "The cells count rows." if cells == summary["rows"] else "The cells sum the rows' weights."
    )
