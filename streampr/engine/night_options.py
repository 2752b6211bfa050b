"""Holding a night's options to those of its history, so that the whole equals one run."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from streampr.accumulators.base import Accumulator
from streampr.accumulators.origin import Intake
from streampr.columns.labelling import DEFAULT_COLUMN
from streampr.columns.periods import as_zone
from streampr.engine.filters import time_text
from streampr.engine.intakes import LABELS_FROM, described_options
from streampr.engine.query import Query
from streampr.inputs.errors import InputError, shown
from streampr.sources.log import Log

_FOUND_BY_NAME = "score", "label"
START_AGAIN = "replay all the logs into a new state."


def with_meaning(intake: Intake) -> Intake:
    """Return an intake whose terms are in today's spelling, whichever release wrote them."""
    if not (intake.is_partial and intake.where):
        return intake
    log = Log((), where=list(intake.where), timezone=intake.options.get("timezone"))
    return replace(intake, terms=Query(log).meaning)


def continued_intake(history: Accumulator, query: Query, found: Mapping[str, str]) -> Intake | None:
    """Return the rows of the history that were read as the query would, or raise if none were.

    Args:
        history: It gives None if none of its rows came from a log.
        query: That of the night.
        found: The columns that have been found by their customary names.
    """
    tonight, refusal = {**found, **described_options(query.log)}, None
    for intake in map(with_meaning, history.origin.intakes):
        refusal = next(_differences(intake, tonight, query, history), None)
        if refusal is None:
            return intake
    if refusal is not None:
        raise refusal
    return None


def _differences(
    intake: Intake, tonight: Mapping[str, str], query: Query, history: Accumulator
) -> Iterator[InputError]:
    # Format 1 recorded nothing but the column of scores.
    knows_only_score = intake.is_partial and intake.options.keys() <= {"score"} and not intake.files
    for name in ["score"] if knows_only_score else sorted({*intake.options, *tonight}):
        earlier, later = intake.options.get(name), tonight.get(name)
        if not _goes_on(name, earlier, later, intake, history):
            yield _other_option(name, earlier, later)
    if knows_only_score:
        return
    if intake.terms != query.meaning and intake.where:
        where = shown(" and ".join(intake.where))
        yield _refusal(f"The history was read with the filter {where}.", "Give the same `where=`")
    elif intake.terms != query.meaning:
        yield _refusal("The history was read with no filter.", "Leave out `where=`")
    yield from _other_times(intake, query)


def _goes_on(
    name: str, earlier: str | None, later: str | None, intake: Intake, history: Accumulator
) -> bool:
    """Say whether the earlier rows would have counted the same under the later option."""
    if _meaning(name, earlier) == _meaning(name, later):
        return True
    if name in _FOUND_BY_NAME:  # One that is not named is compared once it has been found.
        return earlier is None or later is None
    if name == "timezone":
        return "time" not in intake.options
    if name == LABELS_FROM:
        return intake.is_partial and earlier is None
    if name == "unlabelled" and later == "negative":
        return earlier is None and not history.has_labelling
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


def _other_times(intake: Intake, query: Query) -> Iterator[InputError]:
    """A history has one start, and its end can only move on."""
    since = -math.inf if query.since is None else query.since
    if since != intake.start and math.isinf(intake.start):
        cause = "The history was read from the start of its logs."
        yield _refusal(cause, "Leave out `since=` and filter the state afterwards")
    elif since != intake.start:
        start = time_text(intake.start, query.zone)
        yield _refusal(f"The history was read since {start}.", f'Give `since="{start}"`')
    end = query.fixed_times[1]
    if isinstance(query.now, float):
        end = min(end, math.nextafter(query.now - query.waiting, math.inf))
    last = max((file.rows.last for file in intake.files if file.rows.has_times), default=-math.inf)
    if last >= end:
        cause = f"The history has already counted rows up to {time_text(last, query.zone)}."
        yield _refusal(cause, "Give a later `until=` or `as_of=`")


def _refusal(cause: str, remedy: str) -> InputError:
    return InputError(cause, f"{remedy}, or {START_AGAIN}")
