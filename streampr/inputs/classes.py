"""Rows of several classes, as a batch for each class.

A class's curve cannot tell what its rows are to the other classes, so each row also gets a *code*.
Where a row has one class, that is the class with its highest score. Where it may have several, it
is the number that it has.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from streampr.inputs.arrays import Array, Indices, first, is_null
from streampr.inputs.batch import Batch, check
from streampr.inputs.errors import RowError, in_column, listed, shown
from streampr.inputs.keys import in_order
from streampr.inputs.labels import Categorical, Label, LabelRule, Verdict
from streampr.inputs.roles import LABEL, SCORE

MAX_CLASSES = 100_000
ROW_CODE = "row codes"
"""The name of a batch's column of those codes."""
NEVER_SCORED = -1
"""The code of a row that has no highest score, as the model never scored it."""
_IGNORED = 2


def one_against_the_rest(
    labels: Categorical[object],
    classes: Sequence[Label],
    rule: LabelRule,
    columns: Sequence[Array],
    weights: object,
    skip_missing: bool = False,
) -> list[Batch]:
    """Check each class's column of scores, with the rows of that class as the positives."""
    place, otherwise = _places(labels, classes, rule)
    batches, own = [], LabelRule(None, _IGNORED, rule.lower_is_positive)
    for index, scores in enumerate(columns):
        binary = np.where(place == index, np.float32(1), otherwise).take(labels.codes)
        with in_column(index, SCORE):
            batches.append(check(binary, scores, weights, own, skip_missing=skip_missing))
    return with_row_codes(batches, _highest(batches, classes))


def all_against_the_rest(
    labels: Categorical[object], classes: Sequence[Label], rule: LabelRule, matrix: Array
) -> Batch:
    """Return the rows of `one_against_the_rest` as one batch, in the order of the cells."""
    place, otherwise = _places(labels, classes, rule)
    cells: Array = place[labels.codes, None] == np.arange(len(classes))
    if otherwise.any():
        cells = cells + otherwise[labels.codes, None]
    own = LabelRule(None, _IGNORED, rule.lower_is_positive)
    batch = check(cells.reshape(-1), matrix.reshape(-1), None, own)
    highest = batch.scores.reshape(-1, len(classes)).argmax(axis=1)
    codes = codes_of_classes(tuple(classes))[highest]
    [batch] = with_row_codes([batch], codes.repeat(len(classes)))
    return batch


@lru_cache(maxsize=16)
def codes_of_classes(classes: tuple[Label, ...]) -> Indices:
    """Return each class's place in sorted order, which is the same however they were listed.

    >>> codes_of_classes(("dog", "fox", "cat")).tolist()
    [1, 2, 0]
    """
    order = sorted(range(len(classes)), key=lambda place: in_order(classes[place]))
    return np.argsort(order).astype(np.int32)


def with_row_codes(batches: Sequence[Batch], codes: Array) -> list[Batch]:
    """Take batches that have all kept the same rows, and a code for each of those rows."""
    return [batch._replace(extras={**batch.extras, ROW_CODE: codes}) for batch in batches]


def with_label_counts(batches: Sequence[Batch]) -> list[Batch]:
    """Take a batch for each label of the same rows. Each may have left out other rows."""
    given = len(batches[0].scores) + batches[0].totals.skipped
    counts = np.zeros(given, np.int32)
    for batch in batches:
        counts[slice(None) if batch.kept is None else batch.kept] += batch.positive
    return [
        with_row_codes([batch], counts if batch.kept is None else counts[batch.kept])[0]
        for batch in batches
    ]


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


def _highest(batches: Sequence[Batch], classes: Sequence[Label]) -> Array:
    """Return the code of the class with each row's highest score. The first of a tie wins."""
    highest = np.zeros(len(batches[0].scores), np.int32)
    best = batches[0].scores
    for place, batch in enumerate(batches[1:], 1):
        # The places only rise, so a maximum does what a masked assignment would do more slowly.
        np.maximum(highest, (batch.scores > best) * np.int32(place), out=highest)
        best = np.maximum(best, batch.scores)
    return codes_of_classes(tuple(classes))[highest]


def _places(
    labels: Categorical[object], classes: Sequence[Label], rule: LabelRule
) -> tuple[Array, Array]:
    """Return each distinct label's place among the classes, and what it is to the other classes."""
    places = {label: place for place, label in enumerate(classes)}
    place = np.full(len(labels.values), -1)
    otherwise = np.zeros(len(labels.values), np.float32)
    for code, value in enumerate(labels.values):
        if is_null(value):
            otherwise[code] = math.nan
        elif value is Verdict.NEGATIVE:  # Unlabelled, and so of none of the classes.
            continue
        elif value is Verdict.IGNORED or value == rule.ignore_label:
            otherwise[code] = _IGNORED
        elif value in places:
            place[code] = places[value]
        else:
            fault = f"is none of the classes {listed(classes)}"
            remedy = f"Name every class, or leave such rows out with `ignore_label={shown(value)}`."
            raise RowError(LABEL, first(labels.codes == code), value, fault, remedy)
    return place, otherwise
