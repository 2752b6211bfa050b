"""The test for a *drop*: a model that ranks worse than usual, beyond the scatter of its periods.

The test is that of Shiryaev and Roberts. For each recent period, it takes the likelihood ratio of
"the model has lost a share of its separation since then" against "it is as usual". A drop is shown
when the sum of those ratios passes one over the chance of a false alarm. The drop must also lower
AP at the usual prevalence by more than the limit.

`drop_watch.py` runs these tests at each review. `rankings.py` defines rankings and the separation,
and `drop_reference.py` compares one stretch of periods with the usual periods.
"""

import math
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.monitoring.drop_reference import (
    FEWEST_POSITIVES,
    LEAST_POSITIVE_VARIANCE,
    DropCriteria,
    DropReference,
    GroupRankings,
    z_between,
)
from streampr.monitoring.rankings import separation_by_placement

_ALL_STARTS_TESTED = 40
"""Each of so many latest periods is tested as the start of a stretch. More would cost time."""
_EARLIER_STRIDE = 6
"""Of the earlier starts only one in so many is tested, as long stretches differ little."""
_SCREENING_MARGIN = 0.5
"""The rough test suspects a group that is so many standard errors short of a drop. A larger margin
would cost more full tests, and a smaller margin could miss a drop that the full test shows."""

# The places on the last axis of an array of moments. Each is a sum over some positives.
_COUNT = 0
_SUM = 1
_SUM_OF_SQUARES = 2


class Drop(NamedTuple):
    """A stretch of periods up to now in which the ranking is worse than usual."""

    first_entry: int
    """The place of its first period among the group's rankings."""
    size: float
    """The drop in AP, at the usual prevalence."""


class _Candidate(NamedTuple):
    """A possible drop. Candidates sort by their evidence."""

    evidence: float
    """A log likelihood ratio against the usual periods, or a z against the baseline."""
    drop: Drop


class _Start(NamedTuple):
    """A first period of a stretch that is tested."""

    entry: int
    stands_for: int
    """The number of starts that it stands for, itself included."""


def find_suspects(
    rankings: Floats,
    had_alarm: Bools,
    prevalence: Floats,
    baselines: Floats,
    longest_drop: int,
    chances: Floats,
) -> Bools:
    """Return which groups would show a drop if their rows were independent.

    This is a rough test of all groups at once, and no other group needs a `DropTest`. It is a
    two-sample z-test of the mean separation in each stretch up to now, against the periods before
    the stretch and against the baseline.

    Args:
        rankings: The axes are (group, period, placement), with the oldest period first.
        had_alarm: Which periods to leave out. The axes are (group, period).
        prevalence: The usual prevalence of each group.
        baselines: Each group's baseline ranking, which is all zeros if it has no baseline.
        longest_drop: The most periods that a stretch may have.
        chances: Each group's chance of a false alarm at this review.
    """
    separations = separation_by_placement(prevalence)
    # The axes are (group, placement, moment).
    powers = np.stack([np.ones_like(separations), separations, separations**2], axis=-1)
    period_moments = (rankings @ powers.astype(np.float32)).astype(np.float64)
    period_moments[had_alarm] = 0

    # These have the axes (group, stretch, moment). Stretch i has the latest i + 1 periods.
    latest = period_moments[:, ::-1][:, :longest_drop].cumsum(axis=1)
    earlier = period_moments.sum(axis=1, keepdims=True) - latest
    baseline = baselines[:, None] @ powers

    # A ratio is at most exp(z² / 2). The sum over starts and the mean over losses about cancel.
    critical_z = np.sqrt(-2 * np.log(chances)) - _SCREENING_MARGIN
    is_suspect = np.zeros(len(rankings), bool)
    latest_counts = latest[..., _COUNT]
    latest_means = latest[..., _SUM] / latest_counts
    for usual in (earlier, baseline):
        usual_counts = usual[..., _COUNT]
        usual_means = usual[..., _SUM] / usual_counts
        variances = usual[..., _SUM_OF_SQUARES] / usual_counts - usual_means**2
        variances = np.maximum(variances, LEAST_POSITIVE_VARIANCE)
        standard_errors = np.sqrt(variances / latest_counts + variances / usual_counts)
        z = (usual_means - latest_means) / standard_errors
        has_enough = np.minimum(latest_counts, usual_counts) >= FEWEST_POSITIVES
        is_suspect |= (has_enough & (z > critical_z[:, None])).any(axis=1)
    return is_suspect


