"""An accumulator's figures, under the keys that `--json` prints."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from streampr.accumulators import protocol
from streampr.accumulators.classes import PerClass, class_mean
from streampr.analysis.gate import single_curve
from streampr.curves.curve import NOTABLE_OPTIMISM, Curve, optimism, with_negatives_times
from streampr.curves.intervals import z_score
from streampr.curves.point import OperatingPoint
from streampr.inputs.errors import InputError
from streampr.inputs.numbers import as_number

Summary = dict[str, Any]


@dataclass(frozen=True)
class Evaluation:
    summary: Summary
    curve: Curve
    """Of all rows; for several classes, of them pooled."""
    parts: list[Curve]
    """Of each of the summary's groups or classes."""


@dataclass(frozen=True)
class Summariser:
    """What to report of a curve."""

    confidence: float = 0.95
    negative_rate: float | None = None
    thresholds: Sequence[float] = ()
    inclusive: bool = True

    def __post_init__(self) -> None:
        z_score(self.confidence)
        if self.negative_rate is not None:
            as_number(self.negative_rate, "negative rate", 0, 1, "(]")

    def evaluate(self, pr: Any) -> Evaluation:
        traits = protocol.traits(pr)
        if traits.classes:
            return self._of_classes(pr)
        curve, parts = single_curve(pr, self.negative_rate), []
        summary: Summary = self.of_curve(curve, pr.rows, pr.skipped) | {
            "confidence": self.confidence,
            "negative_rate": self.negative_rate,
            "roc_auc": curve.roc_auc,
            "roc_auc_bounds": curve.roc_auc_bounds,
            "trapezoid_pr_area": curve.trapezoid_pr_area,
            "best_f1": self.of_point(curve, curve.choose()) if curve.positives else None,
        }
        if traits.grouping is not None:
            summary |= {"grouped_by": traits.grouping, "groups": []}
            for key, member in pr.items():
                part = member.curve()
                if self.negative_rate:
                    part = with_negatives_times(part, 1 / self.negative_rate)
                named = {"key": list(key) if isinstance(key, tuple) else [key]}
                summary["groups"].append(named | self.of_curve(part, member.rows, member.skipped))
                parts.append(part)
            if (self.negative_rate or 1) < 1 and (
                few := sum(optimism(p) > NOTABLE_OPTIMISM for p in parts)
            ):
                message = f"In {few:,} of the groups few negatives were sampled near the top, so"
                warnings.warn(f"{message} AP may be too high. Go by the intervals.", stacklevel=2)
        return Evaluation(summary, curve, parts)

    def of_curve(self, curve: Curve, rows: int, skipped: int) -> Summary:
        low, high = curve.average_precision_bounds
        total = curve.positives + curve.negatives
        summary = {
            "rows": rows,
            "skipped": skipped,
            "positives": curve.positives,
            "negatives": curve.negatives,
            "prevalence": curve.positives / total if total else math.nan,
            "average_precision": curve.average_precision,
            "average_precision_bounds": (low, high),
            "exact": not low < high,
            "average_precision_interval": curve.average_precision_interval(self.confidence),
        }
        if self.thresholds:
            points = (curve.at(value, inclusive=self.inclusive) for value in self.thresholds)
            summary["points"] = [self.of_point(curve, point) for point in points]
        return summary

    def of_point(self, curve: Curve, point: OperatingPoint) -> Summary:
        return vars(point) | {
            "precision_interval": curve.precision_interval(point, self.confidence),
            "recall_interval": curve.recall_interval(point, self.confidence),
        }

    def _of_classes(self, pr: PerClass) -> Evaluation:
        if self.negative_rate is not None:
            remedy = "Leave out `negative_rate=`, and give the rows weights."
            raise InputError("With several classes, no rows are negatives to all.", remedy)
        pooled, parts = pr.curve(), [member.curve() for _, member in pr.items()]
        ends = zip(*(part.average_precision_bounds for part in parts), strict=True)
        low, high = (class_mean(parts, end) for end in ends)
        summary = self.of_curve(pooled, pr.rows, pr.skipped) | {
            "average_precision": pr.mean_average_precision(),
            "average_precision_bounds": (low, high),
            "exact": not low < high,
            "average_precision_interval": None,  # The classes share their rows.
            "confidence": self.confidence,
            "micro_average_precision": pooled.average_precision,
            "weighted_average_precision": pr.mean_average_precision("weighted"),
            "classes": [
                {"class": label} | self.of_curve(part, member.rows, member.skipped)
                for (label, member), part in zip(pr.items(), parts, strict=True)
            ],
        }
        return Evaluation(summary, pooled, parts)
