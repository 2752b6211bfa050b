"""The one place where rows are checked."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import accumulate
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
MIXED_NEGATIVES = (
    "Leave one out with `ignore_label=-1`, or count both as negative with `pos_label=1`."
)
SUM_TOLERANCE = 0.02
"""Probabilities that were once bfloat16 are off by up to 0.004."""
_LARGEST_MASS = 1e308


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
        """Return batches as one. To keep their places, say how many rows each was `given`."""
        if len(batches) == 1:
            return batches[0]
        weights = None
        if any(batch.weights is not None for batch in batches):
            weights = np.concatenate([batch.weights_or_ones() for batch in batches])
        unlabelled = None
        if any(batch.unlabelled for batch in batches):
            unlabelled = Batch.joined([batch.unlabelled or _NONE for batch in batches], given)
        names = dict.fromkeys(name for batch in batches for name in batch.extras)
        return Batch(
            positive=np.concatenate([batch.positive for batch in batches]),
            scores=np.concatenate([batch.scores for batch in batches]),
            weights=weights,
            totals=reduce(Totals.plus, (batch.totals for batch in batches)),
            kept=joined_places(batches, given),
            extras={
                name: np.concatenate([batch.column(name) for batch in batches]) for name in names
            },
            unlabelled=unlabelled,
        )

    def weights_or_ones(self) -> Floats:
        return np.ones(len(self.scores)) if self.weights is None else self.weights

    def column(self, name: str) -> Array:
        """Return an extra column. Without it, a row was scored, and its label was certain."""
        if name in self.extras:
            return self.extras[name]
        return np.full(len(self.scores), 1.0 if self.totals.rows else 0.0)

    def with_extra(self, name: str, column: Array) -> "Batch":
        names = self.totals.extras | ({name} if len(column) else set())
        totals = self.totals._replace(extras=names)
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


_NONE = Batch(np.empty(0, bool), np.empty(0, np.float32), None, Totals(), np.empty(0, np.intp))


def joined_places(batches: Sequence[Batch], given: Sequence[int]) -> Indices | None:
    """Return where the batches' rows stood among all that were given, unless all were kept."""
    if not given or all(batch.kept is None for batch in batches):
        return None
    starts = accumulate(given, initial=0)
    places = [
        start + (np.arange(rows) if batch.kept is None else batch.kept)
        for batch, rows, start in zip(batches, given, starts, strict=False)
    ]
    return np.concatenate(places)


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
            flat = _flattened(labels, scores, weights)
            return check(*flat, rule, negative_label=negative_label, skip_missing=skip_missing)
    flat_labels, flat_scores, flat_weights = _flattened(labels, scores, weights)
    rows = _Unchecked(flat_labels, flat_scores, flat_weights, rule)
    try:
        return rows.checked(negative_label, skip_missing)
    except RowError as error:
        found = rows.renumbered(error)
    # Faults are looked for one kind at a time, so one of another kind may come earlier.
    before = slice(found.row)
    check(
        flat_labels._replace(codes=flat_labels.codes[before])
        if isinstance(flat_labels, Categorical)
        else flat_labels[before],
        flat_scores[before],
        None if flat_weights is None else flat_weights[before],
        rule,
        negative_label=negative_label,
        skip_missing=skip_missing,
    )
    raise found


def refuse_one_hot(batch: Batch, shape: tuple[int, ...], is_first: bool) -> None:
    """Raise if a batch was a column for each of two classes, which would be pooled as rows.

    Logits are told by their labels alone, which a batch may have by chance. So they are looked for
    only in the first batch, and cannot end a long run.
    """
    for axis in {1, len(shape) - 1} if len(shape) > 1 and batch.kept is None else ():
        if shape[axis] != 2 or not len(batch.scores):
            continue
        labels = batch.positive.reshape(shape).swapaxes(0, axis)
        pairs = batch.scores.reshape(shape).swapaxes(0, axis)
        if (labels[0] != labels[1]).all():
            with np.errstate(all="ignore"):
                sum_to_one = (abs(abs(pairs).sum(axis=0) - 1) < SUM_TOLERANCE).all()
            if labels[0].size >= (1 + (not is_first) if sum_to_one else 4 if is_first else np.inf):
                raise InputError(
                    "The labels are one-hot, and the scores have a column for each of two classes.",
                    f"Give the positive class's labels alone, as labels[:, 1]. {TWO_COLUMNS} "
                    "If every cell is a row of its own, flatten both.",
                )


