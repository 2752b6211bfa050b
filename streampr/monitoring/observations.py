"""What is known of a monitor's latest rows, with the share of their labels that has come.

`Watch` makes an `Observations` at each review, from the counts of `period_counts.py`. The tests of
`limits.py` and `drop_watch.py` read it. A *cell* is a range of scores. A period is *complete* once
hardly any of its rows wait for a label, and is *due* once most of its labels would usually have
come.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.monitoring.labelling import LabelArrivals
from streampr.monitoring.period_counts import PeriodCounts, ScoreCells
from streampr.monitoring.periods import ReviewPeriods
from streampr.monitoring.table import LabelStatus

_TOTAL = 0
"""The place of all rows on the group axis."""
_PENDING_WHEN_COMPLETE = 0.05
"""A period is complete once its pending rows could add only this share to its positives. A larger
share would overlook more missing positives, and a smaller share would wait for stragglers."""
_SHARE_WHEN_DUE = 0.8
"""A period is due once this share of its labels would usually have come. Until then, a lack of
positives may only mean that labels are slow."""
_POINTS_IN_PERIOD = (np.arange(8) + 0.5) / 8
"""The share of labels that has come is averaged over the middles of a period's eighths. More
points would cost time, and fewer would follow a steep rise of that share less closely."""


@dataclass(frozen=True)
class Observations:
    """The counts of the kept periods. The first group is all rows, and the last period is now."""

    cells: ScoreCells
    first_period: int
    """The number of the first period."""
    rows: Floats
    """The predictions, without the ignored ones. The axes are (group, period, cell)."""
    positives: Floats
    """The rows that are known to be positive, with the axes of `rows`."""
    negatives: Floats
    """The rows that are known to be negative, with the axes of `rows`."""
    known_shares: Floats
    """The share of the positives that is known. The axes are (period, cell)."""
    is_trusted: Bools
    """Whether the number of each period's positives can be told from its known positives."""
    prevalence: Floats
    """The usual prevalence of each group, or NaN where it is not known."""
    burst_size: float
    """How many positives come together from one unit. It multiplies variances."""
    delay_count: float
    """How many delays `known_shares` is based on. It is infinite if no delays were used."""

    @staticmethod
    def from_counts(
        counts: PeriodCounts,
        codes: list[int],
        periods: ReviewPeriods,
        arrivals: LabelArrivals,
        now: float,
        *,
        unlabelled_are_negative: bool,
        labels_may_be_slow: bool,
        baseline_prevalence: Floats,
    ) -> "Observations":
        """Read the counts of all rows, and of the groups with these codes.

        If `labels_may_be_slow`, only complete periods are trusted. `baseline_prevalence` has an
        entry for all rows and for each group, which serves where the counts give no prevalence.
        """
        by_status = counts.counts_with_total(codes)
        _count_unfinished_load_as_pending(by_status, counts, codes, periods, arrivals)
        pending = by_status[LabelStatus.PENDING]
        positives = by_status[LabelStatus.POSITIVE]
        negatives = by_status[LabelStatus.NEGATIVE]
        never_labelled = by_status[LabelStatus.NEVER_LABELLED]
        rows = pending + positives + negatives + never_labelled
        if unlabelled_are_negative:
            negatives = negatives + never_labelled

        most_pending = _PENDING_WHEN_COMPLETE * positives[_TOTAL].sum(axis=1)
        is_complete = pending[_TOTAL].sum(axis=1) <= most_pending
        progress = _label_progress(counts, periods, arrivals, now, is_complete)
        final_shares = _final_shares(
            rows=rows[_TOTAL, is_complete].sum(axis=0),
            positives=positives[_TOTAL, is_complete].sum(axis=0),
            negatives=negatives[_TOTAL, is_complete].sum(axis=0),
        )
        known_shares = progress.arrived_shares * final_shares

        # After a long stop of the labels, no period with rows may be complete.
        is_usual = is_complete if rows[_TOTAL, is_complete].any() else progress.is_due
        weights = inverse_or_zero(known_shares)
        usual_positives = np.tensordot(positives[:, is_usual], weights[is_usual])
        prevalence = usual_positives / rows[:, is_usual].sum(axis=(1, 2))
        return Observations(
            cells=counts.cells,
            first_period=counts.oldest_period,
            rows=rows,
            positives=positives,
            negatives=negatives,
            known_shares=known_shares,
            is_trusted=is_complete if labels_may_be_slow else progress.is_due,
            prevalence=np.where(prevalence > 0, prevalence, baseline_prevalence),
            burst_size=arrivals.burst_size,
            delay_count=progress.delay_count,
        )

    def take_group(self, group: int) -> "Observations":
        """Return the observations of the group at this place, with a group axis of length 1."""
        only_group = slice(group, group + 1)
        return replace(
            self,
            rows=self.rows[only_group],
            positives=self.positives[only_group],
            negatives=self.negatives[only_group],
            prevalence=self.prevalence[only_group],
        )

    def inflation_by_delays(self, known_positives: Floats, known_share: Floats) -> Floats:
        """Return the factor by which the error of `known_shares` raises a figure's variance.

        Say that k known positives are a share s of all positives. Their count has a relative
        variance of 1 / k. The share is binomial and was learnt from n delays, which adds
        (1 - s) / (s n). So the factor is 1 + k (1 / s - 1) / n.
        """
        unknown_per_known = np.maximum(1 / known_share - 1, 0)
        inflation: Floats = 1 + known_positives * unknown_per_known / self.delay_count
        return inflation


