"""Narrowing a saved state to some periods, some groups or coarser keys, as a log would be.

`states.py` calls this when a question is asked of states alone. A state has no rows left to filter,
so everything is done on its keys. A key has one *part* for each column of `by` and then, if there
are periods, the start of its period. The `saved` grouping is the state's, and the `asked` grouping
is the query's.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

import numpy as np
import pyarrow as pa

from streampr.accumulators.base import Accumulator
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.origin import ScanRecord
from streampr.accumulators.traffic import Moment, Traffic
from streampr.columns.periods import Periods, as_zone
from streampr.engine.calendar import refuse_future
from streampr.engine.filters import time_text
from streampr.engine.night_options import with_current_terms
from streampr.engine.query import Query
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.keys import Grouping, Key, key_of, key_text, parts_of, period_of, time_as_key
from streampr.inputs.ranges import start_of_range
from streampr.inputs.roles import GROUP, Role, Roles, by_role
from streampr.sources.log import Log
from streampr.sources.raw_batches import ReadContext, ReadRequest
from streampr.sources.schema import ColumnError, Schema

_KeyParts = tuple[Key, ...]
"""A key as a tuple, even if it has only one part."""


def narrow_state(state: Accumulator, query: Query) -> Accumulator:
    """Return the groups of a state that pass the query's filter, under the query's keys.

    The result is the state itself if the query asks for all of it, under the keys that it has.
    """
    scan_records = [with_current_terms(record) for record in state.origin.scan_records]
    needs_where = bool(query.where.terms) and not _were_read_with(
        scan_records, query.canonical_terms
    )
    drops_groups = needs_where or query.has_time_limits
    asked = query.grouping
    if not drops_groups and asked is None:
        return state
    if not isinstance(state, GroupedPR):
        cause = "The state was saved without groups, so its rows cannot be filtered or grouped."
        raise InputError(cause, "Replay the logs, or save them with `by=` and `every=`.")

    saved = state._grouping
    if asked is not None and not drops_groups:
        if not saved.names:
            # Groups that were made in Python have no names. This merge gives them the query's.
            state.merge(GroupedPR._grouped_by(replace(asked, ranges=()), state._group_template))
        if _is_same_grouping(asked, state._grouping):
            return state

    if asked is None:
        grouping = saved
        by_places = list(range(len(saved.by)))
    else:
        grouping = asked
        by_places = list(_places_in_key(saved, by_role(GROUP, asked.by)).values())

    keys = [parts_of(key) for key in state]
    if needs_where:
        keys = _keys_that_pass(keys, saved, query)
    start, end = _asked_times(state, saved, query)
    if query.has_time_limits:
        keys = [key for key in keys if _has_no_time(key) or _starts_within(key, start, end)]
    result = state._regrouped(grouping, _new_keys(keys, by_places, saved, asked))

    where = query.log.filter.where if needs_where else ()
    narrowed_records = [
        _narrowed_record(record, where, query.canonical_terms, start, end)
        for record in scan_records
    ]
    result.origin = replace(
        state.origin,
        scan_records=tuple(narrowed_records),
        traffic=_narrowed_traffic(state, keys, saved, grouping),
        times=state.origin.times.within(start, end),
    )
    result._decide_design()
    return result


def end_of_last_period(state: Accumulator, query: Query) -> float | None:
    """Return the time that the query's durations, such as `since="28d"`, count back from.

    It is in epoch seconds. It is None if the query has no such duration, or no row has a time.
    """
    if not query.counts_back or not isinstance(state, GroupedPR) or len(state) == 0:
        return None
    periods = _periods_of(state._grouping)
    last_start = max(_period_starts(state), default=None)
    if last_start is None:
        return None
    refuse_future(last_start.timestamp(), periods.zone)
    return periods.end(last_start)


# Which groups are kept.


def _were_read_with(scan_records: list[ScanRecord], terms: tuple[str, ...]) -> bool:
    """Say whether a state's logs were all filtered by these terms, so no row can fail them."""
    if not scan_records:
        return False
    return all(set(terms) <= set(record.terms) for record in scan_records)


