"""Noticing probabilities that a 16-bit sigmoid or softmax has rounded to 1."""

from collections.abc import Sequence

import numpy as np

from streampr.curves.runs import Runs
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array
from streampr.notes import warn

_BELOW_ONE = {1 - 2.0**-8: "bfloat16", 1 - 2.0**-7: "bfloat16", 1 - 2.0**-11: "float16"}
"""The first scores that these types have below 1. A sigmoid may skip the very first."""
_FEWEST_ROWS = 20
_NOTABLE = 0.005
"""The AP that a perfect order among the tied rows would gain."""


def remark_on_runs(positive: Runs, negative: Runs) -> None:
    tallies = positive.tallies + negative.tallies
    if negative.tallies and max(tally.scores[-1] for tally in tallies) == 1:
        one = np.ones(1)
        tp = positive.mass_above(one, inclusive=True).item()
        fp = negative.mass_above(one, inclusive=True).item()
        _remark(tp, fp, positive.total, list(map(_top, tallies)))


def remark_on_scores(positive: Array, negative: Array) -> None:
    """Take the scores of each class, in any order."""
    if positive.max(initial=0) == 1 and negative.max(initial=0) == 1:
        tp = int(np.count_nonzero(positive == 1))
        fp = int(np.count_nonzero(negative == 1))
        _remark(tp, fp, len(positive), [positive, negative])


def _top(tally: Tally) -> Array:
    return tally.scores[: tally.scores.searchsorted(tally.scores.dtype.type(1))][-1:]


def _remark(tp: float, fp: float, positives: float, scores: Sequence[Array]) -> None:
    """Take the rows of each class that have a score of 1."""
    if tp + fp < _FEWEST_ROWS or tp * fp <= _NOTABLE * positives * (tp + fp):
        return
    below = max(float(part.max(initial=0, where=part < 1)) for part in scores)
    if below in _BELOW_ONE:
        warn(
            "Many scores of both classes are exactly 1, as when a sigmoid runs in "
            f"{_BELOW_ONE[below]}. Their order is lost, and AP is too low. "
            "Give the logits as the scores."
        )
