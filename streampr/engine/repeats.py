"""Finds the predictions that repeat an id in a join, and chooses the one that is counted.

The earliest prediction is counted. Predictions that no time tells apart must have the same scores,
weights and amounts, so the order of the rows never decides. An id repeats only within a group,
since two models may each have scored it.

`Join` runs `SuspectFinder` over the predictions, and if there are suspects, `EarliestFinder`.
`Lookup` then asks the `EarliestPredictions` which rows to count.

A *suspect* is an id that may repeat, because the high word of its fingerprint does. A *digest* is
a hash of a row's scores, weight and amount.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import tzinfo
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from streampr import threads
from streampr.columns import lists
from streampr.columns.keys import keys_in
from streampr.columns.labelling import floats_or_nan
from streampr.columns.times import instants
from streampr.columns.values import numbers
from streampr.engine.fingerprints import MOST_SHARDS, Fingerprints, IdShard, IdTable, ShardCollector
from streampr.engine.row_ids import IdentifiedBatch, id_at, identify_rows
from streampr.inputs.arrays import Array, Bools, Floats, Indices, first
from streampr.inputs.errors import InputError, shown
from streampr.inputs.keys import combined
from streampr.inputs.roles import AMOUNT, TIME, WEIGHT, ColumnKind, Roles, of_kind
from streampr.kernels.plain_ids import mixed
from streampr.sources.raw_batches import RawBatch

_NO_TIME = 1e300
"""The time of a row that lacks one. It is later than any real time, but before infinity, which is
the time of a row that lacks a score."""
_FEWEST_ROWS_TO_THIN = 1 << 20
"""Rows pile up to at least so many before they are thinned. Fewer would mean more sorts."""
_SHARD_BITS = np.uint64(MOST_SHARDS - 1)
"""The bits of a fingerprint's high word that say which shard its id is in."""


def groups_beside_id(columns: Roles) -> Roles:
    """Return the columns of groups that are not in the id. A ranking's queries usually are."""
    id_names = of_kind(columns, ColumnKind.ID).values()
    groups = of_kind(columns, ColumnKind.GROUP)
    return {role: name for role, name in groups.items() if name not in id_names}


def prints_with_groups(raw_batch: RawBatch, prints: Fingerprints) -> Fingerprints:
    """Return a fingerprint of each row's id and group together. It stays in the id's shard."""
    with raw_batch.locating():
        key_columns = [keys_in(raw_batch, role) for role in groups_beside_id(raw_batch.names)]
    if not key_columns or not raw_batch.rows:
        return prints
    keys, key_of_row = combined(key_columns)
    key_texts = pa.array(map(ascii, keys), pa.string())
    group_prints = Fingerprints.from_ids(key_texts).take(key_of_row)
    return Fingerprints(
        high=prints.high ^ (group_prints.high & ~_SHARD_BITS), low=prints.low ^ group_prints.low
    )


class SuspectFinder:
    """The reducer that finds the suspects of a shard, holding only 8 bytes for each prediction."""

    def __init__(self, columns: Roles, shard: IdShard, limit: float) -> None:
        """Start without rows. `columns` are the id's and the groups', and `limit` is in bytes."""
        self.columns = columns
        self._collector = ShardCollector(shard, limit)

    @property
    def shard(self) -> IdShard:
        """The shard that was asked for, or the part of it that has fitted in the limit."""
        return self._collector.shard

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        def prints_of(raw_batch: RawBatch) -> Fingerprints:
            with_ids, prints = identify_rows(raw_batch)
            return prints_with_groups(with_ids, prints)

        for prints in threads.ahead(prints_of, raw_batches):
            self._collector.add(prints.high)

    def merge(self, other: Self) -> None:
        self._collector.merge(other._collector)

    def result(self) -> IdTable:
        """Return the high words that occur more than once, each with a low word of 0."""
        high = self._collector.pop(np.uint64)
        high.sort()
        high = np.unique(high[1:][high[1:] == high[:-1]])
        return IdTable(Fingerprints(high, np.zeros(len(high), np.uint32)))


class _SuspectRows(NamedTuple):
    """Some predictions of suspects. Each array has an entry for each prediction."""

    high: Array = np.empty(0, np.uint64)
    low: Array = np.empty(0, np.uint32)
    """`high` and `low` are the two words of the fingerprint of the id and the group."""
    times: Floats = np.empty(0)
    digests: Array = np.empty(0, np.uint64)


@dataclass(frozen=True)
class EarliestPredictions:
    """The time and the digest of each suspect's earliest prediction, by its place in `ids`."""

    ids: IdTable
    """It holds the fingerprints of `prints_with_groups`."""
    times: Floats
    digests: Array
    columns: Roles
    """The columns that times and digests are made from, which a later pass must read too."""
    zone: tzinfo

    def __len__(self) -> int:
        return len(self.ids)

    def choose_rows(self, raw_batch: RawBatch, places: Indices, was_chosen: Bools) -> Bools:
        """Return which of some suspects' rows are to be counted. Over a pass, each id gets one.

        Raise if an id has different predictions at its earliest time.

        Args:
            raw_batch: Rows of suspects, with their ids and the `columns`.
            places: Each row's place in `ids`.
            was_chosen: By place, whether an earlier batch of this pass had the id's counted row.
                This method updates it.
        """
        times, digests = _times_and_digests(raw_batch, self.zone)
        is_earliest = times == self.times[places]
        conflicts = is_earliest & (digests != self.digests[places])
        if conflicts.any():
            raise _conflict_error(raw_batch, first(conflicts))
        # An id's earliest rows are all alike, so the first of them is taken.
        candidates = np.flatnonzero(is_earliest & ~was_chosen[places])
        _, first_of_each_id = np.unique(places[candidates], return_index=True)
        chosen = candidates[first_of_each_id]
        was_chosen[places[chosen]] = True
        is_chosen = np.zeros(raw_batch.rows, bool)
        is_chosen[chosen] = True
        return is_chosen


