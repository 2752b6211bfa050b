"""A warning for probabilities that a 16-bit sigmoid or softmax has rounded to 1.

Such rows all tie at the top, so their order is lost. Accumulators call this when they are read.
The scores may have been widened since, so the 16-bit type is told by the highest score under 1.
"""

from collections.abc import Sequence

import numpy as np

from streampr.curves.runs import Runs
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array
from streampr.notes import warn

_TYPE_BY_SCORE_BELOW_ONE = {
    1 - 2.0**-8: "bfloat16",
    1 - 2.0**-7: "bfloat16",
    1 - 2.0**-11: "float16",
}
"""The highest scores that these types have below 1. A sigmoid may skip the very highest."""
_FEWEST_TIED_ROWS = 20
"""Less mass at 1 gets no warning. A lower value would warn more often of tiny samples."""
_NOTABLE_GAIN = 0.005
"""A tie gets a warning only if a perfect order among its rows would gain more AP than this."""


def warn_if_runs_saturated(positive: Runs, negative: Runs) -> None:
    """Warn if many scores were rounded to 1, given the sorted rows of each class."""
    tallies = positive.tallies + negative.tallies
    if not negative.tallies or max(tally.scores[-1] for tally in tallies) != 1:
        return
    threshold = np.ones(1)
    _warn_if_rounded(
        tp=positive.mass_above(threshold, inclusive=True).item(),
        fp=negative.mass_above(threshold, inclusive=True).item(),
        positives=positive.total,
        score_arrays=[_highest_below_one(tally) for tally in tallies],
    )


def warn_if_scores_saturated(positive: Array, negative: Array) -> None:
    """Warn if many scores were rounded to 1, given the scores of each class in any order."""
    if positive.max(initial=0) != 1 or negative.max(initial=0) != 1:
        return
    _warn_if_rounded(
        tp=int(np.count_nonzero(positive == 1)),
        fp=int(np.count_nonzero(negative == 1)),
        positives=len(positive),
        score_arrays=[positive, negative],
    )


def _highest_below_one(tally: Tally) -> Array:
    """Return an array of a tally's highest score under 1, which is empty if there is none."""
    one = tally.scores.dtype.type(1)  # A key of another type could make NumPy copy the scores.
    below_one = tally.scores[: tally.scores.searchsorted(one)]
    return below_one[-1:]


def _warn_if_rounded(tp: float, fp: float, positives: float, score_arrays: Sequence[Array]) -> None:
    """Warn if the tie at 1 costs notable AP, and the next score is that of a 16-bit type.

    `tp` and `fp` are each class's mass at 1. `score_arrays` must include the highest score under 1.
    """
    if tp + fp < _FEWEST_TIED_ROWS:
        return
    # A perfect order would raise the precision of tp / positives of recall by fp / (tp + fp).
    if tp * fp <= _NOTABLE_GAIN * positives * (tp + fp):
        return
    next_score = max(float(scores.max(initial=0, where=scores < 1)) for scores in score_arrays)
    if next_score in _TYPE_BY_SCORE_BELOW_ONE:
        warn(
            "Many scores of both classes are exactly 1, as when a sigmoid runs in "
            f"{_TYPE_BY_SCORE_BELOW_ONE[next_score]}. Their order is lost, and AP is too low. "
            "Give the logits as the scores."
        )
