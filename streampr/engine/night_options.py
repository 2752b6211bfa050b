"""Holding a night's options to those of its history, so that the whole equals one run."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from streampr.accumulators.base import Accumulator
from streampr.accumulators.origin import ScanRecord
from streampr.columns.labelling import DEFAULT_COLUMN
from streampr.columns.periods import as_zone
from streampr.engine.filters import time_text
from streampr.engine.query import Query
from streampr.engine.scan_records import LABELS_FROM, described_options
from streampr.inputs.errors import InputError, shown
from streampr.sources.log import Log

_FOUND_BY_NAME = "score", "label"
START_AGAIN = "replay all the logs into a new state."


def with_meaning(scan_record: ScanRecord) -> ScanRecord:
    """Return a scan record whose terms are in today's spelling, whichever release wrote them."""
    if not (scan_record.is_partial and scan_record.where):
        return scan_record
    log = Log((), where=list(scan_record.where), timezone=scan_record.options.get("timezone"))
    return replace(scan_record, terms=Query(log).meaning)


def continued_scan_record(
    history: Accumulator, query: Query, found: Mapping[str, str]
) -> ScanRecord | None:
    """Return the rows of the history that were read as the query would, or raise if none were.

    Args:
        history: It gives None if none of its rows came from a log.
        query: That of the night.
        found: The columns that have been found by their customary names.
    """
    tonight, refusal = {**found, **described_options(query.log)}, None
    for scan_record in map(with_meaning, history.origin.scan_records):
        refusal = next(_differences(scan_record, tonight, query, history), None)
        if refusal is None:
            return scan_record
    if refusal is not None:
        raise refusal
    return None


def _differences(
    scan_record: ScanRecord, tonight: Mapping[str, str], query: Query, history: Accumulator
) -> Iterator[InputError]:
    # Format 1 recorded nothing but the column of scores.
    knows_only_score = (
        scan_record.is_partial and scan_record.options.keys() <= {"score"} and not scan_record.files
    )
    for name in ["score"] if knows_only_score else sorted({*scan_record.options, *tonight}):
        earlier, later = scan_record.options.get(name), tonight.get(name)
        if not _goes_on(name, earlier, later, scan_record, history):
            yield _other_option(name, earlier, later)
    if knows_only_score:
        return
    if scan_record.terms != query.meaning and scan_record.where:
        where = shown(" and ".join(scan_record.where))
        yield _refusal(f"The history was read with the filter {where}.", "Give the same `where=`")
    elif scan_record.terms != query.meaning:
        yield _refusal("The history was read with no filter.", "Leave out `where=`")
    yield from _other_times(scan_record, query)


def _goes_on(
    name: str, earlier: str | None, later: str | None, scan_record: ScanRecord, history: Accumulator
) -> bool:
    """Say whether the earlier rows would have counted the same under the later option."""
    if _meaning(name, earlier) == _meaning(name, later):
        return True
    if name in _FOUND_BY_NAME:  # One that is not named is compared once it has been found.
        return earlier is None or later is None
    if name == "timezone":
        return "time" not in scan_record.options
    if name == LABELS_FROM:
        return scan_record.is_partial and earlier is None
    if name == "unlabelled" and later == "negative":
        return earlier is None and not history._has_labelling
    if name == "unlabelled":  # The state has kept those rows, unless they were skipped.
        return later is not None and earlier in (None, "estimate")
    if earlier is not None:
        return False
    # These only say what to do with rows of a kind that the history has not met.
    if name == "maturity":
        return _meaning(name, later) == 0
    if name == "unmatched":
        return later == "skip"
    return name in ("time", "missing")


def _meaning(name: str, value: str | None) -> object:
    if name == "timezone":
        return str(as_zone(value))
    if name == "sampling_probability":
        value = value or DEFAULT_COLUMN
    if name == "maturity" and value is not None:
        with suppress(ValueError):
            return float(value)
        with suppress(InputError):
            return Query(Log((), maturity=value)).waiting
    return value and value.casefold()


def _other_option(name: str, earlier: str | None, later: str | None) -> InputError:
    if name == LABELS_FROM and earlier is None:
        return _refusal("The history's labels were in its own logs.", f"Leave out `{later}=`")
    if name == LABELS_FROM:
        return _refusal(f"The history was joined to a log of {earlier}.", f"Give `{earlier}=`")
    before, now = _words(name, earlier), _words(name, later)
    cause = f"The history was read with {before}, and these logs with {now}."
    if earlier is None:
        return _refusal(cause, f"Leave out `{name}=`")
    value = earlier if earlier == "True" else f'"{earlier}"'
    return _refusal(cause, f"Give `{name}={value}`")


def _words(name: str, value: str | None) -> str:
    option = name.replace("_", " ")
    return f"no {option}" if value is None else f"the {option} {shown(value)}"


def _other_times(scan_record: ScanRecord, query: Query) -> Iterator[InputError]:
    """A history has one start, and its end can only move on."""
    since = -math.inf if query.since is None else query.since
    if since != scan_record.start and math.isinf(scan_record.start):
        cause = "The history was read from the start of its logs."
        yield _refusal(cause, "Leave out `since=` and filter the state afterwards")
    elif since != scan_record.start:
        start = time_text(scan_record.start, query.zone)
        yield _refusal(f"The history was read since {start}.", f'Give `since="{start}"`')
    end = query.fixed_times[1]
    if isinstance(query.now, float):
        end = min(end, math.nextafter(query.now - query.waiting, math.inf))
    last = max(
        (file.rows.last for file in scan_record.files if file.rows.has_times), default=-math.inf
    )
    if last >= end:
        cause = f"The history has already counted rows up to {time_text(last, query.zone)}."
        yield _refusal(cause, "Give a later `until=` or `as_of=`")


def _refusal(cause: str, remedy: str) -> InputError:
    return InputError(cause, f"{remedy}, or {START_AGAIN}")
