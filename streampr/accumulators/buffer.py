"""Rows that wait to be sorted, so that a small batch costs little more than a copy."""

from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Array, Bools, Floats


class Buffer(NamedTuple):
    """Columns that grow from empty, and widen when float64 scores or weights first arrive.

    `plus` writes only past `rows`, so an earlier buffer still holds what it held.
    """

    positive: Bools = np.empty(0, bool)
    scores: Array = np.empty(0, np.float32)
    weights: Floats | None = None
    rows: int = 0
    positives: int = 0

    @property
    def bytes(self) -> int:
        return self.rows * (1 + self.scores.itemsize + 8 * (self.weights is not None))

    def plus(self, positive: Bools, scores: Array, weights: Floats | None) -> "Buffer":
        labels, values, masses, start, positives = self
        end = start + len(scores)
        if end > len(values) or scores.itemsize > values.itemsize:
            size = 1 << (end - 1).bit_length()
            labels = _resized(labels[:start], size, labels.dtype)
            values = _resized(values[:start], size, np.result_type(values, scores))
            masses = None if masses is None else _resized(masses[:start], size, masses.dtype)
        if weights is not None and masses is None:
            masses = np.ones(len(values))
        labels[start:end] = positive
        values[start:end] = scores
        if masses is not None:
            masses[start:end] = 1.0 if weights is None else weights
        return Buffer(labels, values, masses, end, positives + int(np.count_nonzero(positive)))

    def columns(self) -> tuple[Bools, Array, Floats | None]:
        """Return views of the waiting rows."""
        weights = None if self.weights is None else self.weights[: self.rows]
        return self.positive[: self.rows], self.scores[: self.rows], weights


def _resized(column: Array, size: int, dtype: np.dtype) -> Array:
    resized = np.empty(size, dtype)
    resized[: len(column)] = column
    return resized
