"""Rows that wait to be sorted, so that a small batch costs little more than a copy."""

import numpy as np

from streampr.inputs.arrays import Array, Bools, Floats

_NO_LABELS = np.empty(0, bool)
_NO_SCORES = np.empty(0, np.float32)


class Buffer:
    """Columns that grow from empty, and widen when float64 scores or weights first arrive."""

    __slots__ = ("_positive", "_scores", "_weights", "rows")

    def __init__(self) -> None:
        self.rows = 0
        self._positive: Bools = _NO_LABELS
        self._scores: Array = _NO_SCORES
        self._weights: Floats | None = None

    def append(self, positive: Bools, scores: Array, weights: Floats | None) -> None:
        start, end = self.rows, self.rows + len(scores)
        if end > len(self._scores):
            self._grow(1 << (end - 1).bit_length())
        if scores.itemsize > self._scores.itemsize:
            self._scores = self._resized(self._scores, len(self._scores), scores.dtype)
        if weights is not None and self._weights is None:
            self._weights = np.ones(len(self._scores))
        self._positive[start:end] = positive
        self._scores[start:end] = scores
        if self._weights is not None:
            self._weights[start:end] = 1.0 if weights is None else weights
        self.rows = end

    def columns(self) -> tuple[Bools, Array, Floats | None]:
        """Return views of the waiting rows."""
        weights = None if self._weights is None else self._weights[: self.rows]
        return self._positive[: self.rows], self._scores[: self.rows], weights

    def _grow(self, size: int) -> None:
        self._positive = self._resized(self._positive, size, self._positive.dtype)
        if self._weights is not None:
            self._weights = self._resized(self._weights, size, self._weights.dtype)
        self._scores = self._resized(self._scores, size, self._scores.dtype)

    def _resized(self, column: Array, size: int, dtype: np.dtype) -> Array:
        resized = np.empty(size, dtype)
        resized[: self.rows] = column[: self.rows]
        return resized
