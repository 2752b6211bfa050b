"""Alarms for a model that ranks worse than it usually does, beyond the scatter of its periods.

The test is that of Shiryaev and Roberts. For each recent period, it takes the likelihood ratio of
"the model has lost a share of its separation since then" against "it is as usual". A drop is shown
when the sum of those ratios passes one over the chance of a false alarm. It must also lower AP at
the usual prevalence by more than the limit. `rankings.py` defines the separation.
"""

import math
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.monitoring.rankings import average_precision, separations
from streampr.stats.scatter import PeriodSeries

_FEWEST_POSITIVES = 20
"""With fewer, a separation is too far from normal to test."""
_FEWEST_BURSTS = 10
"""The same where positives come in bursts, each of which is itself a mean."""
_LOSSES = 0.5 ** np.arange(0, 4.5, 0.5)
"""The shares of its separation that a model may have lost, from all of it to a sixteenth."""
_LOSS_WEIGHTS = np.append(1 / 3, np.full(len(_LOSSES) - 1, 2 / 3 / (len(_LOSSES) - 1)))
"""Scores that mean nothing are the most urgent fault, and get a third of the weight."""
_FEWEST_PERIODS = 5
"""With fewer usual periods, their scatter is taken to be at least `_PRIOR_SCATTER`."""
_PRIOR_SCATTER = 1.0
"""The odds that a positive outranks a negative then differ between periods by a factor of e."""
_LENGTHS = 6
"""Stretches of similar lengths have most rows in common, and up to 32 they count as six tests."""
_EVERY_START = 40
_STRIDE = 6
"""Of the starts before the latest 40, every sixth is tested. Long stretches differ little."""
_MARGIN = 0.5
"""The first, rough test lets a group through that is so many standard errors short."""
_LEAST_SPREAD = 0.1
"""A variance of one positive's separation, for a model whose positives have all been on top."""
_RECOVERED = 3.0
"""The standard errors by which the latest periods must be better than the faulty ones."""
_SHORTFALL_LEFT = 1 / 3
"""A recovery leaves at most this share of the fall in separation, if it is not clearly within the
limit. Chance alone seldom undoes so much of a fall."""
_AS_USUAL = 1.0
"""An alarm was false if all the periods since its start are within so many standard errors."""
_WITHIN_LIMIT = 2.0
"""An alarm overstated its drop if all the periods since are so many standard errors within the
limit."""
_AS_THE_BASELINE = 2.0
"""Periods are ranked one by one, and may be so many standard errors under a baseline for good."""


class Drop(NamedTuple):
    entry: int
    """The place of its first period among the group's rankings."""
    size: float
    """The drop in AP, at the usual prevalence."""


class _PeriodMean(NamedTuple):
    """The mean of some periods."""

    separation: float
    variance: float
    """From the number of positives alone."""
    average_precision: float
    positives: float
    periods: int

    def lowered(self, margin: float, lower: "_PeriodMean") -> "_PeriodMean":
        """Return the level, on the way to a lower one, at which AP has lost `margin`."""
        drop = self.average_precision - lower.average_precision
        share = min(margin / drop, 1) if drop > 0 else 0.0
        return self._replace(
            separation=self.separation + share * (lower.separation - self.separation)
        )


def suspects(
    rankings: Floats,
    had_alarm: Bools,
    prevalence: Floats,
    baselines: Floats,
    longest: int,
    chances: Floats,
) -> Bools:
    """Return which groups would show a drop if their rows were independent.

    No other group needs a `DropTest`. `rankings` are by group, period and placement.
    `baselines` has a ranking for each group, which is empty if the group has no baseline.
    """
    scores = separations(prevalence)
    powers = np.stack([np.ones_like(scores), scores, scores**2], axis=-1)
    moments = (rankings @ powers.astype(np.float32)).astype(np.float64)
    moments[had_alarm] = 0
    latest = moments[:, ::-1][:, :longest].cumsum(axis=1)
    whole = moments.sum(axis=1, keepdims=True)
    # A ratio is at most exp(z^2 / 2). The sum over starts and the mean over losses about cancel.
    critical_z = np.sqrt(-2 * np.log(chances)) - _MARGIN
    is_suspect = np.zeros(len(rankings), bool)
    for usual in (whole - latest, baselines[:, None] @ powers):
        means = usual[..., 1] / usual[..., 0]
        spread = np.maximum(usual[..., 2] / usual[..., 0] - means**2, _LEAST_SPREAD)
        errors = np.sqrt(spread / latest[..., 0] + spread / usual[..., 0])
        z = (means - latest[..., 1] / latest[..., 0]) / errors
        has_enough = np.minimum(latest[..., 0], usual[..., 0]) >= _FEWEST_POSITIVES
        is_suspect |= (has_enough & (z > critical_z[:, None])).any(axis=1)
    return is_suspect