def _keys_that_pass(keys: list[_KeyParts], saved: Grouping, query: Query) -> list[_KeyParts]:
    """Return the keys that pass the query's `where`.

    The keys are laid out as a batch of text with a row for each key, so that the condition means
    what it would mean for a CSV file.
    """
    names = query.where.columns
    context = ReadContext("The state", ReadRequest(names), Log(()))
    context.names = names
    context.unit = "group"  # An error then names a group, where it would name a line.
    columns = {}
    for role, place in _places_in_key(saved, names).items():
        texts = [None if key[place] is None else key_text(key[place]) for key in keys]
        columns[role] = pa.array(texts, "string")
    raw_batch = context.raw_batch(columns, range(1, len(keys) + 1))
    with raw_batch.locating():
        passes = query.where.condition.holds(raw_batch, np.ones(len(keys), bool))
    return [keys[place] for place in np.flatnonzero(passes)]


def _asked_times(state: Accumulator, saved: Grouping, query: Query) -> tuple[float, float]:
    """Return the query's start and end in epoch seconds, or raise if either splits a period."""
    if not query.has_time_limits:
        return -math.inf, math.inf
    periods = _periods_of(saved)
    latest = end_of_last_period(state, query)
    if latest is None:
        latest = -math.inf
    start, end = query.time_range_given_latest(latest, periods.zone)
    for time in filter(math.isfinite, (start, end)):
        if periods.start(math.floor(time), local=False).timestamp() != time:
            raise InputError(
                f"{time_text(time, periods.zone)} lies inside one of the state's periods of "
                f"{saved.every}, whose rows cannot be told apart.",
                "Give the start of a period, or replay the logs.",
            )
    if start >= end:
        raise InputError(
            "The start of the rows to read is not before their end.",
            "Give an earlier `since=` or a later `until=`.",
        )
    return start, end


def _has_no_time(key: Key) -> bool:
    """Say whether a key is that of the rows which were skipped for having no time."""
    return parts_of(key)[-1] is None


def _starts_within(key: Key, start: float, end: float) -> bool:
    """Say whether a key's period starts at or after `start`, and before `end`."""
    return start <= period_of(key).timestamp() < end


def _period_starts(keys: Iterable[Key]) -> set[datetime]:
    """Return the starts of the periods of some keys."""
    return {period_of(key) for key in keys if not _has_no_time(key)}


def _periods_of(grouping: Grouping) -> Periods:
    """Return a grouping's periods, or raise if it has none."""
    if grouping.every is None:
        cause = "The state was saved without periods, so its rows have no times."
        raise InputError(cause, "Replay the logs, or save them with `time=` and `every=`.")
    return Periods.of(grouping.every, as_zone(grouping.timezone))


# The keys that the kept groups get.


def _is_same_grouping(asked: Grouping, saved: Grouping) -> bool:
    """Say whether two groupings give the same keys. The case of a name does not matter."""
    if asked.has_queries != saved.has_queries or asked.ranges != saved.ranges:
        return False
    return [name.casefold() for name in asked.names] == [name.casefold() for name in saved.names]


def _places_in_key(saved: Grouping, names: Roles) -> dict[Role, int]:
    """Return the place of each named column among the parts of a saved key."""
    try:
        columns = Schema([(name,) for name in saved.by]).resolve(names, "The state")
    except ColumnError:
        raise InputError(
            f"The state has groups by {listed(saved.names) or 'nothing that is named'}, "
            f"and so cannot be filtered or grouped by {listed(names.values())}.",
            "Replay the logs, or save them with those columns in `by=`.",
        ) from None
    return {role: column.position for role, column in columns.items()}


def _new_keys(
    keys: list[_KeyParts], by_places: list[int], saved: Grouping, asked: Grouping | None
) -> dict[Key, Key]:
    """Map each saved key to its new key. Groups that get the same new key are to be merged.

    `by_places` has the place in a saved key of each column of the new key. If no grouping is
    `asked`, the keys keep the saved grouping.
    """
    grouping = asked or saved
    longer_starts = _longer_period_starts(keys, saved, grouping) if grouping.every else {}
    range_names: dict[int, dict[Key, Key]] = {place: {} for place in by_places}
    if asked is not None:
        range_names = {place: _range_names(keys, place, saved, asked) for place in by_places}

    new_keys = {}
    for key in keys:
        # A part whose column is not cut into ranges stays as it is.
        parts = [range_names[place].get(key[place], key[place]) for place in by_places]
        if grouping.every:
            parts.append(None if _has_no_time(key) else longer_starts[period_of(key)])
        new_keys[key_of(key)] = key_of(parts)
    return new_keys


