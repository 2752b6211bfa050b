"""What a curve will be once its labels have come, estimated in two ways that fail differently.

Both give each row some positive mass, and read the curve of that. An interval is for the figure
that these very rows will show, and comes from the figure's slope in each score's positive mass.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streampr.curves.curve import Curve
from streampr.curves.intervals import UNDEFINED, Interval, z_score
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array, Floats
from streampr.inputs.numbers import among_float32
from streampr.stats.delays import Completeness
from streampr.stats.isotonic import IsotonicFit

FEWEST_EARLY_POSITIVES = 10
OWN_CALIBRATION = 200
"""A group with so many settled positives is calibrated on its own rows."""
DISAGREEMENT = 0.01
"""The chance that two sound estimates are said to disagree."""


@dataclass(frozen=True)
class EstimatedPoint:
    """What flagging `score >= threshold` is expected to come to. Only `flagged` is a count."""

    threshold: float
    flagged: float
    tp: float
    fp: float
    fn: float
    tn: float
    precision: float
    precision_interval: Interval
    recall: float
    recall_interval: Interval


@dataclass(frozen=True)
class Estimate:
    """An estimate of what some rows will show once their labels have come. It is no measurement.

    Its figures are NaN where there is too little to go by.
    """

    positives: float
    average_precision: float
    average_precision_interval: Interval
    standard_error: float
    """That of the AP."""
    points: tuple[EstimatedPoint, ...]
    """One for each threshold that was asked for."""


@dataclass(frozen=True)
class Estimated:
    """What some predictions, such as those of the window that ends now, are expected to come to."""

    rows: int
    from_scores: Estimate | None
    """It assumes that a score means what it did. None until rows have settled."""
    from_early_labels: Estimate | None
    """It assumes that labels take as long to come as they did. None until they are known."""
    agree: bool | None
    """False if the two differ by more than noise, and None if there are not two."""


def _agree(first: Estimate, second: Estimate, comparisons: int) -> bool | None:
    """Say whether two estimates of AP are within noise of each other; None if one is missing."""
    if math.isnan(gap := abs(first.average_precision - second.average_precision)):
        return None
    noise = math.hypot(first.standard_error, second.standard_error)
    return gap <= z_score(1 - DISAGREEMENT / comparisons) * noise


class Cohort(NamedTuple):
    """Rows whose labels are not all there, by descending score."""

    scores: Array
    mass: Floats
    known: Floats
    """The mass that is known to be positive."""
    weight: float
    """That of a typical row."""
    sign: float
    size: int
    """The number of rows."""
    by_age: Floats
    """The mass at each of the ages that the estimator was fitted for."""
    has_float32: bool = False

    @staticmethod
    def of(curve: Curve, size: int, by_age: Floats) -> "Cohort":
        """Take a curve whose positives are the known ones, and whose negatives are all the rest."""
        sign, known = curve.sign, np.diff(curve.tp, prepend=0)
        mass = known + np.diff(curve.fp, prepend=0)
        scores, weight = sign * curve.thresholds, curve.row_weights[1]
        return Cohort(scores, mass, known, weight, sign, size, by_age, curve.has_float32)

    @staticmethod
    def among(every: Tally, positives: Tally, by_age: Floats) -> "Cohort":
        """Take unweighted rows, which may be binned, and the known positives among them."""
        every = every.distinct() if len(every) else every
        cells = np.maximum(every.scores.searchsorted(positives.scores, "right") - 1, 0)
        known = np.bincount(cells, positives.masses(), len(every))[: len(every)].astype(float)
        columns = every.scores[::-1], every.masses()[::-1], known[::-1]
        return Cohort(*columns, 1.0, 1.0, int(by_age.sum()), by_age)


@dataclass(frozen=True)
class Estimator:
    """What to estimate. `fit` learns from settled rows, for a log and for a monitor alike."""

    thresholds: Sequence[float]
    confidence: float
    negative_rate: float = 1.0
    burst_size: float = 1.0
    """How many positives come together, and are taken to be found or missed together."""

    def fit(
        self, settled: Curve, by_age: Completeness | None, labelled_share: float
    ) -> "FittedEstimator":
        """Learn what a score means, given the share of labels that has come at each age."""
        has_both = settled.positives > 0 and settled.negatives > 0
        calibration = IsotonicFit.of(settled) if has_both else None
        return FittedEstimator(self, calibration, by_age, labelled_share)

    def from_scores(self, rows: Cohort, calibration: IsotonicFit) -> Estimate:
        """Assume that a score means what it did in the rows that the calibration was fitted to."""
        steps = calibration.steps_of(rows.scores)
        # Half a row of each class, so that a step whose rows were all alike is not held certain.
        chances = (calibration.chances * calibration.rows + 0.5) / (calibration.rows + 1)
        spread = chances * (1 - chances)

        def variance(slopes: Floats) -> float:
            of_labels = rows.weight * np.sum(rows.mass * spread[steps] * slopes**2)
            by_step = np.bincount(steps, rows.mass * slopes, len(chances))
            return float(of_labels + np.sum(by_step**2 * spread / calibration.rows))

        own = calibration.chances[steps]
        return self._estimate(rows, rows.mass * own, own, variance)

    def from_early_labels(self, rows: Cohort, completeness: Completeness) -> Estimate:
        """Assume that labels take as long to come as they did for the same scores."""
        bands = completeness.bands_of(rows.scores)
        if not completeness.shares.all() or rows.known.sum() < FEWEST_EARLY_POSITIVES * rows.weight:
            return self._estimate(rows, np.full(len(bands), np.nan), rows.known, lambda _: math.nan)
        shares = completeness.shares[bands]
        positives = rows.known / shares
        # A band may hide many positives and show none, so half a burst more is allowed for in each.
        spread = rows.mass / np.bincount(bands, rows.mass)[bands]
        at_most = np.minimum(rows.weight * self.burst_size / 2 * spread / shares, rows.mass)

        def variance(slopes: Floats) -> float:
            of_arrivals = rows.weight * np.sum((positives + at_most) * (1 / shares - 1) * slopes**2)
            by_band = np.bincount(bands, positives * slopes, len(completeness.sizes))
            of_delays = by_band**2 * (1 / completeness.shares - 1) / completeness.sizes
            return float(of_arrivals + of_delays.sum())

        return self._estimate(rows, positives, 1 / shares, variance)

    def _estimate(
        self, rows: Cohort, positives: Floats, own: Floats, variance: Callable[[Floats], float]
    ) -> Estimate:
        """Read the curve, given each score's positive mass and how much of it one row brings."""
        z, factor = z_score(self.confidence), 1 / self.negative_rate
        total = float(positives.sum()) or math.nan

        def with_interval(value: float, slopes: Floats) -> tuple[float, Interval, float]:
            if math.isnan(value):
                return math.nan, UNDEFINED, math.nan
            error = math.sqrt(self.burst_size * variance(slopes))
            low, middle, high = np.clip(
                [value - z * error, value, value + z * error], 0, 1
            ).tolist()
            return middle, (low, high), error

        def flagged_with(tp: Floats, mass: Floats) -> Floats:
            return mass + (factor - 1) * np.fmax(mass - tp, 0)

        # The row whose precision is taken is positive for certain, and so counts once.
        tp, mass = positives.cumsum(), rows.mass.cumsum()
        with_own = tp + rows.weight * (1 - own)
        flagged = flagged_with(with_own, mass)
        precision = with_own / flagged
        value = float(np.sum((positives * precision)[positives > 0])) / total
        gains = positives * factor * mass / flagged**2
        slopes = (precision - value + gains[::-1].cumsum()[::-1]) / total

        points = []
        for threshold in self.thresholds:
            signed = rows.sign * threshold
            above = rows.scores >= (among_float32(signed, True) if rows.has_float32 else signed)
            hits, count = positives[above].sum(), rows.mass[above].sum()
            size = float(flagged_with(hits, count))
            ratio = with_interval(hits / size, above * factor * count / size**2) if size else None
            recall = with_interval(hits / total, (above - hits / total) / total)
            found = min(float(hits), size)
            missed, rest = float(positives[~above].sum()), float(rows.mass[~above].sum())
            counts = size, found, size - found, missed, factor * max(rest - missed, 0)
            points.append(
                EstimatedPoint(
                    threshold, *counts, *(ratio or (math.nan, UNDEFINED))[:2], *recall[:2]
                )
            )
        return Estimate(float(positives.sum()), *with_interval(value, slopes), tuple(points))


@dataclass(frozen=True)
class FittedEstimator:
    estimator: Estimator
    calibration: IsotonicFit | None
    by_age: Completeness | None
    labelled_share: float

    def for_group(self, settled: Curve) -> "FittedEstimator":
        """Return the estimator of a group, given the group's own settled rows."""
        enough = settled.positives >= OWN_CALIBRATION * settled.row_weights[0]
        own = IsotonicFit.of(settled) if enough and self.calibration else self.calibration
        return replace(self, calibration=own)

    def estimate(self, rows: Cohort, groups: int = 1) -> Estimated:
        """Estimate in both ways. So many groups share the chance of a false disagreement."""
        scored = self.calibration and self.estimator.from_scores(rows, self.calibration)
        early = None
        if self.by_age is not None:
            shares = rows.by_age @ self.by_age.shares / (rows.by_age.sum() or 1)
            completeness = self.by_age._replace(shares=(shares * self.labelled_share).clip(max=1))
            early = self.estimator.from_early_labels(rows, completeness)
        agree = _agree(scored, early, groups) if scored and early else None
        return Estimated(rows.size, scored, early, agree)
