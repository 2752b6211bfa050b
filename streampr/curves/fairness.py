"""Tests of whether the rows that have labels are a fair sample of all rows.

`accumulators/unlabelled.py` calls these. The *labelled share* of some rows is the share of them
that has a label. A test only ever raises the question. What the unlabelled rows are is for the user
to say.
"""

import math
from typing import NamedTuple

import numpy as np

from streampr.curves.bands import MASS_ROUNDING, WeightSums, log_likelihood, weight_sums
from streampr.curves.bounds import Spans
from streampr.curves.curve import Curve
from streampr.curves.runs import Runs
from streampr.curves.table import CurveTable
from streampr.curves.tally import Tally
from streampr.curves.unlabelled import UnlabelledTable
from streampr.inputs.arrays import Floats

SIGNIFICANCE = 0.004
"""The level of all tests of the scores together, and also that of all tests of the groups.

So a fair sample is refused in under 1% of logs.
"""
_RATIO_THAT_MATTERS = 1.05
"""Labelled shares that differ by a smaller ratio are taken as equal."""
_SHARE_MULTIPLES = np.array([0, 0.1, 0.25, 0.5, 0.75, 0.9, 1.1, 1.3, 2, 4, 10, 100, 10_000])
"""What an unlike group's labelled share may be, in multiples of the whole log's. A share within 5%
of the whole's is nearer to that than to any of these, so it raises no alarm in the largest log."""
_LEAST_DIFFERENCE = 0.099
"""A multiple that is cut off at a share of 1 must still differ by 10%, less room for rounding."""
_LOG_MARGIN = 1e-12
"""Shares are kept away from 0 and 1 by this much, so that their logarithms are finite."""
_UNLIKE_GROUPS = (0.05, 0.5, 1.0)
"""What share of the groups may be unlike the whole. The test also tries a single group."""


class EffectiveRows(NamedTuple):
    """How many rows of equal weight some weighted rows are worth."""

    labels: Floats
    """The labelled rows."""
    rows: Floats
    """All rows, with or without a label."""


def depends_on_score(log: Curve, false_alarms: float) -> bool:
    """Say whether the labelled share varies with the score, beyond chance and enough to matter.

    The rows are split at ranks that double from either end. Each split has a binomial
    likelihood-ratio test, with Bonferroni's correction for the number of splits.
    """
    assert log.unlabelled is not None
    unlabelled = log.unlabelled.counts.unlabelled
    splits = _split_scores([*log.runs, unlabelled], log.spans)
    # These two have the axes (side, split).
    labels, rows = _effective_rows(
        labelled=_sums_on_both_sides([*log.runs], splits),
        unlabelled=_sums_on_both_sides([unlabelled], splits),
    )
    all_rows = rows.sum(axis=0)
    with np.errstate(all="ignore"):  # A side may have no rows, or no labels.
        log_ratios = log_likelihood(labels, rows).sum(axis=0)
        log_ratios -= log_likelihood(labels.sum(axis=0), all_rows)
        share_above, share_below = labels / rows
        difference = np.abs(np.log(share_above / share_below))
        part_that_matters = np.nan_to_num(1 - math.log(_RATIO_THAT_MATTERS) / difference).clip(0)
    # Each split is tested against the nearest shares that would not matter. A log likelihood ratio
    # grows with about the square of the difference.
    log_ratios *= part_that_matters**2
    split_count = 2 * math.log2(2 + all_rows.max())
    return bool(np.any(log_ratios > math.log(split_count / false_alarms)))


def unlike_group(labels: Floats, rows: Floats, false_alarms: float) -> int | None:
    """Return the group that is least like the others, if labelled shares differ beyond chance.

    The test is a likelihood ratio, averaged over how many groups differ and by how much. In a fair
    sample it has a mean of 1, so by Markov's inequality it passes 1 / `false_alarms` no more often
    than that, however many and however small the groups are.
    """
    if len(rows) < 2 or not 0 < labels.sum() < rows.sum():
        return None
    by_group = _log_ratios_of_groups(labels, rows)
    # If each group is unlike the whole with the chance q, its ratio r becomes (1 - q) + q r.
    chances = np.array([1 / len(rows), *_UNLIKE_GROUPS])[:, None]
    with np.errstate(divide="ignore"):  # One of the chances is 1.
        by_chance_and_group = np.logaddexp(np.log1p(-chances), np.log(chances) + by_group)
    log_ratio = _log_mean_exp(by_chance_and_group.sum(axis=1))
    if log_ratio > -math.log(false_alarms):
        return int(by_group.argmax())
    return None


