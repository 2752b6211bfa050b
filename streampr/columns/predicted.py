"""Logs that give a predicted class and the confidence in it, as a Hugging Face pipeline does.

With two classes, the positive class's score is that confidence where it was predicted, and one
minus the confidence elsewhere. Taking the confidence itself for the score gives a wrong curve.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from streampr.columns.labelling import floats_or_nan
from streampr.columns.labels import binary_meaning, is_no_label
from streampr.columns.values import as_categorical, numbers
from streampr.inputs.arrays import Array, Bools, first
from streampr.inputs.batch import MISSING
from streampr.inputs.errors import InputError, RowError, listed, shown
from streampr.inputs.numbers import as_floats
from streampr.inputs.roles import PREDICTED, SCORE, Roles, without_kind
from streampr.sources.log import Log
from streampr.sources.raw_batches import RawBatch

NO_COLUMN = "none"
"""The value of `predicted` that declares the scores to be those of the positive class."""
_USUAL_COLUMN = "label"
_LEAST_CONFIDENCE = 0.5 - 1e-6
"""The likelier of two classes has at least half, apart from the rounding of float32."""
_MOST_CLASSES = 30
"""A column with more values than this is not taken for one of classes."""


@dataclass
class PredictedSeen:
    """What the rows so far have shown of the predicted classes."""

    column: str = ""
    classes: dict[object, object] = field(default_factory=dict)
    """Each class as it was first spelt, by what it means."""
    is_ruled_out: bool = False
    """Whether some row shows that the scores are no confidences in a predicted class."""

    def merge(self, other: "PredictedSeen") -> None:
        self.column = self.column or other.column
        self.classes = other.classes | self.classes
        self.is_ruled_out |= other.is_ruled_out

    def add(self, raw_batch: RawBatch, values: list[object]) -> None:
        self.column = raw_batch.names[PREDICTED]
        for value in values[: _MOST_CLASSES + 2]:  # Enough to pass the limit, if one is missing.
            if not is_no_label(value, raw_batch.context.log):
                self.classes.setdefault(binary_meaning(value), value)
        self.is_ruled_out |= len(self.classes) > _MOST_CLASSES


@dataclass(frozen=True)
class Predicted:
    """A column of predicted classes. Unless it was declared, it only may be one."""

    column: str
    is_declared: bool = False
    positive: object = 1
    names_positive: bool = False
    """Whether the positive class was named for this column, and is not just that of the labels."""

    @staticmethod
    def of(log: Log) -> "Predicted | None":
        """Return the column that a log's options declare, or else the one to look out for."""
        given = log.columns.predicted
        if given == NO_COLUMN:
            return None
        if given is None:
            return Predicted(_USUAL_COLUMN)
        column, equals, positive = given.partition("=")
        if equals:
            return Predicted(column, is_declared=True, positive=positive, names_positive=True)
        pos_label = log.meaning.pos_label
        return Predicted(column, is_declared=True, positive=1 if pos_label is None else pos_label)

    @property
    def columns(self) -> Roles:
        return {PREDICTED if self.is_declared else PREDICTED.optional: self.column}

    def watched(self, raw_batch: RawBatch, seen: PredictedSeen) -> RawBatch:
        """Note whether some rows look like this form, if it has not been declared.

        This is for the rows before any filter, which may well keep only high scores.
        """
        if self.is_declared or PREDICTED not in raw_batch.columns:
            return raw_batch
        if not seen.is_ruled_out:
            seen.is_ruled_out = True  # It stays so if the columns cannot be read.
            with suppress(RowError):  # The rows that count are checked later.
                scores = floats_or_nan(numbers(raw_batch, SCORE))
                seen.is_ruled_out = bool(_are_no_confidences(scores).any())
                if not seen.is_ruled_out:
                    seen.add(
                        raw_batch, as_categorical(raw_batch.columns[PREDICTED], PREDICTED).values
                    )
        return _without_classes(raw_batch)

    def converted(self, raw_batch: RawBatch, seen: PredictedSeen) -> RawBatch:
        """Return some rows with the positive class's score, if this form has been declared."""
        if not self.is_declared or PREDICTED not in raw_batch.columns:
            return raw_batch
        log = raw_batch.context.log
        with raw_batch.locating():
            confidences = _read_confidences(raw_batch)
            values, codes = as_categorical(raw_batch.columns[PREDICTED], PREDICTED)
            value_is_missing = np.array([is_no_label(value, log) for value in values], bool)
            lacks_class = value_is_missing.take(codes)
            if lacks_class.any() and not log.format.skips_missing:
                raise RowError(PREDICTED, first(lacks_class), None, MISSING)
        seen.add(raw_batch, values)

        positive_class = binary_meaning(self.positive)
        value_is_positive = np.array([binary_meaning(value) == positive_class for value in values])
        scores = np.where(value_is_positive.take(codes), confidences, 1 - confidences)
        scores[lacks_class] = np.nan  # Such a row is skipped, as one without a score is.
        raw_batch = _without_classes(raw_batch)
        return replace(raw_batch, columns=raw_batch.columns | {SCORE: pa.array(scores)})

    def verify(self, seen: PredictedSeen) -> None:
        """After a pass, raise unless the scores have been read as the rows call for."""
        if not seen.classes:
            return
        column = shown(seen.column)
        classes = listed(seen.classes.values())
        if not self.is_declared:
            if seen.is_ruled_out:
                return
            raise InputError(
                f"Column {column} holds classes, and no score is under 0.5. The scores look like "
                "the confidence in a predicted class, and not like those of the positive class.",
                f'If so, give `predicted="{seen.column}"`. If not, give `predicted="{NO_COLUMN}"`.',
            )
        if len(seen.classes) > 2:
            raise InputError(
                f"Column {column} has more than two classes: {classes}. The confidence in one of "
                "them does not say what the others were given.",
                "Have the model write each class's score, and give those as `class_scores=`.",
            )
        others = seen.classes.keys() - {binary_meaning(self.positive)}
        is_known_negative = self.names_positive or (self.positive == 1 and others <= {0, -1})
        never_positive = len(others) == len(seen.classes)
        # A model may always predict one class, if that class is sure to be the negative one.
        if len(others) == 2 or (never_positive and not is_known_negative):
            raise InputError(
                f"Column {column} has the classes {classes}, and never {shown(self.positive)}.",
                f'Name the positive one as it is spelt there: `predicted="{seen.column}=CLASS"`.',
            )


def _read_confidences(raw_batch: RawBatch) -> Array:
    """Return the scores, or raise at the first that cannot be a confidence."""
    confidences = as_floats(numbers(raw_batch, SCORE), SCORE)
    is_wrong = _are_no_confidences(confidences)
    if is_wrong.any():
        row = first(is_wrong)
        fault = "is not from 0.5 to 1, as the confidence in one of two classes is"
        remedy = "If it is the positive class's score, leave out `predicted=`."
        raise RowError(SCORE, row, confidences[row], fault, remedy)
    return confidences


def _are_no_confidences(scores: Array) -> Bools:
    """Return which scores are too low or too high. A missing score says nothing either way."""
    are_outside: Bools = (scores < _LEAST_CONFIDENCE) | (scores > 1)
    return are_outside


def _without_classes(raw_batch: RawBatch) -> RawBatch:
    return replace(raw_batch, columns=without_kind(raw_batch.columns, PREDICTED.kind))
