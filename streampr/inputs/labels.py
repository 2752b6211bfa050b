"""Which labels are positive, which are negative and which are left out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from numbers import Real
from typing import Generic, NamedTuple, Self, TypedDict, TypeVar

import numpy as np

from streampr.inputs.arrays import Array, Bools, as_array, is_null
from streampr.inputs.errors import InputError, shown
from streampr.inputs.numbers import as_number

Label = bool | int | float | str
Item = TypeVar("Item")
Value = TypeVar("Value")

UNLABELLED_CHOICES = (
    'Say what the rows without a label are. `unlabelled="negative"` assumes that every positive '
    'has a label. `unlabelled="skip"` gives the figures of the labelled rows, and assumes that no '
    'others matter. `unlabelled="estimate"` gives those of all rows, and assumes that, at a given '
    "score and in a given group, getting a label is unrelated to the truth."
)


class Verdict(IntEnum):
    """What a label means. The two spellings of a negative are told apart, as they may not mix."""

    POSITIVE = 0
    NEGATIVE = 1  # Any other value, where the positive one is named.
    ZERO = 2
    MINUS_ONE = 3
    IGNORED = 4
    MISSING = 5
    UNKNOWN = 6


class Categorical(NamedTuple, Generic[Value]):
    """A column as its distinct values and, for each row, an index into them."""

    values: list[Value]
    codes: Array

    @staticmethod
    def of(column: Array, name: str) -> "Categorical[object]":
        """Return an array of any shape as Python's values and codes. `name` is for an error."""
        if column.dtype.kind in "biufM":  # Bools, numbers and times.
            values, codes = np.unique(column, return_inverse=True)
            if _finer_than_python(values.dtype):
                values = values.astype("datetime64[us]")
            return Categorical(values.tolist(), codes.reshape(column.shape))
        try:
            items, codes = Categorical.of_list(column.reshape(-1).tolist())
        except TypeError as error:
            raise InputError(f"The {name} must be single values ({error}).") from None
        return Categorical([_plain(item) for item in items], codes.reshape(column.shape))

    @staticmethod
    def of_list(items: Sequence[Item]) -> "Categorical[Item]":
        """Code Python values, in the order in which they first come."""
        index = {item: code for code, item in enumerate(dict.fromkeys(items))}
        codes = np.fromiter(map(index.__getitem__, items), np.intp, len(items))
        return Categorical(list(index), codes)


class RuleSettings(TypedDict, total=False):
    """The keywords with which an accumulator is given a `LabelRule`."""

    pos_label: Label | None
    ignore_label: Label | None
    lower_is_positive: bool
    negative_rate: float | None
    min_label: float | None


