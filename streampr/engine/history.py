"""Asking of a saved state what a log would be asked: some periods, some groups, coarser keys."""

import math
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from itertools import filterfalse

import numpy as np
import pyarrow as pa

from streampr.accumulators.base import Accumulator
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.origin import ScanRecord
from streampr.accumulators.traffic import Moment, Traffic
from streampr.columns.periods import Periods, as_zone
from streampr.engine.calendar import refuse_future
from streampr.engine.filters import time_text
from streampr.engine.night_options import with_meaning
from streampr.engine.query import Query
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.keys import Grouping, Key, key_of, key_text, parts_of, period_of, time_as_key
from streampr.inputs.ranges import start_of_range
from streampr.inputs.roles import GROUP, Role, Roles, by_role
from streampr.sources.log import Log
from streampr.sources.raw_batches import ReadContext, ReadRequest
from streampr.sources.schema import ColumnError, Schema


def narrowed(state: Accumulator, query: Query) -> Accumulator:
    """Return the groups of a state that pass the query's filter, under the query's keys."""
    asked = query.grouping
    scan_records = list(map(with_meaning, state.origin.scan_records))
    is_filtered = bool(scan_records) and all(
        {*query.meaning} <= {*own.terms} for own in scan_records
    )
    by_keys = bool(query.where.terms) and not is_filtered
    if not (by_keys or query.has_ends or asked):
        return state
    if not isinstance(state, GroupedPR):
        cause = "The state was saved without groups, so its rows cannot be filtered or grouped."
        raise InputError(cause, "Replay the logs, or save them with `by=` and `every=`.")
    saved = state._grouping
    if asked and not (saved.names or by_keys or query.has_ends):  # They were made in Python.
        state.merge(GroupedPR._grouped_by(replace(asked, ranges=()), state._group_template))
    if asked and not (by_keys or query.has_ends) and _is_same(asked, state._grouping):
        return state

    keys, grouping = [parts_of(key) for key in state], asked or saved
    places = list(_places(saved, by_role(GROUP, grouping.by if asked else ())).values())
    kept = _passing(keys, saved, query) if by_keys else keys
    start, end = _times(state, saved, query)
    if query.has_ends:
        kept = [
            key for key in kept if _is_timeless(key) or start <= period_of(key).timestamp() < end
        ]
    periods = _rolled_up(kept, saved, grouping) if grouping.every else {}

    in_ranges = {at: _in_ranges(kept, at, saved, grouping) for at in places}

    def new_key(key: tuple[Key, ...]) -> Key:
        parts = list(key[: len(saved.by)])
        if asked:
            parts = [in_ranges[at].get(key[at], key[at]) for at in places]
        if grouping.every:
            parts.append(None if _is_timeless(key) else periods[period_of(key)])
        return key_of(parts)

    result = state._regrouped(grouping, {key_of(key): new_key(key) for key in kept})
    where = query.log.filter.where if by_keys else ()
    cut = tuple(_within(own, where, query.meaning, start, end) for own in scan_records)
    result.origin = replace(
        state.origin,
        scan_records=cut,
        traffic=_traffic(state, kept, saved, grouping),
        times=state.origin.times.within(start, end),
    )
    result._decide_design()
    return result


def _is_timeless(key: Key) -> bool:
    """Say whether a key is that of the rows which were skipped for having no time."""
    return parts_of(key)[-1] is None


def _starts(keys: Iterable[Key]) -> set[datetime]:
    """Return the starts of the periods that some keys end in."""
    return {period_of(key) for key in keys if not _is_timeless(key)}


def _is_same(asked: Grouping, saved: Grouping) -> bool:
    if asked.has_queries != saved.has_queries or asked.ranges != saved.ranges:
        return False
    return [name.casefold() for name in asked.names] == [name.casefold() for name in saved.names]


def _places(saved: Grouping, names: Roles) -> dict[Role, int]:
    """Return the part of a key that each name means."""
    try:
        found = Schema([(name,) for name in saved.by]).resolve(names, "The state")
    except ColumnError:
        raise InputError(
            f"The state has groups by {listed(saved.names) or 'nothing that is named'}, "
            f"and so cannot be filtered or grouped by {listed(names.values())}.",
            "Replay the logs, or save them with those columns in `by=`.",
        ) from None
    return {role: column.position for role, column in found.items()}


def _in_ranges(
    keys: list[tuple[Key, ...]], place: int, saved: Grouping, asked: Grouping
) -> dict[Key, Key]:
    """Return the range that each saved value, or narrower range, in one part of the keys is in."""
    column = saved.by[place]
    old, new = saved.ranges_of(column), asked.ranges_of(column)
    if new is None:
        return {}
    if old is not None and not {*(new.edges or ())} <= {*(old.edges or ())}:
        asked.require_ranges_of(saved, "The state")
    parts = list({key[place] for key in keys} - {None})
    try:
        lowest = [start_of_range(str(part)) if old else float(str(part)) for part in parts]
    except ValueError:
        cause = f"The state's groups by {shown(column)} are not all numbers, and have no ranges."
        raise InputError(cause, "Leave out `bins=`.") from None
    names = new.keys
    places = new.places_of(np.array(lowest, np.float64)).tolist()
    return {part: names[at] for part, at in zip(parts, places, strict=True)}


