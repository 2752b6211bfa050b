"""The rows that wait in a `Buffered` accumulator, so that a small batch costs only a copy."""

from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Array, Bools, Floats

RowColumns = tuple[Bools, Array, Floats | None]
"""For some rows: whether each is positive, its score, and its weight if there are weights."""


class Buffer(NamedTuple):
    """Unsorted rows in arrays with spare room, which double in size when they are full.

    `plus` writes only past `rows`, so an earlier `Buffer` still holds the rows that it held, even
    though it shares the arrays. That lets an accumulator roll back.

    `Buffered._try_quick_append` relies on the order of the fields.
    """

    positive: Bools = np.empty(0, bool)
    scores: Array = np.empty(0, np.float32)
    """They are float32 until the first float64 scores arrive."""
    weights: Floats | None = None
    """None until the first weights arrive."""
    rows: int = 0
    """How many entries of the arrays are in use."""
    positives: int = 0
    """How many of the rows are positive."""

    @property
    def bytes(self) -> int:
        """The memory of the rows in use, without the spare room."""
        bytes_per_row = self.positive.itemsize + self.scores.itemsize
        if self.weights is not None:
            bytes_per_row += self.weights.itemsize
        return self.rows * bytes_per_row

    def plus(self, positive: Bools, scores: Array, weights: Floats | None) -> "Buffer":
        """Return a buffer with these rows appended. Rows without weights weigh 1."""
        all_positive, all_scores, all_weights, start, positives = self
        end = start + len(scores)
        if end > len(all_scores) or scores.itemsize > all_scores.itemsize:
            capacity = 1 << (end - 1).bit_length()  # The first power of two that holds the rows.
            score_type = np.result_type(all_scores, scores)
            all_positive = _copy_with_room(all_positive[:start], capacity, all_positive.dtype)
            all_scores = _copy_with_room(all_scores[:start], capacity, score_type)
            if all_weights is not None:
                all_weights = _copy_with_room(all_weights[:start], capacity, all_weights.dtype)
        if weights is not None and all_weights is None:
            all_weights = np.ones(len(all_scores))

        all_positive[start:end] = positive
        all_scores[start:end] = scores
        if all_weights is not None:
            all_weights[start:end] = 1.0 if weights is None else weights
        positives += int(np.count_nonzero(positive))
        return Buffer(all_positive, all_scores, all_weights, end, positives)

    def columns(self) -> RowColumns:
        """Return views of the waiting rows."""
        weights = None if self.weights is None else self.weights[: self.rows]
        return self.positive[: self.rows], self.scores[: self.rows], weights


def _copy_with_room(column: Array, capacity: int, dtype: np.dtype) -> Array:
    larger = np.empty(capacity, dtype)
    larger[: len(column)] = column
    return larger
