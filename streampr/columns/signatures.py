"""Taking a file's signature from its rows as they are read. It costs two passes over the scores."""

import base64
import math
import zlib
from collections.abc import Sequence

import numpy as np

from streampr.accumulators.counted import MARKS, Signature
from streampr.inputs.arrays import Array
from streampr.inputs.batch import Batch
from streampr.sources.pieces import Piece

_OPENING = 256
_MOST_LINES = 32
_HIGHEST = 64
_HIGHEST_KEPT = 512
"""More than a signature has, as the file may be many times the size of one that it repeats."""
_BY_CHANCE = 1e-10


class Signer:
    """Of one file. It also looks for the `sought` scores, from the marks of other files."""

    def __init__(self, sought: Array) -> None:
        self._sums = np.zeros(3, np.int64)
        self._head = self._tail = np.empty((2, 0), np.int64)
        """Line numbers and marks."""
        self._lines = np.empty(0, np.int64)
        self._stride = 1
        self._sought = sought
        self._found = np.empty(0, np.int64)
        """The marks of the rows whose scores are sought."""
        self._recurring: set[int] = set()
        """Those of its own first scores that have come again."""
        self.highest = np.empty(0, np.float32)
        """Ascending."""

    def add(self, piece: Piece, batch: Batch) -> None:
        scores, numbers = np.ascontiguousarray(batch.scores), piece.numbers
        if batch.kept is not None:
            numbers = np.asarray(numbers)[batch.kept]
        checksum = scores.view(np.uint32).sum(dtype=np.uint32)
        self._sums += len(scores), batch.totals.positive_rows, checksum
        head, tail = (
            np.array([numbers[rows], _marks(batch, rows)], np.int64)
            for rows in (slice(_OPENING - self._head.shape[1]), slice(-MARKS, None))
        )
        own = self._head[1, :MARKS] >> 1
        while len(numbers) > 4 * _MOST_LINES * self._stride:
            self._stride *= 2
        if isinstance(numbers, range):
            lines = np.array(numbers[-numbers.start % self._stride :: self._stride], np.int64)
        else:
            lines = numbers[numbers & (self._stride - 1) == 0]
        self._keep(head, tail, lines)
        self._keep_highest(scores)
        if len(self._sought):
            marks = _marks(batch, slice(None))
            self._found = np.union1d(self._found, marks[np.isin(marks >> 1, self._sought)])
            later, own = marks[MARKS - len(own) :] >> 1, self._head[1, :MARKS] >> 1
            self._recurring.update(own[np.isin(own, later)].tolist())

    def merge(self, other: "Signer") -> None:
        self._sums += other._sums
        self._stride = max(self._stride, other._stride)
        self._keep(other._head, other._tail, other._lines)
        self._keep_highest(other.highest)
        self._found = np.union1d(self._found, other._found)
        self._recurring |= other._recurring

    def signature(self) -> Signature:
        rows, positives, checksum = self._sums.tolist()
        first, last = (tuple(marks.tolist()) for marks in (self._head[1, :MARKS], self._tail[1]))
        opening, lines = self._opening(_OPENING), tuple(self._lines.tolist())
        highest = base64.b64encode(np.unique(self.highest[-_HIGHEST:]).astype("<f4").data).decode()
        return Signature(rows, positives, checksum % 2**32, first, last, opening, lines, highest)

    def holds(self, other: Signature) -> bool:
        """Say whether this file is shown to hold rows of another, whose marks were sought."""
        if other.rows < MARKS:  # So few scores say too little without their labels.
            return bool(self._sums[0] > other.rows and np.isin(other.first, self._found).all())
        scores = self._head[1] >> 1
        if self._opening(other.rows) == other.opening and np.ptp(scores) > 0:
            return True
        # Finding all of some scores is evidence only where scores seldom recur.
        own = set(scores[:MARKS].tolist())
        ends = (np.unique(np.right_shift(end, 1)) for end in (other.first, other.last))
        return 2 * len(self._recurring) < len(own) and any(
            len(end) > MARKS // 2 and np.isin(end, self._found >> 1).all() for end in ends
        )

    def _opening(self, rows: int) -> int:
        return zlib.crc32((self._head[1, :rows] >> 1).astype("<i8").tobytes())

    def _keep(self, head: Array, tail: Array, lines: Array) -> None:
        head, tail = (
            both[:, both[0].argsort(kind="stable")]
            for both in (np.hstack([self._head, head]), np.hstack([self._tail, tail]))
        )
        self._head, self._tail = head[:, :_OPENING], tail[:, -MARKS:]
        lines = np.union1d(self._lines, lines)
        while len(lines := lines[lines % self._stride == 0]) > _MOST_LINES:
            self._stride *= 2
        self._lines = lines

    def _keep_highest(self, scores: Array) -> None:
        if len(self.highest) == _HIGHEST_KEPT:  # One comparison rules out most of them.
            scores = scores[scores > self.highest[0]]
        if len(scores) > 16 * _HIGHEST_KEPT:
            floor = np.partition(scores[::16], -_HIGHEST_KEPT)[-_HIGHEST_KEPT]
            scores = np.append(scores[scores > floor], np.full(_HIGHEST_KEPT, floor))
        with np.errstate(over="ignore", under="ignore"):
            both = np.concatenate([self.highest, scores.astype(np.float32)])
        self.highest = np.sort(both)[-_HIGHEST_KEPT:].copy()


class HighestScores:
    """Those of some files together, which show another file's rows in any order and any split."""

    def __init__(self, signers: Sequence[Signer]) -> None:
        scores = np.concatenate([np.empty(0, np.float32), *(each.highest for each in signers)])
        self._scores, self._counts = np.unique(scores, return_counts=True)

    def repeat(self, other: Signature) -> bool:
        """Say whether more of another file's highest scores are among them than chance explains."""
        theirs = other.highest_scores
        start = np.searchsorted(self._scores, theirs.min(initial=np.inf))
        found = int(np.isin(theirs, self._scores[start:]).sum())
        # A new row has a known score about as often as these rows share theirs (Good and Turing).
        counts = self._counts[start:]
        chance = float(counts[counts > 1].sum() + 2) / float(counts.sum() + 2)
        return math.comb(len(theirs), found) * chance**found < _BY_CHANCE


def _marks(batch: Batch, rows: slice) -> Array:
    with np.errstate(over="ignore", under="ignore"):
        bits = batch.scores[rows].astype(np.float32).view(np.uint32)
    marks: Array = 2 * bits.astype(np.int64) + batch.positive[rows]
    return marks