def _flattened(
    labels: object, scores: object, weights: object
) -> tuple[Array | Categorical[object], Array, Array | None]:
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
        counted = None if earlier_negative == -1 else self.rule.zeros_and_ones(self.labels)
        if counted is None:
            positive, negative = self._judged(earlier_negative, skip_missing)
        else:
            positive, negative = counted[0], 0
        is_float32 = self.scores.dtype == np.float32
        self.scores = as_floats(self.scores, SCORE)
        if self.weights is not None:
            self.weights = as_floats(self.weights, WEIGHT).astype(np.float64, copy=False)
        for role, column in ((SCORE, self.scores), (WEIGHT, self.weights)):
            if column is not None and not skip_missing and _has_nan(column):
                raise RowError(role, first(np.isnan(column)), math.nan, MISSING, _drop(role))
        if skip_missing:
            missing = np.isnan(self.scores)
            if self.weights is not None:
                missing |= np.isnan(self.weights)
            positive = self._without(missing, positive)
        rows, positives = len(positive), int(np.count_nonzero(positive))
        mass = rows if self.weights is None else _total(self.weights)
        negative = negative if positives < rows else None
        totals = Totals(
            positive_rows=positives,
            negative_rows=rows - positives,
            skipped=self.given - rows,
            mass=mass,
            negative_label=negative,
            has_float32=is_float32 and rows > 0,
        )
        scores = -self.scores if self.rule.lower_is_positive else self.scores
        return Batch(positive, scores, self.weights, totals, self.kept)

    def _judged(self, earlier: int | None, skip_missing: bool) -> tuple[Bools, int | None]:
        """Drop the rows to skip; return which are positive and how negatives are spelt."""
        verdicts = self.rule.verdicts(self.labels)
        left_out = verdicts == Verdict.IGNORED.value
        if skip_missing:
            left_out |= verdicts == Verdict.MISSING.value
        verdicts = self._without(left_out, verdicts)
        bad = verdicts >= Verdict.MISSING.value
        if bad.any():
            raise self._bad_label(first(bad), verdicts)
        met = {}
        for label, verdict in ((0, Verdict.ZERO), (-1, Verdict.MINUS_ONE)):
            where = verdicts == verdict.value
            if where.any():
                met[label] = first(where)
        negative = min(met, key=met.__getitem__, default=None) if earlier is None else earlier
        for label, row in met.items():
            if label != negative:
                fault = f"follows {negative}, and labels cannot hold both 0 and -1"
                raise RowError(LABEL, row, label, fault, MIXED_NEGATIVES)
        return verdicts == Verdict.POSITIVE.value, negative

    def _bad_label(self, row: int, verdicts: Array) -> RowError:
        labels, origin = self.labels, self._origin(row)
        value = (
            labels.values[labels.codes[origin]]
            if isinstance(labels, Categorical)
            else labels[origin]
        )
        if verdicts[row] == Verdict.MISSING:
            return RowError(LABEL, row, value, MISSING, _drop(LABEL))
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
        labels = (
            self.labels.values
            if isinstance(self.labels, Categorical)
            else self.labels[:999].tolist()
        )
        fractions = any(isinstance(label, float) and label % 1 > 0 for label in labels)
        scores = set(map(str, self.scores[:999].tolist()))
        classes = all(s in ("0.0", "1.0", "-1.0") or "." not in s for s in scores)
        return fractions and classes and len(scores) <= 2

    def _without(self, left_out: Bools, column: Array) -> Array:
        """Drop rows from the scores and weights, and return `column` without them."""
        if not left_out.any():
            return column
        keep = np.flatnonzero(~left_out)
        self.kept = keep if self.kept is None else self.kept[keep]
        self.scores = self.scores[keep]
        self.weights = None if self.weights is None else self.weights[keep]
        return column[keep]

    def _origin(self, row: int) -> int:
        return row if self.kept is None else int(self.kept[row])

    def renumbered(self, error: RowError) -> RowError:
        return RowError(error.role, self._origin(error.row), error.value, error.fault, error.remedy)


def _has_nan(values: Array) -> bool:
    return len(values) > 0 and math.isnan(values.min())


def _total(weights: Floats) -> float:
    bad = (weights < 0) | (weights == math.inf)
    if np.count_nonzero(bad):
        row = first(bad)
        fault = "is negative" if weights[row] < 0 else "is infinite"
        raise RowError(WEIGHT, row, weights[row], fault, "Weights must be finite and >= 0.")
    with np.errstate(over="ignore"):
        return float(weights.sum())


def _drop(role: Role) -> str:
    return f"Leave out the rows whose {role} is NaN or null."


def as_probabilities(given: Array) -> Floats:
    """Return the rows' chances of getting a label, with 0 for one that is missing."""
    values = as_floats(given, SAMPLING_PROBABILITY).astype(np.float64)
    if (bad := (values < 0) | (values > 1)).any():
        remedy = "Give each row's chance of getting a label, and not its inverse."
        row = first(bad)
        raise RowError(SAMPLING_PROBABILITY, row, values[row], "is not between 0 and 1", remedy)
    return np.nan_to_num(values)