def _log_ratios_of_groups(labels: Floats, rows: Floats) -> Floats:
    """Return each group's log likelihood ratio of another labelled share against the whole log's.

    The likelihood is binomial, and the ratio is averaged over the shares of `_SHARE_MULTIPLES`.
    """
    share = labels.sum() / rows.sum()
    other_shares = np.unique(np.minimum(share * _SHARE_MULTIPLES, 1))
    other_shares = other_shares[np.abs(other_shares / share - 1) > _LEAST_DIFFERENCE]
    other_shares = other_shares.clip(_LOG_MARGIN * share, 1 - _LOG_MARGIN)
    # It has the axes (group, other share).
    log_ratios = np.outer(labels, np.log(other_shares / share))
    log_ratios += np.outer(rows - labels, np.log1p(-other_shares) - math.log1p(-share))
    return _log_mean_exp(log_ratios)


def _log_mean_exp(logs: Floats) -> Floats:
    """Return the logarithm of the mean of some values along the last axis, given their logs."""
    log_mean: Floats = np.logaddexp.reduce(logs, axis=-1) - math.log(logs.shape[-1])
    return log_mean


def effective_labels_and_rows(counts: CurveTable) -> EffectiveRows:
    """Return how many rows of equal weight each curve's labels are worth, and all its rows."""
    unlabelled = counts.unlabelled or UnlabelledTable.empty(len(counts))
    return _effective_rows(
        labelled=weight_sums(counts.positive_rows, counts.negative_rows),
        unlabelled=weight_sums(unlabelled.counts.unlabelled),
    )


def _effective_rows(labelled: WeightSums, unlabelled: WeightSums) -> EffectiveRows:
    """Return the masses in multiples of a typical weight, which is Σ weight² / Σ weight.

    The larger of the two kinds' typical weights counts, so that one heavy row is never taken for
    many.
    """
    with np.errstate(all="ignore"):  # `fmax` passes over the NaN of a kind that has no rows.
        weight = np.fmax(labelled.squares / labelled.mass, unlabelled.squares / unlabelled.mass)
    weight = np.where((weight > 0) & (weight < np.inf), weight, 1)
    return EffectiveRows(
        labels=labelled.mass / weight, rows=(labelled.mass + unlabelled.mass) / weight
    )


def _sums_on_both_sides(parts: list[Runs], splits: Floats) -> WeightSums:
    """Return the sums of some rows on the axes (side, split), as `_mass_on_both_sides` does."""
    return WeightSums(
        mass=_mass_on_both_sides(parts, splits),
        squares=_mass_on_both_sides([runs.squared for runs in parts], splits),
    )


def _mass_on_both_sides(parts: list[Runs], splits: Floats) -> Floats:
    """Return the mass at or above each split, and then that below it, on the axes (side, split)."""
    above = sum(runs.mass_above(splits, inclusive=True) for runs in parts)
    total = sum(runs.total for runs in parts)
    below = np.where(above < total * (1 - MASS_ROUNDING), total - above, 0)
    return np.array([above, below])


def _split_scores(parts: list[Runs], spans: Spans) -> Floats:
    """Return ascending scores, whose ranks double from the top and from the bottom of each tally.

    A score that lies within one of the bins in `spans` is moved to the bin's lowest.
    """
    scores = []
    for runs in parts:
        for tally in runs.tallies:
            rank_count = 2 + int(math.log2(len(tally)))
            ranks = np.geomspace(1, len(tally), rank_count).astype(np.intp)
            scores.append(tally.scores[-ranks])
            scores.append(tally.scores[ranks - 1])
    distinct = Tally(np.unique(np.concatenate(scores).astype(np.float64)))
    return np.unique(spans.move_to_lowest(distinct).scores)
