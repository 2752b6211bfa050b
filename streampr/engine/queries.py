"""Joining the labels of rankings, in which an item is relevant to one query and not to another."""

from streampr.engine.query import Query
from streampr.inputs.errors import InputError, shown
from streampr.notes import note
from streampr.sources.reading import has_column
from streampr.sources.schema import folded


def with_query_in_id(query: Query) -> Query:
    """Return a query that joins by the column of queries too, if the labels have that column."""
    column = query.log.groups.query
    if column is None or not query.log.label_source.id or not query.labels:
        return query
    in_predictions, _ = query.id_columns
    if folded(column) in (folded(name or "") for name in in_predictions.values()):
        return query
    if not query.labels[0].can_be_read_again:
        cause = "The id lacks the column of queries, and labels from a pipe cannot be looked at."
        raise InputError(cause, "Add that column to `id=`, or give the labels as a file.")
    if not has_column(query.labels[0], column):
        return query
    note(f"The labels name their queries, so column {shown(column)} is part of the id.")
    return query.but(id=[column, *query.log.label_source.id])
