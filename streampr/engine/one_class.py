"""Narrows a query or a state of several classes to one class against the rest.

The user asks for that by giving `pos_label` beside `class_scores`. The question then has only two
classes, so every option of such a question applies to it. Queries are narrowed before they are
scanned, and states after they are loaded. `shapes.py` defines *tags* and *flags*.
"""

from collections.abc import Mapping, Sequence

from streampr.accumulators.base import Accumulator
from streampr.accumulators.classes import MultilabelPR
from streampr.accumulators.one_class import rows_of_class
from streampr.columns import lists
from streampr.columns.classes import (
    ClassScores,
    class_named,
    classes_of,
    columns_for,
    is_one_list,
    label_column_named,
    require_clear_numbering,
)
from streampr.columns.labels import meaning
from streampr.engine.log_parts import without_states
from streampr.engine.query import Query
from streampr.engine.scan import scanning
from streampr.engine.shapes import kind_of_lists, labels_in_head
from streampr.inputs.errors import InputError, shown
from streampr.inputs.labels import Label
from streampr.inputs.roles import ALL_SCORES, LABEL
from streampr.notes import note
from streampr.sources.raw_batches import RawBatch

_CLASS_OPTIONS = "class_scores", "multilabel", "pos_label"
"""The options that a query loses when it is narrowed to one class."""


def narrow_to_one_class(query: Query) -> Query:
    """Turn a query with `class_scores` and `pos_label` into a query of that one class's scores.

    Any other query is returned as it is.
    """
    wanted = query.log.meaning.pos_label
    if wanted is None or query.class_scores is None:
        return query
    if not without_states(query.partitions):  # `state_of_one_class` will pick the class.
        return query.without(["class_scores", "multilabel"])
    if query.log.columns.score is not None:
        return query  # A scan refuses `score` beside `class_scores`.
    if query.label_columns:
        narrowed = _narrow_with_label_per_class(query, query.class_scores, wanted)
    else:
        narrowed = _narrow_with_one_label_column(query, query.class_scores, wanted)
    if narrowed is not query:
        note(f"Using column {shown(narrowed.log.columns.score)} for class {shown(wanted)}.")
        narrowed.chosen_class = wanted
    return narrowed


def state_of_one_class(state: Accumulator, query: Query) -> Accumulator:
    """Return a state's rows for the class that a query asks about, or else the state as it is."""
    wanted = query.chosen_class
    if wanted is None:
        wanted = query.log.meaning.pos_label
    is_multilabel = isinstance(state._group_template, MultilabelPR)
    if is_multilabel and meaning(wanted) == meaning(state._rule.pos_label):
        # `pos_label` names no class, but the value that marks a row as having a class.
        return state
    if wanted is None or not state.classes:
        return state
    class_index = label_column_named(wanted, list(map(str, state.classes)))
    if class_index is None:
        class_index = _index_of_list_element(wanted, state.classes)
    if class_index is None:
        class_index = class_named(wanted, state.classes)
    return rows_of_class(state, state.classes[class_index])


def _index_of_list_element(wanted: object, classes: Sequence[Label]) -> int | None:
    """Return the index of the class whose name ends in `[wanted]`, or None if there is none.

    >>> _index_of_list_element("1", ["p[0]", "p[1]"]), _index_of_list_element(1, ["cat", "dog"])
    (1, None)
    """
    for index, label in enumerate(classes):
        if str(label).endswith(f"[{meaning(wanted)}]"):
            return index
    return None


def _narrow_with_label_per_class(query: Query, class_scores: ClassScores, wanted: object) -> Query:
    """Return the query of the wanted class, where each class has a column of labels.

    If `wanted` names none of those columns, it is the value that marks a positive in all of them,
    and the query is returned as it is.
    """
    label_columns = query.label_columns
    class_index = label_column_named(wanted, label_columns)
    if class_index is None:
        return query
    score_columns = columns_for(class_scores, label_columns)
    if is_one_list(class_scores):
        score_column = f"{score_columns[0]}[{class_index}]"
    else:
        score_column = score_columns[class_index]
    return query.without(_CLASS_OPTIONS).but(label=label_columns[class_index], score=score_column)


def _narrow_with_one_label_column(query: Query, class_scores: ClassScores, wanted: object) -> Query:
    """Return the query of the wanted class, where one column has the classes, tags or flags."""
    score_columns = columns_for(class_scores, ())
    are_in_one_list = is_one_list(class_scores)
    head = _first_rows(query, score_columns, are_in_one_list)
    label_lists = kind_of_lists(query, None, head)
    if are_in_one_list:
        length = lists.scores_in_each_list(head) if head else _shortest_list_with(wanted)
        score_columns = [f"{score_columns[0]}[{index}]" for index in range(length)]

    classes: Sequence[Label]
    if isinstance(class_scores, Mapping):
        classes = list(class_scores)
    else:
        rule = query.without(["pos_label"]).template()._rule
        labels = labels_in_head(head, rule, label_lists, score_columns) or [wanted]
        classes = classes_of(score_columns, labels)
        label_meanings = [] if label_lists == "flags" else list(map(meaning, labels))
        require_clear_numbering(score_columns, label_meanings)
    class_index = class_named(wanted, classes)

    binary = query.without(_CLASS_OPTIONS).but(score=score_columns[class_index])
    if label_lists == "flags" and head is not None:
        return binary.but(label=f"{head.names[LABEL]}[{class_index}]")
    return binary.but(pos_label=classes[class_index], multilabel=label_lists == "tags")


def _first_rows(query: Query, score_columns: list[str], are_in_one_list: bool) -> RawBatch | None:
    """Return the first batch of labels and scores.

    The result is None if the log is empty, lacks those columns, or can be read only once.
    """
    ungrouped = query.without([*_CLASS_OPTIONS, "by", "every"])
    if are_in_one_list:
        columns = ungrouped.columns(score_columns[0], ALL_SCORES)
    else:
        columns = ungrouped.columns(score_columns)
    try:
        with scanning(ungrouped) as scan:
            if scan.why_one_pass:
                return None
            _columns, head = scan.peek(columns)
            return head
    except InputError:  # An estimate needs no labels. Any other scan says what is wrong.
        return None


def _shortest_list_with(wanted: object) -> int:
    """Return how long a list of scores must be to have the wanted class, counting from class 0."""
    index = meaning(wanted)
    return index + 1 if isinstance(index, int) and index >= 0 else 1
