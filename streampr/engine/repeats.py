"""Predictions that repeat an id, and which of them stands.

The earliest stands. Predictions that no time tells apart must have the same scores, weights and
amounts, so the order of the rows never decides.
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
from streampr.engine.fingerprints import MOST_SHARES, Collector, Fingerprints, IdShard, IdTable
from streampr.engine.labels import id_at, identified
from streampr.inputs.arrays import Array, Bools, Floats, Indices, first
from streampr.inputs.errors import InputError, shown
from streampr.inputs.keys import combined
from streampr.inputs.roles import AMOUNT, TIME, WEIGHT, ColumnKind, Roles, of_kind
from streampr.kernels.plain_ids import mixed
from streampr.sources.raw_batches import RawBatch

_NO_TIME = 1e300
"""Later than any time. A row without a score is later still."""
_WORTH_THINNING = 1 << 20


def groups_beside_id(columns: Roles) -> Roles:
    """Return the columns of groups that are no part of the id, as that of queries usually is."""
    in_id = of_kind(columns, ColumnKind.ID).values()
    groups = of_kind(columns, ColumnKind.GROUP)
    return {role: name for role, name in groups.items() if name not in in_id}


def within_groups(raw_batch: RawBatch, prints: Fingerprints) -> Fingerprints:
    """Return what tells predictions apart: two models may each have scored an id."""
    with raw_batch.locating():
        parts = [keys_in(raw_batch, role) for role in groups_beside_id(raw_batch.names)]
    if not parts or not raw_batch.rows:
        return prints
    keys, codes = combined(parts)
    high, low = Fingerprints.of(pa.array(map(ascii, keys), pa.string())).take(codes)
    # The lowest bits say which share an id is in, and have to stay.
    return Fingerprints(prints.high ^ (high & ~np.uint64(MOST_SHARES - 1)), prints.low ^ low)


class Suspects:
    """The reducer that finds, by their high words alone, the ids that may occur more than once."""

    def __init__(self, columns: Roles, share: IdShard, limit: float) -> None:
        self.columns = columns
        self.collector = Collector(share, limit)

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        for prints in threads.ahead(
            lambda raw_batch: within_groups(*identified(raw_batch)), raw_batches
        ):
            self.collector.add(prints.high)

    def merge(self, other: Self) -> None:
        self.collector.merge(other.collector)

    def result(self) -> IdTable:
        high = self.collector.pop(np.uint64)
        high.sort()
        high = np.unique(high[1:][high[1:] == high[:-1]])
        return IdTable(Fingerprints(high, np.zeros(len(high), np.uint32)))


class _PredictionIds(NamedTuple):
    high: Array = np.empty(0, np.uint64)
    low: Array = np.empty(0, np.uint32)
    """The two words of the id's fingerprint."""
    times: Floats = np.empty(0)
    digests: Array = np.empty(0, np.uint64)
    """Of the scores, the weight and the amount."""


@dataclass(frozen=True)
class Standing:
    """For each id that repeats, the time and the scores of the prediction that stands."""

    table: IdTable
    times: Floats
    digests: Array
    columns: Roles
    """Those that are compared, and that of the times if there is one."""
    zone: tzinfo

    def __len__(self) -> int:
        return len(self.table)

    def are_repeats(self, raw_batch: RawBatch, places: Indices, met: Bools) -> Bools:
        """Say which rows of these ids do not stand, and note in `met` those that do."""
        times, digests = _times_and_digests(raw_batch, self.zone)
        is_earliest = times == self.times[places]
        if (differs := is_earliest & (digests != self.digests[places])).any():
            raise _undecided(raw_batch, first(differs))
        (candidates,) = np.nonzero(is_earliest & ~met[places])
        standing = candidates[np.unique(places[candidates], return_index=True)[1]]
        met[places[standing]] = True
        repeats = np.ones(raw_batch.rows, bool)
        repeats[standing] = False
        return repeats


