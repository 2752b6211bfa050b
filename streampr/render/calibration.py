"""How the calibration of an evaluation is shown."""

import math
from collections.abc import Mapping

from streampr.analysis.calibration import Calibration
from streampr.analysis.evaluated import Evaluation
from streampr.inputs.keys import Key
from streampr.render import wording
from streampr.render.charts import Chart, Series
from streampr.render.figures import mass, ratio, span
from streampr.render.wording import Facts, TextTable

_RARE = 0.1
"""Below this prevalence, most rows would crowd into one corner of linear axes."""


def calibration_facts(own: Calibration, positives: float) -> Facts:
    if not own.bands:
        return [("Calibration", "unknown")]
    expected = mass(round(own.expected_positives, 1))
    if positives > 0 and not math.isnan(own.expected_positives):
        expected += f", which is {own.expected_positives / positives:.2f} times the positives"
    verdict = {
        True: "The scores are not calibrated, so do not use them as probabilities.",
        False: "No range of scores is shown to be off.",
        None: "unknown, as some ranges of scores cannot be judged",
    }[own.miscalibrated]
    facts = [("Brier score", ratio(own.brier_score)), ("Expected positives", expected)]
    return [*facts, ("Calibration", verdict)]


def calibration_tables(result: Evaluation, parts: Mapping[Key, Evaluation]) -> list[TextTable]:
    if result.calibration is None or not result.calibration.bands:
        return []
    header = ["Scores", "Rows", "Mean score", "Share positive", wording.level(result.confidence)]
    rows = [
        [
            f"{own.lowest_score:g} to {own.highest_score:g}",
            *(mass(own.rows), ratio(own.mean_score), ratio(own.precision)),
            *(span(*own.precision_interval), own.fault or ""),
        ]
        for own in result.calibration.bands
    ]
    tables = [TextTable("Calibration", [*header, "Scores are"], rows, 1)]
    if parts:
        header = ["Positives", "Expected positives", "Brier score", "Scores are"]
        cells = [(key, _cells(own)) for key, own in parts.items()]
        tables += [wording.keyed_table("Calibration of each", result.parts()[0], header, cells)]
    return tables


def calibration_charts(result: Evaluation) -> list[Chart]:
    own = result.calibration
    if own is None or not own.bands:
        return []
    steps = [each for each in own.curve[::-1] if each.mean_score > 0]
    bands = [each for each in own.bands[::-1] if not math.isnan(each.precision + each.mean_score)]
    is_rare = result.prevalence < _RARE
    least = min([1.0, *(each.mean_score for each in steps if each.precision)]) * is_rare
    series = [
        Series("Calibrated", [least, 1], [least, 1], style="line", is_muted=True),
        Series(
            "Isotonic fit", [s.mean_score for s in steps], [s.precision for s in steps], (), "line"
        ),
        Series(
            f"Ranges of scores, with {wording.level(result.confidence)}s",
            [each.mean_score for each in bands],
            [each.precision for each in bands],
            [each.precision_interval for each in bands],
        ),
    ]
    chart = Chart("Calibration", "Score", "Share of positives", series, is_logarithmic=is_rare)
    return [chart if is_rare else chart._replace(heights=(0, 1))]


def _cells(part: Evaluation) -> list[str]:
    own = part.calibration
    assert own is not None
    faults = " and ".join(sorted({band.fault for band in own.bands if band.fault}))
    expected = mass(round(own.expected_positives, 1))
    return [mass(part.positives), expected, ratio(own.brier_score), faults]
