"""Whether each row of a log is a false alarm, a miss, or right. Both counting passes use this."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.inputs.batch import Batch
from streampr.inputs.numbers import among_float32


class MistakeKind(IntEnum):
    """A kind of mistake. Its value is the label of the class in which it happens."""

    FALSE_ALARM = 0
    MISS = 1


class MistakeCounts(NamedTuple):
    """The counts of some rows. Each field is indexed by `MistakeKind`, and is 0 by default."""

    mistake_rows: Array = np.zeros(2, np.int64)
    mistake_mass: Array = np.zeros(2)
    """The number of mistakes, or their total weight."""
    class_mass: Array = np.zeros(2)
    """The same for all negatives, and for all positives."""

    def plus(self, other: "MistakeCounts") -> "MistakeCounts":
        return MistakeCounts(*map(np.add, self, other))


class Outcomes(NamedTuple):
    """The rows of one batch that are counted, and which of them are mistakes."""

    positive: Bools
    is_mistake: Bools
    scores: Array
    """The scores of the model that is judged. The higher, the more positive."""
    weights: Floats | None
    kept: Indices | None
    """Where these rows stand in the raw batch, unless they are all its rows."""

    @staticmethod
    def from_batches(batches: Sequence[Batch], signed_thresholds: Sequence[float]) -> "Outcomes":
        """Judge the last model. A row that an earlier model gets wrong too is no new mistake.

        Each model has a batch of the same rows. Its threshold is negated if its lower scores are
        the positive ones, as the scores in its batch are.
        """
        *wrong_in_earlier_models, is_mistake = map(_is_wrong, batches, signed_thresholds)
        for was_wrong in wrong_in_earlier_models:
            is_mistake &= ~was_wrong
        batch = batches[-1]
        return Outcomes(
            positive=batch.positive,
            is_mistake=is_mistake,
            scores=batch.scores,
            weights=batch.weights,
            kept=batch.kept,
        )

    def in_raw_batch(self, rows: Indices) -> Indices:
        """Return where some of these rows stand in the raw batch."""
        return rows if self.kept is None else self.kept[rows]

    def counts(self, is_inside: Bools | None = None) -> MistakeCounts:
        """Return the counts of all the rows, or only of those in a slice."""
        row_count = len(self.positive)
        is_positive = self.positive
        is_mistake = self.is_mistake
        if is_inside is not None:
            row_count = int(np.count_nonzero(is_inside))
            is_positive = is_positive & is_inside
            is_mistake = is_mistake & is_inside
        is_miss = is_mistake & is_positive
        misses = np.count_nonzero(is_miss)
        false_alarms = np.count_nonzero(is_mistake) - misses
        mistake_rows = np.array([false_alarms, misses])

        weights = self.weights
        if weights is None:
            positives = np.count_nonzero(is_positive)
            mistake_mass = mistake_rows.astype(float)
            class_mass = np.array([row_count - positives, positives])
        else:
            is_negative = ~self.positive if is_inside is None else is_inside & ~self.positive
            is_false_alarm = is_mistake & is_negative
            mistake_mass = np.array([(weights * is_false_alarm).sum(), (weights * is_miss).sum()])
            class_mass = np.array([(weights * is_negative).sum(), (weights * is_positive).sum()])
        return MistakeCounts(
            mistake_rows=mistake_rows, mistake_mass=mistake_mass, class_mass=class_mass
        )


def _is_wrong(batch: Batch, threshold: float) -> Bools:
    """Say which rows a threshold gets wrong. It flags the rows that `evaluate` would."""
    if batch.totals.has_float32:
        threshold = among_float32(threshold, inclusive=True)
    # NumPy would round a Python float to the type of the scores.
    is_flagged = batch.scores >= np.float64(threshold)
    return np.asarray(is_flagged != batch.positive)
