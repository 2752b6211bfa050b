"""Folding the pieces of a log into an accumulator."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.inputs.batch import MISSING
from streampr.inputs.errors import InputError, RowError, shown
from streampr.logs.pieces import Piece
from streampr.logs.reading import Progress, find_sources, read_pieces
from streampr.logs.values import LabelReader, numbers

Name = str | int | None


def fold(
    source: object,
    into: Accumulator,
    *,
    label: Name = None,
    score: Name = None,
    weight: Name = None,
    progress: Progress | None = None,
) -> None:
    """Add all the rows of a log to `into`, or raise an `InputError` and add none."""
    if not isinstance(into, Accumulator):
        raise InputError(f"`into` must be an accumulator, such as ExactPR(), not {shown(into)}.")
    names = {"label": label, "score": score} | ({} if weight is None else {"weight": weight})
    wanted = {role: None if name is None else str(name) for role, name in names.items()}
    part, labels, only_classes = into._empty(), LabelReader(into._rule), score is None
    for piece in read_pieces(find_sources(source), wanted, progress):
        with located(piece):
            scores = numbers(piece, "score")  # First, as scores best show the decimal mark.
            weights = None if weight is None else numbers(piece, "weight")
            skip = piece.request.log.missing == "skip"
            batch = part._check(labels.read(piece), scores, weights, skip_missing=skip)
        part._add(batch)
        only_classes = only_classes and bool(np.isin(batch.scores, (0, 1)).all())
    if only_classes and part.rows:
        raise InputError(
            f"Column {shown(piece.names['score'])} holds only 0 and 1, like hard predictions.",
            "Name the column of scores with `score=`, even if it is this one.",
        )
    labels.remark(part._totals.positive_rows > 0)
    into._append(part)


@contextmanager
def located(piece: Piece) -> Iterator[None]:
    """Give an error about a row of `piece` its file, its line and its column."""
    try:
        yield
    except RowError as error:
        if error.fault == MISSING:
            error.value = piece.columns[error.role][error.row].as_py()
            error.remedy = 'Leave such rows out with `missing="skip"`.'
        raise piece.located(error) from None
