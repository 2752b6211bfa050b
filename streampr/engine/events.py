"""A monitor's log of events, in which a score and its label are separate lines with one id."""

from typing import Any

import pyarrow.compute as pc

from streampr.engine.query import Query
from streampr.inputs.errors import InputError
from streampr.notes import note
from streampr.sources.files import File
from streampr.sources.partitions import read_pieces
from streampr.sources.pieces import OPTIONAL, Request

_FIELDS = "id", "score", "label", "time"


def joined_to_itself(query: Query) -> Query:
    """Return the query of an event log as a join of scores to labels, or any other as it is.

    It is one if it is given an id and no labels, or if it is JSON and begins like one.
    """
    given = query.log.given
    logs = [each for each in query.partitions if not getattr(each, "is_state", False)]
    first = logs[0] if logs else None
    if not (isinstance(first, File) and first.can_be_read_again):
        return query
    if given.keys() & {"labels", "positives", "by_position", "class_scores"}:
        return query
    if "id" not in given and not any(end in first.name for end in (".jsonl", ".ndjson")):
        return query
    names = {field: str(given.get(field, field)) for field in _FIELDS}
    request = Request({field + OPTIONAL * (field == "time"): own for field, own in names.items()})
    try:
        head = next(read_pieces([first], request, set())).columns
    except (InputError, StopIteration):  # The scan says what is wrong.
        return query
    has_both = pc.and_(head["score"].is_valid(), head["label"].is_valid())
    if "id" not in given and pc.any(has_both).as_py():
        return query
    note("Reading a log of events: each label is joined to the score that has its id.")
    score, where = names["score"].replace('"', '""'), query.options["where"]
    terms = [where] if isinstance(where, str) else list(where or ())
    own: dict[str, Any] = {"labels": query.log.path, "id": names["id"], "label": names["label"]}
    own |= {"time": names["time"], "label_time": names["time"]} if "time" in head else {}
    has_score = f'"{score}" is not null'
    own |= given | {"where": [*terms, has_score]}
    joined = query.with_options(own)
    joined.labels = logs
    joined.term_of_predictions = has_score
    return joined
