"""Estimating the unlabelled rows of a log that has groups, so that the groups add up to the whole.

Each group's unlabelled rows are split into positives and negatives by the group's own labels. The
estimate for any set of groups is then the sum of theirs, which is stratified sampling.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from streampr.curves.bands import Labelled, RankBands, scaled_by_band
from streampr.curves.bounds import NO_SPANS, Spans
from streampr.curves.fairness import effective_rows
from streampr.curves.runs import Runs
from streampr.inputs.arrays import Floats

_FEWEST_FOR_OWN_BANDS = 100
"""Labels. A band needs eight, and under a dozen bands would flatten the group's curve."""


class Stratum(NamedTuple):
    """The rows of one group, or of several together."""

    positives: Runs = Runs()
    negatives: Runs = Runs()
    spans: Spans = NO_SPANS
    unlabelled: Runs = Runs()
    unlabelled_spans: Spans = NO_SPANS
    amounts: Runs = Runs()

    def plus(self, other: "Stratum") -> "Stratum":
        return Stratum(
            positives=self.positives.plus(other.positives),
            negatives=self.negatives.plus(other.negatives),
            spans=self.spans.plus(other.spans),
            unlabelled=self.unlabelled.plus(other.unlabelled),
            unlabelled_spans=self.unlabelled_spans.plus(other.unlabelled_spans),
            amounts=self.amounts.plus(other.amounts),
        )

    @property
    def labelled(self) -> Labelled:
        classes = self.positives, self.negatives
        return Labelled(classes, classes, self.spans)

    def effective_rows(self) -> tuple[float, float]:
        """Return how many rows of equal weight its labelled rows are worth, and all its rows."""
        classes = self.positives, self.negatives
        labelled = sum(np.array([runs.total, runs.squared.total]) for runs in classes)
        unlabelled = np.array([self.unlabelled.total, self.unlabelled.squared.total])
        labels, rows = effective_rows(np.asarray(labelled), unlabelled)
        return float(labels), float(rows)

    def bands(self) -> RankBands:
        return RankBands.of(self.labelled, self.unlabelled, self.unlabelled_spans)


class Imputed(NamedTuple):
    """What the unlabelled rows of some groups are taken to be."""

    positives: Runs = Runs()
    negatives: Runs = Runs()
    """The unlabelled rows, each split by its chance of being a positive."""
    stood_for: tuple[Runs, Runs] = Runs(), Runs()
    """At the scores of the labelled positives and negatives, the unlabelled mass they stand for."""
    amounts: Runs = Runs()
    """At the scores of the labelled positives, the amounts that they stand for."""
    unknown: Spans = NO_SPANS
    """The scores from each low, and below each high, at which some group has no labels."""

    def plus(self, other: Self) -> "Imputed":
        positives, negatives = map(Runs.plus, self.stood_for, other.stood_for)
        return Imputed(
            positives=self.positives.plus(other.positives),
            negatives=self.negatives.plus(other.negatives),
            stood_for=(positives, negatives),
            amounts=self.amounts.plus(other.amounts),
            unknown=self.unknown.plus(other.unknown),
        )


def imputed_by_group(groups: Sequence[Stratum], whole: Stratum) -> list[Imputed]:
    """Return the estimate for each group.

    Groups with few labels share one set of bands. In a band where one of them happens to have no
    label, it takes the share of positives that they have together.
    """
    unknown_to_all = whole.bands().unknown_spans
    is_small = [group.effective_rows()[0] < _FEWEST_FOR_OWN_BANDS for group in groups]
    small = [group for group, is_in in zip(groups, is_small, strict=True) if is_in]
    pooled = reduce(Stratum.plus, small, Stratum())
    shared_bands = pooled.bands()
    results = []
    for group, shares_bands in zip(groups, is_small, strict=True):
        bands = group.bands()
        unknown = _among_rows(bands.unknown_spans.plus(unknown_to_all), group.unlabelled)
        if shares_bands:
            bands = shared_bands
            unknown = unknown.plus(_among_rows(bands.unknown_spans, group.unlabelled))
        results.append(_imputed(group, bands)._replace(unknown=unknown))
    return results


def _imputed(group: Stratum, bands: RankBands) -> Imputed:
    """Take bands that were cut for this group, or for several groups that include it."""
    counted = RankBands.at(bands.lows, group.labelled, group.unlabelled)
    shares = np.where(counted.labels > 0, counted.shares, bands.shares)
    times = bands.rows / np.maximum(bands.labels, 1e-300)
    times = np.where(counted.labels > 0, times, 1).clip(1)
    weights = np.maximum(counted.row_weights, bands.row_weights)

    def split(shares: Floats) -> Runs:
        return scaled_by_band(group.unlabelled, bands, shares, weights * times)

    def stood_for(runs: Runs) -> Runs:
        # Counted t times, a weight w adds a mass of w (t - 1), and squares of w² (t² - 1).
        return scaled_by_band(runs, bands, times - 1, weights * (times + 1))

    return Imputed(
        positives=split(shares),
        negatives=split(1 - shares),
        stood_for=(stood_for(group.positives), stood_for(group.negatives)),
        amounts=stood_for(group.amounts),
    )


def _among_rows(spans: Spans, rows: Runs) -> Spans:
    """Return those spans that hold some of the rows, each cut off just above its highest one."""
    if not (len(spans.low) and rows.total):
        return NO_SPANS
    scores = rows.whole().scores.astype(np.float64)
    starts = scores.searchsorted(spans.low)
    ends = np.where(spans.high == np.inf, len(scores), scores.searchsorted(spans.high))
    has_rows = starts < ends
    return Spans(spans.low[has_rows], np.nextafter(scores[ends[has_rows] - 1], np.inf))
