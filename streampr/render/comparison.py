"""The result of `compare` as text and as charts."""

from collections.abc import Sequence

from streampr.analysis.band import RECALLS, Band, difference_of
from streampr.analysis.summary import Summary
from streampr.curves.curve import Curve
from streampr.curves.intervals import FEW_POSITIVES
from streampr.render.charts import Chart, Series, curves_chart
from streampr.render.figures import mass, ratio, span
from streampr.render.wording import (
    Facts,
    TextTable,
    binning,
    count_facts,
    groups_table,
    level,
    summary_average_precision,
    with_interval,
)


def comparison_facts(summary: Summary) -> Facts:
    models, confidence = summary["models"], summary["confidence"]
    facts = [*count_facts(summary), ("Positives", mass(models[0]["positives"]))]
    for model in models:
        facts += [(f"AP of {model['score']}", summary_average_precision(model, confidence))]
        facts += binning(model["average_precision_bounds"])
    interval = summary["difference_interval"]
    difference = with_interval(summary["difference"], interval, confidence)
    is_few = not interval and models[0]["positives"] < FEW_POSITIVES
    remark = ", paired" if interval else ", with too few positives for an interval" * is_few
    facts += [("Difference", difference + remark)]
    facts += binning(summary["difference_bounds"])
    if (winner := _winner(summary)) is not None:
        facts += [
            ("", f"{winner} is better." if winner else "These rows do not show which is better.")
        ]
    return facts


def comparisons_table(summary: Summary) -> TextTable:
    def cells(group: Summary) -> list[str]:
        models, interval = group["models"], group["difference_interval"]
        values = [*(model["average_precision"] for model in models), group["difference"]]
        reach = span(*interval) if interval else "n/a"
        return [mass(models[0]["positives"]), *map(ratio, values), reach, _winner(group) or ""]

    names = [f"AP of {model['score']}" for model in summary["models"]]
    header = ["Positives", *names, "Difference", level(summary["confidence"]), "Better"]
    note = "Each group is judged alone, so among many, a few will show a winner by chance."
    return groups_table(summary, header, cells)._replace(notes=[note])


def comparison_charts(
    names: Sequence[str], curves: Sequence[Curve], band: Band | None, confidence: float
) -> list[Chart]:
    """Return both curves, and their difference in precision with its band if there is one."""
    values = (difference_of(curves) if band is None else band.difference).tolist()
    ends = [] if band is None else list(zip(band.low.tolist(), band.high.tolist(), strict=True))
    series = Series(f"{names[1]} minus {names[0]}", RECALLS.tolist(), values, ends, "line")
    note = f"The band is a paired {level(confidence)} at each recall alone." * bool(ends)
    difference = Chart("Difference in precision", "Recall", "Difference", [series], note=note)
    both = curves_chart("Precision against recall", list(zip(names, curves, strict=True)))
    return [both, difference._replace(level=("No difference", 0.0))]


def _winner(summary: Summary) -> str | None:
    """Return the better model's column, "" if the rows show none, and None if they are too few."""
    (first, second), interval = summary["models"], summary["difference_interval"]
    if not interval:
        return None
    # A winner must be clear of sampling error wherever binning leaves the difference.
    ends = zip(interval, summary["difference_bounds"], strict=True)
    low, high = (end + bound - summary["difference"] for end, bound in ends)
    return str(second["score"] if low > 0 else first["score"] if high < 0 else "")
