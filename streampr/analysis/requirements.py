"""Holding curves to requirements, so that only what is certain passes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streampr.analysis.baselines import Baselines
from streampr.analysis.judgement import FAILED, PASSED, UNDECIDED, Judgements, Verdicts
from streampr.analysis.measurement import Measurements
from streampr.curves.choice import ROUNDING
from streampr.curves.intervals import Intervals, z_score
from streampr.inputs.arrays import Bools, Floats
from streampr.inputs.errors import InputError
from streampr.inputs.numbers import USUAL_CONFIDENCE, as_count, as_number, as_threshold


class _Found(NamedTuple):
    """One requirement's figure for each curve."""

    worst: Floats
    """The worst that it can be, wherever the scores lie within their bins."""
    exact: Bools
    range: Intervals
    """What is set against the limit if no interval is."""


@dataclass(frozen=True)
class Requirements:
    """The arguments of `check`, which can be refused before any log is read."""

    min_ap: float | None
    threshold: float | None
    min_precision: float | None
    min_recall: float | None
    has_baseline: bool
    max_drop: float | None
    min_positives: int | None
    confidence: float | None

    def __post_init__(self) -> None:
        if self.confidence is not None:
            z_score(self.confidence)
        words = {
            "min_ap": "minimum AP",
            "min_precision": "minimum precision",
            "min_recall": "minimum recall",
            "max_drop": "maximum drop",
        }
        for name, limit in self._limits.items():
            as_number(limit, words[name], 0, 1)
        if self.min_positives is not None:
            as_count(self.min_positives, "least number of positives", 0, 2**63)
        if (self.threshold is None) != (self.min_precision is None and self.min_recall is None):
            remedy = "Give `threshold=` with `min_precision=` or `min_recall=`."
            raise InputError("Precision and recall are required at a threshold.", remedy)
        if self.has_baseline != (self.max_drop is not None):
            remedy = "Give both `baseline=` and `max_drop=`."
            raise InputError("A drop in AP is measured from a baseline.", remedy)
        if not self._limits and self.min_positives is None:
            raise InputError(
                "There is nothing to check.", "Give a requirement, such as `min_ap=0.8`."
            )

    @property
    def thresholds(self) -> list[float]:
        return [] if self.threshold is None else [as_threshold(self.threshold)]

    @property
    def level(self) -> float:
        """That of any intervals."""
        return self.confidence or USUAL_CONFIDENCE

    def judge(self, measured: Measurements, baselines: Baselines | None, parts: int) -> Judgements:
        """Judge some curves. They are among so many `parts`, any of which can fail the check.

        A mean over classes or queries has no threshold, and so is held only to the limits on AP.
        """
        curves = measured.curves
        table = measured.table
        confidence = self.level
        found = self._found(measured, baselines)
        to_pass = to_fail = {name: figure.range for name, figure in found.items()}

        has_intervals = table.is_sampled | (self.confidence is not None)
        if baselines is not None:
            has_intervals |= baselines.is_sampled
        if has_intervals.any():
            # Any one failure fails the check, so failures share the risk. A pass needs them all.
            shared = 1 - (1 - confidence) / (parts * max(len(found), 1))
            to_pass = _where(
                has_intervals, self._intervals(measured, baselines, confidence), to_pass
            )
            to_fail = _where(has_intervals, self._intervals(measured, baselines, shared), to_fail)

        needed = self.min_positives or 1
        has_enough = (curves.positive_rows >= needed) & (table.positive_rows.totals > 0)
        verdicts = [
            Verdicts(
                name="min_positives",
                limit=needed,
                value=curves.positive_rows,
                exact=np.ones(len(table), bool),
                status=np.where(has_enough, PASSED, UNDECIDED),
            )
        ]
        for name, figure in found.items():
            limit = self._limits[name]
            sign = -1 if name == "max_drop" else 1
            passed = (sign * (np.array(to_pass[name]) - limit) >= -ROUNDING).all(axis=0)
            failed = (sign * (np.array(to_fail[name]) - limit) < -ROUNDING).all(axis=0)
            # Without negatives, any model has an AP and a precision of 1.
            can_be_judged = has_enough & ((table.negatives != 0) | (name == "min_recall"))
            status = np.select(
                [~can_be_judged, passed, failed], [UNDECIDED, PASSED, FAILED], UNDECIDED
            )
            verdicts.append(
                Verdicts(name, limit, figure.worst, figure.exact, status, to_pass[name])
            )
        return Judgements(measured, verdicts, has_intervals, self.threshold)

    @property
    def _limits(self) -> dict[str, float]:
        limits = {
            "min_ap": self.min_ap,
            "min_precision": self.min_precision,
            "min_recall": self.min_recall,
            "max_drop": self.max_drop,
        }
        return {name: limit for name, limit in limits.items() if limit is not None}

    def _found(self, measured: Measurements, baselines: Baselines | None) -> dict[str, _Found]:
        table = measured.table
        low, high = measured.average_precision_bounds
        is_exact = ~(low < high)
        found = {"min_ap": _Found(low, is_exact, Intervals(low, low))}
        if self.threshold is not None and measured.mean is None:
            points = table.points_at(self.thresholds)
            precision, recall = table.ranges_at(points)
            found["min_precision"] = _Found(precision.low, points.exact, precision)
            found["min_recall"] = _Found(recall.low, points.exact, recall)
        if baselines is not None:
            least, most = map(baselines.of_each, baselines.measured.average_precision_bounds)
            drop = most - low
            found["max_drop"] = _Found(drop, is_exact & ~(least < most), Intervals(drop, drop))
        return {name: found[name] for name in self._limits if name in found}

    def _intervals(
        self, measured: Measurements, baselines: Baselines | None, level: float
    ) -> dict[str, Intervals]:
        """Return each figure's interval, widened by whatever binning leaves open."""
        intervals = {}
        table = measured.table
        value = measured.average_precision
        if self.min_ap is not None or baselines is not None:
            below, above = _margins(measured, level)
            intervals["min_ap"] = Intervals(
                np.maximum(value - below, 0), np.minimum(value + above, 1)
            )
        if baselines is not None:
            drop = baselines.of_each(baselines.measured.average_precision) - value
            down, up = map(baselines.of_each, _margins(baselines.measured, level))
            intervals["max_drop"] = Intervals(
                drop - np.hypot(down, above), drop + np.hypot(up, below)
            )
        if self.threshold is None or measured.mean is not None:
            return intervals
        without = table.points_at(self.thresholds)
        ends = [without] if without.exact.all() else [without, table.with_their_bins(without)]
        for name, intervals_of in (
            ("min_precision", table.precision_intervals),
            ("min_recall", table.recall_intervals),
        ):
            if name in self._limits:
                lows, highs = zip(*(intervals_of(points, level) for points in ends), strict=True)
                intervals[name] = Intervals(np.min(lows, axis=0), np.max(highs, axis=0))
        return intervals


def _margins(measured: Measurements, level: float) -> tuple[Floats, Floats]:
    """Return how far below and above each curve's AP the truth may lie."""
    value = measured.average_precision
    low, high = measured.interval_at(level)
    least, most = measured.average_precision_bounds
    return 2 * value - low - least, high + most - 2 * value


def _where(
    mask: Bools, intervals: dict[str, Intervals], otherwise: dict[str, Intervals]
) -> dict[str, Intervals]:
    return {
        name: Intervals(
            low=np.where(mask, intervals[name].low, plain.low),
            high=np.where(mask, intervals[name].high, plain.high),
        )
        for name, plain in otherwise.items()
    }
