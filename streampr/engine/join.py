"""Labels that are in a log of their own, joined to the predictions by id.

A first pass over the predictions' ids finds those that repeat. The labels are then held in a table,
and each piece of predictions looks its ids up there. If either would pass the limit of memory, the
ids are split into shares by their fingerprints, and the logs are read once for each share.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from streampr import threads
from streampr.columns.keys import keys_in
from streampr.columns.labels import UNLABELLED, label_column
from streampr.columns.rows import by_role
from streampr.engine.fingerprints import MOST_SHARES, Collector, Fingerprints, IdTable, Share
from streampr.engine.labels import LabelLog, Labels, id_at, identified, numbered, without_ids
from streampr.engine.query import Query
from streampr.inputs.arrays import Array, Bools, Indices
from streampr.inputs.batch import PROBABILITY
from streampr.inputs.errors import InputError, shown
from streampr.inputs.keys import combined
from streampr.notes import warn
from streampr.sources.pieces import OPTIONAL, Partition, Piece, Place, Roles

_SHARE_OF_MEMORY = 1 / 3
"""For the ids as they are collected. Making a table of them takes up to as much again."""


class _Found(NamedTuple):
    """Some predictions of one share, once their ids have been looked up."""

    piece: Piece
    """Without the ids, which may be most of its bytes. It counts rows that had none as skipped."""
    example: object
    places: Indices
    codes: Array
    suspects: tuple[Indices, Indices, Array]
    """The rows that may repeat an id, their places in `Lookup.repeats`, and their low words."""


@dataclass
class JoinCounts:
    rows: Counter[str] = field(default_factory=Counter)
    labels: dict[Share, tuple[Bools, int]] = field(default_factory=dict)
    """For each share, which labels have met a prediction, and how many are repeats."""
    example: object = None
    """The id of a prediction."""
    positions: int = 0
    """In a join by position, the number of predictions before any filter."""

    def numbered(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        self.positions = 0
        for piece in numbered(pieces):
            self.positions += piece.rows
            yield piece

    def merge(self, other: "JoinCounts") -> None:
        self.rows += other.rows
        for share, (used, repeated) in other.labels.items():
            self.labels[share] = used | self.labels.get(share, (used,))[0], repeated
        self.example = other.example if self.example is None else self.example

    def summary(self) -> dict[str, int]:
        """Return the counts under the keys that `--json` prints."""
        return {
            key: self.rows[key] for key in ("matched", "unlabelled", "repeated_predictions")
        } | {
            "unmatched_labels": sum(
                len(used) - int(np.count_nonzero(used)) - repeated
                for used, repeated in self.labels.values()
            ),
            "repeated_labels": sum(repeated for _, repeated in self.labels.values()),
        }


@dataclass(frozen=True)
class Lookup:
    """Gives labels to the predictions of one share of the ids."""

    id: Roles
    """The columns of the predictions' ids. Without any, a row's id is its position."""
    labels: Labels
    names: dict[str, str]
    """Those of the columns in the log of labels."""
    texts: list[str]
    places: dict[str, Place]
    repeats: IdTable
    """The high words of the predictions that may occur more than once."""

    @property
    def why_in_order(self) -> str:
        """Why one process has to see all the predictions, if it has to."""
        if not self.id:
            return "the rows are joined by their positions"
        if len(self.repeats):
            return "ids repeat, and the first prediction of each has to be found"
        return "the ids do not fit in its memory at once" * (self.labels.share.parts > 1)

    def wanted(self, columns: Roles) -> Roles:
        """Return the predictions' columns. Their weight goes before that of the labels."""
        own = {role: name for role, name in columns.items() if role != "label"}
        if PROBABILITY in self.labels.figures:
            own = {role: name for role, name in own.items() if not role.startswith(PROBABILITY)}
        if "weight" in self.labels.figures and "weight" in own:
            own["weight" + OPTIONAL] = own.pop("weight")
        return own | dict(self.id)

    def joined(
        self, pieces: Iterable[Piece], absent: str | None, counts: JoinCounts
    ) -> Iterator[Piece]:
        """Yield the predictions with their labels. Of an id's in one group, the first stands."""
        labels = self.labels
        used, met = labels.codes == len(self.texts), _Met(len(self.repeats))
        used[labels.table.repeats] = False
        counts.labels[labels.share] = used[:-1], len(labels.table.repeats)
        for piece, example, places, codes, suspects in threads.ahead(self._found, pieces):
            used[places] = True
            new, known = np.ones(piece.rows, bool), codes < len(self.texts)
            new[met.again(*suspects)] = False
            matched, distinct = int(np.count_nonzero(new & known)), int(np.count_nonzero(new))
            counts.rows.update(matched=matched, unlabelled=distinct - matched)
            counts.rows.update(repeated_predictions=piece.rows - distinct)
            counts.example = example if counts.example is None else counts.example

            (kept,) = np.nonzero(new if absent else new & known)
            columns = {"label": label_column(codes[kept], self.texts, absent or UNLABELLED)}
            for role in labels.figures.keys() - piece.columns.keys():
                columns[role] = pa.array(labels.figures[role][places[kept]])
            skipped, piece = piece.skipped + piece.rows - len(kept), piece.take(kept)
            yield replace(
                piece,
                columns=piece.columns | columns,
                names=self.names | piece.names,
                skipped=skipped,
                label_places=self.places,
            )

    def _found(self, given: Piece) -> _Found:
        piece, prints = identified(given)
        share, skipped = self.labels.share, given.skipped + given.rows - piece.rows
        if share.parts > 1:
            (rows,) = np.nonzero(share.holds(prints.high))
            piece, prints = piece.take(rows), prints.take(rows)
        # What belongs to no share is counted by the first.
        piece = replace(piece, skipped=0 if share.remainder else skipped)
        own = _within_groups(piece, prints) if len(self.repeats) else prints.take(np.arange(0))
        slots = self.repeats.find(Fingerprints(own.high, np.zeros_like(own.low)))
        (rows,) = np.nonzero(slots >= 0)
        places = self.labels.table.find(prints)
        codes, suspects = self.labels.codes.take(places), (rows, slots[rows], own.low[rows])
        example = id_at(piece, 0) if piece.rows else None
        return _Found(without_ids(piece), example, places, codes, suspects)


