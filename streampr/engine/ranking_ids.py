"""Adds a ranking's column of search queries to the id that its labels are joined by.

An item may be relevant to one search query and not to another, so the item's id alone does not
identify a label. `replay.py` and `analysis/models.py` call this before they scan.
"""

from streampr.engine.query import Query
from streampr.inputs.errors import InputError, shown
from streampr.notes import note
from streampr.sources.reading import has_column
from streampr.sources.schema import folded


def with_query_in_id(query: Query) -> Query:
    """Return a query whose id includes the column of search queries, if the labels have it.

    The query is returned as it is unless it is a ranking whose labels are joined by id.
    """
    query_column = query.log.groups.query
    if query_column is None or not query.log.label_source.id or not query.label_partitions:
        return query
    id_names = [folded(name or "") for name in query.id_columns.in_predictions.values()]
    if folded(query_column) in id_names:
        return query

    first_labels = query.label_partitions[0]
    if not first_labels.can_be_read_again:
        cause = "The id lacks the column of queries, and labels from a pipe cannot be looked at."
        raise InputError(cause, "Add that column to `id=`, or give the labels as a file.")
    if not has_column(first_labels, query_column):
        return query
    note(f"The labels name their queries, so column {shown(query_column)} is part of the id.")
    return query.but(id=[query_column, *query.log.label_source.id])
