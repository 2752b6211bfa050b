"""How a stretch of one group's periods compares with the group's usual periods and its baseline.

`drops.py` asks this for each possible start of a drop, and for a recovery. Periods are compared by
their separation, which `rankings.py` defines. The model is that of random effects: each period has
a true separation, and the variance of the true separations is the *scatter*. A period's observed
separation has the further variance of a mean of its positives.
"""

import math
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Bools, Floats
from streampr.monitoring.rankings import average_precision, separation_by_placement
from streampr.stats.scatter import PeriodSeries

FEWEST_POSITIVES = 20
"""With fewer positives, a mean separation is too far from normal to test."""
_FEWEST_BURSTS = 10
"""Where positives come in bursts, so many bursts suffice, as each burst is itself a mean."""
LEAST_POSITIVE_VARIANCE = 0.1
"""The floor on the variance of one positive's separation. Without it, a model whose positives have
all been on top would have no variance, and any slip would be a drop."""
_LOSSES = 0.5 ** np.arange(0, 4.5, 0.5)
"""The shares of its separation that a model may have lost, from all of it to a sixteenth."""
_LOSS_WEIGHTS = np.append(1 / 3, np.full(len(_LOSSES) - 1, 2 / 3 / (len(_LOSSES) - 1)))
"""The prior weight of each loss. Scores that mean nothing are the most urgent fault, and get a
third of the weight. The other losses share the rest evenly."""
_FEWEST_PERIODS = 5
"""Fewer usual periods say too little of their scatter, so it is taken to be at least the prior."""
PRIOR_SCATTER = 1.0
"""The odds that a positive outranks a negative then differ between periods by a factor of e."""
_BASELINE_TEST_COUNT = 6
"""Stretches of similar lengths have most rows in common, and up to 32 they count as six tests."""

# The next four constants decide when an alarm ends. With looser values it may end while its fault
# goes on, and with stricter values it stands for longer after the fault is mended.
_RECOVERY_Z = 3.0
"""The latest periods must be so many standard errors better than the faulty periods."""
_SHORTFALL_LEFT = 1 / 3
"""A recovery leaves at most this share of the fall in separation, if it is not clearly within the
limit. Chance alone seldom undoes so much of a fall."""
_AS_USUAL_Z = 1.0
"""An alarm was false if all the periods since its start are within so many standard errors of the
usual periods."""
_WITHIN_LIMIT_Z = 2.0
"""An alarm overstated its drop if all the periods since its start are so many standard errors
within the limit."""

_AS_BASELINE_Z = 2.0
"""Periods are ranked one by one, and may be so many standard errors under a baseline for good."""


class DropCriteria(NamedTuple):
    """What it takes for a worse ranking to count as a drop."""

    limit: float
    """The drop must take more than this from AP."""
    false_alarm_chance: float
    """The chance of a false alarm that is allowed at one review."""
    prior_scatter: float
    """The scatter to assume where the periods are too few to show it."""


class GroupRankings:
    """One group's rankings, with the figures of each period that every comparison needs."""

    def __init__(
        self, rankings: Floats, baseline: Floats, prevalence: float, burst_size: float
    ) -> None:
        """Take `rankings` with the axes (period, placement), and the baseline's one ranking."""
        self.rankings = rankings.astype(np.float64)
        self.baseline = baseline if baseline.sum() >= FEWEST_POSITIVES else None
        """None if the group has no baseline, or if that has too few positives to test against."""
        self.prevalence = prevalence
        """The usual prevalence, at which every AP is taken."""
        self.burst_size = burst_size
        self.separation_by_placement = separation_by_placement(np.array(prevalence))
        self.positives = self.rankings.sum(axis=1)
        """The effective number of positives in each period."""
        self.separations = self.rankings @ self.separation_by_placement / self.positives
        """The mean separation of each period, or NaN for a period without positives."""

    def positive_variance(self, ranking: Floats) -> float:
        """Return the variance of the separation of one positive that is drawn from a ranking."""
        shares = ranking / ranking.sum()
        deviations = self.separation_by_placement - shares @ self.separation_by_placement
        return float(np.fmax(shares @ deviations**2, LEAST_POSITIVE_VARIANCE))


class PeriodMean(NamedTuple):
    """The mean of some periods. A baseline counts as one period."""

    separation: float
    variance: float
    """The variance of the separation from the number of positives alone, without the scatter."""
    average_precision: float
    """The AP of the mean ranking, at the usual prevalence."""
    positives: float
    """The effective number of positives."""
    period_count: int

    def lowered_by(self, margin: float, *, towards: "PeriodMean") -> "PeriodMean":
        """Return this mean with the separation at which its AP would be `margin` lower.

        The separation is interpolated linearly towards that of a lower mean, and never past it.
        """
        drop = self.average_precision - towards.average_precision
        share = min(margin / drop, 1) if drop > 0 else 0.0
        separation = self.separation + share * (towards.separation - self.separation)
        return self._replace(separation=separation)