class _Met:
    """Which of the predictions that may repeat have been met."""

    def __init__(self, count: int) -> None:
        self._met, self._low = np.zeros(count, bool), np.zeros(count, np.uint32)
        self._others: set[tuple[int, int]] = set()
        """The very few that share their high word with an earlier one, but not their low word."""

    def again(self, rows: Indices, slots: Indices, low: Array) -> Indices:
        """Return those of some rows that are not the first with their fingerprint."""
        _, firsts = np.unique(slots, return_index=True)
        firsts = firsts[~self._met[slots[firsts]]]
        self._met[slots[firsts]], self._low[slots[firsts]] = True, low[firsts]
        repeats = self._low[slots] == low
        for at in np.flatnonzero(~repeats):
            repeats[at] = (slots[at], low[at]) in self._others
            self._others.add((slots[at], low[at]))
        repeats[firsts] = False
        found: Indices = rows[repeats]
        return found


class Repeats:
    """The reducer that finds the predictions that may occur more than once."""

    def __init__(self, columns: Roles, share: Share, limit: float) -> None:
        self.columns = columns
        self.collector = Collector(share, limit)

    def add(self, pieces: Iterable[Piece]) -> None:
        for prints in threads.ahead(lambda piece: _within_groups(*identified(piece)), pieces):
            self.collector.add(prints.high)

    def merge(self, other: Self) -> None:
        self.collector.merge(other.collector)

    def result(self) -> IdTable:
        high = self.collector.pop(np.uint64)
        high.sort()
        high = np.unique(high[1:][high[1:] == high[:-1]])
        return IdTable(Fingerprints(high, np.zeros(len(high), np.uint32)))


