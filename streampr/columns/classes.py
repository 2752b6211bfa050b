"""Which label value each of several score columns belongs to."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product

from streampr.columns.labels import meaning, typed
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.labels import Label
from streampr.notes import note

ClassScores = str | Sequence[str | int] | Mapping[Label, str | int]

_PAIR_THEM = (
    "Pair every label with its column, as in `class_scores=cat=a,dog=b`, "
    "or leave one out with `ignore_label=`. If a label is a list of tags, give `multilabel=True`."
)


def as_class_scores(given: ClassScores | None) -> ClassScores | None:
    """Return the option as a list or a dict, if it is text such as "a,b" or "cat=a,dog=b"."""
    if not isinstance(given, str):
        return given
    items = [item.strip() for item in given.split(",")]
    if not all("=" in item for item in items):
        return items
    columns: dict[Label, str | int] = {
        typed(label.strip()): name for label, name in (i.split("=", 1) for i in items)
    }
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
    classes = _named(columns, labels) or _counted(columns, labels)
    if classes is None:
        cause = f"The columns {listed(columns)} are not named for the labels {listed(labels)}."
        raise InputError(cause, _PAIR_THEM)
    _note(columns, classes)
    return classes


def scored(columns: Sequence[str], tags: Sequence[object]) -> Sequence[object]:
    """Return the most tags that some reading of the columns' names covers, or else all of them."""
    readings = ({meaning(name) for name in names} for names in _stripped(columns))
    return (
        max(([tag for tag in tags if meaning(tag) in names] for names in readings), key=len) or tags
    )


def confirm(columns: Sequence[str], labels: Sequence[object]) -> None:
    """Raise unless all the `labels` of the log leave one way to number the columns."""
    named, counted = _named(columns, labels), _counted(columns, labels)
    if labels and counted and named != counted and 0 not in labels:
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
    own = list(given) if isinstance(given, Mapping) else _named(columns, classes)
    named = own or _paired(columns, classes)
    by_class = dict(zip(map(meaning, named), columns, strict=False))
    if len(columns) != len(classes) or set(by_class) != set(map(meaning, classes)):
        raise InputError(f"Give a score column for each of the classes {listed(classes)}.")
    columns = [by_class[meaning(label)] for label in classes]
    _note(columns, classes)
    return columns


def class_named(wanted: object, classes: Sequence[Label]) -> int:
    """Return the place of a class that may be spelt in any way, or raise if there is none."""
    meanings = list(map(meaning, classes))
    if meaning(wanted) not in meanings:
        cause = f"The positive label {shown(wanted)} is none of the classes {listed(classes)}."
        raise InputError(cause, "Name one of them with `pos_label=`.")
    return meanings.index(meaning(wanted))


def label_column_named(wanted: object, columns: Sequence[str]) -> int | None:
    """Return the place of the column of labels that a word names, as "cat" names y_cat.

    >>> label_column_named("cat", ["y_dog", "y_cat"]), label_column_named(1, ["y_0", "y_1"])
    (1, None)
    """
    word = meaning(wanted)
    if not isinstance(word, str):
        return None
    for names in _stripped(columns):
        meanings = list(map(meaning, names))
        if meanings.count(word) == 1:
            return meanings.index(word)
    return None


def _named(columns: Sequence[str], labels: Sequence[object]) -> list[Label] | None:
    for names in _stripped(columns):
        classes = list(map(typed, names))
        meant = set(map(meaning, classes))
        if len(meant) == len(columns) and meant.issuperset(map(meaning, labels)):
            return classes
    return None


def _paired(columns: Sequence[str], classes: Sequence[Label]) -> Sequence[Label]:
    """Return each column's class, where the classes have a prefix or suffix too, as y_cat has.

    Names that have nothing in common pair by their places.
    """
    readings = product(_stripped(columns), _stripped(list(map(str, classes))))
    pairs = [(list(map(meaning, ours)), list(map(meaning, theirs))) for ours, theirs in readings]
    ours, theirs = max(pairs, key=lambda pair: len({*pair[0]} & {*pair[1]}))
    if len({*ours}) == len(classes) and {*ours} == {*theirs}:
        return [classes[theirs.index(name)] for name in ours]
    if any(
        a != b and isinstance(a, str) and a in theirs for a, b in zip(ours, theirs, strict=False)
    ):
        cause = f"The columns {listed(columns)} do not pair with {listed(classes)} in that order."
        raise InputError(cause, _PAIR_THEM)
    return classes


def _counted(columns: Sequence[str], labels: Sequence[object]) -> list[Label] | None:
    numbers = (typed(label) if isinstance(label, str) else label for label in labels)
    places = range(len(columns))
    return list(places) if all(not isinstance(n, bool) and n in places for n in numbers) else None


def _stripped(columns: Sequence[str]) -> Iterator[list[str]]:
    """Yield the names, and then without more and more of the words and marks that all share."""
    words = [re.findall(r"[^\W\d_]+|\d+|.", column) for column in columns]

    def shared(parts: Iterable[Iterable[str]]) -> int:
        alike = [len(set(each)) == 1 for each in zip(*parts, strict=False)]
        return [*alike[:-1], False].index(False)

    for head, tail in product(range(shared(words) + 1), range(shared(map(reversed, words)) + 1)):
        yield ["".join(parts[head : len(parts) - tail]) for parts in words]


def _note(columns: Sequence[str], classes: Sequence[object]) -> None:
    if list(map(meaning, columns)) != list(map(meaning, classes)):
        pairs = (f"{shown(a)} for label {shown(b)}" for a, b in zip(columns, classes, strict=True))
        note(f"Using column {', '.join(pairs)}.")
