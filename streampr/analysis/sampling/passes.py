"""The two passes of a sample: the first ranks the scores, and the second draws the rows.

The second gives each row a *ticket*, which is a uniform random number. The rows with the lowest
tickets in a band are a uniform sample of it, whatever the band's size turns out to be.
"""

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
from streampr.analysis.sampling.ranks import RankSketch
from streampr.columns.keys import refusing_ids
from streampr.columns.rows import RowReader
from streampr.curves.gathering import order_by_curve
from streampr.inputs.arrays import Array, Floats, Indices
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Key
from streampr.inputs.roles import EVERY_COLUMN, LABEL, Roles
from streampr.sources.raw_batches import RawBatch

FEWEST_LABELS = 2
"""A sample needs so many rows for each stratum."""
_MOST_STRATA_COUNTED = 50_000
"""If there are too many strata, they are counted up to this number, for the sake of the error."""
_FEWEST_ENTRIES_TO_MERGE = 4096
"""Sketches with fewer entries take too little memory to be worth a merge."""
_FIRST_LOOK_ROWS = 1 << 16
"""More than `_MOST_STRATA_COUNTED`, so that a column of ids shows in so many rows."""

_SPAWN_KEY = 0x5A4D504C
"""Keeps the tickets apart from the numbers of a program that made the log with the same seed."""
_SPARE_FACTOR = 3
_SPARE_ROWS = 4
"""A band may be given the labels that another has no rows for. So it keeps (`_SPARE_FACTOR` + the
columns of scores) times the rows that it wants, and `_SPARE_ROWS` more. Keeping more takes memory,
and keeping fewer may leave the sample short."""


class _ScoredRows(NamedTuple):
    """The rows of one batch that have their scores. A row's stratum is `strata[code]`."""

    raw_batch: RawBatch
    score_columns: list[Array]
    codes: Array
    strata: Indices
    """The numbers of the strata that have rows here. Two spellings of a key repeat its number."""


class _Pass:
    """The base of both reducers. They run in this process, since rows have to come in order."""

    def __init__(self, reader: RowReader, strata: dict[Key, int]) -> None:
        self._reader = deepcopy(reader)
        self.columns: Roles = reader.columns
        self.strata = strata
        """The number of each key's stratum. They are numbered in the order of their first rows."""

    def merge(self, other: Self) -> None:
        raise NotImplementedError  # An ordered scan makes no copies to merge.

    def _read_rows(self, raw_batches: Iterable[RawBatch]) -> Iterator[_ScoredRows]:
        """Yield the rows that have their scores, and number any new strata."""
        for raw_batch in raw_batches:
            # The reader needs labels, and the log may have none.
            columns = raw_batch.columns | {LABEL: pa.repeat(False, raw_batch.rows)}
            checked = self._reader.read(replace(raw_batch, columns=columns))
            keys: list[Key]
            if checked.keys is None:
                keys = [()]
                codes = np.zeros(raw_batch.rows, np.uint8)
            else:
                keys, codes = checked.keys

            kept = checked.batches[0].kept  # It is the same for every column of scores.
            if kept is not None:
                raw_batch = raw_batch.take(kept)
                codes = codes[kept]
            if raw_batch.rows:
                keys, codes = _without_unused_keys(keys, codes)
                yield _ScoredRows(
                    raw_batch=raw_batch,
                    score_columns=[batch.scores for batch in checked.batches],
                    codes=codes,
                    strata=self._number_strata(keys),
                )

    def _number_strata(self, keys: list[Key]) -> Indices:
        """Return the stratum of each key, and give new keys the next numbers.

        A batch can have very many keys, so no Python code runs for each.
        """
        new_keys = dict.fromkeys(filterfalse(self.strata.__contains__, keys))
        self.strata.update(zip(new_keys, count(len(self.strata))))
        require_room(len(self.strata))
        return np.fromiter(map(self.strata.__getitem__, keys), np.intp, len(keys))


