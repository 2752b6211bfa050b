"""The charts of a comparison: the models' curves, and the differences between them."""

import numpy as np

from streampr.analysis.band import RECALLS, difference_of
from streampr.analysis.differences import Challenger, Comparison, Comparisons
from streampr.analysis.macro import ByClass
from streampr.analysis.queries import QueryMean
from streampr.render.charts import Chart, Series, curves_chart
from streampr.render.names import told_apart
from streampr.render.ranking import eleven_points, eleven_points_chart
from streampr.render.tables import key_names
from streampr.render.wording import interval_title

_MOST_CLASSES_DRAWN = 10
_LONGEST_CLASS_NAME = 12
"""So many classes, with names of so many characters, fit side by side under a chart."""


def comparison_charts(result: Comparison, title_suffix: str = "") -> list[Chart]:
    """Return the charts that suit the models: rankers, models of classes, or binary models."""
    comparisons, index = result.answers_and_index
    rankers = [model.mean for model in comparisons.models if isinstance(model.mean, QueryMean)]
    if rankers:
        series = [
            eleven_points(name, ranker, index)
            for name, ranker in zip(result.scores, rankers, strict=True)
        ]
        return [eleven_points_chart(series, title_suffix)]
    if comparisons.classes is not None:
        return [_classes_chart(result, comparisons.classes.of_group(index), title_suffix)]
    return [_curves_chart(result, title_suffix), _differences_chart(result, title_suffix)]


def _curves_chart(result: Comparison, title_suffix: str) -> Chart:
    """Return each model's curve, with its point at the goal if it has one."""
    named_curves = list(zip(result.scores, result.curves, strict=True))
    chart = curves_chart(named_curves, f"Precision against recall{title_suffix}")
    series = list(chart.series)
    for number, name in enumerate(result.scores):
        point = result.models[name].point
        if point:
            label = f"{name} at the goal"
            series.append(Series(label, [point.recall], [point.precision], colour_number=number))
    return chart._replace(series=series)


def _differences_chart(result: Comparison, title_suffix: str) -> Chart:
    """Return each challenger's precision less the incumbent's, at each recall."""
    series = []
    if not result.curves[0].unknown_scores:
        series = [_difference_series(result, challenger) for challenger in result.comparisons]
    note = ""
    if any(difference.intervals for difference in series):
        note = f"A band is a paired {interval_title(result.confidence)} at each recall alone."
    return Chart(
        f"Difference in precision{title_suffix}",
        across="Recall",
        up="Difference",
        series=series,
        level=("No difference", 0.0),
        note=note,
    )


def _difference_series(result: Comparison, challenger: Challenger) -> Series:
    """Return a challenger's lead in precision, in the colour that its own curve has."""
    band = challenger.band
    if band is None:
        challenger_curve = result.models[challenger.score].curve
        difference = difference_of((result.curves[0], challenger_curve))
        intervals = []
    else:
        difference = band.difference
        intervals = list(zip(band.low.tolist(), band.high.tolist(), strict=True))
    return Series(
        f"{challenger.score} minus {challenger.incumbent}",
        x=RECALLS.tolist(),
        y=difference.tolist(),
        intervals=intervals,
        style="line",
        colour_number=result.scores.index(challenger.score),
    )


def _classes_chart(result: Comparison, classes: ByClass[Comparisons], title_suffix: str) -> Chart:
    """Return each model's AP in each class, or in those where the first challenger differs most."""
    [curve_of_class] = classes.places
    differences = classes.answers.leads[0].difference.value[curve_of_class]
    largest_first = np.argsort(-np.nan_to_num(np.abs(differences)), kind="stable")
    drawn = np.sort(largest_first[:_MOST_CLASSES_DRAWN])

    positions = list(range(len(drawn)))
    series = [
        Series(name, x=positions, y=model.average_precision[curve_of_class[drawn]].tolist())
        for name, model in zip(result.scores, classes.answers.models, strict=True)
    ]
    names = key_names(classes.labels[index] for index in drawn.tolist())
    has_all = len(drawn) == len(curve_of_class)
    return Chart(
        f"AP by class{title_suffix}",
        across="Class",
        up="AP",
        series=series,
        heights=(0, 1),
        categories=told_apart(names, _LONGEST_CLASS_NAME),
        note="" if has_all else "These are the classes that differ most.",
    )
