"""A batch's labels, the same whichever way the log stored them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from streampr.columns.values import as_categorical, as_numpy, has_dictionary, require_plain
from streampr.inputs.arrays import Array, is_null
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.labels import Categorical, Label, LabelRule, Verdict
from streampr.inputs.roles import LABEL, Role
from streampr.notes import note, warn
from streampr.sources.fields import is_text
from streampr.sources.log import Log
from streampr.sources.nulls import NULLS
from streampr.sources.raw_batches import RawBatch
from streampr.sources.schema import folded

_WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0}
LETTERS: dict[object, object] = {"t": 1, "y": 1, "f": 0, "n": 0}
"""These stand for true and false only among two classes. Among more, "n" may be a class."""
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
_LONGEST_NUMBER = 300
"""Longer text is no number, as a float ends at 309 digits."""
_LABELS_REMEMBERED = 30
"""Enough for a message that lists the labels. A column of scores would give millions."""
_SWAPPED_FRACTIONS = 2
"""Labels among which more fractions than this occur are most likely scores."""


def as_number_if_any(text: str) -> int | float | str:
    """Return text as the number that it spells, if it spells one.

    >>> [as_number_if_any(text) for text in ("1", "1,0", "5E-1", "spam")]
    [1, 1.0, 0.5, 'spam']
    """
    bare = folded(text)
    if len(bare) > _LONGEST_NUMBER or not _NUMBER.fullmatch(bare):
        return text
    if bare.lstrip("+-").isdecimal():
        return int(bare)
    return float(bare.replace(",", "."))


def meaning(label: object) -> object:
    """Return what a label stands for, so that "TRUE", " yes", "1.0" and 1 are all equal."""
    if not isinstance(label, str):
        return label
    value = as_number_if_any(folded(label))
    return _WORDS.get(value, value) if isinstance(value, str) else value


def binary_meaning(value: object) -> object:
    """Return a label's `meaning` among two classes, where "y" and "n" are 1 and 0 too."""
    meant = meaning(value)
    return LETTERS.get(meant, meant)


def is_no_label(value: object, log: Log) -> bool:
    """Say whether a value stands for a missing label, by the log's `null_labels` if it has any."""
    null_labels = log.format.null_labels
    nulls = NULLS if null_labels is None else ["", *map(meaning, null_labels)]
    return is_null(value) or meaning(value) in nulls


def with_labels(raw_batch: RawBatch, codes: Array, labels: Sequence[str | Verdict]) -> RawBatch:
    """Return the batch with a column of labels, given each row's index into the distinct labels.

    A `Verdict` among those is for rows that have no written label, such as one that never came.
    The column has a null for it, and the batch says which verdict that null stands for.
    """
    used = pc.dictionary_encode(codes)
    distinct = [labels[code] for code in used.dictionary.to_pylist()]
    texts = pa.array([label if isinstance(label, str) else None for label in distinct], pa.string())
    column = pa.DictionaryArray.from_arrays(used.indices, texts)
    implied = {code: label for code, label in enumerate(distinct) if isinstance(label, Verdict)}
    return replace(raw_batch, columns=raw_batch.columns | {LABEL: column}, implied_labels=implied)


def labels_in(raw_batch: RawBatch, role: Role = LABEL) -> Categorical[object]:
    """Return a batch's labels as it spells them, with a `Verdict` where it has no written label."""
    values, codes = as_categorical(raw_batch.columns[role], role)
    for code, verdict in raw_batch.implied_labels.items():
        values[code] = verdict
    return Categorical(values, codes)


class LabelReader:
    """Reads a log's labels as those of a `LabelRule`, and remembers which it has seen."""

    def __init__(self, rule: LabelRule, classes: Sequence[Label] = ()) -> None:
        self._rule = rule
        self._reads_letters = not rule.names_positives and not classes
        named = (*classes, rule.ignore_label, rule.pos_label)
        self._named = {meaning(label): label for label in named if label is not None}
        """The labels that the user has named, by what they mean."""
        self.seen: dict[object, object] = {}
        """The first few labels as the log spells them, each with what it was read as."""

    def read(self, raw_batch: RawBatch, role: Role = LABEL) -> Array | Categorical[object]:
        """Return the labels as plain numbers if those need no translation, or as categories."""
        column = raw_batch.columns[role]
        if is_text(column) or has_dictionary(column) or self._named or column.null_count:
            return self.as_categories(raw_batch, role)
        require_plain(column, role)
        return as_numpy(column)

    def verdict(self, value: object, raw_batch: RawBatch) -> Verdict:
        """Return what one label of a batch is under the rule."""
        return self._rule.verdict(self._label(value, raw_batch))

    def distinct(self, raw_batch: RawBatch) -> list[object]:
        """Return a batch's labels as it spells them, without missing and ignored ones."""
        values = pc.unique(raw_batch.columns[LABEL]).to_pylist()
        left_out = (None, self._rule.ignore_label)
        return [
            value
            for value in values
            if self._label(value, raw_batch) not in left_out and not is_null(value)
        ]

    def as_categories(self, raw_batch: RawBatch, role: Role = LABEL) -> Categorical[object]:
        """Return the labels as the rule would spell them, with None for a missing label."""
        column = raw_batch.columns[role]
        if not is_text(column) and not has_dictionary(column):
            require_plain(column, role)
        values, codes = labels_in(raw_batch, role)
        labels = [self._label(value, raw_batch) for value in values]
        for value, label in zip(values, labels, strict=True):
            self._remember(value, label)
        for text in raw_batch.label_places:  # A joined log may have labels that met no row here.
            self._remember(text, self._label(text, raw_batch))
        return Categorical(labels, codes)

    def _remember(self, value: object, label: object) -> None:
        if label is None or isinstance(value, Verdict):
            return
        if len(self.seen) < _LABELS_REMEMBERED or label == self._rule.pos_label:
            spelling = value.strip() if isinstance(value, str) else value
            self.seen[spelling] = label

    def _label(self, value: object, raw_batch: RawBatch) -> object:
        """Return a value as the rule would spell it, or None if it is a missing label."""
        if isinstance(value, Verdict):
            return value
        meant = meaning(value)
        if meant in self._named:
            return self._named[meant]
        if is_no_label(value, raw_batch.context.log):
            return None
        if not isinstance(meant, str):
            return meant
        return LETTERS.get(meant, value) if self._reads_letters else value


def verify_pos_label(seen: Mapping[object, object], rule: LabelRule) -> None:
    """Refuse a `pos_label` that is none of a log's labels. A log of one label may just lack it.

    `seen` is `LabelReader.seen`. Where several labels count alike, the result gets a note of it.
    """
    if rule.pos_label is None or not seen:
        return
    if rule.pos_label not in seen.values():
        cause = f"The positive label {shown(rule.pos_label)} never occurs. Labels: {listed(seen)}."
        fractions = [label for label in seen.values() if isinstance(label, float) and label % 1 > 0]
        if len(fractions) > _SWAPPED_FRACTIONS:
            raise InputError(cause, "The labels and scores look swapped.")
        meanings = {meaning(label) for label in seen.values() if label != rule.ignore_label}
        if len(meanings) > 1:
            raise InputError(cause, "Name one of them with `pos_label=`.")
        warn(cause)
        return
    positive = [value for value, label in seen.items() if label == rule.pos_label]
    negative = [
        value for value, label in seen.items() if label not in (rule.pos_label, rule.ignore_label)
    ]
    for side, values in (("positive", positive), ("negative", negative)):
        if len(values) > 1:
            note(f"Labels counted as {side}: {listed(values)}.")
