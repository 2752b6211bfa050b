"""`check`, the one place where rows are checked, and the `Batch` and `Totals` that it returns.

A row is *given* by the caller, and then either *kept* or *skipped*, as when its label is ignored.
"""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Array, Bools, Floats, Indices, as_array, first
from streampr.inputs.errors import InputError, RowError, in_shape, shown
from streampr.inputs.keys import Key
from streampr.inputs.labels import Categorical, LabelRule, Verdict
from streampr.inputs.numbers import as_floats
from streampr.inputs.roles import LABEL, SAMPLING_PROBABILITY, SCORE, WEIGHT, Role
from streampr.inputs.shapes import TWO_COLUMNS, aligned, per_row

PROBABILITY = "probability"
"""The extra column of each row's chance of getting a label."""
SCORED = "has score"
"""The extra column that is 0 for a positive which the model never scored."""
MISSING = "is missing"
"""The fault of a `RowError` about a missing value. A log's reader gives it a new remedy."""
MIXED_NEGATIVES = (
    "Leave one out with `ignore_label=-1`, or count both as negative with `pos_label=1`."
)
SUM_TOLERANCE = 0.02
"""Probabilities that were once bfloat16 are off by up to 0.004."""
_LARGEST_MASS = 1e308
"""A little under the largest float64."""
_FEWEST_ONE_HOT_LOGITS = 4
"""Fewer pairs of labels are too often one-hot by chance."""
_ROWS_TO_JUDGE_A_SWAP = 999
"""So many rows show whether labels and scores look swapped, and take no time to look at."""


class Totals(NamedTuple):
    """What is counted about rows, apart from their scores."""

    positive_rows: int = 0
    negative_rows: int = 0
    skipped: int = 0
    mass: float = 0.0
    negative_label: int | None = None
    """0 or -1, once one of them has been met as the label of negatives."""
    extras: frozenset[str] = frozenset()
    """The names of the extra columns that the rows came with."""
    has_float32: bool = False
    """Whether any score came as float32, so that a threshold is rounded as the scores were."""

    @property
    def rows(self) -> int:
        """The number of rows that were counted, of either class."""
        return self.positive_rows + self.negative_rows

    def plus(self, other: "Totals") -> "Totals":
        """Return the totals of both, or raise if their rows cannot be counted together."""
        label = self.negative_label
        if label is None:
            label = other.negative_label
        elif other.negative_label is not None and other.negative_label != label:
            raise InputError("The labels hold both 0 and -1.", MIXED_NEGATIVES)
        mass = self.mass + other.mass
        if mass > _LARGEST_MASS:
            raise InputError("The weights add up to more than float64 holds.", "Scale them down.")
        if self.extras != other.extras and self.rows and other.rows:
            name = min(self.extras ^ other.extras)
            cause = f"Rows with {name} cannot be counted with rows that have none."
            raise InputError(cause, f"Give `{name}=` for all of them, or for none.")
        # This runs for every batch, and a tuple is built more quickly by position.
        return Totals(
            self.positive_rows + other.positive_rows,
            self.negative_rows + other.negative_rows,
            self.skipped + other.skipped,
            mass,
            label,
            self.extras or other.extras,
            self.has_float32 or other.has_float32,
        )


