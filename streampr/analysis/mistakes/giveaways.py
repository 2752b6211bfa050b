"""Telling the columns that only repeat a score, and so would explain nothing.

That false alarms have a high logit is true of every model, and would hide the patterns that matter.
`patterns.py` leaves such a *giveaway* out, unless the user has named it.
"""

import numpy as np

from streampr.analysis.mistakes.features import CodedFeature
from streampr.analysis.mistakes.survey import RowSample
from streampr.inputs.arrays import Array, Floats

_LEAST_SCORE_CORRELATION = 0.5
"""Another model's scores have at least this rank correlation with the judged model's."""
_LEAST_SKILL_SHARE = 0.5
"""They also go with the label at least this well, as a share of what the judged scores do. Lower
limits would hide real features from 0 to 1, and higher limits would let weak models through."""


class Giveaways:
    """Judges the features of one sample."""

    def __init__(self, sample: RowSample) -> None:
        self._sample = sample
        self._score_order = np.argsort(sample.scores)
        self._ascending_scores = sample.scores[self._score_order]

    def reason(self, coded: CodedFeature) -> str | None:
        """Return why a feature gives the answer away, in the words of the result, if it does."""
        if self._is_made_from_the_score(coded):
            return "made from the score"
        if self._is_another_score(coded):
            return "like another model's scores"
        return None

    def _is_made_from_the_score(self, coded: CodedFeature) -> bool:
        """Say whether each code has one range of the scores to itself, as a logit's ranges do."""
        codes = coded.codes.take(self._score_order)
        last_of_runs = np.flatnonzero(codes[1:] != codes[:-1])
        run_count = len(last_of_runs) + 1
        if not 1 < run_count <= coded.feature.code_count:
            return False
        if run_count != np.count_nonzero(np.bincount(codes)):
            return False  # Some code has more than one run.
        scores = self._ascending_scores
        splits_no_tie = (scores[last_of_runs] < scores[last_of_runs + 1]).all()
        return bool(splits_no_tie)

    def _is_another_score(self, coded: CodedFeature) -> bool:
        """Say whether numbers from 0 to 1 go closely with both the label and the score.

        The measure is Spearman's correlation, with the rows weighted as in the whole log.
        """
        cuts = coded.feature.cuts
        if cuts is None or cuts[0] < 0 or cuts[-1] > 1:
            return False
        mass = self._sample.stands_for
        labels = self._sample.positive
        code_masses = np.bincount(coded.codes, mass)
        feature_ranks = (code_masses.cumsum() - code_masses / 2).take(coded.codes)
        score_ranks = self._score_ranks()

        score_skill = abs(_correlation(score_ranks, labels, mass))
        feature_skill = abs(_correlation(feature_ranks, labels, mass))
        return (
            feature_skill >= _LEAST_SKILL_SHARE * score_skill
            and abs(_correlation(feature_ranks, score_ranks, mass)) >= _LEAST_SCORE_CORRELATION
        )

    def _score_ranks(self) -> Floats:
        """Return each row's mid-rank: the mass that scores lower, and half the mass that ties."""
        scores = self._ascending_scores
        mass_before = np.append(0.0, self._sample.stands_for[self._score_order].cumsum())
        below = mass_before[scores.searchsorted(scores, "left")]
        at_or_below = mass_before[scores.searchsorted(scores, "right")]
        ranks = np.empty(len(scores))
        ranks[self._score_order] = (below + at_or_below) / 2
        return ranks


def _correlation(x: Array, y: Array, weights: Floats) -> float:
    """Return the weighted Pearson correlation. It is NaN if x or y has only one value."""
    with np.errstate(all="ignore"):
        shares = weights / weights.sum()
        x_deviations = x - (x * shares).sum()
        y_deviations = y - (y * shares).sum()
        x_variance = (shares * x_deviations**2).sum()
        y_variance = (shares * y_deviations**2).sum()
        covariance = (shares * x_deviations * y_deviations).sum()
        return float(covariance / np.sqrt(x_variance * y_variance))