class EarliestFinder:
    """The reducer that finds the earliest prediction of each suspect."""

    def __init__(self, identity: Roles, compared: Roles, suspects: IdTable, zone: tzinfo) -> None:
        """Start without rows.

        Args:
            identity: The columns of the id and of the groups.
            compared: The columns that go into a digest, and any column of times.
            suspects: The result of a `SuspectFinder`.
            zone: The zone of the times, where they name none.
        """
        self.columns = {**identity, **compared}
        self._compared = compared
        self._suspects = suspects
        self._zone = zone
        self._thinned = _SuspectRows()
        """The earliest row of each id, as of the last thinning."""
        self._new_parts: list[_SuspectRows] = []
        self._new_row_count = 0

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        for raw_batch, prints in threads.ahead(self._rows_of_suspects, raw_batches):
            times, digests = _times_and_digests(raw_batch, self._zone)
            self._new_parts.append(_SuspectRows(prints.high, prints.low, times, digests))
            self._new_row_count += raw_batch.rows
            # Thinning sorts all rows, so it waits until they have doubled.
            if self._new_row_count > max(len(self._thinned.high), _FEWEST_ROWS_TO_THIN):
                self._thin()

    def merge(self, other: Self) -> None:
        self._new_parts += [other._thinned, *other._new_parts]
        self._thin()

    def result(self) -> EarliestPredictions:
        self._thin()
        rows = self._thinned
        return EarliestPredictions(
            ids=IdTable(Fingerprints(rows.high, rows.low)),
            times=rows.times,
            digests=rows.digests,
            columns=self._compared,
            zone=self._zone,
        )

    def _rows_of_suspects(self, raw_batch: RawBatch) -> IdentifiedBatch:
        """Return a batch's rows of suspects, with the fingerprints of their ids and groups."""
        with_ids, prints = identify_rows(raw_batch)
        prints = prints_with_groups(with_ids, prints)
        high_words_only = Fingerprints(prints.high, np.zeros_like(prints.low))
        rows = np.flatnonzero(self._suspects.find(high_words_only) >= 0)
        return IdentifiedBatch(with_ids.take(rows), prints.take(rows))

    def _thin(self) -> None:
        """Keep only the earliest prediction of each id."""
        parts_by_column = zip(self._thinned, *self._new_parts, strict=True)
        rows = _SuspectRows(*map(np.concatenate, parts_by_column))
        order = np.lexsort([rows.times, rows.low, rows.high])  # By id, and within an id by time.
        high = rows.high[order]
        low = rows.low[order]
        is_first_of_id = np.ones(len(order), bool)
        is_first_of_id[1:] = (high[1:] != high[:-1]) | (low[1:] != low[:-1])
        earliest = order[is_first_of_id]
        self._thinned = _SuspectRows(*(column[earliest] for column in rows))
        self._new_parts = []
        self._new_row_count = 0


def _times_and_digests(raw_batch: RawBatch, zone: tzinfo) -> tuple[Floats, Array]:
    """Return each row's time and digest. Without a column of times, every time is 0.

    Rows that lack a score come last and are all alike, so they count only if the id has no other.
    """
    times = np.zeros(raw_batch.rows)
    digests = np.zeros(raw_batch.rows, np.uint64)
    if not raw_batch.rows:
        return times, digests
    raw_batch = lists.with_scores_apart(raw_batch, lists.scores_in_each_list(raw_batch))
    compared = of_kind(raw_batch.columns, ColumnKind.SCORE, ColumnKind.WEIGHT, ColumnKind.AMOUNT)
    with raw_batch.locating():
        columns = {
            role: floats_or_nan(numbers(raw_batch, role)).astype(np.float64)
            for role in sorted(compared)
        }
        if TIME in raw_batch.columns:
            times = np.nan_to_num(instants(raw_batch, TIME, zone), nan=_NO_TIME)

    lacks_a_score = np.zeros(raw_batch.rows, bool)
    for role, values in columns.items():
        bits = (np.nan_to_num(values) + 0.0).view(np.uint64)  # Adding 0 turns -0.0 into 0.0.
        digests = mixed(digests ^ bits, 0)
        if role.kind is ColumnKind.SCORE:
            lacks_a_score |= np.isnan(values)
    times[lacks_a_score] = np.inf
    digests[lacks_a_score] = 0
    return times, digests


def _conflict_error(raw_batch: RawBatch, row: int) -> InputError:
    """Return the error for a row that differs from another prediction of its id and its time."""
    location = f"{raw_batch.context.source}, {raw_batch.context.unit} {raw_batch.numbers[row]}"
    cause = f"{location}: the id {shown(id_at(raw_batch, row))} has different scores"
    for role in sorted(raw_batch.columns.keys() & {WEIGHT, AMOUNT}):
        cause += f" or {role}s"
    if_models = (
        "If several models scored it, name their column with `by=`, or choose with `where=`."
    )
    if TIME in raw_batch.columns:
        return InputError(f"{cause} at one time.", f"Keep one prediction for each id. {if_models}")
    return InputError(
        f"{cause}, and nothing says which stands.",
        f"Name the column of times with `time=`, and the earliest will. {if_models}",
    )