def _without_unused_keys(keys: list[Key], codes: Array) -> tuple[list[Key], Array]:
    """Return only the keys that some row has, and the rows' codes among those keys."""
    if len(keys) == 1:
        return keys, codes
    has_rows = np.bincount(codes, minlength=len(keys)) > 0
    if has_rows.all():
        return keys, codes
    new_codes = has_rows.cumsum() - 1
    return list(compress(keys, has_rows.tolist())), new_codes.take(codes)


class Ranking(_Pass):
    """Numbers the strata, and sketches the ranks of each column of scores within them."""

    def __init__(self, reader: RowReader, sample_size: int) -> None:
        super().__init__(reader, strata={})
        self._sample_size = sample_size
        self._most_strata = sample_size // FEWEST_LABELS
        self._sketches: list[list[RankSketch]] = []
        """By (part, column of scores). A part is the result of the last merge, or a later batch."""

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        """Sketch each batch, or raise if the keys are ids or make too many strata."""
        key_reader = self._reader.keys
        if key_reader:
            raw_batches = refusing_ids(raw_batches, key_reader.roles_of_values, key_reader.periods)
            raw_batches = self._after_a_first_look(raw_batches)
        # The parts are merged whenever their entries have doubled, which bounds time and memory.
        # The entries of the first column of scores stand for those of all.
        entry_count = 0
        most_entries = _FEWEST_ENTRIES_TO_MERGE
        for sketches in threads.ahead(_sketch_rows, self._while_strata_fit(raw_batches)):
            if entry_count > most_entries:
                merged = self.merged_sketches()
                self._sketches = [merged]
                entry_count = merged[0].entry_count
                most_entries = max(2 * entry_count, _FEWEST_ENTRIES_TO_MERGE)
            self._sketches.append(sketches)
            entry_count += sketches[0].entry_count

    def merged_sketches(self) -> list[RankSketch]:
        """Return the sketch of all rows so far, for each column of scores."""
        return [RankSketch.merged(parts) for parts in zip(*self._sketches, strict=True)]

    def _after_a_first_look(self, raw_batches: Iterable[RawBatch]) -> Iterator[RawBatch]:
        """Yield the batches, unless the first rows already have too many strata.

        Making keys of a whole batch of ids, only to refuse them, would take seconds.
        """
        look_could_refuse = self._most_strata < _FIRST_LOOK_ROWS
        for raw_batch in raw_batches:
            is_first = not self.strata
            if look_could_refuse and is_first and raw_batch.rows > _FIRST_LOOK_ROWS:
                # A pass of its own, so that this pass's reader does not see the rows twice.
                look = _Pass(self._reader, strata={})
                list(look._read_rows([raw_batch.take(np.arange(_FIRST_LOOK_ROWS))]))
                self._refuse_if_too_many_to_count(len(look.strata))
            yield raw_batch

    def _while_strata_fit(self, raw_batches: Iterable[RawBatch]) -> Iterator[_ScoredRows]:
        """Yield the rows. With too many strata, go on only to count them, and then raise."""
        for rows in self._read_rows(raw_batches):
            self._refuse_if_too_many_to_count(len(self.strata))
            if len(self.strata) <= self._most_strata:
                yield rows
        if len(self.strata) > self._most_strata:
            raise InputError(
                f"{self._sample_size:,} rows cannot be spread over {len(self.strata):,} groups.",
                f"Give at least `rows={FEWEST_LABELS * len(self.strata)}`, or fewer groups.",
            )

    def _refuse_if_too_many_to_count(self, stratum_count: int) -> None:
        if stratum_count > max(self._most_strata, _MOST_STRATA_COUNTED):
            raise InputError(
                f"{self._sample_size:,} rows cannot be spread over {stratum_count:,} groups "
                "or more.",
                f"Give `rows=` at least {FEWEST_LABELS} for each group, or give fewer groups.",
            )


def _sketch_rows(rows: _ScoredRows) -> list[RankSketch]:
    return [RankSketch.from_rows(scores, rows.codes, rows.strata) for scores in rows.score_columns]