class Earliest:
    """The reducer that finds the earliest prediction of each suspect id."""

    def __init__(self, identity: Roles, compared: Roles, suspects: IdTable, zone: tzinfo) -> None:
        self.columns = {**identity, **compared}
        self._compared = compared
        self._suspects = suspects
        self._zone = zone
        self._parts = [_PredictionIds()]
        self._rows_since_thinning = 0

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        for raw_batch, prints in threads.ahead(self._suspect_rows, raw_batches):
            self._parts.append(_PredictionIds(*prints, *_times_and_digests(raw_batch, self._zone)))
            self._rows_since_thinning += raw_batch.rows
            if self._rows_since_thinning > max(len(self._parts[0].high), _WORTH_THINNING):
                self._thin()

    def merge(self, other: Self) -> None:
        self._parts += other._parts
        self._thin()

    def result(self) -> Standing:
        self._thin()
        high, low, times, digests = self._parts[0]
        table = IdTable(Fingerprints(high, low))
        return Standing(table, times, digests, self._compared, self._zone)

    def _suspect_rows(self, given: RawBatch) -> tuple[RawBatch, Fingerprints]:
        raw_batch, prints = identified(given)
        prints = within_groups(raw_batch, prints)
        places = self._suspects.find(Fingerprints(prints.high, np.zeros_like(prints.low)))
        (rows,) = np.nonzero(places >= 0)
        return raw_batch.take(rows), prints.take(rows)

    def _thin(self) -> None:
        """Keep only the earliest prediction of each id."""
        every = _PredictionIds(*map(np.concatenate, zip(*self._parts, strict=True)))
        order = np.lexsort([every.times, every.low, every.high])
        high, low = every.high[order], every.low[order]
        is_first = np.ones(len(order), bool)
        is_first[1:] = (high[1:] != high[:-1]) | (low[1:] != low[:-1])
        self._parts = [_PredictionIds(*(column[order[is_first]] for column in every))]
        self._rows_since_thinning = 0


def _times_and_digests(raw_batch: RawBatch, zone: tzinfo) -> tuple[Floats, Array]:
    times, digests = np.zeros(raw_batch.rows), np.zeros(raw_batch.rows, np.uint64)
    if not raw_batch.rows:
        return times, digests
    raw_batch = lists.with_scores_apart(raw_batch, lists.scores_in_each_list(raw_batch))
    with raw_batch.locating():
        roles = sorted(
            of_kind(raw_batch.columns, ColumnKind.SCORE, ColumnKind.WEIGHT, ColumnKind.AMOUNT)
        )
        columns = {
            role: floats_or_nan(numbers(raw_batch, role)).astype(np.float64) for role in roles
        }
        if TIME in raw_batch.columns:
            times = np.nan_to_num(instants(raw_batch, TIME, zone), nan=_NO_TIME)
    lacks_a_score = np.zeros(raw_batch.rows, bool)
    for role, values in columns.items():
        digests = mixed(digests ^ (np.nan_to_num(values) + 0.0).view(np.uint64), 0)
        if role.kind is ColumnKind.SCORE:
            lacks_a_score |= np.isnan(values)
    times[lacks_a_score] = np.inf
    digests[lacks_a_score] = 0
    return times, digests


def _undecided(raw_batch: RawBatch, row: int) -> InputError:
    place = f"{raw_batch.context.source}, {raw_batch.context.unit} {raw_batch.numbers[row]}"
    cause = f"{place}: the id {shown(id_at(raw_batch, row))} has different scores"
    for role in sorted(raw_batch.columns.keys() & {WEIGHT, AMOUNT}):
        cause += f" or {role}s"
    others = "If several models scored it, name their column with `by=`, or choose with `where=`."
    if TIME in raw_batch.columns:
        return InputError(f"{cause} at one time.", f"Keep one prediction for each id. {others}")
    return InputError(
        f"{cause}, and nothing says which stands.",
        f"Name the column of times with `time=`, and the earliest will. {others}",
    )
