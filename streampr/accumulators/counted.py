"""What a state remembers of a file that it has counted.

A name does not identify a file, as `today.csv` may be new each day. So a file is known by its
contents. Its stamp spares reading those again for as long as nothing has touched the file.
"""

import math
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from streampr.state.node import Json

_TELLING_ROWS = 12
"""Two files of so many rows do not have the same contents by chance."""
MOST_LINES = 32
"""The line numbers kept of each file. They miss an overlap of a fifth in under 1 case in 1,000."""


class Stamp(NamedTuple):
    """What the listing of its folder says of a file. A store may not give a size or a time."""

    path: str
    size: int | None
    modified: int | None
    deletions: str | None
    """A digest of the rows that its table has marked as deleted."""


def wholes_of(path: str) -> list[str]:
    """Return the paths of the files that a path may name a table or a sheet of.

    >>> wholes_of("a.db#monday"), wholes_of("a.db")
    (['a.db'], [])
    """
    return [path[: mark.start()] for mark in re.finditer("#", path)]


class Contents:
    """The digest of a file's bytes. It may be put off until it is needed, as when it is saved."""

    def __init__(self, digest: str | Callable[[], str | None] | None) -> None:
        self._digest = digest

    @cached_property
    def digest(self) -> str | None:
        """None if the file changed before it was taken, or if an earlier release counted it."""
        return self._digest() if callable(self._digest) else self._digest

    def __reduce__(self) -> tuple[type["Contents"], tuple[str | None]]:
        return Contents, (self.digest,)


class FileRows(NamedTuple):
    """The rows that were counted from one file."""

    total: int = 0
    first: float = math.inf
    last: float = -math.inf
    """Their earliest and their latest time. Without times, they may be of any."""
    labelled: int = 0
    positives: int = 0
    checksum: int | None = 0
    """A checksum of which lines are positive, where a later log of labels could change that."""
    lines: tuple[int, ...] = ()
    """A sample of the line numbers that a filter kept: those that end in the most zeros in binary.

    Every filter samples by that rule, so two that keep many of the same rows have one in common.
    """

    @property
    def has_times(self) -> bool:
        return math.isfinite(self.first) and math.isfinite(self.last)

    def meets_in_time(self, other: "FileRows") -> bool:
        return max(self.first, other.first) <= min(self.last, other.last)

    def has_the_labels_of(self, other: "FileRows") -> bool:
        """Say whether two readings of the same rows gave them the same labels."""
        both_have_checksums = self.checksum is not None and other.checksum is not None
        if both_have_checksums and self.checksum != other.checksum:
            return False
        return self.labelled == other.labelled and self.positives == other.positives

    def plus(self, other: "FileRows") -> "FileRows":
        checksum = None
        if self.checksum is not None and other.checksum is not None:
            checksum = (self.checksum + other.checksum) % 2**64
        lines = sorted({*self.lines, *other.lines}, key=_most_trailing_zeros_first)
        return FileRows(
            total=self.total + other.total,
            first=min(self.first, other.first),
            last=max(self.last, other.last),
            labelled=self.labelled + other.labelled,
            positives=self.positives + other.positives,
            checksum=checksum,
            lines=tuple(lines[:MOST_LINES]),
        )


def _most_trailing_zeros_first(line: int) -> tuple[int, int]:
    lowest_set_bit = line & -line
    return -lowest_set_bit, line


class CountedFile(NamedTuple):
    """A file, and which of its rows have been counted. It is stored as a list of its fields."""

    stamps: tuple[Stamp, ...]
    """One for each place where it has been seen. A pipe or a data frame has none."""
    contents: Contents
    table: str | None
    """The Delta or Iceberg table that it belongs to, if any."""
    keys: dict[str, str | None]
    """The columns that its folders name, as in `day=3/`, with their values."""
    start: float
    end: float
    """Its rows from `start` and before `end` are counted. `end` is infinite if none come later."""
    rows: FileRows
    labels: str | None = None
    """If later labels could change its rows, a digest of where its labels came from."""
    lacks_labels: bool = False
    has_waiting_rows: bool = False
    """Whether rows from `end` on are to be counted on a later night."""
    is_released: bool = False
    """Whether it is gone, and the user has declared that later files do not repeat it."""

    @property
    def path(self) -> str:
        return self.stamps[-1].path if self.stamps else "a pipe or a data frame"

    def followed_by(self, later: "CountedFile") -> "CountedFile":
        """Return one record for two readings of the file, of which the other reaches further."""
        return later._replace(
            stamps=self.stamps,
            contents=self.contents,
            start=min(self.start, later.start),
            rows=self.rows.plus(later.rows),
            lacks_labels=self.lacks_labels or later.lacks_labels,
        )

    def is_apart_from(self, keys: dict[str, str | None]) -> bool:
        """Say whether these are the keys of another partition, where equal rows are other rows."""
        return any(self.keys[name] != keys[name] for name in self.keys.keys() & keys)

    def is_surely_copied_at(self, path: str) -> bool:
        """Say whether equal contents at another path can only be these very rows."""
        if self.rows.has_times:
            return True
        folder, _, _ = self.path.rpartition("/")
        other_folder, _, _ = path.rpartition("/")
        return folder == other_folder and self.rows.total >= _TELLING_ROWS

    def shares_rows_with(self, other: "CountedFile", filters_nest: bool) -> bool:
        """Say whether the two are one file, or copies, and have counted some of the same rows.

        The `filters_nest` if one of the two filters keeps every row that the other keeps.
        """
        if self.is_apart_from(other.keys) or not self.rows.meets_in_time(other.rows):
            return False
        windows_meet = max(self.start, other.start) < min(self.end, other.end)
        share_a_line = not set(self.rows.lines).isdisjoint(other.rows.lines)
        have_rows_in_common = share_a_line or (filters_nest and windows_meet)
        return have_rows_in_common and self._is_same_file(other)

    def may_be_repeated_by(self, other: "CountedFile") -> bool:
        """Say whether the other is this file after a change, with rows of the same times."""
        shorter, longer = sorted([self.path, other.path], key=len)
        is_at_one_path = bool(self.stamps) and shorter in (longer, *wholes_of(longer))
        if not is_at_one_path or not self.rows.meets_in_time(other.rows):
            return False
        return not self._is_same_file(other)

    def _is_same_file(self, other: "CountedFile") -> bool:
        """Say whether the two are one unchanged file, or sure copies. Stamps are tried first."""
        if any(stamp in other.stamps and stamp.modified is not None for stamp in self.stamps):
            return True
        if self.path != other.path and not self.is_surely_copied_at(other.path):
            return False
        return self.contents.digest is not None and self.contents.digest == other.contents.digest

    def to_json(self) -> Json:
        stamps, contents, *other_fields = self
        return [stamps, contents.digest, *other_fields]

    @staticmethod
    def from_json(saved: list[Any]) -> "CountedFile":
        """Return a stored record. One from an earlier release may lack the last fields."""
        stamps, digest, table, keys, start, end, saved_rows, *later_fields = saved
        *counts, lines = saved_rows
        return CountedFile(
            tuple(map(Stamp._make, stamps)),
            Contents(digest),
            table,
            keys,
            start,
            end,
            FileRows._make([*counts, tuple(lines)]),
            *later_fields,
        )
