"""The scores and the groups that a service hands to a decision, as arrays."""

from collections.abc import Mapping, Sequence

import numpy as np

from streampr.inputs.arrays import Array, as_array, first
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.keys import Grouping, Key, combined, keys_of, parse_key
from streampr.inputs.labels import Categorical
from streampr.inputs.numbers import as_floats
from streampr.inputs.ranges import Ranges
from streampr.inputs.roles import GROUP, SCORE
from streampr.inputs.shapes import per_row


def checked_scores(scores: object, class_columns: Sequence[str | None]) -> Array:
    """Return floats in the shape that was given. With classes, the last axis is that of the class.

    Scores that have names are matched to the classes by name, and others by position.
    """
    array = _class_scores(scores, class_columns) if class_columns else as_array(scores, "scores")
    if class_columns and array.shape[-1:] != (len(class_columns),):
        raise InputError(
            f"The decision has {len(class_columns)} classes, and the scores have the shape "
            f"{array.shape}.",
            "Give each row a score for each class, in the order of the decision's `classes`.",
        )
    floats = as_floats(array.reshape(-1), SCORE)
    if np.isnan(floats).any():
        row = first(np.isnan(floats)) // max(len(class_columns), 1)
        raise InputError(
            f"A score of the row at index {row} is missing or NaN.",
            "Decide what becomes of such rows before you apply the decision.",
        )
    return floats.reshape(array.shape)


def _class_scores(scores: object, class_columns: Sequence[str | None]) -> Array:
    """Return the scores with a column for each class, in the order of the classes."""
    # One row of a pandas frame is a Series, whose index holds the names of the columns.
    table = scores
    if getattr(scores, "ndim", None) == 1 and hasattr(scores, "to_dict"):
        table = scores.to_dict()
    named_columns = _columns_named(table, class_columns)
    if named_columns is not None:
        columns = [as_array(column, "scores") for column in named_columns]
        if len({column.shape for column in columns}) > 1:
            raise InputError(
                "The columns of scores differ in length.", "Give each row a score for each class."
            )
        return np.stack(columns, axis=-1)

    # A frame that was made of an array has numbers for names, which say nothing about classes.
    given_names = [name for name in _names_in(table) or [] if isinstance(name, str)]
    if given_names:
        wanted = [name for name in class_columns if name is not None]
        by_position = "an array whose columns are in the order of the decision's `classes`"
        remedy = f"Give {listed(wanted)}, or {by_position}." if wanted else f"Give {by_position}."
        raise InputError(f"The columns {listed(given_names)} are not those of the classes.", remedy)
    return as_array(scores, "scores")


def keys_of_rows(groups: object, grouping: Grouping, row_scores: Array) -> Categorical[Key]:
    """Return each row's key, as a tuple of parts that are spelt as in a log.

    `row_scores` has a score for each row. Only its shape is used.
    """
    parts = []
    for name, column in zip(grouping.by, _columns_of(groups, grouping.by), strict=True):
        if ranges := grouping.ranges_of(name):
            parts.append(_in_ranges(column, ranges, row_scores))
        else:
            keys = keys_of(list(column) if isinstance(column, tuple) else column, row_scores)
            if any(isinstance(key, tuple) for key in keys.values):
                raise _wrong_groups_error(grouping.by)
            parts.append(Categorical(list(map(parse_key, keys.values)), keys.codes))
    return combined(parts)


def _columns_of(groups: object, names: Sequence[str]) -> Sequence[object]:
    """Return a value, or a column of values, for each name.

    For several names, a tuple holds columns. A matrix, or a list of tuples, holds rows.
    """
    named_columns = _columns_named(groups, names)
    if named_columns is not None:
        return named_columns
    if _names_in(groups) is not None:
        raise _wrong_groups_error(names)
    if len(names) == 1:
        return [groups]
    if isinstance(groups, tuple):
        columns = list(groups)
    elif _could_be_rows_or_columns(groups):
        raise InputError(
            "The groups are a list of lists or arrays, which could be rows or columns.",
            "Give a tuple of the columns, or a list that has a tuple for each row.",
        )
    else:
        rows = np.array(groups, object, ndmin=2)
        columns = list(rows.T) if rows.size else [[]] * len(names)
    if len(columns) != len(names):
        raise _wrong_groups_error(names)
    return columns


def _could_be_rows_or_columns(groups: object) -> bool:
    if not isinstance(groups, list) or not groups:
        return False
    return not isinstance(groups[0], tuple) and np.ndim(groups[0]) > 0


def _names_in(table: object) -> list[object] | None:
    """Return the names of the columns of a mapping or a data frame, or None for anything else."""
    if isinstance(table, Mapping):
        return list(table)
    names = getattr(table, "column_names", getattr(table, "columns", None))
    return None if names is None else list(names)


def _columns_named(table: object, names: Sequence[str | None]) -> list[object] | None:
    """Return a table's columns of these names in any case, or None unless it has them all."""
    present = _names_in(table) or []
    spellings = [None if name is None else _spelling_of(name, present) for name in names]
    if any(spelling is None for spelling in spellings):
        return None
    return [table[spelling] for spelling in spellings]  # type: ignore[index]


def _spelling_of(name: str, present: Sequence[object]) -> object | None:
    """Return the name itself if it is present, or else the one that differs from it in case."""
    if name in present:
        return name
    alike = [other for other in present if str(other).casefold() == name.casefold()]
    if len(alike) > 1:
        raise InputError(
            f"The decision's column {shown(name)} could be any of {listed(map(str, alike))}.",
            "Give only one of them.",
        )
    return alike[0] if alike else None


def _in_ranges(column: object, ranges: Ranges, row_scores: Array) -> Categorical[Key]:
    values = as_floats(per_row(column, "groups", row_scores), GROUP)
    return Categorical([*ranges.keys], ranges.places_of(values))


def _wrong_groups_error(names: Sequence[str]) -> InputError:
    return InputError(
        f"The decision's groups are by {listed(names)}, and the given groups are not.",
        "Give a mapping or a data frame with those columns, or a tuple of them in that order.",
    )
