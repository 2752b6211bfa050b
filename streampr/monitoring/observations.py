"""What is known of a monitor's latest rows, with the share of their labels that has come."""

from dataclasses import dataclass, replace

import numpy as np

from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.monitoring.labelling import LabelArrivals
from streampr.monitoring.period_counts import PeriodCounts, ScoreCells
from streampr.monitoring.periods import ReviewPeriods
from streampr.monitoring.table import LabelStatus

_PENDING_WHEN_COMPLETE = 0.05
"""A period is complete once its pending rows could add only this share to its positives."""
_TRUSTED_SHARE = 0.8
"""Until so many of its labels are due, a lack of positives may only mean that labels are slow."""
_MOMENTS = (np.arange(8) + 0.5) / 8
"""The share of labels that has come is averaged over these moments of a period."""


@dataclass(frozen=True)
class Observations:
    """Counts by group, period and cell. The first group is all rows."""

    cells: ScoreCells
    first_period: int
    rows: Floats
    positives: Floats
    negatives: Floats
    """These two are the rows whose labels are known."""
    shares: Floats
    """By period and cell, the share of the positives that is known."""
    is_trusted: Bools
    """Whether the number of each period's positives can be told from those that are known."""
    prevalence: Floats
    """The usual prevalence of each group; NaN where it is not known."""
    burst_size: float
    known_delays: float
    """How many delays the shares are based on; infinite if the shares need none."""

    @staticmethod
    def of(
        counts: PeriodCounts,
        codes: list[int],
        periods: ReviewPeriods,
        labelling: LabelArrivals,
        now: float,
        *,
        unlabelled_are_negative: bool,
        labels_may_be_slow: bool,
        baseline_prevalence: Floats,
    ) -> "Observations":
        """Read the counts of all rows, and of the groups with some codes."""
        by_status = counts.of_groups(codes)
        _put_off_unfinished_load(by_status, counts, codes, periods, labelling)
        pending = by_status[LabelStatus.PENDING]
        positives = by_status[LabelStatus.POSITIVE]
        negatives = by_status[LabelStatus.NEGATIVE]
        never_labelled = by_status[LabelStatus.NEVER_LABELLED]
        rows = pending + positives + negatives + never_labelled
        if unlabelled_are_negative:
            negatives = negatives + never_labelled
        is_complete = pending[0].sum(axis=1) <= _PENDING_WHEN_COMPLETE * positives[0].sum(axis=1)

        starts = (counts.oldest + np.arange(periods.kept)) * periods.length
        ages = np.maximum(now - starts[:, None] - _MOMENTS * periods.length, 0)
        arrived = np.ones(rows.shape[1:])
        is_due = is_complete
        known_delays = np.inf
        if (completeness := labelling.completeness(ages.reshape(-1))) is not None:
            by_band = completeness.shares.reshape(*ages.shape, -1).mean(axis=1)
            by_band[is_complete] = 1
            arrived = by_band[:, completeness.bands_of(counts.cells.lows)]
            known_delays = float(completeness.sizes.sum())
            is_due = by_band @ completeness.sizes >= _TRUSTED_SHARE * known_delays

        final_shares = _final_shares(
            rows=rows[0, is_complete].sum(axis=0),
            positives=positives[0, is_complete].sum(axis=0),
            negatives=negatives[0, is_complete].sum(axis=0),
        )
        shares = arrived * final_shares
        # After a long stop of the labels, no period may be complete.
        is_usual = is_complete if rows[0, is_complete].any() else is_due
        weights = np.divide(1, shares, out=np.zeros_like(shares), where=shares > 0)
        usual_positives = np.tensordot(positives[:, is_usual], weights[is_usual])
        prevalence = usual_positives / rows[:, is_usual].sum(axis=(1, 2))
        return Observations(
            cells=counts.cells,
            first_period=counts.oldest,
            rows=rows,
            positives=positives,
            negatives=negatives,
            shares=shares,
            is_trusted=is_complete if labels_may_be_slow else is_due,
            prevalence=np.where(prevalence > 0, prevalence, baseline_prevalence),
            burst_size=labelling.burst_size,
            known_delays=known_delays,
        )

    def of_group(self, group: int) -> "Observations":
        """Return those of one group, which keep an axis for it."""
        only = slice(group, group + 1)
        return replace(
            self,
            rows=self.rows[only],
            positives=self.positives[only],
            negatives=self.negatives[only],
            prevalence=self.prevalence[only],
        )

    def inflation_by_delays(self, known: Floats, share: Floats) -> Floats:
        """Return how many times the error of the shares multiplies the variance of a figure.

        `known` positives are a `share` of all. The shares were learnt from a sample of delays.
        """
        inflation: Floats = 1 + known * np.maximum(1 / share - 1, 0) / self.known_delays
        return inflation


def _final_shares(rows: Array, positives: Array, negatives: Array) -> Floats:
    """Return the share of each cell's rows that gets a label in the end."""
    if not negatives.any():  # Where only positives get labels, the rest are no missing sample.
        return np.ones(len(rows))
    # One labelled row more, so that a cell without rows or labels has a share too.
    shares: Floats = (positives + negatives + 1) / (rows + 1)
    return shares


def _put_off_unfinished_load(
    by_status: Array,
    counts: PeriodCounts,
    codes: list[int],
    periods: ReviewPeriods,
    labelling: LabelArrivals,
) -> None:
    """Count the positives of a load that may be under way as pending."""
    ahead = labelling.positives.at(labelling.are_ahead)
    places: Indices = (ahead.times // periods.length).astype(np.intp) - counts.oldest
    is_kept = (places >= 0) & (places < periods.kept)
    if not is_kept.any():
        return
    group_by_code = np.zeros(max([*codes, labelling.groups.max()]) + 1, np.intp)
    group_by_code[codes] = 1 + np.arange(len(codes))
    groups = group_by_code[labelling.groups[labelling.are_ahead]][is_kept]
    moved = np.zeros(by_status.shape[1:], by_status.dtype)
    np.add.at(moved, (groups, places[is_kept], counts.cells.of(ahead.scores[is_kept])), 1)
    moved[0] = moved.sum(axis=0)  # Until here, the first group held only the rows of no group.
    by_status[LabelStatus.POSITIVE] -= moved
    by_status[LabelStatus.PENDING] += moved
