"""The tables of an evaluation, for a terminal and a report alike."""

import math
from collections.abc import Collection, Mapping, Sequence

from streampr.analysis.evaluated import Evaluation
from streampr.analysis.groups import Groups
from streampr.analysis.measurement import Measurement
from streampr.analysis.points import MeasuredPoint
from streampr.inputs.keys import Key, parts_of
from streampr.render import wording
from streampr.render.figures import comparator, mass, ratio, span
from streampr.render.wording import TextTable


def parts_by_key(result: Evaluation) -> dict[Key, Evaluation]:
    """Return each group, class, or class of a group."""
    _, parts = result.parts()
    return {} if parts is None else {parts_of(key): part for key, part in Groups(parts).items()}


def parts_table(result: Evaluation) -> TextTable:
    parts = parts_by_key(result)
    columns = figure_columns(parts.values())
    rows = list(zip(parts, zip(*columns.values(), strict=True), strict=True))
    title = "Classes" if result.groups is None else "Groups"
    return wording.keyed_table(title, result.parts()[0], list(columns), rows)


def figure_columns(parts: Collection[Measurement]) -> dict[str, list[str]]:
    values, intervals = zip(*map(wording.average_precision_cells, parts), strict=True)
    columns = {
        "Rows": [f"{own.rows:,}" for own in parts],
        "Skipped": [f"{own.skipped:,}" for own in parts],
        "Positives": [mass(own.positives) for own in parts],
        "Prevalence": [ratio(own.prevalence) for own in parts],
        "AP": list(values),
        wording.level(next(iter(parts)).confidence): list(intervals),
    }
    if not any(own.skipped for own in parts):
        del columns["Skipped"]
    if not all(own.exact for own in parts):
        columns["Exact AP within"] = [span(*own.average_precision_bounds) for own in parts]
    return columns


def points_table(result: Evaluation) -> TextTable:
    """Return the confusion matrix and its ratios at each threshold, for each group or class."""
    parts = parts_by_key(result)
    return points_of(parts or {(): result}, result.parts()[0] * bool(parts))


def points_of(parts: Mapping[Key, Measurement], names: Sequence[str]) -> TextTable:
    any_part = next(iter(parts.values()))
    first = any_part.points[0]
    points = [(key, point) for key, own in parts.items() for point in own.points]
    has_amounts = first.amount_caught is not None

    def cells(point: MeasuredPoint) -> list[str]:
        threshold = repr(point.threshold) + "*" * (not point.exact)
        counts = map(mass, (point.tp, point.fp, point.fn, point.tn))
        recall = math.nan if point.amount_recall is None else point.amount_recall
        money = [mass(point.amount_caught or 0), ratio(recall)] * has_amounts
        return [threshold, *counts, *wording.ratio_cells(point), ratio(point.f1), *money]

    header = [f"score {comparator(first.inclusive, first.lower_is_positive)}"]
    header += ["TP", "FP", "FN", "TN", *wording.ratio_header(any_part.confidence), "F1"]
    header += ["Amount caught", "Amount recall"] * has_amounts
    note = "* Not exact: the threshold lies inside a bin, which is left unflagged."
    notes = [] if all(point.exact for _, point in points) else [note]
    return wording.keyed_table(
        "Thresholds", names, header, [(k, cells(p)) for k, p in points], notes
    )
