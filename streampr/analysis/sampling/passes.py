"""The two passes of a sample: the first ranks the scores, and the second draws the rows."""

from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from streampr import threads
from streampr.analysis.sampling.plan import Ranks, Stratum, spread
from streampr.columns.rows import RowReader
from streampr.inputs.arrays import Array, Floats
from streampr.inputs.keys import Key
from streampr.inputs.roles import EVERY_COLUMN, LABEL, ColumnKind, Roles, of_kind
from streampr.sources.pieces import Piece

_OWN_STREAM = 0x5A4D504C
"""Keeps the tickets apart from the numbers of a program that made the log with the same seed."""


class _Scored(NamedTuple):
    piece: Piece
    """The rows that have their scores."""
    scores: list[Array]
    keys: list[Key]
    codes: Array | None

    def strata(self) -> Iterator[tuple[Key, Array | slice]]:
        if self.codes is None:
            yield (), slice(None)
            return
        order = self.codes.astype(np.min_scalar_type(len(self.keys))).argsort(kind="stable")
        ends = np.bincount(self.codes, minlength=len(self.keys)).cumsum()
        parts = zip(self.keys, np.split(order, ends[:-1]), strict=True)
        yield from ((key, rows) for key, rows in parts if len(rows))


class _Pass:
    """A reducer that runs in this process, since its rows have to come in order."""

    def __init__(self, reader: RowReader) -> None:
        self._reader = deepcopy(reader)
        self.columns: Roles = reader.columns

    def merge(self, other: Self) -> None:
        raise NotImplementedError

    def _scored(self, pieces: Iterable[Piece]) -> Iterator[_Scored]:
        for piece in pieces:
            unlabelled = piece.columns | {LABEL: pa.repeat(False, piece.rows)}
            batches, keys, *_ = self._reader.read(replace(piece, columns=unlabelled))
            kept, codes = batches[0].kept, keys.codes if keys else None
            if kept is not None:
                piece, codes = piece.take(kept), None if codes is None else codes[kept]
            if piece.rows:
                scores = [batch.scores for batch in batches]
                yield _Scored(piece, scores, list(keys.values) if keys else [], codes)


class Ranking(_Pass):
    def __init__(self, reader: RowReader) -> None:
        super().__init__(reader)
        self.ranks: dict[Key, list[Ranks]] = {}

    def add(self, pieces: Iterable[Piece]) -> None:
        def ranked(rows: _Scored) -> list[tuple[Key, list[Ranks]]]:
            return [(key, [Ranks.of(own[at]) for own in rows.scores]) for key, at in rows.strata()]

        for found in threads.ahead(ranked, self._scored(pieces)):
            for key, new in found:
                old = self.ranks.get(key)
                self.ranks[key] = list(map(Ranks.plus, old, new)) if old else new


class _Held(NamedTuple):
    """Rows that may yet be drawn. In each band, those with the lowest tickets are."""

    bands: Array
    tickets: Floats
    table: pa.Table

    def places(self) -> Array:
        """Return each row's place in its band."""
        order = np.lexsort((self.tickets, self.bands))
        places, bands = np.empty(len(order), np.intp), self.bands[order]
        places[order] = np.arange(len(order)) - bands.searchsorted(bands)
        return places

    def take(self, rows: Array) -> "_Held":
        return _Held(self.bands[rows], self.tickets[rows], self.table.take(rows))


class Drawing(_Pass):
    """Gives every row a random ticket, and counts the rows of each band of each stratum."""

    def __init__(self, reader: RowReader, plan: Mapping[Key, Stratum], seed: int | None) -> None:
        super().__init__(reader)
        self.columns = {**reader.columns, EVERY_COLUMN: "*"}
        self._plan = plan
        self._rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[_OWN_STREAM]))
        sizes = [len(own.wanted) for own in plan.values()]
        self._starts = dict(zip(plan, np.cumsum([0, *sizes[:-1]]).tolist(), strict=True))
        self._wanted = np.concatenate([own.wanted for own in plan.values()])
        # A band may be given the labels that another has no rows for.
        spare = 3 + len(next(iter(plan.values())).lows)
        self._most = (spare * self._wanted + 4).astype(np.int64)
        self._counts = np.zeros(len(self._most), np.int64)
        self._limits = np.ones(len(self._most))
        self._held: list[_Held] = []
        self.is_text = False
        """Whether the log is one whose numbers come as text."""

    def add(self, pieces: Iterable[Piece]) -> None:
        for rows, bands, counts in threads.ahead(self._banded, self._scored(pieces)):
            self._counts += counts
            self.is_text |= rows.piece.cursor.unit == "line"
            tickets = self._rng.random(len(bands))
            (kept,) = np.nonzero(tickets < self._limits.take(bands))
            self._held.append(_Held(bands[kept], tickets[kept], _table(rows, kept)))
            if sum(len(own.bands) for own in self._held) > 2 * self._most.sum():
                self._trim()

    def drawn(self) -> tuple[pa.Table, Floats]:
        """Return the rows in a random order, and the chance that each had."""
        held, available = self._trim(), self._counts.clip(max=self._most)
        strata = zip(
            self._plan.values(), np.split(available, [*self._starts.values()][1:]), strict=True
        )
        quotas = np.concatenate(
            [spread(round(own.wanted.sum()), own.wanted, most) for own, most in strata]
        )
        chosen = np.flatnonzero(held.places() < quotas[held.bands])
        held = held.take(self._rng.permutation(chosen))
        return held.table, quotas[held.bands] / self._counts[held.bands]

    def _banded(self, rows: _Scored) -> tuple[_Scored, Array, Array]:
        bands = np.empty(rows.piece.rows, np.intp)
        for key, at in rows.strata():
            bands[at] = self._plan[key].bands_of([own[at] for own in rows.scores])
            bands[at] += self._starts[key]
        return rows, bands, np.bincount(bands, minlength=len(self._most))

    def _trim(self) -> _Held:
        bands, tickets, tables = zip(*self._held, strict=True)
        table = pa.concat_tables(tables, promote_options="permissive")
        held = _Held(np.concatenate(bands), np.concatenate(tickets), table)
        room = self._most[held.bands] - held.places()
        self._limits[held.bands[room == 1]] = held.tickets[room == 1]
        self._held = [held.take(np.flatnonzero(room > 0))]
        return self._held[0]


def _table(rows: _Scored, kept: Array) -> pa.Table:
    piece = rows.piece.take(kept)
    roles = of_kind(piece.columns, ColumnKind.COLUMN)
    columns = {piece.names[role]: piece.columns[role] for role in roles}
    return pa.table(
        {
            name: own.dictionary_decode() if pa.types.is_dictionary(own.type) else own
            for name, own in columns.items()
        }
    )