class DropTest:
    """The tests for the start and the end of a drop in one group."""

    def __init__(
        self, group: GroupRankings, criteria: DropCriteria, had_alarm: Bools, longest_drop: int
    ) -> None:
        """Prepare the tests. A drop has `longest_drop` periods at most.

        The periods that `had_alarm` were part of an earlier drop. They are never usual periods,
        and start no new drop.
        """
        self._group = group
        self._criteria = criteria
        self._longest_drop = longest_drop
        self._has_positives = group.positives > 0
        self._is_usable = self._has_positives & ~had_alarm

    def find_drop(self, margin: float = 0.0) -> Drop | None:
        """Return the clearest drop that the latest periods show, or None.

        A drop from the usual periods takes precedence over a drop from the baseline. With a
        `margin`, the periods must show that the drop takes more than that from AP.
        """
        limit = self._criteria.limit
        is_usable = self._is_usable
        entries = np.arange(len(is_usable))
        can_start_drop = is_usable & (entries >= len(entries) - self._longest_drop)
        drops_from_usual: list[_Candidate] = []
        drops_from_baseline: list[_Candidate] = []
        log_sum_of_ratios = -math.inf
        is_under_baseline = False

        for start in _starts_to_test(entries[can_start_drop]):
            is_usual = is_usable & (entries < start.entry)
            is_latest = is_usable & (entries >= start.entry)
            reference = DropReference(self._group, self._criteria, is_usual, is_usable)
            latest = reference.mean_of(is_latest)
            if not reference.has_enough_positives(latest):
                continue

            if reference.usual is not None:
                drop = Drop(first_entry=start.entry, size=reference.drop_in_ap(latest))
                if drop.size > limit:
                    tolerated = reference.usual.lowered_by(margin, towards=latest)
                    log_ratio = reference.log_likelihood_ratio(tolerated, latest, is_latest)
                    drops_from_usual.append(_Candidate(evidence=log_ratio, drop=drop))
                    log_of_ratios = log_ratio + math.log(start.stands_for)
                    log_sum_of_ratios = np.logaddexp(log_sum_of_ratios, log_of_ratios)

            if reference.baseline is not None:
                size = reference.baseline.average_precision - latest.average_precision
                if size > limit:
                    drop = Drop(first_entry=start.entry, size=size)
                    z = z_between(reference.baseline, latest, scatter=0.0)
                    drops_from_baseline.append(_Candidate(evidence=z, drop=drop))
                    if not is_under_baseline:
                        tolerated = reference.baseline.lowered_by(margin, towards=latest)
                        is_under_baseline = reference.is_under_baseline(tolerated, latest)

        if log_sum_of_ratios > -math.log(self._criteria.false_alarm_chance):
            return max(drops_from_usual).drop
        if is_under_baseline:
            return max(drops_from_baseline).drop
        return None

    def has_recovered(self, is_since_alarm: Bools) -> bool:
        """Say whether a standing alarm should end, given which periods lie since its start.

        It ends if those periods together prove to be as usual, or clearly within the limit. It also
        ends if the latest of them are within the limit, and clearly better than the rest.
        """
        is_usual = self._is_usable & ~is_since_alarm
        reference = DropReference(self._group, self._criteria, is_usual, self._has_positives)
        in_drop = is_since_alarm & self._has_positives
        if not in_drop.any() or (reference.usual is None and reference.baseline is None):
            return False
        whole_drop = reference.mean_of(in_drop)
        if reference.is_as_usual(whole_drop) or reference.is_clearly_within_limit(whole_drop):
            return True

        entries = np.arange(len(in_drop))
        # A recovery comes after at least one faulty period.
        possible_starts = entries[in_drop][1:]
        for start in _starts_to_test(possible_starts[-self._longest_drop :]):
            latest = reference.mean_of(in_drop & (entries >= start.entry))
            if reference.has_enough_positives(latest) and reference.is_within_limit(latest):
                faulty = reference.mean_of(in_drop & (entries < start.entry))
                if reference.shows_recovery(faulty, latest):
                    return True
        return False


def _starts_to_test(entries: Indices) -> list[_Start]:
    """Return the latest of some ascending entries, and an even sample of the earlier entries."""
    latest = entries[-_ALL_STARTS_TESTED:].tolist()
    earlier = entries[:-_ALL_STARTS_TESTED][::-_EARLIER_STRIDE].tolist()
    starts = [_Start(entry, stands_for=1) for entry in latest]
    starts += [_Start(entry, stands_for=_EARLIER_STRIDE) for entry in earlier]
    return starts
