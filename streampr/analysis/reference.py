"""The reference of an estimate: labelled rows to learn from, which may lack the log's columns."""

from collections.abc import Sequence

from streampr.engine.query import Query
from streampr.engine.scan import scanning
from streampr.inputs.errors import InputError, listed
from streampr.inputs.roles import GROUP
from streampr.notes import note
from streampr.options import LogOptions, Scope, options_in
from streampr.sources.log import Log, given_among


def query_for(reference: Query, query: Query) -> Query:
    """Return how to read a reference: as the log is read, as far as it has the columns for that.

    A reference that is a `Log` has the last word.
    """
    log = query.log
    # The times in a log of labels say nothing of this one.
    is_timed = log.columns.label_time is not None and not query.labels
    times = [str(log.columns.time), str(log.columns.label_time)] if is_timed else []
    if lacking := _lacking(reference, [*log.groups.by, *query.where.columns.values(), *times]):
        note(f"The reference has no column {listed(lacking)}, and is not split or filtered by it.")

    by = [name for name in log.groups.by if name not in lacking]
    where = [term for term in query.where.terms if not _names_any(term, lacking)]
    fitted = LogOptions(by=by, where=where or None)
    probability = log.columns.sampling_probability
    if probability is not None and not _lacking(reference, [probability]):
        fitted |= LogOptions(sampling_probability=probability)
    has_times = is_timed and set(times).isdisjoint(lacking)
    if has_times:  # A reference is a log whose labels have all come.
        fitted |= LogOptions(time=log.columns.time, label_time=log.columns.label_time, maturity=0)
    if where or has_times:
        fitted |= LogOptions(timezone=log.groups.timezone)
    shared = given_among(log, options_in(Scope.REFERENCE))
    # Only the log's own ranges can be matched with its groups.
    options = {**shared, **fitted, **reference.log.given, "bins": log.groups.bins or None}
    return _with_days(reference.with_options(options), query)


def _with_days(reference: Query, query: Query) -> Query:
    """Return a reference that is read with the log's column of times too, if it has that column."""
    time = query.log.columns.time
    if time is None or reference.log.columns.time is not None:
        return reference
    if _has_column(reference, time) is not True:
        return reference
    timezone = reference.log.groups.timezone or query.log.groups.timezone
    timed = reference.but(time=time, timezone=timezone)
    # A reference is a log whose labels have all come.
    return timed.but(maturity=0) if timed.lacks_maturity else timed


def _lacking(reference: Query, names: Sequence[str]) -> list[str]:
    """Return the columns that a log lacks. One that can be read only once must have them all."""
    return [name for name in dict.fromkeys(names) if _has_column(reference, name) is False]


def _has_column(reference: Query, name: str) -> bool | None:
    """It is None for a log that can be read only once, as a look would use up its rows."""
    with scanning(reference.without(reference.log.given)) as scan:
        if scan.why_one_pass:
            return None
        try:
            scan.peek({GROUP: name})
        except InputError:  # Any other fault is raised when the rows are read.
            return False
    return True


def _names_any(term: str, columns: Sequence[str]) -> bool:
    return not set(columns).isdisjoint(Query(Log((), where=term)).where.columns.values())
