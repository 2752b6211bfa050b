"""What a curve will be once its labels have come, estimated in two ways that fail differently.

Both give each row some positive mass, and read the curve of that. An interval is for the figure
that these very rows will show, and comes from the figure's slope in each score's positive mass.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streampr.curves.curve import Curve
from streampr.curves.intervals import UNDEFINED, Interval, z_score
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.inputs.numbers import among_float32
from streampr.stats.delays import Completeness
from streampr.stats.early import POOLED_LABELS, AgeTable, EarlyPositives, Weighting
from streampr.stats.isotonic import IsotonicFit

FEWEST_EARLY_POSITIVES = 10
FEWEST_POSITIVES = 3
"""Rows that are expected to hold fewer may well hold none, and then have no AP and no recall."""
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
    """That of the AP. The interval also allows for the rows that no label speaks for yet."""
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
    """False if the two differ by more than noise. Otherwise it is True if their intervals overlap,
    and None if they do not, or if there are not two."""


def _agree(scored: Estimate, early: Estimate, pooled: Estimate, comparisons: int) -> bool | None:
    """Say whether two estimates of AP are within noise of each other; None if that is unclear.

    The estimate from the early labels of all ages `pooled` has less noise, and shows a fault
    sooner. But it leans to the old rows, so it counts only if the `early` one lies the same way.
    """

    def gap(other: Estimate) -> float:
        noise = math.hypot(scored.standard_error, other.standard_error) or math.ulp(1)
        return (other.average_precision - scored.average_precision) / noise

    if math.isnan(own := gap(early)):
        return None
    limit = z_score(1 - DISAGREEMENT / comparisons)
    if abs(own) > limit or math.copysign(1, own) * gap(pooled) > limit:
        return False
    # Among many groups some intervals part by chance. That shows no fault, and is no agreement.
    lows, highs = zip(*(each.average_precision_interval for each in (scored, early)), strict=True)
    return True if max(lows) <= min(highs) else None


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
    by_age: AgeTable
    early: EarlyPositives
    """The known positives once more, with their ages. They may be a sample."""
    has_float32: bool = False

    @staticmethod
    def of(curve: Curve, size: int, by_age: AgeTable, early: EarlyPositives) -> "Cohort":
        """Take a curve whose positives are the known ones, and whose negatives are all the rest."""
        sign, known = curve.sign, np.diff(curve.tp, prepend=0)
        mass = known + np.diff(curve.fp, prepend=0)
        scores, weight = sign * curve.thresholds, curve.row_weights[1]
        return Cohort(scores, mass, known, weight, sign, size, by_age, early, curve.has_float32)

    @staticmethod
    def among(every: Tally, by_age: AgeTable, early: EarlyPositives) -> "Cohort":
        """Take unweighted rows, which may be binned, and the known positives among them."""
        every = every.distinct() if len(every) else every
        scores, mass = every.scores[::-1], every.masses()[::-1]
        known = np.bincount(_cells(scores, early.scores), early.mass, len(scores))[: len(scores)]
        size = int(by_age.mass.sum())
        return Cohort(scores, mass, known.astype(float), 1.0, 1.0, size, by_age, early)

    def at_or_above(self, threshold: float) -> Bools:
        signed = self.sign * threshold
        return self.scores >= (among_float32(signed, True) if self.has_float32 else signed)


def _cells(descending: Array, scores: Array) -> Indices:
    """Return the place of the bin that each score is in, given the lowest score of each bin."""
    at_or_below = descending[::-1].searchsorted(scores, "right")
    places: Indices = np.maximum(len(descending) - at_or_below.clip(1), 0)
    return places


class _Outcome(NamedTuple):
    """One way in which the labels of a cohort may turn out."""

    positives: Floats
    """The positive mass at each score."""
    own: Floats
    """How much of that mass one row brings."""
    variance: Callable[[Floats], float]
    """Returns the variance of a figure, given its slope in each score's positive mass."""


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
        return self._estimate(rows, _Outcome(rows.mass * own, own, variance))

    def from_early_labels(
        self, rows: Cohort, completeness: Completeness, pooled_labels: float
    ) -> Estimate:
        """Assume that labels take as long to come as they did for the same scores and ages.

        Of the rows that no label speaks for, assume nothing: the interval reaches from their
        positives scoring like any other row, to their positives scoring highest.
        """
        if rows.known.sum() < FEWEST_EARLY_POSITIVES * rows.weight:
            return self._unknown(rows)
        # Strata are cut again where bands of delays part, so that each lies in one band.
        edges, ages = np.union1d(rows.by_age.edges, completeness.edges), rows.by_age.ages
        lows = np.append(-np.inf, edges)
        by_age = rows.by_age.shares(rows.weight)[:, rows.by_age.edges.searchsorted(lows, "right")]
        bands, strata = completeness.bands_of(lows), edges.searchsorted(rows.scores, "right")
        by_stratum = Completeness(
            edges, completeness.shares[ages][:, bands], completeness.sizes[bands]
        )
        if not (shares := np.sum(by_age * by_stratum.shares, axis=0)).all():
            return self._unknown(rows)
        shares, burst = shares[strata], rows.weight * self.burst_size
        least = pooled_labels * burst / np.sum(rows.known / shares)
        weighting = Weighting.of(by_stratum, by_age, least)
        cells, bands = _cells(rows.scores, rows.early.scores), bands[strata]
        at = ages.searchsorted(rows.early.ages).clip(max=len(ages) - 1)
        weights = weighting.weights[at, strata[cells]]
        to_come = rows.early.mass * (weights - 1)
        positives = rows.known + np.bincount(cells, to_come, len(bands))
        seen = np.bincount(cells, to_come * weights, len(bands))
        own = np.divide(positives + seen, positives, out=np.zeros(len(bands)), where=positives > 0)
        # The few labels of young rows may happen to miss the scores that matter, so the noise is
        # also read from all labels. A band may hide many positives and show none, so half a burst
        # more is allowed for in each.
        spread = rows.mass / np.bincount(bands, rows.mass)[bands]
        hidden = np.minimum(burst / 2 * spread / shares, rows.mass)
        usual = (rows.known / shares + hidden) * (np.sum(by_age * weighting.weights, 0) - 1).clip(
            0
        )[strata]

        def variance(slopes: Floats) -> float:
            of_arrivals = rows.weight * max(np.sum(each * slopes**2) for each in (seen, usual))
            by_band = np.bincount(bands, positives * slopes * weighting.errors[strata])
            return float(of_arrivals + by_band @ by_band)

        def if_unheard_have(chances: Floats | float) -> _Outcome:
            heard = 1 - (unheard := weighting.unheard[strata])
            return _Outcome(
                heard * positives + unheard * chances * rows.mass,
                heard * own + unheard * chances,
                lambda slopes: variance(heard * slopes),
            )

        total, above = positives.sum(), rows.mass.cumsum() - rows.mass
        useless, perfect = total / rows.mass.sum(), ((total - above) / rows.mass).clip(0, 1)
        extremes = map(if_unheard_have, (useless, perfect))
        return self._estimate(rows, _Outcome(positives, own, variance), *extremes)

    def _unknown(self, rows: Cohort) -> Estimate:
        unknown = np.full(len(rows.scores), np.nan)
        return self._estimate(rows, _Outcome(unknown, unknown, lambda _: math.nan))

    def _estimate(self, rows: Cohort, expected: _Outcome, *extremes: _Outcome) -> Estimate:
        """Read the curve of the expected outcome, with intervals that hold the extreme ones too."""
        values, errors = np.transpose([self._figures(rows, own) for own in (expected, *extremes)])
        # An extreme can be passed on one side only (Imbens and Manski).
        one_sided = NormalDist().inv_cdf(self.confidence)
        reach = errors * [z_score(self.confidence), *[one_sided] * len(extremes)]
        lows, highs = (values - reach).min(axis=1), (values + reach).max(axis=1)
        figures = (
            (math.nan, UNDEFINED) if math.isnan(value) else (value, (low, high))
            for value, low, high in np.clip([values[:, 0], lows, highs], 0, 1).T.tolist()
        )
        (value, interval), positives, points = next(figures), expected.positives, []
        for threshold in self.thresholds:
            above = rows.at_or_above(threshold)
            hits, missed = float(positives[above].sum()), float(positives[~above].sum())
            size = float(self._flagged(hits, rows.mass[above].sum()))
            found, rest = min(hits, size), max(float(rows.mass[~above].sum()) - missed, 0)
            counts = size, found, size - found, missed, rest / self.negative_rate
            points.append(EstimatedPoint(threshold, *counts, *next(figures), *next(figures)))
        return Estimate(float(positives.sum()), value, interval, float(errors[0, 0]), tuple(points))

    def _figures(self, rows: Cohort, outcome: _Outcome) -> list[tuple[float, float]]:
        """Return AP, then each threshold's precision and recall, with their standard errors."""
        positives, factor = outcome.positives, 1 / self.negative_rate
        total = float(positives.sum())
        total = total if total >= FEWEST_POSITIVES * rows.weight and total else math.nan

        def with_error(value: float, slopes: Floats) -> tuple[float, float]:
            variance = math.nan if math.isnan(value) else outcome.variance(slopes)
            return value, math.sqrt(self.burst_size * variance)

        # The row whose precision is taken is positive for certain, and so counts once.
        mass, with_own = rows.mass.cumsum(), positives.cumsum() + rows.weight * (1 - outcome.own)
        flagged = self._flagged(with_own, mass)
        precision = with_own / flagged
        value = float(np.sum((positives * precision)[positives > 0])) / total
        # One heavy label may stand for more positives than there are rows. The truth has no such
        # place, and slopes that were read there would overstate the noise.
        possible = np.diff(np.minimum(positives.cumsum(), mass), prepend=0)
        gains = (possible * factor * mass / flagged**2)[::-1].cumsum()[::-1]
        figures = [with_error(value, (np.minimum(precision, 1) - value + gains) / total)]
        for above in map(rows.at_or_above, self.thresholds):
            hits, count = positives[above].sum(), rows.mass[above].sum()
            size = float(self._flagged(hits, count)) or math.nan
            figures.append(with_error(hits / size, above * factor * count / size**2))
            figures.append(with_error(hits / total, (above - hits / total) / total))
        return figures

    def _flagged(self, tp: Floats | float, mass: Floats) -> Floats:
        """Return the mass that is flagged, with the negatives that sampling left out."""
        return mass + (1 / self.negative_rate - 1) * np.fmax(mass - tp, 0)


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
        if self.by_age is None:
            return Estimated(rows.size, scored, None, None)
        shares = (self.by_age.shares * self.labelled_share).clip(max=1)
        early, pooled = (
            self.estimator.from_early_labels(rows, self.by_age._replace(shares=shares), labels)
            for labels in (POOLED_LABELS, math.inf)
        )
        agree = _agree(scored, early, pooled, groups) if scored else None
        return Estimated(rows.size, scored, early, agree)
