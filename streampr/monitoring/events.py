"""What a monitor takes in: events that have an id and a score, a label or both."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from typing import NamedTuple, NotRequired, TypedDict, TypeGuard
from uuid import UUID

import numpy as np

from streampr.inputs.arrays import EXACT_INTEGERS, Array, Floats, Indices, as_array, is_null
from streampr.inputs.batch import MISSING, Totals
from streampr.inputs.errors import RowError
from streampr.inputs.ids import parse_id
from streampr.inputs.keys import Key, concatenated, key_text, keys_of, parse_key
from streampr.inputs.labels import Categorical
from streampr.inputs.roles import ID

NO_GROUP = ""
"""The group name of an event that names no group."""
ALL_ROWS = ""
"""The name under which the rows of all groups are read together. It is spelt as `NO_GROUP` is, so
the rows of no group cannot be read by themselves."""
LONGEST_ID = 128
"""In bytes. A longer one is replaced by its digest."""


class Events(NamedTuple):
    """Checked events, in the order that they came."""

    ids: Array
    """Their text as UTF-8, in NumPy's fixed-width bytes."""
    scores: Floats
    """NaN where an event is a label alone."""
    statuses: Array
    times: Floats
    """NaN where an event has none."""
    groups: Categorical[str]
    """Names, where "" is no group."""
    units: Array
    """Their `unit_codes`, which are 0 where there is no unit."""
    probabilities: Floats
    """Of getting a label, which are 0 where none is given."""

    @staticmethod
    def none() -> "Events":
        ids, statuses, units = (np.empty(0, kind) for kind in ("S1", np.int8, np.int32))
        return Events(ids, blank(0), statuses, blank(0), group_names(None, ids), units, blank(0))

    @staticmethod
    def merged(parts: Sequence["Events"], keys: Sequence[Floats]) -> "Events":
        """Return the events of several parts, in a stable order of their keys."""
        if len(parts) == 1:
            return parts[0]
        events = Events(
            ids=np.concatenate([part.ids for part in parts]),
            scores=np.concatenate([part.scores for part in parts]),
            statuses=np.concatenate([part.statuses for part in parts]),
            times=np.concatenate([part.times for part in parts]),
            groups=concatenated([part.groups for part in parts]),
            units=np.concatenate([part.units for part in parts]),
            probabilities=np.concatenate([part.probabilities for part in parts]),
        )
        return events.at(np.concatenate(keys).argsort(kind="stable"))

    def at(self, rows: Indices | slice) -> "Events":
        groups = self.groups._replace(codes=self.groups.codes[rows])
        ids, scores, statuses, times = (column[rows] for column in self[:4])
        return Events(
            ids, scores, statuses, times, groups, self.units[rows], self.probabilities[rows]
        )


class ReadPosition(TypedDict):
    """What it takes to go on reading a file, even after it has been renamed."""

    offset: int
    tail: str
    """A digest of the bytes before the offset."""
    line: int
    """The number of the line that starts at the offset."""
    inode: int
    written: float
    """When the file had last been changed, in epoch seconds."""
    log: NotRequired[str]
    """The path of the log of which the file is a part."""
    target: NotRequired[str]
    """The real path at which that log was written then, which differs behind a symlink."""
    head: NotRequired[str]
    """A digest of the file's first line."""
    size: NotRequired[int]
    """The size of a rotated file on the disk, if nothing in it is left to read."""
    skipped: NotRequired[bool]
    """Whether the file is an old copy that no pattern has named, and has not been read."""
    alone: NotRequired[bool]
    """Whether the checkpoint lacks the places of the log's earlier copies."""


@dataclass(frozen=True)
class Bookmark:
    """What a monitor's input has shown so far. It is saved with the events up to that place."""

    fields: dict[str, str | None] = field(default_factory=dict)
    """The names of the fields that are read. A restart or a merge must have the same ones."""
    position: dict[str, ReadPosition] | None = None
    """The place in each file, by its path."""
    lines: int = 0
    bad_lines: int = 0
    timed: bool = False
    """Whether events bring their times. Until one does, they take the time of their arrival."""
    negative_label: int | None = None
    """0 or -1, once either has been a label."""

    def plus(self, other: "Bookmark") -> "Bookmark":
        """Return the bookmark of two inputs together, which has no one position."""
        ours, theirs = (Totals(negative_label=mark.negative_label) for mark in (self, other))
        lines = self.lines + other.lines, self.bad_lines + other.bad_lines
        shown = self.timed or other.timed, ours.plus(theirs).negative_label
        return Bookmark(other.fields | self.fields, None, *lines, *shown)


