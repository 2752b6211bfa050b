"""Recognises a log of events, in which a score and its label are separate lines with one id.

That is the log which a monitor reads. To replay it, `replay.py` and `analysis/models.py` have it
joined to itself: the lines with a score are the predictions, and the lines with a label the labels.
"""

import pyarrow.compute as pc

from streampr.engine.log_parts import without_states
from streampr.engine.query import Query
from streampr.inputs.errors import InputError
from streampr.inputs.label_sources import LabelsInLog
from streampr.inputs.roles import ID, LABEL, SCORE, TIME
from streampr.notes import note
from streampr.options import LogOptions
from streampr.sources.files import File
from streampr.sources.raw_batches import Partition, ReadRequest
from streampr.sources.reading import read_raw_batches

_JSON_LINES_SUFFIXES = ".jsonl", ".ndjson"


def joined_to_itself(query: Query) -> Query:
    """Return the query of a log of events as a join of scores to labels, or any other as it is.

    A log is taken for a log of events if it has columns of ids, scores and labels, and either:

    - the user gave `id=` but no log of labels, or
    - it is JSON Lines, and none of its first rows has both a score and a label.
    """
    logs = without_states(query.partitions)
    if not logs or not _could_hold_events(query, logs[0]):
        return query

    # The defaults are the names of the fields in a monitor's events.
    named = query.log.columns
    given_ids = query.log.label_source.id
    id_columns = given_ids or ("id",)
    score_column = named.score or "score"
    label_column = str(named.label or "label")
    time_column = named.time or "time"

    request = ReadRequest(
        {ID: id_columns[0], SCORE: score_column, LABEL: label_column, TIME.optional: time_column}
    )
    try:
        head = next(read_raw_batches(logs[:1], request, set())).columns
    except (InputError, StopIteration):  # The scan says what is wrong.
        return query
    has_score_and_label = pc.and_(head[SCORE].is_valid(), head[LABEL].is_valid())
    if not given_ids and pc.any(has_score_and_label).as_py():
        return query

    note("Reading a log of events: each label is joined to the score that has its id.")
    escaped_score_column = score_column.replace('"', '""')
    is_prediction = f'"{escaped_score_column}" is not null'
    join_options = LogOptions(
        labels=query.log.path,
        id=",".join(id_columns),
        label=label_column,
        where=[*query.log.filter.where, is_prediction],
    )
    if TIME in head:
        join_options |= LogOptions(time=time_column, label_time=named.label_time or time_column)
    joined = query.but(**join_options)
    joined.label_partitions = logs
    joined.term_of_predictions = is_prediction
    return joined


def _could_hold_events(query: Query, first_partition: Partition) -> bool:
    """Say whether the options and the first file allow a log of events, without reading any row."""
    if not (isinstance(first_partition, File) and first_partition.can_be_read_again):
        return False
    source = query.log.label_source
    if not isinstance(source, LabelsInLog) or query.log.columns.class_scores is not None:
        return False
    # The suffix need not end the name, as in "events.jsonl.gz".
    is_json_lines = any(suffix in first_partition.name for suffix in _JSON_LINES_SUFFIXES)
    return bool(source.id) or is_json_lines
