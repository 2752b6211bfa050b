"""An accumulator's headline figures, under the keys that `--json` prints."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from streampr.curves.curve import Curve

Summary = dict[str, Any]


def summarise(
    curve: Curve, rows: int, skipped: int, thresholds: Sequence[float] = (), inclusive: bool = True
) -> Summary:
    low, high = curve.average_precision_bounds
    total = curve.positives + curve.negatives
    summary = {
        "rows": rows,
        "skipped": skipped,
        "positives": curve.positives,
        "negatives": curve.negatives,
        "prevalence": curve.positives / total if total else math.nan,
        "average_precision": curve.average_precision,
        "average_precision_bounds": [low, high],
        "exact": not low < high,
        "best_f1": asdict(curve.choose()) if curve.positives else None,
    }
    if thresholds:
        summary["points"] = [asdict(curve.at(value, inclusive=inclusive)) for value in thresholds]
    return summary
