"""The options that cannot go together."""

from collections.abc import Iterator

from streampr.engine.query import Query
from streampr.inputs.errors import InputError

NO_ESTIMATE_OF_CLASSES = "The rows without a label cannot be estimated for several classes."


def require_consistent(query: Query) -> None:
    """Raise if the options cannot go together for a log. A state needs fewer of them."""
    for wrong, cause, remedy in _faults(query):
        if wrong:
            raise InputError(cause, remedy)


def _faults(query: Query) -> Iterator[tuple[object, str, str]]:
    given = query.log.given.keys()
    timeless, name_it = "time" not in given, "Name their column with `time=`."
    yield timeless and "every" in given, "Periods are made of the rows' times.", name_it
    yield timeless and query.moments, "A start and an end apply to the rows' times.", name_it
    yield timeless and "maturity" in given, "A row's age is counted from its time.", name_it
    if timeless and "label_time" not in given:
        yield "as_of" in given, "A day can be replayed only from the rows' times.", name_it
        yield "timezone" in given and not query.terms, "A time zone applies to times.", name_it

    logs, joins = given & {"labels", "positives"}, given & {"id", "by_position"}
    yield len(logs) > 1, "There are two logs of labels.", "Give `labels=` or `positives=`."
    yield (
        bool(logs) != bool(joins),
        "A join takes a log of labels, and a column that both have.",
        "Give both `positives=` and `id=`."
        if "positives" in given
        else "Give both `labels=` and `id=`. If the rows are in one order, `by_position=True` "
        "takes the place of an id.",
    )
    yield (
        "by_position" in given and given & {"id", "positives"},
        "A join by position takes a label for every row, and no id.",
        "Give `labels=` with either `by_position=True` or `id=`.",
    )
    yield (
        "positives" in given and given & {"label", "class_scores"},
        "A log of positives has no column of labels, and no classes.",
        'If it has such a column, give it as `labels=`, with `unlabelled="negative"`.',
    )
    yield (
        {"class_scores", "score"} <= given,
        "Several classes take no single score.",
        "Give `class_scores=` without `score=`.",
    )
    yield (
        {"class_scores", "negative_rate"} <= given,
        "With several classes, no rows are negatives to all.",
        "Leave out `negative_rate=`, and give the rows weights.",
    )
    yield (
        "sampling_probability" in given
        and ("class_scores" in given or query.options["unlabelled"] == "skip"),
        "Probabilities serve to estimate all rows, with one column of scores.",
        "Leave out `sampling_probability=`, or `class_scores=` and `unlabelled=`.",
    )
    yield (
        "class_scores" in given and query.options["unlabelled"] == "estimate",
        NO_ESTIMATE_OF_CLASSES,
        'Give `unlabelled="skip"`, or ask about one class with `score=` and `pos_label=`.',
    )
    yield (
        "positives" in given and query.options["unlabelled"] in ("skip", "estimate"),
        "Beside a log of positives, every other row is a negative.",
        "Leave out `unlabelled=`.",
    )
    yield (
        "unmatched" in given and not (logs and "id" in given),
        "Only a join by id can have positives that match no prediction.",
        "Leave out `unmatched=`.",
    )
    yield (
        query.options["unmatched"] == "missed"
        and (query.options["unlabelled"] == "estimate" or query.term_of_predictions),
        "Positives without a prediction cannot be counted in an estimate or a log of events.",
        'Give `unmatched="skip"`.',
    )
    yield (
        query.lacks_maturity,
        "Rows without a label count as negatives, and the newest rows may be too young for "
        "their labels to have come.",
        "Say how long labels take, as with `maturity=30d`, and younger rows are left out. If "
        "all labels have come, give `maturity=0`.",
    )
    is_late = logs or "label_time" in given or query.unlabelled_are_negative
    yield (
        ("multilabel" in given or query.label_columns) and ("class_scores" not in given or is_late),
        "Rows with several labels need a score for each, and take no late labels.",
        "Give `class_scores=`, and keep the labels in the same log.",
    )
