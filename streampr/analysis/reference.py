"""The reference of an estimate: labelled rows to learn from, which may lack the log's columns.

`estimation.py` calls this when `reference=` is a log and not a state, to settle how it is read.
"""

from collections.abc import Sequence

from streampr.engine.query import Query
from streampr.engine.scan import scanning
from streampr.inputs.errors import InputError, listed
from streampr.inputs.roles import GROUP
from streampr.notes import note
from streampr.options import LogOptions, Scope, options_in
from streampr.sources.log import Log, given_among


def fit_reference_to_log(reference: Query, query: Query) -> Query:
    """Return a reference that is read as the query's log is, as far as it has the columns for that.

    The options of a reference that was given as a `Log` come first, except for `bins`.
    """
    log = query.log
    # If the labels are in another log, `label_time` names a column of that log and not of this one.
    has_own_label_times = log.columns.label_time is not None and not query.label_partitions
    time_columns = []
    if has_own_label_times:
        time_columns = [str(log.columns.time), str(log.columns.label_time)]
    wanted = [*log.groups.by, *query.where.columns.values(), *time_columns]
    lacking = _lacking_columns(reference, wanted)
    if lacking:
        note(f"The reference has no column {listed(lacking)}, and is not split or filtered by it.")

    by = [name for name in log.groups.by if name not in lacking]
    where = [term for term in query.where.terms if not _mentions_any(term, lacking)]
    fitted = LogOptions(by=by, where=where or None)
    probability = log.columns.sampling_probability
    if probability is not None and not _lacking_columns(reference, [probability]):
        fitted |= LogOptions(sampling_probability=probability)
    can_learn_delays = has_own_label_times and set(time_columns).isdisjoint(lacking)
    if can_learn_delays:  # The maturity is 0, as a reference is a log whose labels have all come.
        fitted |= LogOptions(time=log.columns.time, label_time=log.columns.label_time, maturity=0)
    if where or can_learn_delays:
        fitted |= LogOptions(timezone=log.groups.timezone)

    shared = given_among(log, options_in(Scope.REFERENCE))
    options = {**shared, **fitted, **reference.log.given}
    options["bins"] = log.groups.bins or None  # Only the log's own ranges can match its groups.
    return _with_time_column(reference.with_options(options), query)


def _with_time_column(reference: Query, query: Query) -> Query:
    """Return a reference that is read with the log's column of times too, if it surely has it.

    The times let the intervals allow for the scatter between the reference's days.
    """
    time = query.log.columns.time
    if time is None or reference.log.columns.time is not None:
        return reference
    if _has_column(reference, time) is not True:
        return reference
    timezone = reference.log.groups.timezone or query.log.groups.timezone
    timed = reference.but(time=time, timezone=timezone)
    # A reference is a log whose labels have all come.
    return timed.but(maturity=0) if timed.lacks_maturity else timed


def _lacking_columns(reference: Query, names: Sequence[str]) -> list[str]:
    """Return the named columns that a reference surely lacks, each once.

    A reference that can be read only once is taken to have them all.
    """
    return [name for name in dict.fromkeys(names) if _has_column(reference, name) is False]


def _has_column(reference: Query, name: str) -> bool | None:
    """Say whether a reference has a column.

    The answer is None if the reference can be read only once, as a look would use up its rows.
    """
    without_options = reference.without(reference.log.given)
    with scanning(without_options) as scan:
        if scan.why_one_pass:
            return None
        try:
            scan.peek({GROUP: name})
        except InputError:  # Any other fault is raised when the rows are read.
            return False
    return True


def _mentions_any(term: str, columns: Sequence[str]) -> bool:
    """Say whether a term of `where` uses any of some columns."""
    used_columns = Query(Log((), where=term)).where.columns.values()
    return not set(columns).isdisjoint(used_columns)
