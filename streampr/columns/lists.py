"""Columns that hold a list in each row: a score for each class, or a row's tags.

Text files have them as Python, NumPy or JSON print a list, or with `,`, `;` or `|` between.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.columns.labels import is_no_label, labels_in, meaning, with_labels
from streampr.columns.tag_text import split_into_tags
from streampr.columns.values import as_categorical, as_mask
from streampr.inputs.arrays import Array, first
from streampr.inputs.errors import RowError, listed
from streampr.inputs.labels import Label, Verdict
from streampr.inputs.roles import LABEL, SCORE, ColumnKind, Role
from streampr.sources.fields import is_list, is_text, plain, rows_of_items
from streampr.sources.nulls import null_where, spells_null
from streampr.sources.raw_batches import RawBatch


def scores_in_each_list(raw_batch: RawBatch) -> int:
    """Return the number of scores in the first row that has a list of them, or 0."""
    lists = [column for role, column in raw_batch.columns.items() if _holds_scores(role)]
    if not lists:
        return 0
    lengths = pc.list_value_length(_as_lists_of_scores(lists[0])).drop_null()
    return int(lengths[0].as_py()) if len(lengths) else 0


def with_scores_apart(raw_batch: RawBatch, classes: int) -> RawBatch:
    """Return the batch with a column for each class in place of each column of lists of scores."""
    for role in filter(_holds_scores, raw_batch.columns):
        raw_batch = _split_one_column(raw_batch, role, classes)
    return raw_batch


def _holds_scores(role: Role) -> bool:
    return role.is_many and role.kind is ColumnKind.SCORE


def _split_one_column(raw_batch: RawBatch, role: Role, classes: int) -> RawBatch:
    column = raw_batch.columns[role]
    name = raw_batch.names[role]
    lists = _as_lists_of_scores(column)
    has_wrong_length = as_mask(pc.not_equal(pc.list_value_length(lists), classes))
    if has_wrong_length.any():
        row = first(has_wrong_length)
        fault = f"has {len(lists[row])} values, and there are {classes} classes"
        raise raw_batch.located(RowError(role, row, column[row].as_py(), fault))

    values = plain(lists.flatten())
    has_list = as_mask(lists.is_valid())
    starts = (np.cumsum(has_list) - 1) * classes  # A null list has no place among the values.
    columns = dict(raw_batch.columns)
    names = dict(raw_batch.names)
    del columns[role], names[role]
    for index in range(classes):
        of_class = SCORE.at((role.position or 0) + index)
        columns[of_class] = values.take(pa.array(starts + index, mask=~has_list))
        names[of_class] = f"{name}[{index}]"
    return replace(raw_batch, columns=columns, names=names)


def _as_lists_of_scores(column: pa.Array) -> pa.Array:
    """Return a column as lists. Text is split at its separators, and a number is a list of one."""
    if is_list(column):
        return column
    if not is_text(column):
        return pa.FixedSizeListArray.from_arrays(column, 1)
    with_spaces_between = pc.replace_substring_regex(column, r"""[\s,;|'"]+""", " ")
    bare = pc.utf8_trim(with_spaces_between, "[](){} ")
    is_missing = spells_null(bare)
    return pc.split_pattern(null_where(is_missing, bare), " ")


def holds_tags(raw_batch: RawBatch) -> bool:
    """Say whether the labels are lists, and not text that could be a single class."""
    column = raw_batch.columns[LABEL]
    if is_text(column):
        return bool(as_mask(pc.starts_with(column, "[")).all())
    return is_list(column)


def tags_in(raw_batch: RawBatch) -> list[object]:
    """Return the distinct tags of all rows."""
    tags = plain(_lists_of_tags(raw_batch).flatten())
    return list(pc.unique(tags).drop_null().to_pylist())


def sets_of_tags(raw_batch: RawBatch) -> list[object]:
    """Return each row's list of labels in a form that is equal for equal lists, or None."""
    rows = _lists_of_tags(raw_batch).to_pylist()
    collection = tuple if holds_flags(raw_batch) else frozenset  # Only flags have an order.
    return [None if tags is None else collection(map(meaning, tags)) for tags in rows]


def holds_flags(raw_batch: RawBatch) -> bool:
    """Say whether the lists of labels have a 0 or a 1 for each class, in place of tags."""
    return _width_of_flags(_lists_of_tags(raw_batch)) > 0


def indicators(raw_batch: RawBatch, classes: Sequence[Label], are_flags: bool) -> Array:
    """Return a row for each class, with 1 where it is among the tags, and NaN for a null list."""
    lists = _lists_of_tags(raw_batch)
    has_list = as_mask(lists.is_valid())
    matrix = np.zeros((len(classes), len(lists)), np.float32)
    matrix[:, ~has_list] = np.nan
    values, codes = as_categorical(plain(lists.flatten()), LABEL)
    meanings = [meaning(value) for value in values]

    if are_flags:
        if len(codes):
            _require_flags(raw_batch, lists, len(classes))
        flags = np.array(meanings, np.float32).take(codes)
        matrix[:, has_list] = flags.reshape(-1, len(classes)).T
        return matrix

    index_by_meaning = {meaning(label): index for index, label in enumerate(classes)}
    unscored = [value for value in values if meaning(value) not in index_by_meaning]
    if unscored:
        remark = f"Tags that have no score are left out: {listed(unscored)}."
        raw_batch.context.remarks["tags"] = remark
    class_of_value = np.array([index_by_meaning.get(meant, -1) for meant in meanings], np.intp)
    class_of_tag = class_of_value.take(codes)
    is_scored = class_of_tag >= 0
    matrix[class_of_tag[is_scored], rows_of_items(lists)[is_scored]] = 1
    return matrix


def _require_flags(raw_batch: RawBatch, lists: pa.Array, class_count: int) -> None:
    """Raise at the first list that does not have a 0 or a 1 for each class."""
    if _width_of_flags(lists) == class_count:
        return
    for row in np.flatnonzero(as_mask(lists.is_valid())).tolist():
        if _width_of_flags(lists[row : row + 1]) != class_count:
            fault = f"does not have a 0 or a 1 for each of the {class_count} classes"
            raise RowError(LABEL, row, raw_batch.columns[LABEL][row].as_py(), fault)


def with_one_tag(raw_batch: RawBatch, tag: object) -> RawBatch:
    """Return the batch with a single label in place of each list: a tag, or else a negative."""
    lists = _lists_of_tags(raw_batch)
    values, codes = as_categorical(plain(lists.flatten()), LABEL)
    is_the_tag = np.array([meaning(value) == meaning(tag) for value in values], bool).take(codes)
    labels: list[str | Verdict] = [str(tag), Verdict.NEGATIVE, Verdict.MISSING]
    tagged, untagged, missing = range(len(labels))
    label_codes = np.where(as_mask(lists.is_valid()), untagged, missing)
    label_codes[rows_of_items(lists)[is_the_tag]] = tagged
    return with_labels(raw_batch, label_codes, labels)


def _lists_of_tags(raw_batch: RawBatch) -> pa.Array:
    column = raw_batch.columns[LABEL]
    if is_list(column):
        return column
    values, codes = labels_in(raw_batch)
    tags_by_value = [_tags_of_cell(value, raw_batch) for value in values]
    return pa.array(tags_by_value, pa.list_(pa.string())).take(codes)


def _tags_of_cell(value: object, raw_batch: RawBatch) -> list[str] | None:
    """Return the tags in a cell of text, or None if its label is missing."""
    if isinstance(value, Verdict):
        return [] if value is Verdict.NEGATIVE else None
    if value != "" and is_no_label(value, raw_batch.context.log):  # An empty cell has no tags.
        return None
    return split_into_tags(str(value))


def _width_of_flags(lists: pa.Array) -> int:
    """Return the length of lists that all have one length and only 0s and 1s, or else 0."""
    shortest, longest = pc.min_max(pc.list_value_length(lists)).as_py().values()
    if not longest or longest == 1 or shortest != longest:
        return 0
    values = pc.unique(plain(lists.flatten())).to_pylist()
    return longest if set(map(meaning, values)) <= {0, 1} else 0