class DropTest:
    """The tests of one group's rankings, which are by period and placement, oldest first."""

    def __init__(
        self,
        rankings: Floats,
        had_alarm: Bools,
        longest: int,
        baseline: Floats,
        prevalence: float,
        burst_size: float,
        limit: float,
        chance: float,
        periods_are_alike: bool = False,
    ) -> None:
        """Periods that `had_alarm` are left out. A drop has `longest` periods at most."""
        self._rankings = rankings.astype(np.float64)
        self._longest = longest
        self._prevalence = prevalence
        self._burst_size = burst_size
        self._limit = limit
        self._chance = chance
        self._prior_scatter = 0.0 if periods_are_alike else _PRIOR_SCATTER
        self._scores = separations(np.array(prevalence))
        self._positives = self._rankings.sum(axis=1)
        self._is_usable = (self._positives > 0) & ~had_alarm
        self._separations = self._rankings @ self._scores / self._positives
        self._baseline = baseline if baseline.sum() >= _FEWEST_POSITIVES else None

    def drop(self, margin: float = 0.0) -> Drop | None:
        """Return the clearest drop that the latest periods show.

        With a `margin`, they must show that it takes more than that from AP.
        """
        is_usable = self._is_usable
        entries = np.arange(len(is_usable))
        own_drops: list[tuple[float, Drop]] = []
        baseline_drops: list[tuple[float, Drop]] = []
        log_sum = -math.inf
        is_under_baseline = False
        for first, count in _thinned(entries[-self._longest :][is_usable[-self._longest :]]):
            comparison = _UsualPeriods(self, is_usable & (entries < first), is_usable)
            is_latest = is_usable & (entries >= first)
            latest = comparison.level(is_latest)
            if not comparison.has_enough(latest):
                continue
            if usual := comparison.usual:
                drop = Drop(first, comparison.drop_in_average_precision(latest))
                if drop.size > self._limit:
                    least = usual.lowered(margin, latest)
                    log_ratio = comparison.log_ratio(least, latest, is_latest)
                    own_drops.append((log_ratio, drop))
                    log_sum = np.logaddexp(log_sum, log_ratio + math.log(count))
            if baseline := comparison.baseline:
                drop = Drop(first, baseline.average_precision - latest.average_precision)
                if drop.size > self._limit:
                    baseline_drops.append((_z_between(baseline, latest, 0.0), drop))
                    least = baseline.lowered(margin, latest)
                    is_under_baseline = is_under_baseline or comparison.is_under(least, latest)

        if log_sum > -math.log(self._chance):
            return max(own_drops)[1]
        return max(baseline_drops)[1] if is_under_baseline else None

    def has_recovered(self, is_since: Bools) -> bool:
        """Say whether the latest periods show the end of the drop whose periods are `is_since`."""
        comparison = _UsualPeriods(self, self._is_usable & ~is_since, self._positives > 0)
        is_since = is_since & (self._positives > 0)
        if not is_since.any() or not (comparison.usual or comparison.baseline):
            return False
        whole = comparison.level(is_since)
        if comparison.is_as_usual(whole) or comparison.is_clearly_within_limit(whole):
            return True
        entries = np.arange(len(is_since))
        for first, _ in _thinned(entries[is_since][1:][-self._longest :]):
            latest = comparison.level(is_since & (entries >= first))
            if comparison.has_enough(latest) and comparison.is_within_limit(latest):
                faulty = comparison.level(is_since & (entries < first))
                if comparison.shows_recovery(faulty, latest):
                    return True
        return False


