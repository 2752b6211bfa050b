"""Works out which class each of several columns of scores belongs to.

Columns are often named for their classes, with something added: `p_cat` and `p_dog`. A *reading* of
such names is a way to strip off what they all share, here none of it, or "p", or "p_".
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from streampr.columns.labels import as_number_if_any, meaning
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.labels import Label
from streampr.notes import note

ClassScores = str | Sequence[str | int] | Mapping[Label, str | int]

_PAIR_THEM = (
    "Pair every label with its column, as in `class_scores=cat=a,dog=b`, "
    "or leave one out with `ignore_label=`. If a label is a list of tags, give `multilabel=True`."
)
_TOKEN = re.compile(r"[^\W\d_]+|\d+|.")
"""Matches a word, a number, or any other single character."""


def as_class_scores(given: ClassScores | None) -> ClassScores | None:
    """Return the option as a list or a dict, if it is text such as "a,b" or "cat=a,dog=b"."""
    if not isinstance(given, str):
        return given
    items = [item.strip() for item in given.split(",")]
    if not all("=" in item for item in items):
        return items
    columns: dict[Label, str | int] = {}
    for item in items:
        label, column = item.split("=", 1)
        columns[as_number_if_any(label.strip())] = column
    if len(columns) < len(items):
        raise InputError("A label is paired with two columns of scores.")
    return columns


def is_one_list(given: ClassScores) -> bool:
    """Say whether the scores of all classes are named as one column."""
    return isinstance(given, str) or (len(given) == 1 and not isinstance(given, Mapping))


def classes_of(columns: Sequence[str], labels: Sequence[object]) -> list[Label]:
    """Return the columns' classes, by the first reading that covers some `labels` of the log.

    A column is named for its class, perhaps between a prefix and suffix that all share. Failing
    that, whole-number labels count the columns from 0.

    >>> classes_of(["p_cat", "p_cow"], ["cow"]), classes_of(["a", "b"], [1, 0])
    (['cat', 'cow'], [0, 1])
    """
    classes = _classes_by_name(columns, labels) or _classes_by_position(columns, labels)
    if classes is None:
        cause = f"The columns {listed(columns)} are not named for the labels {listed(labels)}."
        raise InputError(cause, _PAIR_THEM)
    _note_pairs(columns, classes)
    return classes


def tags_with_scores(columns: Sequence[str], tags: Sequence[object]) -> Sequence[object]:
    """Return the most tags that some reading of the columns' names covers, or else all of them."""
    covered_by_reading = []
    for names in _readings_of(columns):
        meanings = set(map(meaning, names))
        covered_by_reading.append([tag for tag in tags if meaning(tag) in meanings])
    return max(covered_by_reading, key=len) or tags


def require_clear_numbering(columns: Sequence[str], labels: Sequence[object]) -> None:
    """Raise unless all the `labels` of the log leave one way to number the columns."""
    by_name = _classes_by_name(columns, labels)
    by_position = _classes_by_position(columns, labels)
    if labels and by_position and by_name != by_position and 0 not in labels:
        raise InputError(
            f"No label is 0, so the columns {listed(columns)} could count from 0 or from 1.",
            _PAIR_THEM,
        )


def columns_for(given: ClassScores, classes: Sequence[Label]) -> list[str]:
    """Return the score columns, in the order of the `classes` if those are known.

    A class then takes the column that is named for it, or else the one in its place.
    """
    given = [given] if isinstance(given, str) else given
    if not given:
        raise InputError("class_scores must be a list of columns, or a dict from label to column.")
    columns = list(map(str, given.values() if isinstance(given, Mapping) else given))
    if not classes or is_one_list(given):
        return columns

    class_of_column: Sequence[Label]
    if isinstance(given, Mapping):
        class_of_column = list(given)
    else:
        class_of_column = _classes_by_name(columns, classes) or _pair_with_classes(columns, classes)
    by_class = dict(zip(map(meaning, class_of_column), columns, strict=False))
    if len(columns) != len(classes) or set(by_class) != set(map(meaning, classes)):
        raise InputError(f"Give a score column for each of the classes {listed(classes)}.")
    columns = [by_class[meaning(label)] for label in classes]
    _note_pairs(columns, classes)
    return columns


