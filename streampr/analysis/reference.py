"""The reference of an estimate: labelled rows to learn from, which may lack the log's columns."""

from collections.abc import Sequence
from typing import Any

from streampr.engine.query import Query
from streampr.engine.scan import scanning
from streampr.inputs.errors import InputError, listed
from streampr.inputs.roles import GROUP
from streampr.notes import note
from streampr.sources.log import Log

_SHARED = (
    *("label", "score", "weight", "units", "pos_label", "ignore_label", "lower_is_positive"),
    *("negative_rate", "histogram", "resolution", "threads", "memory", "client", "unlabelled"),
)


def query_for(reference: Query, query: Query) -> Query:
    """Return how to read a reference: as the log is read, as far as it has the columns for that.

    A reference that is a `Log` has the last word.
    """
    by, options = query.grouping.by if query.grouping else (), query.options
    # The times in a log of labels say nothing of this one.
    is_timed = options["label_time"] is not None and not query.labels
    times = [str(options["time"]), str(options["label_time"])] if is_timed else []
    if lacking := _lacking(reference, [*by, *query.condition[1].values(), *times]):
        note(f"The reference has no column {listed(lacking)}, and is not split or filtered by it.")
    own: dict[str, Any] = {name: options.get(name) for name in _SHARED}
    named = options["sampling_probability"]
    if named is not None and not _lacking(reference, [str(named)]):
        own["sampling_probability"] = named
    own["by"] = [name for name in by if name not in lacking]
    own["where"] = [term for term in query.terms if not _names_any(term, lacking)] or None
    if times and not set(times) & set(lacking):
        own |= {"time": times[0], "label_time": times[1]}
        own["maturity"] = 0  # A reference is a log whose labels have all come.
    own["timezone"] = options["timezone"] if own["where"] or "time" in own else None
    return reference.with_options(own | reference.log.given)


def _lacking(reference: Query, names: Sequence[str]) -> list[str]:
    """Return the columns that a log lacks. One that can be read only once must have them all."""
    plain = reference.without(reference.log.given)
    lacking = []
    for name in dict.fromkeys(names):
        with scanning(plain) as scan:
            try:
                if not scan.why_one_pass:
                    scan.peek({GROUP: name})
            except InputError:  # Any other fault is raised when the rows are read.
                lacking.append(name)
    return lacking


def _names_any(term: str, columns: Sequence[str]) -> bool:
    return not set(columns).isdisjoint(Query(Log((), where=term)).condition[1].values())