class _UsualPeriods:
    """A group's usual periods, and its baseline if it has one, to set other periods against."""

    def __init__(self, test: DropTest, is_usual: Bools, is_usable: Bools) -> None:
        self._test = test
        has_usual = test._positives[is_usual].sum() >= _FEWEST_POSITIVES
        if has_usual or test._baseline is None:
            reference = test._rankings[is_usual].sum(axis=0)
        else:
            reference = test._baseline
        self._spread = self._spread_of(reference)

        series = PeriodSeries(test._separations, self._spread / test._positives)
        # A burst counts for no more than the periods show. One as large as a period, as where the
        # day is the unit, is left to the scatter.
        self._burst_size = 1.0
        if 1 < test._burst_size < test._positives[is_usable].mean() / 2:
            self._burst_size = min(test._burst_size, max(series.at(is_usual).dispersion(), 1))
        series = series._replace(variances=series.variances * self._burst_size)
        self._usual_series = series.at(is_usual)
        self._whole_series = series.at(is_usable)
        self._scatter = self._usual_series.scatter()
        if is_usual.sum() < _FEWEST_PERIODS:
            self._scatter = max(self._scatter, test._prior_scatter)
        self._weights = 1 / (series.variances + self._scatter)

        self.usual = self.level(is_usual) if has_usual else None
        self.baseline = None
        if test._baseline is not None:
            self.baseline = self._level_of(test._baseline, test._baseline.sum(), periods=1)

    def level(self, periods: Bools) -> _PeriodMean:
        """Return the mean of some periods, each weighted by the inverse of its whole variance."""
        positives = self._test._positives[periods]
        weights = self._weights[periods] / self._weights[periods].sum()
        ranking = (weights / positives) @ self._test._rankings[periods]
        return self._level_of(ranking, 1 / (weights**2 / positives).sum(), len(positives))

    def has_enough(self, level: _PeriodMean) -> bool:
        return level.positives >= max(_FEWEST_POSITIVES, _FEWEST_BURSTS * self._burst_size)

    def drop_in_average_precision(self, level: _PeriodMean) -> float:
        """Return how far a level's AP is under both the usual AP and the baseline's."""
        standards = [standard for standard in (self.usual, self.baseline) if standard]
        return min(standard.average_precision for standard in standards) - level.average_precision

    def log_ratio(self, usual: _PeriodMean, latest: _PeriodMean, is_latest: Bools) -> float:
        """Return the log of the likelihood ratio of a loss in the latest periods, over all losses.

        A model that has lost a share of its separation has lost that share of its good and bad
        days too. If its scores are noise, all its days are alike.
        """
        values = self._test._separations[is_latest]
        variances = latest.variance * latest.positives / self._test._positives[is_latest]
        kept = 1 - _LOSSES[:, None]
        as_usual = _log_likelihood(values, usual.separation, variances + self._scatter)
        lost = _log_likelihood(values, kept * usual.separation, variances + kept**2 * self._scatter)
        log_ratios = lost - as_usual

        # Periods are not independent: bad days come in runs, and all share the usual level's error.
        log_ratios /= self._usual_series.run_effect(latest.periods, self._scatter)
        log_ratios /= 1 + self._variance_of(usual) / self._variance_of(latest)
        # The scatter is estimated, so the tails are those of Student's t.
        degrees = max(usual.periods, _FEWEST_PERIODS) - 1
        in_tails = (degrees + 1) / 2 * np.log1p(2 * np.maximum(log_ratios, 0) / degrees)
        log_ratios = np.minimum(log_ratios, in_tails)
        return float(np.logaddexp.reduce(log_ratios + np.log(_LOSS_WEIGHTS)))

    def is_under(self, baseline: _PeriodMean, level: _PeriodMean) -> bool:
        return _z_between(baseline, level, self._scatter_around_baseline) > self._baseline_z

    def is_as_usual(self, level: _PeriodMean) -> bool:
        """Say whether a level shows no drop, from the usual periods or from the baseline."""
        if self.usual:
            scatter = self._scatter / level.periods
            is_lower = _z_between(self.usual, level, scatter) > _AS_USUAL
            if is_lower or self.drop_in_average_precision(level) > self._test._limit:
                return False
        return self._z_under_baseline(level) < _AS_THE_BASELINE

    def is_within_limit(self, level: _PeriodMean) -> bool:
        if self.drop_in_average_precision(level) > self._test._limit:
            return False
        if self.baseline is None:
            return True
        drop = self.baseline.average_precision - level.average_precision
        return drop <= self._test._limit or self._z_under_baseline(level) < _AS_THE_BASELINE

    def is_clearly_within_limit(self, level: _PeriodMean) -> bool:
        """Say whether a level is shown to have dropped by less than the limit."""
        usual = self.usual
        if usual is None or not self.is_within_limit(level) or usual.separation <= level.separation:
            return False
        own_drop = usual.average_precision - level.average_precision
        slope = max(own_drop, 0) / (usual.separation - level.separation)
        margin = self._test._limit - self.drop_in_average_precision(level)
        return margin > _WITHIN_LIMIT * slope * self._error_of(level)

    def shows_recovery(self, faulty: _PeriodMean, latest: _PeriodMean) -> bool:
        """Say whether the latest periods are clearly above the faulty ones, and near the usual."""
        usual = self.usual or self.baseline
        assert usual is not None
        error = self._error_of(latest)
        if latest.separation - faulty.separation < _RECOVERED * error:
            return False
        depth = max(usual.separation, latest.separation) - faulty.separation
        shortfall = usual.separation - latest.separation
        size = self.drop_in_average_precision(faulty)
        at_limit = depth * self._test._limit / size if size > 0 else math.inf
        return shortfall <= max(_SHORTFALL_LEFT * depth, at_limit - error)

    def _error_of(self, level: _PeriodMean) -> float:
        run_effect = self._usual_series.run_effect(level.periods, self._scatter)
        return math.sqrt(run_effect * self._variance_of(level))

    def _variance_of(self, level: _PeriodMean) -> float:
        return level.variance + self._scatter / level.periods

    @property
    def _baseline_z(self) -> float:
        """Stretches of a few lengths are set against the baseline, and share the chance."""
        return -NormalDist().inv_cdf(self._test._chance / _LENGTHS)

    def _z_under_baseline(self, level: _PeriodMean) -> float:
        """A baseline has no periods, and may differ from their mean as much as one of them does."""
        if self.baseline is None:
            return -math.inf
        return _z_between(self.baseline, level, self._scatter_around_baseline)

    @cached_property
    def _scatter_around_baseline(self) -> float:
        # A fall adds to the scatter of all periods, and the usual ones may be too few.
        return min(
            series.most_scatter(1, self._baseline_z, self._test._prior_scatter)
            for series in (self._usual_series, self._whole_series)
        )

    def _level_of(self, ranking: Floats, positives: float, periods: int) -> _PeriodMean:
        spread = max(self._spread, self._spread_of(ranking))
        return _PeriodMean(
            separation=float(ranking @ self._test._scores / ranking.sum()),
            variance=spread * self._burst_size / positives,
            average_precision=average_precision(ranking, self._test._prevalence),
            positives=positives,
            periods=periods,
        )

    def _spread_of(self, ranking: Floats) -> float:
        """Return the variance of one positive's separation."""
        shares = ranking / ranking.sum()
        deviations = self._test._scores - shares @ self._test._scores
        return float(np.fmax(shares @ deviations**2, _LEAST_SPREAD))


def _thinned(starts: Indices) -> list[tuple[int, int]]:
    """Return some of the ascending starts of stretches, each with the number that it stands for."""
    latest = starts[-_EVERY_START:]
    earlier = starts[:-_EVERY_START][::-_STRIDE]
    return [(start, 1) for start in latest.tolist()] + [
        (start, _STRIDE) for start in earlier.tolist()
    ]


def _z_between(higher: _PeriodMean, lower: _PeriodMean, scatter: float) -> float:
    error = math.sqrt(higher.variance + lower.variance + scatter)
    return (higher.separation - lower.separation) / error


def _log_likelihood(values: Floats, means: Floats | float, variances: Floats) -> Floats:
    """Return that of normal values, less a constant, summed over the last axis."""
    sums: Floats = -((values - means) ** 2 / variances + np.log(variances)).sum(axis=-1) / 2
    return sums