def inverse_or_zero(shares: Floats) -> Floats:
    """Return how many positives a known positive stands for: 1 / share, or 0 for a share of 0."""
    inverses: Floats = np.divide(1, shares, out=np.zeros_like(shares), where=shares > 0)
    return inverses


class _LabelProgress(NamedTuple):
    """How far the labels of each period have come, going by the usual delays."""

    arrived_shares: Floats
    """Of the positive labels that will come, the share that has. The axes are (period, cell)."""
    is_due: Bools
    """Whether each period is due."""
    delay_count: float


def _label_progress(
    counts: PeriodCounts,
    periods: ReviewPeriods,
    arrivals: LabelArrivals,
    now: float,
    is_complete: Bools,
) -> _LabelProgress:
    """Return how far each period's labels have come. Without known delays, every share is 1."""
    starts = (counts.oldest_period + np.arange(periods.kept_count)) * periods.length
    # The axes are (period, point in the period).
    ages = np.maximum(now - starts[:, None] - _POINTS_IN_PERIOD * periods.length, 0)
    completeness = arrivals.completeness(ages.reshape(-1))
    if completeness is None:
        all_arrived = np.ones(counts.counts.shape[2:])
        return _LabelProgress(arrived_shares=all_arrived, is_due=is_complete, delay_count=np.inf)

    # Delays are learnt in bands of scores. The axes are (period, band).
    shares_by_band = completeness.shares.reshape(*ages.shape, -1).mean(axis=1)
    shares_by_band[is_complete] = 1
    delay_count = float(completeness.delay_counts.sum())
    return _LabelProgress(
        arrived_shares=shares_by_band[:, completeness.bands_of(counts.cells.lows)],
        is_due=shares_by_band @ completeness.delay_counts >= _SHARE_WHEN_DUE * delay_count,
        delay_count=delay_count,
    )


def _final_shares(rows: Array, positives: Array, negatives: Array) -> Floats:
    """Return the share of each cell's rows that gets a label in the end.

    The arguments have each cell's counts in the complete periods.
    """
    if not negatives.any():  # Where only positives get labels, the rest are no missing sample.
        return np.ones(len(rows))
    # One labelled row more, so that a cell without rows or labels has a share too.
    shares: Floats = (positives + negatives + 1) / (rows + 1)
    return shares


def _count_unfinished_load_as_pending(
    by_status: Array,
    counts: PeriodCounts,
    codes: list[int],
    periods: ReviewPeriods,
    arrivals: LabelArrivals,
) -> None:
    """Move the positives of a load of labels that may be under way to the pending rows.

    Half a load would look like a fall. `by_status` is `counts.counts_with_total(codes)`, and is
    changed in place.
    """
    in_load = arrivals.waiting.take(arrivals.is_in_unfinished_load)
    period_numbers = (in_load.times // periods.length).astype(np.intp)
    period_places: Indices = period_numbers - counts.oldest_period
    is_kept = (period_places >= 0) & (period_places < periods.kept_count)
    if not is_kept.any():
        return
    highest_code = max([*codes, arrivals.waiting_groups.max()])
    place_by_code = np.zeros(highest_code + 1, np.intp)
    place_by_code[codes] = 1 + np.arange(len(codes))
    codes_in_load = arrivals.waiting_groups[arrivals.is_in_unfinished_load]
    group_places = place_by_code[codes_in_load][is_kept]
    cells = counts.cells.cells_of(in_load.scores[is_kept])

    moved = np.zeros(by_status.shape[1:], by_status.dtype)  # The axes are (group, period, cell).
    np.add.at(moved, (group_places, period_places[is_kept], cells), 1)
    moved[_TOTAL] = moved.sum(axis=0)  # Until here, that place held only the rows of no group.
    by_status[LabelStatus.POSITIVE] -= moved
    by_status[LabelStatus.PENDING] += moved