def as_ids(ids: object) -> Array:
    """Return one id, or a container of them, as `Events` holds them. 7 and "7" are one id."""
    if type(ids) is list:
        return _encoded(ids)
    is_one = isinstance(ids, str | bytes | int | UUID)
    array = np.array([ids], object) if is_one else as_array(ids, "ids").reshape(-1)
    if array.dtype.kind in "iu":
        return array.astype("S20")
    return _encoded(array.tolist())


def _encoded(ids: list[object]) -> Array:
    """Return Python values as fixed-width bytes."""
    if _are_text(ids) and max(map(len, ids)) <= LONGEST_ID:
        with suppress(UnicodeEncodeError):
            return np.array(ids, "S")
    texts = (_as_bytes(value, row) for row, value in enumerate(ids))
    return np.array([t if len(t) <= LONGEST_ID else sha256(t).digest() for t in texts], "S")


def _are_text(ids: list[object]) -> TypeGuard[list[str]]:
    return set(map(type, ids)) == {str}


def respelt(ids: Array) -> tuple[Indices, Array]:
    """Return which ids `parse_id` spells in another way, and those spellings."""
    suspect = np.strings.endswith(ids, b"0") & (np.strings.find(ids, b".") > 0)
    (rows,) = np.nonzero(
        suspect | (np.strings.str_len(np.strings.strip(ids)) < np.strings.str_len(ids))
    )
    texts = (parse_id(id.decode(errors="surrogateescape")) for id in ids[rows].tolist())
    return rows, np.array([text.encode(errors="surrogateescape") for text in texts], ids.dtype)


def _as_bytes(value: object, row: int) -> bytes:
    if isinstance(value, bytes):
        return value
    if isinstance(value, str | UUID):
        return str(value).encode(errors="surrogatepass")
    # A float is how a column of integers with gaps comes back, but a large one has lost digits.
    if isinstance(value, float) and abs(value) < EXACT_INTEGERS and value.is_integer():
        return b"%d" % value
    if isinstance(value, int | np.integer):
        return b"%d" % value
    is_missing = np.asarray(value).ndim == 0 and is_null(value)
    fault = MISSING if is_missing else "is neither text nor an integer"
    raise RowError(ID, row, value, fault)


def group_names(groups: object, rows: Array) -> Categorical[str]:
    if groups is None:
        return Categorical([""], np.zeros(rows.size, np.intp))
    keys, codes = keys_of(groups, rows)
    return Categorical(list(map(group_name, keys)), codes)


def group_name(key: Key) -> str:
    """Return a key as text. A version such as "1.0" keeps its spelling, for it to be shown in."""
    if isinstance(key, tuple):
        names = list(map(group_name, key))
        return ",".join(map(_quoted, names) if names[1:] else names) if any(names) else ""
    parsed = parse_key(key)
    if isinstance(key, str) and type(parsed) is int:
        return key.strip()
    return "" if parsed is None else key_text(parsed)


def _quoted(part: str) -> str:
    return '"' + part.replace('"', '""') + '"' if "," in part or part.startswith('"') else part


def name_parts(name: str) -> list[str]:
    """Return the parts of a group's name, which are quoted as in CSV.

    >>> name_parts(group_name(("a,b", None, "c")))
    ['a,b', '', 'c']
    """
    found = re.findall(r'"((?:[^"]|"")*)",|([^,]*),', name + ",")
    return [quoted.replace('""', '"') or plain for quoted, plain in found]


def group_identity(name: str) -> str:
    """Return what is the same for every spelling of a group's name. As text, True is not 1."""
    return repr(list(map(parse_key, name_parts(name))))


def blank(rows: int) -> Floats:
    return np.full(rows, math.nan)
