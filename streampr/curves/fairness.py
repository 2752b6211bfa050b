"""Tests of whether the rows that have labels are a fair sample of all rows.

A test only ever raises the question. What the unlabelled rows are is for the user to say.
"""

import math

import numpy as np

from streampr.curves.bands import log_likelihood, mass_and_squares
from streampr.curves.bounds import Spans
from streampr.curves.curve import Curve
from streampr.curves.runs import Runs
from streampr.curves.table import CurveTable
from streampr.curves.tally import Tally
from streampr.curves.unlabelled import UnlabelledTable
from streampr.inputs.arrays import Floats

FALSE_ALARMS = 0.004
"""For all tests of the scores together, and as much again for those of the groups. So a fair
sample is refused in under 1% of logs."""
_MATTERS = 1.05
"""Labelled shares that differ by a smaller ratio are taken as equal."""
_OTHER_SHARES = np.array([0, 0.1, 0.25, 0.5, 0.75, 0.9, 1.1, 1.3, 2, 4, 10, 100, 10_000])
"""What an unlike group's labelled share may be, in multiples of the whole log's. A share within 5%
of the whole's is nearer to that than to any of these, so it raises no alarm in the largest log."""
_UNLIKE_GROUPS = 0.05, 0.5, 1.0
"""What share of the groups may be unlike the whole, apart from a single one."""


def depends_on_score(log: Curve, false_alarms: float) -> bool:
    """Say whether the labelled share varies with the score, beyond chance and enough to matter.

    The rows are split at ranks that double from either end. Each split has a likelihood-ratio test,
    with Bonferroni's allowance for their number.
    """
    assert log.unlabelled is not None
    unlabelled = log.unlabelled.counts.unlabelled
    lows = _splits([*log.runs, unlabelled], log.spans)
    labels, rows = _effective_rows(
        _above_and_below([*log.runs], lows), _above_and_below([unlabelled], lows)
    )
    all_rows = rows.sum(axis=0)
    with np.errstate(all="ignore"):
        gain = log_likelihood(labels, rows).sum(axis=0)
        gain -= log_likelihood(labels.sum(axis=0), all_rows)
        above, below = labels / rows
        # Each split is tested against the nearest shares that would not matter.
        difference = np.abs(np.log(above / below))
        part_that_matters = np.nan_to_num(1 - math.log(_MATTERS) / difference).clip(0)
    limit = math.log(2 * math.log2(2 + all_rows.max()) / false_alarms)
    return bool(np.any(gain * part_that_matters**2 > limit))


def unlike_group(labels: Floats, rows: Floats, false_alarms: float) -> int | None:
    """Return the group that is least like the others, if labelled shares differ beyond chance.

    The test is a likelihood ratio, averaged over how many groups differ and by how much. In a fair
    sample it has a mean of 1, so by Markov's inequality it passes 1 / `false_alarms` no more often
    than that, however many and however small the groups are.
    """
    if len(rows) < 2 or not 0 < labels.sum() < rows.sum():
        return None
    share = labels.sum() / rows.sum()
    others = np.unique(np.minimum(share * _OTHER_SHARES, 1))
    others = others[np.abs(others / share - 1) > 0.099].clip(1e-12 * share, 1 - 1e-12)
    log_ratios = np.outer(labels, np.log(others / share))
    log_ratios += np.outer(rows - labels, np.log1p(-others) - math.log1p(-share))
    by_group = np.logaddexp.reduce(log_ratios, axis=1) - math.log(len(others))
    unlike_shares = np.array([1 / len(rows), *_UNLIKE_GROUPS])[:, None]
    with np.errstate(divide="ignore"):
        mixed = np.logaddexp(np.log1p(-unlike_shares), np.log(unlike_shares) + by_group)
    log_ratio = np.logaddexp.reduce(mixed.sum(axis=1)) - math.log(len(unlike_shares))
    return int(by_group.argmax()) if log_ratio > -math.log(false_alarms) else None


def effective_labels_and_rows(counts: CurveTable) -> tuple[Floats, Floats]:
    """Return how many rows of equal weight each curve's labels are worth, and all its rows."""
    unlabelled = counts.unlabelled or UnlabelledTable.empty(len(counts))
    return _effective_rows(
        mass_and_squares(counts.positive_rows, counts.negative_rows),
        mass_and_squares(unlabelled.counts.unlabelled),
    )


def _effective_rows(labelled: Floats, unlabelled: Floats) -> tuple[Floats, Floats]:
    """Return how many rows of equal weight the labelled rows are worth, and all rows.

    Each argument has a mass, and then the sum of its squared weights. The unit is the larger of the
    two kinds' typical weights, so that one heavy row is never taken for many.
    """
    with np.errstate(all="ignore"):
        unit = np.fmax(labelled[1] / labelled[0], unlabelled[1] / unlabelled[0])
    unit = np.where((unit > 0) & (unit < np.inf), unit, 1)
    return labelled[0] / unit, (labelled[0] + unlabelled[0]) / unit


def _above_and_below(parts: list[Runs], lows: Floats) -> Floats:
    """Return the mass and the squared weights of some rows, on both sides of each low."""
    sums = []
    for power in (parts, [runs.squared for runs in parts]):
        above = sum(runs.mass_above(lows, inclusive=True) for runs in power)
        total = sum(runs.total for runs in power)
        below = np.where(above < total * (1 - 1e-9), total - above, 0)
        sums.append([above, below])
    return np.array(sums)


def _splits(parts: list[Runs], spans: Spans) -> Floats:
    """Return ascending scores, whose ranks double from the top and from the bottom."""
    scores = []
    for runs in parts:
        for tally in runs.tallies:
            ranks = np.geomspace(1, len(tally), 2 + int(math.log2(len(tally)))).astype(np.intp)
            scores += [tally.scores[-ranks], tally.scores[ranks - 1]]
    distinct = Tally(np.unique(np.concatenate(scores).astype(np.float64)))
    return np.unique(spans.lowered(distinct).scores)