class _DrawableRows(NamedTuple):
    """Rows that may yet be drawn: the band and the ticket of each, and their columns."""

    bands: Indices
    tickets: Floats
    table: pa.Table

    @staticmethod
    def from_parts(parts: list["_DrawableRows"]) -> "_DrawableRows":
        return _DrawableRows(
            bands=np.concatenate([part.bands for part in parts]),
            tickets=np.concatenate([part.tickets for part in parts]),
            table=concatenated([part.table for part in parts]),
        )

    def places_in_bands(self) -> Indices:
        """Return, for each row, how many rows of its band have a lower ticket."""
        band_count = self.bands.max(initial=0) + 1
        order, by_band = order_by_curve(self.tickets, self.bands, band_count)
        places = np.empty(len(self.bands), np.intp)
        places[order] = by_band.places_within()
        return places

    def take(self, rows: Indices) -> "_DrawableRows":
        return _DrawableRows(self.bands[rows], self.tickets[rows], self.table.take(rows))


class Drawing(_Pass):
    """Counts the rows of each band, and keeps those with the lowest tickets."""

    def __init__(
        self, reader: RowReader, strata: dict[Key, int], plan: Plan, seed: int | None
    ) -> None:
        super().__init__(reader, strata)
        self.columns = {**reader.columns, EVERY_COLUMN: "*"}
        self.is_text = False
        """Whether the log is one whose numbers come as text."""
        self._plan = plan
        self._rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[_SPAWN_KEY]))

        factor = _SPARE_FACTOR + len(plan.lowest_scores)
        self._capacities = (factor * plan.wanted_labels + _SPARE_ROWS).astype(np.intp)
        """The most candidates that each band keeps."""
        band_count = len(plan.wanted_labels)
        self._band_sizes = np.zeros(band_count, np.intp)
        self._ticket_limits = np.ones(band_count)
        """A band that is full takes only a row with a lower ticket than this."""
        self._parts: list[_DrawableRows] = []

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        held = 0
        most_held = 2 * self._capacities.sum()  # So a trim drops at least half of what it sorts.
        for raw_batch, bands in threads.ahead(self._with_bands, self._read_rows(raw_batches)):
            if held > most_held:
                held = self._trim()
            np.add.at(self._band_sizes, bands, 1)
            self.is_text |= raw_batch.context.unit == "line"
            tickets = self._rng.random(len(bands))
            kept = np.flatnonzero(tickets < self._ticket_limits.take(bands))
            table = pa.table(columns_of(raw_batch.take(kept)))
            self._parts.append(_DrawableRows(bands=bands[kept], tickets=tickets[kept], table=table))
            held += len(kept)

    def draw(self) -> tuple[pa.Table, Floats]:
        """Return the sample in a random order, and each row's chance: its band's quota / size."""
        candidates = _DrawableRows.from_parts(self._parts)
        quotas = self._plan.quotas(np.minimum(self._band_sizes, self._capacities))
        chosen = np.flatnonzero(candidates.places_in_bands() < quotas[candidates.bands])
        drawn = candidates.take(self._rng.permutation(chosen))
        return drawn.table, quotas[drawn.bands] / self._band_sizes[drawn.bands]

    def _with_bands(self, rows: _ScoredRows) -> tuple[RawBatch, Indices]:
        """Return the rows' columns, and the band of each row. This runs on any thread."""
        planned_strata = len(self._plan.band_counts)
        if rows.strata.max() >= planned_strata:
            cause = f"{rows.raw_batch.context.source} gained a group between the two passes."
            raise InputError(cause, "Draw from a log that is no longer being written.")
        return rows.raw_batch, self._plan.bands_of(rows.score_columns, rows.codes, rows.strata)

    def _trim(self) -> int:
        """Drop the candidates that their bands have no room for, and return how many are left."""
        candidates = _DrawableRows.from_parts(self._parts)
        places = candidates.places_in_bands()
        last_places = self._capacities[candidates.bands] - 1
        fills_band = places == last_places
        self._ticket_limits[candidates.bands[fills_band]] = candidates.tickets[fills_band]
        kept = np.flatnonzero(places <= last_places)
        self._parts = [candidates.take(kept)]
        return len(kept)
