"""Columns that hold a list in each row: a score for each class, or a row's tags.

Text files have them as Python, NumPy or JSON print a list, or with `,`, `;` or `|` between.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.columns.labels import is_no_label, labels_in, meaning, with_labels
from streampr.columns.values import coded, mask
from streampr.inputs.arrays import Array, first
from streampr.inputs.errors import RowError, listed
from streampr.inputs.labels import Label, Verdict
from streampr.inputs.roles import LABEL, SCORE, ColumnKind, Role
from streampr.sources.fields import is_list, is_text, plain
from streampr.sources.nulls import NULLS, null_where
from streampr.sources.raw_batches import RawBatch

_QUOTED = re.compile("'([^']*)'|\"([^\"]*)\"")


def width_of(raw_batch: RawBatch) -> int:
    """Return the number of scores in the first row that has a list of them, or 0."""
    lists = [column for role, column in raw_batch.columns.items() if _holds_scores(role)]
    lengths = pc.list_value_length(_scores(lists[0])).drop_null() if lists else []
    return int(lengths[0].as_py()) if len(lengths) else 0


def with_scores_apart(raw_batch: RawBatch, classes: int) -> RawBatch:
    """Return the piece with a column for each class in place of each column of lists of scores."""
    for role in filter(_holds_scores, raw_batch.columns):
        raw_batch = _with_one_list_apart(raw_batch, role, classes)
    return raw_batch


def _holds_scores(role: Role) -> bool:
    return role.is_many and role.kind is ColumnKind.SCORE


def _with_one_list_apart(raw_batch: RawBatch, role: Role, classes: int) -> RawBatch:
    column, name = raw_batch.columns[role], raw_batch.names[role]
    lists = _scores(column)
    if (other := mask(pc.not_equal(pc.list_value_length(lists), classes))).any():
        row = first(other)
        fault = f"has {len(lists[row])} values, and there are {classes} classes"
        raise raw_batch.located(RowError(role, row, column[row].as_py(), fault))
    values, known = plain(lists.flatten()), mask(lists.is_valid())
    starts = (np.cumsum(known) - 1) * classes
    columns = dict(raw_batch.columns)
    names = dict(raw_batch.names)
    del columns[role], names[role]
    for index in range(classes):
        of_class = SCORE.at((role.position or 0) + index)
        columns[of_class] = values.take(pa.array(starts + index, mask=~known))
        names[of_class] = f"{name}[{index}]"
    return replace(raw_batch, columns=columns, names=names)


def _scores(column: pa.Array) -> pa.Array:
    if is_list(column):
        return column
    if not is_text(column):
        return pa.FixedSizeListArray.from_arrays(column, 1)
    bare = pc.utf8_trim(pc.replace_substring_regex(column, r"""[\s,;|'"]+""", " "), "[](){} ")
    is_missing = pc.is_in(pc.ascii_lower(bare), pa.array(NULLS))
    return pc.split_pattern(null_where(is_missing, bare), " ")


def holds_tags(raw_batch: RawBatch) -> bool:
    """Say whether the labels are lists, and not text that could be a single class."""
    column = raw_batch.columns[LABEL]
    return is_list(column) or (is_text(column) and bool(mask(pc.starts_with(column, "[")).all()))


def tags_in(raw_batch: RawBatch) -> list[object]:
    return list(pc.unique(plain(_tags(raw_batch).flatten())).drop_null().to_pylist())


def sets_of_tags(raw_batch: RawBatch) -> list[object]:
    """Return each row's list of labels in a form that is equal for equal lists, or None."""
    rows = _tags(raw_batch).to_pylist()
    gathered = tuple if holds_flags(raw_batch) else frozenset
    return [None if tags is None else gathered(map(meaning, tags)) for tags in rows]


def holds_flags(raw_batch: RawBatch) -> bool:
    """Say whether the lists of labels have a 0 or a 1 for each class, in place of tags."""
    return _width_of_flags(_tags(raw_batch)) > 0


def indicators(raw_batch: RawBatch, classes: Sequence[Label], are_flags: bool) -> Array:
    """Return a row for each class, with 1 where it is among the tags, and NaN for a null list."""
    lists = _tags(raw_batch)
    known = mask(lists.is_valid())
    found = np.where(known, np.zeros((len(classes), 1), np.float32), np.float32(np.nan))
    values, codes = coded(plain(lists.flatten()), LABEL)
    if are_flags:
        if len(codes) and _width_of_flags(lists) != len(classes):
            row = next(
                n
                for n in np.flatnonzero(known).tolist()
                if _width_of_flags(lists[n : n + 1]) != len(classes)
            )
            fault = f"does not have a 0 or a 1 for each of the {len(classes)} classes"
            raise RowError(LABEL, row, raw_batch.columns[LABEL][row].as_py(), fault)
        flags = np.array(list(map(meaning, values)), np.float32).take(codes)
        found[:, known] = flags.reshape(-1, len(classes)).T
        return found
    places = {meaning(label): place for place, label in enumerate(classes)}
    if others := [value for value in values if meaning(value) not in places]:
        raw_batch.context.remarks["tags"] = (
            f"Tags that have no score are left out: {listed(others)}."
        )
    own = np.array([places.get(meaning(value), -1) for value in values], np.intp).take(codes)
    rows = _rows_of_items(lists)
    found[own[own >= 0], rows[own >= 0]] = 1
    return found


def with_one_tag(raw_batch: RawBatch, tag: object) -> RawBatch:
    """Return the piece with a single label in place of each list: a tag, or else a negative."""
    lists = _tags(raw_batch)
    values, codes = coded(plain(lists.flatten()), LABEL)
    is_the_tag = np.array([meaning(value) == meaning(tag) for value in values], bool).take(codes)
    # These are places in the list of labels below.
    labels = np.where(mask(lists.is_valid()), 1, 2)
    labels[_rows_of_items(lists)[is_the_tag]] = 0
    return with_labels(raw_batch, labels, [str(tag), Verdict.NEGATIVE, Verdict.MISSING])


def _rows_of_items(lists: pa.Array) -> Array:
    return np.repeat(np.arange(len(lists)), pc.list_value_length(lists).fill_null(0).to_numpy())


def _tags(raw_batch: RawBatch) -> pa.Array:
    column = raw_batch.columns[LABEL]
    if is_list(column):
        return column
    values, codes = labels_in(raw_batch)
    return pa.array([_split(value, raw_batch) for value in values], pa.list_(pa.string())).take(
        codes
    )


def _split(value: object, raw_batch: RawBatch) -> list[str] | None:
    if isinstance(value, Verdict):
        return [] if value is Verdict.NEGATIVE else None
    if value != "" and is_no_label(value, raw_batch.context.log):  # An empty cell has no tags.
        return None
    text = str(value).strip().strip("[]{}")
    if text.startswith(("'", '"')):
        return [single or double for single, double in _QUOTED.findall(text)]
    marks = r"[\s,;|]" if re.fullmatch(r"[\d.\s,;|]*", text) else "[,;|]"
    return [tag.strip() for tag in re.split(marks, text) if tag.strip()]


def _width_of_flags(lists: pa.Array) -> int:
    """Return the length of lists that all have one length and only 0s and 1s, or else 0."""
    least, most = pc.min_max(pc.list_value_length(lists)).as_py().values()
    values = set(map(meaning, pc.unique(plain(lists.flatten())).to_pylist()))
    return most if most and least == most > 1 and values <= {0, 1} else 0
