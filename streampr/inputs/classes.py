"""Rows of several classes, as a batch for each class.

A class's curve cannot tell what its rows are to the other classes, so each row also gets a *code*.
Where a row has one class, that is the class with its highest score. Where it may have several, it
is the number that it has.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Array, Indices, first, is_null
from streampr.inputs.batch import Batch, check
from streampr.inputs.errors import RowError, in_column, listed, shown
from streampr.inputs.keys import in_order
from streampr.inputs.labels import Categorical, Label, LabelRule, Verdict
from streampr.inputs.roles import LABEL, SCORE

MAX_CLASSES = 100_000
"""Above the classes of any usual model. More are most likely ids, and would fill the memory."""
ROW_CODE = "row codes"
"""The name of a batch's column of those codes."""
NEVER_SCORED = -1
"""The code of a row that has no highest score, as the model never scored it."""
_IGNORED_LABEL = 2
"""Each class is checked with the labels 1 and 0. This third label marks the rows to leave out."""


class _LabelsAsClasses(NamedTuple):
    """What each distinct label is to the classes."""

    class_index: Array
    """The index of the label's class, or -1 if it is of no class."""
    label_for_others: Array
    """Its binary label for any other class: 0, `_IGNORED_LABEL`, or NaN if it is missing."""


def one_against_the_rest(
    labels: Categorical[object],
    classes: Sequence[Label],
    rule: LabelRule,
    columns: Sequence[Array],
    weights: object,
    skip_missing: bool = False,
) -> list[Batch]:
    """Check each class's column of scores, with the rows of that class as the positives."""
    table = _look_up_labels(labels, classes, rule)
    binary_rule = _binary_rule(rule)
    batches = []
    for index, scores in enumerate(columns):
        binary_by_code = np.where(table.class_index == index, np.float32(1), table.label_for_others)
        binary = binary_by_code.take(labels.codes)
        with in_column(index, SCORE):
            batches.append(check(binary, scores, weights, binary_rule, skip_missing=skip_missing))
    return with_row_codes(batches, _codes_of_highest_scores(batches, classes))


def all_against_the_rest(
    labels: Categorical[object], classes: Sequence[Label], rule: LabelRule, matrix: Array
) -> Batch:
    """Return the rows of `one_against_the_rest` as one batch, in the order of the cells."""
    table = _look_up_labels(labels, classes, rule)
    cells: Array = table.class_index[labels.codes, np.newaxis] == np.arange(len(classes))
    if table.label_for_others.any():  # An ignored or missing label fills its whole row.
        cells = cells + table.label_for_others[labels.codes, np.newaxis]
    batch = check(cells.reshape(-1), matrix.reshape(-1), None, _binary_rule(rule))
    highest = batch.scores.reshape(-1, len(classes)).argmax(axis=1)
    codes = codes_of_classes(tuple(classes))[highest]
    [batch] = with_row_codes([batch], codes.repeat(len(classes)))
    return batch


def _binary_rule(rule: LabelRule) -> LabelRule:
    return LabelRule(ignore_label=_IGNORED_LABEL, lower_is_positive=rule.lower_is_positive)


@lru_cache(maxsize=16)
def codes_of_classes(classes: tuple[Label, ...]) -> Indices:
    """Return each class's place in sorted order, which is the same however they were listed.

    >>> codes_of_classes(("dog", "fox", "cat")).tolist()
    [1, 2, 0]
    """
    order = sorted(range(len(classes)), key=lambda place: in_order(classes[place]))
    return np.argsort(order).astype(np.int32)


def with_row_codes(batches: Sequence[Batch], codes: Array) -> list[Batch]:
    """Return batches with a column of codes. All the batches must have kept the same rows."""
    return [batch._replace(extras={**batch.extras, ROW_CODE: codes}) for batch in batches]


def with_label_counts(batches: Sequence[Batch]) -> list[Batch]:
    """Give each row the number of its labels as its code.

    There is a batch for each label of the same rows, and each may have left out other rows.
    """
    given = len(batches[0].scores) + batches[0].totals.skipped
    counts = np.zeros(given, np.int32)
    for batch in batches:
        counts[slice(None) if batch.kept is None else batch.kept] += batch.positive
    with_codes = []
    for batch in batches:
        codes = counts if batch.kept is None else counts[batch.kept]
        with_codes += with_row_codes([batch], codes)
    return with_codes


def cells_with_label_counts(cells: Batch, labels: int) -> Batch:
    """Do as `with_label_counts` does, for one batch that has each row's cells in turn."""
    if cells.kept is None:
        counts = cells.positive.reshape(-1, labels).sum(axis=1, dtype=np.int32)
        codes = counts.repeat(labels)
    else:
        rows = cells.kept // labels
        codes = np.bincount(rows, cells.positive).astype(np.int32)[rows]
    [cells] = with_row_codes([cells], codes)
    return cells


def _codes_of_highest_scores(batches: Sequence[Batch], classes: Sequence[Label]) -> Array:
    """Return the code of the class with each row's highest score. The first of a tie wins."""
    highest = np.zeros(len(batches[0].scores), np.int32)
    best = batches[0].scores
    for index, batch in enumerate(batches[1:], start=1):
        # This is `highest[is_higher] = index`, but quicker. It works because the index only rises.
        is_higher = batch.scores > best
        np.maximum(highest, is_higher * np.int32(index), out=highest)
        best = np.maximum(best, batch.scores)
    return codes_of_classes(tuple(classes))[highest]


def _look_up_labels(
    labels: Categorical[object], classes: Sequence[Label], rule: LabelRule
) -> _LabelsAsClasses:
    """Return the table of the distinct labels, or raise at one that is none of the classes."""
    index_by_class = {label: index for index, label in enumerate(classes)}
    class_index = np.full(len(labels.values), -1)
    label_for_others = np.zeros(len(labels.values), np.float32)
    for code, value in enumerate(labels.values):
        if is_null(value):
            label_for_others[code] = math.nan
        elif value is Verdict.NEGATIVE:  # Unlabelled, and so of none of the classes.
            continue
        elif value is Verdict.IGNORED or value == rule.ignore_label:
            label_for_others[code] = _IGNORED_LABEL
        elif value in index_by_class:
            class_index[code] = index_by_class[value]
        else:
            fault = f"is none of the classes {listed(classes)}"
            remedy = f"Name every class, or leave such rows out with `ignore_label={shown(value)}`."
            raise RowError(LABEL, first(labels.codes == code), value, fault, remedy)
    return _LabelsAsClasses(class_index, label_for_others)