class Batch(NamedTuple):
    """Checked rows, flat and without the skipped ones. The arrays may be the caller's own."""

    positive: Bools
    scores: Array
    weights: Floats | None
    totals: Totals
    kept: Indices | None
    """Where these rows stood among those given, unless all were kept."""
    extras: Mapping[str, Array] = {}
    """Further columns by name, such as the rows' amounts."""
    unlabelled: "Batch | None" = None
    """Those of the skipped rows that lack only a label. They have no totals of their own."""

    @staticmethod
    def joined(batches: Sequence["Batch"], given: Sequence[int] = ()) -> "Batch":
        """Return batches as one. For `kept` to stay right, say how many rows each was `given`."""
        if len(batches) == 1:
            return batches[0]
        weights = None
        if any(batch.weights is not None for batch in batches):
            weights = np.concatenate([batch.weights_or_ones() for batch in batches])
        unlabelled = None
        if any(batch.unlabelled for batch in batches):
            unlabelled = Batch.joined([batch.unlabelled or _NO_ROWS for batch in batches], given)
        names = dict.fromkeys(name for batch in batches for name in batch.extras)
        return Batch(
            positive=np.concatenate([batch.positive for batch in batches]),
            scores=np.concatenate([batch.scores for batch in batches]),
            weights=weights,
            totals=reduce(Totals.plus, (batch.totals for batch in batches)),
            kept=joined_kept_rows(batches, given),
            extras={
                name: np.concatenate([batch.column(name) for batch in batches]) for name in names
            },
            unlabelled=unlabelled,
        )

    def weights_or_ones(self) -> Floats:
        return np.ones(len(self.scores)) if self.weights is None else self.weights

    def column(self, name: str) -> Array:
        """Return an extra column, or its default values if the batch lacks it.

        By default a labelled row was scored, and was sure to get its label. An unlabelled row,
        which is in no totals, was not drawn for a label.
        """
        if name in self.extras:
            return self.extras[name]
        default = 1.0 if self.totals.rows else 0.0
        return np.full(len(self.scores), default)

    def with_extra(self, name: str, column: Array) -> "Batch":
        """Return the batch with one more extra column, which its totals name if it has rows."""
        totals = self.totals
        if len(column):
            totals = totals._replace(extras=totals.extras | {name})
        return self._replace(totals=totals, extras={**self.extras, name: column})

    def skipping(self, rows: int) -> "Batch":
        """Return the batch with more rows counted as skipped."""
        return self._replace(totals=self.totals.plus(Totals(skipped=rows)))

    def positives(self) -> "Batch":
        """Return the positive rows alone, with the totals of all and no extra columns."""
        return self._replace(extras={}).take(np.flatnonzero(self.positive))

    def take(self, rows: Indices) -> "Batch":
        """Return some of the rows, with the totals of all."""
        weights = None if self.weights is None else self.weights[rows]
        kept = rows if self.kept is None else self.kept[rows]
        extras = {name: column[rows] for name, column in self.extras.items()}
        return Batch(self.positive[rows], self.scores[rows], weights, self.totals, kept, extras)


_NO_ROWS = Batch(np.empty(0, bool), np.empty(0, np.float32), None, Totals(), np.empty(0, np.intp))


def joined_kept_rows(batches: Sequence[Batch], given: Sequence[int]) -> Indices | None:
    """Return where the batches' rows stood among all that were given, unless all were kept."""
    if not given or all(batch.kept is None for batch in batches):
        return None
    parts = []
    rows_before = 0
    for batch, given_rows in zip(batches, given, strict=False):
        kept = np.arange(given_rows) if batch.kept is None else batch.kept
        parts.append(rows_before + kept)
        rows_before += given_rows
    return np.concatenate(parts)


class Checked(NamedTuple):
    """Some rows that are ready for an accumulator of any kind."""

    batches: list[Batch]
    """One for each class, or for each model. With two classes and one model there is one."""
    keys: Categorical[Key] | None = None
    """The group of each row that was given, whether or not it was kept."""
    times: Floats | None = None
    """In epoch seconds, the time of each row that was kept or, with unlabelled ones, given."""
    values: Sequence[Array] = ()
    """For a search among slices, a code for each row that was kept, in each of its columns."""

    @property
    def totals(self) -> Totals:
        return reduce(Totals.plus, (batch.totals for batch in self.batches))


def check(
    labels: object,
    scores: object,
    weights: object,
    rule: LabelRule,
    *,
    negative_label: int | None = None,
    skip_missing: bool = False,
) -> Batch:
    """Return the rows as a `Batch`, or raise an `InputError` about the first bad one.

    `negative_label` is how earlier batches spelt a negative, if they had one.
    """
    scores = as_array(scores, "scores")
    if scores.ndim > 1:
        with in_shape(scores.shape):
            flat = _flatten_arguments(labels, scores, weights)
            return check(*flat, rule, negative_label=negative_label, skip_missing=skip_missing)
    flat_labels, flat_scores, flat_weights = _flatten_arguments(labels, scores, weights)
    rows = _Unchecked(flat_labels, flat_scores, flat_weights, rule)
    try:
        return rows.checked(negative_label, skip_missing)
    except RowError as error:
        fault = rows.renumbered(error)

    # Faults are looked for one kind at a time, so one of another kind may come earlier. A check of
    # the rows before this fault raises that one.
    earlier = slice(fault.row)
    earlier_labels: Array | Categorical[object]
    if isinstance(flat_labels, Categorical):
        earlier_labels = Categorical(flat_labels.values, flat_labels.codes[earlier])
    else:
        earlier_labels = flat_labels[earlier]
    earlier_weights = None if flat_weights is None else flat_weights[earlier]
    check(
        earlier_labels,
        flat_scores[earlier],
        earlier_weights,
        rule,
        negative_label=negative_label,
        skip_missing=skip_missing,
    )
    raise fault


