"""How the calibration of an evaluation is shown."""

import math

import numpy as np

from streampr.analysis.calibration import Calibration, Calibrations
from streampr.analysis.evaluated import Evaluation
from streampr.render import columns, wording
from streampr.render.charts import Chart, Series
from streampr.render.columns import DisplayColumn
from streampr.render.figures import mass, ratio
from streampr.render.tables import TextTable, curves_table
from streampr.render.wording import Facts

_RARE = 0.1
"""Below this prevalence, most rows would crowd into one corner of linear axes."""
_VERDICTS = {
    True: "The scores are not calibrated, so do not use them as probabilities.",
    False: "No range of scores is shown to be off.",
    None: "unknown, as some ranges of scores cannot be judged",
}
"""By the value of `Calibration.miscalibrated`."""


def calibration_facts(calibration: Calibration, positives: float) -> Facts:
    """Give the Brier score, the positives that the scores lead one to expect, and the verdict."""
    if not calibration.bands:
        return [("Calibration", "unknown")]
    expected = _format_expected(calibration.expected_positives)
    if positives > 0 and not math.isnan(calibration.expected_positives):
        factor = calibration.expected_positives / positives
        expected += f", which is {factor:.2f} times the positives"
    return [
        ("Brier score", ratio(calibration.brier_score)),
        ("Expected positives", expected),
        ("Calibration", _VERDICTS[calibration.miscalibrated]),
    ]


def calibration_tables(result: Evaluation) -> list[TextTable]:
    """Return a table of the ranges of scores and, if there are groups or classes, one of those."""
    if result.calibration is None or not result.calibration.bands:
        return []
    bands = result.calibration.bands
    ranges = [f"{band.lowest_score:g} to {band.highest_score:g}" for band in bands]
    interval_title = wording.interval_title(result.confidence)
    band_columns = [
        columns.texts("Scores", ranges),
        columns.masses("Rows", [band.rows for band in bands]),
        columns.ratios("Mean score", [band.mean_score for band in bands]),
        columns.ratios("Share positive", [band.precision for band in bands]),
        columns.intervals(interval_title, [band.precision_interval for band in bands]),
        columns.texts("Scores are", [band.fault or "" for band in bands]),
    ]
    tables = [TextTable("Calibration", band_columns, text_columns=1)]

    names, parts = result.finest_breakdown()
    if parts is not None and parts.calibrations is not None and len(parts.curves):
        expected = parts.calibrations.expected_positives
        part_columns = [
            columns.masses("Positives", parts.table.positives),
            columns.numbers("Expected positives", expected, _format_expected),
            columns.ratios("Brier score", parts.calibrations.brier_score),
            _faults_column(parts.calibrations),
        ]
        tables.append(curves_table("Calibration of each", names, parts.curves, part_columns))
    return tables


def calibration_charts(result: Evaluation) -> list[Chart]:
    """Return the reliability diagram: the share of positives against the score."""
    calibration = result.calibration
    if calibration is None or not calibration.bands:
        return []
    steps = [step for step in reversed(calibration.curve) if step.mean_score > 0]
    bands = [
        band
        for band in reversed(calibration.bands)
        if not math.isnan(band.precision) and not math.isnan(band.mean_score)
    ]
    is_rare = result.prevalence < _RARE
    lowest = 0.0
    if is_rare:  # Logarithmic axes cannot start at 0.
        lowest = min([1.0, *(step.mean_score for step in steps if step.precision)])

    diagonal = Series("Calibrated", x=[lowest, 1], y=[lowest, 1], style="line", is_muted=True)
    fit = Series(
        "Isotonic fit",
        x=[step.mean_score for step in steps],
        y=[step.precision for step in steps],
        style="line",
    )
    ranges = Series(
        f"Ranges of scores, with {wording.interval_title(result.confidence)}s",
        x=[band.mean_score for band in bands],
        y=[band.precision for band in bands],
        intervals=[band.precision_interval for band in bands],
    )
    chart = Chart(
        "Calibration",
        across="Score",
        up="Share of positives",
        series=[diagonal, fit, ranges],
        heights=None if is_rare else (0, 1),
        is_logarithmic=is_rare,
    )
    return [chart]


def _format_expected(positives: float) -> str:
    return mass(round(positives, 1))


def _faults_column(calibrations: Calibrations) -> DisplayColumn:
    is_too_high = calibrations.has_fault("too high")
    is_too_low = calibrations.has_fault("too low")
    cells = np.select(
        [is_too_high & is_too_low, is_too_high, is_too_low],
        ["too high and too low", "too high", "too low"],
        default="",
    )
    return columns.texts("Scores are", cells)
