"""How the calibration of an evaluation is shown."""

import math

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


def calibration_facts(calibration: Calibration, positives: float) -> Facts:
    if not calibration.bands:
        return [("Calibration", "unknown")]
    expected = _expected(calibration.expected_positives)
    if positives > 0 and not math.isnan(calibration.expected_positives):
        expected += (
            f", which is {calibration.expected_positives / positives:.2f} times the positives"
        )
    verdict = {
        True: "The scores are not calibrated, so do not use them as probabilities.",
        False: "No range of scores is shown to be off.",
        None: "unknown, as some ranges of scores cannot be judged",
    }[calibration.miscalibrated]
    facts = [("Brier score", ratio(calibration.brier_score)), ("Expected positives", expected)]
    return [*facts, ("Calibration", verdict)]


def calibration_tables(result: Evaluation) -> list[TextTable]:
    if result.calibration is None or not result.calibration.bands:
        return []
    bands = result.calibration.bands
    ranges = [f"{band.lowest_score:g} to {band.highest_score:g}" for band in bands]
    of_bands = [
        columns.texts("Scores", ranges),
        columns.masses("Rows", [band.rows for band in bands]),
        columns.ratios("Mean score", [band.mean_score for band in bands]),
        columns.ratios("Share positive", [band.precision for band in bands]),
        columns.intervals(
            wording.level(result.confidence), [band.precision_interval for band in bands]
        ),
        columns.texts("Scores are", [band.fault or "" for band in bands]),
    ]
    tables = [TextTable("Calibration", of_bands, text_columns=1)]
    names, parts = result.parts()
    if parts is not None and parts.calibrations is not None and len(parts.curves):
        of_parts = [
            columns.masses("Positives", parts.table.positives),
            columns.numbers("Expected positives", parts.calibrations.expected_positives, _expected),
            columns.ratios("Brier score", parts.calibrations.brier_score),
            _faults_column(parts.calibrations),
        ]
        tables.append(curves_table("Calibration of each", names, parts.curves, of_parts))
    return tables


def calibration_charts(result: Evaluation) -> list[Chart]:
    calibration = result.calibration
    if calibration is None or not calibration.bands:
        return []
    steps = [step for step in calibration.curve[::-1] if step.mean_score > 0]
    bands = [
        band for band in calibration.bands[::-1] if not math.isnan(band.precision + band.mean_score)
    ]
    is_rare = result.prevalence < _RARE
    least = 0.0
    if is_rare:
        least = min([1.0, *(step.mean_score for step in steps if step.precision)])
    series = [
        Series("Calibrated", [least, 1], [least, 1], style="line", is_muted=True),
        Series(
            "Isotonic fit", [s.mean_score for s in steps], [s.precision for s in steps], (), "line"
        ),
        Series(
            f"Ranges of scores, with {wording.level(result.confidence)}s",
            [band.mean_score for band in bands],
            [band.precision for band in bands],
            [band.precision_interval for band in bands],
        ),
    ]
    chart = Chart("Calibration", "Score", "Share of positives", series, is_logarithmic=is_rare)
    return [chart if is_rare else chart._replace(heights=(0, 1))]


def _expected(positives: float) -> str:
    return mass(round(positives, 1))


def _faults_column(calibrations: Calibrations) -> DisplayColumn:
    codes = calibrations.has_fault("too high") + 2 * calibrations.has_fault("too low")
    return columns.named("Scores are", codes, ["", "too high", "too low", "too high and too low"])
