"""What a monitor takes in: *events*, which have an id and a score, a label or both.

`Monitor` and the daemon's line reader check their input into `Events`, which the join follows. This
module also spells ids and the names of groups, and has the `Bookmark` of how far input was read.
"""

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
"""The most bytes in an id. A longer id is replaced by its digest, as every id of a batch is padded
to the longest. The salts in checkpoints have this length, so it cannot change."""
_INTEGER_TEXT = "S20"
"""Twenty bytes hold any 64-bit integer, with its sign."""
_NAME_PART = r'"((?:[^"]|"")*)",|([^,]*),'
"""One part of a group's name and the comma after it. The first group is a quoted part."""


class Events(NamedTuple):
    """Checked events, in the order that they came. Each column has an entry for each event."""

    ids: Array
    """The text of each id as UTF-8, in NumPy's fixed-width bytes."""
    scores: Floats
    """NaN where an event is only a label."""
    statuses: Array
    """The `LabelStatus` of each label. It is `PENDING` where an event is only a prediction."""
    times: Floats
    """Epoch seconds, or NaN where an event has no time."""
    groups: Categorical[str]
    """The name of each event's group, or `NO_GROUP`."""
    units: Array
    """The `unit_codes` of the units, which are 0 where an event has no unit."""
    probabilities: Floats
    """The chance of getting a label, or 0 where no chance is given."""

    @staticmethod
    def empty() -> "Events":
        """Return a batch without events."""
        ids = np.empty(0, "S1")
        return Events(
            ids=ids,
            scores=np.empty(0),
            statuses=np.empty(0, np.int8),
            times=np.empty(0),
            groups=group_names(None, ids),
            units=np.empty(0, np.int32),
            probabilities=np.empty(0),
        )

    @staticmethod
    def from_batches(parts: Sequence["Events"], keys: Sequence[Floats]) -> "Events":
        """Return the events of several batches, in a stable order of their sort keys.

        `keys` has an array for each batch, which must be ascending.
        """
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
        return events.take(np.concatenate(keys).argsort(kind="stable"))

    def take(self, rows: Indices | slice) -> "Events":
        """Return the events at these places."""
        return Events(
            ids=self.ids[rows],
            scores=self.scores[rows],
            statuses=self.statuses[rows],
            times=self.times[rows],
            groups=self.groups._replace(codes=self.groups.codes[rows]),
            units=self.units[rows],
            probabilities=self.probabilities[rows],
        )


class ReadPosition(TypedDict):
    """What it takes to go on reading a file, even after it has been renamed.

    Checkpoints store these keys.
    """

    offset: int
    """How many bytes have been read."""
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
    """Whether the checkpoint lacks the positions of the log's earlier copies."""


@dataclass(frozen=True)
class Bookmark:
    """What a monitor's input has shown so far. It is saved with the events up to that place.

    Checkpoints store the names of these fields.
    """

    fields: dict[str, str | None] = field(default_factory=dict)
    """The names of the events' fields that are read. A restart or a merge must read the same."""
    position: dict[str, ReadPosition] | None = None
    """The position in each file, by its path."""
    lines: int = 0
    bad_lines: int = 0
    timed: bool = False
    """Whether an event has brought a time. Until then, events take the time of their arrival."""
    negative_label: int | None = None
    """0 or -1, once either has been a label. The other is then refused."""

    def plus(self, other: "Bookmark") -> "Bookmark":
        """Return the bookmark of two inputs together, which has no position to resume from."""
        # Adding the totals raises if one input has had the label 0, and the other the label -1.
        totals = Totals(negative_label=self.negative_label)
        totals = totals.plus(Totals(negative_label=other.negative_label))
        return Bookmark(
            fields=other.fields | self.fields,
            position=None,
            lines=self.lines + other.lines,
            bad_lines=self.bad_lines + other.bad_lines,
            timed=self.timed or other.timed,
            negative_label=totals.negative_label,
        )


def as_ids(ids: object) -> Array:
    """Return one id, or a container of ids, as `Events` holds them. 7 and "7" are the same id."""
    if type(ids) is list:
        return _encode_ids(ids)
    is_single = isinstance(ids, str | bytes | int | UUID)
    array = np.array([ids], object) if is_single else as_array(ids, "ids").reshape(-1)
    if array.dtype.kind in "iu":  # Signed or unsigned integers.
        return array.astype(_INTEGER_TEXT)
    return _encode_ids(array.tolist())


