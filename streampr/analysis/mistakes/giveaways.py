"""Telling the columns that only repeat a score, and so would explain nothing.

That false alarms have a high logit is true of every model, and would hide the patterns that matter.
"""

import numpy as np

from streampr.analysis.mistakes.features import CodedFeature
from streampr.analysis.mistakes.survey import RowSample
from streampr.inputs.arrays import Array, Floats

_FOLLOWS_THE_SCORE = 0.5
"""The rank correlation from which probabilities are taken for those of another model."""
_KNOWS_THE_LABEL = 0.5
"""Another model's scores go with the label at least this well, as a share of what ours do."""


class Giveaways:
    def __init__(self, sample: RowSample) -> None:
        self._sample = sample
        self._by_score = np.argsort(sample.scores)
        self._scores = sample.scores[self._by_score]

    def reason(self, coded: CodedFeature) -> str | None:
        """Return why a column gives the answer away, if it does."""
        if self._is_made_from_the_score(coded):
            return "made from the score"
        if self._is_another_score(coded):
            return "like another model's scores"
        return None

    def _is_made_from_the_score(self, coded: CodedFeature) -> bool:
        """Say whether each code has a stretch of the scores to itself, as a logit's ranges do."""
        codes = coded.codes.take(self._by_score)
        steps = np.flatnonzero(codes[1:] != codes[:-1])
        if not 0 < len(steps) < coded.feature.size:
            return False
        is_one_stretch_each = len(steps) + 1 == np.count_nonzero(np.bincount(codes))
        return is_one_stretch_each and bool((self._scores[steps] < self._scores[steps + 1]).all())

    def _is_another_score(self, coded: CodedFeature) -> bool:
        feature, sample = coded.feature, self._sample
        if feature.cuts is None or feature.cuts[0] < 0 or feature.cuts[-1] > 1:
            return False
        mass = sample.stands_for
        code_masses = np.bincount(coded.codes, mass)
        ranks = (code_masses.cumsum() - code_masses / 2).take(coded.codes)
        score_ranks = np.empty(len(mass))
        running = np.append(0.0, mass[self._by_score].cumsum())
        ends = (
            running[self._scores.searchsorted(self._scores, side)] for side in ("left", "right")
        )
        score_ranks[self._by_score] = sum(ends) / 2

        skill = abs(_correlation(score_ranks, sample.positive, mass))
        knows_the_label = (
            abs(_correlation(ranks, sample.positive, mass)) >= _KNOWS_THE_LABEL * skill
        )
        return knows_the_label and abs(_correlation(ranks, score_ranks, mass)) >= _FOLLOWS_THE_SCORE


def _correlation(first: Array, second: Array, mass: Floats) -> float:
    """It is NaN if either has only one value."""
    with np.errstate(all="ignore"):
        shares = mass / mass.sum()
        first, second = (values - (values * shares).sum() for values in (first, second))
        variances = (shares * first**2).sum() * (shares * second**2).sum()
        return float((shares * first * second).sum() / np.sqrt(variances))