def _range_names(
    keys: list[_KeyParts], place: int, saved: Grouping, asked: Grouping
) -> dict[Key, Key]:
    """Map each value at one place in the keys to the name of the asked range that it lies in.

    A value is a number, or the name of a narrower range. The result is empty if the query does not
    cut this column into ranges.
    """
    column = saved.by[place]
    saved_ranges = saved.ranges_of(column)
    asked_ranges = asked.ranges_of(column)
    if asked_ranges is None:
        return {}
    if saved_ranges is not None:
        splits_a_saved_range = not set(asked_ranges.edges or ()) <= set(saved_ranges.edges or ())
        if splits_a_saved_range:
            asked.require_ranges_of(saved, "The state")  # This raises, and names the saved edges.

    values = list({key[place] for key in keys} - {None})
    lowest_number_of = start_of_range if saved_ranges else float
    try:
        lowest_numbers = [lowest_number_of(str(value)) for value in values]
    except ValueError:
        cause = f"The state's groups by {shown(column)} are not all numbers, and have no ranges."
        raise InputError(cause, "Leave out `bins=`.") from None
    names = asked_ranges.keys
    range_places = asked_ranges.places_of(np.array(lowest_numbers, np.float64)).tolist()
    return {value: names[index] for value, index in zip(values, range_places, strict=True)}


def _longer_period_starts(
    keys: list[_KeyParts], saved: Grouping, asked: Grouping
) -> dict[datetime, datetime]:
    """Map the start of each saved period to the start of the asked period that it lies in.

    This raises if a saved period, such as a week, lies in two asked periods, such as months.
    """
    saved_periods = _periods_of(saved)
    asked_periods = _periods_of(asked)
    longer_starts = {}
    for start in _period_starts(keys):
        first_second = int(start.timestamp())
        last_second = int(saved_periods.end(start) - 1)
        period_of_first = asked_periods.start(first_second, local=False)
        period_of_last = asked_periods.start(last_second, local=False)
        if period_of_first.timestamp() != period_of_last.timestamp():
            raise InputError(
                f"The state's periods of {saved.every} in {saved.timezone} do not add up to "
                f"periods of {shown(asked.every)} in {asked.timezone}.",
                "Give a period that is a whole number of them, or replay the logs.",
            )
        longer_starts[start] = time_as_key(period_of_first)
    return longer_starts


# The origin of the kept rows.


def _narrowed_traffic(
    state: GroupedPR, kept_keys: list[_KeyParts], saved: Grouping, asked: Grouping
) -> Traffic:
    """Return how the kept rows are spread within the periods that were asked for."""
    if not kept_keys or not asked.every:
        return Traffic()
    has_same_periods = asked.names[-1] == saved.names[-1]  # The last name is that of the periods.
    if has_same_periods:
        all_starts = {start.timestamp() for start in _period_starts(state)}
        kept_starts = {start.timestamp() for start in _period_starts(kept_keys)}
        return state.origin.traffic.narrowed_to(kept_starts, period_count=len(all_starts))

    # The periods are longer than the saved ones. Each saved period's rows are put at its start.
    periods = _periods_of(asked)
    traffic = Traffic()
    for key in kept_keys:
        if _has_no_time(key):
            continue
        saved_start = period_of(key).timestamp()
        longer_start = periods.start(int(saved_start), local=False).timestamp()
        phase = int(periods.phases(np.array(saved_start - longer_start)))
        moment = Moment(longer_start, phase=phase)
        rows_by_phase = (0,) * phase + (state[key_of(key)].rows,)
        traffic = traffic.plus(Traffic(first=moment, last=moment, rows=rows_by_phase))
    return traffic


def _narrowed_record(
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