@dataclass(frozen=True)
class LabelRule:
    """The meaning of labels and scores, given an optional positive label and one to ignore."""

    pos_label: Label | None = None
    ignore_label: Label | None = None
    lower_is_positive: bool = False
    """If so, scores are negated as they are checked, and a curve turns its thresholds back."""
    negative_rate: float | None = None
    """The share of the negatives that was kept, if that has been said."""
    min_label: float | None = None
    """If labels are grades, the lowest grade that is positive."""

    @classmethod
    def of(
        cls,
        pos_label: object,
        ignore_label: object,
        lower_is_positive: bool = False,
        rate: object = None,
        min_label: object = None,
    ) -> Self:
        """Check the settings as a user gave them, and return their rule."""
        positive = as_label(pos_label, "pos_label")
        ignored = as_label(ignore_label, "ignore_label")
        share = None if rate is None else as_number(rate, "negative rate", 0, 1, "(]")
        grade = None
        if min_label is not None:
            grade = as_number(min_label, "lowest positive label", -math.inf, math.inf, "()")
        rule = cls(
            pos_label=positive,
            ignore_label=ignored,
            lower_is_positive=bool(lower_is_positive),
            negative_rate=share,
            min_label=grade,
        )
        if rule.pos_label is not None and rule.min_label is not None:
            cause = "The positive labels are named in two ways."
            raise InputError(cause, "Give `pos_label=` or `min_label=`.")
        if rule.min_label is None and rule.ignore_label == rule.positive:
            raise InputError(f"Label {shown(rule.positive)} cannot be both positive and ignored.")
        return rule

    @property
    def settings(self) -> RuleSettings:
        """The keywords that give an accumulator this rule."""
        return RuleSettings(
            pos_label=self.pos_label,
            ignore_label=self.ignore_label,
            lower_is_positive=self.lower_is_positive,
            negative_rate=self.negative_rate,
            min_label=self.min_label,
        )

    @property
    def is_plain(self) -> bool:
        """Whether 1 is positive, 0 is negative, and scores are taken as they are."""
        return not self.names_positives and self.ignore_label != 0 and not self.lower_is_positive

    @property
    def names_positives(self) -> bool:
        """Whether it says which labels are positive, so that all others are negative."""
        return self.pos_label is not None or self.min_label is not None

    @property
    def sign(self) -> float:
        """What scores are multiplied by, so that a higher one is more likely positive."""
        return -1.0 if self.lower_is_positive else 1.0

    @property
    def positive(self) -> Label:
        return 1 if self.pos_label is None else self.pos_label

    def verdict(self, label: object) -> Verdict:
        """Return what one label means under this rule."""
        if isinstance(label, Verdict):  # A row that has no label, and is taken as negative.
            return label
        if is_null(label):
            return Verdict.MISSING
        if label == self.ignore_label:
            return Verdict.IGNORED
        if self.min_label is not None:
            if not isinstance(label, int | float):
                return Verdict.UNKNOWN
            return Verdict.POSITIVE if label >= self.min_label else Verdict.NEGATIVE
        if label == self.positive:
            return Verdict.POSITIVE
        if self.pos_label is not None:
            return Verdict.NEGATIVE
        if label == 0:
            return Verdict.ZERO
        if label == -1:
            return Verdict.MINUS_ONE
        return Verdict.UNKNOWN

    def verdicts(self, labels: Array | Categorical[object]) -> Array:
        """Return the verdict on each of a flat column of labels."""
        if isinstance(labels, Categorical):
            return np.array(list(map(self.verdict, labels.values)), np.int8).take(labels.codes)
        default = Verdict.NEGATIVE if self.names_positives else Verdict.UNKNOWN
        verdicts = np.full(len(labels), default, np.int8)
        if self.min_label is not None:
            _assign_where(labels >= self.min_label, verdicts, Verdict.POSITIVE)
        for label in (0, -1, self.positive, self.ignore_label):
            if isinstance(label, int | float):
                _assign_where(_equal(labels, label), verdicts, self.verdict(label))
        if labels.dtype.kind == "f":
            verdicts[np.isnan(labels)] = Verdict.MISSING
        return verdicts

    def positives_if_plain(self, labels: Array | Categorical[object]) -> Bools | None:
        """Return which labels are positive if all are plain 0s and 1s, and otherwise None.

        This is the usual case, and is much quicker than `verdicts`.
        """
        if isinstance(labels, Categorical) or self.names_positives or self.ignore_label == 0:
            return None
        if labels.dtype.kind == "b":
            return labels
        if labels.dtype.kind not in "iuf":
            return None
        positive: Bools = labels == 1
        others_are_zero = np.count_nonzero(positive) == np.count_nonzero(labels)
        return positive if others_are_zero else None


def _assign_where(mask: Bools, verdicts: Array, verdict: Verdict) -> None:
    """Do `verdicts[mask] = verdict` by arithmetic, which is quicker if the mask is irregular."""
    verdicts += mask * (np.int8(verdict) - verdicts)


def _equal(labels: Array, label: int | float) -> Bools:
    if labels.dtype.kind == "b":
        labels = labels.view(np.uint8)
    with np.errstate(over="ignore"):
        return np.asarray(labels == label)


def _finer_than_python(dtype: np.dtype) -> bool:
    return dtype.kind == "M" and not np.can_cast(dtype, "datetime64[us]")


def _plain(value: object) -> object:
    """Return a scalar of NumPy's as Python's, and bytes as text."""
    value = value.item() if isinstance(value, np.generic) else value
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def as_label(label: object, name: str) -> Label | None:
    """Return a label that a user has named as a plain Python value. None stays None.

    Raise unless it is one finite number, a bool or text.
    """
    if label is None:
        return None
    array = np.asarray(label, object) if isinstance(label, str) else as_array(label, name)
    value = _plain(array.item()) if array.ndim == 0 else label
    if isinstance(value, str):
        return str.__str__(value)  # The text itself, also of an enum member.
    if isinstance(value, int):
        return value if isinstance(value, bool) else int(value)
    if isinstance(value, Real) and math.isfinite(value):
        return float(value)
    raise InputError(f"{name} must be one finite number, a bool or text, not {shown(label)}.")


def as_unlabelled(unlabelled: str | None) -> str | None:
    """Return the setting that says what becomes of a row whose label never came."""
    if unlabelled not in (None, "negative", "skip", "estimate"):
        choices = '"negative", "skip" or "estimate"'
        raise InputError(f"unlabelled must be {choices}, not {shown(unlabelled)}.")
    return unlabelled