def refuse_one_hot(batch: Batch, shape: tuple[int, ...], is_first: bool) -> None:
    """Raise if a batch was a column for each of two classes, which would be pooled as rows.

    Logits are told by their labels alone, which a batch may have by chance. So they are looked for
    only in the first batch, and cannot end a long run.
    """
    if len(shape) < 2 or batch.kept is not None or not len(batch.scores):
        return
    for axis in {1, len(shape) - 1}:  # The classes come second, as in torch, or last.
        if shape[axis] == 2 and _is_one_hot_along(axis, batch, shape, is_first):
            raise InputError(
                "The labels are one-hot, and the scores have a column for each of two classes.",
                f"Give the positive class's labels alone, as labels[:, 1]. {TWO_COLUMNS} "
                "If every cell is a row of its own, flatten both.",
            )


def _is_one_hot_along(axis: int, batch: Batch, shape: tuple[int, ...], is_first: bool) -> bool:
    """Say whether an axis of length 2 is clearly that of two classes."""
    first_labels, second_labels = batch.positive.reshape(shape).swapaxes(0, axis)
    if (first_labels == second_labels).any():
        return False
    pairs = batch.scores.reshape(shape).swapaxes(0, axis)
    with np.errstate(all="ignore"):
        pair_sums = abs(pairs).sum(axis=0)  # The scores may have been negated by the rule.
        are_probabilities = (abs(pair_sums - 1) < SUM_TOLERANCE).all()
    pair_count = int(first_labels.size)
    if are_probabilities:
        return is_first or pair_count > 1
    return is_first and pair_count >= _FEWEST_ONE_HOT_LOGITS


def _flatten_arguments(
    labels: object, scores: object, weights: object
) -> tuple[Array | Categorical[object], Array, Array | None]:
    """Return flat labels, scores and weights of one length, or raise if the shapes do not fit."""
    if not isinstance(labels, Categorical):
        labels = as_array(labels, "labels")
        if labels.dtype.kind not in "biuf":
            labels = Categorical.of(labels, "labels")
    score_array = as_array(scores, "scores")
    if isinstance(labels, Categorical):
        labels = Categorical(labels.values, aligned(labels.codes, "labels", score_array))
    else:
        labels = aligned(labels, "labels", score_array)
    if weights is None:
        return labels, score_array.reshape(-1), None
    return labels, score_array.reshape(-1), per_row(weights, "weights", score_array)