def _passing(keys: list[tuple[Key, ...]], saved: Grouping, query: Query) -> list[tuple[Key, ...]]:
    condition, names = query.where.condition, query.where.columns
    context = ReadContext("The state", ReadRequest(names), Log(()))
    context.names, context.unit = names, "group"
    columns = {
        role: pa.array([None if key[at] is None else key_text(key[at]) for key in keys], "string")
        for role, at in _places(saved, names).items()
    }
    raw_batch = context.raw_batch(columns, range(1, len(keys) + 1))
    with raw_batch.locating():
        return [
            keys[at] for at in np.flatnonzero(condition.holds(raw_batch, np.ones(len(keys), bool)))
        ]


def _periods(grouping: Grouping) -> Periods:
    if grouping.every is None:
        cause = "The state was saved without periods, so its rows have no times."
        raise InputError(cause, "Replay the logs, or save them with `time=` and `every=`.")
    return Periods.of(grouping.every, as_zone(grouping.timezone))


def latest_time(state: Accumulator, query: Query) -> float | None:
    """Return what the query's durations count back from: the end of the state's last period."""
    if not (query.counts_back and isinstance(state, GroupedPR) and len(state)):
        return None
    periods = _periods(state._grouping)
    last_start = max(_starts(state), default=None)
    if last_start is None:
        return None
    refuse_future(last_start.timestamp(), periods.zone)
    return periods.end(last_start)


def _times(state: Accumulator, saved: Grouping, query: Query) -> tuple[float, float]:
    """Return the start and the end of the rows that the query asks for."""
    if not query.has_ends:
        return -math.inf, math.inf
    periods = _periods(saved)
    latest = latest_time(state, query)
    if latest is None:
        latest = -math.inf
    start, end = query.times_before(latest, periods.zone)
    for at in filter(math.isfinite, (start, end)):
        if periods.start(math.floor(at), local=False).timestamp() != at:
            raise InputError(
                f"{time_text(at, periods.zone)} lies inside one of the state's periods of "
                f"{saved.every}, whose rows cannot be told apart.",
                "Give the start of a period, or replay the logs.",
            )
    if start >= end:
        raise InputError("The start of the rows to read is not before their end.")
    return start, end


def _rolled_up(
    keys: list[tuple[Key, ...]], saved: Grouping, asked: Grouping
) -> dict[datetime, datetime]:
    """Return the longer period that each saved period lies in."""
    old, new, found = _periods(saved), _periods(asked), {}
    for start in _starts(keys):
        first, last = (
            new.start(int(at), local=False) for at in (start.timestamp(), old.end(start) - 1)
        )
        if first.timestamp() != last.timestamp():
            raise InputError(
                f"The state's periods of {saved.every} in {saved.timezone} do not add up to "
                f"periods of {shown(asked.every)} in {asked.timezone}.",
                "Give a period that is a whole number of them, or replay the logs.",
            )
        found[start] = time_as_key(first)
    return found


def _traffic(
    state: GroupedPR, kept: list[tuple[Key, ...]], saved: Grouping, asked: Grouping
) -> Traffic:
    """Return how the kept rows are spread within the periods that were asked for."""
    traffic = Traffic()
    if not (kept and asked.every):
        return traffic
    if asked.names[-1] == saved.names[-1]:
        whole = state.origin.traffic
        count = len({start.timestamp() for start in _starts(state)})
        return whole.narrowed_to({start.timestamp() for start in _starts(kept)}, count)
    periods = _periods(asked)
    for key in filterfalse(_is_timeless, kept):  # Each saved period's rows are put at its start.
        at = period_of(key).timestamp()
        start = periods.start(int(at), local=False).timestamp()
        moment = Moment(start, phase=int(periods.phases(np.array(at - start))))
        rows_by_phase = (0,) * moment.phase + (state[key_of(key)].rows,)
        traffic = traffic.plus(Traffic(first=moment, last=moment, rows=rows_by_phase))
    return traffic


def _within(
    scan_record: ScanRecord,
    where: tuple[str, ...],
    terms: tuple[str, ...],
    start: float,
    end: float,
) -> ScanRecord:
    """Return a scan record as if it had also been read with this filter, and in these times."""
    files = tuple(
        file._replace(start=max(file.start, start), end=min(file.end, end))
        for file in scan_record.files
    )
    return replace(
        scan_record,
        where=(*scan_record.where, *where),
        terms=tuple(sorted({*scan_record.terms, *terms})),
        files=files,
        start=max(scan_record.start, start),
        end=min(scan_record.end, end),
    )