class DropReference:
    """A group's usual periods, and its baseline if it has one, to compare other periods with."""

    def __init__(
        self, group: GroupRankings, criteria: DropCriteria, is_usual: Bools, is_usable: Bools
    ) -> None:
        """Learn the mean and the scatter of the usual periods.

        `is_usable` marks the usual periods together with the periods that will be compared.
        """
        self._group = group
        self._criteria = criteria
        has_usual = group.positives[is_usual].sum() >= FEWEST_POSITIVES
        if has_usual or group.baseline is None:
            healthy_ranking = group.rankings[is_usual].sum(axis=0)
        else:
            healthy_ranking = group.baseline
        self._positive_variance = group.positive_variance(healthy_ranking)

        series = PeriodSeries(group.separations, self._positive_variance / group.positives)
        # A burst counts for no more than the periods show. A burst as large as a period, as where
        # the day is the unit, is left to the scatter.
        self._burst_size = 1.0
        if 1 < group.burst_size < group.positives[is_usable].mean() / 2:
            dispersion = max(series.take(is_usual).dispersion(), 1)
            self._burst_size = min(group.burst_size, dispersion)
        series = series._replace(variances=series.variances * self._burst_size)
        self._usual_series = series.take(is_usual)
        self._usable_series = series.take(is_usable)

        self._scatter = self._usual_series.scatter()
        if is_usual.sum() < _FEWEST_PERIODS:
            self._scatter = max(self._scatter, criteria.prior_scatter)
        self._period_weights = 1 / (series.variances + self._scatter)

        self.usual = self.mean_of(is_usual) if has_usual else None
        """The mean of the usual periods, or None if they have too few positives."""
        self.baseline = None
        """The baseline as a mean of one period, or None without a baseline."""
        if group.baseline is not None:
            self.baseline = self._summarise(group.baseline, group.baseline.sum(), period_count=1)

    def mean_of(self, is_included: Bools) -> PeriodMean:
        """Return the mean of some periods, each weighted by 1 / (its variance + the scatter).

        With weights w that sum to 1, and n positives in a period, the effective number of positives
        is 1 / sum(w² / n).
        """
        positives = self._group.positives[is_included]
        weights = self._period_weights[is_included] / self._period_weights[is_included].sum()
        ranking = (weights / positives) @ self._group.rankings[is_included]
        effective_positives = 1 / (weights**2 / positives).sum()
        return self._summarise(ranking, effective_positives, period_count=len(positives))

    def has_enough_positives(self, mean: PeriodMean) -> bool:
        """Say whether a mean rests on enough positives, and on enough bursts, to be tested."""
        return mean.positives >= max(FEWEST_POSITIVES, _FEWEST_BURSTS * self._burst_size)

    def drop_in_ap(self, mean: PeriodMean) -> float:
        """Return how far a mean's AP is under the lower of the usual AP and the baseline's AP."""
        standards = [standard for standard in (self.usual, self.baseline) if standard is not None]
        return min(standard.average_precision for standard in standards) - mean.average_precision

    def log_likelihood_ratio(
        self, usual: PeriodMean, latest: PeriodMean, is_latest: Bools
    ) -> float:
        """Return the log of the likelihood ratio of a loss in the latest periods against no loss.

        `latest` is the mean of the periods in `is_latest`. Without a loss, a period's separation
        is normal around that of `usual`. If the model keeps only a share k of its separation, the
        mean is k times as large and the scatter k² times: it has lost that share of its good and
        bad days too, and if its scores are noise, all its days are alike. The ratio is averaged
        over `_LOSSES`.
        """
        separations = self._group.separations[is_latest]
        variances = latest.variance * latest.positives / self._group.positives[is_latest]
        kept_shares = 1 - _LOSSES[:, None]  # The axes are (loss, period).
        without_loss = _log_likelihood(separations, usual.separation, variances + self._scatter)
        with_loss = _log_likelihood(
            separations,
            means=kept_shares * usual.separation,
            variances=variances + kept_shares**2 * self._scatter,
        )
        log_ratios = with_loss - without_loss

        # Periods are not independent: bad days come in runs, and all share the usual mean's error.
        log_ratios /= self._usual_series.run_effect(latest.period_count, self._scatter)
        log_ratios /= 1 + self._total_variance(usual) / self._total_variance(latest)
        # The scatter is estimated, so the tails are those of Student's t with d degrees of freedom.
        # Where a normal log ratio is z² / 2, that of Student's t is (d + 1) / 2 log(1 + z² / d).
        degrees = max(usual.period_count, _FEWEST_PERIODS) - 1
        with_t_tails = (degrees + 1) / 2 * np.log1p(2 * np.maximum(log_ratios, 0) / degrees)
        log_ratios = np.minimum(log_ratios, with_t_tails)
        return float(np.logaddexp.reduce(log_ratios + np.log(_LOSS_WEIGHTS)))

    def is_under_baseline(self, baseline: PeriodMean, mean: PeriodMean) -> bool:
        """Say whether a z-test shows a mean to be under `baseline`, which may have been lowered."""
        z = z_between(baseline, mean, self._scatter_around_baseline)
        return z > self._baseline_critical_z

    def is_as_usual(self, mean: PeriodMean) -> bool:
        """Say whether a mean shows no drop, either from the usual periods or from the baseline."""
        if self.usual is not None:
            z = z_between(self.usual, mean, self._scatter / mean.period_count)
            if z > _AS_USUAL_Z or self.drop_in_ap(mean) > self._criteria.limit:
                return False
        return self._z_under_baseline(mean) < _AS_BASELINE_Z

    def is_within_limit(self, mean: PeriodMean) -> bool:
        """Say whether a mean's AP has dropped by no more than the limit.

        A larger drop from the baseline alone passes too, if chance can explain it.
        """
        limit = self._criteria.limit
        if self.drop_in_ap(mean) > limit:
            return False
        if self.baseline is None:
            return True
        drop_from_baseline = self.baseline.average_precision - mean.average_precision
        return drop_from_baseline <= limit or self._z_under_baseline(mean) < _AS_BASELINE_Z

    def is_clearly_within_limit(self, mean: PeriodMean) -> bool:
        """Say whether a mean that is under the usual mean is shown to be within the limit.

        The standard error of its AP is that of its separation, times the slope of AP over the
        separation between the two means.
        """
        usual = self.usual
        if usual is None or not self.is_within_limit(mean) or usual.separation <= mean.separation:
            return False
        drop_from_usual = usual.average_precision - mean.average_precision
        slope = max(drop_from_usual, 0) / (usual.separation - mean.separation)
        margin = self._criteria.limit - self.drop_in_ap(mean)
        return margin > _WITHIN_LIMIT_Z * slope * self._standard_error(mean)

    def shows_recovery(self, faulty: PeriodMean, latest: PeriodMean) -> bool:
        """Say whether the latest periods are clearly above the faulty periods, and near the usual.

        They are near if they have undone most of the fall in separation, or if what is left of it
        is a standard error short of what would take the limit from AP.
        """
        healthy = self.usual or self.baseline
        assert healthy is not None
        standard_error = self._standard_error(latest)
        if latest.separation - faulty.separation < _RECOVERY_Z * standard_error:
            return False
        fall = max(healthy.separation, latest.separation) - faulty.separation
        shortfall = healthy.separation - latest.separation
        faulty_drop = self.drop_in_ap(faulty)
        # AP is taken to fall in proportion to the separation.
        fall_at_limit = fall * self._criteria.limit / faulty_drop if faulty_drop > 0 else math.inf
        return shortfall <= max(_SHORTFALL_LEFT * fall, fall_at_limit - standard_error)

    def _standard_error(self, mean: PeriodMean) -> float:
        """Return the standard error of a mean's separation, allowing for runs of bad periods."""
        run_effect = self._usual_series.run_effect(mean.period_count, self._scatter)
        return math.sqrt(run_effect * self._total_variance(mean))

    def _total_variance(self, mean: PeriodMean) -> float:
        """Return the variance of a mean's separation, with the scatter of independent periods."""
        return mean.variance + self._scatter / mean.period_count

    @property
    def _baseline_critical_z(self) -> float:
        """The z that shows a drop from the baseline, by Bonferroni's bound over the stretches."""
        return -NormalDist().inv_cdf(self._criteria.false_alarm_chance / _BASELINE_TEST_COUNT)

    def _z_under_baseline(self, mean: PeriodMean) -> float:
        """Return the standard errors by which a mean is under the baseline, or minus infinity."""
        if self.baseline is None:
            return -math.inf
        return z_between(self.baseline, mean, self._scatter_around_baseline)

    @cached_property
    def _scatter_around_baseline(self) -> float:
        """The variance that is allowed between the baseline and the true mean of the periods.

        A baseline has no periods, and may differ from their mean as much as one period does.
        """
        critical_z = self._baseline_critical_z
        # A drop adds to the scatter of all periods, and the usual periods may be too few to bound
        # it. So the smaller bound is taken.
        return min(
            series.scatter_bound(1, critical_z, self._criteria.prior_scatter)
            for series in (self._usual_series, self._usable_series)
        )

    def _summarise(self, ranking: Floats, positives: float, period_count: int) -> PeriodMean:
        """Return the figures of a ranking that rests on so many positives and periods."""
        group = self._group
        positive_variance = max(self._positive_variance, group.positive_variance(ranking))
        return PeriodMean(
            separation=float(ranking @ group.separation_by_placement / ranking.sum()),
            variance=positive_variance * self._burst_size / positives,
            average_precision=average_precision(ranking, group.prevalence),
            positives=positives,
            period_count=period_count,
        )


def z_between(higher: PeriodMean, lower: PeriodMean, scatter: float) -> float:
    """Return the two-sample z of two means' separations, with `scatter` added to the variance."""
    standard_error = math.sqrt(higher.variance + lower.variance + scatter)
    return (higher.separation - lower.separation) / standard_error


def _log_likelihood(values: Floats, means: Floats | float, variances: Floats) -> Floats:
    """Return the log likelihood of normal values, less a constant, summed over the last axis."""
    sums: Floats = -((values - means) ** 2 / variances + np.log(variances)).sum(axis=-1) / 2
    return sums
