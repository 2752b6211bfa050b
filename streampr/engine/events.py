"""A monitor's log of events, in which a score and its label are separate lines with one id."""

import pyarrow.compute as pc

from streampr.engine.log_parts import without_states
from streampr.engine.query import Query
from streampr.inputs.errors import InputError
from streampr.inputs.label_sources import LabelsInLog
from streampr.inputs.roles import ID, LABEL, SCORE, TIME
from streampr.notes import note
from streampr.options import LogOptions
from streampr.sources.files import File
from streampr.sources.raw_batches import ReadRequest
from streampr.sources.reading import read_raw_batches


def joined_to_itself(query: Query) -> Query:
    """Return the query of an event log as a join of scores to labels, or any other as it is.

    It is one if it is given an id and no labels, or if it is JSON and begins like one.
    """
    logs = without_states(query.partitions)
    first = logs[0] if logs else None
    if not (isinstance(first, File) and first.can_be_read_again):
        return query
    source, columns = query.log.label_source, query.log.columns
    if not isinstance(source, LabelsInLog) or columns.class_scores is not None:
        return query
    if not source.id and not any(end in first.name for end in (".jsonl", ".ndjson")):
        return query
    id = ",".join(source.id) or "id"
    score = columns.score or "score"
    label = str(columns.label or "label")
    time = columns.time or "time"
    first_id = source.id[0] if source.id else id
    request = ReadRequest({ID: first_id, SCORE: score, LABEL: label, TIME.optional: time})
    try:
        head = next(read_raw_batches([first], request, set())).columns
    except (InputError, StopIteration):  # The scan says what is wrong.
        return query
    has_both = pc.and_(head[SCORE].is_valid(), head[LABEL].is_valid())
    if not source.id and pc.any(has_both).as_py():
        return query

    note("Reading a log of events: each label is joined to the score that has its id.")
    quoted = score.replace('"', '""')
    has_score = f'"{quoted}" is not null'
    where = [*query.log.filter.where, has_score]
    join = LogOptions(labels=query.log.path, id=id, label=label, where=where)
    if TIME in head:
        join |= LogOptions(time=time, label_time=columns.label_time or time)
    joined = query.but(**join)
    joined.labels = logs
    joined.term_of_predictions = has_score
    return joined