def _encode_ids(ids: list[object]) -> Array:
    """Return Python values as fixed-width bytes, with a digest in place of each long id."""
    if _are_all_text(ids) and max(map(len, ids)) <= LONGEST_ID:
        with suppress(UnicodeEncodeError):  # NumPy is quick, but encodes only ASCII.
            return np.array(ids, "S")
    texts = (_id_as_bytes(value, row) for row, value in enumerate(ids))
    short_texts = [text if len(text) <= LONGEST_ID else sha256(text).digest() for text in texts]
    return np.array(short_texts, "S")


def _are_all_text(ids: list[object]) -> TypeGuard[list[str]]:
    """Say whether there are ids, and each is a plain `str`."""
    return set(map(type, ids)) == {str}


def _id_as_bytes(value: object, row: int) -> bytes:
    """Return the text of one id as bytes, or raise an error that names its `row`."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, str | UUID):
        return str(value).encode(errors="surrogatepass")
    # A column of integers with gaps comes back as floats, but a large float has lost digits.
    if isinstance(value, float) and abs(value) < EXACT_INTEGERS and value.is_integer():
        return b"%d" % value
    if isinstance(value, int | np.integer):
        return b"%d" % value
    is_missing = np.asarray(value).ndim == 0 and is_null(value)
    fault = MISSING if is_missing else "is neither text nor an integer"
    raise RowError(ID, row, value, fault)


def respell_ids(ids: Array) -> tuple[Indices, Array]:
    """Return the places of the ids that `parse_id` may spell in another way, and its spellings.

    It takes "7.0" and " 7" for "7". Only ids that look like those are parsed, as that is slow.
    """
    may_be_whole_float = np.strings.endswith(ids, b"0") & (np.strings.find(ids, b".") > 0)
    has_outer_spaces = np.strings.str_len(np.strings.strip(ids)) < np.strings.str_len(ids)
    rows = np.flatnonzero(may_be_whole_float | has_outer_spaces)
    texts = (parse_id(id.decode(errors="surrogateescape")) for id in ids[rows].tolist())
    spellings = [text.encode(errors="surrogateescape") for text in texts]
    return rows, np.array(spellings, ids.dtype)


def group_names(groups: object, rows: Array) -> Categorical[str]:
    """Return the name of each event's group, given None, one group for all, or a group for each.

    `rows` is any array with an entry for each event. Only its shape is used.
    """
    if groups is None:
        return Categorical([NO_GROUP], np.zeros(rows.size, np.intp))
    keys, codes = keys_of(groups, rows)
    return Categorical(list(map(group_name, keys)), codes)


def group_name(key: Key) -> str:
    """Return a group's key as text. The parts of a tuple are joined as the fields of CSV are.

    A version such as "1.0" keeps its spelling, so that it is shown as the user wrote it.
    """
    if isinstance(key, tuple):
        parts = list(map(group_name, key))
        if not any(parts):
            return NO_GROUP
        if len(parts) == 1:
            return parts[0]
        return ",".join(map(_quote_if_needed, parts))
    parsed = parse_key(key)
    if isinstance(key, str) and type(parsed) is int:
        return key.strip()
    return NO_GROUP if parsed is None else key_text(parsed)


def _quote_if_needed(part: str) -> str:
    """Return a part of a group's name, in quotes if `name_parts` would otherwise misread it."""
    if "," in part or part.startswith('"'):
        return '"' + part.replace('"', '""') + '"'
    return part


def name_parts(name: str) -> list[str]:
    """Return the parts of a group's name, which are quoted as in CSV.

    >>> name_parts(group_name(("a,b", None, "c")))
    ['a,b', '', 'c']
    """
    matches = re.findall(_NAME_PART, name + ",")
    return [quoted.replace('""', '"') or plain for quoted, plain in matches]


def group_identity(name: str) -> str:
    """Return a text that is the same for every spelling of a group's name, such as "1" and "1.0".

    It is text rather than the parsed keys, as Python takes the keys True and 1 to be equal.
    """
    return repr(list(map(parse_key, name_parts(name))))


def nan_column(rows: int) -> Floats:
    """Return a column of NaN, for so many events that have no score or no time."""
    return np.full(rows, math.nan)