def _within_groups(piece: Piece, prints: Fingerprints) -> Fingerprints:
    """Return what tells predictions apart: two models may each have scored an id."""
    with piece.locating():
        parts = [keys_in(piece, role) for role in piece.columns if role.startswith("group")]
    if not parts or not piece.rows:
        return prints
    keys, codes = combined(parts)
    high, low = Fingerprints.of(pa.array(map(ascii, keys), pa.string())).take(codes)
    # The lowest bits say which share an id is in, and have to stay.
    return Fingerprints(prints.high ^ (high & ~np.uint64(MOST_SHARES - 1)), prints.low ^ low)


class Join:
    def __init__(
        self, query: Query, labels: Sequence[Partition], as_of: float, memory: float
    ) -> None:
        self._id, their_id = query.id_columns
        columns, options, came = dict(their_id), query.options, query.options["label_time"]
        columns |= by_role("label", options["label"]) if options["positives"] is None else {}
        columns |= {} if came is None else by_role("label_time", came)
        beside = dict(query.probability) | (
            {} if options["weight"] is None else by_role("weight", options["weight"])
        )
        columns |= {role.removesuffix(OPTIONAL) + OPTIONAL: name for role, name in beside.items()}
        self._log = LabelLog(labels, columns, as_of, query.zone)
        self._query = query
        self._limit = memory * _SHARE_OF_MEMORY
        self._only: Lookup | None = None

    def lookups(self, columns: Roles, run: Callable[[Repeats], Repeats]) -> Iterator[Lookup]:
        """Yield a lookup for each share. `run` passes a reducer over the predictions."""
        if self._only:
            yield self._only
            return
        log, shares = self._log, [Share()]
        identity = dict(self._id) | {r: n for r, n in columns.items() if r.startswith("group")}
        while shares:
            share = shares.pop(0)
            found = Repeats(identity, share, self._limit)
            found = run(found) if self._id else found
            repeats, labels = found.result(), log.load(found.collector.share, self._limit)
            shares += share.rest(labels.share)
            names = {
                r.removesuffix(OPTIONAL): n or r
                for r, n in ({"label": None} | dict(log.columns)).items()
            }
            lookup = Lookup(self._id, labels, names, log.texts, log.places, repeats)
            self._only = lookup if labels.share.parts == 1 else None
            yield lookup
            del lookup, labels  # Or two shares would be held at once.

    def remark(self, counts: JoinCounts, filtered: bool) -> None:
        if not self._id and counts.positions != self._log.rows:
            raise InputError(
                f"There are {counts.positions:,} predictions and {self._log.rows:,} labels, so "
                "their positions cannot join them.",
                "Check that both logs are whole and that both have a header, or join with `id=`.",
            )
        found, label = counts.summary(), self._log.example
        if filtered:  # The labels of the rows that were filtered out meet nothing.
            found["unmatched_labels"] = 0
        elif counts.example is not None and label is not None and not found["matched"]:
            raise InputError(
                f"No id is in both logs: the predictions have {shown(counts.example)}, "
                f"and the labels {shown(label)}."
            )
        fate = ", skipped" if self._query.options["unlabelled"] == "skip" else ""
        fate = ", counted as negative" if self._query.unlabelled_are_negative else fate
        words = {
            "unlabelled": f"Predictions without a label{fate}",
            "unmatched_labels": "Labels without a prediction",
            "repeated_predictions": "Predictions that repeat an id, skipped",
        }
        if self._query.options["positives"] is not None or self._log.has_probabilities:
            found["unlabelled"] = 0  # Most are meant to have none.
        if remarks := [f"{words[key]}: {found[key]:,}." for key in words if found[key]]:
            warn(" ".join(remarks))
