"""Rows that have one label out of several, as a batch for each class."""

import math
from collections.abc import Sequence

import numpy as np

from streampr.inputs.arrays import Array, first, is_null
from streampr.inputs.batch import Batch, check
from streampr.inputs.errors import RowError, in_column, listed, shown
from streampr.inputs.labels import Coded, Label, LabelRule, Verdict
from streampr.inputs.roles import LABEL, SCORE

_IGNORED = 2


def one_against_the_rest(
    labels: Coded[object],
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
    return batches


def all_against_the_rest(
    labels: Coded[object], classes: Sequence[Label], rule: LabelRule, matrix: Array
) -> Batch:
    """Return the rows of `one_against_the_rest` as one batch, in the order of the cells."""
    place, otherwise = _places(labels, classes, rule)
    cells: Array = place[labels.codes, None] == np.arange(len(classes))
    if otherwise.any():
        cells = cells + otherwise[labels.codes, None]
    own = LabelRule(None, _IGNORED, rule.lower_is_positive)
    return check(cells.reshape(-1), matrix.reshape(-1), None, own)


def _places(
    labels: Coded[object], classes: Sequence[Label], rule: LabelRule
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