def class_named(wanted: object, classes: Sequence[Label]) -> int:
    """Return the index of a class that may be spelt in any way, or raise if there is none."""
    meanings = list(map(meaning, classes))
    if meaning(wanted) not in meanings:
        cause = f"The positive label {shown(wanted)} is none of the classes {listed(classes)}."
        raise InputError(cause, "Name one of them with `pos_label=`.")
    return meanings.index(meaning(wanted))


def label_column_named(wanted: object, columns: Sequence[str]) -> int | None:
    """Return the index of the column of labels that a word names, as "cat" names y_cat.

    >>> label_column_named("cat", ["y_dog", "y_cat"]), label_column_named(1, ["y_0", "y_1"])
    (1, None)
    """
    word = meaning(wanted)
    if not isinstance(word, str):
        return None
    for names in _readings_of(columns):
        meanings = list(map(meaning, names))
        if meanings.count(word) == 1:
            return meanings.index(word)
    return None


def _classes_by_name(columns: Sequence[str], labels: Sequence[object]) -> list[Label] | None:
    """Return the first reading of the columns that has distinct names and covers the labels."""
    for names in _readings_of(columns):
        classes = [as_number_if_any(name) for name in names]
        meanings = set(map(meaning, classes))
        if len(meanings) == len(columns) and meanings.issuperset(map(meaning, labels)):
            return list(classes)
    return None


def _classes_by_position(columns: Sequence[str], labels: Sequence[object]) -> list[Label] | None:
    """Return the numbers of the columns from 0, if every label is one of those numbers."""
    positions = range(len(columns))
    for label in labels:
        number = as_number_if_any(label) if isinstance(label, str) else label
        if isinstance(number, bool) or number not in positions:
            return None
    return list(positions)


def _pair_with_classes(columns: Sequence[str], classes: Sequence[Label]) -> Sequence[Label]:
    """Return each column's class, where the classes have a prefix or suffix too, as y_cat has.

    Names that have nothing in common pair by their positions.
    """
    column_readings = [list(map(meaning, names)) for names in _readings_of(columns)]
    class_readings = [list(map(meaning, names)) for names in _readings_of(list(map(str, classes)))]

    def count_common(readings: tuple[list[object], list[object]]) -> int:
        first, second = readings
        return len(set(first) & set(second))

    column_names, class_names = max(product(column_readings, class_readings), key=count_common)
    if len(set(column_names)) == len(classes) and set(column_names) == set(class_names):
        return [classes[class_names.index(name)] for name in column_names]

    for column_name, class_name in zip(column_names, class_names, strict=False):
        names_another_class = column_name != class_name and column_name in class_names
        if names_another_class and isinstance(column_name, str):
            raise InputError(
                f"The columns {listed(columns)} do not pair with {listed(classes)} in that order.",
                _PAIR_THEM,
            )
    return classes


def _readings_of(names: Sequence[str]) -> Iterator[list[str]]:
    """Yield the names, and then without more and more of the words and marks that all share.

    >>> list(_readings_of(["p_cat", "p_dog"]))
    [['p_cat', 'p_dog'], ['_cat', '_dog'], ['cat', 'dog']]
    """
    tokens_by_name = [_TOKEN.findall(name) for name in names]
    prefix_length = _count_shared_tokens(tokens_by_name)
    suffix_length = _count_shared_tokens([tokens[::-1] for tokens in tokens_by_name])
    for head, tail in product(range(prefix_length + 1), range(suffix_length + 1)):
        yield ["".join(tokens[head : len(tokens) - tail]) for tokens in tokens_by_name]


def _count_shared_tokens(tokens_by_name: Sequence[Sequence[str]]) -> int:
    """Return how many tokens all names start with. The shortest name's last token never counts."""
    tokens_by_position = list(zip(*tokens_by_name, strict=False))
    count = 0
    for tokens in tokens_by_position[:-1]:
        if len(set(tokens)) > 1:
            break
        count += 1
    return count


def _note_pairs(columns: Sequence[str], classes: Sequence[object]) -> None:
    """Tell the user which column is taken for which label, unless their names say so."""
    if list(map(meaning, columns)) == list(map(meaning, classes)):
        return
    pairs = [
        f"{shown(column)} for label {shown(label)}"
        for column, label in zip(columns, classes, strict=True)
    ]
    note(f"Using column {', '.join(pairs)}.")
