"""The sources that a scan cannot read, and the options that cannot go together.

Every scan begins with `require_scannable`, so these mistakes are refused before a row is read.
`Query` has already checked each option on its own.
"""

from streampr.columns.predicted import NO_COLUMN
from streampr.engine.query import Query
from streampr.inputs.errors import InputError, shown
from streampr.inputs.label_sources import (
    LabelsInLog,
    ListedPositives,
    half_a_join,
    nothing_to_match,
)

NO_ESTIMATE_OF_CLASSES = "The rows without a label cannot be estimated for several classes."


def require_logs(query: Query) -> None:
    """Raise if the query has an accumulator among its sources."""
    if query.accumulators:
        raise InputError(
            f"{shown(query.accumulators[0])} is an accumulator, not a log. It has counted its "
            "rows, and cannot give them again.",
            "Give the logs that it was made from. Only evaluate, choose_threshold and check take "
            "an accumulator in place of a log.",
        )


def require_scannable(query: Query) -> None:
    """Raise unless a query is of logs, with options that go together.

    A query of states alone is not held to this. For one thing, it needs no column of times.
    """
    require_logs(query)
    if query.log.columns.time is None:
        _refuse_uses_of_times(query)
    _require_fit_for_label_source(query)
    if query.class_scores is not None:
        _require_fit_for_classes(query)
    if query.log.groups.query is not None and query.log.columns.weight is not None:
        raise weights_in_a_ranking_error()
    _require_one_treatment_of_unlabelled(query)
    if query.log.columns.multilabel or query.label_columns:
        _require_fit_for_multilabel(query)
    if query.log.columns.predicted not in (None, NO_COLUMN):
        _require_fit_for_predicted_class(query)


def weights_in_a_ranking_error() -> InputError:
    """Return the error for rows that have weights and are ranked within queries."""
    cause = "In a ranking each row takes one place, so rows can have no weights."
    return InputError(cause, "Leave out `weight=` and `negative_rate=`.")


def _require_fit_for_predicted_class(query: Query) -> None:
    """Raise if an option cannot go with a column of predicted classes and their confidences."""
    meaning = query.log.meaning
    if query.class_scores is not None or meaning.lower_is_positive or meaning.min_label is not None:
        raise InputError(
            "A predicted class and the confidence in it give one score, for one of two classes.",
            "Leave out `class_scores=`, `lower_is_positive=True` and `min_label=`.",
        )


def _refuse_uses_of_times(query: Query) -> None:
    """Raise if an option needs the rows' times. The query has no column of them."""
    log = query.log
    remedy = "Name their column with `time=`."
    if log.groups.every is not None:
        raise InputError("Periods are made of the rows' times.", remedy)
    if query.has_time_limits:
        raise InputError("A start and an end apply to the rows' times.", remedy)
    if log.filter.maturity is not None:
        raise InputError("A row's age is counted from its time.", remedy)
    if log.columns.label_time is not None:  # The options below can apply to the labels' times.
        return
    if query.as_of is not None:
        raise InputError("A day can be replayed only from the rows' times.", remedy)
    # A condition may compare any column with a time, and so may have a use for the zone.
    if log.groups.timezone is not None and not query.where.terms:
        raise InputError("A time zone applies to times.", remedy)


def _require_fit_for_label_source(query: Query) -> None:
    """Raise if an option cannot go with where the labels come from."""
    source = query.log.label_source
    # A log of events also has an id and no other log. By now it has been joined to itself, so its
    # source is no longer `LabelsInLog`.
    if isinstance(source, LabelsInLog) and source.id:
        raise half_a_join()
    if isinstance(source, LabelsInLog) and source.unmatched is not None:
        raise nothing_to_match()
    has_label_options = query.log.columns.label is not None or query.class_scores is not None
    if isinstance(source, ListedPositives) and has_label_options:
        raise InputError(
            "A log of positives has no column of labels, and no classes.",
            'If it has such a column, give it as `labels=`, with `unlabelled="negative"`.',
        )


def _require_fit_for_classes(query: Query) -> None:
    """Raise if an option cannot go with a column of scores for each class."""
    log = query.log
    if log.columns.score is not None:
        cause = "Several classes take no single score."
        raise InputError(cause, "Give `class_scores=` without `score=`.")
    if log.groups.query is not None:
        cause = "A ranking has one score for each row."
        raise InputError(cause, "Leave out `query=`, or name one class with `pos_label=`.")
    if log.meaning.negative_rate is not None:
        cause = "With several classes, no rows are negatives to all."
        raise InputError(cause, "Leave out `negative_rate=`, and give the rows weights.")
    if log.columns.sampling_probability is not None:
        raise _unused_probabilities_error()
    if log.filter.unlabelled == "estimate":
        remedy = 'Give `unlabelled="skip"`, or ask about one class with `pos_label=`.'
        raise InputError(NO_ESTIMATE_OF_CLASSES, remedy)


def _require_one_treatment_of_unlabelled(query: Query) -> None:
    """Raise unless the options agree on what the rows without a label, or a score, are."""
    source = query.log.label_source
    unlabelled = query.log.filter.unlabelled
    if query.log.columns.sampling_probability is not None and unlabelled == "skip":
        raise _unused_probabilities_error()
    if isinstance(source, ListedPositives) and unlabelled in ("skip", "estimate"):
        cause = "Beside a log of positives, every other row is a negative."
        raise InputError(cause, "Leave out `unlabelled=`.")
    is_log_of_events = bool(query.term_of_predictions)
    if source.unmatched == "missed" and (unlabelled == "estimate" or is_log_of_events):
        raise InputError(
            "Positives without a prediction cannot be counted in an estimate or a log of events.",
            'Give `unmatched="skip"`.',
        )
    if query.lacks_maturity:
        raise InputError(
            "Rows without a label count as negatives, and the newest rows may be too young for "
            "their labels to have come.",
            "Say how long labels take, as with `maturity=30d`, and younger rows are left out. If "
            "all labels have come, give `maturity=0`.",
        )


def _require_fit_for_multilabel(query: Query) -> None:
    """Raise unless rows that have several labels have scores for them, and no late labels."""
    log = query.log
    is_joined = not isinstance(log.label_source, LabelsInLog)
    has_label_times = log.columns.label_time is not None
    has_late_labels = is_joined or has_label_times or query.unlabelled_are_negative
    # One score is enough if only one tag is judged.
    lacks_scores = query.class_scores is None and query.positive_tag is None
    if has_late_labels or lacks_scores:
        raise InputError(
            "Rows with several labels need a score for each, and take no late labels.",
            "Give `class_scores=`, and keep the labels in the same log.",
        )


def _unused_probabilities_error() -> InputError:
    """Return the error for sampling probabilities that nothing would use."""
    return InputError(
        "Probabilities serve to estimate all rows, with one column of scores.",
        "Leave out `sampling_probability=`, or `class_scores=` and `unlabelled=`.",
    )
