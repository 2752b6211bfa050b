"""The two passes of a sample: the first ranks the scores, and the second draws the rows."""

from collections import deque
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import compress, count, filterfalse
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from streampr import threads
from streampr.accumulators.grouped import require_room
from streampr.analysis.log_rows import columns_of, concatenated
from streampr.analysis.sampling.plan import Plan
from streampr.analysis.sampling.ranks import (
    STRATUM_ENTRIES,
    RankSketch,
)
from streampr.columns.keys import refusing_ids
from streampr.columns.rows import RowReader
from streampr.curves.gathering import order_by_curve
from streampr.inputs.arrays import Array, Floats, Indices
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Key
from streampr.inputs.roles import EVERY_COLUMN, LABEL, Roles
from streampr.sources.raw_batches import RawBatch

_OWN_STREAM = 0x5A4D504C
"""Keeps the tickets apart from the numbers of a program that made the log with the same seed."""
_FEWEST_LABELS = 2
"""A sample needs so many rows for each stratum."""
_MOST_COUNTED = 50_000
"""If there are too many strata, they are counted up to this number, for the sake of the error."""
_FIRST_LOOK_ROWS = 1 << 16


class _ScoredRows(NamedTuple):
    raw_batch: RawBatch
    """The rows that have their scores."""
    scores: list[Array]
    codes: Array
    """The place of each row's stratum among `strata`."""
    strata: Indices
    """The numbers of the strata that have rows here. Two spellings of a key repeat its number."""


class _Pass:
    """A reducer that runs in this process, since its rows have to come in order."""

    def __init__(self, reader: RowReader, strata: dict[Key, int]) -> None:
        self._reader = deepcopy(reader)
        self.columns: Roles = reader.columns
        self.strata = strata
        """The number of each key's stratum. They are numbered in the order of their first rows."""

    def merge(self, other: Self) -> None:
        raise NotImplementedError

    def _scored(self, raw_batches: Iterable[RawBatch]) -> Iterator[_ScoredRows]:
        for raw_batch in raw_batches:
            unlabelled = raw_batch.columns | {LABEL: pa.repeat(False, raw_batch.rows)}
            batches, keys, *_ = self._reader.read(replace(raw_batch, columns=unlabelled))
            values, codes = keys or ([()], np.zeros(raw_batch.rows, np.uint8))
            if (kept := batches[0].kept) is not None:
                raw_batch = raw_batch.take(kept)
                codes = codes[kept]
            if raw_batch.rows:
                scores = [batch.scores for batch in batches]
                yield _ScoredRows(raw_batch, scores, *self._numbered(values, codes))

    def _numbered(self, keys: list[Key], codes: Array) -> tuple[Array, Indices]:
        """Return codes among only those keys that have rows, and the strata of those keys."""
        if len(keys) > 1:
            has_rows = np.bincount(codes, minlength=len(keys)) > 0
            if not has_rows.all():
                keys = list(compress(keys, has_rows.tolist()))
                codes = (has_rows.cumsum() - 1).take(codes)
        new_keys = dict.fromkeys(filterfalse(self.strata.__contains__, keys))
        self.strata.update(zip(new_keys, count(len(self.strata))))
        require_room(len(self.strata))
        return codes, np.fromiter(map(self.strata.__getitem__, keys), np.intp, len(keys))


class Ranking(_Pass):
    """Numbers the strata, and sketches the ranks of each column of scores within them."""

    def __init__(self, reader: RowReader, rows: int) -> None:
        super().__init__(reader, {})
        self._rows = rows
        self._most_strata = rows // _FEWEST_LABELS
        self._sketches: list[list[RankSketch]] = []
        """For each batch since the last merge, a sketch of each column of scores."""

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        if keys := self._reader.keys:
            raw_batches = self._after_a_first_look(
                refusing_ids(raw_batches, keys.roles_of_values, keys.periods)
            )
        entries = 0
        most_entries = STRATUM_ENTRIES
        for sketches in threads.ahead(_sketched, self._while_strata_fit(raw_batches)):
            if entries > most_entries:
                self._sketches = [self.sketches()]
                entries = len(self._sketches[0][0].rows)
                most_entries = max(2 * entries, STRATUM_ENTRIES)
            self._sketches.append(sketches)
            entries += len(sketches[0].rows)

    def sketches(self) -> list[RankSketch]:
        """Return the sketch of each column of scores."""
        return list(map(RankSketch.merged, zip(*self._sketches, strict=True)))

    def _after_a_first_look(self, raw_batches: Iterable[RawBatch]) -> Iterator[RawBatch]:
        """Yield the batches, unless the first rows already have too many strata.

        Making keys of a whole batch of ids, only to refuse them, would take seconds.
        """
        for raw_batch in raw_batches:
            if not self.strata and raw_batch.rows > _FIRST_LOOK_ROWS > self._most_strata:
                look = _Pass(self._reader, {})
                deque(look._scored([raw_batch.take(np.arange(_FIRST_LOOK_ROWS))]), 0)
                self._refuse_countless(len(look.strata))
            yield raw_batch

    def _while_strata_fit(self, raw_batches: Iterable[RawBatch]) -> Iterator[_ScoredRows]:
        """Yield the rows. With too many strata, go on only to count them, and then raise."""
        for rows in self._scored(raw_batches):
            self._refuse_countless(len(self.strata))
            if len(self.strata) <= self._most_strata:
                yield rows
        if len(self.strata) > self._most_strata:
            raise InputError(
                f"{self._rows:,} rows cannot be spread over {len(self.strata):,} groups.",
                f"Give at least `rows={_FEWEST_LABELS * len(self.strata)}`, or fewer groups.",
            )

    def _refuse_countless(self, strata: int) -> None:
        if strata > max(self._most_strata, _MOST_COUNTED):
            raise InputError(
                f"{self._rows:,} rows cannot be spread over {strata:,} groups or more.",
                f"Give `rows=` at least {_FEWEST_LABELS} for each group, or give fewer groups.",
            )


