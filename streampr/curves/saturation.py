"""Noticing probabilities that a 16-bit sigmoid or softmax has rounded to 1."""

from collections.abc import Sequence

import numpy as np

from streampr.curves.runs import Runs
from streampr.curves.short_curves import Segments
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
        tied = (runs.split(1.0, inclusive=True)[0] for runs in (positive, negative))
        _remark(*tied, positives=positive.total, scores=list(map(_top, tallies)))


def remark_on_segments(segments: Segments) -> None:
    sides = segments.positives.scores, segments.negatives.scores
    if all(side.max(initial=0) == 1 for side in sides):
        _remark(
            *(int(np.count_nonzero(side == 1)) for side in sides),
            positives=len(sides[0]),
            scores=sides,
        )


def _top(tally: Tally) -> Array:
    return tally.scores[: tally.scores.searchsorted(tally.scores.dtype.type(1))][-1:]


def _remark(*tied: float, positives: float, scores: Sequence[Array]) -> None:
    tp, fp = tied
    if tp + fp < _FEWEST_ROWS or tp * fp <= _NOTABLE * positives * (tp + fp):
        return
    below = max(float(each.max(initial=0, where=each < 1)) for each in scores)
    if below in _BELOW_ONE:
        warn(
            "Many scores of both classes are exactly 1, as when a sigmoid runs in "
            f"{_BELOW_ONE[below]}. Their order is lost, and AP is too low. "
            "Give the logits as the scores."
        )
