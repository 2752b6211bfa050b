"""The reference of an estimate: labelled rows to learn from, which may lack the log's columns."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from streampr.engine.query import Query
from streampr.engine.scan import scanning
from streampr.inputs.errors import InputError, listed

_notes = logging.getLogger("streampr")


def query_for(reference: object, query: Query) -> Query:
    """Return how to read a reference: as the log is read, as far as it has the columns for that."""
    by = query.grouping.by if query.grouping else ()
    times = [str(query.time), str(query.label_time)] if query.label_time is not None else []
    times = times if query.id is None else []  # Those of a log of labels say nothing of this one.
    lacking = _lacking(reference, [*by, *query.condition[1].values(), *times])
    if lacking:
        _notes.info(
            "The reference has no column %s, so it is not split or filtered by that.",
            listed(lacking),
        )
    shared = "label", "score", "weight", "threads", "memory", "client"
    own = Query(
        reference,
        by=[name for name in by if name not in lacking],
        where=_without(query, lacking),
        **{name: getattr(query, name) for name in shared},
    )
    if times and not set(times) & set(lacking):
        own = replace(own, time=times[0], label_time=times[1], unlabelled=query.unlabelled)
    return replace(own, timezone=query.timezone if own.time or own.where else None)


def _lacking(source: object, names: Sequence[str]) -> list[str]:
    """Return the columns that a log lacks. One that can be read only once must have them all."""
    lacking = []
    for name in () if isinstance(source, Iterator) else dict.fromkeys(names):
        with scanning(Query(source)) as scan:
            try:
                if not scan.why_one_pass:
                    scan.peek({"group[0]": name})
            except InputError:  # Any other fault is raised when the rows are read.
                lacking.append(name)
    return lacking


def _without(query: Query, columns: Sequence[str]) -> str | Sequence[str] | None:
    """Return the filter less those of its terms, joined by `and`, that name these columns."""
    if not query.where or not columns:
        return query.where
    import sqlglot  # Here, as it is slow to import.

    texts = [query.where] if isinstance(query.where, str) else query.where
    terms: list[Any] = list(map(sqlglot.parse_one, texts))
    kept = []
    while terms:
        if isinstance(term := terms.pop().unnest(), sqlglot.exp.And):
            terms += [term.right, term.left]
        elif set(columns).isdisjoint(replace(query, where=term.sql()).condition[1].values()):
            kept.append(term.sql())
    return kept or None