def _sketched(rows: _ScoredRows) -> list[RankSketch]:
    return [RankSketch.of(scores, rows.codes, rows.strata) for scores in rows.scores]


class _DrawableRows(NamedTuple):
    """Rows that may yet be drawn. In each band, those with the lowest tickets are."""

    bands: Indices
    tickets: Floats
    table: pa.Table

    @staticmethod
    def concatenated(parts: list["_DrawableRows"]) -> "_DrawableRows":
        bands, tickets, tables = zip(*parts, strict=True)
        return _DrawableRows(np.concatenate(bands), np.concatenate(tickets), concatenated(tables))

    def places(self) -> Indices:
        """Return the place of each row's ticket in its band, from 0."""
        places = np.empty(len(self.bands), np.intp)
        count = self.bands.max(initial=0) + 1
        order, by_band = order_by_curve(self.tickets, self.bands, count)
        places[order] = by_band.places_within()
        return places

    def take(self, rows: Indices) -> "_DrawableRows":
        return _DrawableRows(self.bands[rows], self.tickets[rows], self.table.take(rows))


class Drawing(_Pass):
    """Gives every row a random ticket, and counts the rows of each band of each stratum."""

    def __init__(
        self, reader: RowReader, strata: dict[Key, int], plan: Plan, seed: int | None
    ) -> None:
        super().__init__(reader, strata)
        self.columns = {**reader.columns, EVERY_COLUMN: "*"}
        self._plan = plan
        self._rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[_OWN_STREAM]))
        # A band may be given the labels that another has no rows for.
        spare = 3 + len(plan.lows)
        self._capacities = (spare * plan.wanted + 4).astype(np.intp)
        """The most candidates that each band keeps."""
        self._band_sizes = np.zeros(len(plan.wanted), np.intp)
        self._ticket_limits = np.ones(len(plan.wanted))
        """A band that is full takes only a row with a lower ticket than this."""
        self._candidates: list[_DrawableRows] = []
        self.is_text = False
        """Whether the log is one whose numbers come as text."""

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        held = 0
        most_held = 2 * self._capacities.sum()
        for raw_batch, bands in threads.ahead(self._banded, self._scored(raw_batches)):
            if held > most_held:
                held = self._trim()
            np.add.at(self._band_sizes, bands, 1)
            self.is_text |= raw_batch.context.unit == "line"
            tickets = self._rng.random(len(bands))
            kept = np.flatnonzero(tickets < self._ticket_limits.take(bands))
            table = pa.table(columns_of(raw_batch.take(kept)))
            self._candidates.append(_DrawableRows(bands[kept], tickets[kept], table))
            held += len(kept)

    def drawn(self) -> tuple[pa.Table, Floats]:
        """Return the rows in a random order, and the chance that each had."""
        candidates = _DrawableRows.concatenated(self._candidates)
        quotas = self._plan.quotas(np.minimum(self._band_sizes, self._capacities))
        chosen = np.flatnonzero(candidates.places() < quotas[candidates.bands])
        drawn = candidates.take(self._rng.permutation(chosen))
        return drawn.table, quotas[drawn.bands] / self._band_sizes[drawn.bands]

    def _banded(self, rows: _ScoredRows) -> tuple[RawBatch, Indices]:
        if rows.strata.max() >= len(self._plan.band_counts):
            cause = f"{rows.raw_batch.context.source} gained a group between the two passes."
            raise InputError(cause, "Draw from a log that is no longer being written.")
        return rows.raw_batch, self._plan.bands_of(rows.scores, rows.codes, rows.strata)

    def _trim(self) -> int:
        """Drop the candidates that their bands have no room for, and return how many are left."""
        candidates = _DrawableRows.concatenated(self._candidates)
        room = self._capacities[candidates.bands] - candidates.places()
        is_last = room == 1
        self._ticket_limits[candidates.bands[is_last]] = candidates.tickets[is_last]
        kept = np.flatnonzero(room > 0)
        self._candidates = [candidates.take(kept)]
        return len(kept)
