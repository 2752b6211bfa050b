"""What a state remembers of a file that it has counted, and whether two such files share rows.

A name does not identify a file, as `today.csv` may be new each day. Its bytes do not either, as the
same rows may come back compressed or compacted. So a file is known by its stamp, which needs no
reading, and by a signature of the rows that were counted.
"""

import base64
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Array

MARKS = 12
"""Of the first rows, and of the last. So many rows are not the same in two files by chance."""
ALL_TIMES = -math.inf, math.inf


class Signature(NamedTuple):
    """A *mark* is a row as a number: twice the bits of its float32 score, plus 1 for a positive."""

    rows: int = 0
    positives: int = 0
    checksum: int = 0
    """Of all the scores, in any order."""
    first: Sequence[int] = ()
    last: Sequence[int] = ()
    opening: int = 0
    """A checksum of a longer run of the first scores, for logs in which few scores are distinct."""
    lines: Sequence[int] = ()
    """The counted lines whose numbers are multiples of some power of two."""
    highest: str = ""
    """Its highest scores, which recur the least where scores are rounded, as float32 in base 64."""

    @property
    def highest_scores(self) -> Array:
        return np.frombuffer(base64.b64decode(self.highest), "<f4")

    def equals(self, other: "Signature") -> bool:
        """Say whether the two are of the same rows, perhaps in another order.

        Where scores take few values, other rows have the same sums by chance, so the order counts.
        """
        if self[:3] != other[:3]:
            return False
        scores = {mark >> 1 for mark in (*self.first, *self.last)}
        is_varied = max(len(scores), len(self.highest_scores)) > MARKS // 2
        is_in_order = (self.first, self.opening) == (other.first, other.opening)
        return is_in_order or (is_varied and self.highest == other.highest)


class CountedFile(NamedTuple):
    path: str
    size: int | None
    modified: int | None
    deletions: str | None
    """A digest of the rows that its table had marked as deleted."""
    table: str | None
    keys: dict[str, str | None]
    """The columns that its folders name."""
    start: float
    end: float
    """Its rows from `start` and before `end` are counted. Infinite if it has no others."""
    labels: str | None
    """If more labels could still change its rows, a digest of where its labels came from."""
    signature: Signature

    @property
    def stamp(self) -> tuple[object, ...]:
        return self[:4]

    @property
    def folder(self) -> str:
        return self.path.rpartition("/")[0]

    @property
    def is_telling(self) -> bool:
        """Whether it has so many rows that no other file has the same by chance."""
        return self.signature.rows >= MARKS

    def is_apart_from(self, other: "CountedFile") -> bool:
        """Say whether the two lie in different partitions, so that equal rows are other rows."""
        return any(self.keys[key] != other.keys[key] for key in self.keys.keys() & other.keys)

    def has_the_stamp_of(self, other: "CountedFile") -> bool:
        return self.stamp == other.stamp and self.modified is not None

    def shares_rows_with(self, other: "CountedFile", filters_nest: bool) -> bool:
        """Say whether the two are shown to have a row in common.

        The `filters_nest` if one of the two filters keeps every row that the other keeps.
        """
        ours, theirs = self.signature, other.signature
        if not (ours.rows and theirs.rows) or self.is_apart_from(other):
            return False
        if self.has_the_stamp_of(other):
            meet = max(self.start, other.start) < min(self.end, other.end)
            return (filters_nest and meet) or not {*ours.lines}.isdisjoint(theirs.lines)
        if self.path == other.path:  # One may have grown out of the other.
            start = min(len(ours.first), len(theirs.first))
            is_alike = ours.first[:start] == theirs.first[:start]
            return is_alike and (len({*ours.first}) > 1 or not self.is_telling or ours == theirs)
        return self.folder == other.folder and self.is_telling and ours.equals(theirs)
