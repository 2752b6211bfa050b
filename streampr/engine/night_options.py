"""Holding a night's options to those of its history, so that the whole equals one run.

`nights.py` calls this, and says what a history and a night are. A history keeps the options of its
rows as text, in its scan records. A night *continues* a record if the record's rows would have
counted the same under the night's options. docs/reference/histories.md has the rules.
"""

import math
from collections.abc import Mapping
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

_FOUND_BY_CUSTOMARY_NAME = "score", "label"
"""The options whose columns a scan finds by itself if the user does not name them."""
START_AGAIN = "replay all the logs into a new state."
"""The end of a remedy, for every night that is refused."""


def with_current_terms(scan_record: ScanRecord) -> ScanRecord:
    """Return a scan record with its filter's terms as this release spells them.

    The terms of a record that an earlier release began are made anew from the typed conditions.
    """
    if not scan_record.is_partial or not scan_record.where:
        return scan_record
    log = Log((), where=list(scan_record.where), timezone=scan_record.options.get("timezone"))
    return replace(scan_record, terms=Query(log).canonical_terms)


def continued_scan_record(
    history: Accumulator, query: Query, found_columns: Mapping[str, str]
) -> ScanRecord | None:
    """Return the history's first scan record that a night can continue, or raise if it has none.

    Args:
        history: The rows so far. If none of them came from a log, the result is None.
        query: Tonight's query.
        found_columns: The columns that have been found by their customary names, by option.
    """
    options = {**found_columns, **described_options(query.log)}
    refusal = None
    for scan_record in map(with_current_terms, history.origin.scan_records):
        refusal = _first_difference(scan_record, options, query, history)
        if refusal is None:
            return scan_record
    if refusal is not None:
        raise refusal
    return None


def _first_difference(
    scan_record: ScanRecord, options: Mapping[str, str], query: Query, history: Accumulator
) -> InputError | None:
    """Return the error for the first way in which a night departs from a scan record, if any."""
    # Format 1 recorded nothing but the column of scores.
    knows_only_score = (
        scan_record.is_partial and scan_record.options.keys() <= {"score"} and not scan_record.files
    )
    names = ["score"] if knows_only_score else sorted({*scan_record.options, *options})
    for name in names:
        earlier = scan_record.options.get(name)
        later = options.get(name)
        if not _may_follow(name, earlier, later, scan_record, history):
            return _option_error(name, earlier, later)
    if knows_only_score:
        return None
    return (
        _error_if_other_filter(scan_record, query)
        or _error_if_other_start(scan_record, query)
        or _error_if_earlier_end(scan_record, query)
    )


def _may_follow(
    name: str, earlier: str | None, later: str | None, scan_record: ScanRecord, history: Accumulator
) -> bool:
    """Say whether the history's rows would have counted the same under an option's later value.

    A value is None if the option was not given.
    """
    if _comparable(name, earlier) == _comparable(name, later):
        return True
    if name in _FOUND_BY_CUSTOMARY_NAME:
        # A column that is not named is compared later, once the scan has found it.
        return earlier is None or later is None
    if name == "timezone":
        return "time" not in scan_record.options
    if name == LABELS_FROM:  # An earlier release did not record it.
        return scan_record.is_partial and earlier is None
    if name == "unlabelled" and later == "negative":
        return earlier is None and not history._has_labelling
    if name == "unlabelled":  # The state has kept the unlabelled rows, unless they were skipped.
        return later is not None and earlier in (None, "estimate")

    # Any other option can only be added, and only with a value that would have changed nothing.
    # Most of these say what to do with rows of a kind that the history has not met.
    if earlier is not None:
        return False
    if name == "maturity":
        return _comparable(name, later) == 0
    if name == "unmatched":
        return later == "skip"
    return name in ("time", "missing")


def _comparable(name: str, value: str | None) -> str | float | None:
    """Return an option's value in a form that is equal for equal meanings, as 24h and 1d."""
    if name == "timezone":
        return str(as_zone(value))
    if name == "sampling_probability":
        value = value or DEFAULT_COLUMN
    if value is None:
        return None
    if name == "maturity":
        with suppress(ValueError):
            return float(value)  # A bare number is in seconds.
        with suppress(InputError):
            return Query(Log((), maturity=value)).maturity
    return value.casefold()


def _option_error(name: str, earlier: str | None, later: str | None) -> InputError:
    """Return the error for an option whose value differs from the history's."""
    if name == LABELS_FROM and earlier is None:
        return _refusal("The history's labels were in its own logs.", f"Leave out `{later}=`")
    if name == LABELS_FROM:
        return _refusal(f"The history was joined to a log of {earlier}.", f"Give `{earlier}=`")
    cause = (
        f"The history was read with {_option_in_words(name, earlier)}, "
        f"and these logs with {_option_in_words(name, later)}."
    )
    if earlier is None:
        return _refusal(cause, f"Leave out `{name}=`")
    python_value = earlier if earlier == "True" else f'"{earlier}"'
    return _refusal(cause, f"Give `{name}={python_value}`")


def _option_in_words(name: str, value: str | None) -> str:
    """Return an option and its value as a phrase of a message.

    >>> _option_in_words("label_time", None), _option_in_words("weight", "w")
    ('no label time', 'the weight "w"')
    """
    option = name.replace("_", " ")
    return f"no {option}" if value is None else f"the {option} {shown(value)}"


def _error_if_other_filter(scan_record: ScanRecord, query: Query) -> InputError | None:
    """Return an error unless the night's `where` means the same as the history's."""
    if scan_record.terms == query.canonical_terms:
        return None
    if not scan_record.where:
        return _refusal("The history was read with no filter.", "Leave out `where=`")
    where = shown(" and ".join(scan_record.where))
    return _refusal(f"The history was read with the filter {where}.", "Give the same `where=`")


def _error_if_other_start(scan_record: ScanRecord, query: Query) -> InputError | None:
    """Return an error unless the night starts at the history's start. A duration never does."""
    since = -math.inf if query.since is None else query.since
    if since == scan_record.start:
        return None
    if math.isinf(scan_record.start):
        cause = "The history was read from the start of its logs."
        return _refusal(cause, "Leave out `since=` and filter the state afterwards")
    start = time_text(scan_record.start, query.zone)
    return _refusal(f"The history was read since {start}.", f'Give `since="{start}"`')


def _error_if_earlier_end(scan_record: ScanRecord, query: Query) -> InputError | None:
    """Return an error if the night would leave out a row that the history has already counted."""
    _, end = query.fixed_times
    if isinstance(query.as_of, float):
        # A row of exactly this time is mature, and `end` is the first time that is left out.
        last_mature_time = query.as_of - query.maturity
        end = min(end, math.nextafter(last_mature_time, math.inf))
    last_times = [file.rows.last for file in scan_record.files if file.rows.has_times]
    last_counted = max(last_times, default=-math.inf)
    if last_counted < end:
        return None
    cause = f"The history has already counted rows up to {time_text(last_counted, query.zone)}."
    return _refusal(cause, "Give a later `until=` or `as_of=`")


def _refusal(cause: str, remedy: str) -> InputError:
    """Return an error that offers a remedy, given without its full stop, or else a new start."""
    return InputError(cause, f"{remedy}, or {START_AGAIN}")
