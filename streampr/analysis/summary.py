"""An accumulator's figures, under the keys that `--json` prints."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from streampr.accumulators.base import Accumulator
from streampr.accumulators.classes import PerClass
from streampr.accumulators.means import class_mean
from streampr.analysis.curves import group_curves, point_at, single_curve
from streampr.analysis.gate import CheckResult
from streampr.curves.choice import Goal
from streampr.curves.curve import Curve
from streampr.curves.intervals import z_score
from streampr.curves.point import OperatingPoint
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Key, parts_of
from streampr.inputs.numbers import as_number

if TYPE_CHECKING:
    from streampr.analysis.comparison import Comparison
    from streampr.analysis.diagnosis.diagnose import Diagnosis
    from streampr.analysis.estimation import Estimates

Summary = dict[str, Any]


@dataclass(frozen=True)
class Evaluation:
    summary: Summary
    curve: Curve
    """Of all rows; for several classes, of them pooled."""
    parts: list[Curve]
    """Of each of the summary's groups or classes, or with both, of each class in each group."""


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
        traits = pr.traits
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
            groups = list(group_curves(pr, self.negative_rate))
            figures = {key: self.of_curve(part, own.rows, own.skipped) for key, own, part in groups}
            summary |= with_keys(traits.grouping, figures)
            parts = [part for _, _, part in groups]
        return Evaluation(summary, curve, parts)

    def choose(self, pr: Any, goal: Goal, by_group: bool) -> Summary:
        """Return the point that is best for a goal, and if asked, that of each group.

        With groups, a goal that cannot be met leaves a `reason` in place of a point. That is an
        error only if it is so for all.
        """

        def chosen(own: Accumulator, curve: Curve) -> Summary:
            counts = {"rows": own.rows, "skipped": own.skipped}
            try:
                point = curve.choose(**vars(goal))
            except InputError as error:
                errors.append(error)
                return counts | {"threshold": None, "reason": error.cause}
            summary = self.of_point(curve, point) | {"flagged": point.tp + point.fp}
            if goal.fp_cost is not None and goal.fn_cost is not None:
                missed = point.fn if point.amount_missed is None else point.amount_missed
                caught = point.tp if point.amount_caught is None else point.amount_caught
                summary["cost"] = goal.fp_cost * point.fp + goal.fn_cost * missed
                summary["cost_without_flags"] = goal.fn_cost * (caught + missed)
            return summary | counts

        errors: list[InputError] = []
        summary = chosen(pr, single_curve(pr, self.negative_rate))
        summary["confidence"] = self.confidence
        if by_group:
            groups = {
                key: chosen(own, part) for key, own, part in group_curves(pr, self.negative_rate)
            }
            summary |= with_keys(pr.traits.grouping, groups)
        if len(errors) > len(summary.get("groups", ())):
            raise errors[0]
        return summary

    def of_check(self, result: CheckResult, pr: Accumulator, curve: Curve) -> Summary:
        requirements = [requirement._asdict() for requirement in result.requirements]
        for each in requirements:
            if result.intervals is not None:
                each["interval"] = result.intervals.get(each["name"])
        summary: Summary = {"status": result.status, "requirements": requirements}
        summary |= self.of_curve(curve, pr.rows, pr.skipped)
        if result.groups is None:
            return summary
        groups = {
            key: self.of_check(result.groups[key], member, part)
            for key, member, part in group_curves(pr, self.negative_rate)
        }
        return summary | with_keys(pr.traits.grouping, groups)

    def of_comparison(
        self, result: "Comparison", scores: Sequence[str], grouping: list[str] | None = None
    ) -> Summary:
        summary = {k: value for k, value in vars(result).items() if k not in ("curves", "groups")}
        summary["confidence"] = self.confidence
        summary["models"] = [
            {"score": name} | self.of_curve(curve, result.rows, result.skipped)
            for name, curve in zip(scores, result.curves, strict=True)
        ]
        if result.groups is None:
            return summary
        groups = {key: self.of_comparison(own, scores) for key, own in result.groups.items()}
        return summary | with_keys(grouping, groups)

    def of_estimates(self, result: "Estimates", grouping: list[str] | None = None) -> Summary:
        summary: Summary = {
            "rows": result.rows,
            "settled": self.of_curve(result.settled, result.settled_rows, result.settled_skipped),
            "from_scores": asdict(result.from_scores),
            "from_early_labels": result.from_early_labels and asdict(result.from_early_labels),
            "agree": result.agree,
        }
        if result.groups is None:
            return summary
        groups = {key: self.of_estimates(own) for key, own in result.groups.items()}
        return summary | with_keys(grouping, groups)

    def of_diagnosis(self, result: "Diagnosis") -> Summary:
        return self.of_curve(result.curve, result.rows, result.skipped) | {
            "confidence": self.confidence,
            "changes": list(map(vars, result.changes)),
            "weak": list(map(vars, result.weak)),
            "detectable": result.detectable,
            "periods": result.periods,
            "slices": result.slices,
        }

    def of_curve(self, curve: Curve, rows: int, skipped: int) -> Summary:
        low, high = curve.average_precision_bounds
        total = curve.positives + curve.negatives
        summary: Summary = {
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
        summary |= _turned(curve)
        if self.thresholds:
            points = (point_at(curve, value, self.inclusive) for value in self.thresholds)
            summary["points"] = [self.of_point(curve, point) for point in points]
        return summary

    def of_point(self, curve: Curve, point: OperatingPoint) -> Summary:
        return (
            {name: value for name, value in vars(point).items() if value is not None}
            | _turned(curve)
            | {
                "precision_interval": curve.precision_interval(point, self.confidence),
                "recall_interval": curve.recall_interval(point, self.confidence),
            }
        )

    def _of_classes(self, pr: Any) -> Evaluation:
        if self.negative_rate is not None:
            remedy = "Leave out `negative_rate=`, and give the rows weights."
            raise InputError("With several classes, no rows are negatives to all.", remedy)
        grouping = pr.traits.grouping
        whole = pr if grouping is None else pr.total()
        result = self._of_one_set(whole)
        summary = result.summary | {"skipped": pr.skipped, "confidence": self.confidence}
        summary["average_precision"] = whole.mean_average_precision()  # Which may warn.
        if grouping is None:
            return replace(result, summary=summary)
        groups = {key: self._of_one_set(member) for key, member in pr.items()}
        summary |= with_keys(grouping, {key: own.summary for key, own in groups.items()})
        return Evaluation(summary, result.curve, [c for own in groups.values() for c in own.parts])

    def _of_one_set(self, pr: PerClass) -> Evaluation:
        pooled, parts = pr.curve(), [member.curve() for _, member in pr.items()]
        ends = zip(*(part.average_precision_bounds for part in parts), strict=True)
        low, high = (class_mean(parts, end) for end in ends)
        values = [part.average_precision for part in parts]
        summary = self.of_curve(pooled, pr.rows, pr.skipped) | {
            "average_precision": class_mean(parts, values),
            "average_precision_bounds": (low, high),
            "exact": not low < high,
            "average_precision_interval": None,  # The classes share their rows.
            "micro_average_precision": pooled.average_precision,
            "weighted_average_precision": class_mean(parts, values, weighted=True),
            "classes": [
                {"class": label} | self.of_curve(part, member.rows, member.skipped)
                for (label, member), part in zip(pr.items(), parts, strict=True)
            ],
        }
        return Evaluation(summary, pooled, parts)


def with_keys(grouping: list[str] | None, groups: Mapping[Key, Summary]) -> Summary:
    """Return the keys `grouped_by` and `groups`, which every command prints in the same way."""
    parts = [{"key": list(parts_of(key))} | figures for key, figures in groups.items()]
    return {"grouped_by": grouping, "groups": parts}


def _turned(curve: Curve) -> Summary:
    return {"lower_is_positive": True} if curve.lower_is_positive else {}