class _Unchecked:
    """Flat columns on their way to a `Batch`, which remember where each row came from."""

    def __init__(
        self,
        labels: Array | Categorical[object],
        scores: Array,
        weights: Array | None,
        rule: LabelRule,
    ) -> None:
        self.labels = labels
        self.scores = scores
        self.weights = weights
        self.rule = rule
        self.given = len(scores)
        self.kept: Indices | None = None

    def checked(self, earlier_negative: int | None, skip_missing: bool) -> Batch:
        """Check the labels, then the scores and then the weights, and raise at the first fault.

        The error's row counts only the rows that are still kept. See `renumbered`.
        """
        positive = None if earlier_negative == -1 else self.rule.positives_if_plain(self.labels)
        negative_label: int | None = 0
        if positive is None:
            positive, negative_label = self._judge_labels(earlier_negative, skip_missing)

        is_float32 = self.scores.dtype == np.float32
        self.scores = as_floats(self.scores, SCORE)
        if self.weights is not None:
            self.weights = as_floats(self.weights, WEIGHT).astype(np.float64, copy=False)
        if skip_missing:
            missing = np.isnan(self.scores)
            if self.weights is not None:
                missing |= np.isnan(self.weights)
            positive = self._drop_rows(missing, positive)
        else:
            _refuse_nan(self.scores, SCORE)
            if self.weights is not None:
                _refuse_nan(self.weights, WEIGHT)

        rows = len(positive)
        positives = int(np.count_nonzero(positive))
        mass = rows if self.weights is None else _total_weight(self.weights)
        totals = Totals(
            positive_rows=positives,
            negative_rows=rows - positives,
            skipped=self.given - rows,
            mass=mass,
            negative_label=negative_label if positives < rows else None,
            has_float32=is_float32 and rows > 0,
        )
        scores = -self.scores if self.rule.lower_is_positive else self.scores
        return Batch(positive, scores, self.weights, totals, self.kept)

    def _judge_labels(self, earlier: int | None, skip_missing: bool) -> tuple[Bools, int | None]:
        """Drop the rows to skip; return which are positive and how negatives are spelt."""
        verdicts = self.rule.verdicts(self.labels)
        left_out = verdicts == Verdict.IGNORED.value
        if skip_missing:
            left_out |= verdicts == Verdict.MISSING.value
        verdicts = self._drop_rows(left_out, verdicts)
        bad = verdicts >= Verdict.MISSING.value
        if bad.any():
            raise self._bad_label_error(first(bad), verdicts)

        # Whichever of 0 and -1 came first is the negatives' label, and the other is an error.
        first_row_by_label = {}
        for label, verdict in ((0, Verdict.ZERO), (-1, Verdict.MINUS_ONE)):
            has_label = verdicts == verdict.value
            if has_label.any():
                first_row_by_label[label] = first(has_label)
        negative = earlier
        if negative is None and first_row_by_label:
            negative = min(first_row_by_label, key=first_row_by_label.__getitem__)
        for label, row in first_row_by_label.items():
            if label != negative:
                fault = f"follows {negative}, and labels cannot hold both 0 and -1"
                raise RowError(LABEL, row, label, fault, MIXED_NEGATIVES)
        return verdicts == Verdict.POSITIVE.value, negative

    def _bad_label_error(self, row: int, verdicts: Array) -> RowError:
        """Return the error for a label that is missing or unknown, with the likeliest remedy."""
        row_as_given = self._row_as_given(row)
        if isinstance(self.labels, Categorical):
            value = self.labels.values[self.labels.codes[row_as_given]]
        else:
            value = self.labels[row_as_given]

        if verdicts[row] == Verdict.MISSING:
            return RowError(LABEL, row, value, MISSING, _remedy_for_missing(LABEL))
        if self.rule.min_label is not None:
            remedy = f"Leave such rows out with `ignore_label={shown(value)}`."
            return RowError(LABEL, row, value, "is no grade, as it is not a number", remedy)
        if self._look_swapped():
            remedy = "The labels and scores look swapped: give the true classes as the labels."
        elif isinstance(value, float | np.floating) and 0 < value < 1 and value != 0.5:
            remedy = "If the labels are smoothed, give those from before that, or round them."
        else:
            remedy = (
                f"Leave such rows out with `ignore_label={shown(value)}`, "
                "or name the positive class with `pos_label=`."
            )
            if isinstance(value, int | float | np.number) and value > 1:
                remedy += " If labels are grades, name the lowest positive one with `min_label=`."
        return RowError(LABEL, row, value, "is neither 0 nor 1", remedy)

    def _look_swapped(self) -> bool:
        """Say whether the labels are fractions and the scores are two classes."""
        if isinstance(self.labels, Categorical):
            labels = self.labels.values
        else:
            labels = self.labels[:_ROWS_TO_JUDGE_A_SWAP].tolist()
        has_fractions = any(isinstance(label, float) and label % 1 > 0 for label in labels)
        scores = set(map(str, self.scores[:_ROWS_TO_JUDGE_A_SWAP].tolist()))
        are_classes = all(score in ("0.0", "1.0", "-1.0") or "." not in score for score in scores)
        return has_fractions and are_classes and len(scores) <= 2

    def _drop_rows(self, left_out: Bools, column: Array) -> Array:
        """Drop rows from the scores and weights, and return `column` without them."""
        if not left_out.any():
            return column
        keep = np.flatnonzero(~left_out)
        self.kept = keep if self.kept is None else self.kept[keep]
        self.scores = self.scores[keep]
        self.weights = None if self.weights is None else self.weights[keep]
        return column[keep]

    def _row_as_given(self, row: int) -> int:
        return row if self.kept is None else int(self.kept[row])

    def renumbered(self, error: RowError) -> RowError:
        """Return an error with the number that its row had among all that were given."""
        row = self._row_as_given(error.row)
        return RowError(error.role, row, error.value, error.fault, error.remedy)


def _refuse_nan(values: Array, role: Role) -> None:
    if len(values) > 0 and math.isnan(values.min()):  # `min` needs no mask, and so is quicker.
        raise RowError(role, first(np.isnan(values)), math.nan, MISSING, _remedy_for_missing(role))


def _total_weight(weights: Floats) -> float:
    """Return the sum of the weights, or raise at one that is negative or infinite."""
    bad = (weights < 0) | (weights == math.inf)
    if np.count_nonzero(bad):
        row = first(bad)
        fault = "is negative" if weights[row] < 0 else "is infinite"
        raise RowError(WEIGHT, row, weights[row], fault, "Weights must be finite and >= 0.")
    with np.errstate(over="ignore"):
        return float(weights.sum())


def _remedy_for_missing(role: Role) -> str:
    return f"Leave out the rows whose {role} is NaN or null."


def as_probabilities(given: Array) -> Floats:
    """Return the rows' chances of getting a label, with 0 for one that is missing."""
    values = as_floats(given, SAMPLING_PROBABILITY).astype(np.float64)
    bad = (values < 0) | (values > 1)
    if bad.any():
        remedy = "Give each row's chance of getting a label, and not its inverse."
        row = first(bad)
        raise RowError(SAMPLING_PROBABILITY, row, values[row], "is not between 0 and 1", remedy)
    return np.nan_to_num(values)
