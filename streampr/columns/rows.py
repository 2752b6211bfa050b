"""The pieces of a log as labels, scores and weights, ready to be checked."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from streampr.columns.values import numbers
from streampr.inputs.arrays import Array, Bools
from streampr.inputs.batch import MISSING
from streampr.inputs.errors import RowError
from streampr.sources.pieces import Piece

Name = str | int | None


def wanted_columns(
    label: Name, scores: Name | Sequence[str | int], weight: Name
) -> dict[str, str | None]:
    """Return column names by role. Several scores take the roles "score[0]" and so on."""
    names: dict[str, Name] = {"label": label}
    if scores is None or isinstance(scores, str | int):
        names["score"] = scores
    else:
        names |= {f"score[{index}]": name for index, name in enumerate(scores)}
    if weight is not None:
        names["weight"] = weight
    return {role: None if name is None else str(name) for role, name in names.items()}


class Numbers(NamedTuple):
    scores: list[Array]
    weights: Array | None
    skip_missing: bool

    @staticmethod
    def of(piece: Piece, lacking: Bools | None = None) -> "Numbers":
        """Read a piece. If rows may be skipped, one `lacking` anything lacks all of its scores."""
        # Scores come first, as they best show the decimal mark.
        scores = [numbers(piece, role) for role in piece.names if role.startswith("score")]
        weights = numbers(piece, "weight") if "weight" in piece.columns else None
        skip = piece.request.log.missing == "skip"
        if skip and (len(scores) > 1 or lacking is not None):
            gaps = np.any([column != column for column in scores], axis=0)
            gaps = gaps if lacking is None else gaps | lacking
            if gaps.any():
                scores = [np.where(gaps, np.nan, _holding_nan(column)) for column in scores]
        return Numbers(scores, weights, skip)


def _holding_nan(column: Array) -> Array:
    """Return a column in a type that holds NaN beside every one of its values."""
    return column.astype(object) if column.dtype in (np.int64, np.uint64) else column


@contextmanager
def located(piece: Piece) -> Iterator[None]:
    """Give an error about a row of `piece` its file, its line and its column."""
    try:
        yield
    except RowError as error:
        if error.fault == MISSING:
            error.value = piece.columns[error.role][error.row].as_py()
            error.remedy = 'Leave such rows out with `missing="skip"`.'
            if error.role == "label" and isinstance(error.value, str) and error.value.strip():
                error.remedy += " If it is a class, name the missing labels with `null_labels=`."
        raise piece.located(error) from None
