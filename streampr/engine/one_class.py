"""A question about one class against the rest, which `pos_label` beside `class_scores` asks for.

It becomes a question about two classes, so every option of such a question applies to it.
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

_OF_CLASSES = "class_scores", "multilabel", "pos_label"


def about_one_class(query: Query) -> Query:
    """Return a query of classes that names a positive one as a query of that class's scores.

    Any other query is returned as it is.
    """
    wanted = query.log.meaning.pos_label
    if wanted is None or query.class_scores is None:
        return query
    if not without_states(query.partitions):
        return query.without(["class_scores", "multilabel"])
    if query.log.columns.score is not None:
        return query  # A scan refuses this.
    if query.label_columns:
        narrowed = _with_a_column_of_labels(query, query.class_scores, wanted)
    else:
        narrowed = _with_all_labels(query, query.class_scores, wanted)
    if narrowed is not query:
        note(f"Using column {shown(narrowed.log.columns.score)} for class {shown(wanted)}.")
        narrowed.chosen_class = wanted
    return narrowed


def state_of_one_class(state: Accumulator, query: Query) -> Accumulator:
    """Return the rows of the class that a query asks about, or else the state as it is."""
    wanted = query.chosen_class
    if wanted is None:
        wanted = query.log.meaning.pos_label
    is_multilabel = isinstance(state._group_template, MultilabelPR)
    if is_multilabel and meaning(wanted) == meaning(state._rule.pos_label):
        return state  # It is the value that marks a row as having a label.
    if wanted is None or not state.classes:
        return state
    place = label_column_named(wanted, list(map(str, state.classes)))
    if place is None:
        place = _element_named(wanted, state.classes)
    if place is None:
        place = class_named(wanted, state.classes)
    return rows_of_class(state, state.classes[place])


def _element_named(wanted: object, classes: Sequence[Label]) -> int | None:
    """Return the place that a number names, if the classes are called after a list's elements.

    >>> _element_named("1", ["p[0]", "p[1]"]), _element_named(1, ["cat", "dog"])
    (1, None)
    """
    for place, label in enumerate(classes):
        if str(label).endswith(f"[{meaning(wanted)}]"):
            return place
    return None


def _with_a_column_of_labels(query: Query, given: ClassScores, wanted: object) -> Query:
    """Each class has a column of labels. A `pos_label` that names no class is a value in those."""
    label_columns = query.label_columns
    place = label_column_named(wanted, label_columns)
    if place is None:
        return query
    score_columns = columns_for(given, label_columns)
    score = f"{score_columns[0]}[{place}]" if is_one_list(given) else score_columns[place]
    return query.without(_OF_CLASSES).but(label=label_columns[place], score=score)


def _with_all_labels(query: Query, given: ClassScores, wanted: object) -> Query:
    """One column has each row's class, or its list of tags or of flags."""
    score_columns = columns_for(given, ())
    head = _first_rows(query, score_columns, is_one_list(given))
    kind = kind_of_lists(query, None, head)
    if is_one_list(given):
        width = lists.scores_in_each_list(head) if head else _width_to_hold(wanted)
        score_columns = [f"{score_columns[0]}[{place}]" for place in range(width)]

    classes: Sequence[Label]
    if isinstance(given, Mapping):
        classes = list(given)
    else:
        rule = query.without(["pos_label"]).template()._rule
        labels = labels_in_head(head, rule, kind, score_columns) or [wanted]
        classes = classes_of(score_columns, labels)
        require_clear_numbering(
            score_columns, [] if kind == "flags" else list(map(meaning, labels))
        )
    place = class_named(wanted, classes)

    binary = query.without(_OF_CLASSES).but(score=score_columns[place])
    if kind == "flags" and head is not None:
        return binary.but(label=f"{head.names[LABEL]}[{place}]")
    return binary.but(pos_label=classes[place], multilabel=kind == "tags")


def _first_rows(query: Query, score_columns: list[str], are_in_one_list: bool) -> RawBatch | None:
    """Return the first labels and scores, unless a look would use them up or there are none."""
    plain = query.without([*_OF_CLASSES, "by", "every"])
    if are_in_one_list:
        columns = plain.columns(score_columns[0], ALL_SCORES)
    else:
        columns = plain.columns(score_columns)
    try:
        with scanning(plain) as scan:
            return None if scan.why_one_pass else scan.peek(columns)[1]
    except InputError:  # An estimate needs no labels. Any other scan says what is wrong.
        return None


def _width_to_hold(wanted: object) -> int:
    """Return how long a list of scores must be to have a class, as its classes count from 0."""
    place = meaning(wanted)
    return place + 1 if isinstance(place, int) and place >= 0 else 1
